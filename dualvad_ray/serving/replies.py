"""What the routes answer, for the OpenAPI description."""

from pydantic import BaseModel


class Step(BaseModel):
    frame: int
    time: float
    raw: float
    score: float
    probed: bool


class Event(BaseModel):
    start: float
    end: float
    peak_time: float
    peak_score: float
    kind: str


class VideoReply(BaseModel):
    frames: int
    fps: float
    duration: float
    status: str
    error: str | None
    score: float
    allocated_score: float | None
    timeline: list[Step]
    events: list[Event]


class ClipReply(BaseModel):
    score: float
    thresholds: list[float]
    profile: list[float]


class Problem(BaseModel):
    detail: str
