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
        let how = match it.is_hit_at_a_restart {
            true => ", as the primary restarts from its crash",
            false => "",
        };
        match (it.slot_lost, it.wal_removed) {
            (Some(at), _) => write!(f, "The slot is lost {}{how}.", it.when(at))?,
            (None, at) => write!(
                f,
                "A checkpoint removes WAL that the standby needs {}{how}.",
                it.when(at.unwrap_or_default())
            )?,
        }
        let takes = it.new_copy.map(|it| format!(", which takes {}", time(it)));
        if it.needs_a_new_copy() {
            let or = match it.config.archive {
                Some(_) => ", or a restore_command",
                None => "",
            };
            let takes = takes.unwrap_or_default();
            return write!(f, " The standby then needs a new copy{takes}{or}.");
        }
        if it.restoring.is_some() {
            f.write_str(" The standby restores from the archive")?;
            match it.when_restored() {
                Some(when) => write!(f, ", and has caught up {when}.")?,
                None => f.write_str(".")?,
            }
        }
        f.write_str(if it.kept.is_stranded {
            " It cannot stream again until the slot is dropped and made anew."
        } else if it.restores_too_slowly {
            " That is slower than the primary writes, so it never catches up."
        } else if it.streams_again {
            " It then streams again."
        } else {
            ""
        })?;
        takes.map_or(Ok(()), |takes| {
            write!(f, " Without the archive it needs a new copy{takes}.")
        })
    }
}

struct PrimaryStops {
    when: String,
    size: Size,
}

impl PrimaryStops {
    fn of(retention: &Retention) -> Option<Self> {
        Some(Self {
            when: retention.when(retention.full?),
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
        let (size, when) = (self.size.spell(), &self.when);
        write!(
            f,
            "The {size} of pg_wal are full {when}, and the primary stops."
        )
    }
}

/// The least that gets through the story, and a limit that was kept only by luck.
struct Room {
    /// None for a standby that needs next to nothing, or can do with the archive.
    keep_size: Option<(Setting, Size)>,
    pg_wal_size: Size,
    is_harmed: bool,
    is_seeded: bool,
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
            (depends_on_it && is_near(retention.at_most(retention.kept.peak_needed), limit.0))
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
            is_seeded: retention.is_seeded(),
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

/// As a setting takes it. A figure that was rounded down would not be enough.
fn rounded_up(size: Size) -> String {
    match size.bytes().div_ceil(Size::mib(1).bytes()) {
        megabytes @ ..10_240 => format!("{megabytes}MB"),
        megabytes => format!("{}GB", megabytes.div_ceil(1024)),
    }
}

impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let volume = rounded_up(self.pg_wal_size);
        match self.keep_size {
            Some((setting, size)) => write!(
                f,
                "To get through, the primary must keep {} of WAL: a {} of that size, and {volume} \
                 for pg_wal",
                rounded_up(size),
                setting.name()
            )?,
            None => write!(f, "The primary needs {volume} for pg_wal")?,
        }
        f.write_str(".")?;
        match self.too_near {
            _ if self.is_seeded && self.keep_size.is_some() => {
                f.write_str(" That has a quarter to spare, for a slower copy.")
            }
            Some((setting, size)) => write!(
                f,
                " With a {} of {}, there is too little to spare to be sure.",
                setting.name(),
                size.spell()
            ),
            None => Ok(()),
        }
    }
}
