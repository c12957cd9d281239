//! The link is full.

use std::fmt;
use std::time::Duration;

use super::{Case, FULL, Resource, Rule, Sign, buffers, receiver_flush};
use crate::answers::judge::cause::Mechanism;
use crate::answers::judge::figure::Figure;
use crate::answers::judge::observed::Observed;
use crate::answers::judge::{real_servers, seeding};
use crate::answers::remedy::{Remedy, orderable_bandwidth};
use crate::replication::sender::ChunkSize;
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::units::{Rate, Size, Spelling};
use crate::values::words::{self, percent};

pub const RULE: Rule = Rule {
    limit: Limit::Bandwidth,
    entry: Entry::new(
        "bandwidth",
        "The link is full: the throughput is close to its bandwidth, less the packets' headers. \
         Get more bandwidth, and TCP buffers that can fill it. Or send less: `wal_compression` \
         shrinks WAL with many full-page images, and a subscriber can be sent fewer tables or \
         columns.",
    ),
    remedies: |case, mechanism| Vec::from_iter(wider_link(case, mechanism)),
};

/// TCP keeps a link this full at best.
const FULLEST: f64 = 0.97;

pub struct FullLink {
    bandwidth: Rate,
    /// What the headers leave of it.
    room: Rate,
    share: f64,
}

impl Sign for FullLink {
    const LIMIT: Limit = Limit::Bandwidth;

    fn of(run: &Observed) -> Option<Self> {
        let (link, window) = (run.link(), run.window()?);
        let (bandwidth, room) = (link.bandwidth.rate()?, link.payload_rate()?);
        // The link's own count covers every standby, but also what had to be sent again.
        let share = match (&window.link, &window.tcp) {
            (Some(counters), _) if run.sharers() > 1 => {
                Rate::of(Size(counters.forward.delivered_bytes), window.length).over(bandwidth)
            }
            (_, Some(tcp)) => tcp.acked_bytes_per_second / room.bytes_per_second(),
            _ => run.throughput().over(room),
        };
        Some(Self {
            bandwidth,
            room,
            share,
        })
    }
}

impl Resource for FullLink {
    fn used(&self) -> f64 {
        if self.share >= FULL {
            self.share / FULLEST
        } else {
            self.share
        }
    }
}

impl fmt::Display for FullLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The link was {} full: {} has room for {} after headers.",
            percent(self.share.min(1.0)),
            self.bandwidth.spell(),
            self.room
        )
    }
}

fn wider_link(case: &Case, mechanism: Mechanism) -> Option<Remedy> {
    let (run, link) = (case.main, case.main.link());
    run.spec.wal().filter(|_| mechanism == Mechanism::Rate)?;
    let wider = orderable_bandwidth(case.needed(link.bandwidth.rate()?, 2.0, run.sharers()));
    let less = match case.short {
        Figure::Seeding => seeding::LESS_TO_COPY.to_owned(),
        _ => real_servers::less_to_send(run),
    };
    let can_fill = run.spec.window(run.node) >= wider.size_in(link.rtt * 2 / run.sharers());
    // TCP cannot fill a wider link while each fsync holds its acknowledgements back for round trips.
    let fsync_stalls = case.saturated.mean_fsync() > link.rtt * 2;
    let quicker_fsync =
        receiver_flush::quicker_fsync(case).adding("A slow one would leave the wider link idle.");
    let text = format!("Get more bandwidth, such as {}.{less}", wider.spell());
    Some(
        Remedy::say(text)
            .set(Setting::Bandwidth, &wider)
            .and(fsync_stalls.then_some(quicker_fsync))
            .and(buffers::larger(case, Some(wider), Duration::ZERO).filter(|_| !can_fill)),
    )
}

/// Only a whole message resets the receiver's timeout, and a message that is cut off starts again. Whatever slows
/// the stream that much, the chunk is what stops it.
pub fn smaller_chunks(case: &Case) -> Option<Remedy> {
    let (run, timeout) = (case.saturated, case.main.standby()?.timeout);
    let chunk = case.main.spec.wal()?.sender.rule.size;
    let crossing = Rate::from_bytes_per_second(run.tcp()?.acked_bytes_per_second);
    let takes = crossing.time_for(chunk.size());
    let is_cut_off = run.stream().reconnects > 0 && !timeout.is_zero() && takes >= timeout;
    (is_cut_off && chunk > ChunkSize::STOCK).then(|| {
        Remedy::say(format!(
            "Send smaller chunks, as stock PostgreSQL does. A message of {} takes {} here, so the \
             standby hangs up before it arrives.",
            chunk.spell(),
            words::time(takes)
        ))
        .set(Setting::MaxWalSend, &ChunkSize::STOCK)
    })
}
