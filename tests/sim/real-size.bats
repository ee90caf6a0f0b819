#!/usr/bin/env bats
# shellcheck disable=SC2154 # real_size_steps sets plan

load helpers

@test "FLUX.1-dev at 1024 px stays resident on an H100, within its plan" {
    real_size_steps 2
    jq -e '.streamed_bytes == 0 and .recomputed_flops == 0' <<<"$plan"
    # Each of the 11.9 billion weights goes up once, and only results come back.
    holds "$(counted uploaded_bytes) > 2 * 119 * 10**8 && $(counted uploaded_bytes) < 2 * 125 * 10**8"
    holds "$(counted downloaded_bytes) < 10**9"
}
