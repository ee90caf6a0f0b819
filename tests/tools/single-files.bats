#!/usr/bin/env bats
# Models as their publishers and ComfyUI keep them. diffusers' converters vouch for the files in tests/data/forms.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training
load tensor-files

SCHNELL=$ROOT/tests/data/random-schnell
SD35=$ROOT/tests/data/random-sd35-medium
CPU=(--device cpu --threads 1 --quiet)

# prepare NAME MODEL_FLAG...: fills the cache NAME.
prepare() {
    dit-bucket "$ROOT/tests/data/images/wide" --cache "$1" --resolution 32 --minimum-image-size 16 --quiet >/dev/null
    dit-vae-encode --cache "$1" "${CPU[@]}" --model "${@:2}" >/dev/null
    dit-text-encode --cache "$1" "${CPU[@]}" --max-sequence-length 8 --validation-prompt "red!" &>/dev/null
}

# outcome NAME MODEL_FLAG...: a step and a picture, which between them use every part.
outcome() {
    prepare "$@"
    train --cache "$1" --max-train-steps 1 --rank 2 --output-dir "$1.run" >/dev/null
    dit-validate "$1.run" --cache "$1" "${CPU[@]}" --validation-num-inference-steps 2 --dump "$1.picture" >/dev/null
}

same_outcome() {
    same_tensors "$1.run/$RESULT" "$2.run/$RESULT" && cmp "$1.picture" "$2.picture"
}

# comfy_tokenizers DIR MODEL T5_TOKENIZER: where a ComfyUI checkout has them.
comfy_tokenizers() {
    mkdir -p "$1/comfy/text_encoders" "$1/models/diffusion_models"
    cp -rL "$2/tokenizer" "$1/comfy/sd1_tokenizer"
    cp -rL "$2/$3" "$1/comfy/text_encoders/t5_tokenizer"
}

@test "FLUX.1 in separate files, or all in one, gives the folder's step and picture" {
    outcome folder "$SCHNELL"
    cp "$SCHNELL/text_encoder/model.safetensors" clip_l.safetensors
    cp "$SCHNELL/text_encoder_2/model.safetensors" t5xxl.safetensors
    outcome separate "$FORMS/flux1-schnell.safetensors" --ae "$FORMS/ae.safetensors" --clip-l clip_l.safetensors \
        --t5xxl t5xxl.safetensors --tokenizer "$SCHNELL"
    same_outcome folder separate

    # Recent ComfyUI calls a norm's scale its weight.
    edited "$FORMS/flux1-schnell.safetensors" renamed 'with_entries(.key |= sub("scale$"; "weight"))'
    bundle all.safetensors model.diffusion_model. renamed vae. "$FORMS/ae.safetensors" \
        text_encoders.clip_l.transformer. clip_l.safetensors text_encoders.t5xxl.transformer. t5xxl.safetensors
    outcome bundled all.safetensors --tokenizer "$SCHNELL"
    same_outcome folder bundled

    train --cache folder --model all.safetensors --max-train-steps 1 --rank 2 --output-dir mixed.run
    same_tensors {folder,mixed}.run/"$RESULT"
}

@test "Stability's file gives the folder's step and picture, and may do without T5" {
    outcome folder "$SD35"
    bundle all.safetensors "" "$FORMS/sd3.5_medium.safetensors" first_stage_model. "$FORMS/ae.safetensors" \
        text_encoders.clip_l.transformer. "$SD35/text_encoder/model.safetensors" \
        text_encoders.clip_g.transformer. "$SD35/text_encoder_2/model.safetensors"
    outcome bundled all.safetensors --t5xxl "$SD35/text_encoder_3/model.safetensors" --tokenizer "$SD35"
    same_outcome folder bundled

    dit-bucket "$ROOT/tests/data/images/wide" --cache bare --resolution 32 --minimum-image-size 16 --quiet
    refuses 1 "holds no T5; give its file or folder with --t5xxl, or --t5xxl none" \
        dit-text-encode --cache bare --model all.safetensors --tokenizer "$SD35" "${CPU[@]}"
    outcome without all.safetensors --t5xxl none --tokenizer "$SD35"
}

@test "a ComfyUI checkout's tokenizers are found above the file, or named, and serve CLIP-G too" {
    comfy_tokenizers ComfyUI "$SD35" tokenizer_3
    single=ComfyUI/models/diffusion_models/sd3.5_medium.safetensors
    cp "$FORMS/sd3.5_medium.safetensors" "$single"
    cp "$single" elsewhere.safetensors
    parts=(--vae "$SD35" --clip-l "$SD35" --clip-g "$SD35" --t5xxl "$SD35")
    outcome folder "$SD35"
    outcome above "$single" "${parts[@]}"
    same_outcome folder above
    outcome named elsewhere.safetensors "${parts[@]}" --tokenizer ComfyUI
    same_outcome folder named
    bucket --cache bare
    refuses 1 "give --tokenizer a ComfyUI checkout" dit-text-encode --cache bare --model elsewhere.safetensors \
        "${parts[@]}" "${CPU[@]}"
}

