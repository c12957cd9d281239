//! Verifies all the WAL at a path, on every core.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::backups::check_backups;
use super::catalog::Catalog;
use super::compare::{Original, compare_copies};
use super::file::SegmentFile;
use super::index::NamedFile;
use super::inventory::{Inventory, read_whole_history, warn_of_cut};
use super::name::{SegmentName, Suffix};
use super::scan::{ScanEnd, scan, scan_and_judge};
use super::segments::Segments;
use super::stretches::{Found, for_each_stretch};
use super::warning::WalWarning;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span, Timeline};
use crate::wal::verifier::Verifier;
use crate::wal::{Abandoned, Coverage, Identity};

/// What [`check`] demands beyond valid WAL.
#[derive(Debug, Clone, Copy, Default)]
pub struct Demands {
    /// The WAL must start here or earlier.
    pub from: Option<Lsn>,
    /// The WAL must reach at least this far.
    pub to: Option<Lsn>,
    pub original: Option<Original>,
    /// Only this timeline and its ancestors are checked. Otherwise every branch is.
    pub timeline: Option<Timeline>,
}

/// What [`check`] found to be valid.
#[derive(Debug)]
pub struct Checked {
    /// The directory or file that was read.
    pub path: PathBuf,
    pub identity: Identity,
    /// The timeline that was asked for, or else the newest.
    pub main: CheckedBranch,
    pub other_branches: Vec<CheckedBranch>,
    /// How many segments of other timelines were not read.
    pub segments_beyond_fork: usize,
    pub warnings: Vec<WalWarning>,
}

/// One timeline and its ancestors, from where they part from the branches that were checked before.
#[derive(Debug)]
pub struct CheckedBranch {
    pub timeline: Timeline,
    /// Where the timeline begins, and its parent. `None` if no history file says.
    pub fork: Option<(Lsn, Timeline)>,
    /// From the first segment's start to the last whole record's end.
    pub span: Span,
    /// From the first whole record's start to the last one's end.
    pub verified: Option<Span>,
    /// The end of the written bytes, which may lie inside a record.
    pub stored_end: Lsn,
    pub coverage: Coverage,
    /// How many bytes were found equal to the generator's.
    pub compared: Option<Size>,
    pub segments: usize,
    /// How many more files are blank or recycled.
    pub unused_files: usize,
}

/// The records that begin in a stretch.
struct RangeSummary {
    records: u64,
    verified_size: Size,
    abandoned: Option<Abandoned>,
    verified: Option<Span>,
}

/// Fails at the first place where the WAL is invalid, or if it does not meet the demands.
pub fn check(path: &Path, demands: Demands) -> Result<Checked> {
    let inventory = Inventory::read(path, demands.has_range())?;
    let (timeline, rivals) = match demands.timeline {
        Some(given) => (given, Vec::new()),
        None => (inventory.identity.timeline, inventory.rivals()?),
    };
    // One position means other WAL on each branch.
    if !rivals.is_empty() && (demands.has_range() || demands.original.is_some()) {
        return Err(inventory.ambiguous(&rivals));
    }
    let catalog = Catalog::of(&inventory, timeline, demands.to)?;
    let (identity, mut warnings) = (catalog.identity, catalog.warnings.clone());
    if demands.timeline.is_none() {
        warnings.extend(check_histories(&catalog)?);
    }
    let mut unread = inventory.used_segments();
    let main = check_branch(catalog.clone(), demands, &mut unread)?;
    if demands.to.is_none() {
        warnings.extend(catalog.doubt_end(main.stored_end));
    }
    let check_rival = |rival| {
        Catalog::of(&inventory, rival, None)
            .and_then(|catalog| check_branch(catalog, demands, &mut unread))
            .map_err(|failure| {
                failure.within(format!(
                    "timeline {rival}, which goes on beside timeline {timeline}"
                ))
            })
    };
    let other_branches = rivals.into_iter().map(check_rival).collect::<Result<_>>()?;
    let must_be_whole = demands.to.is_none() && demands.timeline.is_none();
    warnings.extend(check_backups(&inventory, must_be_whole)?);
    Ok(Checked {
        path: inventory.path,
        identity,
        main,
        other_branches,
        segments_beyond_fork: unread.len(),
        warnings,
    })
}

/// Checks those of the catalog's segments that are still `unread`, and takes them out of that.
fn check_branch(
    catalog: Catalog,
    demands: Demands,
    unread: &mut BTreeSet<SegmentName>,
) -> Result<CheckedBranch> {
    let mut segments = Segments::new(catalog);
    let catalog = segments.catalog.clone();
    let start = start_of_unread(&catalog, unread);
    for listed in catalog.files.values() {
        unread.remove(&listed.file.name);
    }
    let found = for_each_stretch(&segments, Span { start, ..Span::ALL }, check_stretch)?;
    let summaries = found.content;
    let verified = summaries
        .iter()
        .filter_map(|summary| summary.verified)
        .reduce(|first, later| Span {
            start: first.start,
            end: first.end.max(later.end),
        });
    let end = verified.map_or(start, |verified| verified.end);
    let stored_end = found.stored_end.unwrap_or(end).max(end);
    let stored_end = match demands.original {
        Some(original) => {
            original.compare(&mut segments, stored_end, demands.to.unwrap_or(stored_end))?
        }
        None => stored_end,
    };
    catalog.check_end(stored_end)?;
    demands.check_range(Span {
        start,
        end: stored_end,
    })?;
    check_names(&catalog)?;
    compare_copies(&mut segments)?;
    Ok(CheckedBranch {
        timeline: catalog.identity.timeline,
        fork: catalog.history.fork(),
        span: Span { start, end },
        verified,
        stored_end,
        coverage: coverage(&summaries, stored_end - start),
        compared: demands.original.map(|_| stored_end - start),
        segments: catalog.files.range(start..).count(),
        unused_files: catalog.unused_after_end.len(),
    })
}

