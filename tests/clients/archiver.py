#!/usr/bin/env python3
"""A small WAL archiver that passes `walsim check-client`. It needs only Python 3.9.

Usage: archiver.py DIRECTORY [END_LSN]
It connects to PGHOST and PGPORT as PGUSER, without a password.
"""

import os
import re
import socket
import struct
import sys
import time
from pathlib import Path
from typing import Optional

POSTGRES_EPOCH = 946_684_800
RETRY_SECONDS = 0.2


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


class ServerError(Exception):
    def __init__(self, body: bytes) -> None:
        fields = {field[:1]: field[1:] for field in body.decode().split("\0")}
        super().__init__(fields["M"])
        self.code = fields["C"]


class Connection:
    """PostgreSQL's messages over a replication connection."""

    def __init__(self, **parameters: str) -> None:
        self.socket = socket.create_connection((os.environ["PGHOST"], int(os.environ["PGPORT"])))
        self.reader = self.socket.makefile("rb")
        parameters = {"user": os.environ["PGUSER"], "replication": "true", **parameters}
        text = "".join(f"{name}\0{value}\0" for name, value in parameters.items()) + "\0"
        self.send(b"", struct.pack("!I", 3 << 16) + text.encode())
        self.result()

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def send(self, tag: bytes, body: bytes) -> None:
        self.socket.sendall(tag + struct.pack("!I", len(body) + 4) + body)

    def read(self, size: int) -> bytes:
        data = self.reader.read(size)
        if len(data) < size:
            raise ConnectionError("the server closed the connection")
        return data

    def receive(self) -> tuple[bytes, bytes]:
        tag, length = struct.unpack("!cI", self.read(5))
        body = self.read(length - 4)
        if tag == b"E":
            raise ServerError(body)
        return tag, body

    def result(self) -> list[str]:
        """Reads until the server is ready or begins to stream, and returns the row that it sent."""
        row: list[str] = []
        while True:
            tag, body = self.receive()
            if tag in (b"Z", b"W"):
                return row
            rest = body[2:] if tag == b"D" else b""
            while rest:
                length = max(struct.unpack_from("!i", rest)[0], 0)
                row.append(rest[4 : 4 + length].decode())
                rest = rest[4 + length :]

    def query(self, command: str) -> list[str]:
        self.send(b"Q", command.encode() + b"\0")
        return self.result()

    def send_status(self, write: int, flush: int) -> None:
        now = int((time.time() - POSTGRES_EPOCH) * 1e6)
        self.send(b"d", struct.pack("!cQQQq?", b"r", write, flush, 0, now, False))


class Archiver:
    def __init__(self, directory: Path, end: Optional[int]) -> None:
        self.directory, self.end = directory, end
        self.segment_size = self.timeline = self.position = 0

    def run(self) -> None:
        while not self.is_done():
            try:
                self.server = self.connect()
                try:
                    self.choose_start()
                    while not self.is_done():
                        self.stream()
                finally:
                    self.server.close()
            except ConnectionError as error:
                self.on_lost(error)

    def connect(self) -> Connection:
        return Connection()

    def is_done(self) -> bool:
        return self.end is not None and self.position >= self.end

    def on_lost(self, error: ConnectionError) -> None:
        print(f"{error}; connecting again", file=sys.stderr)
        time.sleep(RETRY_SECONDS)

    def choose_start(self) -> None:
        """Goes on from the newest segment in the directory, or else from the server's position."""
        size = self.server.query("SHOW wal_segment_size")[0]
        self.segment_size = int(size[:-2]) << {"MB": 20, "GB": 30}[size[-2:]]
        _, timeline, position, _ = self.server.query("IDENTIFY_SYSTEM")
        self.timeline, self.position = int(timeline), parse_lsn(position)
        names = [path.name for path in self.directory.iterdir()]
        newest = max((name for name in names if re.match("[0-9A-F]{24}", name)), default=None)
        if newest:
            self.timeline, high, low = (int(newest[at : at + 8], 16) for at in (0, 8, 16))
            finished = 0 if newest.endswith(".partial") else 1
            self.position = (high << 32) + (low + finished) * self.segment_size

    def stream(self) -> None:
        """Streams one timeline, from the start of a segment."""
        self.position -= self.position % self.segment_size
        if self.timeline > 1:
            name, content = self.server.query(f"TIMELINE_HISTORY {self.timeline}")
            (self.directory / name).write_text(content)
        start = f"{format_lsn(self.position)} TIMELINE {self.timeline}"
        # Where a timeline ends just at the start, no stream begins, and the next timeline is named at once.
        if following := self.server.query(f"START_REPLICATION {start}"):
            return self.follow(*following)
        while not self.is_done():
            tag, body = self.server.receive()
            if tag == b"c":
                return self.on_timeline_end()
            if tag == b"C":
                raise ConnectionError("the server shut down")
            if tag == b"d" and body[:1] == b"w":
                start, server_end = struct.unpack_from("!QQ", body, 1)
                self.on_wal(start, server_end, body[25:])
            elif tag == b"d" and body[:1] == b"k" and body[17]:
                self.on_reply_requested()

    def on_timeline_end(self) -> None:
        self.server.send(b"c", b"")
        self.follow(*self.server.result())

    def follow(self, timeline: str, position: str) -> None:
        self.timeline, self.position = int(timeline), parse_lsn(position)

    def on_wal(self, start: int, server_end: int, data: bytes) -> None:
        if start != self.position:
            sys.exit(f"WAL came from {format_lsn(start)}, not {format_lsn(self.position)}")
        # A message may cross the end of a segment.
        while data:
            room = self.segment_size - self.position % self.segment_size
            self.store(data[:room])
            self.position += len(data[:room])
            data = data[room:]
        # It acknowledges how far it has stored. `server_end` is only how far the server has WAL.
        self.acknowledge()

    def on_reply_requested(self) -> None:
        self.acknowledge()

    def segment_path(self) -> Path:
        high, low = self.position >> 32, (self.position & 0xFFFFFFFF) // self.segment_size
        return self.directory / f"{self.timeline:08X}{high:08X}{low:08X}"

    def store(self, data: bytes) -> None:
        """Writes within one segment. The file is never truncated, since it holds acknowledged WAL."""
        path, offset = self.segment_path(), self.position % self.segment_size
        partial = path.with_suffix(".partial")
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if offset + len(data) == self.segment_size:
            partial.rename(path)
        if offset == 0 or offset + len(data) == self.segment_size:
            directory = os.open(self.directory, os.O_RDONLY)
            os.fsync(directory)
            os.close(directory)

    def acknowledge(self) -> None:
        self.server.send_status(write=self.position, flush=self.position)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    Archiver(Path(sys.argv[1]), parse_lsn(sys.argv[2]) if sys.argv[2:] else None).run()
