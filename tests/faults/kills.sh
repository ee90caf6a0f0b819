#!/bin/bash
# kills.sh KILLS SEED SETUP...: kills runs with SIGKILL at random moments, at least KILLS times each, and restarts
# them. Each must leave the same files as one that was left alone. A setup is PLACE:PRECISION:METHOD:OPTIMIZER,
# where the place is cpu, sim or mpirun, and the method is lora, dora or full.
# shellcheck disable=SC2317 # check calls the functions
set -uo pipefail
# shellcheck source=common.bash
source "${0%/*}/common.bash"

KILLS=$1 SEED=$2
STEPS=${STEPS:-9}

choose_command() {
    local place precision method optimizer
    IFS=: read -r place precision method optimizer <<<"$1"
    case $place in
    cpu) command=(dit-train --device cpu) ;;
    sim) command=("$DIT_BIN/../sim/bin/dit-train" --device cuda) ;;
    mpirun) command=(mpirun --allow-run-as-root --oversubscribe -np 2 "$DIT_BIN/dit-train" --device cpu) ;;
    esac
    case $method in
    lora) command+=(--rank 64 --lora-dropout 0.2) ;;
    dora) command+=(--rank 3 --lora-dropout 0.2 --use-dora) ;;
    full) command+=(--model-type full) ;;
    esac
    command+=(--cache ../cache --threads 1 --quiet --mixed-precision "$precision" --optimizer "$optimizer" --use-ema
        --gradient-accumulation-steps 2 --caption-dropout-probability 0.3 --lr-scheduler cosine --lr-warmup-steps 2
        --max-train-steps "$STEPS" --validation-steps 1 --checkpointing-steps 2 --checkpoints-total-limit 2)
}

enter_new_folder() {
    cd "$WORK"
    rm -rf run
    mkdir run
    cd run
}

# Under a launcher, the ranks die and the launcher lives.
kill_trainer() {
    if [ "${command[0]}" = mpirun ]; then pkill -KILL -P "$1"; else kill -KILL "$1"; fi
}

# Lets it print up to three saves, and kills it within about two steps of that. Sets `status`.
run_and_kill() {
    "${command[@]}" >"$WORK/saves" 2>"$WORK/messages" &
    local trainer=$! saves=$((RANDOM % 4)) delay=$(((RANDOM * 32768 + RANDOM) % (2 * step_us)))
    status=0
    {
        while ((saves-- > 0)) && read -r; do :; done
        sleep "${delay}e-6"
        kill_trainer $trainer || true
        cat >/dev/null
        wait $trainer || status=$?
    } <"$WORK/saves" 2>/dev/null
    # Open MPI 4.1's launcher sometimes crashes in PMIx_server_finalize, after it has reported the kill.
    if ((status == 139)) && grep -q 'exited on signal 9' "$WORK/messages"; then status=137; fi
}

survives_kills() {
    local command status kills=0 began=${EPOCHREALTIME/[.,]/}
    choose_command "$1"
    enter_new_folder
    "${command[@]}" &>"$WORK/messages" || { cat "$WORK/messages" && return 1; }
    local step_us=$(((${EPOCHREALTIME/[.,]/} - began) / STEPS))
    contents >"$WORK/expected"
    RANDOM=$SEED
    while ((kills < KILLS)); do
        enter_new_folder
        while run_and_kill && [ "$status" = 137 ]; do
            kills=$((kills + 1))
            ! grep damaged "$WORK/messages" || return
        done
        [ "$status" = 0 ] || { cat "$WORK/messages" && return 1; }
        contents | diff "$WORK/expected" -
    done
    echo "$kills kills"
}

mkfifo saves
{
    dit-bucket "$DATA/images" --resolution 32 --bucket-reso-steps 16 --minimum-image-size 16 --quiet
    dit-vae-encode --model "$DATA/random-schnell" --device cpu --threads 1 --quiet
    dit-text-encode --max-sequence-length 8 --device cpu --threads 1 --quiet
} &>/dev/null
for setup in "${@:3}"; do
    check "$setup ends as if it had not been killed" survives_kills "$setup"
done
finish
