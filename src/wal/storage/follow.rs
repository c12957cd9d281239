//! What a reader of a live directory needs beyond new records: new timelines, and why no more WAL comes.

use super::catalog::Catalog;
use super::index::NamedFile;
use super::inventory::read_history;
use super::listing::Listing;
use super::name::{SegmentName, Suffix};
use super::scan::{ScanEnd, scan, scan_and_judge};
use super::segments::Segments;
use crate::values::failure::Result;
use crate::wal::lsn::{Lsn, Span, Timeline};
use crate::wal::verifier::Verifier;

/// How many files after the end are opened to see whether the WAL goes on in them.
const FILES_AHEAD: usize = 4;

/// Stored WAL, and how far it is known to be valid.
#[derive(Debug, Clone)]
pub struct Tail {
    pub segments: Segments,
    pub last_record: Option<Span>,
}

impl Tail {
    /// The end of the last whole record.
    pub fn end(&self) -> Lsn {
        self.last_record
            .map_or(self.segments.catalog.extent.start, |record| record.end)
    }

    fn verifier(&self) -> Verifier {
        match self.last_record {
            Some(record) => Verifier::after(record, self.segments.expected()),
            None => Verifier::new(self.end(), self.segments.expected()),
        }
    }

    /// Takes in the records that have been written since.
    pub fn advance(&mut self) -> Result<()> {
        self.segments.close_changed_files(self.end())?;
        let mut verifier = self.verifier();
        scan(&mut self.segments, &mut verifier, Lsn::MAX)?;
        self.last_record = verifier.last_record();
        Ok(())
    }

    /// Scans from the last segment before `end`, or from further back until a whole record is found.
    pub fn find_last_record<T>(
        &mut self,
        end: Lsn,
        mut scan: impl FnMut(&mut Segments, &mut Verifier) -> Result<T>,
    ) -> Result<T> {
        let catalog = &self.segments.catalog;
        let (first, mut look_back) = (catalog.extent.start, catalog.identity.segment_size.size());
        loop {
            let start = first.max(Lsn(end.0.saturating_sub(look_back.0)));
            let mut verifier = Verifier::new(start, self.segments.expected());
            let outcome = scan(&mut self.segments, &mut verifier)?;
            self.last_record = verifier.last_record();
            if self.last_record.is_some() || start == first {
                return Ok(outcome);
            }
            look_back += look_back;
        }
    }

    /// Moves to the newest timeline that descends from this one and whose WAL has begun to arrive.
    pub fn follow_promotion(&mut self) -> Result<()> {
        for catalog in self.newer_timelines()?.into_iter().rev().flatten() {
            if let Some(promoted) = self.on_timeline(catalog)? {
                *self = promoted;
                break;
            }
        }
        Ok(())
    }

    /// For each newer history file, the catalog that leads to its timeline, or why there is none.
    ///
    /// A timeline is left out until it has a file, because its history file is archived long before that.
    fn newer_timelines(&self) -> Result<Vec<Result<Catalog, String>>> {
        let catalog = &self.segments.catalog;
        let (Some(index), ours) = (&catalog.index, catalog.identity.timeline) else {
            return Ok(Vec::new());
        };
        let files = Listing::of_files(&index.histories_after(ours)?)?.histories;
        let mut catalogs = Vec::new();
        for (&timeline, file) in &files {
            let has_segment = |file: &NamedFile| file.suffix != Suffix::Temporary;
            if !index
                .segments_from(catalog.name_of(Lsn(0)).on(timeline), 1)?
                .iter()
                .any(has_segment)
            {
                continue;
            }
            catalogs.push(match read_history(timeline, file) {
                Ok(history) if history.contains(ours) => {
                    let newer = catalog.with_history(history, files.clone());
                    rival(&newer, ours)?.map_or(Ok(newer), Err)
                }
                Ok(_) => Err(format!(
                    "timeline {timeline} does not descend from timeline {ours}"
                )),
                Err(failure) => Err(failure.message),
            });
        }
        Ok(catalogs)
    }

