//! The link is full. `Connection::limit` has the rule.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::search::connection::Connection;
use crate::answers::remedy::{Remedy, orderable_bandwidth};
use crate::results::observation::Cause;
use crate::spec::Setting;
use crate::values::units::{Rate, Spelling};
use crate::values::words;

/// The payload of a full-sized segment on Ethernet.
const PAYLOAD_SHARE: f64 = 1448.0 / 1500.0;

pub struct Bandwidth<'a>(pub &'a Connection<'a>);

/// The link that carries a payload, to the nearest 10 kbit/s.
fn link_for(payload: Rate) -> Rate {
    let steps = payload.bits_per_second() as f64 / PAYLOAD_SHARE / 1e4;
    Rate::from_bits_per_second((steps.round().max(1.0) as u64).saturating_mul(10_000))
}

impl Finding for Bandwidth<'_> {
    const CAUSE: Cause = Cause::Bandwidth;
    const MEANING: &'static str = "The link is full: data waits to be sent, the rate is steady, \
                                   and a queue lengthens the round trip.";

    fn evidence(&self) -> String {
        let flow = self.0.flow;
        format!(
            "The path gives it {}, or {}. Its round trip is {}, against {} at best.",
            flow.throughput,
            link_for(flow.throughput).spell(),
            words::time(self.0.loaded_rtt()),
            words::time(flow.idle_rtt)
        )
    }

    fn remedy(&self) -> Remedy {
        let wider = orderable_bandwidth(link_for(self.0.wanted(2.0)));
        let instead = match self.0.track.is_logical() {
            true => "Publishing fewer tables or columns may do instead.",
            false => "If the WAL holds many full-page images, wal_compression may do instead.",
        };
        Remedy::say(format!(
            "Get more bandwidth, such as {}, or take other traffic off the link. {instead}",
            wider.spell()
        ))
        .set(Setting::Bandwidth, &wider)
    }

    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        vec![(Setting::Bandwidth, link_for(self.0.flow.throughput).spell())]
    }
}
