#!/usr/bin/env bats
# --model-variant: which model a FLUX.1 without a guidance input is.
# shellcheck disable=SC2154 # bats sets the variables

load helpers

DATA=$ROOT/tests/data
SCHNELL=$DATA/random-schnell
CPU=(--device cpu --threads 1)
PATH=$DIT_BIN:$PATH

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    dit-bucket "$DATA/images/wide" --resolution 32 --minimum-image-size 16 --quiet >/dev/null
}

# The tokens of the cache's texts.
text_tokens() {
    dit-cache stat --json | jq .text_tokens
}

@test "schnell is assumed, which is said once, unless the variant is named" {
    run -0 dit-text-encode --model "$SCHNELL" "${CPU[@]}"
    [ "$(grep -c "assumed to be schnell" <<<"$output")" = 1 ]
    [ "$(text_tokens)" = 256 ]
    run -0 dit-text-encode --model-variant flux1-schnell "${CPU[@]}"
    [[ $output != *assumed* ]]
    contains "$output" "encoded 0"
}

@test "the cache remembers the variant with its model or a copy, and it decides the texts' length" {
    dit-vae-encode --model "$SCHNELL" --model-variant flux1-dedistilled "${CPU[@]}"
    run -0 dit-text-encode "${CPU[@]}"
    [[ $output != *assumed* ]]
    [ "$(text_tokens)" = 512 ]
    cp -rL "$SCHNELL" moved
    dit-text-encode --model moved "${CPU[@]}"
    [ "$(text_tokens)" = 512 ]
    dit-text-encode --model "$DATA/random-dev" "${CPU[@]}"
    dit-text-encode --model "$SCHNELL" "${CPU[@]}"
    [ "$(text_tokens)" = 256 ]
}

@test "the variant gives the texts' length where the transformer is absent" {
    cp -rL "$SCHNELL" model
    rm -r model/transformer
    dit-text-encode --model model --model-variant flux1-dedistilled "${CPU[@]}"
    [ "$(text_tokens)" = 512 ]
}

@test "a variant that contradicts the layers is refused" {
    while read -r model variant cause; do
        refuses 2 "$cause" dit-vae-encode --model "$DATA/$model" --model-variant "$variant" "${CPU[@]}"
    done <<'END'
random-dev flux1-dedistilled those of flux1-dev
random-schnell flux1-dev those of flux1-schnell or flux1-dedistilled
random-sd35-medium sd35-large those of sd35-medium
random-sd3 flux1-dev which is SD3
END
}
