"""The baseline does the work of diffusers' FLUX.1: the same prediction, and the same adapter gradients."""

import unittest

import torch
from diffusers import FluxPipeline, FluxTransformer2DModel

from tests.bench.peer_training import add_lora
from tests.gpu.plain_flux import PlainFlux, positions_of


class PlainFluxTest(unittest.TestCase):
    def compare(self, fixture: str, checkpointing: bool) -> None:
        torch.manual_seed(0)
        peer = FluxTransformer2DModel.from_pretrained(
            f"tests/data/{fixture}/transformer", dtype=torch.float32
        )
        shape = dict(peer.config)
        plain = PlainFlux(shape)
        plain.checkpointing = checkpointing
        add_lora(peer, 4)
        add_lora(plain, 4)
        trained = {name: tensor for name, tensor in peer.named_parameters() if tensor.requires_grad}
        for tensor in trained.values():
            tensor.data.normal_(0, 0.1)
        plain.load_state_dict(peer.state_dict())

        image, text = torch.randn(2, 9, shape["in_channels"]), torch.randn(2, 5, shape["joint_attention_dim"])
        pooled, sigma, guidance = torch.randn(2, shape["pooled_projection_dim"]), torch.rand(2), torch.rand(2)
        expected = peer(
            image,
            text,
            pooled,
            sigma,
            img_ids=FluxPipeline._prepare_latent_image_ids(1, 3, 3, "cpu", torch.float32),
            txt_ids=torch.zeros(5, 3),
            guidance=guidance if shape["guidance_embeds"] else None,
        ).sample
        found = plain(image, text, pooled, sigma, guidance, positions_of(5, 3))
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-3 * expected.abs().max().item())
        (expected.square().sum() + found.square().sum()).backward()
        for name, tensor in trained.items():
            self.assertLessEqual(
                (plain.get_parameter(name).grad - tensor.grad).norm(), 1e-3 * tensor.grad.norm()
            )

    def test_with_guidance(self) -> None:
        self.compare("random-dev", checkpointing=False)

    def test_without_guidance_and_with_checkpointing(self) -> None:
        self.compare("random-schnell", checkpointing=True)
