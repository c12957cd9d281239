mod descendants;
mod descriptor;
mod isolation;
mod namespace;
mod netlink;
mod page_cache;
mod process;
mod sock_diag;
mod socket;
mod timer;
mod tun;
mod wait;

use std::io;

pub use descendants::{activity, adopt_orphans, descendants};
pub use descriptor::copy_descriptor;
pub use isolation::{can_isolate, isolate, isolate_shared_memory, lend_privileges};
pub use namespace::{NetNamespace, hide_namespace_names};
pub use netlink::{Interface, route_congestion};
pub use page_cache::unsynced;
pub use process::{
    CpuClock, die_with_parent, favour_wakeups, peak_memory, pin_to_core, process_cpu_time,
    quit_with_parent,
};
pub use sock_diag::{connection_owner, find_connection};
pub use socket::{
    congestion, force_receive_buffer, force_send_buffer, set_congestion, set_user_timeout, tcp_info,
};
pub use timer::{FineTimer, wait_readable};
pub use tun::create_tun;
pub use wait::{EpollSet, poll};

fn checked(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// The first word after `name:` in this process's status file.
fn status_field(name: &str) -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let rest = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    rest.split_whitespace().next().map(str::to_owned)
}
