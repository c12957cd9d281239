use std::fs;
use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

fn parse_with(text: &str, variables: &[(&str, &str)]) -> Result<ConnInfo> {
    let look_up = |name: &str| {
        variables
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| value.to_string())
    };
    ConnInfo::parse_in(text, &|name| {
        look_up(name).or_else(|| (name == "HOME").then(|| "/nonexistent".into()))
    })
}

pub(super) fn parse(text: &str) -> ConnInfo {
    parse_with(text, &[]).unwrap()
}

fn places(info: &ConnInfo) -> String {
    info.targets()
        .iter()
        .map(Target::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn keywords_and_uris_say_the_same() {
    let keywords = parse(
        r"host = a,::1,/run/pg port=1,2, user='o\'neil' password=p@\ / dbname='' dbname=app
          options='-c x=1' sslmode=require connect_timeout=3",
    );
    let uri = "postgresql://o'neil:p%40%20%2F@a:1,[::1]:2,%2Frun%2Fpg/app?options=-c%20x%3D1&\
               ssl=true&connect_timeout=3";
    assert_eq!(keywords, parse(uri));
    assert_eq!(places(&keywords), "a:1 [::1]:2 /run/pg/.s.PGSQL.5432");
    assert_eq!(
        (keywords.user.as_str(), keywords.ssl_mode),
        ("o'neil", SslMode::Require)
    );
    assert_eq!(keywords.password, Some(Secret::new("p@ /")));
    assert_eq!(keywords.connect_timeout, Some(Duration::from_secs(3)));
}

#[test]
fn the_environment_fills_in_only_what_is_left_out() {
    let variables = [
        ("PGHOST", "a,b"),
        ("PGPORT", "6"),
        ("PGUSER", "ann"),
        ("PGSSLMODE", "disable"),
    ];
    let info = parse_with("sslmode='' port=7", &variables).unwrap();
    assert_eq!(
        (places(&info).as_str(), info.dbname.as_str(), info.ssl_mode),
        ("a:7 b:7", "ann", SslMode::Prefer)
    );
    assert_eq!(parse_with("app", &variables).unwrap().dbname, "app");
    assert_eq!(
        places(&parse_with("postgres://", &variables).unwrap()),
        "a:6 b:6"
    );
}

#[test]
fn hostaddr_is_where_to_connect_and_host_the_name() {
    let expected = Target::Tcp {
        host: "db".into(),
        port: 5432,
        address: Some(([192, 0, 2, 1], 5432).into()),
    };
    assert_eq!(parse("host=db hostaddr=192.0.2.1").targets(), [expected]);
}

#[test]
fn the_defaults_that_each_version_writes_are_taken() {
    for defaults in [
        "sslmode=prefer sslcompression=1 krbsrvname=postgres target_session_attrs=any",
        "sslcompression=0 gssencmode=disable gsslib=gssapi authtype='' tty=''",
        "passfile='/x' channel_binding=prefer sslmode=prefer sslnegotiation=postgres \
         sslcompression=0 sslcertmode=allow sslsni=1 ssl_min_protocol_version=TLSv1.2 \
         gssencmode=prefer krbsrvname=postgres gssdelegation=0 target_session_attrs=any \
         load_balance_hosts=disable",
        "client_encoding=LATIN1 oauth_issuer=https://login.example max_protocol_version=latest",
    ] {
        let expected = parse("user=r host=db passfile=/x");
        assert_eq!(
            parse(&format!("user=r host=db passfile=/x {defaults}")),
            expected
        );
    }
}

#[test]
fn requiressl_is_an_old_spelling_of_sslmode() {
    assert_eq!(parse("requiressl=1").ssl_mode, SslMode::Require);
    let mode = |text| parse_with(text, &[("PGREQUIRESSL", "1")]).unwrap().ssl_mode;
    assert_eq!(
        [mode(""), mode("sslmode=allow")],
        [SslMode::Require, SslMode::Allow]
    );
}

#[test]
fn a_service_comes_after_the_string_and_before_the_environment() {
    let directory = tempfile::tempdir().unwrap();
    let home = directory.path().to_str().unwrap();
    let own = "\u{feff}[a]\r\n # note\r\n host=own \r\nhost=second\r\nport=1\r\npassword=p= \
               q\r\n\r\n[spaced]\nport = \
               1\n[typo]\n\nprot=1\n[nested]\nservice=a\n[secret]\nS3CRET\n";
    fs::write(directory.path().join(".pg_service.conf"), own).unwrap();
    fs::write(
        directory.path().join("pg_service.conf"),
        "[a]\nuser=x\n[ab]\nhost=system",
    )
    .unwrap();
    let variables = [
        ("HOME", home),
        ("PGSYSCONFDIR", home),
        ("PGSERVICE", "ab"),
        ("PGHOST", "variable"),
        ("PGUSER", "ann"),
    ];
    let info = parse_with("service=a port=2", &variables).unwrap();
    assert_eq!(
        (places(&info).as_str(), info.user.as_str()),
        ("own:2", "ann")
    );
    assert_eq!(info.password, Some(Secret::new("p= q")));
    assert_eq!(places(&parse_with("", &variables).unwrap()), "system:5432");
    for (text, words) in [
        ("service=b", "is not defined in"),
        ("service=spaced", "line 9: write keyword=value"),
        (
            "service=typo",
            "line 12: the keyword \"prot\" is unknown; did you mean port?",
        ),
        ("service=nested", "cannot refer to another"),
        ("service=secret", "line 16"),
        ("servicefile=/nonexistent", "cannot read the service file"),
    ] {
        let message = parse_with(text, &variables).unwrap_err().message;
        assert!(
            message.contains(words) && !message.contains("S3CRET"),
            "{text}: {message}"
        );
    }
}

#[test]
fn faults_are_named() {
    for (text, words) in [
        ("hots=a", "did you mean host?"),
        ("sslkeylogfile=log", "does not support sslkeylogfile"),
        ("keepalives_idle=1min", "whole number of seconds"),
        ("target_session_attrs=master", "prefer-standby"),
        ("require_auth=md5,!none", "before all of them"),
        ("sslnegotiation=direct", "needs sslmode=require"),
        (
            "ssl_max_protocol_version=TLSv1.1",
            "only TLSv1.2 and TLSv1.3",
        ),
        ("gssencmode=require", "gssencmode only as disable or prefer"),
        ("host=a,b,c port=1,2", "2 ports do not match 3 hosts"),
        ("port=65536", "from 1 to 65535"),
        ("sslmode=yes", "verify-full"),
        (
            "sslrootcert=system sslmode=require",
            "needs sslmode=verify-full",
        ),
        ("user='ann", "never closed"),
        ("postgres://[::1", "IPv6"),
        ("postgres://a/%zz", "%25"),
    ] {
        let message = parse_with(text, &[]).unwrap_err().message;
        assert!(message.contains(words), "{text}: {message}");
    }
    assert!(
        parse_with("", &[("PGGSSENCMODE", "require")])
            .unwrap_err()
            .message
            .contains("unset PGGSSENCMODE")
    );
}

#[test]
fn the_password_file_gives_its_first_match_unless_others_can_read_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines = "#*:*:*:*:comment\n\\*:*:*:*:star\ndb:1:replication:ann:a\\:b\\\\:rest\r\n\\:\\:1:\
                 *:*:*:six\n/pg:1:*:*:socket\nlocalhost:1:*:*:default\ndb:*:*:ann:other";
    fs::write(&file, lines).unwrap();
    let password = |host: &str, database| {
        let info = parse(&format!(
            "{host} port=1 user=ann passfile={}",
            file.path().display()
        ));
        info.password(&info.targets()[0], database)
            .map(|secret| String::from_utf8(secret.0).unwrap())
    };
    assert_eq!(password("host=db", "replication").unwrap(), r"a:b\");
    for (host, expected) in [
        ("host=db", "other"),
        ("host=::1", "six"),
        ("host=/pg", "socket"),
        ("", "default"),
        ("password=own", "own"),
    ] {
        assert_eq!(password(host, "app").unwrap(), expected);
    }
    assert_eq!(password("host=elsewhere", "app"), None);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    assert_eq!(password("host=db", "app"), None);
}

#[test]
fn a_mistyped_string_does_not_show_its_password() {
    for text in [
        "password=one S3CRET",
        "password=one S3CRET=x",
        "pasword=S3CRET",
        "password='S3CRET",
        "host= password=S3CRET",
        "host=a,password=S3CRET",
        "host=postgres://ann:S3CRET@db",
        "postgre://ann:S3CRET@db",
        "postgre://ann:S3CRET@db?sslmode=require",
        "postgres://ann:S3CRET",
        "postgres://ann:1/S3CRET@db",
        "postgres://ann:a@S3CRET@db",
        "postgres://ann:a@S3CRET?user=b@db",
        "postgres://ann:S3CRET%@db",
        "postgres://db?password=a&S3CRET=b",
        "postgres://ann:S3CRET@db:port",
        "password=S3CRET",
    ] {
        let shown = format!("{:?}", parse_with(text, &[]));
        assert!(!shown.contains("S3CRET"), "{text}: {shown}");
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_password_survives_both_spellings(password in "[^\0]{1,20}") {
        let quoted = password.replace('\\', r"\\").replace('\'', r"\'");
        let encoded =
            percent_encoding::utf8_percent_encode(&password, percent_encoding::NON_ALPHANUMERIC);
        for text in [
            format!("password='{quoted}' host=db"),
            format!("postgres://:{encoded}@db"),
        ] {
            prop_assert_eq!(parse(&text).password, Some(Secret::new(password.as_str())));
        }
    }

    #[test]
    fn any_text_gives_a_target_or_an_error(
        text in r"(postgres://)?(host|port|[ =,:/@?&%'\\\[\]é1]){0,12}",
    ) {
        prop_assert!(parse_with(&text, &[]).ok().is_none_or(|info| !info.targets().is_empty()));
    }
}
