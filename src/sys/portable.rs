//! What is left without Linux: no namespaces, no kernel counters, and coarser timers.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use socket2::SockRef;

use crate::values::tcp_info::TcpInfo;
use crate::values::units::Size;

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "it needs Linux, and a build with the `linux` feature",
    ))
}

pub fn tcp_info(_socket: impl AsFd) -> Option<TcpInfo> {
    None
}

pub fn find_connection(
    _local_port: u16,
    _peer: std::net::SocketAddr,
) -> io::Result<Option<crate::values::tcp_info::TcpConnection>> {
    unsupported()
}

pub fn copy_descriptor(_pid: u32, _fd: std::os::fd::RawFd) -> io::Result<std::os::fd::OwnedFd> {
    unsupported()
}

pub fn set_user_timeout(_socket: &SockRef<'_>, _timeout: Duration) -> io::Result<()> {
    unsupported()
}

pub fn congestion(_socket: &SockRef<'_>) -> io::Result<String> {
    unsupported()
}

pub fn route_congestion(_to: std::net::IpAddr) -> io::Result<Option<String>> {
    unsupported()
}

pub fn force_send_buffer(_socket: &SockRef<'_>, _bytes: usize) -> io::Result<()> {
    unsupported()
}

pub fn force_receive_buffer(_socket: &SockRef<'_>, _bytes: usize) -> io::Result<()> {
    unsupported()
}

pub fn set_congestion(_socket: &SockRef<'_>, _name: &str) -> io::Result<()> {
    unsupported()
}

/// Only as fine as tokio's timers: 1 ms.
pub struct FineTimer;

impl FineTimer {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub async fn sleep_until(&self, deadline: Instant) {
        if Instant::now() < deadline {
            tokio::time::sleep_until(deadline.into()).await;
        }
    }
}

pub fn wait_readable<const N: usize>(
    _fds: [BorrowedFd<'_>; N],
    _timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    unsupported()
}

#[derive(Debug, Clone, Copy)]
pub struct CpuClock;

impl CpuClock {
    pub fn of<T>(_thread: &JoinHandle<T>) -> Option<Self> {
        None
    }

    pub fn read(self) -> Option<Duration> {
        None
    }
}

pub fn pin_to_core(_index: usize) -> io::Result<()> {
    unsupported()
}

pub fn favour_wakeups() {}

pub fn peak_memory() -> Option<Size> {
    None
}

pub fn die_with_parent(_command: &mut Command) {}

pub fn quit_with_parent(_command: &mut Command) {}

pub fn unsynced(_file: &File, _bytes: std::ops::Range<u64>) -> io::Result<Size> {
    unsupported()
}

pub fn connection_owner(
    _from: std::net::SocketAddrV4,
    _to: std::net::SocketAddrV4,
) -> io::Result<Option<nix::unistd::Uid>> {
    unsupported()
}

pub fn adopt_orphans(_command: &mut Command) {}

pub fn activity(_processes: &[nix::unistd::Pid]) -> super::Activity {
    super::Activity::default()
}

pub fn descendants(_ancestor: nix::unistd::Pid) -> Vec<nix::unistd::Pid> {
    Vec::new()
}

pub fn isolate() -> io::Result<()> {
    unsupported()
}

pub fn can_isolate() -> bool {
    false
}

pub fn isolate_shared_memory() -> io::Result<()> {
    unsupported()
}

pub fn lend_privileges(_command: &mut Command) {}

pub fn hide_namespace_names() -> io::Result<()> {
    unsupported()
}

pub fn create_tun(_name: &str, _offload: bool) -> io::Result<File> {
    unsupported()
}

#[derive(Debug)]
pub struct NetNamespace;

impl NetNamespace {
    pub fn enter_new() -> io::Result<Self> {
        unsupported()
    }

    pub fn named(_name: &str) -> io::Result<Self> {
        unsupported()
    }

    pub fn enter(&self) -> io::Result<()> {
        unsupported()
    }
}

#[derive(Debug)]
pub struct Interface;

impl Interface {
    pub fn open(_name: &str) -> io::Result<Self> {
        unsupported()
    }

    pub fn resize(&self, _mtu: u32, _queued_packets: u32) -> io::Result<()> {
        unsupported()
    }

    pub fn bring_up(&self) -> io::Result<()> {
        unsupported()
    }

    pub fn remove_qdisc(&self) -> io::Result<()> {
        unsupported()
    }

    pub fn qdiscs(&mut self) -> io::Result<Vec<super::Qdisc>> {
        unsupported()
    }

    pub fn add_address(&self, _address: Ipv4Addr) -> io::Result<()> {
        unsupported()
    }

    pub fn set_route(&self, _to: Ipv4Addr, _congestion: &str) -> io::Result<()> {
        unsupported()
    }
}

/// Only as fine as 1 ms.
pub fn poll(fds: &mut [nix::poll::PollFd<'_>], timeout: Option<Duration>) -> io::Result<()> {
    let millis =
        timeout.map(|time| u16::try_from(time.as_micros().div_ceil(1000)).unwrap_or(u16::MAX));
    Ok(nix::poll::poll(fds, millis).map(drop)?)
}

pub struct EpollSet<const N: usize>;

impl<const N: usize> EpollSet<N> {
    pub fn new(_fds: [BorrowedFd<'_>; N]) -> io::Result<Self> {
        unsupported()
    }

    pub fn wait(&self) -> io::Result<[bool; N]> {
        unsupported()
    }
}

pub fn process_cpu_time(_pid: u32) -> Option<Duration> {
    None
}
