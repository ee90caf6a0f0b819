#!/usr/bin/env bats
# The scripts that make test and make lint rest on.
# shellcheck disable=SC2016 # a mock expands its own arguments
# shellcheck disable=SC2030,SC2031 # run sets lines in the shell of its test

load helpers

setup() {
    unset STRICT
    cd "$BATS_TEST_TMPDIR" || return
}

# counted EXPECTED OUTPUT STATUS: the closing line for a suite that prints and exits so.
counted() {
    rm -rf results
    "$ROOT/scripts/run-suite" results name 100 sh -c "printf '$2'; exit $3" || true
    run "$ROOT/scripts/sum-suites" results 0
    [ "${lines[-1]}" = "$1" ]
    if [[ $1 == *" 0 failed"* ]]; then [ "$status" -eq 0 ]; else [ "$status" -eq 1 ]; fi
}

@test "suites are counted from TAP, a closing line or their status" {
    counted "1 passed, 0 failed, 2 skipped" 'ok 1 a\nok 2 b # skip why\nnot ok 3 # SKIP c\n' 0
    contains "$output" "b # skip why"
    counted "1 passed, 1 failed" 'ok 1 a\nnot ok 2 b\n' 0
    counted "7 passed, 2 failed, 1 skipped" '7 passed, 2 failed, 1 skipped\n' 1
    counted "1 passed, 0 failed" '' 0
    counted "0 passed, 0 failed, 1 skipped" '' 77
}

@test "a crash after passing tests, a failed build and an empty run all fail" {
    counted "1 passed, 1 failed" 'ok 1 a\n' 99
    counted "1 passed, 0 failed" 'ok 1 a\n' 0
    run -1 "$ROOT/scripts/sum-suites" results 2
    [ "${lines[-1]}" = "1 passed, 1 failed" ]
    run -1 "$ROOT/scripts/sum-suites" absent 0
}

@test "unittest's summary is counted, a suite of no tests is a skip, and one that ends before its plan fails" {
    counted "3 passed, 0 failed" 'Ran 3 tests in 1s\n\nOK\n' 0
    counted "1 passed, 3 failed, 1 skipped" 'Ran 5 tests in 1s\n\nFAILED (failures=1, errors=2, skipped=1)\n' 1
    counted "0 passed, 0 failed, 1 skipped" 'Ran 0 tests in 1s\n\nOK\n' 0
    counted "0 passed, 0 failed, 1 skipped" '1..0\n' 0
    counted "1 passed, 1 failed" '1..2\nok 1 a\n' 0
}

# strictly EXPECTED SUITE COMMAND...: the closing line under STRICT=1, in a tree that has no ../shared until a test
# makes one.
strictly() {
    mkdir -p tree/{scripts,tests}
    cp "$ROOT/scripts/run-suite" tree/scripts
    cp "$ROOT/tests/expected-skips.bash" tree/tests
    rm -rf results
    local ended=0
    STRICT=1 tree/scripts/run-suite results "$2" 100 "${@:3}" || ended=$?
    run "-$ended" "$ROOT/scripts/sum-suites" results 0
    [ "${lines[-1]}" = "$1" ]
    if [[ $1 == *" 0 failed"* ]]; then [ $ended = 0 ]; else [ $ended = 1 ]; fi
}

