use std::ops::Range;
use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::values::units::{Moment, Rate, RateLimit, Share, Size, Spelling};

const FULL: Size = Size(1500);

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn link(rtt_ms: u64, bandwidth: &str) -> Impairments {
    Impairments {
        rtt: ms(rtt_ms),
        bandwidth: RateLimit::parse(bandwidth).unwrap(),
        ..Impairments::NONE
    }
}

fn lossy(loss: &str, loss_burst: u32) -> Impairments {
    Impairments {
        loss: Share::parse(loss).unwrap(),
        loss_burst,
        ..Impairments::NONE
    }
}

fn fates(link: &Impairments, direction: Direction, count: u32, spacing: Duration) -> Vec<Outcome> {
    let mut lane = Lane::new(link, direction);
    lane.start_clock(Moment::START);
    (0..count)
        .map(|index| lane.offer(Moment::START + spacing * index, FULL))
        .collect()
}

fn arrivals(fates: &[Outcome]) -> Vec<Duration> {
    let arrival = |outcome: &Outcome| {
        if let Outcome::Arrives(at) = outcome {
            Some(at.since_start())
        } else {
            None
        }
    };
    fates.iter().filter_map(arrival).collect()
}

#[test]
fn a_burst_fills_the_queue_and_leaves_at_the_bandwidth() {
    let link = Impairments {
        queue: Some(Size(4500)),
        ..link(80, "12Mbit")
    };
    let fates = fates(&link, Direction::Forward, 5, Duration::ZERO);
    assert_eq!(arrivals(&fates), [41, 42, 43].map(ms));
    assert_eq!(fates[3..], [Outcome::QueueFull; 2]);
}

#[test]
fn each_direction_has_its_own_bandwidth_and_loss() {
    let mut link = Impairments {
        return_bandwidth: RateLimit::At(Rate::mbit(6)),
        ..lossy("100%", 1)
    };
    assert_eq!(
        arrivals(&fates(&link, Direction::Back, 2, Duration::ZERO)),
        [2, 4].map(ms)
    );
    assert_eq!(
        fates(&link, Direction::Forward, 2, Duration::ZERO),
        [Outcome::Lost; 2]
    );
    link.loss_both_ways = true;
    assert_eq!(
        fates(&link, Direction::Back, 2, Duration::ZERO),
        [Outcome::Lost; 2]
    );
}

#[test]
fn rounding_does_not_add_up_at_a_high_rate() {
    // A segment takes 171.43 ns.
    let link = Impairments {
        queue: Some(Size::mib(200)),
        ..link(0, "70Gbit")
    };
    let last = *arrivals(&fates(&link, Direction::Forward, 70_000, Duration::ZERO))
        .last()
        .unwrap();
    assert_eq!(last, ms(12));
}

#[test]
fn loss_has_its_share_and_its_mean_burst() {
    const COUNT: u32 = 1_000_000;
    for (burst, mean_run) in [(1, 1.0 / 0.98), (5, 5.0)] {
        let fates = fates(
            &lossy("2%", burst),
            Direction::Forward,
            COUNT,
            Duration::ZERO,
        );
        let runs = fates
            .split(|&outcome| outcome != Outcome::Lost)
            .filter(|run| !run.is_empty())
            .count() as f64;
        let lost = fates
            .iter()
            .filter(|&&outcome| outcome == Outcome::Lost)
            .count() as f64;
        // The 99% interval, which bursts widen.
        let allowed = 2.576 * (f64::from(COUNT) * 0.02 * f64::from(2 * burst - 1)).sqrt();
        assert!(
            (lost - 20_000.0).abs() < allowed,
            "{lost} lost in bursts of {burst}"
        );
        assert!(
            (lost / runs / mean_run - 1.0).abs() < 0.04,
            "runs of {}",
            lost / runs
        );
    }
}

#[test]
fn only_the_seed_moves_the_losses() {
    let losses = |link: &Impairments, direction| -> Vec<bool> {
        fates(link, direction, 2000, ms(1))
            .into_iter()
            .map(|outcome| outcome == Outcome::Lost)
            .collect()
    };
    let plain = Impairments {
        loss_both_ways: true,
        ..lossy("5%", 1)
    };
    let jittery = Impairments {
        rtt: ms(80),
        jitter: ms(5),
        ..plain.clone()
    };
    let expected = losses(&plain, Direction::Forward);
    assert_eq!(losses(&jittery, Direction::Forward), expected);
    assert_ne!(losses(&plain, Direction::Back), expected);
    assert_ne!(
        losses(&Impairments { seed: 1, ..plain }, Direction::Forward),
        expected
    );
}

