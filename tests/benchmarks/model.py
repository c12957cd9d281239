#!/usr/bin/env python3
"""Holds the model's leaps against runs in full, and times them. Needs an idle machine.

Usage: tests/bench model SEED [KIND...]     The seed draws the set-ups. WALSIM names the binary.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

WALSIM = os.environ.get("WALSIM", "target/release/walsim")
MINUTE, HOUR, DAY = 60, 3600, 86_400


@dataclass
class Run:
    result: dict[str, Any]
    cpu_seconds: float
    peak_megabytes: float

    def figure(self, *path: str) -> float | None:
        value: Any = self.result
        for name in path:
            value = (value or {}).get(name)
        return value

    def peak_lag(self, unit: str) -> float | None:
        lags = [standby["lag"]["apply"][unit] for standby in self.result["standbys"] if standby["lag"]]
        return max(lags, default=None)

    def played_seconds(self) -> float:
        return self.result["warmup_seconds"] + self.result["measured_seconds"] - self.result["model"]["skipped_seconds"]


def run(flags: str) -> Run:
    command = [WALSIM, "run", "--link", "model", "--no-margins", "--format", "json", *flags.split()]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        # 4 is the verdict "no".
        if os.waitstatus_to_exitcode(status) not in (0, 4):
            errors.seek(0)
            sys.exit(f"{flags[:300]}: {errors.read().decode()}")
        output.seek(0)
        return Run(json.load(output), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


class Stories:
    """One drawn set-up. Each method gives the flags of one kind of story, for a length in seconds."""

    def __init__(self, seed: str) -> None:
        self.seed, draw = seed, random.Random(seed)
        self.rtt, self.usual, self.batch = draw.randint(20, 120), draw.randint(2, 8), draw.randint(25, 60)
        self.link = f"--seed {draw.randrange(10**6)} --rtt {self.rtt}ms --fsync {draw.randint(1, 4)}ms"
        self.loss = draw.choice(["0.005%", "0.01%", "0.05%"])
        self.commit_rate = draw.randint(50, 150)

    def steps(self, length: int) -> str:
        usual, part = f"{self.usual}MiB/s", length // 12
        return f"--wal-rate {usual}@{part}s+{self.batch}MiB/s@{part}s+{usual}@{10 * part}s"

    def trace(self, length: int) -> str:
        draw = random.Random(self.seed)
        return "--wal-rate " + "+".join(f"{draw.randint(1024, 16384)}KiB/s@60s" for _ in range(length // MINUTE))

    def outages(self, length: int) -> str:
        return f"{self.steps(length)} --outage {length // 20}s+{length // 10}s/{length // 2}s+45s"

    def clients(self, length: int) -> str:
        return f"--clients 32 --synchronous-commit on --duration {length}s"

    def paced(self, length: int) -> str:
        return f"{self.clients(length)} --commit-rate {self.commit_rate} --outage {length // 4}s+{length // 20}s"

    def workload(self, length: int) -> str:
        return f"{self.clients(length)} --workload tpcb-like --scale 20"

    def cluster(self, length: int) -> str:
        own = ["near.rtt=5ms", "last.upstream=far", f"far.outage={length // 20}s+{length // 10}s"]
        standbys = " ".join(f"--standby {setting}" for setting in ["near,far,last", *own])
        return f"{standbys} {self.steps(length)} --clients 8 --synchronous-standby-names far,near"

    def backlog(self, length: int) -> str:
        return f"--duration {length}s"

    def lossy(self, length: int) -> str:
        return f"--loss {self.loss} --duration {length}s"


def error(quick: float | None, full: float | None) -> str:
    return f"{(quick or 0) / full - 1:+.1%}" if full else "-"


def compare(kind: str, story: Callable[[int], str], link: str) -> None:
    # Where chance decides, the first quarter of an hour is played anyway.
    length = {"lossy": 4 * HOUR, "workload": HOUR}.get(kind, 30 * MINUTE)
    day, quick = (run(f"{link} {story(seconds)}") for seconds in (DAY, length))
    full = run(f"{link} {story(length)} --skip-ahead off")
    figures: list[Callable[[Run], float | None]] = [
        lambda it: it.figure("bytes_per_second"),
        lambda it: it.peak_lag("max_bytes"),
        lambda it: it.peak_lag("max_ms"),
        lambda it: it.figure("standby", "catch_up_seconds"),
        lambda it: it.figure("commit_latency_ms", "p99"),
    ]
    faster = full.cpu_seconds * DAY / length / day.cpu_seconds
    errors = [error(figure(quick), figure(full)) for figure in figures]
    print_row(kind, f"{day.cpu_seconds:.2f} s", f"{day.played_seconds():.0f} s", f"{faster:.0f}x", *errors)


def print_row(kind: str, *cells: str) -> None:
    print(f"{kind:9}" + "".join(f"{cell:>11}" for cell in cells), flush=True)


def growth(stories: Stories) -> None:
    week = run(f"{stories.link} {stories.trace(DAY)} --clients 32 --synchronous-commit on --duration 168h")
    print(f"A week of the trace with clients: {week.cpu_seconds:.2f} s, {week.peak_megabytes:.0f} MB (target: 100)")

    def outages(count: int) -> float:
        listed = "/".join(f"{30 * (number + 1)}s+2s" for number in range(count))
        return run(f"{stories.link} --wal-rate 256KiB/s --outage {listed}").cpu_seconds

    def standbys(count: int) -> float:
        names = ",".join(f"s{number}" for number in range(count))
        commits = "--clients 8 --synchronous-standby-names *"
        return run(f"{stories.link} --standby {names} {commits} --wal-rate 4MiB/s --duration 100s").cpu_seconds

    print(f"3,000 outages cost {outages(3000) / outages(300):.1f} times what 300 do (linear: 10)")
    print(f"16 standbys cost {standbys(16) / standbys(2):.1f} times what 2 do (linear: 8)")


def disaster(stories: Stories) -> None:
    own = ["zone,region,far", "zone.rtt=1ms", "far.rtt=200ms"]
    standbys = " ".join(f"--standby {setting}" for setting in own)
    buffers = "--tcp-wmem 64MiB --tcp-rmem 64MiB"
    day = f"{stories.link} {standbys} {stories.steps(DAY)} {buffers} --clients 8 --synchronous-standby-names zone"
    bad = "--standby far.outage=1h+6h --archive-rate 100MiB/s --restore-rate 100MiB/s --failover worst"
    plain = run(day).cpu_seconds
    for name, limit in [("keeps its slot", ""), ("loses its slot", "--max-slot-wal-keep-size 100GB")]:
        times = run(f"{day} {bad} {limit}").cpu_seconds / plain
        print(f"A disaster that {name} costs {times:.1f} times the plain day's {plain:.2f} s (target: 3)")


def main() -> None:
    kinds = ["steps", "trace", "outages", "clients", "paced", "workload", "cluster", "backlog", "lossy"]
    costs = {"growth": growth, "disaster": disaster}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= {*kinds, *costs}:
        sys.exit(f"{__doc__}Kinds: {' '.join([*kinds, *costs])}")
    stories, wanted = Stories(sys.argv[1]), sys.argv[2:] or [*kinds, *costs]
    print(f"{stories.link}. The errors are those of a shorter story against its run in full.")
    print_row("", "a day", "played", "faster", "throughput", "peak bytes", "peak time", "catch-up", "p99")
    print_row("target", "", "", "48x", "1%", "2%", "2%", "2%", "10%")
    for kind in wanted:
        if kind in costs:
            costs[kind](stories)
        else:
            compare(kind, getattr(stories, kind), stories.link)


if __name__ == "__main__":
    main()
