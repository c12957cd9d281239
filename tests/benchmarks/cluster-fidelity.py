#!/usr/bin/env python3
"""Runs clusters on real servers, on the simulated nodes and on the model, and prints their figures as CSV.

Without --seed it runs the layouts of docs/reference/accuracy.md, and its output is tests/measured/clusters.csv. It ends with
status 1 if a simulated or modelled figure is more than 10% from the real one. It needs an idle machine.
"""

import argparse
import csv
import json
import os
import random
import shlex
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

ALLOWED_ERROR = 0.10
# A run that was short of CPU is redone, as in a sweep.
ATTEMPTS = 3
LOAD = "--clients 8 --commit-size 4KiB --fsync 2ms --primary-fsync 1ms --bandwidth 100Mbit --duration 5s"
SITES = "--standby a,b,c --standby a.rtt=86ms --standby b.rtt=171ms --standby c.rtt=250ms"
OUTAGE = "--standby a.outage=8s+6s --wal-sender-timeout 4s --wal-receiver-timeout 4s"
LAYOUTS = {
    "ANY 1": f"{SITES} --synchronous-standby-names 'ANY 1 (a, b, c)'",
    "ANY 2": f"{SITES} --synchronous-standby-names 'ANY 2 (a, b, c)'",
    "FIRST 1": f"{SITES} --synchronous-standby-names 'FIRST 1 (c, a, b)'",
    "cascade": f"{SITES} --standby b.upstream=a --standby c.upstream=b --synchronous-standby-names a",
    "ANY 1, a lost": f"{SITES} {OUTAGE} --synchronous-standby-names 'ANY 1 (a, b, c)'",
    "FIRST 1, a lost": f"{SITES} {OUTAGE} --synchronous-standby-names 'FIRST 1 (a, b, c)'",
}


def random_layout(draw: random.Random) -> str:
    names = "abcd"[: draw.randint(2, 4)]
    flags, direct = [f"--standby {','.join(names)}"], []
    for index, name in enumerate(names):
        flags.append(f"--standby {name}.rtt={draw.randint(80, 250)}ms --standby {name}.fsync={draw.randint(1, 10)}ms")
        if index > 0 and draw.random() < 0.3:
            flags.append(f"--standby {name}.upstream={draw.choice(names[:index])}")
        else:
            direct.append(name)
    draw.shuffle(direct)
    rule = f"{draw.choice(['ANY', 'FIRST'])} {draw.randint(1, len(direct))} ({', '.join(direct)})"
    level = draw.choice(["remote_write", "on", "remote_apply"])
    return f"{' '.join(flags)} --synchronous-standby-names '{rule}' --synchronous-commit {level}"


def figures(result: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """Each figure's JSON pointer, with its value."""
    pointers = ["/commit_latency_ms/p50"]
    if result["cluster"]["commits"]["during_outage"]:
        pointers = [f"/cluster/commits/{when}_outage/latency_ms/p50" for when in ["before", "during", "after"]]
    if result["cluster"]["commits"]["longest_stall_ms"] > 1000:
        pointers.append("/cluster/commits/longest_stall_ms")
    for index, standby in enumerate(result["standbys"]):
        was_lost = f"{standby['name']}.outage" in result["settings"]
        pointers.append(f"/standbys/{index}/lag/flush/{'max_ms' if was_lost else 'mean_ms'}")
    return ((pointer, look_up(result, pointer)) for pointer in pointers)


def look_up(value: Any, pointer: str) -> float:
    for key in pointer.split("/")[1:]:
        value = value[int(key) if isinstance(value, list) else key]
    return float(value)


def run(flags: str) -> dict[str, Any]:
    command = [os.environ.get("WALSIM", "target/release/walsim"), "run", "--format", "json", *shlex.split(flags)]
    for _ in range(ATTEMPTS):
        finished = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        if finished.returncode != 0:
            sys.exit(f"{shlex.join(command)} failed:\n{finished.stderr}")
        result: dict[str, Any] = json.loads(finished.stdout)
        if not result["starved"]:
            break
    for warning in result["warnings"]:
        print(f"{shlex.join(command)}: {warning}", file=sys.stderr)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("postgres", help="a bin directory of PostgreSQL 10 or later")
    parser.add_argument("--seed", type=int, help="draw four layouts from this seed")
    arguments = parser.parse_args()
    draw = random.Random(arguments.seed)
    layouts = LAYOUTS if arguments.seed is None else {f"drawn {n}": random_layout(draw) for n in range(1, 5)}
    table, worst = csv.writer(sys.stdout, lineterminator="\n"), 0.0
    table.writerow(["layout", "figure", "real", "simulated", "model", "flags"])
    nodes = [f"--link tun --postgres {shlex.quote(arguments.postgres)}", "--link tun", "--link model"]
    for layout, own_flags in layouts.items():
        flags = f"{LOAD} {own_flags}"
        real, *others = [run(f"{flags} {kind}") for kind in nodes]
        for pointer, truth in figures(real):
            predicted = [look_up(result, pointer) for result in others]
            worst = max(worst, *(abs(figure / truth - 1) for figure in predicted))
            table.writerow([layout, pointer, *(f"{figure:.1f}" for figure in [truth, *predicted]), flags])
        sys.stdout.flush()
    print(f"The largest error is {worst:.1%}.", file=sys.stderr)
    sys.exit(worst > ALLOWED_ERROR)


if __name__ == "__main__":
    main()
