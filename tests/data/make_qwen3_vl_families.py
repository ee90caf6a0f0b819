"""Writes the random Krea 2, FLUX 3 and Qwen-Image 2.1 models and their LoRAs, and no other fixture."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    AutoencoderKLQwenImage,
    AutoencoderKLQwenImage21,
    FlowMatchEulerDiscreteScheduler,
    Flux3Transformer2DModel,
    Krea2Transformer2DModel,
    QwenImage21Transformer2DModel,
)
from diffusers import __version__ as diffusers_version
from safetensors.torch import load_file, save_file
from transformers import Qwen3VLConfig, Qwen3VLForConditionalGeneration, Qwen3VLModel

from tests.data.make_fixtures import DATA, copy_json, link, randomise, write_lora
from tests.data.tiny_tokenizers import write_json, write_qwen_tokenizer

KREA2, KREA2_TURBO = DATA / "random-krea2", DATA / "random-krea2-turbo"
FLUX3, FLUX3_DISTILLED = DATA / "random-flux3", DATA / "random-flux3-distilled"
QWEN_IMAGE = DATA / "random-qwen-image-2.1"
STATE_WIDTH = 16
ROPE_THETA = 5_000_000
WEIGHTS = "diffusion_pytorch_model.safetensors"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
# The pipelines drop a number of tokens, so the system prompts must split as in the real vocabulary.
SYSTEM_WORDS = (  # noqa: SIM905
    "system|Describe| image| by| detailing| color| shape| size| texture| quantity| text| spatial"
    "| relationships| objects|Com|pre|hend| analyze| provided| prompt"
).split("|")
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{{ turn.content if turn.content is string else turn.content[0].text }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_tokenizer(folder: Path) -> int:
    tokens = write_qwen_tokenizer(folder, SYSTEM_WORDS)
    for name in ("vocab.json", "merges.txt"):
        (folder / name).unlink()
    copy_json(folder / "tokenizer_config.json", folder / "tokenizer_config.json", chat_template=CHAT_TEMPLATE)
    return tokens


def encoder_config(tokens: int, layers: int, head_size: int, *, tied: bool) -> Qwen3VLConfig:
    """Two query heads share one key head. The vision tower is as small as it can be."""
    pairs = head_size // 2
    text = {
        "vocab_size": (tokens // 32 + 1) * 32,
        "hidden_size": STATE_WIDTH,
        "intermediate_size": 16,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": head_size,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": ROPE_THETA,
            "mrope_interleaved": True,
            "mrope_section": [pairs // 2, pairs // 4, pairs // 4],
        },
    }
    vision = {
        "depth": 1,
        "hidden_size": 4,
        "intermediate_size": 4,
        "num_heads": 1,
        "patch_size": 2,
        "out_hidden_size": STATE_WIDTH,
        "num_position_embeddings": 4,
        "deepstack_visual_indexes": [0],
    }
    return Qwen3VLConfig(text_config=text, vision_config=vision, tie_word_embeddings=tied)


@torch.no_grad()
def write_vae(model: Path, vae: torch.nn.Module) -> None:
    """A 3D kernel's last time slice has the spread of a 2D kernel, since no other slice meets a picture."""
    for name, weight in randomise(vae).named_parameters():
        if name.endswith("gamma"):
            weight.normal_(mean=1, std=0.2)
        elif weight.ndim == 5:  # noqa: PLR2004
            weight.mul_(weight.shape[2] ** 0.5)
    vae.bfloat16().save_pretrained(model / "vae")


def latent_statistics(channels: int) -> dict[str, list[float]]:
    return {
        "latents_mean": [round(value, 3) for value in (torch.randn(channels) * 0.3).tolist()],
        "latents_std": [round(value, 3) for value in (0.5 + torch.rand(channels) * 1.5).tolist()],
    }


@torch.no_grad()
def randomise_transformer(transformer: torch.nn.Module, offset_norms: str = "^$") -> torch.nn.Module:
    """The norms that match `offset_norms` multiply by 1 + w. Gates are near 1, as in a trained model."""
    for name, weight in randomise(transformer).named_parameters():
        if re.search("modulation|mod_proj.weight", name):
            weight.mul_(2)
        if "scale_shift_table" in name:
            weight.normal_(std=0.4)
        if weight.ndim == 1 and re.search(offset_norms, name):
            weight.sub_(1)
    return transformer.bfloat16()


