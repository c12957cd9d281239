#!/usr/bin/env python3
"""Times walsim beside the fastest peer for each job, in turns, and prints the ratios.

Files are timed through the command and the library, as one segment and as many. A row
without a target shows how near a job is to the machine's limit. It makes its own WAL
with pgbench, and takes about five minutes. It needs a release build, an idle machine,
the tun link, iperf3, PostgreSQL 13 or later, the five compressors, and 3GiB in /dev/shm.
"""

import argparse
import csv
import filecmp
import json
import mmap
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

MIB = 1 << 20
SEGMENT = 16 * MIB
CORES = len(os.sched_getaffinity(0))
LEAST_ROUNDS, MOST_ROUNDS = 5, 15
LIBRARY = Path(__file__).resolve().with_name("library.rs")
# These are too slow for all of the WAL.
SLOW_COMPRESSORS = ("xz", "bzip2")
FEW_SEGMENTS = 10
NO_CAP = "--link tun --rtt 80ms --bandwidth unlimited --queue 512MiB"
# Cubic leaves slow start early, and would still be speeding up when it is measured.
FAST_TCP = "--tcp-wmem 512MiB --tcp-rmem 512MiB --congestion reno"
# PostgreSQL does not run as root.
NOT_ROOT = "setpriv --reuid 65534 --regid 65534 --clear-groups"

BytesPerSecond = float
Side = Callable[[], BytesPerSecond]
Word = str | Path


def output(*command: Word) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout.strip()


def pace(size: int, *commands: list[Word]) -> BytesPerSecond:
    """Runs commands side by side that take `size` bytes between them."""
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    running = [subprocess.Popen(command, **quiet) for command in commands]
    for process in running:
        if process.wait() != 0:
            raise SystemExit(f"{process.args} failed")
    return size / (time.perf_counter() - start)


def compare(
    work: str, peer: str, target: float | None, seconds: float, *sides: Side
) -> None:
    """Prints a row. A host may slow a VM at any second, so each round has both sides."""
    rounds: list[tuple[BytesPerSecond, ...]] = []
    start = time.monotonic()
    while len(rounds) < MOST_ROUNDS:
        rounds.append(tuple(side() for side in sides))
        is_late = (time.monotonic() - start) * (1 + 1 / len(rounds)) > seconds
        if is_late and len(rounds) >= LEAST_ROUNDS:
            break
    ours, theirs = (statistics.median(rates) / MIB for rates in zip(*rounds))
    ratios = [own / other for own, other in rounds]
    print(
        f"| {work} | {ours:,.0f} | {peer} | {theirs:,.0f} "
        f"| {statistics.median(ratios):.2f} "
        f"| {min(ratios):.2f} to {max(ratios):.2f} in {len(rounds)} | {target or ''} |",
        flush=True,
    )


