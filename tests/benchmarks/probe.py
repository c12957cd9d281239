#!/usr/bin/env python3
"""Usage: tests/bench probe WALSIM SEED [PATHS [JOBS]]

Probes random paths across `walsim link`, and runs each saved scenario in the lab. A path passes if the lab's
throughput is within 15% of the probed one. The limit is held against that of a lab run with the path's true
settings. It needs `--link tun`, and takes a minute or two for each path.
"""

import json
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TOLERANCE = 0.15
MIB = 1 << 20


@dataclass
class Case:
    link: list[str]
    disk: list[str]


def draw(rng: random.Random) -> Case:
    rtt, mbit = rng.choice([10, 20, 40, 80, 120, 160]), rng.choice([20, 50, 100, 200])
    link = f"--rtt {rtt}ms --bandwidth {mbit}Mbit --seed {rng.randrange(1 << 32)}"
    link += f" --tcp-wmem {rng.choice(['256KiB', '1MiB', '4MiB', '4MiB', '16MiB'])}"
    link += f" --tcp-rmem {rng.choice(['512KiB', '2MiB', '6MiB', '6MiB', '32MiB'])}"
    if rng.random() < 0.3:
        link += f" --jitter {rtt * rng.choice([20, 50])}us"
    if rng.random() < 0.3:
        link += f" --loss {rng.choice([0.1, 0.3, 1])}%"
    if rng.random() < 0.3:
        link += f" --queue {max(32, int(mbit * rtt / 8 * rng.choice([0.25, 0.5, 3])))}KiB"
    if rng.random() < 0.2:
        link += " --congestion bbr"
    disk = f"--fsync {rng.choice([1, 5, 20])}ms" if rng.random() < 0.25 else ""
    return Case(link.split(), disk.split())


def result_of(command: list[str]) -> dict[str, Any]:
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if finished.returncode != 0:
        sys.exit(f"{shlex.join(command)} failed:\n{finished.stderr}")
    return json.loads(finished.stdout)


def audit(walsim: str, case: Case) -> tuple[float, float, bool]:
    """Returns the scenario's errors on the kernel and on the model, and whether the limit was right."""
    program = shlex.quote(walsim)
    with tempfile.TemporaryDirectory() as home:
        scenario = str(Path(home) / "path.toml")
        server = f"{program} sender --listen 0.0.0.0:5433 --trust --records bulk"
        flags = shlex.join(["--format", "json", "--scenario", scenario, *case.disk])
        client = f'{program} probe "host=$WALSIM_SERVER port=5433 user=probe" {flags}'
        probed = result_of([walsim, "link", "--link", "tun", *case.link, "--server", server, "--client", client])
        run = [walsim, "run", "--format", "json", "--records", "bulk"]
        # Under loss a short run is itself too rough to judge by.
        duration = "90s" if probed["limit"] == "loss" else "20s"
        in_lab = result_of([*run, scenario, "--link", "tun", "--duration", duration])
    truth = result_of([*run, *case.link, *case.disk, "--wal-recycle", "--link", "model", "--duration", "60s"])
    rate = probed["bytes_per_second"]
    error = in_lab["bytes_per_second"] / rate - 1
    model_error = (probed["predicted_bytes_per_second"] or 0) / rate - 1
    is_named = probed["limit"] in (truth["limit"], truth["second_limit"])
    of_link = ["rtt", "jitter", "bandwidth", "queue", "loss", "loss_burst"]
    saved = " ".join(f"{name}={value}" for name, value in probed["scenario"].items() if name in of_link)
    print(
        f"{' '.join(case.link + case.disk)}\n  saved {saved}\n"
        f"  {rate / MIB:.2f} MiB/s; scenario {error:+.0%}, on the model {model_error:+.0%}; "
        f"limit {probed['limit']}{'' if is_named else ', NOT ' + truth['limit']}; {' '.join(probed['warning_kinds'])}",
        flush=True,
    )
    return abs(error), abs(model_error), is_named


def main() -> None:
    if not 3 <= len(sys.argv) <= 5:
        sys.exit(__doc__)
    walsim, rng = sys.argv[1], random.Random(int(sys.argv[2]))
    count = int(sys.argv[3]) if len(sys.argv) > 3 else 20
    cases = [draw(rng) for _ in range(count)]
    with ThreadPoolExecutor(int(sys.argv[4]) if len(sys.argv) > 4 else 1) as pool:
        errors, model_errors, named = zip(*pool.map(lambda case: audit(walsim, case), cases))
    for name, found in [("kernel", errors), ("model", model_errors)]:
        passed = sum(error <= TOLERANCE for error in found)
        print(f"{name}: {passed} of {count} within 15%; median {statistics.median(found):.1%}, worst {max(found):.0%}")
    print(f"limit: {sum(named)} of {count} named")
    sys.exit(max(errors) > TOLERANCE)


if __name__ == "__main__":
    main()
