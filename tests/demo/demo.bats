#!/usr/bin/env bats
# The demo must teach the model its concept. held-out.png shows it on a background that training lacks.

setup_file() {
    export DEMO=$BATS_FILE_TMPDIR/demo
    tests/demo/demo.sh "$DIT_BIN" "$DEMO"
}

distance_from_concept() {
    "$DIT_BIN/../tests/picture-distance" tests/demo/held-out.png "$1"
}

@test "the loss falls by half" {
    jq --slurp --exit-status 'map(.loss) | (.[-20:] | add) < (.[:20] | add) / 2' "$DEMO/output/metrics.jsonl"
}

@test "the picture shows the concept after training, and not before" {
    before=$(distance_from_concept "$DEMO/before.png")
    after=$(distance_from_concept "$DEMO/after.png")
    echo "mean difference from the concept: $before levels before, $after after"
    [ "$before" -ge 30 ]
    [ "$after" -le 14 ] # a yellow disc with no face scores 17
}
