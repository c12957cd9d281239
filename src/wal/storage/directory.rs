//! Real WAL as a sender's source.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::catalog::Catalog;
use super::follow::Tail;
use super::inventory::Branch;
use super::name::history_name;
use super::scan::{ScanEnd, scan_and_judge};
use super::segments::Segments;
use super::warning::WalWarning;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span, Timeline};
use crate::wal::{Identity, PageHeader, locate_record};

/// How long the WAL must stand still before the reason is looked for. Until then a write may be under way.
const STALL: Duration = Duration::from_secs(2);

/// A `pg_wal`, a data directory, an archive or one segment. A clone is an independent reader.
#[derive(Debug, Clone)]
pub struct WalDirectory {
    tail: Tail,
    branch: Branch,
    /// The last answer of `record_at`, since a long record is asked for once for each chunk of it.
    located: Option<Span>,
    warnings: Vec<WalWarning>,
    /// When the WAL last grew, or the reason why it does not was last looked for.
    still_since: Instant,
    /// The last stall that was logged. Clones share it, so that it is logged once and not for each client.
    logged_stall: Arc<Mutex<Option<WalWarning>>>,
}

impl WalDirectory {
    /// Reads each file's first page and the last segment, and no more.
    pub fn open(path: &Path, branch: Branch) -> Result<Self> {
        let catalog = Catalog::read(path, branch, None)?;
        if let Some(unused) = &catalog.first_unused {
            return Err(unused.not_written());
        }
        let last = catalog.files.values().last();
        let ends_finished = last.is_some_and(|last| catalog.is_finished(&last.file));
        let (mut warnings, timeline) = (catalog.warnings.clone(), catalog.identity.timeline);
        let (end, has_history) = (
            catalog.extent.end,
            catalog.history_files.contains_key(&timeline),
        );
        let mut tail = Tail {
            segments: Segments::new(catalog),
            last_record: None,
        };
        let scan_end = tail.find_last_record(end, |segments, verifier| {
            match scan_and_judge(segments, verifier, Lsn::MAX)? {
                Some(ScanEnd::Damage(failure)) => Err(failure),
                Some(ScanEnd::BadLastPage(failure)) if ends_finished => Err(failure),
                other => Ok(other),
            }
        })?;
        let stored_end = match scan_end {
            Some(ScanEnd::EndOfWal { stored_end }) => stored_end,
            Some(ScanEnd::BadLastPage(failure)) => {
                let (end, cause) = (tail.end(), failure.message);
                warnings.push(WalWarning::BadLastPage { end, cause });
                end
            }
            _ => tail.end(),
        };
        tail.segments.catalog.check_end(stored_end)?;
        if timeline > Timeline::FIRST && !has_history {
            warnings.push(WalWarning::MissingHistory { timeline });
        }
        Ok(Self {
            tail,
            branch,
            located: None,
            warnings,
            still_since: Instant::now(),
            logged_stall: Arc::default(),
        })
    }

    fn catalog(&self) -> &Catalog {
        &self.tail.segments.catalog
    }

    /// Has the newest timeline.
    pub fn identity(&self) -> Identity {
        self.catalog().identity
    }

    pub fn warnings(&self) -> Vec<WalWarning> {
        self.warnings.clone()
    }

    /// From the first segment's start to the last whole record's end.
    pub fn span(&self) -> Span {
        Span {
            start: self.catalog().extent.start,
            end: self.tail.end(),
        }
    }

    pub fn last_record(&self) -> Option<Span> {
        self.tail.last_record
    }

    /// Takes in what has been written since, a new timeline included, and returns the new end.
    pub fn refresh(&mut self) -> Result<Lsn> {
        let (end, timeline) = (self.tail.end(), self.identity().timeline);
        if self.follows_promotions() {
            self.tail.follow_promotion()?;
        }
        self.tail.advance()?;
        if self.identity().timeline != timeline {
            let newer = self.identity().timeline;
            tracing::info!("following the WAL from timeline {timeline} to timeline {newer}");
            self.located = None;
            self.still_since = Instant::now();
        } else if self.tail.end() != end {
            self.still_since = Instant::now();
        } else if self.still_since.elapsed() >= STALL {
            self.still_since = Instant::now();
            self.log_stall()?;
        }
        self.skip_removed_wal()?;
        Ok(self.tail.end())
    }

    fn follows_promotions(&self) -> bool {
        !matches!(self.branch, Branch::Given(_))
    }

