//! A throw-away primary and its standbys.
//!
//! `initdb` makes the primary, and each standby is a copy of it before it first starts. Under a workload
//! they are copies of data directories that were prepared earlier. The lab talks to them through sockets that
//! only their account can open. Over TCP they take only replication and a reader of rows, each with a
//! password that is made for the run.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

use super::installation::{Installation, errors_in, finish, log_excerpt};
use super::scratch::Scratch;
use super::segments::Recycler;
use super::session;
use super::shim::{self, Disk, Flushes};
use crate::network::topology::NodeId;
use crate::protocol::conninfo::{ConnInfo, Target};
use crate::protocol::security::server_tls;
use crate::values::failure::{Context, Failure, Result};
use crate::wal::SegmentSize;

const PRIMARY: &str = "primary";
const SOCKETS: &str = "sockets";
const LIBRARY: &str = "shim.so";
const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(5);

/// Shared memory is System V's, because that is freed with the lab, while files in /dev/shm would stay.
/// Only the clients ask to wait for a standby, and replay never cancels the lab's own short queries.
const DEFAULTS: &str = "
wal_level = replica
hot_standby = on
max_wal_senders = 40
max_replication_slots = 40
restart_after_crash = off
wal_sync_method = fdatasync
dynamic_shared_memory_type = sysv
synchronous_commit = local
max_standby_streaming_delay = -1
max_standby_archive_delay = -1
";
/// These keep checkpoints and vacuum out of a measurement of streaming alone.
const WITHOUT_MAINTENANCE: &str = "
autovacuum = off
checkpoint_timeout = 1d
max_wal_size = 2000GB
shared_buffers = 32MB
wal_buffers = 16MB
";
/// What `initdb` would choose. All else is at PostgreSQL's defaults.
const WITH_MAINTENANCE: &str = "shared_buffers = 128MB\n";

fn megabytes(segment: SegmentSize) -> u64 {
    segment.bytes() >> 20
}

/// The name of a standby's files, and of its slot.
pub fn standby_name(standby: NodeId) -> String {
    format!("standby{}", standby.number())
}

