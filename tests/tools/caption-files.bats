#!/usr/bin/env bats
# Captions and tables as people name and save them: each gives the clean result, or a message with the cause.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load bucket

CLEAN='a square|a tall one|a wide one'

@test "captions in CP1251, GBK or Shift JIS are each listed, the list stays, and --text-encoding reads them" {
    bucket photos
    before=$(tree_hash cache)
    for case in 'CP1251 медведь' 'GBK 一只熊' 'SHIFT_JIS くまの写真' 'WINDOWS-1252 café' 'UTF-16 bear'; do
        echo "${case#* }" | iconv -f UTF-8 -t "${case% *}" | tee photos/square.txt >photos/wide.txt
        printf '\xef\xbb\xbfмарка' >photos/tall.txt
        refuses 1 --text-encoding "$DIT_BIN/dit-bucket" photos --quiet
        contains "$stderr" 'photos/square.txt: it is not text in UTF-8'
        contains "$stderr" 'photos/wide.txt: it is not text in UTF-8'
        [ "$(tree_hash cache)" = "$before" ]
        bucket photos --text-encoding "${case% *}" --cache other --caption-suffix ё
        [ "$(samples .caption)" = "${case#* } ё|марка ё|${case#* } ё" ]
    done
    refuses 2 "--text-encoding 'russian' is not known" "$DIT_BIN/dit-bucket" photos --text-encoding russian
}

@test "--text-encoding misreads no file in UTF-8" {
    echo медведь | iconv -f UTF-8 -t CP1251 >photos/square.txt
    echo '{"trigger_word": "ёж"}' >run.json
    rm photos/wide.txt
    echo '{"file_name": "wide.png", "text": "кот"}' >photos/metadata.jsonl
    bucket photos --config run.json --text-encoding CP1251
    [ "$(samples .caption)" = 'ёж медведь|ёж a tall one|ёж кот' ]
    echo кот >photos/tall.txt
    refuses 1 'photos/tall.txt: it reads as UTF-8' "$DIT_BIN/dit-bucket" photos --text-encoding CP1251
}

@test "a NUL, each table in another encoding, and a name that is to be a caption are refused too" {
    printf 'a square\0' >photos/square.txt
    mkdir photos/more
    mv photos/wide.png photos/more/$'caf\xe9.png'
    rm photos/tall.txt
    printf 'file_name,text\ntall.jpg,caf\xe9\n' | tee photos/metadata.csv >photos/more/metadata.csv
    refuses 1 --text-encoding "$DIT_BIN/dit-bucket" photos --instance-prompt x
    contains "$stderr" 'photos/square.txt: it is not text in UTF-8 (line 1 has a NUL)'
    contains "$stderr" 'photos/metadata.csv: it is not text in UTF-8 (line 2)'
    refuses 1 'photos/more/metadata.csv: it is not text' "$DIT_BIN/dit-bucket" photos/more --instance-prompt x
    refuses 1 --text-encoding "$DIT_BIN/dit-bucket" photos --caption-strategy filename
    bucket photos/more --caption-strategy filename --text-encoding WINDOWS-1252
    [ "$(samples .caption)" = café ]
}

