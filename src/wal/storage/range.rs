//! Bytes that can be read at any offset: a whole file, or one member of a tar file.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::values::units::Size;

/// Every read names its offset, so clones and threads can share the file.
#[derive(Debug, Clone)]
pub struct FileRange {
    file: Arc<File>,
    start: u64,
    /// `None` for a whole file, which may still grow.
    size: Option<Size>,
}

impl FileRange {
    pub fn whole(file: File) -> Self {
        Self {
            file: Arc::new(file),
            start: 0,
            size: None,
        }
    }

    pub fn part(&self, start: u64, size: Size) -> Self {
        Self {
            file: self.file.clone(),
            start: self.start + start,
            size: Some(size),
        }
    }

    pub fn size(&self) -> io::Result<Size> {
        match self.size {
            Some(size) => Ok(size),
            None => Ok(Size(self.file.metadata()?.len())),
        }
    }

    /// Fills `out`, with zeros past the end of the range, and returns how much came before those zeros.
    pub fn read_padded(&self, offset: u64, out: &mut [u8]) -> io::Result<usize> {
        let left = self
            .size
            .map_or(u64::MAX, |size| size.0.saturating_sub(offset));
        let wanted = left.min(out.len() as u64) as usize;
        let mut done = 0;
        while done < wanted {
            let at = self.start + offset + done as u64;
            match self.file.read_at(&mut out[done..wanted], at) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        out[done..].fill(0);
        Ok(done)
    }

    pub fn reader(&self) -> RangeReader {
        RangeReader {
            range: self.clone(),
            offset: 0,
        }
    }
}

pub struct RangeReader {
    range: FileRange,
    offset: u64,
}

impl Read for RangeReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.range.read_padded(self.offset, out)?;
        self.offset += count as u64;
        Ok(count)
    }
}
