#!/usr/bin/env bats
# dit-train and dit-validate with full fine-tunes, DoRA, adapter dropout and target sets.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training

WEIGHTS=transformer/diffusion_pytorch_model.safetensors

header() {
    head -c $((8 + $(od -An -N8 -tu8 "$1"))) "$1" | tail -c +9 | jq 'del(.__metadata__)'
}

# The modules that an adapter covers, without their blocks.
layers() {
    header "$1" | jq -r 'keys | map(sub("^transformer\\.(.*blocks\\.[0-9]+\\.)?"; "") | sub("\\.lora_.*"; "")) | unique | join(" ")'
}

first_loss() {
    head -n1 "$1/metrics.jsonl" | jq .loss
}

validate() {
    dit-validate --device cpu --threads 1 --quiet --validation-num-inference-steps 2 --validation-prompt "a red circle" "$@"
}

@test "a full fine-tune gives a model folder with the base model's tensors, and keeps two checkpoints" {
    run -0 --separate-stderr train --model-type full --max-train-steps 3 --checkpointing-steps 1
    [ "$output" = "$(printf 'output/checkpoint-%d\n' 1 2 3)" ]
    [ "$(echo output/checkpoint-*)" = "output/checkpoint-2 output/checkpoint-3" ]
    cmp output/{,checkpoint-3/}$WEIGHTS
    wanted=$(for shard in "$MODEL"/transformer/*.safetensors; do header "$shard"; done | jq -sS 'add | map_values(.shape)')
    [ "$(header output/$WEIGHTS | jq -S 'map_values(.shape)')" = "$wanted" ]
    [ "$(jq -S . output/transformer/config.json)" = "$(jq -S . "$MODEL/transformer/config.json")" ]
    train --max-train-steps 1 --model output --output-dir on-top
}

@test "each method resumes exactly, and recomputing and streaming change no bit" {
    n=0
    for method in "--model-type=full" "--model-type=full --mixed-precision=no" \
        "--use-dora --lora-dropout=0.2 --lora-target=ai-toolkit --rank=3"; do
        read -ra flags <<<"$method --train-batch-size=2 --learning-rate=1e-3"
        train "${flags[@]}" --max-train-steps 3 --output-dir "whole$((++n))"
        train "${flags[@]}" --max-train-steps 1 --output-dir "parts$n"
        train "${flags[@]}" --max-train-steps 3 --output-dir "parts$n" --recompute all --stream-weights all
        [ "$(tree_hash "whole$n/checkpoint-3")" = "$(tree_hash "parts$n/checkpoint-3")" ]
    done
    leaves_alone whole1 2 "--model-type cannot change" train --output-dir whole1 --model-type lora --resume-from-checkpoint latest
}

@test "every method starts as the base model" {
    common=(--max-train-steps 1 --mixed-precision no)
    train "${common[@]}" --output-dir lora
    for method in --use-dora --model-type=full --lora-target=ai-toolkit --lora-dropout=0.5; do
        train "${common[@]}" $method --output-dir "./$method"
        jq -ne "($(first_loss lora) / $(first_loss "./$method") - 1 | fabs) < 1e-5"
    done
}

@test "dropout changes the loss, and does not depend on how a step is split" {
    common=(--max-train-steps 1 --mixed-precision no --init-lora "$LORAS/dev-rank4.safetensors")
    train "${common[@]}" --train-batch-size 2 --output-dir none
    train "${common[@]}" --train-batch-size 2 --lora-dropout 0.5 --output-dir whole
    train "${common[@]}" --gradient-accumulation-steps 2 --micro-batch-size 1 --lora-dropout 0.5 --output-dir parts
    jq -ne "($(first_loss whole) / $(first_loss parts) - 1 | fabs) < 1e-6"
    jq -ne "($(first_loss whole) / $(first_loss none) - 1 | fabs) > 1e-4"
}

@test "target sets and lists cover their layers" {
    image="attn.to_k attn.to_out.0 attn.to_q attn.to_v"
    text="attn.add_k_proj attn.add_q_proj attn.add_v_proj attn.to_add_out"
    mlps="ff.net.0.proj ff.net.2 ff_context.net.0.proj ff_context.net.2"
    while IFS='|' read -r target wanted; do
        train --max-train-steps 1 --lora-target "$target" --output-dir "$target"
        [ "$(layers "$target/$RESULT")" = "$wanted" ]
    done <<EOF
mmdit|$image
context|$text
all|$text $image
context+ffs|$text ff_context.net.0.proj ff_context.net.2
all+ffs+embedder|$text $image $mlps proj_mlp proj_out x_embedder
ai-toolkit|$text $image $mlps norm.linear norm1.linear norm1_context.linear proj_mlp proj_out
to_k, norm_out.linear|attn.to_k norm_out.linear
EOF
    header "ai-toolkit/$RESULT" | jq -e 'has("transformer.proj_out.lora_A.weight") | not'
    refuses 2 "--lora-target to_z is neither" train --lora-target to_q,to_z
    refuses 2 "names no layer" train --lora-target nano
    refuses 1 "a --lora-target that covers it" train --lora-target mmdit --init-lora "$LORAS/dev-rank4.safetensors"
    refuses 2 "--use-dora is for an adapter" train --model-type full --use-dora
}

@test "a DoRA's file starts a run where it ended" {
    common=(--mixed-precision no --learning-rate 1e-2 --lora-alpha 32)
    train "${common[@]}" --use-dora --max-train-steps 2 --output-dir first
    train "${common[@]}" --init-lora "first/$RESULT" --learning-rate 0 --max-train-steps 1
    same_tensors {first,output}/"$RESULT"
}

@test "training on schnell warns" {
    run -0 --separate-stderr train --max-train-steps 1 --model "$ROOT/tests/data/random-schnell"
    contains "$stderr" "four-step sampling"
}

@test "dit-validate renders a full fine-tune's checkpoints, as if each were the model" {
    train --model-type full --max-train-steps 2 --checkpointing-steps 1 --learning-rate 1e-3
    run -0 --separate-stderr validate
    pictures=("${lines[@]}")
    [ "$(cut -d/ -f3 <<<"$output" | xargs)" = "step-2 step-1 step-0" ]
    [ "$(sha256sum "${pictures[@]}" | cut -c-64 | sort -u | wc -l)" = 3 ]
    run -0 validate output/checkpoint-1 output/checkpoint-2/transformer
    [ -z "$output" ]
    cmp "$(validate output/transformer/)" "${pictures[0]}"

    cp -r output/checkpoint-1 lone
    cmp "$(validate lone --output-dir other)" "${pictures[1]}"
    cmp "$(validate "$MODEL" --output-dir other)" "${pictures[2]}"
}
