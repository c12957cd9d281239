//! Counts the records at a path, verifying them on the way.

use std::path::{Path, PathBuf};

use super::catalog::Catalog;
use super::check::check_histories;
use super::inventory::Branch;
use super::scan::{ScanEnd, visit_and_judge};
use super::segments::Segments;
use super::stretches::{Found, for_each_stretch};
use super::warning::WalWarning;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::Identity;
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span};
use crate::wal::stats::{Counter, Estimate, Stats};
use crate::wal::verifier::Verifier;

/// WAL that is all images has at least this many of them sampled.
const LEAST_SAMPLES: u64 = 1024;
/// At this spacing, compressing takes about a third of the time that reading does.
const WIDEST_SPACING: Size = Size::kib(512);
/// With a larger sampling error than this share, the WAL is read again for a denser sample.
const MOST_ERROR: f64 = 0.07;

/// What [`count`] found.
#[derive(Debug)]
pub struct Counted {
    /// The directory or file that was read.
    pub path: PathBuf,
    pub identity: Identity,
    pub stats: Stats,
    /// From the first record that was counted to the end of the last.
    pub span: Span,
    /// The part of the range that is stored. Its ends may lie inside records.
    pub stored: Span,
    pub warnings: Vec<WalWarning>,
}

/// Counts the whole records that start in `range`, and fails at the first invalid place among them.
pub fn count(path: &Path, branch: Branch, range: Span) -> Result<Counted> {
    let segments = Segments::new(Catalog::read(path, branch, Some(range.end))?);
    let catalog = &segments.catalog;
    let mut warnings = catalog.warnings.clone();
    warnings.extend(check_histories(catalog)?);
    let start = range.start.max(catalog.extent.start);
    let size = range.end.min(catalog.extent.end) - start;
    let mut spacing = Size(size.bytes() / LEAST_SAMPLES).min(WIDEST_SPACING);
    let (stats, stored_end) = loop {
        let (stats, stored_end) = count_once(&segments, range, spacing)?;
        let is_rough =
            |it: &Estimate| it.error.bytes() as f64 > MOST_ERROR * it.size.bytes() as f64;
        if spacing == Size::ZERO || !stats.bytes_with_compression().iter().any(is_rough) {
            break (stats, stored_end);
        }
        spacing = Size(spacing.bytes() / 16);
    };
    if let Some(end) = stored_end {
        catalog.check_end(end)?;
    }
    let end = stored_end.unwrap_or(catalog.extent.end);
    let Some(span) = stats.span else {
        return Err(Failure::input(format!(
            "no whole record to count: the stored WAL goes from {} to {end}",
            catalog.extent.start
        )));
    };
    Ok(Counted {
        path: catalog.path.clone(),
        identity: catalog.identity,
        stats,
        span,
        stored: Span {
            start,
            end: end.min(range.end),
        },
        warnings,
    })
}

/// Also returns where the written bytes end, if the range reaches that far.
fn count_once(segments: &Segments, range: Span, spacing: Size) -> Result<(Stats, Option<Lsn>)> {
    let parts = for_each_stretch(segments, range, |segments, stretch| {
        let wanted = Span {
            start: stretch.start.max(range.start),
            ..stretch
        };
        let mut counter = Counter::new(segments.catalog.identity, wanted, spacing);
        let stored_end = count_stretch(segments, stretch, range.end, &mut counter)?;
        Ok(Found {
            content: counter.stats,
            stored_end,
        })
    })?;
    let mut stats = Stats::new(spacing);
    parts.content.iter().for_each(|part| stats.append(part));
    Ok((stats, parts.stored_end))
}

fn count_stretch(
    segments: &mut Segments,
    stretch: Span,
    range_end: Lsn,
    counter: &mut Counter,
) -> Result<Option<Lsn>> {
    let mut verifier = Verifier::new(stretch.start, segments.expected());
    let mut until = stretch.end;
    while verifier
        .last_record()
        .is_none_or(|record| record.start < stretch.end)
    {
        match visit_and_judge(segments, &mut verifier, until, counter)? {
            Some(ScanEnd::EndOfWal { stored_end }) => return Ok(Some(stored_end)),
            Some(ScanEnd::BadLastPage(failure) | ScanEnd::Damage(failure)) => {
                let valid_end = verifier.unfinished().start;
                if valid_end >= range_end {
                    break;
                }
                return Err(Failure {
                    message: format!(
                        "{failure}; nothing is counted in damaged WAL, but --to {valid_end} stops \
                         before the fault"
                    ),
                    ..failure
                });
            }
            None => until += PAGE_SIZE,
        }
    }
    Ok(None)
}
