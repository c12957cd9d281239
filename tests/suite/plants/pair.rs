//! Two real servers, one at each end of `walsim link`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sys::stat::Mode;
use nix::unistd::{Uid, User, mkfifo};
use tempfile::TempDir;

use crate::real_servers::users_of;
use crate::support::*;

/// The library with which the lab gives its own servers a slow disk.
const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

/// A stopped server, of which each plant takes two copies.
pub fn template(installation: &Installation) -> Cluster {
    let mut cluster = Cluster::create(installation);
    cluster.append(
        "postgresql.conf",
        "listen_addresses = '*'\nwal_level = logical\nfull_page_writes = off\nautovacuum = off",
    );
    cluster.append(
        "pg_hba.conf",
        "host all all all trust\nhost replication all all trust",
    );
    cluster.start();
    cluster.sql(
        "create role monitor login in role pg_monitor;
         create table events (id serial primary key, body text);
         create table emptied (id int);
         create table accounts (id int primary key, balance int, filler char(400)) with \
         (fillfactor = 50);
         insert into accounts select id, 0, '' from generate_series(1, 8000) id",
    );
    cluster.sql("vacuum freeze");
    // A standby first fetches its last segment again, which takes long on a bad link.
    cluster.sql("select pg_switch_wal()");
    cluster.stop();
    cluster
}

/// A server's files, and a shell at its end of the link.
pub struct Host {
    pub cluster: Cluster,
    shell: File,
    environment: String,
}

impl Host {
    fn new(template: &Cluster, fifo: &Path) -> Self {
        let cluster = Cluster::empty(&template.installation);
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(template.data()).arg(cluster.data());
        succeed(copy);
        mkfifo(fifo, Mode::S_IRWXU).unwrap();
        Self {
            cluster,
            shell: File::options().read(true).write(true).open(fifo).unwrap(),
            environment: String::new(),
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.cluster.home.path().join(name)
    }

    pub fn configure(&self, lines: &str) {
        self.cluster.append("postgresql.conf", lines);
    }

    /// Takes the variables that `shim.c` lists.
    pub fn slow_disk(&mut self, variables: &str) {
        let shim = self.file("shim.so");
        std::fs::write(&shim, SHIM).unwrap();
        self.environment = format!("LD_PRELOAD={} {variables}", shim.display());
    }

    /// Has the shell start a line, and does not wait for it.
    pub fn run(&self, line: &str) {
        writeln!(&self.shell, "{line}").unwrap();
    }

    /// Starts one of PostgreSQL's programs, as the one that `stop` ends.
    pub fn start_program(&self, name: &str, arguments: &str) {
        let mut prefix = format!("env {}", self.environment);
        if Uid::effective().is_root() {
            let User { uid, gid, .. } = User::from_name("nobody").unwrap().unwrap();
            prefix = format!("setpriv --reuid {uid} --regid {gid} --clear-groups {prefix}");
        }
        let program = self.cluster.installation.bin.join(name);
        self.run(&format!(
            "cd /; {prefix} {} {arguments} & program=$!",
            program.display()
        ));
    }

    pub fn start(&self) {
        let (data, home) = (self.cluster.data(), self.cluster.home.path());
        self.start_program(
            "postgres",
            &format!(
                "-D {} -k {} -p {}",
                data.display(),
                home.display(),
                self.cluster.port
            ),
        );
        wait_until("the server answers", || {
            std::thread::sleep(Duration::from_millis(100));
            finish(self.cluster.client("pg_isready", "")).status == Some(0)
        });
    }

    pub fn stop(&self) {
        self.run("[ -z $program ] || { kill -QUIT $program || kill $program; }; program=");
    }

    /// Of the server's process that has this word in its title.
    fn cpu_time(&self, title: &str) -> Duration {
        /// The unit of `/proc/PID/stat`.
        const TICK: Duration = Duration::from_millis(10);
        let read = |process: &Path, file| std::fs::read_to_string(process.join(file));
        let has_title = |it: &PathBuf| read(it, "cmdline").is_ok_and(|line| line.contains(title));
        let process = users_of(&self.cluster.data()).into_iter().find(has_title);
        let stat = read(&process.expect(title), "stat").unwrap();
        let after_name = stat.rsplit_once(") ").unwrap().1;
        let user_and_system = after_name.split(' ').skip(11).take(2);
        user_and_system
            .map(|ticks| TICK * ticks.parse().unwrap())
            .sum()
    }

    #[track_caller]
    pub fn wait_for(&self, query: &str) {
        wait_until(query, || {
            std::thread::sleep(Duration::from_millis(100));
            self.cluster.sql(query) == "t"
        });
    }
}

pub struct Pair {
    /// The clients of either server, which reach it through its Unix socket.
    clients: Vec<Background>,
    pub primary: Host,
    pub standby: Host,
    /// As the primary's host reaches it, with a role that has only `pg_monitor`.
    pub standby_conninfo: String,
    pub primary_conninfo: String,
    link: Background,
    _fifos: TempDir,
}

impl Pair {
    /// Neither server runs yet.
    pub fn across(template: &Cluster, link_flags: &str) -> Self {
        let fifos = scratch();
        let [near, far] = ["near", "far"].map(|name| fifos.path().join(name));
        let (primary, standby) = (Host::new(template, &near), Host::new(template, &far));
        let mut command = walsim(&format!("link --link tun --server-wait 0 {link_flags}"));
        command.args(["--server", &format!("sh {}", near.display())]);
        command.args(["--client", &format!("sh {}", far.display())]);
        let link = Background::start(command);
        standby.run("echo $WALSIM_SERVER $WALSIM_CLIENT are the ends");
        link.wait_for_log(" are the ends");
        let log = link.log();
        let ends = log.lines().find(|line| line.ends_with(" are the ends"));
        let ends: Vec<_> = ends.unwrap().split(' ').collect();
        Self {
            clients: Vec::new(),
            standby_conninfo: format!(
                "host={} port={} user=monitor dbname=postgres",
                ends[1], standby.cluster.port
            ),
            primary_conninfo: format!(
                "host={} port={} user=postgres dbname=postgres",
                ends[0], primary.cluster.port
            ),
            primary,
            standby,
            link,
            _fifos: fifos,
        }
    }

