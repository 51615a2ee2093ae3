"""The two things that the engine is measured against: the plain forward pass and the reference recipe.

Neither uses the engine's decoder, token tree or feature cache. Both take their inputs from the
family's own processor.
"""

import os
from typing import Any

import torch
from torch import Tensor

from dualvad_ray.models.chat import Frames
from dualvad_ray.models.families import Family
from dualvad_ray.models.prompts import QuestionSet


@torch.inference_mode()
def plain_likelihoods(family: Family, clip: Frames, asked: QuestionSet) -> Tensor:
    """Run one whole `model.forward` for each question and answer."""
    results = []
    for question, answers in zip(asked.questions, asked.answers, strict=True):
        inputs = _on_device(family, family.processor_inputs(clip, family.prompt(asked.system, question)))
        for answer in answers:
            tokens = torch.tensor([family.answer_tokens(answer, asked.complete)], device=family.model.device)
            whole = {**inputs, "input_ids": torch.cat([inputs["input_ids"], tokens], dim=1)}
            if "mm_token_type_ids" in whole:
                whole["mm_token_type_ids"] = torch.cat([inputs["mm_token_type_ids"], 0 * tokens], dim=1)
            keep = tokens.shape[1] + 1  # VideoLLaMA3 ignores the argument, so the logits are cut here too.
            logits = family.model(**whole, use_cache=False, logits_to_keep=keep).logits
            results.append(logits[0, -keep:-1].float().log_softmax(dim=-1).gather(1, tokens.T).sum())
    return torch.stack(results).cpu()


@torch.inference_mode()
def reference_likelihoods(family: Family, clip: Frames, asked: QuestionSet) -> Tensor:
    """Encode all the clip's frames, run the common prefix once, then all suffixes as one batch.

    The recipe is given every fair advantage. The prefix includes the words that the questions share,
    logits are taken only at the end, and answers that need the same input share a row of the batch.
    """
    prompts = [family.prompt(asked.system, question) for question in asked.questions]
    inputs = _on_device(family, family.processor_inputs(clip, prompts[0]))
    texts = [family.tokenise(prompt) for prompt in prompts]
    common = min(len(os.path.commonprefix(texts)), min(map(len, texts)) - 1)
    prefix = inputs["input_ids"].shape[1] - (len(texts[0]) - common)
    inputs |= {
        name: inputs[name][:, :prefix] for name in ("input_ids", "mm_token_type_ids") if name in inputs
    }
    cache = _cache_of(family.model(**inputs, use_cache=True, logits_to_keep=1))

    wanted = [
        (text[common:], family.answer_tokens(answer, asked.complete))
        for text, answers in zip(texts, asked.answers, strict=True)
        for answer in answers
    ]
    rows: list[list[int]] = []
    for needed in sorted((suffix + answer[:-1] for suffix, answer in wanted), key=len, reverse=True):
        if not any(row[: len(needed)] == needed for row in rows):
            rows.append(needed)
    batch = torch.tensor([row + [0] * (len(rows[0]) - len(row)) for row in rows], device=family.model.device)
    first = min(len(suffix) for suffix, _ in wanted) - 1
    cache.batch_repeat_interleave(len(rows))
    output = family.model(input_ids=batch, **{_cache_name(): cache}, logits_to_keep=batch.shape[1] - first)
    logprobs = output.logits[:, first - batch.shape[1] :].float().log_softmax(dim=-1)

    results = []
    for suffix, answer in wanted:
        needed = suffix + answer[:-1]
        row = next(at for at, tokens in enumerate(rows) if tokens[: len(needed)] == needed)
        results.append(
            sum(logprobs[row, len(suffix) - 1 - first + at, token] for at, token in enumerate(answer))
        )
    return torch.stack(results).cpu()


def _on_device(family: Family, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.to(family.model.device) for name, value in inputs.items() if name != "attention_mask"}


def _cache_name() -> str:
    """Transformers renamed the argument, and a GPU box may have a release from before that."""
    from transformers.modeling_outputs import BaseModelOutputWithPast

    return "cache" if "cache" in BaseModelOutputWithPast.__dataclass_fields__ else "past_key_values"


def _cache_of(output: Any) -> Any:
    return output[_cache_name()]
