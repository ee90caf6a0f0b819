"""A LoKr file on a diffusers transformer, by LyCORIS's own modules."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import torch
from diffusers.loaders import Flux3LoraLoaderMixin
from lycoris.modules.lokr import LokrModule
from safetensors.torch import load_file

from tests.parity.families import Tensors

MODULE = "lycoris"  # an adapted layer's attribute
# FLUX.1's fused layers, which LyCORIS adapts whole under kohya and ai-toolkit.
FUSED = {
    "double_blocks.0.img_attn.qkv": [f"transformer_blocks.0.attn.to_{part}" for part in "qkv"],
    "single_blocks.0.linear1": [
        *(f"single_transformer_blocks.0.attn.to_{part}" for part in "qkv"),
        "single_transformer_blocks.0.proj_mlp",
    ],
}


def is_lokr(path: Path) -> bool:
    return any(".lokr_" in key for key in load_file(path))


def layer_name(transformer: torch.nn.Module, stored: str) -> str:
    for name in [*dict(transformer.named_modules()), *FUSED]:
        flat = name.replace(".", "_")
        if stored in {f"lycoris_{flat}", f"lora_unet_{flat}", f"diffusion_model.{name}"}:
            return name
    as_lora = {f"{stored}.lora_{side}.weight": torch.zeros(1, 1) for side in "AB"}
    return next(iter(Flux3LoraLoaderMixin.lora_state_dict(as_lora))).split(".", 1)[1].rpartition(".lora_")[0]


def read_layers(transformer: torch.nn.Module, path: Path) -> dict[str, Tensors]:
    layers: dict[str, Tensors] = {}
    for key, tensor in load_file(path).items():
        stored, _, part = key.rpartition(".")
        layers.setdefault(layer_name(transformer, stored), {})[part] = tensor.float()
    return layers


class Rows:
    """A forward hook that adds some rows of a fused layer's change."""

    def __init__(self, module: LokrModule, first: int) -> None:
        self.module, self.first = module, first

    def __call__(self, layer: torch.nn.Linear, inputs: tuple, output: torch.Tensor) -> torch.Tensor:
        change = self.module.get_weight(self.module.shape)[self.first : self.first + layer.out_features]
        return output + torch.nn.functional.linear(inputs[0], change)


@torch.no_grad()
def make_module(layer: torch.nn.Linear, parts: Tensors, alpha: float | None) -> LokrModule:
    """With the file's strength, whatever alpha it is trained with."""
    if "lokr_w2" not in parts:
        rank = len(parts["lokr_w2_b"])
        parts["lokr_w2_a"] *= parts.get("alpha", rank) / (alpha or rank)
        parts["alpha"] = torch.tensor(alpha or rank)
    parts.setdefault("alpha", torch.tensor(1))
    return LokrModule.make_module_from_state_dict("", layer, *map(parts.get, LokrModule.weight_list))


def add_lokr(transformer: torch.nn.Module, path: Path, alpha: float | None = None) -> None:
    transformer.requires_grad_(requires_grad=False)
    for name, parts in read_layers(transformer, path).items():
        layers = [transformer.get_submodule(part) for part in FUSED.get(name, [name])]
        if name not in FUSED:
            layers[0].add_module(MODULE, make_module(layers[0], parts, alpha))
            getattr(layers[0], MODULE).apply_to()
            continue
        outputs = [layer.out_features for layer in layers]
        module = make_module(torch.nn.Linear(layers[0].in_features, sum(outputs)), parts, alpha)
        transformer.add_module(f"{name.replace('.', '/')}/{MODULE}", module)
        for i, layer in enumerate(layers):
            layer.register_forward_hook(Rows(module, sum(outputs[:i])))


def trained_name(parameter: str) -> str:
    return "transformer." + parameter.replace("/", ".").replace(f".{MODULE}.", ".")


@contextlib.contextmanager
def using_lokr(pipeline: object, path: Path) -> Iterator[None]:
    base = pipeline.transformer
    pipeline.transformer = type(base).from_config(base.config).eval()
    pipeline.transformer.load_state_dict(base.state_dict())
    add_lokr(pipeline.transformer, path)
    try:
        yield
    finally:
        pipeline.transformer = base
