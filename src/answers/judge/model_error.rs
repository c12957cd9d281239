//! How far a modelled throughput may be from a measured one.

use super::Observed;
use crate::network::tcp_settings::SocketBuffer;
use crate::results::{Limit, ModelFacts, Regime};

/// The model's facts with their regime and error. None on any other link.
pub fn state(run: &Observed, limit: Limit) -> Option<ModelFacts> {
    let (facts, regime) = (run.measurement.model.clone()?, regime(run, limit));
    let by_chance = facts
        .outcomes
        .zip(run.window())
        .map_or(0.0, |(outcomes, window)| {
            let figure = window.bytes_per_second;
            // A live load goes no faster for a greater capacity.
            let above = match run.spec.live_load() {
                Some(_) => 0.0,
                None => outcomes.high_bytes_per_second - figure,
            };
            let furthest = (figure - outcomes.low_bytes_per_second).max(above);
            furthest / figure.max(1.0)
        });
    Some(ModelFacts {
        regime,
        error: (regime.error().hypot(by_chance) * 100.0).round() / 100.0,
        ..facts
    })
}

fn regime(run: &Observed, limit: Limit) -> Regime {
    let overflowed = run
        .window()
        .and_then(|window| window.link)
        .is_some_and(|link| link.forward.queue_drops > 0);
    let pauses = run.standby().is_some_and(|standby| standby.pauses())
        || run
            .spec
            .wal()
            .is_some_and(|wal| !wal.sender.read_latency.is_zero());
    if run.sharers() > 1 && (limit == Limit::Bandwidth || overflowed) {
        Regime::SharedLink
    } else if run.is_lossy() {
        Regime::Loss
    } else if run.spec.live_load().is_some() {
        Regime::LiveLoad
    } else if run.spec.is_cluster() || run.has_setback() {
        Regime::Other
    } else if limit == Limit::Bandwidth && !overflowed && !pauses {
        Regime::FullLink
    } else if limit != Limit::Bandwidth && may_grow_buffer_in_a_pause(run) {
        Regime::Autotuning
    } else if overflowed || limit == Limit::Loss {
        Regime::Loss
    } else if pauses {
        Regime::Pauses
    } else {
        Regime::Buffers
    }
}

/// The standby syncs for a round trip or more, and its receive buffer has not reached its limit.
fn may_grow_buffer_in_a_pause(run: &Observed) -> bool {
    let (tcp, size) = (
        run.receiver_tcp(),
        run.tcp().and_then(|tcp| tcp.receive_buffer_bytes),
    );
    tcp.rcvbuf == SocketBuffer::Auto
        && size.is_some_and(|size| size < tcp.tcp_rmem.0.bytes())
        && run.standby().is_some_and(|standby| {
            standby.pauses() && standby.fsync.simulated_time() >= run.link().rtt
        })
}
