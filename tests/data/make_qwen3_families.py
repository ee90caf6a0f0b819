"""Writes the random FLUX.2 klein and Z-Image models, their LoRAs and captions/, and no other fixture."""

import json
import random
import shutil
from pathlib import Path

import torch
from diffusers import (
    AutoencoderKLFlux2,
    FlowMatchEulerDiscreteScheduler,
    Flux2Transformer2DModel,
    ZImageTransformer2DModel,
)
from diffusers import __version__ as diffusers_version
from transformers import Qwen3Config, Qwen3ForCausalLM, Qwen3Model

from tests.data.make_fixtures import DATA, copy_json, link, randomise, write_lora
from tests.data.tiny_tokenizers import WORDS, write_json, write_qwen_tokenizer
from tests.demo.pictures import draw_clutter

KLEIN, KLEIN_DISTILLED = DATA / "random-klein", DATA / "random-klein-distilled"
KLEIN_SMALL_DECODER = DATA / "random-klein-small-decoder"
Z_IMAGE, Z_IMAGE_TURBO = DATA / "random-z-image", DATA / "random-z-image-turbo"
KLEIN_STATE_WIDTH = 16
Z_IMAGE_TEXT_WIDTH = 40
ROPE_THETA = 1_000_000
CAPTIONS = DATA / "captions"
CHAT_TOKENS = 8
TEXT_LENGTHS = (CHAT_TOKENS, 32, 33, 64, 65, 600)


def qwen3_config(tokens: int, width: int, layers: int, heads: int, head_size: int) -> Qwen3Config:
    """Two query heads share each key head. The table has spare rows, like the real one."""
    return Qwen3Config(
        vocab_size=(tokens // 32 + 1) * 32,
        hidden_size=width,
        intermediate_size=width + 32,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 2,
        head_dim=head_size,
        max_position_embeddings=40960,
        rope_parameters={"rope_type": "default", "rope_theta": ROPE_THETA},
        tie_word_embeddings=True,
    )


@torch.no_grad()
def write_transformer(model: Path, transformer: torch.nn.Module, name: str) -> None:
    """Also writes its adapters. The modulation is doubled, so that gates are near 1 as in a trained model."""
    for weight_name, weight in randomise(transformer).named_parameters():
        if "modulation" in weight_name:
            weight.mul_(2)
        if "pad_token" in weight_name:
            weight.normal_()
    transformer.bfloat16().save_pretrained(model / "transformer")
    write_lora(f"{name}-rank4", transformer, rank=4, alpha=4)
    write_lora(f"{name}-dora-rank4", transformer, rank=4, alpha=4, dora=True)
    write_lora(f"{name}-assistant-rank2", transformer, rank=2, alpha=3)


def write_index(model: Path, pipeline: str, encoder: str, transformer: str, vae: str) -> None:
    index = {
        "_class_name": pipeline,
        "_diffusers_version": diffusers_version,
        "scheduler": ["diffusers", "FlowMatchEulerDiscreteScheduler"],
        "text_encoder": ["transformers", encoder],
        "tokenizer": ["transformers", "Qwen2Tokenizer"],
        "transformer": ["diffusers", transformer],
        "vae": ["diffusers", vae],
    }
    write_json(model / "model_index.json", index)


def link_parts(variant: Path, base: Path, *more: str) -> None:
    for part in ("text_encoder", "tokenizer", "transformer", *more):
        link(variant / part, f"{base.name}/{part}")


def write_klein_encoder(tokens: int) -> None:
    """Its config gives RoPE's theta as transformers 4 did, like the published one."""
    config = qwen3_config(tokens, KLEIN_STATE_WIDTH, layers=28, heads=2, head_size=16)
    randomise(Qwen3ForCausalLM(config)).bfloat16().save_pretrained(KLEIN / "text_encoder")
    path = KLEIN / "text_encoder/config.json"
    settings = json.loads(path.read_text(encoding="utf-8"))
    del settings["rope_parameters"]
    write_json(path, settings | {"rope_scaling": None, "rope_theta": ROPE_THETA})


def write_klein_vae(model: Path, **widths: tuple[int, ...]) -> None:
    """Some variances are so small that the epsilon beside them matters."""
    vae = AutoencoderKLFlux2(layers_per_block=1, norm_num_groups=4, sample_size=64, **widths)
    randomise(vae)
    vae.bn.running_mean.normal_(std=0.3)
    vae.bn.running_var.uniform_(0.3, 3)[::16] = 0.05
    vae.bn.num_batches_tracked.fill_(1000)
    vae.bfloat16().save_pretrained(model / "vae")


def write_klein(tokens: int) -> None:
    write_klein_encoder(tokens)
    write_klein_vae(KLEIN, block_out_channels=(8, 16, 16, 32))
    transformer = Flux2Transformer2DModel(
        num_layers=2,
        num_single_layers=2,
        num_attention_heads=1,
        attention_head_dim=64,
        axes_dims_rope=(16, 16, 16, 16),
        joint_attention_dim=3 * KLEIN_STATE_WIDTH,
        guidance_embeds=False,
    )
    write_transformer(KLEIN, transformer, "klein")
    FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True).save_pretrained(KLEIN / "scheduler")
    write_index(
        KLEIN, "Flux2KleinPipeline", "Qwen3ForCausalLM", "Flux2Transformer2DModel", "AutoencoderKLFlux2"
    )
    link_parts(KLEIN_DISTILLED, KLEIN, "scheduler", "vae")
    copy_json(KLEIN / "model_index.json", KLEIN_DISTILLED / "model_index.json", is_distilled=True)


