"""One training step by diffusers, PEFT and torch.optim, on the inputs that dit-train drew."""

import argparse
import copy
import fnmatch
import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
from peft import LoraConfig
from safetensors import safe_open

from tests.parity import lokr
from tests.parity.editing import showing
from tests.parity.families import Conditions, Family, Tensors
from tests.parity.results import read_adapter
from tests.parity.rounding import rounded_base


@dataclass
class Batch:
    latents: torch.Tensor
    noise: torch.Tensor
    conditions: Conditions
    references: list[torch.Tensor] = field(default_factory=list)
    is_regularization: list[bool] = field(default_factory=list)
    base_prediction: torch.Tensor | None = None  # the target of those samples, if their images are not
    prior_loss_weight: float = 1
    start: Tensors = field(default_factory=dict)  # the tools' draws, for the ranks that a file lacks


def parse_pattern(text: str) -> dict[str, float]:
    return {layers: float(value) for layers, value in (entry.split("=") for entry in text.split(","))}


def value_for(layer: str, pattern: dict[str, float], otherwise: float) -> float:
    matching = (
        v for k, v in pattern.items() if fnmatch.fnmatch(layer, k) or fnmatch.fnmatch(layer, f"*.{k}")
    )
    return next(matching, otherwise)


def parse_flags(flags: list[str]) -> argparse.Namespace:
    """dit-train's flags, with its documented defaults."""
    parser = argparse.ArgumentParser()
    start = parser.add_mutually_exclusive_group(required=True)
    start.add_argument("--init-lora", type=Path)
    start.add_argument("--model-type", choices=["full"])
    parser.add_argument("--assistant-lora", type=Path)
    parser.add_argument("--use-dora", action="store_true")
    parser.add_argument("--lora-target", help="must be the layers of --init-lora")
    parser.add_argument("--lora-alpha", type=float)
    parser.add_argument("--lora-rank", help="must be that of --init-lora")
    parser.add_argument("--rank-pattern", type=parse_pattern, default={})
    parser.add_argument("--lr-pattern", type=parse_pattern, default={})
    parser.add_argument("--loraplus-ratio", type=float, default=1)
    parser.add_argument("--reg-target", default="image")
    parser.add_argument("--prior-loss-weight", type=float, default=1)
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--adam-epsilon", type=float, default=1e-8)
    parser.add_argument("--adam-weight-decay", type=float, default=1e-4)
    parser.add_argument("--max-grad-norm", type=float, default=1)
    parser.add_argument("--guidance-scale", type=float, default=1)
    parser.add_argument("--train-batch-size", type=int, default=1)
    parser.add_argument("--gradient-accumulation-steps", type=int, default=1)
    parser.add_argument("--base-model-precision")
    parser.add_argument("--seed", type=int)
    return parser.parse_args(flags)


def add_lora(transformer: torch.nn.Module, flags: argparse.Namespace, start: Tensors) -> None:
    """Gives the adapter the file's strength, whatever alpha it is trained with."""
    tensors = read_adapter(flags.init_lora)
    with safe_open(flags.init_lora, "pt") as file:
        declared = json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}"))
    downs = {name: tensor for name, tensor in tensors.items() if "lora_A" in name}
    rank = len(next(iter(downs.values())))
    alpha = flags.lora_alpha or rank
    layers = [name.removeprefix("transformer.").removesuffix(".lora_A.weight") for name in downs]
    ranks = {f"^{layer}": int(value_for(layer, flags.rank_pattern, rank)) for layer in layers}
    transformer.add_adapter(
        LoraConfig(
            r=rank, lora_alpha=alpha, target_modules=layers, use_dora=flags.use_dora, rank_pattern=ranks
        )
    )
    up_scale = declared.get("transformer.lora_alpha", rank) / alpha
    weights = trained_weights(transformer)
    for name, tensor in tensors.items():
        if "lora_A" in name:
            weights[name].data = torch.cat([tensor.float(), start[name][rank:]])
        elif "lora_B" in name:
            own_rank = weights[name].shape[1]
            weights[name].data = torch.nn.functional.pad(tensor.float(), (0, own_rank - rank))
            weights[name].data *= up_scale * own_rank / rank
        else:
            weights[name].data = tensor.float()
    # A DoRA that starts from a plain LoRA starts as that LoRA.
    for name in weights.keys() - tensors.keys():
        layer = transformer.get_submodule(name.removeprefix("transformer.").rpartition(".")[0])
        weights[name].data = (layer.weight + layer.get_delta_weight("default")).norm(dim=1).detach()


