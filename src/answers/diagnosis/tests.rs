use std::time::{Duration, SystemTime};

use proptest::prelude::*;

use super::*;
use crate::backends::postgres::inspect::facts::Facts;
use crate::backends::postgres::inspect::rows::{
    Look, Process, Receiver, Sender, Slot, Subscription, Worker,
};
use crate::backends::postgres::{Version, WaitEvent};
use crate::replication::primary::{Stages, WalRate};
use crate::results::observation::{Cause, Diagnosis, Health, IncidentKind, Observation, TimeOfDay};
use crate::spec::LagTarget;
use crate::values::tcp_info::{TcpConnection, TcpInfo};
use crate::values::units::{Rate, Size, Spelling};
use crate::wal::lsn::Lsn;

const MIB: f64 = 1_048_576.0;

/// A walsender's row, with its four positions in MiB.
fn sender(pid: u32, [sent, write, flush, apply]: [u64; 4]) -> Sender {
    let positions = Stages {
        sent,
        write,
        flush,
        apply,
    };
    Sender {
        pid,
        name: "walreceiver".to_owned(),
        state: Some("streaming".to_owned()),
        positions: positions.map(|mib| Some(Lsn(mib << 20))),
        ..Sender::default()
    }
}

fn look(mib: u64, senders: Vec<Sender>) -> Look {
    Look {
        flushed: Some(Lsn(mib << 20)),
        senders: Some(senders),
        ..Look::default()
    }
}

fn facts() -> Facts {
    Facts {
        version: Version::from_number(180000),
        sees_all: true,
        settings: [("wal_receiver_timeout".to_owned(), "60000".to_owned())].into(),
        ..Facts::default()
    }
}

/// Servers that were each looked at once a second.
fn watched_together<const N: usize>(rounds: impl IntoIterator<Item = [Look; N]>) -> Watch {
    let labels = (0..N).map(|number| format!("db{number}")).collect();
    let mut watch = Watch::new(
        labels,
        HostSettings::default(),
        None,
        TimeOfDay(SystemTime::UNIX_EPOCH),
    );
    for (looks, second) in rounds.into_iter().zip(0..) {
        for (server, look) in looks.into_iter().enumerate() {
            let at = Duration::from_secs(second);
            watch.record(server, &facts(), Look { at, ..look });
        }
        watch.review();
    }
    watch
}

fn watched(looks: impl IntoIterator<Item = Look>) -> Watch {
    watched_together(looks.into_iter().map(|look| [look]))
}

fn diagnose(mut watch: Watch) -> Observation {
    watch.conclude()
}

/// A standby that has flushed all that a primary writes at 10 MiB/s, and is so many MiB short of replaying it.
fn replaying(lag: impl Fn(u64) -> u64) -> Observation {
    diagnose(watched((0..=10).map(|second| {
        let end = 1000 + 10 * second;
        look(end, vec![sender(7, [end, end, end, end - lag(second)])])
    })))
}

fn first(observation: &Observation) -> &Diagnosis {
    &observation.standbys[0].diagnosis
}

#[test]
fn the_trace_holds_each_byte_once_however_it_is_joined() {
    let watched = watched([100, 130, 142, 128, 144].map(|mib| look(mib, vec![])));
    let written = watched.written();
    let trace = |most| WalRate::from_steps(written.steps(most)).unwrap().spell();
    assert_eq!(trace(4), "30MiB/s@1s+12MiB/s@1s+0@1s+2MiB/s@1s");
    assert_eq!(trace(3), "21MiB/s@2s+1MiB/s@2s");
    assert_eq!(written.total(), Some(Size::mib(44)));
}

#[test]
fn namesakes_stay_apart_and_a_reconnection_is_the_same_standby() {
    let found = diagnose(watched([
        look(
            100,
            vec![sender(7, [100, 99, 99, 60]), sender(8, [90, 80, 79, 79])],
        ),
        look(
            110,
            vec![sender(9, [100, 90, 89, 89]), sender(7, [110, 109, 109, 60])],
        ),
    ]));
    let lags: Vec<_> = found
        .standbys
        .iter()
        .map(|it| it.lag.apply.mean_bytes)
        .collect();
    assert_eq!(lags, [Some(45.0 * MIB), Some(21.0 * MIB)]);
}

