"""Writes the random-weight models, LoRAs and images that README.md describes: `make fixtures`."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import torch
from diffusers import FluxTransformer2DModel
from PIL import Image
from safetensors.torch import save_file

from tests.data import parts
from tests.demo.pictures import draw_clutter

DATA = Path(__file__).parent
TEXT_WIDTH = 48
POOLED_WIDTH = 32
SHARED_PARTS = ("vae", "text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
IMAGES = {
    "square": (
        (64, 64),
        ["a red circle", "A photo of the Blue ring, 2 squares!", "café 猫 in white"],
    ),
    "wide": ((80, 48), ["a green cross on black", "an orange diamond and a long tail " * 9]),
    "tall": ((48, 80), ["a purple triangle", "the yellow picture"]),
}


@torch.no_grad()
def randomise(model: torch.nn.Module) -> torch.nn.Module:
    """Leaves no bias at 0 and no norm weight at 1. Matrices take 7 values, so they compress."""
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.normal_(mean=0 if name.endswith("bias") else 1, std=0.2)
            continue
        is_table = "embedding" in name or "shared" in name or "relative_attention" in name
        spread = 1 if is_table else weight[0].numel() ** -0.5
        # T5 leaves its attention scores unscaled, and has small queries instead.
        spread *= 0.25 if "SelfAttention.q" in name else 1
        weight.copy_(torch.randint_like(weight, -3, 4) * spread / 2)
    return model


def write_transformer(
    model: Path, shard_size: str, text_width: int = TEXT_WIDTH, **config: object
) -> FluxTransformer2DModel:
    transformer = FluxTransformer2DModel(
        joint_attention_dim=text_width, pooled_projection_dim=POOLED_WIDTH, **config
    )
    randomise(transformer).bfloat16().save_pretrained(model / "transformer", max_shard_size=shard_size)
    parts.write_index_and_scheduler(model, dev=transformer.config.guidance_embeds)
    return transformer


def write_encoders(model: Path) -> None:
    clip_size, t5_size = map(len, parts.write_tokenizers(model))
    clip = randomise(parts.make_clip(clip_size, POOLED_WIDTH))
    clip.half().save_pretrained(model / "text_encoder")
    t5 = randomise(parts.make_t5(t5_size, TEXT_WIDTH))
    t5.bfloat16().save_pretrained(model / "text_encoder_2")
    vae = randomise(parts.make_vae((8, 16, 32, 32), groups=4, layers=2))
    vae.bfloat16().save_pretrained(model / "vae")


def write_lora(name: str, transformer: FluxTransformer2DModel, rank: int, alpha: int | None) -> None:
    """On every attention and MLP layer in the blocks. With no alpha, the file has no metadata."""
    layers = {
        layer_name: layer
        for layer_name, layer in transformer.named_modules()
        if isinstance(layer, torch.nn.Linear) and "blocks" in layer_name and "norm" not in layer_name
    }
    tensors = {}
    for layer_name, layer in layers.items():
        down = torch.randn(rank, layer.in_features) * layer.in_features**-0.5
        up = torch.randn(layer.out_features, rank) * 0.1
        tensors[f"transformer.{layer_name}.lora_A.weight"] = down.bfloat16()
        tensors[f"transformer.{layer_name}.lora_B.weight"] = up.bfloat16()
    config = {
        "r": rank,
        "lora_alpha": alpha,
        "target_modules": list(layers),
        "rank_pattern": {},
        "alpha_pattern": {},
    }
    prefixed = {f"transformer.{key}": value for key, value in config.items()}
    metadata = {"lora_adapter_metadata": json.dumps(prefixed)} if alpha else None
    (DATA / "loras").mkdir(exist_ok=True)
    save_file(tensors, DATA / "loras" / f"{name}.safetensors", metadata)


def write_images() -> None:
    rng = random.Random(0)
    grain = np.random.default_rng(0)
    for shape, (size, captions) in IMAGES.items():
        folder = DATA / "images" / shape
        folder.mkdir(parents=True)
        for index, caption in enumerate(captions):
            pixels = np.asarray(draw_clutter(rng, size)) + grain.integers(-8, 9, (*size[::-1], 1))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{shape}-{index}.png")
            (folder / f"{shape}-{index}.txt").write_text(caption.strip() + "\n", encoding="utf-8")


def main() -> None:
    for folder in ("random-dev", "random-schnell", "loras", "images"):
        shutil.rmtree(DATA / folder, ignore_errors=True)
    torch.manual_seed(0)
    write_encoders(DATA / "random-dev")
    dev = write_transformer(
        DATA / "random-dev",
        shard_size="1500KB",
        num_layers=2,
        num_single_layers=2,
        num_attention_heads=1,
        attention_head_dim=128,
        guidance_embeds=True,
    )
    schnell = write_transformer(
        DATA / "random-schnell",
        shard_size="1GB",
        num_layers=1,
        num_single_layers=1,
        num_attention_heads=2,
        attention_head_dim=64,
        axes_dims_rope=(8, 28, 28),
    )
    for part in SHARED_PARTS:
        (DATA / "random-schnell" / part).symlink_to(f"../random-dev/{part}")
    write_lora("dev-rank4", dev, rank=4, alpha=4)
    write_lora("dev-rank3-alpha6", dev, rank=3, alpha=6)
    write_lora("schnell-rank8", schnell, rank=8, alpha=None)
    write_images()


if __name__ == "__main__":
    main()
