#!/usr/bin/env bats
# dit-validate beside a trainer, other copies of itself, and the other tools.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load validation
load ../faults/shim

has_lines() {
    [ "$(cat "${@:2}" | wc -l)" -ge "$1" ]
}

is_gone() {
    ! kill -0 "$1" 2>/dev/null
}

# Starts it in the background, and lets it run up to the rename whose path holds TEXT.
start_until() { # TEXT COMMAND...
    "${UNDER_SHIM[@]}" FAULT=STOP FAULT_ONLY="$1" FAULT_AT=1 "${@:2}" 3>&- &
    held=$!
    wait_until_stopped $held
}

# As cron would, only faster; and once more when the others have ended.
keep_validating() {
    until [ -e ended ]; do
        validate || return
        sleep 0.1
    done
    validate
}

# Leaves in `printed` what three validators printed, beside a trainer that prunes and an encoder that adds a prompt.
all_together() {
    local flags=(--max-train-steps 8 --checkpointing-steps 1 --checkpoints-total-limit 2 "$@") validators=()
    bucket --validation-split 1
    train "${flags[@]}" >/dev/null
    mv output alone
    start_until checkpoint-3 dit-train --device cpu --threads 1 --quiet "${flags[@]}"
    # Any of the three may be the one that prints, so all their files must exist before the pattern is expanded.
    touch printed.{1..3}
    for n in 1 2 3; do
        keep_validating >printed.$n 2>messages.$n 3>&- &
        validators+=($!)
    done
    eventually has_lines 1 printed.?
    kill -CONT $held
    dit-text-encode --append --validation-prompt "a green cross" --device cpu --threads 1 --quiet
    wait $held
    touch ended
    for validator in "${validators[@]}"; do wait "$validator"; done
    [ -z "$(cat messages.?)" ]
    sort printed.? >printed
    find output/validation -name '*.png' | sort | diff - printed
    diff -r -x validation -x metrics.jsonl -x status.json -x config.json alone output
    diff <(jq -c 'del(.seconds)' alone/metrics.jsonl) <(jq -c 'del(.seconds)' output/metrics.jsonl)
}

@test "all at once: each adapter is rendered once for each prompt, and the run is unchanged" {
    all_together
    [ "$(steps_of <printed)" = "$(printf '%s\n' {0..8}{,,} | xargs)" ]
    [ "$(grep -c a-green-cross printed)" = 9 ]
    [ "$(jq .step output/validation/loss.jsonl | xargs)" = "$(echo {0..8})" ]
}

@test "all at once, with a full fine-tune whose checkpoints come and go" {
    ! is_sanitized || skip "the tests around it run the same code"
    all_together --model-type full --optimizer adafactor
    [ "$(grep -c 'step-[078]/' printed)" = 9 ]
}

@test "a checkpoint that is pruned while in use is finished, and one pruned while waiting is passed over" {
    full=(--model-type full --optimizer adafactor --learning-rate 1e-3 --checkpointing-steps 1)
    train "${full[@]}" --max-train-steps 2
    cp -r output calm
    # The modulation's weights stream, so the second picture reads them after they have lost their name.
    start_until .png "${VALIDATE[@]}" >printed
    train "${full[@]}" --max-train-steps 4
    [ ! -e output/checkpoint-2 ]
    kill -CONT $held
    wait $held
    [ "$(steps_of <printed)" = "2 2 0 0 4 4 3 3" ]
    validate calm/checkpoint-2
    diff -r {calm,output}/validation/step-2
    run -0 --separate-stderr dit-validate output/checkpoint-1
    contains "$stderr" "has been pruned"
    refuses 1 "there is no adapter" validate output/checkpoint-5
}

