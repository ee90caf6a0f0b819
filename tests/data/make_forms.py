"""Writes forms/: the random models as other programs keep them. README.md describes each file."""

import hashlib
import shutil
from pathlib import Path

import torch
from diffusers import AutoencoderKL, FluxTransformer2DModel, SD3Transformer2DModel
from diffusers.loaders import lora_conversion_utils
from safetensors.torch import load_file, save_file

from tests.parity import converters
from tests.parity.families import Tensors

DATA = Path(__file__).parent
FORMS = DATA / "forms"


def save(name: str, tensors: Tensors) -> None:
    save_file({key: tensor.clone() for key, tensor in tensors.items()}, FORMS / f"{name}.safetensors")


def load(kind: type, folder: str) -> torch.nn.Module:
    return kind.from_pretrained(DATA / folder, dtype=torch.bfloat16).bfloat16()


def write_flux() -> None:
    model = load(FluxTransformer2DModel, "random-schnell/transformer")
    original = converters.to_original(model)
    save("flux1-schnell", original)
    save("ae", converters.vae_to_original(load(AutoencoderKL, "random-dev/vae")))
    adapters = {"kohya": converters.draw_kohya(original, 8, 2)[0], "xlabs": converters.draw_xlabs(model, 4)}
    for layout, adapter in adapters.items():
        save(f"schnell-{layout}", adapter)
        convert = getattr(lora_conversion_utils, f"_convert_{layout}_flux_lora_to_diffusers")
        save(f"schnell-{layout}-converted", converters.at_width(convert, model.inner_dim)(adapter))


def write_sd3() -> None:
    medium = load(SD3Transformer2DModel, "random-sd35-medium/transformer")
    save("sd3.5_medium", converters.prefixed(converters.STABILITY_PREFIX, converters.to_original(medium)))

    model = load(SD3Transformer2DModel, "random-sd3/transformer")
    stored, meant = converters.to_fp8(converters.to_original(model), torch.float8_e4m3fn, "scale_weight")
    save("sd3_fp8_scaled", converters.prefixed(converters.STABILITY_PREFIX, stored))
    weights = sorted(converters.to_diffusers(model, meant).items())
    digest = hashlib.sha256(b"".join(tensor.numpy().tobytes() for _, tensor in weights))
    (FORMS / "sd3_fp8_scaled.sha256").write_text(digest.hexdigest() + "\n", encoding="utf-8")


def write_forms() -> None:
    shutil.rmtree(FORMS, ignore_errors=True)
    FORMS.mkdir()
    torch.manual_seed(0)
    write_flux()
    write_sd3()
    t5 = load_file(DATA / "random-dev/text_encoder_2/model.safetensors")
    stored, meant = converters.to_fp8(t5, torch.float8_e4m3fn)
    save("t5xxl_fp8", stored)
    save("t5xxl_rounded", {name: tensor.bfloat16() for name, tensor in meant.items()})
