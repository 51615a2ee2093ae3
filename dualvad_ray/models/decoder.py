"""The language model's layers, run over several clips at once with no padding.

The model's own modules do the arithmetic. This loop decides only what attends to what, so that the
trunk of each clip gets plain fused causal attention and a mask is needed just for its small tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

KeysValues = tuple[Tensor, Tensor]  # each (key-value heads, tokens, head width)


@dataclass(frozen=True)
class Row:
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


def run_layers(
    model: Any, rows: Sequence[Row], keep: list[KeysValues] | None = None, checkpointing: bool = False
) -> Tensor:
    """Return the final hidden state of every read, row after row.

    `keep` receives the first row's keys and values for each layer, past included.
    """
    hidden = torch.cat([row.embeds for row in rows])
    positions = torch.cat([row.positions for row in rows], dim=-1)
    cos, sin = (part[0, :, None] for part in model.rotary_emb(hidden, positions.unsqueeze(-2)))
    groups = model.config.num_attention_heads // model.config.num_key_value_heads
    lengths = [len(row.embeds) for row in rows]
    reads = torch.cat([sum(lengths[:at]) + row.trunk + row.reads for at, row in enumerate(rows)])
    masks = [_tree_mask(row, hidden.dtype) for row in rows]
    added = [row.additions for row in rows if row.additions is not None]
    additions = torch.cat(added, dim=1) if added else None

    def step(hidden: Tensor, depth: int) -> Tensor:
        layer = model.layers[depth]
        attention = layer.self_attn
        normed = layer.input_layernorm(hidden)
        keys = _rotate(_heads(attention, "k", normed), cos, sin)
        values = _heads(attention, "v", normed)
        # After the last layer only the reads matter; the other tokens just give their keys and values.
        last = depth == len(model.layers) - 1
        wanted = reads if last else slice(None)
        queries = _rotate(_heads(attention, "q", normed[wanted]), cos[wanted], sin[wanted])
        asked = queries.split([len(row.reads) for row in rows] if last else lengths)

        mixed = []
        for row, mask, q, k, v in zip(
            rows, masks, asked, keys.split(lengths), values.split(lengths), strict=True
        ):
            q, k, v = q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1)
            if row.past is not None:
                k, v = torch.cat([row.past[depth][0], k], dim=1), torch.cat([row.past[depth][1], v], dim=1)
            if keep is not None and row is rows[0]:
                keep.append((k, v))
            if last:
                mask = mask[row.reads]
            elif row.trunk:
                seen = k.shape[1] - len(row.visible)
                mixed.append(_causal(q[:, : row.trunk], k[:, :seen], v[:, :seen], attention.scaling))
                q = q[:, row.trunk :]
            mixed.append(_masked(q, k, v, mask, groups, attention.scaling))
        hidden = hidden[wanted] + attention.o_proj(torch.cat(mixed))
        hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return (
            hidden + additions[depth][wanted] if additions is not None and depth < len(additions) else hidden
        )

    for depth in range(len(model.layers)):
        hidden = (
            checkpoint(step, hidden, depth, use_reentrant=False) if checkpointing else step(hidden, depth)
        )
    return model.norm(hidden)


def _heads(attention: Any, name: str, hidden: Tensor) -> Tensor:
    heads = getattr(attention, f"{name}_proj")(hidden).unflatten(-1, (-1, attention.head_dim))
    norm = getattr(attention, f"{name}_norm", None)  # Qwen3 normalises queries and keys.
    return heads if norm is None else norm(heads)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return torch.addcmul(heads * cos, torch.cat([-second, first], dim=-1), sin)


def _tree_mask(row: Row, dtype: torch.dtype) -> Tensor:
    before = row.trunk + (0 if row.past is None else row.past[0][0].shape[1])
    return pad(torch.where(row.visible, 0.0, -torch.inf).to(dtype), (before, 0))


def _causal(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    # Fused causal kernels align queries with the first key, so blank queries stand in for the past.
    past = k.shape[1] - q.shape[1]
    q = pad(q, (0, 0, past, 0))
    mixed = scaled_dot_product_attention(
        q[None], k[None], v[None], is_causal=True, scale=scale, enable_gqa=True
    )
    return mixed[0, :, past:].transpose(0, 1).flatten(1)


def _masked(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, groups: int, scale: float) -> Tensor:
    # CUDA's masked kernel takes no grouped heads, so the heads that share a key become more queries.
    folded = q.reshape(len(k), -1, q.shape[-1])
    mixed = scaled_dot_product_attention(folded[None], k[None], v[None], mask.repeat(groups, 1), scale=scale)
    return mixed.reshape(q.shape).transpose(0, 1).flatten(1)
