#!/usr/bin/env bash
# One part of gpu-check. Status 77 means that it is skipped, and the last line says why.
#
#     tests/gpu/part.sh PART real|simulated BUILD-FOLDER KIT LOG-FOLDER
set -euo pipefail

part=$1 mode=$2 build=$3 kit=$4 logs=$5
unset MAKELEVEL DIT_CUDA_PORTABLE DIT_SYNC
export OMP_WAIT_POLICY=passive PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin:/usr/lib/wsl/lib
DIT_CUDA_FALLBACKS=$(realpath "$logs")/$part.fallbacks
export DIT_CUDA_FALLBACKS
helpers=$build/tests
if [[ $mode == simulated ]]; then
    bin=$build/sim/bin ops=$build/sim/bin/test-ops steps=2 model=$build/zero-flux
else
    bin=$build/bin ops=$helpers/test-ops steps=6 model=${GPU_MODEL_DISK:-$build}/dit-random-flux
fi

show() { # COMMAND...
    echo "\$ $*"
    "$@"
}

skip() { # REASON
    echo "$1"
    exit 77
}

describe_machine() {
    date -u
    uname -srm
    git log -1 --format='commit %h' 2>/dev/null || true
    grep -h -m1 -e PRETTY_NAME -e 'model name' -e MemTotal /etc/os-release /proc/cpuinfo /proc/meminfo || true
    echo "$(nproc) cores"
    df -h "$build"
    echo "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}"
    ${CC:-cc} --version | sed -n 1p
    "${NVCC:-nvcc}" --version | tail -n 1 || true
    if [[ $mode == simulated ]]; then
        echo "simulated GPU: ${DIT_SIM_GPU:-h100}"
    else
        nvidia-smi --format=csv --query-gpu=name,compute_cap,driver_version,memory.total,memory.used
    fi
}

# For this machine's cards only. A newer compiler's warnings are reported, and do not cost the run.
make_here() { # TARGET...
    local settings=("BUILD=$build" STRICT= CUDA=1) cards=90 unpacked
    if [[ -d $build/kit ]]; then
        unpacked=$(realpath "$build/kit")
        settings+=("CPPFLAGS=-isystem $build/kit/include")
        settings+=("LDFLAGS=-L$build/kit/lib -Wl,--disable-new-dtags,-rpath,${unpacked@Q}/lib")
    fi
    [[ $mode == simulated ]] ||
        cards=$(grep -oE ', [0-9]+\.[0-9],' "$logs/machine.log" | tr -d ',. ' | sort -nu | xargs) || true
    show make --keep-going "-j$(nproc)" "${settings[@]}" "CUDA_CARDS=$cards" "$@"
}

build_all() {
    rm -rf "$build/kit"
    if [[ -f $kit ]]; then
        mkdir "$build/kit"
        tar -C "$build/kit" --no-same-owner -xzf "$kit"
    fi
    if [[ $mode == simulated ]]; then make_here gpu-check-programs gpu-check-sim; else make_here gpu-check-programs; fi
}

# Sets $data to a folder with images/photos/ and models/.
find_data() {
    for data in "$build/kit/data" ../shared/data; do
        [[ ! -d $data/images/photos ]] || return 0
    done
    data=$build/stand-ins
    [[ -d $data ]] || show "$helpers/make-stand-ins" "$data"
}

write_model() {
    local sparse=()
    find_data
    [[ -z ${GPU_MODEL:-} ]] || skip "GPU_MODEL names one"
    [[ $mode == real ]] || sparse=(--sparse)
    if [[ $(cat "$model/written-from" 2>/dev/null) != "$data" ]]; then
        rm -rf "$model"
        mkdir -p "$model"
        # A disk that filled up would also fail the parts that run meanwhile.
        if [[ $mode == real ]] && (($(stat -f -c '%a * %S' "$model") < 35 * 10 ** 9)); then
            echo "$model needs 35 GB; GPU_MODEL_DISK names a folder on another disk"
            exit 1
        fi
        show "$helpers/make-random-model" --lists "$data/models" --output "$model" "${sparse[@]}"
        echo "$data" >"$model/written-from"
    fi
    echo "$model has FLUX.1-dev's size, and the configs and tokenizers of $data"
}

benchmark() { # MODEL FLAG...
    local train=("$bin/dit-train" --json --device cuda --model "$1" --max-train-steps "$steps" "${@:2}")
    show "${train[@]}" --plan
    [[ $mode == real ]] || export DIT_SIM_REPORT=$logs/$part.log
    show "${train[@]}" --benchmark
    [[ $mode == simulated ]] || tests/gpu/figures.sh finite "$logs/$part.log"
}

