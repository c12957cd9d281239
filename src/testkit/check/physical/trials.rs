//! The trials: what the primary serves in each, and what it does meanwhile.

use std::time::Duration;

use super::steps::Run;
use crate::backends::transport::Source;
use crate::backends::transport::server::{FaultKind, InjectedFault};
use crate::protocol::wire::stream::WAL_HEADER;
use crate::replication::primary::Records;
use crate::replication::sender::ChunkSize;
use crate::testkit::check::trial_run::{SILENCE, Step};
use crate::values::glossary::explained;
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, PAGE_SIZE, SegmentSize, Span};
use crate::wal::{Crashed, Identity, Mix, PgVersion, Synthetic};

/// The `boundary` mix has shown every case after this many segments of 16MiB.
const BOUNDARY_SEGMENTS: u64 = 8;
/// The time between the pieces of a message that comes a few bytes at a time.
const TRICKLE_INTERVAL: Duration = Duration::from_millis(10);

/// What a trial's primary serves.
pub struct TrialPlan {
    pub source: Source,
    /// `WALSIM_END_LSN`. It is the end of a segment, so that a client need not store unfinished ones.
    pub end: Lsn,
    pub chunk_size: ChunkSize,
    pub faults: Vec<InjectedFault>,
}

explained! {
    pub enum Trial {
        /// Two segments of ordinary WAL, in messages of 128KiB.
        Plain = "plain",
        /// Eight segments with [every awkward place for a record](wal.md#synthetic-wal), in
        /// messages that cross segments.
        Boundaries = "boundaries",
        /// Messages of one page.
        SmallMessages = "small-messages",
        /// A message of 16MiB that crosses a segment.
        LargeMessages = "large-messages",
        /// Segments of 1MiB, from version 11 on.
        SmallSegments = "small-segments",
        /// The connection closes inside a message's header.
        DisconnectInMessageHeader = "disconnect-in-message-header",
        /// The connection closes inside a record's header.
        DisconnectInRecordHeader = "disconnect-in-record-header",
        /// The connection closes inside a record's data.
        DisconnectInRecord = "disconnect-in-record",
        /// The connection closes between two messages, where a segment ends.
        DisconnectAtSegmentEnd = "disconnect-at-segment-end",
        /// Nothing comes for two seconds, in the middle of a message.
        Stall = "stall",
        /// The start and the end of a message come three bytes at a time.
        Trickle = "trickle",
        /// Eight keepalives ask for a reply. All must be answered within one timeout.
        Keepalive = "keepalive",
        /// The primary has no WAL for two seconds.
        Idle = "idle",
        /// The timeline ends in the middle of a segment. The new timeline's file must hold that
        /// whole segment, and a history file, if the client keeps one, must be right.
        TimelineSwitch = "timeline-switch",
        /// The connection closes, and the client finds a primary whose new timeline begins in a
        /// later segment.
        PromotedWhileAway = "promoted-while-away",
        /// The stream ends with a segment, and the client finds a primary whose new timeline begins
        /// just there. So `START_REPLICATION` answers with the next timeline, and no stream.
        StartAtSwitch = "start-at-switch",
        /// The primary crashes with a record half sent. It comes back, and gives that record up.
        PrimaryCrash = "primary-crash",
        /// The primary waits until all is acknowledged, ends the stream, and comes back.
        Shutdown = "shutdown",
        /// The client is killed once it has reported a short message flushed, and started again.
        Kill = "kill",
        /// At each of four reported flushes, the client's files must be synced.
        PowerCut = "power-cut",
        /// One bit is wrong. With `--verifies`, the client must fail or ask for that WAL again.
        FlippedBit = "flipped-bit",
        /// The same, for a page that is left out.
        MissingPage = "missing-page",
    }
}

/// The places in a trial's WAL at which things happen.
#[derive(Clone, Copy)]
pub struct Landmarks {
    start: Lsn,
    second_segment: Lsn,
    /// A record in the first message after 1MiB, so that a client soon gets there.
    early: Span,
    /// A record 1MiB into the second segment, so that a client has a whole segment behind it.
    late: Span,
    /// The short record after `late`.
    after_late: Span,
    /// Where the second timeline begins, if the trial has one.
    switch: Lsn,
    /// Where a crash cuts a record short, at or soon after the end of the first segment.
    crash: Lsn,
}

