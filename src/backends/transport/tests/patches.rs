//! The two patches that the loops can try: `receiver_flush` and `send_from`.

use std::time::Duration;

use super::pair::{Event, Outcome, Pair};
use crate::protocol::wire::stream::{Message, Positions};
use crate::values::units::{Moment, Rate};
use crate::wal::lsn::Lsn;

/// When the receiver first replied with a position past `start`.
fn first_reply(outcome: &Outcome, start: Lsn, stage: fn(Positions) -> Lsn) -> Moment {
    let is_past = |(_, event): &&(Moment, Event)| match *event {
        Event::Replied(positions, _) => stage(positions) > start,
        _ => false,
    };
    outcome.events.iter().find(is_past).unwrap().0
}

#[test]
fn a_background_fsync_covers_only_what_was_written_before_it() {
    let mut pair = Pair::new("volume=2MiB fsync=100ms receiver_flush=background");
    pair.path.rate = Rate::mbit(40);
    let outcome = pair.run();
    assert_eq!(outcome.result, Ok(()));
    let writes: Vec<_> = outcome
        .events
        .iter()
        .filter_map(|&(at, event)| match event {
            Event::Wrote(span) => Some((at, span.end)),
            _ => None,
        })
        .collect();
    let fsync = Duration::from_millis(100);
    assert!(
        writes.array_windows().all(|[a, b]| b.0 - a.0 < fsync / 2),
        "it stopped reading: {writes:?}"
    );
    for &(at, event) in &outcome.events {
        if let Event::Replied(positions, _) = event {
            let old_enough = writes.iter().rfind(|(written, _)| *written + fsync <= at);
            assert!(
                positions.flush <= old_enough.map_or(pair.start, |it| it.1),
                "{positions:?} at {at:?}"
            );
        }
    }
    assert_eq!(
        first_reply(&outcome, pair.start, |it| it.flush),
        writes[0].0 + fsync
    );
    assert_eq!(outcome.stats.flush_position, pair.receiver.end);
}

#[test]
fn a_background_flusher_cannot_outrun_its_disk() {
    let outcome =
        Pair::new("volume=40MiB records=bulk disk_rate=10MiB/s receiver_flush=background").run();
    let seconds = (outcome.stats.mark.at - outcome.stats.started.unwrap()).as_secs_f64();
    assert!((4.0..4.2).contains(&seconds), "{seconds}");
}

const SLOW_PRIMARY: &str = "volume=128KiB wal_rate=64KiB/1s primary_fsync=300ms fsync=10ms";

#[test]
fn early_wal_is_written_at_once_and_flushed_only_after_the_primary() {
    let replies = |send_from| {
        let pair = Pair::new(&format!("{SLOW_PRIMARY} send_from={send_from}"));
        let outcome = pair.run();
        assert_eq!(outcome.result, Ok(()));
        let stages: [fn(Positions) -> Lsn; 3] = [|it| it.write, |it| it.flush, |it| it.apply];
        stages.map(|stage| first_reply(&outcome, pair.start, stage))
    };
    let (stock, early) = (replies("flushed"), replies("written"));
    let gains: Vec<_> = stock
        .iter()
        .zip(early)
        .map(|(&stock, early)| ((stock - early).as_secs_f64() * 100.0).round())
        .collect();
    // In tens of milliseconds: the primary's fsync for the write, and only the standby's for the rest.
    assert_eq!(gains, [30.0, 1.0, 1.0]);
}

#[test]
fn a_standby_that_runs_ahead_of_the_primarys_flush_breaks_an_invariant() {
    let mut pair = Pair::new("volume=1MiB wal_rate=1MiB/s primary_fsync=300ms send_from=written");
    pair.receiver.retry_interval = None;
    pair.tamper = |message| match message {
        Message::Wal { span, .. } => Message::Wal {
            span,
            flushed: span.end,
        },
        other => other,
    };
    let failure = pair.run().result.unwrap_err();
    assert!(
        failure.message.contains("the primary could lose"),
        "{failure}"
    );
}
