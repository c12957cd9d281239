#!/usr/bin/env python3
"""The subscriber with one bug or oddity each. Usage: faulty_subscriber.py CLASS FILE [VERSION]"""

import json
import os
import sqlite3
import sys
import time

sys.dont_write_bytecode = True
from archiver import ServerError, parse_lsn
from subscriber import Subscriber


class ConfirmsBeforeStoring(Subscriber):
    def store(self, rows):
        self.saved = self.position
        self.acknowledge()
        time.sleep(0.3)
        super().store(rows)

    def on_commit(self, position, xid):
        self.position = position
        super().on_commit(position, xid)


class PrintsWhatItHasBuffered(Subscriber):
    """Its file gets each transaction when the next comes, and its log at once."""

    behind = None

    def store(self, rows):
        print(rows, flush=True)
        super().store(rows if self.behind is None else self.behind)
        self.behind = [] if self.behind is None else rows


class NeverSyncs(Subscriber):
    def store(self, rows):
        self.file.writelines(json.dumps(row) + "\n" for row in rows)
        self.file.flush()


class SyncsAfterConfirming(NeverSyncs):
    def acknowledge(self):
        super().acknowledge()
        os.fsync(self.file.fileno())


class ConfirmsOneByteMore(Subscriber):
    def acknowledge(self):
        self.server.send_status(self.saved + 1, self.saved + 1)


class ResumesAtTheServersEnd(Subscriber):
    def choose_start(self):
        return parse_lsn(self.server.query("IDENTIFY_SYSTEM")[2])


class SkipsPositionsThatItHasSeen(Subscriber):
    seen = 0

    def on_row(self, position, subtransaction, row):
        if position > self.seen:
            super().on_row(position, subtransaction, row)
        self.seen = max(self.seen, position)


class ConfirmsPreparedTransactions(Subscriber):
    def advance(self, position):
        self.saved = max(self.saved, position)
        self.acknowledge()


class IgnoresAborts(Subscriber):
    def on_abort(self, xid, subtransaction):
        if xid == subtransaction:
            self.store([row for _, row in self.unfinished.pop(xid, [])])


class ReversesRows(Subscriber):
    def store(self, rows):
        super().store(rows[::-1])


class CutsLongValues(Subscriber):
    def store(self, rows):
        super().store([[value and value[:65535] for value in row] for row in rows])


class ConfirmsOnlyCommits(Subscriber):
    def on_keepalive(self, position, wants_reply):
        if wants_reply:
            self.acknowledge()


class IsDeafInTransactions(Subscriber):
    def on_keepalive(self, position, wants_reply):
        if not self.unfinished:
            super().on_keepalive(position, wants_reply)


class SendsAShortStatus(Subscriber):
    def acknowledge(self):
        self.server.send(b"d", b"r" + self.saved.to_bytes(8, "big"))


class MakesANewSlot(Subscriber):
    def stream(self):
        slot = os.environ["WALSIM_SLOT"]
        if self.server.query("SELECT wal_status FROM pg_replication_slots") == ["lost"]:
            self.server.query(f"DROP_REPLICATION_SLOT {slot}")
            self.server.query(f"CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput NOEXPORT_SNAPSHOT")
        super().stream()


class CopiesWhatItMissed(MakesANewSlot):
    def choose_start(self):
        self.store([self.server.query("SELECT marker FROM items ORDER BY id")])
        return 0


class TakesABusySlotForDone(Subscriber):
    def on_lost(self, error):
        if isinstance(error, ServerError):
            sys.exit(0)


class HangsAfterACut(Subscriber):
    def on_lost(self, error):
        time.sleep(600)


class FailsAtEveryError(Subscriber):
    def on_lost(self, error):
        sys.exit(1)


class KnowsOnlyRows(Subscriber):
    def on_message(self, position, data):
        assert chr(data[0]) in "BRIUDC"
        super().on_message(position, data)


class LogsAfterSyncing(Subscriber):
    def acknowledge(self):
        print("confirming", self.saved, file=self.file, flush=True)
        super().acknowledge()


class Prints(Subscriber):
    def store(self, rows):
        print(*rows, sep="\n", flush=True)


class MirrorsInSqlite(Subscriber):
    def store(self, rows):
        with sqlite3.connect(self.file.name + ".db") as mirror:
            mirror.execute("CREATE TABLE IF NOT EXISTS mirror (id PRIMARY KEY, row)")
            pairs = [(row[0], json.dumps(row)) for row in rows]
            mirror.executemany("REPLACE INTO mirror VALUES (?, ?)", pairs)


with open(sys.argv[2], "a") as file:
    globals()[sys.argv[1]](file, int(sys.argv[3]) if sys.argv[3:] else 1).run()
