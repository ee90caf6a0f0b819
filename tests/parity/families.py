"""What differs between the families in diffusers. Latents are [B, C, rows, cols] on the VAE's grid."""

import contextlib
import functools
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    ClassifierFreeGuidance,
    DiffusionPipeline,
    Flux2KleinPipeline,
    FluxPipeline,
    ModularPipeline,
)
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from diffusers.modular_pipelines.flux3.before_denoise import Flux3TextRoPEInputsStep, _prepare_image_ids
from diffusers.modular_pipelines.flux3.encoders import Flux3TextEncoderStep
from transformers import AutoTokenizer, Qwen3VLProcessor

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

    @classmethod
    def load(cls, model: Path, **parts: object) -> "Family":
        return cls(DiffusionPipeline.from_pretrained(model, dtype=torch.float32, **parts))

    def posterior(self, pixels: torch.Tensor) -> DiagonalGaussianDistribution:
        return self.pipeline.vae.encode(pixels.contiguous()).latent_dist

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        """From the transformer's scale to RGB, from -1 to 1."""
        return self.pipeline.vae.decode(self.denormalise(latents).contiguous()).sample.clamp(-1, 1)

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
        (text, _), ids = with_ids(
            self.pipeline.text_encoder,
            lambda: self.pipeline.encode_prompt(caption, max_sequence_length=length, **more),
        )
        return text, ids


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


class TextProcessor(Qwen3VLProcessor):
    """Qwen3-VL's processor without its parts for pictures and videos, which need torchvision."""

    def check_argument_for_proper_class(self, *_: object) -> None:
        pass

    def save_pretrained(self, folder: str, **_: object) -> None:
        self.tokenizer.save_pretrained(folder)

    @classmethod
    def of(cls, folder: Path) -> "TextProcessor":
        tokenizer = AutoTokenizer.from_pretrained(folder)
        return cls(tokenizer=tokenizer, chat_template=tokenizer.chat_template)


def with_ids(encoder: torch.nn.Module, encode: Callable[[], Any]) -> tuple[Any, torch.Tensor]:
    """The result, and the ids that the encoder was given for it."""
    given = {}
    with encoder.register_forward_pre_hook(lambda _, __, keywords: given.update(keywords), with_kwargs=True):
        return encode(), given["input_ids"].int()


def with_exact_input(module: torch.nn.Module, *values: torch.Tensor) -> contextlib.AbstractContextManager:
    """Its calls take these in turn. diffusers would round a timestep to bf16 before its sinusoid."""
    left = list(values)
    return module.register_forward_pre_hook(lambda *_: (left.pop(0),))


class OneFrameVae(Family):
    """A VAE for videos, with statistics for each channel."""

    def _latent_statistics(self, _like: torch.Tensor) -> tuple[Any, Any]:
        vae = self.pipeline.vae.config
        return tuple(torch.tensor(values).view(-1, 1, 1) for values in (vae.latents_mean, vae.latents_std))

    def posterior(self, pixels: torch.Tensor) -> DiagonalGaussianDistribution:
        return DiagonalGaussianDistribution(super().posterior(pixels[:, :, None]).parameters[:, :, 0])

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        return self.pipeline.vae.decode(self.denormalise(latents)[:, :, None]).sample[:, :, 0]


