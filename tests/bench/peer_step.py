"""Times training steps with diffusers + PEFT on random weights, and prints one line of JSON."""

import argparse
import json
import time
from pathlib import Path

import diffusers
import torch
from diffusers import FluxPipeline, FluxTransformer2DModel, ModelMixin
from peft import LoraConfig

FLUX_TEXT_TOKENS = 512
SD3_TEXT_TOKENS = 77 + 256
# The set all+ffs. The model's own last proj_out is not in a block.
TARGETS = (
    r".*transformer_blocks\.\d+\.(attn2?\.(to_[qkv]|to_out\.0|add_[qkv]_proj|to_add_out)"
    r"|ff(_context)?\.net\.(0\.proj|2)|proj_mlp|proj_out)"
)


def product_seconds(dtype: torch.dtype) -> float:
    """The two forms of product that a step is made of, small enough for a CPU that is slow at bf16."""
    a, b = torch.randn(256, 512, dtype=dtype), torch.randn(512, 512, dtype=dtype)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        torch.mm(a, b.T)
        torch.mm(a, b)
        times.append(time.perf_counter() - start)
    return min(times)


def build_model(folder: str, dtype: torch.dtype) -> ModelMixin:
    config = json.loads((Path(folder) / "transformer/config.json").read_text())
    with torch.device("meta"):
        model = getattr(diffusers, config["_class_name"]).from_config(config)
    # Never held in a wider type, so that building it does not set the peak memory.
    model = torch.nn.Module.to(model, dtype).to_empty(device="cpu")
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1 and name.endswith(".weight"):
            tensor.fill_(1)
        else:
            tensor.uniform_(-0.02, 0.02)
    return model.train()


def add_lora(model: ModelMixin, rank: int) -> None:
    model.requires_grad_(False)
    model.add_adapter(LoraConfig(r=rank, lora_alpha=rank, target_modules=TARGETS))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def loss_of_random_sample(model: ModelMixin, resolution: int, dtype: torch.dtype) -> torch.Tensor:
    config, side, sigma = model.config, resolution // 16, torch.rand(1)
    if isinstance(model, FluxTransformer2DModel):
        shape, text_tokens = (side * side, config.in_channels), FLUX_TEXT_TOKENS
        inputs = {
            "timestep": sigma,
            "guidance": torch.ones(1),
            "img_ids": FluxPipeline._prepare_latent_image_ids(1, side, side, "cpu", torch.float32),
            "txt_ids": torch.zeros(text_tokens, 3),
        }
    else:
        shape, text_tokens = (config.in_channels, 2 * side, 2 * side), SD3_TEXT_TOKENS
        inputs = {"timestep": 1000 * sigma}
    latents, noise = torch.randn(2, 1, *shape)
    with torch.autocast("cpu", dtype=torch.bfloat16, enabled=dtype == torch.bfloat16):
        prediction = model(
            hidden_states=((1 - sigma) * latents + sigma * noise).to(dtype),
            encoder_hidden_states=torch.randn(1, text_tokens, config.joint_attention_dim, dtype=dtype),
            pooled_projections=torch.randn(1, config.pooled_projection_dim, dtype=dtype),
            **inputs,
        ).sample
    return torch.nn.functional.mse_loss(prediction.float(), noise - latents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    for flag in ("--threads", "--resolution", "--max-train-steps"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--model-type", choices=("lora", "full"), default="lora")
    parser.add_argument("--lora-rank", type=int, default=16)
    parser.add_argument("--gradient-checkpointing", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    dtype = min((torch.float32, torch.bfloat16), key=product_seconds)
    # What AdamW updates stays fp32, as in dit; autocast narrows it for the products.
    model = build_model(options.model, torch.float32 if options.model_type == "full" else dtype)
    if options.model_type == "lora":
        add_lora(model, options.lora_rank)
    if options.gradient_checkpointing:
        model.enable_gradient_checkpointing()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, weight_decay=1e-4, fused=True)

    times = []
    for _ in range(options.max_train_steps):
        start = time.perf_counter()
        loss_of_random_sample(model, options.resolution, dtype).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, error_if_nonfinite=True)
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    steady = times[1:]  # as dit-train --benchmark does
    precision = "bf16" if dtype == torch.bfloat16 else "fp32"
    print(json.dumps({"seconds_per_step": sum(steady) / len(steady), "precision": precision}))


if __name__ == "__main__":
    main()
