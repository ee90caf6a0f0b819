"""Adds to forms/ the random klein and Z-Image as their publishers and ComfyUI keep them."""

import hashlib
import json
import re
from collections.abc import Callable

import torch
from diffusers.loaders import single_file_utils
from safetensors.torch import load_file

from tests.data.make_forms import DATA, FORMS, save
from tests.parity import converters
from tests.parity.families import Tensors

WEIGHTS = "diffusion_pytorch_model.safetensors"

# From diffusers' names, in order. The rows of tensors that come to share a name are joined.
KLEIN_NAMES = (
    (r"^single_transformer_blocks\.(\d+)\.attn\.to_qkv_mlp_proj", r"single_blocks.\1.linear1"),
    (r"^single_transformer_blocks\.(\d+)\.attn\.to_out", r"single_blocks.\1.linear2"),
    (r"^single_transformer_blocks\.(\d+)\.attn", r"single_blocks.\1"),
    (r"^transformer_blocks", "double_blocks"),
    (r"attn\.add_[qkv]_proj", "txt_attn.qkv"),
    (r"attn\.to_add_out", "txt_attn.proj"),
    (r"attn\.norm_added_", "txt_attn.norm_"),
    (r"\.attn\.", ".img_attn."),
    (r"to_[qkv]\.", "qkv."),
    (r"to_out\.0", "proj"),
    (r"norm_q\.weight", "norm.query_norm.scale"),
    (r"norm_k\.weight", "norm.key_norm.scale"),
    (r"\.ff_context\.", ".txt_mlp."),
    (r"\.ff\.", ".img_mlp."),
    (r"linear_in", "0"),
    (r"linear_out", "2"),
    (r"(_stream_modulation\w*)\.linear", r"\1.lin"),
    (r"^x_embedder", "img_in"),
    (r"^context_embedder", "txt_in"),
    (r"^time_guidance_embed.*linear_1", "time_in.in_layer"),
    (r"^time_guidance_embed.*linear_2", "time_in.out_layer"),
    (r"^norm_out\.linear", "final_layer.adaLN_modulation.1"),
    (r"^proj_out", "final_layer.linear"),
)
Z_IMAGE_NAMES = (
    (r"^all_(\w+)\.2-1", r"\1"),
    (r"to_[qkv]\.", "qkv."),
    (r"to_out\.0", "out"),
    (r"norm_([qk])", r"\1_norm"),
)
Converter = Callable[[Tensors], Tensors]


def renamed(name: str, rules: tuple) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def to_original(state: Tensors, rules: tuple, convert: Converter) -> Tensors:
    """In the order of diffusers' names, where a fused tensor stands for its q."""
    original = {}
    for name, tensor in sorted(state.items()):
        if re.search(r"(to_|add_)[kv][._]", name):
            continue
        parts = dict.fromkeys(re.sub(r"(to_|add_)q([._])", rf"\g<1>{x}\2", name) for x in "qkv")
        rows = tensor.chunk(2)[::-1] if name.startswith("norm_out.") else [state[part] for part in parts]
        original[renamed(name, rules)] = torch.cat(rows)
    converters.assert_same(convert(dict(original)), state)
    return original


def write_digest(name: str, tensors: Tensors, heading: str = "") -> None:
    data = b"".join(tensor.contiguous().view(torch.uint8).numpy().tobytes() for tensor in tensors.values())
    digest = hashlib.sha256(heading.encode() + data).hexdigest()
    (FORMS / f"{name}.sha256").write_text(digest + "\n", encoding="utf-8")


def write_single_file_digest(model: str, original: Tensors) -> None:
    shapes = {name: list(tensor.shape) for name, tensor in original.items()}
    write_digest(model, original, json.dumps(shapes, sort_keys=True, separators=(",", ":")) + "\n")


def write_transformer_digest(model: str, rules: tuple, convert: Converter) -> Tensors:
    original = to_original(load_file(DATA / f"random-{model}/transformer" / WEIGHTS), rules, convert)
    write_single_file_digest(model, original)
    return original


def to_mixed_fp8(tensors: Tensors, has_exact_scales: bool) -> tuple[Tensors, Tensors]:
    """The matrices in both kinds of fp8, with comfy_quant, or as they are; and what they mean."""
    stored, meant = dict(tensors), {name: tensor.float() for name, tensor in tensors.items()}
    for i, name in enumerate(name for name, tensor in tensors.items() if tensor.ndim == 2):
        if i % 8 == 7:
            continue
        dtype, layer = torch.float8_e5m2 if i % 4 == 1 else torch.float8_e4m3fn, name.removesuffix(".weight")
        scale = meant[name].abs().max() / torch.finfo(dtype).max
        scale = scale.log2().ceil().exp2() if has_exact_scales else scale
        entry = json.dumps({"format": str(dtype).removeprefix("torch.")})
        stored[name] = (meant[name] / scale).to(dtype)
        stored[f"{layer}.weight_scale"] = scale
        stored[f"{layer}.input_scale"] = torch.tensor(3.0)
        stored[f"{layer}.comfy_quant"] = torch.tensor(list(entry.encode()), dtype=torch.uint8)
        meant[name] = stored[name].float() * scale
    return stored, meant


def write_vae_header() -> None:
    """Black Forest Labs' names and shapes, for the data of random-klein's VAE."""
    file = (DATA / "random-klein/vae" / WEIGHTS).read_bytes()
    header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
    header.pop("__metadata__", None)
    rules = (*converters.VAE_NAMES, (r"^quant", "encoder.quant"), (r"^post_quant", "decoder.post_quant"))
    for entry in header.values():
        entry["shape"] += [1, 1] * (len(entry["shape"]) == 2)
    original = {renamed(name, rules): entry for name, entry in header.items()}
    (FORMS / "flux2-ae.header").write_text(json.dumps(original, separators=(",", ":")), encoding="utf-8")


def main() -> None:
    convert = single_file_utils.convert_z_image_transformer_checkpoint_to_diffusers
    write_transformer_digest("z-image", Z_IMAGE_NAMES, convert)
    convert = single_file_utils.convert_flux2_transformer_checkpoint_to_diffusers
    stored, meant = to_mixed_fp8(write_transformer_digest("klein", KLEIN_NAMES, convert), False)
    save("klein_fp8", stored)
    write_digest("klein_fp8", dict(sorted(convert(meant).items())))

    encoder = load_file(DATA / "random-z-image/text_encoder/model.safetensors")
    stored, meant = to_mixed_fp8(converters.prefixed("model.", encoder), True)
    save("qwen3_fp8", stored)
    save("qwen3_rounded", {name: tensor.bfloat16() for name, tensor in meant.items()})
    write_vae_header()


if __name__ == "__main__":
    main()
