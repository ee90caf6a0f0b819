"""The publishers' tensor layouts, learnt from diffusers' converters, and adapters as others write them."""

import inspect
import re
import sys
from collections.abc import Callable

import torch
from diffusers import AutoencoderKL, FluxTransformer2DModel, ModelMixin
from diffusers.loaders import single_file_utils

from tests.parity.families import Tensors

STABILITY_PREFIX = "model.diffusion_model."
PROBE_WIDTH = 6
PROBE_ROWS = 7 * PROBE_WIDTH  # divides as every fused or swapped layer does
VAE_NAMES = (
    (r"down_blocks\.", "down."),
    (r"up_blocks\.(\d)", lambda found: f"up.{3 - int(found[1])}"),
    (r"mid_block\.resnets\.(\d)", lambda found: f"mid.block_{int(found[1]) + 1}"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"resnets", "block"),
    (r"samplers\.0", "sample"),
    (r"conv_shortcut", "nin_shortcut"),
    (r"conv_norm_out", "norm_out"),
    (r"group_norm", "norm"),
    (r"to_out\.0", "proj_out"),
    (r"\.to_", "."),
)
WAN_NAMES = (
    (r"\.norm1\.", ".residual.0."),
    (r"\.conv1\.", ".residual.2."),
    (r"\.norm2\.", ".residual.3."),
    (r"\.conv2\.", ".residual.6."),
    (r"conv_shortcut", "shortcut"),
    (r"down_blocks", "downsamples"),
    (r"up_blocks\.(\d)\.resnets\.(\d)", lambda found: f"upsamples.{4 * int(found[1]) + int(found[2])}"),
    (r"up_blocks\.(\d)\.upsamplers\.0", lambda found: f"upsamples.{4 * int(found[1]) + 3}"),
    (r"mid_block\.resnets\.(\d)", lambda found: f"middle.{2 * int(found[1])}"),
    (r"mid_block\.attentions\.0", "middle.1"),
    (r"norm_out", "head.0"),
    (r"conv_out", "head.2"),
    (r"conv_in|^quant_conv", "conv1"),
    (r"^post_quant_conv", "conv2"),
)


def at_width(function: Callable, width: int) -> Callable:
    """One of diffusers' FLUX converters, with another width in place of the one written into it."""
    sizes = {"3072": str(width), "12288": str(4 * width)}
    source = re.sub(r"\b(3072|12288)\b", lambda found: sizes[found[0]], inspect.getsource(function))
    scope = dict(vars(sys.modules[function.__module__]))
    exec(source, scope)
    return scope[function.__name__]


def assert_same(found: Tensors, wanted: Tensors) -> None:
    torch.testing.assert_close(dict(found), dict(wanted), rtol=0, atol=0)


def is_flux(model: ModelMixin) -> bool:
    return isinstance(model, FluxTransformer2DModel)


def converter(model: ModelMixin, width: int) -> Callable[[Tensors], Tensors]:
    if is_flux(model):
        return at_width(single_file_utils.convert_flux_transformer_checkpoint_to_diffusers, width)
    return single_file_utils.convert_sd3_transformer_checkpoint_to_diffusers


def to_diffusers(model: ModelMixin, original: Tensors) -> Tensors:
    """For a transformer with the model's config."""
    left = dict(original)
    converted = converter(model, model.inner_dim)(left)
    assert not left, f"diffusers has no use for {list(left)}"
    return converted


class Probe(dict):
    """A checkpoint that has whatever is asked of it, with a number for each row."""

    def __init__(self, hints: list[str]) -> None:
        super().__init__(dict.fromkeys(hints, torch.zeros(PROBE_WIDTH)))
        self.asked: list[str] = []

    def pop(self, name: str) -> torch.Tensor:
        self.asked.append(name)
        return torch.arange(PROBE_ROWS) + PROBE_ROWS * (len(self.asked) - 1)


def hints_of(model: ModelMixin) -> list[str]:
    """Keys from which a converter counts the blocks and tells the variant."""
    config = model.config
    if is_flux(model):
        blocks = [f"double_blocks.{i}." for i in range(config.num_layers)]
        blocks += [f"single_blocks.{i}." for i in range(config.num_single_layers)]
        return blocks + ["guidance"] * config.guidance_embeds
    blocks = [f"joint_blocks.{i}." for i in range(config.num_layers)]
    blocks += [f"joint_blocks.{i}.attn2." for i in config.dual_attention_layers]
    return [*blocks, "context_embedder.weight"] + ["ln_q"] * bool(config.qk_norm)


