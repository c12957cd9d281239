//! What a finite `pg_wal` did to one standby, and what would have got it through.

use std::sync::Arc;
use std::time::Duration;

use super::evidence::Evidence;
use super::observed::Observed;
use super::seeding;
use super::what_if::{WhatIf, on_the_model};
use crate::network::topology::NodeId;
use crate::replication::pg_wal::{Config, Follower, WalSize};
use crate::results::{self, Event, EventKind, KeptWal, Recovered};
use crate::spec::{PlannedEvent, RunSpec, Setting};
use crate::values::failure::Result;
use crate::values::units::{Rate, Size, Spelling};
use crate::values::words;

/// A real copy may take this much longer than the model's, and it is all in vain if the slot is lost.
const SLOWER_COPY: f64 = 1.25;
/// The lab sees what a real checkpoint has done within this time.
const SECONDS_TO_NOTICE: f64 = 0.5;

#[derive(Debug, Clone)]
pub struct Retention {
    spec: Arc<RunSpec>,
    node: NodeId,
    pub config: Config,
    pub standby: Follower,
    pub kept: KeptWal,
    /// When each first happened.
    pub slot_lost: Option<Duration>,
    pub wal_removed: Option<Duration>,
    pub restoring: Option<Duration>,
    pub full: Option<Duration>,
    /// It was the checkpoint at the end of crash recovery that took its slot or its WAL.
    pub is_hit_at_a_restart: bool,
    /// It was still restoring when the run ended, and its lag grew.
    pub restores_too_slowly: bool,
    /// It has streamed since it last lost its slot or its WAL, if it did.
    pub streams_again: bool,
    /// None where WAL piles up without end, and where the model could not tell.
    pub enough: Option<Enough>,
    pub new_copy: Option<Duration>,
}

/// The least that gets through the story, wherever the checkpoints fall.
#[derive(Debug, Clone, Copy)]
pub struct Enough {
    /// For all slots, or for this standby if it has none.
    pub keep_size: Size,
    pub pg_wal_size: Size,
}

impl Retention {
    /// None where the primary keeps its WAL for ever.
    pub fn of(evidence: &Evidence, demand: Rate, busiest: Rate) -> Option<Self> {
        let mut retention = Self::of_run(&evidence.main)?;
        let unharmed = match retention.is_harmed() {
            true => evidence.what_if(WhatIf::AllWalKept),
            false => Some(&evidence.main),
        };
        retention.enough = unharmed
            .filter(|_| !retention.archive_falls_behind(demand))
            .and_then(|run| retention.enough_in(run, busiest));
        let copy = evidence.what_if(WhatIf::BaseBackup);
        retention.new_copy = (copy.filter(|_| retention.has_lost_wal()))
            .and_then(|copy| seeding::time_to_copy(copy, &retention.spec, retention.node));
        Some(retention)
    }

    /// Of standbys that are all alike, it is that of the one which fared worst.
    pub fn of_run(run: &Observed) -> Option<Self> {
        let config = run.spec.pg_wal()?;
        let streams = run.measurement.streams.iter();
        let streams = streams.filter(|it| it.standby == run.node || !run.spec.is_cluster());
        let (stream, kept) = streams
            .filter_map(|it| Some((it, it.kept_wal?)))
            .max_by_key(|(_, kept)| (kept.is_stranded, kept.peak_needed))?;
        let first = |kind| {
            let event = stream.events.iter().find(|it| it.kind == kind)?;
            Some(Duration::from_secs_f64(event.at_seconds))
        };
        let turns = [
            EventKind::SlotLost,
            EventKind::WalRemoved,
            EventKind::Reconnected,
        ];
        let last_turn = stream.events.iter().rfind(|it| turns.contains(&it.kind));
        let recovered = run.following().and_then(|it| it.recovered);
        let restoring = first(EventKind::Restoring);
        let mut events = run.measurement.streams.iter().flat_map(|it| &it.events);
        let full = events.find(|it| it.kind == EventKind::PgWalFull);
        let loss = first(EventKind::SlotLost).or(first(EventKind::WalRemoved));
        let events = run.measurement.streams.iter().flat_map(|it| &it.events);
        let mut restarts = events.filter(|it| it.kind == EventKind::Restarted);
        let is_at = |restart: &Event, loss: Duration| {
            (loss.as_secs_f64() - restart.at_seconds).abs() < SECONDS_TO_NOTICE
        };
        Some(Self {
            is_hit_at_a_restart: loss.is_some_and(|loss| restarts.any(|it| is_at(it, loss))),
            spec: Arc::clone(&run.spec),
            node: stream.standby,
            standby: config.standbys[&stream.standby].clone(),
            config: config.clone(),
            kept,
            slot_lost: first(EventKind::SlotLost),
            wal_removed: first(EventKind::WalRemoved),
            restoring,
            full: full.map(|it| Duration::from_secs_f64(it.at_seconds)),
            restores_too_slowly: restoring.is_some()
                && kept.lacks_wal
                && !kept.is_stranded
                && recovered == Some(Recovered::Never),
            streams_again: full.is_none()
                && last_turn.is_none_or(|it| it.kind == EventKind::Reconnected),
            enough: None,
            new_copy: None,
        })
    }

    /// When the standby lost its slot, or WAL that it could not restore.
    pub fn cut_off(&self) -> Option<Duration> {
        let removed = self.wal_removed.filter(|_| !self.can_restore());
        self.slot_lost.or(removed)
    }

    pub fn is_harmed(&self) -> bool {
        self.full.or(self.cut_off()).is_some()
    }

    pub fn can_restore(&self) -> bool {
        self.standby.restore_rate.is_some()
    }

