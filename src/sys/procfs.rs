//! Sysctls, network tables and mounts, as /proc shows them. Without /proc, each read fails or is empty.
//!
//! What concerns a network is that of the calling thread's network namespace.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

fn sysctl_path(name: &str) -> String {
    format!("/proc/sys/{}", name.replace('.', "/"))
}

pub fn read_sysctl(name: &str) -> io::Result<String> {
    fs::read_to_string(sysctl_path(name)).map(|text| text.trim().to_owned())
}

/// A sysctl that any thread can set, in the namespace of the thread that opened it.
#[derive(Debug)]
pub struct Sysctl(File);

impl Sysctl {
    pub fn open(name: &str) -> io::Result<Self> {
        File::options()
            .write(true)
            .open(sysctl_path(name))
            .map(Self)
    }

    pub fn set(&self, value: &str) -> io::Result<()> {
        self.0.write_all_at(value.as_bytes(), 0)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct DeviceCounts {
    pub received_bytes: u64,
    pub received_packets: u64,
    pub send_drops: u64,
}

/// The device counters of the namespace that it was opened in, readable from any thread.
#[derive(Debug)]
pub struct DeviceTable(Mutex<File>);

impl DeviceTable {
    pub fn open() -> io::Result<Self> {
        File::open("/proc/thread-self/net/dev").map(|file| Self(Mutex::new(file)))
    }

    pub fn read(&self, device: &str) -> Option<DeviceCounts> {
        let mut table = String::new();
        let mut file = self.0.lock().ok()?;
        file.rewind()
            .and_then(|()| file.read_to_string(&mut table))
            .ok()?;
        let row = table
            .lines()
            .find_map(|line| line.trim_start().strip_prefix(device)?.strip_prefix(':'))?;
        let column = |index: usize| row.split_whitespace().nth(index)?.parse().ok();
        Some(DeviceCounts {
            received_bytes: column(0)?,
            received_packets: column(1)?,
            send_drops: column(11)?,
        })
    }
}

/// A name for each listening TCP socket and each unconnected UDP socket.
pub fn listening_sockets() -> BTreeSet<String> {
    const TCP_LISTEN: &str = "0A";
    /// The kernel gives an unconnected UDP socket this state.
    const TCP_CLOSE: &str = "07";
    let tables = [
        ("tcp", TCP_LISTEN),
        ("tcp6", TCP_LISTEN),
        ("udp", TCP_CLOSE),
        ("udp6", TCP_CLOSE),
    ];
    let mut sockets = BTreeSet::new();
    for (table, wanted) in tables {
        let rows = fs::read_to_string(format!("/proc/thread-self/net/{table}")).unwrap_or_default();
        for row in rows.lines() {
            if let [_, address, _, state, ..] = row.split_whitespace().collect::<Vec<_>>()[..]
                && state == wanted
            {
                sockets.insert(format!("{table} {address}"));
            }
        }
    }
    sockets
}

/// What matters about the file system that holds a path.
#[derive(Default)]
pub struct Mount {
    pub in_memory: bool,
    pub no_exec: bool,
}

impl Mount {
    /// A path that is still to be made will lie on its parent's file system.
    pub fn of(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_default();
        let path = path.ancestors().find_map(|it| it.canonicalize().ok());
        let path = path.unwrap_or_default();
        let table = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
        let holders =
            table
                .lines()
                .filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                    [_, point, kind, options, ..]
                        if path.starts_with(point.replace("\\040", " ")) =>
                    {
                        Some((point, kind, options))
                    }
                    _ => None,
                });
        holders.max_by_key(|(point, ..)| point.len()).map_or_else(
            Self::default,
            |(_, kind, options)| Self {
                in_memory: matches!(kind, "tmpfs" | "ramfs" | "devtmpfs"),
                no_exec: options.split(',').any(|option| option == "noexec"),
            },
        )
    }
}