impl Landmarks {
    fn of(trial: Trial, identity: Identity, seed: u64) -> Self {
        let mut wal = Synthetic::new(identity, Mix::Oltp, seed);
        let start = wal.first_position();
        let second_segment = start.segment_end(identity.segment_size);
        // The record lies inside one page, so an offset in it cannot fall in a page header.
        let mut plain_record_after = |mut at: Lsn| loop {
            let record = wal.record_at(at);
            let is_in_one_page = record.start.page_start() == record.end.page_start();
            if is_in_one_page && !record.start.is_page_start() && record.size() >= Size(64) {
                break record;
            }
            at = record.end;
        };
        let late = plain_record_after(second_segment + Size::mib(1));
        let after_late = plain_record_after(late.end);
        let switch = match trial {
            Trial::PromotedWhileAway => {
                plain_record_after(late.end + identity.segment_size.size()).end
            }
            Trial::StartAtSwitch => first_segment_that_ends_a_record(identity, seed),
            _ => after_late.end,
        };
        let early = plain_record_after(start + Size::mib(1) + PAGE_SIZE);
        Self {
            switch,
            crash: Crashed::new(wal)
                .cut_near(second_segment)
                .unwrap_or(second_segment),
            start,
            second_segment,
            early,
            late,
            after_late,
        }
    }
}

/// Returns that segment's end, in the `boundary` mix.
fn first_segment_that_ends_a_record(identity: Identity, seed: u64) -> Lsn {
    let mut wal = Synthetic::new(identity, Mix::Boundary, seed);
    let mut end = wal.first_position();
    loop {
        end = end.segment_end(identity.segment_size);
        if wal.record_at(end).start == end {
            return end;
        }
    }
}

/// Offsets in a record that has at least 64 bytes. Its header takes the first 24.
const IN_HEADER: Size = Size(10);
const IN_DATA: Size = Size(40);

impl Trial {
    pub fn segment_size(self) -> SegmentSize {
        let small = SegmentSize::new(Size::mib(1)).filter(|_| self == Self::SmallSegments);
        small.unwrap_or(SegmentSize::DEFAULT)
    }

    pub(super) fn plan(self, version: PgVersion, seed: u64) -> (TrialPlan, Landmarks) {
        let segment_size = self.segment_size();
        let identity = Identity::synthetic(version, seed).with_segment_size(segment_size);
        let marks = Landmarks::of(self, identity, seed);
        let source = match self {
            Self::Boundaries => Source::synthetic(identity, Mix::Boundary, seed),
            Self::TimelineSwitch | Self::PromotedWhileAway => {
                Source::switching(identity, Mix::Oltp, seed, marks.switch)
            }
            Self::PrimaryCrash => {
                let mut source = Source::synthetic(identity, Mix::Oltp, seed);
                source.allow_crashes();
                source.cut_near(marks.crash);
                source
            }
            Self::StartAtSwitch => Source::switching(identity, Mix::Boundary, seed, marks.switch),
            _ => Source::synthetic(identity, Mix::Oltp, seed),
        };
        let segments = match self {
            Self::Boundaries => BOUNDARY_SEGMENTS,
            Self::SmallSegments => 20,
            Self::PromotedWhileAway | Self::StartAtSwitch => {
                (marks.switch - marks.start).bytes() / segment_size.size().bytes() + 1
            }
            _ => 2,
        };
        let chunk_size = match self {
            Self::Boundaries => ChunkSize::of_whole_pages(Size::kib(200)),
            Self::SmallMessages => ChunkSize::of_whole_pages(PAGE_SIZE),
            // A large message takes long to sync, which exposes a client that reports first.
            Self::LargeMessages | Self::PowerCut => Some(ChunkSize::LARGEST),
            _ => None,
        };
        let plan = TrialPlan {
            source,
            end: marks.start + Size(segments * segment_size.size().bytes()),
            chunk_size: chunk_size.unwrap_or(ChunkSize::STOCK),
            faults: self.faults(marks),
        };
        (plan, marks)
    }

