//! How the command behaves in a shell: limits, pipes, colour, help and the manual.

use crate::link::shell;
use crate::support::*;

#[test]
fn each_limit_is_refused_within_little_memory_and_time() {
    let seeds: Vec<_> = (1..=400).map(|number| format!("{number}ms")).collect();
    for (arguments, words) in [
        ("sweep /dev/zero".to_owned(), "limit of 1MiB"),
        ("report /dev/zero".to_owned(), "/dev/zero"),
        (
            "run --link model --wal-rate trace:/dev/zero".to_owned(),
            "/dev/zero",
        ),
        (
            "sweep --link model --repeat 4000000000 --loss 1% --rtt 1ms,2ms".to_owned(),
            "100,000",
        ),
        (
            format!(
                "sweep --link model --rtt {0} --fsync {0} --read-latency {0}",
                seeds.join(",")
            ),
            "100,000",
        ),
        ("run --link model --rtt 10001ms".to_owned(), "10s"),
        (
            "run --link model --rtt 5s --bandwidth 100Gbit".to_owned(),
            "2GiB",
        ),
    ] {
        finish(shell(&format!(
            "ulimit -v 1000000; ulimit -t 5; exec '{WALSIM}' {arguments}"
        )))
        .expect_error(2, words);
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    for arguments in [
        "sweep --link model --format json",
        "sweep --help",
        "man sweep",
        "completions bash",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = walsim(arguments);
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(0), "{arguments}");
    }
}

#[test]
fn it_writes_nothing_unasked_and_no_colour_without_a_terminal() {
    // Not even root can write in /proc.
    let mut command = walsim("-v sweep --link unix --volume 1MiB --max-wal-send 128KiB,1MiB");
    command
        .current_dir("/proc")
        .env("HOME", "/proc")
        .env("TMPDIR", "/proc");
    let finished = succeed(command);
    assert!(
        finished.stdout.contains("baseline")
            && !(finished.stdout + &finished.stderr).contains('\x1b')
    );
    finish(walsim("sweep --link model --output /proc/results.jsonl"))
        .expect_error(2, "/proc/results.jsonl");
}

#[test]
#[ignore = "needs script"]
fn no_color_turns_colour_off_on_a_terminal() {
    let is_coloured = |variables: &str| {
        let commands =
            format!("'{WALSIM}' -v run --link unix --volume 128KiB; '{WALSIM}' run --rtt 80");
        let line =
            format!("env -u NO_COLOR TERM=xterm {variables} script -qc \"{commands}\" /dev/null");
        finish(shell(&line)).stdout.contains("\x1b[")
    };
    assert_eq!([is_coloured(""), is_coloured("NO_COLOR=1")], [true, false]);
}

#[test]
fn help_has_examples_and_only_the_settings_that_apply() {
    for (command, has, lacks) in [
        ("run", "--rtt", "--repeat"),
        ("sweep", "--repeat", "--max-connections"),
        ("sender", "--max-wal-send", "--rtt"),
        ("receiver", "--fsync", "--records"),
        ("link", "--loss", "--fsync"),
        ("wal generate", "--records", "--rtt"),
    ] {
        let help = succeed(walsim(&format!("{command} --help"))).stdout;
        assert!(help.contains(has) && !help.contains(lacks), "{help}");
        assert!(
            help.contains("Example") && help.contains("[default: "),
            "{help}"
        );
    }
}

#[test]
fn completions_and_manual_pages_come_from_the_binary() {
    for name in ["bash", "zsh", "fish"] {
        assert!(
            succeed(walsim(&format!("completions {name}")))
                .stdout
                .contains("max-wal-send"),
            "{name}"
        );
    }
    assert!(succeed(walsim("man")).stdout.contains(".TH walsim 1"));
    assert!(
        succeed(walsim("man wal generate"))
            .stdout
            .contains(r"\-\-wal\-segment\-size")
    );
    finish(walsim("man nothing")).expect_error(2, "nothing");
}

#[test]
fn every_path_of_a_list_may_start_with_a_tilde() {
    let mut command = walsim("sweep --link unix --postgres '/,~/new/bin' --print");
    command.env("HOME", "/home/me");
    finish(command).expect_error(2, "/home/me/new/bin: No such file");
}
