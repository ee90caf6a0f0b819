#!/usr/bin/env bats
# What dit-bucket takes for a sample, what it keeps from the list, and what it leaves alone.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load bucket

PHOTOS='photos/square.jpg|photos/tall.jpg|photos/wide.png'

@test "OneTrainer's masks are never samples, the summary says so, and --mask-dir on that folder uses them" {
    cp "$IMAGES/masks/wide.png" photos/wide-masklabel.png
    cp photos/wide.png photos/wide-condlabel.png
    for sources in photos 'photos/*'; do
        # shellcheck disable=SC2086 # a pattern
        bucket $sources
        [ "$(samples .path)" = "$PHOTOS" ]
        [ "$(samples .mask)" = 'null|null|null' ]
        contains "$stderr" 'which are not samples: 2; --mask-dir photos/ uses the masks'
    done
    mkdir photos/more
    cp photos/wide.png photos/more/
    for sources in photos . 'photos/more photos/*.*'; do
        # shellcheck disable=SC2086 # a pattern
        bucket $sources --mask-dir photos
        [ "$(samples '.mask // "" | sub(".*/"; "")')" = '|||wide-masklabel.png' ]
    done
}

@test "a mask is matched in any letter case, and goes to no namesake in another folder" {
    mkdir masks photos/more
    cp "$IMAGES/masks/wide.png" masks/WIDE.PNG
    cp photos/wide.png photos/more/
    bucket photos --mask-dir masks
    [ "$(samples 'select(.mask).path')" = photos/wide.png ]
}

@test "after a validation, the folders of a run, a cache and previews are passed over" {
    common=(--cache cache --quiet)
    sizes=(--resolution 32 --bucket-reso-steps 16)
    bucket photos "${sizes[@]}" --preview crops
    "$DIT_BIN/dit-vae-encode" "${common[@]}" --model "$ROOT/tests/data/tiny-flux"
    "$DIT_BIN/dit-text-encode" "${common[@]}" --validation-prompt a
    "$DIT_BIN/dit-train" "${common[@]}" --max-train-steps 1 --output-dir 'any name'
    cp 'any name/pytorch_lora_weights.safetensors' lone.safetensors
    "$DIT_BIN/dit-validate" "${common[@]}" 'any name' lone.safetensors --validation-num-inference-steps 1
    [ -n "$(find 'any name' -name '*.png')" ]
    [ -n "$(find output -name '*.png')" ]
    echo '{"distance": 5}' >photos/run.json
    bucket . "${sizes[@]}" --minimum-image-size 16 --cache other --strict
    [ "$(samples .path)" = "${PHOTOS//photos/./photos}" ]
    contains "$stderr" "passed over ./any name: it is a run's folder"
    contains "$stderr" 'passed over ./crops: it is a folder of previews'
    bucket photos cache 'any name' "${sizes[@]}" --minimum-image-size 16 --cache other
    [ "$(samples .path)" = "$PHOTOS" ]
}

