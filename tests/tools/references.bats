#!/usr/bin/env bats
# Pairs for editing, from dit-bucket to the cache. tests/tools/editing.bats trains on them.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load bucket

PATH=$DIT_BIN:$PATH
DATA=$ROOT/tests/data
REFERENCES=$DATA/references
SMALL=(--resolution 32 --bucket-reso-steps 16 --minimum-image-size 16)

# put FILE PATH...
put() {
    local path
    for path in "${@:2}"; do install -D -m 644 "$1" "$path"; done
}

# blank_png WIDTH HEIGHT [clear]: a black one, or a transparent one.
blank_png() {
    perl -MCompress::Zlib -e 'sub chunk { pack("N", length($_[0]) - 4) . $_[0] . pack("N", crc32($_[0])) }
        ($w, $h, $clear) = @ARGV;
        print "\x89PNG\r\n\x1a\n", chunk("IHDR" . pack("NNC5", $w, $h, 8, $clear ? 4 : 0, 0, 0, 0)),
            chunk("IDAT" . compress("\0" x ((($clear ? 2 : 1) * $w + 1) * $h))), chunk("IEND")' "$@"
}

pairs() {
    samples '[.path] + (.references // []) | join(" ")'
}

distance() {
    "$TEST_BIN/picture-distance" "$@"
}

size_of() {
    od -An -j16 -N8 -tu4 --endian=big "$1" | xargs
}

encode() {
    dit-vae-encode --model "$DATA/random-klein" --device cpu --threads 1 --quiet "$@"
}

list_id() {
    dit-cache stat --json --quiet | jq -r .sample_list
}

@test "references pair by stem in the folders' order, and what is unpaired is named on both sides" {
    put photos/wide.png one/square.png one/TALL.PNG one/spare.png two/square.png
    put photos/tall.jpg two/tall.txt
    bucket photos --reference-dir two --reference-dir one
    [ "$(pairs)" = "photos/square.jpg two/square.png one/square.png|photos/tall.jpg one/TALL.PNG|photos/wide.png" ]
    contains "$stderr" "1 image without a reference will train on the caption alone: photos/wide.png"
    contains "$stderr" "will have a later one in its place: photos/tall.jpg"
    contains "$stderr" "1 reference without an image will not be used: one/spare.png"
    [ "$(dit-cache ls --json | jq -r '.references[0] // empty' | xargs)" = "$(pwd -P)/two/square.png $(pwd -P)/one/TALL.PNG" ]
}

@test "an image that lacks only its last reference keeps the others in their places" {
    put photos/wide.png one/{wide,tall,square}.png two/{wide,square}.png
    bucket photos --reference-dir one --reference-dir two
    contains "$stderr" "in every --reference-dir will train with fewer: photos/tall.jpg"
    [[ $stderr != *"in its place"* ]]
}

@test "subfolders and several sources find their own references, and take no other's" {
    put photos/wide.png a/1.png a/cats/1.png a/dogs/1.png b/1.png refs/1.png refs/cats/1.png refs/b/1.png
    bucket a b --reference-dir refs --instance-prompt x
    [ "$(pairs)" = "a/1.png refs/1.png|a/cats/1.png refs/cats/1.png|a/dogs/1.png|b/1.png refs/b/1.png" ]
    bucket a/cats/1.png --reference-dir refs --instance-prompt x
    [ "$(pairs)" = "a/cats/1.png refs/cats/1.png" ]
}