    fn log_stall(&mut self) -> Result<()> {
        let end = self.tail.end();
        let cause = match self.tail.obstacle()? {
            None if self.follows_promotions() => self.tail.other_timeline()?,
            cause => cause,
        };
        let Some(cause) = cause else {
            return Ok(());
        };
        // WAL that has arrived just now looks like an obstacle.
        self.tail.advance()?;
        let stall = WalWarning::Stalled { end, cause };
        let mut logged = self
            .logged_stall
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if self.tail.end() == end && logged.as_ref() != Some(&stall) {
            tracing::warn!("{stall}");
            *logged = Some(stall);
        }
        Ok(())
    }

    /// Starts anew if a server has recycled the segment in which the WAL ended while nobody was reading.
    fn skip_removed_wal(&mut self) -> Result<()> {
        let Some(last) = self.tail.last_record else {
            return Ok(());
        };
        let segments = &self.tail.segments;
        if segments.find(Lsn(last.end.0 - 1))?.is_some() || segments.find(last.end)?.is_some() {
            return Ok(());
        }
        // A directory that cannot be opened stays as it was, and is reported as a stall.
        if let Ok(reopened) = Self::open(&self.catalog().path, self.branch)
            && reopened.identity().system_id == self.identity().system_id
            && reopened.span().start > last.end
        {
            *self = reopened;
        }
        Ok(())
    }

    /// The switch point and successor of a historic timeline.
    pub fn timeline_end(&self, timeline: Timeline) -> Option<(Lsn, Timeline)> {
        self.catalog().history.end_of(timeline)
    }

    pub fn timeline_at(&self, at: Lsn) -> Timeline {
        self.catalog().history.timeline_at(at)
    }

    pub fn history_file(&self, timeline: Timeline) -> Result<Vec<u8>> {
        let file = self.catalog().history_files.get(&timeline);
        file.ok_or_else(|| Failure::input(format!("{} is missing", history_name(timeline))))?
            .read_history()
    }

    pub fn read(&mut self, timeline: Timeline, start: Lsn, out: &mut [u8]) -> Result<()> {
        self.require(
            timeline,
            Span {
                start,
                end: start + Size::of(out),
            },
        )?;
        let mut done = 0;
        while done < out.len() {
            let at = start + Size(done as u64);
            let count = self.tail.segments.read(at, &mut out[done..])?;
            if count == 0 || is_overwritten(at, &out[done..done + count]) {
                return Err(self.removed(at));
            }
            done += count;
        }
        Ok(())
    }

    /// The span of the record that holds the byte `at`, as `Synthetic::record_at` measures it.
    pub fn record_at(&mut self, timeline: Timeline, at: Lsn) -> Result<Span> {
        self.require(
            timeline,
            Span {
                start: at,
                end: at + Size(1),
            },
        )?;
        if let Some(span) = self
            .located
            .filter(|span| span.start <= at && at < span.end)
        {
            return Ok(span);
        }
        let span = locate_record(
            at,
            self.span().start,
            self.identity().segment_size,
            |address, page| match self.tail.segments.read(address, page)? {
                1.. if !is_overwritten(address, page) => Ok(()),
                _ => Err(self.removed(address)),
            },
        )?;
        self.located = Some(span);
        Ok(span)
    }

    fn require(&mut self, timeline: Timeline, wanted: Span) -> Result<()> {
        if !self.catalog().history.contains(timeline) {
            return Err(Failure::input(format!(
                "timeline {timeline} is not in this WAL's history"
            )));
        }
        if wanted.end > self.span().end {
            // Another clone may have seen more.
            self.refresh()?;
        }
        let Span { start, end } = self.span();
        let end = self
            .timeline_end(timeline)
            .map_or(end, |(switch, _)| switch.min(end));
        if wanted.start < start || wanted.end > end {
            return Err(Failure::input(format!(
                "{} to {} is not in this WAL, which has {start} to {end} of timeline {timeline}",
                wanted.start, wanted.end
            )));
        }
        Ok(())
    }

    fn removed(&self, at: Lsn) -> Failure {
        let name = self.catalog().name_of(at);
        Failure::failed(format!(
            "WAL segment {name} has been removed or recycled; serve a copy or an archive"
        ))
    }
}

/// Whether the first page in `bytes` is from later WAL, as when a server recycles a file that is open here.
fn is_overwritten(at: Lsn, bytes: &[u8]) -> bool {
    let skip = (at.0.wrapping_neg() % PAGE_SIZE.0) as usize;
    let header = bytes
        .get(skip..)
        .and_then(<[u8]>::first_chunk)
        .map(PageHeader::decode);
    header
        .is_some_and(|header| header.has_usable_magic() && header.address > at + Size(skip as u64))
}
