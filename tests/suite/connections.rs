//! Connection strings, as `walsim receiver` and `walsim observe` obey them, beside libpq.

use std::process::Command;

use crate::support::*;

/// Both commands, with no variables or files of the user's.
fn commands(conninfo: &str) -> [Command; 2] {
    [
        "receiver --start-lsn 0/1000000 --end-lsn 0/1002000",
        "observe --interval 100ms --duration 100ms",
    ]
    .map(|arguments| {
        let mut command = walsim(arguments);
        command
            .arg(conninfo)
            .env_clear()
            .env("HOME", "/nonexistent");
        command
    })
}

/// Expects libpq and both commands to connect, or all to fail, ours with these words.
#[track_caller]
fn as_libpq(server: &Cluster, keywords: &str, outcome: Result<(), &str>) {
    let conninfo = format!("{} dbname=postgres {keywords}", server.conninfo());
    let mut psql = server.installation.tool("psql", "-Xw -c 'select 1'");
    psql.arg(&conninfo).env_clear().current_dir(server.data());
    let libpq = finish(psql);
    assert_eq!(
        libpq.status == Some(0),
        outcome.is_ok(),
        "{keywords}: {}",
        libpq.stderr
    );
    ours(server, keywords, outcome);
}

#[track_caller]
fn ours(server: &Cluster, keywords: &str, outcome: Result<(), &str>) -> Vec<String> {
    let conninfo = format!("{} dbname=postgres {keywords}", server.conninfo());
    let mut logs = Vec::new();
    for mut command in commands(&conninfo) {
        command.current_dir(server.data());
        let Finished { status, stderr, .. } = finish(command);
        assert_eq!(
            status,
            Some(outcome.map_or(1, |()| 0)),
            "{keywords}: {stderr}"
        );
        assert!(
            stderr.contains(outcome.err().unwrap_or_default()),
            "{keywords}: {stderr}"
        );
        logs.push(stderr);
    }
    logs
}

