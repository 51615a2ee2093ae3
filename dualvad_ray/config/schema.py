"""Every setting, with its default and its bounds. docs/settings.md explains them."""

import re
import reprlib
import zoneinfo
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    Tag,
    field_validator,
    model_validator,
)

from dualvad_ray.choices import Protocol
from dualvad_ray.config.fields import CommaList, Masks, OneOrMore, Section, Sentence, Share, Text
from dualvad_ray.config.hours import DAY_MINUTES, minute_of_day
from dualvad_ray.config.own_evidence import KEY_PATTERN, GivenEvidence
from dualvad_ray.config.rules import MAX_RULES, Level, Rule, object_named

QuestionType = Literal[
    "multiple_choice",
    "true_false",
    "short_answer",
    "action_classification",
    "object_existence",
    "spatial_reasoning",
    "anomaly_detection",
    "crime_type",
    "temporal_reasoning",
    "security_response",
]
Benchmark = Literal["image", "video"]
Dataset = Literal["ucf_crime", "xd_violence", "msad", "custom"]

MAX_INCIDENTS, MAX_SENTENCES, MAX_CALM = 64, 32, 500
Rate = Annotated[float, Field(ge=1e-5, le=1000)]  # frames a second


def _as_quarter_turns(degrees: int | None) -> int:
    if (degrees or 0) % 90:
        raise ValueError("a picture is turned by 90, 180 or 270 degrees clockwise")
    return (degrees or 0) % 360


def _as_a_time_of_day(written: str) -> str:
    if not (found := re.fullmatch(r"(\d\d?)[:.](\d\d)", written.strip())):
        raise ValueError("write a time of day like 07:00")
    return "{:02}:{:02}".format(*divmod(minute_of_day(*found.groups()) % DAY_MINUTES, 60))


def _as_items(written: Any) -> Any:
    """Take a,b,c as well as a list, and leave out blanks, so that nothing at all may be written too."""
    items = written.split(",") if isinstance(written, str) else written or ()
    return [item for item in items if item not in ("", None)]


def dataset_named(written: Any) -> Any:
    """Take a dataset's name as papers write it, such as UCF-Crime or XD Violence."""
    letters = re.sub("[^a-z]", "", str(written).lower())
    spellings = {name: (name.replace("_", ""), name.partition("_")[0]) for name in get_args(Dataset)}
    return next((name for name, known in spellings.items() if letters in known), written)


def _host_name(written: str) -> str:
    """Take the name out of an address as a browser shows it."""
    name = urlsplit(written.strip() if "//" in written else f"//{written.strip()}").hostname
    if not name or "*" in name:
        raise ValueError("give each name in full, such as video.example.org")
    return name


def _fit_a_request(fields: Any) -> Any:
    if not isinstance(fields, dict) or "*" in fields:
        raise ValueError("name each field, as in fields.reasoning_effort=low")
    if ours := {name.partition(".")[0] for name in fields} & {"model", "messages", "stream"}:
        raise ValueError(f"the field {min(ours)} cannot be set here")
    if both := [name for name in fields if any(other.startswith(f"{name}.") for other in fields)]:
        raise ValueError(f"the field {both[0]} has both a value and fields of its own")
    return fields


def _has_host_and_port(address: str) -> str:
    parts = urlsplit(address)
    if not parts.hostname or parts.port == 0:  # A port that is no number raises a ValueError too.
        raise ValueError("the address needs a host, as in http://127.0.0.1:8000/v1")
    return address


BaseUrl = Annotated[str, Field(pattern=r"^https?://[^@?\s]+$"), AfterValidator(_has_host_and_port)]
RequestFields = Annotated[dict[Text, JsonValue], BeforeValidator(_fit_a_request)]
HostName = Annotated[str, AfterValidator(_host_name)]
# The keys below these settings are the user's own: paths, cameras, or the fields of a request.
MAPPINGS = ("video.fps", "cameras.masks", "cameras.rotate", "model.fields", "teacher.fields", "watch.notify")
_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxtuple, _BRIEF.maxlevel = 80, 3, 1


