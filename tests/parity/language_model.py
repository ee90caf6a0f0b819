"""Checks dit-text-encode against diffusers' pipelines, on a real language model's weights.

    python -m tests.parity.language_model BIN

It takes Qwen3-0.6B, or if that cannot be downloaded SmolLM2, which lacks only the norm on q and k. It also
checks the small random Qwen3 and Qwen3-VL, with activations beyond fp16's range.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
from diffusers import Flux2KleinPipeline, ZImagePipeline
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoModel, Qwen2Tokenizer

from tests.parity.families import load_family

DATA = Path("tests/data").absolute()
MODELS = ("Qwen/Qwen3-0.6B", "HuggingFaceTB/SmolLM2-135M-Instruct")
FILES = ["config.json", "*.safetensors", "vocab.json", "merges.txt", "tokenizer_config.json"]
LENGTH = 512
# Where each keeps its tokenizer, and its limit. Qwen-Image 2.1's pipeline cuts nothing.
VL_FAMILIES = {
    "krea2": ("tokenizer", LENGTH),
    "flux3": ("text_encoder", LENGTH),
    "qwen-image-2.1": ("processor", 4096),
}
# The last is cut.
CAPTIONS = (
    "a photo of sks dog",
    "Ein Fuchs schläft im Schnee, 35 mm, f/1.8. 雪の中で眠る狐 🦊\nIts tail covers its nose.",
    " ".join(f"In scene {n}, a red kite rises over the harbour while the boats come in." for n in range(40)),
)
FP32_BOUND = 1e-4
BF16_RATIO = 1.5

States = dict[str, torch.Tensor]


def download() -> tuple[str, Path]:
    for name in MODELS:
        try:
            return name, Path(snapshot_download(name, allow_patterns=FILES))
        except (HfHubHTTPError, LocalEntryNotFoundError) as error:
            print(f"# {name} cannot be downloaded: {type(error).__name__}")
    raise SystemExit("no language model can be downloaded")


def adapt_tokenizer(source: Path, target: Path) -> None:
    """Makes SmolLM2's tokenizer one of Qwen3's kind, with its ids kept for all but a few rare tokens."""
    target.mkdir()
    vocabulary = json.loads((source / "vocab.json").read_text(encoding="utf-8"))
    merges = (source / "merges.txt").read_text(encoding="utf-8").splitlines()
    for byte in sorted(set(ByteLevel.alphabet()) - set(vocabulary)):
        vocabulary[byte] = vocabulary.pop(merges.pop().replace(" ", ""))
    added = json.loads((source / "tokenizer_config.json").read_text(encoding="utf-8"))["added_tokens_decoder"]
    for spare, needed in (("<jupyter_start>", "<think>"), ("<jupyter_text>", "</think>")):
        vocabulary[needed] = vocabulary.pop(spare)
        added[str(vocabulary[needed])]["content"] = needed
    config = json.loads((DATA / "random-klein/tokenizer/tokenizer_config.json").read_text(encoding="utf-8"))
    config["added_tokens_decoder"] = added
    (target / "vocab.json").write_text(json.dumps(vocabulary), encoding="utf-8")
    (target / "merges.txt").write_text("\n".join(merges) + "\n", encoding="utf-8")
    (target / "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8")


def magnify(source: Path, target: Path) -> None:
    """As in real models, one feature is huge, and the norms' weights bring the others back to size."""
    target.mkdir()
    shutil.copy(source / "config.json", target)
    weights = load_file(source / "model.safetensors")
    for name, weight in weights.items():
        if name.endswith("embed_tokens.weight"):
            weight[:, 0] = 2**17
        elif name.endswith("layernorm.weight"):
            weight[1:] *= 2**12
    save_file(weights, target / "model.safetensors", {"format": "pt"})


def encode_with_qwen3_vl(name: str, encoder: Path, dtype: torch.dtype) -> States:
    family = load_family(str(DATA / f"random-{name}"))
    family.pipeline.text_encoder = type(family.pipeline.text_encoder).from_pretrained(encoder, dtype=dtype)
    return {caption: family.encode(caption, VL_FAMILIES[name][1])["text"][0] for caption in CAPTIONS}


