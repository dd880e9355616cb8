"""Attention for a batch that is laid end to end, in place of padded rows.

Each sequence attends on its own, to its prefix and itself. So no work goes on padding, a prefix is
held once however many sequences follow it, and no sequence's sums depend on its batch-mates.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

NAME = "skillopt"

# In these, tokens meet in plain causal attention and nowhere else.
PLAIN_MODELS = {"llama", "mistral", "qwen2", "qwen3", "smollm3", "granite", "olmo2"}
PLAIN_POSITIONS = {"default", "linear", "llama3", "yarn"}


@dataclass(eq=False)
class Sequence:
    tokens: list[int]
    prefix: "Sequence | None" = None
    seen: int = 0
    """How many of its tokens have been through the model."""
    memory: dict[int, Tensor] = field(default_factory=dict)
    """Their keys and values, by layer: [2, heads, seen, head size]."""

    @property
    def start(self) -> int:
        return len(self.prefix.tokens) if self.prefix else 0

    @property
    def unseen(self) -> int:
        return len(self.tokens) - self.seen


Batch = dict[Sequence, int]
"""How many tokens each sequence has in a step, in their order."""


def fits(config: Any) -> bool:
    positions = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    has_window = getattr(config, "sliding_window", None) is not None
    return config.model_type in PLAIN_MODELS and positions in PLAIN_POSITIONS and not has_window


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    scaling: float,
    batch: Batch,
    **_: Any,
) -> tuple[Tensor, None]:
    layer, counts = module.layer_idx, list(batch.values())
    queries = torch.split(query, counts, 2)
    additions = torch.split(torch.cat([key, value]), counts, 2)
    longest = max(sequence.seen + count for sequence, count in batch.items())
    # Each prefix is copied once, with room after it that its sequences take in turn.
    boards: dict[Sequence, Tensor] = {}
    outputs = []
    for sequence, own_query, added in zip(batch, queries, additions, strict=True):
        earlier = [sequence.memory[layer]] if sequence.seen else []
        visible = sequence.memory[layer] = torch.cat([*earlier, added], 2)
        if prefix := sequence.prefix:
            if prefix not in boards:
                boards[prefix] = torch.nn.functional.pad(prefix.memory[layer], (0, 0, 0, longest))
            end = sequence.start + visible.shape[2]
            boards[prefix][:, :, sequence.start : end] = visible
            visible = boards[prefix][:, :, :end]
        outputs.append(_causal(own_query, visible, scaling))
    return torch.cat(outputs, 2).transpose(1, 2), None


def _causal(query: Tensor, visible: Tensor, scaling: float) -> Tensor:
    new, total = query.shape[2], visible.shape[2]
    mask = None
    if new > 1:
        mask = torch.ones(new, total, dtype=torch.bool, device=query.device).tril(total - new)
    return torch.nn.functional.scaled_dot_product_attention(
        query, visible[:1], visible[1:], attn_mask=mask, scale=scaling, enable_gqa=True
    )


AttentionInterface.register(NAME, _attend)
