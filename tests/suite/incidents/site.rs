//! A primary on loopback, with the servers and clients that faults add to it.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::Value;

use super::capture::Capture;
use crate::support::*;

/// A stopped server with segments of 1 MiB. Its superuser's commits wait for no standby.
pub fn template(installation: &Installation) -> Cluster {
    let mut cluster = Cluster::create_with(installation, "--wal-segsize=1");
    cluster.append(
        "postgresql.conf",
        "wal_level = logical\nautovacuum = off\nfull_page_writes = off\nmin_wal_size = 2MB
         max_wal_senders = 16\nmax_replication_slots = 16\nwal_retrieve_retry_interval = 500ms
         archive_mode = on\narchive_command = 'true'\nmax_prepared_transactions = 2
         max_slot_wal_keep_size = 1GB\nmax_connections = 20",
    );
    cluster.start();
    cluster.sql(
        "create role monitor login in role pg_monitor; alter role postgres set synchronous_commit \
         = local;
         create table busy (body text)",
    );
    cluster.stop();
    cluster
}

fn copy_of(template: &Cluster) -> Cluster {
    let cluster = Cluster::empty(&template.installation);
    let mut copy = Command::new("cp");
    copy.arg("-a").arg(template.data()).arg(cluster.data());
    succeed(copy);
    cluster
}

/// Polling starts a process each time, so it is done slowly.
#[track_caller]
pub fn wait_for(server: &Cluster, query: &str) {
    wait_until(query, || {
        let holds = server.sql(query) == "t";
        std::thread::sleep(Duration::from_millis(if holds { 0 } else { 150 }));
        holds
    });
}

#[track_caller]
pub fn wait_for_log(server: &Cluster, words: &str) {
    wait_until(words, || server.log().contains(words));
}

pub fn set(server: &Cluster, name: &str, value: &str) {
    server.sql(&format!(
        "alter system set {name} = '{}'",
        value.replace('\'', "''")
    ));
    server.sql("select pg_reload_conf()");
}

/// Runs the lines of an incident's advice in psql, as they were printed.
#[track_caller]
pub fn paste(server: &Cluster, incident: &Value) -> String {
    let lines = incident["advice"]["lines"].as_array().unwrap();
    assert!(!lines.is_empty(), "{incident}");
    let script: String = lines
        .iter()
        .map(|it| format!("{}\n", it.as_str().unwrap()))
        .collect();
    let file = server.home.path().join("pasted.sql");
    std::fs::write(&file, script).unwrap();
    let arguments = format!("-XAt -v ON_ERROR_STOP=1 -d postgres -f {}", file.display());
    succeed(server.client("psql", &arguments)).stdout
}

/// Ends the session that the advice shows first.
#[track_caller]
pub fn end_the_session_shown(server: &Cluster, incident: &Value) {
    let shown = paste(server, incident);
    assert!(shown.contains("pg_sleep"), "{shown}");
    let pid = shown.split('|').next().unwrap();
    server.sql(&format!("select pg_terminate_backend({pid})"));
}

pub struct Site<'t> {
    pub clients: BTreeMap<&'static str, Background>,
    pub captures: BTreeMap<&'static str, Capture>,
    /// Those that `--standby` names.
    pub servers: BTreeMap<&'static str, Cluster>,
    pub primary: Cluster,
    pub random: Xoshiro256PlusPlus,
    template: &'t Cluster,
    /// Some faults count only once they have lasted.
    ripe: Instant,
}

impl<'t> Site<'t> {
    pub fn new(template: &'t Cluster, seed: u64) -> Self {
        let mut primary = copy_of(template);
        primary.start();
        Self {
            clients: BTreeMap::new(),
            captures: BTreeMap::new(),
            servers: BTreeMap::new(),
            primary,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            template,
            ripe: Instant::now(),
        }
    }

    pub fn server(&mut self, name: &str) -> &mut Cluster {
        self.servers.get_mut(name).unwrap()
    }

    pub fn restart(&mut self, name: &str) {
        self.server(name).stop();
        self.server(name).start();
    }

    pub fn ripens_in(&mut self, seconds: u64) {
        self.ripe = self.ripe.max(Instant::now() + Duration::from_secs(seconds));
    }

