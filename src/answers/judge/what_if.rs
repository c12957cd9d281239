//! The same run with one change. Headroom, margins and advice all come from playing these.

use std::time::Duration;

use super::evidence::Evidence;
use super::limits;
use super::load::LoadBalance;
use super::observed::Observed;
use super::retention::{Retention, with_all_wal_kept};
use super::seeding::the_copy;
use super::{retries, waits};
use crate::network::link::LinkKind;
use crate::replication::receiver::Fsync;
use crate::results::Limit;
use crate::spec::{LOSSY_DURATION, RunSpec, STEADY_DURATION, Setting};
use crate::values::failure::{Failure, Result};
use crate::values::units::{Size, Spelling};

/// Long enough for a steady figure, short enough not to double every measured run.
const MEASURED_BACKLOG: Duration = Duration::from_secs(5);
/// A modelled backlog lasts until this much could have crossed, so that what its buffers hold is small beside it.
const LEAST_BACKLOG: Size = Size::mib(16);
/// A load under this share of what the link and the disk allow needs no closer look at its capacity.
const LIGHT_LOAD: f64 = 0.25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhatIf {
    /// A backlog in place of the load, which shows the capacity.
    Backlog,
    /// That for minutes on the model, where TCP's window saws up and down.
    LongBacklog,
    /// A load that is heavier by the error of the capacity, or lighter if a target was missed.
    OtherLoad,
    /// Outages that end a little sooner or later, so that another retry may be the first to get through.
    OtherRetry,
    /// The primary's data as a backlog that is neither synced nor answered, on the model.
    BaseBackup,
    /// The story with no limit on what the primary keeps, on the model. It shows how much is enough.
    AllWalKept,
    /// The run itself on the model, or with the advice taken.
    Advice,
    /// One cost made worse, on the model.
    Margin,
    /// The same with longer leaps, since a search plays dozens.
    RoughMargin,
}

/// Plays a what-if. An inner failure is put up with, and an outer one ends the whole.
pub type Play<'a> = &'a mut dyn FnMut(WhatIf, &RunSpec) -> Result<Result<Observed>>;

/// `spec` on the model link, unless it has something that the model would have to leave out.
pub fn on_the_model(spec: &RunSpec) -> Result<RunSpec> {
    if spec.is_modelled() {
        return Ok(spec.clone());
    }
    let is_local = matches!(spec.link, LinkKind::Loopback | LinkKind::Unix);
    if spec.wal().is_none() || spec.pgbench_load().is_some() || is_local {
        return Err(Failure::input(
            "the model link cannot stand in for this run",
        ));
    }
    spec.with(&[(Setting::Link, LinkKind::Model.spell())])
}

/// The next what-if that the evidence needs, or why it cannot be played. None once there is enough.
pub fn next(evidence: &Evidence) -> Option<(WhatIf, Result<RunSpec>)> {
    for_the_load(evidence)
        .or_else(|| for_lost_wal(evidence))
        .or_else(|| for_the_base_backup(evidence))
}

fn for_lost_wal(evidence: &Evidence) -> Option<(WhatIf, Result<RunSpec>)> {
    let (main, kind) = (&evidence.main, WhatIf::AllWalKept);
    let retention = Retention::of_run(main)?;
    (retention.is_harmed() && !evidence.has_tried(kind))
        .then(|| (kind, with_all_wal_kept(main, &retention)))
}

fn for_the_load(evidence: &Evidence) -> Option<(WhatIf, Result<RunSpec>)> {
    let (main, load) = (&evidence.main, LoadBalance::of(evidence)?);
    // A backlog of messages is no stand-in for decoded rows.
    if main.spec.is_logical() {
        return None;
    }
    let saturated = evidence.saturated();
    let needs_capacity = needs_capacity(evidence, &load);
    let is_erratic = main.is_lossy() || saturated.is_some_and(is_erratic);
    let wanted = [
        (WhatIf::LongBacklog, needs_capacity && is_erratic),
        (WhatIf::Backlog, needs_capacity && saturated.is_none()),
        (WhatIf::OtherLoad, rests_on_the_capacity(main, &load)),
        (WhatIf::OtherRetry, retries::may_turn_the_verdict(main)),
    ];
    let (kind, _) = wanted
        .into_iter()
        .find(|&(kind, is_wanted)| is_wanted && !evidence.has_tried(kind))?;
    let spec = match kind {
        WhatIf::OtherLoad => other_load(main, &load),
        WhatIf::OtherRetry => retries::with_other_timing(main),
        _ => backlog(main, kind == WhatIf::LongBacklog),
    };
    Some((kind, spec))
}