# The same steps with PyTorch + PEFT. A rehearsal takes a tiny model, on the CPU.
baseline() { # FLAG...
    local python=${PYTHON:-python3} settings=(--device cuda --config configs/models/flux1-dev.json)
    [[ $mode == real ]] || settings=(--device cpu --config tests/data/random-schnell/transformer/config.json)
    "$python" -c 'from importlib.util import find_spec as f; exit(not (f("torch") and f("peft")))' 2>/dev/null ||
        skip "$python lacks PyTorch or PEFT; PYTHON names another"
    show "$python" -B -m tests.gpu.baseline "${settings[@]}" --steps "$steps" "$@"
}

sanitize() { # FLAG...
    [[ $mode == real ]] || skip "compute-sanitizer needs a real GPU"
    command -v compute-sanitizer >/dev/null || skip "compute-sanitizer is not on PATH"
    show compute-sanitizer --tool "$part" "$@" --error-exitcode 9 --print-limit 20 "$ops" --device cuda --quick --no-far
}

parity() { # GROUPS
    show env "PARITY_COMPARE=$helpers/parity-compare" "PARITY_CASES=$1" tests/parity/run.sh "$bin" cuda
}

# A library may decline a small or odd call. At the real size, it must take every one.
at_fault='wrong values|does not (load|start)|built without'
case $part in
step-* | profile | job | job-tiny) at_fault=. ;;&
step-* | profile | job) [[ $mode == real ]] || export DIT_SIM_ARITHMETIC=0 ;;
esac

case $part in
machine) describe_machine ;;
build) build_all ;;
demo)
    tests/demo/demo.sh "$bin" "$build/demo" cuda
    show tests/demo/check.sh "$build/demo" "$helpers/picture-distance"
    ;;
ops-quick) show "$ops" --device cuda --quick --no-far ;;
parity-sd3) parity "sd3 overflow" ;;
parity-*) parity "$(tr - _ <<<"${part#parity-}")" ;;
step-512 | step-1024) benchmark flux1-dev --resolution "${part#step-}" ;;
step-1024-int8) benchmark flux1-dev --resolution 1024 --matmul-precision int8 ;;
step-1024-fp8)
    [[ $mode == simulated ]] || grep -q ', 9\.0,' "$logs/machine.log" || skip "fp8 products need a Hopper card"
    benchmark flux1-dev --resolution 1024 --matmul-precision fp8
    ;;
step-lokr) benchmark flux1-dev --resolution 1024 --use-lokr --lokr-factor 16 ;;
step-klein) benchmark flux2-klein-4b --resolution 1024 ;;
# The rows of a usual caption, which leave the attention with a part of a tile.
step-z-image) benchmark z-image --resolution 1024 --max-sequence-length 64 ;;
step-krea2) benchmark krea2 --resolution 1024 --max-sequence-length 64 ;;
profile) DIT_CUDA_PRODUCT_TIMES=$logs/profile.products benchmark flux1-dev --resolution 1024 --profile ;;
model) write_model ;;
job)
    find_data
    [[ -n ${GPU_MODEL:-} || -f $model/written-from ]] || { echo "the part 'model' has not written $model" && exit 1; }
    tests/gpu/job.sh "$bin" "$build/job" "${GPU_MODEL:-$model}" "$data/images/photos" 1024 512
    ;;
pytorch-eager) baseline 1024 512 ;;
ops) show "$ops" --device cuda --no-far ;;
ops-portable) show env DIT_CUDA_PORTABLE=1 "$ops" --device cuda --quick --no-far ;;
memcheck) sanitize --report-api-errors no ;;
# Only the project's kernels, by their mangled names: the libraries' are slow to check.
racecheck | synccheck) sanitize --kernel-name 'regex=^_ZL?[0-9]+[a-z_]+_kernel' ;;
ops-far) show "$ops" --device cuda --far ;;
step-1024-deterministic) benchmark flux1-dev --resolution 1024 --deterministic ;;
step-1024-streamed) benchmark flux1-dev --resolution 1024 --deterministic --memory-budget 12G ;;
memory)
    compgen -G "$logs/step-*.log" >/dev/null || skip "no step has run"
    tests/gpu/figures.sh memory "$logs"/step-*.log
    ;;
same-loss)
    [[ $mode == real ]] || skip "arithmetic is off"
    tests/gpu/figures.sh same-loss "$logs"/step-1024-{deterministic,streamed}.log
    ;;
pytorch-compiled) baseline --compile 1024 512 ;;
job-tiny)
    find_data
    tests/gpu/job.sh "$bin" "$build/job-tiny" tests/data/tiny-flux "$data/images/photos" 256 16
    ;;
# The module that a card would get: its libraries load, and the real cuDNN compiles its attention.
real-libraries)
    show ldd "$build/lib/libdit-cuda.so" | tee "$logs/$part.ldd"
    ! grep 'not found' "$logs/$part.ldd" || exit
    make_here suite/cuda/cudnn
    ! grep -i '# skip' "$build/test-results/cuda/cudnn.log" || exit 77
    ;;
esac

if grep -Esm1 "$at_fault" "$DIT_CUDA_FALLBACKS" | sed 's/^/a fallback was taken: /'; then
    exit 1
fi
