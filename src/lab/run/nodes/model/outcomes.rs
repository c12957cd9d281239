//! Set-ups in which chance decides how fast the kernel runs.
//!
//! The model makes a short run with each of several small accidents of timing. The run that the user asked for
//! gets the accident that gave the median, and its result gives the lowest and the highest as well. For a
//! live load the short runs have a backlog, so they show the range of the capacity.

use std::time::Duration;

use super::ModelNodes;
use crate::backends::model::{Chance, CompressionTable};
use crate::backends::transport::Source;
use crate::lab::run::experiment::{self, PanicWatch};
use crate::network::tcp_settings::SocketBuffer;
use crate::network::topology::NodeId;
use crate::replication::primary::SynchronousCommit;
use crate::results::Outcomes;
use crate::spec::{RunSpec, Setting, WalStream};
use crate::values::failure::Result;
use crate::values::units::{Rate, Size, Spelling};

const LONGEST_TRIAL: Duration = Duration::from_secs(20);
/// The accidents have had their effect by the end of this, and a live load is played many times for one answer.
const TRIAL_FOR_A_LOAD: [(Setting, &str); 7] = [
    (Setting::WalRate, "unlimited"),
    (Setting::Clients, "0"),
    (Setting::Workload, "messages"),
    (Setting::Outage, "none"),
    (Setting::Volume, "none"),
    (Setting::Warmup, "1s"),
    (Setting::Duration, "3s"),
];
/// No accident was seen to take the capacity beyond these multiples of the usual one.
const WITHIN_REACH: std::ops::Range<f64> = 0.5..3.0;
/// With pauses, a few trials miss the rarest luck. The kernel's best runs were this much faster than theirs.
const BEYOND_THE_TRIALS: f64 = 1.15;
/// A shorter fsync was not seen to upset autotuning.
const LONG_PAUSE: Duration = Duration::from_millis(10);
/// A write overruns a send buffer only while bursts are smaller than packets. Whether slow start leaves them so
/// is open when the buffer allows about this many bytes a second.
const EDGE_OF_AN_OVERRUN: std::ops::Range<f64> = 4e6..10e6;

pub fn explore(
    spec: &RunSpec,
    wal: &WalStream,
    source: &Source,
    compression: &CompressionTable,
) -> Result<(Chance, Option<Outcomes>)> {
    let accidents = accidents(spec, wal);
    let Some(duration) = spec.measuring.duration().filter(|_| !accidents.is_empty()) else {
        return Ok((Chance::USUAL, None));
    };
    let trial = match spec.live_load() {
        Some(_) => spec.with(&TRIAL_FOR_A_LOAD.map(|(it, text)| (it, text.to_owned())))?,
        None => spec.with(&[(Setting::Duration, duration.min(LONGEST_TRIAL).spell())])?,
    };
    let rate_with = |chance| {
        let nodes = ModelNodes::new(
            &trial,
            trial.wal().unwrap_or(wal),
            source,
            compression,
            chance,
        );
        let measured =
            experiment::run(&trial, Box::new(nodes), &PanicWatch::default(), &mut |_| {})?;
        let window = measured.streams[0].window.as_ref();
        Ok((window.map_or(0.0, |window| window.bytes_per_second), chance))
    };
    let usual = rate_with(Chance::USUAL)?;
    if demand(spec, wal).is_some_and(|demand| !WITHIN_REACH.contains(&(demand / usual.0))) {
        return Ok((Chance::USUAL, None));
    }
    let mut rates = accidents
        .into_iter()
        .map(rate_with)
        .collect::<Result<Vec<_>>>()?;
    rates.push(usual);
    tiny_sort::stable::sort_by(&mut rates, |a, b| a.0.total_cmp(&b.0));
    let mut outcomes = Outcomes {
        low_bytes_per_second: rates[0].0,
        high_bytes_per_second: rates[rates.len() - 1].0,
    };
    if outcomes.differ() && tunes_in_pauses(spec, wal) {
        outcomes.high_bytes_per_second *= BEYOND_THE_TRIALS;
    }
    Ok((rates[rates.len() / 2].1, Some(outcomes)))
}

/// About the most bytes a second that a live load writes. None where only the stream or the CPU sets that.
fn demand(spec: &RunSpec, wal: &WalStream) -> Option<f64> {
    let (load, first) = (spec.live_load()?, NodeId::FIRST_STANDBY);
    let commits = match (load.commits.per_second, load.commits.level) {
        _ if load.commits.clients == 0 => 0.0,
        (Some(rate), _) => f64::from(rate),
        (None, SynchronousCommit::Local) => return None,
        (None, _) => {
            let wait =
                spec.topology.link_to(first).rtt + wal.standbys[&first].fsync.simulated_time();
            f64::from(load.commits.clients) / wait.as_secs_f64()
        }
    };
    let of_commits = commits * load.commit_size().unwrap_or_default().bytes() as f64;
    Some(
        load.wal_rate
            .busiest()
            .unwrap_or_default()
            .bytes_per_second()
            + of_commits,
    )
}

/// Those that may matter. Under loss the seed matters far more than timing.
fn accidents(spec: &RunSpec, wal: &WalStream) -> Vec<Chance> {
    let (topology, first) = (&spec.topology, NodeId::FIRST_STANDBY);
    let link = topology.link_to(first);
    if spec.is_cluster()
        || link.loss.fraction() > 0.0
        || (wal.load.is_backlog() && !link.outage.is_empty())
    {
        return Vec::new();
    }
    let sending = topology.sender_tcp(first);
    let send_buffer = sending
        .sndbuf
        .request(Size::ZERO)
        .map_or(sending.tcp_wmem.0, |asked| asked + asked);
    let may_overrun = wal.sender.rule.size.size() > send_buffer
        && EDGE_OF_AN_OVERRUN.contains(&Rate::of(send_buffer, link.rtt).bytes_per_second());
    if tunes_in_pauses(spec, wal) {
        [&Chance::UNUSUAL[..], &Chance::IN_PAUSES].concat()
    } else if may_overrun || topology.standby_count() > 1 {
        Chance::UNUSUAL.into()
    } else {
        Vec::new()
    }
}

fn tunes_in_pauses(spec: &RunSpec, wal: &WalStream) -> bool {
    let (topology, first) = (&spec.topology, NodeId::FIRST_STANDBY);
    topology.tcp(first).rcvbuf == SocketBuffer::Auto
        && wal.standbys[&first].fsync.simulated_time()
            >= topology.link_to(first).rtt.max(LONG_PAUSE)
}
