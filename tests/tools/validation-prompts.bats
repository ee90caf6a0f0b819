#!/usr/bin/env bats
# Each prompt's own settings, the trigger word, guidance, and the flags that have no effect.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load validation

LORA=$ROOT/tests/data/loras/dev-rank4.safetensors

encode() {
    dit-text-encode --device cpu --threads 1 --quiet "$@" >/dev/null
}

# is_drawn_by PICTURE FLAG...: these flags give the same bytes.
is_drawn_by() {
    rm -rf apart
    cmp "$1" "$(validate "$LORA" --output-dir apart "${@:2}")"
}

@test "a prompt's own settings hold for that prompt alone, and outlast gc" {
    printf '%s\n' '# sizes' 'a cat --w 96 --h 64 --d 7' 'a cat' 'a dog --s 1 --g 2 --l 3 --n a fox --w 40' >prompts.txt
    encode --validation-prompts prompts.txt
    dit-cache gc --quiet
    mkdir bare
    ln -s "$MODEL"/{transformer,vae,scheduler,model_index.json} bare
    before=$(tree_hash cache)
    renders 3 "$LORA" --validation-resolution 32 --model bare
    [ "$(tree_hash cache)" = "$before" ]
    [ "$(for picture in "${lines[@]}"; do png_size "$picture"; done | xargs)" = "96 64 32 32 32 32" ]
    is_drawn_by "${lines[0]}" --validation-prompt "a cat" --validation-resolution 96x64 --validation-seed 7
    is_drawn_by "${lines[1]}" --validation-prompt "a cat" --validation-resolution 32
    is_drawn_by "${lines[2]}" --validation-prompt "a dog" --validation-resolution 32 --validation-guidance 2 \
        --validation-num-inference-steps 1 --validation-guidance-real 3 --validation-negative-prompt "a fox"
    encode --append --validation-prompt "a hen"
    renders 1 "$LORA" --validation-resolution 32
}

@test "kohya's sample_prompts keep their settings, in each form and through either tool" {
    printf '%s\n' 'a cat --w 96 --h 64 --d 7' 'a dog --w 32 --h 48' >p.txt
    echo '["a cat --w 96 --h 64 --d 7", {"prompt": "a dog", "width": 32.0, "height": "48"}]' >p.json
    printf '%s\n' '[prompt]' 'width = 32' 'height = 48' '[[prompt.subset]]' 'prompt = "a cat"' 'width = 96' 'height = 64' \
        'seed = 7' '[[prompt.subset]]' 'prompt = "a dog"' >p.toml
    for form in txt json toml; do
        printf '%s\n' 'network_module = "networks.lora_flux"' 'network_train_unet_only = true' 'mixed_precision = "bf16"' \
            "sample_prompts = \"p.$form\"" >$form.toml
    done
    renders 2 "$LORA" --config txt.toml --json
    [ "$(jq -r '"\(.prompt) \(.seed)"' <<<"$output" | xargs)" = "a cat 7 a dog 42" ]
    [ "$(for picture in $(jq -r .path <<<"$output"); do png_size "$picture"; done | xargs)" = "96 64 32 48" ]
    renders 0 "$LORA" --config json.toml
    encode --config toml.toml
    renders 0 "$LORA"
}

@test "a prompts file as people type it gives the clean result, or names the line" {
    encode --validation-prompts <(echo 'a cat -- asleep --w 32 --h 16')
    renders 1 "$LORA" --json
    [ "$(jq -r .prompt <<<"$output")" = "a cat -- asleep" ]
    for line in $'\xef\xbb\xbfa cat -- asleep\t--W 32  --h=16 \r' $'a cat -- asleep\xc2\xa0--h 16 --w32'; do
        renders 0 "$LORA" --validation-prompts <(echo "$line")
    done
    for setting in '--w 96px' '--l 3,5' '--s 0' '--d'; do
        printf 'a cat\n\na dog %s\n' "$setting" >bad.txt
        leaves_alone cache 1 "bad.txt, line 3: ${setting% *} takes" encode --validation-prompts bad.txt
    done
    run -0 --separate-stderr encode --validation-prompts <(echo 'a --ar 2 --w 32 --ss euler')
    contains "$stderr" "line 1: --ar is no setting"
    contains "$stderr" "line 1: --ss has no effect"
}

