#!/usr/bin/env bats
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load encoders

# The first run of most tests: 7 captions and the empty prompt, kept short for speed.
encode_all() {
    encodes 8 0 dit-text-encode --model model --max-sequence-length 64 "$@"
}

@test "it says what the disk will take, and a rerun changes nothing" {
    encode_all
    # 8 records of 64 x 48 + 32 values of 2 bytes, and 64 + 77 ids.
    contains "$stderr" "52.9 KiB of disk"
    setting text_tokens 64
    setting text_width 48
    setting pooled_width 32
    touch -d 2001-01-01 cache/text.stamp
    before=$(tree_hash cache)
    # No encoder would fit in this budget.
    encodes 0 8 dit-text-encode --memory-budget 1M
    [ "$(tree_hash cache)" = "$before" ]
    [ "$(date -r cache/text.stamp +%Y)" = 2001 ]
}

@test "it uses the model that dit-vae-encode was given, and completes the cache" {
    encodes 7 0 dit-vae-encode --model model
    encodes 8 0 dit-text-encode --max-sequence-length 16
    setting complete true
}

@test "only a changed caption is encoded again, and equal captions are stored once" {
    encode_all
    echo "a new caption" | tee photos/wide/wide-{0,1}.txt
    bucket
    encodes 1 6 dit-text-encode
}

@test "the length follows the model, unless one was chosen" {
    rm -r photos/{square,tall} photos/wide/wide-1.*
    bucket
    encodes 2 0 dit-text-encode --model model
    setting text_tokens 512
    encodes 2 0 dit-text-encode --model "$ROOT/tests/data/random-schnell"
    setting text_tokens 256
    encodes 2 0 dit-text-encode --max-sequence-length 20
    encodes 0 2 dit-text-encode --model model
    setting text_tokens 20
}

@test "without the transformer, the length must be given" {
    rm -r model/transformer
    changes_nothing 1 --max-sequence-length dit-text-encode --model model
    encode_all
}

@test "prompts replace the list, --append adds to it, and none keeps it" {
    encode_all
    encodes 2 8 dit-text-encode --validation-prompt "a red dog" --validation-prompt "a, b"
    encodes 0 10 dit-text-encode
    setting validation_prompts '["a red dog", "a, b"]'
    encodes 1 10 dit-text-encode --append --validation-prompt third --validation-prompt "a, b"
    setting validation_prompts '["a red dog", "a, b", "third"]'
    touch -d 2001-01-01 cache/text.stamp
    encodes 0 9 dit-text-encode --validation-prompt third
    setting validation_prompts '["third"]'
    [ "$(date -r cache/text.stamp +%Y)" != 2001 ]
    encodes 9 0 dit-text-encode --max-sequence-length 32
}

@test "a file of prompts may have a byte order mark, CRLF and blank lines; an empty one clears the list" {
    printf '\xef\xbb\xbfone\r\n\r\n  two \r\n' >prompts.txt
    encodes 10 0 dit-text-encode --model model --max-sequence-length 16 --validation-prompts prompts.txt
    setting validation_prompts '["one", "two"]'
    : >prompts.txt
    encodes 0 8 dit-text-encode --validation-prompts prompts.txt
    setting validation_prompts '[]'
}

@test "a negative prompt is encoded, and leaves the list alone" {
    encodes 9 0 dit-text-encode --model model --max-sequence-length 16 --validation-prompt good
    encodes 1 9 dit-text-encode --validation-negative-prompt bad
    encodes 0 10 dit-text-encode --append --validation-negative-prompt bad
    setting validation_prompts '["good"]'
    encodes 0 9 dit-text-encode --validation-prompt bad
}

@test "a caption or prompt that T5 cuts is reported, even under --quiet" {
    yes a | head -n 63 | tr '\n' ' ' >photos/wide/wide-0.txt
    yes a | head -n 64 | tr '\n' ' ' >photos/wide/wide-1.txt
    bucket
    encode_all --quiet
    contains "$stderr" "wide-1.png has 65 tokens, and is cut"
    [[ $stderr != *wide-0* ]]
    encodes 1 8 dit-text-encode --validation-prompt "$(yes a | head -n 99)"
    contains "$stderr" 'the prompt "a..." has 100 tokens'
}

