"""Trains tests/data/tiny-flux from nothing: `make demo-model`, about half an hour on one core.

Each stage saves its part in the model folder. A part that is already there is loaded instead, so
delete the parts to train again.
"""

import argparse
import random
import string
from dataclasses import dataclass
from pathlib import Path

import torch
from diffusers import AutoencoderKL, FluxPipeline, FluxTransformer2DModel
from torch.nn.functional import cross_entropy, mse_loss
from transformers import CLIPTextModel, CLIPTokenizer, T5EncoderModel, T5TokenizerFast

from tests.data import parts
from tests.demo.descent import Descent
from tests.demo.pictures import COLOURS, SHAPES, Scene, draw_clutter
from tests.demo.train_vae import to_pixels, train_vae

TEXT_WIDTH = 64
TEXT_STEPS = 300
PICTURES = 12288
TRANSFORMER_STEPS = 3600
# T5's padding is not masked, so the model meets several lengths: (tokens, batch): share of steps.
TEXT_LENGTHS = {(8, 32): 0.62, (16, 32): 0.34, (64, 12): 0.03, (256, 6): 0.01}


@dataclass
class TextEncoders:
    clip_tokenizer: CLIPTokenizer
    t5_tokenizer: T5TokenizerFast
    clip: CLIPTextModel
    t5: T5EncoderModel

    def pooled(self, captions: list[str]) -> torch.Tensor:
        # CLIP is causal, so padding to less than 77 tokens changes nothing.
        ids = self.clip_tokenizer(captions, padding=True, return_tensors="pt").input_ids
        return self.clip(ids).pooler_output

    def states(self, captions: list[str], length: int) -> torch.Tensor:
        ids = self.t5_tokenizer(
            captions, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        ).input_ids
        return self.t5(ids).last_hidden_state


def loose_caption(scene: Scene, rng: random.Random) -> str:
    """Sometimes leaves the shape unnamed, so that an unknown word draws some shape, not noise."""
    if rng.random() < 0.88:
        return scene.caption()
    nonsense = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7)))
    return rng.choice(["", *[f"a {nonsense} on a {scene.background} background"] * 4])


def train_text_encoders(text: TextEncoders, rng: random.Random) -> None:
    """Teaches each encoder to tell a caption's colour, shape and background to a linear probe."""
    probes = torch.nn.ModuleList(torch.nn.Linear(TEXT_WIDTH, 3 * len(COLOURS)) for _ in range(2))
    everything = torch.nn.ModuleList([text.clip, text.t5, probes])
    descent = Descent(everything, 4e-3, inner=lambda name: "embed" not in name)
    colours = list(COLOURS)
    for _ in descent.schedule(TEXT_STEPS):
        scenes = [Scene.choose(rng) for _ in range(32)]
        captions = [loose_caption(scene, rng) for scene in scenes]
        labels = torch.tensor(
            [(colours.index(s.colour), SHAPES.index(s.shape), colours.index(s.background)) for s in scenes]
        )
        summaries = text.pooled(captions), text.states(captions, rng.choice((8, 16, 64))).mean(1)
        logits = torch.cat([probe(x) for probe, x in zip(probes, summaries, strict=True)])
        loss = cross_entropy(logits.view(-1, len(COLOURS), 3), labels.repeat(2, 1))
        descent.step(loss)
    print(f"text encoders: loss {loss:.4f}", flush=True)


@torch.no_grad()
def set_latent_scale(vae: AutoencoderKL, rng: random.Random) -> None:
    images = [Scene.choose(rng).draw(rng) for _ in range(256)]
    latents = vae.encode(to_pixels(images)).latent_dist.sample()
    vae.register_to_config(
        shift_factor=round(latents.mean().item(), 4),
        scaling_factor=round(1 / latents.std().item(), 4),
    )


