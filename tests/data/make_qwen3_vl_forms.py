"""Adds to forms/ the digests of the random Krea 2, FLUX 3 and Qwen-Image 2.1 as single files."""

import torch
from diffusers.loaders import single_file_utils
from safetensors.torch import load_file

from tests.data.make_forms import DATA
from tests.data.make_qwen3_forms import WEIGHTS, renamed, write_single_file_digest
from tests.parity import converters
from tests.parity.families import Tensors

# From diffusers' names, in order.
KREA2_NAMES = (
    (r"^img_in", "first"),
    (r"^time_embed\.linear_1", "tmlp.0"),
    (r"^time_embed\.linear_2", "tmlp.2"),
    (r"^time_mod_proj", "tproj.1"),
    (r"^txt_in\.norm\.weight", "txtmlp.0.scale"),
    (r"^txt_in\.linear_1", "txtmlp.1"),
    (r"^txt_in\.linear_2", "txtmlp.3"),
    (r"^text_fusion", "txtfusion"),
    (r"^transformer_blocks", "blocks"),
    (r"^final_layer\.scale_shift_table", "last.modulation.lin"),
    (r"^final_layer\.norm\.weight", "last.norm.scale"),
    (r"^final_layer", "last"),
    (r"to_gate", "gate"),
    (r"to_out\.0", "wo"),
    (r"to_([qkv])", r"w\1"),
    (r"norm_([qk])\.weight", r"qknorm.\1norm.scale"),
    (r"\.ff\.", ".mlp."),
    (r"norm1\.weight", "prenorm.scale"),
    (r"norm2\.weight", "postnorm.scale"),
    (r"scale_shift_table", "mod.lin"),
)
FLUX3_NAMES = (
    (r"^x_embedders", "emb_in"),
    (r"^context_embedder", "txt_in"),
    (r"^mode_blocks", "content_mode_blocks"),
    (r"^single_transformer_blocks", "single_blocks"),
    (r"^timestep_embedder\.linear_1", "time_in.in_layer"),
    (r"^timestep_embedder\.linear_2", "time_in.out_layer"),
    (r"^norm_out\.linear", "final_layer.image.adaLN_modulation.1"),
    (r"\.linear\.", ".lin."),
    (r"^proj_out", "final_layer.image.linear"),
    (r"attn\.to_out\.0", "attn_out"),
    (r"attn\.to_([qkv])", r"\1_proj"),
    (r"attn\.norm_q\.weight", "norm.query_norm.scale"),
    (r"attn\.norm_k\.weight", "norm.key_norm.scale"),
    (r"ff\.linear_", "mlp_"),
)


def krea2_to_original(state: Tensors) -> Tensors:
    original = {renamed(name, KREA2_NAMES): tensor for name, tensor in state.items()}
    return {name: tensor.flatten() if ".mod.lin" in name else tensor for name, tensor in original.items()}


def flux3_to_original(state: Tensors) -> Tensors:
    swapped = {"norm_out.linear.weight": torch.cat(state["norm_out.linear.weight"].chunk(2)[::-1])}
    return {renamed(name, FLUX3_NAMES): tensor for name, tensor in (state | swapped).items()}


def qwen_image_to_original(state: Tensors) -> Tensors:
    original = {}
    for name, tensor in state.items():
        if "gate_layer" in name:
            up = state[name.replace("gate_layer", "proj")]
            original[name.replace("gate_layer", "gate_up")] = torch.cat([tensor, up])
        elif "img_mlp.proj" not in name:
            original[name] = tensor
    return original


FORMS = {
    "krea2": (krea2_to_original, single_file_utils.convert_krea2_transformer_checkpoint_to_diffusers),
    "flux3": (flux3_to_original, single_file_utils.convert_flux3_transformer_checkpoint_to_diffusers),
    "qwen-image-2.1": (
        qwen_image_to_original,
        single_file_utils.convert_qwen_image21_transformer_checkpoint_to_diffusers,
    ),
}


def main() -> None:
    for model, (to_original, convert) in FORMS.items():
        state = dict(sorted(load_file(DATA / f"random-{model}/transformer" / WEIGHTS).items()))
        original = to_original(state)
        converters.assert_same(convert(dict(original)), state)
        write_single_file_digest(model, original)


if __name__ == "__main__":
    main()
