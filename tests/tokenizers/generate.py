"""Writes the cases of tests/unit/test_tokenizer.c: texts, and what transformers' tokenizers make of them.

python -m tests.tokenizers.generate tests/tokenizers/cases          # the stored cases
python -m tests.tokenizers.generate build/cases --count 100000 --seed 7

Each line of cases.jsonl is a text, then a hash for each tokenizer of SMALL, then of REAL; it is null where
the text is not meant for that tokenizer. The small tokenizers are written beside it, and cover the forms of
the files that the real ones do not use. Outside tests/, the real Qwen3 tokenizer is written in each form too.
"""

import argparse
import gzip
import json
import re
import shutil
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

import regex
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import CLIPTokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast, Qwen2Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.models.bert.tokenization_bert_legacy import BasicTokenizer

from tests.tokenizers.texts import WORDS, byte_level_texts, texts

REAL_FOLDER = Path("../shared/data/models/tokenizers")
ALPHABET = bytes_to_unicode()
# What transformers 5 tokenizes otherwise: control and format characters, ideographs, a capital sigma,
# and CLIP's own markers in another case.
UNLIKE_IN_5 = regex.compile(r"(?![\t\n\r])[\p{C}\ufffd\u0345\p{Han}\u03a3]|<\|")

# Folder and length, in the order of test_tokenizer.c's table.
SMALL = [("clip", 16), ("t5-old", 24), ("t5-first", 24), ("qwen", 24)]
REAL = [("clip-l", 77), ("t5-flux", 512), ("t5", 32), ("qwen3", 512)]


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


def write_small_qwen(folder: Path) -> None:
    """As transformers 4 saves a slow tokenizer. Its merges are learnt from the texts' own words."""
    learner = Qwen2Tokenizer().backend_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=356, initial_alphabet=list(ALPHABET.values()), show_progress=False
    )
    learner.train_from_iterator([WORDS, "x" * 16, "#" * 16, " " * 16, "\n" * 16], trainer)
    folder.mkdir(parents=True, exist_ok=True)
    learner.model.save(str(folder))
    added = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
    decoder = {356 + i: {"content": text, "normalized": False} for i, text in enumerate(added)}
    write_json(folder / "tokenizer_config.json", {"added_tokens_decoder": decoder})


def write_qwen_forms(source: Path, prefix: Path) -> None:
    """The other forms of a folder that has vocab.json, merges.txt and tokenizer_config.json."""
    tokenizer = Qwen2Tokenizer.from_pretrained(source)
    tokenizer.save_pretrained(f"{prefix}-saved")
    whole = json.loads(Path(f"{prefix}-saved/tokenizer.json").read_text(encoding="utf-8"))
    write_json(Path(f"{prefix}-saved/tokenizer.json"), whole)

    # Before tokenizers 0.20, each merge was one string.
    whole["model"]["merges"] = [" ".join(pair) for pair in whole["model"]["merges"]]
    whole["post_processor"] = whole["decoder"]
    write_json(Path(f"{prefix}-strings/tokenizer.json"), whole)

    listed = Path(f"{prefix}-listed")
    write_json(listed / "added_tokens.json", tokenizer.get_added_vocab())
    shutil.copyfile(source / "vocab.json", listed / "vocab.json")
    _, merges = (source / "merges.txt").read_text(encoding="utf-8").split("\n", 1)
    (listed / "merges.txt").write_text(merges, encoding="utf-8")  # Qwen2.5's has no header line


def write_small(output: Path) -> None:
    write_small_clip(output / "clip")
    write_small_qwen(output / "qwen")
    write_qwen_forms(output / "qwen", output / "qwen")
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


Encode = Callable[[str], list[int]]


