"""Writes the cases of tests/unit/test_tokenizer.c: texts, and what transformers' tokenizers make of them.

python -m tests.tokenizers.generate tests/tokenizers/cases          # the stored cases
python -m tests.tokenizers.generate build/cases --count 100000 --seed 7

Each line of cases.jsonl is a text, then a hash for each tokenizer of SMALL, then of REAL. The small
tokenizers are written beside it, and cover the forms of the files that the real ones do not use.
"""

import argparse
import json
import shutil
import string
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)
from transformers import CLIPTokenizer, PreTrainedTokenizerBase, T5TokenizerFast
from transformers.models.clip.tokenization_clip import BasicTokenizer, bytes_to_unicode

from tests.tokenizers.texts import texts

REAL_FOLDER = Path("../shared/data/models/tokenizers")

# Folder and length, in the order of test_tokenizer.c's table.
SMALL = [("clip", 16), ("t5-old", 24), ("t5-first", 24)]
REAL = [("clip-l", 77), ("t5-flux", 512), ("t5", 32)]


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n",
        encoding="utf-8",
    )


def write_small_clip(folder: Path) -> None:
    """Some bytes have no token, and "!" pads, as in CLIP-G."""
    letters = [letter for byte, letter in bytes_to_unicode().items() if 32 < byte < 127 or byte >= 0xC0]
    merges = [
        "t h",
        "th e</w>",
        "x x",
        "xx xx",
        "o t",
        "p h",
        "ph ot",
        "a t</w>",
        "c at</w>",
        ". .",
        "o f</w>",
    ]
    tokens = letters + [letter + "</w>" for letter in letters] + [merge.replace(" ", "") for merge in merges]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    write_json(folder / "vocab.json", {token: index for index, token in enumerate(tokens)})
    write_json(folder / "special_tokens_map.json", {"pad_token": "!"})
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), encoding="utf-8")


def write_small_t5(folder: Path, normalizer: Any, pre_tokenizer: Any) -> None:
    """Equal scores make ties, and one piece spans a space."""
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), ("▁", -2.0)]
    pieces += [(letter, -4.0) for letter in string.ascii_lowercase + ".!"]
    longer = ["▁a", "▁of", "▁photo", "at", "▁c", "xx", "xxx", "..", "of▁a"]
    pieces += [(piece, -6.0) for piece in longer]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=2))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.add_special_tokens(
        ["<pad>", "</s>", "<unk>", AddedToken("<extra_id_0>", lstrip=True, rstrip=True)]
    )
    write_json(folder / "tokenizer.json", json.loads(tokenizer.to_str()))
    write_json(folder / "tokenizer_config.json", {"extra_ids": 0})


def write_small(output: Path) -> None:
    write_small_clip(output / "clip")
    write_small_t5(
        output / "t5-old",
        normalizers.NFKC(),
        pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]),
    )
    write_small_t5(
        output / "t5-first",
        normalizers.Sequence([normalizers.Replace(Regex(" {2,}"), " "), normalizers.Replace("?", "$0")]),
        pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
    )


def load(folder: Path) -> PreTrainedTokenizerBase:
    if (folder / "vocab.json").exists():
        tokenizer = CLIPTokenizer.from_pretrained(folder)
        tokenizer.fix_text, tokenizer.nlp = (
            None,
            BasicTokenizer(strip_accents=False, do_split_on_punc=False),
        )
        return tokenizer
    with tempfile.TemporaryDirectory() as complete:
        if folder.parent == REAL_FOLDER:
            shutil.copytree(
                REAL_FOLDER / "t5",
                complete,
                dirs_exist_ok=True,
                copy_function=shutil.copyfile,
            )
        shutil.copytree(folder, complete, dirs_exist_ok=True, copy_function=shutil.copyfile)
        return T5TokenizerFast.from_pretrained(complete)


def digest(tokenizer: PreTrainedTokenizerBase, text: str, length: int) -> int:
    """A 20-bit polynomial hash of the padded ids and of the whole text's length in tokens."""
    ids = tokenizer(text, padding="max_length", max_length=length, truncation=True).input_ids
    value = 0
    for number in [*ids, len(tokenizer(text, verbose=False).input_ids)]:
        value = (value * 65599 + number + 1) % 999983
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    write_small(arguments.output)
    tokenizers = [(load(arguments.output / name), length) for name, length in SMALL]
    if REAL_FOLDER.exists():
        tokenizers += [(load(REAL_FOLDER / name), length) for name, length in REAL]
    with (arguments.output / "cases.jsonl").open("w", encoding="utf-8", newline="") as cases:
        for text in texts(arguments.count, arguments.seed):
            case = [
                text,
                *(digest(tokenizer, text, length) for tokenizer, length in tokenizers),
            ]
            cases.write(json.dumps(case, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
