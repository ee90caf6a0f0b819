# The plans that docs/memory.md promises, and how one is checked.
# shellcheck disable=SC2034,SC2154 # bats sets some variables, and the tests use the others

# shellcheck source=../sim/helpers.bash
source "${BASH_SOURCE[0]%/*}/../sim/helpers.bash"

FLUX="--model flux1-dev --resolution 1024"
KREA="--model krea2 --resolution 1024"
FULL="$FLUX --model-type full"
# For jq.
PLAIN_BASE='.base_precision == "bf16"'
TERMS='def gib: . * pow(2; 30); def recomputed: .recomputed_flops / .step_flops; def resident: .streamed_bytes == 0;
    def moved: .elementwise_bytes + .adapter_bytes;'

# card | flags | what holds
PROMISES=(
    "h100|$FLUX|recomputed == 0 and resident and moved <= 115e9 and .launches <= 2500"
    "h100|$FLUX --lora-dropout 0.1|moved <= 135e9"
    "h100|$FLUX --matmul-precision int8|.matmul_precision == \"int8\" and moved <= 210e9"
    "h100|--model flux1-dev --resolution 512 --gradient-accumulation-steps 4|.micro_batch == 4 and .launches <= 3500"
    "a100-80g|$FLUX --memory-budget 36G|recomputed == 0 and resident and .device_bytes <= (36 | gib)"
    "l40s|$FLUX --memory-budget 36G|recomputed == 0 and resident and .device_bytes <= (36 | gib)"
    "a40|$FLUX --memory-budget 36G|recomputed == 0 and resident and .device_bytes <= (36 | gib)"
    "rtx-4090|$FLUX|$PLAIN_BASE and recomputed <= 0.05 and .streamed_bytes <= (24 | gib)"
    "rtx-4090|$FLUX --reserve 3G|$PLAIN_BASE and recomputed <= 0.05 and .device_bytes <= (21 | gib)"
    "rtx-4090|$FLUX --host-memory 2G|recomputed <= 0.22 and resident and .host_bytes <= (2 | gib)"
    "rtx-4090|--model flux1-dev --resolution 512|recomputed <= 0.05 and resident"
    "rtx-4090|$FLUX --memory-budget 6G --host-memory 4G|.streamed_bytes <= (36 | gib) and .host_bytes <= (4 | gib) and .device_bytes <= (6 | gib)"
    "rtx-8000|$FLUX --train-batch-size 16|.precision == \"fp16\" and recomputed == 0 and resident"
    "rtx-8000|--model sd3-medium --resolution 1024 --train-batch-size 10 --memory-budget 10G|.precision == \"fp16\" and recomputed == 0 and resident and .device_bytes <= (10 | gib)"
    "a100-80g|$FULL --optimizer adamw8bit|recomputed <= 0.15 and resident"
    "a100-80g|--model flux1-dev --resolution 512 --model-type full --optimizer adafactor --train-batch-size 30|resident"
    "rtx-4090|$FULL --optimizer adafactor --max-grad-norm 0|.host_bytes <= (26 | gib)"
    "rtx-4090|--model flux2-klein-4b --resolution 1024|$PLAIN_BASE and recomputed == 0 and resident"
    "rtx-4090|--model flux2-klein-4b --resolution 1024 --memory-budget 5G|$PLAIN_BASE and .device_bytes <= (5 | gib)"
    "rtx-3060|--model flux2-klein-9b --resolution 1024|$PLAIN_BASE"
    "rtx-4090|--model z-image --resolution 1024|$PLAIN_BASE and recomputed <= 0.05 and .host_bytes <= (6 | gib)"
    "rtx-4090|--model z-image --resolution 1024 --host-memory 1700M|$PLAIN_BASE and recomputed <= 0.15 and resident"
    "rtx-4060|--model z-image --resolution 1024|$PLAIN_BASE"
    "h100|$KREA --max-sequence-length 35|recomputed == 0 and resident and .device_bytes <= (52 | gib) and .step_flops <= 245e12"
    "rtx-4090|$KREA --matmul-precision int8|.matmul_precision == \"int8\""
    "rtx-4060|$KREA|$PLAIN_BASE"
    "rtx-4060|--model flux3-klein --resolution 1024|$PLAIN_BASE"
    "rtx-4060|--model qwen-image-2.1 --resolution 1024|$PLAIN_BASE"
    "rtx-3060|--model flux2-klein-4b --resolution 1024 --reference-resolution 1024|$PLAIN_BASE and .step_flops > 170e12"
)