/// The last segment before the unread ones in which a record begins, so that the join is checked too.
fn start_of_unread(catalog: &Catalog, unread: &BTreeSet<SegmentName>) -> Lsn {
    let half = catalog.identity.segment_size.size().0 / 2;
    let files = catalog.files.iter();
    let read = files.take_while(|(_, listed)| !unread.contains(&listed.file.name));
    let with_record = read.filter(|(_, it)| u64::from(it.head.header().remaining) < half);
    with_record
        .last()
        .map_or(catalog.extent.start, |(&start, _)| start)
}

fn coverage(summaries: &[RangeSummary], stored: Size) -> Coverage {
    let mut coverage = Coverage::default();
    let mut rest = stored;
    for summary in summaries {
        coverage.records += summary.records;
        coverage.abandoned = Abandoned::join(coverage.abandoned, summary.abandoned);
        rest = rest - summary.verified_size;
    }
    coverage.cut_off = rest - coverage.unverified();
    coverage
}

/// A restore asks for a segment by name. It will not find one that was renamed, or that is still `.partial`.
fn check_names(catalog: &Catalog) -> Result<()> {
    let files = || catalog.files.values().map(|listed| &listed.file);
    let has_known_suffix = |file: &SegmentFile| {
        NamedFile::of(file.stored.clone()).is_some_and(|it| it.suffix == Suffix::Known)
    };
    // An archive that gives every segment a suffix of its own restores them by it too.
    let odd = files().find(|file| !has_known_suffix(file));
    let odd = odd.filter(|_| files().any(has_known_suffix));
    // A receiver may have renamed it since.
    let partial = files()
        .rev()
        .skip(1)
        .find(|file| file.partial && file.stored.exists());
    odd.or(partial).map_or(Ok(()), |file| {
        Err(file.not_whole(format_args!(
            "is the only file for {}, and a restore will not find it under that name; rename it",
            file.name
        )))
    })
}

/// Reads every history file, and warns of each timeline that is later than all the WAL.
pub(super) fn check_histories(catalog: &Catalog) -> Result<Vec<WalWarning>> {
    let mut warnings = Vec::new();
    for (&timeline, file) in &catalog.history_files {
        let history = read_whole_history(timeline, file)?;
        if timeline > catalog.identity.timeline {
            warnings.extend(warn_of_cut(file)?);
            warnings.push(WalWarning::TimelineWithoutWal {
                file: file.to_string(),
                timeline,
                fork: history.start(),
            });
        }
    }
    Ok(warnings)
}

impl Demands {
    fn has_range(&self) -> bool {
        self.from.or(self.to).is_some()
    }

    fn check_range(&self, stored: Span) -> Result<()> {
        let Span { start, end } = stored;
        let lack = match (self.from, self.to) {
            (Some(from), _) if from < start => format!("{from} to {start} is missing"),
            (_, Some(to)) if to > end => format!("{end} to {to} is missing"),
            (Some(from), _) if from >= end => format!("nothing from {from} on is there"),
            (_, Some(to)) if to <= start => format!("nothing before {to} is there"),
            _ => return Ok(()),
        };
        Err(Failure::invariant(format!(
            "{lack}: the stored WAL goes from {start} to {end}"
        )))
    }
}

fn check_stretch(segments: &mut Segments, stretch: Span) -> Result<Found<RangeSummary>> {
    let mut verifier = Verifier::new(stretch.start, segments.expected());
    let (mut until, mut stored_end) = (stretch.end, None);
    while verifier
        .last_record()
        .is_none_or(|record| record.start < stretch.end)
    {
        match scan_and_judge(segments, &mut verifier, until)? {
            Some(ScanEnd::BadLastPage(failure) | ScanEnd::Damage(failure)) => return Err(failure),
            Some(ScanEnd::EndOfWal { stored_end: end }) => {
                stored_end = Some(end);
                break;
            }
            None => until += PAGE_SIZE,
        }
    }
    // The next stretch counts its own records, so those that were read here as well are taken off.
    let mut overlap = Verifier::new(stretch.end, segments.expected());
    if stored_end.is_none() {
        scan(segments, &mut overlap, verifier.position())?;
    }
    let abandoned = match (verifier.coverage().abandoned, overlap.coverage().abandoned) {
        (Some(all), Some(next)) => (all.count > next.count).then(|| Abandoned {
            count: all.count - next.count,
            size: all.size - next.size,
            ..all
        }),
        (all, _) => all,
    };
    let content = RangeSummary {
        records: verifier.records().saturating_sub(overlap.records()),
        verified_size: verifier.verified_size() - overlap.verified_size(),
        abandoned,
        verified: verifier.verified(),
    };
    Ok(Found {
        content,
        stored_end,
    })
}
