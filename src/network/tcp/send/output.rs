//! What leaves, when, and in bursts of what size (`tcp_write_xmit`).

use std::ops::Range;

use super::report::Activity;
use super::{LARGEST_BURST, Phase, SendHalf};
use crate::network::tcp::congestion::Control;
use crate::network::tcp::segment::Data;
use crate::network::tcp::{Bytes, INITIAL_WINDOW, MILLISECOND, NEVER, Nanos, SECOND, Segments};

/// A burst holds what is sent in this time (`sk_pacing_shift`).
const BURST_TIME: f64 = SECOND as f64 / 1024.0;
/// A near peer gets larger bursts. The bonus starts at the largest burst, and halves for each
/// multiple of this time in the round trip (`tcp_tso_rtt_log`).
const NEARNESS: Nanos = 512_000;
/// A burst of this part of the window is never put off (`tcp_tso_win_divisor`).
const WINDOW_PARTS: u64 = 3;

/// Why no more new data leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    NothingToSend,
    Pacing,
    CongestionWindow,
    PeerWindow,
    /// Waiting to make a fuller segment or burst.
    Gathering,
}

impl SendHalf {
    pub fn transmit(&mut self, now: Nanos, emit: &mut impl FnMut(Data)) {
        if self.timers.alarm() <= now {
            self.ring(now, emit);
            if self.timers.has_given_up {
                return;
            }
        }
        self.timers.pacing = NEVER;
        let sent_before = self.sent_segments;
        let hold = if self.buffer.unsent == 0 && self.board.lost.is_empty() {
            Hold::NothingToSend
        } else {
            self.send_all(now, emit)
        };
        if hold == Hold::Pacing {
            self.timers.pacing = self.next_departure;
        }
        let is_full = hold == Hold::CongestionWindow || self.window_room() == 0;
        if self.sent_segments > sent_before || (is_full && self.buffer.unsent > 0) {
            self.validate_window(is_full, now);
        }
        self.watch_closed_window(hold == Hold::PeerWindow, now);
        self.look_after_writer();
        self.activity_times.switch(self.activity(hold), now);
    }

    fn send_all(&mut self, now: Nanos, emit: &mut impl FnMut(Data)) -> Hold {
        let is_one_segment = self.buffer.unsent <= self.mss && self.board.lost.is_empty();
        let burst = if is_one_segment { 1 } else { self.burst_size() };
        loop {
            let lost = self.board.lost.first().filter(|_| self.phase.resends());
            if lost.is_none() && self.buffer.unsent == 0 {
                return Hold::NothingToSend;
            } else if self.next_departure > now {
                return Hold::Pacing;
            } else if self.window_room() == 0 {
                return Hold::CongestionWindow;
            }
            let segments = self.window_room().min(burst);
            if let Some(lost) = lost {
                emit(self.resend(
                    lost.start..lost.end.min(lost.start + segments * self.mss),
                    now,
                ));
                continue;
            }
            // A burst is at most half the window, so that one lost burst does not stop all
            // acknowledgements.
            match self.next_length(segments.min((self.window.size / 2).max(1)), burst, now) {
                Ok(length) => emit(self.send_new(length, now)),
                Err(hold) => return hold,
            }
            self.look_after_writer();
        }
    }

    /// How much of a write leaves while it is being copied, without the kernel looking for room again.
    ///
    /// It looks only as it starts a packet. While bursts are smaller than packets, each is split off the
    /// front of one packet, which the write then fills again (`tcp_push_one`). So a large write overruns a
    /// small buffer, until half of the peer's largest window forces the packet out (`forced_push`).
    pub(super) fn passes_unchecked(&self) -> Bytes {
        let room = self.buffer.size.saturating_sub(self.board.memory());
        if room == 0
            || self.buffer.unsent > 0
            || self.control.paces()
            || !self.board.lost.is_empty()
        {
            return 0;
        }
        let burst = self.burst_size() * self.mss;
        if burst >= self.buffer.packet {
            return 0;
        }
        let until_forced = room.next_multiple_of((self.largest_peer_window / 2).max(1));
        let splittable = self.buffer.splittable(self.board.memory(), burst);
        until_forced
            .min(splittable)
            .min(self.window_room() * self.mss)
            .min(self.peer_room())
    }

    /// `tcp_tso_autosize`. Reno and CUBIC do not pace, but have a rate for this: twice the window
    /// a round trip early in slow start, and 1.2 times after (`tcp_pacing_ss_ratio`, `tcp_pacing_ca_ratio`).
    fn burst_size(&self) -> Segments {
        let (rate, least) = match &self.control {
            Control::Bbr(bbr) => (bbr.pacing_rate(), bbr.least_burst()),
            Control::LossBased(_) => {
                let gain = if self.window.size < self.window.threshold / 2 {
                    2.0
                } else {
                    1.2
                };
                let window = self.window.size.max(self.board.outstanding_segments());
                (gain * window as f64 / self.rtt.smoothed() as f64, 2)
            }
        };
        let for_nearness = LARGEST_BURST >> (self.rtt.least() / NEARNESS).min(63);
        let bytes =
            (rate * BURST_TIME * self.mss as f64).min(LARGEST_BURST as f64) as Bytes + for_nearness;
        (bytes.min(LARGEST_BURST) / self.mss).max(least)
    }

