"""Builds a family's folder around its real tokenizers. T5 has the weights of google/flan-t5-small."""

import argparse
import json
from pathlib import Path

import torch
from diffusers import (
    AutoencoderKLQwenImage,
    AutoencoderKLQwenImage21,
    Flux2Transformer2DModel,
    Flux3Transformer2DModel,
    Krea2Transformer2DModel,
    QwenImage21Transformer2DModel,
    ZImageTransformer2DModel,
)
from huggingface_hub import snapshot_download
from transformers import (
    Qwen3Config,
    Qwen3ForCausalLM,
    Qwen3VLConfig,
    Qwen3VLForConditionalGeneration,
    T5Config,
)

from tests.data import make_fixtures, parts
from tests.data.make_fixtures import DATA, POOLED_WIDTH, SD3_MODELS, randomise
from tests.data.make_qwen3_vl_families import CHAT_TEMPLATE, randomise_transformer, write_vae
from tests.data.tiny_tokenizers import write_json

CLIP_VOCABULARY_SIZE = 49408
QWEN_VOCABULARY_SIZE = 151936
VL_WIDTH = 64  # a whole group of NF4, as real widths are
# Several heads of the real size. Z-Image is wider than its time vector, as the real one is.
WIDER_TRANSFORMERS = {
    "klein": (
        Flux2Transformer2DModel,
        {"num_attention_heads": 2, "attention_head_dim": 128, "axes_dims_rope": (32, 32, 32, 32)},
    ),
    "z-image": (
        ZImageTransformer2DModel,
        {"dim": 384, "n_heads": 3, "n_kv_heads": 3, "axes_dims": (32, 48, 48), "n_layers": 1},
    ),
    "krea2": (
        Krea2Transformer2DModel,
        {"num_key_value_heads": 1, "attention_head_dim": 128, "axes_dims_rope": (32, 48, 48), "num_layers": 1}
        | {"text_hidden_dim": VL_WIDTH, "text_intermediate_size": 2 * VL_WIDTH}
        | {"text_num_key_value_heads": 1, "num_layerwise_text_blocks": 2, "num_refiner_text_blocks": 2},
    ),
    "flux3": (
        Flux3Transformer2DModel,
        {"attention_head_dim": 128, "axes_dims_rope": (32, 32, 32, 32), "joint_attention_dim": 8 * VL_WIDTH},
    ),
    "qwen-image-2.1": (
        QwenImage21Transformer2DModel,
        {"attention_head_dim": 128, "axes_dims_rope": (16, 56, 56), "context_in_dim": VL_WIDTH},
    ),
}
# The published levels, blocks and statistics, which are the classes' defaults.
NARROW_VAES = {
    "krea2": (AutoencoderKLQwenImage, {"base_dim": 16}),
    "qwen-image-2.1": (AutoencoderKLQwenImage21, {"base_dim": 8, "decoder_base_dim": 12}),
}


def link_parts(model: Path, links: dict[str, Path]) -> None:
    for part, target in links.items():
        (model / part).parent.mkdir(exist_ok=True)
        (model / part).symlink_to(target.resolve())


def download_t5() -> Path:
    return Path(snapshot_download("google/flan-t5-small", allow_patterns=["config.json", "*.safetensors"]))


def write_flux(model: Path, tokenizers: Path) -> None:
    t5 = download_t5()
    make_fixtures.write_transformer(
        model,
        shard_size="1GB",
        text_width=T5Config.from_pretrained(t5).d_model,
        num_layers=1,
        num_single_layers=1,
        num_attention_heads=2,
        attention_head_dim=128,
        guidance_embeds=True,
    )
    clip = randomise(parts.make_clip(CLIP_VOCABULARY_SIZE, POOLED_WIDTH))
    clip.half().save_pretrained(model / "text_encoder")
    links = {
        "text_encoder_2": t5,
        "tokenizer": tokenizers / "clip-l",
        "tokenizer_2/tokenizer.json": tokenizers / "t5-flux" / "tokenizer.json",
        "tokenizer_2/tokenizer_config.json": tokenizers / "t5-flux" / "tokenizer_config.json",
        "tokenizer_2/spiece.model": tokenizers / "t5" / "spiece.model",
        "vae": DATA / "random-dev" / "vae",
    }
    link_parts(model, links)


