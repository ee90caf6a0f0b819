# What the tests of dit-vae-encode and dit-text-encode share. Each starts in a folder of its own, with `photos`
# (7 captioned images in 3 buckets) bucketed into `cache`, and a copy of a small model in `model`.
# shellcheck disable=SC2154 # bats sets the variables

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    PATH=$DIT_BIN:$PATH
    cp -r "$ROOT/tests/data/images" photos
    cp -rL "$ROOT/tests/data/random-dev" model
    bucket
}

bucket() {
    dit-bucket photos --resolution 64 --bucket-reso-steps 16 --minimum-image-size 16 --instance-prompt a --quiet >/dev/null
}

# encodes NEW REUSED COMMAND...: it succeeds, and ends with these counts.
encodes() {
    local wanted="{\"encoded\": $1, \"reused\": $2}"
    shift 2
    run -0 --separate-stderr "$@" --device cpu --threads 1 --json
    [ "${lines[-1]}" = "$wanted" ]
}

# setting NAME VALUE: dit-cache stat shows this JSON.
setting() {
    local stat
    stat=$(dit-cache stat --json)
    contains "${stat%\}}," "\"$1\": $2,"
}

# changes_nothing STATUS PART COMMAND...: it is refused, and the cache is as it was.
changes_nothing() {
    local before
    before=$(tree_hash cache)
    refuses "$@"
    [ "$(tree_hash cache)" = "$before" ]
}

# overwrite FILE TENSOR BYTES: replaces the start of a tensor's data with bytes in printf's notation.
overwrite() {
    local header_bytes offset
    header_bytes=$(od -An -N8 -tu8 "$1")
    offset=$(head -c $((8 + header_bytes)) "$1" | grep -aoP "\"\\Q$2\\E\":\{[^}]*\"data_offsets\":\[\K\d+")
    printf '%b' "$3" | dd of="$1" bs=1 seek=$((8 + header_bytes + offset)) conv=notrunc status=none
}

# A hash of all that the cache in folder $1 holds for its samples.
exported() {
    dit-cache export "$1.export" --cache "$1" --quiet >/dev/null
    tree_hash "$1.export"
    rm -r "$1.export"
}

# planned FIELD COMMAND...: prints a number from its plan.
planned() {
    local field=$1
    shift
    "$@" --plan --json | grep -oP "\"$field\": \K\d+"
}
