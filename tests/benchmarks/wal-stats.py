#!/usr/bin/env python3
"""Holds `walsim wal stats` against a real server's compression, and against the speed of `pg_waldump --stats`.

Usage: tests/bench wal-stats WALSIM POSTGRES_BIN [SEED]
It needs PostgreSQL 15 or later with lz4 and zstd, GNU time, and 2 GB in TMPDIR.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WALSIM, BIN = sys.argv[1], Path(sys.argv[2])
SEED = int(sys.argv[3]) if len(sys.argv) > 3 else 1
# PostgreSQL refuses to run as root.
USER = "nobody" if os.geteuid() == 0 else None

# For each workload, what fills the table and what is then counted. pgbench's has no SQL here.
WORKLOADS: dict[str, tuple[str, str]] = {
    "pgbench": ("", ""),
    "random keys": (
        "create table t as select md5(random()::text)::uuid k from generate_series(1, 400000); create index on t (k)",
        "insert into t select md5(random()::text)::uuid from generate_series(1, 10000)",
    ),
    "JSON documents": (
        ("create table t as select i, jsonb_build_object('user', 'user' || (random() * 1e5)::int, 'total', random(),"
        " 'note', repeat('order shipped ', (random() * 9)::int)) d from generate_series(1, 100000) i"),
        "update t set d = d || '{\"seen\": true}' where i % 25 = 0",
    ),
    "random numbers": (
        ("create table t as select i, array(select random() + i * 0 from generate_series(1, 100)) a"
        " from generate_series(1, 20000) i"),
        "delete from t where i % 8 = 0",
    ),
    "index build": (
        "create table t as select i, (random() * 1e9)::int8 n from generate_series(1, 400000) i",
        "create index on t (i); create index on t (n)",
    ),
    "bulk insert": (
        "create table t (i int primary key, s text)",
        "insert into t select i, md5(random()::text) from generate_series(1, 100000) i",
    ),
}


def tool(name: str, *arguments: str) -> str:
    command = [str(BIN / name), *arguments]
    return subprocess.run(command, user=USER, cwd="/", check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def sql(query: str) -> str:
    return tool("psql", "-XAtq", "-c", query)


def write(workload: str, method: str) -> tuple[str, str]:
    """Runs a workload just after a checkpoint, and returns the range of its WAL."""
    fill, work = WORKLOADS[workload]
    seed = f"select setseed({SEED % 1000 / 1000}); "
    sql(f"alter system set wal_compression = {method}")
    sql("select pg_reload_conf()")
    if workload == "pgbench":
        tool("pgbench", "-iq", "-s", "3")
    else:
        sql(f"drop table if exists t; {seed}{fill}")
    sql("vacuum")
    sql("checkpoint")
    start = sql("select pg_current_wal_insert_lsn()")
    if workload == "pgbench":
        tool("pgbench", "-n", "-t", "3000", f"--random-seed={SEED}")
    else:
        sql(f"select setseed({-(SEED % 1000) / 1000}); {work}")
    end = sql("select pg_current_wal_insert_lsn()")
    sql("checkpoint")
    return start, end


def stats_command(wal: Path, start: str, end: str) -> list[str]:
    return [WALSIM, "wal", "stats", str(wal), "--format", "json", "--from", start, "--to", end]


def waldump_command(wal: Path, start: str, end: str) -> list[str]:
    # Left to look for a segment itself, it may trip over one that the server has made in advance.
    segments = [sql(f"select pg_walfile_name('{lsn}')") for lsn in (start, end)]
    return [str(BIN / "pg_waldump"), "--stats", "-p", str(wal), "-s", start, "-e", end, *segments]


def real_bytes(wal: Path, start: str, end: str) -> int:
    return int(subprocess.check_output(waldump_command(wal, start, end), text=True).split()[-2])


def seconds(command: list[str]) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def compare_speed(wal: Path, start: str, end: str) -> None:
    ours = stats_command(wal, start, end)
    timed = subprocess.run(["time", "-f", "%M", *ours], check=True, capture_output=True, text=True)
    size, peak = json.loads(timed.stdout)["stream_bytes"] / 2**20, int(timed.stderr.split()[-1]) / 1024
    print(
        f"{size:.0f} MiB: walsim {seconds(ours):.3f} s, on one core {seconds(['taskset', '-c', '0', *ours]):.3f} s,"
        f" in {peak:.0f} MiB; pg_waldump {seconds(waldump_command(wal, start, end)):.3f} s"
    )


def measure(wal: Path) -> None:
    ranges = []
    for workload in WORKLOADS:
        ranges.append(write(workload, "off"))
        counted = json.loads(subprocess.check_output(stats_command(wal, *ranges[-1])))
        assert counted["bytes"] == real_bytes(wal, *ranges[-1])
        line = f"{workload}: images {counted['full_page_image_share']:.0%}"
        for method, estimate in counted["bytes_with_wal_compression"].items():
            real = real_bytes(wal, *write(workload, method))
            line += f"; {method} leaves {real / counted['bytes']:.0%}, error {estimate / real - 1:+.1%}"
        print(line, flush=True)
    for start, end in [ranges[0], (ranges[0][0], ranges[-1][1])]:
        compare_speed(wal, start, end)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        if USER:
            shutil.chown(home, USER)
        data = f"{home}/data"
        os.environ.update(PGHOST=home, PGUSER="postgres", PGOPTIONS="-c client_min_messages=error")
        tool("initdb", "-N", "-A", "trust", "-U", "postgres", "-D", data)
        options = f"-k {home} -c listen_addresses= -c fsync=off -c autovacuum=off -c wal_keep_size=2GB"
        tool("pg_ctl", "start", "-D", data, "-l", f"{home}/log", "-o", options)
        try:
            measure(Path(data, "pg_wal"))
        finally:
            tool("pg_ctl", "stop", "-D", data, "-m", "immediate")


main()
