"""Builds a family's folder around its real tokenizers. T5 has the weights of google/flan-t5-small."""

import argparse
from pathlib import Path

import torch
from diffusers import Flux2Transformer2DModel, ZImageTransformer2DModel
from huggingface_hub import snapshot_download
from transformers import Qwen3Config, Qwen3ForCausalLM, T5Config

from tests.data import make_fixtures, parts
from tests.data.make_fixtures import DATA, POOLED_WIDTH, SD3_MODELS, randomise

CLIP_VOCABULARY_SIZE = 49408
QWEN_VOCABULARY_SIZE = 151936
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


WRITERS = {"flux": write_flux, "sd3": write_sd3, "klein": write_qwen3_family, "z-image": write_qwen3_family}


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
