#!/usr/bin/env bats
# The encoders under a launcher.
# shellcheck disable=SC2154 # bats sets the variables
load ../tools/helpers
load ../tools/encoders
load helpers

FLAGS=(--model model --device cpu --threads 1 --json)

@test "ranks share the encoding, and give what one process gives" {
    need_mpi
    cp -r cache whole
    texts=(dit-text-encode "${FLAGS[@]}" --max-sequence-length 8 --validation-prompt "a red circle")
    dit-vae-encode "${FLAGS[@]}" --cache whole
    counts=$("${texts[@]}" --cache whole)
    run -0 --separate-stderr on 3 dit-vae-encode "${FLAGS[@]}"
    [ "$output" = '{"encoded": 7, "reused": 0}' ]
    contains "$stderr" "encoding 3 images"
    run -0 --separate-stderr on 2 "${texts[@]}"
    [ "$output" = "$counts" ]
    [ "$(exported cache)" = "$(exported whole)" ]
    [ "$(dit-cache stat --json | jq -c '[.. | strings | select(. == "a red circle")]')" = '["a red circle"]' ]
    [ -e cache/vae.stamp ]
    [ -e cache/text.stamp ]
}

@test "ranks share texts of different lengths" {
    need_mpi
    cp -r cache whole
    texts=(dit-text-encode --model "$ROOT/tests/data/random-z-image")
    encodes 8 0 "${texts[@]}" --cache whole
    encodes 8 0 on 3 "${texts[@]}"
    [ "$(exported cache)" = "$(exported whole)" ]
}

@test "a rank whose share fails says so once, and the others' shares are kept" {
    need_mpi
    printf x >>photos/square/square-1.png
    refuses 1 "run dit-bucket again" on 3 dit-vae-encode "${FLAGS[@]}"
    [ "$(grep -c "could not be read" <<<"$stderr")" = 1 ]
    [ ! -e cache/vae.stamp ]
    bucket
    encodes 1 6 dit-vae-encode
}

@test "ranks on several hosts may not write one cache" {
    need_mpi
    changes_nothing 2 "only one host may write" on_hosts 2 dit-vae-encode "${FLAGS[@]}"
}

@test "--shard wins over a launcher, and a launcher without MPI is refused" {
    OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1 encodes 3 0 dit-vae-encode --model model --shard 0/3
    TORCHELASTIC_RUN_ID=a WORLD_SIZE=2 RANK=0 changes_nothing 2 "use mpirun -np 2" dit-vae-encode "${FLAGS[@]}"
}