class ModelSettings(Section):
    """Which vision-language model answers, and where it runs: here, or behind an endpoint."""

    name: Text = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    revision: Text | None = None
    adapter: Text | None = None
    device: Literal["cpu", "cuda"] = "cpu"
    dtype: Literal["float32", "bfloat16"] = "float32"
    int8: bool = False
    max_pixels: Annotated[int, Field(ge=32 * 32)] | None = 1280 * 720
    batch_clips: Annotated[int, Field(ge=1, le=256)] | None = None
    base_url: BaseUrl | None = None
    key_check: Text | None = None
    max_requests: NonNegativeInt = 10_000
    fields: RequestFields = {}


class PromptSettings(Section):
    """What the model is told and asked, and the spellings that count as its answers."""

    system: Text = (
        "You review camera footage and rate how severe its events are, from 0 to 1. "
        "0 means ordinary, safe activity. 0.5 means something clearly concerning. "
        "1 means unmistakable danger, violence or crime. Judge only what can be seen in the frames."
    )
    # The threshold comes last, so that the questions share all their other words in the engine.
    question: Text = "Answer YES or NO. Is the severity of this clip at least {threshold}?"
    opposite_question: Text | None = None
    yes_answers: Annotated[tuple[Text, ...], CommaList, Field(min_length=1)] = ("YES", "Yes")
    no_answers: Annotated[tuple[Text, ...], CommaList, Field(min_length=1)] = ("NO", "No")
    digit_question: Text = "Rate the severity of this clip with one digit, from 0 (safe) to 9 (most severe)."
    questions_system: Text = "You review camera footage. Judge only what can be seen. Answer Yes or No."
    caption_question: Text = "Describe the place, the people and what happens in this clip."

    @model_validator(mode="after")
    def _usable(self) -> Self:
        answers = self.yes_answers + self.no_answers
        if len(set(answers)) < len(answers):
            raise ValueError("yes_answers and no_answers must not repeat a spelling")
        return self


class ProbeSettings(Section):
    """How the likelihoods of the model's answers become a clip's score."""

    scorer: Literal["ordinal", "flat", "generated", "questions"] = "ordinal"
    evidence: Literal["frames", "shuffled", "caption"] = "frames"
    thresholds: Annotated[tuple[float, ...], CommaList, Field(min_length=1, max_length=100)] = tuple(
        step / 10 for step in range(1, 11)
    )
    temperature: PositiveFloat = 1.0

    @field_validator("thresholds")
    @classmethod
    def _rising(cls, thresholds: tuple[float, ...]) -> tuple[float, ...]:
        if thresholds[-1] > 1 or any(low >= high for low, high in pairwise((0, *thresholds))):
            raise ValueError("thresholds must rise, from above 0 to at most 1")
        return thresholds


class ClipSettings(Section):
    """Where clips lie in a video, and which of their frames the model sees."""

    stride: Annotated[int, Field(ge=1, le=100_000)] = 16
    window: Annotated[float, Field(gt=0, le=600)] = 10.0
    fps: Annotated[float, Field(gt=0, le=120)] = 2.0
    frames: Annotated[int, Field(ge=1, le=64)] = 10
    grid: Annotated[int, Field(ge=1, le=1000)] = 1
    by_time: bool = False
    shared_frames: bool = True
    times_from: Literal["clip", "video"] = "clip"


class VideoSettings(Section):
    """How video files are decoded."""

    reader: Literal["pyav", "decord"] = "pyav"
    threads: PositiveInt = 1
    max_pixels: PositiveInt = 7680 * 4320
    fps: Annotated[
        Annotated[Rate | None, Tag("")] | Annotated[dict[Text, Rate | None], Tag("by path")],
        Discriminator(lambda value: "by path" if isinstance(value, dict) else ""),
    ] = None


