//! Commits that wait for a synchronous standby, and do not return.

use std::time::Duration;

use super::Raised;
use crate::answers::diagnosis::causes::{LateFlush, NeverApplies, SyncStandbyMissing};
use crate::answers::diagnosis::finding::{Finding, first_found, unknown};
use crate::answers::diagnosis::next_look;
use crate::answers::diagnosis::standby::Judged;
use crate::answers::diagnosis::watch::Server;
use crate::backends::postgres::inspect::rows::{Look, Sender};
use crate::results::observation::{Cause, Health, IncidentKind};
use crate::spec::SynchronousStandbyNames;
use crate::values::units::Spelling;
use crate::values::words;

/// No round trip and no healthy fsync takes this long.
const HUNG: Duration = Duration::from_secs(2);
/// A watch too short to see that goes by the age of the statement, which includes its own work.
const LONG_STATEMENT: Duration = Duration::from_secs(10);

pub fn hung(server: &Server, judged: &mut [Judged]) -> Option<Raised> {
    let setting = server.facts.setting("synchronous_standby_names")?;
    let Ok(SynchronousStandbyNames::List(list)) = SynchronousStandbyNames::parse(setting) else {
        return None;
    };
    let latest = server.latest();
    if latest.in_recovery || !server.facts.sees_all || latest.senders.is_none() {
        return None;
    }
    let waiting = latest.waiting_commits.unwrap_or_default();
    let (missing, stall) = (SyncStandbyMissing::find(server, &list), stall(server));
    let level = server.facts.setting("synchronous_commit");
    let would_wait = waiting.count > 0 || !matches!(level, Some("off" | "local"));
    let is_stalled = stall >= HUNG
        || stall == server.span() && !stall.is_zero() && waiting.longest > Some(LONG_STATEMENT);
    if !(is_stalled || missing.is_some() && would_wait) {
        return None;
    }
    let lead = match (waiting.count, waiting.longest.map(words::time)) {
        (1, Some(age)) => format!("A commit waits for a standby, {age} after its statement began."),
        (count, Some(age)) => {
            format!("{count} commits wait for a standby, one {age} after its statement began.")
        }
        (_, None) => "Every commit will wait.".to_owned(),
    };
    let is_awaited = |it: &Sender| match missing {
        Some(_) => list.priority_of(&it.name).is_some() && !SyncStandbyMissing::can_serve(it),
        None => is_synchronous(it),
    };
    let awaited = judged.iter_mut().filter(|it| {
        it.track.upstream.index == server.index && it.track.last().sender.is_some_and(is_awaited)
    });
    let slowest = awaited.max_by_key(|it| {
        let last = it.track.last();
        (last.waited.flush, last.waited.apply, last.only_receives())
    });
    let blamed = slowest.and_then(|Judged { track, diagnosis }| {
        let of_client = first_found!(LateFlush::find(track), NeverApplies::find(track));
        if let Some(found) = of_client.filter(|_| diagnosis.verdict <= Health::Unknown) {
            (diagnosis.verdict, diagnosis.found) = (Health::Stuck, found);
        }
        let found = match diagnosis.verdict {
            Health::Healthy | Health::Unknown if missing.is_some() => return None,
            Health::Healthy | Health::Unknown => unknown(
                &[Cause::LateFlush, Cause::ReceiverStalled, Cause::PathDown],
                "It has not reported that WAL as flushed.",
                next_look::at_the_standby(track),
            ),
            _ => diagnosis.found.clone(),
        };
        Some(found.after(&format!("That standby is {}.", track.name)))
    });
    let lasted = missing.as_ref().map_or(stall, |it| it.lasted);
    let found = blamed.or(missing.map(|it| it.found()))?.after(&lead);
    Some(Raised::new(IncidentKind::CommitsHung, server, setting, found).lasting(lasted))
}

fn is_synchronous(sender: &Sender) -> bool {
    matches!(sender.sync_state.as_deref(), Some("sync" | "quorum"))
}

/// For how long commits have waited with none returning. A client that gives up and tries again makes
/// another commit the oldest, so standbys that stand still count too.
fn stall(server: &Server) -> Duration {
    let oldest = |look: &Look| look.waiting_commits?.oldest_began;
    let flushed = |look: &Look| {
        let synchronous = look.senders().iter().filter(|it| is_synchronous(it));
        synchronous.map(|it| it.positions.flush).max()
    };
    let latest = server.latest();
    let is_the_same =
        |look: &Look| oldest(look) == oldest(latest) || flushed(look) == flushed(latest);
    server
        .lately(|look| oldest(look).is_some() && is_the_same(look))
        .1
}
