"""Writes the random-weight models, LoRAs and images that README.md describes: `make fixtures`."""

import json
import os
import random
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import FluxTransformer2DModel, SD3Transformer2DModel
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.data import parts
from tests.data.make_forms import write_forms
from tests.data.make_resaved import write_resaved
from tests.data.tiny_tokenizers import write_json
from tests.demo.pictures import draw_clutter

DATA = Path(__file__).parent
TEXT_WIDTH = 48
POOLED_WIDTH = 32
SHARED_PARTS = ("vae", "text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
SD3_MODELS = {
    "sd3": {"num_layers": 2, "num_attention_heads": 1},
    "sd35-medium": {
        "num_layers": 3,
        "num_attention_heads": 1,
        "qk_norm": "rms_norm",
        "dual_attention_layers": (0, 1),
    },
    "sd35-large": {"num_layers": 1, "num_attention_heads": 2, "qk_norm": "rms_norm"},
}
SD3_POOLED_WIDTHS = (24, 16)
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
        is_table = re.search("embedding|embed_tokens|pad_token|shared|relative_attention", name)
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
    # Under the names that the published models have, and transformers 4 gave.
    weights = model / "text_encoder" / "model.safetensors"
    renamed = {f"text_model.{name}": tensor.clone() for name, tensor in load_file(weights).items()}
    save_file(renamed, weights, {"format": "pt"})
    t5 = randomise(parts.make_t5(t5_size, TEXT_WIDTH))
    t5.bfloat16().save_pretrained(model / "text_encoder_2")
    vae = randomise(parts.make_vae((8, 16, 32, 32), groups=4, layers=2))
    vae.bfloat16().save_pretrained(model / "vae")


def link(path: Path, target: str) -> None:
    """`target` starts at this folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(DATA / target, path.parent))


def copy_json(source: Path, target: Path, **changes: object) -> None:
    write_json(target, json.loads(source.read_text(encoding="utf-8")) | changes)


def write_sd3_clips(model: Path, vocabulary_size: int) -> None:
    """The two together are narrower than T5, as the real ones are."""
    clip_l = parts.make_projected_clip(vocabulary_size, 2, 2, SD3_POOLED_WIDTHS[0], "quick_gelu")
    clip_g = parts.make_projected_clip(vocabulary_size, 3, 3, SD3_POOLED_WIDTHS[1], "gelu")
    randomise(clip_l).half().save_pretrained(model / "text_encoder")
    randomise(clip_g).half().save_pretrained(model / "text_encoder_2")


def write_sd3_encoders(model: Path) -> None:
    dev = DATA / "random-dev"
    link(model / "tokenizer", "random-dev/tokenizer")
    for name in ("vocab.json", "merges.txt"):
        link(model / "tokenizer_2" / name, f"random-dev/tokenizer/{name}")
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        copy_json(dev / "tokenizer" / name, model / "tokenizer_2" / name, pad_token="!")
    write_sd3_clips(model, len(json.loads((dev / "tokenizer/vocab.json").read_text(encoding="utf-8"))))
    weights = "vae/diffusion_pytorch_model.safetensors"
    link(model / weights, f"random-dev/{weights}")
    copy_json(dev / "vae/config.json", model / "vae/config.json", scaling_factor=1.5305, shift_factor=0.0609)


def write_sd3_transformer(model: Path, config: dict[str, Any]) -> SD3Transformer2DModel:
    """Its position table is random, so that one computed from the formula cannot pass for it."""
    transformer = SD3Transformer2DModel(
        sample_size=8,
        attention_head_dim=64,
        caption_projection_dim=64 * config["num_attention_heads"],
        pooled_projection_dim=sum(SD3_POOLED_WIDTHS),
        **{"pos_embed_max_size": 12, "joint_attention_dim": TEXT_WIDTH} | config,
    )
    table = transformer.pos_embed.pos_embed
    table.copy_(torch.randint_like(table, -3, 4) / 4)
    randomise(transformer).bfloat16().save_pretrained(model / "transformer")
    return transformer


def write_sd3_models() -> None:
    write_sd3_encoders(DATA / "random-sd3")
    for name, config in SD3_MODELS.items():
        model = DATA / f"random-{name}"
        write_lora(f"{name}-rank4", write_sd3_transformer(model, config), rank=4, alpha=4)
        parts.write_sd3_index_and_scheduler(model, has_t5=name != "sd3")
        if name == "sd3":
            continue
        for part in SHARED_PARTS:
            link(model / part, f"random-sd3/{part}")
        link(model / "text_encoder_3", "random-dev/text_encoder_2")
        link(model / "tokenizer_3", "random-dev/tokenizer_2")


def write_lora(
    name: str,
    transformer: torch.nn.Module,
    rank: int,
    alpha: int | None,
    *,
    modulation: bool = False,
    dora: bool = False,
) -> None:
    """On every attention and MLP layer in the blocks. With no alpha, the file has no metadata."""
    layers = {
        layer_name: layer
        for layer_name, layer in transformer.named_modules()
        if isinstance(layer, torch.nn.Linear)
        and re.search(r"blocks|refiner|^layers", layer_name)
        and (modulation or not re.search("norm|adaLN", layer_name))
    }
    tensors = {}
    for layer_name, layer in layers.items():
        down = torch.randn(rank, layer.in_features) * layer.in_features**-0.5
        up = torch.randn(layer.out_features, rank) * 0.1
        tensors[f"transformer.{layer_name}.lora_A.weight"] = down.bfloat16()
        tensors[f"transformer.{layer_name}.lora_B.weight"] = up.bfloat16()
        if dora:
            magnitudes = layer.weight.float().norm(dim=1) * (0.75 + torch.rand(layer.out_features) / 2)
            tensors[f"transformer.{layer_name}.lora_magnitude_vector"] = magnitudes.bfloat16()
    config = {
        "r": rank,
        "lora_alpha": alpha,
        "target_modules": list(layers),
        "rank_pattern": {},
        "alpha_pattern": {},
    } | ({"use_dora": True} if dora else {})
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
    for folder in (*DATA.glob("random-*"), DATA / "loras", DATA / "images"):
        shutil.rmtree(folder, ignore_errors=True)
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
        link(DATA / "random-schnell" / part, f"random-dev/{part}")
    write_lora("dev-rank4", dev, rank=4, alpha=4)
    write_lora("dev-rank3-alpha6", dev, rank=3, alpha=6)
    write_lora("schnell-rank8", schnell, rank=8, alpha=None)
    write_images()
    write_sd3_models()
    write_lora("dev-dora-rank4", dev, rank=4, alpha=4, dora=True)
    write_lora("dev-ai-toolkit-rank2", dev, rank=2, alpha=2, modulation=True)
    write_forms()
    write_resaved()


if __name__ == "__main__":
    main()
