#!/usr/bin/env bats
# Signals, and what dit-train does about the state of its output folder.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load ../faults/shim

TRAIN=(dit-train --device cpu --threads 1 --quiet --rank 2 --lora-target to_v)

# signalled SIGNAL STEP FLAG...: the trainer gets the signal as it records that step.
signalled() {
    with_fault FAULT="$1" FAULT_AT="$2" FAULT_ONLY="write $(pwd -P)/output/metrics.jsonl" "${TRAIN[@]}" "${@:3}"
}

@test "SIGUSR1 saves and goes on, SIGUSR2 saves and stops, and neither changes the result" {
    "${TRAIN[@]}" --max-train-steps 5 --output-dir whole
    run -0 signalled USR1 2 --max-train-steps 5
    [ "$output" = "$(printf 'output/adapters/output-%d.safetensors\n' 2 5)" ]
    [ "$(echo output/checkpoint-*)" = "output/checkpoint-2 output/checkpoint-5" ]
    cmp {whole,output}/"$RESULT"

    rm -r output
    refuses 75 "stopped by a signal after step 3" signalled USR2 3 --max-train-steps 5
    [ "$(echo output/checkpoint-*)" = output/checkpoint-3 ]
    "${TRAIN[@]}" --max-train-steps 5
    cmp {whole,output}/"$RESULT"
}

@test "Ctrl-C and a lost terminal save and stop" {
    for signal in INT HUP; do
        # A test's background job starts with SIGINT ignored.
        refuses 75 "stopped by a signal after step 2" env --default-signal "${UNDER_SHIM[@]}" FAULT=$signal FAULT_AT=2 \
            FAULT_ONLY="write $(pwd -P)/$signal/metrics.jsonl" "${TRAIN[@]}" --output-dir $signal
        [ "$(echo $signal/checkpoint-*)" = $signal/checkpoint-2 ]
    done
}

@test "too little disk for the run is reported before the first step" {
    # Petabytes.
    refuses 1 "make room, or save less" dit-train --device cpu --rank 128 --max-train-steps 1000000000 --checkpointing-steps 1
    [ ! -e output ]
}

@test "half a checkpoint that a kill left does not count against the disk" {
    "${TRAIN[@]}" --max-train-steps 1
    cp -r output/checkpoint-1 output/.partial-checkpoint
    refuses 1 "make room" with_fault FAULT_FREE=0 "${TRAIN[@]}" --max-train-steps 2
    [ ! -e output/.partial-checkpoint ]
}

@test "the disk must hold the temporary file and the checkpoints together" {
    spilling=("${TRAIN[@]}" --max-train-steps 1 --base-model-precision int8 --stream-weights all)
    bytes=$("${spilling[@]}" --plan --json | jq '.disk_bytes - .model_bytes')
    refuses 1 "make room" with_fault FAULT_FREE=$((bytes - 1)) "${spilling[@]}"
    with_fault FAULT_FREE="$bytes" "${spilling[@]}"
}

@test "the temporary file goes to TMPDIR, unless that is in memory" {
    [ "$(stat -fc %T /dev/shm)" = tmpfs ] && [ "$(stat -fc %T .)" != tmpfs ] || skip "it needs a tmpfs and a disk"
    spilling=(dit-train --device cpu --plan --base-model-precision int8 --stream-weights all)
    contains "$(TMPDIR=$PWD "${spilling[@]}" 2>&1)" "temporary file in $PWD"
    contains "$(TMPDIR=/dev/shm "${spilling[@]}" 2>&1)" "temporary file in output"
}

@test "SIGUSR1 before the first step does not kill the trainer" {
    with_fault FAULT=USR1 FAULT_AT=1 FAULT_ONLY=mkdir "${TRAIN[@]}" --max-train-steps 2
    [ "$(echo output/checkpoint-*)" = "output/checkpoint-1 output/checkpoint-2" ]
}

