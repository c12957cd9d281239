//! The sender's start-up, parameters and SQL, held against a real server's.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use tokio_postgres::types::PgLsn;

use crate::support::*;

/// A client that gives each answer as lines that two servers can be compared by.
struct Client(TcpStream);

impl Client {
    /// `parameters` are `name=value`, separated by `&`.
    fn connect(port: u16, parameters: &str) -> (Self, Vec<String>) {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let pairs = parameters
            .split('&')
            .map(|pair| pair.replacen('=', "\0", 1) + "\0");
        let mut client = Self(socket);
        let greeting = client.send(
            "",
            &format!("\0\x03\0\0user\0postgres\0{}", pairs.collect::<String>()),
        );
        (client, greeting)
    }

    fn ask(&mut self, query: &str) -> Vec<String> {
        self.send("Q", query)
    }

    fn send(&mut self, tag: &str, body: &str) -> Vec<String> {
        let length = (body.len() as u32 + 5).to_be_bytes();
        self.0
            .write_all(&[tag.as_bytes(), &length, body.as_bytes(), b"\0"].concat())
            .unwrap();
        let (mut lines, mut header) = (Vec::new(), [0; 5]);
        while header[0] != b'Z' && self.0.read_exact(&mut header).is_ok() {
            let mut body =
                vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize - 4];
            self.0.read_exact(&mut body).unwrap();
            let text = String::from_utf8_lossy(&body);
            lines.push(match header[0] {
                b'R' | b'N' => continue,
                b'E' => format!("error {}", &text.split_once("\0C").unwrap().1[..5]),
                b'S' => format!("status {}", text.trim_end_matches('\0').replace('\0', "=")),
                tag => format!("{} {}", tag as char, body.escape_ascii()),
            });
        }
        // The order in which parameters are reported means nothing.
        lines.sort();
        lines
    }
}

/// Each real server, with a sender that claims the same version.
fn pairs() -> impl Iterator<Item = (Cluster, Sender)> {
    postgres_installations().into_iter().map(|installation| {
        let mut real = Cluster::create(&installation);
        real.append("postgresql.conf", "timezone = UTC\ndatestyle = 'iso, mdy'");
        real.start();
        let sender = Sender::start(&format!("--pg-version {}", installation.version));
        (real, sender)
    })
}

#[test]
#[ignore = "needs PostgreSQL"]
fn start_up_set_and_show_give_what_a_real_walsender_gives() {
    for (real, sender) in pairs() {
        compare_start_ups(&real, &sender);
        take_every_parameter(&real, &sender);
        // Older servers have fewer units, and report a change at another moment.
        if real.installation.major() >= 14 {
            compare_statements(&real, &sender);
        }
    }
}

fn compare_start_ups(real: &Cluster, sender: &Sender) {
    for parameters in [
        "replication=true",
        "replication=y&options=-cdatestyle=german",
        "replication=database&application_name=a&options=-c application_name=b --search-path=x",
        "replication=1&DateStyle=SQL&TimeZone=Europe/Berlin&extra_float_digits=3&my.own=1",
        "replication=on&options=-c statement_timeout=0 -c intervalstyle=ISO_8601 -c \
         log_disconnections=on",
        "database=postgres&options=-c default_transaction_read_only=true",
        "replication=o",
        "replication=true&options=-c work_men=1MB",
        "replication=true&options=-c work_mem=1",
        "replication=true&options=-c wal_level=logical",
        "replication=true&client_encoding=nonsense",
    ] {
        let [expected, ours] = [real.port, sender.port].map(|port| {
            let greeting = Client::connect(port, parameters).1;
            // These differ from server to server, so only their presence is compared.
            let own = [
                "K",
                "status server_version",
                "status server_encoding",
                "status client_encoding",
            ];
            let shorten = |line: String| {
                own.iter()
                    .find(|start| line.starts_with(**start))
                    .map_or(line.clone(), |start| start.to_string())
            };
            greeting.into_iter().map(shorten).collect::<Vec<_>>()
        });
        assert_eq!(
            ours, expected,
            "{parameters} on {}",
            real.installation.version
        );
    }
}

/// Whatever an ordinary role sees can be shown, and whatever it may set can be set to the real server's value.
fn take_every_parameter(real: &Cluster, sender: &Sender) {
    let listed = real.sql(
        "create role ordinary; set role ordinary; select name, context, current_setting(name) \
         from pg_settings",
    );
    let rows: Vec<Vec<_>> = listed
        .lines()
        .map(|line| line.splitn(3, '|').collect())
        .filter(|row: &Vec<_>| row.len() == 3)
        .collect();
    assert!(rows.len() > 200, "{listed}");
    let mut client = Client::connect(sender.port, "replication=database").0;
    // The table holds the parameters of these versions.
    for row in rows
        .iter()
        .filter(|_| [9, 15, 18].contains(&real.installation.major()))
    {
        let (name, value) = (row[0], row[2]);
        let answer = client.ask(&format!("SHOW {name}"));
        assert!(
            answer.contains(&"C SHOW\\x00".to_owned()),
            "{name}: {answer:?}"
        );
        if row[1] == "user" && real.installation.major() >= 15 {
            let query = format!("SELECT set_config('{name}', '{value}', false)");
            let shown = format!("{}", value.as_bytes().escape_ascii());
            let answer = client.ask(&query);
            assert!(
                answer[1].starts_with('D') && answer[1].ends_with(&shown),
                "{query}: {answer:?}"
            );
        }
    }
}