@test "a scaled fp8 file means what PyTorch computes from it, under either name for its scales" {
    cp "$FORMS/sd3_fp8_scaled.safetensors" old.safetensors
    edited old.safetensors new.safetensors 'with_entries(.key |= sub("scale_weight"; "weight_scale"))'
    for name in old new; do
        dit-lora merge --model $name.safetensors --lora-scale 0 --save-precision fp32 "$LORAS/sd3-rank4.safetensors" $name
        contains "$(tensor_data $name/*.safetensors | sha256sum)" "$(cat "$FORMS/sd3_fp8_scaled.sha256")"
    done
    prepare sd3 "$ROOT/tests/data/random-sd3"
    common=(--cache sd3 --mixed-precision no --init-lora "$LORAS/sd3-rank4.safetensors" --adam-epsilon 1e-4)
    train "${common[@]}" --model old --dump-step expected
    train "${common[@]}" --model old.safetensors --dump-step actual
    agrees expected actual
}

@test "a plain fp8 encoder gives the texts of its rounded weights" {
    for name in fp8 rounded; do
        prepare $name "$MODEL" --t5xxl "$FORMS/t5xxl_$name.safetensors"
        dit-cache export $name.export --cache $name
    done
    prepare exact "$MODEL"
    dit-cache export exact.export --cache exact
    [ "$(tree_hash fp8.export)" = "$(tree_hash rounded.export)" ]
    [ "$(tree_hash fp8.export)" != "$(tree_hash exact.export)" ]
}

@test "a file that is no model to train is refused as what it is" {
    printf 'PK\3\4archive/data.pkl' >flux.ckpt
    printf 'GGUF\3\0\0\0........' >flux-Q4_0.gguf
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:0\n' >pointer.safetensors
    head -c 900000 "$FORMS/flux1-schnell.safetensors" >half.safetensors
    with_tensors nf4.safetensors img_in.weight img_in.weight.quant_state.bitsandbytes__nf4
    with_tensors sdxl.safetensors model.diffusion_model.input_blocks.0.0.weight
    cp "$FORMS"/{ae,t5xxl_fp8,schnell-kohya}.safetensors .
    while read -r file cause; do
        refuses 1 "$cause" train --model "$file"
        contains "${stderr_lines[-1]}" "$file"
    done <<'END'
flux.ckpt a PyTorch pickle
flux-Q4_0.gguf a GGUF file
pointer.safetensors git lfs pull
half.safetensors cut short
nf4.safetensors bitsandbytes
sdxl.safetensors SDXL
ae.safetensors give it to --vae
t5xxl_fp8.safetensors give it to --t5xxl
schnell-kohya.safetensors is an adapter
END
    [ ! -e output ]
}

@test "a part that is missing, or is another part, is named with its flag" {
    bucket --cache bare
    file=(--cache bare "${CPU[@]}" --model "$FORMS/flux1-schnell.safetensors" --tokenizer "$SCHNELL")
    refuses 1 "holds no VAE; give its file or folder with --vae" dit-vae-encode "${file[@]}"
    refuses 1 "holds no CLIP-L; give its file or folder with --clip-l" dit-text-encode "${file[@]}"
    refuses 1 "is a T5; give it to --t5xxl" dit-text-encode "${file[@]}" --clip-l "$FORMS/t5xxl_fp8.safetensors" \
        --t5xxl "$SCHNELL"
    refuses 1 "is a VAE; give it to --vae" dit-text-encode "${file[@]}" --clip-l "$SCHNELL" --t5xxl "$FORMS/ae.safetensors"
    edited "$FORMS/flux1-schnell.safetensors" short.safetensors 'with_entries(.key |= sub("img_mlp.2"; "img_mlp.3"))'
    refuses 1 "ff.net.2" train --model short.safetensors
}

@test "a header past a limit is refused within 256 MiB" {
    length_bytes $((33 << 20)) >long.safetensors
    printf '{' >>long.safetensors
    truncate -s 40M long.safetensors
    { printf '{"a":[' && yes '{},' | head -c $((31 << 20)); } | put_header many.safetensors
    { printf '{"a":' && yes '[' | head -10000; } | put_header deep.safetensors
    { printf '{"a":[' && yes '{},' | head -490000 && printf '"' && head -c $((29 << 20)) /dev/zero | tr '\0' a; } |
        put_header unended.safetensors
    while read -r name cause; do
        refuses 1 "$cause" command time -q -o peak -f %M dit-lora info "$name.safetensors"
        is_sanitized || [ "$(cat peak)" -lt $((256 << 10)) ]
    done <<'END'
long above the limit of 32
many over the limit of 160 MiB
deep nested too deep
unended header is not valid
END
}
