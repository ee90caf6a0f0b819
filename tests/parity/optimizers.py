"""Writes the weights that torch.optim, transformers and prodigyopt reach in fifty steps.

    python -m tests.parity.optimizers FILE

optimizers.c has the same cases, starting weights and gradients, and compares dit's with FILE.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch
from diffusers.training_utils import EMAModel
from prodigyopt import Prodigy
from safetensors.torch import save_file
from transformers import Adafactor

STEPS = 50
SHAPES = {"tall": (21, 5), "wide": (3, 300), "vector": (37,)}
DECAY = 0.5
EMA_DECAY = 0.8

Weights = list[torch.Tensor]


@dataclass
class Case:
    make: Callable[[Weights], torch.optim.Optimizer]
    rate: float
    max_norm: float = 0
    warmup: int = 0


def adamw(weights: Weights) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, weight_decay=DECAY)


def adafactor(weights: Weights) -> torch.optim.Optimizer:
    return Adafactor(weights, lr=1, relative_step=False, scale_parameter=False, weight_decay=DECAY)


def prodigy(weights: Weights) -> torch.optim.Optimizer:
    return Prodigy(weights, weight_decay=DECAY, use_bias_correction=True, safeguard_warmup=True)


def plain_prodigy(weights: Weights) -> torch.optim.Optimizer:
    return Prodigy(weights, weight_decay=DECAY, decouple=False, beta3=0.9, d_coef=1.5)


CASES = {
    "adamw": Case(adamw, 1e-2, max_norm=1, warmup=5),
    "adafactor": Case(adafactor, 1e-2),
    "adafactor-clipped": Case(adafactor, 1e-2, max_norm=1, warmup=5),
    "prodigy": Case(prodigy, 1, max_norm=1, warmup=5),
    "prodigy-plain": Case(plain_prodigy, 1),
}


def noise(tensor: int, step: int, shape: tuple[int, ...]) -> torch.Tensor:
    """Multiples of 1/512 from -1 to 1, which any implementation can make exactly."""
    x = (torch.arange(torch.Size(shape).numel()) * 7919 + tensor * 104729 + step * 15013) % 65521
    return ((x * x % 65521 * x % 65521 % 1024 - 512) / 512).reshape(shape)


def gradient(tensor: int, step: int, shape: tuple[int, ...]) -> torch.Tensor:
    """A steady part and a changing one. Its size differs by element and by step, so that clipping varies."""
    sizes = 2.0 ** -(torch.arange(torch.Size(shape).numel()) % 5 + step % 4).reshape(shape)
    return (noise(tensor, STEPS + 1, shape) + noise(tensor, step, shape)) * sizes / 4


def run(name: str, case: Case) -> dict[str, torch.Tensor]:
    weights = [torch.nn.Parameter(noise(i, 0, shape) / 4096) for i, shape in enumerate(SHAPES.values())]
    optimizer = case.make(weights)
    average = EMAModel(weights, decay=EMA_DECAY)
    for step in range(1, STEPS + 1):
        for i, weight in enumerate(weights):
            weight.grad = gradient(i, step, tuple(weight.shape))
        if case.max_norm:
            torch.nn.utils.clip_grad_norm_(weights, case.max_norm)
        optimizer.param_groups[0]["lr"] = case.rate * (min(1, (step - 1) / case.warmup) if case.warmup else 1)
        optimizer.step()
        average.step(weights)
    results = {f"{name}.{key}": weight.detach() for key, weight in zip(SHAPES, weights, strict=True)}
    if name == "adamw":
        results |= {f"ema.{key}": kept for key, kept in zip(SHAPES, average.shadow_params, strict=True)}
    return results


def main() -> None:
    save_file(
        {key: value for name, case in CASES.items() for key, value in run(name, case).items()}, sys.argv[1]
    )


if __name__ == "__main__":
    main()
