#!/usr/bin/env bats
# The cache under damage, collection, other processes, and unusual storage.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load ../faults/shim

TRAIN=(dit-train --device cpu --threads 1 --quiet --rank 2 --lora-target to_v --max-train-steps 9)
ENCODE=(--device cpu --threads 1 --quiet)

exported() {
    rm -rf exported
    dit-cache export exported --quiet "$@" >/dev/null
    tree_hash exported
}

# Leaves another list, with other records, as the current one.
change_samples() {
    dit-bucket "$ROOT/tests/data/images/square" --resolution 32 --minimum-image-size 16 --trigger-word sks --quiet
    dit-vae-encode "${ENCODE[@]}"
    dit-text-encode "${ENCODE[@]}"
} >/dev/null 2>&1

# in_own_mounts SCRIPT: runs it with mounts that no other process sees.
in_own_mounts() {
    unshare --map-root-user --mount mount -t tmpfs none . 2>/dev/null || skip "this user cannot mount"
    unshare --map-root-user --mount bash -euc "$1"
}

@test "damaged records stop a run before its first step, and the encoders make them again" {
    before=$(exported)
    damage latent_std
    damage clip_ids
    refuses 1 "run \`dit-vae-encode --cache ./cache --verify\` and \`dit-text-encode --cache ./cache --verify\`" dit-cache verify
    refuses 1 "16 damaged records; run \`dit-vae-encode" "${TRAIN[@]}"
    run -0 --separate-stderr dit-vae-encode "${ENCODE[@]}"
    contains "$stderr" "wide-0.png is damaged"
    refuses 1 "run \`dit-text-encode --cache ./cache --verify\`" "${TRAIN[@]}"
    [ ! -e output ]
    dit-text-encode "${ENCODE[@]}"
    dit-cache verify
    [ "$(exported)" = "$before" ]
}

@test "a run that meets a damaged record saves its last whole step, and goes on once that is mended" {
    survives_damage latent_std dit-train --device cpu --gradient-accumulation-steps 3 --micro-batch-size 1
    survives_damage clip_ids dit-train --device cpu --use-ema
}

@test "a rerun checks only some records of a large cache, and all with --verify" {
    mkdir many
    for name in a b c; do
        cp "$ROOT/tests/images/colours/red.png" many/$name.png
        seq -f "$name %g" 700 >many/$name.txt
    done
    dit-bucket many --resolution 32 --caption-lines each --quiet
    dit-text-encode "${ENCODE[@]}"
    damage clip_ids
    # With the empty prompt and the two for validation, there are 2103.
    [ "$(dit-text-encode "${ENCODE[@]}" 2>/dev/null)" = "encoded 2048, reused 55" ]
    [ "$(dit-text-encode "${ENCODE[@]}" --verify 2>/dev/null)" = "encoded 55, reused 2048" ]
}

@test "a damaged sample list is made again by dit-bucket" {
    offset=$(grep -abo loss_weights cache/data.mdb | tail -1 | cut -d: -f1)
    printf x | dd of=cache/data.mdb bs=1 seek="$offset" conv=notrunc status=none
    refuses 1 "run dit-bucket again" dit-cache gc
    bucket
    [ "$(dit-cache verify)" = "records: 16 sound, 0 not encoded yet, 0 damaged" ]
}

@test "gc removes what is out of use, gives the space back, and keeps the rest" {
    change_samples
    before=$(exported)
    chmod 640 cache/data.mdb
    dit-cache gc --json >result
    # The seven first images, and their captions but for the one that is a prompt too.
    jq -e ".removed_records == 13 and .removed_lists == 1 and .bytes < .bytes_before / 2 and
        .bytes == $(stat -c %s cache/data.mdb)" result
    [ "$(stat -c %a cache/data.mdb)" = 640 ]
    [ "$(exported)" = "$before" ]
    [ "$(dit-cache verify)" = "records: 9 sound, 0 not encoded yet, 0 damaged" ]

    compact=$(tree_hash cache)
    dit-cache gc --json | jq -e '.removed_records == 0 and .bytes == .bytes_before'
    [ "$(tree_hash cache)" = "$compact" ]
    bucket
    [ "$(dit-vae-encode "${ENCODE[@]}")" = "encoded 7, reused 0" ]
    dit-cache verify
}

