"""What the PyTorch baselines share: random weights, the adapter, and timed steps. It needs no diffusers."""

import re
import time
from collections.abc import Callable

import torch
from peft import LoraConfig, inject_adapter_in_model

FLUX_TEXT_TOKENS = 512
# The set all+ffs, among a model's linear layers. The model's own last proj_out is not in a block.
TARGETS = re.compile(r".*\.\d+\.((attn2?|attention|ff|ff_context|feed_forward)\..*|proj_mlp|proj_out)")


def with_random_weights(model: torch.nn.Module, dtype: torch.dtype, device: str) -> torch.nn.Module:
    """Takes a model on the meta device, so that building it does not set the peak memory."""
    model = torch.nn.Module.to(model, dtype).to_empty(device=device)
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1 and name.endswith(".weight"):
            tensor.fill_(1)
        else:
            tensor.uniform_(-0.02, 0.02)
    return model.train()


def add_lora(model: torch.nn.Module, rank: int) -> None:
    model.requires_grad_(False)
    linears = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    targets = "|".join(re.escape(name) for name in linears if TARGETS.fullmatch(name))
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), model)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def seconds_per_step(model: torch.nn.Module, loss: Callable[[], torch.Tensor], steps: int) -> float:
    """The mean of all steps but the first, as dit-train --benchmark gives it."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, weight_decay=1e-4, fused=True)
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, error_if_nonfinite=True)
        optimizer.step()
        optimizer.zero_grad()
        if trained[0].is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return sum(times[1:]) / (steps - 1)
