"""A teacher behind an OpenAI-compatible endpoint. It writes its own questions, one request a sample."""

import json
import os
import re
import time
from collections.abc import Sequence
from typing import Any

import openai

from dualvad_ray.config import Settings
from dualvad_ray.errors import SettingsError, StoppedError
from dualvad_ray.io.footage import Footage
from dualvad_ray.pipeline.stage import Signals
from dualvad_ray.qa.questions import SCORES, pick
from dualvad_ray.qa.samples import Sample
from dualvad_ray.qa.teachers import Lesson
from dualvad_ray.reporting.pages import jpeg_address

# 64 frames of this size stay well under the 20 MB that a request may have.
LONGEST_SIDE, QUALITY = 640, 80
MAX_WAIT_SECONDS = 120
DAILY_QUOTA = re.compile(r"per[ _-]?day|daily|insufficient_quota", re.IGNORECASE)
BLOCKED = re.compile(r"content_filter|safety|prohibited|blocklist", re.IGNORECASE)
BLOCK = {"choices": [{"finish_reason": "content_filter"}]}

WANTED = {
    "multiple_choice": "about a person, object or situation, with four options",
    "true_false": "a statement to judge, with the options True and False",
    "short_answer": "an open question with no options, answered in one sentence",
    "action_classification": "which action someone performs, with options",
    "object_existence": "whether some object is in view, with the options Yes and No",
    "spatial_reasoning": "where something is in the picture or next to something else, with options",
    "anomaly_detection": "whether anything abnormal happens, with the options Yes and No",
    "crime_type": "which kind of incident this is, with options",
    "temporal_reasoning": "about the time of day or the order of events, with options",
    "security_response": "what security staff should do, with options",
    "abnormality_score": "how abnormal the whole video is; no options; answer with a number from 0 to 1",
}


class RemoteTeacher:
    """A teacher behind an OpenAI-compatible API. It keeps to the job's limits on requests."""

    def __init__(self, settings: Settings, signals: Signals) -> None:
        self.settings, self.signals = settings.teacher, signals
        self._key = os.environ.get(self.settings.api_key_env, "").strip()
        self.client = openai.OpenAI(
            base_url=self.settings.base_url,
            api_key=self._key or "none",  # Left out, the client would send the key in OPENAI_API_KEY.
            timeout=self.settings.timeout_seconds,
            max_retries=0,  # Every attempt has to pass the shared rate limit.
        )

    def __call__(self, video: Footage, sample: Sample, types: Sequence[str], seed: str) -> Lesson:
        pictures = [jpeg_address(picture, LONGEST_SIDE, QUALITY) for picture in video.pictures(sample.frames)]
        content = [{"type": "image_url", "image_url": {"url": picture}} for picture in pictures]
        reply = self._send([*content, {"type": "text", "text": instructions(sample, types)}])
        return read_reply(reply, types, seed)

    def _send(self, content: list[Any]) -> Any:
        """Return the reply's JSON. What may pass is retried, and whatever else goes wrong stops the job."""
        settings = self.settings
        for attempt in range(settings.retries + 1):
            wait = self.signals.book_request()
            if wait is None:
                raise StoppedError(
                    f"{settings.max_requests} requests were sent, which is teacher.max_requests: "
                    "run the same command again to go on"
                )
            self._sleep(wait)
            pause = settings.backoff_seconds * 2**attempt
            try:
                response = self.client.chat.completions.with_raw_response.create(
                    model=str(settings.model),
                    messages=[{"role": "user", "content": content}],
                    max_tokens=settings.max_tokens,
                )
                return {"choices": [json.loads(response.text)["choices"][0]]}
            except (json.JSONDecodeError, LookupError, TypeError):  # Some gateways send errors as HTTP 200.
                if BLOCKED.search(response.text):
                    return BLOCK
                trouble = "a reply with no choices"
            except openai.APIConnectionError as error:
                trouble = error.message
            except openai.APIStatusError as error:
                status, body = error.status_code, error.response.text
                trouble = f"HTTP {status} {' '.join(self._without_key(body).split())[:200]}"
                if status == 429 and DAILY_QUOTA.search(body):
                    raise StoppedError(
                        "the teacher's daily quota is spent: run the same command later"
                    ) from None
                if status == 400 and re.search("content_filter|content_policy", body):
                    return BLOCK
                if status not in (408, 429) and status < 500:
                    advice = f"check teacher.base_url, teacher.model and the key in {settings.api_key_env}"
                    raise SettingsError(f"the teacher refused the request ({trouble}): {advice}") from None
                asked = error.response.headers.get("retry-after", "")
                pause = max(pause, int(asked) if asked.isdecimal() else 0)
            if attempt < settings.retries:
                self._sleep(min(pause, MAX_WAIT_SECONDS))
        raise StoppedError(f"the teacher keeps failing ({trouble}): run the same command again to resume")

    def _without_key(self, text: str) -> str:
        """Some services quote the key in their errors."""
        return text.replace(self._key, "[key]") if self._key else text

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 1))
            self.signals.beat()


def instructions(sample: Sample, types: Sequence[str]) -> str:
    """Return the words that ask the teacher for one question and answer of each type."""
    shown = "one frame of camera footage" if sample.benchmark == "image" else "frames of one video, in order"
    hint = f" {sample.context} Use that as a hint, and do not mention it." if sample.context else ""
    return (
        f"You are shown {shown}.{hint} Write one question of each type below, with its right answer. "
        "Each must be answerable from the pictures alone.\n"
        + "".join(f"- {kind}: {WANTED[kind]}\n" for kind in types)
        + 'Reply with JSON only: {"pairs": [{"type": "...", "question": "...", "options": ["..."], '
        '"answer": "..."}]}. Where there are options, the answer repeats one of them exactly.'
    )


def read_reply(reply: Any, types: Sequence[str], seed: str) -> Lesson:
    """Keep each valid pair that was asked for. Endpoints honour only part of a schema, so none is trusted."""
    finish = ""
    try:
        choice = reply["choices"][0]
        finish = str(choice.get("finish_reason"))
        if BLOCKED.search(finish) or choice["message"].get("refusal"):
            return Lesson(blocked=True)
        text = choice["message"]["content"]
        start = min(at for at in map(text.find, "{[") if at >= 0)  # after any code fence
        found, _ = json.JSONDecoder().raw_decode(text, start)
        items = found["pairs"] if isinstance(found, dict) else found
        by_type = {str(item.get("type")): item for item in reversed(items) if isinstance(item, dict)}
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        return Lesson(
            rejects=["reply cut off" if finish == "length" else "reply not in JSON form"] * len(types)
        )
    lesson = Lesson()
    for kind in types:
        item = by_type.get(kind)
        if item is None:
            lesson.rejects.append("type left out")
        elif kind == "abnormality_score":
            lesson.add(pick(kind, seed)._asdict() | {"answer": _score(item.get("answer"))})
        else:
            wording = {name: item.get(name) for name in ("type", "question", "answer")}
            lesson.add(wording | {"options": item.get("options") or ()})
    return lesson


def _score(answer: Any) -> str | None:
    try:
        return SCORES[round(float(answer) * 10)] if 0 <= float(answer) <= 1 else None
    except (TypeError, ValueError):
        return None
