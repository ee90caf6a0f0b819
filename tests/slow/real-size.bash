# For the suites that run a model at its real size.

PATH=$DIT_BIN:$PATH

# find_model BUILT-IN-NAME FOLDER: sets MODEL to the folder, or else to a new one with random weights.
find_model() {
    [ -d "$SHARED/data" ] || return 0
    export MODEL=${2:-$BATS_FILE_TMPDIR/model}
    [ -d "$MODEL" ] || "$TEST_BIN/make-random-model" --lists "$SHARED/data/models" --variant "$1" --output "$MODEL"
}

setup() {
    need_shared
    cd "$BATS_FILE_TMPDIR" || return
}

# within GIB COMMAND...
within() {
    command time -f %M -o peak_kib "${@:2}" --device cpu --memory-budget "$1G"
    echo "# peak resident size: $(($(<peak_kib) / 1024)) MiB" >&3
    (($(<peak_kib) <= $1 * 1024 * 1024))
}
