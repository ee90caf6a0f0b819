"""What differs between FLUX and SD3 in diffusers. Latents are [B, C, H/8, W/8] for both."""

import functools
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers import DiffusionPipeline, FluxPipeline, StableDiffusion3Pipeline

Tensors = dict[str, torch.Tensor]


@dataclass
class Conditions:
    """What a transformer takes beside the noisy latents."""

    sigmas: torch.Tensor
    text: torch.Tensor
    pooled: torch.Tensor
    guidance: float


def token_ids(tokenizer: Any, text: str, length: int | None = None) -> torch.Tensor:  # noqa: ANN401
    return tokenizer(
        text, max_length=length, padding="max_length", truncation=True, return_tensors="pt"
    ).input_ids.int()


class Family(ABC):
    def __init__(self, pipeline: DiffusionPipeline) -> None:
        self.pipeline = pipeline
        pipeline.set_progress_bar_config(disable=True)

    @abstractmethod
    def encode(self, caption: str, length: int) -> Tensors:
        """The text's part of a `dit-cache export`, as a batch of one."""

    @abstractmethod
    def predict(self, transformer: torch.nn.Module, noisy: torch.Tensor, given: Conditions) -> torch.Tensor:
        """Only the noisy latents, the text and the pooled text are rounded to the transformer's type."""

    @abstractmethod
    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        """Runs the pipeline, with dit-validate's documented defaults."""


class Flux(Family):
    def encode(self, caption: str, length: int) -> Tensors:
        text, pooled, _ = self.pipeline.encode_prompt(caption, max_sequence_length=length)
        return {
            "text": text,
            "pooled": pooled,
            "t5_ids": token_ids(self.pipeline.tokenizer_2, caption, length),
            "clip_ids": token_ids(self.pipeline.tokenizer, caption),
        }

    def predict(self, transformer: torch.nn.Module, noisy: torch.Tensor, given: Conditions) -> torch.Tensor:
        count, _, height, width = noisy.shape
        guidance = torch.full((count,), given.guidance) if transformer.config.guidance_embeds else None
        dtype = transformer.dtype
        if dtype != torch.float32:
            # diffusers would multiply these by 1000 in bf16, which turns guidance 3.5 into 3504.
            exact = [1000 * value for value in (given.sigmas, guidance) if value is not None]
            transformer.time_text_embed.register_forward_pre_hook(lambda _, old: (*exact, old[-1]))
        packed = transformer(
            hidden_states=FluxPipeline._pack_latents(noisy, *noisy.shape).to(dtype),
            encoder_hidden_states=given.text.to(dtype),
            pooled_projections=given.pooled.to(dtype),
            timestep=given.sigmas,
            guidance=guidance,
            img_ids=FluxPipeline._prepare_latent_image_ids(1, height // 2, width // 2, "cpu", torch.float),
            txt_ids=torch.zeros(given.text.shape[1], 3),
        ).sample
        return FluxPipeline._unpack_latents(packed, 8 * height, 8 * width, 8)

    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        steps = 28 if self.pipeline.transformer.config.guidance_embeds else 4
        packed = self.pipeline(
            latents=FluxPipeline._pack_latents(noise, *noise.shape),
            output_type="latent",
            **{"num_inference_steps": steps, "guidance_scale": 3.5} | arguments,
        ).images
        return FluxPipeline._unpack_latents(packed, 8 * noise.shape[2], 8 * noise.shape[3], 8)


class Sd3(Family):
    def _t5_rows(self, length: int) -> int:
        """Without T5, the tools put as many rows of zeros as CLIP has, and diffusers must be told so."""
        return self.pipeline.tokenizer_max_length if self.pipeline.text_encoder_3 is None else length

    def encode(self, caption: str, length: int) -> Tensors:
        text, _, pooled, _ = self.pipeline.encode_prompt(
            caption, None, None, do_classifier_free_guidance=False, max_sequence_length=self._t5_rows(length)
        )
        tensors = {"text": text, "pooled": pooled, "clip_ids": token_ids(self.pipeline.tokenizer, caption)}
        if self.pipeline.tokenizer_3 is not None:
            tensors["t5_ids"] = token_ids(self.pipeline.tokenizer_3, caption, length)
        return tensors

    def predict(self, transformer: torch.nn.Module, noisy: torch.Tensor, given: Conditions) -> torch.Tensor:
        return transformer(
            hidden_states=noisy.to(transformer.dtype),
            encoder_hidden_states=given.text.to(transformer.dtype),
            pooled_projections=given.pooled.to(transformer.dtype),
            timestep=1000 * given.sigmas,
        ).sample

    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        guidance = 4.5 if self.pipeline.transformer.config.qk_norm else 7
        defaults = {"num_inference_steps": 28, "guidance_scale": guidance}
        arguments["max_sequence_length"] = self._t5_rows(arguments["max_sequence_length"])
        return self.pipeline(latents=noise, output_type="latent", **defaults | arguments).images


@functools.cache
def load_family(model: str) -> Family:
    index = json.loads(Path(model, "model_index.json").read_text(encoding="utf-8"))
    if index["_class_name"] == "FluxPipeline":
        return Flux(FluxPipeline.from_pretrained(model, dtype=torch.float32))
    absent = {part: None for part, entry in index.items() if entry == [None, None]}
    return Sd3(StableDiffusion3Pipeline.from_pretrained(model, dtype=torch.float32, **absent))
