#!/usr/bin/env bash
# Usage: tests/bench observe WALSIM POSTGRES_BIN [SECONDS]
# Watches a primary with 100 clients and slots at the shortest interval. Prints the CPU time that a look costs
# the server, and the most memory that walsim held. Not for root, as PostgreSQL is not.
set -euo pipefail
walsim=$1 bin=$2 seconds=${3:-60}
home=$(mktemp -d)
trap '"$bin/pg_ctl" -s -D "$home/data" -m immediate stop; wait; rm -rf "$home"' EXIT
export PGHOST=127.0.0.1 PGPORT=${PGPORT:-5497} PGUSER=postgres PGDATABASE=postgres

"$bin/initdb" -N -A trust -U postgres --wal-segsize=1 -D "$home/data" >/dev/null
"$bin/pg_ctl" -s -w -D "$home/data" -l "$home/log" start \
    -o "-k $home -c max_wal_senders=100 -c max_replication_slots=100 -c fsync=off"
sql() { "$bin/psql" -XAtqc "$1"; }
sql "create role monitor login in role pg_monitor"
for number in {1..100}; do
    mkdir "$home/$number"
    sql "select pg_create_physical_replication_slot('s$number', true)" >/dev/null
    "$bin/pg_receivewal" -n --no-sync -S "s$number" -D "$home/$number" 2>/dev/null &
done
until [[ $(sql "select count(*) from pg_stat_replication where state = 'streaming'") == 100 ]]; do sleep 1; done

"$walsim" observe user=monitor --duration "${seconds}s" --interval 100ms >/dev/null 2>"$home/looks" &
watch=$!
until backend=$(sql "select pid from pg_stat_activity where usename = 'monitor'") && [[ $backend ]]; do sleep 0.1; done
while peak=$(grep -s VmHWM "/proc/$watch/status") && times=$(cat "/proc/$backend/schedstat" 2>/dev/null); do
    most=$peak nanoseconds=${times%% *}
    sleep 0.2
done
wait "$watch"
echo "walsim's memory: ${most#*:}"
echo "the server's CPU for each look: $((nanoseconds / $(wc -l <"$home/looks") / 1000)) us"