fn compare_statements(real: &Cluster, sender: &Sender) {
    let start_up = "replication=database&client_encoding=UTF8&application_name=first";
    let mut clients = [real.port, sender.port].map(|port| Client::connect(port, start_up).0);
    for statement in [
        "SET datestyle = german, ymd",
        "set DateStyle to 'sql'",
        "SET datestyle = iso, sql",
        "SHOW datestyle",
        "RESET datestyle",
        "SET application_name TO 'it''s'; SHOW \"application_name\"",
        "SET SESSION application_name = DEFAULT",
        "SET TIME ZONE 'Europe/Berlin'; show time zone",
        "SET NAMES 'sql-ascii'",
        "SET statement_timeout = 60000; SHOW statement_timeout",
        "SET wal_sender_timeout = '1.5 s'; SHOW wal_sender_timeout",
        "SET work_mem = '2048kB'; SHOW work_mem",
        "SET work_mem = '2 parsecs'",
        "SET extra_float_digits = -3; SHOW extra_float_digits",
        "SET synchronous_commit = yes; SHOW synchronous_commit",
        "SET search_path = a, \"B c\"; SHOW search_path",
        "SET my.own = 1; SHOW my.own",
        "SHOW my.other",
        "SET wal_segment_size = 1",
        "SET log_disconnections = on",
        "SELECT pg_catalog.set_config('search_path', '', false);",
        "RESET ALL",
        "BEGIN; SET application_name = second",
        "SHOW nothing",
        "SELECT 1",
        "COMMIT",
        "-- ping",
        "SHOW wal_segment_size",
        "SHOW data_directory_mode",
        "SHOW wal_level;",
        "SHOW segment_size;",
        "SHOW block_size;",
        "SHOW transaction_read_only",
        "SELECT 1",
        "SELECT * FROM pg_is_in_recovery();",
        "SELECT 'unterminated",
    ] {
        let [expected, ours] = clients.each_mut().map(|client| client.ask(statement));
        assert_eq!(
            ours, expected,
            "{statement} on {}",
            real.installation.version
        );
    }
    let [expected, ours] = [real.port, sender.port].map(|port| {
        Client::connect(port, "replication=true")
            .0
            .ask("SET datestyle = iso")
    });
    assert_eq!(ours, expected);
}

#[test]
fn each_connection_has_its_own_process_id() {
    let sender = Sender::start("");
    let process_id = |_| {
        let greeting = Client::connect(sender.port, "replication=true").1;
        greeting[0].strip_prefix("K ").unwrap()[..16].to_owned()
    };
    assert_eq!((0..3).map(process_id).collect::<BTreeSet<_>>().len(), 3);
}

/// wal-g's driver prepares each query and reads the results in binary, as this one does.
#[tokio::test]
async fn the_queries_of_wal_g_and_pgmoneta_are_answered() {
    let sender = Sender::start("--pg-version 17");
    let mut replication = Client::connect(sender.port, "replication=1").0;
    replication.ask("CREATE_REPLICATION_SLOT kept PHYSICAL (RESERVE_WAL true);");
    let (client, connection) = tokio_postgres::connect(&sender.conninfo(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);

    let row = client
        .query_one("select (current_setting('server_version_num'))::int", &[])
        .await
        .unwrap();
    assert_eq!(row.get::<_, i32>(0), 170_000);
    let row = client
        .query_one("select system_identifier from pg_control_system();", &[])
        .await
        .unwrap();
    assert!(replication.ask("IDENTIFY_SYSTEM")[1].contains(&row.get::<_, i64>(0).to_string()));
    let row = client
        .query_one(
            "select setting from pg_settings where name = $1",
            &[&"wal_segment_size"],
        )
        .await
        .unwrap();
    assert_eq!(row.get::<_, &str>(0), "16777216");
    let slot = "select active, restart_lsn from pg_replication_slots where slot_name = $1";
    let row = client.query_one(slot, &[&"kept"]).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), (false, PgLsn::from(0x100_0000)));
    assert!(client.query(slot, &[&"other"]).await.unwrap().is_empty());

    let refusal = client
        .query("select * from pg_class", &[])
        .await
        .unwrap_err();
    assert!(
        refusal
            .as_db_error()
            .unwrap()
            .message()
            .contains("walsim has no database")
    );

    let version = "SELECT split_part(split_part(version(), ' ', 2), '.', 1) AS major, \
                   split_part(split_part(version(), ' ', 2), '.', 2) AS minor;";
    let row = client.query_one(version, &[]).await.unwrap();
    assert_eq!((row.get("major"), row.get("minor")), ("17", "0"));
    let slot = "SELECT slot_name, slot_type FROM pg_replication_slots WHERE slot_name = 'kept';";
    let row = client.query_one(slot, &[]).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), ("kept", "physical"));
    for name in ["data_checksums", "summarize_wal"] {
        let row = client
            .query_one(&format!("SHOW {name};"), &[])
            .await
            .unwrap();
        assert_eq!(row.get::<_, &str>(name), "off");
    }
}