def write_transformer(model: Path, transformer: torch.nn.Module) -> None:
    """Also writes its adapters."""
    name = model.name.removeprefix("random-")
    transformer.save_pretrained(model / "transformer")
    write_lora(f"{name}-rank4", transformer, rank=4, alpha=4)
    write_lora(f"{name}-dora-rank4", transformer, rank=4, alpha=4, dora=True)


def write_index(model: Path, pipeline: str, **entries: object) -> None:
    scheduler = ["diffusers", "FlowMatchEulerDiscreteScheduler"]
    index = {"_class_name": pipeline, "_diffusers_version": diffusers_version, "scheduler": scheduler}
    write_json(model / "model_index.json", index | entries)


def write_krea2(tokens: int) -> None:
    config = encoder_config(tokens, layers=36, head_size=8, tied=True)
    randomise(Qwen3VLModel(config)).bfloat16().save_pretrained(KREA2 / "text_encoder")
    vae = AutoencoderKLQwenImage(base_dim=4, dim_mult=[1, 2, 2, 2], num_res_blocks=1, **latent_statistics(16))
    write_vae(KREA2, vae)
    transformer = Krea2Transformer2DModel(
        num_layers=2,
        attention_head_dim=16,
        num_attention_heads=4,
        num_key_value_heads=2,
        intermediate_size=64,
        text_hidden_dim=STATE_WIDTH,
        text_num_attention_heads=2,
        text_num_key_value_heads=2,
        text_intermediate_size=32,
        num_layerwise_text_blocks=1,
        num_refiner_text_blocks=1,
        axes_dims_rope=(4, 6, 6),
    )
    write_transformer(KREA2, randomise_transformer(transformer, offset_norms="norm"))
    scheduler = FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, max_image_seq_len=6400)
    scheduler.save_pretrained(KREA2 / "scheduler")
    write_index(
        KREA2,
        "Krea2Pipeline",
        text_encoder=["transformers", "Qwen3VLModel"],
        text_encoder_select_layers=list(range(2, 36, 3)),
        tokenizer=["transformers", "Qwen2Tokenizer"],
        transformer=["diffusers", "Krea2Transformer2DModel"],
        vae=["diffusers", "AutoencoderKLQwenImage"],
        is_distilled=False,
        patch_size=2,
    )
    for part in ("scheduler", "text_encoder", "tokenizer", "transformer", "vae"):
        link(KREA2_TURBO / part, f"{KREA2.name}/{part}")
    copy_json(KREA2 / "model_index.json", KREA2_TURBO / "model_index.json", is_distilled=True)


def write_modular_index(model: Path, hub_id: str, stem: str) -> None:
    def component(library: str, name: str, subfolder: str) -> list[Any]:
        place = {"pretrained_model_name_or_path": hub_id, "revision": None, "subfolder": subfolder}
        return [library, name, place | {"type_hint": [library, name], "variant": None}]

    index = {
        "_blocks_class_name": f"{stem}AutoBlocks",
        "_class_name": f"{stem}ModularPipeline",
        "text_encoder": component("transformers", "Qwen3VLForConditionalGeneration", "text_encoder"),
        "tokenizer": component("transformers", "Qwen3VLProcessor", "text_encoder"),
        "transformer": component("diffusers", "Flux3Transformer2DModel", "transformer"),
        "vae": component("diffusers", "AutoencoderKLFlux2", "vae"),
    }
    write_json(model / "modular_model_index.json", index)


def make_flux3_transformer(*, flow_map: bool) -> torch.nn.Module:
    transformer = Flux3Transformer2DModel(
        num_layers=1,
        num_single_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=8 * STATE_WIDTH,
        axes_dims_rope=(4, 4, 4, 4),
        flow_map=flow_map,
    )
    return randomise_transformer(transformer)


