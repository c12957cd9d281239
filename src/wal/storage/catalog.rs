//! The files that make up one run of WAL: those of one timeline and its ancestors.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::archive_status::StatusFile;
use super::file::{SegmentFile, StoredFile};
use super::index::DirectoryIndex;
use super::inventory::{Branch, Candidate, Inventory, missing, warn_of_cut};
use super::listing::ListedSegment;
use super::name::SegmentName;
use super::warning::WalWarning;
use super::witness::Witness;
use crate::values::failure::{Failure, Result};
use crate::wal::lsn::{Lsn, Span, Timeline};
use crate::wal::{History, Identity, PageHeader};

/// The files that lead, without a gap, to the newest WAL of one timeline.
///
/// The first five fields are the [`Inventory`]'s.
#[derive(Debug, Clone)]
pub struct Catalog {
    pub path: PathBuf,
    pub index: Option<Arc<DirectoryIndex>>,
    pub knows_timeline: bool,
    pub is_pg_wal: bool,
    pub history_files: BTreeMap<Timeline, StoredFile>,
    pub identity: Identity,
    pub history: History,
    pub files: BTreeMap<Lsn, ListedSegment>,
    /// Further files that claim to be finished segments among `files`.
    pub copies: Vec<Candidate>,
    /// All of `files`, whether written to their end or not.
    pub extent: Span,
    /// The first of `files` that has nothing of its own on its first page.
    pub first_unused: Option<Candidate>,
    /// The files after the last of `files` that are blank or recycled.
    pub unused_after_end: Vec<Candidate>,
    pub warnings: Vec<WalWarning>,
    witness: Option<Witness>,
    /// The status file that shows the most WAL on these timelines, and how far that goes.
    last_status: Option<(StatusFile, Lsn)>,
    /// The user needs no WAL from here on, so the files may break off there.
    to: Option<Lsn>,
}

impl Catalog {
    pub fn read(given: &Path, branch: Branch, to: Option<Lsn>) -> Result<Self> {
        let mut inventory = Inventory::read(given, false)?;
        let newest = inventory.identity.timeline;
        if let Branch::Given(timeline) = branch {
            return Self::of(&inventory, timeline, to);
        }
        let rivals = inventory.rivals()?;
        if branch == Branch::Only && !rivals.is_empty() {
            return Err(inventory.ambiguous(&rivals));
        }
        let left_out = |timeline| WalWarning::BranchLeftOut { timeline, newest };
        inventory.warnings.extend(rivals.into_iter().map(left_out));
        Self::of(&inventory, newest, to)
    }

    pub fn of(inventory: &Inventory, timeline: Timeline, to: Option<Lsn>) -> Result<Self> {
        let candidates = &inventory.candidates;
        if !candidates.iter().any(|it| it.name().timeline == timeline) {
            return Err(Failure::input(format!(
                "{} holds no segment of timeline {timeline}; its newest is timeline {}",
                inventory.path.display(),
                inventory.identity.timeline
            )));
        }
        let mut catalog = Self {
            path: inventory.path.clone(),
            index: inventory.index.clone(),
            knows_timeline: inventory.knows_timeline,
            is_pg_wal: inventory.is_pg_wal,
            history_files: inventory.history_files.clone(),
            identity: Identity {
                timeline,
                ..inventory.identity
            },
            history: inventory.history(timeline)?,
            files: BTreeMap::new(),
            copies: Vec::new(),
            extent: Span {
                start: Lsn::INVALID,
                end: Lsn::INVALID,
            },
            first_unused: None,
            unused_after_end: Vec::new(),
            warnings: inventory.warnings.clone(),
            witness: (inventory.witness.clone())
                .filter(|_| timeline == inventory.identity.timeline),
            last_status: None,
            to,
        };
        let size = catalog.identity.segment_size;
        let is_ours =
            |name: SegmentName| name.start(size).map(|at| catalog.name_of(at)) == Some(name);
        let ours = inventory
            .status_files
            .iter()
            .filter(|it| is_ours(it.segment));
        catalog.last_status = ours
            .filter_map(|&status| Some((status, status.reached(size)?)))
            .max_by_key(|&(_, reached)| reached);
        if let Some(file) = catalog.history_files.get(&timeline) {
            catalog.warnings.extend(warn_of_cut(file)?);
        }
        let chosen = catalog.one_file_a_segment(candidates);
        catalog.take_files(chosen)?;
        Ok(catalog)
    }

    /// Whether this file promises a segment that is full, or that ends in a switch record.
    pub fn is_finished(&self, file: &SegmentFile) -> bool {
        let size = self.identity.segment_size;
        let status = self.last_status.zip(file.name.start(size));
        let is_passed =
            status.is_some_and(|((_, reached), start)| start.segment_end(size) <= reached);
        !file.partial && (!self.is_pg_wal || is_passed)
    }

    /// Fails if the files promise more than the WAL that was found in them, which ends at `stored_end`.
    pub fn check_end(&self, stored_end: Lsn) -> Result<()> {
        if self.to.is_some_and(|to| to <= stored_end) {
            return Ok(());
        }
        if let Some((status, reached)) = self.last_status
            && stored_end < reached
        {
            return Err(Failure::invariant(format!(
                "the WAL in {} ends at {stored_end}, but {} shows that more was written; restore \
                 the segments from {} to that one",
                self.path.display(),
                status.path().display(),
                self.name_of(stored_end)
            )));
        }
        if let Some(last) = self.files.values().last()
            && self.is_finished(&last.file)
            && stored_end < self.extent.end
        {
            return Err(last.file.not_whole(format_args!(
                "is named as a finished segment, but holds no WAL after {stored_end}; restore it, \
                 or add .partial to its name if it was never finished"
            )));
        }
        let mut unused = self.unused_after_end.iter();
        if let Some(lost) = unused.find(|it| self.is_finished(&it.listed.file)) {
            return Err(lost.not_written());
        }
        match &self.witness {
            Some(Witness { file, reached, .. }) if stored_end < *reached => {
                Err(Failure::invariant(format!(
                    "the WAL in {} ends at {stored_end}, but {} shows that it reached {reached}",
                    self.path.display(),
                    file.display()
                )))
            }
            _ => Ok(()),
        }
    }