@test "under STRICT=1, an undeclared skip fails in bats, cmocka, unittest and every other form" {
    printf '%s "%s" { %s; }\n' @test passes true @test "shows the page" 'skip "no chromium"' >page.bats
    strictly "1 passed, 1 failed" tools/validation-page "$BATS_ROOT/bin/bats" --tap page.bats
    contains "$output" "    shows the page # skip no chromium"

    printf '#include <%s.h>\n' setjmp stdarg stddef stdint cmocka >skips.c
    echo 'static void lazy(void **state) { skip(); }
        int main(void) { struct CMUnitTest t[] = {cmocka_unit_test(lazy)}; return cmocka_run_group_tests(t, 0, 0); }' >>skips.c
    cc skips.c -lcmocka -o skips
    strictly "0 passed, 1 failed" unit/cache ./skips
    contains "$output" "    # SKIP lazy"

    # As Python 3.11 prints it.
    summary='\n\nRan 2 tests in 0.000s\n\nOK (skipped=1)\n'
    strictly "1 passed, 1 failed" parity/forms printf "test_a (t.T.test_a) ... skipped 'no PEFT'$summary"
    strictly "1 passed, 1 failed" parity/forms printf ".s$summary"
    COMFYUI='' strictly "1 passed, 0 failed, 1 skipped" parity/forms \
        printf "test_a (t.T.test_a) ... skipped 'COMFYUI names no checkout'$summary"

    strictly "1 passed, 2 failed" name echo "1 passed, 0 failed, 2 skipped"
    strictly "0 passed, 1 failed" name sh -c 'exit 77'
    strictly "0 passed, 1 failed" name echo 1..0
}

@test "a declared skip passes only in its suite, and only where its cause holds" {
    memory='ok 1 a # skip the sanitizers have memory of their own\n'
    strictly "0 passed, 0 failed, 1 skipped" asan/tools/dit-train printf "$memory"
    strictly "0 passed, 1 failed" tools/dit-train printf "$memory"
    strictly "0 passed, 1 failed, 1 skipped" asan/tools/dit-train printf "${memory}ok 2 b # skip no MPI\n"

    toolkit="ok 1 # skip the simulated GPU needs the headers of the CUDA toolkit"
    NVCC=absent strictly "0 passed, 0 failed, 1 skipped" sim/ops echo "$toolkit"
    NVCC=true strictly "0 passed, 1 failed" sim/ops echo "$toolkit"

    data="ok 1 a # skip no reference data in ../shared"
    strictly "0 passed, 0 failed, 1 skipped" tools/configs echo "$data"
    mkdir -p shared/data
    strictly "0 passed, 1 failed" tools/configs echo "$data"
}

# includes STATUS FILE HEADER
includes() {
    mkdir -p "${2%/*}"
    echo "#include $3" >"$2"
    run "-$1" "$ROOT/scripts/check-includes" "$2"
}

@test "includes may point down only" {
    includes 0 libcommon/engine/a.c '"kernels/ops.h"'
    includes 0 cache-format/a.c '<lmdb.h>'
    includes 0 tests/unit/a.c '"train/train.h"'
    includes 1 libcommon/engine/a.c '"models/flux.h"'
    contains "$output" "libcommon/engine/a.c:1: engine/ is below models/"
    includes 1 libcommon/base/a.c '"../engine/graph/graph.h"'
    includes 1 libcommon/models/a.c '"kernels/cuda/gpu.h"'
    includes 1 tools/a.c '<lmdb.h>'
    includes 1 libcommon/new/a.c '"base/error.h"'
}

@test "the folders inside engine/ and adapters/ are layers too, and most of engine/ is private" {
    includes 0 libcommon/engine/plan/a.c '"engine/graph/graph.h"'
    includes 0 libcommon/engine/a.c '"engine/run/storage.h"'
    includes 1 libcommon/engine/graph/a.c '"engine/plan/plan.h"'
    contains "$output" "engine/graph/ is below engine/plan/"
    includes 1 libcommon/engine/run/a.c '"engine/runtime.h"'

    includes 0 libcommon/train/a.c '"engine/runtime.h"'
    includes 0 libcommon/models/a.c '"engine/graph/layers.h"'
    includes 1 libcommon/train/a.c '"engine/plan/plan.h"'

    includes 0 libcommon/adapters/files/a.c '"adapters/adapter.h"'
    includes 1 libcommon/adapters/a.c '"adapters/files/read.h"'
    includes 1 libcommon/adapters/a.c '"files/read.h"'
}

# family NAME
family() {
    mkdir -p "libcommon/models/$1"
    touch "libcommon/models/$1/family.c"
}

