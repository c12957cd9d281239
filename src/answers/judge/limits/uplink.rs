//! The line that all of the primary's standbys share is full.

use std::fmt;

use super::{Case, FULL, Resource, Rule, Sign};
use crate::answers::judge::cause::Mechanism;
use crate::answers::judge::observed::Observed;
use crate::answers::remedy::{Remedy, orderable_bandwidth};
use crate::results::{Limit, StreamMeasurement};
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::units::{Rate, Spelling};

pub(super) const RULE: Rule = Rule {
    limit: Limit::Uplink,
    entry: Entry::new(
        "uplink",
        "The primary's `uplink` is full. Each standby that streams from the primary gets its own \
         copy of the WAL across it. Get a wider one, or let one distant standby stream from \
         another.",
    ),
    remedies: |case, mechanism| Vec::from_iter(wider_uplink(case, mechanism)),
};

pub struct FullUplink {
    /// What the headers leave of it, for each standby.
    room: Rate,
    share: f64,
}

fn sharers(run: &Observed) -> u32 {
    run.spec.topology.standbys_on_primary_line().count() as u32
}

impl Sign for FullUplink {
    const LIMIT: Limit = Limit::Uplink;

    fn of(run: &Observed) -> Option<Self> {
        let topology = &run.spec.topology;
        let line = topology.line_to(run.node)?;
        let sent = |stream: &StreamMeasurement| {
            let window = stream
                .window
                .as_ref()
                .filter(|_| topology.line_to(stream.standby).is_some())?;
            let tcp = window.tcp.as_ref();
            Some(tcp.map_or(window.bytes_per_second, |it| it.acked_bytes_per_second))
        };
        let sent: f64 = run.measurement.streams.iter().filter_map(sent).sum();
        let room = line.payload_rate()?;
        Some(Self {
            room: room.times(f64::from(sharers(run)).recip()),
            share: sent / room.bytes_per_second(),
        })
    }
}

impl Resource for FullUplink {
    fn used(&self) -> f64 {
        if self.share >= FULL { 1.0 } else { self.share }
    }
}

impl fmt::Display for FullUplink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The standby's share of the primary's uplink is {} after headers.",
            self.room
        )
    }
}

fn wider_uplink(case: &Case, mechanism: Mechanism) -> Option<Remedy> {
    let line = case.main.spec.topology.primary_line();
    let present = line
        .filter(|_| mechanism == Mechanism::Rate)?
        .bandwidth
        .rate()?;
    let wider = orderable_bandwidth(case.needed(present, 2.0, sharers(case.main)));
    let text = format!("Get a wider uplink, such as {}.", wider.spell());
    Some(Remedy::say(text).set(Setting::Uplink, &wider))
}
