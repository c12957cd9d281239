//! Divides stored WAL into stretches of whole segments, and works on them on every core.

use super::cores::{on_every_core, threads};
use super::segments::Segments;
use crate::values::failure::Result;
use crate::wal::lsn::Span;

/// More stretches even out the work, but a record that crosses a cut is read twice, however long it is.
const STRETCHES_PER_THREAD: usize = 16;

/// Covers the segments that hold any of `range`, and returns the results in order, or the first failure.
/// The last stretch ends where `range` does.
pub fn for_each_stretch<T: Send + Sync>(
    segments: &Segments,
    range: Span,
    work_on: impl Fn(&mut Segments, Span) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let first = range
        .start
        .segment_start(segments.catalog.identity.segment_size);
    let starts = segments.catalog.files.keys().copied();
    let starts = starts.filter(|start| (first..range.end).contains(start));
    let step = starts
        .clone()
        .count()
        .div_ceil(threads() * STRETCHES_PER_THREAD);
    let cuts: Vec<_> = starts.step_by(step.max(1)).collect();
    on_every_core(cuts.len(), &segments.streaming(), |segments, index| {
        let stretch = Span {
            start: cuts[index],
            end: cuts.get(index + 1).copied().unwrap_or(range.end),
        };
        work_on(segments, stretch)
    })
}
