//! TCP takes lost packets for congestion.

use std::fmt;

use super::bandwidth::FullLink;
use super::buffers::{self, Pipe};
use super::{Case, FULL, Resource, Rule, Sign};
use crate::answers::judge::cause::Mechanism;
use crate::answers::judge::observed::Observed;
use crate::answers::remedy::Remedy;
use crate::answers::tcp::Window;
use crate::network::tcp_settings::Congestion;
use crate::results::Limit;
use crate::values::glossary::Entry;

pub const RULE: Rule = Rule {
    limit: Limit::Loss,
    entry: Entry::new(
        "loss",
        "TCP takes a lost packet for congestion and slows down, and on a long link it speeds up \
         again only slowly. Packets that overflow a short queue or arrive out of order do the \
         same. Use BBR for the route to that standby, with buffers that hold what arrives while a \
         loss is repaired. After that, only a cleaner path helps.",
    ),
    remedies,
};

/// What made TCP take the path for congested, in segments.
enum Losses {
    Lost(u64),
    Overflowed(u64),
    Reordered(u64),
}

impl Losses {
    /// Packets that a starved lab dropped are not the link's doing.
    fn of(run: &Observed) -> Option<Self> {
        /// Random losses count unless overflows are this many times as common.
        const OUTNUMBERED: u64 = 10;
        let (link, stream) = (run.link(), run.stream());
        let resent = || Some(run.tcp()?.retransmitted_segments).filter(|&count| count > 0);
        // A real path does not count what it drops, so only the sender's retransmissions show it.
        if stream.link.is_none() && run.is_lossy() {
            return resent().map(Self::Lost);
        } else if stream.link.is_none() && link.queue.is_some() {
            return resent().map(Self::Overflowed);
        }
        let dropped = stream.link.filter(|it| it.unintended_drops() == 0)?.forward;
        let measured = run.window()?.link.map(|it| it.forward);
        if dropped.loss_drops > 0
            && measured.is_some_and(|it| it.loss_drops * OUTNUMBERED >= it.queue_drops)
        {
            Some(Self::Lost(dropped.loss_drops))
        } else if run.measurement.is_starved() {
            None
        } else if dropped.queue_drops > 0 {
            Some(Self::Overflowed(dropped.queue_drops))
        } else {
            resent().filter(|_| link.reorder).map(Self::Reordered)
        }
    }
}

impl fmt::Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost(1) => f.write_str("1 segment was lost"),
            Self::Lost(count) => write!(f, "{count} segments were lost"),
            Self::Overflowed(1) => f.write_str("1 segment overflowed the link's queue"),
            Self::Overflowed(count) => write!(f, "{count} segments overflowed the link's queue"),
            Self::Reordered(1) => f.write_str("1 reordered segment was taken for lost"),
            Self::Reordered(count) => write!(f, "{count} reordered segments were taken for lost"),
        }
    }
}

pub struct CongestionWindow {
    losses: Losses,
    pipe: Pipe,
}

impl Sign for CongestionWindow {
    const LIMIT: Limit = Limit::Loss;

    fn of(run: &Observed) -> Option<Self> {
        // A queue that overflows because the link is full is no limit of its own.
        let is_link_full = FullLink::of(run).is_some_and(|link| link.used() >= FULL);
        Some(Self {
            losses: Losses::of(run).filter(|_| !is_link_full)?,
            pipe: Pipe::of(run)?,
        })
    }
}

impl Resource for CongestionWindow {
    fn used(&self) -> f64 {
        self.pipe.flow.use_of(Window::Congestion).needed
    }
}

impl fmt::Display for CongestionWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, which kept TCP's congestion window at {}{}",
            self.losses,
            self.pipe.flow.congestion_window,
            self.pipe.against_the_link()
        )
    }
}

pub struct Repairs(Losses);

impl Sign for Repairs {
    const LIMIT: Limit = Limit::Loss;

    fn of(run: &Observed) -> Option<Self> {
        run.tcp().filter(|tcp| tcp.retransmitted_segments > 0)?;
        Losses::of(run).map(Self)
    }
}

impl fmt::Display for Repairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, and the stream waited while TCP recovered.", self.0)
    }
}

/// A pause's burst can overflow a short queue, and leave a window that is too small to cover the next pause.
pub(super) fn against_overflows(case: &Case, run: &Observed) -> Option<Remedy> {
    let overflows = matches!(Losses::of(run)?, Losses::Overflowed(_));
    (overflows && run.sender_tcp().congestion != Congestion::Bbr).then(|| {
        Remedy::use_bbr(&case.main.sending_host()).because(
            "The link's queue (--queue) overflows, which keeps TCP from sending during an fsync.",
        )
    })
}

fn remedies(case: &Case, _: Mechanism) -> Vec<Remedy> {
    let run = case.main;
    let buffers = buffers::with_room_for(case, run.link().rtt)
        .map(|it| it.because("BBR needs room for what arrives while a loss is repaired."));
    if run.sender_tcp().congestion == Congestion::Bbr {
        let last = Remedy::say("BBR is already in use, so only a cleaner path helps.");
        return buffers.into_iter().chain([last]).collect();
    }
    let bbr = Remedy::use_bbr(&run.sending_host());
    let with_buffers = buffers.map(|buffers| bbr.clone().and(Some(buffers)));
    [bbr].into_iter().chain(with_buffers).collect()
}
