//! Verifies stored WAL up to where it stops, and tells its natural end from damage.

use super::segments::Segments;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span};
use crate::wal::verifier::{RecordVisitor, Verifier};
use crate::wal::{InvalidWal, LONG_HEADER, PAGE, PageHeader, Violation, is_zero};

/// Large enough to make system calls rare, and small enough to stay in the CPU's cache.
const LARGEST_READ: usize = 128 << 10;
/// The kernel copies faster into a buffer that starts on a cache line.
const CACHE_LINE: usize = 64;
/// An interrupted write stops at a multiple of this.
const SECTOR: u64 = 512;

/// Feeds `verifier` up to `until`, the files' end, or invalid WAL, which may be just space not yet written.
pub fn scan(
    segments: &mut Segments,
    verifier: &mut Verifier,
    until: Lsn,
) -> Result<Option<InvalidWal>> {
    visit(segments, verifier, until, &mut ())
}

fn visit(
    segments: &mut Segments,
    verifier: &mut Verifier,
    until: Lsn,
    visitor: &mut impl RecordVisitor,
) -> Result<Option<InvalidWal>> {
    // The buffer starts small, since a poll of a live directory mostly finds nothing.
    let mut pages = vec![0; PAGE + CACHE_LINE];
    loop {
        let skip = pages.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let size = pages.len() / PAGE * PAGE;
        let wanted = (until - verifier.position()).0.min(size as u64) as usize;
        let buffer = &mut pages[skip..][..wanted];
        let count = if buffer.is_empty() {
            0
        } else {
            segments.read(verifier.position(), buffer)?
        };
        if count == 0 {
            return Ok(None);
        }
        let mut rest = &buffer[..count];
        while !rest.is_empty() {
            let at = verifier.position();
            let in_page;
            (in_page, rest) = rest.split_at(rest.len().min(PAGE - at.page_offset().as_usize()));
            verifier.require_timeline(segments.catalog.oldest_timeline_of(at.page_start()));
            if let Err(invalid) = verifier.visit(in_page, visitor) {
                return Ok(Some(invalid));
            }
        }
        pages.resize(LARGEST_READ.min(2 * size) + CACHE_LINE, 0);
    }
}

/// Why a scan stopped.
#[derive(Debug)]
pub enum ScanEnd {
    /// Nothing has been written after `stored_end`, which may lie inside a record.
    EndOfWal { stored_end: Lsn },
    /// The last page is bad, as after a crash or in the middle of a write.
    BadLastPage(Failure),
    /// There is WAL beyond the invalid place.
    Damage(Failure),
}

/// Returns `None` on reaching `until`.
pub fn scan_and_judge(
    segments: &mut Segments,
    verifier: &mut Verifier,
    until: Lsn,
) -> Result<Option<ScanEnd>> {
    visit_and_judge(segments, verifier, until, &mut ())
}

/// Like [`scan_and_judge`], and shows each record to `visitor`.
pub fn visit_and_judge(
    segments: &mut Segments,
    verifier: &mut Verifier,
    until: Lsn,
    visitor: &mut impl RecordVisitor,
) -> Result<Option<ScanEnd>> {
    let invalid = visit(segments, verifier, until, visitor)?;
    let (at, size) = (verifier.position(), segments.catalog.identity.segment_size);
    match invalid {
        Some(invalid) => judge(segments, verifier, invalid).map(Some),
        None if at == until => Ok(None),
        None if at.segment_end(size) >= segments.catalog.extent.end => {
            // A receiver makes a `.partial` file at full size, so its length says nothing.
            let last_file = segments.find(Lsn(at.0.saturating_sub(1)))?;
            let is_padded =
                at.segment_offset(size) == Size::ZERO && last_file.is_some_and(|file| file.partial);
            let stored_end = if is_padded {
                end_before_zeros(segments, verifier.unfinished())?
            } else {
                at
            };
            Ok(Some(ScanEnd::EndOfWal { stored_end }))
        }
        None => Err(Failure::input(format!(
            "{} was removed or cut short",
            segments.describe(at)
        ))),
    }
}

