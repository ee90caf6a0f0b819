"""Adds NVFP4 weights to forms/, and what comfy-kitchen's eager dequantizer makes of them.

It needs `pip install --no-deps comfy-kitchen==0.2.44`, which `make venv` leaves out for its size.
"""

import torch
from comfy_kitchen.backends.eager.quantization import dequantize_nvfp4, quantize_nvfp4
from diffusers.loaders.single_file_utils import convert_flux2_transformer_checkpoint_to_diffusers as convert
from safetensors.torch import load_file

from tests.data.make_forms import DATA, save
from tests.data.make_qwen3_forms import KLEIN_NAMES, WEIGHTS, to_original, write_digest
from tests.parity.families import Tensors

# Fused, with swapped halves, and one whose shape gives part of the config.
KLEIN_LAYERS = ("double_blocks.0.img_attn.qkv", "final_layer.adaLN_modulation.1", "txt_in")


def to_nvfp4(layer: str, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    """The layer's tensors as ComfyUI saves them, and what they mean."""
    scale = weight.abs().max() / (448 * 6)
    codes, block_scales = quantize_nvfp4(weight, scale)
    stored = {
        f"{layer}.weight": codes,
        f"{layer}.weight_scale": block_scales,
        f"{layer}.weight_scale_2": scale,
        f"{layer}.input_scale": torch.tensor(3.0),
        f"{layer}.comfy_quant": torch.tensor(list(b'{"format": "nvfp4"}'), dtype=torch.uint8),
    }
    return stored, dequantize_nvfp4(codes, scale, block_scales, torch.float32)


def main() -> None:
    # Two tiles of scales each way, the last ones padded.
    torch.manual_seed(0)
    stored, meant = to_nvfp4("a", torch.randn(144, 80) * torch.randn(144, 5).exp().repeat_interleave(16, 1))
    save("nvfp4", stored | {"meant": meant})

    original = to_original(load_file(DATA / "random-klein/transformer" / WEIGHTS), KLEIN_NAMES, convert)
    stored, meant = {}, {name: tensor.float() for name, tensor in original.items()}
    for layer in KLEIN_LAYERS:
        tensors, meant[f"{layer}.weight"] = to_nvfp4(layer, meant[f"{layer}.weight"])
        stored |= tensors
    save("klein_nvfp4", stored)
    write_digest("klein_nvfp4", dict(sorted(convert(meant).items())))


if __name__ == "__main__":
    main()
