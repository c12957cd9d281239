//! Scheduling and accounts of threads and processes.

use std::io;
use std::os::unix::process::CommandExt;
use std::os::unix::thread::JoinHandleExt;
use std::process::Command;
use std::sync::OnceLock;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::time::ClockId;
use nix::unistd::{Pid, getpid, getppid};

use super::status_field;
use crate::values::units::Size;

/// The CPU time of another thread.
#[derive(Debug, Clone, Copy)]
pub struct CpuClock(ClockId);

impl CpuClock {
    pub fn of<T>(thread: &JoinHandle<T>) -> Option<Self> {
        let mut clock = 0;
        // SAFETY: a thread's id is valid until it is joined, which the borrow prevents.
        let error = unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t() as _, &mut clock) };
        (error == 0).then_some(Self(ClockId::from_raw(clock)))
    }

    pub fn read(self) -> Option<Duration> {
        self.0.now().ok().map(Duration::from)
    }
}

/// Of all the threads of another process.
pub fn process_cpu_time(pid: u32) -> Option<Duration> {
    CpuClock(ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).ok()?).read()
}

/// Pins the calling thread. `index` counts the cores that the process may use, and wraps around.
pub fn pin_to_core(index: usize) -> io::Result<()> {
    // Read once, because the first thread to be pinned may be the one that is asked.
    static ALLOWED: OnceLock<nix::Result<CpuSet>> = OnceLock::new();
    let allowed = (*ALLOWED.get_or_init(|| sched_getaffinity(getpid())))?;
    let cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap_or(false));
    let mut only = CpuSet::new();
    only.set(cores.cycle().nth(index).ok_or(io::ErrorKind::NotFound)?)?;
    Ok(sched_setaffinity(Pid::from_raw(0), &only)?)
}

/// Asks that the calling thread run as soon as it wakes. Each step may be refused, and is only a help.
pub fn favour_wakeups() {
    const NICE: i32 = -15;
    /// From Linux 6.12 a thread with a short time slice pre-empts others, and anyone may ask for one.
    const SLICE_NANOS: u64 = 100_000;
    let _ = prctl::set_timerslack(1);
    // SAFETY: plain system calls about this thread. `sched_attr` is all integers, and outlives its call.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, NICE);
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        attributes.size = size_of::<libc::sched_attr>() as u32;
        attributes.sched_nice = libc::getpriority(libc::PRIO_PROCESS, 0);
        attributes.sched_runtime = SLICE_NANOS;
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
    }
}

/// The most memory that this process has had resident.
pub fn peak_memory() -> Option<Size> {
    status_field("VmHWM")?.parse().ok().map(Size::kib)
}

/// The child is killed when the *thread* that spawns it ends, however that ends.
pub fn die_with_parent(command: &mut Command) {
    signal_at_parents_death(command, Signal::SIGKILL);
}

/// The same with SIGQUIT, on which PostgreSQL still frees its shared memory.
pub fn quit_with_parent(command: &mut Command) {
    signal_at_parents_death(command, Signal::SIGQUIT);
}

fn signal_at_parents_death(command: &mut Command, signal: Signal) {
    let parent = getpid();
    let bind = move || {
        prctl::set_pdeathsig(signal)?;
        if getppid() == parent {
            Ok(())
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    };
    // SAFETY: the closure makes two system calls and allocates nothing.
    unsafe { command.pre_exec(bind) };
}
