"""Work out a scan's scores. Everything that needs them calls `score_steps`."""

from collections.abc import Iterator

import pyarrow as pa

from dualvad_ray.config import Settings
from dualvad_ray.pipeline.stage import VideoWork
from dualvad_ray.scan.baseline import BASELINE
from dualvad_ray.scan.decode import screen_units
from dualvad_ray.scan.encoders import Encoders
from dualvad_ray.scan.evidence import EVIDENCE
from dualvad_ray.scan.findings import Findings
from dualvad_ray.scan.head import CameraHead
from dualvad_ray.store.embeddings import EMBEDDINGS
from dualvad_ray.store.outputs import ARRAYS, Arrays, Output
from dualvad_ray.video.clips import step_frames
from dualvad_ray.video.timing import NOMINAL_FPS

# The arrays of all of a video's units, once they have been matched with what is looked for.
SCREENING = Output("screening.npz", ARRAYS)


def score_steps(
    work: VideoWork, settings: Settings, clips: pa.Table | None = None, head: CameraHead | None = None
) -> Findings:
    """Add up the evidence at each step of a video that has been screened, against its camera's baseline.

    `clips` are the model's answers, and `head` is what was learnt from the camera's verdicts.
    """
    index, sampling = work.index, settings.clips
    frames = step_frames(index, sampling)
    by_time = max(sampling.stride / NOMINAL_FPS, 1 / index.fps)
    findings = Findings(
        settings,
        frames,
        times=index.times[frames],
        step_seconds=by_time if sampling.by_time else sampling.stride / index.fps,
        screening=work.outputs.read(SCREENING),
        read_units=lambda: read_embeddings(work, settings),
        # Where the screen only scores segments, for the probe or a QA set, each video stands by itself.
        baseline_before=work.outputs.read(BASELINE) if work.outputs.has(BASELINE) else {},
        clips=clips,
        head=head,
    )
    encoders = Encoders(settings)
    for kind in EVIDENCE:
        findings.add(kind(settings, encoders).terms(findings))
    return findings


def read_embeddings(work: VideoWork, settings: Settings) -> Iterator[Arrays]:
    """Yield what was measured in each of a video's units, one at a time."""
    for unit in range(len(screen_units(work.index, settings))):
        yield work.outputs.read(EMBEDDINGS.of(unit))
