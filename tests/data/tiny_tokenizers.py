"""Writes small CLIP, T5 and Qwen tokenizers in the file formats of the published ones."""

import io
import json
import string
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers.convert_slow_tokenizer import bytes_to_unicode

WORDS = (  # noqa: SIM905
    "a an the of on in and with photo picture background red green blue yellow purple orange "
    "white black circle square triangle cross ring diamond"
).split()
CLIP_START, CLIP_END = "<|startoftext|>", "<|endoftext|>"
T5_SPECIALS = ["<pad>", "</s>", "<unk>"]
T5_EXTRA_IDS = ["<extra_id_0>", "<extra_id_1>"]

QWEN_SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
QWEN_THINK_TOKENS = ["<think>", "</think>"]
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def learn_merges(words: list[list[str]]) -> list[tuple[str, str]]:
    """Byte-pair merges, commonest first, until each word is one symbol."""
    merges = []
    while counts := Counter(pair for word in words for pair in pairwise(word)):
        best = counts.most_common(1)[0][0]
        merges.append(best)
        for word in words:
            while best in (pairs := list(pairwise(word))):
                at = pairs.index(best)
                word[at : at + 2] = ["".join(best)]
    return merges


def write_merges(folder: Path, merges: list[tuple[str, str]]) -> None:
    lines = ["#version: 0.2", *map(" ".join, merges)]
    (folder / "merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_clip_tokenizer(folder: Path) -> None:
    alphabet = list(bytes_to_unicode().values())
    merges = learn_merges([[*word[:-1], word[-1] + "</w>"] for word in WORDS])
    symbols = [*alphabet, *(symbol + "</w>" for symbol in alphabet), *map("".join, merges)]
    vocabulary = {s: i for i, s in enumerate(dict.fromkeys([*symbols, CLIP_START, CLIP_END]))}
    specials = {"bos_token": CLIP_START} | {f"{k}_token": CLIP_END for k in ("eos", "pad", "unk")}
    settings = {"do_lower_case": True, "model_max_length": 77, "tokenizer_class": "CLIPTokenizer"}
    write_json(folder / "vocab.json", vocabulary)
    write_json(folder / "special_tokens_map.json", specials)
    write_json(folder / "tokenizer_config.json", specials | settings)
    write_merges(folder, merges)


def compile_charsmap() -> bytes:
    """A small SentencePiece normaliser: odd spaces, full-width ASCII and one ligature."""
    rules = dict.fromkeys("\t\n\r\u00a0\u3000", " ") | {"\ufb01": "fi"}
    rules |= {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as table:
        for source, target in rules.items():
            print(f"{ord(source):X}", " ".join(f"{ord(c):X}" for c in target), sep="\t", file=table)
        table.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(WORDS),
            model_writer=model,
            model_type="char",
            normalization_rule_tsv=table.name,
            minloglevel=2,
        )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    return proto.normalizer_spec.precompiled_charsmap


def write_t5_tokenizer(folder: Path) -> None:
    characters = string.ascii_letters + string.digits + ".,:;!?'\"-()"
    pieces = ["\u2581", *(f"\u2581{word}" for word in WORDS), *characters]
    # Distinct scores, as in a trained vocabulary, so that no two splits of a word tie.
    vocabulary = [(token, 0.0) for token in T5_SPECIALS]
    vocabulary += [(piece, -3 - rank / 64) for rank, piece in enumerate(pieces)]
    vocabulary += [(token, 0.0) for token in reversed(T5_EXTRA_IDS)]
    tokenizer = Tokenizer(models.Unigram(vocabulary, unk_id=2, byte_fallback=False))
    tokenizer.add_special_tokens(T5_SPECIALS + T5_EXTRA_IDS)
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Precompiled(compile_charsmap()),
            normalizers.Strip(left=False, right=True),
            normalizers.Replace(Regex(" {2,}"), "\u2581"),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
    )
    specials = {
        "additional_special_tokens": T5_EXTRA_IDS,
        "eos_token": "</s>",
        "pad_token": "<pad>",
        "unk_token": "<unk>",
    }
    settings = {
        "extra_ids": len(T5_EXTRA_IDS),
        "legacy": True,
        "model_max_length": 512,
        "tokenizer_class": "T5Tokenizer",
    }
    write_json(folder / "tokenizer.json", json.loads(tokenizer.to_str()))
    write_json(folder / "special_tokens_map.json", specials)
    write_json(folder / "tokenizer_config.json", specials | settings)


def write_qwen_tokenizer(folder: Path, more_words: Sequence[str] = ()) -> int:
    """Returns the number of tokens."""
    symbols = bytes_to_unicode()
    words = [*WORDS, *(f" {word}" for word in WORDS), "user", "assistant", "\n\n", *more_words]
    merges = learn_merges([[symbols[byte] for byte in word.encode()] for word in words])
    vocabulary = {s: i for i, s in enumerate(dict.fromkeys([*symbols.values(), *map("".join, merges)]))}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, continuing_subword_prefix="", end_of_word_suffix=""))
    tokenizer.add_special_tokens(QWEN_SPECIALS)
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in QWEN_THINK_TOKENS])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated")
    description = json.loads(tokenizer.to_str())
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    description |= {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [description["pre_tokenizer"], byte_level]},
        "post_processor": byte_level,
        "decoder": byte_level,
    }
    settings = {
        "add_bos_token": False,
        "add_prefix_space": False,
        "added_tokens_decoder": {
            str(token["id"]): {key: value for key, value in token.items() if key != "id"}
            for token in description["added_tokens"]
        },
        "additional_special_tokens": QWEN_SPECIALS[1:],
        "bos_token": None,
        "chat_template": QWEN_CHAT_TEMPLATE,
        "eos_token": "<|im_end|>",
        "model_max_length": 131072,
        "pad_token": "<|endoftext|>",
        "split_special_tokens": False,
        "tokenizer_class": "Qwen2Tokenizer",
        "unk_token": None,
    }
    write_json(folder / "tokenizer.json", description)
    write_json(folder / "tokenizer_config.json", settings)
    write_json(folder / "vocab.json", vocabulary)
    write_merges(folder, merges)
    return tokenizer.get_vocab_size()
