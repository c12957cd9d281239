#!/usr/bin/env python3
"""Runs pgbench's scripts on real servers, on the simulated primary and on the model, and prints a CSV row a cell.

A cell is WORKLOAD,RTT_MS,SCALE,CLIENTS. The figures are commits a second.
"""
import argparse
import json
import math
import random
import subprocess
import sys
from typing import Any, NamedTuple

COMMON = ["--synchronous-commit", "on", "--fsync", "2ms", "--warmup", "3s"]


class Cell(NamedTuple):
    workload: str
    rtt_ms: int
    scale: int
    clients: int


def parse_cell(text: str) -> Cell:
    workload, rtt_ms, scale, clients = text.split(",")
    return Cell(workload, int(rtt_ms), int(scale), int(clients))


def draw_cells(seed: int, count: int) -> list[Cell]:
    """Each number is even on a logarithmic scale. Two in three are tpcb-like, which has the contended rows."""
    source = random.Random(seed)

    def between(least: int, most: int) -> int:
        return round(math.exp(source.uniform(math.log(least), math.log(most))))

    workloads = ["tpcb-like", "tpcb-like", "simple-update"]
    return [Cell(workloads[index % 3], between(2, 200), between(1, 100), between(1, 128)) for index in range(count)]


def run(walsim: str, cell: Cell, seconds: int, nodes: list[str]) -> dict[str, Any]:
    own = f"--workload {cell.workload} --rtt {cell.rtt_ms}ms --scale {cell.scale} --clients {cell.clients}"
    command = [walsim, "run", "--format", "json", "--duration", f"{seconds}s", *COMMON, *own.split(), *nodes]
    finished = subprocess.run(command, timeout=600, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        sys.exit(finished.stderr)
    return json.loads(finished.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("walsim", help="an optimised build")
    parser.add_argument("postgres", help="the bin directory of PostgreSQL, with pgbench")
    parser.add_argument("cells", nargs="*", type=parse_cell)
    parser.add_argument("--draw", nargs=2, type=int, metavar=("SEED", "COUNT"), help="add random cells")
    parser.add_argument("--seconds", type=int, default=10, help="the measured time of each run")
    options = parser.parse_args()
    cells = options.cells + (draw_cells(*options.draw) if options.draw else [])
    if not cells:
        parser.error("give cells, or --draw")
    kinds = [["--link", "tun", "--postgres", options.postgres], ["--link", "tun"], ["--link", "model"]]
    print("workload,rtt_ms,scale,clients,real,simulated,model,real_limit,model_limit,warnings")
    for cell in cells:
        real, simulated, model = (run(options.walsim, cell, options.seconds, nodes) for nodes in kinds)
        rates = [f"{result['commits_per_second']:.1f}" for result in (real, simulated, model)]
        warnings = " ".join(sorted({kind for result in (real, simulated, model) for kind in result["warning_kinds"]}))
        print(*cell, *rates, real["limit"], model["limit"], warnings, sep=",", flush=True)


main()
