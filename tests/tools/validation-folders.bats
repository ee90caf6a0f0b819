#!/usr/bin/env bats
# Which folders dit-validate takes for a run's.
# shellcheck disable=SC2154 # bats sets lines

load helpers
load training
load validation

@test "a folder with another program's run.json is no run, even beside a checkpoint of dit's" {
    short_run
    echo '{"settings": {"epochs": 3}}' >output/run.json
    # Only its adapter is drawn, as a lone file.
    renders 2 output --output-dir elsewhere
    contains "${lines[0]}" elsewhere/
    [ ! -e output/validation ]
}

@test "a folder whose run.json is damaged is a run beside a checkpoint of dit's, and none without" {
    short_run
    truncate -s 20 output/run.json
    cp -r output tidied
    renders 6 output --output-dir elsewhere
    [ "$(steps_of <<<"$output")" = "2 2 1 1 0 0" ]
    [ -e output/validation/index.html ]
    [ ! -e elsewhere ]

    rm -r tidied/checkpoint-*/*
    renders 2 tidied --output-dir elsewhere
    [ ! -e tidied/validation ]
}
