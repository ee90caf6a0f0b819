# The commands behind the stored caches and runs. record.sh and the tests both run them, so they never change.
# shellcheck disable=SC2034 # those two use the variables

STORED_STEPS=2
ALL_STEPS=5

# FLUX's cache has version 1. SD3's has masks, and so version 2. Both hold out two images.
declare -gA LISTS=([flux]="--random-flip" [sd3]="--mask-dir masks --alpha-mask")

# The rates are high, so that a step's loss shows whether the optimizer's state came back.
adapter="--cache flux-cache --model flux --lora-target single_transformer_blocks.1.attn.to_v"
fp32="--mixed-precision no"
declare -gA RUNS=(
    [adamw]="$adapter $fp32 --rank 3 --lora-alpha 6 --learning-rate 1e-2 --use-ema --lora-dropout 0.1
        --caption-dropout-probability 0.3 --train-batch-size 2 --gradient-accumulation-steps 2"
    [adamw_bf16]="$adapter $fp32 --rank 2 --optimizer adamw_bf16 --learning-rate 1e-2 --use-dora"
    [adamw8bit]="$adapter $fp32 --rank 32 --optimizer adamw8bit --learning-rate 1e-2 --save-precision bf16"
    [prodigy]="$adapter $fp32 --rank 2 --optimizer prodigy --learning-rate 100"
    [fp16]="$adapter --mixed-precision fp16 --rank 2 --lora-alpha 8 --learning-rate 1e-2 --save-format kohya
        --output-name bear --lr-warmup-steps 2"
    [full]="--cache sd3-cache --model sd3 --model-type full --optimizer adafactor --learning-rate 1e-3
        --mixed-precision bf16 --train-batch-size 2"
)
# The run that is stored with its validation folder.
VALIDATED=adamw

# copy_inputs TESTS-FOLDER. Between them, the photos and masks need each version of the pixel pipeline: some have a
# colour profile, and some an orientation in XMP.
copy_inputs() {
    cp -r "$1"/released/{photos,masks} .
    cp -rL "$1/data/random-dev" flux
    cp -rL "$1/data/random-sd3" sd3
}

# list flux|sd3 FLAG...
list() {
    # shellcheck disable=SC2086 # several flags
    dit-bucket photos --cache "$1-cache" --quiet --threads 1 --resolution 32 --bucket-reso-steps 16 --upscale \
        --minimum-image-size 1 --instance-prompt "a red ring" --validation-split 2 ${LISTS[$1]} "${@:2}" >/dev/null
}

# encode flux|sd3: prints what each encoder did.
encode() {
    local common=(--cache "$1-cache" --quiet --threads 1 --device cpu)
    dit-vae-encode "${common[@]}" --model "$1"
    dit-text-encode "${common[@]}" --max-sequence-length 24 --validation-prompt "a red circle"
}

# train_run NAME FLAG...
train_run() {
    local flags
    read -rd '' -a flags <<<"${RUNS[$1]}" || true
    dit-train "${flags[@]}" --device cpu --threads 1 --quiet --output-dir "$@"
}

# validate_run NAME FLAG...
validate_run() {
    local family=flux
    [ "$1" != full ] || family=sd3
    dit-validate --cache $family-cache --model $family --device cpu --threads 1 --quiet --mixed-precision no \
        --validation-num-inference-steps 1 "$@"
}
