"""The same results on a GPU as on a CPU. None of this needs Ray."""

import json
import shutil

import numpy as np
import pytest
import torch
from test_engine import QUESTION_SET, clip, each_family

from benchmarks.harness.reference import plain_likelihoods
from dualvad_ray import Scorer
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.models.encoder import ImageTower
from dualvad_ray.models.engine import Engine
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.loading import load_family
from dualvad_ray.models.transnet import TransNetV2
from dualvad_ray.models.video_encoder import VideoTower
from dualvad_ray.pipeline.stage import Signals
from dualvad_ray.qa.records import LabelledSegment
from dualvad_ray.scan.score import read_embeddings
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.scoring.work import work_in_memory
from dualvad_ray.storage import Location
from dualvad_ray.training.folder import TrainingFolder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
each_type = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


@each_family
@each_type
def test_the_engine_equals_the_plain_pass_on_a_cpu(tiny, name, dtype):
    clips = [clip(0, 1, 2, 3), clip(2, 3, 4, 5), clip(4), clip(1, 1, 5)]
    engine, on_cpu = Engine(load_family(tiny(name), None, "cuda", dtype)), load_family(tiny(name))
    found, again = (engine.likelihoods(clips, QUESTION_SET, FeatureCache()).cpu() for _ in range(2))
    expected = torch.stack([plain_likelihoods(on_cpu, each, QUESTION_SET) for each in clips])
    torch.testing.assert_close(found, expected, atol=0.02 if dtype == "float32" else 0.3, rtol=0)
    assert torch.equal(found, again)


@each_family
def test_generation_equals_the_cpus(tiny, name):
    on_gpu, on_cpu = (
        Engine(load_family(tiny(name), None, device)).generate(clip(0, 1), "Say.", "What?", FeatureCache(), 6)
        for device in ("cuda", "cpu")
    )
    assert on_gpu == on_cpu


@pytest.mark.parametrize("preset", ["paper", "fast", "scan"])
def test_a_video_scores_as_on_a_cpu(footage, configure, preset):
    on_gpu, on_cpu = (
        Scorer(
            configure(
                preset,
                model__device=device,
                model__int8=False,
                screen__int8=False,
                allocation__clips_per_minute=12,
            )
        )
        .score(footage / "a.b #1=é.MP4")
        .timeline["raw"]
        for device in ("cuda", "cpu")
    )
    assert on_gpu.to_pylist() == pytest.approx(on_cpu.to_pylist(), abs=2e-3)


@each_type
def test_a_whole_scan_embeds_pictures_regions_and_clips_as_on_a_cpu(footage, configure, dtype):
    def embeddings(device, dtype):
        exact = {"screen__int8": False, "screen__interpolate_above": None}
        settings = configure("scan", model__device=device, model__dtype=dtype, **exact)
        video = open_video(Location.of(footage / "a.b #1=é.MP4"), settings)
        pipeline_for(settings).run(work := work_in_memory(video, "video", settings, Signals()))
        return next(read_embeddings(work, settings))

    on_gpu, on_cpu = embeddings("cuda", dtype), embeddings("cpu", "float32")
    for name in ("vectors", "region_vectors", "clip_vectors"):
        assert len(on_cpu[name]) and (on_gpu[name] * on_cpu[name].astype(float)).sum(axis=1).min() > 0.99


@each_type
@pytest.mark.parametrize("size", [(64, 64), (240, 320)])
def test_the_encoder_equals_the_cpus(tiny, dtype, size):
    frames = list(np.random.default_rng(0).integers(0, 256, (300, *size, 3), np.uint8))
    on_gpu, on_cpu = (
        ImageTower.load(tiny("siglip"), None, *how) for how in (("cuda", dtype), ("cpu", "float32"))
    )
    assert (on_gpu.embed(frames) * on_cpu.embed(frames)).sum(axis=1).min() > 0.995


@each_type
def test_the_video_encoder_equals_the_cpus(tiny, dtype):
    clips = np.random.default_rng(0).integers(0, 256, (100, 4, 64, 64, 3), np.uint8)
    on_gpu, on_cpu = (
        VideoTower.load(tiny("xclip"), None, *how) for how in (("cuda", dtype), ("cpu", "float32"))
    )
    assert (on_gpu.embed(clips) * on_cpu.embed(clips)).sum(axis=1).min() > 0.995


def test_batches_halve_when_the_gpus_memory_runs_out(tiny):
    family, clips = load_family(tiny(), None, "cuda"), [clip(*[n % 6 for n in range(64)])] * 64
    engine = Engine(family, batch_clips=64)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    held, expected = (
        torch.cuda.memory_reserved(),
        engine.likelihoods(clips, QUESTION_SET, FeatureCache()).cpu(),
    )
    limit = held + (torch.cuda.max_memory_allocated() - held) / 2
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        torch.testing.assert_close(engine.likelihoods(clips, QUESTION_SET, FeatureCache()).cpu(), expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.batch["clips"] < 64


def test_transnet_equals_the_cpus():
    torch.manual_seed(0)
    model, window = TransNetV2().eval(), np.random.default_rng(0).integers(0, 256, (100, 27, 48, 3), np.uint8)
    assert model(window) == pytest.approx(model.cuda()(window), abs=1e-3)


@pytest.fixture(scope="module")
def process_group(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCAL_RANK", "0")
        patch.setenv("NCCL_SOCKET_IFNAME", "lo")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        store = tmp_path_factory.mktemp("group") / "store"
        torch.distributed.init_process_group("nccl", store.as_uri(), rank=0, world_size=1)
        yield
        torch.distributed.destroy_process_group()


@each_type
@pytest.mark.parametrize("name", ["internvl", "smolvlm"])
def test_deepspeed_learns_resumes_and_leaves_an_adapter(
    process_group, tmp_path, footage, configure, tiny, name, dtype
):
    from dualvad_ray.training.loop import Trainer

    settings = configure(model__name=tiny(name), model__device="cuda", model__dtype=dtype)
    settings = settings.replace("train", ordinal_weight=1, epochs=6, checkpoint_steps=3, learning_rate=2e-3)
    settings = settings.replace("train", gradient_checkpointing=True)
    video, folder = footage / "day 1/gate.mp4", TrainingFolder(Location.of(tmp_path / "out"))
    segment = LabelledSegment(video="v", uri=str(video), start_frame=0, end_frame=70, abnormal=True, score=1)
    examples, checkpoints = folder.open([segment], settings)[0], []

    def losses(trainer):
        trainer.run(lambda at: checkpoints.append(shutil.copytree(at, tmp_path / str(len(checkpoints)))), int)
        return [point["loss"] for point in json.loads((folder.adapter / "dualvad.json").read())["history"]]

    first, second = (Trainer(examples, folder, settings) for _ in range(2))
    whole = losses(first)
    second.resume(str(checkpoints[0]))
    assert losses(second) == pytest.approx(whole, rel=1e-2)
    assert whole[-1] < 0.9 * whole[0]
    assert first.family.language.rotary_emb.inv_freq.dtype == torch.float32
    tuned = settings.replace("model", adapter=str(folder.adapter))
    assert Scorer(tuned).score(video).score > Scorer(settings).score(video).score
