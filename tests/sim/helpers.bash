# What the tests on the simulated GPU share.
# shellcheck disable=SC2034,SC2154 # the tests use these variables, and bats sets the others

# shellcheck source=../tools/helpers.bash
source "${BASH_SOURCE[0]%/*}/../tools/helpers.bash"

SIM_BIN=$DIT_BIN/../sim/bin
TINY_MODEL=$ROOT/tests/data/random-schnell

# counted FIELD: from the report of the last run, which was given DIT_SIM_REPORT=$COUNTS.
COUNTS=$BATS_TEST_TMPDIR/counts.jsonl
counted() {
    tail -n 1 "$COUNTS" | jq -e ".$1"
}

need_cudnn() {
    grep -q cudnnCreate "$SIM_BIN/../lib/libdit-cuda.so" || skip "built without cuDNN"
}

# holds CONDITION, in shell arithmetic.
holds() {
    (($1)) || {
        echo "does not hold: $1"
        return 1
    }
}

# real_size_steps STEPS FLAG...: runs FLUX.1-dev at 1024 px with arithmetic off, and checks it against its
# plan, which it leaves in $plan.
real_size_steps() {
    local command=("$SIM_BIN/dit-train" --json --model flux1-dev --resolution 1024 --max-train-steps "$@")
    export DIT_SIM_ARITHMETIC=0
    plan=$("${command[@]}" --plan)
    DIT_SIM_REPORT=$COUNTS run -0 --separate-stderr "${command[@]}" --benchmark
    local planned_bytes counter=library_flops
    planned_bytes=$(jq .device_bytes <<<"$plan")
    holds "$(counted refusals) == 0 && $(counted cublas_calls) == 0"
    holds "$(counted peak_device_bytes) <= $planned_bytes"
    holds "$(counted peak_device_bytes) >= $planned_bytes - 400 * 2**20"
    # int8 products are dit's own kernel.
    [[ $* == *"--matmul-precision int8"* ]] && counter=op_flops
    holds "$(counted $counter) >= $1 * $(jq .step_flops <<<"$plan")"
}
