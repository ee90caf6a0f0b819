"""What differs between the families in diffusers. Latents are [B, C, H/8, W/8] for all of them."""

import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers import DiffusionPipeline, Flux2KleinPipeline, FluxPipeline

Tensors = dict[str, torch.Tensor]


@dataclass
class Conditions:
    """What a transformer takes beside the noisy latents."""

    sigmas: torch.Tensor
    text: Iterable[torch.Tensor]  # each sample's [tokens, width]
    pooled: torch.Tensor | None
    guidance: float

    @classmethod
    def of(cls, sigmas: torch.Tensor, samples: list[Tensors], guidance: float) -> "Conditions":
        pooled = torch.stack([sample["pooled"] for sample in samples]) if "pooled" in samples[0] else None
        return cls(sigmas, [sample["text"] for sample in samples], pooled, guidance)

    def stacked_text(self) -> torch.Tensor:
        """Shorter texts are followed by zeros."""
        return torch.nn.utils.rnn.pad_sequence(list(self.text), batch_first=True)


def token_ids(tokenizer: Any, text: str, length: int | None = None) -> torch.Tensor:  # noqa: ANN401
    return tokenizer(
        text, max_length=length, padding="max_length", truncation=True, return_tensors="pt"
    ).input_ids.int()


class Family(ABC):
    def __init__(self, pipeline: DiffusionPipeline) -> None:
        self.pipeline = pipeline
        pipeline.set_progress_bar_config(disable=True)

    def normalise(self, latents: torch.Tensor) -> torch.Tensor:
        """From the VAE's scale to the transformer's."""
        mean, deviation = self._latent_statistics(latents)
        return (latents - mean) / deviation

    def denormalise(self, latents: torch.Tensor) -> torch.Tensor:
        mean, deviation = self._latent_statistics(latents)
        return latents * deviation + mean

    def _latent_statistics(self, _like: torch.Tensor) -> tuple[Any, Any]:
        vae = self.pipeline.vae.config
        return vae.shift_factor, 1 / vae.scaling_factor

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
            encoder_hidden_states=given.stacked_text().to(dtype),
            pooled_projections=given.pooled.to(dtype),
            timestep=given.sigmas,
            guidance=guidance,
            img_ids=FluxPipeline._prepare_latent_image_ids(1, height // 2, width // 2, "cpu", torch.float),
            txt_ids=torch.zeros(given.stacked_text().shape[1], 3),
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
            encoder_hidden_states=given.stacked_text().to(transformer.dtype),
            pooled_projections=given.pooled.to(transformer.dtype),
            timestep=1000 * given.sigmas,
        ).sample

    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        guidance = 4.5 if self.pipeline.transformer.config.qk_norm else 7
        defaults = {"num_inference_steps": 28, "guidance_scale": guidance}
        arguments["max_sequence_length"] = self._t5_rows(arguments["max_sequence_length"])
        return self.pipeline(latents=noise, output_type="latent", **defaults | arguments).images


class Qwen3Family(Family):
    def _encode_prompt(self, caption: str, length: int, **more: object) -> tuple[Any, torch.Tensor]:
        """The pipeline's embeddings, and the ids that it gave its encoder, with the chat template."""
        given = {}
        with self.pipeline.text_encoder.register_forward_pre_hook(
            lambda _encoder, _args, keywords: given.update(keywords), with_kwargs=True
        ):
            text, _ = self.pipeline.encode_prompt(caption, max_sequence_length=length, **more)
        return text, given["input_ids"].int()


class Klein(Qwen3Family):
    patchify = staticmethod(Flux2KleinPipeline._patchify_latents)
    unpatchify = staticmethod(Flux2KleinPipeline._unpatchify_latents)

    def _latent_statistics(self, like: torch.Tensor) -> tuple[Any, Any]:
        """Each position in a 2x2 patch has its own."""
        vae, patches = self.pipeline.vae, self.patchify(like)
        deviation = (vae.bn.running_var + vae.config.batch_norm_eps).sqrt()
        return tuple(
            self.unpatchify(values.view(-1, 1, 1).expand_as(patches))
            for values in (vae.bn.running_mean, deviation)
        )

    def encode(self, caption: str, length: int) -> Tensors:
        text, ids = self._encode_prompt(caption, length)
        return {"text": text, "text_ids": ids}

    def predict(self, transformer: torch.nn.Module, noisy: torch.Tensor, given: Conditions) -> torch.Tensor:
        patches, text, dtype = self.patchify(noisy), given.stacked_text(), transformer.dtype
        if dtype != torch.float32:
            # diffusers would round the timestep to bf16.
            exact = (1000 * given.sigmas,)
            transformer.time_guidance_embed.time_proj.register_forward_pre_hook(lambda *_: exact)
        positions = Flux2KleinPipeline._prepare_latent_ids(patches)
        packed = transformer(
            hidden_states=Flux2KleinPipeline._pack_latents(patches).to(dtype),
            encoder_hidden_states=text.to(dtype),
            timestep=given.sigmas,
            img_ids=positions,
            txt_ids=Flux2KleinPipeline._prepare_text_ids(text),
        ).sample
        return self.unpatchify(Flux2KleinPipeline._unpack_latents_with_ids(packed, positions))

    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        """The base's defaults are the pipeline's own. It takes a negative prompt only as embeddings."""
        defaults = (
            {"num_inference_steps": 4, "guidance_scale": 1} if self.pipeline.config.is_distilled else {}
        )
        if "negative_prompt" in arguments:
            negative = self.encode(arguments.pop("negative_prompt"), arguments["max_sequence_length"])
            arguments["negative_prompt_embeds"] = negative["text"]
        result = self.pipeline(latents=self.patchify(noise), output_type="latent", **defaults | arguments)
        return self.normalise(result.images)


class ZImage(Qwen3Family):
    TURBO_SHIFT = 3

    def encode(self, caption: str, length: int) -> Tensors:
        (text,), ids = self._encode_prompt(caption, length, do_classifier_free_guidance=False)
        return {"text": text[None], "text_ids": ids[:, : len(text)]}

    def predict(self, transformer: torch.nn.Module, noisy: torch.Tensor, given: Conditions) -> torch.Tensor:
        """Its time runs from noise to the picture, and so does its velocity."""
        frames = list(noisy[:, :, None].to(transformer.dtype))
        texts = [text.to(transformer.dtype) for text in given.text]
        return -torch.stack(transformer(frames, 1 - given.sigmas, texts).sample)[:, :, 0]

    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        """The base's defaults are the pipeline's own, whose guidance counts from 0."""
        if self.pipeline.scheduler.config.shift == self.TURBO_SHIFT:
            arguments = {"num_inference_steps": 8, "guidance_scale": 1} | arguments
        if "guidance_scale" in arguments:
            arguments["guidance_scale"] -= 1
        return self.pipeline(latents=noise, output_type="latent", **arguments).images


FAMILIES = {
    "FluxPipeline": Flux,
    "StableDiffusion3Pipeline": Sd3,
    "Flux2KleinPipeline": Klein,
    "ZImagePipeline": ZImage,
}


@functools.cache
def load_family(model: str) -> Family:
    index = json.loads(Path(model, "model_index.json").read_text(encoding="utf-8"))
    absent = {part: None for part, entry in index.items() if entry == [None, None]}
    return FAMILIES[index["_class_name"]](
        DiffusionPipeline.from_pretrained(model, dtype=torch.float32, **absent)
    )
