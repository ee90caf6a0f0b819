#!/usr/bin/env bats
# Training and validating with references. tests/parity/cases/editing.bash compares the numbers with diffusers.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training
load validation

DATA=$ROOT/tests/data
REFERENCES=$DATA/references

setup_file() {
    :
}

# The seven images: the wide ones have a reference of another shape, and square-0 and square-1 each other.
setup() {
    cd "$BATS_TEST_TMPDIR" || return
    cp -r "$DATA/images" photos
    cp -r "$REFERENCES/first" refs
    cp photos/square/square-0.png refs/square-1.png
    cp photos/square/square-1.png refs/square-0.png
}

# prepare MODEL BUCKET-ARGUMENT...
prepare() {
    dit-bucket --resolution 64 --bucket-reso-steps 16 --minimum-image-size 16 --quiet "${@:2}" >/dev/null 2>&1
    dit-vae-encode --model "$DATA/random-$1" --device cpu --quiet >/dev/null
    dit-text-encode --max-sequence-length "${LENGTH:-16}" --device cpu --quiet >/dev/null 2>&1
}

# shown LABEL: the files that the page shows under it.
shown() {
    sed -En "s|.*src=\"([^\"]*)\" alt=\"$1\".*|output/validation/\1|p" output/validation/index.html
}

distance() {
    "$TEST_BIN/picture-distance" "$@"
}

@test "a model that takes no references, or too few, refuses them in each tool" {
    prepare kontext photos/wide --reference-dir refs --validation-split 1
    short_run
    contains "$(<output/README.md)" "diffusers.FluxKontextPipeline"
    contains "$(<output/README.md)" "pipeline_tag: image-to-image"
    contains "$(<output/README.md)" 'image=diffusers.utils.load_image("reference.png")'
    dev=(--model "$DATA/random-dev" --device cpu)
    leaves_alone cache 1 "flux1-dev takes no references" dit-vae-encode "${dev[@]}"
    refuses 1 "--model-variant flux1-kontext" train "${dev[@]}" --output-dir other
    refuses 1 "flux1-dev takes no references" validate "${dev[@]}" "$LORAS/dev-rank4.safetensors" --output-dir other
    refuses 1 "needs a vision tower" dit-vae-encode --model "$DATA/random-qwen-image-2.1"
    refuses 1 "z-image takes no references" dit-train --plan --model z-image
    train "${dev[@]}" --model-variant flux1-kontext --output-dir named --max-train-steps 2 --learning-rate 1e-2
    same_tensors {output,named}/"$RESULT"
    dit-bucket photos/wide --reference-dir={refs,refs} --resolution 64 --upscale --minimum-image-size 16 --quiet
    refuses 1 "2 references, and flux1-kontext takes only 1" dit-vae-encode
}

@test "a full fine-tune of Kontext is still Kontext" {
    prepare kontext photos/wide --reference-dir refs
    short_run --model-type full
    cp -r output/transformer tuned
    train --model tuned --output-dir again --max-train-steps 1
}

@test "a mixed set trains alike in passes of any size, and resumes to the same bits" {
    mkdir more
    cp "$REFERENCES/second/wide-0.png" more/tall-0.png
    cp "$REFERENCES/second/wide-0.png" more/square-0.png
    for model in klein flux3; do
        rm -rf one four broken
        LENGTH=160 prepare $model photos --reference-dir refs --reference-dir more --repeats 2
        flags=(--train-batch-size 4 --mixed-precision no --learning-rate 1e-2)
        train "${flags[@]}" --max-train-steps 7 --micro-batch-size 1 --output-dir one
        train "${flags[@]}" --max-train-steps 7 --micro-batch-size 4 --output-dir four
        follows one four
        train "${flags[@]}" --max-train-steps 3 --micro-batch-size 4 --output-dir broken
        train "${flags[@]}" --max-train-steps 7 --output-dir broken
        same_tensors {four,broken}/"$RESULT"
    done
    contains "$(<four/README.md)" 'image=[diffusers.utils.load_image(f"reference{i + 1}.png") for i in range(2)]'
}

