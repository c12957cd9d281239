use std::time::Duration;

use super::*;
use crate::values::failure::Result;
use crate::values::units::Moment;
use crate::wal::lsn::Span;

const MIB: u64 = 1 << 20;
const START: u64 = 16 * MIB;
const ONE_CLIENT: Audience = Audience::OneClient { start: Lsn(START) };

/// Records of 3MiB, so that some cross segments.
struct LongRecords;

impl Records for LongRecords {
    fn record_at(&mut self, at: Lsn) -> Result<Span> {
        let start = at.0 - at.0 % (3 * MIB);
        Ok(Span {
            start: Lsn(start),
            end: Lsn(start + 3 * MIB),
        })
    }
}

fn start(judge: &mut Judge, client: &str, position: u64) -> StreamJudge {
    let request = StreamRequest {
        client: client.to_owned(),
        has_slot: client.contains("slot"),
        start: Lsn(position),
        timeline: None,
        segment_size: SegmentSize::DEFAULT,
    };
    judge.start_stream(request, &mut LongRecords)
}

/// One stream, with positions in MiB. Each step is what was sent, then write, flush and apply.
fn stream(judge: &mut Judge, client: &str, from: u64, steps: &[[u64; 4]]) {
    let mut stream = start(judge, client, from * MIB);
    for step in steps {
        let [sent, write, flush, apply] = step.map(|position| Lsn(position * MIB));
        stream.note_sent(sent);
        stream.note_status(Positions {
            write,
            flush,
            apply,
        });
    }
}

fn broken(judge: &Judge) -> Vec<Rule> {
    let clients = judge.clients().iter();
    let breaches = clients.flat_map(|client| client.lock().breaches.clone());
    breaches.map(|breach| breach.rule).collect()
}

#[test]
fn each_false_acknowledgement_is_named_once() {
    for audience in [ONE_CLIENT, Audience::Anyone] {
        for (steps, rule) in [
            ([[17, 18, 0, 0], [18, 19, 0, 0]], Rule::AckBeyondSent),
            ([[17, 17, 17, 18], [18, 18, 18, 18]], Rule::AckBeyondSent),
            ([[17, 17, 17, 17], [18, 19, 19, 19]], Rule::AckBeyondSent),
            ([[19, 17, 18, 0], [19, 19, 19, 0]], Rule::FlushAheadOfWrite),
            ([[19, 0, 18, 0], [19, 0, 19, 0]], Rule::FlushAheadOfWrite),
            ([[19, 18, 0, 0], [19, 17, 0, 0]], Rule::AckBackwards),
            ([[19, 18, 18, 0], [19, 19, 17, 0]], Rule::AckBackwards),
            ([[19, 18, 18, 0], [19, 19, 0, 0]], Rule::AckBackwards),
            ([[19, 18, 18, 18], [19, 17, 17, 17]], Rule::AckBackwards),
        ] {
            let mut judge = Judge::new(audience);
            stream(&mut judge, "a", 16, &steps);
            assert_eq!(broken(&judge), [rule], "{steps:?}");
        }
    }
}

#[test]
fn a_standby_may_report_what_it_replayed_from_a_backup() {
    // From version 16 it reports before any WAL comes; earlier versions only after.
    let steps = [[16, 20, 20, 20], [17, 17, 20, 20], [21, 21, 21, 20]];
    for steps in [&steps[..], &steps[1..]] {
        let mut judge = Judge::new(Audience::Anyone);
        stream(&mut judge, "a", 16, steps);
        assert_eq!(broken(&judge), []);
        let mut judge = Judge::new(ONE_CLIENT);
        stream(&mut judge, "a", 16, steps);
        assert_eq!(broken(&judge)[0], Rule::AckBeyondSent);
    }
}

