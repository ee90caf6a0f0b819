"""Checks FLUX.1's classifier-free guidance against diffusers' true_cfg_scale.

    python -m tests.parity.guidance BIN [--record]

--record also writes tests/parity/validation/guidance.json, with which the quick tests compare.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.parity.families import load_family

DATA = Path("tests/data").absolute()
STORED = Path("tests/parity/validation/guidance.json")
EXACT = "--device cpu --mixed-precision no --quiet"
# By model: dit-validate's flags, and the pipeline's arguments for them.
CASES = {
    "random-schnell": ("--validation-guidance 3", {"true_cfg_scale": 3}),
    "random-dev": ("--validation-guidance 2 --true-cfg-scale 4", {"guidance_scale": 2, "true_cfg_scale": 4}),
}


def render(tools: Path, folder: str, model: str, flags: str) -> dict[str, torch.Tensor]:
    commands = [
        f"dit-bucket {DATA}/images --resolution 64 --bucket-reso-steps 16 --minimum-image-size 16 --quiet",
        f"dit-text-encode --model {DATA / model} --max-sequence-length 8 {EXACT}",
        f"dit-validate {DATA / model} --validation-prompt red --validation-negative-prompt blue {flags}"
        f" --validation-resolution 32x16 --validation-num-inference-steps 3 --dump dump {EXACT}",
    ]
    for command in commands:
        tool, *arguments = command.split()
        subprocess.run([tools / tool, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return load_file(f"{folder}/dump")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path)
    parser.add_argument("--record", action="store_true")
    given = parser.parse_args()
    stored = {}
    for model, (flags, arguments) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            dump = render(given.tools.absolute(), folder, model, flags)
        texts = {"prompt": "red", "negative_prompt": "blue", "max_sequence_length": 8}
        expected = load_family(str(DATA / model)).denoise(
            dump["noise"], width=32, height=16, num_inference_steps=3, **texts, **arguments
        )
        torch.testing.assert_close(dump["latents"], expected, rtol=0, atol=1e-4)
        stored[model] = {"flags": flags, "latents": [round(x, 5) for x in expected.flatten()[:16].tolist()]}
    if given.record:
        STORED.write_text(json.dumps(stored) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
