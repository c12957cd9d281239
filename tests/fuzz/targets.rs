//! What `tests/fuzz/run` feeds: each of walsim's own parsers, and the code that acts on what they accept.
//! A target panics if that code does, or if it breaks the property that the target states.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::sync::LazyLock;

use tokio::io::Interest;

use crate::backends::transport::client::{Client, Dial, Request, Storage};
use crate::backends::transport::server::{ConnectionHandle, InjectedFault};
use crate::backends::transport::{Socket, Source};
use crate::lab::run::{self, open_source, server_for};
use crate::protocol::conninfo::{ConnInfo, SocketOptions, Target};
use crate::protocol::wire::rows::CopyFormat;
use crate::protocol::wire::startup::settings_in_options;
use crate::protocol::wire::{Command, Outbox, slot_name};
use crate::protocol::{guc, sql};
use crate::replication::receiver::{self, Receiver};
use crate::replication::streaming::{Break, Latch, Shared, VirtualClock};
use crate::spec::{Choices, DECLARATIONS, RunSpec, Scope, Settings, SettingsFile};
use crate::values::failure::Failure;
use crate::values::units::{OrAuto, Size, Spelling};
use crate::wal::lsn::{Lsn, SegmentSize, Timeline};
use crate::wal::verifier::Verifier;
use crate::wal::{
    Expected, History, Identity, Mix, PAGE, PgVersion, SYNTHETIC_START, Synthetic, locate_record,
};

type Fuzzed = fn(&[u8]);

const TARGETS: [(&str, Fuzzed); 5] = [
    ("wal", wal),
    ("protocol", protocol),
    ("commands", commands),
    ("conninfo", conninfo),
    ("values", values),
];

/// Changes bytes of three sound pages. The verdict must not depend on how they are cut into pieces.
fn wal(input: &[u8]) {
    static WALS: LazyLock<[Synthetic; 3]> = LazyLock::new(|| {
        let identity = Identity {
            segment_size: segment_size(),
            ..Identity::synthetic(PgVersion::LATEST, 1)
        };
        [Mix::Boundary, Mix::Oltp, Mix::Fixed(40)].map(|mix| Synthetic::new(identity, mix, 1))
    });
    fn segment_size() -> SegmentSize {
        SegmentSize::new(Size::mib(1)).unwrap()
    }
    let _ = History::parse(Timeline(9), input);
    let Some((&[mix, high, low, piece], edits)) = input.split_first_chunk() else {
        return;
    };
    let start = SYNTHETIC_START + Size(u64::from(u16::from_be_bytes([high, low])) * PAGE as u64);
    let mut pages = vec![0; 3 * PAGE];
    WALS[usize::from(mix) % 3].clone().fill(start, &mut pages);
    for &[high, low, count, value] in edits.as_chunks().0 {
        let rest = &mut pages[usize::from(u16::from_be_bytes([high, low])) % (3 * PAGE)..];
        rest.iter_mut()
            .take(1 << (count % 15))
            .for_each(|byte| *byte = value);
    }
    let expected = Expected {
        segment_size: (mix > 127).then(segment_size),
        ..Expected::default()
    };
    let verdict = |piece: usize| {
        let mut verifier = Verifier::new(start, expected);
        let fed = pages.chunks(piece).try_for_each(|part| verifier.feed(part));
        fed.map(|()| (verifier.records(), verifier.cut_point()))
            .map_err(|fault| fault.at)
    };
    assert_eq!(verdict(pages.len()), verdict(usize::from(piece) + 13));
    let read = |page: Lsn, out: &mut [u8; PAGE]| {
        let found = pages.as_chunks().0.get((page - start).as_usize() / PAGE);
        found
            .map(|bytes| *out = *bytes)
            .ok_or(Failure::failed("no such page"))
    };
    let at = start + Size(u64::from(piece) * 64);
    if let Ok(record) = locate_record(at, start, segment_size(), read) {
        assert!(record.start <= at && at < record.end);
    }
}