/// Its throughput saws up and down over a longer time than the run had.
fn is_erratic(run: &Observed) -> bool {
    limits::fullest(run).limit == Limit::Loss || run.window().is_some_and(|window| !window.settled)
}

/// A few small commits are so far from any capacity that measuring it would only cost time.
fn needs_capacity(evidence: &Evidence, load: &LoadBalance) -> bool {
    let main = &evidence.main;
    let disk = main.standby().and_then(|standby| standby.disk_rate.rate());
    let best = main.spec.best_rate(main.node).into_iter().chain(disk).min();
    load.has_background()
        || main.spec.base_backup().is_some()
        || main.is_lossy()
        || main.fell_behind()
        || best.is_some_and(|best| load.demand >= best.times(LIGHT_LOAD))
        || main.is_in_a_cascade()
        || evidence.is_awaited && waits::commits_queue(main)
}

/// Where a step of the load fills the stream, a small error of the model's can change a peak many times over.
fn rests_on_the_capacity(main: &Observed, load: &LoadBalance) -> bool {
    let targets = main.targets();
    main.spec.is_modelled()
        && main.spec.story.period.is_some()
        && (targets.max_lag.or(targets.max_data_loss).is_some()
            || targets.max_commit_latency.is_some())
        && load.peak.is_some()
        && load.stream.is_some_and(|it| load.busiest > it.low)
}

fn other_load(main: &Observed, load: &LoadBalance) -> Result<RunSpec> {
    let stream = load.stream.ok_or(Failure::failed("no capacity is known"))?;
    let edge = if main.misses_a_target() {
        stream.high
    } else {
        stream.low
    };
    let wal_rate = load.load.wal_rate.times(stream.seen.over(edge));
    main.spec.with(&[(Setting::WalRate, wal_rate.spell())])
}

fn for_the_base_backup(evidence: &Evidence) -> Option<(WhatIf, Result<RunSpec>)> {
    let main = &evidence.main;
    let needs_copy = Retention::of_run(main).is_some_and(|it| it.has_lost_wal());
    let new_copy = main.spec.data_size().filter(|_| needs_copy);
    let size = main.spec.base_backup().or(new_copy);
    let size = size.filter(|_| !evidence.has_tried(WhatIf::BaseBackup))?;
    Some((WhatIf::BaseBackup, the_copy(&main.spec, main.node, size)))
}

/// The standby of `main` with a backlog. Other standbys would only take this machine's CPU, and an upstream would
/// hide what this step carries.
fn backlog(main: &Observed, is_long: bool) -> Result<RunSpec> {
    let (rtt, best) = (main.link().rtt, main.spec.best_rate(main.node));
    let duration = if is_long {
        LOSSY_DURATION
    } else if main.spec.is_modelled() {
        STEADY_DURATION.max(best.map_or(Duration::ZERO, |rate| rate.time_for(LEAST_BACKLOG)))
    } else {
        let asked = main.spec.measuring.duration();
        asked.map_or(MEASURED_BACKLOG, |asked| asked.min(MEASURED_BACKLOG))
    };
    let mut changes = Vec::new();
    let mut set = |setting, text: &str| changes.push((setting, text.to_owned()));
    set(Setting::Volume, "none");
    set(Setting::BaseBackup, "none");
    set(Setting::WalRate, "unlimited");
    set(Setting::Clients, "0");
    set(Setting::Workload, "messages");
    set(Setting::Outage, "none");
    set(Setting::Duration, &duration.max(rtt * 20).spell());
    // Storing all that a backlog delivers takes much space, and matters only to a real fsync.
    if main.standby().is_some_and(|it| it.fsync != Fsync::Real) {
        set(Setting::Directory, "none");
    }
    if is_long {
        set(Setting::WalDir, "none");
        set(Setting::Warmup, &(duration / 5).spell());
    } else {
        set(Setting::Warmup, "auto");
    }
    let spec = main.spec.alone(main.node).with(&changes)?;
    if is_long {
        on_the_model(&spec)
    } else {
        Ok(spec)
    }
}
