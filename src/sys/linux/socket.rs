//! TCP socket options.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::SockRef;

use super::checked;
use crate::values::tcp_info::TcpInfo;
use crate::values::units::Size;

/// Offsets in the kernel's `struct tcp_info`, which only ever grows. The C libraries' copies lag it.
pub(super) mod field {
    pub const SND_MSS: usize = 16;
    pub const RTT: usize = 68;
    pub const SND_CWND: usize = 80;
    pub const TOTAL_RETRANS: usize = 100;
    pub const BYTES_ACKED: usize = 120;
    pub const NOTSENT_BYTES: usize = 144;
    pub const MIN_RTT: usize = 148;
    pub const DATA_SEGS_OUT: usize = 156;
    pub const BUSY_TIME: usize = 168;
    pub const RWND_LIMITED: usize = 176;
    pub const SNDBUF_LIMITED: usize = 184;
    pub const DELIVERED: usize = 192;
    pub const SND_WND: usize = 228;
}

/// `None` for a socket that is not TCP, and on a kernel older than 4.10.
pub fn tcp_info(socket: impl AsFd) -> Option<TcpInfo> {
    let fd = socket.as_fd().as_raw_fd();
    let mut buffer = [0u8; 256];
    let mut length = buffer.len() as libc::socklen_t;
    let mut queued: libc::c_int = 0;
    // SAFETY: the kernel writes at most `length` bytes to `buffer`, and one int to `queued`.
    unsafe {
        checked(libc::getsockopt(
            fd,
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            buffer.as_mut_ptr().cast(),
            &mut length,
        ))
        .ok()?;
        checked(libc::ioctl(fd, libc::TIOCOUTQ, &mut queued)).ok()?;
    }
    let send_buffer = SockRef::from(&socket).send_buffer_size().ok()?;
    parse_tcp_info(
        buffer.get(..length as usize)?,
        Size(queued as u64),
        Size(send_buffer as u64),
    )
}

/// Takes as much of `struct tcp_info` as the kernel has `filled`, and the bytes that are `queued`, sent or not.
pub(super) fn parse_tcp_info(filled: &[u8], queued: Size, send_buffer: Size) -> Option<TcpInfo> {
    let short = |at: usize| {
        Some(u64::from(u32::from_ne_bytes(
            *filled.get(at..)?.first_chunk()?,
        )))
    };
    let long = |at: usize| Some(u64::from_ne_bytes(*filled.get(at..)?.first_chunk()?));
    let (mss, unsent) = (short(field::SND_MSS)?, Size(short(field::NOTSENT_BYTES)?));
    Some(TcpInfo {
        rtt: Duration::from_micros(short(field::RTT)?),
        // All ones until the first sample.
        min_rtt: Duration::from_micros(
            Some(short(field::MIN_RTT)?)
                .filter(|&us| us < u32::MAX.into())
                .unwrap_or(0),
        ),
        cwnd: Size(short(field::SND_CWND)? * mss),
        mss: Size(mss),
        in_flight: queued - unsent,
        unsent,
        peer_window: short(field::SND_WND).map(Size),
        send_buffer,
        retransmitted_segments: short(field::TOTAL_RETRANS)?,
        sent_segments: short(field::DATA_SEGS_OUT)?,
        acked: Size(long(field::BYTES_ACKED)?),
        busy: Duration::from_micros(long(field::BUSY_TIME)?),
        rwnd_limited: Duration::from_micros(long(field::RWND_LIMITED)?),
        sndbuf_limited: Duration::from_micros(long(field::SNDBUF_LIMITED)?),
    })
}

/// Ends the connection when sent data has gone unacknowledged for this long.
pub fn set_user_timeout(socket: &SockRef<'_>, timeout: Duration) -> io::Result<()> {
    socket.set_tcp_user_timeout(Some(timeout))
}

/// `SO_SNDBUF` without the limit of `net.core.wmem_max`. It needs `CAP_NET_ADMIN` on the host.
pub fn force_send_buffer(socket: &SockRef<'_>, bytes: usize) -> io::Result<()> {
    Ok(setsockopt(&**socket, sockopt::SndBufForce, &bytes)?)
}

/// `SO_RCVBUF` without the limit of `net.core.rmem_max`. It needs `CAP_NET_ADMIN` on the host.
pub fn force_receive_buffer(socket: &SockRef<'_>, bytes: usize) -> io::Result<()> {
    Ok(setsockopt(&**socket, sockopt::RcvBufForce, &bytes)?)
}

pub fn set_congestion(socket: &SockRef<'_>, name: &str) -> io::Result<()> {
    socket.set_tcp_congestion(name.as_bytes())
}

/// The name of the congestion control that the socket has.
pub fn congestion(socket: &SockRef<'_>) -> io::Result<String> {
    let padded = socket.tcp_congestion()?;
    Ok(String::from_utf8_lossy(&padded)
        .trim_end_matches('\0')
        .to_owned())
}
