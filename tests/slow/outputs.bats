#!/usr/bin/env bats

load ../tools/helpers

@test "with five more seeds, no output changes an input or a file of another kind" {
    for seed in {2..6}; do
        "$ROOT/tests/outputs/aim.sh" "$seed"
    done
}
