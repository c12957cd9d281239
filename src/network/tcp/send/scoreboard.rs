//! What is on its way, and what is lost.
//!
//! Bursts are kept in the order of sending. The path keeps that order, so whatever left before a segment
//! that has arrived, and is not acknowledged itself, is lost: RACK's rule (RFC 8985), which also finds lost
//! retransmissions.

use std::collections::VecDeque;
use std::ops::Range;

use super::delivery::Stamp;
use crate::network::tcp::memory::PACKET_OVERHEAD;
use crate::network::tcp::ranges::Ranges;
use crate::network::tcp::segment::{Ack, Data};
use crate::network::tcp::{Bytes, Nanos, Segments};

#[derive(Debug, Clone)]
struct Burst {
    bytes: Range<Bytes>,
    segments: Segments,
    serial: u64,
    sent_at: Nanos,
    stamp: Stamp,
}

/// What one acknowledgement has shown to be delivered or lost.
#[derive(Debug, Default)]
pub struct AckOutcome {
    /// The cumulative acknowledgement has moved.
    pub advanced: bool,
    pub delivered: Segments,
    pub lost: Segments,
    /// When the first of the delivered bursts left, and the last.
    pub oldest: Option<Nanos>,
    pub newest: Option<(Nanos, Stamp)>,
}

#[derive(Debug, Default)]
pub struct Scoreboard {
    mss: Bytes,
    pub acknowledged: Bytes,
    pub next: Bytes,
    pub in_flight: Segments,
    pub lost: Ranges,
    flight: VecDeque<Burst>,
    pub serial: u64,
    /// The bursts that a timeout counted as lost. They are kept in case the timeout was spurious.
    given_up: VecDeque<Burst>,
    /// Only a timeout sends the bytes before this again. See [`Self::take_back_giving_up`].
    stranded_up_to: Bytes,
}

impl Scoreboard {
    pub fn new(mss: Bytes) -> Self {
        Self {
            mss,
            ..Self::default()
        }
    }

    pub fn outstanding(&self) -> Bytes {
        self.next - self.acknowledged
    }

    /// It includes the segments that are lost or selectively acknowledged (`packets_out`).
    pub fn outstanding_segments(&self) -> Segments {
        if self.outstanding() <= self.in_flight * self.mss {
            self.in_flight
        } else {
            self.outstanding() / self.mss
        }
    }

    pub fn memory(&self) -> Bytes {
        self.outstanding() + (self.flight.len() as u64 + self.lost.count()) * PACKET_OVERHEAD
    }

    pub fn oldest_sent_at(&self) -> Option<Nanos> {
        self.flight.front().map(|burst| burst.sent_at)
    }

    pub fn segments_in(&self, bytes: Bytes) -> Segments {
        if bytes <= self.mss {
            bytes.min(1)
        } else {
            bytes.div_ceil(self.mss)
        }
    }

    pub fn record(
        &mut self,
        bytes: Range<Bytes>,
        segments: Segments,
        stamp: Stamp,
        now: Nanos,
    ) -> Data {
        self.serial += 1;
        self.in_flight += segments;
        self.next = self.next.max(bytes.end);
        let (start, length) = (bytes.start, (bytes.end - bytes.start) as u32);
        self.flight.push_back(Burst {
            bytes,
            segments,
            serial: self.serial,
            sent_at: now,
            stamp,
        });
        Data {
            start,
            length,
            serial: self.serial,
            probes_window: false,
        }
    }

