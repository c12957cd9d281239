#!/usr/bin/env python3
"""Usage: tests/bench report [WALSIM]

Times `walsim report --html` on 100,000 runs: 33,334 cells of three. They are copies of one measured run of 10 s,
with other settings and figures. It needs about 1 GB in TMPDIR.
"""

import itertools
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 100_000
AXES: dict[str, list[str]] = {
    "rtt": [f"{millis}ms" for millis in range(1, 101)],
    "bandwidth": [f"{mbit}Mbit" for mbit in range(10, 430, 10)],
    "max_wal_send": ["128KiB", "256KiB", "512KiB", "1MiB", "2MiB", "4MiB", "8MiB", "16MiB"],
}


def write_runs(walsim: str, path: Path) -> None:
    run = json.loads(subprocess.check_output([walsim, "run", "--bandwidth", "100Mbit", "--format", "json"]))
    noise = random.Random(1)
    with path.open("w") as file:
        for *values, repeat in itertools.islice(itertools.product(*AXES.values(), range(3)), RUNS):
            run["settings"] |= dict(zip(AXES, values), seed=str(repeat))
            run["bytes_per_second"] = noise.gauss(1e7, 1e5)
            run["sweep"] = {"command": "walsim sweep", "axes": list(AXES.items()), "repeat": repeat}
            print(json.dumps(run, separators=(",", ":")), file=file)


def main() -> None:
    walsim = sys.argv[1] if len(sys.argv) > 1 else "target/release/walsim"
    with tempfile.TemporaryDirectory() as scratch:
        runs, page = Path(scratch, "runs.jsonl"), Path(scratch, "page.html")
        write_runs(walsim, runs)
        started = time.monotonic()
        subprocess.run([walsim, "report", runs, "--html", page], stdout=subprocess.DEVNULL, check=True)
        seconds, usage = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{runs.stat().st_size / 1e6:.0f} MB of results: {seconds:.1f} s, {usage.ru_maxrss * 1024 / 1e6:.0f} MB "
              f"of memory, a page of {page.stat().st_size / 1e6:.1f} MB; the targets are 10 s and 300 MB")
        started = time.monotonic()
        browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={scratch}/profile"]
        subprocess.run([*browser, f"--screenshot={scratch}/page.png", page], capture_output=True, check=True, timeout=120)
        print(f"Chromium drew the page in {time.monotonic() - started:.1f} s")


if __name__ == "__main__":
    main()
