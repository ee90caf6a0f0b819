"""kohya's apply_t5_attn_mask: T5 masks its padding, and so does FLUX.1's transformer, but not SD3's."""

from pathlib import Path

import torch
from diffusers import DiffusionPipeline

from tests.parity.families import Conditions, Family, Flux, Sd3, Tensors, load_family


def with_t5_mask(_: object, arguments: tuple, given: dict) -> tuple[tuple, dict]:
    """T5's padding has the id 0."""
    return arguments, given | {"attention_mask": arguments[0] != 0}


def masking_text(transformer: torch.nn.Module, mask: torch.Tensor) -> torch.utils.hooks.RemovableHandle:
    """`mask` is [batch, text tokens]. The text comes first, and all other keys are seen."""

    def add(_: object, arguments: tuple, given: dict) -> tuple[tuple, dict]:
        keys = torch.nn.functional.pad(mask, (0, given["hidden_states"].shape[1]), value=True)
        return arguments, given | {"joint_attention_kwargs": {"attention_mask": keys[:, None, None]}}

    return transformer.register_forward_pre_hook(add, with_kwargs=True)


class MaskedFlux(Flux):
    def __init__(self, pipeline: DiffusionPipeline) -> None:
        super().__init__(pipeline)
        pipeline.text_encoder_2.register_forward_pre_hook(with_t5_mask, with_kwargs=True)

    def encode(self, caption: str, length: int) -> Tensors:
        """The cache has no rows for padding."""
        tensors = super().encode(caption, length)
        rows = tensors["t5_ids"].count_nonzero()
        return tensors | {key: tensors[key][:, :rows] for key in ("text", "t5_ids")}

    def predict(self, transformer: torch.nn.Module, noisy: torch.Tensor, given: Conditions) -> torch.Tensor:
        lengths = torch.tensor(list(map(len, given.text)))
        with masking_text(transformer, torch.arange(lengths.max()) < lengths[:, None]):
            return super().predict(transformer, noisy, given)

    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        """The pipeline runs every row of the padding, as kohya does."""
        ids = super().encode(arguments["prompt"], arguments["max_sequence_length"])["t5_ids"]
        with masking_text(self.pipeline.transformer, ids != 0):
            return super().denoise(noise, **arguments)


class MaskedSd3(Sd3):
    def __init__(self, pipeline: DiffusionPipeline) -> None:
        super().__init__(pipeline)
        pipeline.text_encoder_3.register_forward_pre_hook(with_t5_mask, with_kwargs=True)


def load_masked_family(model: str) -> Family:
    return (MaskedSd3 if isinstance(load_family(model), Sd3) else MaskedFlux).load(Path(model))