fn judge(segments: &mut Segments, verifier: &Verifier, invalid: InvalidWal) -> Result<ScanEnd> {
    let size = segments.catalog.identity.segment_size;
    let page = Lsn(verifier.position().0.saturating_sub(1)).page_start();
    let (next_segment, after) = (page.segment_end(size), page + PAGE_SIZE);
    let more_in_segment = has_current_page(
        segments,
        Span {
            start: after,
            end: next_segment,
        },
    )?;
    let more_later = next_segment < segments.catalog.extent.end
        || has_current_page(
            segments,
            Span {
                start: next_segment,
                end: next_segment.segment_end(size),
            },
        )?;
    let unwritten_from = if more_in_segment {
        None
    } else {
        unwritten_from(segments, verifier, invalid, page)?
    };
    if !more_later && let Some(stored_end) = unwritten_from {
        return Ok(ScanEnd::EndOfWal { stored_end });
    }
    let mut failure = Failure::from(invalid).within(suspect_files(segments, verifier, invalid));
    let end = match unwritten_from {
        Some(stored_end) => {
            failure.message += &format!(
                "; {} holds no WAL after {stored_end}, though later segments do, so it is not the \
                 finished segment",
                segments.catalog.name_of(page)
            );
            ScanEnd::Damage(failure)
        }
        None if more_in_segment || more_later => ScanEnd::Damage(failure),
        None => ScanEnd::BadLastPage(failure),
    };
    // A running server may have written there since it was read.
    if let Some(mut again) = verifier.rewound() {
        scan(segments, &mut again, Lsn::MAX)?;
        if again.records() > 0 {
            let stored_end = verifier.unfinished().start;
            return Ok(ScanEnd::EndOfWal { stored_end });
        }
    }
    Ok(end)
}

/// A record is judged as a whole, so the damage may be in any file that holds a part of it.
fn suspect_files(segments: &Segments, verifier: &Verifier, invalid: InvalidWal) -> String {
    let start = match invalid.violation {
        // The record's own length may be what is wrong.
        Violation::Continuation { .. } => verifier.unfinished().start,
        _ => invalid.at,
    };
    let last_byte = Lsn(verifier.position().0.saturating_sub(1)).max(start);
    let first = segments.describe(start);
    let size = segments.catalog.identity.segment_size;
    match (last_byte.segment_start(size) - start.segment_start(size)).0 / size.size().0 {
        0 => first,
        1 => format!("{first} or {}", segments.describe(last_byte)),
        _ => format!("a file from {first} to {}", segments.describe(last_byte)),
    }
}

fn has_current_page(segments: &mut Segments, pages: Span) -> Result<bool> {
    let (mut at, mut header) = (pages.start, [0; LONG_HEADER]);
    while at < pages.end && segments.read(at, &mut header)? > 0 {
        if segments
            .catalog
            .is_current(&PageHeader::decode(&header), at)
        {
            return Ok(true);
        }
        at += PAGE_SIZE;
    }
    Ok(false)
}

/// Where the written bytes end, if what the verifier found on `page` is only space not yet written.
fn unwritten_from(
    segments: &mut Segments,
    verifier: &Verifier,
    invalid: InvalidWal,
    page: Lsn,
) -> Result<Option<Lsn>> {
    let unfinished = verifier.unfinished();
    let mut bytes = [0; PAGE];
    segments.read(page, &mut bytes)?;
    // A blank file after a finished segment says no more about that segment's end than a missing one does.
    let catalog = &segments.catalog;
    let follows_finished = page == catalog.extent.end
        && catalog
            .files
            .values()
            .last()
            .is_some_and(|last| catalog.is_finished(&last.file));
    if follows_finished && is_zero(&bytes) {
        return Ok(Some(page));
    }
    let last_sector = Lsn(unfinished.end.0.saturating_sub(1) / SECTOR * SECTOR);
    if is_zero(&bytes[invalid.at.max(last_sector).page_offset().as_usize()..]) {
        return end_before_zeros(segments, unfinished).map(Some);
    }
    if segments.catalog.is_stale(&PageHeader::of(&bytes), page) {
        return Ok(Some(page));
    }
    // A standby writes only what it receives, so old records follow the last in a recycled segment.
    let next = page + PAGE_SIZE;
    let is_old_record = matches!(
        invalid.violation,
        Violation::Length(_) | Violation::Chain { .. }
    ) && segments.read(next, &mut bytes)? > 0
        && segments.catalog.is_stale(&PageHeader::of(&bytes), next);
    Ok(is_old_record.then_some(unfinished.start))
}

/// The end of `span` without its trailing zeros, which cannot be told from space not yet written.
fn end_before_zeros(segments: &mut Segments, span: Span) -> Result<Lsn> {
    let (mut end, mut page) = (span.end, [0; PAGE]);
    while end > span.start {
        let start = span.start.max(Lsn(end.0 - 1).page_start());
        let count = segments.read(start, &mut page[..(end - start).as_usize()])?;
        if let Some(last) = page[..count].iter().rposition(|&byte| byte != 0) {
            return Ok(start + Size(last as u64 + 1));
        }
        end = start;
    }
    Ok(span.start)
}