#[test]
fn the_trend_gives_the_verdict_and_the_time_to_catch_up() {
    let growing = replaying(|second| 1 + 4 * second);
    assert_eq!(first(&growing).verdict, Health::FallingBehind);
    let growth = first(&growing).lag_growth_bytes_per_second.unwrap();
    assert!((growth / MIB - 4.0).abs() < 0.01, "{growth}");

    let shrinking = replaying(|second| 500 - 20 * second);
    assert_eq!(first(&shrinking).verdict, Health::CatchingUp);
    assert_eq!(
        first(&shrinking).catch_up_seconds.map(f64::round),
        Some(15.0)
    );

    assert_eq!(first(&replaying(|_| 50)).verdict, Health::Behind);
    assert_eq!(
        first(&replaying(|second| 10 * second)).verdict,
        Health::Stuck
    );
    assert_eq!(first(&replaying(|_| 1)).verdict, Health::Healthy);
}

#[test]
fn the_primarys_views_alone_name_no_cause() {
    let found = replaying(|second| 1 + 4 * second);
    assert_eq!(first(&found).found.cause, Cause::Unknown);
    assert!(
        first(&found)
            .found
            .possible_causes
            .contains(&Cause::ReplayCpu)
    );
    assert!(
        !first(&found)
            .found
            .possible_causes
            .contains(&Cause::ReplayPaused)
    );
    assert!(first(&found).found.advice.as_ref().unwrap().lines[0].starts_with("--standby"));
}

#[test]
fn a_time_that_postgresql_has_not_updated_is_not_shown_as_fresh() {
    let found = diagnose(watched((0..=8).map(|second| {
        let end = 101 + second;
        let lags = Stages::all(Some(Duration::from_millis(10)));
        look(
            end,
            vec![Sender {
                lags,
                ..sender(7, [end, end, end, 100])
            }],
        )
    })));
    assert_eq!(found.standbys[0].lag.apply.max_ms, Some(8000.0));
}

#[test]
fn a_standby_that_vanishes_keeps_its_row_and_misses_any_target() {
    let found = diagnose(watched([
        look(100, vec![sender(7, [100; 4])]),
        look(112, vec![]),
    ]));
    assert_eq!(first(&found).verdict, Health::Disconnected);
    assert_eq!(first(&found).lag_bytes, Some(12 << 20));
    let missed = check(&found, LagTarget::parse("1GiB").ok());
    assert_eq!(missed.unwrap_err().exit_status(), 4);
}

#[test]
fn a_lag_that_is_older_than_the_watch_does_not_pass_a_longer_target() {
    let found = replaying(|second| 500 + 10 * second);
    let status = |target| {
        let checked = check(
            &Observation {
                incidents: Vec::new(),
                ..found.clone()
            },
            LagTarget::parse(target).ok(),
        );
        checked.map_or_else(|failure| failure.exit_status(), |()| 0)
    };
    assert_eq!(["5s", "1min", "100MiB", "1GiB"].map(status), [4, 1, 4, 0]);
}

#[test]
fn the_loss_that_bbr_causes_on_a_full_link_is_not_the_cause() {
    let cause = |congestion: &str, mib_each_second: [u64; 2]| {
        let found = diagnose(watched((0..=10).map(|second| {
            let sent: u64 = mib_each_second.iter().cycle().take(second as usize).sum();
            let info = TcpInfo {
                rtt: Duration::from_millis(122),
                min_rtt: Duration::from_millis(121),
                in_flight: Size::kib(400),
                unsent: Size::mib(3),
                send_buffer: Size::mib(4),
                acked: Size::mib(sent),
                sent_segments: sent * 724,
                retransmitted_segments: sent,
                ..TcpInfo::default()
            };
            let tcp = Some(Box::new(TcpConnection {
                info,
                congestion: congestion.to_owned(),
                delivered_segments: None,
            }));
            look(
                200 + 7 * second,
                vec![Sender {
                    tcp,
                    ..sender(7, [100 + sent; 4])
                }],
            )
        })));
        first(&found).found.cause
    };
    assert_eq!(cause("bbr", [3, 3]), Cause::Bandwidth);
    assert_eq!(cause("bbr", [2, 4]), Cause::Unknown);
    assert_eq!(cause("cubic", [2, 4]), Cause::Loss);
}