def to_original(model: ModelMixin) -> Tensors:
    """A transformer under its publisher's names, with no prefix: diffusers' converter, run backwards."""
    probe, state = Probe(hints_of(model)), model.state_dict()
    sources = converter(model, PROBE_WIDTH)(probe)
    parts: dict[str, list[torch.Tensor]] = {}
    for name, rows in sorted(sources.items(), key=lambda item: item[1].min()):
        tensor = torch.cat(state[name].chunk(2)[::-1]) if rows[0] > rows[-1] else state[name]
        parts.setdefault(probe.asked[rows[0] // PROBE_ROWS], []).append(tensor)
    original = {name: torch.cat(tensors) for name, tensors in parts.items()}
    assert_same(to_diffusers(model, original), state)
    return original


def rename(name: str, rules: list[tuple]) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def vae_to_original(vae: AutoencoderKL) -> Tensors:
    original = {
        rename(name, VAE_NAMES): tensor[:, :, None, None] if tensor.ndim == 2 else tensor
        for name, tensor in vae.state_dict().items()
    }
    assert_same(single_file_utils.convert_ldm_vae_checkpoint(dict(original), vae.config), vae.state_dict())
    return original


def vae_to_wan(vae: ModelMixin) -> Tensors:
    """Qwen-Image's VAE, with two blocks in a level, under the names of its single file."""
    original = {rename(name, WAN_NAMES): tensor for name, tensor in vae.state_dict().items()}
    assert_same(single_file_utils.convert_wan_vae_to_diffusers(dict(original)), vae.state_dict())
    return original


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def to_fp8(tensors: Tensors, dtype: torch.dtype, scale_key: str | None = None) -> tuple[Tensors, Tensors]:
    """The matrices in fp8, with or without scales as ComfyUI stores them; and what those mean, in fp32."""
    stored, meant = dict(tensors), {name: tensor.float() for name, tensor in tensors.items()}
    for name, tensor in meant.items():
        if tensor.ndim != 2:
            continue
        scale = tensor.abs().max() / 416 if scale_key else 1
        stored[name] = (tensor / scale).to(dtype)
        meant[name] = stored[name].float() * scale
        if scale_key:
            stored[name.removesuffix("weight") + scale_key] = scale
    if scale_key == "scale_weight":
        stored["scaled_fp8"] = torch.zeros(0, dtype=dtype)
    return stored, meant


def draw_pair(weight: torch.Tensor, rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    outputs, inputs = weight.shape
    return (torch.randn(rank, inputs) * inputs**-0.5).bfloat16(), (torch.randn(outputs, rank) / 8).bfloat16()


def draw_kohya(original: Tensors, rank: int, alpha: int) -> tuple[Tensors, Tensors]:
    """On every linear layer in the blocks, as sd-scripts trains it; and the weights with it added."""
    adapter, merged = {}, {name: tensor.float() for name, tensor in original.items()}
    for name, weight in merged.items():
        if "blocks" not in name or weight.ndim != 2:
            continue
        down, up = draw_pair(weight, rank)
        parts = {".lora_down.weight": down, ".lora_up.weight": up, ".alpha": torch.tensor(alpha).bfloat16()}
        adapter |= prefixed("lora_unet_" + name.removesuffix(".weight").replace(".", "_"), parts)
        merged[name] = weight + alpha / rank * up.float() @ down.float()
    return adapter, merged


def draw_xlabs(model: FluxTransformer2DModel, rank: int) -> Tensors:
    """With the layers of x-flux's two attention processors."""
    width, shapes = model.inner_dim, {}
    for i in range(model.config.num_layers):
        for stream in "12":
            shapes[f"double_blocks.{i}.processor.qkv_lora{stream}"] = (3 * width, width)
            shapes[f"double_blocks.{i}.processor.proj_lora{stream}"] = (width, width)
    for i in range(model.config.num_single_layers):
        shapes[f"single_blocks.{i}.processor.qkv_lora"] = (3 * width, width)
        shapes[f"single_blocks.{i}.processor.proj_lora"] = (width, 5 * width)
    adapter = {}
    for name, shape in shapes.items():
        adapter[f"{name}.down.weight"], adapter[f"{name}.up.weight"] = draw_pair(torch.empty(shape), rank)
    return adapter
