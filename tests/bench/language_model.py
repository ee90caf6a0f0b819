"""Qwen3 at the 4B's width, by dit-text-encode and by transformers: the same layers on texts of 512 tokens.

Our figure is a whole process, loading and saving included, over its texts. The peer's model is loaded.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image
from transformers import Qwen3Config, Qwen3Model

from tests.bench.peer_step import fastest_type
from tests.bench.peer_tools import quickest
from tests.bench.peer_training import with_random_weights
from tests.bench.tools import Bench

SMALL = Path("tests/data/random-z-image")
LAYERS, TOKENS, TEXTS, LEAST_SPEEDUP = 4, 512, 4, 1.2
SIZES = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}


def make(folder: Path) -> Qwen3Model:
    """Writes a Z-Image without a transformer, and its captions. Returns the layers that it uses."""
    shutil.copytree(SMALL, folder / "model", ignore=shutil.ignore_patterns("text_encoder", "transformer"))
    vocabulary = Qwen3Config.from_pretrained(SMALL / "text_encoder").vocab_size
    with torch.device("meta"):
        model = Qwen3Model(Qwen3Config(vocab_size=vocabulary, num_hidden_layers=LAYERS + 1, **SIZES))
    with_random_weights(model, torch.bfloat16, "cpu").save_pretrained(folder / "model/text_encoder")
    (folder / "photos").mkdir()
    for number in range(TEXTS):
        Image.effect_noise((64, 64), 40 + number).save(folder / f"photos/{number}.png")
        (folder / f"photos/{number}.txt").write_text(f"photo {number}" + ", a red circle" * TOKENS)
    model = Qwen3Model.from_pretrained(folder / "model/text_encoder", dtype=fastest_type())
    del model.layers[LAYERS:]
    return model


def our_seconds(bench: Bench) -> float:
    shutil.rmtree(bench.folder / "cache", ignore_errors=True)
    bench.seconds("dit-bucket", "photos", "--resolution", 64, "--minimum-image-size", 16)
    return bench.seconds("dit-text-encode", "--model", "model") / TEXTS


@torch.no_grad()
def peer_seconds(model: Qwen3Model) -> float:
    """The faster of one text at a time and all in a batch."""
    ids = torch.randint(model.config.vocab_size, (TEXTS, TOKENS))
    return min(quickest(lambda n=n: model(ids[:n], use_cache=False), 1) / n for n in (1, TEXTS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="each contestant's best is reported")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench((options.build / "bin").resolve(), Path(folder), options.threads)
        model = make(bench.folder)
        rounds = [(our_seconds(bench), peer_seconds(model)) for _ in range(options.rounds)]
    own, peer = map(min, zip(*rounds, strict=True))
    print(f"\nQwen3, {LAYERS} layers, seconds for a text of {TOKENS} tokens; best of {options.rounds}")
    print(f"dit {own:.2f}, transformers ({model.dtype}) {peer:.2f}: {peer / own:.2f} times as fast")
    if peer < LEAST_SPEEDUP * own:
        sys.exit(f"Qwen3 is not {LEAST_SPEEDUP} times as fast as the peer's")


if __name__ == "__main__":
    main()