    pub fn make_slot(&self, name: &str) {
        self.primary.sql(&format!(
            "select pg_create_physical_replication_slot('{name}', true)"
        ));
    }

    pub fn drop_slot(&self, name: &str) {
        let slot = format!("from pg_replication_slots where slot_name = '{name}'");
        wait_for(
            &self.primary,
            &format!("select count(*) = 0 {slot} and active"),
        );
        self.primary.sql(&format!(
            "select pg_drop_replication_slot(slot_name) {slot}"
        ));
    }

    /// A standby that is not started yet. It replaces one of that name.
    pub fn copy(&mut self, name: &'static str, settings: &str) -> &mut Cluster {
        self.servers.remove(name);
        let copy = Cluster::empty(&self.primary.installation);
        let arguments = format!(
            "-N -X fetch -c fast --no-manifest -D {}",
            copy.data().display()
        );
        succeed(self.primary.client("pg_basebackup", &arguments));
        std::fs::write(copy.data().join("postgresql.auto.conf"), "").unwrap();
        copy.follow(&format!(
            "{} dbname=postgres application_name={name}",
            self.primary.conninfo()
        ));
        copy.append(
            "postgresql.conf",
            &format!("primary_slot_name = ''\n{settings}"),
        );
        self.servers.entry(name).or_insert(copy)
    }

    /// As `copy`, with a new slot of its name.
    pub fn copy_with_slot(&mut self, name: &'static str, settings: &str) -> &mut Cluster {
        self.servers.remove(name);
        self.drop_slot(name);
        self.make_slot(name);
        self.copy(name, &format!("primary_slot_name = {name}\n{settings}"))
    }

    /// One that streams, through a slot.
    pub fn standby(&mut self, name: &'static str, settings: &str) -> &mut Cluster {
        self.copy_with_slot(name, settings).start();
        self.wait_until_it_streams(name);
        self.server(name)
    }

    #[track_caller]
    pub fn wait_until_it_streams(&self, name: &str) {
        let row = format!("application_name = '{name}' and state = 'streaming'");
        wait_for(
            &self.primary,
            &format!("select count(*) > 0 from pg_stat_replication where {row}"),
        );
    }

    /// A running server that is no copy of the primary's WAL.
    pub fn other_server(&mut self, name: &'static str, settings: &str) -> &mut Cluster {
        let mut server = copy_of(self.template);
        server.append("postgresql.conf", settings);
        server.start();
        self.servers.entry(name).or_insert(server)
    }

    /// Makes a table and its publication, both of this name.
    pub fn publish(&self, name: &str) {
        self.primary.sql(&format!(
            "create table {name} (id int primary key, body text); create publication {name} for \
             table {name}"
        ));
    }

    pub fn subscription(&self, name: &str, options: &str) -> String {
        let from = format!("{} dbname=postgres", self.primary.conninfo());
        format!(
            "create subscription {name} connection '{from}' publication {name} with ({options})"
        )
    }

    /// A subscriber to a new table of its name, which has finished its first copy.
    pub fn subscriber(&mut self, name: &'static str, options: &str) -> &mut Cluster {
        self.publish(name);
        let subscribe = self.subscription(name, &format!("copy_data = false{options}"));
        let server = self.other_server(name, "");
        server.sql(&format!(
            "create table {name} (id int primary key, body text)"
        ));
        server.sql(&subscribe);
        self.wait_until_it_streams(name);
        self.server(name)
    }

    pub fn make_logical_slot(&self, name: &str) {
        self.publish(name);
        self.primary.sql(&format!(
            "select pg_create_logical_replication_slot('{name}', 'pgoutput')"
        ));
    }

    pub fn capture(&mut self, name: &'static str, confirms_keepalives: bool) {
        self.make_logical_slot(name);
        let capture = Capture::start(self.primary.port, name, confirms_keepalives);
        self.captures.insert(name, capture);
        self.wait_until_it_streams(name);
    }

