"""Checks dit-validate's held-out loss against diffusers, and its event file with TensorBoard and wandb.

    python -m tests.parity.validation BIN [--record]

--record also writes tests/parity/validation/, with which the quick tests compare.
"""

import argparse
import json
import os
import queue
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.parity.families import Conditions, load_family
from tests.parity.peer import check_standard_normal, check_uncorrelated, read_pixels
from tests.parity.results import using_result
from tests.parity.t5_mask import load_masked_family

DATA = Path("tests/data").absolute()
STORED = Path("tests/parity/validation")
SIGMAS = torch.tensor([0.2, 0.4, 0.6, 0.8])
EXACT = ("--device", "cpu", "--mixed-precision", "no")
MODELS = {
    "random-dev": {"lora": "dev-rank3-alpha6.safetensors", "text_length": 8},
    "random-sd35-medium": {"lora": "sd35-medium-rank4.safetensors", "text_length": 8},
    "random-klein": {"lora": "klein-rank4.safetensors", "text_length": 20},
    "random-z-image": {"lora": "z-image-rank4.safetensors", "text_length": 70},
    "random-krea2": {"lora": "krea2-rank4.safetensors", "text_length": 70},
    "random-flux3": {"lora": "flux3-text-rank2.safetensors", "text_length": 100},
    "random-qwen-image-2.1": {
        "lora": "qwen-image-2.1-rank4.safetensors",
        "text_length": 400,
        "step": 32,
        "sizes": "32,64",
    },
}

Record = dict[str, Any]
Curves = dict[str, list[tuple[int, float]]]


def read_lines(text: str) -> list[Record]:
    return [json.loads(line) for line in text.splitlines()]