#[test]
fn a_conflict_with_the_look_itself_is_not_the_cause() {
    let cause = |oldest_snapshot: Option<Process>| {
        let conflict = WaitEvent {
            class: "IPC".to_owned(),
            name: "RecoveryConflictSnapshot".to_owned(),
        };
        let receiver = Receiver {
            status: Some("streaming".to_owned()),
            ..Receiver::default()
        };
        let found = diagnose(watched((0..9).map(|second| Look {
            in_recovery: true,
            received: Some(Lsn((200 + 3 * second) << 20)),
            replayed: Some(Lsn((100 + second) << 20)),
            receiver: Some(Some(receiver.clone())),
            startup: Some(Process {
                wait: (second % 2 == 0).then(|| conflict.clone()),
                ..Process::default()
            }),
            oldest_snapshot: oldest_snapshot.clone(),
            ..Look::default()
        })));
        found.upstream.unwrap().found.cause
    };
    assert_eq!(cause(None), Cause::ReplayCpu);
    assert_eq!(cause(Some(Process::default())), Cause::ReplayConflict);
}

/// A standby, watched alone, that receives 1 MiB/s and replays `replayed` MiB/s while it waits in `event`.
fn waiting_in(class: &str, event: &str, replayed: u64) -> Diagnosis {
    let found = diagnose(watched((0..9).map(|second| Look {
        in_recovery: true,
        received: Some(Lsn((200 + second) << 20)),
        replayed: Some(Lsn((100 + replayed * second) << 20)),
        receiver: Some(Some(Receiver {
            status: Some("streaming".to_owned()),
            ..Receiver::default()
        })),
        startup: Some(Process {
            wait: Some(WaitEvent {
                class: class.to_owned(),
                name: event.to_owned(),
            }),
            ..Process::default()
        }),
        oldest_snapshot: Some(Process::default()),
        ..Look::default()
    })));
    found.upstream.unwrap()
}

#[test]
fn a_delayed_standby_is_not_promised_to_catch_up() {
    assert_eq!(
        waiting_in("IO", "DataFileRead", 5).verdict,
        Health::CatchingUp
    );
    let delayed = waiting_in("Timeout", "RecoveryApplyDelay", 5);
    assert_eq!(
        (delayed.verdict, delayed.catch_up_seconds),
        (Health::Behind, None)
    );
}

#[test]
fn only_a_replay_that_works_gives_the_lab_a_rate() {
    assert!(waiting_in("IO", "DataFileRead", 1).is_reproducible);
    assert!(!waiting_in("IO", "DataFileRead", 0).is_reproducible);
    for replayed in [0, 1] {
        let held = waiting_in("IPC", "RecoveryConflictSnapshot", replayed);
        assert_eq!(
            (held.found.cause, held.is_reproducible),
            (Cause::ReplayConflict, false)
        );
    }
}

#[test]
fn a_slot_that_nothing_uses_has_a_time_until_its_limit() {
    let found = diagnose(watched((0..=4).map(|second| Look {
        slots: vec![Slot {
            restart: Some(Lsn(1 << 20)),
            room: Some(Size::mib(108 - 2 * second)),
            ..Slot::default()
        }],
        ..look(237 + 2 * second, vec![])
    })));
    let slot = &found.slots[0];
    assert_eq!(slot.retained_bytes, Some(244 << 20));
    assert_eq!(slot.growth_bytes_per_second, Some(2.0 * MIB));
    assert_eq!(slot.seconds_until_limit.map(f64::round), Some(50.0));
}

fn any_position() -> impl Strategy<Value = Option<Lsn>> {
    let position = prop_oneof![1..100u64, 1 << 20..1u64 << 30, any::<u64>()];
    proptest::option::weighted(0.9, position.prop_map(Lsn))
}

fn any_socket() -> impl Strategy<Value = TcpConnection> {
    let figure = prop_oneof![Just(0), 0..1u64 << 24, 0..1u64 << 32];
    proptest::array::uniform8(figure).prop_map(|it| TcpConnection {
        info: TcpInfo {
            rtt: Duration::from_micros(it[0]),
            min_rtt: Duration::from_micros(it[1]),
            in_flight: Size(it[2]),
            unsent: Size(it[3]),
            send_buffer: Size(it[4]),
            acked: Size(it[5]),
            retransmitted_segments: it[6],
            rwnd_limited: Duration::from_micros(it[7]),
            ..TcpInfo::default()
        },
        ..TcpConnection::default()
    })
}

