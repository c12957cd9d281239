//! `walsim observe` against real servers, and through it the ways to connect to them.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;

const MIB: f64 = 1_048_576.0;

fn observer(cluster: &Cluster, conninfo: &str, flags: &str) -> Command {
    let mut command = walsim(&format!("observe --interval 100ms {flags}"));
    command.arg(format!("{} dbname=postgres {conninfo}", cluster.conninfo()));
    command
        .env_clear()
        .env("HOME", cluster.home.path())
        .current_dir(cluster.home.path());
    command
}

fn glance(cluster: &Cluster, conninfo: &str) -> Finished {
    finish(observer(
        cluster,
        conninfo,
        "--duration 100ms --format json",
    ))
}

/// The status is 4 just when an incident goes on, and else 1 if a server could hide one.
#[track_caller]
fn reported(finished: Finished) -> Value {
    let found = finished.json_lines().pop();
    let found = found.unwrap_or_else(|| panic!("{}", finished.stderr));
    finished.expect_status(match found["incidents"][0].is_null() {
        true => i32::from(!found["unseen_servers"][0].is_null()),
        false => 4,
    });
    found
}

#[track_caller]
fn seen(cluster: &Cluster, conninfo: &str) -> Value {
    reported(glance(cluster, conninfo))
}

/// A watch of a few looks.
#[track_caller]
fn watch(cluster: &Cluster, flags: &str) -> Value {
    let flags = format!("--duration 400ms --format json {flags}");
    reported(finish(observer(cluster, "", &flags)))
}

/// The name, verdict and cause of each standby.
fn verdicts(found: &Value) -> Vec<String> {
    let words = |it: &Value| {
        ["name", "verdict", "cause"]
            .map(|field| it[field].as_str().unwrap())
            .join(" ")
    };
    found["standbys"]
        .as_array()
        .unwrap()
        .iter()
        .map(words)
        .collect()
}

fn newest_primary(settings: &str) -> Cluster {
    let newest = postgres_installations()
        .into_iter()
        .max_by_key(Installation::major);
    let mut primary = Cluster::create(&newest.unwrap());
    primary.append("postgresql.conf", settings);
    primary.start();
    primary
}

fn write_wal(cluster: &Cluster, mib: u32) {
    cluster.sql(&format!(
        "select pg_logical_emit_message(true, '', repeat('x', {mib} << 20))"
    ));
}

fn standby_of(primary: &Cluster) -> Cluster {
    let mut standby = Cluster::empty(&primary.installation);
    succeed(primary.client(
        "pg_basebackup",
        &format!("-c fast -X stream -D {}", standby.data().display()),
    ));
    standby.follow(&format!("{} application_name=sydney", primary.conninfo()));
    standby.start();
    wait_until("the standby streams", || {
        primary.sql("select state from pg_stat_replication") == "streaming"
    });
    standby
}

