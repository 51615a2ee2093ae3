"""The language model's layers, run over several clips at once with no padding.

The model's own modules do the arithmetic. This loop decides only what attends to what, so that the
trunk of each clip gets plain fused causal attention and a mask is needed just for its small tree.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, rms_norm, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

KeysValues = tuple[Tensor, Tensor]  # each (key-value heads, tokens, head width)


@dataclass(frozen=True)
class TokenSequence:
    """One sequence: a causal trunk, then a tree whose tokens see the trunk and their own ancestors."""

    embeds: Tensor  # (tokens, width)
    positions: Tensor  # (tokens,), or (3, tokens) for a family with 3-D positions
    visible: Tensor  # (tree, tree)
    reads: Tensor  # the tree tokens whose hidden state is wanted
    past: Sequence[KeysValues] | None = None  # for each layer, what came before the trunk
    additions: Tensor | None = None  # (layers, tokens, width): added after each of the first layers

    @property
    def trunk(self) -> int:
        return len(self.embeds) - len(self.visible)


class SameShapeBatch:
    """Rows of one shape and one past. They attend in one call, since one row alone cannot fill a GPU."""

    def __init__(self, rows: Sequence[TokenSequence], groups: int) -> None:
        first = rows[0]
        self.count, self.trunk, self.past = len(rows), first.trunk, first.past
        self.tokens, self.reads = len(rows) * len(first.embeds), len(rows) * len(first.reads)
        self.before = self.trunk + (0 if self.past is None else self.past[0][0].shape[1])

        def mask(visible: list[Tensor]) -> Tensor:
            hidden = torch.where(torch.stack(visible), 0.0, -torch.inf).to(first.embeds.dtype)
            return pad(hidden, (self.before, 0)).repeat(1, groups, 1)[:, None]

        self.tree_mask = mask([row.visible for row in rows])
        self.read_mask = mask([row.visible[row.reads] for row in rows])

    @staticmethod
    def key(row: TokenSequence) -> tuple[int, ...]:
        return len(row.embeds), len(row.visible), len(row.reads), id(row.past)

    def with_past(self, keys: Tensor, values: Tensor, depth: int) -> KeysValues:
        """From (tokens, heads, head width) to (rows, heads, past and tokens, head width)."""
        k, v = self._by_row(keys), self._by_row(values)
        if self.past is None:
            return k, v
        past_k, past_v = (part.expand(self.count, -1, -1, -1) for part in self.past[depth])
        return torch.cat([past_k, k], dim=2), torch.cat([past_v, v], dim=2)

    def attend(self, queries: Tensor, k: Tensor, v: Tensor, scale: float, only_reads: bool) -> Tensor:
        q = self._by_row(queries)
        if only_reads or not self.trunk:
            mixed = _masked(q, k, v, self.read_mask if only_reads else self.tree_mask, scale)
        else:
            trunk = _causal(q[:, :, : self.trunk], k[:, :, : self.before], v[:, :, : self.before], scale)
            mixed = torch.cat([trunk, _masked(q[:, :, self.trunk :], k, v, self.tree_mask, scale)], dim=1)
        return mixed.flatten(0, 1)

    def _by_row(self, heads: Tensor) -> Tensor:
        return heads.unflatten(0, (self.count, -1)).transpose(1, 2)


def run_layers(
    model: Any,
    rows: Sequence[TokenSequence],
    keep: list[KeysValues] | None = None,
    checkpointing: bool = False,
) -> Tensor:
    """Return the final hidden state of every read, row after row.

    `keep` receives the first row's keys and values for each layer, past included.
    """
    hidden = torch.cat([row.embeds for row in rows])
    positions = torch.cat([row.positions for row in rows], dim=-1)
    cos, sin = (part[0, :, None] for part in model.rotary_emb(hidden, positions.unsqueeze(-2)))
    groups = model.config.num_attention_heads // model.config.num_key_value_heads
    batches = [
        SameShapeBatch(list(alike), groups) for _, alike in itertools.groupby(rows, SameShapeBatch.key)
    ]
    starts = itertools.accumulate((len(row.embeds) for row in rows), initial=0)
    reads = torch.cat([start + row.trunk + row.reads for row, start in zip(rows, starts, strict=False)])
    lengths = [batch.tokens for batch in batches]
    added = [row.additions for row in rows if row.additions is not None]
    additions = torch.cat(added, dim=1) if added else None

    def step(hidden: Tensor, depth: int) -> Tensor:
        layer = model.layers[depth]
        attention = layer.self_attn
        normed = _norm(layer.input_layernorm, hidden)
        keys = _rotate(_heads(attention, "k", normed), cos, sin)
        values = _heads(attention, "v", normed)
        # After the last layer only the reads matter; the other tokens just give their keys and values.
        last = depth == len(model.layers) - 1
        wanted = reads if last else slice(None)
        queries = _rotate(_heads(attention, "q", normed[wanted]), cos[wanted], sin[wanted])
        asked = queries.split([batch.reads for batch in batches] if last else lengths)

        mixed = []
        for batch, q, k, v in zip(batches, asked, keys.split(lengths), values.split(lengths), strict=True):
            k, v = batch.with_past(k, v, depth)
            if keep is not None and batch is batches[0]:
                keep.append((k[0], v[0]))
            mixed.append(batch.attend(q, k, v, attention.scaling, only_reads=last))
        hidden = hidden[wanted] + attention.o_proj(torch.cat(mixed) if len(mixed) > 1 else mixed[0])
        hidden = hidden + layer.mlp(_norm(layer.post_attention_layernorm, hidden))
        return (
            hidden + additions[depth][wanted] if additions is not None and depth < len(additions) else hidden
        )

    for depth in range(len(model.layers)):
        hidden = (
            checkpoint(step, hidden, depth, use_reentrant=False) if checkpointing else step(hidden, depth)
        )
    return model.norm(hidden)


def _norm(norm: Any, hidden: Tensor) -> Tensor:
    """On a GPU this is one kernel, where the module's own code is eight."""
    return rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _heads(attention: Any, name: str, hidden: Tensor) -> Tensor:
    heads = getattr(attention, f"{name}_proj")(hidden).unflatten(-1, (-1, attention.head_dim))
    norm = getattr(attention, f"{name}_norm", None)  # Qwen3 normalises queries and keys.
    return heads if norm is None else _norm(norm, heads)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return torch.addcmul(heads * cos, torch.cat([-second, first], dim=-1), sin)


def _causal(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    """Attend from the last positions of a sequence to themselves and all that comes before."""
    # Fused causal kernels align queries with the first key, so blank queries stand in for the past.
    past = k.shape[2] - q.shape[2]
    q = pad(q.transpose(1, 2), (0, 0, 0, 0, past, 0)).transpose(1, 2)
    mixed = scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=True)
    return mixed[:, :, past:].transpose(1, 2).flatten(2)


def _masked(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> Tensor:
    # CUDA's masked kernel takes no grouped heads, so the heads that share a key become more queries.
    folded = q.reshape(*k.shape[:2], -1, q.shape[-1])
    mixed = scaled_dot_product_attention(folded, k, v, mask, scale=scale)
    return mixed.reshape(q.shape).transpose(1, 2).flatten(2)