class Workshop:
    """A new folder, with a cache that holds images out."""

    def __init__(self, tools: Path, folder: Path, model: str, *bucket_flags: object) -> None:
        self.tools, self.folder, self.family = tools, folder, load_family(str(DATA / model))
        self.text_length = MODELS[model]["text_length"]
        folder.mkdir()
        step = MODELS[model].get("step", 16)
        sizes = ("--bucket-reso-steps", step, "--minimum-image-size", 16, "--validation-split", 0.8)
        listed = self.run(
            "dit-bucket", DATA / "images", *sizes, *bucket_flags, "--preview", "crops", "--json"
        )
        self.held_out = [sample for sample in read_lines(listed) if sample.get("held_out")]
        self.run("dit-vae-encode", "--model", DATA / model, *EXACT)
        self.run("dit-text-encode", "--max-sequence-length", self.text_length, *EXACT)

    def run(self, tool: str, *arguments: object) -> str:
        command = [self.tools / tool, "--quiet", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    def losses(self) -> list[Record]:
        return read_lines((self.folder / "output/validation/loss.jsonl").read_text(encoding="utf-8"))

    def _errors(self, sample: Record, noise: torch.Tensor, guidance: float) -> torch.Tensor:
        """At each noise level. Only the noise and the crop come from the tools."""
        pipeline, count = self.family.pipeline, len(SIGMAS)
        mean = self.family.posterior(read_pixels(self.folder / "crops" / f"{sample['id']}.png")).mean
        latent = self.family.normalise(mean)
        encoded = self.family.encode(sample["caption"], self.text_length)
        given = Conditions.of(SIGMAS, [{key: value[0] for key, value in encoded.items()}] * count, guidance)
        noisy = torch.lerp(latent, noise, SIGMAS.view(-1, 1, 1, 1))
        squares = (self.family.predict(pipeline.transformer, noisy, given) - (noise - latent)).square()
        if sample.get("mask"):
            x, y, width, height = sample["crop"]
            mask = Image.open(self.folder / sample["mask"]).crop((x, y, x + width, y + height))
            levels = torch.from_numpy(np.array(mask.resize(sample["bucket"], Image.LANCZOS)))
            squares *= torch.nn.functional.avg_pool2d(levels[None] / 255, 8)
        return squares.mean(dim=(1, 2, 3))

    @torch.no_grad()
    def check_loss(self, target: Path, guidance: float = 1) -> Record:
        """Returns diffusers' figures."""
        self.run("dit-validate", target, "--dump-loss", "dump.safetensors", *EXACT)
        dump = load_file(self.folder / "dump.safetensors")
        noises = [dump[f"noise.{sample['id']}"] for sample in self.held_out]
        assert len(noises) == sum(name.startswith("noise.") for name in dump) > 1
        assert torch.equal(dump["sigmas"], SIGMAS)
        for noise in noises:
            check_standard_normal(noise, "the noise")
            check_uncorrelated(noise)
        with using_result(self.family.pipeline, target):
            errors = [self._errors(*pair, guidance) for pair in zip(self.held_out, noises, strict=True)]
        by_sigma = torch.stack(errors).mean(dim=0)
        expected = {"loss": by_sigma.mean().item(), "by_sigma": by_sigma.tolist(), "images": len(noises)}
        found = self.losses()[-1]
        np.testing.assert_allclose(dump["by_sigma"], by_sigma, rtol=1e-5)
        for key, value in expected.items():
            np.testing.assert_allclose(found[key], value, rtol=1e-5)
        miss = abs(found["loss"] / expected["loss"] - 1)
        print(f"{self.folder.name}: {len(noises)} images, loss off by {miss:.1e}")
        return expected


def read_with_tensorboard(folder: Path) -> Curves:
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def read_with_wandb(folder: Path) -> Curves:
    """With the parts of `wandb sync` that find and convert events. What it would upload stays in a queue."""
    os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    import wandb  # noqa: PLC0415
    from wandb.sdk.interface.interface_queue import InterfaceQueue  # noqa: PLC0415
    from wandb.sdk.internal import settings_static, tb_watcher  # noqa: PLC0415
    from wandb.sync.sync import SyncThread  # noqa: PLC0415

    (file,) = folder.glob("events.*")
    _, (logs,), root = SyncThread([], sync_tensorboard=True)._find_tfevent_files(str(file))
    uploads: queue.Queue[Any] = queue.Queue()
    settings = settings_static.SettingsStatic(
        dict(wandb.Settings(root_dir=str(folder.parents[1]), run_id="run", x_start_time=0))
    )
    watcher = tb_watcher.TBWatcher(
        settings, wandb.proto.wandb_internal_pb2.RunRecord(), InterfaceQueue(uploads), force=True
    )
    watcher.add(logs, save=False, root_dir=root)
    watcher.finish()
    curves: Curves = {}
    for record in uploads.queue:
        row = {item.key: json.loads(item.value_json) for item in record.history.item}
        for tag in filter(lambda key: "/" in key, row):
            curves.setdefault(tag, []).append((row["global_step"], row[tag]))
    return curves


def check_events(shop: Workshop) -> None:
    metrics = read_lines((shop.folder / "output/metrics.jsonl").read_text(encoding="utf-8"))
    expected = {
        f"train/{key}": [(line["step"], line[key]) for line in metrics] for key in ("loss", "lr", "grad_norm")
    }
    expected["validation/loss"] = [(line["step"], line["loss"]) for line in shop.losses()]
    for read in (read_with_tensorboard, read_with_wandb):
        found = read(shop.folder / "output/validation")
        assert found.keys() == expected.keys(), found.keys()
        for tag, curve in expected.items():
            np.testing.assert_allclose(found[tag], curve, rtol=1e-6)
        print(f"{read.__name__}: {sum(map(len, found.values()))} points are the run's")


def check_run(tools: Path, work: Path) -> None:
    """With masks, a guidance of its own, and more held-out images than one window of modulation takes."""
    masks = work / "masks"
    for image in (DATA / "images").rglob("*.png"):
        path = masks / image.relative_to(DATA / "images")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.linear_gradient("L").resize(Image.open(image).size).save(path)
    shop = Workshop(tools, work / "run", "random-dev", "--resolution", "32,64", "--mask-dir", masks)
    assert all(sample["mask"] for sample in shop.held_out)
    flags = (
        "--guidance-scale",
        3.5,
        "--learning-rate",
        1e-2,
        "--max-train-steps",
        6,
        "--validation-steps",
        2,
    )
    shop.run("dit-train", *flags, *EXACT)
    shop.check_loss(shop.folder / "output/adapters/output-6.safetensors", guidance=3.5)
    shop.run("dit-validate", *EXACT)
    check_events(shop)


def check_t5_mask(tools: Path, work: Path) -> None:
    shop = Workshop(tools, work / "t5-mask", "random-dev", "--resolution", "48,64")
    shop.family, shop.text_length = load_masked_family(str(DATA / "random-dev")), 100
    shop.run("dit-text-encode", "--apply-t5-attn-mask", "--max-sequence-length", shop.text_length, *EXACT)
    shop.check_loss(DATA / "loras" / MODELS["random-dev"]["lora"])


def record_events(path: Path) -> None:
    """Of the figures in tests/unit/test_events.c."""
    start = 1e9 - 1e-3
    rows = [
        (start, 0, {"validation/loss": 0.75}),
        (1e9, 1, {"train/loss": 0.5, "train/lr": 1e-4, "train/grad_norm": 2}),
        (1e9 + 1.5, 2, {"train/lr": 1e-4}),
        (
            1e9 + 3,
            300,
            {"train/loss": 0.25, "train/lr": 0, "train/grad_norm": 0.125, "validation/loss": 0.625}
            | {"validation/loss_ema": 0.75},
        ),
    ]
    events = [
        Event(wall_time=start, file_version="brain.Event:2"),
        Event(wall_time=start, session_log=SessionLog(status=SessionLog.START)),
    ]
    for time, step, scalars in rows:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        events.append(Event(wall_time=time, step=step, summary=Summary(value=values)))
    with path.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path)
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    for library in (diffusers, transformers):
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
    tools, losses = options.tools.absolute(), {}
    with tempfile.TemporaryDirectory() as work:
        for model, case in MODELS.items():
            shop = Workshop(tools, Path(work, model), model, "--resolution", case.get("sizes", "48,64"))
            losses[model] = case | shop.check_loss(DATA / "loras" / case["lora"])
        check_t5_mask(tools, Path(work))
        check_run(tools, Path(work))
    if options.record:
        STORED.mkdir(exist_ok=True)
        (STORED / "losses.json").write_text(json.dumps(losses, indent=2) + "\n", encoding="utf-8")
        record_events(STORED / "events")


if __name__ == "__main__":
    main()