    /// `None` while the files do not yet reach the point where the catalog's newest timeline begins.
    fn on_timeline(&self, catalog: Catalog) -> Result<Option<Self>> {
        let (ours, size) = (
            self.segments.catalog.identity.timeline,
            catalog.identity.segment_size,
        );
        let Some((our_end, _)) = catalog.history.end_of(ours) else {
            return Ok(None);
        };
        let newest_start = catalog.history.start();
        let mut promoted = Self {
            segments: Segments::new(catalog),
            last_record: self.last_record,
        };
        if promoted.segments.find(newest_start)?.is_none() {
            return Ok(None);
        }
        if self.end() <= our_end.segment_start(size) {
            promoted.advance()?;
        } else {
            // From this segment on other files hold the WAL, and the old timeline may have run on further.
            let to_end = |segments: &mut Segments, verifier: &mut Verifier| {
                scan(segments, verifier, Lsn::MAX)
            };
            promoted.find_last_record(our_end.segment_end(size), to_end)?;
        }
        Ok((promoted.end() >= newest_start).then_some(promoted))
    }

    /// What keeps the WAL from going on, or `None` if nothing more has been written.
    pub fn obstacle(&mut self) -> Result<Option<String>> {
        let mut verifier = self.verifier();
        let stored_end = match scan_and_judge(&mut self.segments, &mut verifier, Lsn::MAX) {
            Ok(Some(ScanEnd::EndOfWal { stored_end })) => stored_end,
            Ok(None) => return Ok(None),
            Ok(Some(ScanEnd::BadLastPage(failure) | ScanEnd::Damage(failure))) | Err(failure) => {
                return Ok(Some(failure.message));
            }
        };
        let catalog = self.segments.catalog.clone();
        let Some(index) = &catalog.index else {
            return Ok(None);
        };
        let size = catalog.identity.segment_size;
        let later =
            index.segments_from(catalog.name_of(stored_end.segment_end(size)), FILES_AHEAD)?;
        let later = Listing::of_files(&later)?.segments;
        let later = later.iter().find(|listed| self.segments.is_used(listed));
        let (name, file) = (catalog.name_of(stored_end), self.segments.find(stored_end)?);
        let is_short = self
            .segments
            .read(Lsn(stored_end.segment_end(size).0 - 1), &mut [0])?
            == 0;
        Ok(match (file, later) {
            (None, Some(later)) => {
                Some(format!("{name} is missing, though {} is there", later.file))
            }
            (Some(file), Some(later)) => Some(format!(
                "{file} is unfinished, though {} is there",
                later.file
            )),
            (Some(file), None) if is_short && !file.partial => {
                Some(format!("{file} is shorter than a segment"))
            }
            (_, None) => None,
        })
    }

    /// Why the WAL goes on in another timeline, and not here.
    pub fn other_timeline(&self) -> Result<Option<String>> {
        let catalog = &self.segments.catalog;
        match self.newer_timelines()?.pop() {
            Some(Ok(newer)) => Ok(Some(format!(
                "timeline {} begins at {}, and the files do not reach that far",
                newer.identity.timeline,
                newer.history.start()
            ))),
            Some(Err(reason)) => Ok(Some(reason)),
            None => {
                let before_fork = Lsn(catalog.history.start().0.saturating_sub(1));
                rival(catalog, catalog.history.timeline_at(before_fork))
            }
        }
    }
}

/// Says so if `ancestor` has finished a segment after the catalog's timeline left it.
fn rival(catalog: &Catalog, ancestor: Timeline) -> Result<Option<String>> {
    let (Some(index), Some((fork, _)), false) = (
        &catalog.index,
        catalog.history.end_of(ancestor),
        catalog.is_pg_wal,
    ) else {
        return Ok(None);
    };
    let first = SegmentName::new(ancestor, fork, catalog.identity.segment_size);
    let later = index.segments_from(first, FILES_AHEAD)?;
    let is_finished =
        |file: &NamedFile| file.suffix != Suffix::Temporary && !file.name.is_partial();
    Ok(later.iter().any(is_finished).then(|| {
        format!(
            "timeline {} forks at {fork}, but timeline {ancestor} goes on beside it; start again \
             with --timeline to choose one",
            catalog.identity.timeline
        )
    }))
}
