//! The memory that all TCP sockets of the machine share, whichever network namespace they are in.

use std::fs;

use nix::unistd::{SysconfVar, sysconf};

use super::read_sysctl;
use crate::values::units::Size;

/// Compares the memory that TCP holds with its limit. The kernel counts it in pages.
#[derive(Debug)]
pub struct TcpMemoryWatch {
    page_size: Size,
    /// The first number of `net.ipv4.tcp_mem`. From there on, autotuning makes no send buffer larger.
    limit_pages: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TcpMemoryShortage {
    pub held: Size,
    pub limit: Size,
}

impl TcpMemoryWatch {
    /// Only the machine's first network namespace shows the limit, so there is none in most containers.
    pub fn open() -> Option<Self> {
        let limits = read_sysctl("net.ipv4.tcp_mem").ok()?;
        Some(Self {
            page_size: Size(sysconf(SysconfVar::PAGE_SIZE).ok()??.try_into().ok()?),
            limit_pages: limits.split_whitespace().next()?.parse().ok()?,
        })
    }

    pub fn shortage(&self) -> Option<TcpMemoryShortage> {
        self.shortage_in(&fs::read_to_string("/proc/thread-self/net/sockstat").ok()?)
    }

    fn shortage_in(&self, sockstat: &str) -> Option<TcpMemoryShortage> {
        let pages = held_pages(sockstat)?;
        let size = |pages| Size(pages * self.page_size.bytes());
        (pages >= self.limit_pages).then(|| TcpMemoryShortage {
            held: size(pages),
            limit: size(self.limit_pages),
        })
    }
}

fn held_pages(sockstat: &str) -> Option<u64> {
    let row = sockstat
        .lines()
        .find_map(|line| line.strip_prefix("TCP:"))?;
    let mut from_name = row.split_whitespace().skip_while(|&word| word != "mem");
    from_name.nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_begins_at_the_limit() {
        let watch = TcpMemoryWatch {
            page_size: Size::kib(4),
            limit_pages: 1000,
        };
        let shortage = |pages: u64| {
            watch.shortage_in(&format!(
                "sockets: used 7\nTCP: inuse 1 orphan 10 tw 0 alloc 11 mem {pages}\nUDP: inuse 0 \
                 mem 5000\n"
            ))
        };
        assert_eq!(shortage(999), None);
        assert_eq!(
            shortage(1200),
            Some(TcpMemoryShortage {
                held: Size::kib(4800),
                limit: Size::kib(4000)
            })
        );
    }
}
