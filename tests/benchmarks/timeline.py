#!/usr/bin/env python3
"""Usage: tests/bench timeline [PAIRS]

Measures how much --timeline changes throughput. Runs with and without it take turns, on a link that the send buffer
limits and on one that the CPU does. The second is short, so that its journal stays open. Needs an idle machine.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile

WALSIM = os.environ.get("WALSIM", "target/release/walsim")
PAIRS = int(sys.argv[1]) if len(sys.argv) > 1 else 6
SETUPS = [
    ("--link tun --rtt 80ms --duration 2s", PAIRS),
    ("--link loopback --warmup 100ms --duration 300ms", 7 * PAIRS),
]


def rate(flags):
    command = [WALSIM, "run", "--no-margins", "--format", "json", *flags.split()]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["bytes_per_second"]


with tempfile.TemporaryDirectory() as directory:
    for plain, pairs in SETUPS:
        recorded, changes = f"{plain} --timeline {directory}/t.json", []
        for pair in range(pairs):
            rates = {flags: rate(flags) for flags in ([plain, recorded] if pair % 2 else [recorded, plain])}
            changes.append(100 * (rates[recorded] / rates[plain] - 1))
        error = statistics.stdev(changes) / pairs**0.5
        print(f"{plain}: {statistics.mean(changes):+.2f}%, standard error {error:.2f}%, {pairs} pairs", flush=True)
