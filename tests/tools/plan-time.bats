#!/usr/bin/env bats
# shellcheck disable=SC2154 # bats sets stderr
# What --plan says of cards, time and disk.

load helpers

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

plan() {
    "$DIT_BIN/dit-train" --plan --json --quiet "$@"
}

tiny() {
    plan --model "$ROOT/tests/data/random-dev" --resolution 64 "$@"
}

@test "--gpu takes a card by its usual names" {
    for pair in 4090=rtx-4090 "RTX 4090=rtx-4090" rtx4090=rtx-4090 "NVIDIA GeForce RTX 4090=rtx-4090" \
        "5060 Ti=rtx-5060-ti" 4060=rtx-4060 4060TI=rtx-4060-ti "A100 80GB PCIe=a100-80g" "NVIDIA A100-SXM4-40GB=a100-40g" \
        "NVIDIA H100 80GB HBM3=h100" "Tesla T4=t4" A10=a10 "B200 180GB=b200" \
        "NVIDIA RTX PRO 6000 Blackwell Workstation Edition=rtx-pro-6000"; do
        [ "$(tiny --gpu "${pair%=*}" | jq -r .device)" = "${pair#*=}" ]
    done
    refuses 2 "could be a100-40g or a100-80g" tiny --gpu A100
    for other in "RTX 4070 Ti" "RTX 4090 Laptop GPU" "RTX 3060 8GB" "H100 PCIe" 409 NVIDIA; do
        refuses 2 "not a described card" tiny --gpu "$other"
    done
}

@test "a run's time is its steps', and lies between the card's peak and a quarter of it" {
    flux=(--model flux1-dev --resolution 1024 --max-train-steps 1500)
    # NVIDIA's dense 16-bit peaks.
    for pair in h100=989e12 rtx-4090=165e12; do
        plan "${flux[@]}" --gpu "${pair%=*}" | jq -e "(.step_flops / .seconds_per_step / ${pair#*=} | . > 0.25 and . < 1)
            and (.seconds_total / .seconds_per_step - 1500 | fabs) < 1e-6 and (.calibrated | not)"
    done
    run -0 "$DIT_BIN/dit-train" --plan "${flux[@]}" --gpu h100
    [[ $output =~ modelled\ time,\ a\ step\ +0\.[0-9]{3}\ s.*modelled\ time,\ the\ run\ +[0-9]+m[0-9]+s\ for\ 1500\ steps ]]
}

@test "a plan that does not fit has no time" {
    run -1 --separate-stderr tiny --gpu h100 --memory-budget 1M
    jq -e 'has("seconds_per_step") and .seconds_per_step == null and .seconds_total == null' <<<"$output"
}

@test "a dataset's step takes the mean time of its buckets" {
    "$DIT_BIN/dit-bucket" "$ROOT/tests/data/images/square" --resolution 512,1024 --upscale --minimum-image-size 16 --quiet
    sd3=(--model sd3-medium --gpu h100 --max-train-steps 1200)
    small=$(plan "${sd3[@]}" --cache none --resolution 512 | jq .seconds_per_step)
    large=$(plan "${sd3[@]}" --cache none --resolution 1024 | jq .seconds_per_step)
    is_mean="$large > 2 * $small and (2 * .seconds_per_step / ($small + $large) - 1 | fabs) < 1e-3"
    plan "${sd3[@]}" | jq -e "$is_mean"
    plan "${sd3[@]}" --cache none --resolution 512,1024 | jq -e "$is_mean"
}

@test "epochs are counted in the cache, also where a config file names its resolution" {
    printf 'resolution = 256\nnum_train_epochs = 7\n' >run.toml
    sd3=(--config run.toml --model sd3-medium --gpu h100)
    run -0 --separate-stderr "$DIT_BIN/dit-train" --plan "${sd3[@]}"
    contains "$stderr" "no effect without a cache whose images can be counted"
    contains "$output" "for 1000 steps"
    "$DIT_BIN/dit-bucket" "$ROOT/tests/data/images/square" --config run.toml --upscale --minimum-image-size 16 --quiet
    plan "${sd3[@]}" | jq -e '(.seconds_total / .seconds_per_step | round) == 21'
}

@test "with images of several sizes, the plan is no slower than those that its flags could force" {
    mixed=(--model flux1-dev --resolution "512,768,1024" --gpu rtx-4090)
    chosen=$(plan "${mixed[@]}" | jq .seconds_per_step)
    for flag in --host-memory=8G --host-memory=4G --recompute=all; do
        plan "${mixed[@]}" $flag | jq -e "$chosen <= 1.02 * .seconds_per_step"
    done
}

@test "the host memory that the plan names keeps the weights off the disk, which is slower" {
    small=(--model flux1-dev --resolution 512 --gpu rtx-4090 --memory-budget 4G)
    run -0 --separate-stderr plan "${small[@]}" --host-memory 4G
    [[ $stderr =~ disk\ each\ time\;\ --host-memory\ ([0-9]+G) ]]
    enough=${BASH_REMATCH[1]} slow=$(jq .seconds_per_step <<<"$output")
    run -0 --separate-stderr plan "${small[@]}" --host-memory "$enough"
    [ -z "$stderr" ]
    # Nearly all of the model's 23.8 GB stream.
    jq -e "3 * .seconds_per_step < $slow and .off_disk_host_bytes > 21e9 and .off_disk_host_bytes < 27e9" <<<"$output"
}

@test "the disk figure counts the model, with or without its files" {
    # FLUX.1-dev has 11,901,408,320 parameters.
    plan --model flux1-dev --resolution 256 --gpu h100 --base-model-precision nf4 |
        jq -e '.model_bytes == 2 * 11901408320 and .disk_bytes > .model_bytes'
    stored=0
    for file in "$ROOT"/tests/data/random-dev/transformer/*.safetensors; do
        stored=$((stored + $(stat -Lc %s "$file") - 8 - $(od -An -N8 -tu8 "$file")))
    done
    for flag in --model-type=full --matmul-precision=int8; do
        [ "$(tiny --gpu h100 $flag | jq .model_bytes)" = $stored ]
    done
}

@test "timing the machine changes only the time, stays within the plan's memory, and spares a tiny model" {
    tiny --device cpu | jq -e '(.calibrated | not) and .seconds_per_step > 0'
    ! is_sanitized || skip "the sanitizers have memory of their own"
    mkdir -p wide/transformer
    jq '.num_attention_heads = 12' "$ROOT/tests/data/random-dev/transformer/config.json" >wide/transformer/config.json
    command=("$DIT_BIN/dit-train" --plan --json --quiet --device cpu --model wide --resolution 256 --matmul-precision int8
        --memory-budget 250M)
    "${command[@]}" >first
    /usr/bin/time -o peak_kib -f %M "${command[@]}" >second
    jq -se 'all(.calibrated and .seconds_per_step > 0) and (map(del(.seconds_per_step, .seconds_total)) | .[0] == .[1])' \
        first second
    jq -e "$(cat peak_kib) * 1024 <= .device_bytes" second
}
