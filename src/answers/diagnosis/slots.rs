//! How much WAL each replication slot holds back, and for how long that can go on.

use std::time::Duration;

use super::causes::{OpenTransaction, SlotInvalidated, SlotUnused};
use super::finding::first_found;
use super::standby::Judged;
use super::watch::{Server, Watched};
use crate::backends::postgres::inspect::rows::{Look, Slot};
use crate::results::observation::{Found, Health, ObservedSlot, StandbyKind};
use crate::values::units::{Rate, Size};
use crate::values::words;

/// An idle server writes less than this, and a forecast from it would mean nothing.
const LEAST_GROWTH: f64 = 1024.0;

/// One slot over the recent looks.
pub struct SlotUse<'a> {
    pub watched: &'a Watched,
    pub server: &'a Server,
    pub slot: &'a Slot,
    /// The standby or subscriber that it belongs to, if that is known.
    pub user: Option<&'a Judged<'a>>,
    pub retained: Option<Size>,
    /// In bytes a second.
    growth: Option<f64>,
}

pub fn all<'a>(
    watched: &'a Watched,
    judged: &'a [Judged<'a>],
) -> impl Iterator<Item = SlotUse<'a>> {
    watched.answering().flat_map(move |server| {
        server.latest().slots.iter().map(move |slot| {
            let retained =
                |look: &Look| Some((look.at, look.position()? - look.slot(&slot.name)?.restart?));
            let (first, last) = (
                server.looks.iter().find_map(retained),
                retained(server.latest()),
            );
            let ends = first.zip(last).filter(|(first, last)| last.0 > first.0);
            let uses = |it: &&Judged| {
                it.track.upstream.index == server.index && it.track.slot == Some(&slot.name)
            };
            SlotUse {
                watched,
                server,
                slot,
                user: judged.iter().find(uses),
                retained: last.map(|(_, size)| size),
                growth: ends.map(|(first, last)| {
                    (last.1.bytes() as f64 - first.1.bytes() as f64)
                        / (last.0 - first.0).as_secs_f64()
                }),
            }
        })
    })
}

pub fn describe_all(watched: &Watched, judged: &[Judged]) -> Vec<ObservedSlot> {
    all(watched, judged).map(|it| it.describe()).collect()
}

impl SlotUse<'_> {
    /// Whether one of its figures was the same at every recent look that showed it.
    pub fn stands_still<T: PartialEq>(&self, figure: impl Fn(&Slot) -> T) -> bool {
        let mut seen = (self.server.looks.iter()).filter_map(|look| look.slot(&self.slot.name));
        seen.all(|it| figure(it) == figure(self.slot))
    }

    /// It makes `pg_wal` grow, or has used over half of what `max_slot_wal_keep_size` allows.
    pub fn piles_up(&self) -> bool {
        let is_near_limit = self.slot.room.is_some() && self.slot.room < self.retained;
        is_near_limit || (self.slot.restart).is_some_and(|it| self.server.piles_up_from(it))
    }

    /// Why it does not let go of WAL, if the reason is its own and not its consumer's lag.
    pub fn fault(&self) -> Option<Found> {
        first_found!(
            SlotInvalidated::find(self.slot),
            SlotUnused::find(self),
            OpenTransaction::find(self),
        )
    }

    /// None for a slot that keeps up. A logical one grows even then, between two snapshots.
    fn lasting_growth(&self) -> Option<Rate> {
        let lags = self
            .user
            .is_some_and(|it| it.diagnosis.verdict > Health::Behind);
        let growth = self.growth.filter(|&it| it >= LEAST_GROWTH)?;
        (lags || self.fault().is_some()).then(|| Rate::from_bytes_per_second(growth))
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.lasting_growth()?.time_for(self.slot.room?))
    }

    /// The forecast, unless the slot keeps up.
    pub fn warning(&self) -> Option<String> {
        (self.lasting_growth().is_some() || self.piles_up()).then(|| self.forecast())
    }

    pub fn forecast(&self) -> String {
        let name = &self.slot.name;
        let Some(retained) = self.retained.filter(|_| !self.slot.is_lost()) else {
            return String::new();
        };
        let (growth, holds) = (
            self.lasting_growth(),
            format!("The slot {name} retains {retained}"),
        );
        match (growth, self.slot.room) {
            (_, Some(Size::ZERO)) => format!(
                "{holds}, which is past max_slot_wal_keep_size, so the next checkpoint may \
                 invalidate it."
            ),
            (Some(rate), Some(room)) => format!(
                "{holds}. At {rate} it reaches max_slot_wal_keep_size in {}.",
                words::time(rate.time_for(room))
            ),
            (Some(rate), None) => format!(
                "{holds}, which grows by {rate}. No max_slot_wal_keep_size keeps it from filling \
                 the disk."
            ),
            (None, Some(room)) if self.fault().is_some() => {
                format!("{holds}, and reaches max_slot_wal_keep_size after {room} more.")
            }
            (None, _) => format!("{holds}."),
        }
    }

    pub fn evidence(&self) -> String {
        let state = match self.fault() {
            Some(fault) => fault.evidence,
            None if self.slot.restart.is_none() => "It has not been used yet.".to_owned(),
            None if self.slot.is_synced => "It is a copy of a slot of the primary's.".to_owned(),
            None if self.slot.active_pid.is_none() => "It is read now and then.".to_owned(),
            None => "It is in use.".to_owned(),
        };
        format!("{state} {}", self.forecast()).trim_end().to_owned()
    }

    fn describe(&self) -> ObservedSlot {
        let slot = self.slot;
        ObservedSlot {
            name: slot.name.clone(),
            server: self.server.label.clone(),
            kind: StandbyKind::of(slot.is_logical),
            active: slot.active_pid.is_some(),
            wal_status: slot.wal_status.clone(),
            invalidation_reason: slot.invalidation.clone(),
            retained_bytes: (self.retained.map(Size::bytes))
                .or(slot.restart.is_none().then_some(0)),
            growth_bytes_per_second: self.growth,
            seconds_until_limit: self.time_left().map(|time| time.as_secs_f64()),
            evidence: self.evidence(),
            advice: self.fault().and_then(|it| it.advice),
        }
    }
}
