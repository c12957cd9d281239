//! The receiving half of a socket.

mod autotune;
mod delayed_ack;
mod reassembly;
mod rtt;
mod window;

use autotune::Autotune;
use delayed_ack::DelayedAck;
use reassembly::Reassembly;
use rtt::ReceiverRtt;
use window::Window;

use super::segment::{Ack, Arrival, Data};
use super::send::Rtt;
use super::{Bytes, Config, Nanos, Segment, memory};

/// The segment size that is assumed until a larger one comes (RFC 9293).
const DEFAULT_MSS: Bytes = 536;

#[derive(Debug)]
pub struct ReceiveHalf {
    offload: bool,
    /// The largest segment so far.
    peer_mss: Bytes,
    latest: Arrival,
    queue: Reassembly,
    window: Window,
    autotune: Autotune,
    rtt: ReceiverRtt,
    round_percent: u64,
    /// When a packet last came or left. A read does not look at the clock (`tcp_mstamp`).
    last_packet_at: Nanos,
    acks: DelayedAck,
}

impl ReceiveHalf {
    pub fn new(config: &Config, now: Nanos) -> Self {
        let window = Window::new(config.receive_buffer, config.mss.into());
        Self {
            offload: config.offload,
            peer_mss: DEFAULT_MSS.min(config.mss.into()) - 1,
            latest: Arrival::default(),
            queue: Reassembly::default(),
            autotune: Autotune::new(
                window.offered(),
                config.mss.into(),
                config.timing.has_spurts,
                now,
            ),
            window,
            rtt: ReceiverRtt::default(),
            round_percent: config.timing.round_percent,
            last_packet_at: now,
            acks: DelayedAck::default(),
        }
    }

    pub fn unread(&self) -> Bytes {
        self.queue.unread()
    }

    pub fn buffer_size(&self) -> Bytes {
        self.window.buffer_size()
    }

    pub fn next_timer(&self) -> Nanos {
        self.acks.due()
    }

    pub fn is_before_window(&self, data: Data) -> bool {
        data.length > 0 && data.end() < self.window.acknowledged()
    }

    pub fn receive(&mut self, segment: &Segment, rtt: &Rtt, now: Nanos) {
        let data = segment.data;
        self.last_packet_at = now;
        let is_new_echo = self.rtt.is_new_echo(segment.echo);
        if data.length == 0 {
            if data.probes_window {
                self.acks.hasten();
            }
            return;
        }
        self.latest = Arrival {
            serial: data.serial,
            end: data.end(),
            is_duplicate: data.end() <= self.queue.next(),
        };
        if self.latest.is_duplicate {
            self.acks
                .begin_quick_ones(self.window.offered(), self.peer_mss);
        }
        let is_expected = data.start == self.queue.next() && !self.queue.has_gap();
        self.acks
            .data_arrived(self.window.offered(), self.peer_mss, rtt, now);
        if Bytes::from(data.length) < self.peer_mss {
            self.acks.short_segment_arrived();
        } else if is_new_echo {
            self.rtt.time_echo(self.unread() > 0, now);
        }
        self.store(data, segment.mss.into());
        if is_expected {
            self.rtt
                .time_window(self.queue.next(), self.window.offered(), now);
        }
        // Gaps and duplicates are acknowledged at once (RFC 5681). Two full segments are too, unless
        // the reader is so far behind that the window would shrink.
        if !is_expected
            || self.acks.is_quick()
            || (self.owes_two_segments() && self.window_keeps_up())
        {
            self.acks.hasten();
        } else {
            self.acks.delay(rtt, now);
        }
    }

    fn store(&mut self, data: Data, mss: Bytes) {
        let length = Bytes::from(data.length);
        let packet = if self.offload {
            length
        } else {
            length.min(mss)
        };
        let packet_cost = memory::received(packet);
        if length.min(mss) > self.peer_mss {
            self.peer_mss = length.min(mss);
            self.window.learn_overhead(packet, packet_cost);
        }
        let cost = if packet == length {
            packet_cost
        } else {
            packet_cost * length.div_ceil(packet)
        };
        if self.queue.memory() > self.window.buffer_size() {
            self.acks.end_quick_ones();
            if !self.window.make_room(self.queue.memory(), mss) {
                self.queue.collapse();
            }
        }
        let fragments = if packet == length {
            memory::fragments(packet)
        } else {
            0
        };
        self.queue.insert(data.start..data.end(), cost, fragments);
        if self.queue.has_gap() {
            self.window
                .grow_buffer(self.autotune.steady_need() + self.queue.span_of_gaps());
        }
        if self
            .window
            .widen(length, packet, packet_cost, self.queue.memory())
        {
            self.acks.allow_a_quick_one();
        }
    }

    fn owes_two_segments(&self) -> bool {
        self.queue.next() - self.window.acknowledged() > self.peer_mss
    }

    fn window_keeps_up(&self) -> bool {
        self.window.affordable(self.queue.memory(), self.peer_mss) >= self.window.offered()
    }

    pub fn read(&mut self, most: Bytes, now: Nanos) -> Bytes {
        let size = most.min(self.unread());
        if size == 0 {
            return 0;
        }
        self.tune_buffer(size, now);
        let taken = self.queue.take(size);
        let (next, memory) = (self.queue.next(), self.queue.memory());
        if self.owes_two_segments()
            || (memory == 0 && self.acks.is_due_once_read())
            || self.window.is_worth_an_update(next, memory, self.peer_mss)
        {
            self.acks.hasten();
        }
        taken
    }

    /// A read asks for autotuning after each packet that it copies, so a round ends after the first. When the
    /// reader comes back from a pause, nearly all that came meanwhile is then unread, and counts against it.
    fn tune_buffer(&mut self, size: Bytes, now: Nanos) {
        let mut first = size.min(self.queue.first_packet());
        // Without offload a burst stands for many packets. A reader that waits takes each as it comes.
        if !self.offload && (now > self.last_packet_at || first < self.unread()) {
            first = first.min(self.peer_mss);
        }
        let round = self.rtt.estimate().saturating_mul(self.round_percent) / 100;
        let (taken, unread) = (self.queue.taken() + first, self.unread() - first);
        if let Some(need) = self
            .autotune
            .measure(taken, unread, round, self.last_packet_at)
        {
            self.window.grow_buffer(need + self.queue.span_of_gaps());
        }
    }

    pub fn must_acknowledge(&mut self, now: Nanos) -> bool {
        self.acks.fire(now)
    }

    /// The header of a packet that is leaving.
    pub fn acknowledge(&mut self, with_data: bool, now: Nanos) -> Ack {
        let (cumulative, memory) = (self.queue.next(), self.queue.memory());
        self.last_packet_at = now;
        self.acks.sent(with_data, now);
        if self.window.is_half_full(memory) {
            self.acks.end_quick_ones();
        }
        let window = self.window.offer(cumulative, memory, self.peer_mss) as u32;
        Ack {
            cumulative,
            window,
            latest: self.latest,
            sacks: self.queue.sacks(),
        }
    }
}
