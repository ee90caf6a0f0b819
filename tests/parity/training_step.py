"""One LoRA step by diffusers, PEFT and torch.optim, on the inputs that dit-train drew."""

import argparse
import copy
import json
from dataclasses import dataclass
from pathlib import Path

import torch
from diffusers import FluxPipeline, FluxTransformer2DModel
from peft import LoraConfig
from safetensors import safe_open
from safetensors.torch import load_file

Tensors = dict[str, torch.Tensor]


@dataclass
class Batch:
    latents: torch.Tensor
    noise: torch.Tensor
    sigmas: torch.Tensor
    text: torch.Tensor
    pooled: torch.Tensor


def parse_flags(flags: list[str]) -> argparse.Namespace:
    """dit-train's flags, with its documented defaults."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--init-lora", type=Path, required=True)
    parser.add_argument("--lora-alpha", type=float)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--adam-epsilon", type=float, default=1e-8)
    parser.add_argument("--adam-weight-decay", type=float, default=1e-4)
    parser.add_argument("--max-grad-norm", type=float, default=1)
    parser.add_argument("--guidance-scale", type=float, default=1)
    parser.add_argument("--train-batch-size", type=int, default=1)
    parser.add_argument("--gradient-accumulation-steps", type=int, default=1)
    parser.add_argument("--seed", type=int)
    return parser.parse_args(flags)


def add_lora(transformer: FluxTransformer2DModel, path: Path, alpha: float | None) -> None:
    """Gives the adapter the file's strength, whatever alpha it is trained with."""
    tensors = load_file(path)
    with safe_open(path, "pt") as file:
        declared = json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}"))
    downs = {name: tensor for name, tensor in tensors.items() if "lora_A" in name}
    rank = len(next(iter(downs.values())))
    alpha = alpha or rank
    layers = [name.removeprefix("transformer.").removesuffix(".lora_A.weight") for name in downs]
    transformer.add_adapter(LoraConfig(r=rank, lora_alpha=alpha, target_modules=layers))
    up_scale = declared.get("transformer.lora_alpha", rank) / alpha
    for name, weight in trained_weights(transformer).items():
        weight.data = tensors[name].float() * (up_scale if "lora_B" in name else 1)


def trained_weights(transformer: FluxTransformer2DModel) -> Tensors:
    return {
        "transformer." + name.replace(".default", ""): weight
        for name, weight in transformer.named_parameters()
        if weight.requires_grad
    }


def forward_and_backward(transformer: FluxTransformer2DModel, batch: Batch, guidance_scale: float) -> Tensors:
    count, _, height, width = batch.latents.shape
    sigmas = batch.sigmas.view(-1, 1, 1, 1)
    noisy = (1 - sigmas) * batch.latents + sigmas * batch.noise
    guidance = torch.full((count,), guidance_scale) if transformer.config.guidance_embeds else None
    dtype = transformer.dtype
    if dtype != torch.float32:
        # diffusers would multiply these by 1000 in bf16, which turns guidance 3.5 into 3504.
        exact = [1000 * value for value in (batch.sigmas, guidance) if value is not None]
        transformer.time_text_embed.register_forward_pre_hook(lambda _, old: (*exact, old[-1]))
    packed = transformer(
        hidden_states=FluxPipeline._pack_latents(noisy, *noisy.shape).to(dtype),
        encoder_hidden_states=batch.text.to(dtype),
        pooled_projections=batch.pooled.to(dtype),
        timestep=batch.sigmas,
        guidance=guidance,
        img_ids=FluxPipeline._prepare_latent_image_ids(1, height // 2, width // 2, "cpu", torch.float),
        txt_ids=torch.zeros(batch.text.shape[1], 3),
    ).sample
    prediction = FluxPipeline._unpack_latents(packed, 8 * height, 8 * width, 8).float()
    loss = torch.nn.functional.mse_loss(prediction, batch.noise - batch.latents)
    loss.backward()
    results = {"prediction": prediction.detach(), "loss": loss.detach()}
    for name, weight in trained_weights(transformer).items():
        results[f"grad.{name}"] = weight.grad.float().clone()
    return results


def joined_error(found: Tensors, expected: Tensors, prefix: str) -> float:
    names = [name for name in expected if name.startswith(prefix)]
    ours, theirs = (torch.cat([side[n].flatten() for n in names]) for side in (found, expected))
    return ((ours - theirs).norm() / theirs.norm()).item()


def take_step(
    base: FluxTransformer2DModel, batch: Batch, flags: argparse.Namespace
) -> tuple[Tensors, dict[str, str]]:
    """The fp32 results, and as metadata PyTorch's own errors in bf16."""
    transformer = copy.deepcopy(base)
    add_lora(transformer, flags.init_lora, flags.lora_alpha)
    rough = forward_and_backward(copy.deepcopy(transformer).bfloat16(), batch, flags.guidance_scale)
    results = forward_and_backward(transformer, batch, flags.guidance_scale)

    weights = trained_weights(transformer)
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    if flags.max_grad_norm:
        torch.nn.utils.clip_grad_norm_(weights.values(), flags.max_grad_norm)
    torch.optim.AdamW(
        weights.values(),
        lr=flags.learning_rate,
        eps=flags.adam_epsilon,
        weight_decay=flags.adam_weight_decay,
    ).step()
    results |= {f"update.{name}": weights[name].detach() - before[name] for name in weights}
    return results, {
        "bf16_prediction_error": f"{joined_error(rough, results, 'prediction'):.4e}",
        "bf16_gradient_error": f"{joined_error(rough, results, 'grad.'):.4e}",
    }
