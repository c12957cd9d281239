//! How much WAL each replication slot holds back, and for how long that can go on.

use std::time::Duration;

use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::{Look, ServerHistory, Slot};
use crate::results::observation::{Health, ObservedSlot, ObservedStandby, StandbyKind};
use crate::values::metric::Metric;
use crate::values::units::{Rate, Size};
use crate::values::words;

pub fn describe(server: &ServerHistory, standbys: &[ObservedStandby]) -> Vec<ObservedSlot> {
    let describe = |slot: &Slot| {
        let user = standbys
            .iter()
            .find(|it| it.slot.as_ref() == Some(&slot.name));
        one(server, slot, user.map(|it| it.diagnosis.verdict))
    };
    server.latest().slots.iter().map(describe).collect()
}

fn retained(look: &Look, name: &str) -> Option<(Duration, Size)> {
    let slot = look.slots.iter().find(|slot| slot.name == name)?;
    Some((look.at, look.position()? - slot.restart?))
}

fn one(server: &ServerHistory, slot: &Slot, user: Option<Health>) -> ObservedSlot {
    let is_active = slot.active_pid.is_some();
    let is_lost = slot.wal_status.as_deref() == Some("lost");
    let first = server
        .looks
        .iter()
        .find_map(|look| retained(look, &slot.name));
    let last = retained(server.latest(), &slot.name);
    let growth = first
        .zip(last)
        .filter(|(first, last)| last.0 > first.0)
        .map(|(first, last)| {
            (last.1.bytes() as f64 - first.1.bytes() as f64) / (last.0 - first.0).as_secs_f64()
        });
    let is_abandoned = !is_active && !slot.is_synced && (slot.restart.is_some() || is_lost);
    // The slot of a healthy subscriber grows too, until it moves on at the next snapshot of running transactions.
    let keeps_growing = is_abandoned || user > Some(Health::Behind);
    let rate = growth
        .filter(|&it| it >= 1.0 && keeps_growing)
        .map(Rate::from_bytes_per_second);
    let time_left = rate.zip(slot.room).map(|(rate, room)| rate.time_for(room));

    let mut evidence = match (is_active, last) {
        _ if is_lost => "It is lost, and can no longer be used".to_owned(),
        _ if slot.restart.is_none() => "It has not been used yet, and retains no WAL".to_owned(),
        (true, Some((_, size))) => format!("It is in use, and retains {size}"),
        (true, None) => "It is in use".to_owned(),
        (false, Some((_, size))) if slot.is_synced => {
            format!("It is a copy of a slot of the primary's, and retains {size}")
        }
        (false, Some((_, size))) => format!("Nothing is connected to it, and it retains {size}"),
        (false, None) => "Nothing is connected to it, and it retains WAL".to_owned(),
    };
    evidence += &rate.map_or(".".to_owned(), |rate| format!(", which grows by {rate}."));
    if keeps_growing && !is_lost {
        evidence += &match (slot.room, time_left) {
            (Some(Size::ZERO), _) => {
                " It is past max_slot_wal_keep_size, and the next checkpoint may remove its WAL."
                    .to_owned()
            }
            (_, Some(time)) => format!(
                " At that rate it reaches max_slot_wal_keep_size in {}.",
                words::time(time)
            ),
            (Some(room), None) => format!(" It reaches max_slot_wal_keep_size after {room} more."),
            (None, _) => {
                " No max_slot_wal_keep_size limits it, so it can fill the disk.".to_owned()
            }
        };
    }
    // A slot's name has only lower-case letters, digits and underscores, unless the server is no PostgreSQL.
    let drop = format!(
        "SELECT pg_drop_replication_slot('{}');",
        slot.name.replace('\'', "''")
    );
    let remedy = is_abandoned.then(|| match is_lost {
        true => Remedy::say("Drop the slot, and set its consumer up again.").line(drop),
        false => Remedy::say("Bring its consumer back. Drop the slot only if that is gone for good, since it could not resume.")
            .line(format!("-- If it is gone for good: {drop}")),
    });
    ObservedSlot {
        name: slot.name.clone(),
        kind: StandbyKind::of(slot.is_logical),
        active: is_active,
        wal_status: slot.wal_status.clone(),
        retained_bytes: last
            .map(|(_, size)| size.bytes())
            .or(slot.restart.is_none().then_some(0)),
        growth_bytes_per_second: growth,
        seconds_until_limit: time_left.map(|time| time.as_secs_f64()),
        evidence,
        advice: remedy.map(|it| it.untried(Metric::Lag)),
        is_abandoned,
    }
}