    pub fn major(&self) -> u32 {
        self.primary.cluster.installation.major()
    }

    /// Starts the primary and a physical standby.
    pub fn stream(&self) {
        let conninfo = format!("{} application_name=far", self.primary_conninfo);
        self.standby.cluster.follow(&conninfo);
        self.primary.start();
        self.standby.start();
        self.wait_until_it_streams();
    }

    /// Starts the primary and a subscriber to `events`. `filter` ends the publication's definition.
    pub fn subscribe(&self, filter: &str) {
        self.primary.start();
        self.standby.start();
        let publish = format!("create publication events for table events {filter}");
        self.primary.cluster.sql(&publish);
        self.standby.cluster.sql(&format!(
            "create subscription far connection '{}' publication events with (copy_data = false)",
            self.primary_conninfo
        ));
        self.wait_until_it_streams();
    }

    pub fn wait_until_it_streams(&self) {
        self.primary
            .wait_for("select state = 'streaming' from pg_stat_replication");
    }

    /// Runs a pgbench script on the primary, at random moments.
    pub fn load(&mut self, per_second: u32, script: &str) {
        let file = self.primary.file(&format!("{}.sql", self.clients.len()));
        std::fs::write(&file, script).unwrap();
        let arguments = format!("-n -T 3600 -R {per_second} -f {} postgres", file.display());
        let pgbench = self.primary.cluster.client("pgbench", &arguments);
        self.clients.push(Background::start(pgbench));
    }

    /// How many of these transactions a second a process on `host` could handle with a core to itself.
    /// Its CPU time tells that however busy the machine is.
    pub fn most_per_second(&self, host: &Host, process: &str, script: &str) -> f64 {
        const ENOUGH: Duration = Duration::from_millis(200);
        let (primary, file) = (&self.primary, self.primary.file("timed.sql"));
        std::fs::write(&file, script).unwrap();
        let mut count = 20;
        loop {
            let before = host.cpu_time(process);
            let arguments = format!("-n -t {count} -f {} postgres", file.display());
            succeed(primary.cluster.client("pgbench", &arguments));
            let end = primary.cluster.sql("select pg_current_wal_flush_lsn()");
            primary.wait_for(&format!(
                "select replay_lsn >= '{end}' from pg_stat_replication"
            ));
            let spent = host.cpu_time(process) - before;
            if spent >= ENOUGH {
                return f64::from(count) / spent.as_secs_f64();
            }
            count *= 3;
        }
    }

    /// Writes about this many KiB of WAL a second.
    pub fn write_wal(&mut self, kib: u32) {
        let each = kib * 1024 / 40;
        let script = format!("select pg_logical_emit_message(true, '', repeat('x', {each}));");
        self.load(40, &script);
    }

    /// Inserts about this many rows a second.
    pub fn write_rows(&mut self, rows: u32) {
        let each = rows.div_ceil(20);
        let insert = "insert into events (body) select repeat('x', 1000)";
        self.load(20, &format!("{insert} from generate_series(1, {each});"));
    }

    /// Leaves a transaction open on the standby, after these statements.
    pub fn hold(&mut self, statements: &str) {
        let mut psql = self.standby.cluster.client("psql", "-X -d postgres -c");
        psql.arg(format!("{statements}; select pg_sleep(3600)"));
        self.clients.push(Background::start(psql));
        self.standby
            .wait_for("select count(*) = 1 from pg_stat_activity where wait_event = 'PgSleep'");
    }
}

impl Drop for Pair {
    /// A server that is killed with its lab would leave its shared memory behind.
    fn drop(&mut self) {
        self.clients.clear();
        for host in [&self.primary, &self.standby] {
            host.stop();
            host.run("sleep 1; exit");
        }
        self.link.wait();
    }
}