# for_each_promise FUNCTION: calls it with the card, the condition and the flags.
for_each_promise() {
    local row card flags condition
    for row in "${PROMISES[@]}"; do
        IFS='|' read -r card flags condition <<<"$row"
        echo "$card $flags"
        # shellcheck disable=SC2086 # the flags are words
        "$1" "$card" "$condition" $flags
    done
}

# keeps CONDITION PLAN
keeps() {
    echo "$2"
    jq -e "$TERMS .fits and ($1)" <<<"$2"
}

# In the present folder, for its validation prompt alone.
cache_with_a_prompt() {
    "$DIT_BIN/dit-bucket" "$ROOT/tests/data/images/tall" --resolution 64 --upscale --minimum-image-size 16 --quiet
    "$DIT_BIN/dit-text-encode" --model "$ROOT/tests/data/random-dev" --device cpu --validation-prompt dog --quiet
}

# runs_as_planned CONDITION FLAG...: on the simulated card with its arithmetic off, the second step's counts are
# the plan's. It leaves them in $step.
runs_as_planned() {
    local command=("$SIM_BIN/dit-train" --json --quiet --cache none "${@:2}") steps plan
    plan=$(DIT_SIM_ARITHMETIC=0 "${command[@]}" --plan)
    keeps "$1" "$plan"
    rm -f "$COUNTS"
    for steps in 1 2; do
        DIT_SIM_ARITHMETIC=0 DIT_SIM_REPORT=$COUNTS "${command[@]}" --benchmark --max-train-steps $steps
    done
    step=$(jq -cs '.[0] as $first | .[1] | del(.gpu) | with_entries(.value -= $first[.key])' "$COUNTS")
    echo "$step"
    # What is copied besides is the batch: under 18 MiB a sample, of which klein 9B's text is 12. The longest texts
    # of Krea 2 and FLUX 3 take 30 and 40 MiB.
    local samples=1 sample_mib=18
    [[ ! $* =~ krea2|flux3 ]] || sample_mib=50
    [[ ! $* =~ --train-batch-size\ ([0-9]+) ]] || samples=${BASH_REMATCH[1]}
    [[ ! $* =~ --gradient-accumulation-steps\ ([0-9]+) ]] || samples=$((samples * BASH_REMATCH[1]))
    # Where the host cannot pin every weight, the size of each run's process decides how many it does pin.
    jq -e --argjson plan "$plan" --argjson mib $((samples * sample_mib)) '
        (.uploaded_bytes + .downloaded_bytes - $plan.streamed_bytes) as $batch_bytes |
        .op_flops == $plan.step_flops + $plan.recomputed_flops and .op_launches == $plan.launches and
        .elementwise_bytes == $plan.elementwise_bytes and .adapter_bytes == $plan.adapter_bytes and
        (.allocations == 0 or (.peak_pinned_bytes != 0 and $plan.off_disk_host_bytes > $plan.host_bytes)) and
        .peak_device_bytes == 0 and
        $batch_bytes > 0 and $batch_bytes < $mib * pow(2; 20)' <<<"$step"
    holds "$(counted refusals) == 0 && $(counted peak_device_bytes) <= $(jq .device_bytes <<<"$plan")"
    holds "$(jq .device_bytes <<<"$plan") <= $(counted peak_device_bytes) * 105 / 100 + 64 * 2**20"
    holds "$(counted peak_pinned_bytes) <= $(jq .host_bytes <<<"$plan")"
}
