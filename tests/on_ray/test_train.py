"""The fine-tuning job, with real Ray Train workers and DeepSpeed."""

import json
import signal

import pytest
from support import assert_ctrl_c_stops_cleanly, flags, terminal_job, write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.processes import PROGRAM, descendants, survivors, wait_for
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
def qa(tmp_path_factory, footage):
    asked = {
        "benchmark": "image",
        "type": "true_false",
        "question": "Safe?",
        "options": ["Yes", "No"],
        "answer": "No",
    }
    records = [
        asked | {"video": str(footage / day / "gate.mp4"), "split": split, "frames": [frame]}
        for day, split, count in (("day 1", "train", 7), ("day 2", "validation", 3))
        for frame in range(0, 9 * count, 9)
    ]
    return write(tmp_path_factory.mktemp("qa") / "mine.jsonl", "\n".join(map(json.dumps, records)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, qa, cli, tiny):
    out = tmp_path_factory.mktemp("trained")
    result = cli("train", qa, f"--out={out}", *flags(model__name=tiny(), **SETTINGS))
    assert result.code == 0, result.err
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
    assert (
        len(list(out.glob("checkpoints/*/state/*zero_pp_rank_*"))) == 2 * 2
    )  # ZeRO shards of two checkpoints


def test_the_reloaded_adapter_has_the_trained_loss(trained, configure, footage):
    from dualvad_ray.io.storage import Location
    from dualvad_ray.io.video import Video
    from dualvad_ray.models.features import FeatureCache
    from dualvad_ray.models.prompts import QuestionSet
    from dualvad_ray.qa.answering import frames_of
    from dualvad_ray.qa.questions import SYSTEM, prompt

    engine = Scorer(configure(model__adapter=trained[0] / "adapter")).prober.engine
    clips = [frames_of(Video(Location.of(footage / "day 2/gate.mp4")), [frame]) for frame in (0, 9, 18)]
    logprobs = engine.likelihoods(
        clips, QuestionSet(SYSTEM, (prompt("Safe?", ["Yes", "No"]),), (("No",),), True), FeatureCache()
    )
    loss = -logprobs.mean().item() / len(engine.family.answer_tokens("No", complete=True))
    assert loss == pytest.approx(history(trained[0])[-1]["validation_loss"], abs=1e-4)


def test_after_a_killed_worker_and_ctrl_c_training_resumes_to_the_same_losses(
    trained, cluster, qa, cli, tiny, tmp_path
):
    arguments = ["train", qa, f"--out={tmp_path}", *flags(model__name=tiny(), **SETTINGS)]
    with terminal_job([*PROGRAM, *arguments]) as job:
        kept = tmp_path / "checkpoints" / "checkpoint_manager_snapshot.json"
        wait_for(lambda: job.poll() is not None or (kept.exists() and "checkpoint_2" in kept.read_text()))
        descendants(cluster.pid, "RayTrainWorker")[0].kill()
        assert any("Resuming after step" in line for line in job.stderr)
        workers = descendants(cluster.pid, "RayTrainWorker")
        assert_ctrl_c_stops_cleanly(job)
    assert (len(workers), survivors(workers), (tmp_path / "adapter").exists()) == (2, [], False)

    handler = signal.getsignal(signal.SIGINT)
    assert cli(*arguments).code == 0
    assert signal.getsignal(signal.SIGINT) is handler
    assert history(tmp_path) == [pytest.approx(point, abs=1e-6) for point in history(trained[0])]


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


def test_smolvlm_trains_in_bfloat16(qa, configure, tiny, tmp_path):
    chosen = {"model__name": tiny("smolvlm"), "model__dtype": "bfloat16", "train__learning_rate": 3e-3}
    adapter = train(qa, tmp_path, configure(**chosen, train__gradient_checkpointing=True))
    assert history(tmp_path)[-1]["validation_loss"] < history(tmp_path)[0]["validation_loss"]
    assert Scorer(configure(model__name=tiny("smolvlm"), model__adapter=adapter.path)).identities[
        "model.adapter"
    ]