    pub fn settle(&mut self, ack: &Ack) -> AckOutcome {
        let mut outcome = AckOutcome {
            advanced: ack.cumulative > self.acknowledged,
            ..AckOutcome::default()
        };
        self.acknowledged = self.acknowledged.max(ack.cumulative);
        while let Some(burst) = self.flight.front() {
            let (bytes, sent_at, stamp) = (burst.bytes.clone(), burst.sent_at, burst.stamp);
            let passed = match burst.serial.cmp(&ack.latest.serial) {
                // A needless retransmission proves no loss (`tcp_skb_spurious_retrans`).
                _ if ack.latest.is_duplicate => 0,
                std::cmp::Ordering::Less => bytes.end,
                std::cmp::Ordering::Equal => ack.latest.end,
                std::cmp::Ordering::Greater => 0,
            };
            let end = passed.max(ack.cumulative).min(bytes.end);
            if end <= bytes.start {
                break;
            }
            let segments = self.remove_up_to(end);
            let lost = self
                .mark_missing(bytes.start.max(ack.cumulative)..end, ack)
                .min(segments);
            outcome.lost += lost;
            outcome.delivered += segments - lost;
            // A burst that is acknowledged before it has arrived was a needless retransmission. It
            // gives no sample of the round trip.
            if lost < segments && passed > bytes.start {
                outcome.oldest.get_or_insert(sent_at);
                outcome.newest = Some((sent_at, stamp));
            }
        }
        let arrived_after_all = self.lost.remove_below(self.acknowledged);
        outcome.delivered += self.segments_in(arrived_after_all);
        outcome
    }

    /// Takes the start of the oldest burst out of flight.
    fn remove_up_to(&mut self, end: Bytes) -> Segments {
        let Some(burst) = self.flight.front_mut() else {
            return 0;
        };
        let mut segments = burst.segments;
        if end == burst.bytes.end {
            self.flight.pop_front();
        } else {
            segments = ((end - burst.bytes.start) / self.mss).min(segments - 1);
            burst.segments -= segments;
            burst.bytes.start = end;
        }
        self.in_flight -= segments;
        segments
    }

    fn mark_missing(&mut self, mut bytes: Range<Bytes>, ack: &Ack) -> Segments {
        let mut missing = 0;
        while !bytes.is_empty() {
            if let Some(block) = ack.sacked().find(|block| block.contains(&bytes.start)) {
                bytes.start = block.end;
                continue;
            }
            let later = ack
                .sacked()
                .map(|block| block.start)
                .filter(|&start| start > bytes.start);
            let end = later.fold(bytes.end, Bytes::min);
            self.lost.insert(bytes.start..end);
            missing += self.segments_in(end - bytes.start);
            bytes.start = end;
        }
        missing
    }

    /// Takes the last segment out of flight, to be sent again as a probe.
    pub fn recall_last_segment(&mut self) -> Option<Range<Bytes>> {
        let burst = self.flight.back_mut()?;
        let start = (burst.bytes.start + (burst.segments - 1) * self.mss).min(burst.bytes.end - 1);
        let end = std::mem::replace(&mut burst.bytes.end, start);
        burst.segments -= 1;
        self.in_flight -= 1;
        self.flight.pop_back_if(|burst| burst.segments == 0);
        Some(start..end)
    }

    /// After a timeout, all that is in flight counts as lost.
    pub fn give_up(&mut self, is_first_timeout: bool) {
        let flight = std::mem::take(&mut self.flight);
        for burst in flight
            .iter()
            .filter(|burst| burst.bytes.end > self.acknowledged)
        {
            self.lost
                .insert(burst.bytes.start.max(self.acknowledged)..burst.bytes.end);
        }
        let stranded = self.acknowledged..std::mem::take(&mut self.stranded_up_to);
        if !stranded.is_empty() {
            self.lost.insert(stranded);
        }
        self.in_flight = 0;
        if is_first_timeout {
            self.given_up = flight;
        }
    }

    /// The packet that the timeout sent again, which ends at `resent_up_to`, keeps its mark as a retransmission.
    /// If part of it was lost after all, Linux passes it over in fast recovery (`tcp_mark_skb_lost`), and the
    /// timer runs on with its backoff. That befalls a standby, whose replies are joined into one packet.
    pub fn take_back_giving_up(&mut self, resent_up_to: Bytes) {
        (self.lost, self.stranded_up_to) = (Ranges::default(), resent_up_to);
        self.flight = std::mem::take(&mut self.given_up);
        self.flight.retain(|burst| burst.bytes.end > resent_up_to);
        self.in_flight = self.flight.iter().map(|burst| burst.segments).sum();
        if let Some(first) = self.flight.front_mut() {
            first.bytes.start = first.bytes.start.max(resent_up_to);
        }
    }

    pub fn is_stranded(&self) -> bool {
        self.acknowledged < self.stranded_up_to
    }
}
