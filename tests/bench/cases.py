"""What `make bench` runs: models at their real width with a few blocks, and who trains them."""

from dataclasses import dataclass, field

FLUX = {
    "_class_name": "FluxTransformer2DModel",
    "attention_head_dim": 128,
    "guidance_embeds": True,
    "in_channels": 64,
    "joint_attention_dim": 4096,
    "num_attention_heads": 24,
    "num_layers": 1,
    "num_single_layers": 2,
    "patch_size": 1,
    "pooled_projection_dim": 768,
}
# SD3.5 Medium. Its position table is cut as its blocks are, or it would outweigh them.
SD3 = {
    "_class_name": "SD3Transformer2DModel",
    "attention_head_dim": 64,
    "caption_projection_dim": 1536,
    "dual_attention_layers": [0, 1],
    "in_channels": 16,
    "joint_attention_dim": 4096,
    "num_attention_heads": 24,
    "num_layers": 4,
    "out_channels": 16,
    "patch_size": 2,
    "pooled_projection_dim": 2048,
    "pos_embed_max_size": 160,
    "qk_norm": "rms_norm",
}
# klein 4B
KLEIN = {
    "_class_name": "Flux2Transformer2DModel",
    "attention_head_dim": 128,
    "guidance_embeds": False,
    "in_channels": 128,
    "joint_attention_dim": 7680,
    "num_attention_heads": 24,
    "num_layers": 1,
    "num_single_layers": 2,
}
Z_IMAGE = {
    "_class_name": "ZImageTransformer2DModel",
    "cap_feat_dim": 2560,
    "dim": 3840,
    "n_heads": 30,
    "n_layers": 2,
    "n_refiner_layers": 1,
}
# Its text's blocks are cut as its others are.
KREA2 = {
    "_class_name": "Krea2Transformer2DModel",
    "num_layers": 2,
    "num_layerwise_text_blocks": 1,
    "num_refiner_text_blocks": 1,
}
BOTH_PEERS = {"diffusers": [], "diffusers with checkpointing": ["--gradient-checkpointing"]}
LORA = ["--lora-rank", "16"]
LOKR = "--use-lokr --lokr-factor 16"
MOST_PLAN_ERROR = 0.3  # of the seconds a step that --plan predicts, as a share of those measured


@dataclass(frozen=True)
class Case:
    title: str
    config: dict
    flags: list[str]  # for every contestant
    # Each contestant's name and own flags. The first of `ours` is held against the fastest of `peers`.
    ours: dict[str, list[str]] = field(default_factory=lambda: {"dit": []})
    peers: dict[str, list[str]] = field(default_factory=lambda: {"diffusers": []})
    # Flags that may add only so much to the first one's processor time: 1.1 is a tenth.
    most_cost: dict[str, float] = field(default_factory=dict)
    # (one contestant, another): how many times as fast the first must be.
    least_speedup: dict[tuple[str, str], float] = field(default_factory=dict)
    # On a CPU with bf16 instructions: how many times as fast as every peer the first of `ours` must be.
    least_bf16_speedup: float = 1
    least_share_of_peak: float = 0


CASES = {
    "flux-lora": Case(
        "FLUX.1 LoRA of rank 16: width 3072, 1 double and 2 single blocks",
        FLUX,
        LORA,
        ours={
            "dit": [],
            "dit with int8 products": ["--matmul-precision", "int8"],
        },
        peers=BOTH_PEERS,
        most_cost={"--use-dora": 1.1, LOKR: 1.25, f"{LOKR} --lokr-full-matrix": 1.25},
        least_speedup={
            ("dit", "diffusers"): 1.15,
            ("dit", "diffusers with checkpointing"): 1.5,
            ("dit with int8 products", "dit"): 1.4,
        },
        least_bf16_speedup=1.75,
        least_share_of_peak=0.92,
    ),
    "sd3-lora": Case("SD3.5 LoRA of rank 16: width 1536, 4 blocks, 2 with dual attention", SD3, LORA),
    "klein-lora": Case(
        "FLUX.2 klein LoRA of rank 16: width 3072, 1 double and 2 single blocks",
        KLEIN,
        LORA,
        peers=BOTH_PEERS,
        least_speedup={("dit", peer): 1.4 for peer in BOTH_PEERS},
    ),
    "z-image-lora": Case(
        "Z-Image LoRA of rank 16: width 3840, 1 refiner of each kind and 2 blocks, a caption of 64 tokens",
        Z_IMAGE,
        [*LORA, "--max-sequence-length", "64"],
        peers=BOTH_PEERS,
        least_speedup={("dit", peer): 1.4 for peer in BOTH_PEERS},
    ),
    "krea2-lora": Case(
        "Krea 2 LoRA of rank 16: width 6144, 1 text block of each kind and 2 blocks, a caption of 30 tokens",
        KREA2,
        [*LORA, "--max-sequence-length", "35"],
        peers={name: [*flags, "--padded-length", "512"] for name, flags in BOTH_PEERS.items()}
        | {"diffusers without padding": []},
        least_speedup={("dit", peer): 1.5 for peer in [*BOTH_PEERS, "diffusers without padding"]},
    ),
    "flux-full": Case(
        "FLUX.1 full fine-tune with AdamW: width 3072, 1 double and 4 single blocks",
        FLUX | {"num_single_layers": 4},
        ["--model-type", "full"],
    ),
}