    pub(super) fn peer_room(&self) -> Bytes {
        self.peer_window.saturating_sub(self.board.outstanding())
    }

    fn next_length(&self, segments: Segments, burst: Segments, now: Nanos) -> Result<Bytes, Hold> {
        let (unsent, peer_room) = (self.buffer.unsent, self.peer_room());
        if peer_room < unsent.min(self.mss) {
            return Err(Hold::PeerWindow);
        }
        if unsent > self.mss {
            self.defer(burst, now).map_or(Ok(()), Err)?;
        }
        let length = unsent.min(peer_room).min(segments * self.mss);
        // Nagle's rule in Minshall's form: one short segment at a time.
        if self.nodelay || self.short_segment_end <= self.board.acknowledged {
            Ok(length)
        } else {
            Some(length - length % self.mss)
                .filter(|&whole| whole > 0)
                .ok_or(Hold::Gathering)
        }
    }

    /// A small burst waits for an acknowledgement that is about to make room for a larger (`tcp_tso_should_defer`).
    fn defer(&self, burst: Segments, now: Nanos) -> Option<Hold> {
        let (window_room, peer_room) = (self.window_room() * self.mss, self.peer_room());
        let (room, packet) = (
            window_room.min(peer_room),
            self.buffer.unsent.min(self.buffer.packet),
        );
        let is_large = room >= burst * self.mss
            || (self.buffer.unsent > packet && room >= packet)
            || room >= self.peer_window.min(self.window.size * self.mss) / WINDOW_PARTS;
        if is_large || self.phase.resends() || now > self.next_departure + MILLISECOND {
            return None;
        }
        let next_ack = self.board.oldest_sent_at()? + self.rtt.smoothed();
        (next_ack <= now + MILLISECOND.min(self.rtt.smoothed() / 2)).then_some(match room {
            _ if room > packet => Hold::Gathering,
            _ if window_room < peer_room => Hold::CongestionWindow,
            _ => Hold::PeerWindow,
        })
    }

    pub(super) fn send_new(&mut self, length: Bytes, now: Nanos) -> Data {
        let (start, was_idle) = (self.board.next, self.board.outstanding() == 0);
        let segments = self.board.segments_in(length);
        if length < segments * self.mss {
            self.short_segment_end = start + length;
        }
        self.buffer.unsent -= length;
        let data = self.send(start..start + length, segments, now);
        if was_idle {
            self.restart_timers(now);
        } else {
            self.schedule_loss_probe(self.board.oldest_sent_at().unwrap_or(now), now);
        }
        data
    }

    pub(super) fn resend(&mut self, bytes: Range<Bytes>, now: Nanos) -> Data {
        let segments = self.board.segments_in(bytes.end - bytes.start);
        self.board.lost.remove_below(bytes.end);
        self.retransmitted_segments += segments;
        self.phase.note_resent(bytes.end);
        if bytes.start == self.board.acknowledged {
            self.restart_timeout(now);
        }
        self.send(bytes, segments, now)
    }

    fn send(&mut self, bytes: Range<Bytes>, segments: Segments, now: Nanos) -> Data {
        if self.board.in_flight == 0 {
            self.control.resume(
                now - self.last_sent_at,
                &self.delivery,
                &mut self.window,
                now,
            );
        }
        self.last_sent_at = now;
        self.sent_segments += segments;
        self.phase.note_sent(segments);
        self.pace(bytes.end - bytes.start, now);
        let stamp = self.delivery.stamp(self.board.outstanding() == 0, now);
        self.board.record(bytes, segments, stamp, now)
    }

    /// The first window is not paced. After a burst that left late, the next pause may be cut by up
    /// to half.
    fn pace(&mut self, length: Bytes, now: Nanos) {
        let late = now.saturating_sub(self.next_departure);
        self.next_departure = self.next_departure.max(now);
        if let Control::Bbr(bbr) = &self.control
            && self.sent_segments >= INITIAL_WINDOW
        {
            let time = (length as f64 / (self.mss as f64 * bbr.pacing_rate())) as Nanos;
            self.next_departure = self
                .next_departure
                .saturating_add(time - late.min(time / 2));
        }
    }

    fn validate_window(&mut self, is_full: bool, now: Nanos) {
        self.validation
            .note_use(is_full, &self.board, &self.window, now);
        if self.shrinks_unused_window {
            let program_is_limit = matches!(self.phase, Phase::Open) && !self.buffer.writer_waits;
            self.validation
                .decay(&mut self.window, program_is_limit, self.rtt.timeout(), now);
        }
    }

    fn activity(&self, hold: Hold) -> Activity {
        match hold {
            Hold::PeerWindow => Activity::HeldByPeerWindow,
            Hold::NothingToSend if self.buffer.writer_waits => Activity::HeldBySendBuffer,
            Hold::NothingToSend if self.board.outstanding() == 0 => Activity::Idle,
            _ => Activity::Sending,
        }
    }
}