class CameraSettings(Section):
    """How cameras and times are read from paths, and what is done with a camera's files."""

    pattern: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    timezone: Text | None = None
    join: bool = False
    masks: dict[Text, Masks] = {}
    rotate: dict[Text, Annotated[int | None, AfterValidator(_as_quarter_turns)]] = {}  # degrees clockwise

    @field_validator("pattern")
    @classmethod
    def _readable(cls, pattern: str | None) -> str | None:
        codes = set(re.findall("%(.?)", pattern or "")) - {"%"}
        if unknown := codes - set("YymdHIpMSfzs"):
            raise ValueError(f"%{min(unknown)} is not one of %Y %y %m %d %H %I %p %M %S %f %z %s")
        has_date = codes & {"Y", "y"} and codes >= {"m", "d"}
        has_time = "M" in codes and ("H" in codes or codes >= {"I", "p"})
        if pattern and not ("s" in codes or (has_date and has_time) or (not codes and "{camera}" in pattern)):
            raise ValueError("the pattern needs a whole date with hour and minute, or %s, or {camera} alone")
        return pattern

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is None:
            return None
        if not (known := [zone for zone in zoneinfo.available_timezones() if zone.lower() == name.lower()]):
            raise ValueError("this is not the name of a time zone, such as Europe/Berlin or UTC")
        return known[0]


class TimelineSettings(Section):
    """How clip scores are smoothed over time."""

    sigma: Annotated[float, Field(ge=0, le=100_000)] = 160.0


class EventSettings(Section):
    """What counts as an event: a score above a threshold, or else one of the highest peaks."""

    threshold: Share | None = None
    max_peaks: PositiveInt = 100
    describe: Annotated[int, Field(ge=0, le=10_000)] = 0
    levels: Annotated[tuple[Level, ...], BeforeValidator(_as_items)] = ()


# Stored work is keyed by the hash of its list, which a field that the list does not use must not change.
STORED_IF_SET = Field(exclude_if=lambda value: value is None)


class Incident(Section):
    """One kind of thing to look for. A plain phrase stands for an incident with only a label."""

    label: Sentence
    sentences: Annotated[tuple[Sentence, ...], OneOrMore, Field(max_length=MAX_SENTENCES)] = ()
    question: Sentence | None = None
    # It names an event that fits another of the family nearly as well.
    family: Annotated[Sentence | None, STORED_IF_SET] = None
    bias: Annotated[Annotated[float, Field(ge=-100, le=100)] | None, STORED_IF_SET] = None  # points
    is_for_a_rule: Annotated[bool | None, STORED_IF_SET] = None  # It goes when no rule names it any more.

    @model_validator(mode="before")
    @classmethod
    def _from_any_spelling(cls, written: Any) -> Any:
        if isinstance(written, str):
            return {"label": written}
        if not isinstance(written, dict):
            return written
        fields = {key.lower(): value for key, value in written.items()}
        if "label" not in fields:
            raise ValueError("an incident needs a label:, or is one phrase, in quotes if it holds a colon")
        return fields

    def is_called(self, name: str) -> bool:
        """Say whether a name is its label or its family's."""
        return name.casefold() in (self.label.casefold(), (self.family or "").casefold())


class ScreenSettings(Section):
    """The encoders that look at every step, and what they look for."""

    model: Text = "google/siglip-base-patch16-224"
    revision: Text | None = None
    video_model: Text | None = "microsoft/xclip-base-patch32"
    video_revision: Text | None = None
    int8: bool = False
    interpolate_above: Share | None = None
    skip_quiet: bool = False
    incidents: Annotated[tuple[Incident, ...], OneOrMore, Field(max_length=MAX_INCIDENTS)] = ()
    calm: Annotated[tuple[Sentence, ...], OneOrMore, Field(max_length=MAX_CALM)] = ()
    head: Annotated[tuple[float, ...], BeforeValidator(_as_items)] = ()
    evidence: Annotated[
        tuple[Annotated[str, Field(pattern=KEY_PATTERN)], ...], BeforeValidator(_as_items)
    ] = ()

    @field_validator("incidents")
    @classmethod
    def _told_apart(cls, incidents: tuple[Incident, ...]) -> tuple[Incident, ...]:
        labels = [incident.label.casefold() for incident in incidents]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(f"the label {repeated[0]!r} is there twice")
        return incidents

    @property
    def labels(self) -> set[str]:
        """All that an event may be called: the incidents' labels and their families."""
        return {name for incident in self.incidents for name in (incident.label, incident.family) if name}


