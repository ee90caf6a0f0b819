#!/usr/bin/env bats
# The kernels as nvcc compiles them. The build leaves what ptxas said beside each object.

load ../tools/helpers

# Prints ARCHITECTURE KERNEL BYTES for each, where the bytes are those of its stack frame and its spills.
local_memory() { # PTXAS-LOG...
    awk -F "'" '/Compiling entry function/ { kernel = $4 " " $2 }
                /bytes stack frame/ { split($0, word, " "); print kernel, word[1] + word[5] + word[9] }' "$@"
}

@test "no kernel spills a register or keeps a stack frame, on any architecture" {
    local source arch kernels
    for source in "$ROOT"/kernels/cuda/*.cu; do
        kernels=$(local_memory "${DIT_BIN%/*}/obj/module/kernels/cuda/$(basename "$source" .cu).ptxas")
        for arch in $CUDA_ARCHS; do
            (($(grep -c "^sm_$arch " <<<"$kernels") >= $(grep -c __global__ "$source")))
        done
        run -1 grep -v ' 0$' <<<"$kernels"
    done
}

@test "a kernel that spills is seen" {
    cat >"$BATS_TEST_TMPDIR/spill.cu" <<'END'
extern "C" __global__ void crowded(volatile float *x) {
    float held[64];
    _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = x[i];
    _Pragma("unroll") for (int i = 0; i < 64; i++) x[i] = held[63 - i];
}
END
    cd "$BATS_TEST_TMPDIR"
    "$NVCC" -arch=sm_80 -maxrregcount=32 -Xptxas=-v -cubin spill.cu 2>log
    [[ $(local_memory log) =~ ^sm_80\ crowded\ [1-9] ]]
}

# A fast case is nearly straight code, so its size bounds what a thread runs. An instruction takes 16 bytes.
@test "the element-wise kernels' fast cases move 16 bytes at a time, in under 5 instructions a byte" {
    local file kernel matrices name accesses size
    cd "$BATS_TEST_TMPDIR"
    for file in elementwise norm rope; do
        "$NVCC" -std=c++17 -I"$ROOT" -I"$ROOT/libcommon" -O2 -arch=sm_80 -ptx "$ROOT/kernels/cuda/$file.cu"
    done
    # The first template argument is how many packs a thread holds of each of the matrices.
    while read -r file kernel matrices; do
        name=$(grep -Eom1 "_Z[0-9]+$kernel\w+" "$file.ptx")
        accesses=$(awk -v name="$name" '/\.entry/ { inside = $0 ~ name } inside && /(ld|st)\.global/' "$file.ptx")
        contains "$accesses" st.global
        run -1 grep -Ev '\.v4\.[buf]32' <<<"$accesses"
        "$NVCC" -arch=sm_90 -cubin -Xptxas "--entry=$name" "$file.ptx" -o one.cubin
        size=$(readelf -sW one.cubin | awk -v name="$name" '$4 == "FUNC" && $NF == name { print $3 }')
        [[ $name =~ ILi([0-9]) ]]
        echo "$name: $((size / 16)) instructions for $((BASH_REMATCH[1] * matrices * 16)) bytes"
        ((size > 0 && size / 16 < 5 * BASH_REMATCH[1] * matrices * 16))
    done <<'END'
elementwise gated_add_kernelILi[1-9] 3
elementwise activation_kernelILi[1-9]ELb0 2
elementwise activation_kernelILi[1-9]ELb1 3
elementwise activation_backward_kernelILi[1-9]ELb0 3
elementwise activation_backward_kernelILi[1-9]ELb1 5
norm norm_kernelILi[1-9] 4
norm norm_backward_kernelILi[1-9] 5
rope qk_rope_kernelILi[1-9] 2
rope qk_rope_backward_kernelILi[1-9] 3
END
}

@test "a module for Turing alone gives later cards PTX that has their products" {
    # shellcheck disable=SC2016 # make expands it
    run -0 env -u MAKEFLAGS make -s -C "$ROOT" CUDA_ARCHS=75 --eval 'show: ; @echo $(cuda_targets)' show
    [ "$output" = "-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=compute_80" ]
}