def write_sd3(model: Path, tokenizers: Path) -> None:
    t5 = download_t5()
    sizes = {"pos_embed_max_size": 48, "joint_attention_dim": T5Config.from_pretrained(t5).d_model}
    make_fixtures.write_sd3_transformer(model, SD3_MODELS["sd35-medium"] | sizes)
    make_fixtures.write_sd3_clips(model, CLIP_VOCABULARY_SIZE)
    parts.write_sd3_index_and_scheduler(model, has_t5=True)
    links = {
        "text_encoder_3": t5,
        "tokenizer": tokenizers / "clip-l",
        "tokenizer_2/vocab.json": tokenizers / "clip-l" / "vocab.json",
        "tokenizer_2/merges.txt": tokenizers / "clip-l" / "merges.txt",
        "tokenizer_2/special_tokens_map.json": tokenizers / "clip-g" / "special_tokens_map.json",
        "tokenizer_2/tokenizer_config.json": tokenizers / "clip-g" / "tokenizer_config.json",
        "tokenizer_3": tokenizers / "t5",
        "vae": DATA / "random-sd3" / "vae",
    }
    link_parts(model, links)


def write_qwen3_family(model: Path, tokenizers: Path) -> None:
    fixture = DATA / f"random-{model.name}"
    config = Qwen3Config.from_pretrained(fixture / "text_encoder", vocab_size=QWEN_VOCABULARY_SIZE)
    randomise(Qwen3ForCausalLM(config)).bfloat16().save_pretrained(model / "text_encoder")
    kind, sizes = WIDER_TRANSFORMERS[model.name]
    transformer = kind.from_config(kind.load_config(fixture / "transformer") | sizes)
    randomise(transformer).bfloat16().save_pretrained(model / "transformer")
    links = {part: fixture / part for part in ("model_index.json", "scheduler", "vae")}
    link_parts(model, links | {"tokenizer": tokenizers / "qwen3"})


def write_qwen3_vl_family(model: Path, tokenizers: Path) -> None:
    fixture = DATA / f"random-{model.name}"
    config = Qwen3VLConfig.from_pretrained(fixture / "text_encoder")
    config.text_config.update({"vocab_size": QWEN_VOCABULARY_SIZE, "hidden_size": VL_WIDTH})
    randomise(Qwen3VLForConditionalGeneration(config)).bfloat16().save_pretrained(model / "text_encoder")
    kind, sizes = WIDER_TRANSFORMERS[model.name]
    transformer = kind.from_config(kind.load_config(fixture / "transformer") | sizes)
    offset_norms = {"krea2": "norm", "qwen-image-2.1": "text_norm"}.get(model.name, "^$")
    randomise_transformer(transformer, offset_norms).save_pretrained(model / "transformer")
    if model.name in NARROW_VAES:
        kind, sizes = NARROW_VAES[model.name]
        write_vae(model, kind(**sizes))
    # Qwen3's chat template takes no list of contents, as Qwen3-VL's does.
    tokenizer = {"krea2": "tokenizer", "flux3": "text_encoder", "qwen-image-2.1": "processor"}[model.name]
    settings = json.loads((tokenizers / "qwen3/tokenizer_config.json").read_text(encoding="utf-8"))
    write_json(model / tokenizer / "tokenizer_config.json", settings | {"chat_template": CHAT_TEMPLATE})
    link_parts(
        model, {f"{tokenizer}/{name}": tokenizers / "qwen3" / name for name in ("vocab.json", "merges.txt")}
    )
    link_parts(model, {part.name: part for part in fixture.iterdir() if not (model / part.name).exists()})


WRITERS = {"flux": write_flux, "sd3": write_sd3, "klein": write_qwen3_family, "z-image": write_qwen3_family}
WRITERS |= dict.fromkeys(("krea2", "flux3", "qwen-image-2.1"), write_qwen3_vl_family)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets a folder for each family")
    parser.add_argument("tokenizers", type=Path, help="holds clip-l/, clip-g/, t5/, t5-flux/ and qwen3/")
    parser.add_argument("families", nargs="+", choices=WRITERS)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    for family in arguments.families:
        WRITERS[family](arguments.folder / family, arguments.tokenizers)


if __name__ == "__main__":
    main()