def write_flux3_distilled() -> None:
    """Its first shard is the base's file, and the second has the embedding of the next sigma."""
    folder = FLUX3_DISTILLED / "transformer"
    shards = [f"diffusion_pytorch_model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    link(folder / shards[0], f"{FLUX3.name}/transformer/{WEIGHTS}")
    shared = load_file(folder / shards[0])
    weights = make_flux3_transformer(flow_map=True).state_dict()
    save_file({k: v for k, v in weights.items() if k not in shared}, folder / shards[1], {"format": "pt"})
    index = {
        "metadata": {"total_size": sum(weight.nbytes for weight in weights.values())},
        "weight_map": {name: shards[name not in shared] for name in sorted(weights)},
    }
    write_json(folder / f"{WEIGHTS}.index.json", index)
    copy_json(FLUX3 / "transformer/config.json", folder / "config.json", flow_map=True)
    for part in ("text_encoder", "vae"):
        link(FLUX3_DISTILLED / part, f"{FLUX3.name}/{part}")
    write_modular_index(FLUX3_DISTILLED, "black-forest-labs/flux-3-image-klein", "Flux3Distilled")


def write_flux3() -> None:
    encoder = FLUX3 / "text_encoder"
    link(encoder / "model.safetensors", f"{KREA2.name}/text_encoder/model.safetensors")
    architectures = ["Qwen3VLForConditionalGeneration"]
    copy_json(KREA2 / "text_encoder/config.json", encoder / "config.json", architectures=architectures)
    for name in TOKENIZER_FILES:
        link(encoder / name, f"{KREA2.name}/tokenizer/{name}")
    link(FLUX3 / "vae", "random-klein/vae")
    write_transformer(FLUX3, make_flux3_transformer(flow_map=False))
    write_modular_index(FLUX3, "black-forest-labs/flux-3-image-klein-base", "Flux3")
    write_flux3_distilled()


def write_qwen_image_encoder(tokens: int) -> None:
    """Its config gives RoPE as transformers 4 did, like the published one."""
    config = encoder_config(tokens, layers=2, head_size=16, tied=False)
    randomise(Qwen3VLForConditionalGeneration(config)).bfloat16().save_pretrained(QWEN_IMAGE / "text_encoder")
    path = QWEN_IMAGE / "text_encoder/config.json"
    settings = json.loads(path.read_text(encoding="utf-8"))
    text = settings["text_config"]
    text["rope_scaling"] = text.pop("rope_parameters")
    text["rope_theta"] = text["rope_scaling"].pop("rope_theta")
    write_json(path, settings)


def write_qwen_image(tokens: int) -> None:
    write_qwen_image_encoder(tokens)
    link(QWEN_IMAGE / "processor", f"{KREA2.name}/tokenizer")
    # These widths give each kind of shortcut that the real ones do.
    vae = AutoencoderKLQwenImage21(
        base_dim=4, decoder_base_dim=5, dim_mult=[1, 1, 2, 4, 4], num_res_blocks=1, **latent_statistics(64)
    )
    write_vae(QWEN_IMAGE, vae)
    transformer = QwenImage21Transformer2DModel(
        num_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        context_in_dim=STATE_WIDTH,
        axes_dims_rope=(4, 6, 6),
    )
    write_transformer(QWEN_IMAGE, randomise_transformer(transformer, offset_norms="text_norm"))
    scheduler = FlowMatchEulerDiscreteScheduler(
        use_dynamic_shifting=True, max_shift=0.9, max_image_seq_len=8192, shift_terminal=0.02
    )
    scheduler.save_pretrained(QWEN_IMAGE / "scheduler")
    write_index(
        QWEN_IMAGE,
        "QwenImage21Pipeline",
        processor=["transformers", "Qwen3VLProcessor"],
        text_encoder=["transformers", "Qwen3VLForConditionalGeneration"],
        transformer=["diffusers", "QwenImage21Transformer2DModel"],
        vae=["diffusers", "AutoencoderKLQwenImage21"],
    )


def write_flux3_text_adapters() -> None:
    """Without the references' blocks, as a run that has no references writes them."""
    transformer = Flux3Transformer2DModel.from_pretrained(FLUX3 / "transformer")
    del transformer.mode_blocks["image_cond"]
    write_lora("flux3-text-rank2", transformer, rank=2, alpha=2)
    write_lora("flux3-dora-rank4", transformer, rank=4, alpha=4, dora=True)


def main() -> None:
    for folder in (KREA2, KREA2_TURBO, FLUX3, FLUX3_DISTILLED, QWEN_IMAGE):
        shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    tokens = write_tokenizer(KREA2 / "tokenizer")
    write_krea2(tokens)
    write_flux3()
    write_qwen_image(tokens)
    write_flux3_text_adapters()


if __name__ == "__main__":
    main()
