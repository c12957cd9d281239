#!/bin/sh
# Times one sweep with --jobs auto and with --jobs 1, and compares their cells. Needs an idle machine.
# Usage: tests/bench jobs DIR [settings]     Results stay in DIR, which must be new.
set -eu
directory=${1:?usage: tests/bench jobs DIR [settings]}
shift
walsim=${WALSIM:-target/release/walsim}
[ $# -gt 0 ] || set -- --max-wal-send 128KiB..16MiB --rtt 20ms,40ms,80ms,120ms,160ms --repeat 3 --duration 3s
mkdir "$directory"

for jobs in auto 1; do
    start=$(date +%s)
    "$walsim" sweep "$@" --jobs $jobs --output "$directory/$jobs.jsonl" --format csv >"$directory/$jobs.csv"
    echo $(($(date +%s) - start)) >"$directory/$jobs.seconds"
done

awk -F, -v auto="$(cat "$directory/auto.seconds")" -v one="$(cat "$directory/1.seconds")" '
    FNR == 1 { for (i = 1; i <= NF; i++) if ($i == "bytes_per_second") rate = i; next }
    NR == FNR { alone[FNR] = $rate; next }
    {
        change = 100 * ($rate / alone[FNR] - 1); size = change < 0 ? -change : change
        cells++; total += change; if (size > worst) worst = size
        if (size <= 3) close_enough++; else printf "%s %s: %+.1f%%\n", $1, $3, change
    }
    END {
        printf "--jobs 1: %d s; --jobs auto: %d s; %.1f times faster\n", one, auto, one / auto
        printf "%d of %d cells within 3%%; mean change %+.2f%%, largest %.1f%%\n", close_enough, cells, total / cells, worst
    }' "$directory/1.csv" "$directory/auto.csv"