    /// A `.done` file is no proof that its segment was finished, but it mostly was.
    pub fn doubt_end(&self, stored_end: Lsn) -> Option<WalWarning> {
        let (status, _) = self.last_status?;
        let is_backup = self.witness.as_ref().is_some_and(Witness::is_of_backup);
        let is_doubtful = status.segment == self.name_of(stored_end) && !is_backup;
        is_doubtful.then(|| WalWarning::DoneButNotFull {
            status: status.path().display().to_string(),
            end: stored_end,
        })
    }

    /// The same WAL, but leading on to the newer timeline whose history this is.
    pub fn with_history(&self, history: History, files: BTreeMap<Timeline, StoredFile>) -> Self {
        let mut newer = self.clone();
        newer.identity.timeline = history.newest();
        newer.history = history;
        newer.history_files.extend(files);
        let mut kept = std::mem::take(&mut newer.files);
        kept.retain(|&start, listed| listed.file.name == newer.name_of(start));
        let size = self.identity.segment_size;
        newer.extent.end = kept
            .keys()
            .last()
            .map_or(self.extent.start, |last| last.segment_end(size));
        newer.files = kept;
        newer
    }

    /// A timeline's first segment begins with a copy of its parent's, so one file serves both.
    pub fn name_of(&self, segment: Lsn) -> SegmentName {
        let size = self.identity.segment_size;
        let last_byte = Lsn(segment.segment_end(size).0 - 1);
        SegmentName::new(self.history.timeline_at(last_byte), segment, size)
    }

    /// The oldest timeline that the header of the page at `page` may name.
    pub fn oldest_timeline_of(&self, page: Lsn) -> Timeline {
        // Without a history file, only the first segment can be the one in which the timeline began.
        let in_first_segment = page < self.extent.start.segment_end(self.identity.segment_size);
        if !self.history.has_ancestors() && in_first_segment {
            Timeline::FIRST
        } else {
            self.history.timeline_at(page)
        }
    }

    /// Whether this header, found at `page`, was written for that page of this WAL.
    pub fn is_current(&self, header: &PageHeader, page: Lsn) -> bool {
        header.address == page && header.timeline >= self.oldest_timeline_of(page)
    }

    /// Whether this header, found at `page`, is left over from before the file was recycled.
    pub fn is_stale(&self, header: &PageHeader, page: Lsn) -> bool {
        header.is_stale(
            page,
            self.oldest_timeline_of(page),
            self.identity.segment_size,
        )
    }

    /// Keeps the best file of each segment on our timelines, in order of position.
    fn one_file_a_segment(&mut self, all: &[Candidate]) -> Vec<Candidate> {
        let ours = all.iter().filter(|it| it.name() == self.name_of(it.start));
        let mut ours: Vec<_> = ours.cloned().collect();
        tiny_sort::stable::sort_by_key(&mut ours, |found| {
            (found.start, preference(&found.listed, found.is_used))
        });
        ours.dedup_by(|other, best| {
            let is_namesake = other.start == best.start;
            // A `.partial` beside the finished segment is usual after a promotion or a restart.
            if is_namesake && self.is_finished(&other.listed.file) {
                self.copies.push(other.clone());
            }
            is_namesake
        });
        ours
    }

    fn take_files(&mut self, mut ours: Vec<Candidate>) -> Result<()> {
        let size = self.identity.segment_size;
        let Some(last) = ours.iter().rposition(|found| found.is_used) else {
            return Err(ours.first().map_or_else(
                || self.missing(self.history.start(), "where its timeline begins"),
                Candidate::not_written,
            ));
        };
        for (index, found) in ours.iter_mut().enumerate() {
            let ListedSegment { file, head } = &mut found.listed;
            let ends_after_need = self.to.is_some_and(|to| to < found.start.segment_end(size));
            file.may_be_short = index >= last && (file.partial || ends_after_need);
            file.check_length(head, size)?;
            if index < last && !found.is_used && self.is_finished(file) {
                return Err(found.not_written());
            }
        }
        self.unused_after_end = ours.split_off(last + 1);
        self.first_unused = ours.iter().find(|found| !found.is_used).cloned();
        self.extent = Span {
            start: ours[0].start,
            end: ours[0].start,
        };
        for found in ours {
            let gap = self.extent.end;
            if gap != found.start {
                return Err(self.missing(gap, &format!("the gap from {gap} to {}", found.start)));
            }
            self.files.insert(found.start, found.listed);
            self.extent.end += size.size();
        }
        Ok(())
    }

    fn missing(&self, at: Lsn, need: &str) -> Failure {
        missing(&self.path, self.name_of(at), need)
    }
}

/// Of a segment's files, the one with the least of these is read.
pub fn preference(listed: &ListedSegment, is_used: bool) -> impl Ord + use<> {
    (!is_used, listed.file.partial, listed.head.is_compressed())
}
