"""The optimiser of the tiny model: Muon for inner matrices, AdamW for the rest.

Muon gets much further than AdamW in a few thousand steps. PyTorch's own works in bf16, which is
very slow on a CPU without bf16 instructions, and takes no convolutions.
"""

from collections.abc import Callable, Iterator

import torch

WARM_UP_STEPS = 40
MOMENTUM = 0.9


def orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """Brings the singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Descent:
    def __init__(self, model: torch.nn.Module, rate: float, inner: Callable[[str], bool]) -> None:
        named = dict(model.named_parameters())
        self.weights = list(named.values())
        self.peak_rate = self.rate = rate
        self.momenta = {w: torch.zeros_like(w) for n, w in named.items() if w.ndim > 1 and inner(n)}
        others = [weight for weight in self.weights if weight not in self.momenta]
        self.adam = torch.optim.AdamW(others, rate, (0.9, 0.98), weight_decay=0, fused=True)

    def schedule(self, steps: int) -> Iterator[int]:
        """Counts steps, setting the learning rate: a warm-up, a plateau, then a decay to zero."""
        for step in range(steps):
            share = min((step + 1) / WARM_UP_STEPS, 1, (steps - step) / (0.7 * steps))
            self.rate = self.adam.param_groups[0]["lr"] = share * self.peak_rate
            yield step

    def step(self, loss: torch.Tensor) -> None:
        for weight in self.weights:
            weight.grad = None
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        self.adam.step()
        for weight, momentum in self.momenta.items():
            if weight.grad is not None:
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalise(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                size_of_adam_step = 0.2 * max(update.shape) ** 0.5
                weight.data.sub_(update.reshape(weight.shape), alpha=self.rate * size_of_adam_step)
