//! Unpacks compressed WAL into a nameless file in TMPDIR, within limits that no container can raise.
//!
//! A ratio alone cannot tell a bomb from WAL, since an idle server's segment shrinks to a few hundred
//! bytes. So valid WAL is unpacked without limit, and only all else is held to a ratio.
//! That ratio holds for every part of the file, so padding a bomb does not put off its refusal.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::Arc;

use super::compression::Progress;
use super::range::FileRange;
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, SegmentSize, Timeline};
use crate::wal::verifier::Verifier;
use crate::wal::{Expected, PageHeader, is_zero};

/// For all that is not valid WAL. A database's files shrink less. The slack holds a few blank segments, yet
/// fills only half of the largest window.
const UNPACKED: Limit = Limit {
    ratio: 200,
    slack: Size::mib(64),
};
/// For the part of that which takes room in TMPDIR.
pub const STORED: Limit = Limit {
    ratio: 100,
    slack: Size::mib(32),
};
/// Other programs need TMPDIR too.
const LEAST_FREE: Size = Size::mib(8);
const CHUNK: Size = Size::kib(128);

/// No part of a file may unpack to more than `ratio` times its size, plus `slack`.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    ratio: u64,
    pub slack: Size,
}

/// A token bucket, which fills as the compressed file is read.
struct Allowance {
    limit: Limit,
    left: Size,
    /// How much of the file has been added to `left`.
    counted: Size,
}

impl Allowance {
    fn new(limit: Limit) -> Self {
        Self {
            limit,
            left: limit.slack,
            counted: Size::ZERO,
        }
    }

    fn spend(&mut self, size: Size, input: &Progress) -> io::Result<()> {
        let (Limit { ratio, slack }, taken) = (self.limit, input.taken());
        let left = slack.min(self.left + Size((taken - self.counted).0.saturating_mul(ratio)));
        if size > left {
            return Err(unsupported(format!(
                "a part of it that is not valid WAL unpacks to over {ratio} times its size; if \
                 you trust it, give walsim an unpacked copy"
            )));
        }
        (self.left, self.counted) = (left - size, taken);
        Ok(())
    }
}

/// What is not held against the limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exempt {
    /// That includes the blank space that a server keeps ahead of it.
    ValidWal,
    /// The caller reads no more than the slack of [`STORED`], so nothing need be verified twice.
    All,
}

pub struct Unpacked {
    pub(super) file: File,
    size: Size,
    input: Arc<Progress>,
    may_unpack: Allowance,
    may_store: Allowance,
    /// Each segment with valid WAL may be unfinished, and may be followed by one that was made in advance.
    may_be_blank: Size,
    /// The segments that were exempt. A second copy of one is not.
    seen: BTreeSet<(Timeline, Lsn)>,
}

impl Unpacked {
    /// `input` belongs to the decoder that all the bytes come from.
    pub fn new(input: Arc<Progress>) -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        Ok(Self {
            file,
            size: Size::ZERO,
            input,
            may_unpack: Allowance::new(UNPACKED),
            may_store: Allowance::new(STORED),
            may_be_blank: Size::ZERO,
            seen: BTreeSet::new(),
        })
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// All that has been appended, or will be.
    pub fn bytes(&self) -> io::Result<FileRange> {
        self.file.try_clone().map(FileRange::whole)
    }

    /// Counts bytes that are unpacked only to be passed over.
    pub fn pass_over(&mut self, size: Size) -> io::Result<()> {
        self.may_unpack.spend(size, &self.input)
    }

    /// Adds one file. After an error in `content`, the bytes before it are there.
    pub fn append(&mut self, mut content: impl Read, exempt: Exempt) -> io::Result<()> {
        let (start, mut verifier, mut segment) = (self.size, None, None);
        let mut chunk = Vec::with_capacity(CHUNK.as_usize());
        loop {
            chunk.clear();
            let read = content.by_ref().take(CHUNK.0).read_to_end(&mut chunk);
            if self.size == start && exempt != Exempt::All {
                (verifier, segment) = self.verifier_for(&chunk).unzip();
            }
            let is_valid = verifier.as_mut().is_some_and(|it| it.feed(&chunk).is_ok());
            let has_record = verifier.as_ref().is_some_and(|it| it.records() > 0);
            if let Some(segment) = segment.take_if(|_| has_record) {
                self.may_be_blank += segment.size() + segment.size();
            }
            verifier.take_if(|_| !is_valid);
            let (size, is_blank) = (Size::of(&chunk), is_zero(&chunk));
            let is_padding = is_blank && !is_valid && size <= self.may_be_blank;
            if is_padding {
                self.may_be_blank = self.may_be_blank - size;
            }
            let is_exempt = is_valid || is_padding || exempt == Exempt::All;
            if !is_exempt {
                self.pass_over(size)?;
            }
            // Zeros are left as a hole, which takes no room.
            if !is_blank {
                if !is_exempt {
                    self.may_store.spend(size, &self.input)?;
                }
                if free_space(&self.file)?.is_some_and(|free| free < LEAST_FREE) {
                    let advice = "it is nearly full; set TMPDIR to a directory with more room";
                    return Err(io::Error::new(ErrorKind::StorageFull, advice));
                }
                self.file.write_all_at(&chunk, self.size.0)?;
            }
            self.size += size;
            if read.is_err() || size < CHUNK {
                self.file.set_len(self.size.0)?;
                return read.map(drop);
            }
        }
    }

    /// The address comes from the first page, as a recycled segment holds valid WAL under another name.
    fn verifier_for(&mut self, start: &[u8]) -> Option<(Verifier, SegmentSize)> {
        let header = PageHeader::decode(start.first_chunk()?);
        let is_new = self.seen.insert((header.timeline, header.address));
        let segment = header.identity()?.segment_size;
        is_new.then(|| (Verifier::new(header.address, Expected::default()), segment))
    }
}

/// The error for a file that walsim will not read, as opposed to one that is damaged.
pub fn unsupported(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::Unsupported, reason.into())
}

/// `None` on a file system that reports no size at all, and so may still have room.
pub fn free_space(file: &File) -> io::Result<Option<Size>> {
    let disk = nix::sys::statvfs::fstatvfs(file)?;
    let free = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
    Ok((disk.blocks() > 0).then(|| Size(u64::try_from(free).unwrap_or(u64::MAX))))
}
