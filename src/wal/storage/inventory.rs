//! All the WAL files at a path, and the branches that their timelines form.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::archive_status::{STATUS_DIRECTORY, StatusFile};
use super::backups::BackupHistory;
use super::compression;
use super::file::{Length, SegmentFile, StoredFile};
use super::index::{DirectoryIndex, NamedFile};
use super::listing::{ListedSegment, Listing};
use super::location::{Location, is_backup_file};
use super::name::{FileName, SegmentName, history_name};
use super::tar_file;
use super::warning::WalWarning;
use super::witness::Witness;
use crate::values::failure::{Failure, Result};
use crate::wal::lsn::{Lsn, SegmentSize, Timeline};
use crate::wal::verifier::Verifier;
use crate::wal::{Expected, History, Identity, PgVersion, is_zero};

/// Which timeline to read, together with its ancestors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Branch {
    /// The newest, but only if no other goes on beside it.
    Only,
    /// The newest, with a warning if another goes on beside it.
    Newest,
    Given(Timeline),
}

impl From<Option<Timeline>> for Branch {
    fn from(given: Option<Timeline>) -> Self {
        given.map_or(Self::Only, Self::Given)
    }
}

#[derive(Debug)]
pub struct Inventory {
    /// The directory or file that holds the WAL, which may lie below the path that the user gave.
    pub path: PathBuf,
    /// Where more segments may appear; `None` for a single segment or a tar file.
    pub index: Option<Arc<DirectoryIndex>>,
    /// False for a single segment that has lost the name which tells its last timeline.
    pub knows_timeline: bool,
    /// Only in a `pg_wal` is a segment written under its final name, or made in advance.
    pub is_pg_wal: bool,
    pub witness: Option<Witness>,
    /// Without those of segments in which, or after which, their timeline ended.
    pub status_files: Vec<StatusFile>,
    /// A server removes the WAL of its own, so in a `pg_wal` there are none.
    pub backups: Vec<BackupHistory>,
    /// Has the newest timeline that holds WAL.
    pub identity: Identity,
    pub history_files: BTreeMap<Timeline, StoredFile>,
    /// In order of name.
    pub candidates: Vec<Candidate>,
    pub warnings: Vec<WalWarning>,
}

/// A listed file and what its name and first page say about it.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub listed: ListedSegment,
    pub start: Lsn,
    /// False for a file that is blank or recycled.
    pub is_used: bool,
}