class SegmentSettings(Section):
    """Whether and how a video is cut into segments, and what scores them."""

    enabled: bool = False
    detector: Literal["pyscenedetect", "transnetv2", "screen"] = "pyscenedetect"
    cut_threshold: PositiveFloat | None = None
    transnet_weights: Text | None = None
    min_seconds: PositiveFloat = 2.0
    max_seconds: PositiveFloat = 10.0
    still_threshold: Annotated[float, Field(ge=0, le=255)] = 0.0
    ignore_camera_effects: bool = False
    scorer: Literal["probe", "screen", "stead", "table", "none"] = "probe"
    table: Text | None = None
    stead_weights: Text | None = None
    x3d_weights: Text | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.max_seconds < 2 * self.min_seconds:
            raise ValueError("max_seconds must be at least twice min_seconds, or no split could meet both")
        if self.detector == "screen" and self.scorer != "screen":
            raise ValueError("detector=screen needs scorer=screen")
        for chosen, needed in (
            (self.detector == "transnetv2", "transnet_weights"),
            (self.scorer == "stead", "stead_weights"),
            (self.scorer == "table", "table"),
        ):
            if chosen and getattr(self, needed) is None:
                raise ValueError(f"this choice needs segments.{needed}")
        return self


class AllocationSettings(Section):
    """How many clips a segmented video gets, and how they are shared among its segments."""

    strategy: Literal["focused", "uniform", "random"] = "focused"
    clips_per_minute: NonNegativeFloat = 12.0
    temperature: PositiveFloat = 0.25
    min_spread: PositiveFloat = 0.05
    video_frames: Annotated[int, Field(ge=0, le=64)] = 12
    predict: bool = False
    seed: NonNegativeInt = 0


class JobSettings(Section):
    """How a job is cut into units, and when it gives up on one."""

    unit_clips: PositiveInt = 32
    attempts: PositiveInt = 3
    stall_seconds: PositiveFloat = 600.0
    wait_seconds: PositiveFloat = 1800.0


class PoolSettings(Section):
    """The size of one pool of workers. What is left unset is fitted to the machine."""

    min_size: PositiveInt = 1
    max_size: PositiveInt | None = None
    cpus: NonNegativeFloat | None = None
    gpus: NonNegativeFloat | None = None
    threads: PositiveInt | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max_size is not None and self.max_size < self.min_size:
            raise ValueError("max_size must be at least min_size")
        if any(amount and amount > 1 and amount % 1 for amount in (self.cpus, self.gpus)):
            raise ValueError("above 1, cpus and gpus must be whole numbers")
        return self


class Pools(Section):
    """The pools of workers, each named by the stages that it runs."""

    index: PoolSettings = PoolSettings()
    screen: PoolSettings = PoolSettings()
    segment: PoolSettings = PoolSettings()
    score: PoolSettings = PoolSettings()
    allocate: PoolSettings = PoolSettings()
    probe: PoolSettings = PoolSettings()
    teacher: PoolSettings = PoolSettings()


class EvaluationSettings(Section):
    """Which dataset's conventions an annotation file is read by."""

    dataset: Annotated[Dataset, BeforeValidator(dataset_named)] | None = None
    protocol: Protocol = "lavad"


class QASettings(Section):
    """What a QA set holds, and how its videos are split."""

    benchmarks: Annotated[tuple[Benchmark, ...], CommaList, Field(min_length=1)] = ("image", "video")
    types: Annotated[tuple[QuestionType, ...], CommaList, Field(min_length=1)] = get_args(QuestionType)
    abnormal_threshold: Share | None = None
    abnormal_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    validation_share: Share = 0.1
    test_share: Share = 0.1
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _room(self) -> Self:
        if self.validation_share + self.test_share > 1:
            raise ValueError("validation_share and test_share add up to more than 1")
        return self


class TeacherSettings(Section):
    """The remote model that writes questions and answers. Without one, the local model does."""

    base_url: BaseUrl | None = None
    model: Text | None = None
    api_key_env: Text = "DUALVAD_TEACHER_KEY"
    requests_per_minute: PositiveFloat = 60.0
    max_requests: NonNegativeInt = 1000
    retries: Annotated[int, Field(ge=0, le=10)] = 5
    backoff_seconds: PositiveFloat = 2.0
    timeout_seconds: PositiveFloat = 120.0
    max_tokens: PositiveInt = 4096
    fields: RequestFields = {}

    @model_validator(mode="after")
    def _named(self) -> Self:
        if (self.base_url is None) != (self.model is None):
            raise ValueError("base_url and model go together")
        return self