@test "a family's headers are its own, in any new folder" {
    family nova
    family other
    includes 0 libcommon/models/nova/a.c '"models/nova/names.h"'
    includes 0 libcommon/models/nova/a.c '"models/blocks/rope.h"'
    includes 0 tests/unit/a.c '"models/nova/names.h"'
    for folder in train models models/blocks models/other; do
        includes 1 libcommon/$folder/a.c '"models/nova/names.h"'
        contains "$output" "is private to its family"
    done
}

# names STATUS FOLDER LINE...: each line, as a file in libcommon/FOLDER.
names() {
    mkdir -p "libcommon/$2"
    for line in "${@:3}"; do
        printf '%s\n' "" "$line" | tee "libcommon/$2/a.c"
        run "-$1" "$ROOT/scripts/check-names" "libcommon/$2/a.c"
    done
}

# The files from which check-names takes its words.
small_tree() {
    family flux1
    family sd3
    mkdir -p configs/models libcommon/models/encoders tools
    touch configs/models/{flux1-dev,sd35-large}.json libcommon/models/encoders/{clip,t5,builders}.c tools/dit-train.c
}

@test "code that serves every model may name no family, encoder or pooled vector" {
    small_tree
    names 1 train flux_schedule is_sd3 isSD3 CACHE_POOLED t5xxl T5Config clip_l ClipConfig CLIPText '"clip-g"' \
        '// As in FLUX.1.' '"\nflux2"' '// Stable Diffusion' schnell klein Z-Image z_image_turbo krea2 Qwen3 kontext
    for folder in engine/plan flow generate checkpoint validate report base; do
        names 1 $folder '// The CLIP tokens.'
        contains "$output" "libcommon/$folder/a.c:2: \"CLIP\""
    done
    names 0 models/blocks flux_schedule
    names 0 encode pooled
}

@test "gradient clipping and common words name no model" {
    small_tree
    names 0 train clip_method '"grad-clip-method"' CLIP_NORM CLIP_BY_VALUE ClipMethod OP_CLIP_VALUES \
        '// Clip the gradient; clipping clips.' influx spooled 't[5]' '"\t5"' '"/dev/null"' 'large image' builders
    names 1 train 'clip_method + clip_tokens'
}

@test "a new family, config or encoder is known to the check of names by its files" {
    small_tree
    names 0 flow nova_shift wan_shift Gemma
    family nova2
    touch configs/models/wan-small.json libcommon/models/encoders/gemma3.c
    names 1 flow nova_shift wan_shift Gemma
    names 0 flow want small
}

@test "base/ names no tool or flag" {
    small_tree
    names 1 base '"run dit-train"' '"lower --memory-budget"' 'f(); // under --json'
    contains "$output" '"--json": base/ knows no tool or flag'
    names 0 base 'f("a", --count);' "f('\"', --count, \"\");"
    names 0 train '"run dit-train --plan"'
}

