"""Writes adapters/: adapters as PEFT, diffusers and OneTrainer save them, each with what it should give."""

import shutil
from pathlib import Path

import torch
from diffusers import FluxTransformer2DModel, SD3Transformer2DModel
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import save_file

DATA = Path(__file__).parent
OUT = DATA / "adapters"
LAYERS = ["attn.to_q", "attn.to_v", "proj_out", "x_embedder", "norm_out.linear", "text_embedder.linear_1"]
PATTERNS = {
    "rank_pattern": {r"^transformer_blocks\.1\..*to_[qv]": 2},
    "alpha_pattern": {r"^proj_out": 1, r"single_.*\.0\.attn\.to_(q|k)": 2, "to_q": 6, "o_v": 100},
}


def flux() -> FluxTransformer2DModel:
    return FluxTransformer2DModel.from_pretrained(DATA / "random-dev/transformer").float()


def config(**settings: object) -> LoraConfig:
    return LoraConfig(r=4, lora_alpha=16, target_modules=LAYERS, init_lora_weights=False, **settings)


def save_folded(model: torch.nn.Module, name: str) -> None:
    """The adapter with the scale that PEFT gives each layer multiplied into its B."""
    tensors = {}
    for module, layer in model.named_modules():
        if isinstance(layer, LoraLayer):
            tensors[f"transformer.{module}.lora_A.weight"] = layer.lora_A["default"].weight.data
            tensors[f"transformer.{module}.lora_B.weight"] = (
                layer.lora_B["default"].weight.data * layer.scaling["default"]
            )
    save_file(tensors, OUT / f"{name}-folded.safetensors")


def write_peft() -> None:
    wrapped = get_peft_model(flux(), config(**PATTERNS))
    wrapped.peft_config["default"].base_model_name_or_path = "random-dev"
    wrapped.save_pretrained(OUT / "peft", save_embedding_layers=False)  # else it asks the hub
    (OUT / "peft/README.md").unlink()
    save_folded(wrapped.base_model.model, "peft")

    model = flux()
    model.add_adapter(config(use_rslora=True))
    model.save_lora_adapter(OUT / "model")
    save_folded(model, "model")


def write_column_dora() -> None:
    """Under Stability's names: a fused layer, one whose halves are swapped, and the convolution."""
    weights = SD3Transformer2DModel.from_pretrained(DATA / "random-sd3/transformer").float().state_dict()
    layers = {
        "joint_blocks_0_x_block_attn_qkv": [f"transformer_blocks.0.attn.to_{part}" for part in "qkv"],
        "final_layer_adaLN_modulation_1": ["norm_out.linear"],
        "x_embedder_proj": ["pos_embed.proj"],
    }
    adapter, merged, halved = {}, {}, {}
    for name, modules in layers.items():
        weight = torch.cat([weights[f"{module}.weight"] for module in modules])
        turn = len(weight) // 2 if "adaLN" in name else 0
        ones = [1] * (weight.dim() - 2)
        down, up = torch.randn(4, *weight.shape[1:]) / 8, torch.randn(len(weight), 4, *ones) / 8
        others = [axis for axis in range(weight.dim()) if axis != 1]
        scale = torch.linalg.vector_norm(weight, dim=others, keepdim=True)
        scale *= torch.rand_like(scale) + 0.5
        adapted = weight + (up.flatten(1) @ down.flatten(1)).view_as(weight) * 2 / 4
        result = scale * adapted / torch.linalg.vector_norm(adapted, dim=others, keepdim=True)
        parts = {"lora_down.weight": down, "lora_up.weight": up.roll(turn, 0), "dora_scale": scale}
        adapter |= {f"lora_unet_{name}.{key}": value for key, value in parts.items()}
        adapter[f"lora_unet_{name}.alpha"] = torch.tensor(2.0)
        for module, part in zip(modules, result.chunk(len(modules)), strict=True):
            merged[f"{module}.weight"] = part.clone()
        halved = {f"{modules[0]}.weight": ((weight + result) / 2).contiguous()} if ones else halved
    save_file(adapter, OUT / "column-dora.safetensors")
    save_file(merged, OUT / "column-dora-merged.safetensors")
    save_file(halved, OUT / "column-dora-halved.safetensors")


def write_convolution() -> None:
    model = SD3Transformer2DModel.from_pretrained(DATA / "random-sd3/transformer").float()
    model.add_adapter(
        LoraConfig(r=2, lora_alpha=4, target_modules=["pos_embed.proj"], init_lora_weights=False)
    )
    model.save_lora_adapter(OUT, weight_name="patches.safetensors")
    model.fuse_lora()
    weight = model.pos_embed.proj.base_layer.weight.data
    save_file({"pos_embed.proj.weight": weight}, OUT / "patches-merged.safetensors")


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    torch.manual_seed(0)
    write_peft()
    write_column_dora()
    write_convolution()
