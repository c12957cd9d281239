//! One end of an established connection.

use std::time::Duration;

use super::receive::ReceiveHalf;
use super::segment::Data;
use super::send::{Report, SendHalf};
use super::{Config, Nanos, Segment};
use crate::values::units::{Moment, Size};

/// Only [`Socket::transmit`] sends packets.
#[derive(Debug)]
pub struct Socket {
    sending: SendHalf,
    receiving: ReceiveHalf,
    mss: u32,
    echo: Nanos,
}

impl Socket {
    /// `handshake` is the round trip that opening the connection took.
    pub fn new(config: &Config, handshake: Duration, now: Moment) -> Self {
        let now = now.as_nanos();
        Self {
            sending: SendHalf::new(config, handshake.as_nanos() as Nanos, now),
            receiving: ReceiveHalf::new(config, now),
            mss: config.mss,
            echo: now,
        }
    }

    /// A non-blocking `send`. Returns how much it took, which is nothing if it would block.
    pub fn write(&mut self, size: Size, now: Moment) -> Size {
        Size(self.sending.write(size.0, now.as_nanos()))
    }

    /// A non-blocking `recv`.
    pub fn read(&mut self, most: Size, now: Moment) -> Size {
        Size(self.receiving.read(most.0, now.as_nanos()))
    }

    pub fn is_readable(&self) -> bool {
        self.receiving.unread() > 0
    }

    /// Whether `poll` would call it writable. A write may succeed well before that.
    pub fn is_writable(&self) -> bool {
        self.sending.is_writable()
    }

    pub fn receive(&mut self, segment: &Segment, now: Moment) {
        self.echo = segment.timestamp;
        // A segment that lies wholly before the window is answered, but its header is not read (`tcp_sequence`).
        if !self.receiving.is_before_window(segment.data) {
            self.sending.acknowledge(&segment.ack, now.as_nanos());
        }
        self.receiving
            .receive(segment, self.sending.rtt(), now.as_nanos());
    }

    /// When [`Socket::transmit`] next has work, unless something happens before.
    pub fn next_timer(&self) -> Moment {
        Moment::from_nanos(self.sending.next_timer().min(self.receiving.next_timer()))
    }

    /// Runs the timers that are due, and sends all that may be sent.
    pub fn transmit(&mut self, now: Moment, mut send: impl FnMut(&Segment)) {
        let now = now.as_nanos();
        let Self {
            sending,
            receiving,
            mss,
            echo,
        } = self;
        let mut emit = |receiving: &mut ReceiveHalf, data: Data| {
            let ack = receiving.acknowledge(data.length > 0, now);
            send(&Segment {
                data,
                ack,
                mss: *mss,
                timestamp: now,
                echo: *echo,
            });
        };
        sending.transmit(now, &mut |data| emit(receiving, data));
        if !sending.has_given_up() && receiving.must_acknowledge(now) {
            emit(receiving, Data::default());
        }
    }

    /// The connection has been sending without loss for `time` more than its caller's clock shows.
    pub fn age(&mut self, time: Duration) {
        self.sending.age(time.as_nanos() as Nanos);
    }

    /// Its retransmissions have gone unanswered for too long. It must be closed, and tells the peer nothing.
    pub fn has_given_up(&self) -> bool {
        self.sending.has_given_up()
    }

    pub fn report(&self, now: Moment) -> Report {
        self.sending.report(now.as_nanos())
    }

    pub fn receive_buffer(&self) -> Size {
        Size(self.receiving.buffer_size())
    }
}
