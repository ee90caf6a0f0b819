"""klein's Qwen3-4B at its real size with random weights, by dit-text-encode and by transformers.

Our figure is a whole process, loading and saving included, over its texts. The peer's model is loaded, which
takes 16 GB where fp32 is its faster type.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image
from transformers import Qwen3Config, Qwen3ForCausalLM

from tests.bench.peer_step import fastest_type
from tests.bench.peer_tools import quickest
from tests.bench.peer_training import with_random_weights
from tests.bench.tools import Bench

SMALL = Path("tests/data/random-klein")
QWEN3_4B = Qwen3Config(
    hidden_size=2560,
    intermediate_size=9728,
    num_hidden_layers=36,
    num_attention_heads=32,
    num_key_value_heads=8,
    head_dim=128,
    tie_word_embeddings=True,
)
USED_LAYERS, TOKENS, CAPTION_TOKENS, PHOTOS, LEAST_SPEEDUP = 27, 512, 30, 2, 1.2


def make(folder: Path) -> None:
    """A klein without a transformer, and its captions."""
    shutil.copytree(SMALL, folder / "model", ignore=shutil.ignore_patterns("text_encoder", "transformer"))
    with torch.device("meta"):
        model = Qwen3ForCausalLM(QWEN3_4B)
    with_random_weights(model, torch.bfloat16, "cpu").tie_weights()
    model.save_pretrained(folder / "model/text_encoder")
    (folder / "photos").mkdir()
    for number in range(PHOTOS):
        Image.effect_noise((64, 64), 40 + number).save(folder / f"photos/{number}.png")
        (folder / f"photos/{number}.txt").write_text(f"photo {number}")


def our_seconds(bench: Bench) -> float:
    shutil.rmtree(bench.folder / "cache", ignore_errors=True)
    bench.seconds("dit-bucket", "photos", "--resolution", 64, "--minimum-image-size", 16)
    return bench.seconds("dit-text-encode", "--model", "model") / (PHOTOS + 1)  # with the empty prompt


@torch.no_grad()
def peer_seconds(folder: Path) -> tuple[float, float]:
    """For the call that diffusers' pipeline makes, and for one cut down to the layers that klein uses."""
    model = Qwen3ForCausalLM.from_pretrained(folder / "model/text_encoder", dtype=fastest_type())
    inputs = {
        "input_ids": torch.randint(model.config.vocab_size, (1, TOKENS)),
        "attention_mask": (torch.arange(TOKENS) < CAPTION_TOKENS)[None],
        "output_hidden_states": True,
        "use_cache": False,
    }
    whole = quickest(lambda: model(**inputs), 2)
    del model.model.layers[USED_LAYERS:]
    return whole, quickest(lambda: model.model(**inputs), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="each contestant's best is reported")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench((options.build / "bin").resolve(), Path(folder), options.threads)
        make(bench.folder)
        rounds = [(our_seconds(bench), *peer_seconds(bench.folder)) for _ in range(options.rounds)]
    own, whole, cut = map(min, zip(*rounds, strict=True))
    print(f"\nQwen3-4B, seconds for a text of {TOKENS} rows; best of {options.rounds}\n{'dit':44}{own:8.2f}")
    for name, seconds in (("as diffusers calls it", whole), (f"cut to {USED_LAYERS} layers", cut)):
        print(f"{'transformers, ' + name:44}{seconds:8.2f}  dit is {seconds / own:.2f} times as fast")
    if whole < LEAST_SPEEDUP * own:
        sys.exit(f"Qwen3 is not {LEAST_SPEEDUP} times as fast as the peer's")


if __name__ == "__main__":
    main()
