"""What a stage is, and what it works on. Stages know nothing of Ray or of where their output is kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from dualvad_ray.config import Settings
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.pipeline.feature_cache import FeatureStore
from dualvad_ray.store.outputs import INDEX, Output, OutputStore
from dualvad_ray.video.clips import step_frames
from dualvad_ray.video.footage import Footage, VideoIndex

if TYPE_CHECKING:
    from dualvad_ray.vlm.prober import ClipProber


# A unit is a bounded share of one video's work at one stage. It is known by a number or a label.
Unit = Any

# Stages count their progress under the progress bar's noun, such as "clips", and these things besides.
MODEL_UNITS = "units begun by a model"
OTHER_INPUTS = "model inputs that are no progress"
TOTAL_CORRECTION = "clips more than were expected"


@dataclass(frozen=True)
class Signals:
    """How a stage tells whatever runs it that it is alive and how far it is."""

    beat: Callable[[], None] = lambda: None
    count: Callable[[str, int], None] = lambda counter, amount: None
    # In the plain loop, a stage begins: its activity, and how many clips it will count, or 0 if none.
    begin: Callable[[str, int], None] = lambda activity, clips: None
    # Seconds to wait before a request to the teacher, or None once the cap on requests is reached.
    book_request: Callable[[], float | None] = lambda: 0.0
    # The same for the model's endpoint, where a job's workers share its limit.
    book_model_request: Callable[[], float | None] | None = None


@dataclass
class VideoWork:
    """One video on its way through the pipeline: its footage, and the outputs that stages have stored."""

    name: str
    outputs: OutputStore
    open: Callable[[VideoIndex | None], Footage]  # Given no index, it makes one.
    feature_store: FeatureStore
    signals: Signals = Signals()
    check_source: Callable[[], None] = lambda: None  # It raises if the file is no longer the same.
    missing_frames: Callable[[], list[range]] = list  # It gives those whose file is gone.

    @cached_property
    def index(self) -> VideoIndex:
        return self.outputs.read(INDEX)

    @cached_property
    def features(self) -> FeatureCache:
        """The visual features that a unit leaves for the next, so that a frame is encoded once."""
        return FeatureCache(self.feature_store.load, self.feature_store.save)

    def video(self) -> Footage:
        return self.open(self.index)


class Stage(ABC):
    """One step of the pipeline. Each of its units reads earlier stages' outputs, and gives one output.

    What is left to do, and what a changed setting makes stale, both follow from what a stage declares.
    """

    pool: str  # the `pools.*` section that sizes its workers
    activity: ClassVar[str] = "preparing"  # what it does, for someone who waits
    reads: ClassVar[tuple[Output[Any], ...]] = ()  # the outputs of earlier stages that it uses
    depends_on: ClassVar[tuple[str, ...]] = ()  # the settings that shape its output, as prefixes
    writes: ClassVar[Output[Any]]
    counts: ClassVar[str | None] = None  # what it counts towards a job's progress: clips or frames
    reads_footage: bool = True  # or only outputs, so that it can run when the file is gone
    costly: ClassVar[bool] = False  # A change of settings that would discard its output is refused.

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    def pools(self) -> tuple[str, ...]:
        """The pools that a unit passes through."""
        return (self.pool,)

    @property
    def applies(self) -> bool:
        """Whether these settings call for the stage."""
        return True

    @property
    def holds_model(self) -> bool:
        """Whether its workers load large weights, and so need a GPU or many cores."""
        return False

    @property
    def expects_units(self) -> bool:
        """Whether any video can have units here, so that its weights are worth loading ahead."""
        return True

    def units(self, work: VideoWork) -> Sequence[Unit]:
        """Return all of a video's units. The stages before this one are done when it is called."""
        return [0]

    def clips(self, work: VideoWork, units: Sequence[Unit]) -> int:
        """Return how many clips these units score."""
        return 0

    def expected_clips(self, index: VideoIndex) -> int:
        """Return about how many of a video's clips are scored, before the earlier stages have run."""
        return len(step_frames(index, self.settings.clips))

    def prepare(self, load_prober: Callable[[], "ClipProber"]) -> None:  # noqa: B027
        """Load weights, before the first unit. All stages in a process get the same prober."""

    @abstractmethod
    def run(self, work: VideoWork, unit: Unit) -> Any:
        """Return the value of the unit's output."""

    def tidy(self, work: VideoWork) -> None:  # noqa: B027
        """Delete what the output that was just stored has made needless."""


class DecodingStage(Stage):
    """A stage whose model is so quick that it takes many cores' decoding to keep it busy.

    Each unit has two halves, so that workers without the model can do the first.
    """

    decoding_pool = "segment"

    @property
    def pools(self) -> tuple[str, ...]:
        return self.decoding_pool, self.pool

    @abstractmethod
    def decode(self, work: VideoWork, unit: Unit) -> Any:
        """Return the model's input. This needs no `prepare`."""

    @abstractmethod
    def run_model(self, work: VideoWork, decoded: Any) -> Any:
        """Return the value of the unit's output."""

    def run(self, work: VideoWork, unit: Unit) -> Any:
        return self.run_model(work, self.decode(work, unit))


class IndexStage(Stage):
    """A video file in, the times and key frames of its frames out."""

    pool = "index"
    depends_on = ("video.reader",)
    writes = INDEX

    def run(self, work: VideoWork, unit: Unit) -> VideoIndex:
        try:
            return work.open(None).index
        finally:
            work.signals.count("videos", 1)
