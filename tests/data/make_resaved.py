"""Writes resaved/: the text encoders and tokenizers of two random models, as transformers 5 saves them."""

import json
import os
import shutil
from pathlib import Path

import transformers
from diffusers import FluxPipeline, StableDiffusion3Pipeline

from tests.data.tiny_tokenizers import write_json

DATA = Path(__file__).parent


def link(path: Path, target: Path) -> None:
    path.symlink_to(os.path.relpath(target, path.parent))


def resave(kind: type, name: str) -> None:
    """Weights whose names stay the same are links, to keep it small."""
    old, new = DATA / f"random-{name}", DATA / "resaved" / name
    pipeline = kind.from_pretrained(old)
    pipeline.save_pretrained(new)
    index = json.loads((new / "model_index.json").read_text(encoding="utf-8"))
    del index["_name_or_path"]
    write_json(new / "model_index.json", index)
    for part in ("transformer", "vae"):
        shutil.rmtree(new / part)
        link(new / part, old / part)
    for weights in new.glob("text_encoder*/model.safetensors"):
        weights.unlink()
        link(weights, old / weights.relative_to(new))
    if isinstance(pipeline.text_encoder, transformers.CLIPTextModel):
        # One that was loaded is saved under its file's names. One that was built has no "text_model.".
        clip = transformers.CLIPTextModel(pipeline.text_encoder.config)
        clip.load_state_dict(pipeline.text_encoder.state_dict())
        shutil.rmtree(new / "text_encoder")
        clip.half().save_pretrained(new / "text_encoder")


def write_resaved() -> None:
    shutil.rmtree(DATA / "resaved", ignore_errors=True)
    resave(FluxPipeline, "dev")
    resave(StableDiffusion3Pipeline, "sd35-medium")


if __name__ == "__main__":
    write_resaved()
