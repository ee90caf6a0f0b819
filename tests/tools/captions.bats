#!/usr/bin/env bats
# Where dit-bucket finds captions, and what it makes of them.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load bucket

CLEAN='a square|a tall one|a wide one'

@test "captions saved in other ways give the clean file's sample list" {
    printf '%s\n' "a bear’s café" 'at night' >clean
    cp clean photos/square.txt
    bucket photos
    [ "$(samples 'select(.width == .height).caption')" = $'a bear’s café\nat night' ]
    expected=$output
    { printf '\xef\xbb\xbf' && sed 's/$/\r/' clean; } >notepad
    cp notepad photos/square.txt
    bucket photos
    [ "$output" = "$expected" ]
    mv photos/square.txt photos/square.jpg.txt
    bucket photos
    [ "$output" = "$expected" ]
}

@test "an unreadable caption leaves its image out" {
    printf '{\\rtf1 a bear}' >photos/square.txt
    truncate -s 2G photos/tall.txt
    bucket photos
    left_out photos/square.jpg 'square.txt: it is rich text'
    left_out photos/tall.jpg tall.txt
}

@test "lacking captions are counted and named, and having none at all is an error" {
    : >photos/square.txt
    rm photos/tall.txt
    bucket photos
    [ "$(samples .caption)" = '||a wide one' ]
    contains "$stderr" '2 images with a missing or empty caption'
    contains "$stderr" 'photos/square.jpg, photos/tall.jpg'
    bucket photos --instance-prompt 'a bear'
    [ "$(samples .caption)" = '|a bear|a wide one' ]
    rm photos/*.txt
    refuses 1 --instance-prompt "$DIT_BIN/dit-bucket" photos
    bucket photos --instance-prompt ''
}

@test "the trigger word goes before each caption that lacks it as a word" {
    echo 'daily tasks' >photos/square.txt
    echo 'asks a (sks) bear' >photos/tall.txt
    rm photos/wide.txt
    bucket photos --trigger-word sks
    [ "$(samples .caption)" = 'sks daily tasks|asks a (sks) bear|sks' ]
}

@test ".txt comes before .caption and .json, unless an extension is asked for" {
    echo 'from kohya' | tee photos/{square,tall}.caption
    echo '{"caption": "from x-flux", "width": 192}' | tee photos/{tall,wide}.json
    rm photos/{tall,wide}.txt
    bucket photos
    [ "$(samples .caption)" = 'a square|from kohya|from x-flux' ]
    bucket photos --caption-extension .caption
    [ "$(samples .caption)" = 'from kohya|from kohya|' ]
    contains "$stderr" 'was not read (see --caption-extension): photos/wide.png'
    echo '{"caption": ' >photos/wide.json
    bucket photos
    left_out photos/wide.png 'wide.json: line 2: it is not valid JSON'
}

@test "three lines are one caption, or alternatives, or the first with a warning" {
    printf 'one\r\ntwo\r\n\r\nthree\r\n' >photos/square.txt
    bucket photos/square.jpg
    [ "$(samples '[.caption, .captions]')" = '["one\ntwo\n\nthree",null]' ]
    bucket photos/square.jpg --caption-lines each --trigger-word sks
    [ "$(samples .captions)" = '["sks one","sks two","sks three"]' ]
    bucket photos/square.jpg --caption-lines first
    [ "$(samples '[.caption, .captions]')" = '["one",null]' ]
    contains "$stderr" 'only the first is used (see --caption-lines): photos/square.jpg'
}

@test "prefix, suffix, [trigger], names, wildcards and shuffled tags" {
    echo '[trigger] beside [trigger]' >photos/square.txt
    bucket photos/{square,tall}.jpg --trigger-word 'ohwx bear' --caption-prefix 'photo,' --caption-suffix 'at night'
    [ "$(samples .caption)" = 'photo, ohwx bear beside ohwx bear at night|ohwx bear photo, a tall one at night' ]
    cp photos/square.jpg a_red_bear.v2.jpg
    bucket a_red_bear.v2.jpg --caption-strategy filename
    [ "$(samples .caption)" = 'a red bear.v2' ]
    echo 'a {red|green|blue} {{bear}}' >photos/square.txt
    bucket photos/square.jpg --enable-wildcard
    [ "$(samples '.captions | sort')" = '["a blue {bear}","a green {bear}","a red {bear}"]' ]
    echo 'sks, a, b, c, d, e, f' >photos/square.txt
    bucket photos/square.jpg --shuffle-caption --keep-tokens 1 --caption-variants 5
    [ "$(samples '[.caption, (.captions | length)]')" = '["sks, a, b, c, d, e, f",5]' ]
    [ "$(samples '.captions | map(split(", ") | [.[0]] + (.[1:] | sort) | add) | unique')" = '["sksabcdef"]' ]
}

@test "each form of table gives what the caption files give" {
    rm photos/*.txt
    while IFS='=' read -r name text; do
        printf '%b\n' "$text" >"photos/$name"
        bucket photos --strict
        [ "$(samples .caption)" = "$CLEAN" ]
        rm "photos/$name"
    done <<'EOF'
metadata.csv=file_name,text\nsquare.jpg,a square\ntall.jpg,"a tall one"\nwide.png,a wide one
metadata.csv=\xef\xbb\xbfsep=;\r\nMy photos;;\r\n;;\r\nCaption ; File_Name;n\r\na square;./square.jpg;1\r\n;;\r\na tall one ;tall;2\r\na wide one;.\\wide.png;3\r
metadata.csv=image\tprompt\rsquare.jpg\ta square\rtall.jpg\ta tall one\rwide.png\ta wide one
metadata.jsonl={"file_name": "wide.png"}\n{"file_name": "square.jpg", "text": "a square"}\r\n\n{"text": ["a tall one"], "file_name": "tall.jpg"}\n{"file_name": "wide.png", "text": " a wide one"}
metadata.jsonl=[{"file_name": "square.jpg", "prompt": "a square"},\n{"file_name": "tall.jpg", "prompt": "a tall one"},\n{"file_name": "wide.png", "prompt": "a wide one"}]
EOF
}

@test "a table keeps quotes, commas, line breaks and accents in any encoding, and reaches into folders" {
    rm photos/*.txt
    mkdir photos/more
    mv photos/wide.png photos/more/$'cafe\xcc\x81\xe2\x80\xafPM.png' # as macOS spells it
    # shellcheck disable=SC1112 # Windows-1252 has this quote
    printf '%s\n' file_name,text 'square.jpg,"a bear’s ""den"",' 'at night"' tall.jpg,one tall.jpg,two \
        'more\café PM.png,crème' gone.jpg,x >clean
    for encoding in UTF-8 UTF-16 WINDOWS-1252; do
        sed 's/$/\r/' clean | iconv -f UTF-8 -t $encoding >photos/metadata.csv
        bucket photos --text-encoding $encoding
        [ "$(samples '.captions // .caption')" = $'crème|a bear’s "den",\nat night|["one","two"]' ]
        contains "$stderr" 'not among the images: 1, starting with gone.jpg'
    done
}

@test "a caption file wins over a row unless the table is asked for, and a table as a source lists its images" {
    printf '%s\n' file_name,short,text square.jpg,brief,long >photos/metadata.csv
    bucket photos
    [ "$(samples .caption)" = "$CLEAN" ]
    contains "$stderr" 'both in a file and in a table'
    bucket photos --caption-column short
    [ "$(samples .caption)" = 'brief|a tall one|a wide one' ]
    bucket photos/metadata.csv
    [ "$(samples .caption)" = long ]
    jq -n --arg wide "$PWD/photos/wide" '{tall: {caption: "a", tags: "b, c"}, ($wide): {tags: "d"}}' >kohya.json
    bucket photos --metadata-file kohya.json
    [ "$(samples .caption)" = 'a square|a, b, c|d' ]
}

@test "a table that could be misread is refused, with the line and the cause" {
    rm photos/*.txt
    while IFS='=' read -r name text cause; do
        printf '%b\n' "$text" >"photos/$name"
        refuses 1 "$cause" "$DIT_BIN/dit-bucket" photos
        contains "$stderr" "photos/$name"
        rm "photos/$name"
    done <<'EOF'
metadata.csv=file_name,text\nsquare.jpg,a bear, at night=line 2: it has more fields than the header
metadata.csv=file_name,text\nsquare.jpg,"a bear\ntall.jpg,x=line 2: a quote is never closed
metadata.csv=file_name,text\nsquare.jpg,"a bear\ntall.jpg,x"=line 2: a quote runs on
metadata.csv=file_name,text,caption\nsquare.jpg,a,b=several are named like text or caption; give one with --caption-column
metadata.csv=square.jpg,a bear=no header
metadata.csv=PK\x03\x04=export it as CSV
metadata.jsonl={"file_name": "square.jpg", "text": "a"}\n{'file_name': 'tall.jpg'}=line 2: it is not one JSON object
metadata.jsonl={"file_name": "square.jpg", "text": 7}=its caption is not text
metadata.jsonl={"file_name": "square.jpg", "label": "a"}\n{"file_name": "tall.jpg"}=('file_name', 'label'), none is named
metadata.parquet=PAR1=Parquet is not read
EOF
    [ ! -e cache ]
}
