//! Finding every process that a child has started, whatever process group or session it moved to,
//! and seeing what they do.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sys::prctl;
use nix::unistd::Pid;

use crate::sys::Activity;

const RUNNABLE: char = 'R';
const WAITING_FOR_DISK: char = 'D';
const ZOMBIE: char = 'Z';
/// `USER_HZ` is 100 on every architecture that Rust supports.
const MILLISECONDS_PER_TICK: u64 = 10;

/// The child becomes the parent of any descendant whose own parent ends, in place of `init`.
pub fn adopt_orphans(command: &mut Command) {
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(prctl::set_child_subreaper(true)?)) };
}

/// The living children of `ancestor`, their children, and so on, with parents before their children.
pub fn descendants(ancestor: Pid) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let id = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok());
        if let Some(process) = id.map(Pid::from_raw)
            && let Some(stat) = Stat::read(&entry.path()).filter(|stat| stat.state != ZOMBIE)
        {
            children.entry(stat.parent).or_default().push(process);
        }
    }
    let mut found = children.remove(&ancestor).unwrap_or_default();
    let mut next = 0;
    while let Some(&process) = found.get(next) {
        found.extend(children.remove(&process).unwrap_or_default());
        next += 1;
    }
    found
}

/// What these processes are doing, with all their threads.
pub fn activity(processes: &[Pid]) -> Activity {
    let mut activity = Activity::default();
    for process in processes {
        let directory = PathBuf::from(format!("/proc/{process}"));
        let stat = Stat::read(&directory).filter(|stat| stat.state != ZOMBIE);
        // A shell script may end one process and start the next while they are listed and read. It would look
        // asleep, unless the one that has gone and the one that is new count as signs of work.
        activity.is_busy |= stat.is_none();
        activity.cpu_time += stat.map_or(Duration::ZERO, |stat| stat.cpu_time);
        for thread in std::fs::read_dir(directory.join("task"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let children = std::fs::read_to_string(thread.path().join("children"));
            let children = children.unwrap_or_default();
            let is_new = |child: &str| {
                child
                    .parse()
                    .is_ok_and(|id| !processes.contains(&Pid::from_raw(id)))
                    && Stat::read(&Path::new("/proc").join(child))
                        .is_none_or(|it| it.state != ZOMBIE)
            };
            let state = Stat::read(&thread.path()).map(|stat| stat.state);
            activity.is_busy |= matches!(state, Some(RUNNABLE | WAITING_FOR_DISK))
                || children.split_whitespace().any(is_new);
        }
    }
    activity
}

/// A few fields of the `stat` file of a process or a thread.
struct Stat {
    state: char,
    parent: Pid,
    /// That of its children that have ended is included.
    cpu_time: Duration,
}

impl Stat {
    fn read(directory: &Path) -> Option<Self> {
        let line = std::fs::read(directory.join("stat")).ok()?;
        let line = String::from_utf8_lossy(&line);
        // The fields follow the program's name, which may itself hold a parenthesis.
        let fields: Vec<_> = line.rsplit_once(')')?.1.split_whitespace().collect();
        let ticks = fields
            .get(11..15)?
            .iter()
            .filter_map(|ticks| ticks.parse::<u64>().ok());
        Some(Self {
            state: fields[0].chars().next()?,
            parent: Pid::from_raw(fields[1].parse().ok()?),
            cpu_time: Duration::from_millis(ticks.sum::<u64>() * MILLISECONDS_PER_TICK),
        })
    }
}
