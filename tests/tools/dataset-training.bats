#!/usr/bin/env bats
# What dit-bucket lists reaches the loss: masks, flips, crops, captions, resolutions and the prior's weight. The
# expected losses and gradients are worked out here, from --dump-step's prediction, noise and latents.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training

IMAGES=$ROOT/tests/images

setup_file() {
    :
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    mkdir photos
    cp "$IMAGES/sizes/wide.png" photos/
}

# prepare MODEL DIT_BUCKET_ARGUMENT...
prepare() {
    dit-bucket --bucket-reso-steps 16 --instance-prompt "a red circle" --quiet "${@:2}" >/dev/null
    local common=(--device cpu --threads 1 --mixed-precision no --quiet)
    dit-vae-encode --model "$ROOT/tests/data/$1" "${common[@]}" >/dev/null
    dit-text-encode --max-sequence-length 16 "${common[@]}" >/dev/null
}

dump() {
    train --mixed-precision no --dump-step step "$@" >/dev/null
}

# values FILE TENSOR: an fp32 tensor, a number on each line.
values() {
    local start end
    read -r start end < <(header "$1" | jq -r --arg name "$2" '.[$name].data_offsets | join(" ")')
    od -An -v -w4 -tf4 -j $(($(header_bytes "$1") + start)) -N $((end - start)) "$1"
}

# rows FILE TENSOR COUNT: the same, on COUNT lines.
rows() {
    values "$1" "$2" | awk -v count="$3" '{ all[NR] = $1 }
        END { for (i = 1; i <= NR; i++) printf "%s%s", all[i], i % (NR / count) ? " " : "\n" }'
}

# agrees WEIGHT FEATURE [LAYER SIGN]: the step's loss is the mean squared error times WEIGHT, and the gradient of
# the last layer's bias is that loss's. Both are awk expressions, of sample s, channel c and pixel x, y in latents
# of 12 x 8. SIGN is -1 where that layer gives the velocity's negative.
agrees() {
    paste <(values step prediction) <(values step noise) <(values step latents) >outputs
    awk -v loss="$(values step loss)" -v count="$(wc -l <outputs)" "
        function mask(x, y) { return y >= 5 || x > 3 ? 0 : x == 3 ? 0.5 : 1 }
        FILENAME == \"outputs\" {
            i = NR - 1; x = i % 12; y = int(i / 12) % 8; c = int(i / 96) % 16; s = int(i / 1536)
            corner = y % 2 * 2 + x % 2; error = \$1 - (\$2 - \$3)
            expected += ($1) * error * error / count
            gradient[$2] += ($1) * ${4:-1} * 2 * error / count
            next
        }
        { wrong += (\$1 - gradient[FNR - 1]) ^ 2; size += \$1 ^ 2 }
        END {
            print \"loss\", loss, \"expected\", expected, \"gradient error\", wrong, \"of\", size
            exit !((loss / expected - 1) ^ 2 < 1e-10 && wrong < 1e-10 * size)
        }" outputs <(values step "grad.${3:-proj_out}.bias")
}

FLUX_FEATURE='c * 4 + corner'
WIDE=(--base-size 96x64 --enable-bucket=false)

@test "a mask weights each latent pixel's error and gradient, in FLUX, SD3 and Z-Image" {
    prepare random-dev photos "${WIDE[@]}" --mask-dir "$IMAGES/masks"
    dump --model-type full --train-batch-size 2
    agrees 'mask(x, y)' "$FLUX_FEATURE"
    prepare random-sd35-large photos "${WIDE[@]}" --mask-dir "$IMAGES/masks"
    dump --model-type full --gradient-accumulation-steps 2
    agrees 'mask(x, y)' 'corner * 16 + c'
    prepare random-z-image photos "${WIDE[@]}" --mask-dir "$IMAGES/masks"
    dump --model-type full --train-batch-size 2
    agrees 'mask(x, y)' 'corner * 16 + c' all_final_layer.2-1.linear -1
}

@test "a flipped image takes the flipped mask, and both sides are drawn" {
    prepare random-dev photos "${WIDE[@]}"
    dump --train-batch-size 8
    rows step latents 8 >plain
    prepare random-dev photos "${WIDE[@]}" --mask-dir "$IMAGES/masks" --random-flip
    dump --model-type full --train-batch-size 8
    flipped=$(rows step latents 8 | paste plain - | awk -F'\t' '{ printf "%d", $1 != $2 }')
    [[ $flipped == *0* && $flipped == *1* ]]
    agrees "mask(substr(\"$flipped\", s + 1, 1) == 1 ? 11 - x : x, y)" "$FLUX_FEATURE"
}

