"""diffusers' three editing models, given references."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import torch
from diffusers import Flux2KleinPipeline, FluxKontextPipeline
from diffusers.modular_pipelines.flux3.before_denoise import _prepare_image_ids
from PIL import Image

from tests.parity.families import Family, Flux3, Klein, Tensors

MEAN = "reference_mean."


def means_of(sample: Tensors) -> list[torch.Tensor]:
    return [sample[key] for key in sorted(sample) if key.startswith(MEAN)]


def stacked_references(family: Family, samples: list[Tensors]) -> Tensors:
    """As a dump has them."""
    means = zip(*map(means_of, samples), strict=True)
    return {f"reference.{i}": family.normalise(torch.stack(each)) for i, each in enumerate(means)}


def pair_drawn(family: Family, samples: list[Tensors], dump: Tensors) -> int:
    """The sample whose references the dump has."""
    own = [stacked_references(family, [sample]) for sample in samples]
    errors = [max((dump[key] - each[key]).norm() / each[key].norm() for key in each) for each in own]
    assert min(errors) < 1e-4, "the dump's references are no sample's"
    return errors.index(min(errors))


def kontext_tokens(family: Family, references: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    (image,) = references
    _, tokens, _, positions = family.pipeline.prepare_latents(
        image, *image.shape[:2], 16, 16, image.dtype, "cpu"
    )
    return tokens, positions


def klein_tokens(references: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    patches = list(map(Klein.patchify, references))
    tokens = torch.cat(list(map(Flux2KleinPipeline._pack_latents, patches)), dim=1)
    positions = Flux2KleinPipeline._prepare_image_ids([each[:1] for each in patches])
    return tokens, positions.expand(len(tokens), -1, -1)


@contextlib.contextmanager
def after_the_image(
    transformer: torch.nn.Module, tokens: torch.Tensor, positions: torch.Tensor
) -> Iterator[None]:
    """As the pipelines of Kontext and klein do in each step."""

    def append(_: object, arguments: tuple, given: dict) -> tuple[tuple, dict]:
        states = given["hidden_states"]
        return arguments, given | {
            "hidden_states": torch.cat([states, tokens.to(states)], dim=1),
            "img_ids": torch.cat([given["img_ids"], positions], dim=-2),
        }

    def keep_the_image(_: object, __: tuple, output: object) -> None:
        output.sample = output.sample[:, : -tokens.shape[1]]

    with (
        transformer.register_forward_pre_hook(append, with_kwargs=True),
        transformer.register_forward_hook(keep_the_image),
    ):
        yield


def in_their_own_stream(
    transformer: torch.nn.Module, references: list[torch.Tensor]
) -> contextlib.AbstractContextManager:
    """For FLUX 3, which is called for each sample in turn."""
    patches = list(map(Klein.patchify, references))
    samples = iter(torch.cat([each.flatten(2).mT for each in patches], dim=1).to(transformer.dtype))
    positions = [_prepare_image_ids(*each.shape[2:], 0.5, l_coord=-1 - i) for i, each in enumerate(patches)]

    def add(_: object, arguments: tuple, given: dict) -> tuple[tuple, dict]:
        return arguments, given | {
            "image_cond_hidden_states": next(samples)[None],
            "image_cond_ids": torch.cat(positions),
        }

    return transformer.register_forward_pre_hook(add, with_kwargs=True)


def showing(
    family: Family, transformer: torch.nn.Module, references: list[torch.Tensor]
) -> contextlib.AbstractContextManager:
    """Within it, `family.predict` gives the transformer these normalised latents too."""
    if not references:
        return contextlib.nullcontext()
    if isinstance(family, Flux3):
        return in_their_own_stream(transformer, references)
    inputs = klein_tokens(references) if isinstance(family, Klein) else kontext_tokens(family, references)
    return after_the_image(transformer, *inputs)


def pipeline_arguments(family: Family, files: list[Path], area: int) -> dict[str, object]:
    """The pipeline reads and encodes the files itself."""
    # On channels-last pictures, PyTorch's GroupNorm for the CPU is off by more than the tolerance.
    family.pipeline.vae.encoder.register_forward_pre_hook(lambda _, given: (given[0].contiguous(),))
    images = [Image.open(file).convert("RGB") for file in files]
    if isinstance(family.pipeline, FluxKontextPipeline):
        return {"image": images[0], "max_area": area, "_auto_resize": False}
    return {"image": images}