#[test]
fn traffic_before_the_clock_starts_does_not_move_the_losses() {
    let link = lossy("30%", 2);
    let mut lane = Lane::new(&link, Direction::Forward);
    lane.offer(Moment::START, FULL);
    lane.start_clock(Moment::START);
    let after_a_probe: Vec<_> = (0..100).map(|_| lane.offer(Moment::START, FULL)).collect();
    assert_eq!(
        after_a_probe,
        fates(&link, Direction::Forward, 100, Duration::ZERO)
    );
}

#[test]
fn jitter_is_uniform_and_reorders_only_when_asked() {
    let mut link = Impairments {
        jitter: ms(4),
        ..link(80, "unlimited")
    };
    let apart = arrivals(&fates(&link, Direction::Forward, 8000, ms(10)));
    let mut per_millisecond = [0; 8];
    for (index, arrival) in apart.into_iter().enumerate() {
        per_millisecond[(arrival - ms(10 * index as u64 + 36)).as_millis() as usize] += 1;
    }
    assert!(
        per_millisecond
            .iter()
            .all(|count| (900..1100).contains(count)),
        "{per_millisecond:?}"
    );

    assert!(arrivals(&fates(&link, Direction::Forward, 100, ms(1))).is_sorted());
    link.reorder = true;
    assert!(!arrivals(&fates(&link, Direction::Forward, 100, ms(1))).is_sorted());
}

#[test]
fn outages_count_from_the_start_of_the_clock() {
    let link = Impairments {
        outage: Outages::parse("0+2s").unwrap(),
        ..Impairments::NONE
    };
    let mut lane = Lane::new(&link, Direction::Back);
    assert_eq!(
        lane.offer(Moment::START, FULL),
        Outcome::Arrives(Moment::START)
    );
    lane.start_clock(Moment::START + ms(5000));
    assert_eq!(lane.offer(Moment::START + ms(6999), FULL), Outcome::Outage);
    assert_ne!(lane.offer(Moment::START + ms(7000), FULL), Outcome::Outage);
    assert_eq!(lane.tally.outage_drops, 1);
}

#[test]
fn the_default_queue_is_one_bandwidth_delay_product_with_a_floor() {
    let queues = [
        (80, "1Gbit"),
        (1, "1Gbit"),
        (1, "8Mbit"),
        (1, "64kbit"),
        (80, "unlimited"),
    ]
    .map(|(rtt, bandwidth)| link(rtt, bandwidth).queue_size().map(Size::bytes));
    assert_eq!(
        queues,
        [
            Some(10_000_000),
            Some(262_144),
            Some(100_000),
            Some(15_000),
            None
        ]
    );
}

#[test]
fn an_impossible_link_is_refused_by_name() {
    let refusals = [
        (link(10_001, "1Mbit"), "limit of 10s"),
        (link(2000, "10Gbit"), "limit of 2GiB"),
        (link(80, "0"), "write unlimited"),
        (
            Impairments {
                jitter: ms(41),
                ..link(80, "1Gbit")
            },
            "lower jitter",
        ),
        (
            Impairments {
                queue: Some(Size(1499)),
                ..link(80, "1Gbit")
            },
            "one packet",
        ),
        (
            Impairments {
                mtu: 100,
                ..Impairments::NONE
            },
            "mtu 100",
        ),
        (lossy("1%", 0), "loss_burst 0"),
        (lossy("70%", 2), "at most 66.7%"),
    ];
    for (link, words) in refusals {
        let message = link.check().unwrap_err().message;
        assert!(message.contains(words), "{message}");
    }
    link(10_000, "1Gbit").check().unwrap();
}

/// Full segments, by number.
struct Numbered(Range<usize>);

impl Packet for Numbered {
    type Piece = Range<usize>;

    fn segments(&self) -> usize {
        self.0.len()
    }

    fn segment_size(&self, _: usize) -> Size {
        FULL
    }

    fn cut(&self, segments: Range<usize>) -> Range<usize> {
        self.0.start + segments.start..self.0.start + segments.end
    }
}

