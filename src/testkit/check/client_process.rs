//! One run of the client's command, which can be ended with every process that it has started.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::replication::streaming::Shared;
use crate::sys;
use crate::testkit::background_server::POLL;
use crate::values::failure::{Context, Failure, Result};

/// The shell that runs the command outlives it, as the parent of any process that it leaves behind.
/// Its input is a socket, on which it reports the command's status. Once that closes, even because
/// walsim was killed, it kills its process group. The empty subshell makes it collect dead children first.
const SUPERVISOR: &str = r#"
trap : HUP INT TERM
exec 3<&0 </dev/null
(read -r _ <&3 || kill -s KILL 0) >/dev/null &
/bin/sh -c "$1" 3<&-
echo $? >&3
read -r _ <&3
(:)
kill -s KILL 0
"#;

/// libpq's variables that would lead the client to another server, or ask for what ours lacks.
const MISLEADING_VARIABLES: [&str; 11] = [
    "PGCHANNELBINDING",
    "PGGSSENCMODE",
    "PGHOSTADDR",
    "PGOPTIONS",
    "PGREQUIREAUTH",
    "PGREQUIRESSL",
    "PGSERVICE",
    "PGSSLMODE",
    "PGSSLNEGOTIATION",
    "PGSSLROOTCERT",
    "PGTARGETSESSIONATTRS",
];

/// How long the client has to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// A killed process holds its files and locks until it has had a core, and its disk has answered.
const TIME_TO_DIE: Duration = Duration::from_secs(10);
const KEPT_OUTPUT: usize = 2048;

/// What a client has printed, over all its runs.
#[derive(Clone, Default)]
pub struct Output {
    end: Shared<Vec<u8>>,
    /// A copy of all its standard output.
    copy: Shared<Option<File>>,
    failure: Shared<Option<Failure>>,
}

impl Output {
    pub fn copied_to(path: &Path) -> Result<Self> {
        let file = File::create(path).or_fail(format_args!("cannot make {}", path.display()))?;
        Ok(Self {
            copy: Shared::new(Some(file)),
            ..Self::default()
        })
    }

    /// Its last lines.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.end.lock()).into_owned()
    }

    /// Fails if the copy is not whole.
    pub fn check(&self) -> Result<()> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    fn collect(&self, mut pipe: PipeReader, is_standard_output: bool, is_muted: &Shared<bool>) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = pipe.read(&mut buffer) {
            if is_standard_output
                && let Some(copy) = &mut *self.copy.lock()
                && let Err(error) = copy.write_all(&buffer[..count])
            {
                let place = std::env::temp_dir();
                let what = format!("cannot keep the client's output in {}", place.display());
                *self.failure.lock() = Some(Failure::failed(error).within(what));
            }
            if !*is_muted.lock() {
                let mut end = self.end.lock();
                end.extend_from_slice(&buffer[count.saturating_sub(KEPT_OUTPUT)..count]);
                let excess = end.len().saturating_sub(KEPT_OUTPUT);
                end.drain(..excess);
            }
        }
    }
}

/// Holds a client still at one instant, from any thread, so that its files can be looked at.
#[derive(Clone, Copy)]
pub struct Freezer(Pid);

impl Freezer {
    pub fn freeze(self) {
        let _ = killpg(self.0, Signal::SIGSTOP);
    }

    pub fn thaw(self) {
        let _ = killpg(self.0, Signal::SIGCONT);
    }
}

/// Dropping it kills the client.
pub struct ClientProcess {
    supervisor: Child,
    leash: UnixStream,
    status: Shared<Option<i32>>,
    collectors: Vec<JoinHandle<()>>,
    /// What a client and its shell print about our own signals would only mislead.
    is_muted: Shared<bool>,
    is_killed: bool,
}

impl ClientProcess {
    pub fn start(line: &str, variables: &[(&str, OsString)], output: &Output) -> Result<Self> {
        Self::spawn(line, variables, output).or_fail("cannot start the client")
    }

