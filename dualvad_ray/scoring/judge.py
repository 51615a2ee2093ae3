"""Show one event to the model behind an endpoint, which confirms, renames or dismisses it."""

import contextlib
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import expit, logsumexp

from dualvad_ray.config import Settings
from dualvad_ray.scan.regions import part_of
from dualvad_ray.scoring.judgements import Judgement
from dualvad_ray.store.manifest import warn_once
from dualvad_ray.store.tables import Event
from dualvad_ray.video.clips import nearest
from dualvad_ray.video.footage import Footage
from dualvad_ray.video.stills import with_region
from dualvad_ray.vlm.chat_endpoint import (
    ChatEndpoint,
    ChatRequest,
    Unanswered,
    closed_object,
    encoded,
    is_blocked,
    text_of,
)
from dualvad_ray.vlm.logprobs import ASKING_FOR_LOGPROBS, answer_logprobs, positions_of

AROUND_THE_PEAK = (-0.6, 0.0, 0.6, 1.2)  # seconds
LEAST_CLOSE_UP, LONGEST_REASON = 336, 240  # pixels, and characters
YES, NO = ("Yes", "yes", "YES"), ("No", "no", "NO")
NOTHING = "none"
# The model is not told what the screen found, so its opinion is its own, and every request begins alike.
SYSTEM = (
    "You check alarms from security cameras. Go only by what can be seen in the frames. "
    "These are the kinds of incident that count:\n{kinds}\n"
    'Reply with JSON only: {{"answer": "Yes" if any of them happens or else "No", '
    '"incident": the kind that fits best or "none", "reason": one sentence on what you see that decides it}}.'
)


class Judge:
    """Words the request about an event, and reads the reply. Only `ask` waits for the endpoint."""

    margin = 1.0  # So many seconds are shown before and after the event.

    def __init__(self, settings: Settings, endpoint: ChatEndpoint | None = None) -> None:
        self.endpoint, incidents = endpoint or ChatEndpoint.of_model(settings), settings.screen.incidents
        self.labels = [incident.label for incident in incidents]
        kinds = (
            f"- {json.dumps(i.label, ensure_ascii=False)} {i.question or ''}".rstrip() for i in incidents
        )
        self.system = SYSTEM.format(kinds="\n".join(kinds))
        self.schema = closed_object(
            answer={"type": "string", "enum": [YES[0], NO[0]]},
            incident={"type": "string", "enum": list(dict.fromkeys([*self.labels, NOTHING]))},
            reason={"type": "string", "minLength": 1, "maxLength": LONGEST_REASON},
        )

    def request(self, video: Footage, event: Event, first_second: float = 0) -> ChatRequest:
        """Show the whole picture before the event, at its start, at its peak and after it, then the region.

        `first_second` is where the video starts, in the event's seconds.
        """
        times = video.index.times + first_second
        start, peak, end, region = (event[name] for name in ("start", "peak_time", "end", "region"))
        moments = [start - self.margin, min(start + self.margin, peak), peak, end + self.margin]
        overview = np.unique(nearest(times, np.array(moments)))
        near_peak = np.unique(nearest(times, peak + np.array(AROUND_THE_PEAK)))
        frames = np.union1d(overview, near_peak).tolist()
        pictures = dict(zip(frames, video.pictures(frames), strict=True))

        def seconds(numbers: Any) -> str:
            return ", ".join(f"{second:.1f}" for second in times[numbers] - times[frames[0]])

        if region:
            shown = [with_region(pictures[frame], region) for frame in overview.tolist()]
            shown += [_close_up(pictures[frame], region) for frame in near_peak.tolist()]
            words = (
                f"The first {len(overview)} frames show the whole scene at {seconds(overview)} seconds, "
                "with a yellow box drawn around some motion. "
                f"The others show the inside of that box at {seconds(near_peak)} seconds."
            )
        else:
            shown, words = list(pictures.values()), f"These frames are at {seconds(frames)} seconds."
        question = f"{words} Does any of the incidents happen?"
        optional = ASKING_FOR_LOGPROBS | {"temperature": 0}
        return ChatRequest(encoded(shown), question, self.schema, self.system, None, optional)

    def ask(self, request: ChatRequest, unanswered: Judgement) -> Judgement:
        """Fill in the judgement. It raises a `DualVadError` if the endpoint answers nothing at all."""
        try:
            choice = self.endpoint.answer(request)
        except Unanswered as trouble:
            problem = f"did not answer ({trouble})"
        else:
            if not is_blocked(choice) and (judgement := self.read(choice, unanswered)).is_real is not None:
                return judgement
            problem = "refused the frames" if is_blocked(choice) else "answered neither Yes nor No"
        warn_once(f"Asked about an event, the model {problem}. The event stands as the screen found it.")
        return unanswered

    def read(self, choice: Any, unanswered: Judgement) -> Judgement:
        """Endpoints honour only part of a schema, or none, so the reply may be cut off or plain words."""
        text = text_of(choice)
        fields = {name: _field(text, name) for name in ("answer", "incident", "reason")}
        plain = re.match(r"\W*(yes|no)(?:\W*$|[.,:!*\n]+\s*(.*))", text, re.IGNORECASE | re.DOTALL)
        if plain:
            fields |= {"answer": plain[1], "reason": plain[2] or ""}
        if (answer := fields["answer"].casefold()) not in ("yes", "no"):
            return unanswered
        return unanswered._replace(
            is_real=answer == "yes",
            label=next(
                (each for each in self.labels if each.casefold() == fields["incident"].casefold()), None
            ),
            score=_probability_of_yes(choice, is_plain=bool(plain)),
            reason=" ".join(fields["reason"].split())[:LONGEST_REASON].encode(errors="replace").decode()
            or None,
        )


def _close_up(picture: Image.Image, region: Sequence[float]) -> Image.Image:
    left, top, right, bottom = region
    part = Image.fromarray(part_of(np.asarray(picture), (left, top, right, bottom)))
    scale = max(LEAST_CLOSE_UP / max(part.size), 1)
    return part.resize((round(part.width * scale), round(part.height * scale)), Image.Resampling.BICUBIC)


def _field(text: str, name: str) -> str:
    """Return the string that follows a name in some JSON, or nothing."""
    with contextlib.suppress(ValueError):
        if found := re.search(rf'"{name}"\s*:\s*(?=")', text):
            return str(json.JSONDecoder(strict=False).raw_decode(text, found.end())[0]).strip()
    return ""


def _probability_of_yes(choice: Any, is_plain: bool) -> float | None:
    """Compare Yes with No at the token where the answer starts, which comes after any reasoning."""
    positions = positions_of(choice)
    written = "".join(position.token for position in positions)
    before = re.match(r"(.*</think>)?\W*" if is_plain else r'.*"answer"\s*:\s*"', written, re.DOTALL)
    ends = itertools.accumulate(len(position.token) for position in positions)
    at_answer = next(
        (p for p, end in zip(positions, ends, strict=True) if before and end > before.end()), None
    )
    logprobs = answer_logprobs(at_answer, (*YES, *NO)) if at_answer else None
    return (
        float(expit(logsumexp(logprobs[: len(YES)]) - logsumexp(logprobs[len(YES) :]))) if logprobs else None
    )
