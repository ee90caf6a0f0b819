"""Small, untrained parts of FLUX and SD3 pipelines, with the real ones' architecture."""

from pathlib import Path

from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler
from diffusers import __version__ as diffusers_version
from transformers import (
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTextModelWithProjection,
    CLIPTokenizer,
    T5Config,
    T5EncoderModel,
    T5TokenizerFast,
)

from tests.data.tiny_tokenizers import write_clip_tokenizer, write_json, write_t5_tokenizer


def make_vae(widths: tuple[int, int, int, int], groups: int, layers: int = 1) -> AutoencoderKL:
    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=widths,
        layers_per_block=layers,
        latent_channels=16,
        norm_num_groups=groups,
        sample_size=64,
        scaling_factor=0.3611,
        shift_factor=0.1159,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )


def make_clip(vocabulary_size: int, width: int) -> CLIPTextModel:
    """Its special ids are as wrong as those in the real config."""
    config = CLIPTextConfig(
        vocab_size=vocabulary_size,
        hidden_size=width,
        projection_dim=width,
        intermediate_size=2 * width,
        num_hidden_layers=2,
        num_attention_heads=2,
        bos_token_id=0,
        pad_token_id=1,
        eos_token_id=2,
    )
    return CLIPTextModel(config).eval()


def make_projected_clip(
    vocabulary_size: int, heads: int, layers: int, projected_width: int, activation: str
) -> CLIPTextModelWithProjection:
    """With heads of 8."""
    config = make_clip(vocabulary_size, 8 * heads).config
    config.update(
        {
            "num_attention_heads": heads,
            "num_hidden_layers": layers,
            "projection_dim": projected_width,
            "hidden_act": activation,
        }
    )
    return CLIPTextModelWithProjection(config).eval()


def make_t5(vocabulary_size: int, width: int) -> T5EncoderModel:
    """Its table has spare rows, like the real one."""
    config = T5Config(
        vocab_size=(vocabulary_size // 32 + 1) * 32,
        d_model=width,
        d_ff=2 * width,
        d_kv=32,
        num_heads=2,
        num_layers=2,
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
    )
    return T5EncoderModel(config).eval()


def write_tokenizers(model: Path) -> tuple[CLIPTokenizer, T5TokenizerFast]:
    write_clip_tokenizer(model / "tokenizer")
    write_t5_tokenizer(model / "tokenizer_2")
    return (
        CLIPTokenizer.from_pretrained(model / "tokenizer"),
        T5TokenizerFast.from_pretrained(model / "tokenizer_2"),
    )


def write_index_and_scheduler(model: Path, dev: bool) -> None:
    scheduler = FlowMatchEulerDiscreteScheduler(shift=3.0 if dev else 1.0, use_dynamic_shifting=dev)
    scheduler.save_pretrained(model / "scheduler")
    index = {
        "_class_name": "FluxPipeline",
        "_diffusers_version": diffusers_version,
        "scheduler": ["diffusers", "FlowMatchEulerDiscreteScheduler"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "text_encoder_2": ["transformers", "T5EncoderModel"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "tokenizer_2": ["transformers", "T5TokenizerFast"],
        "transformer": ["diffusers", "FluxTransformer2DModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    }
    write_json(model / "model_index.json", index)


def write_sd3_index_and_scheduler(model: Path, has_t5: bool) -> None:
    FlowMatchEulerDiscreteScheduler(shift=3.0).save_pretrained(model / "scheduler")
    index = {
        "_class_name": "StableDiffusion3Pipeline",
        "_diffusers_version": diffusers_version,
        "scheduler": ["diffusers", "FlowMatchEulerDiscreteScheduler"],
        "text_encoder": ["transformers", "CLIPTextModelWithProjection"],
        "text_encoder_2": ["transformers", "CLIPTextModelWithProjection"],
        "text_encoder_3": ["transformers", "T5EncoderModel"] if has_t5 else [None, None],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "tokenizer_2": ["transformers", "CLIPTokenizer"],
        "tokenizer_3": ["transformers", "T5TokenizerFast"] if has_t5 else [None, None],
        "transformer": ["diffusers", "SD3Transformer2DModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    }
    write_json(model / "model_index.json", index)
