"""What the routes answer, for the OpenAPI description."""

from pydantic import BaseModel


class Step(BaseModel):
    """One step of a video's timeline."""

    frame: int
    time: float
    raw: float
    score: float
    probed: bool


class Event(BaseModel):
    """A stretch of the video that scores high."""

    start: float
    end: float
    peak_time: float
    peak_score: float
    kind: str
    open: bool  # whether it is so near the video's end that more footage could change it
    label: str | None = None  # With the scan preset: what was found,
    reason: str | None = None  # why it scored as it did,
    region: list[float] | None = None  # and where: left, top, right and bottom as shares of the picture.
    rule: str | None = None  # the one that raised it, if there are rules
    judgement: str | None = None  # With model.base_url too: confirmed, renamed or dismissed,
    judgement_score: float | None = None  # the model's probability that it is real,
    description: str | None = None  # and its reason.


class FormReply(BaseModel):
    """The answer to a form."""

    ignored_fields: list[str] = []  # those that the route does not know, and that had no effect


class VideoReply(FormReply):
    """The scores of an uploaded video."""

    frames: int
    fps: float
    duration: float
    status: str
    error: str | None
    score: float
    allocated_score: float | None
    predicted_score: float | None
    timeline: list[Step]
    events: list[Event]


class ClipReply(FormReply):
    """The score of one clip, with its preference for YES at each threshold."""

    score: float
    thresholds: list[float]
    profile: list[float]


class AskReply(FormReply):
    """The model's answer, with the numbers and the seconds of the frames that it saw."""

    answer: str
    frames: list[int]
    times: list[float]


class Progress(BaseModel):
    """What is being done with a request, and how many of that stage's clips or frames are done."""

    stage: str
    done: int = 0
    total: int | None = None


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str
