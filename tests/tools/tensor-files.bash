# Takes safetensors files apart and puts them together, as other programs do. Load training.bash first.
# shellcheck disable=SC2154,SC2034 # helpers.bash sets ROOT, and the tests use FORMS

FORMS=$ROOT/tests/data/forms

# length_bytes N: the eight bytes with which a file states its header's length.
length_bytes() {
    local shift
    for shift in 0 8 16 24 32 40 48 56; do
        printf '%b' "\\x$(printf %02x $((($1 >> shift) & 255)))"
    done
}

# put_header FILE: starts a file with the header on standard input.
put_header() {
    cat >"$1.header"
    { length_bytes "$(wc -c <"$1.header")" && cat "$1.header"; } >"$1"
    rm "$1.header"
}

tensor_data() {
    tail -c "+$(($(header_bytes "$1") + 1))" "$1"
}

# edited IN OUT FILTER: a copy whose header has passed through jq.
edited() {
    header "$1" | jq -c "$3" | put_header "$2"
    tensor_data "$1" >>"$2"
}

# bundle OUT [PREFIX FILE]...: one file with the tensors of all.
bundle() {
    local out=$1 header_file=$1.parts
    shift
    : >"$out.data"
    while (($#)); do
        header "$2" | jq --arg prefix "$1" --argjson before "$(wc -c <"$out.data")" \
            'del(.__metadata__) | with_entries(.key |= $prefix + . | .value.data_offsets |= map(. + $before))'
        tensor_data "$2" >>"$out.data"
        shift 2
    done >"$header_file"
    jq -sc add "$header_file" | put_header "$out"
    cat "$out.data" >>"$out"
    rm "$out.data" "$header_file"
}

# with_tensors FILE NAME...: a file that has these, each a single byte.
with_tensors() {
    jq -nc '$ARGS.positional | to_entries
        | map({(.value): {dtype: "U8", shape: [1], data_offsets: [.key, .key + 1]}}) | add' --args "${@:2}" |
        put_header "$1"
    truncate -s "+$(($# - 1))" "$1"
}

# agrees EXPECTED ACTUAL: the same names, types and shapes, with values as near as tests/parity asks.
agrees() {
    local outline='del(.__metadata__) | map_values(del(.data_offsets))'
    diff <(header "$1" | jq -S "$outline") <(header "$2" | jq -S "$outline") &&
        "$TEST_BIN/parity-compare" full "$1" "$2"
}

metadata() {
    header "$1" | jq -r --arg key "$2" '.__metadata__[$key]'
}

# zeros FILE [MODULE OUTPUTS INPUTS]...: an adapter of rank 1.
zeros() {
    jq -nc '[$ARGS.positional | _nwise(3) | (.[1:] | map(tonumber)) as [$outputs, $inputs] |
            [.[0] + ".lora_A.weight", [1, $inputs]], [.[0] + ".lora_B.weight", [$outputs, 1]]] |
        reduce .[] as [$key, $shape] ({at: 0}; (.at + 2 * $shape[0] * $shape[1]) as $next |
            .[$key] = {dtype: "BF16", shape: $shape, data_offsets: [.at, $next]} | .at = $next) | del(.at)' \
        --args "${@:2}" | put_header "$1"
    truncate -s "+$(header "$1" | jq '[.[].data_offsets[1]] | max')" "$1"
}

# wan_names [PER_LEVEL]: a jq filter from the name of a Qwen-Image VAE's tensor to that in its single file. With the
# number of blocks and upsamplers in a level of the decoder, they are in one list, as in Wan 2.1's. Without it, each
# level has its own, as in Wan 2.2's, and there the resampler's number does not matter.
wan_names() {
    local place='\(.level).upsamples.\(.block // 9)'
    [ -z "${1:-}" ] || place="\\((.level | tonumber) * $1 + (.block // $1 - 1 | tonumber))"
    echo 'sub("norm1"; "residual.0") | sub("[.]conv1"; ".residual.2") | sub("norm2"; "residual.3") |
        sub("[.]conv2"; ".residual.6") | sub("conv_shortcut"; "shortcut") | sub("norm_out"; "head.0") |
        sub("conv_out"; "head.2") | sub("conv_in|^quant_conv"; "conv1") | sub("^post_quant_conv"; "conv2") |
        sub("mid_block.resnets.0"; "middle.0") | sub("mid_block.attentions.0"; "middle.1") |
        sub("mid_block.resnets.1"; "middle.2") |
        sub("up_blocks.(?<level>.).(resnets.(?<block>.)|upsampler(s.0)?)"; "upsamples.'"$place"'") |
        sub("down_blocks"; "downsamples") | sub("resnets"; "downsamples") | sub("downsampler"; "downsamples.9")'
}
