#!/usr/bin/env bats
# dit-text-encode with a language model. tests/parity/ compares its states with transformers'.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load encoders
load tensor-files

# The template around a prompt, in the small tokenizer's tokens.
KLEIN_TEMPLATE=12

# Of training.bash, only the reading of headers is needed.
setup_file() { :; }

use_family() {
    rm -r model
    cp -rL "$ROOT/tests/data/random-$1" model
}

configure() {
    jq "$1" "$ROOT/tests/data/random-klein/text_encoder/config.json" >model/text_encoder/config.json
}

# shapes NAME: of that tensor in each file that the cache exports.
shapes() {
    dit-cache export shown --quiet >/dev/null
    for file in shown/*; do
        header "$file" | jq -c --arg name "$1" '.[$name].shape'
    done
    rm -r shown
}

# grow_encoder [LAYERS]: klein's small encoder, grown by repeating its values, to 43 MiB for its own 28 layers.
grow_encoder() {
    local small=$ROOT/tests/data/random-klein/text_encoder/model.safetensors large=model/text_encoder/model.safetensors
    configure ".hidden_size = 256 | .intermediate_size = 1024 | .vocab_size = 512 | .num_hidden_layers = ${1:-28}"
    header "$small" | jq -c --argjson layers "${1:-28}" 'del(.__metadata__)
        | reduce range(28; $layers) as $n (.; . + with_entries(.key |= sub("layers.0."; "layers.\($n).")))
        | reduce to_entries[] as {$key, $value} ({bytes: 0};
        ($key | if test("[qk]_norm") then [16] elif test("norm") then [256] elif test("embed") then [512, 256]
            elif test("q_proj") then [32, 256] elif test("[kv]_proj") then [16, 256] elif test("o_proj") then [256, 32]
            elif test("down") then [256, 1024] else [1024, 256] end) as $shape
        | (.bytes + 2 * $shape[0] * ($shape[1] // 1)) as $stop
        | .[$key] = {dtype: "BF16", shape: $shape, data_offsets: [.bytes, $stop]} | .bytes = $stop) | del(.bytes)' |
        put_header "$large"
    local bytes
    bytes=$(($(wc -c <"$large") + $(header "$large" | jq '[.[].data_offsets[1]] | max')))
    tensor_data "$small" >values
    yes values | head -n 250 | xargs cat >>"$large"
    truncate -s "$bytes" "$large"
    rm -r model/transformer
}

@test "klein's texts are padded, Z-Image's have their own lengths, and their records never mix" {
    use_family klein
    rm -r model/transformer
    encodes 8 0 dit-text-encode --model model --max-sequence-length 64
    [ "$(shapes text | uniq)" = "[64,48]" ]
    # The same files, length and width, used as the other family does.
    cp "$ROOT/tests/data/random-z-image/model_index.json" model
    encodes 8 0 dit-text-encode --max-sequence-length 64
    setting text_tokens 64
    [ "$(shapes text | sort -u | wc -l)" -gt 1 ]
    [ "$(shapes text | jq -c '[.[0]], .[1:]' | paste - - | sed 's/\t\[16\]$//')" = "$(shapes text_ids)" ]
    encodes 0 8 dit-text-encode
    encodes 8 0 dit-text-encode --max-sequence-length 65
}

@test "the limit counts the template, and must leave room for a prompt" {
    use_family klein
    changes_nothing 2 "leaves no room for a prompt, since the chat template around it takes $KLEIN_TEMPLATE tokens" \
        dit-text-encode --model model --max-sequence-length $KLEIN_TEMPLATE
    encodes 10 0 dit-text-encode --model model --max-sequence-length $((KLEIN_TEMPLATE + 1)) --extra-text z --extra-text zq
    contains "$stderr" "the prompt \"zq\" has $((KLEIN_TEMPLATE + 2)) tokens, and is cut at"
    [[ $stderr != *'"z" has'* ]]
}

@test "an encoder that it cannot run is refused by name before any work" {
    use_family klein
    while IFS='#' read -r change message; do
        configure "$change"
        changes_nothing 1 "$message" dit-text-encode --model model
    done <<'END'
.model_type = "qwen3_vl"#is Qwen3-VL's
.model_type = "qwen2"#"model_type" is "qwen2"
.rope_scaling = {rope_type: "yarn", factor: 4}#RoPE scaling (yarn)
.rope_scaling = {type: "linear", factor: 4}#RoPE scaling (linear)
.rope_parameters = {rope_type: "llama3", rope_theta: 500000}#RoPE scaling (llama3)
.use_sliding_window = true#"use_sliding_window" is true
.layer_types[20] = "sliding_attention"#"layer_types" has sliding_attention
.attention_bias = true#"attention_bias" is true
.hidden_act = "gelu"#"hidden_act" is "gelu"
.num_key_value_heads = 3#"num_key_value_heads" does not divide
.head_dim = 15#"head_dim"
.num_hidden_layers = 27#"num_hidden_layers" is 27, and FLUX.2 klein takes the state that enters layer 28
.vocab_size = 400#embed_tokens.weight
END
    cp "$ROOT"/tests/data/random-z-image/text_encoder/* model/text_encoder
    jq '.num_hidden_layers = 36' "$ROOT/tests/data/random-z-image/text_encoder/config.json" >model/text_encoder/config.json
    changes_nothing 1 "gives the transformer 120 features, but it takes 48" dit-text-encode --model model
}

@test "layers past the last kept state are not needed" {
    use_family z-image
    cp -r cache whole
    encodes 8 0 dit-text-encode --model model --cache whole
    edited "$ROOT/tests/data/random-z-image/text_encoder/model.safetensors" model/text_encoder/model.safetensors \
        'with_entries(.key |= sub("^layers\\.2\\."; "unused."))'
    encodes 8 0 dit-text-encode --model model
    [ "$(exported cache)" = "$(exported whole)" ]
}

@test "a state past fp16's range is stored, whatever the precision" {
    use_family z-image
    # The first feature of "!" becomes 131,072.
    overwrite model/text_encoder/model.safetensors embed_tokens.weight '\x00\x48'
    echo '!' >photos/square/square-0.txt
    bucket
    for precision in bf16 fp16; do
        cp -r cache $precision
        encodes 8 0 dit-text-encode --model model --cache $precision --mixed-precision $precision
        dit-cache export $precision.export --cache $precision --quiet >/dev/null
        tensor_data $precision.export/square_0-* | od -An -v -tx2 | grep -qw 4800
    done
}

# streams_in_lanes LENGTH: on the grown encoder.
streams_in_lanes() {
    cp -r cache streamed
    flags=(--model model --max-sequence-length "$1" --device cpu --threads 4)
    [ "$(planned micro_batch dit-text-encode "${flags[@]}")" = 1 ]
    resident=$(planned device_bytes dit-text-encode "${flags[@]}")
    # A larger pass pays only between two budgets, which move with the memory that the process itself holds.
    for less in 20 24 16 28 12 32; do
        budget=(--memory-budget $((resident - less * 2 ** 20)))
        plan=$(dit-text-encode "${flags[@]}" "${budget[@]}" --plan --json)
        ! jq -e '.micro_batch > 1' <<<"$plan" || break
    done
    flags+=("${budget[@]}")
    jq -e ".micro_batch > 1 and .streamed_bytes > 0 and .streamed_bytes < $(wc -c <model/text_encoder/model.safetensors)" <<<"$plan"
    encodes 8 0 dit-text-encode --model model --max-sequence-length "$1"
    encodes 8 0 dit-text-encode "${flags[@]}" --cache streamed
    [ "$(exported cache)" = "$(exported streamed)" ]
}

@test "streamed weights serve several texts in a pass, and the records stay the same" {
    ! is_sanitized || skip "the sanitizers have memory of their own"
    use_family z-image
    grow_encoder
    streams_in_lanes 24
}

@test "so they do for FLUX 3, where each text's padding begins at another position" {
    ! is_sanitized || skip "the sanitizers have memory of their own"
    use_family flux3
    grow_encoder 33
    sed -i 's/"qwen3"/"qwen3_vl_text"/' model/text_encoder/config.json
    streams_in_lanes 24
}

@test "Qwen3-4B is planned by name within 1G, without its last layers and its embedding table" {
    # Each layer has 2560 x (2 x 4096 + 2 x 1024 + 3 x 9728) weights of 2 bytes.
    layer=201850880
    for each in flux2-klein-4b:27 z-image:35; do
        flags=(--model "${each%:*}" --cache absent --plan --json)
        dit-text-encode "${flags[@]}" --device cpu --threads 2 --memory-budget 1G |
            jq -e ".fits and .device_bytes <= 1073741824 and .streamed_bytes <= ${each#*:} * $layer"
        flops=$(dit-text-encode "${flags[@]}" --gpu rtx-4090 | jq '.step_flops')
        # The products of 512 tokens, and attention, which takes less than two more layers.
        ((flops > ${each#*:} * layer * 512 && flops < (${each#*:} + 2) * layer * 512))
    done
}

# ids_of IMAGE: the token ids of its caption, on one line.
ids_of() {
    local first end
    dit-cache export shown --quiet >/dev/null
    read -r first end < <(header shown/"$1"-* | jq -r '.text_ids.data_offsets | join(" ")')
    tensor_data shown/"$1"-* | od -An -v -td4 -j "$first" -N $((end - first)) | xargs
    rm -r shown
}

@test "Krea 2's and Qwen-Image 2.1's limit counts no system prompt, and a cut text keeps its closing tokens" {
    for each in krea2:5 qwen-image-2.1:8; do
        use_family "${each%:*}"
        changes_nothing 2 "the chat template around it takes ${each#*:} tokens" \
            dit-text-encode --model model --max-sequence-length "${each#*:}"
        encodes 8 0 dit-text-encode --model model
        read -ra whole < <(ids_of wide_1)
        encodes 8 0 dit-text-encode --max-sequence-length 20
        contains "$stderr" "wide-1.png has ${#whole[@]} tokens, and is cut at Qwen3-VL's limit of 20"
        [ "$(ids_of wide_1)" = "${whole[*]:0:15} ${whole[*]: -5}" ]
    done
}

@test "FLUX 3's texts are padded to a multiple of 80, or to the limit, and cost no more for a high one" {
    use_family flux3
    encodes 8 0 dit-text-encode --model model --max-sequence-length 100
    [ "$(shapes text | sort -u | xargs)" = "[100,128] [80,128]" ]
    encodes 8 0 dit-text-encode --max-sequence-length 160
    low=$(planned device_bytes dit-text-encode --extra-text new --device cpu)
    high=$(planned device_bytes dit-text-encode --max-sequence-length 8192 --device cpu)
    is_sanitized || ((high < low + 2 * 2 ** 20))
    encodes 8 0 dit-text-encode --max-sequence-length 8192
    [ "$(shapes text | sort -u | xargs)" = "[160,128] [80,128]" ]
}

@test "Qwen3-VL is planned by name for an 8 GB card, and so are the VAEs at 1024 px" {
    for name in krea2 flux3-klein qwen-image-2.1; do
        flags=(--model "$name" --cache absent --plan --json --gpu rtx-4060)
        dit-text-encode "${flags[@]}" | jq -e .fits
        dit-vae-encode "${flags[@]}" --resolution 1024 | jq -e '.fits and .streamed_bytes == 0'
    done
}