    /// Starts `pg_receivewal`, in place of any of that name.
    pub fn receive_wal(&mut self, name: &'static str, flags: &str) {
        self.clients.remove(name);
        let directory = self.primary.home.path().join(name);
        let _ = std::fs::remove_dir_all(&directory);
        std::fs::create_dir(&directory).unwrap();
        std::fs::set_permissions(
            &directory,
            std::os::unix::fs::PermissionsExt::from_mode(0o777),
        )
        .unwrap();
        let mut command = (self.primary).client(
            "pg_receivewal",
            &format!("{flags} -D {}", directory.display()),
        );
        command.env("PGAPPNAME", name);
        self.clients.insert(name, Background::start(command));
        self.wait_until_it_streams(name);
    }

    /// Leaves a session in `pg_sleep` after these statements, on a named server or on the primary.
    pub fn hold(&mut self, name: &'static str, statements: &str) {
        let server = self.servers.get(name).unwrap_or(&self.primary);
        let mut psql = server.client("psql", "-X -d postgres -c");
        psql.arg(format!("{statements}; select pg_sleep(3600)"))
            .env("PGAPPNAME", name);
        self.clients.insert(name, Background::start(psql));
        let row = format!("application_name = '{name}' and wait_event = 'PgSleep'");
        wait_for(
            server,
            &format!("select count(*) = 1 from pg_stat_activity where {row}"),
        );
    }

    /// Runs a statement on the primary ten times a second.
    pub fn repeat(&mut self, name: &'static str, statement: &str) {
        let file = self.primary.home.path().join(format!("{name}.sql"));
        std::fs::write(&file, statement).unwrap();
        let arguments = format!("-n -T 3600 -R 10 -f {} postgres", file.display());
        let pgbench = Background::start(self.primary.client("pgbench", &arguments));
        self.clients.insert(name, pgbench);
    }

    pub fn write_steadily(&mut self) {
        let bytes = self.random.random_range(2_000..=30_000);
        self.repeat(
            "load",
            &format!("select pg_logical_emit_message(true, '', repeat('x', {bytes}));"),
        );
    }

    /// Writes at least so many segments.
    pub fn write_segments(&mut self, least: u32) {
        let count = self.random.random_range(least..=least * 3 / 2);
        self.primary.sql(&format!(
            "select pg_logical_emit_message(true, '', repeat('x', {count} << 20))"
        ));
    }

    pub fn observer(&self, names_all: bool, flags: &str) -> Command {
        let conninfo = |it: &Cluster| format!("{} user=monitor dbname=postgres", it.conninfo());
        let mut command = walsim(&format!("observe --format json --interval 400ms {flags}"));
        command.arg(conninfo(&self.primary));
        for server in self.servers.values().filter(|_| names_all) {
            command.arg("--standby").arg(conninfo(server));
        }
        command
    }

    fn ripen(&mut self) {
        if !self.clients.contains_key("load") {
            self.ripens_in(1);
        }
        std::thread::sleep(self.ripe.saturating_duration_since(Instant::now()));
    }

    /// With all servers named, and with the primary alone.
    pub fn watch_both_ways(&mut self) -> [Value; 2] {
        self.ripen();
        let flags = format!("--duration {}s", self.random.random_range(4..=6));
        let observers = [true, false].map(|names_all| self.observer(names_all, &flags));
        std::thread::scope(|scope| {
            observers
                .map(|it| scope.spawn(|| watch(it)))
                .map(|it| it.join().unwrap())
        })
    }

    #[track_caller]
    pub fn watch_until(&mut self, holds: impl Fn(&Value) -> bool) -> Value {
        if !self.clients.contains_key("load") {
            self.write_steadily();
        }
        self.ripen();
        let mut seen = Value::Null;
        for _ in 0..12 {
            seen = watch(self.observer(true, "--duration 2800ms"));
            if holds(&seen) {
                return seen;
            }
        }
        panic!(
            "the last watch had these incidents:{}\n{seen}",
            super::summary(&seen)
        );
    }
}

fn watch(observer: Command) -> Value {
    let finished = finish(observer);
    let seen = finished
        .json_lines()
        .pop()
        .unwrap_or_else(|| panic!("{}", finished.stderr));
    finished.expect_status(if super::ongoing(&seen).next().is_some() {
        4
    } else {
        0
    });
    seen
}
