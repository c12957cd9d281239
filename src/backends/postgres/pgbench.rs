//! The build's own pgbench, running a workload on a primary.
//!
//! pgbench logs each transaction as it ends. The preloaded library sends that log to a FIFO a line at a time,
//! so the lab can count commits in any window, and not only over pgbench's whole run.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant, SystemTime};

use super::cluster::Cluster;
use super::installation::log_excerpt;
use super::shim;
use super::writer::CLIENT_NAME;
use crate::replication::primary::SynchronousCommit;
use crate::values::failure::{Context, Failure, Result};

/// The lab ends pgbench itself, but pgbench must be given some duration.
const FOREVER_SECONDS: &str = "100000000";

pub enum PgbenchScript {
    BuiltIn(&'static str),
    /// One of walsim's, whose statements can be prepared.
    Prepared(&'static str),
    /// The user's. It runs in pgbench's default way, since not every script can be prepared.
    Simple(Vec<u8>),
}

pub struct PgbenchRun {
    /// The workload as the user named it, for errors.
    pub name: String,
    pub script: PgbenchScript,
    pub scale: u32,
    pub clients: u32,
    pub per_second: Option<u32>,
    pub level: SynchronousCommit,
    pub seed: u64,
}

/// A line of pgbench's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transaction {
    /// With a rate, the latency counts from when the transaction was due.
    Committed {
        latency: Duration,
        ended: SystemTime,
    },
    /// It ended in a deadlock or a serialization failure, after which pgbench goes on.
    Failed,
}

/// It is killed when this is dropped.
pub struct Pgbench {
    name: String,
    process: Child,
    log: File,
    /// The start of a line whose end has not arrived yet.
    unread: Vec<u8>,
    errors: PathBuf,
    pub started: Instant,
}

impl Pgbench {
    pub fn start(cluster: &Cluster, run: &PgbenchRun) -> Result<Self> {
        let (scratch, mut command) = (&cluster.scratch, cluster.client("pgbench"));
        let fifo = scratch.make_fifo("pgbench.transactions")?;
        let errors = scratch.write("pgbench.errors", "")?;
        let threads = (run.clients as usize).min(crate::sys::cores());
        command.args(["-n", "-l", "-T", FOREVER_SECONDS]);
        command.args([format!("-c{}", run.clients), format!("-j{threads}")]);
        command.args(run.per_second.map(|rate| format!("-R{rate}")));
        if cluster.installation.version.major() >= 11 {
            command.arg(format!("--random-seed={}", run.seed));
        }
        let from_file = |text: &[u8]| -> Result<[String; 2]> {
            let path = scratch.write("script.sql", text)?;
            Ok([format!("-f{}", path.display()), format!("-s{}", run.scale)])
        };
        match &run.script {
            PgbenchScript::BuiltIn(name) => command.args(["-Mprepared", "-b", name]),
            PgbenchScript::Prepared(text) => {
                command.arg("-Mprepared").args(from_file(text.as_bytes())?)
            }
            PgbenchScript::Simple(text) => command.args(from_file(text)?),
        };
        let options = format!(
            "-c synchronous_commit={} -c client_min_messages=error",
            run.level
        );
        command
            .env("PGOPTIONS", options)
            .env("PGAPPNAME", CLIENT_NAME);
        shim::preload_into_pgbench(&mut command, &cluster.library(), &fifo);
        let error_file = File::options().append(true).open(&errors);
        command
            .stdout(Stdio::null())
            .stderr(error_file.or_fail("cannot start pgbench")?);
        Ok(Self {
            name: run.name.clone(),
            log: shim::open_fifo(&fifo)?,
            process: command.spawn().or_fail("cannot start pgbench")?,
            unread: Vec::new(),
            errors,
            started: Instant::now(),
        })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The transactions that have ended since the last call. It fails once any client has.
    pub fn take(&mut self) -> Result<Vec<Transaction>> {
        self.check_clients()?;
        match self.log.read_to_end(&mut self.unread) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => drop(outcome.or_fail("cannot read pgbench's log")?),
        }
        let whole = self
            .unread
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |end| end + 1);
        let lines: Vec<_> = self.unread.drain(..whole).collect();
        let read = |line| {
            parse(line).ok_or_else(|| {
                Failure::failed(format!("pgbench logged {line:?}, which walsim cannot read"))
            })
        };
        String::from_utf8_lossy(&lines).lines().map(read).collect()
    }

    /// After an error in one client pgbench goes on with the others, which would pass for a slower server.
    fn check_clients(&mut self) -> Result<()> {
        let has_ended = !matches!(self.process.try_wait(), Ok(None));
        let said = std::fs::read(&self.errors).or_fail("cannot read pgbench's errors")?;
        let said = String::from_utf8_lossy(&said);
        if !has_ended && !said.lines().any(ends_a_client) {
            return Ok(());
        }
        let script = self.errors.with_file_name("script.sql");
        let lines: Vec<_> = said
            .lines()
            .filter(|line| !line.contains("setting random seed"))
            .collect();
        let said = log_excerpt(&lines.join("\n")).replace(&*script.to_string_lossy(), "the script");
        Err(Failure::failed(format!(
            "pgbench failed in the workload {}: {said}",
            self.name
        )))
    }
}

impl Drop for Pgbench {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// pgbench prints an error only when it gives a client up. Before version 13 that has no prefix.
fn ends_a_client(line: &str) -> bool {
    ["pgbench: error", "pgbench: fatal", "client "]
        .iter()
        .any(|it| line.starts_with(it))
}

/// The fields are the client, its count, the latency, the script, and the time in seconds and microseconds.
fn parse(line: &str) -> Option<Transaction> {
    let [_, _, latency, _, seconds, micros, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    if ["failed", "serialization", "deadlock"].contains(&latency) {
        return Some(Transaction::Failed);
    }
    let since_epoch =
        Duration::from_secs(seconds.parse().ok()?) + Duration::from_micros(micros.parse().ok()?);
    Some(Transaction::Committed {
        latency: Duration::from_micros(latency.parse().ok()?),
        ended: SystemTime::UNIX_EPOCH + since_epoch,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_lines_are_read_with_and_without_a_rate() {
        let committed = Some(Transaction::Committed {
            latency: Duration::from_micros(81_250),
            ended: SystemTime::UNIX_EPOCH + Duration::new(1_700_000_000, 5_000),
        });
        assert_eq!(parse("3 17 81250 0 1700000000 5"), committed);
        assert_eq!(parse("3 17 81250 0 1700000000 5 112"), committed);
        assert_eq!(
            parse("3 17 failed 0 1700000000 5"),
            Some(Transaction::Failed)
        );
        assert_eq!(parse("3 17 81250"), None);
    }
}