@test "gc forgets the files that no sample uses, and only those" {
    masked=("$ROOT/tests/images/sizes/wide.png" --mask-dir "$ROOT/tests/images/masks" --instance-prompt a --resolution 32)
    dit-bucket "${masked[@]}"
    dit-cache gc
    contains "$(dit-bucket "${masked[@]}" 2>&1)" "reading 0 new"
    contains "$(dit-bucket "$ROOT/tests/data/images" --resolution 64 --minimum-image-size 16 2>&1)" "reading 7 new"
}

@test "the encoders count the space that gc freed inside the data file" {
    change_samples
    dit-bucket "$ROOT/tests/data/images/tall" --resolution 32 --minimum-image-size 16 --quiet
    refuses 1 "new records reuse" with_fault FAULT_FREE=0 dit-cache gc
    with_fault FAULT_FREE=0 dit-vae-encode "${ENCODE[@]}"
    dit-bucket "$ROOT/tests/data/images" --resolution 1024 --upscale --minimum-image-size 16 --quiet
    refuses 1 "make room" with_fault FAULT_FREE=0 dit-vae-encode "${ENCODE[@]}"
}

@test "a run keeps its samples while the cache changes, with or without LMDB's locks, and gc waits for it" {
    "${TRAIN[@]}" --output-dir whole
    for volume in local remote; do
        cp "$BATS_FILE_TMPDIR/cache/data.mdb" cache
        # Before its loader starts, which could be stopped with the cache locked.
        "${UNDER_SHIM[@]}" FAULT_VOLUME=$volume FAULT=STOP FAULT_AT=1 FAULT_ONLY=mkdir "${TRAIN[@]}" \
            --output-dir $volume --train-batch-size 1 >/dev/null 3>&- &
        wait_until_stopped $!
        change_samples
        run --separate-stderr dit-cache gc
        kill -CONT $!
        wait $!
        [ "$status" = 75 ]
        contains "$stderr" "is open in another process"
        cmp {whole,$volume}/"$RESULT"
    done
}

@test "a reader without LMDB's locks waits for a commit" {
    rm cache/lock.mdb
    "${UNDER_SHIM[@]}" FAULT=STOP FAULT_AT=1 FAULT_ONLY=sync dit-text-encode "${ENCODE[@]}" --append \
        --validation-prompt "a green star" >/dev/null 2>&1 3>&- &
    wait_until_stopped $!
    run with_fault FAULT_VOLUME=remote timeout 0.3 dit-cache stat
    waited=$status
    run timeout 60 dit-cache stat
    kill -CONT $!
    wait $!
    [ "$waited $status" = "124 0" ]
}

@test "a network or FUSE volume serves, or is refused with the remedy before anything is stored" {
    list=(dit-bucket "$ROOT/tests/data/images" --resolution 64 --bucket-reso-steps 16 --minimum-image-size 16 --cache far)
    for lack in no-map no-locks stale-map; do
        refuses 1 "give a --cache on a local disk" with_fault FAULT_VOLUME="remote $lack" "${list[@]}"
        [ -z "$(ls -A far)" ]
    done
    with_fault FAULT_VOLUME=remote "${list[@]}"
    with_fault FAULT_VOLUME=remote dit-vae-encode --cache far --model "$MODEL" "${ENCODE[@]}"
    with_fault FAULT_VOLUME=remote dit-text-encode --cache far --max-sequence-length 8 "${ENCODE[@]}"
    [ "$(exported --cache far)" = "$(exported)" ]

    with_fault FAULT_VOLUME="remote no-locks" dit-cache verify
    refuses 1 "give a --cache on a local disk" with_fault FAULT_VOLUME="remote no-map" dit-cache verify
}

@test "a cache on read-only storage is read, and refuses a writer" {
    "${TRAIN[@]}" --output-dir whole
    in_own_mounts "mount --bind -o ro cache cache; ${TRAIN[*]}; dit-cache verify; ! dit-cache gc 2>refusal"
    cmp {whole,output}/"$RESULT"
    contains "$(cat refusal)" "Read-only file system"
}

@test "a disk that is really full is named, at any point of making a cache" {
    mkdir small
    # shellcheck disable=SC2016 # the inner shell expands them
    IMAGES=$ROOT/tests/data/images in_own_mounts '
        list() { dit-bucket "$IMAGES" --resolution 64 --minimum-image-size 16 --cache small/cache --quiet; }
        mount -t tmpfs -o size=4k none small
        head -c 4096 /dev/zero >small/filler
        for ((kib = 4; ; kib += 4)); do
            mount -o remount,size=${kib}k small
            list >/dev/null 2>message && break
            grep -q "free some" message
        done
        dit-cache verify --cache small/cache'
}
