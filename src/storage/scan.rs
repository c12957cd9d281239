//! Verifies stored WAL up to where it stops, and tells its natural end from damage.

use std::path::Path;

use super::catalog::Catalog;
use super::segments::Segments;
use crate::failure::{Failure, Result};
use crate::lsn::{Lsn, PAGE_SIZE, Span};
use crate::units::Size;
use crate::wal::{Fault, Identity, LONG_HEADER, PAGE, PageHeader, Rule, Verifier, is_zero};

/// Large enough to make system calls rare, and small enough to stay in the CPU's cache.
const LARGEST_READ: usize = 128 << 10;
/// An interrupted write stops at a multiple of this.
const SECTOR: u64 = 512;

/// Feeds `verifier` until the files run out, or until a fault, which may be just the end of WAL.
pub fn scan(segments: &mut Segments, verifier: &mut Verifier) -> Result<Option<Fault>> {
    // Starts small, since a poll of a live directory mostly finds nothing.
    let mut buffer = vec![0; PAGE];
    loop {
        let count = segments.read(verifier.position(), &mut buffer)?;
        if count == 0 {
            return Ok(None);
        }
        if let Err(fault) = verifier.feed(&buffer[..count]) {
            return Ok(Some(fault));
        }
        buffer.resize(LARGEST_READ.min(buffer.len() * 2), 0);
    }
}

/// Why a scan stopped.
#[derive(Debug)]
pub enum Stop {
    End,
    /// The last page is bad, as after a crash or in the middle of a write.
    BadLastPage(Failure),
    /// There is WAL beyond the fault.
    Damage(Failure),
}

pub fn scan_and_judge(segments: &mut Segments, verifier: &mut Verifier) -> Result<Stop> {
    let Some(fault) = scan(segments, verifier)? else {
        let lacking =
            || Failure::input(format!("{} was removed or cut short", segments.describe(verifier.position())));
        let last =
            Lsn(segments.catalog.extent.end.0 - 1).segment_start(segments.catalog.identity.segment_size);
        return if verifier.position() < last { Err(lacking()) } else { Ok(Stop::End) };
    };
    let seen = verifier.position();
    let failure = Failure::from(fault).within(segments.describe(fault.at));
    let page = Lsn(seen.0.saturating_sub(1)).page_start();
    let stop = if has_wal_after(segments, page)? {
        Stop::Damage(failure)
    } else if is_unwritten(segments, fault, page, seen)? {
        return Ok(Stop::End);
    } else {
        Stop::BadLastPage(failure)
    };
    // A running server may have written there since it was read.
    if let Some(last) = verifier.last_record() {
        let mut again = Verifier::after(last, segments.expected());
        scan(segments, &mut again)?;
        if again.position() > seen
            && again.records() > 0
            && again.last_record().is_some_and(|new| new.end >= seen)
        {
            return Ok(Stop::End);
        }
    }
    Ok(stop)
}

/// Looks at later files' first pages, and at every page of this segment and the next.
fn has_wal_after(segments: &mut Segments, page: Lsn) -> Result<bool> {
    let (size, extent) = (segments.catalog.identity.segment_size, segments.catalog.extent);
    if page.segment_end(size) < extent.end {
        return Ok(true);
    }
    let (mut at, end) = (page + PAGE_SIZE, page.segment_end(size).segment_end(size));
    let mut header = [0; LONG_HEADER];
    while at < end && segments.read(at, &mut header)? > 0 {
        if PageHeader::decode(&header).address == at {
            return Ok(true);
        }
        at += PAGE_SIZE;
    }
    Ok(false)
}

/// Whether the fault, which showed on `page` in the bytes before `seen`, is only space not yet written.
fn is_unwritten(segments: &mut Segments, fault: Fault, page: Lsn, seen: Lsn) -> Result<bool> {
    let size = segments.catalog.identity.segment_size;
    let mut bytes = [0; PAGE];
    segments.read(page, &mut bytes)?;
    let last_sector = Lsn(seen.0.saturating_sub(1) / SECTOR * SECTOR);
    if is_zero(&bytes[fault.at.max(last_sector).page_offset().as_usize()..]) {
        return Ok(true);
    }
    if PageHeader::of(&bytes).is_stale(page, size) {
        return Ok(true);
    }
    // A standby writes only what it receives, so old records follow the last in a recycled segment.
    let next = page + PAGE_SIZE;
    Ok(matches!(fault.rule, Rule::Length(_) | Rule::Chain { .. })
        && segments.read(next, &mut bytes)? > 0
        && PageHeader::of(&bytes).is_stale(next, size))
}

/// What [`check`] found to be sound.
#[derive(Debug)]
pub struct Checked {
    pub identity: Identity,
    /// From the first segment's start to the last whole record's end.
    pub span: Span,
    pub segments: usize,
    pub records: u64,
    pub warnings: Vec<String>,
}

/// Verifies every page and record at `path`, up to the first fault.
pub fn check(path: &Path) -> Result<Checked> {
    let mut segments = Segments::new(Catalog::read(path)?);
    let start = segments.catalog.extent.start;
    let mut verifier = Verifier::new(start, segments.expected());
    if let Stop::BadLastPage(failure) | Stop::Damage(failure) = scan_and_judge(&mut segments, &mut verifier)?
    {
        return Err(failure);
    }
    let span = Span { start, end: verifier.last_record().map_or(start, |record| record.end) };
    let (catalog, records) = (&segments.catalog, verifier.records());
    let mut warnings = catalog.warnings.clone();
    if span.size() == Size::ZERO {
        warnings.push("no record lies whole in this WAL, so only page headers were checked".to_owned());
    }
    Ok(Checked { identity: catalog.identity, span, segments: catalog.files.len(), records, warnings })
}
