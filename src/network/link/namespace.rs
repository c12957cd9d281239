//! Entering the lab's namespaces, and what is set and counted inside one.

use std::io;

use crate::network::tcp_settings::TcpSettings;
use crate::sys::{self, DeviceTable, NetNamespace, Sysctl};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Size;

/// See [`sys::isolate`].
pub fn isolate() -> Result<()> {
    sys::isolate().map_err(namespace_failure)
}

/// Moves the calling thread into a new network namespace with the lab's TCP settings.
pub fn enter_new(tcp: &TcpSettings) -> Result<NetNamespace> {
    let namespace = NetNamespace::enter_new().map_err(namespace_failure)?;
    sys::Interface::open("lo")
        .and_then(|device| device.bring_up())
        .or_fail("cannot bring up loopback")?;
    tune(tcp)?;
    Ok(namespace)
}

fn namespace_failure(error: io::Error) -> Failure {
    let is = |name: &str, value: &str| sys::read_sysctl(name).is_ok_and(|text| text == value);
    let advice = if error.raw_os_error().is_none() {
        return Failure::failed(format!("cannot make namespaces: {error}"));
    } else if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        "run as root, or allow user namespaces with `sudo sysctl \
         kernel.apparmor_restrict_unprivileged_userns=0`"
    } else if is("kernel.unprivileged_userns_clone", "0") {
        "run as root, or allow user namespaces with `sudo sysctl \
         kernel.unprivileged_userns_clone=1`"
    } else if is("user.max_user_namespaces", "0") {
        "run as root, or allow user namespaces with `sudo sysctl user.max_user_namespaces=10000`"
    } else {
        "run as root or where user namespaces are allowed, or start the container with --privileged"
    };
    Failure::failed(format!("cannot make namespaces: {error}; {advice}"))
}

/// A namespace is entered by a thread, and a user namespace gives no way back, so `job` gets its own.
pub fn on_own_thread<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .spawn_scoped(scope, job)
            .or_fail("cannot start a thread")?;
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub fn inside<T: Send>(
    namespace: &NetNamespace,
    job: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    on_own_thread(|| {
        namespace
            .enter()
            .or_fail("cannot enter the lab's network")?;
        job()
    })
}

/// Call only from a thread inside one of the lab's namespaces.
pub fn tune(tcp: &TcpSettings) -> Result<()> {
    // The first two numbers are Linux's defaults, whatever the host's are.
    let buffer = |initial: Size, most: Size| format!("4096 {} {}", initial.min(most).0, most.0);
    let settings = [
        ("net.ipv4.tcp_wmem", buffer(Size::kib(16), tcp.tcp_wmem.0)),
        ("net.ipv4.tcp_rmem", buffer(Size::kib(128), tcp.tcp_rmem.0)),
        (
            "net.ipv4.tcp_slow_start_after_idle",
            u8::from(tcp.slow_start_after_idle).to_string(),
        ),
        ("net.ipv4.tcp_no_metrics_save", "1".to_owned()),
    ];
    let set = |name, value: &str| Sysctl::open(name)?.set(value);
    for (name, value) in settings {
        set(name, &value).map_err(|error| {
            Failure::failed(format!(
                "cannot set {name} in the lab's network: {error}; a container needs --privileged"
            ))
        })?;
    }
    // IPv6 sends packets of its own, which would use up the link's random numbers. A kernel may lack it.
    let _ = set("net.ipv6.conf.default.disable_ipv6", "1");
    Ok(())
}

/// Makes the namespace's closed sockets give up their unsent bytes after one more try.
///
/// Such a socket outlives its process and its link, and by default tries for minutes. Its bytes count against
/// `net.ipv4.tcp_mem`, which all namespaces share, so they would keep the buffers of later runs small.
pub fn expire_orphans(namespace: &NetNamespace) -> Result<()> {
    inside(namespace, || {
        Sysctl::open("net.ipv4.tcp_orphan_retries")
            .and_then(|retries| retries.set("1"))
            .or_fail("cannot set net.ipv4.tcp_orphan_retries in the lab's network")
    })
}

/// Call from a thread inside the namespace whose devices are to be counted.
pub fn device_table() -> Result<DeviceTable> {
    DeviceTable::open().or_fail("cannot read the link's counters")
}
