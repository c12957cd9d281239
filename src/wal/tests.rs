use std::sync::LazyLock;

use proptest::prelude::*;

use super::page::Geometry;
use super::verifier::Verifier;
use super::*;
use crate::testing::seeded;
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, PAGE_SIZE, SegmentSize, Span, Timeline};

const MIXES: [Mix; 7] = [
    Mix::Oltp,
    Mix::Bulk,
    Mix::Boundary,
    Mix::Fixed(32),
    Mix::Fixed(283),
    Mix::Fixed(8168),
    Mix::Fixed(2_500_001),
];

fn identity() -> Identity {
    Identity {
        segment_size: SegmentSize::new(Size::mib(1)).unwrap(),
        ..Identity::synthetic(PgVersion::V18, 7)
    }
}

fn expected() -> Expected {
    let Identity {
        system_id,
        segment_size,
        timeline,
        ..
    } = identity();
    Expected {
        system_id: Some(system_id),
        segment_size: Some(segment_size),
        timeline: Some(timeline),
    }
}

fn any_wal() -> impl Strategy<Value = Synthetic> {
    static ALL: LazyLock<[Synthetic; 7]> =
        LazyLock::new(|| MIXES.map(|mix| Synthetic::new(identity(), mix, 7)));
    (0..MIXES.len()).prop_map(|index| ALL[index].clone())
}

fn any_position() -> impl Strategy<Value = Lsn> {
    prop_oneof![0..60u64 << 20, 0..1u64 << 60].prop_map(|offset| SYNTHETIC_START + Size(offset))
}

fn bytes(wal: &mut Synthetic, start: Lsn, size: Size) -> Vec<u8> {
    let mut bytes = vec![0xAA; size.as_usize()];
    wal.fill(start, &mut bytes);
    bytes
}

fn verify(start: Lsn, bytes: &[u8]) -> Result<Verifier, InvalidWal> {
    let mut verifier = Verifier::new(start, expected());
    verifier.feed(bytes).map(|()| verifier)
}

fn locate_in(bytes: &[u8], first: Lsn, at: Lsn) -> Span {
    let read = |page: Lsn, out: &mut [u8; PAGE]| {
        out.copy_from_slice(&bytes[(page - first).as_usize()..][..PAGE]);
        Ok::<_, InvalidWal>(())
    };
    locate_record(at, first, identity().segment_size, read).unwrap()
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn bytes_do_not_depend_on_how_they_are_asked_for(
        mut wal in any_wal(),
        start in any_position(),
        cuts in prop::collection::vec(1..20_000u64, 1..12),
    ) {
        let whole = bytes(&mut wal.clone(), start, Size(cuts.iter().sum()));
        let mut end = whole.len();
        for cut in cuts {
            let from = end - cut as usize;
            prop_assert!(bytes(&mut wal, start + Size(from as u64), Size(cut)) == whole[from..end]);
            end = from;
        }
    }

    #[test]
    fn wal_verifies_from_any_page_or_record_end_in_any_pieces(
        mut wal in any_wal(), at in any_position(), from_page: bool, knows_nothing: bool,
        piece in prop_oneof![1..50usize, 1..30_000usize],
    ) {
        let start = if from_page {
            at.page_start()
        } else {
            wal.record_at(at).end
        };
        let bytes = bytes(&mut wal, start, Size::kib(100));
        let mut verifier = Verifier::new(
            start,
            if knows_nothing {
                Expected::default()
            } else {
                expected()
            },
        );
        for part in bytes.chunks(piece) {
            prop_assert_eq!(verifier.feed(part), Ok(()));
        }
        let at_once = verify(start, &bytes).unwrap();
        prop_assert_eq!(verifier.position(), start + Size::kib(100));
        prop_assert!(knows_nothing || verifier.last_record() == at_once.last_record());
    }

    #[test]
    fn wal_continues_any_record(
        mix in 0..MIXES.len(),
        mut before in any_wal(),
        at in any_position(),
    ) {
        let last = before.record_at(at);
        let mut wal = Synthetic::continuing(identity(), MIXES[mix], 1, last);
        prop_assert_eq!(wal.record_at(last.end).start, last.end);
        let mut verifier = Verifier::new(last.start, expected());
        verifier.feed(&bytes(&mut before, last.start, last.size())).unwrap();
        prop_assert_eq!(verifier.feed(&bytes(&mut wal, last.end, Size::mib(3))), Ok(()));
        prop_assert!(verifier.records() > 1);
    }

    #[test]
    fn any_flipped_bit_is_found(
        mix in 0..2usize,
        byte in 0..3 * PAGE,
        bit in 0..8u8,
        in_header: bool,
    ) {
        let byte = if in_header { PAGE + byte % 24 } else { byte };
        // These two flags are legal on any page.
        prop_assume!(byte % PAGE != 2 || !(2..4).contains(&bit));
        let mut wal = Synthetic::new(identity(), [Mix::Oltp, Mix::Fixed(33)][mix], 7);
        let mut bytes = bytes(&mut wal, SYNTHETIC_START, Size::kib(64));
        bytes[byte] ^= 1 << bit;
        let (at, fault) = (
            SYNTHETIC_START + Size(byte as u64),
            verify(SYNTHETIC_START, &bytes).unwrap_err(),
        );
        let record = wal.record_at(at);
        prop_assert!(
            at.page_start().min(record.start) <= fault.at
                && fault.at <= record.end.max(at + PAGE_SIZE)
        );
    }

    #[test]
    fn noise_never_panics_the_verifier(
        start: u64,
        noise in prop::collection::vec(any::<u8>(), 200),
    ) {
        prop_assert_eq!(verify(Lsn(start), &noise).map_or(0, |verifier| verifier.records()), 0);
        prop_assert!(verify(Lsn(start).page_start(), &noise).is_err());
    }
}

