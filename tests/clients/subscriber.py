#!/usr/bin/env python3
"""A small reader of pgoutput that passes `walsim check-client --logical`. It needs only Python 3.10.

Usage: subscriber.py FILE [PROTOCOL_VERSION]
It appends each committed row to FILE, as a line of JSON. With protocol version 2 or later it takes
large transactions before they end, and with 3 or later prepared ones too.
"""

import json
import os
import struct
import sys
import time
from typing import TextIO

sys.dont_write_bytecode = True
from archiver import RETRY_SECONDS, Connection, ServerError, format_lsn

Row = list[str | None]
# The server is starting or stopping, or the old connection still holds the slot.
PASSING_ERRORS = ("57", "55006")


def read_row(data: bytes, at: int) -> tuple[Row, int]:
    """Returns the row that starts at `at`, and where it ends."""
    row: Row = []
    (columns,) = struct.unpack_from("!H", data, at)
    at += 2
    for _ in range(columns):
        if data[at : at + 1] == b"t":
            (length,) = struct.unpack_from("!I", data, at + 1)
            row.append(data[at + 5 : at + 5 + length].decode())
            at += 5 + length
        else:
            # It is NULL, or a TOASTed value that did not change.
            row.append(None)
            at += 1
    return row, at


class Subscriber:
    def __init__(self, file: TextIO, version: int) -> None:
        self.file, self.version = file, version

    def run(self) -> None:
        while True:
            try:
                self.server = Connection(replication="database", database=os.environ["PGDATABASE"])
                try:
                    self.stream()
                finally:
                    self.server.close()
            except (ConnectionError, ServerError) as error:
                self.on_lost(error)

    def on_lost(self, error: Exception) -> None:
        if isinstance(error, ServerError) and not error.code.startswith(PASSING_ERRORS):
            sys.exit(f"the server says: {error}")
        time.sleep(RETRY_SECONDS)

    def choose_start(self) -> int:
        """Zero leaves it to the slot, which knows what was confirmed."""
        return 0

    def stream(self) -> None:
        # For each unfinished transaction, its rows, each after the id of its subtransaction.
        self.unfinished: dict[int, list[tuple[int, Row]]] = {}
        self.xid, self.is_streamed, self.saved = 0, False, 0
        options = f"proto_version '{self.version}', publication_names '{os.environ['WALSIM_PUBLICATION']}'"
        options += ", messages 'on'" + ", streaming 'on'" * (self.version >= 2)
        options += ", two_phase 'on'" * (self.version >= 3)
        start = format_lsn(self.choose_start())
        self.server.query(f"START_REPLICATION SLOT {os.environ['WALSIM_SLOT']} LOGICAL {start} ({options})")
        while True:
            tag, body = self.server.receive()
            if tag in (b"c", b"C"):
                raise ConnectionError("the server shut down")
            if tag == b"d" and body[:1] == b"w":
                self.on_message(struct.unpack_from("!Q", body, 1)[0], body[25:])
            elif tag == b"d" and body[:1] == b"k":
                self.on_keepalive(struct.unpack_from("!Q", body, 1)[0], wants_reply=bool(body[17]))

    def on_message(self, position: int, data: bytes) -> None:
        def xid_at(at: int) -> int:
            return struct.unpack_from("!I", data, at)[0]

        kind = chr(data[0])
        if kind in "BbS":
            self.xid, self.is_streamed = xid_at({"B": 17, "b": 25, "S": 1}[kind]), kind == "S"
            self.unfinished.setdefault(self.xid, [])
        elif kind in "IU":
            subtransaction, at = (xid_at(1), 9) if self.is_streamed else (self.xid, 5)
            if data[at : at + 1] != b"N":
                _, at = read_row(data, at + 1)
            self.on_row(position, subtransaction, read_row(data, at + 1)[0])
        elif kind in "CcK":
            self.on_commit(position, self.xid if kind == "C" else xid_at({"c": 1, "K": 26}[kind]))
        elif kind == "A":
            self.on_abort(xid_at(1), subtransaction=xid_at(5))
        elif kind == "r":
            self.on_abort(xid_at(34), subtransaction=xid_at(34))

    def on_row(self, position: int, subtransaction: int, row: Row) -> None:
        self.unfinished[self.xid].append((subtransaction, row))

    def on_abort(self, xid: int, subtransaction: int) -> None:
        rows = self.unfinished.pop(xid, [])
        if subtransaction != xid:
            self.unfinished[xid] = [pair for pair in rows if pair[0] != subtransaction]

    def on_commit(self, position: int, xid: int) -> None:
        self.store([row for _, row in self.unfinished.pop(xid, [])])
        self.advance(position)

    def store(self, rows: list[Row]) -> None:
        self.file.writelines(json.dumps(row) + "\n" for row in rows)
        self.file.flush()
        os.fsync(self.file.fileno())

    def on_keepalive(self, position: int, wants_reply: bool) -> None:
        """Confirming these positions is what moves the slot while nothing is published."""
        if wants_reply or position > self.saved:
            self.advance(position)

    def advance(self, position: int) -> None:
        # A prepared transaction is not sent again once a later position is confirmed.
        if not self.unfinished:
            self.saved = max(self.saved, position)
        self.acknowledge()

    def acknowledge(self) -> None:
        self.server.send_status(self.saved, self.saved)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with open(sys.argv[1], "a") as rows:
        Subscriber(rows, int(sys.argv[2]) if sys.argv[2:] else 1).run()
