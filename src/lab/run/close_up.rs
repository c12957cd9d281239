//! Looking at a run from one millisecond to the next.

use std::time::{Duration, Instant};

use super::replays;
use crate::network::topology::NodeId;
use crate::replication::streaming::{Journal, Recording};
use crate::results::{CloseUp, Measurement, RunResult};
use crate::spec::{Detail, RunSpec, Setting};
use crate::values::failure::{Context, Result};
use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Moment, Spelling};

pub const LOOK_INTERVAL: Duration = Duration::from_millis(1);
/// A viewer shows no more at once.
const MOST_STANDBYS: usize = 8;
/// On a shorter link a CPU is the usual limit, and looks a millisecond apart see nothing of a round trip.
const SHORTEST_RTT: Duration = Duration::from_millis(5);
/// A replay is the start of the run that it repeats.
const LONGEST_REPLAY: Duration = Duration::from_secs(10);

/// Whether a few round trips can stand for the whole run.
pub fn has_close_up(spec: &RunSpec) -> bool {
    spec.wal().is_some()
        && spec.topology.standby_count() == 1
        && spec.topology.link_to(NodeId::FIRST_STANDBY).rtt >= SHORTEST_RTT
        && spec.story.events.is_empty()
        && spec.story.period.is_none()
}

/// The standbys whose journals are to be opened.
pub fn recorded_standbys(spec: &RunSpec) -> impl Iterator<Item = NodeId> {
    let is_recorded = spec.measuring.detail != Detail::None;
    let standbys = spec.topology.standbys().take(MOST_STANDBYS);
    standbys.filter(move |_| is_recorded)
}

/// Keeps as much of the recordings as was asked for.
pub fn added(
    spec: &RunSpec,
    recordings: Vec<Recording>,
    mut measurement: Measurement,
) -> Measurement {
    let window = measurement.streams[0].window.as_ref();
    if let Some((first, window)) = recordings
        .first()
        .zip(window)
        .filter(|_| has_close_up(spec))
    {
        let rtt = spec.topology.link_to(NodeId::FIRST_STANDBY).rtt;
        measurement.close_up = CloseUp::of(first, rtt, window.bytes_per_second).map(Box::new);
    }
    if spec.measuring.detail == Detail::Whole {
        measurement.recordings = recordings;
    }
    measurement
}

/// Starts a thread that looks at a kernel's socket until the journal closes.
pub fn watch_socket(
    journal: &Journal,
    epoch: Instant,
    look: impl Fn() -> Option<TcpInfo> + Send + 'static,
) -> Result<()> {
    let journal = journal.clone();
    let watch = move || {
        while journal.is_open() {
            if let Some(tcp) = look() {
                journal.note_socket(Moment::START + epoch.elapsed(), &tcp);
            }
            let past_a_tick = epoch.elapsed().as_nanos() % LOOK_INTERVAL.as_nanos();
            std::thread::sleep(LOOK_INTERVAL - Duration::from_nanos(past_a_tick as u64));
        }
    };
    let thread = std::thread::Builder::new().name("journal".to_owned());
    let started = thread.spawn(watch).map(drop);
    started.or_fail("cannot start a thread")
}

/// A measured run has kept its own. A modelled one is played again, which keeps large sweeps small.
pub fn close_up_of(run: &RunResult) -> Option<Box<CloseUp>> {
    if !run.is_modelled() {
        return run.close_up.clone();
    }
    let texts = run.settings.to_texts();
    // A report opens no file that a stranger's results may name.
    let is_unset = |setting: Setting| {
        let value = texts.get(setting.name());
        value.is_none_or(|it| it == setting.declaration().default)
    };
    if !is_unset(Setting::WalDir) || texts.values().any(|it| it.contains("trace:")) {
        return None;
    }
    let length = texts.get(Setting::Duration.name());
    let length = length.and_then(|it| Duration::parse(it).ok());
    let length = length.unwrap_or(LONGEST_REPLAY).min(LONGEST_REPLAY);
    let shorter = [
        (Setting::Duration, length.spell()),
        (Setting::Volume, "none".to_owned()),
    ];
    let spec = RunSpec::from_changed_texts(&texts, &shorter).ok();
    let mut spec = spec.filter(|it| it.is_modelled() && has_close_up(it))?;
    spec.measuring.detail = Detail::CloseUp;
    replays::measure(&spec).ok()?.close_up
}
