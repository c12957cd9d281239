//! Replay, or a subscriber's apply worker, is too slow.

use super::{Case, Rule, Use, busy_process};
use crate::answers::judge::observed::Observed;
use crate::answers::judge::real_servers::{self, MUCH_IO, OFF, configure, configured, share_in};
use crate::answers::remedy::{Remedy, in_round_mebibytes};
use crate::results::{Limit, Work};
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::units::{Rate, RateLimit, Spelling};

pub const RULE: Rule = Rule {
    limit: Limit::Apply,
    entry: Entry::new(
        "apply",
        "Replay is slower than the WAL arrives, or commits with `remote_apply` wait for it. No \
         setting of the network helps. If it waits for reads, turn on `recovery_prefetch`, raise \
         `shared_buffers` or get faster storage. If it is on a CPU, it takes a faster core or \
         less to replay, such as fewer indexes. A subscriber can also be given several \
         subscriptions.",
    ),
    remedies: |case, _| Vec::from_iter(faster_replay(case)),
};

/// Paused replay is an experiment on a backlog, and no limit of its throughput. The share may exceed one.
pub fn replay(run: &Observed) -> Option<Use> {
    let real = real_servers::replay_capacity(run)
        .filter(|_| !real_servers::replay_capacity_is_estimate(run) || run.spec.catches_up());
    let (rate, flushed) = (run.standby()?.apply_rate.rate().or(real)?, run.throughput());
    let evidence = format!("The standby flushed {flushed}, and replays {rate} at most.");
    let (share, cause) = (
        flushed.over(rate),
        real_servers::slow_replay(run, &evidence),
    );
    share.is_finite().then_some(Use { share, cause })
}

pub fn apply_worker(run: &Observed) -> Option<Use> {
    real_servers::apply_worker(run).map(busy_process)
}

fn faster_replay(case: &Case) -> Option<Remedy> {
    const HOW: &str = "Faster storage or recovery_prefetch may give that.";
    Some(match case.main.standby()?.apply_rate.rate() {
        None if case.main.spec.pgbench_load().is_some() => of_a_real_process(case.main)?,
        None => Remedy::say(format!("Replay must be faster. {HOW}")),
        // At a recovery target the call that resumes replay ends recovery, so it is no line to paste.
        Some(Rate::ZERO) => {
            Remedy::say("Resume replay.").set(Setting::ApplyRate, &RateLimit::Unlimited)
        }
        Some(rate) => {
            let faster = in_round_mebibytes(case.needed(rate, 2.0, 1));
            let text = format!("Replay must be faster, such as {}. {HOW}", faster.spell());
            Remedy::say(text).set(Setting::ApplyRate, &faster)
        }
    })
}

/// None where nothing is known of how replay spent its time.
fn of_a_real_process(run: &Observed) -> Option<Remedy> {
    let time = run.stream().replay.as_ref()?.time.as_ref()?;
    let is_logical = run.spec.is_logical();
    let kind = if is_logical {
        "apply_worker"
    } else {
        "startup"
    };
    let prefetch = configured(run, "recovery_prefetch");
    let moves_pages = share_in(run, kind, "IO:DataFile") > MUCH_IO;
    match time.waits_for {
        Work::Reads if !is_logical && prefetch.is_some_and(|it| OFF.contains(&it)) => {
            let text = "Let replay ask for pages before it needs them.";
            Some(configure(run, text, "recovery_prefetch", "try")?.line("recovery_prefetch = try"))
        }
        Work::Other | Work::Unreported | Work::WalFlush => None,
        Work::Cpu | Work::Reads | Work::Writes
            if moves_pages && configured(run, "shared_buffers").is_none() =>
        {
            let text = "Replay moves pages in and out of shared_buffers, so raise that, to 1GB if \
                        it is less.";
            configure(run, text, "shared_buffers", "1GB")
        }
        Work::Reads | Work::Writes => Some(Remedy::say(
            "Replay waits for the storage of the tables, so it takes faster storage, or \
             shared_buffers that hold the pages that change.",
        )),
        Work::Cpu if is_logical => Some(Remedy::say(
            "One worker applies all of a subscription's changes, so no setting of the link helps. \
             It takes fewer indexes or triggers on the subscriber, or several subscriptions; no \
             run here can show by how much.",
        )),
        Work::Cpu => Some(Remedy::say(
            "One process replays all the WAL, so no setting of the link helps. It takes a faster \
             core, or less to replay, such as fewer indexes; no run here can show by how much.",
        )),
    }
}