#[test]
#[cfg(target_os = "linux")]
fn keepalives_are_set_on_the_socket() {
    for (keywords, idle_seconds) in [
        ("keepalives_idle=777", Some(600..=777)),
        ("keepalives=0", None),
    ] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        for command in commands(&format!("host=127.0.0.1 port={port} {keywords}")) {
            let _client = Background::start(command);
            let mut accepted = None;
            wait_until("it connects", || {
                accepted = listener.accept().ok();
                accepted.is_some()
            });
            let from = accepted.as_ref().unwrap().1.port();
            let ends = format!("0100007F:{from:04X} 0100007F:{port:04X} ");
            // The kernel's timer 2 is the keepalive, and counts hundredths of a second.
            wait_until("the timer is as asked", || {
                let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
                let Some((_, row)) = table.split_once(&ends) else {
                    return false;
                };
                let (timer, left) = row.split(' ').nth(2).unwrap().split_once(':').unwrap();
                let seconds = u64::from_str_radix(left, 16).unwrap() / 100;
                match &idle_seconds {
                    Some(range) => timer == "02" && range.contains(&seconds),
                    None => timer == "00",
                }
            });
        }
        for command in commands(&format!("host=127.0.0.1 port={port} keepalives_count=1000")) {
            finish(command).expect_error(2, "refuses this value of keepalives_count");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn target_session_attrs_chooses_the_server_that_libpq_chooses() {
    let libpq = newest_installation();
    for installation in postgres_installations() {
        let mut primary = Cluster::create(&installation);
        // Only the chosen server gets a session that runs a command.
        primary.append(
            "postgresql.conf",
            "log_line_prefix = '%a: '\nlog_statement = all\nlog_replication_commands = on",
        );
        primary.start();
        let mut standby = primary.base_backup();
        standby.follow(&primary.conninfo());
        standby.start();
        let chosen_for = |name: &str| {
            let has_run = |server: &&Cluster| {
                server.log().lines().any(|line| {
                    line.starts_with(&format!("{name}: "))
                        && ["IDENTIFY_SYSTEM", "server_version_num"]
                            .iter()
                            .any(|word| line.contains(word))
                })
            };
            [&primary, &standby]
                .into_iter()
                .find(has_run)
                .map(|server| server.port)
        };
        let (p, s) = (primary.port, standby.port);
        for (attrs, ports, expected) in [
            ("any", [s, p], Some(s)),
            ("read-write", [s, p], Some(p)),
            ("read-write", [s, s], None),
            ("read-only", [p, s], Some(s)),
            ("primary", [s, p], Some(p)),
            ("standby", [p, s], Some(s)),
            ("standby", [p, p], None),
            ("prefer-standby", [p, s], Some(s)),
            ("prefer-standby", [p, p], Some(p)),
        ] {
            let [first, second] = ports;
            let label = format!("{attrs}-{first}-{second}");
            let conninfo = |name: &str| {
                format!(
                    "host=127.0.0.1,127.0.0.1 port={first},{second} user=postgres dbname=postgres \
                     target_session_attrs={attrs} application_name={name}-{label}"
                )
            };
            let [receiver, _] = commands(&conninfo("receiver"));
            let [_, observe] = commands(&conninfo("observe"));
            let physical = format!(
                "-Xw -c IDENTIFY_SYSTEM '{} replication=true'",
                conninfo("physical")
            );
            let sql = format!("-Xw -c 'show server_version_num' '{}'", conninfo("sql"));
            for (name, command, oracle_name, oracle) in [
                ("receiver", receiver, "physical", physical),
                ("observe", observe, "sql", sql),
            ] {
                finish(libpq.tool("psql", &oracle));
                let theirs = chosen_for(&format!("{oracle_name}-{label}"));
                let stderr = finish(command).stderr;
                assert_eq!(
                    chosen_for(&format!("{name}-{label}")),
                    theirs,
                    "{name} {label}: {stderr}"
                );
                assert!(
                    theirs.is_some() || stderr.contains("target_session_attrs"),
                    "{stderr}"
                );
                if name == "observe" || installation.major() >= 14 {
                    assert_eq!(theirs, expected, "{name} {label}");
                }
            }
        }
    }
}

const CERTIFICATES: &str = r"
    own() { name=$1; shift; openssl req -x509 -nodes -subj /CN=$name -addext subjectAltName=IP:127.0.0.1 -keyout $name.key -out $name.crt -newkey $@; }
    signed() {
        name=$1; issuer=$2; shift 2
        openssl req -new -key leaf.key -subj /CN=$name | openssl x509 -req -CA $issuer.crt -CAkey $issuer.key -CAcreateserial -extfile names -out $name.crt $@
        cp leaf.key $name.key
    }
    echo subjectAltName=IP:127.0.0.1 > names
    openssl ecparam -name prime256v1 -genkey -out leaf.key
    own rsa rsa:2048
    own pss rsa-pss -pkeyopt rsa_keygen_bits:2048
    own pss384 rsa-pss -pkeyopt rsa_keygen_bits:2048 -pkeyopt rsa_pss_keygen_md:sha384 -pkeyopt rsa_pss_keygen_mgf1_md:sha384 -pkeyopt rsa_pss_keygen_saltlen:48 -sha384
    own p384 ec -pkeyopt ec_paramgen_curve:P-384
    own p521 ec -pkeyopt ec_paramgen_curve:P-521
    own ed448 ed448
    signed by-rsa rsa -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest
    signed by-pss pss -sigopt rsa_pss_saltlen:digest
    signed long-salt pss -sigopt rsa_pss_saltlen:max
    signed by-p521 p521
    printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=2\n' > ca.conf; : > index
    list() { issuer=$1; shift; openssl ca -config ca.conf -cert $issuer.crt -keyfile $issuer.key $@; }
    list rsa -gencrl -out empty.crl; list p384 -gencrl -out other.crl
    list rsa -revoke by-rsa.crt; mkdir lists; list rsa -gencrl -out lists/revoked.crl; openssl rehash lists
    chmod 600 *.key; chown --reference=PG_VERSION *.key";

/// The newest server, with those certificates and the user `ann`, whose password is `a`.
fn tls_server() -> Cluster {
    let mut server = Cluster::create(&newest_installation());
    let mut script = Command::new("sh");
    script
        .args(["-ec", CERTIFICATES])
        .current_dir(server.data());
    succeed(script);
    let rules = "local all all trust\nlocal replication all trust\nhost all,replication ann all \
                 scram-sha-256\nhost all,replication all all trust\n";
    std::fs::write(server.data().join("pg_hba.conf"), rules).unwrap();
    server.start();
    server.sql("create role ann superuser login password 'a'");
    server
}

fn serve(server: &mut Cluster, name: &str, settings: &str) {
    server.stop();
    let files = format!("ssl = on\nssl_cert_file = '{name}.crt'\nssl_key_file = '{name}.key'");
    server.append("postgresql.conf", &format!("{files}\n{settings}"));
    server.start();
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn a_certificate_works_or_its_kind_is_named() {
    let mut server = tls_server();
    for (name, root, outcome) in [
        ("pss", "pss", Ok(())),
        ("pss384", "pss384", Ok(())),
        ("p384", "p384", Ok(())),
        ("by-rsa", "rsa", Ok(())),
        ("by-pss", "pss", Ok(())),
        ("long-salt", "pss", Err("a salt of 222 bytes")),
        (
            "by-p521",
            "p521",
            Err("authority \"CN=p521\" is ECDSA on P-521"),
        ),
        ("ed448", "ed448", Err("the key of the server is ed448")),
        (
            "p521",
            "p521",
            Err("the key of the server is ECDSA on P-521"),
        ),
    ] {
        serve(&mut server, name, "");
        let keywords = format!(
            "user=ann password=a channel_binding=require sslmode=verify-full \
             sslrootcert={root}.crt"
        );
        ours(&server, &keywords, outcome);
    }
    for log in ours(&server, "", Ok(())) {
        assert!(
            log.contains("NOT ENCRYPTED") && log.contains("ECDSA on P-521"),
            "{log}"
        );
    }
    serve(&mut server, "pss", "");
    ours(
        &server,
        "sslmode=require ssl_max_protocol_version=TLSv1.2",
        Err("needs TLS 1.3"),
    );
    assert!(!ours(&server, "", Ok(())).concat().contains("NOT ENCRYPTED"));
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn the_keywords_that_restrict_a_connection_do_as_in_libpq() {
    let mut server = tls_server();
    serve(
        &mut server,
        "by-rsa",
        "ssl_max_protocol_version = 'TLSv1.2'",
    );
    let verified = "sslmode=verify-full sslrootcert=rsa.crt";
    for (keywords, outcome) in [
        ("sslcrl=empty.crl", Ok(())),
        ("sslcrl=other.crl", Err("no revocation list of \"CN=rsa\"")),
        ("sslcrl=lists/revoked.crl", Err("is revoked")),
        ("sslcrldir=lists", Err("is revoked")),
        (
            "ssl_min_protocol_version=TLSv1.3",
            Err("none of the TLS versions"),
        ),
        ("ssl_max_protocol_version=TLSv1.2 sslsni=0", Ok(())),
    ] {
        as_libpq(&server, &format!("{verified} {keywords}"), outcome);
    }
    // libpq would connect, and check no list.
    let unchecked = format!("{} sslrootcert=/none sslcrl=/any.crl", server.conninfo());
    finish(walsim(&format!("receiver '{unchecked}'"))).expect_error(2, "give sslrootcert");
    let socket = format!("host={}", server.home.path().display());
    let owner = std::os::unix::fs::MetadataExt::uid(&server.data().metadata().unwrap());
    let owner = nix::unistd::User::from_uid(owner.into())
        .unwrap()
        .unwrap()
        .name;
    as_libpq(&server, &format!("{socket} requirepeer={owner}"), Ok(()));
    as_libpq(
        &server,
        &format!("{socket} requirepeer=other"),
        Err("requirepeer"),
    );
    if server.installation.major() < 17 {
        return;
    }
    let certified = "sslmode=require sslcert=p384.crt sslkey=p384.key";
    for (keywords, outcome) in [
        ("sslmode=require sslnegotiation=direct", Ok(())),
        ("user=ann password=a require_auth=md5,scram-sha-256", Ok(())),
        (
            "user=ann password=a require_auth=!scram-sha-256",
            Err("is scram-sha-256"),
        ),
        ("require_auth=scram-sha-256", Err("is none")),
        ("require_auth=!password", Ok(())),
        (
            &format!("{certified} sslcertmode=require"),
            Err("without a client certificate"),
        ),
    ] {
        as_libpq(&server, keywords, outcome);
    }
    serve(&mut server, "by-rsa", "ssl_ca_file = 'rsa.crt'");
    as_libpq(&server, &format!("{certified} sslcertmode=disable"), Ok(()));
    as_libpq(&server, certified, Err("TLS failed"));
    as_libpq(
        &server,
        "sslcert=by-rsa.crt sslkey=by-rsa.key sslcertmode=require",
        Ok(()),
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_primary_conninfo_that_pg_basebackup_writes_can_be_pasted() {
    for installation in postgres_installations() {
        let mut primary = Cluster::create(&installation);
        primary.start();
        let copy = Cluster::empty(&installation);
        let services = copy.home.path().join("services");
        let group = primary.conninfo().replace(' ', "\n");
        std::fs::write(
            &services,
            format!("[main]\n{group}\nkeepalives=1\nkeepalives_idle=30\n"),
        )
        .unwrap();
        let arguments = format!("-R -c fast -d service=main -D {}", copy.data().display());
        let mut backup = installation.tool("pg_basebackup", &arguments);
        backup.env("PGSERVICEFILE", &services);
        succeed(backup);
        let file = if installation.major() < 12 {
            "recovery.conf"
        } else {
            "postgresql.auto.conf"
        };
        let text = std::fs::read_to_string(copy.data().join(file)).unwrap();
        let line = text
            .lines()
            .find_map(|line| line.strip_prefix("primary_conninfo = '"));
        let pasted = line.unwrap().strip_suffix('\'').unwrap().replace("''", "'");
        assert!(pasted.contains("keepalives_idle=30"), "{pasted}");
        for conninfo in [&pasted, "service=main"] {
            for mut command in commands(conninfo) {
                command.env("PGSERVICEFILE", &services);
                succeed(command);
            }
        }
    }
}