@test "[trigger] is the trigger word: the run's own, else the cache's" {
    leaves_alone cache 1 "no trigger word" encode --validation-prompt "[trigger] cat"
    refuses 1 "no trigger word" validate "$LORA" --validation-prompt "[trigger] cat"
    bucket --trigger-word sks
    encode --validation-prompt "[trigger] cat"
    short_run
    renders 1 "$LORA"
    is_drawn_by "$output" --validation-prompt "sks cat"
    bucket --trigger-word ohwx
    encode
    renders 4 output "$LORA" --json
    [ "$(jq -r .prompt <<<"$output" | xargs)" = "sks cat sks cat sks cat ohwx cat" ]
}

@test "classifier-free guidance for FLUX.1 is diffusers' true_cfg_scale" {
    # tests/parity/guidance.py recorded these.
    expected=$ROOT/tests/parity/validation/guidance.json
    for name in random-schnell random-dev; do
        rm -r cache
        bucket
        encode --model "$ROOT/tests/data/$name" --max-sequence-length 8 --mixed-precision no
        # shellcheck disable=SC2046 # several flags
        validate "$ROOT/tests/data/$name" --validation-prompt red --validation-negative-prompt blue --dump dump \
            --validation-resolution 32x16 --validation-num-inference-steps 3 --mixed-precision no \
            $(jq -r ".[\"$name\"].flags" "$expected")
        od -An -tf4 -N64 -j$(($(header_bytes dump) + $(header dump | jq '.latents.data_offsets[0]'))) dump |
            jq -se --slurpfile all "$expected" "[., \$all[0][\"$name\"].latents] | transpose | all(.[0] - .[1] | fabs < 2e-4)"
    done
}

@test "without a guidance input, schnell is assumed and said, and a de-distilled model is guided by default" {
    schnell=$ROOT/tests/data/random-schnell
    encode --model "$schnell" --validation-prompt red
    run -0 --separate-stderr validate "$schnell" --quiet=false
    contains "$stderr" "assumed to be schnell"
    renders 0 "$schnell" --validation-guidance 1
    renders 1 "$schnell" --model-variant flux1-dedistilled
    renders 0 "$schnell" --validation-guidance 3.5
}

@test "a flag that has no effect is named, also when nothing is left to do" {
    renders 2 "$LORA" --max-validation-images 1
    contains "$stderr" "--max-validation-images has no effect"
    renders 0 "$LORA" --validation-negative-prompt blurry
    contains "$stderr" "--validation-negative-prompt has no effect without classifier-free guidance"
    renders 1 "$LORA" --validation-prompts <(echo 'a red circle --d 1 --n blurry') --validation-seed 2
    contains "$stderr" "--validation-seed has no effect"
    contains "$stderr" "--n has no effect"
    renders 2 "$MODEL" --lora-scale 0.5
    contains "$stderr" "--lora-scale has no effect"
    run -0 --separate-stderr encode --append
    contains "$stderr" "--append has no effect"
}

@test "a moved model encodes a new prompt, and the cache keeps the model that it had" {
    cp -r "$MODEL" model
    encode --model model
    mv model moved
    before=$(dit-cache stat --json | jq -c '.. | .model? // empty')
    contains "$before" /model
    renders 1 "$LORA" --model moved --validation-prompt new
    [ "$(dit-cache stat --json | jq -c '.. | .model? // empty')" = "$before" ]
    # Other encoders would make every caption's record stale.
    printf 'other' | dd of=moved/text_encoder/model.safetensors bs=1 conv=notrunc status=none \
        seek="$(header_bytes moved/text_encoder/model.safetensors)"
    leaves_alone cache 1 "could not encode" validate "$LORA" --model moved --validation-prompt newer
    contains "$stderr" "are not those that made cache"
}

@test "a prompts file that holds no prompt is named" {
    printf '# later\n\n' >prompts.txt
    run -0 --separate-stderr dit-text-encode --device cpu --quiet --validation-prompts prompts.txt
    contains "$stderr" "prompts.txt holds no prompts"
}