    /// It gets no WAL any more, from anywhere.
    pub fn gets_no_wal(&self) -> bool {
        !self.can_restore() && (self.kept.is_stranded || self.kept.lacks_wal)
    }

    pub fn needs_a_new_copy(&self) -> bool {
        !self.can_restore() && self.kept.lacks_wal
    }

    /// Only a new copy or the archive can bring it back.
    pub fn has_lost_wal(&self) -> bool {
        self.cut_off().is_some() && self.wal_removed.is_some()
    }

    /// The event that held up its WAL at that time.
    fn event_at(&self, at: Duration) -> Option<&PlannedEvent> {
        let events = self.spec.story.events.iter();
        let mut felt = events.filter(|it| it.holds_up.is_none_or(|it| it == self.node));
        felt.find(|it| (it.span.start..it.span.end()).contains(&at))
    }

    /// How long the slot and `pg_wal` held, from the start of the event that ended one of them.
    pub fn held_for(&self) -> Option<Duration> {
        let end = [self.cut_off(), self.full].into_iter().flatten().min()?;
        Some(self.event_at(end).map_or(end, |it| end - it.span.start))
    }

    /// As in `after 3.0 h of the outage, at 02:02`. It counts from the start of the run unless an event explains it.
    pub fn when(&self, at: Duration) -> String {
        let time = match self.event_at(at) {
            Some(it) => format!("{} of the {}", words::time(at - it.span.start), it.noun()),
            None => words::time(at),
        };
        match self.spec.clock_after(at) {
            Some(clock) => format!("after {time}, at {}", clock.spell()),
            None => format!("after {time}"),
        }
    }

    /// As in `2.1 h after the outage`: when a standby that cannot stream had all that the archive has.
    pub fn when_restored(&self) -> Option<String> {
        let at = self.kept.stranded_at?;
        let events = self.spec.story.events.iter();
        let past = events.filter(|it| it.holds_up == Some(self.node) && it.span.end() <= at);
        let last = past.max_by_key(|it| it.span.end())?;
        let time = words::time(at - last.span.end());
        Some(format!("{time} after the {}", last.noun()))
    }

    pub fn is_seeded(&self) -> bool {
        self.spec.base_backup().is_some()
    }

    /// What a standby that `needed` so much in the run may need in truth.
    pub fn at_most(&self, needed: Size) -> Size {
        let factor = if self.is_seeded() { SLOWER_COPY } else { 1.0 };
        Size((needed.bytes() as f64 * factor) as u64)
    }

    pub fn archive_rate(&self) -> Option<Rate> {
        self.config.archive.as_ref()?.rate.rate()
    }

    pub fn archive_falls_behind(&self, demand: Rate) -> bool {
        self.archive_rate().is_some_and(|rate| rate < demand)
    }

    /// The setting that keeps WAL for this standby, and how much the primary keeps for it in all.
    pub fn keep_size(&self) -> (Setting, WalSize) {
        let (for_slots, for_all) = (
            self.config.max_slot_wal_keep_size,
            self.config.wal_keep_size,
        );
        match self.standby.uses_slot && for_slots >= for_all {
            true => (Setting::MaxSlotWalKeepSize, for_slots),
            false => (Setting::WalKeepSize, for_all),
        }
    }

    fn enough_in(&self, run: &Observed, busiest: Rate) -> Option<Enough> {
        let streams = run.measurement.streams.iter().filter(|it| {
            let has_slot = self.config.standbys[&it.standby].uses_slot;
            it.standby == run.node || (self.standby.uses_slot && has_slot)
        });
        let mut kept = Vec::new();
        for stream in streams {
            let following = stream.window.as_ref()?.following.as_ref()?;
            following.recovered.filter(|it| it.is_full())?;
            kept.push(stream.kept_wal?);
        }
        // Real servers have needed one segment more than the model.
        let (spare, any) = (self.config.segment_size.size(), kept.first()?);
        let needed = self.at_most(kept.iter().map(|it| it.peak_needed).max()?);
        let for_slots = Some(needed).filter(|_| self.standby.uses_slot);
        let held = any.peak_unarchived.max(for_slots.unwrap_or_default());
        let at_the_worst = held + self.config.written_until_removal(busiest);
        (!run.fell_behind()).then_some(Enough {
            keep_size: needed + spare,
            pg_wal_size: any.peak_pg_wal.max(at_the_worst) + spare,
        })
    }

    pub fn for_result(&self) -> results::Retention {
        results::Retention {
            least_keep_size_bytes: self.enough.map(|it| it.keep_size.bytes()),
            least_pg_wal_bytes: self.enough.map(|it| it.pg_wal_size.bytes()),
            peak_unarchived_bytes: self.kept.peak_unarchived.bytes(),
            restored_bytes: self.kept.restored.bytes(),
            streams_again: self.streams_again,
            new_copy_seconds: self.new_copy.map(|time| time.as_secs_f64()),
        }
    }
}

pub fn without_wal_limits(spec: &RunSpec) -> Result<RunSpec> {
    spec.with(&[
        (Setting::MaxSlotWalKeepSize, WalSize::UNLIMITED.spell()),
        (Setting::PgWalSize, WalSize::LARGEST.spell()),
    ])
}

/// The story again with room for everything, and with a slot for a standby that has no other way to get its WAL.
pub fn with_all_wal_kept(run: &Observed, retention: &Retention) -> Result<RunSpec> {
    let spec = without_wal_limits(&on_the_model(&run.spec)?)?;
    match retention.can_restore() {
        true => Ok(spec),
        false => spec.with_for(run.node, &[(Setting::UseSlot, true.spell())]),
    }
}