@test "neither a caption nor a title is taken for a table's header" {
    rm photos/*.txt
    while IFS='=' read -r text caption; do
        printf '%b\n' "$text" >photos/metadata.csv
        bucket photos/wide.png --instance-prompt unread
        [ "$(samples .caption)" = "$caption" ]
    done <<'END'
file_name;text\nwide.png;a bear, image, blurry=a bear, image, blurry
file_name\ttext\nwide.png\ta bear, image, text; file; caption=a bear, image, text; file; caption
file_name|text\nwide.png|file, text, image=file, text, image
Export, image, 2024\nfile_name;text\nwide.png;a bear=a bear
Image,list\n\nfile_name,text\nwide.png,a bear=a bear
END
    printf 'file_name;tags\nwide.png;a bear, image, text\n' >photos/metadata.csv
    refuses 1 "('file_name', 'tags'), none is named" "$DIT_BIN/dit-bucket" photos
}

@test "letter case and Unicode forms in names give the clean result" {
    mkdir set
    cp photos/wide.png set/IMG_1.PNG
    cp photos/wide.png set/$'cafe\xcc\x81.png'
    cp photos/wide.png set/Ёж.png
    echo one >set/img_1.txt
    echo two >set/$'caf\xc3\xa9.txt'
    echo three >set/ёж.Caption
    bucket set --instance-prompt unread
    [ "$(samples .caption)" = 'one|two|three' ]
    rm set/*.txt set/*.Caption
    while IFS='=' read -r name text; do
        printf '%b\n' "$text" >"set/$name"
        bucket set --instance-prompt unread
        [ "$(samples .caption)" = 'one|two|three' ]
        rm "set/$name"
    done <<'END'
Metadata.csv=file_name,text\nimg_1.png,one\ncaf\xc3\xa9.png,two\nёж,three
METADATA.TSV=File_Name\tText\nImg_1\tone\nCAF\xc3\x89.PNG\ttwo\nЁж.png\tthree
metadata.JSONL={"File_Name": "img_1.png", "Text": "one"}\n{"file_name": "café.png", "text": "two"}\n{"file_name": "ёж.png", "text": "three"}
END
}

@test "a caption that is exactly one image's goes to no other, and two that fit alike are named" {
    cp photos/wide.png photos/WIDE.png
    bucket photos/WIDE.png --instance-prompt none
    [ "$(samples .caption)" = none ]
    rm photos/wide.txt
    for name in wide.png wide; do
        printf 'file_name,text\n%s,small letters\n' $name >photos/metadata.csv
        bucket photos/{WIDE,wide}.png --instance-prompt none
        [ "$(samples .caption)" = 'none|small letters' ]
    done
    mv photos/tall.txt photos/Tall.txt
    echo other >photos/TALL.txt
    bucket photos
    left_out photos/tall.jpg 'may be its caption'
}

@test "a table serves images that are named by their folder or in a list below it" {
    rm photos/*.txt
    mkdir set
    mv photos set/
    printf '%s\n' file_name,text 'photos/square.jpg,a square' 'photos/tall.jpg,a tall one' 'photos/wide.png,a wide one' \
        'wide.png,of another' >set/metadata.csv
    bucket set/photos --instance-prompt unread
    [ "$(samples .caption)" = "$CLEAN" ]
    bucket - --instance-prompt unread < <(find set)
    [ "$(samples .caption)" = "$CLEAN" ]
}

@test "captions that go unread, and a [trigger] that stays, are named" {
    echo '[trigger] here' >photos/square.txt
    echo notes | tee photos/{notes,README,License}.txt
    bucket photos
    contains "$stderr" '(see --trigger-word): photos/square.jpg'
    [[ $stderr != *unread* ]]
    mv photos/tall.txt 'photos/a tall.txt'
    echo file_name,text >photos/captions.csv
    bucket photos --instance-prompt x
    contains "$stderr" 'lie unread beside images that lack one: 3, starting with photos/a tall.txt'
}

@test "a table that was asked for must be readable, even with a prompt to fall back on" {
    while IFS='=' read -r text cause; do
        printf '%b' "$text" >table.csv
        refuses 1 "$cause" "$DIT_BIN/dit-bucket" photos --metadata-file table.csv --instance-prompt x
    done <<'END'
wide.png,a bear\n=no header
file_name,text\n=no rows
file_name,label\nwide.png,a bear\n=none is named
file_name,text\nwide.png,a bear\n,at night\n=line 3: it has a caption and names no image
END
}

@test "the trigger word is a whole word in any script" {
    echo 'который час' >photos/square.txt
    echo 'это кот, серый' >photos/tall.txt
    echo '一只кот在' >photos/wide.txt
    bucket photos --trigger-word кот
    [ "$(samples .caption)" = 'кот который час|это кот, серый|一只кот在' ]
}

@test "colour codes in a caption, and a wildcard's choices that are never drawn, are named" {
    printf '\033[32ma square\033[0m' >photos/square.txt
    echo '{a|b|c|d|e}' >photos/tall.txt
    echo '{{a|b|c|d|e}} {a|b|c|d}' >photos/wide.txt
    bucket photos --enable-wildcard
    contains "$stderr" $'(U+FFFD) in it: photos/square.jpg\n'
    contains "$stderr" $'(raise --caption-variants): photos/tall.jpg\n'
}