    fn faults(self, marks: Landmarks) -> Vec<InjectedFault> {
        let disconnect = |at, early_by| InjectedFault {
            early_by,
            ..InjectedFault::new(FaultKind::Disconnect, at)
        };
        vec![match self {
            // The client gets the message's type and half of its length.
            Self::DisconnectInMessageHeader => {
                disconnect(marks.second_segment + Size::mib(1), WAL_HEADER - Size(3))
            }
            Self::DisconnectInRecordHeader => disconnect(marks.late.start + IN_HEADER, Size::ZERO),
            Self::DisconnectInRecord | Self::PromotedWhileAway => {
                disconnect(marks.late.start + IN_DATA, Size::ZERO)
            }
            Self::DisconnectAtSegmentEnd => disconnect(marks.second_segment, WAL_HEADER),
            Self::PrimaryCrash => disconnect(marks.crash, WAL_HEADER),
            Self::Stall => InjectedFault::stall(marks.early.start + IN_DATA, SILENCE),
            Self::FlippedBit => InjectedFault::new(FaultKind::Flip, marks.early.start + IN_DATA),
            Self::MissingPage => InjectedFault::new(FaultKind::Gap, marks.early.start),
            Self::Trickle => return trickle(marks.start),
            _ => return Vec::new(),
        }]
    }

    /// Returns a summary of what the client did.
    pub(super) fn play(self, run: &mut Run, marks: Landmarks) -> Step<String> {
        match self {
            Self::Plain
            | Self::Boundaries
            | Self::SmallMessages
            | Self::SmallSegments
            | Self::Stall
            | Self::Trickle => {}
            // A short message comes first, so that the large one does not begin with a segment.
            Self::LargeMessages => run.send_up_to(marks.early.end.page_start())?,
            Self::DisconnectInMessageHeader
            | Self::DisconnectInRecordHeader
            | Self::DisconnectInRecord
            | Self::DisconnectAtSegmentEnd => run.expect_disconnect()?,
            Self::PrimaryCrash => {
                run.expect_disconnect()?;
                run.send_up_to(marks.crash)?;
            }
            Self::Keepalive => {
                run.send_up_to(marks.start + PAGE_SIZE)?;
                run.require_replies()?;
            }
            Self::Idle => {
                run.send_up_to(marks.early.end)?;
                run.idle(SILENCE)?;
            }
            Self::TimelineSwitch => {
                run.send_up_to(marks.late.end)?;
                run.promote();
                return run.finish_on_second_timeline(marks.switch);
            }
            Self::PromotedWhileAway => {
                run.expect_disconnect()?;
                run.promote();
                return run.finish_on_second_timeline(marks.switch);
            }
            Self::StartAtSwitch => {
                run.promote_at_end_of_stream(marks.switch)?;
                return run.finish_on_second_timeline(marks.switch);
            }
            Self::PowerCut => run.cut_power_at(&[
                marks.early.end,
                marks.second_segment,
                marks.late.end,
                marks.after_late.end,
            ])?,
            Self::Shutdown => run.shut_down_at(marks.late.end)?,
            Self::Kill => {
                // The last message is short, so that it stays in the buffer of a client that has one.
                run.pause_at(marks.late.end)?;
                run.kill_at(marks.after_late.end)?;
            }
            Self::FlippedBit | Self::MissingPage => {
                // A client that fails before the damage has not noticed it.
                run.pause_at(marks.early.start.page_start())?;
                let damage = self.faults(marks).iter().find_map(InjectedFault::damage);
                return run.require_noticing(damage.unwrap_or(marks.early.start));
            }
        }
        run.finish()
    }
}

/// Short stalls, three bytes apart, through the first message's header, its first page's header,
/// its first record's header and its last bytes.
fn trickle(start: Lsn) -> Vec<InjectedFault> {
    let stall = |offset| InjectedFault::stall(start + Size(offset), TRICKLE_INTERVAL);
    let in_header = (1..WAL_HEADER.bytes())
        .step_by(3)
        .map(|early_by| InjectedFault {
            early_by: Size(early_by),
            ..stall(0)
        });
    let size = ChunkSize::STOCK.size().bytes();
    let in_payload = (2..80).chain(size - 12..size).step_by(3).map(stall);
    in_header.chain(in_payload).collect()
}