def load_clip(folder: Path) -> tuple[PreTrainedTokenizerBase, Encode]:
    """Between added tokens, text is first cleaned as transformers 4 cleans it without ftfy."""
    tokenizer = CLIPTokenizer.from_pretrained(folder)
    backend = tokenizer.backend_tokenizer
    cleaner = BasicTokenizer(strip_accents=False, do_split_on_punc=False)
    added = re.compile("(" + "|".join(map(re.escape, tokenizer.get_added_vocab())) + ")")

    def encode_word(word: str) -> list[int]:
        if word in (tokenizer.bos_token, tokenizer.eos_token):
            return [backend.token_to_id(word)]
        return [piece.id for piece in backend.model.tokenize("".join(ALPHABET[b] for b in word.encode()))]

    def encode_plain(text: str) -> list[int]:
        # No class of transformers 4's pattern has U+0345.
        clean = " ".join(cleaner.tokenize(text)).replace("\u0345", " ")
        words = backend.pre_tokenizer[0].pre_tokenize_str(clean)
        return [token for word, _ in words for token in encode_word(word)]

    def encode(text: str) -> list[int]:
        ids = [tokenizer.bos_token_id]
        for index, part in enumerate(added.split(text)):
            ids += [backend.token_to_id(part)] if index % 2 else encode_plain(part)
        ids.append(tokenizer.eos_token_id)
        if not UNLIKE_IN_5.search(text):
            assert ids == tokenizer(text, verbose=False).input_ids, f"transformers 5 differs on {text!r}"
        return ids

    return tokenizer, encode


def load_t5(folder: Path) -> tuple[PreTrainedTokenizerBase, Encode]:
    """As its tokenizer.json says. T5Tokenizer would put steps of its own in place of the file's."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), pad_token="<pad>")
    return tokenizer, lambda text: tokenizer(text, verbose=False).input_ids


def load_qwen(folder: Path) -> tuple[PreTrainedTokenizerBase, Encode]:
    """transformers 5 builds its own steps, and 4 runs those of tokenizer.json. Both must agree."""
    tokenizer = Qwen2Tokenizer.from_pretrained(folder)
    packed = folder / "tokenizer.json.gz"
    published = Tokenizer.from_buffer(gzip.decompress(packed.read_bytes())) if packed.exists() else None

    def encode(text: str) -> list[int]:
        ids = tokenizer(text, verbose=False).input_ids
        assert not published or ids == published.encode(text).ids, f"tokenizer.json differs on {text!r}"
        return ids

    return tokenizer, encode


def digest(ids: list[int], pad: int, length: int, keeps_end: bool) -> int:
    """A 20-bit polynomial hash of the padded ids and of the whole text's length in tokens."""
    kept = [*ids[:-1][: length - 1], ids[-1]] if keeps_end else ids[:length]
    fitted = [*kept, *[pad] * (length - len(ids))]
    value = 0
    for number in [*fitted, len(ids)]:
        value = (value * 65599 + number + 1) % 999983
    return value


def load(folder: Path) -> tuple[PreTrainedTokenizerBase, Encode]:
    if folder.name.startswith("qwen"):
        return load_qwen(folder)
    return (load_clip if (folder / "vocab.json").exists() else load_t5)(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    write_small(arguments.output)
    CLIPTokenizer.from_pretrained(arguments.output / "clip").save_pretrained(arguments.output / "clip-saved")
    tokenizers = [(load(arguments.output / name), length) for name, length in SMALL]
    if REAL_FOLDER.exists():
        tokenizers += [(load(REAL_FOLDER / name), length) for name, length in REAL]
        if not arguments.output.resolve().is_relative_to(Path("tests").resolve()):
            write_qwen_forms(REAL_FOLDER / "qwen3", arguments.output / "qwen3")
    for_all = texts(arguments.count, arguments.seed)
    with (arguments.output / "cases.jsonl").open("w", encoding="utf-8", newline="") as cases:
        for index, text in enumerate(for_all + byte_level_texts(arguments.count // 4, arguments.seed)):
            case: list[str | int | None] = [text]
            for (own, encode), length in tokenizers:
                byte_level = isinstance(own, Qwen2Tokenizer)
                meant = byte_level or index < len(for_all)
                case.append(digest(encode(text), own.pad_token_id, length, not byte_level) if meant else None)
            cases.write(json.dumps(case, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
