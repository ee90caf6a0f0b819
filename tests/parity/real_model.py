"""Builds a FLUX folder around the real tokenizers and the real weights of google/flan-t5-small."""

import argparse
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import T5Config

from tests.data import parts
from tests.data.make_fixtures import DATA, POOLED_WIDTH, randomise, write_transformer

CLIP_VOCABULARY_SIZE = 49408


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tokenizers", type=Path, help="holds clip-l/, t5/ and t5-flux/")
    arguments = parser.parse_args()
    model: Path = arguments.model
    t5 = snapshot_download("google/flan-t5-small", allow_patterns=["config.json", "*.safetensors"])
    torch.manual_seed(0)
    write_transformer(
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
        "text_encoder_2": Path(t5),
        "tokenizer": arguments.tokenizers / "clip-l",
        "tokenizer_2/tokenizer.json": arguments.tokenizers / "t5-flux" / "tokenizer.json",
        "tokenizer_2/tokenizer_config.json": arguments.tokenizers / "t5-flux" / "tokenizer_config.json",
        "tokenizer_2/spiece.model": arguments.tokenizers / "t5" / "spiece.model",
        "vae": DATA / "random-dev" / "vae",
    }
    (model / "tokenizer_2").mkdir()
    for part, target in links.items():
        (model / part).symlink_to(target.resolve())


if __name__ == "__main__":
    main()