#[test]
fn an_archiver_may_keep_its_flush_position_on_a_new_timeline() {
    let mut judge = Judge::new(ONE_CLIENT);
    stream(&mut judge, "a", 16, &[[20, 20, 20, 0]]);
    let steps = [[16, 16, 20, 0], [18, 18, 20, 0], [22, 22, 22, 0]];
    stream(&mut judge, "a", 16, &steps);
    assert_eq!(broken(&judge), []);
    stream(&mut judge, "a", 16, &[[16, 16, 16, 0], [19, 17, 18, 0]]);
    assert_eq!(broken(&judge), [Rule::FlushAheadOfWrite]);
}

#[test]
fn a_client_resumes_between_its_flushed_segment_and_what_it_was_sent() {
    for (audience, name, flushed, from, rules) in [
        (ONE_CLIENT, "a", 38, 40, &[][..]),
        (ONE_CLIENT, "a", 38, 32, &[]),
        (ONE_CLIENT, "a", 0, 16, &[]),
        // The record at 32MiB began in the segment before.
        (ONE_CLIENT, "a", 32, 16, &[]),
        (ONE_CLIENT, "a", 38, 41, &[Rule::ResumeTooLate]),
        (ONE_CLIENT, "a", 38, 16, &[Rule::ResumeTooEarly]),
        (Audience::Anyone, "a", 38, 41, &[Rule::ResumeTooLate]),
        (Audience::Anyone, "a", 38, 16, &[]),
        (Audience::Anyone, "slot", 38, 16, &[Rule::ResumeTooEarly]),
    ] {
        let mut judge = Judge::new(audience);
        stream(&mut judge, name, 16, &[[40, 38, flushed, 0]]);
        stream(&mut judge, name, from, &[]);
        assert_eq!(broken(&judge), rules, "{audience:?} {flushed} {from}");
    }
}

#[test]
fn only_a_sole_client_must_begin_at_the_beginning() {
    let mut judge = Judge::new(ONE_CLIENT);
    stream(&mut judge, "a", 32, &[]);
    assert_eq!(broken(&judge), [Rule::ResumeTooLate]);

    let mut judge = Judge::new(Audience::Anyone);
    let mut open = start(&mut judge, "a", START);
    open.note_sent(Lsn(START + MIB));
    stream(&mut judge, "a", 64, &[]);
    stream(&mut judge, "b", 80, &[]);
    assert_eq!((judge.clients().len(), broken(&judge)), (3, vec![]));
}

#[test]
fn damaged_wal_may_be_fetched_again_although_it_was_flushed() {
    let mut judge = Judge::new(ONE_CLIENT);
    start(&mut judge, "a", START).note_damage(Lsn(START + MIB));
    assert!(judge.clients()[0].lock().damage.is_some());
    judge.clients()[0].lock().promised = Lsn(40 * MIB);
    stream(&mut judge, "a", 16, &[]);
    stream(&mut judge, "a", 16, &[]);
    assert_eq!(broken(&judge), []);
    assert_eq!(judge.clients()[0].lock().damage, None);
}

#[test]
fn a_timeout_is_the_fault_of_a_client_only_if_it_was_asked_in_time() {
    let (timeout, second) = (Duration::from_secs(60), Duration::from_secs(1));
    for (asked, rules) in [
        (Some(30), &[Rule::KeepaliveUnanswered][..]),
        (Some(59), &[]),
        (None, &[]),
    ] {
        let mut judge = Judge::new(ONE_CLIENT);
        let mut stream = start(&mut judge, "a", START);
        if let Some(asked) = asked {
            stream.note_reply_requested(Moment::START + second * asked);
        }
        stream.note_timeout(timeout, Moment::START + timeout);
        assert_eq!(broken(&judge), rules);
    }
}

#[test]
fn old_clients_are_forgotten_but_not_that_one_broke_a_rule() {
    let mut judge = Judge::new(Audience::Anyone);
    stream(&mut judge, "liar", 16, &[[17, 99, 0, 0]]);
    for number in 0..MOST_CLIENTS {
        stream(&mut judge, &number.to_string(), 16, &[]);
    }
    assert_eq!((judge.clients().len(), judge.forgotten), (MOST_CLIENTS, 1));
    assert!(broken(&judge).is_empty() && judge.has_seen_a_breach());
}