@test "the trainer's output can be piped through xargs" {
    set -o pipefail
    train --max-train-steps 3 --checkpointing-steps 1 --checkpoints-total-limit 1 | xargs -n1 "${VALIDATE[@]}" >printed
    [ "$(steps_of <printed)" = "1 1 2 2 3 3" ]
    [ "$(grep -c '<img' output/validation/index.html)" = 6 ]
    # A LoRA's pruned checkpoint stands for its adapter.
    renders 2 output/checkpoint-1 --validation-seed 1
}

@test "--watch waits for the run, follows it through a stop, and ends with it" {
    "${VALIDATE[@]}" --watch >printed 3>&- &
    watcher=$!
    flags=(--device cpu --threads 1 --quiet --max-train-steps 3 --checkpointing-steps 1)
    run -75 with_fault FAULT=TERM FAULT_ONLY=checkpoint-1 FAULT_AT=1 dit-train "${flags[@]}"
    eventually has_lines 6 printed
    # Between rounds it holds neither the folder nor the cache.
    eventually dit-cache gc
    eventually flock -n output/validation/.lock true
    kill -0 $watcher
    dit-train "${flags[@]}"
    eventually is_gone $watcher
    wait $watcher
    [ "$(sort printed | steps_of)" = "0 0 1 1 2 2 3 3" ]
    grep -q "finished, step 3 of 3" output/validation/index.html
}

@test "--watch ends when the trainer fails, or at a signal" {
    start_until checkpoint-1 dit-train --device cpu --threads 1 --quiet --max-train-steps 2 --checkpointing-steps 1
    "${VALIDATE[@]}" --watch >printed 2>first 3>&- &
    eventually has_lines 4 printed
    kill -TERM $!
    wait $! || status=$?
    [ "$status" = 75 ]
    # The trainer fails while the watcher's first round, in a process of its own, is still drawing.
    "${UNDER_SHIM[@]}" FAULT=STOP FAULT_ONLY=step-0/ FAULT_AT=1 "${VALIDATE[@]}" --watch --validation-seed 1 \
        >again 2>second 3>&- &
    eventually pgrep --runstates T --parent $!
    echo "in the way" >output/checkpoint-2
    kill -CONT $held
    eventually is_gone $held
    pkill -CONT --parent $!
    eventually is_gone $!
    [ "$(sort again | steps_of)" = "0 0 1 1 2 2" ]
    wait $! || status=$?
    [ "$status" = 1 ]
    contains "$(tail -1 second)" "dit-train failed"
}

@test "--watch reports a damaged adapter once, and results that it could not print" {
    short_run
    truncate -s 9000 output/adapters/output-2.safetensors
    refuses 1 output-2.safetensors validate --watch
    [ ${#stderr_lines[@]} = 1 ]
    [ "$(steps_of <<<"$output")" = "1 1 0 0" ]
    refuses 1 "standard output" sh -c '"$@" >/dev/full' - "${VALIDATE[@]}" --watch output/checkpoint-1 --validation-seed 1
}

@test "an idle call writes nothing" {
    bucket --validation-split 1
    short_run
    validate >/dev/null
    run -0 with_fault FAULT_LOG="$PWD/writes" dit-validate --validation-num-inference-steps 2
    [ -z "$output" ]
    [ ! -s writes ]
}

@test "a damaged adapter is named, and the others have their turn" {
    short_run
    truncate -s 9000 output/adapters/output-2.safetensors
    cp "$LORAS/sd3-rank4.safetensors" output/adapters/other-3.safetensors
    refuses 1 other-3.safetensors validate
    contains "$stderr" output-2.safetensors
    [ "$(steps_of <<<"$output")" = "1 1 0 0" ]
}

@test "lost reports are made again, and no picture is" {
    bucket --validation-split 1
    short_run
    validate >/dev/null
    before=$(tree_hash output)
    rm output/validation/{index.html,loss.jsonl,events.*}
    echo '{"version": 1, "subjects": {"": []}' >output/validation/.record.json
    renders 0
    [ "$(tree_hash output)" = "$before" ]
}
