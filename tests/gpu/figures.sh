#!/usr/bin/env bash
# Reads the figures in the logs of gpu-check's steps. The GPU machine need not have jq.
#
#     tests/gpu/figures.sh finite LOG | same-loss LOG LOG | memory LOG... | speed LOG-FOLDER | fallbacks LOG-FOLDER PART...
set -uo pipefail

field() { # NAME, from the last line of the input that has it
    grep -aoE "\"$1\": [^,}]*" | tail -n 1 | cut -d ' ' -f 2
}

gib() {
    awk -v bytes="$1" 'BEGIN { if (bytes + 0) printf "%.2f GiB", bytes / 2^30; else printf "-" }'
}

# fp16 may skip its first steps, while it finds its loss scale.
finite() {
    [[ $(field loss <"$1") =~ [1-9] && ($(field grad_norm <"$1") =~ [1-9] || $(field precision <"$1") == *fp16*) ]] && return
    echo "the last step's loss or gradient is zero, or is not finite"
    return 1
}

# Streaming and recomputation change no bit, so a difference is a race or a stray write.
same_loss() {
    local first second
    first=$(field loss <"$1") second=$(field loss <"$2")
    printf '%s\n' "$first" "$second"
    [[ -n $first && $first != null && $first == "$second" ]]
}

memory() {
    local log planned measured verdict status=0
    for log; do
        ! grep -qs '^skip ' "${log%.log}.verdict" || continue
        planned=$(field device_bytes <"$log") measured=$(field peak_bytes <"$log") verdict="within the plan"
        if [[ -z $planned || -z $measured ]]; then
            verdict="NO FIGURE" status=1
        elif ((measured > planned)); then
            verdict="OVER THE PLAN by $((measured - planned)) bytes" status=1
        fi
        printf '%-24s planned %10s  peak %10s  %s\n' "$(basename "$log" .log)" "$(gib "$planned")" \
            "$(gib "$measured")" "$verdict"
    done
    return $status
}

# Of a step's log. A plan has a time too, but no peak.
measured() { # LOG
    grep -as '"seconds_per_step"' "$1" | grep -a '"peak_bytes"'
}

# Prints nothing without a time. The remark is a format for the measured time over the other.
speed_row() { # PIXELS NAME RECORD OTHER-SECONDS REMARK
    local seconds name=$2
    seconds=$(field seconds_per_step <<<"$3")
    [[ $(field checkpointing <<<"$3") != true ]] || name+=", checkpointing"
    [[ -z $seconds ]] ||
        awk -v row="$1 px" -v name="$name" -v seconds="$seconds" -v other="$4" -v remark="$5" \
            -v peak="$(gib "$(field peak_bytes <<<"$3")")" 'BEGIN {
                printf "%7s  %-32s %8.3f s a step  peak %10s", row, name, seconds, peak
                print other ? sprintf("  " remark, seconds / other, other) : "" }'
}

own_row() { # PIXELS NAME LOG
    speed_row "$1" "$2" "$(measured "$3")" "$(grep -as '"device_bytes"' "$3" | field seconds_per_step)" \
        "%.2f times the plan's modelled %.3f s"
}

speed() {
    local pixels kind
    for pixels in 512 1024; do
        own_row $pixels dit "$1/step-$pixels.log"
        for kind in eager compiled; do
            speed_row $pixels "PyTorch $kind" "$(grep -as "\"resolution\": $pixels," "$1/pytorch-$kind.log")" \
                "$(measured "$1/step-$pixels.log" | field seconds_per_step)" "dit is %.2f times as fast"
        done
    done
    for kind in 1024-{int8,fp8,deterministic,streamed} klein z-image krea2 lokr; do
        own_row 1024 "dit, ${kind#1024-}" "$1/step-$kind.log"
    done
    grep -as '^bucket ' "$1/job.log" | sort | sed 's/^/the job, /'
}

# Counts them by part and cause: those that differ only in their numbers or types are one line.
fallbacks() {
    local part found=''
    for part in "${@:2}"; do
        [[ -s $1/$part.fallbacks ]] || continue
        found=1
        awk -v part="$part" '{ kind = $0; gsub(/(bf|fp|int)?[0-9]+/, "", kind); if (!count[kind]++) first[kind] = $0 }
            END { for (kind in count) printf "%s, %d like this: %s\n", part, count[kind], first[kind] }' "$1/$part.fallbacks"
    done
    [[ -n $found ]] || echo "none was taken"
}

case ${1:-} in
finite) finite "$2" ;;
same-loss) same_loss "${@:2}" ;;
memory) memory "${@:2}" ;;
speed) speed "$2" ;;
fallbacks) fallbacks "${@:2}" ;;
*) echo "figures.sh: give finite, same-loss, memory, speed or fallbacks" >&2 && exit 2 ;;
esac
