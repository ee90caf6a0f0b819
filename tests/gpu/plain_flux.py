"""FLUX.1's transformer in plain PyTorch, for machines without diffusers.

Its modules have the names of diffusers' checkpoints, so the same PEFT targets apply. Like diffusers, it keeps
q, k and v as separate layers and turns positions in fp32. test_plain_flux.py holds it to diffusers' results.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

EPSILON = 1e-6
WAVE_FEATURES = 256
Turns = tuple[Tensor, Tensor]  # the cosines and sines of each token


def normed(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], eps=EPSILON) * (1 + scale) + shift


def waves(value: Tensor) -> Tensor:
    half = WAVE_FEATURES // 2
    rates = torch.exp(torch.arange(half, device=value.device) * (-math.log(10000) / half))
    angles = 1000 * value.float()[:, None] * rates
    return torch.cat([angles.cos(), angles.sin()], -1)


def turns_of(positions: Tensor, axes: list[int]) -> Turns:
    rates = [10000 ** -(torch.arange(0, size, 2, device=positions.device) / size) for size in axes]
    angles = torch.cat([positions[:, axis, None] * rate for axis, rate in enumerate(rates)], -1)
    angles = angles.repeat_interleave(2, -1)[:, None]
    return angles.cos(), angles.sin()


def turned(x: Tensor, turns: Turns) -> Tensor:
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    return (x * turns[0] + torch.stack([-odd, even], -1).flatten(-2) * turns[1]).to(x.dtype)


class DenseGradient(torch.autograd.Function):
    """A single block's attention gets its gradient as a slice of a wider one, and a double block's does not.
    Given both, PyTorch 2.11 ends in an illegal memory access on an H100."""

    @staticmethod
    def forward(_: object, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(_: object, gradient: Tensor) -> Tensor:
        return gradient.contiguous()


def attend(q: Tensor, k: Tensor, v: Tensor, turns: Turns) -> Tensor:
    by_head = (x.transpose(1, 2) for x in (turned(q, turns), turned(k, turns), v))
    return DenseGradient.apply(functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2))


class Embedder(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.linear_1, self.linear_2 = nn.Linear(inputs, width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear_2(functional.silu(self.linear_1(x.to(self.linear_1.weight.dtype))))


class Modulation(nn.Module):
    def __init__(self, width: int, parts: int) -> None:
        super().__init__()
        self.linear, self.parts = nn.Linear(width, parts * width), parts

    def forward(self, vector: Tensor) -> tuple[Tensor, ...]:
        return self.linear(functional.silu(vector))[:, None].chunk(self.parts, -1)


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        up = nn.ModuleDict({"proj": nn.Linear(width, 4 * width)})
        self.net = nn.ModuleDict({"0": up, "2": nn.Linear(4 * width, width)})

    def forward(self, x: Tensor) -> Tensor:
        return self.net["2"](functional.gelu(self.net["0"]["proj"](x), approximate="tanh"))


class Attention(nn.Module):
    IMAGE = ("to_q", "to_k", "to_v", "norm_q", "norm_k")
    TEXT = ("add_q_proj", "add_k_proj", "add_v_proj", "norm_added_q", "norm_added_k")

    def __init__(self, width: int, head_size: int, double: bool) -> None:
        super().__init__()
        self.head_size = head_size
        for names in (self.IMAGE, self.TEXT) if double else (self.IMAGE,):
            for name in names[:3]:
                self.add_module(name, nn.Linear(width, width))
            for name in names[3:]:
                self.add_module(name, nn.RMSNorm(head_size, EPSILON))
        if double:
            self.to_out, self.to_add_out = nn.ModuleList([nn.Linear(width, width)]), nn.Linear(width, width)

    def project(self, x: Tensor, names: tuple[str, ...]) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = (getattr(self, name)(x).unflatten(-1, (-1, self.head_size)) for name in names[:3])
        return getattr(self, names[3])(q), getattr(self, names[4])(k), v


class DoubleBlock(nn.Module):
    def __init__(self, width: int, head_size: int) -> None:
        super().__init__()
        self.norm1, self.norm1_context = Modulation(width, 6), Modulation(width, 6)
        self.attn = Attention(width, head_size, double=True)
        self.ff, self.ff_context = FeedForward(width), FeedForward(width)

    def forward(self, text: Tensor, image: Tensor, vector: Tensor, turns: Turns) -> tuple[Tensor, Tensor]:
        of_text, of_image = self.norm1_context(vector), self.norm1(vector)
        pairs = zip(
            self.attn.project(normed(text, *of_text[:2]), Attention.TEXT),
            self.attn.project(normed(image, *of_image[:2]), Attention.IMAGE),
            strict=True,
        )
        attended = attend(*(torch.cat(pair, 1) for pair in pairs), turns)
        text = text + of_text[2] * self.attn.to_add_out(attended[:, : text.shape[1]])
        image = image + of_image[2] * self.attn.to_out[0](attended[:, text.shape[1] :])
        return (
            text + of_text[5] * self.ff_context(normed(text, *of_text[3:5])),
            image + of_image[5] * self.ff(normed(image, *of_image[3:5])),
        )


class SingleBlock(nn.Module):
    def __init__(self, width: int, head_size: int) -> None:
        super().__init__()
        self.norm, self.attn = Modulation(width, 3), Attention(width, head_size, double=False)
        self.proj_mlp, self.proj_out = nn.Linear(width, 4 * width), nn.Linear(5 * width, width)

    def forward(self, x: Tensor, vector: Tensor, turns: Turns) -> Tensor:
        shift, scale, gate = self.norm(vector)
        inputs = normed(x, shift, scale)
        attended = attend(*self.attn.project(inputs, Attention.IMAGE), turns)
        hidden = functional.gelu(self.proj_mlp(inputs), approximate="tanh")
        return x + gate * self.proj_out(torch.cat([attended, hidden], -1))


class PlainFlux(nn.Module):
    def __init__(self, shape: dict) -> None:
        """`shape` is a diffusers config."""
        super().__init__()
        self.shape, self.checkpointing = shape, False
        head_size = shape["attention_head_dim"]
        width = shape["num_attention_heads"] * head_size
        inputs = {"timestep_embedder": WAVE_FEATURES, "text_embedder": shape["pooled_projection_dim"]}
        if shape["guidance_embeds"]:
            inputs["guidance_embedder"] = WAVE_FEATURES
        self.time_text_embed = nn.ModuleDict({name: Embedder(size, width) for name, size in inputs.items()})
        self.x_embedder = nn.Linear(shape["in_channels"], width)
        self.context_embedder = nn.Linear(shape["joint_attention_dim"], width)
        self.transformer_blocks = nn.ModuleList(
            DoubleBlock(width, head_size) for _ in range(shape["num_layers"])
        )
        self.single_transformer_blocks = nn.ModuleList(
            SingleBlock(width, head_size) for _ in range(shape["num_single_layers"])
        )
        self.norm_out, self.proj_out = Modulation(width, 2), nn.Linear(width, shape["in_channels"])

    def run(self, block: nn.Module, *inputs: Tensor | Turns) -> Tensor | tuple[Tensor, Tensor]:
        return checkpoint(block, *inputs, use_reentrant=False) if self.checkpointing else block(*inputs)

    def forward(
        self, image: Tensor, text: Tensor, pooled: Tensor, sigma: Tensor, guidance: Tensor, positions: Tensor
    ) -> Tensor:
        """`positions` is [text tokens + image tokens, 3]."""
        inputs = {
            "timestep_embedder": waves(sigma),
            "guidance_embedder": waves(guidance),
            "text_embedder": pooled,
        }
        vector = sum(embedder(inputs[name]) for name, embedder in self.time_text_embed.items())
        turns = turns_of(positions, self.shape["axes_dims_rope"])
        text, image = self.context_embedder(text), self.x_embedder(image)
        for block in self.transformer_blocks:
            text, image = self.run(block, text, image, vector, turns)
        x = torch.cat([text, image], 1)
        for block in self.single_transformer_blocks:
            x = self.run(block, x, vector, turns)
        scale, shift = self.norm_out(vector)
        return self.proj_out(normed(x[:, text.shape[1] :], shift, scale))


def positions_of(text_tokens: int, side: int) -> Tensor:
    steps = torch.arange(side, dtype=torch.float32)
    return torch.cat([torch.zeros(text_tokens, 3), torch.cartesian_prod(torch.zeros(1), steps, steps)])