#[derive(Clone)]
pub struct StandbyConfig {
    pub application_name: String,
    pub upstream: NodeId,
    /// Where its upstream listens for it. Without it, it uses that server's Unix socket.
    pub upstream_address: Option<SocketAddr>,
    pub tcp_user_timeout: Option<Duration>,
    /// Whether it finds old segments to reuse. The primary always does.
    pub recycles_segments: bool,
    /// They override those that all servers share.
    pub settings: Vec<(&'static str, String)>,
}

/// Data directories of servers that were shut down, to start from in place of `initdb`.
#[derive(Clone, Serialize, Deserialize)]
pub struct DataDirectories {
    pub primary: PathBuf,
    /// The same, or an earlier copy of it.
    pub standby: PathBuf,
    password: String,
}

/// What the servers are to be.
#[derive(Default)]
pub struct ClusterConfig {
    pub data: Option<DataDirectories>,
    /// Checkpoints, vacuum and the recycling of segments are left to the servers, and each standby needs a slot.
    pub is_maintained: bool,
    /// The copies are subscribers, and so not in recovery.
    pub is_logical: bool,
    /// How long a standby takes to read a page of a table or an index.
    pub data_read_latency: Duration,
    /// One of the addresses at which the primary listens. Without it, it has only a Unix socket.
    pub address: Option<SocketAddr>,
    pub tls: bool,
    /// In the order of the topology.
    pub standbys: Vec<StandbyConfig>,
    pub segment_size: SegmentSize,
    /// Settings for the primary and the standbys alike. They override the lab's defaults.
    pub settings: Vec<(String, String)>,
}

pub struct Cluster {
    pub installation: Installation,
    pub scratch: Scratch,
    pub address: Option<SocketAddr>,
    standbys: Vec<StandbyConfig>,
    password: String,
    tls: bool,
    data_read_latency: Duration,
    segment_size: SegmentSize,
}

impl Cluster {
    pub fn create(
        installation: Installation,
        scratch: Scratch,
        config: &ClusterConfig,
    ) -> Result<Self> {
        let password = config.data.as_ref().map(|data| data.password.clone());
        let cluster = Self {
            installation,
            scratch,
            password: password.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>())),
            tls: config.tls,
            data_read_latency: config.data_read_latency,
            address: config.address,
            standbys: config.standbys.clone(),
            segment_size: config.segment_size,
        };
        cluster.configure(config)?;
        let made = match &config.data {
            Some(data) => cluster.copy(&data.primary, PRIMARY),
            None => cluster.initialise(&cluster.password),
        };
        made.map_err(|failure| failure.within("cannot make the primary"))?;
        for standby in (0..config.standbys.len()).map(NodeId::standby) {
            let made = cluster.make_standby(standby, config);
            made.map_err(|failure| failure.within("cannot make a standby"))?;
        }
        let never_syncs = config.settings.contains(&("fsync".into(), "off".into()));
        if config.data.is_some() && !never_syncs {
            cluster.scratch.settle()?;
        }
        Ok(cluster)
    }

    /// For further clusters to copy, once the primary has been shut down.
    pub fn data(&self) -> DataDirectories {
        DataDirectories {
            primary: self.scratch.path(PRIMARY),
            standby: self.scratch.path(PRIMARY),
            password: self.password.clone(),
        }
    }

    fn configure(&self, config: &ClusterConfig) -> Result<()> {
        let file = |name, path: PathBuf| line(name, &path.to_string_lossy());
        let rules = "local all all trust\nlocal replication all trust\nhost replication standby \
                     all md5\nhost postgres reader,standby all md5\n";
        let mut text = DEFAULTS.to_owned();
        text += &file("hba_file", self.scratch.write("pg_hba.conf", rules)?);
        text += &file(
            "unix_socket_directories",
            self.scratch.make_directory(SOCKETS)?,
        );
        if config.is_maintained {
            text += WITH_MAINTENANCE;
            // As initdb sets it, unless that would be less than the least.
            let most = (5 * megabytes(config.segment_size)).max(1024);
            text += &line("max_wal_size", &format!("{most}MB"));
        } else {
            text += WITHOUT_MAINTENANCE;
            text += match self.installation.version.major() {
                ..13 => "wal_keep_segments = 100000\n",
                _ => "wal_keep_size = 2000GB\n",
            };
        }
        // As initdb sets it. A server refuses to start with less than two segments.
        text += &line(
            "min_wal_size",
            &format!("{}MB", 5 * megabytes(config.segment_size)),
        );
        if config.tls {
            let (certificate, key) = server_tls::generate()?;
            text += "ssl = on\n";
            text += &file(
                "ssl_cert_file",
                self.scratch.write("server.crt", certificate)?,
            );
            text += &file("ssl_key_file", self.scratch.write("server.key", key)?);
        }
        text.extend(
            config
                .settings
                .iter()
                .map(|(name, value)| line(name, value)),
        );
        self.scratch.write("postgresql.conf", text)?;
        self.scratch.write(LIBRARY, shim::LIBRARY).map(drop)
    }

    fn initialise(&self, password: &str) -> Result<()> {
        let mut initdb = self.installation.command("initdb");
        initdb.args([
            "-N",
            "-A",
            "trust",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--locale=C",
            "-D",
        ]);
        initdb.arg(self.scratch.make_directory(PRIMARY)?);
        // Before version 11, initdb has no such option.
        if self.segment_size != SegmentSize::DEFAULT {
            initdb.arg(format!("--wal-segsize={}", megabytes(self.segment_size)));
        }
        finish(initdb)?;

        // Streaming starts at a segment's start, so a new segment spares the link all that initdb wrote.
        let script = format!(
            "CREATE ROLE standby REPLICATION LOGIN PASSWORD '{password}'\nSELECT pg_switch_wal()\n"
        );
        let script = self
            .scratch
            .write("prepare.sql", self.installation.version.translate(&script))?;
        let mut single = self.installation.command("postgres");
        single.arg("--single").args(self.files(PRIMARY)).args([
            "-F",
            "--exit_on_error=on",
            "postgres",
        ]);
        // No standby is there yet for a commit to wait for.
        single.args([
            "--log_min_error_statement=panic",
            "--synchronous_commit=local",
        ]);
        single.stdin(File::open(script).or_fail("cannot open its script")?);
        finish(single)
    }

    fn copy(&self, source: &Path, name: &str) -> Result<()> {
        let mut copy = self.installation.account.command(Path::new("cp"));
        copy.arg("-R")
            .arg(source.join("."))
            .arg(self.scratch.make_directory(name)?);
        finish(copy)
    }

    /// How a standby or a subscriber reaches its upstream, across the link.
    pub fn primary_conninfo(&self, standby: NodeId) -> String {
        let config = &self.standbys[standby.standby_index()];
        let host = config.upstream_address.map_or_else(
            || self.scratch.path(SOCKETS).display().to_string(),
            |it| it.ip().to_string(),
        );
        let (port, sslmode) = (
            self.port(config.upstream),
            if self.tls { "require" } else { "disable" },
        );
        let timeout = config.tcp_user_timeout.map_or_else(String::new, |time| {
            format!(" tcp_user_timeout={}", time.as_millis())
        });
        format!(
            "host={host} port={port} user=standby password={} sslmode={sslmode} \
             application_name='{}'{timeout}",
            self.password, config.application_name
        )
    }

    fn make_standby(&self, standby: NodeId, config: &ClusterConfig) -> Result<()> {
        let name = &standby_name(standby);
        self.copy(
            &config.data.clone().unwrap_or_else(|| self.data()).standby,
            name,
        )?;
        if config.is_logical {
            return Ok(());
        }
        let mut follow = line("primary_conninfo", &self.primary_conninfo(standby));
        if config.is_maintained {
            follow += &line("primary_slot_name", name);
        }
        if self.installation.version.major() < 12 {
            return self
                .scratch
                .write(
                    &format!("{name}/recovery.conf"),
                    follow + "standby_mode = on\n",
                )
                .map(drop);
        }
        let automatic = format!("{name}/postgresql.auto.conf");
        std::fs::remove_file(self.scratch.path(&automatic)).or_fail(&automatic)?;
        self.scratch.write(&automatic, follow)?;
        self.scratch
            .write(&format!("{name}/standby.signal"), "")
            .map(drop)
    }

    /// The server stays in the calling thread's network namespace, and dies with that thread.
    pub fn start_primary(&self, disk: Disk) -> Result<Server> {
        let mut command = self.installation.command("postgres");
        shim::preload(&mut command, &self.library(), disk, None);
        self.start(command, PRIMARY, NodeId::PRIMARY)
    }

    /// Starts the primary, or starts it again, with no simulated disk and outside any lab.
    pub fn start_plain(&self) -> Result<Server> {
        let mut command = self.installation.command("postgres");
        crate::sys::quit_with_parent(&mut command);
        self.start(command, PRIMARY, NodeId::PRIMARY)
    }

    /// Like [`Self::start_primary`].
    pub fn start_standby(
        &self,
        standby: NodeId,
        disk: Disk,
        stalls: &[Range<Instant>],
    ) -> Result<(Server, Flushes)> {
        let name = standby_name(standby);
        let fifo = self.scratch.make_fifo(&format!("{name}.flushes"))?;
        let flushes = Flushes::open(&fifo)?;
        let mut command = self.installation.command("postgres");
        command.env("PGGSSENCMODE", "disable");
        shim::preload(&mut command, &self.library(), disk, Some(&fifo));
        shim::delay_reads(&mut command, self.data_read_latency);
        shim::stall_syncs(&mut command, stalls)?;
        for (setting, value) in &self.standbys[standby.standby_index()].settings {
            command.arg(format!("--{setting}={value}"));
        }
        Ok((self.start(command, &name, standby)?, flushes))
    }

    fn start(&self, mut command: Command, name: &str, node: NodeId) -> Result<Server> {
        let standby = (node != NodeId::PRIMARY).then(|| &self.standbys[node.standby_index()]);
        let hosts: BTreeSet<_> = self.addresses(node).map(|it| it.ip().to_string()).collect();
        let (listen, port) = (&Vec::from_iter(hosts).join(","), self.port(node));
        let what = format!("cannot start the {name}");
        let _ = std::fs::remove_file(self.scratch.path(&format!("{name}.log")));
        let log = self.scratch.write(&format!("{name}.log"), "")?;
        let open_log = || File::options().append(true).open(&log).or_fail(&what);
        command
            .args(self.files(name))
            .args(["-h", listen, "-p", &port.to_string()]);
        command.stdout(open_log()?).stderr(open_log()?);
        let wal = self
            .scratch
            .path(name)
            .join(self.installation.version.translate("pg_wal"));
        Ok(Server {
            name: standby.map_or(name, |it| &it.application_name).to_owned(),
            segments: Recycler::open(
                &wal,
                self.segment_size,
                standby.is_none_or(|it| it.recycles_segments),
            )?,
            info: ConnInfo::direct(Target::socket_in(&self.scratch.path(SOCKETS), port)),
            process: command.spawn().or_fail(&what)?,
            log,
            wal,
        })
    }

    /// One of the build's client programs, set to connect to the primary.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.installation.command(program);
        command.env("PGHOST", self.scratch.path(SOCKETS));
        command.env("PGPORT", self.port(NodeId::PRIMARY).to_string());
        command.envs([("PGUSER", "postgres"), ("PGDATABASE", "postgres")]);
        command
    }

    /// The same, set to connect to a standby.
    pub fn client_of(&self, standby: NodeId, program: &str) -> Command {
        let mut command = self.client(program);
        command.env("PGPORT", self.port(standby).to_string());
        command
    }

    pub(super) fn library(&self) -> PathBuf {
        self.scratch.path(LIBRARY)
    }

    pub fn directory(&self) -> PathBuf {
        self.scratch.path("")
    }

    fn files(&self, name: &str) -> [String; 2] {
        let path = |name| self.scratch.path(name).display().to_string();
        [
            format!("-D{}", path(name)),
            format!("--config_file={}", path("postgresql.conf")),
        ]
    }

    /// Where a server listens. All its addresses have the same port.
    fn addresses(&self, node: NodeId) -> impl Iterator<Item = SocketAddr> {
        let followers = self.standbys.iter().filter(move |it| it.upstream == node);
        let of_primary = self.address.filter(|_| node == NodeId::PRIMARY);
        followers
            .filter_map(|it| it.upstream_address)
            .chain(of_primary)
    }

    /// For a server with no address, the port only names its Unix socket. None listens on a port this low.
    fn port(&self, node: NodeId) -> u16 {
        let unused = if node == NodeId::PRIMARY {
            5432
        } else {
            node.number() as u16
        };
        self.addresses(node)
            .next()
            .map_or(unused, |address| address.port())
    }
}

