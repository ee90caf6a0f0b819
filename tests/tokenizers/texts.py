"""Seeded texts that are hard to tokenize."""

import random
import unicodedata

FIXED = [
    "",
    " ",
    " \t\r\n ",
    "a photo of a cat",
    "  a   cat  ",
    "wow!! cat!",
    "it\u2019s \u201cok\u201d",
    "A &amp; B",
    "\ufb01 \uff211",
    "a photo of sks bear " * 30,
    "a dog, " * 200,
    "x" * 700,
    "\u732b\u72ac" * 80,
]

WORDS = (
    "a an the of in on with photo painting portrait close-up cat dog sks ohwx Bear FOREST golden-hour bokeh "
    "35mm f/1.8 8K 1girl 2024 3.14159 1,000,000 (masterpiece:1.2) [blurry] {x} #tag @user snake_case "
    "CamelCase it's DON'T we're I've I'm she'll he'd 'tis o'clock http://example.com/a?b=c&d ... !!! ?! -- "
    "café naïve Ångström Straße STRAẞE İstanbul ışık œuvre Việt Łódź ΟΔΥΣΣΕΥΣ Σ ΑΣ. Москва שלום مرحبا "
    "नमस्ते สวัสดี 猫 東京タワー ｶﾞｷﾞ 한국어 ½ ™ ㎏ ① Ⅻ ǅ ſ 😀 👍🏽 👩‍👩‍👧 🇯🇵 ❤️ 1️⃣"
)

MARKERS = (
    "</s> <pad> <unk> <extra_id_0> <extra_id_10> <extra_id_100> <extra_id_ <|startoftext|> <|endoftext|> "
    "<|EndOfText|> <|endof </w> \u2581 \u2581\u2581 \uff1c/s\uff1e"
)

GAPS = [" "] * 12 + ["", "", ", ", ". ", "  ", "   ", "\n", "\r\n", *"\t\u00a0\u3000\u200b\u2028"]

BLOCKS = [
    (0x01, 0xFF),
    (0x20, 0x7E),
    (0x100, 0x2FF),
    (0x300, 0x36F),
    (0x370, 0x6FF),
    (0x900, 0xEFF),
    (0x1100, 0x11FF),
    (0x1E00, 0x1FFF),
    (0x2000, 0x27BF),
    (0x3000, 0x33FF),
    (0x4E00, 0x9FFF),
    (0xAC00, 0xD7A3),
    (0xF900, 0xFFFF),
    (0x1D400, 0x1D7FF),
    (0x1F100, 0x1F64F),
    (0x01, 0x32000),
]


def character(rng: random.Random, block: tuple[int, int]) -> str:
    """An assigned one: how the others are treated depends on each library's version of Unicode."""
    while True:
        candidate = chr(rng.randint(*block))
        if unicodedata.category(candidate) not in ("Cn", "Cs"):
            return candidate


def fragment(rng: random.Random) -> str:
    kind = rng.random()
    if kind < 0.05:
        return rng.choice(MARKERS.split())
    if kind < 0.35:
        block = rng.choice(BLOCKS)
        return "".join(character(rng, block) for _ in range(rng.randint(1, 3)))
    word = rng.choice(WORDS.split())
    change = rng.choice([str, str, str, str.upper, lambda text: unicodedata.normalize("NFD", text)])
    return change(word)


def text(rng: random.Random) -> str:
    count = rng.randint(40, 300) if rng.random() < 0.005 else rng.randint(1, 5)
    parts = [rng.choice(GAPS) + fragment(rng) for _ in range(count)]
    return "".join(parts).removeprefix(" ") + rng.choice([""] * 30 + GAPS)


def texts(count: int, seed: int) -> list[str]:
    rng = random.Random(seed)
    found = dict.fromkeys(FIXED)
    while len(found) < count:
        found[text(rng)] = None
    return list(found)


BYTE_LEVEL_FIXED = [
    "<|im_start|>user\na cat<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
    "<think>\u0338 e<|im_end|>\u0301",
    "it'\u017f I'\ufb06 WE'LL",
    "\uac00\u11a7 \uac00\u11a8 \U00011935\U00011930 \U000105d2\u0307",
    "a\u1dfa\u0323\u0301 a\u0301\u07fd",
    "a \u180e b\u180e\n\x1c \x85c",
    " " * 300 + "a" + "\n " * 40,
    "thephotoofacat" * 200,
    "## #version: 0.2",
]

CHAT_MARKERS = "<|im_start|> <|im_end|> <think> </think> <|endoftext|> <tool_call> <|im_ <THINK> 's 'LL '"

BYTE_LEVEL_PIECES = [
    *CHAT_MARKERS.split(),
    *" \t\r\n\x0b\x0c\x1f\x85\u00a0\u180e\u2029",
    "    ",
    "\n\n",
]

# These have characters of Unicode 10 to 16, and unassigned ones.
RECENT_BLOCKS = [
    (0x870, 0x8FF),
    (0x1AB0, 0x1ACE),
    (0x1DC0, 0x1DFF),
    (0x10D40, 0x10D8F),
    (0x11380, 0x113FF),
    (0x16100, 0x1613F),
    (0x16D40, 0x16D7F),
    (0x1FA70, 0x1FAFF),
    (0x2EBF0, 0x2EE5F),
    (0x31350, 0x323AF),
]


def byte_level_piece(rng: random.Random) -> str:
    kind = rng.random()
    if kind < 0.5:
        return rng.choice(BYTE_LEVEL_PIECES)
    if kind < 0.7:
        block = rng.choice(RECENT_BLOCKS)
        return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 3)))
    return fragment(rng)


def byte_level_texts(count: int, seed: int) -> list[str]:
    """Chat markers, runs of white space, and characters that are newer than some libraries' tables."""
    rng = random.Random(seed)
    made = ("".join(byte_level_piece(rng) for _ in range(rng.randint(2, 8))) for _ in range(count))
    return [*BYTE_LEVEL_FIXED, *made]