#[test]
fn generator_verifier_and_locator_agree_on_every_span() {
    for (mix, volume) in [(Mix::Boundary, Size::mib(50)), (Mix::Oltp, Size::mib(5))] {
        let mut wal = Synthetic::new(identity(), mix, 3);
        let bytes = bytes(&mut wal, SYNTHETIC_START, volume + Size::mib(18));
        let mut verifier = Verifier::new(SYNTHETIC_START, expected());
        while verifier.position() < SYNTHETIC_START + volume {
            let (from, records) = (verifier.position(), verifier.records());
            let record = wal.record_at(from);
            assert_eq!(record.start, from);
            for at in [from, Lsn(record.end.0 - 1)] {
                assert_eq!(
                    (wal.record_at(at), locate_in(&bytes, SYNTHETIC_START, at)),
                    (record, record)
                );
            }
            while verifier.position() < record.end {
                let (from, to) = (
                    verifier.position(),
                    record.end.min(verifier.position().page_start() + PAGE_SIZE),
                );
                verifier
                    .feed(&bytes[(from - SYNTHETIC_START).as_usize()..][..(to - from).as_usize()])
                    .unwrap();
                match verifier.cut_point() {
                    CutPoint::PageInRecord { record: size } => {
                        assert!(size == record.size() && to < record.end)
                    }
                    CutPoint::PageInUnknownRecord => assert!(to - record.start < Size(24)),
                    place => assert_eq!((place, to), (CutPoint::RecordEnd, record.end)),
                }
            }
            assert_eq!(
                (verifier.last_record(), verifier.records()),
                (Some(record), records + 1)
            );
        }
    }
}

#[test]
fn a_stream_may_open_on_any_page_of_the_boundary_mix() {
    let mut wal = Synthetic::new(identity(), Mix::Boundary, 5);
    let bytes = bytes(&mut wal, SYNTHETIC_START, Size::mib(26));
    for (skip, pages) in bytes.windows(2 * PAGE).enumerate().step_by(PAGE) {
        let verified = verify(SYNTHETIC_START + Size(skip as u64), pages);
        assert!(verified.is_ok(), "{verified:?}");
    }
}

