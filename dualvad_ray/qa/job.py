"""The QA job: index, segment, score the segments of unlabelled videos, then ask the teacher."""

import logging
from typing import Any

from dualvad_ray.config import Settings
from dualvad_ray.config.reliability import warn_of_small_model
from dualvad_ray.config.stored import stored_form
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.datasets.lists import read_list
from dualvad_ray.datasets.sources import Listing, Sources
from dualvad_ray.errors import SettingsError, require_extra
from dualvad_ray.pipeline.pipeline import Executor, Pipeline
from dualvad_ray.qa.lesson_plan import TEACHING, LessonPlan, segmenting_stages
from dualvad_ray.qa.manifest import MANIFEST, open_manifest, write_qa_manifest
from dualvad_ray.qa.public_test_sets import OfficialTestVideos
from dualvad_ray.qa.splits import cameras_in_several_splits, split_videos
from dualvad_ray.qa.teacher_stage import TeacherStage
from dualvad_ray.qa.writer import QASetWriter
from dualvad_ray.reporting.progress import ProgressBar
from dualvad_ray.runs.job import Job
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.settings_check import settings_for
from dualvad_ray.scoring.methods import SEGMENT_SCORING_STAGES
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.lock import claim
from dualvad_ray.vlm.weights import require_local_model
from dualvad_ray.wording import some

log = logging.getLogger(__name__)


def build_qa_set(
    sources: Sources,
    listing: Listing,
    folder: Location,
    settings: Settings,
    executor: Executor,
    annotations: Where | None,
    test_list: Where | None,
    retry_failed: bool,
) -> dict[str, Any]:
    """Build a QA set from the listed videos, or resume one, and return its summary."""
    names_teacher = "base_url" in settings.teacher.model_fields_set
    settings = (
        settings_for(folder / "_run", settings)
        .replace("segments", enabled=True)
        .replace("cameras", join=False)
    )
    held_out = list(read_list(test_list)) if test_list else []
    dataset = settings.evaluation.dataset
    labels = read_annotations(annotations, dataset, keep_untimed=True) if annotations else None
    _check_teacher(settings)
    for stages in (SEGMENT_SCORING_STAGES, TEACHING):
        executor.check(Pipeline(settings, stages))
    with claim(folder, MANIFEST) as held:
        given = {"annotations": labels is not None, "test-list": test_list is not None}
        splits = open_manifest(folder, settings, given, names_teacher).get("video_splits", {})
        job = Job(
            OpenRun(folder / "_run", Pipeline(settings, (*SEGMENT_SCORING_STAGES, TeacherStage)), held),
            executor,
        )
        plans: list[LessonPlan] = []

        def work_on(videos: list[CatalogEntry]) -> list[CatalogEntry]:
            # Videos whose files have gone stay in the set, unless a list says which it holds.
            in_set = sorted(videos if sources.only else job.run.catalog.pending.values())
            plans.append(LessonPlan(job.run, in_set, labels))
            known = sorted(job.run.catalog.pending.values())
            official = OfficialTestVideos(known, labels, has_list=bool(held_out))
            cameras = {video.video_id: plans[-1].camera_of(video) for video in known}
            splits.update(split_videos(known, held_out, splits, settings.qa, official.to_hold_out, cameras))
            if len(plans) == 1:
                official.report(in_set, splits)
                if held_out and not sources.only and "test" not in splits.values():
                    log.warning("No video of the test list is among these, so there is no test split.")
                if shared := cameras_in_several_splits(splits, cameras):
                    log.info(
                        "These cameras are in more than one split, so the held-out videos do not show how "
                        "a model does on a new camera: %s.",
                        some(shared),
                    )
            return _teach(job, plans[-1], videos, len(plans) == 1, retry_failed)

        job.work_through(sources, listing, retry_failed, work_on)
        held.check()
        summary = QASetWriter(plans[-1], splits).write(folder)
        dumped = stored_form(settings)
        write_qa_manifest(folder, True, summary=summary, given=given, video_splits=splits, settings=dumped)
        return summary


def _teach(
    job: Job, plan: LessonPlan, videos: list[CatalogEntry], is_first: bool, retry_failed: bool
) -> list[CatalogEntry]:
    """Take the videos through all stages, and return those that did not get to the end."""
    job.take_in(videos, every_stream=False)
    if is_first and job.run.settings.segments.scorer == "probe" and not all(map(plan.is_labelled, videos)):
        warn_of_small_model(job.run.settings)
    for labelled, stages, bar in (
        (True, segmenting_stages(job.run.settings), ProgressBar("Segmenting")),
        (False, SEGMENT_SCORING_STAGES, ProgressBar("Scoring segments", "clips")),
    ):
        pipeline = job.run.pipeline.with_stages(stages)
        chosen = [video for video in videos if plan.is_labelled(video) == labelled]
        job.advance(pipeline, job.ready(pipeline, chosen), bar)
    plan.choose_samples(ask_again=is_first and retry_failed)
    teaching, planned = job.run.pipeline.with_stages(TEACHING), [v for v in videos if v in plan.requests]
    untaught = job.ready(teaching, planned)
    job.advance(
        teaching, untaught, ProgressBar("Asking", "samples", sum(len(step.units) for _, step in untaught))
    )
    plan.read_lessons()
    return [video for video in videos if video not in plan.lessons and video not in plan.failures]


def _check_teacher(settings: Settings) -> None:
    if settings.teacher.base_url:
        require_extra("teacher")
        if settings.teacher.timeout_seconds >= settings.job.stall_seconds:
            raise SettingsError("teacher.timeout_seconds must be below job.stall_seconds")
    else:
        require_local_model(settings, "without teacher.base_url, build-qa")
