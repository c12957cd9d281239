//! Whether an archive has the WAL that its backup history files, `NAME.OFFSET.backup`, ask for.

use std::collections::BTreeSet;

use super::file::StoredFile;
use super::inventory::Inventory;
use super::name::{FileName, SegmentName};
use super::warning::WalWarning;
use crate::values::failure::{Failure, Result};
use crate::wal::lsn::SegmentSize;

#[derive(Debug, Clone)]
pub struct BackupHistory {
    /// The segment in which the backup began.
    first: SegmentName,
    file: StoredFile,
}

impl BackupHistory {
    pub fn of(file: &StoredFile) -> Option<Self> {
        let mut parts = file.path.file_name()?.to_str()?.split('.');
        let first = segment_named(parts.next()?)?;
        (parts.nth(1)? == "backup").then(|| Self {
            first,
            file: file.clone(),
        })
    }

    /// From a line such as `STOP WAL LOCATION: 0/2000100 (file 000000010000000000000002)`.
    fn last(&self) -> Option<SegmentName> {
        let content = self.file.read_history().ok()?;
        let text = String::from_utf8_lossy(&content);
        let mut lines = text.lines();
        let line = lines.find(|line| line.starts_with("STOP WAL LOCATION:"))?;
        segment_named(line.split_once("(file ")?.1.split_once(')')?.0)
    }

    fn first_missing(
        &self,
        present: &BTreeSet<SegmentName>,
        size: SegmentSize,
    ) -> Option<SegmentName> {
        let timeline = self.first.timeline;
        let last = self.last().map_or(self.first, |last| last.on(timeline));
        let mut name = self.first;
        while present.contains(&name) && name < last {
            name = SegmentName::new(timeline, name.start(size)?.segment_end(size), size);
        }
        (!present.contains(&name)).then_some(name)
    }
}

fn segment_named(text: &str) -> Option<SegmentName> {
    match FileName::classify(text)?.0 {
        FileName::Segment { name, .. } => Some(name),
        FileName::History(_) => None,
    }
}

/// `pg_archivecleanup` removes the oldest segments and leaves these files, so to lack those is no damage.
/// Nothing removes later ones, so to lack them is, unless the user has asked about a part of the WAL.
pub fn check_backups(inventory: &Inventory, must_be_whole: bool) -> Result<Option<WalWarning>> {
    let (present, size) = (inventory.used_segments(), inventory.identity.segment_size);
    let mut lacking = Vec::new();
    for backup in &inventory.backups {
        let Some(missing) = backup.first_missing(&present, size) else {
            continue;
        };
        let before = present.range(..missing).next_back();
        if must_be_whole && before.is_some_and(|it| it.timeline == missing.timeline) {
            return Err(Failure::invariant(format!(
                "{missing} is missing, and the backup that {} describes needs it; restore it, or \
                 check again once the archiver has caught up",
                backup.file
            )));
        }
        lacking.push((missing, &backup.file));
    }
    let newest = lacking.iter().max_by_key(|(missing, _)| *missing);
    Ok(newest.map(|(missing, file)| WalWarning::BackupWithoutWal {
        file: file.to_string(),
        missing: missing.to_string(),
        older: lacking.len() - 1,
    }))
}
