//! Synthetic WAL as segment files.

use std::fs::File;
use std::path::Path;

use super::listing::Listing;
use super::unpack::free_space;
use super::{Readers, SegmentWriter};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, Span};
use crate::wal::{Identity, Synthetic};

/// Divides every segment size, and stays in the CPU's cache.
const WRITE: usize = 128 << 10;

/// Writes the first `segments` of `wal` into a directory that holds no WAL yet.
pub fn generate(
    directory: &Path,
    identity: Identity,
    mut wal: Synthetic,
    segments: u64,
) -> Result<Span> {
    let mut writer = SegmentWriter::open(
        directory,
        identity.system_id,
        identity.segment_size,
        Readers::Anyone,
    )?;
    if let Some(listed) = Listing::for_writer(directory)?.segments.first() {
        return Err(Failure::input(format!(
            "{} exists already; use another directory",
            listed.file
        )));
    }
    let volume = Size(segments.saturating_mul(identity.segment_size.size().0));
    require_room(directory, volume)?;
    let span = Span {
        start: wal.first_position(),
        end: wal.first_position() + volume,
    };
    let mut buffer = vec![0; WRITE];
    for start in (span.start.0..span.end.0).step_by(WRITE).map(Lsn) {
        wal.fill(start, &mut buffer);
        writer.write(identity.timeline, start, &buffer)?;
    }
    writer.sync()?;
    Ok(span)
}

fn require_room(directory: &Path, volume: Size) -> Result<()> {
    let free = File::open(directory).and_then(|directory| free_space(&directory));
    if let Some(free) = free
        .or_fail(directory.display())?
        .filter(|&free| free < volume)
    {
        let directory = directory.display();
        return Err(Failure::input(format!(
            "{directory} has {free} free, too little for a volume of {volume}"
        )));
    }
    Ok(())
}
