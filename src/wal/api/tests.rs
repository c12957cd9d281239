use proptest::prelude::*;

use crate::testing::seeded;
use crate::wal::{
    ArgumentError, ChunkRule, Generator, Lsn, MessageChecker, MessageError, Mix, Rule, SegmentSize,
    Verifier,
};

fn generator(mix: Mix) -> Generator {
    let size = SegmentSize::from_bytes(1 << 20).unwrap();
    let builder = Generator::builder().mix(mix).seed(7).segment_size(size);
    builder.build().unwrap()
}

fn bytes(wal: &mut Generator, start: Lsn, end: Lsn) -> Vec<u8> {
    let mut bytes = vec![0; (end - start) as usize];
    wal.fill(start, &mut bytes).unwrap();
    bytes
}

#[test]
fn impossible_arguments_are_errors() {
    for length in [0, 31, u32::MAX] {
        let built = Generator::builder().mix(Mix::Fixed(length)).build();
        assert_eq!(built.err(), Some(ArgumentError::RecordLength(length)));
    }
    let old = Generator::builder().version("10".parse().unwrap());
    assert!(matches!(
        old.segment_size("1MiB".parse().unwrap()).build(),
        Err(ArgumentError::VersionNeedsDefaultSegments(_))
    ));
    assert!(SegmentSize::from_bytes(3 << 20).is_err());
    assert!(ChunkRule::new(0).is_err() && ChunkRule::new(100_000).is_err());
    assert!("1000000".parse::<Lsn>().is_err());
    for at in [Lsn(0), Lsn(u64::MAX)] {
        let mut wal = generator(Mix::Oltp);
        assert_eq!(wal.fill(at, &mut [0]), Err(ArgumentError::Position(at)));
        assert_eq!(wal.record_at(at), Err(ArgumentError::Position(at)));
    }
}

#[test]
fn the_records_in_a_range_are_those_that_the_verifier_finds() {
    let mut wal = generator(Mix::Fixed(1000));
    let (start, end) = (wal.start() + 8192, wal.start() + 50_000);
    let spans: Vec<_> = wal.records(start..end).unwrap().collect();
    let mut verifier = Verifier::new(start, wal.segment_size());
    verifier.feed(&bytes(&mut wal, start, end)).unwrap();
    // The range cuts its first and last records.
    assert_eq!(verifier.records(), spans.len() as u64 - 2);
    assert_eq!(
        verifier.verified(),
        Some(spans[0].end..spans[spans.len() - 1].start)
    );
}

#[test]
fn an_error_has_its_position_and_stays() {
    let mut wal = generator(Mix::Fixed(1000));
    let start = wal.start();
    let mut damaged = bytes(&mut wal, start, start + 8192);
    damaged[1500] ^= 1;
    let mut verifier = Verifier::new(start, wal.segment_size());
    let error = verifier.feed(&damaged).unwrap_err();
    assert_eq!(
        (error.position(), error.rule()),
        (start + 1040, Rule::RecordCrc)
    );
    assert_eq!(verifier.feed(&[]), Err(error));
}

#[test]
fn the_checker_names_the_first_bad_message() {
    let mut wal = generator(Mix::Fixed(1000));
    let (first, rule) = (wal.start(), ChunkRule::new(16_384).unwrap());
    let expected = first + 1040;
    let mut error_of = |start: Lsn, end: Lsn, whole: bool| {
        let checker = MessageChecker::new(first, wal.segment_size(), rule);
        let mut checker = if whole {
            checker.whole_records()
        } else {
            checker
        };
        checker
            .check(first, &bytes(&mut wal, first, expected))
            .unwrap();
        checker.check(start, &bytes(&mut wal, start, end)).err()
    };
    let (start, end) = (expected + 8, first + 8192);
    assert_eq!(
        error_of(start, end, false),
        Some(MessageError::Gap { start, expected })
    );
    let start = first;
    assert_eq!(
        error_of(start, end, false),
        Some(MessageError::Overlap { start, expected })
    );
    let start = expected;
    assert_eq!(error_of(start, end, false), None);
    assert_eq!(
        error_of(start, end, true),
        Some(MessageError::SplitRecord { start, end })
    );
    let end = start + 500;
    assert_eq!(
        error_of(start, end, false),
        Some(MessageError::SplitRecord { start, end })
    );
    assert_eq!(
        error_of(start, first + 24_576, false),
        Some(MessageError::TooLarge {
            start,
            bytes: 23_536,
            max_bytes: 16_384
        })
    );
}

fn any_position() -> impl Strategy<Value = Lsn> {
    let near_the_end = (0..1u64 << 33).prop_map(|back| u64::MAX - back);
    let pages = prop_oneof![any::<u64>(), near_the_end, 0..1u64 << 26];
    (pages, any::<bool>()).prop_map(|(at, whole)| Lsn(if whole { at & !8191 } else { at }))
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn messages_cut_by_the_rule_pass_the_checker(pages in 1..40u64, whole: bool) {
        let mut wal = generator(Mix::Boundary);
        let (mut start, rule) = (wal.start(), ChunkRule::new(pages * 8192).unwrap());
        let flushed = wal.record_at(start + 600_000).unwrap().end;
        let checker = MessageChecker::new(start, wal.segment_size(), rule);
        let mut checker = if whole {
            checker.whole_records()
        } else {
            checker
        };
        while start < flushed {
            let end = match whole {
                true => rule
                    .whole_record_message_end(start, flushed, |at| wal.record_at(at))
                    .unwrap(),
                false => rule.message_end(start, flushed),
            };
            prop_assert!(end > start);
            prop_assert_eq!(checker.check(start, &bytes(&mut wal, start, end)), Ok(()));
            start = end;
        }
        prop_assert_eq!(checker.verifier().verified(), Some(wal.start()..flushed));
    }

    #[test]
    fn any_position_gives_valid_wal_or_an_error(
        at in any_position(), other in any_position(),
        mix in prop::sample::select(&[Mix::Boundary, Mix::Bulk, Mix::Fixed(32)][..]),
    ) {
        let (mut wal, mut bytes) = (generator(mix), vec![1; 20_000]);
        let filled = wal.fill(at, &mut bytes);
        let checked =
            MessageChecker::new(at, wal.segment_size(), ChunkRule::POSTGRESQL).check(at, &bytes);
        if filled.is_ok() && at.0 % 8192 == 0 {
            prop_assert!(
                !matches!(checked, Err(MessageError::InvalidWal(_))),
                "{checked:?}"
            );
            prop_assert!(wal.record_at(at).unwrap().contains(&at));
        }
        prop_assert!(ChunkRule::POSTGRESQL.message_end(at, other) >= at);
    }
}
