//! Limits that only real servers under a workload have: redo, decoding, a subscriber's apply, and the cores
//! that run the statements. They are recognised by where those processes spent their time.

use std::time::Duration;

use super::cause::{Cause, Mechanism};
use super::observed::Observed;
use crate::answers::remedy::Remedy;
use crate::replication::primary::{Script, SynchronousCommit};
use crate::results::{Limit, NO_WAIT_EVENT, ProcessTime, Replay, Work};
use crate::spec::WalOrigin;
use crate::spec::{ServerSettings, Setting};
use crate::values::units::Rate;
use crate::values::words::percent;
use crate::wal::stats::WORTHWHILE_SHARE;

/// A process that waited for a core this much of the time was held back by the machine.
const STARVED: f64 = 0.3;
/// The lab itself and the servers' background processes take the rest of a full machine.
const FULL_MACHINE: f64 = 0.75;
/// Moving pages or spilled changes through the kernel is worth avoiding once it has this share of the samples.
pub const MUCH_IO: f64 = 0.2;
/// Clients that spent this share in a wait of no known limit were held back by that.
const MOST_OF_THE_TIME: f64 = 0.5;

pub const OFF: [&str; 4] = ["off", "false", "no", "0"];

fn replay_of(run: &Observed) -> Option<&Replay> {
    run.stream().replay.as_ref()
}

/// What a physical standby's startup process takes while WAL is waiting for it.
pub fn replay_capacity(run: &Observed) -> Option<Rate> {
    let capacity = replay_of(run)
        .filter(|_| !run.spec.is_logical())?
        .capacity_bytes_per_second;
    capacity.map(Rate::from_bytes_per_second)
}

pub fn replay_capacity_is_estimate(run: &Observed) -> bool {
    replay_of(run).is_some_and(|replay| replay.is_estimate)
}

/// A busy process as the limit, unless it was the machine that kept it waiting.
fn busy_process(limit: Limit, lead: &str, who: &str, time: &ProcessTime) -> Cause {
    let event = time.wait_event.as_deref().unwrap_or_default();
    let waited = |what: &str| {
        format!(
            "waited for {what} {} of the time, mostly in {event}",
            percent(time.waiting)
        )
    };
    let (limit, mechanism, how) = match time.waits_for {
        _ if time.waiting_for_core > STARVED => {
            let how = format!(
                "waited for a core {} of the time",
                percent(time.waiting_for_core)
            );
            (Limit::Cpu, Mechanism::Rate, how)
        }
        Work::Cpu => (
            limit,
            Mechanism::Rate,
            format!("was on a CPU {} of the time", percent(time.cpu)),
        ),
        Work::Reads => (limit, Mechanism::Rate, waited("reads")),
        Work::Writes => (limit, Mechanism::Rate, waited("writes")),
        Work::WalFlush => (
            Limit::ReceiverFlush,
            Mechanism::Delay,
            waited("its own WAL to be flushed"),
        ),
        Work::Other => (limit, Mechanism::Rate, waited("neither CPU nor disk")),
        Work::Unreported => (
            limit,
            Mechanism::Rate,
            format!(
                "slept {} of the time, in a wait for which this version has no wait event",
                percent(time.waiting)
            ),
        ),
    };
    Cause::new(limit, mechanism, format!("{lead}{who} {how}."))
}

/// Physical replay as the limit. `lead` says how it is known to be behind.
pub fn slow_replay(run: &Observed, lead: &str) -> Cause {
    match replay_of(run).and_then(|replay| replay.time.as_ref()) {
        Some(time) => busy_process(
            Limit::Apply,
            &format!("{lead} "),
            "Its startup process",
            time,
        ),
        None => Cause::new(Limit::Apply, Mechanism::Rate, lead.to_owned()),
    }
}

/// How busy a subscriber's worker was, and the cause if that is the limit.
pub fn apply_worker(run: &Observed) -> Option<(f64, Cause)> {
    let time = replay_of(run)?.time.as_ref()?;
    Some((
        time.busy(),
        busy_process(Limit::Apply, "", "The subscriber's apply worker", time),
    ))
}

/// The same for the walsender that decodes for it. Waiting for the socket or for WAL does not count.
pub fn decoding(run: &Observed) -> Option<(f64, Cause)> {
    let time = run
        .measurement
        .servers
        .as_ref()?
        .logical
        .as_ref()?
        .walsender
        .as_ref()?;
    Some((
        time.busy(),
        busy_process(
            Limit::Decoding,
            "",
            "The walsender, which decodes the WAL,",
            time,
        ),
    ))
}

/// How much of a commit's unexplained wait the busier of a subscription's two processes accounts for.
pub fn wait_for_subscription(run: &Observed, unexplained: Duration) -> Option<(Duration, Cause)> {
    let processes = [apply_worker(run), decoding(run)]
        .into_iter()
        .flatten()
        .filter(|_| run.spec.is_logical());
    let (busy, cause) = processes.max_by(|a, b| a.0.total_cmp(&b.0))?;
    // It takes one commit at a time, so when it is mostly busy they also queue for it.
    let time = if busy > MOST_OF_THE_TIME {
        unexplained
    } else {
        Duration::try_from_secs_f64(busy / run.measurement.commits_per_second?)
            .ok()?
            .min(unexplained)
    };
    Some((time, cause))
}

pub fn clients_wait_for_the_standby(run: &Observed) -> bool {
    run.spec.pgbench_load().is_some() && share_in(run, "clients", "IPC:SyncRep") > MOST_OF_THE_TIME
}

