#!/usr/bin/env python3
"""The archiver with one bug or oddity each. Usage: faulty.py CLASS DIRECTORY [END_LSN]"""

import os
import sys
import threading
import time
from pathlib import Path

sys.dont_write_bytecode = True
from archiver import Archiver, Connection, parse_lsn

# Without fsync the tests spare the disk.
real_fsync, os.fsync = os.fsync, lambda descriptor: None


class NeverSyncs(Archiver):
    pass


class SyncsAfterReporting(Archiver):
    def on_wal(self, start, server_end, data):
        name = self.segment_path().name
        super().on_wal(start, server_end, data)
        for path in self.directory.glob(name + "*"):
            with open(path) as file:
                real_fsync(file.fileno())


class SyncsOnlyWholeSegments(Archiver):
    def store(self, data):
        is_last = (self.position + len(data)) % self.segment_size == 0
        os.fsync = real_fsync if is_last else lambda descriptor: None
        super().store(data)


class ExpectsEveryRecordToEnd(Archiver):
    def store(self, data):
        abandons_a_record = 8
        pages = range(-self.position % 8192, len(data) - 4, 8192)
        assert not any(data[page + 2] & abandons_a_record for page in pages)
        super().store(data)


class TakesTheServersTimeline(Archiver):
    def choose_start(self):
        super().choose_start()
        self.timeline = int(self.server.query("IDENTIFY_SYSTEM")[1])


class ExpectsAStreamAtOnce(Archiver):
    def follow(self, timeline, position):
        assert self.is_at_end
        super().follow(timeline, position)

    def stream(self):
        self.is_at_end = False
        super().stream()

    def on_timeline_end(self):
        self.is_at_end = True
        super().on_timeline_end()


class AcksTheServersEnd(Archiver):
    def on_wal(self, start, server_end, data):
        self.server.send_status(server_end, server_end)
        self.position = start + len(data)


class AcksOneByteMore(Archiver):
    def acknowledge(self):
        self.server.send_status(self.position + 1, self.position)


class AcksNonsenseAndLeaves(Archiver):
    def acknowledge(self):
        self.server.send_status(0xFF << 32, 0)
        os._exit(0)


class AcksBackwards(Archiver):
    def acknowledge(self):
        self.server.send_status(self.position, 0)
        self.server.send_status(self.position - 8, 0)


class FlushesAheadOfWrite(Archiver):
    def acknowledge(self):
        self.server.send_status(self.position - 8, self.position)


class SendsAShortStatus(Archiver):
    def acknowledge(self):
        self.server.send(b"d", b"r" + self.position.to_bytes(8, "big"))


class ResumesLate(Archiver):
    def is_done(self):
        return False

    def choose_start(self):
        is_resuming = self.position > 0
        super().choose_start()
        self.position += self.segment_size * is_resuming


class StartsOver(Archiver):
    def choose_start(self):
        super().choose_start()
        self.position = 1 << 24


class IgnoresKeepalives(Archiver):
    def on_reply_requested(self):
        pass


class RepliesOnlyOnATimer(IgnoresKeepalives):
    def stream(self):
        def report():
            while True:
                time.sleep(2)
                self.acknowledge()

        threading.Thread(target=report, daemon=True).start()
        super().stream()


class FlushesOnlyWholeSegments(Archiver):
    def acknowledge(self):
        self.server.send_status(self.position, self.position - self.position % self.segment_size)


class AcksWhatItHasBuffered(Archiver):
    """Python writes large pieces at once, so only a short one stays in the buffer."""

    file = None

    def store(self, data):
        if self.position % self.segment_size == 0:
            self.file = open(self.segment_path().with_suffix(".partial"), "wb")
        self.file.write(data)
        if (self.position + len(data)) % self.segment_size == 0:
            self.file.close()
            self.segment_path().with_suffix(".partial").rename(self.segment_path())


class NeverFlushes(Archiver):
    def acknowledge(self):
        self.server.send_status(self.position, 0)


class ChangesOneByte(NeverFlushes):
    def store(self, data):
        super().store(data[:5] + b"?" + data[6:] if self.position == 0x1800000 else data)


class AssumesMessagesStayInASegment(NeverFlushes):
    def on_wal(self, start, server_end, data):
        self.store(data)
        self.position += len(data)
        self.acknowledge()


class AssumesLargeSegments(NeverFlushes):
    def choose_start(self):
        super().choose_start()
        self.segment_size = 1 << 24


class KeepsTheOldTimelinesNames(NeverFlushes):
    def segment_path(self):
        return self.directory / ("00000001" + super().segment_path().name[8:])


class QuitsAtATimelinesEnd(Archiver):
    def on_timeline_end(self):
        sys.exit(1)


class HangsAfterACut(Archiver):
    def on_lost(self, error):
        time.sleep(600)


class TakesACutForTheEnd(Archiver):
    def on_lost(self, error):
        sys.exit(0)


class FailsAtACut(Archiver):
    def on_lost(self, error):
        sys.exit(1)


class GivesUpOnSilence(FailsAtACut):
    def connect(self):
        connection = Connection()
        connection.socket.settimeout(0.5)
        return connection


class AssumesWholeHeaders(Archiver):
    def connect(self):
        connection = Connection()
        read_whole = connection.read
        connection.read = lambda size: connection.reader.read1(5) if size == 5 else read_whole(size)
        return connection


class StoresNothing(NeverFlushes):
    def choose_start(self):
        reached = self.timeline, self.position
        super().choose_start()
        if reached[1]:
            self.timeline, self.position = reached

    def store(self, data):
        pass


class AcksOnlyWhenAsked(StoresNothing):
    def on_wal(self, start, server_end, data):
        self.position += len(data)


class NeverAcks(StoresNothing):
    def acknowledge(self):
        pass


class LeavesWithWalUnread(NeverAcks):
    def on_wal(self, start, server_end, data):
        time.sleep(0.5)
        os._exit(0)


class IgnoresGaps(NeverFlushes):
    def on_wal(self, start, server_end, data):
        self.position = start
        super().on_wal(start, server_end, data)


class FetchesGapsAgain(Archiver):
    def on_wal(self, start, server_end, data):
        if start != self.position:
            raise ConnectionError("a gap")
        super().on_wal(start, server_end, data)


globals()[sys.argv[1]](Path(sys.argv[2]), parse_lsn(sys.argv[3]) if sys.argv[3:] else None).run()