/// A peer that says its lines a few bytes at a time, and then hangs up.
struct Script<'a> {
    lines: &'a [u8],
    pauses: bool,
    heard: &'a RefCell<Vec<u8>>,
}

impl Socket for Script<'_> {
    fn recv(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pauses = !self.pauses;
        if self.pauses {
            return Err(ErrorKind::WouldBlock.into());
        }
        let count = buffer.len().min(97);
        io::Read::read(&mut self.lines, &mut buffer[..count])
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut heard = self.heard.borrow_mut();
        heard.extend(bytes);
        if heard.len() > 40_000 {
            Err(ErrorKind::BrokenPipe.into())
        } else {
            Ok(bytes.len())
        }
    }

    async fn ready(&mut self, _: Interest) {}

    fn finish(&mut self) {}
}

impl<'a> Dial for Option<Script<'a>> {
    type Socket = Script<'a>;

    async fn dial(&mut self, _: &Target, _: &SocketOptions) -> Result<Script<'a>, Break> {
        self.take().ok_or(Break::Lost("it has hung up".to_owned()))
    }
}

fn client_lines(parameters: &str, queries: &[&str]) -> Vec<u8> {
    let mut lines = Outbox::default();
    lines.message(0, &[b"\0\x03\0\0user\0u\0", parameters.as_bytes(), b"\0"]);
    queries
        .iter()
        .for_each(|query| lines.message(b'Q', &[query.as_bytes(), b"\0"]));
    lines.pending()[1..].to_vec()
}

/// What a sender answers.
fn serve(rows: &str, lines: &[u8]) -> Vec<u8> {
    static SOURCE: LazyLock<(Settings, Source)> = LazyLock::new(|| {
        let settings = Settings {
            volume: Some(Size::kib(8)),
            ..Settings::default()
        };
        (settings.clone(), open_source(&settings.source()).unwrap())
    });
    let settings = Settings {
        rows: Spelling::parse(rows).unwrap(),
        ..SOURCE.0.clone()
    };
    let (server, clock, heard) = (
        server_for(&settings.server(), SOURCE.1.clone()),
        VirtualClock::default(),
        RefCell::default(),
    );
    clock
        .run(server.serve(
            Script {
                lines,
                pauses: true,
                heard: &heard,
            },
            &ConnectionHandle::default(),
            &clock,
        ))
        .unwrap()
        .ok();
    heard.into_inner()
}

/// Begins as a sound peer would, and goes on with the input. Whatever that holds, the session must end.
fn protocol(input: &[u8]) {
    static SOUND: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
        let commands = [
            "IDENTIFY_SYSTEM",
            "SHOW wal_segment_size",
            "START_REPLICATION 0/1000000 COMPRESSION lz4",
        ];
        let standby = client_lines("replication\0on\0options\0-c boundary=page\0", &commands);
        let primary = serve(
            "none",
            &[
                &standby[..],
                &[b"d\0\0\0\x05h"; 99].map(|line| &line[..]).concat(),
            ]
            .concat(),
        );
        [standby, client_lines("", &["COPY rows TO STDOUT"]), primary]
    });
    let Some((&[role, high, low], rest)) = input.split_first_chunk() else {
        return;
    };
    let role = usize::from(role) % 3;
    let sound = &SOUND[role];
    let lines = [
        &sound[..usize::from(u16::from_be_bytes([high, low])).min(sound.len())],
        rest,
    ]
    .concat();
    if role < 2 {
        serve(["none", "1000"][role], &lines);
        return;
    }
    let conninfo = ConnInfo::direct(Target::Unix("script".into()));
    let request = Request {
        conninfo,
        slot: None,
        start: None,
        storage: Storage::default(),
        compression: OrAuto::Auto,
    };
    let (clock, heard) = (VirtualClock::default(), RefCell::default());
    let mut client = Client::new(
        request,
        Some(Script {
            lines: &lines,
            pauses: true,
            heard: &heard,
        }),
    );
    let config = receiver::Config {
        retry_interval: None,
        ..Settings::default().receiver(Lsn::MAX)
    };
    let receiver = Receiver {
        cascade: None,
        recovery: None,
        stalls: Default::default(),
        config,
        latch: Latch::default(),
        stats: Shared::default(),
        journal: Default::default(),
    };
    clock
        .run(receiver.follow(&mut client, &clock))
        .unwrap()
        .ok();
}

