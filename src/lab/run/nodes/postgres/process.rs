//! What the kernel knows of a WAL sender or receiver.

use std::os::fd::{OwnedFd, RawFd};

use socket2::SockRef;

use crate::sys::{self, ThreadTimes};
use crate::values::tcp_info::TcpInfo;
use crate::values::units::Size;

/// Both open their connection among their first files.
const EARLY_DESCRIPTORS: std::ops::Range<RawFd> = 3..64;

#[derive(Clone)]
pub struct Process {
    pub pid: u32,
    /// Copied anew for each look, because a kept copy would hold the connection open.
    socket: Option<RawFd>,
}

impl Process {
    pub fn new(pid: u32) -> Self {
        let is_tcp = |&fd: &RawFd| {
            sys::copy_descriptor(pid, fd).is_ok_and(|copy| sys::tcp_info(copy).is_some())
        };
        Self {
            pid,
            socket: EARLY_DESCRIPTORS.into_iter().find(is_tcp),
        }
    }

    fn socket(&self) -> Option<OwnedFd> {
        sys::copy_descriptor(self.pid, self.socket?).ok()
    }

    pub fn tcp(&self) -> Option<TcpInfo> {
        sys::tcp_info(self.socket()?)
    }

    pub fn receive_buffer(&self) -> Option<Size> {
        SockRef::from(&self.socket()?)
            .recv_buffer_size()
            .ok()
            .map(|bytes| Size(bytes as u64))
    }

    pub fn times(&self) -> Option<ThreadTimes> {
        sys::process_times(self.pid)
    }
}
