"""Writes lokrs/: LoKrs as LyCORIS and PEFT save them, each with the weights that it should merge to."""

import json
import shutil
from pathlib import Path

import torch
from diffusers import FluxTransformer2DModel, SD3Transformer2DModel
from lycoris.modules.lokr import LokrModule
from peft import LoKrConfig, get_peft_model
from safetensors.torch import save_file

from tests.parity.lokr import FUSED
from tests.parity.peer import fold

DATA = Path(__file__).parent
OUT = DATA / "lokrs"
BLOCK, SINGLE = "transformer_blocks.0", "single_transformer_blocks.0"


def flux() -> FluxTransformer2DModel:
    return FluxTransformer2DModel.from_pretrained(DATA / "random-dev/transformer").float()


def save_merged(name: str, weights: dict[str, torch.Tensor]) -> None:
    shapes = {key: json.dumps(weight.shape) for key, weight in weights.items()}
    save_file(
        {key: fold(weight) for key, weight in weights.items()}, OUT / f"{name}-merged.safetensors", shapes
    )


@torch.no_grad()
def write(name: str, model: torch.nn.Module, layers: dict[str, tuple[list[str], dict]]) -> None:
    """`layers` gives each key's prefix the model's layers that it joins, and LyCORIS's settings."""
    adapter, merged = {}, {}
    for prefix, (modules, settings) in layers.items():
        parts = [model.get_submodule(module) for module in modules]
        weight = torch.cat([part.weight for part in parts])
        layer = parts[0] if len(parts) == 1 else torch.nn.Linear(weight.shape[1], len(weight))
        lokr = LokrModule(prefix, layer, **settings)
        for parameter in lokr.parameters():
            parameter.normal_(std=0.25)
        adapter |= {f"{prefix}.{key}": value for key, value in lokr.state_dict().items()}
        # The single file has the final modulation's halves the other way round.
        change = lokr.get_weight(lokr.shape).roll(len(weight) // 2 if "adaLN" in prefix else 0, 0)
        pieces = (weight + change).split([len(part.weight) for part in parts])
        merged |= {f"{module}.weight": piece for module, piece in zip(modules, pieces, strict=True)}
    save_file(adapter, OUT / f"{name}.safetensors")
    save_merged(name, merged)


def named(layers: dict[str, dict]) -> dict[str, tuple[list[str], dict]]:
    return {f"lycoris_{name.replace('.', '_')}": ([name], settings) for name, settings in layers.items()}


def write_peft() -> None:
    """Unlike LyCORIS, it scales a whole w2 too."""
    layers = [f"{BLOCK}.attn.to_q", f"{BLOCK}.ff.net.2"]
    config = LoKrConfig(r=4, alpha=2, decompose_factor=4, target_modules=layers, init_weights=False)
    wrapped = get_peft_model(flux(), config)
    wrapped.peft_config["default"].base_model_name_or_path = "random-dev"
    wrapped.save_pretrained(OUT / "peft", save_embedding_layers=False)  # else it asks the hub
    (OUT / "peft/README.md").unlink()
    weights = wrapped.merge_and_unload().state_dict()
    save_merged("peft", {f"{name}.weight": weights[f"{name}.weight"] for name in layers})


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    low, whole = {"lora_dim": 2, "alpha": 3, "factor": 4}, {"factor": 8, "full_matrix": True}
    ordinary = {f"{BLOCK}.attn.to_{part}": low for part in ("q", "k", "v", "out.0")}
    ordinary |= {f"{BLOCK}.ff.net.0.proj": whole, f"{BLOCK}.norm1.linear": low | {"factor": 3}}
    ordinary |= {f"{SINGLE}.attn.to_k": whole, f"{SINGLE}.proj_out": low | {"factor": -1}}
    write("dev", flux(), named(ordinary))
    fused = {
        f"lora_unet_{name.replace('.', '_')}": (parts, settings)
        for (name, parts), settings in zip(FUSED.items(), (low, whole), strict=True)
    }
    write("fused", flux(), fused)
    both = named({f"{BLOCK}.attn.to_q": {"lora_dim": 1, "alpha": 2, "decompose_both": True}})
    both["diffusion_model.final_layer.adaLN_modulation.1"] = (["norm_out.linear"], low)
    write("both", flux(), both)
    sd3 = SD3Transformer2DModel.from_pretrained(DATA / "random-sd3/transformer").float()
    write("patches", sd3, named({"pos_embed.proj": whole | {"factor": 2}}))
    write_peft()


if __name__ == "__main__":
    main()