/// Sends 45 segments a millisecond, `batch` to a packet. Returns each delivered one with its time.
fn carry(link: &Impairments, batch: usize) -> (Vec<(usize, Moment)>, Tally) {
    let mut pipe = Pipe::new(link, Direction::Forward);
    for first in (0..900).step_by(batch) {
        pipe.offer(
            Moment::START + ms(first as u64 / 45),
            &Numbered(first..first + batch),
        );
    }
    let mut delivered = Vec::new();
    while pipe.next_due() != Moment::NEVER {
        let due = pipe.next_due();
        assert!(!pipe.release(Moment::from_nanos(due.as_nanos() - 1), |_| true));
        assert!(pipe.release(due, |piece| {
            delivered.extend(piece.map(|number| (number, due)));
            true
        }));
    }
    (delivered, pipe.tally())
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn offload_changes_no_segments_fate(
        seed: u64,
        mbit in 1..2000u64,
        jitter_ms in 0..5u64,
        reorder: bool,
        loss in 0..20,
        burst in 1..4u32,
    ) {
        let link = Impairments {
            seed,
            reorder,
            rtt: ms(80),
            jitter: ms(jitter_ms),
            bandwidth: RateLimit::At(Rate::mbit(mbit)),
            queue: Some(Size::kib(100)),
            ..lossy(&format!("{loss}%"), burst)
        };
        let ((single, single_tally), (batched, tally)) = (carry(&link, 1), carry(&link, 45));
        prop_assert_eq!(tally, single_tally);
        prop_assert_eq!(tally.delivered_segments + tally.loss_drops + tally.queue_drops, 900);
        prop_assert!(batched.is_sorted_by_key(|&(_, at)| at) && batched.len() == single.len());
        for (alone, joined) in single.into_iter().zip(batched) {
            prop_assert_eq!(alone.0, joined.0);
            prop_assert!(alone.1 <= joined.1 && joined.1 - alone.1 <= ms(1));
        }
    }
}

#[test]
fn a_pipe_counts_lateness_refusals_and_its_own_limit() {
    let mut pipe = Pipe::new(&link(80, "unlimited"), Direction::Forward);
    let fitting = (MAX_IN_FLIGHT.0 / FULL.0) as usize;
    for packet in [0..3, 3..fitting, 0..2] {
        pipe.offer(Moment::START, &Numbered(packet));
    }
    assert_eq!(pipe.tally().unintended_drops, 2);
    pipe.release(Moment::START + ms(45), |_| true);
    pipe.release(Moment::START + ms(45), |_| false);
    let tally = pipe.tally();
    assert_eq!((tally.late_segments, tally.worst_lateness_us), (3, 5000));
    assert_eq!(tally.unintended_drops as usize, 2 + fitting - 3);
}

/// 2,500 bytes with an MSS of 1,000, a sequence number about to wrap, and CWR, ACK, PSH and FIN.
fn offloaded_frame() -> Vec<u8> {
    let mut frame = vec![1, 1];
    frame.extend([40u16, 1000, 20, 16].map(u16::to_ne_bytes).concat());
    frame.extend([
        0x45, 0, 0x09, 0xec, 0, 7, 0x40, 0, 64, 6, 0, 0, 10, 77, 1, 1, 10, 77, 2, 1,
    ]);
    frame.extend([
        0, 1, 0, 2, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0x50, 0x99, 1, 0, 0, 0, 0, 0,
    ]);
    frame.extend((0..2500).map(|index| (index / 10) as u8));
    frame
}

#[test]
fn a_cut_frame_has_the_headers_that_its_segments_would_have() {
    let bytes = offloaded_frame();
    let frame = Frame::new(&bytes);
    assert_eq!(
        [0, 1, 2].map(|index| frame.segment_size(index).0),
        [1040, 1040, 540]
    );
    assert_eq!(*frame.cut(0..3), *bytes);

    let (head, tail) = (frame.cut(0..2), frame.cut(2..3));
    assert_eq!([&head[50..], &tail[50..]].concat(), bytes[50..]);
    let word = |piece: &[u8], at: usize| u16::from_be_bytes([piece[at], piece[at + 1]]);
    // Offload type, IP length and id, the low half of the sequence number, flags, pseudo-header sum.
    let fields = |piece: &[u8]| {
        (
            piece[1],
            word(piece, 12),
            word(piece, 14),
            word(piece, 36),
            piece[43],
            word(piece, 46),
        )
    };
    assert_eq!(fields(&head), (1, 2040, 7, 0xffff, 0x90, 0x179c + 6 + 2020));
    assert_eq!(fields(&tail), (0, 540, 9, 1999, 0x19, 0x179c + 6 + 520));
    for piece in [head, tail] {
        let ip_header_sum: u32 = (10..30)
            .step_by(2)
            .map(|at| u32::from(word(&piece, at)))
            .sum();
        assert_eq!(ip_header_sum % 0xffff, 0);
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_damaged_frame_still_cuts_into_its_segments(
        length in 0..2550usize, at in prop::sample::select(vec![1, 4, 5, 10, 42]), byte: u8,
    ) {
        let mut bytes = offloaded_frame();
        bytes[at] = byte;
        let frame = Frame::new(&bytes[..length]);
        for index in 0..frame.segments() {
            prop_assert_eq!(
                frame.cut(index..index + 1).len().saturating_sub(10),
                frame.segment_size(index).as_usize()
            );
        }
    }
}
