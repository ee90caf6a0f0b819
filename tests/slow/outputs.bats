#!/usr/bin/env bats

load ../tools/helpers

@test "with ten more seeds, no output changes an input or a file of another kind" {
    for seed in {2..11}; do
        "$ROOT/tests/outputs/aim.sh" "$seed"
    done
}
