#!/usr/bin/env bats
# Two ranks on two hosts that share nothing but a network: each has its own photos, model and cache.
# shellcheck disable=SC2154,SC2016,SC2030,SC2031 # bats sets the variables; the hosts expand their own
load ../ranks/training
load ../faults/shim

TWO_HOSTS=(timeout --signal=KILL 120 "$ROOT/tests/ranks/two-hosts.sh")
MPIRUN=(mpirun --quiet --bind-to none --host "a,b")
HERE=(--cache cache --model model)

setup_file() {
    for host in a b; do
        mkdir "$BATS_FILE_TMPDIR/$host"
        cd "$BATS_FILE_TMPDIR/$host" || return
        cp -rL "$TINY_MODEL" model
        cp -r "$ROOT/tests/data/images" "photos-of-$host"
        TINY_MODEL=model prepare cache "photos-of-$host"
    done
}

setup() {
    need_mpi
    unshare --map-root-user --net --pid --uts --fork --mount-proc true 2>/dev/null || skip "the kernel refuses namespaces"
    cd "$BATS_TEST_TMPDIR" || return
    cp -r "$BATS_FILE_TMPDIR"/{a,b} .
    # These would keep the ranks from their network.
    unset OMPI_MCA_btl OMPI_MCA_oob_tcp_if_include
}

# same_on_two_hosts FLAG...: three steps of 12 samples, which buckets share unevenly.
same_on_two_hosts() {
    local steps=("${CPU[@]}" "${HERE[@]}" --mixed-precision no --max-train-steps 3 "$@") before
    before=$(tree_hash b)
    "${TWO_HOSTS[@]}" "${MPIRUN[@]}" "${steps[@]}" --train-batch-size 6 --output-dir ranks </dev/null
    [ "$(tree_hash b)" = "$before" ]
    cd a || return
    "${steps[@]}" --train-batch-size 12 --output-dir alone
    same_result alone ranks "${steps[@]}"
}

@test "a LoRA on two hosts is the single process's" {
    same_on_two_hosts --lora-dropout 0.2 --caption-dropout-probability 0.3
}

@test "a sharded full fine-tune on two hosts is the single process's" {
    same_on_two_hosts --model-type full --use-ema
}

# On host a: starts the command, and cuts the link after its first checkpoint. It prints the seconds until each rank
# had ended, then mpirun's status.
cut_in_mid_run() {
    "$@" >saves 2>messages </dev/null &
    local job=$! status=0
    until [ -s saves ]; do
        kill -0 $job || return
        sleep 0.1
    done
    cut-link
    SECONDS=0
    for host in a b; do
        while grep -qs '^State:.[RSTD]' "/proc/$(<../$host/pid)/status"; do sleep 0.1; done
        echo -n "$SECONDS "
    done
    # mpirun waits for its helper on b until TCP gives up, which takes 15 minutes unless this host is told otherwise.
    echo 1 >/proc/sys/net/ipv4/tcp_retries2
    wait $job || status=$?
    echo $status
}

# survives_a_cut FLAG...
survives_a_cut() {
    local steps=("${CPU[@]}" "${HERE[@]}" --mixed-precision no --checkpointing-steps 2 "$@") limit=5 step
    # A busy disk could take longer to sync than this --rank-timeout allows.
    run -0 --separate-stderr "${TWO_HOSTS[@]}" bash -c "$(declare -f cut_in_mid_run)"'; cut_in_mid_run "$@"' - \
        "${MPIRUN[@]}" sh -c 'echo $$ >pid && exec "$@"' - "${UNDER_SHIM[@]}" FAULT_VOLUME=no-sync \
        "${steps[@]}" --train-batch-size 2 --max-train-steps 5000 --checkpoints-total-limit 2 --rank-timeout $limit
    cat a/messages b.log
    read -r a_seconds b_seconds ended <<<"$output"
    echo "# the ranks ended after $a_seconds and $b_seconds s" >&3
    holds "$a_seconds <= $limit + 20 && $b_seconds <= $limit + 20 && $ended == 1"
    contains "$(<a/messages)" "rank 1 gave no answer"

    # With the link back, the last checkpoint goes on to the result of a single process that nothing disturbed.
    step=$(find a/output -maxdepth 1 -name 'checkpoint-*' | sed 's/.*-//' | sort -n | tail -n 1)
    [ "$step" -ge 2 ]
    steps+=(--max-train-steps $((step + 2)))
    cp -r a/output b
    run -0 "${TWO_HOSTS[@]}" "${MPIRUN[@]}" "${steps[@]}" --train-batch-size 2 --quiet=false </dev/null
    contains "$output" "going on from output/checkpoint-$step"
    cd a || return
    "${steps[@]}" --train-batch-size 4 --output-dir alone
    same_result alone output "${steps[@]}"
}

@test "when the link is cut, both ranks of a LoRA stop within the deadline, and the last checkpoint goes on" {
    survives_a_cut --rank 2
}

@test "when the link is cut, both ranks of a sharded fine-tune stop within the deadline, and the last checkpoint goes on" {
    survives_a_cut --model-type full
}
