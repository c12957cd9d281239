//! A compressed segment that is unpacked as it is read, straight into the reader's buffer.
//!
//! This serves only the usual case: a whole segment, read in order. At anything else it gives up without
//! a reason. The segment is then unpacked into a file, and that names what is wrong with it.

use std::fmt;
use std::io::Read;

use super::compression::Decoder;
use super::file::SegmentFile;
use crate::values::units::Size;
use crate::wal::lsn::SegmentSize;

/// The start of a segment is read for the record that crosses into it, and then again for its own.
const KEPT: usize = 128 << 10;

pub struct Stream {
    start: Vec<u8>,
    /// `None` once it is done, since its window is large.
    decoder: Option<Decoder>,
    position: Size,
    whole: Size,
}

impl Stream {
    pub fn open(file: &SegmentFile, segment: SegmentSize) -> Option<Self> {
        let (bytes, compression) = file.stored.open().ok()?;
        let (mut decoder, mut start) = (compression?.decoder(&bytes).ok()?, vec![0; KEPT]);
        decoder.read_exact(&mut start).ok()?;
        Some(Self {
            position: Size::of(&start),
            start,
            decoder: Some(decoder),
            whole: segment.size(),
        })
    }

    /// Fills all of `out`. The last bytes are given only if the file ends with them, and its checksum is right.
    pub fn read(&mut self, offset: Size, out: &mut [u8]) -> Option<()> {
        let kept = self.start.get(offset.as_usize()..).unwrap_or_default();
        // A reader that starts again will go on beyond what is kept, so it is better off with a new stream.
        if offset == Size::ZERO && self.position > Size::of(&self.start) {
            return None;
        }
        let (known, new) = out.split_at_mut(kept.len().min(out.len()));
        known.copy_from_slice(&kept[..known.len()]);
        if new.is_empty() {
            return Some(());
        }
        let is_next = offset + Size::of(known) == self.position;
        let mut decoder = self.decoder.take().filter(|_| is_next)?;
        decoder.read_exact(new).ok()?;
        self.position += Size::of(new);
        if self.position == self.whole {
            return matches!(decoder.read(&mut [0]), Ok(0)).then_some(());
        }
        self.decoder = Some(decoder);
        Some(())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a stream at {}", self.position)
    }
}
