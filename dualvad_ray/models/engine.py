"""The likelihoods of many answers about many clips, with nothing computed twice.

A frame passes the vision tower once, the words before the first frame pass the language model once,
and each clip's frames, questions and answers take one pass together.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from dualvad_ray.errors import ModelError
from dualvad_ray.models.chat import Follower, Frames
from dualvad_ray.models.decoder import KeysValues, TokenSequence, run_layers
from dualvad_ray.models.families.base import Family, Layout
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.kernels import fast_linear
from dualvad_ray.models.prompts import Generated, QuestionSet, TokenTree, build_token_tree

T = TypeVar("T")
R = TypeVar("R")

# On a CPU one frame or two clips fill the cores, and more only overflow the caches.
CPU_CLIPS, CPU_PIECES = 2, 1
MAX_GPU_CLIPS, GPU_TOKENS_A_CLIP = 16, 3000


class Engine:
    """Gives the likelihoods of set answers to many questions about clips, computing what they share once."""

    def __init__(self, family: Family, batch_clips: int | None = None) -> None:
        self.family, self.device = family, family.model.device
        config = family.language.config
        if any(kind != "full_attention" for kind in getattr(config, "layer_types", None) or ()):
            raise ModelError("language models with sliding-window attention are not supported")
        if getattr(family.language.rotary_emb, "rope_type", None) == "dynamic":
            # It differs from plain RoPE only past the model's limit on tokens, which no prompt may pass.
            # Its check of that, in every pass, would make the host wait for the GPU.
            family.language.rotary_emb.rope_type = "default"
        self.batch = {"clips": batch_clips or self._clips_that_fit()}
        self.batch["pieces"] = 2 * self.batch["clips"] if self.device.type == "cuda" else CPU_PIECES
        self.tree = lru_cache(64)(self._tree)
        self._opening = lru_cache(16)(self._run_opening)

    @property
    def batch_clips(self) -> int:
        return self.batch["clips"]

    @torch.inference_mode()
    def likelihoods(
        self, clips: Sequence[Frames | str], asked: QuestionSet | Sequence[QuestionSet], cache: FeatureCache
    ) -> Tensor:
        """Return (clips, answers) log-likelihoods on the model's device, without waiting for it.

        `asked` holds for all clips, or lists each one's own questions, which have equally many answers.
        A clip that is given as words is judged by those, in the place of its frames.
        """
        layouts = [self.family.in_words(c) if isinstance(c, str) else self.family.lay_out(c) for c in clips]
        each_asked = [asked] * len(clips) if isinstance(asked, QuestionSet) else asked
        self._encode(layouts, cache)

        def answer(batch: Sequence[tuple[Layout, QuestionSet]]) -> Sequence[Tensor]:
            trees = [self.tree(layout.text, questions) for layout, questions in batch]
            rows = [
                self.row(tree, layout, [cache[key] for key in layout.keys], reuse_opening=True)
                for tree, (layout, _) in zip(trees, batch, strict=True)
            ]
            logprobs = self.logprobs(run_layers(self.family.language, rows))
            by_row = logprobs.split([len(tree.reads) for tree in trees])
            return [self.answer_logprobs(tree, row) for tree, row in zip(trees, by_row, strict=True)]

        return torch.stack(self._in_batches("clips", answer, list(zip(layouts, each_asked, strict=True))))

    @torch.inference_mode()
    def generate(
        self,
        clip: Frames,
        system: str,
        question: str,
        cache: FeatureCache,
        max_tokens: int,
        follow: Follower | None = None,
    ) -> Generated:
        """Decode one answer greedily."""
        layout = self.family.lay_out(clip)
        self._encode([layout], cache)
        # The answer is a dummy: the tree of one question is just its root, which predicts the first token.
        tree = build_token_tree([self._prompt_tokens(layout.text, system, question)], [[[0]]])
        row = self.row(tree, layout, [cache[key] for key in layout.keys], reuse_opening=True)
        stops, tokens = (self.family.end_of_turn, self.family.tokenizer.eos_token_id), list[int]()
        while len(tokens) < max_tokens:
            past: list[KeysValues] = []
            token = self.logprobs(run_layers(self.family.language, [row], past)).argmax(dim=-1)
            if token.item() in stops:
                break
            tokens.append(int(token))
            if follow:
                follow(self.family.decode(tokens, max_tokens).text)
            embeds = self.family.language.get_input_embeddings()(token)
            row = TokenSequence(embeds, row.positions[..., -1:] + 1, row.visible, row.reads, past)
        return self.family.decode(tokens, max_tokens)

    def row(
        self, tree: TokenTree, layout: Layout, features: Sequence[Tensor], reuse_opening: bool
    ) -> TokenSequence:
        """Put a clip's features into its tokens."""
        trunk = tree.tokens[: tree.trunk]
        places = (trunk == self.family.visual_token).nonzero()[:, 0]
        positions = self.family.positions(trunk, layout)
        branches = (positions.max() + tree.depths[1:]).expand(*positions.shape[:-1], -1)
        positions = torch.cat([positions, branches], dim=-1)
        start = int(places[0]) if reuse_opening and features else 0

        embeds = self.family.language.get_input_embeddings()(self._send(tree.tokens[start:]))
        visual = torch.cat(list(features), dim=1) if features else embeds[None, :0]
        if layout.kept is not None:
            visual = visual[:, self._send(layout.kept.nonzero()[:, 0])]
        places = self._send(places - start)
        additions = None
        if len(visual) > 1:
            additions = embeds.new_zeros(len(visual) - 1, *embeds.shape).index_copy(1, places, visual[1:])
        return TokenSequence(
            embeds=embeds.index_copy(0, places, visual[0].to(embeds.dtype)),
            positions=self._send(positions[..., start:]),
            visible=self._send(tree.visible),
            reads=self._send(tree.reads),
            past=self._opening(tuple(trunk[:start].tolist()), positions.ndim) if start else None,
            additions=additions,
        )

    def logprobs(self, hidden: Tensor) -> Tensor:
        # In float32 whatever the model's type: bfloat16 logits would tie many clips.
        return torch.nn.functional.linear(hidden.float(), self._output_weights).log_softmax(dim=-1)

    def answer_logprobs(self, tree: TokenTree, logprobs: Tensor) -> Tensor:
        """Add up each answer's tokens. A masked sum is repeatable on a GPU, where `index_add` is not."""
        tokens = logprobs[self._send(tree.read_of), self._send(tree.targets)]
        belongs = self._send(tree.answer_of == torch.arange(tree.answers)[:, None])
        return torch.where(belongs, tokens, 0).sum(dim=1)

    @cached_property
    def _output_weights(self) -> Tensor:
        return self.family.model.get_output_embeddings().weight.detach().float()

    def _tree(self, video_text: str, asked: QuestionSet) -> TokenTree:
        prompts = [self._prompt_tokens(video_text, asked.system, question) for question in asked.questions]
        spelt = {a: self.family.answer_tokens(a, asked.complete) for a in set().union(*asked.answers)}
        return build_token_tree(prompts, [[spelt[answer] for answer in answers] for answers in asked.answers])

    def _prompt_tokens(self, video_text: str, system: str, question: str) -> list[int]:
        prompt = self.family.prompt(system, question)
        if prompt.count(self.family.placeholder) != 1:
            raise ModelError(
                f"the model's chat template does not write {self.family.placeholder} for a video"
            )
        tokens = self.family.tokenise(prompt.replace(self.family.placeholder, video_text))
        limit = self.family.language.config.max_position_embeddings
        if len(tokens) > limit:
            raise ModelError(f"a prompt of {len(tokens)} tokens passes the model's limit of {limit}")
        return tokens

    def _run_opening(self, tokens: tuple[int, ...], dimensions: int) -> list[KeysValues]:
        """Return the keys and values of the words before the first frame."""
        embeds = self.family.language.get_input_embeddings()(self._send(torch.tensor(tokens)))
        positions = torch.arange(len(tokens), device=self.device)
        root = torch.ones(1, 1, dtype=torch.bool, device=self.device)
        row = TokenSequence(
            embeds, positions.expand(3, -1) if dimensions == 2 else positions, root, positions[:1]
        )
        past: list[KeysValues] = []
        run_layers(self.family.language, [row], past)
        return past

    def _encode(self, layouts: Sequence[Layout], cache: FeatureCache) -> None:
        """Put the features of the clips' frames into the cache, encoding only those that it lacks."""
        pieces = {
            key: piece for layout in layouts for key, piece in zip(layout.keys, layout.pieces, strict=True)
        }
        missing = [key for key in pieces if not cache.fetch(key)]
        encoded = self._in_batches("pieces", self.family.encode, [pieces[key] for key in missing])
        for key, features in zip(missing, encoded, strict=True):
            cache.add(key, features)

    def _in_batches(
        self, kind: str, work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]
    ) -> list[R]:
        """Do the work in batches, halving their size for good whenever memory runs out."""
        results: list[R] = []
        while batch := items[len(results) : len(results) + self.batch[kind]]:
            try:
                with fast_linear(self.family.model):
                    results += work(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch[kind] = len(batch) // 2
        return results

    def _clips_that_fit(self) -> int:
        """Estimate how many clips one batch can hold in the device's free memory."""
        if self.device.type != "cuda":
            return CPU_CLIPS
        # The peak is in the MLP: three intermediate tensors beside a few of the hidden width.
        config = self.family.language.config
        token = (3 * config.intermediate_size + 8 * config.hidden_size) * self.family.model.dtype.itemsize
        free, _ = torch.cuda.mem_get_info(self.device)
        return int(np.clip(free // 2 // (token * GPU_TOKENS_A_CLIP), 1, MAX_GPU_CLIPS))

    def _send(self, tensor: Tensor) -> Tensor:
        """Copy to the device from pinned memory, so that the host goes on while the GPU is busy."""
        return (
            tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
        )