@torch.no_grad()
def encode_with_diffusers(family: str, encoder: Path, tokenizer: Path, dtype: torch.dtype) -> States:
    if family in VL_FAMILIES:
        return encode_with_qwen3_vl(family, encoder, dtype)
    parts = {
        "text_encoder": AutoModel.from_pretrained(encoder, dtype=dtype),
        "tokenizer": Qwen2Tokenizer.from_pretrained(tokenizer),
    }
    given = {"device": torch.device("cpu"), "max_sequence_length": LENGTH}
    if family == "klein":
        states = Flux2KleinPipeline._get_qwen3_prompt_embeds(**parts, prompt=list(CAPTIONS), **given)
    else:
        states = ZImagePipeline._encode_prompt(SimpleNamespace(**parts), list(CAPTIONS), **given)
    return dict(zip(CAPTIONS, states, strict=True))


def encode_with_dit(tools: Path, family: str, encoder: Path, tokenizer: Path, precision: str) -> States:
    """The model has no transformer, so that an encoder of any width is taken."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("model", "photos"):
            (folder / part).mkdir()
        shutil.copy(*(DATA / f"random-{family}").glob("*model_index.json"), folder / "model")
        length = VL_FAMILIES[family][1] if family in VL_FAMILIES else LENGTH
        (folder / "model/text_encoder").symlink_to(encoder)
        for number in range(len(CAPTIONS)):
            shutil.copy(DATA / f"images/square/square-{number}.png", folder / f"photos/{number}.png")
        rows = [{"file_name": f"{number}.png", "text": caption} for number, caption in enumerate(CAPTIONS)]
        (folder / "photos/metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        for tool, flags in {
            "dit-bucket": "photos --resolution 32 --bucket-reso-steps 16 --minimum-image-size 16",
            "dit-text-encode": f"--model model --tokenizer {tokenizer} --max-sequence-length {length} "
            f"--device cpu --mixed-precision {precision}",
            "dit-cache": "export exported",
        }.items():
            result = subprocess.run(
                [tools / tool, *flags.split()], cwd=folder, capture_output=True, check=False
            )
            if result.returncode:
                raise SystemExit(result.stderr.decode())
        states = {}
        for path in (folder / "exported").iterdir():
            with safe_open(path, "pt") as file:
                states[file.metadata()["caption"]] = file.get_tensor("text").clone()
        return states


def token_errors(states: States, exact: States) -> torch.Tensor:
    """Each feature is scaled to its usual size and each token to its norm, so that huge ones hide nothing."""
    assert all(states[text].shape == exact[text].shape for text in CAPTIONS)
    found, wanted = (torch.cat([each[text] for text in CAPTIONS]).float() for each in (states, exact))
    usual = wanted.abs().median(dim=0).values
    return ((found - wanted) / usual).norm(dim=1) / (wanted / usual).norm(dim=1)


def compare(tools: Path, title: str, family: str, encoder: Path, tokenizer: Path) -> dict[str, bool]:
    exact = encode_with_diffusers(family, encoder, tokenizer, torch.float32)
    largest = max(states.abs().max() for states in exact.values())
    worst = token_errors(encode_with_dit(tools, family, encoder, tokenizer, "no"), exact).max()
    theirs = token_errors(encode_with_diffusers(family, encoder, tokenizer, torch.bfloat16), exact).mean()
    results = {f"fp32: the worst token is off by {worst:.1e}; states reach {largest:.0f}": worst < FP32_BOUND}
    for precision in ("bf16", "fp16"):
        ours = token_errors(encode_with_dit(tools, family, encoder, tokenizer, precision), exact).mean()
        figures = f"the mean token is off by {ours:.1e}, and in PyTorch's bf16 by {theirs:.1e}"
        results[f"{precision}: {figures}"] = ours < BF16_RATIO * theirs
    return {f"{title} for {family} in {text}": passed for text, passed in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=lambda path: Path(path).absolute())
    tools = parser.parse_args().tools
    title, real = download()
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer = real
        if "Qwen3" not in title:
            tokenizer = folder / "tokenizer"
            adapt_tokenizer(real, tokenizer)
        for family in ("klein", "z-image"):
            random = DATA / f"random-{family}"
            magnify(random / "text_encoder", folder / family)
            results |= compare(tools, "magnified Qwen3", family, folder / family, random / "tokenizer")
            results |= compare(tools, title, family, real, tokenizer)
        for family, (tokenizer_folder, _) in VL_FAMILIES.items():
            random = DATA / f"random-{family}"
            magnify(random / "text_encoder", folder / family)
            results |= compare(
                tools, "magnified Qwen3-VL", family, folder / family, random / tokenizer_folder
            )
    print(f"1..{len(results)}")
    for number, (text, passed) in enumerate(results.items(), 1):
        print(f"{'ok' if passed else 'not ok'} {number} {text}")
    raise SystemExit(not all(results.values()))


if __name__ == "__main__":
    main()