@test "--prior-loss-weight scales regularisation images alone, which have no mask" {
    mkdir class
    cp "$IMAGES/sizes/square.jpg" class/
    prepare random-dev photos "${WIDE[@]}" --mask-dir "$IMAGES/masks" --reg-data-dir class --class-prompt circle
    train --max-train-steps 1 --train-batch-size 2
    place=$(jq '.samples | map(startswith("square")) | index(true)' output/metrics.jsonl)
    dump --model-type full --train-batch-size 2 --prior-loss-weight 0.25
    agrees "s == $place ? 0.25 : mask(x, y)" "$FLUX_FEATURE"
    refuses 2 '--prior-loss-weight was 1' train --max-train-steps 2 --train-batch-size 2 --prior-loss-weight 0.5
}

@test "four colours, shuffled for three epochs: every latent meets its own caption" {
    for colour in red green blue yellow; do
        cp "$IMAGES/colours/$colour.png" photos/
        echo "$colour" >"photos/$colour.txt"
        prepare tiny-flux "photos/$colour.png" --resolution 64
        dump
        echo "$(rows step text 1 | cksum | tr -d ' ') $(rows step latents 1)" >>alone
    done
    [ "$(cut -d' ' -f1 alone | sort -u | wc -l)" = 4 ]
    rm -r cache photos/wide.png
    prepare tiny-flux photos --resolution 64
    dump --train-batch-size 4 --gradient-accumulation-steps 3
    rows step text 12 | while read -r text; do cksum <<<"$text" | tr -d ' '; done >texts
    # The text of the colour whose latent is nearest.
    rows step latents 12 | awk 'FILENAME == "alone" { known[$1] = $0; next }
        { least = 1e30
          for (text in known) {
              split(known[text], other); distance = 0
              for (i = 1; i <= NF; i++) distance += ($i - other[i + 1]) ^ 2
              if (distance < least) { least = distance; nearest = text }
          }
          print nearest }' alone - | diff - texts
    [ "$(sort texts | uniq -c | awk '{ print $1 }' | xargs)" = '3 3 3 3' ]
}

@test "every caption and every random crop of an image is drawn" {
    printf '%s\n' red green blue >photos/wide.txt
    prepare tiny-flux photos --resolution 64 --enable-bucket=false --caption-lines each
    dump --gradient-accumulation-steps 16
    [ "$(rows step pooled 16 | sort -u | wc -l)" = 3 ]
    rows step latents 16 >centred
    prepare tiny-flux photos --resolution 64 --enable-bucket=false --crop-style random --crop-variants 2
    dump --gradient-accumulation-steps 16
    # The draws are the same as before, so the latents' differences fall near one point for each crop.
    [ "$(rows step latents 16 | paste -d' ' centred - | awk '{
        for (k = 0; k < crops; k++) {
            distance = size = 0
            for (i = 1; i <= NF / 2; i++) { distance += ($i - $(i + NF / 2) - first[k, i]) ^ 2; size += first[k, i] ^ 2 }
            if (distance < size / 10) next
        }
        for (i = 1; i <= NF / 2; i++) first[crops + 0, i] = $i - $(i + NF / 2)
        crops++ } END { print crops }')" = 2 ]
}

@test "an epoch has each resolution, as often as the repeats say, and no held-out image" {
    mkdir photos/3_circle
    cp "$IMAGES"/colours/{red,blue}.png photos/3_circle/
    prepare random-dev photos --resolution 32,48 --validation-split 1
    expected=$(dit-cache ls --json | jq -r 'select(.held_out | not) | .id as $id | range(.repeats) | $id' | sort)
    [ "$(sort -u <<<"$expected" | wc -l)" = 4 ]
    train --num-train-epochs 1
    [ "$(jq -r '.samples[]' output/metrics.jsonl | sort)" = "$expected" ]
}

@test "a description's batch size and caption dropout reach the trainer, unless the command line gives them" {
    printf '%s\n' '[[datasets]]' 'batch_size = 3' 'resolution = 32' '[[datasets.subsets]]' 'image_dir = "photos"' \
        'caption_dropout_rate = 0.5' >data.toml
    settings() {
        train --max-train-steps 1 --output-dir "$@" >/dev/null
        jq -c --slurpfile step "$1/metrics.jsonl" '[($step[0].samples | length), .caption_dropout_probability + 0]' "$1/config.json"
    }
    prepare random-dev data.toml
    [ "$(settings described)" = '[3,0.5]' ]
    [ "$(settings typed --train-batch-size 2)" = '[2,0.5]' ]
    prepare random-dev photos --resolution 32
    [ "$(settings plain)" = '[1,0]' ]
}
