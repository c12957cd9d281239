//! Recycles or removes a running server's used segments.
//!
//! PostgreSQL does so only at checkpoints, which would disturb a measurement. Without it, a long run would
//! fill the disk. A server that finds no old segment stops to make a new one, which a long-running server rarely does.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

use crate::values::failure::{Context, Result};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, SegmentSize, Timeline};
use crate::wal::storage::{SegmentName, segments_in};

/// Used segments are kept for reuse until they take this much space, and the rest are removed.
const SPARE_SPACE: Size = Size::mib(128);

/// How many used segments a server keeps for reuse. With fewer than two it would often wait for one.
pub fn spare_segments(size: SegmentSize) -> u64 {
    (SPARE_SPACE.bytes() / size.bytes()).max(2)
}

pub struct Recycler {
    directory: File,
    size: SegmentSize,
    oldest: u64,
    most_spare: u64,
}

impl Recycler {
    pub fn open(directory: &Path, size: SegmentSize, reuses: bool) -> Result<Self> {
        let opened = File::options()
            .read(true)
            .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
            .open(directory);
        Ok(Self {
            directory: opened.or_fail(format_args!("cannot open {}", directory.display()))?,
            size,
            // initdb has removed its first segments if they are small.
            oldest: segments_in(directory, size)?.map_or(1, |it| it.start.0 / size.bytes()),
            most_spare: if reuses { spare_segments(size) } else { 0 },
        })
    }

    /// Writes the segments out, so that the kernel does not do it during the measurement.
    pub fn settle(&self) -> Result<()> {
        let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let open = |number| {
            openat(
                &self.directory,
                &*file_name(number, self.size),
                flags,
                Mode::empty(),
            )
            .ok()
        };
        let mut segments = (self.oldest..).map_while(open).map(File::from);
        segments
            .try_for_each(|segment| segment.sync_data())
            .or_fail("cannot flush the backlog")
    }

    /// Frees the segments before the one that holds `needed`, for use after `written`.
    pub fn release(&mut self, needed: Lsn, written: Lsn) -> Result<()> {
        while self.oldest < needed.0 / self.size.bytes() {
            let used = file_name(self.oldest, self.size);
            // A link never replaces a segment that the server has made meanwhile.
            let link = |number| {
                linkat(
                    &self.directory,
                    &*used,
                    &self.directory,
                    &*file_name(number, self.size),
                    AtFlags::empty(),
                )
            };
            (written.0 / self.size.bytes() + 1..)
                .take(self.most_spare as usize)
                .find(|&number| link(number) != Err(Errno::EEXIST));
            match unlinkat(&self.directory, &*used, UnlinkatFlags::NoRemoveDir) {
                Ok(()) | Err(Errno::ENOENT) => self.oldest += 1,
                failed => return failed.or_fail(format_args!("cannot remove the segment {used}")),
            }
        }
        Ok(())
    }
}

fn file_name(number: u64, size: SegmentSize) -> String {
    SegmentName::new(Timeline::FIRST, Lsn(number * size.bytes()), size).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: SegmentSize = SegmentSize::DEFAULT;
    const SEGMENT: u64 = SIZE.bytes();

    #[test]
    fn used_segments_become_spares_and_replace_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = |number| directory.path().join(file_name(number, SIZE));
        for number in 1..=15 {
            std::fs::write(path(number), number.to_string()).unwrap();
        }
        Recycler::open(directory.path(), SIZE, true)
            .unwrap()
            .release(Lsn(13 * SEGMENT + 5), Lsn(14 * SEGMENT))
            .unwrap();
        let kept: Vec<_> = (1..40)
            .filter_map(|number| std::fs::read_to_string(path(number)).ok())
            .collect();
        assert_eq!(kept, ["13", "14", "15", "1", "2", "3", "4", "5", "6", "7"]);
        assert!(!path(12).exists() && path(22).exists());
        assert_eq!(file_name(257, SIZE), "000000010000000100000001");
    }
}