    fn spawn(line: &str, variables: &[(&str, OsString)], output: &Output) -> io::Result<Self> {
        let ((stdout, printing), (stderr, complaining)) = (io::pipe()?, io::pipe()?);
        let (leash, collar) = UnixStream::pair()?;
        let reports = leash.try_clone()?;
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", SUPERVISOR, "sh", line])
            .process_group(0);
        command
            .stdin(OwnedFd::from(collar))
            .stdout(printing)
            .stderr(complaining);
        for name in MISLEADING_VARIABLES {
            command.env_remove(name);
        }
        command.envs(variables.iter().cloned());
        sys::adopt_orphans(&mut command);
        let mut process = Self {
            supervisor: command.spawn()?,
            leash,
            status: Shared::default(),
            collectors: Vec::new(),
            is_muted: Shared::default(),
            is_killed: false,
        };
        for (pipe, is_standard_output) in [(stdout, true), (stderr, false)] {
            let (output, is_muted) = (output.clone(), process.is_muted.clone());
            let collect = move || output.collect(pipe, is_standard_output, &is_muted);
            process.collectors.push(Builder::new().spawn(collect)?);
        }
        let status = process.status.clone();
        Builder::new().spawn(move || {
            let line = BufReader::new(reports).lines().next();
            let printed = line.and_then(|line| line.ok()?.parse().ok());
            // The supervisor dies without a word only if the client kills its whole process group.
            *status.lock() = Some(printed.unwrap_or(128 + Signal::SIGKILL as i32));
        })?;
        Ok(process)
    }

    /// It must not be used once this process has been killed.
    pub fn freezer(&self) -> Freezer {
        Freezer(self.group())
    }

    /// The command's status as a shell gives it, once it has ended.
    pub fn exit_status(&self) -> Option<i32> {
        *self.status.lock()
    }

    pub fn activity(&self) -> sys::Activity {
        sys::activity(&sys::descendants(self.group()))
    }

    /// Asks the client to end, and kills whatever is left of it a moment later.
    pub fn terminate(&mut self) {
        if !self.is_killed {
            self.mute_if_running();
            self.freezer().thaw();
            // Only Linux lists descendants. Elsewhere the process group has to do.
            if !self.signal_descendants(Signal::SIGTERM) {
                let _ = killpg(self.group(), Signal::SIGTERM);
            }
            wait_for(GRACE, || {
                self.exit_status().is_some() && sys::descendants(self.group()).is_empty()
            });
        }
        self.kill();
    }

    pub fn kill(&mut self) {
        if std::mem::replace(&mut self.is_killed, true) {
            return;
        }
        self.mute_if_running();
        // A process may fork between being listed and being killed, so this repeats until none is left.
        wait_for(TIME_TO_DIE, || !self.signal_descendants(Signal::SIGKILL));
        self.freezer().thaw();
        let _ = self.leash.shutdown(Shutdown::Write);
        wait_for(TIME_TO_DIE, || {
            self.collectors.iter().all(JoinHandle::is_finished)
        });
        // The supervisor has not been waited for, so its id cannot have passed to another process.
        let _ = killpg(self.group(), Signal::SIGKILL);
        let _ = self.supervisor.wait();
    }

    fn mute_if_running(&self) {
        *self.is_muted.lock() |= self.exit_status().is_none();
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.supervisor.id() as i32)
    }

    /// Returns whether there were any.
    fn signal_descendants(&self, signal: Signal) -> bool {
        let descendants = sys::descendants(self.group());
        for &process in &descendants {
            let _ = kill(process, signal);
        }
        !descendants.is_empty()
    }
}

impl Drop for ClientProcess {
    fn drop(&mut self) {
        self.terminate();
    }
}

pub fn wait_for(limit: Duration, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() && started.elapsed() < limit {
        std::thread::sleep(POLL);
    }
}