#[test]
fn the_boundary_mix_has_every_awkward_case() {
    for size in [Size::mib(1), Size::mib(16), Size::mib(1024)] {
        let segment = SegmentSize::new(size).unwrap();
        let mut wal = Synthetic::new(
            Identity {
                segment_size: segment,
                ..identity()
            },
            Mix::Boundary,
            11,
        );
        let first = wal.record_at(wal.first_position());
        let spans: Vec<_> =
            std::iter::successors(Some(first), |span| Some(wal.record_at(span.end)))
                .take(2000)
                .collect();
        let has = |case: &dyn Fn(&Span) -> bool| spans.iter().any(case);
        for room in [8, 16, 24] {
            assert!(
                has(&|span| (span.start + Size(room)).is_page_start()),
                "{room} bytes left in a page"
            );
        }
        assert!(has(
            &|span| span.end.is_page_start() && span.size() < PAGE_SIZE
        ));
        assert!(has(
            &|span| span.start.segment_end(segment) - span.start == Size(8)
        ));
        assert!(has(
            &|span| span.size() > Size::mib(16) && !span.end.is_page_start()
        ));
        assert!(has(
            &|span| span.end == span.start.segment_end(segment) && span.size() == Size(24)
        ));
        assert!(
            has(&|span| span.size() == size + Size(8)),
            "a switch record that crosses a segment"
        );
    }
}

#[test]
#[cfg(target_endian = "little")]
fn a_seed_gives_the_same_bytes_for_ever() {
    let sum = |mix, seed| {
        let mut wal = Synthetic::new(
            Identity::synthetic(PgVersion::from_magic(0xD118).unwrap(), seed),
            mix,
            seed,
        );
        crc::of(&bytes(&mut wal, Lsn(0x1_00F0_0000), Size::mib(6)))
    };
    let mixes = [Mix::Oltp, Mix::Bulk, Mix::Boundary, Mix::Fixed(100)];
    assert_eq!(
        mixes.map(|mix| sum(mix, 1)),
        [2712831690, 3441301881, 385260361, 346744647]
    );
    assert_ne!(sum(Mix::Oltp, 1), sum(Mix::Oltp, 2));
}

#[test]
fn the_end_of_the_address_space_is_no_trouble() {
    for mix in MIXES {
        let mut wal = Synthetic::new(identity(), mix, 0);
        assert_eq!(wal.record_at(Lsn(u64::MAX - 1)).end, Lsn::MAX);
        let start = Lsn::MAX.page_start();
        assert_eq!(
            verify(start, &bytes(&mut wal, start, Size::kib(32)))
                .unwrap_err()
                .violation,
            Violation::Start
        );
    }
}

#[test]
fn each_rule_names_its_place() {
    let start = SYNTHETIC_START;
    let good = bytes(
        &mut Synthetic::new(identity(), Mix::Fixed(100), 7),
        start,
        Size::mib(2),
    );
    let (page, segment, record) = (PAGE, 1 << 20, 40 + 104);
    for (place, byte, rule) in [
        (page, 0, "page magic"),
        (page, 3, "page flags"),
        (page, 4, "page timeline"),
        (page, 9, "page address"),
        (page, 16, "record continuation"),
        (segment, 24, "system identifier"),
        (segment, 34, "segment size"),
        (segment, 37, "page size"),
        (record, 8, "record chain"),
        (record, 3, "record length"),
        (record, 99, "record CRC"),
        (record, 100, "padding"),
    ] {
        let mut bad = good.clone();
        bad[place + byte] ^= 0x40;
        let message = verify(start, &bad).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!(
                "invalid WAL at {}: {rule}:",
                start + Size(place as u64)
            )),
            "{message}"
        );
    }
    let mut blank = good.clone();
    blank[page..2 * page].fill(0);
    assert_eq!(
        verify(start, &blank).unwrap_err(),
        Violation::BlankPage.at(start + PAGE_SIZE)
    );
    assert_eq!(
        verify(start, &good[..record + 8]).unwrap().cut_point(),
        CutPoint::InsideFragment
    );
}

#[test]
fn a_switch_leaves_only_zeros_or_bare_page_headers() {
    let last = Span {
        start: SYNTHETIC_START,
        end: SYNTHETIC_START + Size(104),
    };
    let mut tail = bytes(
        &mut Synthetic::continuing(identity(), Mix::Boundary, 7, last),
        SYNTHETIC_START,
        Size::mib(1),
    );
    let second_page = SYNTHETIC_START + PAGE_SIZE;
    PageHeader::new(identity(), second_page, 0).write(&mut tail.as_chunks_mut().0[1]);
    assert_eq!(verify(last.end, &tail[104..]).unwrap().records(), 1);
    assert_eq!(
        verify(second_page, &tail[PAGE..]).unwrap().cut_point(),
        CutPoint::RecordEnd
    );
    tail[50_000] = 1;
    assert_eq!(
        verify(last.end, &tail[104..]).unwrap_err(),
        Violation::SwitchTail.at(SYNTHETIC_START + Size(50_000))
    );
}