class TrainSettings(Section):
    """What fine-tuning learns from, and how."""

    image_weight: NonNegativeFloat = 1.0
    video_weight: NonNegativeFloat = 1.0
    ordinal_weight: NonNegativeFloat = 0.0
    ordinal_clips: PositiveInt = 2
    loss: Literal["mean", "sum"] = "mean"
    lora_rank: PositiveInt = 64
    lora_alpha: PositiveFloat = 128.0
    learning_rate: PositiveFloat = 4e-5
    warmup_share: Share = 0.03
    epochs: PositiveInt = 1
    accumulation: PositiveInt = 8
    gradient_checkpointing: bool = True
    workers: PositiveInt = 1
    checkpoint_steps: PositiveInt = 50
    seed: NonNegativeInt = 0


class ServeSettings(Section):
    """The server's limits on requests, and how its replicas scale."""

    max_bytes: PositiveInt = 200_000_000
    max_seconds: PositiveFloat = 600.0
    max_pixels: PositiveInt = 3840 * 2160
    max_queue: PositiveInt = 16
    upload_seconds: PositiveFloat = 300.0
    allowed_hosts: Annotated[tuple[HostName, ...], BeforeValidator(_as_items)] = ()
    min_replicas: NonNegativeInt = 1
    max_replicas: PositiveInt | None = None
    upscale_seconds: NonNegativeFloat = 10.0
    downscale_seconds: NonNegativeFloat = 300.0

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas must be at least min_replicas")
        return self


def _with_its_name(source: Any) -> Any:
    """Take `gate: ADDRESS` for `gate=ADDRESS`."""
    if isinstance(source, dict) and len(source) == 1 and all(source.values()):
        return "{}={}".format(*next(iter(source.items())))
    return source


def _by_name(receivers: Any) -> Any:
    if not isinstance(receivers, dict):
        raise ValueError("give each receiver a line of its own with no dash, as in `phone: ADDRESS`")
    return receivers


class WatchSettings(Section):
    """What `watch` looks at and whom it tells, how long it keeps footage, and when silence is an alert."""

    # These three may hold passwords, so a run never stores them.
    sources: Annotated[
        tuple[Annotated[Text, BeforeValidator(_with_its_name)], ...], OneOrMore, Field(repr=False)
    ] = ()
    notify: Annotated[dict[Text, Text | None], BeforeValidator(_by_name), Field(repr=False)] = {}
    heartbeat: Annotated[Text | None, Field(repr=False)] = None
    url: BaseUrl | None = None  # at which the receivers of an alert reach the review app
    digest: Annotated[str, AfterValidator(_as_a_time_of_day)] | None = None
    keep_days: PositiveFloat | None = 7.0
    keep_gigabytes: PositiveFloat | None = 50.0
    silence_seconds: PositiveFloat | None = 600.0


@dataclass(frozen=True)
class Request:
    """What `load_settings` was asked for. Only that replaces the settings of an existing run."""

    # Each preset, file or list of overrides, with the values that it names. None stands for all settings.
    layers: tuple[tuple[str, dict[str, Any]], ...] | None = field(default=None, compare=False)
    reset: tuple[str, ...] = field(default=(), compare=False)
    loaded: dict[str, Any] = field(default_factory=dict, compare=False)  # all values, as they were returned