/// A slot's name goes into other messages unquoted, so none may be accepted that needs quotes.
fn commands(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let _ = (CopyFormat::of_statement(&text), settings_in_options(&text));
    let _ = sql::parse(&text);
    for name in [
        "application_name",
        "client_encoding",
        "DateStyle",
        "work_mem",
    ] {
        // A setting that was accepted stays the same when it is shown and set again.
        let definition = guc::find(name).unwrap();
        if let Ok(setting) = definition.parse(&text, definition.default) {
            let again = definition.parse(&definition.show(&setting), definition.default);
            assert!(again.is_ok_and(|again| again == setting || name == "application_name"));
        }
    }
    let name = match Command::parse(&text) {
        Ok(
            Command::CreateSlot { name, .. } | Command::ReadSlot(name) | Command::DropSlot(name),
        ) => Some(name),
        Ok(Command::StartReplication(start)) => start.slot,
        _ => None,
    };
    assert!(name.is_none_or(|name| slot_name(&name).is_ok()));
}

/// A string that is accepted names a server, and its password is never shown.
fn conninfo(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    assert!(
        ConnInfo::parse(&text)
            .ok()
            .is_none_or(|info| !info.targets().is_empty())
    );
    let secret = format!("s{:x}", input.len() * 0x9E37_79B9 + 0xFF_FFFF_FFFF);
    assert!(
        !format!(
            "{:?}",
            ConnInfo::parse(&format!("password={secret} {text}"))
        )
        .contains(&secret)
    );
}

/// A value is spelled in a way that reads back the same, and a run with it can be planned.
fn values(input: &[u8]) {
    let Some((&first, rest)) = input.split_first() else {
        return;
    };
    let text = String::from_utf8_lossy(rest);
    // It would read the files that it names.
    if text.to_lowercase().contains("trace") {
        return;
    }
    let _ = (Lsn::parse(&text), InjectedFault::parse(&text));
    let mut choices = Choices::default();
    match DECLARATIONS.get(usize::from(first)) {
        Some(setting) => drop(choices.add(setting, &text)),
        None => {
            choices = SettingsFile::parse(&text, Scope::Sweep)
                .unwrap_or_default()
                .choices
        }
    }
    for (setting, values) in choices.iter() {
        values.iter().for_each(|value| {
            assert_eq!(
                setting.canonical(value).as_ref(),
                Ok(value),
                "{}",
                setting.name
            )
        });
    }
    let Ok(mut given) = choices.single() else {
        return;
    };
    given.retain(|name, _| !["postgres", "wal_dir", "directory"].contains(&name.as_str()));
    given.insert("link".to_owned(), "model".to_owned());
    if let Ok(settings) = RunSpec::resolve(&given) {
        let _ = (run::check(&settings), run::expected_warmup(&settings));
    }
}

#[cfg(fuzzing)]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, length: usize) -> i32 {
    static TARGET: LazyLock<Fuzzed> = LazyLock::new(|| {
        let wanted = std::env::var("WALSIM_FUZZ").unwrap_or_default();
        TARGETS
            .iter()
            .find(|(name, _)| *name == wanted)
            .expect("WALSIM_FUZZ names a target")
            .1
    });
    // SAFETY: libFuzzer passes a buffer of this length, which lasts for the call.
    TARGET(unsafe { std::slice::from_raw_parts(data, length) });
    0
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(64))]

    #[test]
    fn every_target_holds_on_random_bytes(
        input in proptest::collection::vec(proptest::num::u8::ANY, 0..40),
    ) {
        TARGETS.iter().for_each(|(_, target)| target(&input));
    }
}
