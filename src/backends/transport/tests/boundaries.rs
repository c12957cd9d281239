//! Where messages end, and that the receiver notices when a sender breaks each rule.

use proptest::prelude::*;

use super::pair::Pair;
use crate::protocol::wire::stream::Message;
use crate::replication::primary::Records;
use crate::replication::sender::{Boundary, ChunkSize};
use crate::testing::seeded;
use crate::values::units::{Size, Spelling};
use crate::wal::SYNTHETIC_START;
use crate::wal::lsn::{Lsn, PAGE_SIZE, Span};

fn mixes() -> impl Strategy<Value = String> {
    prop_oneof![
        prop::sample::select(&["oltp", "bulk", "boundary", "boundary"][..]).prop_map(str::to_owned),
        (100u64..600_000).prop_map(|size| size.to_string()),
    ]
}

/// A backlog, or a flush position that moves steadily or in jumps.
fn wal_rates() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["unlimited", "20MiB/s", "300MiB/s", "700KiB/20ms"][..])
}

proptest! {
    #![proptest_config(seeded(96))]

    /// The record layout is the oracle here; the receiver's verifier, which reads the bytes, must agree.
    #[test]
    fn messages_tile_the_wal_and_end_where_their_rule_says(
        pages in prop_oneof![Just(16u64), 16u64..100, 16u64..=2048],
        start_page in prop_oneof![Just(0u64), 0u64..9000],
        mix in mixes(),
        wal_rate in wal_rates(),
        is_strict: bool,
        seed: u64,
    ) {
        let (chunk, skipped) = (
            Size(pages * PAGE_SIZE.bytes()),
            Size(start_page * PAGE_SIZE.bytes()),
        );
        let (boundary, volume) = (
            if is_strict { "record" } else { "page" },
            skipped + Size::mib(3) + chunk + chunk,
        );
        let mut pair = Pair::new(&format!(
            "max_wal_send={} boundary={boundary} records={mix} wal_rate={wal_rate} seed={seed} volume={}",
            chunk.spell(),
            volume.spell()
        ));
        pair.start += skipped;
        let outcome = pair.run();
        prop_assert_eq!(&outcome.result, &Ok(()));

        let (mut source, mut expected) = (pair.server.source.lock(), pair.start);
        for (Span { start, end }, flushed) in outcome.messages() {
            prop_assert!(
                start == expected && start < end && end <= flushed && end - start <= chunk,
                "{start} to {end}"
            );
            let record = source.record_at(Lsn(end.0 - 1)).unwrap();
            if is_strict {
                prop_assert!(
                    end == record.end || (end.is_page_start() && record.size() > chunk),
                    "{end} cuts {record:?}"
                );
                let is_full = end == flushed
                    || end != record.end
                    || source.record_at(end).unwrap().end > flushed.min(start + chunk);
                prop_assert!(is_full, "another record would have fitted after {end}");
            } else {
                prop_assert_eq!(
                    end,
                    if flushed <= start + chunk {
                        flushed
                    } else {
                        (start + chunk).page_start()
                    }
                );
                prop_assert!(
                    end.is_page_start() || end == record.end,
                    "{end} is inside a fragment"
                );
            }
            expected = end;
        }
        prop_assert_eq!(expected, source.end());
    }
}

fn with_fault(fault: &str) -> Pair {
    let pair = Pair::new("volume=2MiB");
    pair.server
        .faults
        .lock()
        .push(Spelling::parse(fault).unwrap());
    pair
}

#[test]
fn a_gap_is_caught() {
    assert!(
        with_fault("gap@0/1042000")
            .run()
            .broken_rule()
            .starts_with("gap in the stream at 0/1042000")
    );
}

#[test]
fn an_overlap_is_caught() {
    let mut pair = Pair::new("volume=2MiB");
    pair.tamper = |message| match message {
        Message::Wal { span, flushed } if span.start > SYNTHETIC_START => Message::Wal {
            span: Span {
                start: Lsn(span.start.0 - 8),
                ..span
            },
            flushed,
        },
        other => other,
    };
    assert!(
        pair.run()
            .broken_rule()
            .starts_with("overlap in the stream at 0/101FFF8")
    );
}

#[test]
fn a_message_over_the_size_limit_is_caught_only_if_there_is_one() {
    let mut pair = Pair::new("volume=2MiB max_wal_send=136KiB");
    pair.receiver.rules.size = Some(ChunkSize::STOCK);
    assert!(
        pair.run()
            .broken_rule()
            .contains("139264 bytes, but max_wal_send is 128KiB")
    );
    pair.receiver.rules.size = None;
    assert_eq!(pair.run().result, Ok(()));
}

#[test]
fn a_record_cut_at_a_page_is_caught_in_the_strict_mode() {
    let mut pair = Pair::new("volume=2MiB records=5000");
    pair.receiver.rules.boundary = Boundary::Record;
    assert!(
        pair.run()
            .broken_rule()
            .starts_with("split record at 0/1020000")
    );
}

#[test]
fn a_message_that_ends_inside_a_fragment_is_caught() {
    /// A primary that takes any position for a record's end.
    struct Careless;

    impl Records for Careless {
        fn record_at(&mut self, at: Lsn) -> crate::values::failure::Result<Span> {
            Ok(Span {
                start: at,
                end: at + Size(1),
            })
        }
    }

    let mut pair = Pair::new("volume=2MiB records=5000");
    let load = crate::replication::primary::Load {
        crashes: Default::default(),
        wal_rate: Spelling::parse("1000B/1s").unwrap(),
        ..crate::spec::Settings::default().load()
    };
    let primary = crate::replication::primary::Primary::new(
        load,
        Box::new(Careless),
        Span {
            start: SYNTHETIC_START,
            end: Lsn::MAX,
        },
    );
    pair.server.primary = Some(crate::replication::streaming::Shared::new(primary));
    assert_eq!(
        pair.run().broken_rule(),
        "split record at 0/10003E8: a message ends neither at a page boundary nor at a record's \
         end"
    );
}

#[test]
fn damage_to_a_page_header_the_chain_or_a_body_is_caught() {
    // A record's link to the one before is 8 bytes in, and its body 24.
    let second = Pair::new("volume=2MiB")
        .server
        .source
        .lock()
        .record_at(SYNTHETIC_START)
        .unwrap()
        .end;
    for (at, rule) in [
        (Lsn(0x100_4009), "address"),
        (second + Size(8), "record chain"),
        (second + Size(30), "CRC"),
    ] {
        let complaint = with_fault(&format!("flip@{at}")).run().broken_rule();
        assert!(complaint.contains(rule), "{at}: {complaint}");
    }
}
