#!/usr/bin/env bats
# A damaged cache under a GPU's run, which reads the next step's inputs while this step's update is queued.

load helpers
load ../tools/training

@test "a step counts although the next one's record is damaged, and half a step does not" {
    survives_damage latent_std "$SIM_BIN/dit-train" --deterministic --mixed-precision fp16
    survives_damage clip_ids "$SIM_BIN/dit-train" --deterministic --gradient-accumulation-steps 3 --micro-batch-size 1
}
