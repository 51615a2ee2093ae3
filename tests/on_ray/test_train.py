"""The fine-tuning job, with real Ray Train workers and DeepSpeed."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_ctrl_c_stops_cleanly, flags, terminal_job, write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.harness.processes import PROGRAM, descendants, survivors, wait_for
from dualvad_ray import Scorer, train
from dualvad_ray.errors import SettingsError

SETTINGS = {
    "train__workers": 2,
    "train__epochs": 6,
    "train__checkpoint_steps": 3,
    "train__learning_rate": 3e-3,
}


def history(out):
    return json.loads((out / "adapter" / "dualvad.json").read_text())["history"]


@pytest.fixture(scope="module")
def train_in_this_process(training_in_this_process):
    def run(qa, out, settings):
        with training_in_this_process():
            return train(qa, out, settings)

    return run


def checkpoints(out):
    kept = out / "checkpoints" / "checkpoint_manager_snapshot.json"
    return set(re.findall(r"checkpoint_2[\w.-]+", kept.read_text())) if kept.exists() else set()


@pytest.fixture(scope="module")
def trained(cluster, tmp_path_factory, qa, cli, tiny):
    """Train with two workers through Ctrl-C and, after that, a killed worker."""
    out = tmp_path_factory.mktemp("trained")
    arguments = ["train", qa, f"--out={out}", *flags(model__name=tiny(), **SETTINGS)]
    with terminal_job([*PROGRAM, *arguments]) as job:
        wait_for(lambda: job.poll() is not None or checkpoints(out))
        workers = descendants(cluster.pid, "RayTrainWorker")
        assert_ctrl_c_stops_cleanly(job)
    assert (len(workers), survivors(workers)) == (2, [])

    def kill_a_worker(earlier):
        wait_for(lambda: checkpoints(out) - earlier)
        descendants(cluster.pid, "RayTrainWorker")[0].kill()

    handler = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor(1) as thread:
        killing = thread.submit(kill_a_worker, checkpoints(out))
        result = cli(*arguments)
        assert result.code == 0, result.err
        killing.result()
    assert signal.getsignal(signal.SIGINT) is handler
    return out, result


def test_two_workers_learn_and_report(trained):
    out, result = trained
    validation = [point["validation_loss"] for point in history(out) if "validation_loss" in point]
    assert len(validation) == 7
    assert validation[-1] < 0.7 * validation[0]
    assert "Step 12 of 12" in result.err
    assert "validation loss" in result.err
    logged = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([point["loss"] for point in history(out)[1:]])
    zero_shards = [list(out.glob(f"checkpoints/{name}/state/*zero_pp_rank_*")) for name in checkpoints(out)]
    assert list(map(len, zero_shards)) == [2, 2]  # Each of the last two checkpoints has both workers' shards.


def test_the_reloaded_adapter_has_the_trained_loss(trained, configure, footage):
    from dualvad_ray.models.features import FeatureCache
    from dualvad_ray.models.prompts import QuestionSet
    from dualvad_ray.storage import Location
    from dualvad_ray.video.decoding import Video
    from dualvad_ray.vlm.prober import frames_of
    from dualvad_ray.vlm.prompts import SYSTEM, prompt

    engine = Scorer(configure(model__adapter=trained[0] / "adapter")).prober.engine
    clips = [frames_of(Video(Location.of(footage / "day 2/gate.mp4")), [frame]) for frame in (0, 9, 18)]
    logprobs = engine.likelihoods(
        clips, QuestionSet(SYSTEM, (prompt("Safe?", ["Yes", "No"]),), (("No",),), True), FeatureCache()
    )
    loss = -logprobs.mean().item() / len(engine.family.answer_tokens("No", complete=True))
    assert loss == pytest.approx(history(trained[0])[-1]["validation_loss"], abs=1e-4)


def test_after_ctrl_c_and_a_killed_worker_the_losses_are_those_of_one_undisturbed_process(
    trained, train_in_this_process, qa, configure, tmp_path
):
    assert trained[1].err.count("Resuming after step") == 2
    settings = configure(**SETTINGS)
    alone = settings.replace("train", workers=1, accumulation=2 * settings.train.accumulation)
    train_in_this_process(qa, tmp_path, alone)
    assert history(trained[0]) == [pytest.approx(point, abs=1e-5) for point in history(tmp_path)]


def test_changes_are_refused_and_a_finished_folder_starts_nothing(
    trained, qa, configure, monkeypatch, tmp_path
):
    monkeypatch.setattr("dualvad_ray.distributed.train._fit", None)
    assert train(qa, trained[0], configure(**SETTINGS)).path == str(trained[0] / "adapter")
    with pytest.raises(SettingsError, match=r"train\.lora_rank was 16 and is now 8"):
        train(qa, trained[0], configure(**SETTINGS, train__lora_rank=8))
    with pytest.raises(SettingsError, match="other records"):
        train(
            write(tmp_path / "r.jsonl", qa.read_text().replace("Safe", "Calm")),
            trained[0],
            configure(**SETTINGS),
        )


@pytest.mark.parametrize(
    ("old", "new", "message"), [("[54]", "[70]", "frame 70 of"), ("day 2", "day 3", "cannot be read")]
)
def test_records_are_checked_against_their_videos_first(
    qa, cli, tiny, tmp_path, monkeypatch, old, new, message
):
    monkeypatch.setattr("dualvad_ray.distributed.train._fit", None)
    records = write(tmp_path / "r.jsonl", qa.read_text().replace(old, new))
    result = cli("train", records, f"--out={tmp_path / 'out'}", *flags(model__name=tiny()))
    assert (result.code, message in result.err) == (2, True)


def test_smolvlm_trains_in_bfloat16(train_in_this_process, qa, configure, tiny, tmp_path):
    chosen = {"model__name": tiny("smolvlm"), "model__dtype": "bfloat16", "train__learning_rate": 3e-3}
    adapter = train_in_this_process(qa, tmp_path, configure(**chosen, train__gradient_checkpointing=True))
    assert history(tmp_path)[-1]["validation_loss"] < history(tmp_path)[0]["validation_loss"]
    assert Scorer(configure(model__name=tiny("smolvlm"), model__adapter=adapter.path)).identities[
        "model.adapter"
    ]
