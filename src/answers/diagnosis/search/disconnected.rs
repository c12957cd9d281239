//! Why a standby or a subscriber does not stream.
//!
//! The order is that of PostgreSQL's own steps. A standby first replays what it has
//! (`WaitForWALToBecomeAvailable`). Then it connects, compares the system identifier and the timeline
//! (`WalReceiverMain`), and asks for its slot and its WAL (`StartReplication`). A fault that would
//! outlast the others comes before them, since mending those would not help.

use super::{consumer, replay};
use crate::answers::diagnosis::causes::{
    Diverged, LocalReplay, NoConninfo, NoFreeWalsender, NotStreaming, OtherCluster, Promoted,
    SlotInUse, SlotInvalidated, SlotMissing, TimelinePinned, Unreachable, WalRemoved,
};
use crate::answers::diagnosis::finding::{Finding, first_found};
use crate::answers::diagnosis::track::{Origin, Track};
use crate::answers::diagnosis::watch::Server;
use crate::backends::postgres::inspect::rows::Slot;
use crate::results::observation::{Cause, Found};
use crate::values::words;

pub fn explain(track: &Track) -> Found {
    let found = search(track);
    let lead = match track.client.filter(|_| track.last().sender.is_none()) {
        Some(_) => format!(
            "It stopped streaming {} ago",
            words::time(track.time_without_stream())
        ),
        None => "It does not stream".to_owned(),
    };
    let lag = track.last().behind().apply;
    let lag = lag.filter(|_| track.has_exact_position && !track.is_alone());
    let lag = lag.filter(|_| !found.cause.is_another_history());
    found.after(&match lag {
        Some(lag) if track.last().own.is_some() => format!("{lead}, and is {lag} behind."),
        Some(lag) => format!("{lead}, at a position that is now {lag} behind."),
        None => format!("{lead}."),
    })
}

fn search(track: &Track) -> Found {
    let slot = track
        .slot
        .and_then(|name| track.upstream.latest().slot(name));
    let lost = || slot.and_then(SlotInvalidated::find);
    let Some(own) = track.own else {
        let reasons = reasons(track.upstream, slot);
        return first_found!(lost()).unwrap_or_else(|| NotStreaming::unseen(track, reasons));
    };
    if let Some(failure) = &own.failure {
        return first_found!(lost()).unwrap_or_else(|| Unreachable { failure }.found());
    }
    if let Some(subscription) = track.subscription {
        let found = first_found!(lost()).or_else(|| consumer::fault_of(track));
        let found = found.or_else(|| first_found!(NoFreeWalsender::find(track.upstream)));
        return found.unwrap_or_else(|| NotStreaming::of_subscription(subscription, true).found());
    }
    let at_home = first_found!(Promoted::find(track))
        .or_else(|| {
            let held = replay::held(track, &track.points[track.points.len() - 1..])?;
            Some(held.after("It connects only when it has replayed what it has."))
        })
        .or_else(|| first_found!(LocalReplay::find(track), NoConninfo::find(own)));
    let at_upstream = || {
        let found = first_found!(
            OtherCluster::find(track.upstream, own),
            Diverged::find(track.upstream, own),
            lost(),
            WalRemoved::find(track.upstream, own),
            TimelinePinned::find(track.upstream, own),
            SlotMissing::find(track),
            SlotInUse::find(track),
            NoFreeWalsender::find(track.upstream),
        )?;
        let (host, label) = (own.facts.source.host.as_deref(), &track.upstream.label);
        match track.origin {
            Origin::Certain => Some(found),
            Origin::Assumed => Some(found.before(&format!(
                "That holds if {} is {label}.",
                host.unwrap_or("its upstream")
            ))),
            Origin::Elsewhere => None,
        }
    };
    let found = at_home.or_else(at_upstream);
    found.unwrap_or_else(|| NotStreaming::of_standby(track, own).found())
}

/// Every reason why a consumer may be away from `server`, for all that its own views show.
pub fn reasons(server: &Server, slot: Option<&Slot>) -> Vec<Cause> {
    let particular: &[Cause] = match slot {
        Some(slot) if slot.is_synced => return Vec::new(),
        Some(slot) if slot.copies_a_table() => &[Cause::TableSyncError, Cause::NoWorker],
        Some(slot) if slot.is_logical => &[
            Cause::SubscriptionDisabled,
            Cause::ApplyError,
            Cause::NoWorker,
        ],
        _ => &[
            Cause::Promoted,
            Cause::Diverged,
            Cause::TimelinePinned,
            Cause::OtherCluster,
            Cause::WalRemoved,
            Cause::NoConninfo,
            Cause::SlotMissing,
            Cause::SlotInUse,
            Cause::LocalReplay,
            Cause::ReplayPaused,
            Cause::RecoveryTarget,
            Cause::ReplayDelay,
            Cause::ReplayConflict,
        ],
    };
    let is_full = NoFreeWalsender::find(server).map(|_| Cause::NoFreeWalsender);
    let general = is_full
        .into_iter()
        .chain([Cause::Unreachable, Cause::NotStreaming]);
    general.chain(particular.iter().copied()).collect()
}
