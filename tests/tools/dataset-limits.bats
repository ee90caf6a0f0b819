#!/usr/bin/env bats
# Images, captions and tables past the limits in docs/reference/datasets.md are refused within 256 MiB.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load bucket

letters() {
    head -c "$1" /dev/zero | tr '\0' a
}

@test "too many pixels, and too large a file" {
    refused_lightly '60000x60000 it is over the limit of 268 megapixels' "$IMAGES/sizes/huge.png"
    cp "$IMAGES/sizes/huge.png" photos/
    truncate -s 900M photos/huge.png
    refused_lightly 'over the limit of 268 megapixels' photos/huge.png
    frame=$(LC_ALL=C grep -obUaP -m1 '\xff\xc0' photos/square.jpg | head -n1 | cut -d: -f1)
    printf '\x4e\x20\x4e\x20' | dd of=photos/square.jpg bs=1 seek=$((frame + 5)) conv=notrunc status=none
    refused_lightly '20000x20000 it is over the limit' photos/square.jpg
    truncate -s 1025M photos/wide.png
    refused_lightly 'limit' photos/wide.png
}

@test "a PNG's chunk that claims 2 GB" {
    for start in iTXtXML:com.adobe.xmp pCALa; do
        { head -c 33 photos/wide.png && printf '\x7f\0\0\0%s\0\0\0\0' $start; } >claims.png
        refused_lightly 'cut short' claims.png
    done
}

@test "a caption of 1 MiB is read, and one byte more or 1001 alternatives are not" {
    letters $((1 << 20)) >photos/square.txt
    run -0 "$DIT_BIN/dit-bucket" photos --strict
    echo >>photos/square.txt
    refused_lightly 'square.txt' photos
    contains "$stderr" limit
    seq 1000 >photos/square.txt
    run -0 "$DIT_BIN/dit-bucket" photos --strict --caption-lines each
    seq 100000 >photos/square.txt
    refused_lightly 'over the limit of 1000 captions' photos --caption-lines each
}

@test "a table that is too large, too wide or too deep" {
    truncate -s 513M large.csv
    refused_lightly limit photos --metadata-file large.csv
    truncate -s 33M large.json
    refused_lightly limit photos --metadata-file large.json
    { printf 'file_name,text\nwide.png,' && letters $((1 << 20)) && echo; } >line.csv
    truncate -s 500M line.csv
    refused_lightly 'a line over the limit of 1 MiB' photos --metadata-file line.csv
    { printf '{"wide": "' && letters $((31 << 20)) && echo '"}'; } >caption.json
    refused_lightly 'over the limit of 1 MiB' photos --metadata-file caption.json
    letters 2000000 | sed 's/a/{},/g; s/^/[/' >values.json
    refused_lightly 'over the limit of 208 MiB' photos --metadata-file values.json
    letters 100000 | tr a '[' >deep.jsonl
    refused_lightly deep photos --metadata-file deep.jsonl
}

@test "a fault at the end of a large table" {
    yes "{\"file_name\":\"a\",\"text\":[$(printf '"",%.0s' {1..999})\"\"]}" | head -n 3000 >rows.jsonl
    echo '{' >>rows.jsonl
    refused_lightly 'line 3001: it is not one JSON object' photos --metadata-file rows.jsonl
    { printf 'file_name,text\na.png,"' && yes 'a caption' | head -c 5M; } >quote.csv
    refused_lightly 'line 2: a quote is not closed within the limit of 4 MiB' photos --metadata-file quote.csv
}

@test "a dataset description that stands for too much" {
    printf '[general]\nimage_dir="photos"\nresolution=64\n' >general
    printf '[[datasets]]\nsubsets=[%s{}]' "$(yes '{},' | head -n 10000)" >subsets
    cat general subsets >many.toml
    refused_lightly 'over the limit of 10000 subsets' many.toml
    echo "class_tokens='$(letters 100000)'" | cat general - subsets >long.toml
    refused_lightly 'over the limit of 16 MiB' long.toml
}

@test "folders may be 100 deep" {
    deepest=photos$(printf '/d%.0s' {1..100})
    mkdir -p "$deepest"
    mv photos/wide.* "$deepest"
    bucket photos --strict
    contains "$stderr" 'found 3 images'
    mkdir "$deepest/d"
    refused_lightly 'over the limit of 100 folders deep' photos
}
