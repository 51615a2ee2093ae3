"""Send chat requests to an OpenAI-compatible endpoint, in the form it takes and within the job's limits."""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import openai
from PIL import Image

from dualvad_ray.config import Settings
from dualvad_ray.config.dotted_keys import nest
from dualvad_ray.config.model_key import MODEL_KEY, key_check
from dualvad_ray.config.schema import TeacherSettings
from dualvad_ray.errors import DualVadError, SettingsError, StoppedError
from dualvad_ray.store.manifest import warn_once
from dualvad_ray.video.stills import jpeg_address
from dualvad_ray.vlm.request_limit import DailyLimit

log = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 120
MODEL_RETRIES = 3
# 64 frames of this size stay well under the 20 MB that a request may have.
LONGEST_SIDE, QUALITY = 640, 85
GREY_PICTURE = Image.new("RGB", (LONGEST_SIDE, 360), "grey")
DAILY_QUOTA = re.compile(r"per[ _-]?day|daily|insufficient_quota", re.IGNORECASE)
BLOCKED = re.compile(r"content_filter|content_policy|safety|prohibited|blocklist", re.IGNORECASE)
BLOCK = {"finish_reason": "content_filter"}  # the choice that stands for a block of any form
FLAGGED = "invalid_prompt"  # OpenAI's code for a prompt that its safety system has refused


class ChatRequest(NamedTuple):
    """Some pictures, and the words that follow them."""

    pictures: list[str]  # from `encoded`
    text: str
    schema: dict[str, Any] | None = None  # the JSON Schema that the reply should follow
    system: str | None = None
    max_tokens: int | None = None  # by default the endpoint's
    optional: Mapping[str, Any] = {}  # fields that are left out for an endpoint that refuses them

    @property
    def messages(self) -> list[Any]:
        """The words come last, so that a server can cache all that the questions about a clip share."""
        pictures = [{"type": "image_url", "image_url": {"url": url}} for url in self.pictures]
        user = {"role": "user", "content": [*pictures, {"type": "text", "text": self.text}]}
        return [{"role": "system", "content": self.system}, user] if self.system else [user]


def encoded(pictures: Iterable[Image.Image]) -> list[str]:
    return [jpeg_address(picture, LONGEST_SIDE, QUALITY) for picture in pictures]


def closed_object(**properties: Any) -> dict[str, Any]:
    """Return the JSON Schema of an object with just these properties, as OpenAI's strict mode takes it."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def is_blocked(choice: Any) -> bool:
    """Say whether a reply's choice is a safety system's refusal."""
    message = choice.get("message")
    refuses = isinstance(message, dict) and message.get("refusal")
    return bool(BLOCKED.search(str(choice.get("finish_reason"))) or refuses)


def text_of(choice: Any) -> str:
    """Return what the model has written, without the reasoning that some servers leave in front of it."""
    content = message.get("content") if isinstance(message := choice.get("message"), dict) else None
    return re.sub(r"(?s)^.*</think>|<think>.*", "", content).strip() if isinstance(content, str) else ""


class Unanswered(Exception):
    """A request got no answer. `reason` is a few words to count it by, and `details` are the endpoint's."""

    def __init__(self, reason: str, details: str = "", status: int = 0, retry_after: int = 0) -> None:
        super().__init__(f"{reason} {' '.join(details.split())[:200]}".strip())
        self.reason, self.details, self.status, self.retry_after = reason, details, status, retry_after

    @property
    def may_pass(self) -> bool:
        """Whether the same request may be answered later."""
        return self.status in (0, 408, 429) or self.status >= 500


