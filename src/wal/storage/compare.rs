//! Compares stored WAL with the generator's, which also covers the records that no CRC does, and with its
//! own copies.

use super::file::unreadable;
use super::segments::Segments;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, Span, Timeline};
use crate::wal::{Identity, Mix, PgVersion, Synthetic};

const BUFFER: usize = 128 << 10;

/// Which synthetic WAL the files must hold. The version and the segment size are taken from the files.
#[derive(Debug, Clone, Copy)]
pub struct Original {
    pub mix: Mix,
    pub seed: u64,
}

impl Original {
    /// Fails if a byte before `stored_end` differs. Returns where the files stop matching, at most `until`.
    ///
    /// That may lie beyond `stored_end`, if zeros that looked unwritten are the generator's own.
    pub(super) fn compare(
        self,
        segments: &mut Segments,
        stored_end: Lsn,
        until: Lsn,
    ) -> Result<Lsn> {
        let found = segments.catalog.identity;
        let identity = Identity {
            system_id: Identity::synthetic(PgVersion::default(), self.seed).system_id,
            timeline: Timeline::FIRST,
            ..found
        };
        if identity.system_id != found.system_id {
            return Err(Failure::invariant(format!(
                "the WAL was not made with --seed {}: its system identifier is {}, not {}",
                self.seed, found.system_id, identity.system_id
            )));
        }
        let mut generator = Synthetic::new(identity, self.mix, self.seed);
        let (mut stored, mut made) = (vec![0; BUFFER], vec![0; BUFFER]);
        let mut rest = Span {
            start: segments.catalog.extent.start,
            end: until.max(stored_end),
        };
        while rest.start < rest.end {
            let wanted = rest.size().min(Size::of(&stored)).as_usize();
            let count = segments.read(rest.start, &mut stored[..wanted])?;
            if count == 0 {
                break;
            }
            generator.fill(rest.start, &mut made[..count]);
            if let Some(index) = first_difference(&stored[..count], &made[..count]) {
                let at = rest.start + Size(index as u64);
                if at >= stored_end {
                    return Ok(at);
                }
                return Err(Failure::invariant(format!(
                    "{}: the WAL differs at {at} from that of --records {} --seed {}: the byte is \
                     {:02X}, not {:02X}",
                    segments.describe(at),
                    self.mix,
                    self.seed,
                    stored[index],
                    made[index]
                )));
            }
            rest.start += Size(count as u64);
        }
        Ok(rest.start)
    }
}

/// Fails if a segment has two files that differ, since a restore may take either.
pub(super) fn compare_copies(segments: &mut Segments) -> Result<()> {
    let catalog = segments.catalog.clone();
    let size = catalog.identity.segment_size;
    let (mut checked, mut copied) = (vec![0; BUFFER], vec![0; BUFFER]);
    for copy in &catalog.copies {
        let file = &copy.listed.file;
        file.check_length(&copy.listed.head, size)?;
        let bytes = file.open(size)?;
        for offset in (0..size.size().0).step_by(BUFFER) {
            let at = copy.start + Size(offset);
            checked.fill(0);
            segments.read(at, &mut checked)?;
            let read = bytes.read_padded(offset, &mut copied);
            read.map_err(|error| unreadable(&file.stored.path, &error))?;
            if let Some(index) = first_difference(&checked, &copied) {
                return Err(file.not_whole(format_args!(
                    "differs at {} from {}, which holds the same segment",
                    at + Size(index as u64),
                    segments.describe(at)
                )));
            }
        }
    }
    Ok(())
}

fn first_difference(a: &[u8], b: &[u8]) -> Option<usize> {
    // Comparing whole slices is many times faster than searching them.
    if a == b {
        None
    } else {
        a.iter().zip(b).position(|(a, b)| a != b)
    }
}
