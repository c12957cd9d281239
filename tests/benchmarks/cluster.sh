#!/bin/sh
# Compares the time and the peak memory of a run with 16 standbys against the same run with one.
# Usage: tests/bench cluster [LINK]     LINK is model (the default) or tun. Needs GNU time.
set -eu
link=${1:-model}
walsim=${WALSIM:-target/release/walsim}
times=$(mktemp)
trap 'rm -f "$times"' EXIT

# Prints the seconds, the CPU seconds and the KiB of the largest process. Each standby has another round trip, so
# that none can share a run for its capacity.
measure() {
    count=$1
    shift
    for n in $(seq "$count"); do set -- "$@" --standby "s$n.rtt=$((79 + n))ms"; done
    /usr/bin/time -o "$times" -f '%e %U %S %M' "$walsim" run --link "$link" --format json "$@" >/dev/null 2>&1
    awk '{ print $1, $2 + $3, $4 }' "$times"
}

compare() {
    name=$1
    shift
    one=$(measure 1 "$@")
    sixteen=$(measure 16 "$@")
    echo "$one $sixteen" | awk -v name="$name" '{
        printf "%s: %.2f s and %.2f s (%.1fx); CPU %.2f s and %.2f s (%.1fx); %.0f MiB and %.0f MiB (%.1fx)\n",
            name, $1, $4, $4 / $1, $2, $5, $5 / $2, $3 / 1024, $6 / 1024, $6 / $3
    }'
}

if [ "$link" = model ]; then duration=120s bandwidth=1Gbit; else duration=5s bandwidth=100Mbit; fi
set -- --duration $duration --bandwidth $bandwidth
compare backlog "$@"
compare commits "$@" --clients 64 --fsync 2ms --synchronous-standby-names 'ANY 1 (*)'
[ "$link" != model ] || compare "WAL rate" "$@" --wal-rate 10MiB/s
