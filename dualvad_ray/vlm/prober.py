"""Clips in, likelihoods out: the one path to the model for the Python API, the job and the server."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import torch

from dualvad_ray.config import Settings
from dualvad_ray.errors import VideoError
from dualvad_ray.models.chat import ChatModel, Follower, Frames
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.prompts import QuestionSet
from dualvad_ray.store.tables import SCHEMAS
from dualvad_ray.threads import ahead
from dualvad_ray.video.clips import Clip
from dualvad_ray.video.footage import Footage
from dualvad_ray.vlm.engines import AnyEngine, local_engine
from dualvad_ray.vlm.likelihoods import answer_mass
from dualvad_ray.vlm.prompts import SCORE_QUESTION, SCORES, SYSTEM, prompt
from dualvad_ray.vlm.questions import Questions
from dualvad_ray.vlm.weights import load_model

log = logging.getLogger(__name__)

LOW_ANSWER_MASS = 0.25
CAPTION_TOKENS, ANSWER_TOKENS = 96, 128
Progress = Callable[[int], None]  # told the number of clips just probed; it may raise, to cancel


def frames_of(video: Footage, numbers: Sequence[int]) -> Frames:
    return Frames(numbers, list(video.read(numbers)), video.index.since_first(numbers))


def _finite(results: torch.Tensor) -> np.ndarray:
    logprobs = results.cpu().double().numpy()  # The first wait for a GPU's results.
    if not np.isfinite(logprobs).all():
        raise VideoError("the model gave likelihoods that are not finite")
    return logprobs


class ClipProber:
    """A vision-language model, here or behind an endpoint, which answers questions about clips."""

    def __init__(self, settings: Settings, family: ChatModel | None = None) -> None:
        self.settings = settings
        self.engine: AnyEngine
        if settings.model.base_url:
            from dualvad_ray.vlm.remote_engine import RemoteEngine

            self.engine = remote = RemoteEngine(settings)
            self.endpoint = remote.endpoint
        else:
            if family is None:  # One that the caller has loaded is left as it is.
                family = load_model(settings.model)
                if settings.model.int8:
                    family.use_int8()
            self.engine = local_engine(family, settings)
        # Callers on several threads queue here a batch at a time, so a long video holds up no short one.
        self._model_thread = ThreadPoolExecutor(1, thread_name_prefix="model")
        self._warned = False

    def probe(
        self,
        video: Footage,
        name: str,
        clips: Sequence[Clip],
        questions: Questions,
        cache: FeatureCache,
        progress: Progress = lambda n: None,
    ) -> pa.Table:
        """Return the rows of `clips/` for these clips, which must be in order."""
        results: list[torch.Tensor] = []
        # At a low `clips.fps`, a clip may start before the one in front of it.
        first_needed = np.minimum.accumulate([clip.frames[0] for clip in reversed(clips)])[::-1].tolist()
        last_needed = max((clip.frames[-1] for clip in clips), default=0)
        with contextlib.closing(ahead(self._batches(video, clips, first_needed), depth=2)) as batches:
            for batch in batches:
                done = sum(map(len, results))
                cache.keep_only(first_needed[done], last_needed)
                asked = list(map(questions.about, clips[done : done + len(batch)]))
                results.append(self._likelihoods(batch, asked, cache))
                progress(len(batch))
        return self._table(name, clips, questions, results)

    def probe_frames(
        self, pixels: Sequence[np.ndarray], times: Sequence[float], questions: Questions
    ) -> pa.Table:
        """Return the row of one clip that is given as pictures."""
        clip = Clip(0, tuple(range(len(pixels))), tuple(times))
        frames = Frames(clip.frames, pixels, times)
        return self._table(
            "", [clip], questions, [self._likelihoods([frames], [questions.about(clip)], FeatureCache())]
        )

    def predict(self, video: Footage, numbers: Sequence[int]) -> list[float]:
        """Return the log-likelihood of each abnormality score, asked about these frames as in training."""
        asked = QuestionSet(SYSTEM, (prompt(SCORE_QUESTION, SCORES),), (SCORES,))
        frames = frames_of(video, numbers)
        result = self._model_thread.submit(self.engine.likelihoods, [frames], asked, FeatureCache()).result()
        return _finite(result)[0].tolist()

    def answer(
        self,
        video: Footage,
        numbers: Sequence[int],
        question: str,
        tokens: int = ANSWER_TOKENS,
        follow: Follower | None = None,
    ) -> str:
        """Return the model's answer about some frames. A last sentence that was cut off is left out."""
        # Looking at the frames takes most of the time, so a follower can end that too.
        cache = FeatureCache(save=lambda key, features: follow("") if follow else None)
        asked = frames_of(video, numbers), SYSTEM, question, cache, tokens, follow
        answer, is_cut_off = self._model_thread.submit(self.engine.generate, *asked).result()
        whole_sentences = re.match(r".*[.!?](?=\s|$)", answer, re.DOTALL)
        return (whole_sentences[0] if whole_sentences else f"{answer}…") if is_cut_off else answer

    def _likelihoods(
        self, batch: Sequence[Frames], asked: Sequence[QuestionSet], cache: FeatureCache
    ) -> torch.Tensor:
        def ask() -> torch.Tensor:
            return self.engine.likelihoods([self._evidence(frames, cache) for frames in batch], asked, cache)

        return self._model_thread.submit(ask).result()

    def _evidence(self, frames: Frames, cache: FeatureCache) -> Frames | str:
        """Return what `probe.evidence` has the model judge a clip by."""
        evidence, question = self.settings.probe.evidence, self.settings.prompt.caption_question
        if evidence == "caption":
            caption = self.engine.generate(frames, SYSTEM, question, cache, CAPTION_TOKENS).text
            return f"You cannot see the clip, and have this description of it: {caption}\n"
        if evidence == "shuffled":  # The times stay in order, or they would give the true order away.
            order = np.random.default_rng(frames.numbers).permutation(len(frames.numbers))
            return Frames(
                [frames.numbers[at] for at in order], [frames.pixels[at] for at in order], frames.times
            )
        return frames

    def _batches(
        self, video: Footage, clips: Sequence[Clip], first_needed: Sequence[int]
    ) -> Iterator[list[Frames]]:
        """Decode each frame once, and hold it only until no clip that is left starts at or before it."""
        wanted = sorted({frame for clip in clips for frame in clip.frames})
        decoded = zip(wanted, video.read(wanted), strict=True)
        held: dict[int, np.ndarray] = {}
        batch = []
        for clip, first in zip(clips, first_needed, strict=True):
            while not held.keys() >= set(clip.frames):
                held.update([next(decoded)])
            held = {frame: pixels for frame, pixels in held.items() if frame >= first}
            batch.append(Frames(clip.frames, [held[frame] for frame in clip.frames], clip.times))
            if len(batch) >= self.engine.batch_clips or clip is clips[-1]:
                yield batch
                batch = []

    def _table(
        self, name: str, clips: Sequence[Clip], questions: Questions, results: Sequence[torch.Tensor]
    ) -> pa.Table:
        """Turn the engine's results into rows of `clips/`, and warn once if the answers look like noise."""
        if not clips:
            return SCHEMAS["clips"].empty_table()
        logprobs = _finite(torch.cat(list(results)))
        columns = {
            "video": [name] * len(clips),
            "frame": [clip.centre for clip in clips],
            "frame_indices": [clip.frames for clip in clips],
        }
        table = pa.table(columns | questions.columns(logprobs, clips), SCHEMAS["clips"])
        if not self._warned and answer_mass(table).mean() < LOW_ANSWER_MASS:
            self._warned = True
            log.warning(
                f"The allowed answers hold under {LOW_ANSWER_MASS:.0%} of the model's probability, "
                "so scores may be noise. Try other spellings in prompt.yes_answers and prompt.no_answers, "
                "or another prompt."
            )
        return table
