#!/usr/bin/env python3
"""Draws small disasters from a seed, and plays each on the model and on real servers.

Usage: tests/bench disaster-fidelity BIN SEED COUNT [FIRST]     Each takes about a minute, and needs the tun link.

Two plays agree if they have the same verdict and the same events in the same order, at times that are within
10% or one checkpoint of each other.
"""

import json
import os
import random
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

WALSIM = os.environ.get("WALSIM", "target/release/walsim")
COMPLETION_TARGET = 0.9
SHORT_TIMERS = (
    "--wal-sender-timeout 3s --wal-receiver-timeout 3s --tcp-user-timeout 2s --wal-retrieve-retry-interval 1s"
)


@dataclass
class Disaster:
    flags: list[str]
    checkpoint_seconds: float


@dataclass
class Play:
    verdict: str
    kinds: list[str]
    times: list[float]

    def __str__(self) -> str:
        return f"{self.verdict}: " + ", ".join(f"{kind} {at:.1f}" for kind, at in zip(self.kinds, self.times))


def draw(chance: random.Random) -> Disaster:
    rate, max_wal_size = chance.choice([1, 1.5, 2]), chance.randint(8, 16)
    start, length = chance.randint(6, 10), chance.randint(10, 25)
    lacked = rate * length
    flags = (
        f"--rtt {chance.choice([5, 20, 60])}ms --bandwidth {chance.choice([40, 60, 80])}Mbit "
        f"--wal-segment-size 1MiB --wal-rate {rate}MiB/s --max-wal-size {max_wal_size} "
        f"--outage {start}s+{length}s --duration 5s {SHORT_TIMERS}"
    )
    keep_size = round(lacked * chance.uniform(0.1, 1.6))
    if chance.random() < 0.6:
        flags += f" --max-slot-wal-keep-size {keep_size}"
    else:
        flags += f" --use-slot off --wal-keep-size {keep_size}"
    if chance.random() < 0.3:
        flags += f" --pg-wal-size {max_wal_size + round(lacked * chance.uniform(0.3, 1.5))}"
    if chance.random() < 0.6:
        flags += f" --archive-rate {chance.choice([5, 10, 20])}MiB/s --restore-rate {chance.choice([5, 10, 20])}MiB/s"
        if chance.random() < 0.4:
            flags += f" --archive-outage {chance.randint(6, 18)}s+{chance.randint(5, 20)}s"
    return Disaster(flags.split(), int(max_wal_size / (1 + COMPLETION_TARGET)) / rate)


def play(*flags: str) -> Play:
    command = [WALSIM, "run", "--format", "json", "--no-margins", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 4):
        return Play(f"failed ({done.stderr.strip()})", [], [])
    result: dict[str, Any] = json.loads(done.stdout)
    events = result["events"]
    return Play(result["answer"]["verdict"], [it["kind"] for it in events], [it["at_seconds"] for it in events])


def major_version(bin_directory: str) -> str:
    banner = subprocess.run([f"{bin_directory}/postgres", "--version"], capture_output=True, text=True, check=True)
    return re.findall(r"\d+", banner.stdout)[0]


def main() -> None:
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    bin_directory, seed, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    first, version = int(sys.argv[4]) if len(sys.argv) == 5 else 0, major_version(bin_directory)
    verdicts = orders = whole = 0
    for number in range(first, first + count):
        disaster = draw(random.Random(f"{seed}/{number}"))
        model = play("--link", "model", "--pg-version", version, *disaster.flags)
        real = play("--link", "tun", "--postgres", bin_directory, *disaster.flags)
        has_verdict = model.verdict == real.verdict and bool(real.kinds)
        has_order = model.kinds == real.kinds and bool(real.kinds)
        gaps = zip(model.times, real.times)
        is_on_time = all(abs(ours - theirs) <= max(theirs / 10, disaster.checkpoint_seconds) for ours, theirs in gaps)
        agrees = has_verdict and has_order and is_on_time
        verdicts, orders, whole = verdicts + has_verdict, orders + has_order, whole + agrees
        print(f"{number} {'agrees' if agrees else 'DIFFERS'}: {' '.join(disaster.flags)}")
        print(f"  model {model}\n  real  {real}", flush=True)
    print(f"Of {count}: {verdicts} have the same verdict, {orders} the same events, and {whole} agree in all.")


if __name__ == "__main__":
    main()
