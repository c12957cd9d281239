//! Divides stored WAL into stretches, and verifies them on every core.
//!
//! A thread reads on until a whole record of the next stretch has passed. So the record that crosses the cut
//! is checked, and so is the back pointer across it.

use super::cores::{on_every_core, threads};
use super::segments::Segments;
use crate::values::failure::Result;
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, Span};
use crate::wal::{LONG_HEADER, PAGE, PageHeader};

/// More stretches even out the work, but a record that crosses a cut is read twice, however long it is.
const STRETCHES_PER_THREAD: u64 = 16;
const MOST_PER_SEGMENT: u64 = 8;

/// What was found in one stretch, or in several.
pub struct Found<T> {
    pub content: T,
    /// Where the written bytes end, if the reading got that far.
    pub stored_end: Option<Lsn>,
}

/// Covers the segments that hold any of `range`, and returns the results in order, or the first failure.
/// The last stretch ends where `range` does.
pub fn for_each_stretch<T: Send + Sync>(
    segments: &Segments,
    range: Span,
    work_on: impl Fn(&mut Segments, Span) -> Result<Found<T>> + Sync,
) -> Result<Found<Vec<T>>> {
    let cuts = cuts(&mut segments.streaming(), range);
    let results = on_every_core(cuts.len(), &segments.streaming(), |segments, index| {
        let stretch = Span {
            start: cuts[index],
            end: cuts.get(index + 1).copied().unwrap_or(range.end),
        };
        work_on(segments, stretch)
    });
    let (mut content, mut stored_end) = (Vec::new(), None);
    for result in results {
        let found = result?;
        content.push(found.content);
        stored_end = found.stored_end;
        // A later stretch has not seen the record before its first. It may take zeros or an old record for WAL.
        if stored_end.is_some() {
            break;
        }
    }
    Ok(Found {
        content,
        stored_end,
    })
}

fn cuts(segments: &mut Segments, range: Span) -> Vec<Lsn> {
    let catalog = segments.catalog.clone();
    let segment = catalog.identity.segment_size;
    let first = range.start.segment_start(segment).max(catalog.extent.start);
    let end = range.end.min(catalog.extent.end).max(first);
    let step = (end - first).0 / (threads() as u64 * STRETCHES_PER_THREAD);
    let step = (step.max(segment.size().0 / MOST_PER_SEGMENT)).next_power_of_two();
    let places = (first.0..end.0).step_by(step as usize).map(Lsn);
    places
        .filter(|&at| at.segment_offset(segment) == Size::ZERO || is_cheap_cut(segments, at))
        .collect()
}

/// Whether the page can be read without unpacking what is before it, and a record ends on it.
fn is_cheap_cut(segments: &mut Segments, page: Lsn) -> bool {
    let catalog = segments.catalog.clone();
    let file = (catalog.files).get(&page.segment_start(catalog.identity.segment_size));
    let mut bytes = [0; LONG_HEADER];
    if file.is_none_or(|it| it.head.is_compressed()) || segments.read(page, &mut bytes).is_err() {
        return false;
    }
    let header = PageHeader::decode(&bytes);
    catalog.is_current(&header, page) && (1..PAGE).contains(&(header.remaining as usize))
}