class Settings(Section):
    """All settings, by section. `load_settings` builds them from presets, files and overrides."""

    model: ModelSettings = ModelSettings()
    prompt: PromptSettings = PromptSettings()
    probe: ProbeSettings = ProbeSettings()
    clips: ClipSettings = ClipSettings()
    video: VideoSettings = VideoSettings()
    cameras: CameraSettings = CameraSettings()
    timeline: TimelineSettings = TimelineSettings()
    events: EventSettings = EventSettings()
    segments: SegmentSettings = SegmentSettings()
    screen: ScreenSettings = ScreenSettings()
    allocation: AllocationSettings = AllocationSettings()
    job: JobSettings = JobSettings()
    pools: Pools = Pools()
    evaluation: EvaluationSettings = EvaluationSettings()
    qa: QASettings = QASettings()
    teacher: TeacherSettings = TeacherSettings()
    train: TrainSettings = TrainSettings()
    serve: ServeSettings = ServeSettings()
    watch: WatchSettings = WatchSettings()
    rules: Annotated[
        tuple[Rule, ...], BeforeValidator(lambda written: written or ()), Field(max_length=MAX_RULES)
    ] = ()
    _request: Request = PrivateAttr(Request())
    _evidence: GivenEvidence = PrivateAttr(GivenEvidence())

    @model_validator(mode="after")
    def _joins_by_time(self) -> Self:
        if self.cameras.join and not self.clips.by_time:
            raise ValueError("cameras.join needs clips.by_time, since joined files may differ in rate")
        return self

    @model_validator(mode="after")
    def _tells_thresholds_apart(self) -> Self:
        for name in ("question", "opposite_question") if len(self.probe.thresholds) > 1 else ():
            if "{threshold}" not in (getattr(self.prompt, name) or "{threshold}"):
                raise ValueError(f"prompt.{name} must contain {{threshold}}, unless there is only one")
        return self

    @model_validator(mode="after")
    def _asks_about_candidates(self) -> Self:
        if self.scans and not self.screens:
            raise ValueError(
                "a scan (probe.scorer=questions) needs segments.enabled and segments.scorer=screen, "
                "so it does not go with the paper preset or another scorer: use `dualvad probe` for those"
            )
        if self.screens and not (self.screen.incidents and self.screen.calm):
            raise ValueError(
                "screen.incidents and screen.calm must not be empty: --reset gives the built-in list"
            )
        if self.screen.evidence and not self.screens:
            raise ValueError("evidence of your own adds to a scan's, so it needs the scan preset")
        return self

    @field_validator("rules")
    @classmethod
    def _named_apart(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        names = [rule.name.casefold() for rule in rules]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two rules are called {repeated[0]!r}")
        return rules

    @model_validator(mode="after")
    def _suits_an_endpoint(self) -> Self:
        if self.model.base_url and self.model.adapter:
            raise ValueError(
                "model.adapter needs local weights: have the endpoint serve it, and name it in model.name"
            )
        if self.model.base_url and self.allocation.predict:
            raise ValueError(
                "allocation.predict needs the likelihoods of whole answers, which an endpoint does not give"
            )
        return self

    @property
    def judge(self) -> str | None:
        """The name of the model that judges a scan's events. Only one behind an endpoint does."""
        return self.model.name if self.scans and self.model.base_url else None

    @property
    def labels(self) -> set[str]:
        """All that a scan may call what it looks for."""
        objects = (phrase for rule in self.rules for phrase in rule.look_for if object_named(phrase))
        return self.screen.labels.union(objects)

    @property
    def screens(self) -> bool:
        """Whether the image-text encoder scores the segments."""
        return self.segments.enabled and self.segments.scorer == "screen"

    @property
    def scans(self) -> bool:
        """Whether the timeline is the screen's, which the model's answers to plain questions correct."""
        return self.probe.scorer == "questions"

    @property
    def raises_alarms(self) -> bool:
        """Whether events are what passes a threshold, and not peaks of any height."""
        return bool(self.events.threshold) if self.scans else self.events.threshold is not None

    @property
    def ranks_peaks(self) -> bool:
        """Whether a run lists only its highest peaks. A scan with a threshold of 0 lists all of them."""
        return self.events.threshold is None

    @property
    def scores_by_table(self) -> bool:
        """Whether the segments' scores come from the user's table, which goes by a file's name and frames."""
        return self.segments.enabled and self.segments.scorer == "table"

    def __repr__(self) -> str:
        """Show only what differs from the defaults, with long values cut short."""
        sections = self.without_secrets().model_dump(exclude_defaults=True, exclude={"rules"}).items()
        changed = [
            f"{section}.{name}={_BRIEF.repr(v)}" for section, values in sections for name, v in values.items()
        ]
        changed += [f"rules={_BRIEF.repr(tuple(rule.name for rule in self.rules))}"] if self.rules else []
        return f"Settings({', '.join(changed)})"

    def without_secrets(self) -> Self:
        """Return a copy without the addresses that `watch` uses."""
        return self.replace("watch", sources=(), notify={}, heartbeat=None)

    def replace(self, section: str, **values: object) -> Self:
        """Return a copy with some values of one section changed."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})
