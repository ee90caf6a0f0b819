"""Builds a FLUX and an SD3.5 folder around the real tokenizers and the weights of google/flan-t5-small."""

import argparse
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import T5Config

from tests.data import make_fixtures, parts
from tests.data.make_fixtures import DATA, POOLED_WIDTH, SD3_MODELS, randomise

CLIP_VOCABULARY_SIZE = 49408


def link_parts(model: Path, links: dict[str, Path]) -> None:
    for part, target in links.items():
        (model / part).parent.mkdir(exist_ok=True)
        (model / part).symlink_to(target.resolve())


def write_flux(model: Path, tokenizers: Path, t5: Path) -> None:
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


def write_sd3(model: Path, tokenizers: Path, t5: Path) -> None:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets flux/ and sd3/")
    parser.add_argument("tokenizers", type=Path, help="holds clip-l/, clip-g/, t5/ and t5-flux/")
    arguments = parser.parse_args()
    t5 = Path(snapshot_download("google/flan-t5-small", allow_patterns=["config.json", "*.safetensors"]))
    torch.manual_seed(0)
    write_flux(arguments.folder / "flux", arguments.tokenizers, t5)
    write_sd3(arguments.folder / "sd3", arguments.tokenizers, t5)


if __name__ == "__main__":
    main()
