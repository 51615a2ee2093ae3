"""Run what takes long beside the other requests. Its reply says how far it has got, and leaving ends it."""

import asyncio
import json
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError
from typing import Any

from fastapi.responses import StreamingResponse

from dualvad_ray.errors import DualVadError, first_line
from dualvad_ray.reporting.progress import progress_listener
from dualvad_ray.threads import in_background

LINE_SECONDS = 0.05
Report = Callable[..., None]


def streamed(work: Callable[[Report], Any]) -> StreamingResponse:
    """Reply with lines of JSON: what the work reports, and then its `result`, or the `detail` of its error.

    Progress bars report too. Once nobody listens, the next report ends the work.
    """
    news, is_abandoned = deque[dict[str, Any]](maxlen=1), threading.Event()

    def report(**fields: Any) -> None:
        if is_abandoned.is_set():
            raise CancelledError
        news.append(fields)

    def run() -> dict[str, Any]:
        progress_listener.set(lambda words, done, total: report(words=words, done=done, total=total))
        try:
            return {"result": work(report)}
        except (DualVadError, OSError) as error:
            return {"detail": first_line(error)}

    async def lines() -> AsyncIterator[str]:
        task = in_background(run)
        try:
            while not task.done():
                # An empty line finds out whether the connection is still there.
                yield f"{json.dumps(news.pop()) if news else ''}\n"
                await asyncio.sleep(LINE_SECONDS)
            yield f"{json.dumps(task.result())}\n"
        finally:
            is_abandoned.set()

    return StreamingResponse(lines(), media_type="application/x-ndjson")