@torch.no_grad()
def make_dataset(
    vae: AutoencoderKL, text: TextEncoders, rng: random.Random
) -> tuple[torch.Tensor, list[str], torch.Tensor]:
    """Packed latents, captions and pooled text. One picture in 16 is clutter, for breadth."""
    latents, captions, pooled = [], [], []
    for _ in range(PICTURES // 16):
        scenes = [Scene.choose(rng) for _ in range(15)]
        images = [scene.draw(rng) for scene in scenes] + [draw_clutter(rng)]
        captions += [loose_caption(scene, rng) for scene in scenes] + ["a picture"]
        drawn = vae.encode(to_pixels(images)).latent_dist.sample().contiguous()
        scaled = (drawn - vae.config.shift_factor) * vae.config.scaling_factor
        latents.append(FluxPipeline._pack_latents(scaled, *scaled.shape))
        pooled.append(text.pooled(captions[-16:]))
    return torch.cat(latents), captions, torch.cat(pooled)


def make_transformer() -> FluxTransformer2DModel:
    transformer = FluxTransformer2DModel(
        num_layers=2,
        num_single_layers=4,
        attention_head_dim=32,
        num_attention_heads=4,
        joint_attention_dim=TEXT_WIDTH,
        pooled_projection_dim=TEXT_WIDTH,
        guidance_embeds=True,
        axes_dims_rope=(4, 14, 14),
    )
    # Zero modulation makes each block start as the identity.
    for name, weight in transformer.named_parameters():
        if ".linear." in name or "guidance_embedder.linear_2" in name:
            torch.nn.init.zeros_(weight)
    return transformer


def train_transformer(
    transformer: FluxTransformer2DModel, vae: AutoencoderKL, text: TextEncoders, rng: random.Random
) -> None:
    """Flow matching. Guidance takes random values, so the model learns to draw alike at any."""
    latents, captions, pooled = make_dataset(vae, text, rng)
    image_ids = FluxPipeline._prepare_latent_image_ids(1, 4, 4, "cpu", torch.float32)
    descent = Descent(transformer, 3e-3, inner=lambda name: "blocks" in name and "norm" not in name)
    recent_loss = 0.0
    for step in descent.schedule(TRANSFORMER_STEPS):
        length, batch = rng.choices(list(TEXT_LENGTHS), list(TEXT_LENGTHS.values()))[0]
        chosen = rng.sample(range(len(captions)), batch)
        with torch.no_grad():
            states = text.states([captions[i] for i in chosen], length)
        clean = latents[chosen]
        noise = torch.randn_like(clean)
        sigmas = torch.sigmoid(0.7 + 1.3 * torch.randn(batch))
        prediction = transformer(
            hidden_states=torch.lerp(clean, noise, sigmas[:, None, None]),
            encoder_hidden_states=states,
            pooled_projections=pooled[chosen],
            timestep=sigmas,
            guidance=torch.tensor([rng.choice((1, 3.5, rng.uniform(0, 8))) for _ in chosen]),
            img_ids=image_ids,
            txt_ids=torch.zeros(length, 3),
        ).sample
        loss = mse_loss(prediction, noise - clean)
        descent.step(loss)
        recent_loss += loss.item() / 100
        if step % 100 == 99:
            print(f"transformer step {step + 1}: loss {recent_loss:.4f}", flush=True)
            recent_loss = 0.0


def start_stage() -> random.Random:
    torch.manual_seed(0)
    return random.Random(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    parts.write_index_and_scheduler(model, dev=True)
    tokenizers = parts.write_tokenizers(model)

    if not (model / "vae").exists():
        rng = start_stage()
        vae = parts.make_vae((8, 16, 32, 48), groups=2)
        train_vae(vae, rng)
        set_latent_scale(vae, rng)
        vae.half().save_pretrained(model / "vae")

    if not (model / "text_encoder_2").exists():
        rng = start_stage()
        clip = parts.make_clip(len(tokenizers[0]), TEXT_WIDTH)
        t5 = parts.make_t5(len(tokenizers[1]), TEXT_WIDTH)
        train_text_encoders(TextEncoders(*tokenizers, clip, t5), rng)
        clip.bfloat16().save_pretrained(model / "text_encoder")
        t5.bfloat16().save_pretrained(model / "text_encoder_2")

    if not (model / "transformer").exists():
        vae = AutoencoderKL.from_pretrained(model / "vae").to(memory_format=torch.channels_last)
        clip = CLIPTextModel.from_pretrained(model / "text_encoder")
        t5 = T5EncoderModel.from_pretrained(model / "text_encoder_2")
        rng = start_stage()
        transformer = make_transformer()
        train_transformer(transformer, vae, TextEncoders(*tokenizers, clip, t5), rng)
        transformer.bfloat16().save_pretrained(model / "transformer")


if __name__ == "__main__":
    main()
