//! Whether the primary keeps the WAL that the standby needs, and has room for it.

use std::fmt;
use std::time::Duration;

use super::{Finding, boxed};
use crate::answers::judge::figure::Figure;
use crate::answers::judge::load::LoadBalance;
use crate::answers::judge::retention::Retention;
use crate::results::LoadVerdict;
use crate::spec::Setting;
use crate::values::units::{Rate, Size, Spelling};
use crate::values::words::time;

/// A size that is nearer to its limit than the error of a stream's rate could be beyond it.
const NEAR: f64 = 1.05;

pub fn of(load: &LoadBalance) -> Vec<Box<dyn Finding>> {
    let Some(retention) = &load.retention else {
        return Vec::new();
    };
    let has_story = retention.slot_lost.or(retention.wal_removed).is_some();
    let all = [
        boxed(ArchiveFallsBehind::of(retention, load.demand)),
        boxed(has_story.then(|| CutOff(retention.clone()))),
        boxed(PrimaryStops::of(retention)),
        boxed(Room::of(retention, load.demand)),
    ];
    all.into_iter().flatten().collect()
}

struct ArchiveFallsBehind {
    rate: Rate,
    demand: Rate,
}

impl ArchiveFallsBehind {
    fn of(retention: &Retention, demand: Rate) -> Option<Self> {
        let rate = retention.archive_rate()?;
        (retention.archive_falls_behind(demand)).then_some(Self { rate, demand })
    }
}

impl Finding for ArchiveFallsBehind {
    fn verdict(&self) -> LoadVerdict {
        LoadVerdict::No
    }

    fn short(&self) -> Option<Figure> {
        Some(Figure::Survival)
    }
}

impl fmt::Display for ArchiveFallsBehind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { rate, demand }, hour) = (self, Duration::from_hours(1));
        let growth = demand.size_in(hour) - rate.size_in(hour);
        write!(
            f,
            "The archive takes {rate} of {demand}, so pg_wal grows by {growth} an hour."
        )
    }
}

/// A checkpoint took the standby's slot, or WAL that it needed.
struct CutOff(Retention);

impl Finding for CutOff {
    fn verdict(&self) -> LoadVerdict {
        match self.0.cut_off().is_some() || self.0.restores_too_slowly {
            true => LoadVerdict::No,
            false => LoadVerdict::Yes,
        }
    }

    fn short(&self) -> Option<Figure> {
        (self.verdict() == LoadVerdict::No).then_some(Figure::Survival)
    }

    fn is_always_told(&self) -> bool {
        true
    }
}

impl fmt::Display for CutOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(it) = self;
        match (it.slot_lost, it.wal_removed) {
            (Some(at), _) => write!(f, "The slot is lost after {}.", time(at))?,
            (None, at) => write!(
                f,
                "After {} a checkpoint removes WAL that the standby needs.",
                time(at.unwrap_or_default())
            )?,
        }
        if it.needs_a_new_copy() {
            f.write_str(" The standby then needs a new copy")?;
            return match it.new_copy {
                Some(copy) => write!(f, ", which takes {}.", time(copy)),
                None => f.write_str("."),
            };
        }
        if let Some(at) = it.restoring {
            write!(f, " After {} it restores from the archive.", time(at))?;
        }
        f.write_str(if it.kept.is_stranded {
            " It cannot stream again until the slot is dropped and made anew."
        } else if it.restores_too_slowly {
            " That is slower than the primary writes, so it never catches up."
        } else if it.streams_again {
            " It then streams again."
        } else {
            ""
        })
    }
}

struct PrimaryStops {
    at: Duration,
    size: Size,
}

impl PrimaryStops {
    fn of(retention: &Retention) -> Option<Self> {
        Some(Self {
            at: retention.full?,
            size: retention.config.pg_wal_size.0,
        })
    }
}

impl Finding for PrimaryStops {
    fn verdict(&self) -> LoadVerdict {
        LoadVerdict::No
    }

    fn short(&self) -> Option<Figure> {
        Some(Figure::Survival)
    }
}

impl fmt::Display for PrimaryStops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, at) = (self.size.spell(), time(self.at));
        write!(
            f,
            "After {at} pg_wal is full at {size}, and the primary stops."
        )
    }
}

/// The least that gets through the story, and a limit that was kept only by luck.
struct Room {
    /// None for a standby that needs next to nothing, or can do with the archive.
    keep_size: Option<(Setting, Size)>,
    pg_wal_size: Size,
    is_harmed: bool,
    too_near: Option<(Setting, Size)>,
}

impl Room {
    fn of(retention: &Retention, demand: Rate) -> Option<Self> {
        let (enough, config) = (retention.enough?, &retention.config);
        let (limiting, limit) = retention.keep_size();
        let uses_slot = retention.standby.uses_slot;
        let depends_on_it = (uses_slot || !retention.can_restore())
            && enough.keep_size > config.kept_by_checkpoints(demand);
        let is_near = |size: Size, most: Size| size.bytes() as f64 * NEAR > most.bytes() as f64;
        let near = [
            (depends_on_it && is_near(retention.kept.peak_needed, limit.0))
                .then_some((limiting, limit.0)),
            is_near(enough.pg_wal_size, config.pg_wal_size.0)
                .then_some((Setting::PgWalSize, config.pg_wal_size.0)),
        ];
        let keeping = match uses_slot {
            true => Setting::MaxSlotWalKeepSize,
            false => Setting::WalKeepSize,
        };
        let is_harmed = retention.is_harmed();
        Some(Self {
            keep_size: depends_on_it.then_some((keeping, enough.keep_size)),
            pg_wal_size: enough.pg_wal_size,
            is_harmed,
            too_near: near.into_iter().flatten().find(|_| !is_harmed),
        })
    }
}

impl Finding for Room {
    fn verdict(&self) -> LoadVerdict {
        match self.too_near {
            _ if self.is_harmed => LoadVerdict::No,
            Some(_) => LoadVerdict::Marginal,
            None => LoadVerdict::Yes,
        }
    }

    fn short(&self) -> Option<Figure> {
        self.too_near.map(|_| Figure::Survival)
    }

    fn is_always_told(&self) -> bool {
        true
    }
}

impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Getting through takes {} of pg_wal", self.pg_wal_size)?;
        if let Some((setting, size)) = self.keep_size {
            write!(f, " and a {} of {size}", setting.name())?;
        }
        match self.too_near {
            Some((setting, size)) => write!(
                f,
                ". With a {} of {}, it depends on when the checkpoints fall.",
                setting.name(),
                size.spell()
            ),
            None => f.write_str("."),
        }
    }
}