@test "a folder of references among the images, or around them, gives no samples" {
    put photos/wide.png photos/refs/wide.png
    bucket photos --reference-dir photos/refs
    expected=$(pairs)
    [ "$expected" = "photos/square.jpg|photos/tall.jpg|photos/wide.png photos/refs/wide.png" ]
    bucket photos/* --reference-dir photos/refs
    [ "$(pairs)" = "$expected" ]
    bucket - --reference-dir photos/refs < <(find photos -type f)
    [ "$(pairs)" = "$expected" ]
    mv photos/refs/wide.png .
    bucket photos --reference-dir .
    [ "$(pairs)" = "photos/square.jpg|photos/tall.jpg|photos/wide.png ./wide.png" ]
}

@test "an ambiguous or broken reference leaves its image out, and a useless folder is refused" {
    put photos/wide.png refs/wide.png refs/wide.jpg refs/tall.png
    head -c 300 photos/square.jpg >refs/square.jpg
    bucket photos --reference-dir refs
    left_out photos/wide.png "refs/wide.jpg or refs/wide.png, which have one stem"
    left_out photos/square.jpg "its reference refs/square.jpg"
    cp photos/square.jpg photos/wide.jpg
    bucket photos --reference-dir refs
    [ "$(pairs)" = "photos/tall.jpg refs/tall.png|photos/wide.jpg refs/wide.jpg|photos/wide.png refs/wide.png" ]
    before=$(list_id)
    put photos/wide.png others/other.png
    refuses 1 "--strict" dit-bucket photos --reference-dir refs --strict
    refuses 1 "typo is not a folder" dit-bucket photos --reference-dir typo
    refuses 1 "no reference for any image, though it has others/other.png" dit-bucket photos --reference-dir others
    refuses 1 "a folder of their own" dit-bucket photos --reference-dir photos
    refuses 2 "at most 8 references" dit-bucket photos --reference-dir=refs{,,,,,,,,}
    [ "$(list_id)" = "$before" ]
}

@test "a reference of the image's shape takes each crop and flip, whatever its size" {
    put "$REFERENCES/half.png" set/a.png same/a.png
    put "$REFERENCES/large.png" double/a.png
    square=(set "${SMALL[@]}" --enable-bucket=false --random-flip --instance-prompt x)
    bucket "${square[@]}" --reference-dir same --crop-style random --preview p
    for variant in "" .{1..7}; do
        cmp p/*-32"$variant".png p/*-32"$variant".reference0.png
    done
    [ "$(md5sum p/*.reference0.png | cut -c-32 | sort -u | wc -l)" = 8 ]
    bucket "${square[@]}" --reference-dir double --crop-style corner --preview q
    [ "$(distance q/*.1.reference0.png "$REFERENCES/large-corner-mirrored.png")" = 0 ]
    [ "$(distance q/*-32.reference0.png "$REFERENCES/large-corner-mirrored.png")" != 0 ]
}

@test "an edit whose sides a model has rounded lines up with its reference, and one further off is named" {
    put "$REFERENCES/photo.png" before/{rounded,cut}.png
    mkdir after
    blank_png 1184 880 >after/rounded.png
    blank_png 1248 880 >after/cut.png
    bucket after --reference-dir before --resolution 256 --instance-prompt x --random-flip --preview p
    for picture in p/rounded*-256{,.1}.png; do
        [ "$(size_of "${picture%png}reference0.png")" = "$(size_of "$picture")" ]
    done
    grep -q "1 image will not line up .*: after/cut.png" <<<"$stderr"
}

@test "references that are enlarged or transparent, or shared with a held-out pair, are named" {
    put photos/wide.png set/a.png
    put photos/square.jpg set/b.jpg
    mkdir refs
    blank_png 16 24 >refs/a.png
    blank_png 64 96 clear >refs/b.png
    bucket set "${SMALL[@]}" --instance-prompt x --reference-dir refs --validation-split 1
    contains "$stderr" "enlarged to over twice its size: set/a.png"
    contains "$stderr" "transparency blended over white: set/b.jpg"
    [[ $stderr != *"other pairs train on"* ]]
    cp refs/{a,b}.png
    bucket set "${SMALL[@]}" --instance-prompt x --reference-dir refs --validation-split 1
    contains "$stderr" "1 image held out will be tried on references that other pairs train on"
}

@test "a reference of another shape stays whole and unflipped, at a size that the models take" {
    put photos/wide.png set/a.png
    put "$REFERENCES/first/wide-0.png" exact/a.png
    put "$REFERENCES/odd.png" odd/a.png
    put "$DATA/images/tall/tall-0.png" small/a.png
    put "$REFERENCES/photo.png" large/a.png
    bucket set "${SMALL[@]}" --instance-prompt x --random-flip --preview p --reference-dir={exact,odd,small,large}
    contains "$stderr" "mirrored while a reference of another shape is not"
    [ "$(distance p/*.reference0.png exact/a.png)" = 0 ]
    [ "$(distance p/*.reference1.png "$REFERENCES/odd-64x112.png")" = 0 ]
    [ "$(size_of p/*.reference2.png)" = "64 112" ]  # from 48 x 80
    [ "$(size_of p/*.reference3.png)" = "1184 880" ] # from 1600 x 1200
}

@test "a reference is encoded once for all its images, by whichever shard, and other latents keep their keys" {
    bucket photos "${SMALL[@]}"
    [ "$(encode)" = "encoded 3, reused 0" ]
    plain=$(list_id)
    put "$REFERENCES/first/wide-0.png" refs/{square,tall,wide}.png
    bucket photos "${SMALL[@]}" --reference-dir refs
    [ "$(dit-cache ls --json | jq -s 'any(.has_latent)')" = false ]
    [ "$({ encode --shard 0/2 --json && encode --shard 1/2 --json; } | jq -sc '[map(.encoded), map(.reused) | add]')" = "[1,3]" ]
    [ "$(dit-cache ls --json | jq -s 'all(.has_latent)')" = true ]
    bucket photos "${SMALL[@]}"
    [ "$(list_id)" = "$plain" ]
}

@test "moved references keep the list, a changed one is encoded again, and gc removes only the old" {
    put "$REFERENCES/first/wide-0.png" refs/wide.png
    put "$REFERENCES/second/wide-0.png" refs/tall.png
    bucket photos "${SMALL[@]}" --reference-dir refs
    first=$(list_id)
    mv refs moved
    refuses 1 "is gone; put it back" encode
    bucket photos "${SMALL[@]}" --reference-dir moved
    [ "$(list_id)" = "$first" ]
    [ "$(encode)" = "encoded 2, reused 3" ]
    put "$REFERENCES/first/wide-1.png" moved/wide.png
    bucket photos "${SMALL[@]}" --reference-dir moved
    [ "$(list_id)" != "$first" ]
    [ "$(encode)" = "encoded 1, reused 4" ]
    [ "$(dit-cache gc --json | jq .removed_records)" = 1 ]
    [ "$(dit-cache verify --json | jq .sound)" = 5 ]
}

@test "--append mixes samples with and without references, and regularisation images get none" {
    put photos/wide.png refs/wide.png class/wide.png more/a.png
    bucket photos/wide.png --reference-dir refs --reg-data-dir class --class-prompt x
    bucket more --append --instance-prompt y
    [ "$(samples '.references | length')" = "1|0|0" ]
    [ "$(dit-cache stat --json --quiet | jq .with_references)" = 1 ]
    before=$(list_id)
    refuses 2 "refs/wide.png, which --append would drop" dit-bucket photos --append
    [ "$(list_id)" = "$before" ]
    bucket photos --append --reference-dir refs
    [ "$(dit-cache stat --json --quiet | jq .with_references)" = 1 ]
}

@test "SimpleTuner's conditioning entries give references" {
    mkdir set && mv photos set
    put set/photos/wide.png set/{a,b}/wide.png
    cat >set/backends.json <<'JSON'
[{"id": "p", "instance_data_dir": "photos", "resolution": 64, "conditioning_data": ["b", "a"]},
 {"id": "a", "dataset_type": "conditioning", "conditioning_type": "reference_strict", "instance_data_dir": "a"},
 {"id": "b", "dataset_type": "conditioning", "conditioning_type": "reference_loose", "instance_data_dir": "b"}]
JSON
    bucket set/backends.json
    contains "$(pairs)" "set/photos/wide.png set/b/wide.png set/a/wide.png"
    sed -i s/reference_loose/controlnet/ set/backends.json
    refuses 2 "reference_strict or reference_loose" dit-bucket set/backends.json
}