#[test]
fn a_record_may_be_abandoned_only_with_the_flag() {
    let mut crashed = Synthetic::new(identity(), Mix::Fixed(20_000), 7);
    let (whole, resumed) = (
        crashed.record_at(SYNTHETIC_START),
        SYNTHETIC_START + Size::kib(32),
    );
    let mut recovered = Synthetic::continuing(
        identity(),
        Mix::Oltp,
        7,
        Span {
            end: resumed,
            ..whole
        },
    );
    let mut wal = bytes(&mut crashed, SYNTHETIC_START, Size::kib(32));
    wal.extend(bytes(&mut recovered, resumed, Size::kib(32)));
    assert!(matches!(
        verify(SYNTHETIC_START, &wal).unwrap_err().violation,
        Violation::Continuation { found: 0, .. }
    ));
    let page = &mut wal.as_chunks_mut().0[4];
    PageHeader {
        flags: 8,
        ..PageHeader::of(page)
    }
    .write(page);
    assert!(verify(SYNTHETIC_START, &wal).unwrap().records() > 2);
    assert_eq!(
        locate_in(&wal, SYNTHETIC_START, whole.end),
        Span {
            start: whole.end,
            end: resumed
        }
    );
}

#[test]
fn flag_4_abandons_a_record_only_after_version_18() {
    let abandons = |magic| {
        let header = PageHeader::new(identity(), SYNTHETIC_START + PAGE_SIZE, 0);
        PageHeader {
            magic,
            flags: 4,
            ..header
        }
        .abandons()
    };
    assert_eq!(
        [0xD110, 0xD118, 0xD121, 0xD125].map(abandons),
        [false, false, true, true]
    );
    assert_eq!(PgVersion::from_magic(0xD121), Some("19".parse().unwrap()));
    assert_eq!(PgVersion::default().to_string(), "18");
}

#[test]
fn timelines_only_rise_and_only_as_far_as_allowed() {
    let mut first = Synthetic::new(identity(), Mix::Bulk, 7);
    let mut second = Synthetic::new(
        Identity {
            timeline: Timeline(2),
            ..identity()
        },
        Mix::Bulk,
        7,
    );
    let page = |wal: &mut Synthetic, index: u64| {
        bytes(wal, SYNTHETIC_START + Size::kib(8 * index), PAGE_SIZE)
    };
    let mut verifier = verify(SYNTHETIC_START, &page(&mut first, 0)).unwrap();
    assert!(matches!(
        verifier
            .clone()
            .feed(&page(&mut second, 1))
            .unwrap_err()
            .violation,
        Violation::NewTimeline { .. }
    ));
    verifier.allow_timeline(Timeline(2));
    verifier.feed(&page(&mut second, 1)).unwrap();
    assert!(matches!(
        verifier.feed(&page(&mut first, 2)).unwrap_err().violation,
        Violation::OldTimeline { .. }
    ));
}

#[test]
fn a_development_builds_magic_is_noted_and_an_old_one_refused() {
    let page = |magic| {
        bytes(
            &mut Synthetic::new(
                Identity {
                    magic,
                    ..identity()
                },
                Mix::Oltp,
                7,
            ),
            SYNTHETIC_START,
            PAGE_SIZE,
        )
    };
    assert_eq!(
        verify(SYNTHETIC_START, &page(0xD125))
            .unwrap()
            .unknown_magic(),
        Some(0xD125)
    );
    assert_eq!(
        verify(SYNTHETIC_START, &page(0xD087))
            .unwrap()
            .unknown_magic(),
        None
    );
    assert_eq!(
        verify(SYNTHETIC_START, &page(0xD07E))
            .unwrap_err()
            .violation,
        Violation::Magic(0xD07E)
    );
}

#[test]
fn offsets_skip_page_headers() {
    let geometry = Geometry(SegmentSize::DEFAULT);
    assert_eq!(
        [0, 39, 48, 8192, 8216].map(|at| geometry.offset(Lsn(at))),
        [0, 0, 8, 8152, 8152]
    );
    assert_eq!(
        (geometry.start(8152), geometry.end(8152)),
        (Lsn(8216), Lsn(8192))
    );
}
