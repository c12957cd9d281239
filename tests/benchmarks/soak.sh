#!/usr/bin/env bash
# Usage: tests/bench soak WALSIM [MINUTES]
# Streams a bursty load to a receiver that loses its connection every 512MiB, and fails if either end's
# memory grows by more than 2 MiB after the first minute.
set -euo pipefail
walsim=$1 minutes=${2:-30}
work=$(mktemp -d)
pids=()
trap 'kill "${pids[@]}" 2>/dev/null; rm -rf "$work"' EXIT

faults=$(for ((n = 1; n <= minutes * 2; n++)); do printf 'disconnect@%X/%X,' $((n / 8)) $((n % 8 << 29)); done)
"$walsim" sender --listen "$work/.s.PGSQL.5432" --wal-rate 40MiB/s@2s+4MiB/s@3s --max-wal-send 1MiB \
    --fault "${faults%,}" 2>"$work/sender.log" &
pids+=($!)
sleep 1
"$walsim" receiver "host=$work port=5432" --lab --fsync 20ms --apply-rate 30MiB/s \
    --wal-retrieve-retry-interval 1s 2>"$work/receiver.log" &
pids+=($!)

resident_kib() { awk '/^VmRSS/ { print $2 }' "/proc/$1/status"; }

for ((minute = 1; minute <= minutes; minute++)); do
    for _ in {1..60}; do sleep 1; done
    now=("$(resident_kib "${pids[0]}")" "$(resident_kib "${pids[1]}")")
    if ((minute == 1)); then first=("${now[@]}"); fi
    echo "minute $minute: sender ${now[0]} KiB, receiver ${now[1]} KiB"
    ((now[0] <= first[0] + 2048 && now[1] <= first[1] + 2048)) || { echo "memory grew" && exit 1; }
done
kill "${pids[1]}"
wait "${pids[1]}"
echo "$(grep -c 'will resume' "$work/receiver.log") reconnects"