impl Inventory {
    /// A path without any WAL is bad input, unless a check was asked whether certain WAL is there.
    pub fn read(given: &Path, must_hold_wal: bool) -> Result<Self> {
        let mut warnings = Vec::new();
        let location = Location::find(given, &mut warnings)?;
        let (path, mut index) = (location.path(), None);
        let absolute = std::path::absolute(path).unwrap_or_default();
        let parent = absolute.parent().unwrap_or(&absolute);
        let (mut status_files, mut backups);
        let (is_pg_wal, witness, listing) = match &location {
            Location::Directory(_) => {
                let index = index.insert(Arc::new(DirectoryIndex::new(path.to_owned())));
                let is_pg_wal = path.join(STATUS_DIRECTORY).is_dir();
                let witness = is_pg_wal.then(|| Witness::of_data_directory(parent));
                status_files = StatusFile::all_in(path);
                let files;
                (files, backups) = index.all_files()?;
                (is_pg_wal, witness, Listing::of_files(&files)?)
            }
            Location::Tar(_) => {
                let members = tar_file::members(path)?;
                (status_files, backups) = (members.status_files, members.backups);
                (
                    members.has_status_directory || is_backup_file(path),
                    is_backup_file(path).then(|| Witness::of_backup(parent)),
                    Listing::of_files(&members.files)?,
                )
            }
            Location::Segment(_) => {
                let is_pg_wal = parent.join(STATUS_DIRECTORY).is_dir();
                (status_files, backups) = (StatusFile::all_in(parent), Vec::new());
                let listing = Listing::of_one_segment(path)?;
                status_files.retain(|it| it.segment == listing.segments[0].file.name);
                (is_pg_wal, None, listing)
            }
        };
        let no_wal = || no_wal(path, must_hold_wal);
        let mut identity = only_cluster(&listing, path)?.ok_or_else(no_wal)?;
        let candidates = candidates(&listing, identity.segment_size)?;
        let Some(newest) = candidates.iter().rfind(|found| found.is_used) else {
            let finished = candidates.iter().find(|found| !found.listed.file.partial);
            return Err(finished.map_or_else(no_wal, Candidate::not_written));
        };
        identity.timeline = newest.name().timeline;
        if PgVersion::from_magic(identity.magic).is_none() {
            let magic = identity.magic;
            warnings.push(WalWarning::UnknownMagic { magic });
        }
        warnings.extend(
            listing
                .left_out
                .first()
                .map(|first| WalWarning::FilesLeftOut {
                    first: first.to_string(),
                    count: listing.left_out.len(),
                }),
        );
        if is_pg_wal {
            backups.clear();
            let histories = match location {
                Location::Segment(_) => histories_in(parent)?,
                _ => listing.histories.clone(),
            };
            drop_those_at_forks(&mut status_files, &histories, identity.segment_size);
        }
        let is_ours = |it: &Witness| it.system_id.is_none_or(|id| id == identity.system_id);
        Ok(Self {
            path: path.to_owned(),
            index,
            knows_timeline: NamedFile::of(newest.listed.file.stored.clone()).is_some(),
            is_pg_wal,
            witness: witness.flatten().filter(is_ours),
            status_files,
            backups,
            identity,
            history_files: listing.histories,
            candidates,
            warnings,
        })
    }

    pub fn history(&self, timeline: Timeline) -> Result<History> {
        if let Some(file) = self.history_files.get(&timeline) {
            let history = read_whole_history(timeline, file)?;
            return match warn_of_cut(file)? {
                Some(cut) if !self.confirms_fork(&history) => Err(Failure::invariant(format!(
                    "{cut}, and the segments do not confirm that timeline {timeline} begins at \
                     {}; restore it, or end its line if that is right",
                    history.start()
                ))),
                _ => Ok(history),
            };
        }
        let oldest = self.candidates.iter().find(|found| found.is_used);
        if oldest.is_none_or(|oldest| oldest.name().timeline >= timeline) {
            return Ok(History::without_ancestors(timeline));
        }
        let name = history_name(timeline);
        Err(missing(&self.path, name, "where the timelines part"))
    }

    /// A position that has lost a digit lies in an earlier segment, unless its own is the first of 4GiB.
    fn confirms_fork(&self, history: &History) -> bool {
        let start = history.start().segment_start(self.identity.segment_size);
        let mut all = self.candidates.iter();
        let first = all.find(|it| it.name().timeline == history.newest());
        first.is_some_and(|first| first.start == start) && start.0 as u32 != 0
    }

    /// The other timelines that have finished segments which the newest does not lead through, newest first.
    ///
    /// The files cannot tell a branch that was given up from one that is still written. A server can,
    /// so in a `pg_wal` there are none.
    pub fn rivals(&self) -> Result<Vec<Timeline>> {
        let size = self.identity.segment_size;
        let mut lines = vec![self.history(self.identity.timeline)?];
        for found in self.candidates.iter().rev() {
            let (timeline, last_byte) = (
                found.name().timeline,
                Lsn(found.start.segment_end(size).0 - 1),
            );
            let has_it = |line: &History| {
                line.newest() == timeline || line.timeline_at(last_byte) == timeline
            };
            if !self.is_pg_wal && !found.listed.file.partial && !lines.iter().rev().any(has_it) {
                lines.push(self.history(timeline)?);
            }
        }
        Ok(lines[1..].iter().map(History::newest).collect())
    }