/// How often one run of the user's script waits for the standby, where that is more than once. pgbench counts the
/// whole script as one transaction, but without BEGIN and END each statement commits.
pub fn commits_in_a_script(run: &Observed) -> Option<u32> {
    let load = run
        .spec
        .pgbench_load()
        .filter(|load| matches!(load.script, Script::File(_)))?;
    let lag = &run.following()?.lag;
    let one_wait = match load.commits.level {
        SynchronousCommit::Local => return None,
        SynchronousCommit::RemoteWrite => lag.write.mean_ms?,
        SynchronousCommit::On => lag.flush.mean_ms?,
        SynchronousCommit::RemoteApply => lag.apply.mean_ms?,
    };
    // By Little's law, the clients that wait over the rate give the time that each script waits.
    let waiting = share_in(run, "clients", "IPC:SyncRep") * f64::from(load.commits.clients);
    let waits = (waiting / run.measurement.commits_per_second? * 1e3 / one_wait).round();
    // A shorter lag is too coarse to divide by.
    (one_wait >= 2.0 && waits.is_finite() && waits >= 2.0).then_some(waits as u32)
}

/// The CPU time of one commit, in all the processes that it passes through.
pub fn cpu_for_each_commit(run: &Observed) -> Option<Duration> {
    let cores = run.measurement.servers.as_ref()?.busy_cores?;
    Duration::try_from_secs_f64(cores / run.measurement.commits_per_second?).ok()
}

/// What holds back the commit rate, where that is none of the waits that the simulated primary has too.
pub fn commit_limit(run: &Observed) -> Option<Cause> {
    let servers = run.measurement.servers.as_ref()?;
    let emulator = run.window()?.cpu.as_ref().and_then(|cpu| cpu.emulator);
    let (busy, cores) = (
        servers.busy_cores? + emulator.unwrap_or(0.0),
        run.measurement.cores,
    );
    if busy > FULL_MACHINE * cores as f64 {
        let evidence = format!(
            "pgbench, the servers and the link kept {busy:.1} of this machine's {cores} cores \
             busy."
        );
        return Some(Cause::new(Limit::Cpu, Mechanism::Rate, evidence));
    }
    let is_known = |event: &str| {
        let known = [
            NO_WAIT_EVENT,
            "Client:",
            "Timeout:",
            "IPC:SyncRep",
            "Lock:transactionid",
            "Lock:tuple",
        ];
        known.iter().any(|start| event.starts_with(start))
            || event.to_ascii_lowercase().contains(":wal")
    };
    let mut events = servers.wait_events.as_ref()?.get("clients")?.iter();
    let (event, &share) =
        events.find(|&(event, &share)| share > MOST_OF_THE_TIME && !is_known(event))?;
    let evidence = format!(
        "The clients spent {} of their time in the wait event {event}, which is no part of \
         replication.",
        percent(share)
    );
    Some(Cause::new(Limit::Unknown, Mechanism::Delay, evidence))
}

/// The share of a kind of process's samples in the wait events whose names start so.
pub fn share_in(run: &Observed, kind: &str, start: &str) -> f64 {
    let servers = run.measurement.servers.as_ref();
    let events = servers.and_then(|servers| servers.wait_events.as_ref()?.get(kind));
    let matching = events
        .into_iter()
        .flatten()
        .filter(|(event, _)| event.starts_with(start));
    matching.map(|(_, share)| share).sum()
}

pub fn configured<'a>(run: &'a Observed, name: &str) -> Option<&'a str> {
    let conf = &run.spec.postgres_nodes()?.conf.0;
    conf.iter()
        .rfind(|(it, _)| it == name)
        .map(|(_, value)| value.as_str())
}

/// A change to `postgresql.conf`. It has no line to paste, since a user's own value may be larger than the lab's.
pub fn configure(run: &Observed, text: &str, name: &str, value: &str) -> Option<Remedy> {
    let mut conf = run.spec.postgres_nodes()?.conf.0.clone();
    conf.retain(|(it, _)| it != name);
    conf.push((name.to_owned(), value.to_owned()));
    Some(Remedy::say(text).set(Setting::PostgresConf, &ServerSettings(conf)))
}

/// A sentence to follow the advice of more bandwidth, with its leading space.
pub fn less_to_send(run: &Observed) -> String {
    let origin = run.spec.source().map(|source| &source.origin);
    if !matches!(origin, Some(WalOrigin::Directory(_))) {
        return less_of_a_workload(run).to_owned();
    }
    // The user's own WAL is judged by what was counted in it, or not at all.
    match run.measurement.wal_compression {
        Some(shares) if shares.lz4.min(shares.zstd) <= WORTHWHILE_SHARE => format!(
            " Or set wal_compression, which by `walsim wal stats` would shrink this WAL to {} \
             with lz4, or {} with zstd.",
            percent(shares.lz4),
            percent(shares.zstd)
        ),
        _ => String::new(),
    }
}

fn less_of_a_workload(run: &Observed) -> &'static str {
    let compresses = configured(run, "wal_compression").is_some_and(|it| !OFF.contains(&it));
    if run.spec.is_logical() {
        " A subscriber is sent rows, so publishing fewer tables or columns may do instead; \
         wal_compression does not."
    } else if compresses {
        ""
    } else if run.spec.pgbench_load().is_some() && run.spec.postgres_nodes().is_some() {
        " A sweep over --postgres-conf wal_compression=off,wal_compression=on shows whether that \
         does instead."
    } else {
        " If your WAL holds many full-page images, wal_compression may do instead, but no run here \
         can show that."
    }
}