#[test]
fn bad_input_is_refused_before_connecting() {
    let directory = scratch();
    let file = directory.path().join("kept.toml");
    std::fs::write(&file, "rtt = 1ms").unwrap();
    let observe = |flags: &str| {
        finish(walsim(&format!(
            "observe host={} {flags}",
            directory.path().display()
        )))
    };
    observe(&format!("--scenario {}", file.display())).expect_error(2, "File exists");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "rtt = 1ms");
    observe("--interval 1ms").expect_error(2, "at least 100ms");
    observe("--max-lag soon").expect_error(2, "soon");
    observe(&format!("--html {}", file.display())).expect_error(2, "not overwritten");
    observe("").expect_error(1, "cannot connect to");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_shows_each_stage_to_those_who_may_see_it() {
    for installation in postgres_installations() {
        let mut primary = Cluster::create(&installation);
        primary.start();
        assert_eq!(seen(&primary, "")["notes"][0], "no standby was connected");

        let standby = standby_of(&primary);
        standby.sql("select pg_wal_replay_pause()");
        primary.sql("create role plain login");
        write_wal(&primary, 4);
        let end = primary.sql("select pg_current_wal_lsn()");
        wait_until("the standby has it", || {
            standby.sql(&format!("select pg_last_wal_receive_lsn() >= '{end}'")) == "t"
        });

        let hidden = glance(&primary, "user=plain").expect_status(1);
        let hidden: Value = serde_json::from_str(&hidden.stdout).unwrap();
        assert!(
            hidden["notes"][0].to_string().contains("pg_monitor") && hidden["is_partial"] == true,
            "{hidden}"
        );
        assert!(hidden["standbys"][0]["lag"]["apply"]["mean_bytes"].is_null());
        primary.sql(if installation.major() < 10 {
            "alter role plain superuser"
        } else {
            "grant pg_monitor to plain"
        });
        let (upstream, downstream) = (seen(&primary, "user=plain"), seen(&standby, ""));
        assert_eq!(
            (&upstream["role"], &downstream["role"]),
            (&"primary".into(), &"standby".into())
        );
        assert_eq!(upstream["standbys"][0]["name"], "sydney");
        assert_eq!(upstream["standbys"][0]["waits_for"], "replay");
        assert_eq!(upstream["standbys"][0]["cause"], "unknown");
        assert_eq!(downstream["upstream"]["cause"], "replay-paused");
        let both = watch(
            &primary,
            &format!("--standby '{} dbname=postgres'", standby.conninfo()),
        );
        assert_eq!(both["notes"], Value::Array(vec![]));
        assert_eq!(verdicts(&both), ["sydney stuck replay-paused"]);
        // Only both servers' settings rule out a pause at which resuming would do harm.
        assert_eq!(downstream["upstream"]["advice"]["lines"][0], Value::Null);
        let line = both["standbys"][0]["advice"]["lines"][0].as_str();
        assert_eq!(line.is_some(), installation.major() >= 12);
        standby.sql(line.unwrap_or("select pg_wal_replay_resume()"));
        assert_eq!(standby.sql("select pg_is_wal_replay_paused()"), "f");
        wait_until("it has replayed it", || {
            standby.sql(&format!("select pg_last_wal_replay_lsn() >= '{end}'")) == "t"
        });
        standby.sql("select pg_wal_replay_pause()");
        write_wal(&primary, 4);
        wait_until("the standby has more", || {
            primary.sql("select pg_current_wal_lsn()")
                == standby.sql("select pg_last_wal_receive_lsn()")
        });
        for view in [upstream, downstream] {
            let apply = view["standbys"][0]["lag"]["apply"]["mean_bytes"]
                .as_f64()
                .unwrap();
            assert!((4.0..4.2).contains(&(apply / MIB)), "{view}");
        }
        for (format, words) in [
            ("table", "sydney 127.0.0.1"),
            ("markdown --details", "| replay"),
            ("csv", ",sydney,127.0.0.1,apply,4"),
        ] {
            let text = finish(observer(
                &primary,
                "",
                &format!("--duration 100ms --format {format}"),
            ))
            .stdout;
            assert!(text.contains(words), "{text}");
        }

        primary.sql("create role barred login; revoke select on pg_stat_replication from public");
        assert!(
            seen(&primary, "user=barred")["notes"][0]
                .as_str()
                .unwrap()
                .contains("pg_monitor")
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn an_interrupted_watch_leaves_a_scenario_that_replays_the_wal() {
    let mut primary = Cluster::create(&postgres_installations()[0]);
    primary.start();
    let mut watching = Background::start(observer(
        &primary,
        "",
        "--duration 1min --scenario seen.toml",
    ));
    watching.wait_for_log("WAL");
    write_wal(&primary, 6);
    let looks = watching.log().lines().count();
    wait_until("it looks again", || {
        watching.log().lines().count() > looks + 10
    });
    watching.signal(Signal::SIGINT);
    assert_eq!(watching.wait().code(), Some(130));

    let scenario = primary.home.path().join("seen.toml");
    let sweep = format!(
        "sweep {} --profile europe-sydney --link model --format json",
        scenario.display()
    );
    let result = succeed(walsim(&sweep)).json_lines().remove(0);
    let seconds: f64 = result["settings"]["duration"]
        .as_str()
        .unwrap()
        .trim_end_matches('s')
        .parse()
        .unwrap();
    let written = result["standby"]["wal_bytes_per_second"].as_f64().unwrap() * seconds;
    assert!((5.9..6.2).contains(&(written / MIB)), "{written}");
}

#[test]
#[ignore = "needs PostgreSQL; it measures in real time"]
fn it_reports_slots_receivers_and_commits_that_wait() {
    let primary = newest_primary("max_slot_wal_keep_size = 1GB");
    primary.sql("select pg_create_physical_replication_slot('forgotten', true)");
    write_wal(&primary, 8);
    let found = watch(&primary, "");
    let slot = &found["slots"][0];
    assert_eq!(
        (&slot["name"], &slot["active"]),
        (&"forgotten".into(), &false.into())
    );
    assert!(
        slot["retained_bytes"].as_f64().unwrap() > 8.0 * MIB,
        "{slot}"
    );
    assert!(
        slot["evidence"]
            .as_str()
            .unwrap()
            .contains("max_slot_wal_keep_size")
    );
    assert_eq!(found["notes"], Value::Array(vec![]));
    let check = || finish(observer(&primary, "", "--duration 400ms --max-lag 1min"));
    check().expect_error(4, "wal-piling-up (forgotten)");

    let archive = scratch();
    let arguments = format!("-S forgotten -D {}", archive.path().display());
    let _receiver = Background::start(primary.client("pg_receivewal", &arguments));
    write_wal(&primary, 1);
    wait_until("it has everything", || {
        primary.sql("select sent_lsn = pg_current_wal_lsn() from pg_stat_replication") == "t"
    });
    let found = watch(&primary, "");
    assert_eq!(verdicts(&found), ["pg_receivewal healthy none"]);
    assert!(found["standbys"][0]["waits_for"].is_null());
    check().expect_status(0);

    primary.sql("alter system set synchronous_standby_names = 'absent'");
    primary.sql("select pg_reload_conf()");
    // Commits wait only once the server's processes have all read the setting.
    let script = primary.home.path().join("commit.sql");
    std::fs::write(&script, "select pg_logical_emit_message(true, '', '');").unwrap();
    let commits = format!("-n -T 600 -R 20 -f {} postgres", script.display());
    let _commits = Background::start(primary.client("pgbench", &commits));
    wait_until("a commit waits", || {
        primary.sql("select count(*) from pg_stat_activity where wait_event = 'SyncRep'") == "1"
    });
    let found = watch(&primary, "");
    assert_eq!(found["waiting_commits"]["max"], 1);
    assert_eq!(found["incidents"][0]["cause"], "sync-standby-missing");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_that_is_cut_off_or_down_is_a_finding() {
    let primary = newest_primary("");
    let mut standby = primary.base_backup();
    standby.follow(&format!(
        "host=127.0.0.1 port={} password=S3CRET",
        free_port()
    ));
    let flag = format!(
        "--standby '{} dbname=postgres password=S3CRET'",
        standby.conninfo()
    );
    let label = format!("127.0.0.1:{}", standby.port);
    let down = watch(&primary, &flag);
    assert_eq!(
        verdicts(&down),
        [format!("{label} disconnected unreachable")]
    );

    standby.start();
    write_wal(&primary, 12);
    let (cut_off, itself) = (watch(&primary, &flag), watch(&standby, ""));
    assert_eq!(
        verdicts(&cut_off),
        [format!("{label} disconnected not-streaming")]
    );
    assert!(cut_off["standbys"][0]["lag_bytes"].as_f64().unwrap() > 12.0 * MIB);
    assert_eq!(itself["upstream"]["cause"], "not-streaming");
    assert!(itself["upstream"]["lag_bytes"].is_null());
    for found in [down, cut_off, itself] {
        assert!(!found.to_string().contains("S3CRET"), "{found}");
    }
    finish(observer(&standby, "", "--duration 100ms --max-lag 1GiB"))
        .expect_error(4, "disconnected");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_refused_function_costs_only_its_figure_and_names_stay_text() {
    const NAME: &str = "=1+1<script>|*x*";
    let primary = newest_primary("log_min_error_statement = panic");
    let mut standby = primary.base_backup();
    standby.follow(&format!(
        "{} application_name={NAME} password=S3CRET",
        primary.conninfo()
    ));
    standby.start();
    primary.sql("create role monitor login in role pg_monitor");
    wait_until("it has the role", || {
        standby.sql("select to_regrole('monitor')") == "monitor"
    });
    let flag = format!(
        "--standby '{} dbname=postgres user=monitor password=S3CRET'",
        standby.conninfo()
    );
    let show = |flags: &str| {
        let flags = format!("--duration 400ms {flag} {flags}");
        let shown = succeed(observer(&primary, "user=monitor password=S3CRET", &flags));
        assert!(!format!("{}{}", shown.stdout, shown.stderr).contains("S3CRET"));
        shown
    };
    assert!(show("--format csv").stdout.contains(&format!(",'{NAME},")));
    let markdown = show("--format markdown --html lag.html --max-lag 30s").stdout;
    assert!(markdown.contains(r"=1+1&lt;script>\|\*x\*"), "{markdown}");
    let page = std::fs::read_to_string(primary.home.path().join("lag.html")).unwrap();
    assert!(page.contains("Lag of =1+1&lt;script&gt;") && page.contains("<path"));
    assert!(!page.contains("<script") && !page.contains("S3CRET"));

    primary.sql("revoke execute on function pg_current_wal_flush_lsn() from public");
    let found = show("--format json").json_lines().remove(0);
    assert!(found["wal_bytes_per_second"].is_null());
    assert!(
        found["notes"][0]
            .as_str()
            .unwrap()
            .contains("refuses to give the WAL position")
    );
    assert_eq!(verdicts(&found), [format!("{NAME} healthy none")]);
    // One error shows that something is refused, and one more shows what.
    assert_eq!(primary.log().matches("permission denied").count(), 2);
}

/// Certificates as PostgreSQL's manual makes them. Before OpenSSL 3.2, those without extensions are version 1.
const CERTIFICATES: &str = "
    request() { openssl req -new -nodes -newkey rsa:2048 -subj /CN=$2 -keyout $1.key -out $1.csr; }
    sign() { openssl x509 -req -in $1.csr -CA $2.crt -CAkey $2.key -CAcreateserial -out $1.crt $3; \
                            }
    echo basicConstraints=critical,CA:true > authority
    for name in root stranger; do
        request $name root; openssl x509 -req -in $name.csr -extfile authority -signkey $name.key \
                            -out $name.crt
    done
    request middle middle; sign middle root '-extfile authority'
    request server db.example; sign server middle; cat middle.crt >> server.crt
    request client certified; sign client root
    request forged db.example; sign forged client; cat client.crt >> forged.crt
    chmod 600 *.key; chown --reference=PG_VERSION *.key";

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn it_logs_in_and_checks_certificates_as_libpq_does() {
    for installation in postgres_installations() {
        let mut server = Cluster::create(&installation);
        let mut script = Command::new("sh");
        script
            .args(["-ec", CERTIFICATES])
            .current_dir(server.data());
        succeed(script);
        let rules =
            "local all all trust\nhostssl all certified all cert\nhostssl all ann all md5\n";
        std::fs::write(server.data().join("pg_hba.conf"), rules).unwrap();
        server.append("postgresql.conf", "ssl = on\nssl_ca_file = 'root.crt'");
        server.start();
        server.sql("create role certified login; create role ann login password 'S3CRET'");

        let ann = "user=ann password=S3CRET";
        let full = format!(
            "{ann} hostaddr=127.0.0.1 host=db.example sslmode=verify-full \
             sslrootcert=data/root.crt"
        );
        let certified = "user=certified sslcert=data/client.crt sslkey=data/client.key";
        let socket = format!("host={} sslmode=require", server.home.path().display());
        for conninfo in [
            ann,
            &format!("{ann} sslmode=allow"),
            &full,
            certified,
            &socket,
        ] {
            seen(&server, conninfo);
        }
        if installation.major() >= 14 {
            seen(&server, &format!("{ann} channel_binding=require"));
        }
        for (change, words) in [
            ("host=other.example", "not for the name"),
            ("sslrootcert=data/stranger.crt", "certificate"),
            ("sslmode=disable", "pg_hba.conf"),
            ("password=S3CRET2", "password authentication failed"),
            ("password=''", "asks for a password"),
        ] {
            let refused = glance(&server, &format!("{full} {change}"));
            assert!(!refused.stderr.contains("S3CRET"));
            refused.expect_error(1, words);
        }

        // Signed by a certificate that the root vouches for, but not as an authority.
        server.stop();
        server.append(
            "postgresql.conf",
            "ssl_cert_file = 'forged.crt'\nssl_key_file = 'forged.key'",
        );
        server.start();
        glance(&server, &full).expect_error(1, "certificate");
    }
}
