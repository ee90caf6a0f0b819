"""--base-model-precision in PyTorch: weights rounded and widened again, by docs/reference/precision.md."""

import contextlib
import re
from collections.abc import Iterator

import torch

ROUNDED_LAYERS = re.compile(r"([\w.]+_blocks(\.image\w*)?|\w+_refiner|layers)\.\d+\.(?!norm|adaLN).*")
NF4_GROUP = 64


def nf4_levels() -> torch.Tensor:
    """QLoRA's construction: evenly spaced quantiles of a normal distribution, 8 above zero and 7 below."""
    outermost = 0.9677083
    above, below = (torch.special.ndtri(torch.linspace(outermost, 0.5, n + 1)[:-1].double()) for n in (8, 7))
    levels = torch.cat([-below, torch.zeros(1), above]).float().sort().values
    return levels / levels.max()


def rounded(weight: torch.Tensor, precision: str) -> torch.Tensor:
    if precision == "nf4":
        groups, levels = weight.reshape(-1, NF4_GROUP), nf4_levels()
        scales = groups.abs().amax(1, keepdim=True)
        codes = torch.bucketize(groups * (1 / scales), (levels[:-1] + levels[1:]) / 2)
        return (levels[codes] * scales).view_as(weight)
    scales = weight.abs().amax(1, keepdim=True) / {"fp8": 448, "int8": 127}[precision]
    values = weight / scales
    return (values.to(torch.float8_e4m3fn).float() if precision == "fp8" else values.round()) * scales


@contextlib.contextmanager
def rounded_base(transformer: torch.nn.Module, precision: str | None) -> Iterator[None]:
    exact = {
        layer: layer.weight.data
        for name, layer in transformer.named_modules()
        if precision and isinstance(layer, torch.nn.Linear) and ROUNDED_LAYERS.fullmatch(name)
    }
    for layer, weight in exact.items():
        layer.weight.data = rounded(weight, precision)
    try:
        yield
    finally:
        for layer, weight in exact.items():
            layer.weight.data = weight
