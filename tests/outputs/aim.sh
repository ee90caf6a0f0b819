#!/bin/bash
# aim.sh SEED [ONE-IN [OUTPUT]]: aims every output of every tool at every file and folder of a project. No input may
# change, even with --overwrite, and no file of another kind without it.
#
# The seed chooses how each path is spelled, and which files wait under the names that a tool writes into a folder.
# ONE-IN takes only that share of the trials, and OUTPUT only the outputs whose name holds it.
set -u

seed=$1 one_in=${2:-1} wanted=${3-}
here=$(cd "${0%/*}" && pwd)
# shellcheck source=../faults/common.bash
source "$here/../faults/common.bash"
# shellcheck source=project.bash
source "$here/project.bash"
export OMP_NUM_THREADS=1 LC_ALL=C
shopt -s extglob

# choose ITEM...: sets `chosen`.
choose() {
    shift $((RANDOM % $#))
    chosen=$1
}

# A line for each file and folder of the project, which any write changes. LMDB's table of readers is left out.
listing() {
    find . -type d -printf '%p\n' -o ! -path "*cache/lock.mdb" -printf '%y %s %T@ %p\n' | sort
}

# only_in LISTING OTHER: the paths of its lines that the other lacks.
only_in() {
    comm -23 <(echo "$1") <(echo "$2") | cut -d / -f 2-
}

# is_within PATH PLACE...
is_within() {
    local place
    for place in "${@:2}"; do
        [[ $place != . && $1 != "$place" && $1 != "$place"/* ]] || return 0
    done
    return 1
}

# use COMMAND: sets `inputs` and `words` from a command of the table.
use() {
    read -ra inputs <<<"${1%%:*}"
    read -rd '' -a words <<<"${1#*:}" || true
    rm -rf ../scratch
    mkdir ../scratch
}

# run_at PATH FLAG...: sets `status`, and `typed` for a report.
run_at() {
    local name=${1##*/} folder=. line
    [[ $1 != */* ]] || folder=${1%/*}
    line=("${words[@]/#@FOLDER/$folder}")
    line=("${line[@]/#@STEM/${name%.safetensors}}")
    line=("${line[@]/#@/$1}" "${@:2}")
    typed=${line[*]} status=0
    "${line[@]}" </dev/null >../said 2>&1 || status=$?
}

complain() {
    printf '%s, with status %d after:\n    %s\n    %s\n' "$1" "$status" "$setting$typed" "$(tail -n 1 ../said)"
    faults=$((faults + 1))
}

# judge PLACE [--overwrite]: only what lies at the place may have changed, and only if it is no input, and is of the
# output's own kind or --overwrite was given.
judge() {
    local now file changed added
    ((status <= 2)) || complain "the tool crashed"
    now=$(listing)
    [[ $now != "$original" ]] || return 0
    mapfile -t changed < <(only_in "$original" "$now")
    mapfile -t added < <(only_in "$now" "$original")
    for file in "${changed[@]}"; do
        if cmp -s "$file" "../original/$file"; then
            continue
        elif is_within "$file" "${inputs[@]}"; then
            complain "the input $file changed"
        elif ! is_within "$file" "$1" || [[ ! ${2-} && $file != @($own) ]]; then
            # Validating a run is meant to bring its page up to date.
            [[ $file == run/validation/* && ${words[*]} == dit-validate*" run "* ]] || complain "$file changed"
        fi
    done
    rm -rf -- "${added[@]}"
    ((${#changed[@]} == 0)) || (cd ../original && cp -a --parents -- "${changed[@]}" ../project)
}

# spell PATH: sets `spelled` to a name for it, and `setting` to what made that name.
spell() {
    local link=../scratch/link
    [[ $shape == folder ]] || link+=.safetensors
    setting=
    choose plain absolute dots linked-folder symbolic hard
    case $chosen in
    plain) spelled=$1 ;;
    absolute) spelled=$PWD/$1 ;;
    dots) spelled=./photos/../../project//$1 ;;
    linked-folder) spelled=../scratch/folder/$1 setting="ln -s ../project ../scratch/folder; " ;;
    symbolic) spelled=$link setting="ln -s ../project/$1 $link; " ;;
    hard) spelled=$link setting="cp -al $1 $link; " ;;
    esac
    eval "$setting"
}

is_due() {
    ((RANDOM % one_in == 0))
}

# with_each_reader VICTIM TRIAL ARGUMENT...: tries each command that reads the victim, with --overwrite; or else one
# of the others, without.
with_each_reader() {
    local command readers=0
    for command in "${commands[@]}"; do
        read -ra inputs <<<"${command%%:*}"
        is_within "$1" "${inputs[@]}" || continue
        readers=$((readers + 1))
        ! is_due || { use "$command" && "$2" "$1" --overwrite "${@:3}"; }
    done
    if ((readers == 0)) && is_due; then
        choose "${commands[@]}"
        use "$chosen"
        "$2" "$1" "" "${@:3}"
    fi
}

# aim_at VICTIM OVERWRITE
aim_at() {
    local place=$1
    spell "$1"
    # That output is a file beside the rest of its run, with an extension that the tool adds.
    if [[ $name == *--output-name ]]; then
        [[ $spelled == *.safetensors ]] || return 0
        place=$(dirname "$1")
    fi
    run_at "$spelled" ${2:+"$2"}
    trials=$((trials + 1))
    if [[ -f ../original/$1 && ($2 || $1 != @($own)) ]]; then
        ((status != 0)) || complain "aiming at $1 was not refused"
        cmp -s "$spelled" "../original/$1" || [[ $spelled != ../scratch/link* ]] || complain "the link to $1 was replaced"
    fi
    judge "$place" "$2"
}

# plant VICTIM OVERWRITE NAME: the victim waits in the output folder, under a name that the tool writes.
plant() {
    local planted=../scratch/out/$3
    choose "ln -s $PWD/$1" "cp -al $1" "cp -a $1"
    # With --overwrite, a copy is free to go.
    [[ ! $2 ]] || chosen=${chosen/cp -a /cp -al }
    setting="mkdir -p ${planted%/*}; $chosen $planted; "
    eval "$setting"
    run_at ../scratch/out ${2:+"$2"}
    trials=$((trials + 1))
    # Whatever has the name of the validator's hidden record is a damaged record, which it makes again.
    if [[ ! $2 && $1 != @($own) && $1/ != @($own) && $3 != validation/.record.json ]]; then
        ! diff -rq "../original/$1" "$planted" 2>&1 | grep -qv '^Only in ../scratch' || complain "$planted did not stay"
    fi
    judge "$1" "$2"
}

# Each command works where nothing is in its way, and `names` gets what it wrote into a folder.
try_unaimed() {
    local command path=../scratch/out
    [[ $shape == folder ]] || path+=/new.safetensors
    setting=
    : >../names
    for command in "${commands[@]}"; do
        use "$command"
        [[ $shape == folder ]] || mkdir ../scratch/out
        run_at $path
        [[ $status == 0 && -e $path ]] || complain "nothing was written"
        [[ ! -d $path ]] || find $path -mindepth 1 -printf '%P\n' >>../names
        judge nowhere
    done
    mapfile -t names < <(sort -u ../names)
}

# try_output NAME SHAPE OWN-KIND COMMAND...
try_output() {
    local name=$1 shape=$2 own=$3 commands=("${@:4}") faults=0 trials=0 victim written
    set +e
    RANDOM=$(cksum <<<"$seed $name $shape" | cut -c 1-4)
    try_unaimed
    for victim in "${FILES[@]}" "${FOLDERS[@]}"; do
        with_each_reader "$victim" aim_at
    done
    for written in "${names[@]}"; do
        for victim in "${FILES[@]}" "${FOLDERS[@]}"; do
            [[ ${victim##*/} != "${written##*/}" ]] || with_each_reader "$victim" plant "$written"
        done
        choose "${FILES[@]}"
        for victim in "$chosen" notes.{md,json}; do
            [[ $victim != notes.json || $written == *.json* ]] || continue
            with_each_reader "$victim" plant "$written"
        done
    done
    diff -r --exclude lock.mdb . ../original || faults=$((faults + 1))
    echo "$trials trials; $0 $seed $one_in '$name' repeats them"
    ((faults == 0))
}

check_output() {
    [[ $1 != *"$wanted"* ]] || check "$1, as a $2, changes no input and no file of another kind" try_output "$@"
}

print_name() {
    echo "$1"
}

# The commands and operands of a tool's usage line, and each option whose value is not plainly a number, a text or a choice.
possible_outputs() {
    "$1" --help | sed -En '/^Usage:/ { s/^Usage: \S+ |\[OPTION\]\S*//g; s/ \| /\n/g; p }' |
        sed -E 's/^([a-z]+) .*/\1/' | grep -oE '[[:alpha:]-]+'
    "$1" --help | grep -oP '^  --\S+ \S+' | grep -vE ' (N|X|I|TEXT|WORD|SIZE|WxH|EXT|[^A-Z ])+$' |
        awk '$2 !~ /^(SET\|)?NAMES?$/ || $1 ~ /name|output|file|save|log/ { print $1 }'
}

covers_the_help() {
    local tool word missing=0 covered
    covered=$(for_each_output print_name)
    for tool in "$DIT_BIN"/dit-*; do
        for word in $(possible_outputs "$tool"); do
            grep -qxFe "${tool##*/} $word" <<<"$covered" || [[ " ${NO_OUTPUTS//$'\n'/ } " == *" $word "* ]] || {
                echo "${tool##*/} $word is new: give it a row in tests/outputs/project.bash, or add it to NO_OUTPUTS"
                missing=1
            }
        done
    done
    return $missing
}

mkdir project
cd project || exit
check "the project is made" make_project
((tests_failed == 0)) || exit
list_victims
cp -a . ../original
original=$(listing)

check "the outputs here are all that the tools' --help lists" covers_the_help
for_each_output check_output
finish