    /// The refusal to choose between the newest timeline and `rivals`.
    pub fn ambiguous(&self, rivals: &[Timeline]) -> Failure {
        let describe = |&timeline: &Timeline| {
            let last = self
                .candidates
                .iter()
                .rfind(|it| it.name().timeline == timeline);
            let last = last.map(|it| it.name().to_string()).unwrap_or_default();
            format!("timeline {timeline} goes up to {last}")
        };
        let branches = std::iter::once(&self.identity.timeline).chain(rivals);
        Failure::input(format!(
            "{} holds {} branches of WAL: {}; choose one with --timeline",
            self.path.display(),
            rivals.len() + 1,
            crate::values::words::list(&branches.map(describe).collect::<Vec<_>>())
        ))
    }

    /// The segments that hold WAL, on any timeline.
    pub fn used_segments(&self) -> BTreeSet<SegmentName> {
        let used = self.candidates.iter().filter(|found| found.is_used);
        used.map(Candidate::name).collect()
    }
}

impl Candidate {
    pub fn name(&self) -> SegmentName {
        self.listed.file.name
    }

    /// The damage of a file that is blank or recycled where it should be a finished segment.
    pub fn not_written(&self) -> Failure {
        let ListedSegment { file, head } = &self.listed;
        let header = head.header();
        let content = match is_zero(&head.bytes) {
            true => "a blank page".to_owned(),
            false => format!(
                "the WAL of {} on timeline {}",
                header.address, header.timeline
            ),
        };
        file.not_whole(format_args!(
            "should hold the segment at {}, but begins with {content}; restore it",
            self.start
        ))
    }
}

pub fn read_history(timeline: Timeline, file: &StoredFile) -> Result<History> {
    History::parse(timeline, &file.read_history()?)
        .map_err(|bad| Failure::invariant(bad).within(file))
}

/// Refuses a history file that lists no ancestor, which every timeline but the first has.
pub fn read_whole_history(timeline: Timeline, file: &StoredFile) -> Result<History> {
    let history = read_history(timeline, file)?;
    if timeline > Timeline::FIRST && !history.has_ancestors() {
        return Err(Failure::invariant(format!(
            "{file} is empty, but must say where timeline {timeline} forks; restore it"
        )));
    }
    Ok(history)
}

/// A position that has lost its last digits is still a position, so only what follows it shows that it is whole.
pub fn warn_of_cut(file: &StoredFile) -> Result<Option<WalWarning>> {
    let content = file.read_history()?;
    let text = String::from_utf8_lossy(&content);
    let last_line = text.rsplit('\n').next().unwrap_or_default().trim_start();
    let ends_in_position = last_line.split_whitespace().count() == 2
        && !last_line.starts_with('#')
        && !last_line.ends_with(char::is_whitespace);
    Ok(ends_in_position.then(|| WalWarning::CutHistory {
        file: file.to_string(),
    }))
}

fn histories_in(directory: &Path) -> Result<BTreeMap<Timeline, StoredFile>> {
    let files = DirectoryIndex::new(directory.to_owned()).histories_after(Timeline::FIRST)?;
    let histories = files.into_iter().filter_map(|file| match file.name {
        FileName::History(timeline) => Some((timeline, file.stored)),
        FileName::Segment { .. } => None,
    });
    Ok(histories.collect())
}

fn drop_those_at_forks(
    status_files: &mut Vec<StatusFile>,
    histories: &BTreeMap<Timeline, StoredFile>,
    size: SegmentSize,
) {
    // A fault in a history file is reported later.
    let read = |(&timeline, file)| read_history(timeline, file).ok();
    for history in histories.iter().filter_map(read) {
        status_files.retain(|&StatusFile { segment, .. }| {
            let end = history.end_of(segment.timeline);
            end.is_none_or(|(end, _)| segment < SegmentName::new(segment.timeline, end, size))
        });
    }
}