@test "a checkpoint is on the disk before an older one is removed" {
    with_fault FAULT_LOG=calls "${TRAIN[@]}" --max-train-steps 2 --checkpointing-steps 1 --checkpoints-total-limit 1
    [ "$(grep -B2 -A2 '^rename output/checkpoint-2' calls | sed "s|$(pwd -P)/||" | xargs -d '\n')" = "$(xargs <<<'
        rename output/.partial-checkpoint/checkpoint.json  sync output/.partial-checkpoint
        rename output/checkpoint-2  sync output  rename output/.partial-checkpoint')" ]
    # No file gets a name before its contents are synced.
    [ "$(grep -B1 '^link' calls | grep -c '^sync')" = "$(grep -c '^link' calls)" ]
}

@test "a finished run whose checkpoints were deleted stays finished" {
    common=(--checkpointing-steps 2 --max-train-steps 4)
    "${TRAIN[@]}" "${common[@]}"
    for gone in checkpoint-4 checkpoint-2; do
        rm -r output/$gone
        before=$(tree_hash output)
        run -0 "${TRAIN[@]}" "${common[@]}"
        [ -z "$output" ]
        "${TRAIN[@]}" "${common[@]}" --seed 1 --resume-from-checkpoint latest
        [ "$(tree_hash output)" = "$before" ]
        leaves_alone output 2 "--seed was 42" "${TRAIN[@]}" "${common[@]}" --seed 1
        leaves_alone output 2 "is already at step 4" "${TRAIN[@]}" --max-train-steps 3
    done
    leaves_alone output 2 "no checkpoint to go on from" "${TRAIN[@]}" --max-train-steps 5
}

@test "adapters past the checkpoint are set aside when the settings change, and only then" {
    common=(--checkpointing-steps 2 --validation-steps 1 --max-train-steps 6)
    run -137 signalled KILL 4 "${common[@]}"
    run -137 signalled KILL 1 "${common[@]}"
    [ "$(cd output/adapters && echo *)" = "$(echo output-{1,2,3}.safetensors)" ]
    cp output/adapters/output-3.safetensors third
    "${TRAIN[@]}" --checkpointing-steps 6 --validation-steps 0 --learning-rate 1e-3 --resume-from-checkpoint latest
    [ "$(cd output/adapters && echo *)" = "$(echo output-{1,2,6}.safetensors superseded)" ]
    cmp third output/adapters/superseded/output-3.safetensors
}

@test "a run that appears in a new folder before the lock is taken is not overwritten" {
    "${UNDER_SHIM[@]}" FAULT=STOP FAULT_AT=1 FAULT_ONLY=mkdir "${TRAIN[@]}" --max-train-steps 1 --seed 1 2>late 3>&- &
    wait_until_stopped $!
    "${TRAIN[@]}" --max-train-steps 1
    before=$(tree_hash output)
    kill -CONT $!
    wait $! || refused=$?
    [ "$refused" = 1 ]
    contains "$(cat late)" "another dit-train has just written to output"
    [ "$(tree_hash output)" = "$before" ]
}

@test "any damage to the newest checkpoint is named, and it takes no whole one's place" {
    common=(--checkpointing-steps 2 --checkpoints-total-limit 2 --max-train-steps 4)
    "${TRAIN[@]}" "${common[@]}" --output-dir whole
    run -75 signalled TERM 3 "${common[@]}"
    mv output stopped
    # shellcheck disable=SC2016 # eval expands it
    for damage in 'truncate -s 100 checkpoint.json' 'rm checkpoint.json' 'rm state.safetensors' \
        'sed -i "s/\"samples\": 3/\"samples\": 2/" checkpoint.json' 'echo >>$RESULT'; do
        rm -rf output
        cp -r stopped output
        (cd output/checkpoint-3 && eval "$damage")
        run -0 --separate-stderr "${TRAIN[@]}" "${common[@]}"
        contains "$stderr" "passing over a damaged checkpoint"
        contains "$stderr" output/checkpoint-3/
        cmp {whole,output}/"$RESULT"
        [ "$(echo output/checkpoint-*)" = "output/checkpoint-2 output/checkpoint-4" ]
    done
}

@test "a flag that a checkpoint does not know had its default" {
    "${TRAIN[@]}" --max-train-steps 1
    jq 'del(.settings["--lora-dropout", "--lr-scheduler", "--use-ema"])' output/checkpoint-1/checkpoint.json >older
    mv older output/checkpoint-1/checkpoint.json
    leaves_alone output 2 "--lora-dropout was 0 and is now 0.5" "${TRAIN[@]}" --max-train-steps 2 --lora-dropout 0.5
    "${TRAIN[@]}" --max-train-steps 2 --lora-dropout 0 --lr-scheduler constant --use-ema=false
}

@test "weights that overflow their saved type end the run, and are not written" {
    refuses 1 "has a value that is too large for fp16" "${TRAIN[@]}" --learning-rate 1e6 --force --max-train-steps 1 \
        --save-precision fp16
    [ -z "$(find output -name '*.safetensors')" ]
    jq -e '.state == "failed"' output/status.json
}