def write_klein_small_decoder() -> None:
    link_parts(KLEIN_SMALL_DECODER, KLEIN_DISTILLED, "scheduler", "model_index.json")
    write_klein_vae(
        KLEIN_SMALL_DECODER, block_out_channels=(4, 8, 12, 12), decoder_block_out_channels=(8, 4, 8, 8)
    )


def write_z_image(tokens: int) -> None:
    link(Z_IMAGE / "tokenizer", "random-klein/tokenizer")
    link(Z_IMAGE / "vae", "random-dev/vae")
    config = qwen3_config(tokens, Z_IMAGE_TEXT_WIDTH, layers=3, heads=4, head_size=64)
    randomise(Qwen3Model(config)).bfloat16().save_pretrained(Z_IMAGE / "text_encoder")
    transformer = ZImageTransformer2DModel(
        dim=128,
        n_layers=2,
        n_refiner_layers=1,
        n_heads=2,
        n_kv_heads=2,
        cap_feat_dim=Z_IMAGE_TEXT_WIDTH,
        axes_dims=[16, 24, 24],
        axes_lens=[1536, 512, 512],
    )
    write_transformer(Z_IMAGE, transformer, "z-image")
    link_parts(Z_IMAGE_TURBO, Z_IMAGE, "vae")
    for model, shift in ((Z_IMAGE, 6.0), (Z_IMAGE_TURBO, 3.0)):
        FlowMatchEulerDiscreteScheduler(shift=shift).save_pretrained(model / "scheduler")
        write_index(model, "ZImagePipeline", "Qwen3Model", "ZImageTransformer2DModel", "AutoencoderKL")


def write_captions() -> None:
    """Each word is one token, so that Z-Image's texts have exactly TEXT_LENGTHS."""
    rng = random.Random(0)
    CAPTIONS.mkdir()
    for length in TEXT_LENGTHS:
        draw_clutter(rng, (128, 64)).save(CAPTIONS / f"{length}.png")
        caption = " ".join(rng.choices(WORDS, k=length - CHAT_TOKENS))
        (CAPTIONS / f"{length}.txt").write_text(caption + "\n", encoding="utf-8")


def main() -> None:
    for folder in (KLEIN, KLEIN_DISTILLED, KLEIN_SMALL_DECODER, Z_IMAGE, Z_IMAGE_TURBO, CAPTIONS):
        shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    tokens = write_qwen_tokenizer(KLEIN / "tokenizer")
    write_klein(tokens)
    write_z_image(tokens)
    write_klein_small_decoder()
    write_captions()


if __name__ == "__main__":
    main()