fn candidates(listing: &Listing, size: SegmentSize) -> Result<Vec<Candidate>> {
    let mut candidates = Vec::new();
    for files in listing
        .segments
        .chunk_by(|a, b| a.file.name.timeline == b.file.name.timeline)
    {
        let first = files[0].file.name;
        // Only the newest timeline needs its history, and a fault in that one is reported later.
        let history = listing.histories.get(&first.timeline);
        // A switch point that is cut short would make the timeline's first segment look recycled.
        let history = history.filter(|file| matches!(warn_of_cut(file), Ok(None)));
        let history = history.and_then(|file| read_history(first.timeline, file).ok());
        for listed in files {
            let ListedSegment { file, head } = listed;
            let start = file.name.start(size).ok_or_else(|| {
                Failure::input(format!(
                    "{file} is no name for a segment of {}",
                    size.size()
                ))
            })?;
            let oldest = match &history {
                Some(history) if history.has_ancestors() => history.timeline_at(start),
                _ if file.name == first => Timeline::FIRST,
                _ => first.timeline,
            };
            candidates.push(Candidate {
                listed: listed.clone(),
                start,
                is_used: !is_zero(&head.bytes) && !head.header().is_stale(start, oldest, size),
            });
        }
    }
    Ok(candidates)
}

/// `None` if no file has been written to.
fn only_cluster(listing: &Listing, path: &Path) -> Result<Option<Identity>> {
    let Some((first, identity)) = listing.identities().next() else {
        listing.segments.iter().try_for_each(require_unwritten)?;
        return Ok(None);
    };
    let (same, others): (Vec<_>, Vec<_>) =
        (listing.identities()).partition(|(_, it)| it.system_id == identity.system_id);
    let Some((second, other)) = others.first() else {
        return Ok(Some(identity));
    };
    let difference = format!(
        "{first} has system identifier {}, but {second} has {}",
        identity.system_id, other.system_id
    );
    // No CRC covers the identifier, so it takes two files to show that a cluster exists.
    let odd = match (same.len(), others.len()) {
        (1, 1) => "one of them".to_owned(),
        (1, _) => first.name.to_string(),
        (_, 1) => second.name.to_string(),
        _ => {
            return Err(Failure::input(format!(
                "{} holds the WAL of two clusters: {difference}; give each its own directory",
                path.display()
            )));
        }
    };
    Err(Failure::invariant(format!(
        "{difference}; {odd} is damaged or another cluster's, so restore it or move it away"
    )))
}

/// Says what is wrong with a file whose first page names no cluster, unless it is merely unwritten.
fn require_unwritten(ListedSegment { file, head }: &ListedSegment) -> Result<()> {
    let size = match head.length {
        Length::Plain(length) => SegmentSize::new(length).unwrap_or_default(),
        _ => SegmentSize::DEFAULT,
    };
    file.check_length(head, size)?;
    if is_zero(&head.bytes) {
        return match file.partial && is_blank(file) {
            true => Ok(()),
            false => Err(file.not_whole("begins with a blank page; restore it")),
        };
    }
    let expected = Expected {
        segment_size: Some(size),
        ..Expected::default()
    };
    let mut verifier = Verifier::new(file.name.start(size).unwrap_or_default(), expected);
    let fed = verifier.feed(&head.bytes);
    fed.map_err(|invalid| Failure::from(invalid).within(file))
}

/// Looks at as much as a segment of the usual size holds, since nothing tells the true size.
fn is_blank(file: &SegmentFile) -> bool {
    let mut start = Vec::new();
    // An unfinished file may end anywhere, so only the bytes that can be read count.
    let _ = file.stored.open().and_then(|(bytes, compression)| {
        compression::content(&bytes, compression)?
            .take(SegmentSize::DEFAULT.size().0)
            .read_to_end(&mut start)
    });
    is_zero(&start)
}

fn no_wal(path: &Path, must_hold_wal: bool) -> Failure {
    let message = format!(
        "{} holds no WAL; give a pg_wal, a data directory, an archive or one segment, such as \
         000000010000000000000001",
        path.display()
    );
    match must_hold_wal {
        true => Failure::invariant(message),
        false => Failure::input(message),
    }
}

pub fn missing(path: &Path, name: impl std::fmt::Display, need: &str) -> Failure {
    Failure::invariant(format!(
        "{name} is missing from {} ({need}); restore it, or move away the files on one side of it",
        path.display()
    ))
}
