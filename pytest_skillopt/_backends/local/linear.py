"""Linear layers for the CPU, whose weights are laid out for oneDNN once and not on every call."""

import platform

import torch
from torch import Tensor, nn

# A single row takes another kernel, which rounds differently from the one that batches take.
FEWEST_ROWS = 2
USUAL_ROWS = 16


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), USUAL_ROWS)
        self._bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        padded = rows if len(rows) >= FEWEST_ROWS else rows.repeat(FEWEST_ROWS, 1)
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(
            padded, self._weight, self._bias, "none", [], ""
        )
        return outputs[: len(rows)].reshape(*inputs.shape[:-1], -1)


def pack_linear_layers(network: nn.Module) -> None:
    if not _works(next(network.parameters()).dtype):
        return
    names = [name for name, module in network.named_modules() if type(module) is nn.Linear]
    for name in names:  # One by one, so that each old weight is freed before the next is packed.
        linear = network.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        network.set_submodule(name, PackedLinear(linear))


def _works(dtype: torch.dtype) -> bool:
    """The two operators are private to torch, so they are tried before they are trusted."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    linear, inputs = nn.Linear(8, 8, dtype=dtype), torch.ones(3, 8, dtype=dtype)
    try:
        with torch.inference_mode():
            return torch.allclose(PackedLinear(linear)(inputs), linear(inputs), atol=0.05)
    except (AttributeError, RuntimeError, TypeError):
        return False
