#!/usr/bin/env bats
# dit-train --assistant-lora. In fp32, a step beside an assistant is a step on a model that it is merged into.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training
load tensor-files

SCHNELL=$ROOT/tests/data/random-schnell
ASSISTANT=$LORAS/dev-ai-toolkit-rank2.safetensors # it covers the modulation too

# step DUMP FLAG... At Adam's default epsilon, a gradient element near 1e-8 would magnify rounding in its update.
step() {
    train --mixed-precision no --adam-epsilon 1e-5 --dump-step "$@" >/dev/null 2>&1
}

# merge ADAPTER MODEL
merge() {
    dit-lora merge --quiet --save-precision fp32 --model "$2" "$1" merged >/dev/null
}

# near FIELD RUN RUN
near() {
    jq -en --arg field "$1" --slurpfile a "$2/metrics.jsonl" --slurpfile b "$3/metrics.jsonl" \
        '[$a, $b] | transpose | length > 0 and all(.[0][$field] / .[1][$field] - 1 | fabs < 1e-4)'
}

@test "a LoRA's step beside an assistant has the gradients of the merged model's" {
    merge "$ASSISTANT" "$MODEL"
    for start in --init-lora="$LORAS/dev-rank4.safetensors" --lora-target=to_k; do
        step expected "$start" --model merged
        step actual "$start" --assistant-lora "$ASSISTANT"
        agrees expected actual
    done
    step without --lora-target=to_k
    run -1 agrees expected without
}

@test "an assistant may have fused layers, with one A or with several" {
    dit-lora convert --quiet --to kohya "$LORAS/schnell-rank8.safetensors" stacked
    for assistant in "$FORMS/schnell-kohya.safetensors" stacked; do
        rm -rf merged
        merge "$assistant" "$SCHNELL"
        step expected --rank 2 --model merged --model-variant flux1-schnell
        step actual --rank 2 --model "$SCHNELL" --assistant-lora "$assistant"
        agrees expected actual
    done
}

@test "a full fine-tune and a DoRA train beside an assistant, which stays out of their results" {
    merge "$ASSISTANT" "$MODEL"
    once=(train --mixed-precision no --max-train-steps 1 --learning-rate 0)
    "${once[@]}" --model-type full --model merged --output-dir expected
    "${once[@]}" --model-type full --assistant-lora "$ASSISTANT" --output-dir full
    near loss expected full
    near grad_norm expected full
    dit-lora merge --quiet --lora-scale 0 --save-precision fp32 --model "$MODEL" "$ASSISTANT" base
    agrees {base,full/transformer}/diffusion_pytorch_model.safetensors

    "${once[@]}" --use-dora --rank 2 --assistant-lora "$ASSISTANT" --output-dir dora
    "${once[@]}" --use-dora --rank 2 --output-dir alone
    near loss expected dora
    same_tensors {alone,dora}/"$RESULT"
}

@test "a bias that is cast to fp32 gets its gradient beside an assistant" {
    train --model-type full --mixed-precision bf16 --assistant-lora "$ASSISTANT" --dump-step dump
    read -r first end < <(header dump | jq -r '.["grad.transformer_blocks.0.norm1.linear.bias"].data_offsets | @tsv')
    [ "$(tensor_data dump | head -c "$end" | tail -c "$((end - first))" | tr -d '\0' | wc -c)" -gt 0 ]
}

@test "the plan counts an assistant, and changes no bit beside it" {
    flags=(--rank 2 --base-model-precision int8 --max-train-steps 2 --output-name a --assistant-lora "$ASSISTANT")
    train "${flags[@]}" --output-dir kept --recompute none
    train "${flags[@]}" --output-dir streamed --recompute all --stream-weights all
    cmp {kept,streamed}/"$RESULT"
    plan=(dit-train --plan --json --device cpu --model "$MODEL" --lora-target ai-toolkit --rank 2 --stream-weights all)
    jq -en --argjson with "$("${plan[@]}" --assistant-lora "$ASSISTANT")" --argjson without "$("${plan[@]}")" \
        '$with.streamed_bytes > $without.streamed_bytes and $with.adapter_bytes > 1.25 * $without.adapter_bytes'
}

@test "a run names its assistant, and goes on only with the same one" {
    cp "$ASSISTANT" helper.safetensors
    train --rank 2 --max-train-steps 1 --assistant-lora helper.safetensors
    contains "$(<output/README.md)" "| assistant_lora | helper.safetensors |"
    dit-lora info "output/$RESULT" --json | jq -e '.settings.assistant_lora == "helper.safetensors"'
    leaves_alone output 2 "--assistant-lora cannot change, so give it as before" train --rank 2 --max-train-steps 2
    cp "$LORAS/dev-rank4.safetensors" helper.safetensors
    leaves_alone output 2 "--assistant-lora cannot change" train --max-train-steps 2 --resume-from-checkpoint latest
    cp "$ASSISTANT" helper.safetensors
    train --max-train-steps 2 --resume-from-checkpoint latest
    train --rank 2 --max-train-steps 2 --assistant-lora "$ASSISTANT" --output-dir unbroken
    same_tensors {output,unbroken}/"$RESULT"

    # A run from before there were assistants had none.
    train --rank 2 --max-train-steps 1 --output-dir old
    for record in old/run.json old/checkpoint-1/checkpoint.json; do
        jq 'del(.settings["--assistant-lora"])' $record >changed
        mv changed $record
    done
    refuses 2 "--assistant-lora cannot change" train --max-train-steps 2 --output-dir old \
        --resume-from-checkpoint latest --assistant-lora "$ASSISTANT"
}

@test "a distilled model warns once without an assistant, and not with one" {
    run -0 train --model "$SCHNELL" --rank 2 --dump-step dump
    [ "$(grep -c erodes <<<"$output")" = 1 ]
    run -0 train --model "$SCHNELL" --rank 2 --dump-step dump --assistant-lora "$LORAS/schnell-rank8.safetensors"
    [[ $output != *erodes* ]]
}

@test "an assistant that does not suit is refused before any work" {
    refuses 1 "an assistant must be a LoRA" train --assistant-lora "$LORAS/dev-dora-rank4.safetensors"
    refuses 1 "are for Z-Image, and the model is FLUX.1" train --assistant-lora "$LORAS/z-image-rank4.safetensors"
    edited "$ASSISTANT" deeper 'with_entries(.key |= sub("single_transformer_blocks.0"; "single_transformer_blocks.9"))'
    refuses 1 "single_transformer_blocks.9." train --assistant-lora deeper
    refuses 1 "single_transformer_blocks.9." train --assistant-lora deeper --plan
    cp "$ASSISTANT" broken
    printf '\377\377\377\377' | dd of=broken bs=1 seek="$(header_bytes broken)" conv=notrunc status=none
    refuses 1 "is not finite" train --assistant-lora broken
    [ ! -e output ]
}
