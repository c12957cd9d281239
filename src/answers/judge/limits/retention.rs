//! The primary cannot keep all the WAL that a standby or the archive has yet to take.

use super::{Case, HEADROOM, Rule};
use crate::answers::judge::cause::{Cause, Mechanism};
use crate::answers::judge::load::LoadBalance;
use crate::answers::judge::retention::Retention;
use crate::answers::remedy::{Remedy, in_round_mebibytes};
use crate::replication::pg_wal::WalSize;
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::units::{RateLimit, Size, Spelling};

pub(super) const WAL_RETENTION: Rule = Rule {
    limit: Limit::WalRetention,
    entry: Entry::new(
        "wal-retention",
        "The standby needed more WAL than `max_slot_wal_keep_size` lets its slot hold or, without \
         a slot, than `wal_keep_size` keeps. The end of the next checkpoint removes it.",
    ),
    remedies: make_room,
};

pub(super) const PG_WAL_SIZE: Rule = Rule {
    limit: Limit::PgWalSize,
    entry: Entry::new(
        "pg-wal-size",
        "The primary's volume for WAL is too small for what checkpoints, slots and the archiver \
         hold in it. PostgreSQL stops with a PANIC when it cannot make a segment.",
    ),
    remedies: make_room,
};

pub(super) const ARCHIVE: Rule = Rule {
    limit: Limit::Archive,
    entry: Entry::new(
        "archive",
        "`archive_command` or `restore_command` is slower than the primary writes. PostgreSQL \
         runs either for one segment at a time, so a tool that works ahead in parallel helps most.",
    ),
    remedies: speed_up_the_archive,
};

/// A size is advised with this much to spare, for a story that is a little worse than the one that was played.
const SPARE: f64 = 1.1;

pub fn cause(load: &LoadBalance) -> Cause {
    let Some(it) = &load.retention else {
        return Cause::unknown();
    };
    let (setting, keep_size) = it.keep_size();
    let (needed, unarchived) = (it.kept.peak_needed, it.kept.peak_unarchived);
    let near_its_size = it.kept.peak_pg_wal.bytes() as f64 * SPARE;
    let is_the_volume = it.full.is_some()
        || (!it.is_harmed() && near_its_size > it.config.pg_wal_size.0.bytes() as f64);
    let (limit, evidence) = if it.archive_falls_behind(load.demand) {
        let text = "The primary removes no segment before it is archived.";
        (Limit::Archive, text.to_owned())
    } else if it.restores_too_slowly && !it.is_harmed() {
        let text = "The standby fetches a segment, replays it, and only then fetches the next.";
        (Limit::Archive, text.to_owned())
    } else if is_the_volume && it.cut_off().is_none() {
        let for_slot = if it.standby.uses_slot {
            needed
        } else {
            Size::ZERO
        };
        let holders = [
            (
                it.config.max_wal_size.0,
                "max_wal_size lets checkpoints hold",
            ),
            (it.config.wal_keep_size.0, "wal_keep_size holds"),
            (for_slot, "The standby's slot holds"),
            (unarchived, "The archiver holds"),
        ];
        let (size, holder) = holders.into_iter().max().unwrap_or_default();
        (Limit::PgWalSize, format!("{holder} {size}."))
    } else {
        let (name, size) = (setting.name(), keep_size.spell());
        let text = format!("The primary keeps no more for the standby than the {name} of {size}.");
        let crash = match it.is_hit_at_a_restart && it.slot_lost.is_some() {
            true => " A crash takes a slot back to the start of the last checkpoint.",
            false => "",
        };
        (Limit::WalRetention, text + crash)
    };
    Cause::new(limit, Mechanism::Rate, evidence)
}

/// With some to spare, and rounded up to two digits of its unit.
fn ample(size: Size) -> WalSize {
    let unit = Size::mib(if size >= Size::mib(10 << 10) { 1024 } else { 1 }).bytes();
    let count = (size.bytes() as f64 * SPARE / unit as f64).ceil() as u64;
    let step = 10u64.pow(count.max(1).ilog10().saturating_sub(1));
    WalSize(Size(count.next_multiple_of(step) * unit))
}

fn make_room(case: &Case, _: Mechanism) -> Vec<Remedy> {
    let retention = case.load.and_then(|load| load.retention.as_ref());
    Vec::from_iter(retention.and_then(room_for))
}

fn room_for(retention: &Retention) -> Option<Remedy> {
    let (enough, config) = (retention.enough?, &retention.config);
    let keep_size = ample(enough.keep_size);
    let needs_slot = !retention.standby.uses_slot && !retention.can_restore();
    let needs_slot = needs_slot && keep_size > config.wal_keep_size;
    let slot = needs_slot.then(|| {
        Remedy::say("Give the standby a replication slot, and name it in primary_slot_name.")
            .set(Setting::UseSlot, &true)
    });
    let has_slot = retention.standby.uses_slot || needs_slot;
    let limit = (has_slot && keep_size > config.max_slot_wal_keep_size).then(|| {
        let text = keep_size.spell().replace("iB", "B");
        Remedy::say(format!(
            "Let slots hold {text}, which has a tenth to spare."
        ))
        .line(format!(
            "max_slot_wal_keep_size = '{text}'  # on the primary"
        ))
        .set(Setting::MaxSlotWalKeepSize, &keep_size)
    });
    // A slot's limit protects the primary only if the volume holds that much, and a checkpoint's WAL beyond it.
    let for_slots = limit.as_ref().map(|_| keep_size.0 + config.max_wal_size.0);
    let size = ample(enough.pg_wal_size.max(for_slots.unwrap_or_default()));
    let volume = (size > config.pg_wal_size).then(|| {
        Remedy::say(format!(
            "Give pg_wal a volume of {}.",
            size.spell().replace("iB", "B")
        ))
        .set(Setting::PgWalSize, &size)
    });
    let steps = [slot, limit, volume].into_iter().flatten();
    steps.reduce(|all, step| all.and(Some(step)))
}

fn speed_up_the_archive(case: &Case, _: Mechanism) -> Vec<Remedy> {
    let Some((load, retention)) = (case.load).and_then(|it| Some((it, it.retention.as_ref()?)))
    else {
        return Vec::new();
    };
    let (setting, verb) = match retention.archive_falls_behind(load.demand) {
        true => (Setting::ArchiveRate, "Archive"),
        false => (Setting::RestoreRate, "Restore"),
    };
    let rate = in_round_mebibytes(load.demand.times(HEADROOM));
    let text = format!("{verb} at {rate}, with a tool that copies several segments at once.");
    vec![Remedy::say(text).set(setting, &RateLimit::At(rate))]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advised_size_is_round_and_a_tenth_larger() {
        for (mib, advised) in [(3, "4MiB"), (101, "120MiB"), (361 << 10, "400GiB")] {
            assert_eq!(ample(Size::mib(mib)).spell(), advised);
        }
    }
}
