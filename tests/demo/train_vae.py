"""Trains the tiny model's VAE."""

import math
import random
from collections.abc import Sequence

import numpy as np
import torch
from diffusers import AutoencoderKL
from PIL import Image

from tests.demo.descent import Descent
from tests.demo.pictures import Scene, draw_clutter

# Crops cost a quarter as much, but group norm sees the whole picture, so whole pictures come last.
CROP_STEPS = 1500
WHOLE_STEPS = 700
BATCH = 8
KL_WEIGHT = 1e-3


def to_pixels(images: Sequence[Image.Image]) -> torch.Tensor:
    """[N, 3, H, W] from -1 to 1, channels last in memory."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1


def draw_batch(rng: random.Random, crop: bool) -> torch.Tensor:
    images = [Scene.choose(rng).draw(rng) if i % 3 == 0 else draw_clutter(rng) for i in range(BATCH)]
    if crop:
        corners = [(rng.randrange(33), rng.randrange(33)) for _ in images]
        images = [i.crop((x, y, x + 32, y + 32)) for i, (x, y) in zip(images, corners, strict=True)]
    return to_pixels(images)


@torch.no_grad()
def start_nearly_linear(vae: AutoencoderKL) -> None:
    """Idle residual branches and little noise, so that colours get through from the first step."""
    for name, weight in vae.named_parameters():
        if "conv2" in name or "to_out" in name:
            weight.zero_()
        elif "upsamplers" in name and weight.ndim > 1:
            torch.nn.init.dirac_(weight)
        elif weight.ndim > 1:
            torch.nn.init.orthogonal_(weight, gain=0.3 if "conv_out" in name else 1)
    vae.encoder.conv_out.bias[16:] = -6
    # Group norm forgets a picture's contrast, unless a constant part sets the scale.
    for convolution in (vae.encoder.conv_in, vae.decoder.conv_in):
        convolution.bias.normal_()


def train_vae(vae: AutoencoderKL, rng: random.Random) -> None:
    start_nearly_linear(vae)
    vae.to(memory_format=torch.channels_last)
    descent = Descent(vae, 4e-3, inner=lambda name: "conv_out" not in name)
    for step in descent.schedule(CROP_STEPS + WHOLE_STEPS):
        pixels = draw_batch(rng, crop=step < CROP_STEPS)
        posterior = vae.encode(pixels).latent_dist
        error = vae.decode(posterior.sample()).sample - pixels
        divergence = posterior.kl().mean() / math.prod(posterior.mean.shape[1:])
        descent.step(error.square().mean() + 0.3 * error.abs().mean() + KL_WEIGHT * divergence)
        if step % 100 == 0:
            print(f"vae step {step}: mean error {error.abs().mean():.4f}", flush=True)
    vae.to(memory_format=torch.contiguous_format)