class ChatEndpoint:
    """Endpoints differ in the fields that they take, and none says which. It learns that from refusals."""

    def __init__(
        self,
        settings: TeacherSettings,
        book: Callable[[], float | None],
        beat: Callable[[], None] = lambda: None,
        section: str = "teacher",
        sends_key: bool = True,
    ) -> None:
        """`book` returns the seconds to wait before a request, or None past the limit on requests.

        `beat` shows that the caller is alive, and `section` names the settings for the user.
        """
        self.settings, self.book, self.beat, self.section = settings, book, beat, section
        self._who = "the teacher" if section == "teacher" else "the model's endpoint"
        self._refused: set[str] = set()  # the optional fields that it does not take
        self._key = os.environ.get(settings.api_key_env, "").strip() if sends_key else ""
        self._client = openai.OpenAI(
            base_url=settings.base_url,
            api_key=self._key or "none",  # Left out, the client would send the key in OPENAI_API_KEY.
            timeout=settings.timeout_seconds,
            max_retries=0,  # Every attempt has to pass the shared rate limit.
        )
        self._own_fields = nest({name: _as_json(value) for name, value in settings.fields.items()})
        newer = "max_completion_tokens"
        self._length_field = newer if newer in self._own_fields else "max_tokens"
        self._takes_schema = None if "response_format" not in self._own_fields else False  # None: not known

    @classmethod
    def of_model(cls, settings: Settings) -> "ChatEndpoint":
        """Return the endpoint that `model.base_url` names."""
        model = settings.model
        endpoint = TeacherSettings(
            base_url=model.base_url,
            model=model.name,
            api_key_env=MODEL_KEY,
            max_requests=model.max_requests,
            retries=MODEL_RETRIES,
            timeout_seconds=settings.job.stall_seconds / 2,
            fields=model.fields,
        )
        if not (sends_key := key_check(str(model.base_url)) in (None, model.key_check)):
            warn_once(
                f"The key in {MODEL_KEY} is not sent, as it was not given for this address. "
                "To send it, set model.base_url again."
            )
        return cls(endpoint, DailyLimit(model.max_requests).book, section="model", sends_key=sends_key)

    def answer(self, request: ChatRequest, control: ChatRequest | None = None) -> Any:
        """Return the reply's first choice, or raise `Unanswered` if the trouble is with this request alone.

        To tell, it sends a harmless `control`, by default the same words about grey pictures. Trouble that
        hits that one too stops the job.
        """
        try:
            return self._send_with_retries(request)
        except Unanswered as trouble:
            if trouble.status in (401, 404, 429):  # These are about the account or the address.
                raise self._stop(trouble) from None
            control = control or request._replace(pictures=encoded([GREY_PICTURE]) * len(request.pictures))
            try:
                (self._send if trouble.may_pass else self._send_with_retries)(control)
            except Unanswered as general:
                raise self._stop(general) from None
            if not trouble.may_pass:
                raise
        return self._send(request)  # An outage may have ended just before the control.

    @property
    def _form(self) -> tuple[object, ...]:
        return self._length_field, len(self._refused), self._takes_schema is False

    def _stop(self, trouble: Unanswered) -> DualVadError:
        if trouble.may_pass:
            return StoppedError(
                f"{self._who} keeps failing ({trouble}): run the same command again to resume"
            )
        name = "teacher.model" if self.section == "teacher" else "model.name"
        return SettingsError(
            f"{self._who} refuses every request ({trouble}): check {self.section}.base_url, {name}, "
            f"{self.section}.fields and the key in {self.settings.api_key_env}"
        )

    def _send_with_retries(self, request: ChatRequest) -> Any:
        for attempt in range(self.settings.retries):
            try:
                return self._send(request)
            except Unanswered as trouble:
                if not trouble.may_pass:
                    raise
                pause = max(self.settings.backoff_seconds * 2**attempt, trouble.retry_after)
            self._sleep(min(pause, MAX_WAIT_SECONDS))
        return self._send(request)

    def _send(self, request: ChatRequest) -> Any:
        """Send a request, and send it again in another form if it is the form that may have been refused."""
        has_schema, form = request.schema is not None, self._form
        try:
            choice = self._post(request, with_schema=has_schema and self._takes_schema is not False)
        except Unanswered as trouble:
            if form != self._form:  # Another thread has learnt from the same refusal.
                return self._send(request)
            is_refusal = trouble.status in (400, 422) and trouble.reason != FLAGGED
            if (
                is_refusal
                and self._length_field == "max_tokens"
                and "max_completion_tokens" in trouble.details
            ):
                self._length_field = "max_completion_tokens"
                return self._send(request)
            # Both of the fields for log-probabilities go if either is named.
            named = {name for name in request.optional if name.removeprefix("top_") in trouble.details}
            if trouble.status in (400, 403, 422) and named - self._refused:
                self._refused |= named
                return self._send(request)
            names_schema = re.search("response_format|schema", trouble.details)
            if not has_schema or self._takes_schema is not None or not (is_refusal or names_schema):
                raise
            try:
                self._takes_schema = False
                choice = self._send(request)
            except Unanswered:
                self._takes_schema = None
                raise
            log.info("%s takes no JSON Schema, so its replies are only checked here.", self._who.capitalize())
        if has_schema and self._takes_schema is None:
            self._takes_schema = True
        return choice

    def _post(self, request: ChatRequest, with_schema: bool) -> Any:
        """Make one HTTP request when its turn has come, and return the reply's first choice."""
        if (wait := self.book()) is None:
            raise StoppedError(
                f"{self.settings.max_requests} requests were sent, which is {self.section}.max_requests: "
                "run the same command again to go on"
            )
        self._sleep(wait)
        self.beat()
        fields = {name: value for name, value in request.optional.items() if name not in self._refused}
        fields[self._length_field] = request.max_tokens or self.settings.max_tokens
        if with_schema:
            schema = {"name": "reply", "strict": True, "schema": request.schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=str(self.settings.model),
                messages=request.messages,
                extra_body={k: v for k, v in (fields | self._own_fields).items() if v is not None},
            )
        except openai.APIConnectionError as error:
            raise Unanswered(error.message.rstrip(".").lower()) from None
        except openai.APIStatusError as error:
            return self._read_error(error)
        return self._read_choice(response.text)

    def _read_error(self, error: openai.APIStatusError) -> Any:
        status, body = error.status_code, self._without_key(error.response.text)
        if status == 429 and DAILY_QUOTA.search(body):
            raise StoppedError(f"{self._who}'s daily quota is spent: run the same command later") from None
        if status == 400 and re.search("content_filter|content_policy", body):
            return BLOCK
        asked = error.response.headers.get("retry-after", "")
        reason = FLAGGED if status == 400 and FLAGGED in body else f"HTTP {status}"
        raise Unanswered(reason, body, status, int(asked) if asked.isdecimal() else 0) from None

    def _read_choice(self, body: str) -> Any:
        reply = _as_json(body)
        if isinstance(reply, dict) and isinstance(reply.get("choices"), list) and reply["choices"]:
            return choice if isinstance(choice := reply["choices"][0], dict) else {}
        if BLOCKED.search(body):
            return BLOCK
        # Gemini answers a blocked prompt with an empty reply. Some gateways send their errors as HTTP 200.
        is_empty = isinstance(reply, dict) and not reply.get("error")
        raise Unanswered("a reply with no choices", self._without_key(body), 200 if is_empty else 0)

    def _without_key(self, text: str) -> str:
        """Some services quote the key in their errors."""
        return text.replace(self._key, "[key]") if self._key else text

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 1))
            self.beat()


def _as_json(value: Any) -> Any:
    """Return what a text means as JSON, such as a number. Any other value stays as it is."""
    try:
        return json.loads(value)
    except (TypeError, ValueError, RecursionError):
        return value