@test "FLUX 3's layers for references train though the largest pass has none, and are not lost without them" {
    mkdir small
    cp refs/wide-0.png small
    prepare flux3 photos/wide/wide-0.png --reference-dir small --resolution 32
    LENGTH=160 prepare flux3 photos/square/square-0.png --append --resolution 128 --upscale
    flags=(--max-train-steps 6 --learning-rate 1e-2 --max-grad-norm 0 --optimizer adafactor)
    train "${flags[@]}"
    layer=diffusion_model.content_mode_blocks.image_cond.0.q_proj
    header "output/$RESULT" | jq -e "has(\"$layer.lora_B.weight\")"
    contains "$(<output/README.md)" "diffusers.ModularPipeline.from_pretrained("
    least=$({ train "${flags[@]}" --output-dir lean --memory-budget 1M 2>&1 || true; } | grep -oP 'give --memory-budget \K[0-9]+M')
    is_sanitized || train "${flags[@]}" --output-dir lean --memory-budget "$least"
    is_sanitized || same_tensors {output,lean}/"$RESULT"

    cp "output/$RESULT" edit.safetensors
    train --init-lora edit.safetensors --max-train-steps 1 --output-dir further
    rm -r cache output
    prepare flux3 photos/wide
    refuses 1 "has layers for references" train --init-lora edit.safetensors
    train --assistant-lora edit.safetensors --max-train-steps 1
    header "output/$RESULT" | jq -e "has(\"$layer.lora_B.weight\") | not"
    renders 1 edit.safetensors --validation-prompt red --validation-resolution 32 --output-dir tried
}

@test "a run does not go on by itself once a reference has changed" {
    prepare klein photos/wide --reference-dir refs
    short_run
    cp refs/wide-1.png refs/wide-0.png
    prepare klein photos/wide --reference-dir refs
    leaves_alone output 2 "sample" train --max-train-steps 4
}

@test "a flipped sample gets its flipped reference" {
    cp photos/square/square-0.png refs/square-0.png
    prepare klein photos/square/square-0.png --reference-dir refs --random-flip --repeats 8
    train --train-batch-size 8 --dump-step dump
    # Each sample's latent is a draw around its own reference, which is the same picture, and far from the mirrored one.
    values() { # TENSOR
        read -r first end < <(header dump | jq -r ".\"$1\".data_offsets | join(\" \")")
        od -An -v -tf4 -w4 -j $(($(header_bytes dump) + first)) -N $((end - first)) dump
    }
    [ "$(header dump | jq -c '."reference.0".shape')" = "$(header dump | jq -c .latents.shape)" ]
    paste <(values latents) <(values reference.0) | awk '
        { x[NR - 1] = $1; r[NR - 1] = $2 }
        END {
            n = NR / 8
            for (a = 0; a < 8; a++) for (b = 0; b < 8; b++) for (i = 0; i < n; i++) d[a, b] += (x[a * n + i] - r[b * n + i]) ^ 2
            for (a = 0; a < 8; a++) for (b = 0; b < 8; b++) { nearer += d[a, b] < d[a, a]; farther += d[a, b] > d[a, a] }
            exit nearer || !farther
        }'
}

@test "a plan takes the cache's references, or those of --reference-resolution" {
    flops() {
        dit-train --plan --json --quiet --gpu h100 "$@" | jq .step_flops
    }
    prepare klein photos/square/square-{0,1}.png --reference-dir refs
    sizes=(--resolution 64 --max-sequence-length 16)
    [ "$(flops)" = "$(flops "${sizes[@]}" --reference-resolution 64)" ]
    [ "$(flops)" != "$(flops "${sizes[@]}")" ]
    refuses 2 "flux1-kontext takes at most 1" dit-train --plan --model flux1-kontext --resolution 64 --reference-resolution 64,64
    refuses 2 "not a multiple of 16" dit-train --plan --resolution 64 --reference-resolution 40
}