@test "files that call each other in a cycle are named, with their symbols" {
    echo 'int b(void); int a(void) { return b(); }' >a.c
    echo 'extern int c; int b(void) { return c; }' >b.c
    echo 'int c = 1;' >c.c
    echo 'int a(void); int main(void) { return a(); }' >main.c
    cc -c ./*.c
    run -0 "$ROOT/scripts/check-call-cycles" ./*.o

    echo 'int a(void); int back(void) { return a(); }' >>c.c
    cc -c c.c
    run -1 "$ROOT/scripts/check-call-cycles" ./*.o
    contains "$output" "./c.o uses a of ./a.o"
    [ ${#lines[@]} = 4 ]
    run -1 "$ROOT/scripts/check-call-cycles" absent.o
}

# mock NAME BODY
mock() {
    mkdir -p bin
    printf '#!/bin/sh\n%s\n' "$2" >"bin/$1"
    chmod +x "bin/$1"
}

@test "only missing packages are installed, after saying so" {
    mock id 'echo 1000'
    mock sudo 'echo "sudo $*" >&2'
    mock dpkg-query 'case "$*" in *jq) exit 1 ;; *bats) echo config-files ;; *) echo installed ;; esac'
    PATH=$PWD/bin:$PATH run -0 "$ROOT/scripts/install-packages" build
    [ -z "$output" ]
    PATH=$PWD/bin:$PATH run -0 "$ROOT/scripts/install-packages" build test
    [ "${lines[0]}" = "Installing missing Debian packages with sudo: bats jq" ]
    contains "${lines[2]}" "install --yes --no-install-recommends bats jq"
}

@test "a package that the project can do without is passed over where the release lacks it" {
    mock id 'echo 0'
    mock dpkg-query 'case "$*" in *jq | *chromium | *libtomlplusplus-dev) exit 1 ;; *) echo installed ;; esac'
    mock apt-get 'touch lists; echo "$*" >>calls'
    mock apt-cache '[ -e lists ] && [ "$2" = gcc ] && echo "gcc | 4:11.2.0 | main"'
    PATH=$PWD/bin:$PATH run -0 "$ROOT/scripts/install-packages" build test
    [[ $(tail -n 1 calls) == *" --no-install-recommends jq" ]]
    rm calls
    PATH=$PWD/bin:$PATH run -0 "$ROOT/scripts/install-packages" build
    [ ! -e calls ]
}

@test "toml++ is fetched only where it has no package, and a failure says what to do" {
    mock dpkg-query 'echo installed'
    mock git 'echo "$*" >>calls; [ "$3" != fetch ]'
    mock pkg-config true
    PATH=$PWD/bin:$PATH run -0 "$ROOT/scripts/fetch-toml" toml
    [ ! -e calls ]
    mock pkg-config false
    PATH=$PWD/bin:$PATH run -1 "$ROOT/scripts/fetch-toml" toml
    contains "${lines[-1]}" "Unpack its version 3 into toml"
    mkdir -p toml/include/toml++
    touch toml/include/toml++/toml.h
    PATH=$PWD/bin:$PATH run -0 "$ROOT/scripts/fetch-toml" toml
}

# toolkit FOLDER RELEASE: an nvcc that only tells its version.
toolkit() {
    mkdir -p "$1/bin"
    printf '#!/bin/sh\necho "Cuda compilation tools, release %s, V%s.0"\n' "$2" "$2" >"$1/bin/nvcc"
    chmod +x "$1/bin/nvcc"
}

# make_value VARIABLE SETTING...
make_value() {
    env -u MAKEFLAGS -u NVCC make -s -C "$ROOT" "BUILD=$PWD/build" --eval "show: ; @echo '\$($1)'" show "${@:2}"
}

@test "make passes over a CUDA toolkit that is too old" {
    toolkit old 11.5
    toolkit new 12.0
    [ "$(PATH=$PWD/new/bin:$PATH make_value NVCC "CUDA_HOME=$PWD/old")" = "$PWD/new/bin/nvcc" ]
    [ "$(PATH=$PWD/old/bin:$PATH make_value NVCC "CUDA_HOME=$PWD/new")" = "$PWD/new/bin/nvcc" ]
}

@test "each pattern of sources to fuzz still matches a file" {
    read -ra patterns <<<"$(make_value FUZZED)"
    [ ${#patterns[@]} -gt 0 ]
    for pattern in "${patterns[@]}"; do
        echo "$pattern"
        compgen -G "$ROOT/$pattern"
    done
}

@test "a warning stops only a strict build, with each compiler" {
    for flags in ALL_CFLAGS ALL_CXXFLAGS SIM_CXXFLAGS ALL_NVCCFLAGS; do
        contains "$(make_value $flags CUDA_ARCHS=90 STRICT=1)" -Werror
        [[ $(make_value $flags CUDA_ARCHS=90 STRICT=) != *-Werror* ]]
    done
}

@test "without the CUDA toolkit, each suite that needs it is listed as skipped" {
    diff <(make_value CHOSEN_SUITES ONLY= EXCEPT= | xargs -n1 | sort) \
        <(make_value CHOSEN_SUITES ONLY= EXCEPT= NVCC= | xargs -n1 | sort)
    run -0 env -u MAKEFLAGS make -s -C "$ROOT" "BUILD=$PWD/build" "RESULTS=$PWD/results" NVCC= suite/sim/ops
    contains "$output" "0 failed   1 skipped"
}