@dataclass
class Bench:
    """The working directory is an empty one on tmpfs."""

    walsim: Path
    postgres: Path
    seed: int
    scale: int

    @cached_property
    def library(self) -> Path:
        """A program that calls the library which was built with the command."""
        built, program = self.walsim.parent, Path("library").resolve()
        words = f"--edition 2024 -O -o {program} --extern".split()
        words += [f"walsim={built / 'libwalsim.rlib'}", f"-L{built / 'deps'}"]
        output("rustc", *words, LIBRARY)
        return program

    def program(self, name: str) -> list[Word]:
        return [*(NOT_ROOT.split() if os.geteuid() == 0 else []), self.postgres / name]

    def pg(self, name: str, *arguments: Word) -> str:
        return output(*self.program(name), *arguments)

    def run(self, settings: str) -> BytesPerSecond:
        words = f"run --format csv --seed {self.seed} {settings}".split()
        (row,) = csv.DictReader(output(self.walsim, *words).splitlines())
        return float(row["bytes_per_second"])

    def iperf3(self, link: str, timing: str) -> BytesPerSecond:
        server = "iperf3 -s -1 >/dev/null"
        client = f"iperf3 -R -J {timing} -c $WALSIM_SERVER"
        ends = ["--server", server, "--client", client]
        report = json.loads(output(self.walsim, "link", *link.split(), *ends))
        return report["end"]["sum_received"]["bits_per_second"] / 8

    def check(self, directory: str, size: int) -> BytesPerSecond:
        return pace(size, [self.walsim, "wal", "check", directory])

    def loopback(self) -> None:
        def pair(settings: str) -> Side:
            timing = "--link loopback --warmup 0 --duration 1s"
            return partial(self.run, f"{timing} {settings}")

        iperf3 = partial(self.iperf3, "--link loopback", "-t 1")
        for mix in ("bulk", "oltp"):
            ours = pair(f"--records {mix}")
            compare(f"Loopback, verified, `{mix}`", "iperf3", 0.9, 16, ours, iperf3)
        sizes = pair("--max-wal-send 16MiB"), pair("--max-wal-send 128KiB")
        compare("Loopback, 16MiB chunks", "128KiB chunks", 0.9, 12, *sizes)

    def tun(self) -> None:
        link = f"{NO_CAP} {FAST_TCP}"
        ours = partial(self.run, f"{link} --warmup 2s --duration 2s")
        iperf3 = partial(self.iperf3, link, "-O 2 -t 2")
        compare("Verified WAL across `tun` at 80 ms", "iperf3", 0.9, 28, ours, iperf3)
        # Only the link is a limit here, so any difference is the pair's own cost.
        link = "--link tun --rtt 2ms --bandwidth 2Gbit --queue 16MiB --warmup 500ms"
        sizes = (
            partial(self.run, f"{link} --duration 1s --max-wal-send {size}")
            for size in ("16MiB", "128KiB")
        )
        compare("A link of 2Gbit, 16MiB chunks", "128KiB chunks", 0.98, 10, *sizes)

    def generate(self) -> None:
        for size in (SEGMENT, self.scale * 2 * SEGMENT):
            words = f"wal generate copy --volume {size}B --seed {self.seed}".split()
            head = partial(store, size, "sh", "-c", f"head -c {size} /dev/zero >copy/0")
            doors = {
                "`wal generate`": [self.walsim, *words],
                "`Generator`": [self.library, "generate", str(size), "copy/wal"],
            }
            for name, command in doors.items():
                work = f"{name} to tmpfs, {size // MIB} MiB"
                compare(work, "`head -c`", 1, 4, partial(store, size, *command), head)

    @contextmanager
    def server(self) -> Iterator[None]:
        os.environ.update(PGHOST=os.getcwd(), PGUSER="postgres", PGDATABASE="postgres")
        self.pg("initdb", "-A", "trust", "-N", "-U", "postgres", "-D", "data")
        options = "-h '' -c fsync=off -c wal_keep_size=2GB -c max_wal_size=4GB"
        options += f" -k {os.getcwd()}"
        self.pg("pg_ctl", "-w", "-D", "data", "-l", "log", "-o", options, "start")
        try:
            yield
        finally:
            self.pg("pg_ctl", "-D", "data", "-m", "immediate", "stop")

    def write_wal(self) -> tuple[list[Path], int, str]:
        """Returns the segments, how many of them the load took, and their end."""
        ask = partial(self.pg, "psql", "-XAtc")
        self.pg("pgbench", "-i", "-q", "-s", str(self.scale))
        ask("checkpoint")
        loaded = ask("select pg_walfile_name(pg_current_wal_lsn())")
        words = f"-c 4 -t {self.scale * 1250} -M prepared --random-seed {self.seed}"
        self.pg("pgbench", *words.split())
        last = ask("select pg_walfile_name(pg_switch_wal())")
        end = ask("select pg_current_wal_lsn()")
        # pg_receivewal stops only once it has seen WAL beyond its end.
        ask("create table after_the_end ()")
        Path("wal").mkdir()
        files = sorted(Path("data/pg_wal").glob("0*"))
        files = [Path(shutil.copy(it, "wal")) for it in files if it.name <= last]
        return files, sum(it.name < loaded for it in files), end

    def real_wal(self, files: list[Path], end: str) -> None:
        size = len(files) * SEGMENT

        def walsender() -> BytesPerSecond:
            empty_copy()
            # It resumes after the segments that it finds, or else starts at the end.
            Path(shutil.copy(files[0], "copy")).chmod(0o666)
            words = f"--no-sync --no-loop -D copy -E {end}".split()
            rate = pace(size - SEGMENT, self.program("pg_receivewal") + words)
            require_copy_of(files[-1])
            return rate

        pair = "--link unix --wal-dir wal --warmup 0"

        def store_pair() -> BytesPerSecond:
            empty_copy()
            rate = self.run(f"{pair} --directory copy")
            # The run may end before the last segment has its final name.
            require_copy_of(files[-2])
            return rate

        peer, discard = "a walsender and `pg_receivewal`", partial(self.run, pair)
        compare("Real WAL, verified and stored", peer, 2, 10, store_pair, walsender)
        copy = partial(store, size, "cp", *files, "copy")
        compare("Real WAL, verified and stored", "`cp`", None, 6, store_pair, copy)
        compare("Real WAL, verified and discarded", peer, 4, 8, discard, walsender)
        start = f"0/{int(files[0].name[-8:], 16) * SEGMENT:X}"
        words = f"--directory copy --start-lsn {start} --end-lsn {end}".split()
        ours = partial(store, size, self.walsim, "receiver", *words)
        compare("`walsim receiver` from a walsender", peer, 1, 6, ours, walsender)
        client = [*self.program("pg_receivewal"), "--no-sync", "--no-loop", "-Dcopy"]
        ours = partial(store, size, self.library, "serve", str(size), *client)
        compare("`TestPrimary` to `pg_receivewal`", peer, 1, 6, ours, walsender)

    def read(self, files: list[Path], path: Word, target: float) -> None:
        """`path` is what holds `files`."""
        size = len(files) * SEGMENT
        dump = [self.postgres / "pg_waldump", files[0], files[-1]]
        jobs = [
            ("`wal check`", [self.walsim, "wal", "check", path], "-q", target),
            ("`Verifier`", [self.library, "verify", *files], "-q", 1),
            ("`wal stats`", [self.walsim, "wal", "stats", path], "--stats", 1),
        ]
        for name, ours, flag, least in jobs:
            sides = partial(pace, size, ours), partial(pace, size, [*dump, flag])
            work = f"{name}, {size // MIB} MiB"
            compare(work, f"`pg_waldump {flag}`", least, 3, *sides)

    def read_limit(self, files: list[Path]) -> None:
        size = len(files) * SEGMENT
        cats = [["cat", *files[core::CORES]] for core in range(CORES)]
        sides = partial(self.check, "wal", size), partial(pace, size, *cats)
        compare("`wal check`", f"`cat`, {CORES} at once", None, 3, *sides)

    def archive(self, tool: str, files: list[Path]) -> None:
        def compress(file: Path) -> Path:
            copy = Path(tool, file.name)
            with file.open("rb") as plain, copy.open("wb") as packed:
                subprocess.run([tool, "-c"], stdin=plain, stdout=packed, check=True)
            return copy

        Path(tool).mkdir()
        with ThreadPoolExecutor(CORES) as pool:
            copies = list(pool.map(compress, files))
        size, flags = len(files) * SEGMENT, "-dcm" if tool == "lz4" else "-dc"
        shares = ([tool, flags, *copies[core::CORES]] for core in range(CORES))
        peers = [words for words in shares if len(words) > 2]
        sides = partial(self.check, tool, size), partial(pace, size, *peers)
        peer = f"`{tool} -dc`, {len(peers)} at once"
        compare(f"`wal check` of an archive in {tool}", peer, 1, 5, *sides)

    def wal(self) -> None:
        with self.server():
            files, loaded, end = self.write_wal()
            self.real_wal(files, end)
        self.read(files, "wal", 5)
        self.read_limit(files)
        # The last segment ends early, with a switch.
        one = random.Random(self.seed).choice(files[1:-1])
        self.read([one], one, 1)
        # Half of these hold the load, and half the transactions.
        few = files[max(0, loaded - FEW_SEGMENTS // 2) :][:FEW_SEGMENTS]
        for tool in (*SLOW_COMPRESSORS, "zstd", "lz4", "gzip"):
            self.archive(tool, few if tool in SLOW_COMPRESSORS else files)

    def calibrate(self) -> None:
        start = time.monotonic()
        output(self.walsim, "calibrate", "--link", "tun")
        seconds = time.monotonic() - start
        print(
            f"\n`walsim calibrate --link tun` took {seconds:.1f} s. The target is 8 s."
        )


@contextmanager
def warm_memory(size: int) -> Iterator[None]:
    """Leaves `size` bytes of free memory that a VM cannot give back to its host.

    A page that it gave back takes ten times as long to write, on whichever side meets
    it. Only whole blocks of 2MiB are given back, so a few pages of each are kept.
    """
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)
        stride = MIB // 4
        for start in range(0, size, stride):
            memory.madvise(mmap.MADV_DONTNEED, start, stride - mmap.PAGESIZE)
        yield


def empty_copy() -> None:
    shutil.rmtree("copy", ignore_errors=True)
    Path("copy").mkdir()
    Path("copy").chmod(0o777)


def store(size: int, *command: Word) -> BytesPerSecond:
    """Runs a command that writes `size` bytes in `copy`."""
    empty_copy()
    return pace(size, list(command))


def require_copy_of(segment: Path) -> None:
    if not filecmp.cmp(segment, Path("copy", segment.name), shallow=False):
        raise SystemExit(f"{segment.name} did not arrive whole")


def main() -> None:
    parts = ["wal", "generate", "loopback", "tun", "calibrate"]
    installed = max(Path("/usr/lib/postgresql").glob("[1-9][0-9]/bin"), default=None)
    built = os.environ.get("WALSIM", "target/release/walsim")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--walsim", type=Path, default=built)
    parser.add_argument(
        "--postgres", type=Path, default=installed, required=not installed
    )
    parser.add_argument("--seed", type=int, default=random.randrange(1, 10**6))
    parser.add_argument("--scale", type=int, default=20, help="pgbench's scale")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    bench = Bench(
        given.walsim.resolve(), given.postgres.resolve(), given.seed, given.scale
    )
    version = output(bench.postgres / "postgres", "--version")
    print(f"Seed {bench.seed}, scale {bench.scale}, {CORES} cores, {version}\n")
    print("| Work | MiB/s | Peer | Its MiB/s | Ratio | Single rounds | Target |")
    print("|---" * 7 + "|", flush=True)
    scratch = tempfile.TemporaryDirectory(dir="/dev/shm", prefix="walsim-speed.")
    with warm_memory(given.scale * 160 * MIB), scratch as work:
        os.chmod(work, 0o777)
        os.chdir(work)
        for part in given.only:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
