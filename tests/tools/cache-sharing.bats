#!/usr/bin/env bats
# A cache among containers, and --cache aimed at what is no cache.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training

# Runs a command as process 1.
CONTAINED=(unshare --map-root-user --pid --fork --kill-child)

@test "tools that are each process 1 of a container read and write one cache, and gc waits for them" {
    "${CONTAINED[@]}" true 2>/dev/null || skip "this user cannot make a process namespace"
    steps=(dit-train --device cpu --threads 1 --quiet --rank 2 --max-train-steps 2)
    "${steps[@]}" --output-dir alone

    # The first holds the cache open until its output is read.
    mkfifo held
    exec {pipe}<>held
    head -c 1M /dev/zero | dd of=held oflag=nonblock bs=4K status=none 2>/dev/null || true
    "${CONTAINED[@]}" dit-cache ls >held 3>&- {pipe}>&- &
    holder=$!
    inode=$(stat -c %i cache/lock.mdb)
    for ((i = 0; i < 3000; i++)); do
        ! grep -q ":$inode 1 1$" /proc/locks || break
        sleep 0.02
    done
    grep -q ":$inode 1 1$" /proc/locks

    "${CONTAINED[@]}" "${steps[@]}" --output-dir beside {pipe}>&-
    cmp {alone,beside}/"$RESULT"
    "${CONTAINED[@]}" dit-text-encode --device cpu --append --validation-prompt "a green star" >encoded
    contains "$(cat encoded)" "encoded 1"
    "${CONTAINED[@]}" dit-cache verify
    refuses 75 "open in another process" "${CONTAINED[@]}" dit-cache gc
    head -c 4K <&"$pipe" >/dev/null
    wait $holder
}

@test "--cache aimed at other files changes none of them" {
    mkdir page locked short nested nested/data.mdb
    yes notes | head -c 4096 >page/data.mdb
    echo notes >short/data.mdb
    echo notes >locked/lock.mdb
    echo notes >file
    before=$(find . -type f -exec sha256sum {} + | sort)
    for place in page locked short nested file; do
        refuses 1 "$place" bucket --cache $place
        refuses 1 "$place" dit-vae-encode --cache $place --model "$MODEL"
        refuses 1 "$place" dit-cache gc --cache $place
    done
    [ "$(find . -type f ! -name 'separate-stderr-*' -exec sha256sum {} + | sort)" = "$before" ]
}

@test "the commands that a cache's messages give can be pasted" {
    name="my cache's \$HOME"
    refuses 1 "make one with" dit-cache stat --cache "$name"
    command=${stderr_lines[-1]#*\`}
    eval "words=(${command%%\`*})"
    [ "${words[3]}" = "$name" ]

    bucket --cache "$name"
    dit-vae-encode --cache "$name" --model "$MODEL" --device cpu
    refuses 1 "no encoded caption" train --cache "$name"
    command=${stderr_lines[-1]#*\`}
    eval "${command%%\`*}"
    dit-cache stat --cache "$name" --json | jq -e .complete
}
