"""Many questions and answers about one clip, laid out as one trunk and a tree of tokens."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch


@dataclass(frozen=True)
class QuestionSet:
    """What to ask about a clip. The engine returns the log-likelihood of each answer, in this order."""

    system: str
    questions: tuple[str, ...]
    answers: tuple[tuple[str, ...], ...]  # for each question
    complete: bool = False  # whether an answer includes the token that ends the turn


class Generated(NamedTuple):
    """What a model has written."""

    text: str
    is_cut_off: bool  # by the limit on tokens


@dataclass(frozen=True)
class TokenTree:
    """Tokens that branches have in common stand once. The trunk's last token is the tree's root."""

    tokens: torch.Tensor  # the trunk without its last token, then the tree
    depths: torch.Tensor  # of each tree token; 0 for the root
    visible: torch.Tensor  # (tree, tree): whether a token attends to another, being it or its descendant
    reads: torch.Tensor  # the tree tokens whose logits are needed
    # One entry for each token of each answer:
    read_of: torch.Tensor  # the read that predicts it
    targets: torch.Tensor
    answer_of: torch.Tensor
    answers: int

    @property
    def trunk(self) -> int:
        """The number of tokens up to and including the root."""
        return len(self.tokens) - len(self.depths) + 1


def build_token_tree(prompts: Sequence[list[int]], answers: Sequence[Sequence[list[int]]]) -> TokenTree:
    """Merge each tokenised prompt, followed by each of its answers, into one tree."""
    trunk = list(os.path.commonprefix(prompts))
    tokens, paths = [trunk[-1]], [[0]]
    children: dict[tuple[int, int], int] = {}

    def descend(node: int, token: int) -> int:
        if (node, token) not in children:
            children[node, token] = len(tokens)
            paths.append([*paths[node], len(tokens)])
            tokens.append(token)
        return children[node, token]

    reads: dict[int, int] = {}
    scored, count = [], 0
    for prompt, options in zip(prompts, answers, strict=True):
        end = 0
        for token in prompt[len(trunk) :]:
            end = descend(end, token)
        for answer in options:
            node = end
            for at, token in enumerate(answer):
                if at:  # An answer's last token is only predicted, so it is never an input.
                    node = descend(node, answer[at - 1])
                scored.append((reads.setdefault(node, len(reads)), token, count))
            count += 1

    visible = torch.zeros(len(tokens), len(tokens), dtype=torch.bool)
    for node, path in enumerate(paths):
        visible[node, path] = True
    read_of, targets, answer_of = torch.tensor(scored).T
    return TokenTree(
        tokens=torch.tensor(trunk[:-1] + tokens),
        depths=torch.tensor([len(path) - 1 for path in paths]),
        visible=visible,
        reads=torch.tensor(list(reads)),
        read_of=read_of,
        targets=targets,
        answer_of=answer_of,
        answers=count,
    )


def about_frames(times: Sequence[float], question: str) -> str:
    """Tell a model that gets a clip as separate pictures what they are."""
    if len(times) == 1:
        return question
    seconds = ", ".join(f"{time:.1f}" for time in times)
    return f"These are {len(times)} frames of one video, at {seconds} seconds. {question}"