@test "a pattern gives what its folder gives, whatever else lies there" {
    cd photos
    mkdir notes __MACOSX
    echo a >notes/a.md
    bucket . --preview crops
    bucket -- *
    [ "$(samples .path)" = "${PHOTOS//photos\//}" ]
    [[ $stderr != *warning* ]]
    mkdir nas
    refuses 1 'no images in nas' "$DIT_BIN/dit-bucket" -- *

    mkdir -p ../set/{a,b}
    cp wide.png ../set/a
    cp tall.jpg ../set/b
    cd "$BATS_TEST_TMPDIR"
    echo 'My photos' >set/README.txt
    printf '%s\n' file_name,text a/wide.png,one b/tall.jpg,two >set/metadata.csv
    bucket set/* --cache set/cache
    bucket set/* --cache set/cache
    [ "$(samples .caption)" = 'one|two' ]
    refuses 1 'no images in set/README.txt' "$DIT_BIN/dit-bucket" set/a set/README.txt
}

@test "pictures in the cache's folder are samples" {
    bucket photos --cache photos
    bucket . --cache photos
    [ "$(samples .path)" = "${PHOTOS//photos/./photos}" ]
}

@test "a source that gives nothing is a failure, with or without --strict, and the list stays" {
    mkdir nas spoilt
    : >spoilt/a.png
    echo file_name,text >captions.csv
    echo '{}' >other.json
    printf '[[datasets]]\nresolution = 64\n[[datasets.subsets]]\nimage_dir = "spoilt"\n' >spoilt.toml
    bucket photos
    before=$(tree_hash cache)
    for flag in --strict --quiet --append; do
        refuses 1 'no images in nas' "$DIT_BIN/dit-bucket" photos/tall.jpg nas $flag
    done
    refuses 1 'no usable image in spoilt' "$DIT_BIN/dit-bucket" photos spoilt
    refuses 1 'no usable image in spoilt' "$DIT_BIN/dit-bucket" photos spoilt.toml
    refuses 1 'no images in the list on standard input' "$DIT_BIN/dit-bucket" photos - </dev/null
    refuses 1 --metadata-file "$DIT_BIN/dit-bucket" photos captions.csv
    refuses 2 'other.json is neither' "$DIT_BIN/dit-bucket" photos other.json
    [ "$(tree_hash cache)" = "$before" ]
    bucket photos photos/ photos/* captions.csv
    [ "$(samples .path)" = "$PHOTOS" ]
}

@test "--append takes the list's resolutions, bucket rules and trigger word unless given, and no more" {
    rules=(--resolution '32,64' --bucket-reso-steps 16 --enable-bucket=false --random-flip --trigger-word ohwx)
    bucket photos/{wide.png,square.jpg} "${rules[@]}" --cache expected
    expected=$(samples 'select(.width > .height)')
    bucket photos/square.jpg "${rules[@]}" --repeats 3 --caption-prefix before --instance-prompt prompt
    bucket photos/wide.png --append
    [ "$(samples 'select(.width > .height)')" = "$expected" ]
    contains "$stderr" '--resolution=32,64 --trigger-word=ohwx'
    rm photos/tall.txt
    bucket photos/tall.jpg --append --resolution 96 --enable-bucket --trigger-word ''
    [ "$(samples 'select(.width < .height) | [.bucket, .caption, .repeats]')" = '[[80,112],"",1]' ]

    bucket photos/square.jpg --base-size 128x64 --enable-bucket=false
    bucket photos/wide.png --append
    [ "$(samples '[.bucket, .caption]')" = '[[128,64],"a square"]|[[128,64],"a wide one"]' ]
    bucket photos/tall.jpg --append --resolution 64
    [ "$(samples .bucket)" = '[128,64]|[128,64]|[64,64]' ]
}

@test "--preview replaces its own files, and never an input or a file of another kind" {
    bucket photos --resolution 64 --preview crops
    name=$(samples 'select(.width > .height).id').png
    bucket photos --resolution 64 --preview crops --crop-style corner
    for other in photos/wide.png photos/wide.txt; do
        cp $other "crops/$name"
        before=$(tree_hash crops)
        refuses 2 --overwrite "$DIT_BIN/dit-bucket" photos --resolution 64 --preview crops
        [ "$(tree_hash crops)" = "$before" ]
    done
    bucket photos --resolution 64 --preview crops --overwrite
    run -1 cmp -s photos/wide.txt "crops/$name"

    mkdir photos/more
    cp photos/wide.png photos/more/
    ln -f photos/wide.png "crops/$name"
    before=$(tree_hash photos && tree_hash crops)
    for folder in photos photos/more crops; do
        refuses 2 'an input' "$DIT_BIN/dit-bucket" photos --resolution 64 --preview $folder --overwrite
    done
    [ "$(tree_hash photos && tree_hash crops)" = "$before" ]
}

@test "an option that these images or a description leave without effect is named" {
    printf '[[datasets]]\nresolution = 64\nshuffle_caption = true\ncaption_extension = ".txt"\n' >d.toml
    printf '[[datasets.subsets]]\nimage_dir = "photos"\n' >>d.toml
    echo '{"resolution": 128}' >run.json
    cp -r photos class
    while read -r name arguments; do
        # shellcheck disable=SC2086 # several words
        bucket $arguments
        [ "$(grep -o -e '--[a-z-]* has no effect' <<<"$stderr" | cut -d' ' -f1)" = "--$name" ]
    done <<'END'
instance-prompt photos --instance-prompt x
class-prompt photos --class-prompt x
caption-column photos --caption-column x
keep-tokens photos --keep-tokens 1
resolution photos --resolution 64 --base-size 128x64
min-bucket-reso photos --resolution 64 --min-bucket-reso 128
repeats --append --reg-data-dir class --repeats 2
crop-variants d.toml --crop-variants 2 --keep-tokens 1
resolution d.toml --config run.json
END
}

@test "--class-prompt and --num-class-images reach a description's regularisation images" {
    cp -r photos class
    rm class/*.txt
    printf '[[datasets]]\nresolution = 64\ncaption_extension = ".txt"\n[[datasets.subsets]]\nimage_dir = "photos"\n' >d.toml
    printf '[[datasets.subsets]]\nimage_dir = "class"\nis_reg = true\nclass_tokens = "described"\n' >>d.toml
    bucket d.toml --class-prompt typed --num-class-images 2
    [ "$(samples 'select(.regularization).caption')" = 'typed|typed' ]
}

@test "a broken link to a folder and a hidden image are named, and blanks in a list are no part of a name" {
    ln -s ../unmounted photos/nas
    refuses 1 'photos/nas: it is a broken link' "$DIT_BIN/dit-bucket" photos --strict
    cp photos/wide.png .hidden.png
    bucket photos .hidden.png
    contains "$stderr" '.hidden.png is passed over'
    bucket - --strict <<<$'photos/square.jpg \n  \n photos/tall.jpg\t\nphotos/wide.png'
    [ "$(samples .path)" = "$PHOTOS" ]
}

@test "an image that is appended again stays held out, unless a split is given" {
    bucket photos --validation-split 1
    held=$(samples 'select(.held_out).path')
    bucket photos --append
    [ "$(samples 'select(.held_out).path')" = "${held:-one image}" ]
    bucket photos --append --validation-split 0
    [ "$(samples .held_out)" = 'null|null|null' ]
}

@test "--append takes the resolution of a list that the first release stored" {
    cp -r "$ROOT/tests/released/5873e4e/stored/flux-cache" cache
    bucket photos/square.jpg --append
    [ "$(samples 'select(.path == "photos/square.jpg").bucket')" = '[32,32]' ]
    contains "$stderr" 'does not record its bucket rules'
}

@test "a folder of masks is searched once, however many subsets name it" {
    cp -r "$IMAGES/masks" .
    mkdir masks/results
    echo '{}' >masks/results/.record.json
    printf '[general]\nconditioning_data_dir = "masks"\ncaption_extension = ".txt"\n[[datasets]]\n' >two.toml
    printf '[[datasets.subsets]]\nimage_dir = "photos"\nresolution = %d\n' 64 128 >>two.toml
    bucket two.toml
    [ "$(samples 'select(.mask).path')" = 'photos/wide.png|photos/wide.png' ]
    [ "$(grep -c "masks/results: it is dit-validate's folder" <<<"$stderr")" = 1 ]
}