class Krea2(OneFrameVae):
    def encode(self, caption: str, length: int) -> Tensors:
        """The pipeline's padding is masked everywhere, and the tools leave it out."""
        pipeline = self.pipeline
        (text, mask), ids = with_ids(
            pipeline.text_encoder, lambda: pipeline.encode_prompt(caption, max_sequence_length=length)
        )
        return {"text": text[mask].flatten(1)[None], "text_ids": ids[:, -mask.shape[1] :][mask][None]}

    def predict(self, transformer: torch.nn.Module, noisy: torch.Tensor, given: Conditions) -> torch.Tensor:
        text, (height, width) = given.stacked_text(), noisy.shape[2:]
        lengths = torch.tensor([len(each) for each in given.text])
        packed = transformer(
            hidden_states=self.pipeline._pack_latents(noisy, *noisy.shape).to(transformer.dtype),
            encoder_hidden_states=text.unflatten(2, (transformer.config.num_text_layers, -1)).to(
                transformer.dtype
            ),
            timestep=given.sigmas,
            position_ids=self.pipeline.prepare_position_ids(text.shape[1], height // 2, width // 2, "cpu"),
            encoder_attention_mask=torch.arange(text.shape[1]) < lengths[:, None],
        ).sample
        return self.pipeline._unpack_latents(packed, 8 * height, 8 * width)[:, :, 0]

    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        """Raw's defaults are the pipeline's own, whose guidance counts from 0."""
        if self.pipeline.config.is_distilled:
            arguments = {"num_inference_steps": 8, "guidance_scale": 1} | arguments
        if "guidance_scale" in arguments:
            arguments["guidance_scale"] -= 1
        packed = self.pipeline._pack_latents(noise, *noise.shape)
        packed = self.pipeline(latents=packed, output_type="latent", **arguments).images
        return self.pipeline._unpack_latents(packed, arguments["height"], arguments["width"])[:, :, 0]


class Flux3(Klein):
    """It has klein's VAE. Its pipeline is modular, and takes one prompt at a time."""

    @classmethod
    def load(cls, model: Path, **_: object) -> Family:
        """From the folder, where the index names the hub; and without the block that rewrites prompts."""
        blocks = ModularPipeline.from_pretrained(model).blocks
        for name in ("prompt_upsampler", "decode"):
            blocks.sub_blocks.pop(name)
        pipeline = blocks.init_pipeline()
        parts = {
            name: pipeline.get_component_spec(name).type_hint.from_pretrained(
                model / name, dtype=torch.float32
            )
            for name in ("text_encoder", "transformer", "vae")
        }
        tokenizer = model / "tokenizer" if (model / "tokenizer").exists() else model / "text_encoder"
        pipeline.update_components(tokenizer=TextProcessor.of(tokenizer), **parts)
        return cls(pipeline)

    def encode(self, caption: str, length: int) -> Tensors:
        parts = (self.pipeline.text_encoder, self.pipeline.tokenizer)
        text, ids = with_ids(
            parts[0],
            lambda: Flux3TextEncoderStep._get_qwen3_vl_prompt_embeds(
                *parts, caption, max_sequence_length=length
            ),
        )
        return {"text": text, "text_ids": ids}

    def _predict_one(
        self, transformer: torch.nn.Module, patches: torch.Tensor, sigma: torch.Tensor, text: torch.Tensor
    ) -> torch.Tensor:
        """A flow map is trained with the next sigma equal to the present one."""
        with with_exact_input(transformer.time_proj, 1000 * sigma, 0 * sigma, 1000 * sigma):
            packed = transformer(
                hidden_states=patches.flatten(2).mT.to(transformer.dtype),
                encoder_hidden_states=text.to(transformer.dtype),
                timestep=sigma,
                target_timestep=sigma if transformer.config.flow_map else None,
                img_ids=_prepare_image_ids(*patches.shape[2:], 0.5),
                txt_ids=Flux3TextRoPEInputsStep._prepare_text_ids(text),
            ).sample
        return packed.mT.reshape(patches.shape)

    def predict(self, transformer: torch.nn.Module, noisy: torch.Tensor, given: Conditions) -> torch.Tensor:
        """Sample by sample, since the transformer has no mask."""
        samples = zip(self.patchify(noisy), given.sigmas, given.text, strict=True)
        each = [self._predict_one(transformer, *(part[None] for part in sample)) for sample in samples]
        return self.unpatchify(torch.cat(each))

    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        """The defaults are the pipeline's own."""
        if not self.pipeline.transformer.config.flow_map:
            self.pipeline.update_components(
                guider=ClassifierFreeGuidance(arguments.pop("guidance_scale", 3.5))
            )
        with contextlib.redirect_stderr(io.StringIO()):  # its progress bar cannot be turned off
            return self.unpatchify(self.pipeline(latents=self.patchify(noise), output="latents", **arguments))


class QwenImage21(OneFrameVae):
    @classmethod
    def load(cls, model: Path, **parts: object) -> Family:
        return super().load(model, processor=TextProcessor.of(model / "processor"), **parts)

    def posterior(self, pixels: torch.Tensor) -> DiagonalGaussianDistribution:
        return super().posterior(torch.cat([pixels, torch.ones_like(pixels[:, :1])], dim=1))

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        """Over white."""
        colours, alpha = super().decode(latents).split(3, dim=1)
        return torch.lerp(torch.ones_like(colours), colours, (alpha + 1) / 2)

    def encode(self, caption: str, length: int) -> Tensors:
        pipeline = self.pipeline
        (text, _, _), ids = with_ids(pipeline.text_encoder, lambda: pipeline.encode_prompt(caption))
        assert text.shape[1] <= length, "the pipeline has no limit to compare with"
        return {"text": text, "text_ids": ids[:, -text.shape[1] :]}

    def _predict_one(
        self, transformer: torch.nn.Module, noisy: torch.Tensor, sigma: torch.Tensor, text: torch.Tensor
    ) -> torch.Tensor:
        tokens, sinusoid = noisy[0, 0].numel(), transformer.time_text_embed.time_proj
        sinusoid.freqs = (
            self.pipeline.transformer.time_text_embed.time_proj.freqs
        )  # a cast to bf16 rounds them
        with with_exact_input(sinusoid, torch.cat([sigma, 0 * sigma])):
            output = transformer(
                hidden_states=noisy.flatten(2).mT.to(transformer.dtype),
                encoder_hidden_states=text.to(transformer.dtype),
                timestep=sigma,
                img_shapes=[[(1, *noisy.shape[2:])]],
                img_mask=torch.arange(text.shape[1] + tokens // 4)[None] >= text.shape[1],
            ).sample
        return output[:, -tokens:].mT.reshape(noisy.shape)

    def predict(self, transformer: torch.nn.Module, noisy: torch.Tensor, given: Conditions) -> torch.Tensor:
        """Sample by sample: in a batch, diffusers counts a text's padding in its image's position."""
        samples = zip(noisy, given.sigmas, given.text, strict=True)
        return torch.cat(
            [self._predict_one(transformer, *(part[None] for part in sample)) for sample in samples]
        )

    def denoise(self, noise: torch.Tensor, **arguments: object) -> torch.Tensor:
        """The defaults are the pipeline's own. It guides only with a negative prompt."""
        del arguments["max_sequence_length"]
        if "guidance_scale" in arguments:
            arguments = {"true_cfg_scale": arguments.pop("guidance_scale"), "negative_prompt": ""} | arguments
        tokens = self.pipeline(latents=noise.flatten(2).mT, output_type="latent", **arguments).images
        return tokens.mT.reshape(noise.shape)


FAMILIES = {
    "FluxPipeline": Flux,
    "FluxKontextPipeline": Flux,
    "StableDiffusion3Pipeline": Sd3,
    "Flux2KleinPipeline": Klein,
    "ZImagePipeline": ZImage,
    "Krea2Pipeline": Krea2,
    "Flux3ModularPipeline": Flux3,
    "Flux3DistilledModularPipeline": Flux3,
    "QwenImage21Pipeline": QwenImage21,
}


@functools.cache
def load_family(model: str) -> Family:
    (path,) = Path(model).glob("*model_index.json")
    index = json.loads(path.read_text(encoding="utf-8"))
    absent = {part: None for part, entry in index.items() if entry == [None, None]}
    return FAMILIES[index["_class_name"]].load(Path(model), **absent)