def add_assistant(transformer: torch.nn.Module, path: Path) -> None:
    """A frozen adapter that is applied first, so that a DoRA rescales it with the base."""
    trained = list(trained_weights(transformer).values())
    adapters = ["assistant", *getattr(transformer, "peft_config", {})]
    transformer.load_lora_adapter(path.parent, weight_name=path.name, adapter_name="assistant")
    transformer.set_adapter(adapters)
    transformer.requires_grad_(requires_grad=False)
    for weight in trained:
        weight.requires_grad_()


def saved_name(parameter: str) -> str:
    if ".lokr_" in parameter:
        return lokr.trained_name(parameter)
    if ".lora_" not in parameter:
        return parameter.replace(".base_layer", "")
    return "transformer." + parameter.replace(".default", "").replace("vector.weight", "vector")


def trained_weights(transformer: torch.nn.Module) -> Tensors:
    return {
        saved_name(name): weight for name, weight in transformer.named_parameters() if weight.requires_grad
    }


def predict(family: Family, transformer: torch.nn.Module, batch: Batch) -> torch.Tensor:
    sigmas = batch.conditions.sigmas.view(-1, 1, 1, 1)
    noisy = (1 - sigmas) * batch.latents + sigmas * batch.noise
    with showing(family, transformer, batch.references):
        return family.predict(transformer, noisy, batch.conditions).float()


def forward_and_backward(family: Family, transformer: torch.nn.Module, batch: Batch) -> Tensors:
    prediction, target = predict(family, transformer, batch), batch.noise - batch.latents
    is_regularization = torch.tensor(batch.is_regularization).view(-1, 1, 1, 1)
    if batch.base_prediction is not None:
        target = torch.where(is_regularization, batch.base_prediction, target)
    loss = (
        (prediction - target).square() * torch.where(is_regularization, batch.prior_loss_weight, 1)
    ).mean()
    loss.backward()
    results = {"prediction": prediction.detach(), "loss": loss.detach()}
    for name, weight in trained_weights(transformer).items():
        # Without references, FLUX 3 runs none of their layers. The tools still compute their modulation.
        if weight.grad is None and "modulations.image_cond" in name:
            weight.grad = torch.zeros_like(weight)
        if weight.grad is not None:
            results[f"grad.{name}"] = weight.grad.float().clone()
    return results


def joined_error(found: Tensors, expected: Tensors, prefix: str) -> float:
    names = [name for name in expected if name.startswith(prefix)]
    ours, theirs = (torch.cat([side[n].flatten() for n in names]) for side in (found, expected))
    return ((ours - theirs).norm() / theirs.norm()).item()


def learning_rate(name: str, flags: argparse.Namespace) -> float:
    layer = name.removeprefix("transformer.").partition(".lora_")[0]
    return value_for(layer, flags.lr_pattern, flags.learning_rate) * (
        flags.loraplus_ratio if "lora_B" in name else 1
    )


def take_step(family: Family, batch: Batch, flags: argparse.Namespace) -> tuple[Tensors, dict[str, str]]:
    """The fp32 results, and as metadata PyTorch's own errors in bf16."""
    with rounded_base(family.pipeline.transformer, flags.base_model_precision):
        transformer = copy.deepcopy(family.pipeline.transformer).requires_grad_()
    batch.prior_loss_weight = flags.prior_loss_weight
    if flags.reg_target == "base":
        base = copy.deepcopy(transformer).requires_grad_(requires_grad=False)
        if flags.assistant_lora:
            add_assistant(base, flags.assistant_lora)
        batch.base_prediction = predict(family, base, batch)
    if flags.init_lora and lokr.is_lokr(flags.init_lora):
        lokr.add_lokr(transformer, flags.init_lora, flags.lora_alpha)
    elif flags.init_lora:
        add_lora(transformer, flags, batch.start)
    if flags.assistant_lora:
        add_assistant(transformer, flags.assistant_lora)
    rough = forward_and_backward(family, copy.deepcopy(transformer).bfloat16(), batch)
    results = forward_and_backward(family, transformer, batch)

    weights = {
        name: weight for name, weight in trained_weights(transformer).items() if weight.grad is not None
    }
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    if flags.max_grad_norm:
        torch.nn.utils.clip_grad_norm_(weights.values(), flags.max_grad_norm)
    torch.optim.AdamW(
        [{"params": [weight], "lr": learning_rate(name, flags)} for name, weight in weights.items()],
        eps=flags.adam_epsilon,
        weight_decay=flags.adam_weight_decay,
    ).step()
    results |= {f"update.{name}": weights[name].detach() - before[name] for name in weights}
    return results, {
        "bf16_prediction_error": f"{joined_error(rough, results, 'prediction'):.4e}",
        "bf16_gradient_error": f"{joined_error(rough, results, 'grad.'):.4e}",
    }
