"""Times training steps with diffusers + PEFT on random weights, and prints one line of JSON."""

import argparse
import json
import time
from dataclasses import dataclass, field
from pathlib import Path

import diffusers
import torch
from diffusers import Flux2KleinPipeline, FluxPipeline, Krea2Pipeline, ModelMixin

from tests.bench.peer_training import FLUX_TEXT_TOKENS, add_lora, seconds_per_step, with_random_weights

SD3_TEXT_TOKENS = 77 + 256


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


def fastest_type() -> torch.dtype:
    return min((torch.float32, torch.bfloat16), key=product_seconds)


def build_model(folder: str, dtype: torch.dtype) -> ModelMixin:
    config = json.loads((Path(folder) / "transformer/config.json").read_text())
    with torch.device("meta"):
        model = getattr(diffusers, config["_class_name"]).from_config(config)
    return with_random_weights(model, dtype, "cpu")


@dataclass
class Sample:
    """Random inputs, in the model's type."""

    side: int  # in tokens
    text_tokens: int | None  # or the family's usual count
    dtype: torch.dtype
    padded_tokens: int | None  # of a text whose padding is masked
    sigma: torch.Tensor = field(default_factory=lambda: torch.rand(1))
    velocity: torch.Tensor | None = None

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(1, *shape, dtype=self.dtype)

    def text(self, usual_tokens: int, width: int) -> torch.Tensor:
        return self.normal(self.text_tokens or usual_tokens, width)

    def noisy(self, *shape: int) -> torch.Tensor:
        latents, noise = torch.randn(2, 1, *shape)
        self.velocity = noise - latents
        return ((1 - self.sigma) * latents + self.sigma * noise).to(self.dtype)


def predict_flux(model: ModelMixin, s: Sample) -> torch.Tensor:
    text = s.text(FLUX_TEXT_TOKENS, model.config.joint_attention_dim)
    return model(
        hidden_states=s.noisy(s.side * s.side, model.config.in_channels),
        encoder_hidden_states=text,
        pooled_projections=s.normal(model.config.pooled_projection_dim),
        timestep=s.sigma,
        guidance=torch.ones(1),
        img_ids=FluxPipeline._prepare_latent_image_ids(1, s.side, s.side, "cpu", torch.float32),
        txt_ids=torch.zeros(text.shape[1], 3),
    ).sample


def predict_sd3(model: ModelMixin, s: Sample) -> torch.Tensor:
    return model(
        hidden_states=s.noisy(model.config.in_channels, 2 * s.side, 2 * s.side),
        encoder_hidden_states=s.text(SD3_TEXT_TOKENS, model.config.joint_attention_dim),
        pooled_projections=s.normal(model.config.pooled_projection_dim),
        timestep=1000 * s.sigma,
    ).sample


def predict_klein(model: ModelMixin, s: Sample) -> torch.Tensor:
    text = s.text(FLUX_TEXT_TOKENS, model.config.joint_attention_dim)
    return model(
        hidden_states=s.noisy(s.side * s.side, model.config.in_channels),
        encoder_hidden_states=text,
        timestep=s.sigma,
        img_ids=Flux2KleinPipeline._prepare_latent_ids(torch.empty(1, 1, s.side, s.side)),
        txt_ids=Flux2KleinPipeline._prepare_text_ids(text),
    ).sample


def predict_z_image(model: ModelMixin, s: Sample) -> torch.Tensor:
    noisy = s.noisy(model.config.in_channels, 1, 2 * s.side, 2 * s.side)
    text = s.text(FLUX_TEXT_TOKENS, model.config.cap_feat_dim)
    return -torch.stack(model(list(noisy), 1 - s.sigma, list(text)).sample)


def predict_krea2(model: ModelMixin, s: Sample) -> torch.Tensor:
    rows = s.padded_tokens or s.text_tokens or FLUX_TEXT_TOKENS
    return model(
        hidden_states=s.noisy(s.side * s.side, model.config.in_channels),
        encoder_hidden_states=s.normal(rows, model.config.num_text_layers, model.config.text_hidden_dim),
        timestep=s.sigma,
        position_ids=Krea2Pipeline.prepare_position_ids(rows, s.side, s.side, "cpu"),
        encoder_attention_mask=torch.arange(rows)[None] < s.text_tokens if s.padded_tokens else None,
    ).sample


PREDICT = {
    "FluxTransformer2DModel": predict_flux,
    "SD3Transformer2DModel": predict_sd3,
    "Flux2Transformer2DModel": predict_klein,
    "ZImageTransformer2DModel": predict_z_image,
    "Krea2Transformer2DModel": predict_krea2,
}


def loss_of_random_sample(
    model: ModelMixin,
    resolution: int,
    dtype: torch.dtype,
    text_tokens: int | None = None,
    padded_tokens: int | None = None,
) -> torch.Tensor:
    sample = Sample(resolution // 16, text_tokens, dtype, padded_tokens)
    with torch.autocast("cpu", dtype=torch.bfloat16, enabled=dtype == torch.bfloat16):
        prediction = PREDICT[type(model).__name__](model, sample)
    return torch.nn.functional.mse_loss(prediction.float(), sample.velocity)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    for flag in ("--threads", "--resolution", "--max-train-steps"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--model-type", choices=("lora", "full"), default="lora")
    parser.add_argument("--lora-rank", type=int, default=16)
    parser.add_argument("--max-sequence-length", type=int)
    parser.add_argument("--padded-length", type=int, help="as Krea 2's pipeline pads every text")
    parser.add_argument("--gradient-checkpointing", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    dtype = fastest_type()
    # What AdamW updates stays fp32, as in dit; autocast narrows it for the products.
    model = build_model(options.model, torch.float32 if options.model_type == "full" else dtype)
    if options.model_type == "lora":
        add_lora(model, options.lora_rank)
    if options.gradient_checkpointing:
        model.enable_gradient_checkpointing()
    seconds = seconds_per_step(
        model,
        lambda: loss_of_random_sample(
            model, options.resolution, dtype, options.max_sequence_length, options.padded_length
        ),
        options.max_train_steps,
    )
    precision = "bf16" if dtype == torch.bfloat16 else "fp32"
    print(json.dumps({"seconds_per_step": seconds, "precision": precision}))


if __name__ == "__main__":
    main()
