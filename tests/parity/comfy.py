"""Applies an adapter with ComfyUI's own loader, from the checkout that $COMFYUI names."""

import functools
import importlib
import os
import sys
from types import ModuleType, SimpleNamespace

import torch
from diffusers import ModelMixin

from tests.parity import converters
from tests.parity.families import Tensors

CHECKOUT = os.environ.get("COMFYUI")


@functools.cache
def empty_class(name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return type(name, (SimpleNamespace,), {})


@functools.cache
def import_loader() -> ModuleType:
    """The loader only asks its models for their class and keys, so the rest of ComfyUI is not imported."""
    sys.path.append(CHECKOUT)
    comfy = importlib.import_module("comfy")
    for name in ("comfy.model_base", "comfy.model_management", "einops"):
        module = sys.modules[name] = ModuleType(name)
        module.__getattr__ = empty_class
        setattr(comfy, name.removeprefix("comfy."), module)
    comfy.model_management.cast_to_device = lambda tensor, _, dtype: tensor.to(dtype)
    return importlib.import_module("comfy.lora")


def patch(kind: str, sizes: dict[str, int], original: Tensors, adapter: Tensors) -> tuple[Tensors, set[str]]:
    """A single file's weights once ComfyUI has added an adapter, and the keys that it does not map."""
    loader, weights = import_loader(), converters.prefixed("diffusion_model.", original)
    stand_in = empty_class(kind)(state_dict=lambda: weights, model_config=SimpleNamespace(unet_config=sizes))
    patches = loader.load_lora(adapter, loader.model_lora_keys_unet(stand_in, {}), log_missing=False)
    for target, found in patches.items():
        name, rows, function = (*((target,) if isinstance(target, str) else target), None, None)[:3]
        change = (1.0, found, 1.0, rows, function)
        weights[name] = loader.calculate_weight([change], weights[name], name, torch.float32)
    unused = set(adapter).difference(*(found.loaded_keys for found in patches.values()))
    return {key.split(".", 1)[1]: value for key, value in weights.items()}, unused


def apply(model: ModelMixin, adapter: Tensors) -> Tensors:
    """The model's weights, under diffusers' names, once ComfyUI has added an adapter to its single file."""
    sizes = {"depth": model.config.num_layers, "hidden_size": model.inner_dim}
    sizes["depth_single_blocks"] = model.config.get("num_single_layers", 0)
    kind = "Flux" if converters.is_flux(model) else "SD3"
    weights, unused = patch(kind, sizes, converters.to_original(model), adapter)
    assert not unused, f"ComfyUI does not map {unused}"
    return converters.to_diffusers(model, weights)
