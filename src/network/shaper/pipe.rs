//! One direction of a link, with the packets that are on their way.
//!
//! A packet may stand for many wire segments, as one does with offload. Each segment is delayed or
//! dropped on its own. Those that arrive close together are joined again, as a network card would
//! join them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::{Counters, Direction, Impairments, Lane, MAX_IN_FLIGHT, Outcome, SharedLine, Tally};
use crate::values::units::{Moment, Size};

pub trait Packet {
    /// What comes out at the far end.
    type Piece;

    fn segments(&self) -> usize;
    /// The size in IP bytes. Only the last segment may differ from the others.
    fn segment_size(&self, index: usize) -> Size;
    fn cut(&self, segments: Range<usize>) -> Self::Piece;
}

#[derive(Debug)]
struct InFlight<T> {
    due: Moment,
    segments: u64,
    size: Size,
    piece: T,
}

/// Neighbouring segments that will arrive as one piece.
struct Run {
    segments: Range<usize>,
    size: Size,
    first_arrival: Moment,
    last_arrival: Moment,
}

#[derive(Debug)]
pub struct Pipe<T> {
    lane: Lane,
    /// The most that a segment is held back to arrive with those behind it.
    join_within: Duration,
    tolerance: Duration,
    in_order: VecDeque<InFlight<T>>,
    /// Pieces due before one that was offered earlier, by arrival and then by order of offer.
    overtakers: BTreeMap<(Moment, u64), InFlight<T>>,
    overtakings: u64,
    held: Size,
}

impl<T> Pipe<T> {
    pub fn new(link: &Impairments, direction: Direction) -> Self {
        Self {
            lane: Lane::new(link, direction),
            join_within: (link.rtt / 50)
                .clamp(Duration::from_micros(250), Duration::from_millis(1)),
            tolerance: Counters::tolerance(link.rtt),
            in_order: VecDeque::new(),
            overtakers: BTreeMap::new(),
            overtakings: 0,
            held: Size::ZERO,
        }
    }

    /// Its packets first cross `line`, if there is one.
    pub fn begin_on(&mut self, line: Option<SharedLine>) {
        self.lane.shared_line = line;
    }

    pub fn start_clock(&mut self, now: Moment) {
        self.lane.start_clock(now);
    }

    /// See [`Lane::leap`].
    pub fn leap(&mut self, length: Duration) {
        self.lane.leap(length);
    }

    pub fn tally(&self) -> Tally {
        self.lane.tally
    }

    pub fn offer<P: Packet<Piece = T>>(&mut self, now: Moment, packet: &P) {
        let mut run: Option<Run> = None;
        let mut waiting = 0..packet.segments();
        while let Some(index) = waiting.next() {
            let size = packet.segment_size(index);
            let Outcome::Arrives(arrival) = self.lane.offer(now, size) else {
                continue;
            };
            match &mut run {
                Some(run) if self.joins(run, index, arrival) => {
                    run.segments.end += 1;
                    run.size += size;
                    run.last_arrival = arrival;
                }
                _ => {
                    let next = Run {
                        segments: index..index + 1,
                        size,
                        first_arrival: arrival,
                        last_arrival: arrival,
                    };
                    if let Some(finished) = run.replace(next) {
                        self.hold(packet, finished);
                    }
                }
            }
            if let Some(run) = run.as_mut().filter(|_| waiting.len() > 1) {
                self.extend(run, now, size, waiting.len() - 1);
                waiting.start = run.segments.end;
            }
        }
        if let Some(last) = run {
            self.hold(packet, last);
        }
    }

    /// Most segments simply follow the one before, so they need not be offered one by one.
    fn extend(&mut self, run: &mut Run, now: Moment, size: Size, most: usize) {
        let latest = run.first_arrival + self.join_within;
        if let Some((count, arrival)) = self.lane.offer_followers(now, size, most as u64, latest) {
            run.segments.end += count as usize;
            run.size += Size(count * size.0);
            run.last_arrival = arrival;
        }
    }

    fn joins(&self, run: &Run, index: usize, arrival: Moment) -> bool {
        run.segments.end == index
            && !self.lane.reorders()
            && arrival - run.first_arrival <= self.join_within
    }

    fn hold<P: Packet<Piece = T>>(&mut self, packet: &P, run: Run) {
        let (due, segments) = (run.last_arrival, run.segments.len() as u64);
        // Only an unlimited bandwidth gets here: any other link this large is refused.
        if self.held + run.size > MAX_IN_FLIGHT {
            self.lane.tally.unintended_drops += segments;
            return;
        }
        self.held += run.size;
        let held = InFlight {
            due,
            segments,
            size: run.size,
            piece: packet.cut(run.segments),
        };
        if self.in_order.back().is_none_or(|last| last.due <= due) {
            self.in_order.push_back(held);
        } else {
            self.overtakings += 1;
            self.overtakers.insert((due, self.overtakings), held);
        }
    }

    /// [`Moment::NEVER`] if nothing is on its way.
    pub fn next_due(&self) -> Moment {
        let first = self.in_order.front().map_or(Moment::NEVER, |held| held.due);
        self.overtakers
            .keys()
            .next()
            .map_or(first, |&(due, _)| due.min(first))
    }

    /// Hands the next piece, if it is due, to `deliver`, which says whether the far end took it.
    /// Returns whether one was due.
    pub fn release(&mut self, now: Moment, deliver: impl FnOnce(T) -> bool) -> bool {
        let due = self.next_due();
        if due > now {
            return false;
        }
        let next = self.in_order.pop_front_if(|held| held.due == due);
        let Some(held) = next.or_else(|| self.overtakers.pop_first().map(|(_, held)| held)) else {
            return false;
        };
        self.held = self.held - held.size;
        let tally = &mut self.lane.tally;
        if deliver(held.piece) {
            tally.delivered_segments += held.segments;
            tally.delivered_bytes += held.size.0;
            tally.record_lateness(held.segments, now - due, self.tolerance);
        } else {
            tally.unintended_drops += held.segments;
        }
        true
    }
}
