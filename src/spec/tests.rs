use super::*;

fn values(name: &str, text: &str) -> Result<Vec<String>, BadValue> {
    let mut choices = Choices::default();
    choices.add(Declaration::find(name)?, text)?;
    Ok(choices
        .iter()
        .flat_map(|(_, values)| values.to_vec())
        .collect())
}

fn resolve(toml: &str) -> crate::values::failure::Result<Settings> {
    Settings::resolve(
        &SettingsFile::parse(toml, Scope::Run)?.choices.single()?,
        Scope::Run,
    )
}

#[test]
fn every_default_is_declared_in_its_own_spelling() {
    for setting in DECLARATIONS {
        assert_eq!(
            Settings::default().get(setting.setting),
            setting.default,
            "{}",
            setting.name
        );
    }
}

#[test]
fn lists_and_ranges_expand_in_order() {
    assert_eq!(
        values("rtt", "0, 80 ms,0.5ms").unwrap(),
        ["0ms", "80ms", "0.5ms"]
    );
    assert_eq!(values("rtt", "0,80ms").unwrap(), ["0ms", "80ms"]);
    assert_eq!(values("loss", "0,0.01%").unwrap(), ["0%", "0.01%"]);
    assert_eq!(
        values("max-wal-send", "128..768kB,16MB").unwrap(),
        ["128KiB", "256KiB", "512KiB", "768KiB", "16MiB"]
    );
    assert_eq!(
        values("max_wal_send", "128,256").unwrap(),
        ["128KiB", "256KiB"]
    );
    assert_eq!(
        values("postgres_conf", "a='x,y';b=1,b=2").unwrap(),
        ["a='x,y';b=1", "b=2"]
    );
    assert_eq!(values("postgres_conf", "A= \x0b'\t\t1").unwrap(), ["a=1"]);
}

#[test]
fn a_decimal_comma_is_not_taken_for_a_list() {
    for (name, text) in [
        ("loss", "0,1%"),
        ("loss", "0,01 %"),
        ("rtt", "0,5ms"),
        ("max_wal_send", "128,5MiB"),
    ] {
        assert!(
            values(name, text).unwrap_err().0.contains("decimal comma"),
            "{text}"
        );
    }
}

#[test]
fn a_chunk_size_is_rounded_down_with_a_notice() {
    let file = SettingsFile::parse("max_wal_send = 130kB", Scope::Run).unwrap();
    assert_eq!(file.choices.single().unwrap()["max_wal_send"], "128KiB");
    assert_eq!(file.choices.notices.len(), 1);
    assert!(
        values("max_wal_send", "64kB")
            .unwrap_err()
            .0
            .contains("128KiB to 16MiB")
    );
}

#[test]
fn files_are_read_as_people_save_them() {
    let text =
        "\u{feff}# a study\r\nRTT = ['20ms', 0]\r\nMax-Wal-Send = 16MB # large\r\noffload = false";
    let file = SettingsFile::parse(text, Scope::Sweep).unwrap();
    let read: Vec<_> = file
        .choices
        .iter()
        .map(|(setting, values)| (setting.name, values.join(" ")))
        .collect();
    assert_eq!(
        read,
        [
            ("rtt", "20ms 0ms".into()),
            ("max_wal_send", "16MiB".into()),
            ("offload", "off".into())
        ]
    );
}

#[test]
fn an_unknown_key_gets_its_line_and_the_nearest_name() {
    let failure = SettingsFile::parse("rtt = '1ms'\n\nmax_wal_sned = 1", Scope::Sweep).unwrap_err();
    assert_eq!(
        failure.message,
        "line 3: \"max_wal_sned\" is not a setting; the nearest is max_wal_send"
    );
}

#[test]
fn another_tools_name_for_a_setting_leads_to_ours() {
    let failure = SettingsFile::parse("latency = 80ms", Scope::Sweep).unwrap_err();
    assert!(failure.message.ends_with("the nearest is rtt"));
}

#[test]
fn what_cannot_be_obeyed_is_refused() {
    for (toml, name) in [
        ("link = unix\nrtt = 80ms", "rtt"),
        ("link = unix\nnodelay = off", "nodelay"),
        ("link = unix\nsynchronous_commit = on", "synchronous_commit"),
        ("link = unix\nfsync = real\ndisk_rate = 1Gbit", "disk_rate"),
        ("link = unix\nduration = 1s\nvolume = 1MiB", "volume"),
    ] {
        let failure = resolve(toml).unwrap_err();
        assert!(
            failure.exit_status() == 2 && failure.message.contains(name),
            "{toml}: {failure}"
        );
    }
}

#[test]
fn what_a_real_server_cannot_obey_is_refused_by_name() {
    for (change, words) in [
        ("apply_rate = 5MiB/s", "apply_rate = 5MiB/s cannot"),
        ("clients = 501", "clients = 501 cannot"),
        ("clients = 1\ncommit_size = 64", "at least 96B"),
        ("wal_receiver_status_interval = 500ms", "whole seconds"),
        ("postgres_conf = FSYNC=off", "may not set fsync"),
        (
            "postgres_conf = listen_addresses=*",
            "may not set listen_addresses",
        ),
    ] {
        let failure = resolve(&format!("link = unix\npostgres = /\n{change}")).unwrap_err();
        assert!(failure.message.contains(words), "{change}: {failure}");
    }
}

#[test]
fn a_changed_run_drops_what_no_longer_applies_and_obeys_the_rules() {
    let spec = RunSpec::of_words("clients=4 commit_size=1KiB synchronous_commit=on");
    let texts = spec
        .with(&[(Setting::Clients, "0".into())])
        .unwrap()
        .texts();
    assert_eq!(
        (&*texts["commit_size"], &*texts["synchronous_commit"]),
        ("512B", "local")
    );
    assert!(spec.with(&[(Setting::Tls, "on".into())]).is_err());
}

#[test]
fn resolved_settings_can_be_given_again() {
    let settings = resolve("link = unix\nvolume = 1GiB").unwrap();
    assert_eq!(
        (
            settings.get(Setting::Rtt).as_str(),
            settings.duration.given().flatten()
        ),
        ("0ms", None)
    );
    assert_eq!(
        Settings::resolve(&settings.texts(), Scope::Run).unwrap(),
        settings
    );
}
