#!/usr/bin/env bats
# When one rank dies, hangs, fails or is asked to stop, all end, and the run can go on.
# shellcheck disable=SC2154 # bats sets the variables
load training
load ../faults/shim

ENDLESS=(--model-type full --max-train-steps 100000 --checkpointing-steps 2)

# start FLAG...: two ranks, until their first checkpoint. Each leaves its process id in pid.RANK.
start() {
    # A busy disk could take longer to sync than a short --rank-timeout allows.
    local trainer=("${UNDER_SHIM[@]}" FAULT_VOLUME=no-sync "${CPU[@]}" "${ENDLESS[@]}" "$@")
    # shellcheck disable=SC2016 # each rank expands it
    on 2 sh -c 'echo $$ >pid.$OMPI_COMM_WORLD_RANK && exec "$@"' - "${trainer[@]}" >saves 2>messages 3>&- &
    job=$!
    until [ -s saves ]; do
        kill -0 $job || [ -s saves ]
        sleep 0.1
    done
}

# has_ended PID: mpirun does not wait for a rank that it has killed.
has_ended() {
    for _ in {1..300}; do
        grep -qs '^State:.[RSTD]' "/proc/$1/status" || return 0
        sleep 0.1
    done
    return 1
}

# ends_with STATUS PART [SECONDS]: no rank is left, and the newest checkpoint goes on. The time counts only under
# DIT_DEADLINES, which is for an idle machine.
ends_with() {
    local status=0 step since=$SECONDS
    wait "$job" || status=$?
    [[ ! ${DIT_DEADLINES-} || ! ${3-} ]] || holds "$((SECONDS - since)) <= $3"
    cat messages
    [ $status = "$1" ]
    [ -z "$2" ] || [ "$(grep -c "$2" messages)" = 1 ]
    has_ended "$(<pid.0)"
    has_ended "$(<pid.1)"
    step=$(find output -maxdepth 1 -name 'checkpoint-*' | sed 's/.*-//' | sort -n | tail -n 1)
    run -0 dit-train --device cpu --model-type full --train-batch-size 2 --max-train-steps $((step + 1))
    contains "$output" "going on from output/checkpoint-$step"
}

@test "a rank that is killed ends the job" {
    start
    kill -KILL "$(<pid.1)"
    ends_with 137 "" 15
}

@test "a rank that fails in the middle of a run ends the job" {
    FAULT=EIO FAULT_ONLY=checkpoint-4 FAULT_AT=1 start
    ends_with 1 "Input/output error" 15
}

@test "a rank that hangs is named" {
    start --rank-timeout 3
    kill -STOP "$(<pid.1)"
    ends_with 1 "no rank has done any work for 3 s, and rank 1 gave no answer" $((3 + 20))
}

@test "when rank 0 hangs, another says so" {
    start --rank-timeout 3
    kill -STOP "$(<pid.0)"
    ends_with 1 "rank 0 gave no answer" $((3 + 20))
}

@test "SIGUSR2 to mpirun saves and stops" {
    start --checkpointing-steps 100000 --validation-steps 3
    kill -USR2 "$(ps -o ppid= -p "$(<pid.0)" | xargs)"
    ends_with 75 "stopped by a signal after step"
}

@test "a signal to one rank stops all at one step" {
    start
    kill -TERM "$(<pid.1)"
    ends_with 75 "stopped by a signal after step"
}

# loses_cache RANK TENSOR FLAG...: that rank's records are damaged under a run that would never save by itself.
loses_cache() {
    local train=("${CPU[@]}" --checkpointing-steps 100000 "${@:3}") status=0 step
    rm -rf output clean cache.?
    cp -rL cache cache.0
    cp -rL cache cache.1
    on 1 "${train[@]}" --max-train-steps 100000 --cache cache.0 : \
        -np 1 "${train[@]}" --max-train-steps 100000 --cache cache.1 >/dev/null 2>messages 3>&- &
    job=$!
    until [ -s output/metrics.jsonl ]; do
        kill -0 $job
        sleep 0.05
    done
    perl -0777 -e 'open F, "+<", $ARGV[0]; $_ = <F>; while (/\Q$ARGV[1]/g) { seek F, $-[0] + 100, 0; print F "damage" }' \
        "cache.$1/data.mdb" "$2"
    wait $job || status=$?
    cat messages
    [ "$status $(grep -c "cache.$1.* is damaged" messages)" = "1 1" ]
    step=$(tail -n 1 output/metrics.jsonl | jq .step)
    on 2 "${train[@]}" --max-train-steps "$step" --output-dir clean
    cmp {output,clean}/"checkpoint-$step/state.safetensors"
}

@test "when one rank meets a damaged record, the last whole step is saved" {
    loses_cache 1 latent_std --model-type full
    loses_cache 0 clip_ids --rank 2 --lora-target to_v --gradient-accumulation-steps 2 --micro-batch-size 1
}

@test "a rank that fails is named, once" {
    refuses 1 "rank 1, on" on 1 "${CPU[@]}" : -np 1 "${CPU[@]}" --cache absent
    [ "$(grep -c "there is no cache" <<<"$stderr")" = 1 ]
}

@test "ranks with different data or settings are refused" {
    refuses 2 "rank 1 has other" on 1 "${CPU[@]}" : -np 1 "${CPU[@]}" --cache "$PAIR"
    refuses 2 "rank 1 has other" on 1 "${CPU[@]}" : -np 1 "${CPU[@]}" --max-train-steps 5
    [ ! -e output ]
}

@test "a rank that cannot see the checkpoint names the remedy" {
    "${CPU[@]}" --max-train-steps 1
    mkdir elsewhere
    second=("${CPU[@]}" --max-train-steps 2 --cache "$PWD/cache")
    refuses 1 "that all hosts share" on 1 "${second[@]}" : -np 1 --wdir elsewhere "${second[@]}"
}

@test "a rank that is pinned to one core says so" {
    (($(nproc) > 1)) || skip "one core"
    core=$(taskset -pc $$ | grep -oP ': \K\d+')
    run -0 on 2 taskset -c "$core" dit-train --device cpu --plan
    contains "$output" "give mpirun --bind-to none"
}

@test "a host's memory is divided among its ranks" {
    budget() {
        "$@" --model-type full --plan | awk '$1 == "budget" { print $2 * ($3 == "GiB" ? 1024 : 1) }'
    }
    jq -en "$(budget on 3 "${CPU[@]}") < 0.6 * $(budget "${CPU[@]}")"
}
