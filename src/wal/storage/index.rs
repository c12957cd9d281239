//! The names of the WAL files in a directory, kept up to date as it changes.
//!
//! pgBackRest and barman keep segments in subdirectories, each named by the first 16 digits of its
//! segments' names. Their history files lie beside those subdirectories.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use super::backups::BackupHistory;
use super::file::{StoredFile, cannot_read};
use super::name::{FileName, SegmentGroup, SegmentName, Suffix};
use crate::values::failure::{Context, Result};
use crate::wal::lsn::{SegmentSize, Span, Timeline};

/// Two changes this close together may leave a directory with the same modification time.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// The same for file systems that keep only whole seconds.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// A file whose name starts like that of a segment or a history file.
#[derive(Debug, Clone)]
pub struct NamedFile {
    pub name: FileName,
    pub suffix: Suffix,
    pub stored: StoredFile,
}

impl NamedFile {
    pub fn of(stored: StoredFile) -> Option<Self> {
        let (name, suffix) = FileName::classify(stored.path.file_name()?.to_str()?)?;
        Some(Self {
            name,
            suffix,
            stored,
        })
    }
}

/// One reading of one directory.
#[derive(Debug, Default)]
pub struct Entries {
    /// In order of name, with the history files last.
    pub files: Vec<NamedFile>,
    pub backups: Vec<BackupHistory>,
    groups: Vec<(SegmentGroup, PathBuf)>,
}

impl Entries {
    pub fn read(directory: &Path) -> io::Result<Self> {
        let mut entries = Self::default();
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            match SegmentGroup::of_directory(&path) {
                Some(group) if path.is_dir() => entries.groups.push((group, path)),
                _ => {
                    let stored = StoredFile::at(path);
                    entries.backups.extend(BackupHistory::of(&stored));
                    entries.files.extend(NamedFile::of(stored));
                }
            }
        }
        entries.groups.sort();
        sort_by_name(&mut entries.files);
        Ok(entries)
    }

    pub fn has_segments(&self) -> bool {
        let is_segment = |file: &NamedFile| matches!(file.name, FileName::Segment { .. });
        !self.groups.is_empty() || self.files.first().is_some_and(is_segment)
    }

    fn files_from(&self, first: FileName) -> &[NamedFile] {
        &self.files[self.files.partition_point(|file| file.name < first)..]
    }
}

/// From the start of the first segment in `directory` to the end of the last, those that wait to be reused included.
pub fn segments_in(directory: &Path, size: SegmentSize) -> Result<Option<Span>> {
    let entries = Entries::read(directory).or_fail(cannot_read(directory))?;
    let starts = || {
        entries.files.iter().filter_map(|file| match file.name {
            FileName::Segment { name, .. } => name.start(size),
            FileName::History(_) => None,
        })
    };
    let ends = starts().min().zip(starts().max());
    Ok(ends.map(|(start, last)| Span {
        start,
        end: last + size.size(),
    }))
}

pub fn sort_by_name(files: &mut [NamedFile]) {
    files.sort_by(|a, b| {
        (a.name, a.suffix, &a.stored.path).cmp(&(b.name, b.suffix, &b.stored.path))
    });
}

#[derive(Debug)]
struct Snapshot {
    entries: Arc<Entries>,
    modified: SystemTime,
    taken: SystemTime,
}

impl Snapshot {
    fn is_current(&self, modified: SystemTime, now: SystemTime) -> bool {
        let age = |time: SystemTime| time.duration_since(modified).unwrap_or_default();
        let coarse_tick_has_ended =
            age(self.taken) < COARSE_CLOCK_TICK && age(now) >= COARSE_CLOCK_TICK;
        self.modified == modified && age(self.taken) >= CLOCK_TICK && !coarse_tick_has_ended
    }
}

/// A sender asks many times a second and an archive may hold a million files, so a directory is read again
/// only when it has changed.
#[derive(Debug)]
pub struct DirectoryIndex {
    pub path: PathBuf,
    snapshots: Mutex<HashMap<PathBuf, Snapshot>>,
}

impl DirectoryIndex {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            snapshots: Mutex::default(),
        }
    }

    pub fn all_files(&self) -> Result<(Vec<NamedFile>, Vec<BackupHistory>)> {
        let top = self.entries(&self.path)?;
        let (mut files, mut backups) = (top.files.clone(), top.backups.clone());
        for (_, path) in &top.groups {
            let group = Entries::read(path).or_refuse(cannot_read(path))?;
            files.extend(group.files);
            backups.extend(group.backups);
        }
        files.extend(self.parents_histories(Timeline(0))?);
        sort_by_name(&mut files);
        Ok((files, backups))
    }

    /// Up to `count` files of `first`'s timeline, in order, from that segment on.
    pub fn segments_from(&self, first: SegmentName, count: usize) -> Result<Vec<NamedFile>> {
        let top = self.entries(&self.path)?;
        let mut directories = vec![top.clone()];
        let later = top
            .groups
            .iter()
            .filter(|(group, _)| *group >= first.group());
        // The next subdirectory is needed when `first` is among the last of its own.
        for (_, path) in later.take(2) {
            directories.push(self.entries(path)?);
        }
        let is_wanted = |file: &&NamedFile| match file.name {
            FileName::Segment { name, .. } => name.timeline == first.timeline,
            FileName::History(_) => false,
        };
        let mut files = Vec::new();
        for entries in &directories {
            let rest = entries.files_from(FileName::Segment {
                name: first,
                partial: false,
            });
            files.extend(rest.iter().take_while(is_wanted).take(count).cloned());
        }
        sort_by_name(&mut files);
        files.truncate(count);
        Ok(files)
    }

    /// The history files of the timelines after `timeline`, oldest first.
    pub fn histories_after(&self, timeline: Timeline) -> Result<Vec<NamedFile>> {
        let mut files = self.parents_histories(timeline)?;
        files.extend(histories_in(&*self.entries(&self.path)?, timeline));
        sort_by_name(&mut files);
        Ok(files)
    }

    /// If the user named one subdirectory of an archive, its history files are in the parent.
    fn parents_histories(&self, after: Timeline) -> Result<Vec<NamedFile>> {
        if SegmentGroup::of_directory(&self.path).is_none() {
            return Ok(Vec::new());
        }
        Ok(histories_in(&*self.entries(&self.path.join(".."))?, after))
    }

    fn entries(&self, directory: &Path) -> Result<Arc<Entries>> {
        match self.try_entries(directory) {
            // An archiver removes its subdirectories as they expire.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Arc::default()),
            other => other.or_refuse(cannot_read(directory)),
        }
    }

    fn try_entries(&self, directory: &Path) -> io::Result<Arc<Entries>> {
        let (now, modified) = (SystemTime::now(), directory.metadata()?.modified()?);
        let mut snapshots = self
            .snapshots
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(snapshot) = snapshots
            .get(directory)
            .filter(|it| it.is_current(modified, now))
        {
            return Ok(snapshot.entries.clone());
        }
        let entries = Arc::new(Entries::read(directory)?);
        let snapshot = Snapshot {
            entries: entries.clone(),
            modified,
            taken: now,
        };
        snapshots.insert(directory.to_owned(), snapshot);
        Ok(entries)
    }
}

fn histories_in(entries: &Entries, after: Timeline) -> Vec<NamedFile> {
    let from = entries.files_from(FileName::History(after)).iter();
    from.filter(|file| file.name != FileName::History(after))
        .cloned()
        .collect()
}
