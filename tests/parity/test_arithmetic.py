"""dit-lora mix, resize and extract, against PyTorch's SVD and by the weights that diffusers gets."""

import copy
import json
import shutil
import subprocess
import unittest
from pathlib import Path

import diffusers
import torch
from safetensors.torch import load_file, save_file

from tests.parity.families import Tensors
from tests.parity.test_forms import BIN, WORK, family_of, folder_of, fresh, load_whole, saved

MODELS = ("dev", "sd35-medium", "klein", "z-image", "krea2", "flux3", "qwen-image-2.1")


def setUpModule() -> None:
    WORK.mkdir(exist_ok=True)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    diffusers.logging.set_verbosity(diffusers.logging.CRITICAL)
    diffusers.logging.disable_progress_bar()


def tearDownModule() -> None:
    shutil.rmtree(WORK)


def compute(*arguments: object) -> tuple[Path, dict]:
    path = fresh("result.safetensors")
    done = subprocess.run(
        [BIN / "dit-lora", *map(str, arguments), path, "--json"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{arguments}: {done.stderr}"
    return path, json.loads(done.stdout)


def changes_in_diffusers(name: str, path: Path) -> Tensors:
    pipeline = copy.deepcopy(family_of(name).pipeline)
    load_whole(pipeline, path)
    return {
        module: layer.get_delta_weight(next(iter(layer.lora_A))).flatten(1).double()
        for module, layer in pipeline.transformer.named_modules()
        if hasattr(layer, "lora_A") and next(iter(layer.lora_B.values())).weight.any()
    }


def changes_in_file(path: Path, down: str = ".lora_A.weight", up: str = ".lora_B.weight") -> Tensors:
    tensors = load_file(path)
    layers = [key.removesuffix(down) for key in tensors if key.endswith(down)]
    return {layer: tensors[layer + up].double() @ tensors[layer + down].double() for layer in layers}


def with_spectrum(rows: int, cols: int, values: torch.Tensor) -> torch.Tensor:
    left, right = (torch.linalg.qr(torch.randn(side, len(values))).Q for side in (rows, cols))
    return (left * values) @ right.T


def least_error(change: torch.Tensor, rank: int) -> torch.Tensor:
    """The truncated SVD's. The squared singular values are eigenvalues, which take a tenth of the time."""
    gram = change @ change.T if len(change) < len(change.T) else change.T @ change
    return torch.linalg.eigvalsh(gram)[:-rank].sum().clamp(min=0).sqrt()


def check_nearest(label: str, found: Tensors, wanted: Tensors, rank: int) -> float:
    """Gives the squared error."""
    assert found.keys() == wanted.keys(), f"{label}: {found.keys() ^ wanted.keys()}"
    ratios, squares = [], 0.0
    for layer, change in wanted.items():
        error, least = (found[layer] - change).norm(), least_error(change, rank)
        assert error <= 1.01 * least + 1e-6 * change.norm(), f"{label}, {layer}: {error} for {least}"
        ratios.append(float(error / least) if least > 1e-5 * change.norm() else 1.0)
        squares += float(error) ** 2
    print(f"{label}: at most {max(ratios):.4f} times the truncated SVD's error")
    return squares


def total(changes: Tensors) -> float:
    return sum(float(change.norm()) ** 2 for change in changes.values())


def model_folder(config: Path, weights: Tensors) -> Path:
    folder = fresh("model")
    folder.mkdir()
    shutil.copy(config, folder)
    save_file(
        {key: weight.contiguous() for key, weight in weights.items()},
        folder / "diffusion_pytorch_model.safetensors",
    )
    return folder


class Arithmetic(unittest.TestCase):
    def test_every_family(self) -> None:
        for name in MODELS:
            with self.subTest(name):
                model, config = (
                    family_of(name).pipeline.transformer,
                    folder_of(name) / "transformer/config.json",
                )
                base = model.state_dict()
                tuned = {key: weight + 0.01 * torch.randn_like(weight) for key, weight in base.items()}
                differences = {key: tuned[key].double() - base[key].double() for key in base}
                wanted = {
                    module: differences[module + ".weight"].flatten(1)
                    for module, layer in model.named_modules()
                    if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)
                }
                first, record = compute(
                    "extract", "--model", folder_of(name), "--rank", 6, model_folder(config, tuned)
                )
                ones = changes_in_diffusers(name, first)
                lost = check_nearest(f"extract, {name}", ones, wanted, 6)
                self.assertAlmostEqual(record["kept"], (total(wanted) - lost) / total(differences), 4)

                some = dict(list(wanted.items())[1::2])
                drawn = {}
                for layer, change in some.items():
                    drawn[f"transformer.{layer}.lora_A.weight"] = (
                        torch.randn(3, change.shape[1]) / 30
                    ).bfloat16()
                    drawn[f"transformer.{layer}.lora_B.weight"] = (
                        torch.randn(change.shape[0], 3) / 30
                    ).bfloat16()
                second = saved(drawn)
                others = changes_in_file(second)
                summed = {
                    layer: 0.7 * one - 1.3 * others.get(f"transformer.{layer}", 0)
                    for layer, one in ones.items()
                }
                terms = ("--model", folder_of(name), f"{first}:0.7", f"{second}:-1.3")
                exact, _ = compute("mix", *terms)
                check_nearest(f"exact mix, {name}", changes_in_diffusers(name, exact), summed, 9)
                for command in (("mix", *terms), ("resize", exact)):
                    path, record = compute(*command, "--rank", 4, "--save-precision", "fp32")
                    lost = check_nearest(f"{command[0]}, {name}", changes_in_diffusers(name, path), summed, 4)
                    self.assertAlmostEqual(record["kept"], 1 - lost / total(summed), 4)

    def test_layers_of_real_size(self) -> None:
        """dit-lora takes the sizes from the tensors, so five layers stand for a model."""
        width = 3072
        steps = torch.arange(1.0, width + 1)
        spectra = {"attn.to_q": steps**-0.25, "attn.to_k": 1 / steps, "attn.to_v": 1 + 0.3 * (steps <= 128)}
        changes = {layer: with_spectrum(width, width, values) for layer, values in spectra.items()}
        changes["attn.to_out.0"] = torch.randn(width, width) / 1000
        changes["ff.net.2"] = torch.randn(width, 4 * width) / 1000
        tuned = {
            f"transformer_blocks.0.{layer}.weight": change.bfloat16() for layer, change in changes.items()
        }
        config = folder_of("dev") / "transformer/config.json"
        base = model_folder(config, {key: torch.zeros_like(weight) for key, weight in tuned.items()})
        wanted = {
            "transformer." + key.removesuffix(".weight"): weight.double() for key, weight in tuned.items()
        }
        for rank in (16, 128):
            path, record = compute("extract", "--model", base, "--rank", rank, model_folder(config, tuned))
            self.assertEqual(record["dtype"], "bf16")
            check_nearest(f"extract, {width} wide, rank {rank}", changes_in_file(path), wanted, rank)

    def test_a_fused_layer_stays_one_matrix(self) -> None:
        source, names = (
            Path("tests/data/forms/schnell-kohya.safetensors"),
            (".lora_down.weight", ".lora_up.weight"),
        )
        wanted = {layer: change * 2 / 8 for layer, change in changes_in_file(source, *names).items()}
        path, _ = compute("resize", "--rank", 3, source)
        self.assertEqual({len(a) for key, a in load_file(path).items() if key.endswith(names[0])}, {3})
        check_nearest("resize, kohya", changes_in_file(path, *names), wanted, 3)
