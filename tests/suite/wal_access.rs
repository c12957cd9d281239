//! Real WAL is a copy of the database, so nobody gets it by default.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;

use crate::support::*;
use crate::wal::{check, generate, small_cluster};

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn archive() -> tempfile::TempDir {
    let home = scratch();
    generate(home.path(), "--volume 3MiB --segment-size 1MiB").expect_status(0);
    home
}

fn rest_of_line(log: &str, after: &str) -> String {
    let rest = log.split_once(after).unwrap().1;
    rest.split([';', '\n']).next().unwrap().to_owned()
}

/// A sender, the file with the password that it made, and its address.
fn guarded(archive: &Path, listen: &str) -> (Background, PathBuf, String) {
    let arguments = format!("sender --wal-dir {} --listen {listen}", archive.display());
    let sender = Background::start(walsim(&arguments));
    sender.wait_for_log("; WAL starts at");
    let log = sender.log();
    let file = rest_of_line(&log, "it is in ").into();
    (sender, file, rest_of_line(&log, "listening on "))
}

fn receive(conninfo: &str) -> Finished {
    finish(walsim(&format!(
        "receiver '{conninfo}' --end-lsn 0/1010000"
    )))
}

#[test]
fn real_wal_needs_a_password_and_beyond_loopback_tls() {
    let (archive, home) = (archive(), scratch());
    let socket = home.path().join(".s.PGSQL.5433");
    for listen in ["127.0.0.1:0", "0.0.0.0:0", socket.to_str().unwrap()] {
        let (mut sender, file, address) = guarded(archive.path(), listen);
        let server = match address.split_once(':') {
            Some((_, port)) => format!("host=127.0.0.1 port={port}"),
            None => format!("host={} port=5433", home.path().display()),
        };
        assert_eq!(mode(&file), 0o600);
        let password = fs::read_to_string(&file).unwrap().trim().to_owned();
        assert!(!sender.log().contains(&password));
        receive(&server).expect_error(1, "password");
        receive(&format!("{server} password=guess")).expect_error(1, "authentication failed");
        receive(&format!("{server} password={password}")).expect_status(0);
        let clear = receive(&format!("{server} password={password} sslmode=disable"));
        match listen {
            "0.0.0.0:0" => clear.expect_error(1, "only TLS"),
            _ => drop(clear.expect_status(0)),
        }
        sender.signal(Signal::SIGTERM);
        sender.wait();
        assert!(!file.exists());
    }
    let wal = format!("--wal-dir {}", archive.path().display());
    finish(walsim(&format!(
        "sender {wal} --listen 0.0.0.0:0 --tls off"
    )))
    .expect_error(2, "--trust");
    let open = Sender::start(&format!("{wal} --trust"));
    receive(&format!("{} sslmode=disable", open.conninfo())).expect_status(0);
}

#[test]
fn stored_wal_is_private_and_a_directory_that_was_not_is_resumed() {
    let (archive, home) = (archive(), scratch());
    let sender = Sender::start(&format!("--wal-dir {} --trust", archive.path().display()));
    let stored = home.path().join("new/wal");
    let store = |end: &str| {
        let (conninfo, stored) = (sender.conninfo(), stored.display());
        succeed(walsim(&format!(
            "receiver '{conninfo}' --directory {stored} --end-lsn {end}"
        )));
    };
    let modes = || -> Vec<_> {
        file_names(&stored)
            .iter()
            .map(|it| mode(&stored.join(it)))
            .collect()
    };
    store("0/1180000");
    assert_eq!((mode(&stored), modes()), (0o700, vec![0o600; 2]));
    check(&stored);
    for name in file_names(&stored) {
        fs::set_permissions(stored.join(name), fs::Permissions::from_mode(0o644)).unwrap();
    }
    store("0/1280000");
    assert_eq!(modes(), [0o644, 0o600, 0o600]);
    assert_eq!(check(&stored)["segments"], 3);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn stored_wal_has_the_modes_that_pg_receivewal_gives_it() {
    let installation = newest_installation();
    let with_group = Cluster::create_with(&installation, "--wal-segsize 1 --allow-group-access");
    for mut primary in [small_cluster(&installation), with_group] {
        primary.start();
        let (ours, theirs) = (scratch(), scratch());
        let (conninfo, directory) = (primary.conninfo(), ours.path().display());
        let end = primary.sql("select pg_current_wal_flush_lsn() - 1");
        succeed(walsim(&format!(
            "receiver '{conninfo}' --directory {directory} --end-lsn {end}"
        )));
        let arguments = format!("-n --endpos {end} -D {}", theirs.path().display());
        succeed(primary.client("pg_receivewal", &arguments));
        let [ours, theirs] =
            [ours, theirs].map(|it| mode(&it.path().join(&file_names(it.path())[0])));
        assert_eq!(ours, theirs);
    }
}

#[test]
fn a_slot_is_refused_to_a_receiver_that_would_never_advance_it() {
    let home = scratch();
    let simulated = format!("--directory {} --fsync 1ms", home.path().display());
    for flags in ["", "--fsync real", &simulated] {
        let server = format!("host={}", home.path().display());
        finish(walsim(&format!("receiver {server} --slot s {flags}")))
            .expect_error(2, "--slot needs --directory");
    }
}

/// Where a lab cannot have a network of its own, its sender listens on the machine's loopback.
#[test]
#[ignore = "needs user namespaces"]
fn the_labs_own_sender_gives_real_wal_to_nobody_else() {
    let archive = archive();
    let script = format!(
        "ip link set lo up && echo 0 >/proc/sys/user/max_net_namespaces
        '{WALSIM}' run --link loopback --wal-dir {} --wal-rate 20KiB/s --duration 100s &
        trap 'kill $!' EXIT
        until port=$(ss -Htln | grep -o '127.0.0.1:[0-9]*'); do kill -0 $! || exit 9; sleep 0.1; \
         done
        '{WALSIM}' receiver \"host=127.0.0.1 port=${{port#*:}}\" --end-lsn 0/1001000",
        archive.path().display()
    );
    let mut command = std::process::Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", &script]);
    finish(command).expect_error(1, "password");
}
