#!/usr/bin/env python3
"""Seeds a real standby across `walsim link`, under load, and prints what happened as JSON.

usage: walsim link --rtt 80ms --server 'seed-a-standby.py primary BIN DIR MIB WAL_MIB_PER_SECOND' \\
                              --client 'seed-a-standby.py standby BIN DIR none|stream' --server-wait 60s

BIN holds PostgreSQL 13 or later. DIR is an empty directory that anyone may write in. The primary's cluster is filled
to MIB. The last word is pg_basebackup's -X. The field names are those of walsim's `seeding`.
"""
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

MIB = 1 << 20
WRITE_INTERVAL = 0.02
LONGEST_WAIT = 200
role, programs, home = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
as_owner: list[str] = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []
os.chdir(home)


def command(program: str, *arguments: object) -> list[str]:
    return [*as_owner, str(programs / program), *map(str, arguments)]


def run(program: str, *arguments: object) -> str:
    finished = subprocess.run(command(program, *arguments), check=True, timeout=LONGEST_WAIT, stdout=subprocess.PIPE, text=True)
    return finished.stdout.strip()


class Session:
    """A session on the primary's Unix socket, which does not cross the link."""

    def __init__(self) -> None:
        arguments = command("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-h", home, "-U", "postgres")
        self.psql = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def ask(self, query: str) -> str:
        self.psql.stdin.write(query + ";\n")
        return self.psql.stdout.readline().strip()

    def position(self) -> int:
        return int(self.ask("select pg_current_wal_insert_lsn() - '0/0'"))


def be_primary(size: int, wal_rate: float) -> None:
    data = home / "primary"
    # A backup ends by switching to a new segment, which would be much of the WAL of a small one.
    segment_mib = 16 if size >= 512 * MIB else 1
    run("initdb", "-A", "trust", "-N", "-U", "postgres", f"--wal-segsize={segment_mib}", data)
    with open(data / "pg_hba.conf", "a") as hba:
        hba.write("host replication all 10.77.0.0/16 trust\n")
    with open(data / "postgresql.conf", "a") as conf:
        conf.write(f"unix_socket_directories = '{home}'\nfsync = off\nmax_wal_size = 8GB\nshared_buffers = 16MB\n")
    # A base backup sends every file of the data directory, whatever it holds.
    present = sum(file.stat().st_size for file in data.rglob("*") if file.is_file() and "pg_wal" not in file.parts)
    with open(data / "filler", "wb") as filler:
        filler.truncate(size - present)
    server = subprocess.Popen(command("postgres", "-D", data, "-h", "*"), stderr=subprocess.DEVNULL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        wait_for_the_primary()
        session = Session()
        first, started = session.position(), time.monotonic()
        while True:
            due = first + int(wal_rate * (time.monotonic() - started)) - session.position()
            if due > 0:
                session.ask(f"select pg_logical_emit_message(true, '', repeat('x', {due}))")
            time.sleep(WRITE_INTERVAL)
    finally:
        server.send_signal(signal.SIGQUIT)


def wait_for_the_primary() -> None:
    for _ in range(LONGEST_WAIT * 10):
        if subprocess.run(command("pg_isready", "-q", "-h", home), check=False).returncode == 0:
            return
        time.sleep(0.1)
    sys.exit("the primary did not start")


def be_standby(wal_method: str) -> None:
    data, address = home / "standby", os.environ["WALSIM_SERVER"]
    wait_for_the_primary()
    session = Session()
    session.ask("select pg_create_physical_replication_slot('standby', true)")
    first, started = session.position(), time.monotonic()
    slot = ["-S", "standby"] if wal_method == "stream" else []
    run("pg_basebackup", "-h", address, "-U", "postgres", "-D", data, "-X", wal_method, *slot, "-c", "fast", "-N", "-R")
    retained, copied = session.position() - first, time.monotonic()
    arguments = command("postgres", "-D", data, "-h", "", "-k", data, "-c", "primary_slot_name=standby")
    server = subprocess.Popen(arguments, stderr=subprocess.DEVNULL)
    try:
        # A position reaches the standby, and its reply the primary, in about a round trip. So the standby has
        # caught up when it is no further behind than what a quarter of a second writes.
        level = retained / (copied - started) / 4
        query = "select coalesce(min(pg_current_wal_flush_lsn() - replay_lsn), 1e18) from pg_stat_replication"
        while float(session.ask(query)) > level:
            if time.monotonic() > copied + LONGEST_WAIT:
                sys.exit("the standby did not catch up")
            time.sleep(WRITE_INTERVAL)
        ended = time.monotonic()
    finally:
        server.send_signal(signal.SIGQUIT)
        server.wait()
    seconds = {"copy_seconds": copied - started, "catch_up_seconds": ended - copied, "total_seconds": ended - started}
    print(json.dumps(seconds | {"retained_wal_bytes": retained}))


if role == "primary":
    be_primary(int(sys.argv[4]) * MIB, float(sys.argv[5]) * MIB)
else:
    be_standby(sys.argv[4])