fn line(name: &str, value: &str) -> String {
    format!(
        "{name} = '{}'\n",
        value.replace('\\', "\\\\").replace('\'', "''")
    )
}

/// A running server. It is stopped when this is dropped.
pub struct Server {
    name: String,
    process: Child,
    pub info: ConnInfo,
    log: PathBuf,
    pub segments: Recycler,
    /// Its `pg_wal`.
    pub wal: PathBuf,
}

impl Server {
    /// Waits for the server to start, if need be.
    pub async fn connect(&mut self) -> Result<Client> {
        let deadline = Instant::now() + START_LIMIT;
        loop {
            self.check_running()?;
            match tokio::time::timeout(START_LIMIT, session::connect(&self.info)).await {
                Ok(Ok(client)) => return Ok(client),
                _ if Instant::now() > deadline => return Err(self.failure("takes no connections")),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Ends with a checkpoint, so that a copy of the data directory needs no recovery.
    pub fn shut_down(&mut self) -> Result<()> {
        self.check_running()?;
        kill(self.process_id(), Signal::SIGINT).or_fail("cannot stop a server")?;
        match self.process.wait() {
            Ok(status) if status.success() => Ok(()),
            _ => Err(self.failure("did not shut down cleanly")),
        }
    }

    /// The postmaster's.
    pub fn process_id(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }

    /// With no checkpoint, and no last word to its standbys.
    pub fn stop_at_once(&mut self) {
        let deadline = Instant::now() + STOP_LIMIT;
        if matches!(self.process.try_wait(), Ok(None)) {
            let _ = kill(self.process_id(), Signal::SIGQUIT);
        }
        while matches!(self.process.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// `kill -9` of all its processes.
    pub fn crash(&mut self) {
        let children = crate::sys::descendants(self.process_id());
        let _ = self.process.kill();
        for child in children {
            let _ = kill(child, Signal::SIGKILL);
        }
        let _ = self.process.wait();
    }

    pub fn check_running(&mut self) -> Result<()> {
        match self.process.try_wait() {
            Ok(None) => Ok(()),
            _ => Err(self.failure("has stopped")),
        }
    }

    pub fn logged_errors(&self) -> Option<String> {
        errors_in(&self.read_log()).map(|errors| format!("the {} logged: {errors}", self.name))
    }

    fn failure(&self, what: &str) -> Failure {
        Failure::failed(format_args!(
            "the {} {what}: {}",
            self.name,
            log_excerpt(&self.read_log())
        ))
    }

    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop_at_once();
        tracing::debug!("the {}'s log:\n{}", self.name, self.read_log());
    }
}
