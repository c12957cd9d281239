//! Commits wait for the primary's own fsync.

use super::{Case, Rule};
use crate::answers::remedy::Remedy;
use crate::results::Limit;
use crate::spec::Setting;
use crate::values::glossary::Entry;
use crate::values::words;

pub const RULE: Rule = Rule {
    limit: Limit::PrimaryFlush,
    entry: Entry::new(
        "primary-flush",
        "The primary's own fsync is the largest part of a commit's time, counting the one that is \
         already under way. Put the primary's `pg_wal` on a disk with a quicker fsync.",
    ),
    remedies: |case, _| Vec::from_iter(quicker_fsync(case)),
};

fn quicker_fsync(case: &Case) -> Option<Remedy> {
    let quicker = case.load?.load.fsync / 4;
    let text = format!(
        "Give the primary's pg_wal a quicker fsync, such as {}.",
        words::time(quicker)
    );
    Some(Remedy::say(text).set(Setting::PrimaryFsync, &quicker))
}