@test "T5 sees all of a caption of 100 tokens, past CLIP's 77, and one of 600 is reported as cut" {
    rm -r photos/{square,tall}
    echo "$(yes a | head -n 98 | xargs) red" >photos/wide/wide-0.txt
    yes a | head -n 599 | xargs >photos/wide/wide-1.txt
    bucket
    encodes 2 0 dit-vae-encode --model model
    encodes 3 0 dit-text-encode
    contains "$stderr" "wide-1.png has 600 tokens, and is cut at T5's limit of 512"
    [[ $stderr != *wide-0* ]]
    before=$(exported cache)
    sed -i s/red/blue/ photos/wide/wide-0.txt
    bucket
    encodes 1 2 dit-text-encode
    [ "$(exported cache)" != "$before" ]
}

@test "shards give what one run gives, and each makes sure of the prompts" {
    encodes 7 0 dit-vae-encode --model model
    cp -r cache whole
    encode_all --cache whole
    encodes 5 0 dit-text-encode --max-sequence-length 64 --shard 1/2 --validation-prompt new
    setting complete false
    encodes 4 1 dit-text-encode --shard 0/2
    [ "$(exported cache)" = "$(exported whole)" ]
}

@test "another encoder, tokenizer or precision is encoded again" {
    encode_all
    overwrite model/text_encoder/model.safetensors text_model.final_layer_norm.bias '\x00\x3c'
    encodes 8 0 dit-text-encode
    overwrite model/text_encoder_2/model.safetensors encoder.final_layer_norm.weight '\x00\x3c'
    encodes 8 0 dit-text-encode
    sed -i '$d' model/tokenizer/merges.txt
    encodes 8 0 dit-text-encode
    sed -i 's/"pad_token": "<pad>"/"pad_token": "<unk>"/' model/tokenizer_2/{tokenizer_config,special_tokens_map}.json
    encodes 8 0 dit-text-encode
    encodes 8 0 dit-text-encode --mixed-precision no
    encodes 0 8 dit-text-encode
    setting text_precision '"fp32"'
}

@test "a bad model is named, and neither it nor the prompts are remembered" {
    encodes 8 0 dit-text-encode --model "$ROOT/tests/data/random-dev" --max-sequence-length 16
    attempt=(dit-text-encode --model model --device cpu --validation-prompt new)
    while read -r file edit complaint; do
        cp "model/$file" sound
        sed -i "$edit" "model/$file"
        changes_nothing 1 "$complaint" "${attempt[@]}"
        cp sound "model/$file"
    done <<'END'
text_encoder/config.json s/quick_gelu/relu/ hidden_act
text_encoder/config.json /vocab_size/s/[0-9]\+/9/ vocab_size
text_encoder/config.json /intermediate_size/s/[0-9]\+/9/ mlp.fc1
text_encoder_2/config.json s/gated-gelu/relu/ feed_forward_proj
text_encoder_2/config.json /vocab_size/s/[0-9]\+/9/ vocab_size
text_encoder_2/config.json /d_model/s/48/40/ joint_attention_dim
tokenizer/vocab.json $d vocab.json
tokenizer/merges.txt $aone merges.txt
tokenizer_2/tokenizer.json s/Unigram/BPE/ BPE
END
    overwrite model/text_encoder_2/model.safetensors encoder.final_layer_norm.weight '\xff\x7f'
    changes_nothing 1 "not finite" "${attempt[@]}"
    truncate -s -100 model/text_encoder_2/model.safetensors
    changes_nothing 1 text_encoder_2/model.safetensors "${attempt[@]}"
    rm model/tokenizer_2/tokenizer.json
    changes_nothing 1 tokenizer.json "${attempt[@]}"
}

@test "a bad flag is named, and changes nothing" {
    changes_nothing 1 absent.txt dit-text-encode --model model --validation-prompts absent.txt
    changes_nothing 1 UTF-8 dit-text-encode --model model --validation-prompt $'it\x92s'
    changes_nothing 2 --max-sequence-length dit-text-encode --model model --max-sequence-length 1
    changes_nothing 1 --memory-budget dit-text-encode --model model --device cpu --memory-budget 1M
}

