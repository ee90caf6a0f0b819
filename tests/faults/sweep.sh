#!/bin/bash
# sweep.sh all|COUNT [SEED [SCENARIO]...]: fails, and kills, each tool at each of its writes, syncs and renames
# in turn, on a local volume and on a remote one; or at COUNT of those cases for each scenario.
# shellcheck disable=SC2317 # check calls the functions
set -uo pipefail
# shellcheck source=common.bash
source "${0%/*}/common.bash"
# shellcheck source=shim.bash
source "$ROOT/tests/faults/shim.bash"

SAMPLE=$1 SEED=${2:-1}
SIZES="--resolution 32 --minimum-image-size 16 --threads 1"
CPU="--device cpu --threads 1"
SAVES="--checkpointing-steps 1 --checkpoints-total-limit 1"

# Each scenario is the state that it starts from, and its command. A state is what a scenario leaves.
SCENARIOS=(bucket vae text rebucket gc export lora full-start full validate kohya single-file convert merge mix)
declare -A COMMANDS=(
    [bucket]="empty dit-bucket ../data/images/wide $SIZES --preview crops"
    [vae]="bucket dit-vae-encode $CPU --model ../data/random-sd35-large"
    [text]="vae dit-text-encode $CPU --max-sequence-length 24 --validation-prompt red"
    [rebucket]="text dit-bucket ../data/images/wide/wide-0.png $SIZES"
    [gc]="rebucket dit-cache gc"
    [export]="text dit-cache export exported"
    [lora]="text dit-train $CPU --rank 2 --lora-target to_v --use-ema --max-train-steps 2 $SAVES"
    [full-start]="text dit-train $CPU --model-type full --optimizer adafactor --max-train-steps 1 $SAVES"
    [full]="full-start dit-train $CPU --model-type full --optimizer adafactor --max-train-steps 2 $SAVES"
    [kohya]="lora dit-train $CPU --rank 2 --lora-target to_v --use-ema --max-train-steps 2 $SAVES --save-format kohya"
    [single-file]="text dit-train $CPU --rank 2 --lora-target to_v --max-train-steps 1 --save-format single-file"
    [convert]="lora dit-lora convert --to kohya --model sd35-large output converted/kohya.safetensors"
    [merge]="lora dit-lora merge --threads 1 --model ../data/random-sd35-large output merged"
    [mix]="lora dit-lora mix --threads 1 --rank 1 output output:0.5 mixed/both.safetensors"
    [validate]="lora dit-validate $CPU --validation-num-inference-steps 1"
)

# The tools commit and report by the clock too: on one volume that is never due, and on the other always.
declare -A TICKS=([local]=1e-6 [remote]=3)

on_volume() {
    with_fault FAULT_VOLUME="$volume" FAULT_TICK="${TICKS[$volume]}" "$@"
}

# Every run has the same path, which some files remember.
enter() {
    cd "$WORK"
    rm -rf here
    cp -a "states/$1" here
    cd here
}

outcome() {
    contents
    dit-cache stat --json --quiet | jq -c 'del(.bytes)'
    dit-cache verify --quiet
    if dit-cache export "$WORK/held" --quiet &>/dev/null; then
        sha256sum "$WORK"/held/*
        rm -r "$WORK/held"
    fi
}

# make_state NAME: runs the scenario cleanly, and keeps what it leaves.
make_state() {
    [ ! -d "$WORK/states/$1" ] || return 0
    local start command case=$1
    read -r start command <<<"${COMMANDS[$1]}"
    make_state "$start"
    enter "$start"
    # shellcheck disable=SC2086 # a command is its words
    $command &>"$WORK/messages" || complain "it fails with no fault"
    outcome >"$WORK/states/$1.outcome"
    cp -a . "$WORK/states/$1"
}

complain() {
    echo "$case: $1"
    cat "$WORK/messages"
    return 1
}

check_failure() {
    local fault=$1 at=$2 status=$3 call
    call=$(sed -n "${at}p" "$WORK/calls")
    case+=" ($call)"
    # A model that cannot be linked is copied.
    [[ $status != 0 || $fault$call != EIOlink*/.partial-checkpoint ]] || return 0
    if [ "$fault" = KILL ]; then
        [ "$status" = 137 ] || complain "it exits $status"
        return
    fi
    [ "$status" = 1 ] || complain "it exits $status"
    local cause="Input/output error"
    [ "$fault" = EIO ] || cause="No space left on device|disk is full"
    tail -1 "$WORK/messages" | grep -Eq "$cause" || complain "the cause is not named"
}

