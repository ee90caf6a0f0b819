"""The newer families' adapter files in diffusers' loader and ComfyUI's, by the weights that they give."""

import copy
import re
import shutil
import subprocess
import unittest
from collections.abc import Iterator
from pathlib import Path

import diffusers
import torch
from diffusers.loaders import single_file_utils
from safetensors.torch import load_file

from tests.parity import comfy
from tests.parity.families import Tensors
from tests.parity.test_forms import BIN, LIMIT, WORK, family_of, folder_of, fresh, saved, tool

# For each model: ComfyUI's class for it, if that is checked, and diffusers' converter of its single file.
MODELS = {
    "klein": ("Flux", single_file_utils.convert_flux2_transformer_checkpoint_to_diffusers),
    "z-image": ("Lumina2", single_file_utils.convert_z_image_transformer_checkpoint_to_diffusers),
    "krea2": (None, single_file_utils.convert_krea2_transformer_checkpoint_to_diffusers),
    "flux3": (None, single_file_utils.convert_flux3_transformer_checkpoint_to_diffusers),
    "qwen-image-2.1": (None, single_file_utils.convert_qwen_image21_transformer_checkpoint_to_diffusers),
}


def setUpModule() -> None:
    WORK.mkdir(exist_ok=True)
    torch.manual_seed(0)
    diffusers.logging.set_verbosity(diffusers.logging.CRITICAL)


def tearDownModule() -> None:
    shutil.rmtree(WORK)


def weights_of(name: str) -> Tensors:
    return family_of(name).pipeline.transformer.state_dict()


def matrices(weights: Tensors, in_blocks: bool = True) -> Tensors:
    return {
        key.removesuffix(".weight"): weight
        for key, weight in weights.items()
        if key.endswith(".weight")
        and weight.ndim == 2
        and bool(re.search(r"(blocks(\.\w+)?|layers|refiner)\.\d", key)) == in_blocks
    }


def draw(layers: Tensors, prefix: str = "transformer.") -> Path:
    """With mixed ranks. After kohya's prefix, the keys are spelled as kohya's, and have an alpha."""
    is_kohya, adapter = prefix == "lora_unet_", {}
    for index, (layer, weight) in enumerate(layers.items()):
        key, rank = prefix + (layer.replace(".", "_") if is_kohya else layer), 2 + index % 3
        down, up = ("lora_down", "lora_up") if is_kohya else ("lora_A", "lora_B")
        adapter[f"{key}.{down}.weight"] = torch.randn(rank, weight.shape[1]) / 10
        adapter[f"{key}.{up}.weight"] = torch.randn(weight.shape[0], rank) / 10
        if is_kohya:
            adapter[f"{key}.alpha"] = torch.tensor(1.0)
    return saved(adapter)


def merge(name: str, adapter: Path, *flags: object) -> Path:
    path = fresh("merged.safetensors")
    tool("dit-lora", "merge", "--model", folder_of(name), "--save-precision", "fp32", adapter, path, *flags)
    return path


def single_file(name: str) -> Tensors:
    return load_file(merge(name, draw(matrices(weights_of(name))), "--lora-scale", 0))


def by_diffusers(name: str, adapter: Path) -> Tensors:
    pipeline = family_of(name).pipeline
    pipeline = copy.copy(pipeline)
    pipeline.__dict__["transformer"] = copy.deepcopy(pipeline.transformer)
    try:
        pipeline.load_lora_weights(adapter.parent, weight_name=adapter.name)
    except ValueError:  # none of the file's layers is in the model
        return weights_of(name)
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()
    return pipeline.transformer.state_dict()


def by_comfy(name: str, adapter: Path) -> Tensors:
    kind, convert = MODELS[name]
    width = min(next(weight.shape for key, weight in weights_of(name).items() if key.endswith("to_q.weight")))
    sizes = dict.fromkeys(("hidden_size", "dim"), width)
    sizes |= dict.fromkeys(("depth", "depth_single_blocks", "n_layers", "n_refiner_layers"), 2)
    weights, _ = comfy.patch(kind, sizes, single_file(name), load_file(adapter))
    return convert(weights)


def agrees(name: str, found: Tensors, adapter: Path) -> bool:
    """Whether these weights differ from the base's as dit's merge of the adapter does."""
    base, wanted = weights_of(name), MODELS[name][1](load_file(merge(name, adapter)))
    return all((found[key] - wanted[key]).norm() <= LIMIT * (wanted[key] - base[key]).norm() for key in base)


def written(name: str) -> Iterator[tuple[str, Path, str]]:
    """Adapters in each layout, with dit's warnings about them."""
    blocks, outer = (matrices(weights_of(name), in_blocks) for in_blocks in (True, False))
    cases = {"blocks": blocks, "to_k": {key: value for key, value in blocks.items() if key.endswith("to_k")}}
    for case, layers in (cases | {key: {key: value} for key, value in outer.items()}).items():
        for layout in ("diffusers", "kohya"):
            path = fresh("converted.safetensors")
            command = [BIN / "dit-lora", "convert", "--model", folder_of(name), "--to", layout]
            done = subprocess.run([*command, draw(layers), path], capture_output=True, text=True, check=True)
            yield f"{case} in {layout}", path, done.stderr


class AdapterLayouts(unittest.TestCase):
    def test_other_trainers_keys_are_read_as_diffusers_reads_them(self) -> None:
        for name in MODELS:
            own, original = matrices(weights_of(name)), matrices(single_file(name))
            forms = [(own, "diffusion_model."), (original, "lora_unet_")]
            native = [(original, "diffusion_model."), (original, "base_model.model.")]
            for layers, prefix in {
                "klein": forms + native,
                "z-image": [*forms, (own, "lora_unet_")],
                "krea2": native,
                "flux3": native[:1],
                "qwen-image-2.1": forms[:1],
            }[name]:
                with self.subTest(name, key=prefix + min(layers)):
                    adapter = draw(layers, prefix)
                    assert agrees(name, by_diffusers(name, adapter), adapter)

    def test_diffusers_loads_each_layer_unless_dit_warns(self) -> None:
        for name in MODELS:
            for case, path, warnings in written(name):
                # diffusers cannot split its fused layer, so dit warns of that layout as a whole.
                if name == "qwen-image-2.1" and case.endswith("kohya") and case != "blocks in kohya":
                    continue
                with self.subTest(case, model=name):
                    assert agrees(name, by_diffusers(name, path), path) != ("diffusers does not" in warnings)

    @unittest.skipUnless(comfy.CHECKOUT, "COMFYUI names no checkout")
    def test_comfyui_loads_each_layer_unless_dit_warns(self) -> None:
        for name in (name for name, (kind, _) in MODELS.items() if kind):
            for case, path, warnings in written(name):
                with self.subTest(case, model=name):
                    assert agrees(name, by_comfy(name, path), path) != ("ComfyUI does not" in warnings)
