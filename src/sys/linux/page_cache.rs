//! What a power cut would take from a file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::unistd::{SysconfVar, sysconf};

use super::checked;
use crate::values::units::Size;

/// Linux has it from 6.5.
const SYS_CACHESTAT: libc::c_long = 451;

/// How much of a range of a file is dirty or under writeback, in whole pages. Some file systems,
/// such as tmpfs and overlayfs, always say none.
pub fn unsynced(file: &File, bytes: Range<u64>) -> io::Result<Size> {
    // To the kernel, a length of zero means the rest of the file.
    if bytes.is_empty() {
        return Ok(Size::ZERO);
    }
    let range = [bytes.start, bytes.end - bytes.start];
    let mut counts = [0u64; 5];
    // SAFETY: the arrays have the layouts of `struct cachestat_range` and `struct cachestat`.
    checked(unsafe {
        let (range, counts) = (range.as_ptr(), counts.as_mut_ptr());
        libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), range, counts, 0)
    })?;
    let [_cached, dirty, under_writeback, ..] = counts;
    let page = sysconf(SysconfVar::PAGE_SIZE)?.ok_or(io::ErrorKind::Unsupported)?;
    Ok(Size((dirty + under_writeback) * page as u64))
}
