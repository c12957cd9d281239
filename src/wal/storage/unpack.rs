//! Unpacks compressed WAL into a nameless file in TMPDIR, within limits that no container can raise.
//!
//! A ratio alone cannot tell a bomb from WAL, since an idle server's segment shrinks to a few hundred
//! bytes. So valid WAL is unpacked without limit, and only all else is held to a ratio.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};

use super::range::FileRange;
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, Timeline};
use crate::wal::verifier::Verifier;
use crate::wal::{Expected, PageHeader, is_zero};

/// What any file may hold besides valid WAL. Two blank segments fit in it.
pub const SLACK: Size = Size::mib(32);
/// How many times its own size a file may hold on top of that. A database's files shrink less.
const UNPACKED_RATIO: u64 = 1000;
/// The same for the part of it that takes room in TMPDIR.
const STORED_RATIO: u64 = 100;
/// Other programs need TMPDIR too.
const LEAST_FREE: Size = Size::mib(8);
const CHUNK: Size = Size::kib(128);

/// What is not held against the limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exempt {
    ValidWal,
    /// An unfinished segment is padded with zeros.
    ValidWalAndZeros,
    /// The caller reads no more than [`SLACK`], so nothing need be verified twice.
    All,
}

pub struct Unpacked {
    pub(super) file: File,
    size: Size,
    may_unpack: Size,
    may_store: Size,
    /// The segments that were exempt. A second copy of one is not.
    seen: BTreeSet<(Timeline, Lsn)>,
}

impl Unpacked {
    /// `packed` is the size of the compressed file.
    pub fn new(packed: Size) -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        let allowance = |ratio| SLACK + Size(packed.0.saturating_mul(ratio));
        Ok(Self {
            file,
            size: Size::ZERO,
            may_unpack: allowance(UNPACKED_RATIO),
            may_store: allowance(STORED_RATIO),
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
        spend(&mut self.may_unpack, size, UNPACKED_RATIO)
    }

    /// Adds one file. After an error in `content`, the bytes before it are there.
    pub fn append(&mut self, mut content: impl Read, exempt: Exempt) -> io::Result<()> {
        let (start, mut verifier) = (self.size, None);
        let mut chunk = Vec::with_capacity(CHUNK.as_usize());
        loop {
            chunk.clear();
            let read = content.by_ref().take(CHUNK.0).read_to_end(&mut chunk);
            if self.size == start && exempt != Exempt::All {
                verifier = self.verifier_for(&chunk);
            }
            verifier.take_if(|verifier| verifier.feed(&chunk).is_err());
            let (size, is_blank) = (Size::of(&chunk), is_zero(&chunk));
            let is_exempt = verifier.is_some()
                || exempt == Exempt::All
                || (exempt == Exempt::ValidWalAndZeros && is_blank);
            if !is_exempt {
                self.pass_over(size)?;
            }
            // Zeros are left as a hole, which takes no room.
            if !is_blank {
                if !is_exempt {
                    spend(&mut self.may_store, size, STORED_RATIO)?;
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
    fn verifier_for(&mut self, start: &[u8]) -> Option<Verifier> {
        let header = PageHeader::decode(start.first_chunk()?);
        let is_new = self.seen.insert((header.timeline, header.address));
        (is_new && header.identity().is_some())
            .then(|| Verifier::new(header.address, Expected::default()))
    }
}

fn spend(allowance: &mut Size, size: Size, ratio: u64) -> io::Result<()> {
    if size > *allowance {
        return Err(unsupported(format!(
            "it unpacks to over {ratio} times its size in data that is not valid WAL; \
             if you trust it, give walsim an unpacked copy"
        )));
    }
    *allowance = *allowance - size;
    Ok(())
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
