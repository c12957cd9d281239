use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use serde_json::Value;
use socket2::{Domain, Socket, Type};
use tempfile::{NamedTempFile, TempDir};

pub const WALSIM: &str = env!("CARGO_BIN_EXE_walsim");
pub const MIB: f64 = 1_048_576.0;
const PATIENCE: Duration = Duration::from_secs(180);

/// `walsim` with arguments split as a shell would.
pub fn walsim(arguments: &str) -> Command {
    let mut command = Command::new(WALSIM);
    command.args(shlex::split(arguments).unwrap());
    command
}

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn expect_error(self, status: i32, words: &str) {
        let stderr = self.expect_status(status).stderr;
        assert!(stderr.contains(words), "{words:?} is not in:\n{stderr}");
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// Runs a command to its end, or kills it when it takes too long.
pub fn finish(command: Command) -> Finished {
    let mut command = assert_cmd::Command::from_std(command);
    // The virtual machine's clock races ahead while it waits for the host's files, so the host times it.
    if std::env::var_os("WALSIM_IN_VM").is_none() {
        command.timeout(PATIENCE);
    }
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Finished {
        status: status.code(),
        stdout: text(&stdout),
        stderr: text(&stderr),
    }
}

#[track_caller]
pub fn succeed(command: Command) -> Finished {
    finish(command).expect_status(0)
}

/// The result of `walsim run`.
#[track_caller]
pub fn run(settings: &str) -> Value {
    let finished = finish(walsim(&format!(
        "run --format json --no-margins {settings}"
    )));
    let is_no = finished.stdout.contains(r#""answer":{"verdict":"no""#);
    let finished = finished.expect_status(if is_no { 4 } else { 0 });
    finished.json_lines().remove(0)
}

pub fn mib_per_second(result: &Value) -> f64 {
    result["bytes_per_second"].as_f64().unwrap() / MIB
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < PATIENCE / 3,
            "timed out waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A process that is killed when the test lets go of it.
pub struct Background {
    child: Child,
    log: NamedTempFile,
}

impl Background {
    pub fn start(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(log.path()).unwrap();
        Self {
            child: command
                .stdin(Stdio::null())
                .stdout(append())
                .stderr(append())
                .spawn()
                .unwrap(),
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("the log says {words:?}"), || {
            self.log().contains(words)
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        self.child.wait().unwrap()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("process {} printed:\n{}", self.id(), self.log());
        }
    }
}

/// The `bin` directories in `WALSIM_TEST_POSTGRES`, separated as in `PATH`; else Debian's.
pub fn postgres_installations() -> Vec<Installation> {
    let bins: Vec<PathBuf> = match std::env::var_os("WALSIM_TEST_POSTGRES") {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path().join("bin"))
            .collect(),
    };
    assert!(
        !bins.is_empty(),
        "no PostgreSQL found; set WALSIM_TEST_POSTGRES to bin directories"
    );
    bins.into_iter().map(Installation::at).collect()
}

#[derive(Clone)]
pub struct Installation {
    pub bin: PathBuf,
    /// As `pg_version` takes it: `9.6` or `18`.
    pub version: String,
}

impl Installation {
    fn at(bin: PathBuf) -> Self {
        let mut postgres = Command::new(bin.join("postgres"));
        postgres.arg("--version");
        let banner = succeed(postgres).stdout;
        let parts: Vec<_> = banner
            .split(' ')
            .nth(2)
            .unwrap()
            .split(|c: char| !c.is_ascii_digit())
            .collect();
        let version = if parts[0] == "9" {
            parts[..2].join(".")
        } else {
            parts[0].to_owned()
        };
        Self { bin, version }
    }

    pub fn major(&self) -> u32 {
        self.version.split('.').next().unwrap().parse().unwrap()
    }

    /// One of its programs, by its name since version 10. Under root it runs as `nobody`.
    pub fn tool(&self, name: &str, arguments: &str) -> Command {
        let name = match name {
            "pg_waldump" if self.major() < 10 => "pg_xlogdump",
            "pg_receivewal" if self.major() < 10 => "pg_receivexlog",
            name => name,
        };
        let mut command = Command::new(self.bin.join(name));
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir("/");
        if Uid::effective().is_root() {
            let nobody = User::from_name("nobody").unwrap().unwrap();
            command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
        }
        command
    }
}

/// A temporary directory that PostgreSQL's programs can write in too.
pub fn scratch() -> TempDir {
    let directory = TempDir::new().unwrap();
    std::fs::set_permissions(directory.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    directory
}

/// For real fsyncs, since the usual temporary directory may be in memory.
pub fn scratch_on_disk() -> TempDir {
    TempDir::new_in("/var/tmp").unwrap()
}

/// A port on loopback that only a server which is told of it can get. Until then it refuses connections.
///
/// A socket holds it for as long as the tests run, so Linux gives it to nobody who asks for any port. That
/// socket never listens, so a server with `SO_REUSEADDR`, which PostgreSQL and walsim set, can bind it too.
pub fn free_port() -> u16 {
    let holder = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    holder.set_reuse_address(true).unwrap();
    let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
    holder.bind(&any_port.into()).unwrap();
    let port = holder.local_addr().unwrap().as_socket().unwrap().port();
    std::mem::forget(holder);
    port
}

#[test]
fn a_free_port_is_held_until_a_server_takes_it() {
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let other = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    assert!(other.bind(&address.into()).is_err());
    assert!(std::net::TcpStream::connect(address).is_err());
    let _server = std::net::TcpListener::bind(address).unwrap();
    std::net::TcpStream::connect(address).unwrap();
}

/// A real server with the superuser `postgres`, trusting all on loopback.
pub struct Cluster {
    pub installation: Installation,
    pub port: u16,
    /// Holds the data directory and the Unix socket.
    pub home: TempDir,
    server: Option<Background>,
}

impl Cluster {
    /// With an empty home, for a data directory that is copied in.
    pub fn empty(installation: &Installation) -> Self {
        Self {
            installation: installation.clone(),
            port: free_port(),
            home: scratch(),
            server: None,
        }
    }

    pub fn create(installation: &Installation) -> Self {
        Self::create_with(installation, "")
    }

    pub fn create_with(installation: &Installation, initdb_options: &str) -> Self {
        let cluster = Self::empty(installation);
        succeed(installation.tool(
            "initdb",
            &format!(
                "-A trust -N -U postgres {initdb_options} -D {}",
                cluster.data().display()
            ),
        ));
        let keep = if installation.major() < 13 {
            "wal_keep_segments = 64"
        } else {
            "wal_keep_size = 1GB"
        };
        let common = "wal_level = replica\nmax_wal_senders = 8\nmax_replication_slots = \
                      8\nhot_standby = on\nfsync = off";
        cluster.append(
            "postgresql.conf",
            &format!("{common}\nshared_buffers = 16MB\n{keep}"),
        );
        cluster.append(
            "pg_hba.conf",
            "local replication all trust\nhost replication all 127.0.0.1/32 trust",
        );
        cluster
    }

    pub fn data(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn wal(&self) -> PathBuf {
        self.data().join(if self.installation.major() < 10 {
            "pg_xlog"
        } else {
            "pg_wal"
        })
    }

    /// Adds lines to a file in the data directory.
    pub fn append(&self, file: &str, lines: &str) {
        let path = self.data().join(file);
        std::fs::write(
            &path,
            std::fs::read_to_string(&path).unwrap_or_default() + lines + "\n",
        )
        .unwrap();
        let owner = self.data().metadata().unwrap();
        std::os::unix::fs::chown(&path, Some(owner.uid()), Some(owner.gid())).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).unwrap();
    }

    pub fn follow(&self, conninfo: &str) {
        let line = format!("primary_conninfo = '{conninfo}'\nrecovery_target_timeline = latest");
        if self.installation.major() < 12 {
            self.append("recovery.conf", &format!("standby_mode = on\n{line}"));
        } else {
            self.append("standby.signal", "");
            self.append("postgresql.conf", &line);
        }
    }

    pub fn start(&mut self) {
        let arguments = format!(
            "-D {} -p {} -k {}",
            self.data().display(),
            self.port,
            self.home.path().display()
        );
        self.server = Some(Background::start(
            self.installation.tool("postgres", &arguments),
        ));
        wait_until("the server answers", || {
            finish(self.psql("select 1")).status == Some(0)
        });
    }

    /// A copy that is ready to [`follow`](Self::follow).
    pub fn base_backup(&self) -> Self {
        let copy = Self::empty(&self.installation);
        succeed(self.client(
            "pg_basebackup",
            &format!("-X stream -c fast -D {}", copy.data().display()),
        ));
        copy
    }

    pub fn promote(&self) {
        succeed(
            self.installation
                .tool("pg_ctl", &format!("promote -D {}", self.data().display())),
        );
        wait_until("it is promoted", || {
            self.sql("select pg_is_in_recovery()") == "f"
        });
    }

    /// Turns TLS on for the name `localhost`, and returns the certificate.
    pub fn serve_tls(&self) -> PathBuf {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        self.append("server.crt", &made.cert.pem());
        self.append("server.key", &made.signing_key.serialize_pem());
        self.append("postgresql.conf", "ssl = on");
        self.data().join("server.crt")
    }

    /// A clean shutdown.
    pub fn stop(&mut self) {
        self.end(Signal::SIGINT);
    }

    /// An immediate shutdown, which writes no more WAL.
    pub fn crash(&mut self) {
        self.end(Signal::SIGQUIT);
    }

    fn end(&mut self, signal: Signal) {
        if let Some(mut server) = self.server.take() {
            server.signal(signal);
            server.wait();
        }
    }

    pub fn log(&self) -> String {
        self.server
            .as_ref()
            .map(Background::log)
            .unwrap_or_default()
    }

    pub fn conninfo(&self) -> String {
        format!("host=127.0.0.1 port={} user=postgres", self.port)
    }

    /// A client such as `pgbench`, connected through the Unix socket.
    pub fn client(&self, name: &str, arguments: &str) -> Command {
        self.installation.tool(
            name,
            &format!(
                "-h {} -p {} -U postgres {arguments}",
                self.home.path().display(),
                self.port
            ),
        )
    }

    fn psql(&self, query: &str) -> Command {
        let mut psql = self.client("psql", "-XAt -d postgres -c");
        psql.arg(query);
        psql
    }

    /// Takes the names of functions since version 10.
    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        let old_names = query
            .replace("_wal_", "_xlog_")
            .replace("switch_wal", "switch_xlog")
            .replace("_lsn(", "_location(");
        succeed(self.psql(if self.installation.major() < 10 {
            &old_names
        } else {
            query
        }))
        .stdout
        .trim()
        .to_owned()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.end(Signal::SIGQUIT);
    }
}

/// The names in a directory, sorted.
pub fn file_names(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// The names of the finished files in `copy`, each of which must equal its namesake in `original`.
#[track_caller]
pub fn identical_segments(copy: &Path, original: &Path) -> Vec<String> {
    let names: Vec<_> = file_names(copy)
        .into_iter()
        .filter(|name| !name.ends_with(".partial"))
        .collect();
    for name in &names {
        assert!(
            std::fs::read(copy.join(name)).unwrap() == std::fs::read(original.join(name)).unwrap(),
            "{name} differs"
        );
    }
    names
}

/// A stand-alone `walsim sender` on a free port.
pub struct Sender {
    pub process: Background,
    pub port: u16,
}

impl Sender {
    pub fn start(arguments: &str) -> Self {
        let process =
            Background::start(walsim(&format!("sender --listen 127.0.0.1:0 {arguments}")));
        process.wait_for_log("; WAL starts at");
        let log = process.log();
        let port = log
            .split_once("listening on 127.0.0.1:")
            .unwrap()
            .1
            .split_once(';')
            .unwrap()
            .0;
        Self {
            port: port.parse().unwrap(),
            process,
        }
    }

    pub fn conninfo(&self) -> String {
        format!("host=127.0.0.1 port={} user=postgres", self.port)
    }
}

pub fn newest_installation() -> Installation {
    let all = postgres_installations().into_iter();
    all.max_by_key(Installation::major).unwrap()
}