@test "references of hundreds of sizes need only a few graphs" {
    # One-bit PNGs of 64 + 16 i by 64 + 16 j pixels.
    mkdir many sizes
    perl -MCompress::Zlib -e 'sub chunk { pack("N", length($_[0]) - 4) . $_[0] . pack("N", crc32($_[0])) }
        for $i (4 .. 33) { for $j (4 .. 13) {
            open F, ">", "sizes/$i-$j.png";
            print F "\x89PNG\r\n\x1a\n", chunk("IHDR" . pack("NNC5", 16 * $i, 16 * $j, 1, 0, 0, 0, 0)),
                chunk("IDAT" . compress("\0" x ((2 * $i + 1) * 16 * $j))), chunk("IEND");
            symlink "../photos/square/square-0.png", "many/$i-$j.png" } }'
    dit-bucket many --reference-dir sizes --resolution 512 --upscale --instance-prompt a --quiet
    for model in flux2-klein-4b flux3-klein; do
        command time -q -f %M -o peak_kib dit-train --plan --model $model --gpu h100 --train-batch-size 2 --quiet
        is_sanitized || (($(<peak_kib) <= 64 * 1024))
    done
}

@test "held-out pairs are drawn at their own size, beside their references and targets" {
    prepare klein photos/wide --reference-dir refs --reference-dir "$REFERENCES/second" --validation-split 1
    held=$(dit-cache ls --json | jq -r 'select(.held_out).path')
    short_run
    renders 3 --json
    jq -se --arg caption "$(<"${held%png}txt")" 'all(.prompt == $caption and .pair)' <<<"$output"
    drawn=$(jq -r 'select(.step == 2).path' <<<"$output")
    [ "$(png_size "$drawn")" = "80 48" ]
    [ "$(distance "$(shown target)" "$held")" = 0 ]
    [ "$(distance "$(shown "reference 1")" "refs/${held##*/}")" = 0 ]
    [ "$(distance "$(shown "reference 2")" "$REFERENCES/second/${held##*/}")" = 0 ]
    renders 0
    # A prompt edits the same references.
    renders 1 output/checkpoint-2 --validation-prompt "$(<"${held%png}txt")"
    [ "$output" != "$drawn" ]
    cmp "$output" "$drawn"
    renders 1 output/checkpoint-2 --validation-pairs 0 --validation-prompt "$(<"${held%png}txt")" --validation-resolution 80x48
    run -1 cmp -s "$output" "$drawn"
}

@test "the held-out loss depends on the references" {
    loss() {
        prepare klein photos/wide --validation-split 1 "$@"
        validate "$LORAS/klein-rank4.safetensors" --validation-pairs 0 >/dev/null
        jq .loss output/validation/loss.jsonl
    }
    plain=$(loss) first=$(loss --reference-dir refs)
    cp refs/wide-0.png swap && mv refs/wide-{1,0}.png && mv swap refs/wide-1.png
    [ "$(printf '%s\n' "$plain" "$first" "$(loss --reference-dir refs)" | sort -u | grep -c .)" = 3 ]
}

@test "a run's curve stays when its held-out images get other references, or none" {
    prepare klein photos/wide --reference-dir refs --validation-split 1
    short_run
    validate output/checkpoint-1 --validation-pairs 0 >/dev/null
    cp output/validation/loss.jsonl before
    for flag in --reference-dir="$REFERENCES/second" --repeats=1; do
        prepare klein photos/wide --validation-split 1 "$flag"
        dit-cache gc --quiet
        run -0 --separate-stderr validate --validation-prompt "red ${flag:0:5}" --validation-resolution 32
        contains "$stderr" "images and references of its curve"
        cmp before output/validation/loss.jsonl
    done
    prepare klein photos/wide --reference-dir refs --validation-split 1
    validate >/dev/null
    [ "$(jq .step output/validation/loss.jsonl | xargs)" = "0 1 2" ]
    grep -qFf before output/validation/loss.jsonl
}

@test "with nothing held out two trained pairs are drawn, even where only the cache is" {
    prepare klein photos --reference-dir refs
    short_run
    rm -r photos refs
    renders 2 output/checkpoint-2
    contains "$(<output/validation/index.html)" "which is in the training set"
    [ "$(shown target | wc -l)" = 2 ]
    [ -s "$(shown reference | head -n 1)" ]
    # The set has samples without references too, so a prompt is drawn from its text alone.
    renders 3 output/checkpoint-2 --validation-pairs 4 --validation-prompt "a ring" --json
    [ "$(jq -r 'select(.pair | not).prompt' <<<"$output")" = "a ring" ]
}
