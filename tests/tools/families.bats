#!/usr/bin/env bats
# The families with a language model through the trainer and the validator, with captions of very different lengths.
# tests/parity compares their values with diffusers', and tests/slow/families.bats has every method.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load families
load tensor-files
load validation
load ../ranks/helpers

# tensor_bytes FILE TENSOR
tensor_bytes() {
    local first end
    read -r first end < <(header "$1" | jq -r --arg name "$2" '.[$name].data_offsets | join(" ")')
    tensor_data "$1" | tail -c +$((first + 1)) | head -c $((end - first))
}

planned_flops() {
    train --plan --json --model "$ROOT/tests/data/random-z-image" "$@" | jq -e .step_flops
}

@test "captions that share a pass give what each gives alone, and a dump has their lengths" {
    list z-image photos/square
    flags=(--cache z-image --train-batch-size 3 --mixed-precision no --init-lora "$LORAS/z-image-rank4.safetensors")
    train "${flags[@]}" --micro-batch-size 3 --dump-step shared.safetensors
    train "${flags[@]}" --micro-batch-size 1 --dump-step alone.safetensors
    same_step alone.safetensors shared.safetensors

    read -ra lengths < <(tensor_bytes shared.safetensors text_lengths | od -An -td4)
    dit-cache export records --cache z-image --quiet
    stored=$(for file in records/*; do header "$file" | jq '.text.shape[0]'; done | sort -n | xargs)
    [ "$(printf '%s\n' "${lengths[@]}" | sort -n | xargs)" = "$stored" ]
    longest=${stored##* }
    header shared.safetensors | jq -e ".text.shape == [3, $longest, 40] and $longest > 80 and ${stored%% *} < 32"
    # The rows that are not zero are each caption's first.
    [ "$(tensor_bytes shared.safetensors text | od -An -v -tx4 -w160 | grep -n '[1-9a-f]' | cut -d: -f1)" = \
        "$(for i in 0 1 2; do seq $((i * longest + 1)) $((i * longest + lengths[i])); done)" ]
}

@test "with Qwen3-VL too, captions that share a pass give what each gives alone" {
    for family in krea2 flux3 qwen-image-2.1; do
        list $family photos/square
        flags=(--cache "$family" --train-batch-size 3 --mixed-precision no --model-type full --overwrite)
        train "${flags[@]}" --micro-batch-size 3 --dump-step shared.safetensors
        train "${flags[@]}" --micro-batch-size 1 --dump-step alone.safetensors
        same_step alone.safetensors shared.safetensors
    done
}

@test "a plan follows the captions' lengths, and assumes the limit until they are encoded" {
    short=$(planned_flops --cache none --resolution 64 --max-sequence-length 64)
    middling=$(planned_flops --cache none --resolution 64 --max-sequence-length 128)
    usual=$(planned_flops --cache none --resolution 64)
    ((short < middling && middling < usual))
    [ "$usual" = "$(planned_flops --cache none --resolution 64 --max-sequence-length 512)" ]

    list fresh photos/square
    [ "$(planned_flops --cache fresh)" = "$usual" ]
    [ "$(planned_flops --cache fresh --max-sequence-length 100)" = "$middling" ]
    list z-image photos/square
    [ "$(planned_flops --cache z-image --max-sequence-length "$TEXT_LIMIT")" = "$middling" ]
    train --cache z-image --benchmark --json --max-train-steps 1 --max-sequence-length "$TEXT_LIMIT" |
        jq -e ".tflops * .seconds_per_step * 1e12 / $middling - 1 | fabs < 1e-3"
    rm photos/square/square-1.*
    list z-image photos/square
    [ "$(planned_flops --cache z-image)" = "$short" ]
    # Another family's texts say nothing of these.
    list klein photos/square
    [ "$(planned_flops --cache klein)" = "$usual" ]
}

@test "a budget that holds one sample's graphs is enough, though a whole batch has more of them" {
    dit-bucket photos --cache z-image --enable-wildcard --repeats 16 --resolution 32,48,64,80,96 --upscale \
        --bucket-reso-steps 16 --minimum-image-size 16 --quiet >/dev/null
    plan=(train --cache z-image --train-batch-size 16 --caption-dropout-probability 0.1 --plan --json)
    least=$("${plan[@]}" --micro-batch-size 1 | jq '.device_bytes / 1048576 | ceil')
    for more in 12 24; do
        "${plan[@]}" --memory-budget $((least + more))M | jq -e .fits
    done
}

@test "a dropped caption and a regularisation image's have passes of their own size" {
    mkdir long
    cp photos/square/square-1.* long
    list z-image long --reg-data-dir photos/tall
    encode z-image z-image
    train --cache z-image --max-train-steps 4 --caption-dropout-probability 0.99 --output-dir dropped
    train --cache z-image --max-train-steps 4 --output-dir kept
    run -1 same_losses dropped kept
}

@test "streaming, recomputing and resuming change no bit, in any method" {
    for family in "${FAMILIES[@]}"; do
        keeps_its_bits "$family" 4 --train-batch-size 3 --micro-batch-size 3 --mixed-precision no
        keeps_its_bits "$family" 2 --use-dora --base-model-precision nf4
        keeps_its_bits "$family" 2 --matmul-precision int8
        keeps_its_bits "$family" 4 --model-type full --optimizer adafactor --max-grad-norm 0
    done
}

@test "a run in fp16 follows the one in fp32" {
    for family in "${FAMILIES[@]}"; do
        for precision in no fp16; do
            train --cache "$family" --mixed-precision $precision --output-dir "$family-$precision" --max-train-steps 2 \
                --train-batch-size 2
        done
        follows "$family"-{no,fp16}
    done
}

@test "in fp16, Z-Image takes texts that are past that type's range" {
    cp -rL "$ROOT/tests/data/random-z-image" loud
    weights=loud/text_encoder/model.safetensors
    read -r first end < <(header $weights | jq -r '.["embed_tokens.weight"] | select(.dtype == "BF16").data_offsets | join(" ")')
    # Every embedding becomes 2^20, and stays so in the residual stream.
    perl -e 'print "\x80\x49" x $ARGV[0]' $(((end - first) / 2)) |
        dd of=$weights oflag=seek_bytes seek=$(($(header_bytes $weights) + first)) conv=notrunc status=none
    list z-image photos/wide
    dit-text-encode --cache z-image --model loud --device cpu --threads 1 --quiet
    for precision in no fp16; do
        train --cache z-image --mixed-precision $precision --output-dir $precision --max-train-steps 1
    done
    follows no fp16
}

@test "two ranks with captions of different sizes take one rank's steps, apart and in lockstep" {
    need_mpi
    for method in lora full; do
        flags=(dit-train --device cpu --threads 1 --quiet --cache z-image --mixed-precision no --max-train-steps 3
            --model-type "$method")
        "${flags[@]}" --train-batch-size 4 --output-dir "one-$method"
        on 2 "${flags[@]}" --train-batch-size 2 --output-dir "two-$method"
        same_losses {one,two}-"$method"
    done
}

@test "prompts of different lengths share one load, and each gives the picture that it gives alone" {
    for family in "${FAMILIES[@]}"; do
        cp "$LORAS/$family-rank4.safetensors" .
        flags=("$family-rank4.safetensors" --cache "$family" --validation-negative-prompt "$(words 80)")
        prompts=(--validation-prompt "$(words 3)" --validation-prompt "$(words 140)")
        run -0 --separate-stderr dit-validate --device cpu --threads 1 --validation-num-inference-steps 2 "${flags[@]}" \
            "${prompts[@]}" --output-dir "$family-both"
        [ "$(grep -c "^dit-validate: .*planned peak" <<<"$stderr")" = 1 ]
        both=("${lines[@]}")
        for prompt in 0 1; do
            renders 1 "${flags[@]}" "${prompts[@]:2*prompt:2}" --output-dir "$family-alone"
            cmp "$output" "${both[prompt]}"
        done
        run -1 cmp "${both[@]}"
    done
}

@test "in the held-out loss, an image's share depends on its own caption alone" {
    # loss_with WORDS WORDS WORDS: in the captions of three images, of which two are held out.
    loss_with() {
        local counts=("$@")
        for i in 0 1 2; do words "${counts[i]}" >"photos/square/square-$i.txt"; done
        list z-image photos/square --validation-split 2
        encode z-image z-image
        validate "$LORAS/z-image-rank4.safetensors" --cache z-image --mixed-precision no --dump-loss loss --overwrite
        tensor_bytes loss loss | od -An -tf4
    }
    { loss_with 3 3 3 && loss_with 80 80 80 && loss_with 3 80 80 && loss_with 80 3 3; } >losses
    jq -se '(unique | length) == 4 and ((.[0] + .[1]) / (.[2] + .[3]) - 1 | fabs < 1e-6)' losses
}

@test "a damaged record's length is not guessed" {
    mv z-image cache
    # Past the samples that are verified first, only the header is read. A plan verifies none.
    perl -0777 -pi -e 's/text_ids/text_idz/g' cache/data.mdb
    refuses 1 "is damaged; run \`dit-text-encode" train --plan
}

@test "a cache of another family is refused by name, and FLUX.1's latents serve Z-Image" {
    adapter=("$LORAS/z-image-rank4.safetensors" --validation-prompt "a red circle" --output-dir pictures)
    z_image=(--cache cache --model "$ROOT/tests/data/random-z-image")
    mkdir one
    cp photos/square/square-0.* one
    list cache one
    refuses 1 "latents and texts encoded for FLUX.2 klein, but this --model is Z-Image" train "${z_image[@]}" --cache klein
    refuses 1 "has texts encoded for Z-Image, but this --model is FLUX.1" train --cache z-image --model "$MODEL"

    encode cache sd3
    dit-text-encode "${z_image[@]}" --device cpu --threads 1 --quiet
    refuses 1 "has latents encoded for SD3, but this --model is Z-Image; run dit-vae-encode" train "${z_image[@]}"
    refuses 1 "has latents encoded for SD3" validate "${z_image[@]}" "${adapter[@]}"

    encode cache dev
    refuses 1 "has texts encoded for FLUX.1, but this --model is Z-Image; run dit-text-encode" train "${z_image[@]}"
    refuses 1 "has texts encoded for FLUX.1" validate "${z_image[@]}" "${adapter[@]}"
    dit-text-encode "${z_image[@]}" --device cpu --threads 1 --quiet
    train --max-train-steps 1

    # The release's caches name no family.
    cp -r "$ROOT"/tests/released/5873e4e/stored/{flux,sd3}-cache .
    refuses 1 "has texts encoded for FLUX.1" train "${z_image[@]}" --cache flux-cache
    refuses 1 "has latents and texts encoded for SD3" train --model "$MODEL" --cache sd3-cache
}
