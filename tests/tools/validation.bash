# What the tests of dit-validate share, after `load training`.
# shellcheck disable=SC2154 # bats sets lines

VALIDATE=(dit-validate --device cpu --threads 1 --quiet --validation-num-inference-steps 2)

validate() {
    "${VALIDATE[@]}" "$@"
}

short_run() {
    train --max-train-steps 2 --checkpointing-steps 1 --learning-rate 1e-2 "$@" >/dev/null
}

# renders COUNT ARGUMENT...
renders() {
    run -0 --separate-stderr validate "${@:2}"
    [ "${#lines[@]}" = "$1" ]
}

png_size() {
    od -An -j16 -N8 -tu4 --endian=big "$1" | xargs
}

# The steps of the pictures whose paths come in.
steps_of() {
    grep -o 'step-[0-9]*' | cut -d- -f2 | xargs
}

# eventually COMMAND...: it succeeds within two minutes.
eventually() {
    for _ in {1..2400}; do
        "$@" && return
        sleep 0.05
    done
    return 1
}

# Ends what a failed test left in the background.
teardown() {
    jobs -p | xargs -r kill -KILL 2>/dev/null || true
}