@test "--plan changes nothing, and needs no cache and no files with a built-in model" {
    before=$(tree_hash cache)
    [ "$(planned disk_bytes dit-text-encode --model model --device cpu --max-sequence-length 64)" = 54176 ]
    [ "$(tree_hash cache)" = "$before" ]
    rm -r cache
    plan=(dit-text-encode --model flux1-schnell --resolution 1024 --gpu rtx-4090)
    [ "$(planned disk_bytes "${plan[@]}")" = $(((256 * 4096 + 768) * 2 + (256 + 77) * 4)) ]
    [ "$(planned streamed_bytes "${plan[@]}")" = 0 ]
    [ "$(planned streamed_bytes "${plan[@]}" --memory-budget 4G)" -gt 4000000000 ]
    [ ! -e cache ]
}

SD3=$ROOT/tests/data/random-sd35-medium

@test "SD3's text is the CLIPs' 77 rows, then T5's" {
    cp -rL "$SD3" sd3
    encodes 8 0 dit-text-encode --model sd3
    setting text_tokens $((77 + 256))
    setting text_width 48
    setting pooled_width $((24 + 16))
    rm -r sd3/transformer
    encodes 0 8 dit-text-encode
    encodes 8 0 dit-text-encode --max-sequence-length 16
    setting text_tokens $((77 + 16))
    overwrite sd3/text_encoder_2/model.safetensors text_projection.weight '\x00\x3c'
    encodes 8 0 dit-text-encode
    encodes 0 8 dit-text-encode --clip-g "$SD3" --clip-l "$SD3/text_encoder/model.safetensors" --t5xxl model
}

@test "SD3 does without T5 when the model or the flag says so, and says it" {
    encodes 7 0 dit-vae-encode --model "$ROOT/tests/data/random-sd3"
    encodes 8 0 dit-text-encode
    contains "$stderr" "T5 is left out, because model_index.json does not list it: 77 rows of zeros"
    contains "$stderr" "wide-1.png has 119 tokens, and is cut at CLIP's limit of 77"
    setting text_tokens 154
    encodes 8 0 dit-text-encode --model "$SD3" --max-sequence-length 16
    refuses 1 "dit-text-encode --cache ./cache --t5xxl none" dit-train --t5xxl none
    encodes 0 8 dit-text-encode --t5xxl none
    contains "$stderr" "T5 is left out, by --t5xxl none"
    encodes 0 8 dit-text-encode
    setting text_tokens 154
    dit-train --plan --device cpu --max-sequence-length 16
    refuses 1 "another choice of T5" dit-train --t5xxl "$SD3"
    encodes 0 8 dit-text-encode --t5xxl "$SD3"
    setting text_tokens $((77 + 16))
}

@test "a missing or mismatched part of SD3 is refused, T5 included" {
    cp -rL "$SD3" sd3
    attempt=(dit-text-encode --model sd3 --device cpu)
    for part in text_encoder_3 text_encoder_3/model.safetensors tokenizer_3; do
        mv "sd3/$part" away
        changes_nothing 1 "--t5xxl none does without it" "${attempt[@]}"
        mv away "sd3/$part"
    done
    changes_nothing 1 pooled_projection_dim "${attempt[@]}" --clip-g sd3/text_encoder
    changes_nothing 1 "is a T5" "${attempt[@]}" --clip-g model
    changes_nothing 2 "FLUX.1 needs T5" dit-text-encode --model model --t5xxl none
    sed -i '/joint_attention_dim/s/48/32/' sd3/transformer/config.json
    changes_nothing 1 "states of 40 features" "${attempt[@]}" --t5xxl none
    rm sd3/tokenizer_2/tokenizer_config.json sd3/transformer/config.json
    changes_nothing 1 tokenizer_2/tokenizer_config.json "${attempt[@]}"
}

@test "SD3's built-in descriptions can be planned" {
    rm -r cache
    plan=(dit-text-encode --model sd35-large --gpu rtx-4090)
    [ "$(planned disk_bytes "${plan[@]}")" = $(((333 * 4096 + 2048) * 2 + (256 + 2 * 77) * 4)) ]
    [ "$(planned disk_bytes "${plan[@]}" --t5xxl none)" = $(((154 * 4096 + 2048) * 2 + 2 * 77 * 4)) ]
}