check_remains() {
    dit-cache verify --quiet &>"$WORK/messages" ||
        { [ "$start" = empty ] && grep -Eq "there is no cache|has no samples" "$WORK/messages"; } ||
        complain "the cache is not sound"
    # Checkpoints are checked by the rerun.
    find . \( -name '.?*' -o -name 'checkpoint-*' \) -prune -o \( -name '*.safetensors' -o -name '*.png' \) -print0 |
        xargs -0r sha256sum >"$WORK/found"
    ! grep -vxFf "$WORK/states/$name.outcome" -f "$WORK/states/$start.outcome" "$WORK/found" ||
        complain "these have a real name, and are not whole"
}

check_rerun() {
    local newest
    newest=$(printf '%s\n' output/checkpoint-* | sort -V | tail -1)
    if [ -d "$WORK/states/$start/output" ] || grep -q '^rename .*/checkpoint-[0-9]*$' <(head -n $((at - 1)) "$WORK/calls"); then
        [ -d "$newest" ] || complain "no checkpoint is left"
    fi
    on_volume "${command[@]}" >/dev/null 2>"$WORK/messages" || complain "the rerun fails"
    ! grep -q damaged "$WORK/messages" || complain "the rerun finds damage"
    if [ "${command[0]}" = dit-train ] && [[ $newest != *'*' ]]; then
        grep -Eq "going on from .*$newest" "$WORK/messages" || ! grep -q "planned peak" "$WORK/messages" ||
            complain "the rerun does not use $newest"
    fi
    outcome | diff "$WORK/states/$name.outcome" - || complain "the rerun gives another result"
}

list_cases() {
    for volume in local remote; do
        enter "$start"
        : >"$WORK/calls"
        on_volume FAULT_LOG="$WORK/calls" "${command[@]}" &>/dev/null
        for at in $(seq "$(wc -l <"$WORK/calls")"); do
            printf "$volume %s $at\n" ENOSPC EIO KILL
        done
    done
}

sweep() {
    local name=$1 start command cases volume fault at case status
    read -ra command <<<"${COMMANDS[$name]}"
    start=${command[0]} command=("${command[@]:1}")
    make_state "$name"
    list_cases >"$WORK/cases"
    mapfile -t cases <"$WORK/cases"
    RANDOM=$SEED
    local count=${SAMPLE/all/${#cases[@]}} i
    for ((i = 0; i < count; i++)); do
        [ "$SAMPLE" = all ] && case=${cases[i]} || case=${cases[RANDOM % ${#cases[@]}]}
        read -r volume fault at <<<"$case"
        enter "$start"
        : >"$WORK/calls"
        status=0
        on_volume FAULT="$fault" FAULT_AT="$at" FAULT_LOG="$WORK/calls" "${command[@]}" \
            >/dev/null 2>"$WORK/messages" || status=$?
        check_failure "$fault" "$at" $status
        check_remains
        check_rerun
    done
    echo "$count of ${#cases[@]} cases"
    [ "$count" -gt 0 ]
}

mkdir -p states/empty
ln -s "$DATA" data
: >states/empty.outcome
[ $# -le 2 ] || SCENARIOS=("${@:3}")
for scenario in "${SCENARIOS[@]}"; do
    check "$scenario survives its faults" sweep "$scenario"
done
finish
