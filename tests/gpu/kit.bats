#!/usr/bin/env bats
# What travels to a GPU machine.

load ../tools/helpers

setup_file() {
    export KIT=$BATS_FILE_TMPDIR/kit.tar.gz
    ! command -v dpkg-query >/dev/null || env -u MAKEFLAGS make -s -C "$ROOT" gpu-kit GPU_KIT="$KIT" BUILD="$BATS_FILE_TMPDIR"
}

setup() {
    [ -f "$KIT" ] || skip "the kit is made on Debian"
}

@test "the sources and the kit take at most 60 MiB together" {
    git -C "$ROOT" rev-parse || skip "this is not a git checkout"
    bytes=$(cd "$ROOT" && git ls-files -z | xargs -0 stat -c %s "$KIT" | awk '{ sum += $1 } END { print sum }')
    echo "$bytes bytes"
    ((bytes <= 60 * 2 ** 20))
}

@test "the kit has the main job's photos with their licences, and enough to write its model" {
    need_shared
    cd "$BATS_TEST_TMPDIR"
    tar -xzf "$KIT" ./data
    diff -r data/images/photos "$SHARED/data/images/photos"
    [ -s data/images/LICENSES.txt ]
    "$TEST_BIN/make-random-model" --sparse --lists data/models --output model
    cmp model/tokenizer_2/tokenizer.json "$SHARED/data/models/tokenizers/t5-flux/tokenizer.json"
}
