#!/usr/bin/env bash
# Usage: tests/bench memory
# Prints each end's peak memory for records that are larger than the chunk. Needs GNU time.
set -euo pipefail
walsim=$(realpath "${WALSIM:-target/release/walsim}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PGHOST=$work

footprint() {
    env time -f %M -o sender.kib timeout 120 sh -c 'echo $$ >sender.pid; exec "$@"' - "$walsim" sender \
        --listen "$work/.s.PGSQL.1" --records 100MiB --max-wal-send "$1" 2>/dev/null &
    sleep 0.5
    env time -f '%e %M' -o receiver.kib "$walsim" receiver port=1 --end-lsn "$2" >/dev/null 2>&1
    kill "$(<sender.pid)"
    wait
    awk '{ printf "%s s; sender %.0f MiB, receiver %.0f MiB", $1, sender / 1024, $2 / 1024 }' \
        sender="$(tail -n 1 sender.kib)" receiver.kib
}

for chunk in 128KiB 16MiB; do
    echo "$chunk chunks, 2GiB:  $(footprint $chunk 0/81000000)"
    echo "$chunk chunks, 20GiB: $(footprint $chunk 5/1000000)"
done