prop_compose! {
    fn any_look()(
        flushed in any_position(),
        [sent, write, flush, apply] in [any_position(), any_position(), any_position(), any_position()],
        lag in proptest::option::of(any::<u32>()),
        tcp in proptest::option::weighted(0.9, any_socket()),
        is_connected in proptest::bool::weighted(0.95),
    ) -> Look {
        let sender = Sender {
            positions: Stages { sent, write, flush, apply },
            lags: Stages::all(lag.map(|it| Duration::from_millis(it.into()))),
            tcp: tcp.map(Box::new),
            ..sender(7, [0; 4])
        };
        Look { flushed, ..look(0, Vec::from_iter(is_connected.then_some(sender))) }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_a_server_says_a_standby_that_is_not_healthy_gets_advice(
        looks in proptest::collection::vec(any_look(), 2..12),
    ) {
        for standby in diagnose(watched(looks)).standbys {
            let diagnosis = standby.diagnosis;
            let is_healthy = diagnosis.verdict == Health::Healthy;
            prop_assert_eq!(diagnosis.found.cause == Cause::None, is_healthy);
            prop_assert_eq!(diagnosis.found.advice.is_none(), is_healthy);
        }
    }
}

#[test]
fn a_standby_alone_is_not_healthy_once_even_an_idle_upstream_would_have_answered() {
    let after = |seconds: u64| {
        let receiver = Receiver {
            status: Some("streaming".to_owned()),
            silence: Some(Duration::from_secs(seconds)),
            ..Receiver::default()
        };
        let look = Look {
            in_recovery: true,
            received: Some(Lsn(1 << 24)),
            replayed: Some(Lsn(1 << 24)),
            receiver: Some(Some(receiver)),
            senders: Some(Vec::new()),
            ..Look::default()
        };
        let found = diagnose(watched(vec![look; 4]));
        let passes = check(&found, Some(LagTarget::Size(Size::mib(1)))).is_ok();
        (first(&found).verdict, passes)
    };
    assert_eq!(after(20), (Health::Healthy, true));
    assert_eq!(after(40), (Health::Unknown, false));
}

#[test]
fn every_cause_has_one_paragraph() {
    let error = Cause::parse("").unwrap_err().to_string();
    let mut words: Vec<_> = error.split_once("one of ").unwrap().1.split(", ").collect();
    let mut explained: Vec<_> = glossary().iter().map(|it| it.word).collect();
    words.sort_unstable();
    explained.sort_unstable();
    assert_eq!(words, explained);
}

#[test]
fn a_long_watch_keeps_its_incidents_and_its_peak_but_few_looks() {
    let watch = watched((0..5000u64).map(|second| {
        let end = 1000 + second;
        let applied = if (100..160).contains(&second) {
            1100
        } else {
            end
        };
        look(end, vec![sender(7, [end, end, end, applied])])
    }));
    assert!(watch.looks().len() <= 61);
    let found = diagnose(watch);
    let [incident] = &found.incidents[..] else {
        panic!("{:?}", found.incidents);
    };
    assert_eq!(incident.kind, IncidentKind::StandbyLagging);
    let times = [incident.began_at, incident.ended_at.unwrap()].map(|it| it.without_date());
    assert_eq!(times, ["00:01:41Z", "00:02:40Z"]);
    assert_eq!(first(&found).peak_lag_bytes, Some(59 << 20));
    let series = &found.standbys[0].series;
    assert!(series.len() <= 512);
    assert_eq!(
        series.iter().map(|it| it.1[3]).max(),
        Some(Some(Size::mib(59)))
    );
    assert!(check(&found, None).is_ok());
}

#[test]
fn a_standby_that_streams_its_segment_again_is_not_stuck() {
    let found = diagnose(watched((0..=8).map(|second| {
        let arrived = 96 + second;
        look(
            200 + second,
            vec![sender(7, [arrived, arrived, arrived, 110])],
        )
    })));
    assert_eq!(first(&found).verdict, Health::FallingBehind);
}

#[test]
fn a_subscriber_has_applied_what_it_received_only_once_it_waits_for_more() {
    let lag = |class: &str| {
        let publisher = Look {
            slots: vec![Slot {
                name: "orders_sync_12".to_owned(),
                is_logical: true,
                active_pid: Some(7),
                ..Slot::default()
            }],
            ..look(150, vec![sender(7, [150, 100, 100, 100])])
        };
        let wait = WaitEvent {
            class: class.to_owned(),
            name: String::new(),
        };
        let subscriber = Look {
            subscriptions: vec![Subscription {
                slot: Some("orders_sync_12".to_owned()),
                is_enabled: true,
                ..Subscription::default()
            }],
            workers: vec![Worker {
                received: Some(Lsn(150 << 20)),
                process: Some(Process {
                    wait: Some(wait),
                    ..Process::default()
                }),
                ..Worker::default()
            }],
            ..Look::default()
        };
        let found = diagnose(watched_together(vec![[publisher, subscriber]; 5]));
        (first(&found).verdict, first(&found).lag_bytes)
    };
    assert_eq!(lag("Activity"), (Health::Healthy, Some(0)));
    assert_eq!(lag("Timeout"), (Health::Stuck, Some(50 << 20)));
}

#[test]
fn a_round_trip_that_may_hide_a_queue_does_not_blame_the_buffer() {
    // Each look has 100 ms for each MiB in flight if the link is full, and 400 ms if it is not.
    let cause = |age: u64, mib_in_flight: [u64; 2], is_link_full: bool| {
        let mut acked = Size::ZERO;
        let found = diagnose(watched((0..=10).map(|second| {
            let mib = mib_in_flight[second as usize % 2];
            let rtt = Duration::from_millis(if is_link_full { 100 * mib } else { 400 });
            acked += Rate::of(Size::mib(mib), rtt).size_in(Duration::from_secs(1));
            let info = TcpInfo {
                rtt,
                min_rtt: Duration::from_millis(400),
                in_flight: Size::mib(mib),
                unsent: Size::mib(5 - mib),
                send_buffer: Size::mib(5),
                acked,
                ..TcpInfo::default()
            };
            let sender = Sender {
                tcp: Some(Box::new(TcpConnection {
                    info,
                    ..TcpConnection::default()
                })),
                process: Some(Process {
                    age: Some(Duration::from_secs(age)),
                    ..Process::default()
                }),
                ..sender(7, [100 + (acked.bytes() >> 20); 4])
            };
            look(500 + 20 * second, vec![sender])
        })));
        first(&found).found.cause
    };
    assert_eq!(cause(60, [4, 4], false), Cause::SendBuffer);
    assert_eq!(cause(3600, [4, 4], true), Cause::Unknown);
    assert_eq!(cause(3600, [4, 5], true), Cause::Unknown);
    assert_eq!(cause(3600, [4, 5], false), Cause::SendBuffer);
}

/// A standby alone, 100 MiB behind, whose replay waits in each of these for five looks.
fn held_in(events: &[(&str, &str)], is_streaming: bool) -> Observation {
    let looks = (0..events.len() * 5).map(|second| {
        let (class, name) = events[second / 5];
        let wait = WaitEvent {
            class: class.to_owned(),
            name: name.to_owned(),
        };
        let receiver = Receiver {
            status: Some("streaming".to_owned()),
            ..Receiver::default()
        };
        Look {
            in_recovery: true,
            received: Some(Lsn(200 << 20)),
            replayed: Some(Lsn(100 << 20)),
            receiver: Some(is_streaming.then_some(receiver)),
            startup: Some(Process {
                wait: Some(wait),
                ..Process::default()
            }),
            ..Look::default()
        }
    });
    diagnose(watched(looks))
}

#[test]
fn a_cause_is_not_forgotten_when_another_follows_it() {
    let (lock, read) = (("Lock", "relation"), ("IO", "DataFileRead"));
    let found = held_in(&[lock, read, read, read], true);
    let causes = found
        .incidents
        .iter()
        .map(|it| (it.found.cause, it.ended_at.is_some()));
    assert_eq!(
        Vec::from_iter(causes),
        [(Cause::ReplayIo, false), (Cause::ReplayConflict, true)]
    );
    assert!(first(&found).lag_bytes_is_lower_bound);
}

#[test]
fn the_source_of_the_wal_decides_which_delay_limits_a_conflict() {
    for (is_streaming, setting) in [(true, "streaming_delay"), (false, "archive_delay")] {
        let found = held_in(&[("Lock", "relation")], is_streaming);
        let advice = first(&found).found.advice.as_ref().unwrap();
        assert!(advice.text.contains(setting), "{advice:?}");
    }
}
