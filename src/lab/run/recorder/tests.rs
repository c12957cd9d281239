use std::time::Duration;

use super::*;
use crate::lab::run::sample::Sample;
use crate::results::RunResult;
use crate::values::tcp_info::TcpInfo;
use crate::values::units::{Moment, Rate, Size};

/// Records a receiver that flushes each whole `message` of what `crossed` says has come by a given second.
fn record(settings: &str, message: Size, crossed: impl Fn(f64) -> f64) -> RunResult {
    let spec = RunSpec::of_words(settings);
    let (mut recorder, mut sample) = (Recorder::new(&spec), Sample::default());
    sample.progress.start(Moment::START);
    for millisecond in 1..1_000_000 {
        sample.at = Moment::START + Duration::from_millis(millisecond);
        let acked = Size((crossed(millisecond as f64 / 1e3) * f64::from(1 << 20)) as u64);
        sample.progress.bytes = Size(acked.bytes() / message.bytes() * message.bytes());
        if sample.progress.bytes > sample.progress.last.total {
            sample.progress.deliver(sample.at);
        }
        sample.tcp = Some(TcpInfo {
            acked,
            ..TcpInfo::default()
        });
        let samples = || [(NodeId::FIRST_STANDBY, sample)].into();
        if millisecond % 20 == 0 && recorder.record(&samples(), &mut |_| {}) == Ok(Phase::Done) {
            return RunResult::measured(
                &spec,
                &recorder.finish(Facts::default()),
                NodeId::FIRST_STANDBY,
            );
        }
    }
    panic!("the run never ended");
}

fn mib_per_second(result: &RunResult) -> f64 {
    result.throughput().map(Rate::as_mib_per_second).unwrap()
}

#[test]
fn large_messages_on_a_slow_link_are_timed_between_flushes() {
    // A fixed window of 5 s would hold one message or two: 3.2 or 6.4 MiB/s.
    let result = record("duration=5s", Size::mib(16), |seconds| 5.0 * seconds);
    assert!((mib_per_second(&result) - 5.0).abs() < 0.005, "{result:?}");
    assert_eq!(
        (result.measured_seconds().map(f64::round), result.warnings),
        (Some(13.0), vec![])
    );
}

#[test]
fn the_warm_up_outlasts_a_slow_climb() {
    // It climbs evenly to 40 MiB/s over six seconds.
    let result = record("", Size::kib(128), |t| {
        if t < 6.0 {
            t * t * 40.0 / 12.0
        } else {
            120.0 + (t - 6.0) * 40.0
        }
    });
    assert!(
        (mib_per_second(&result) - 40.0).abs() < 0.05
            && result.window.as_ref().map(|it| it.warmup_seconds) > Some(6.0),
        "{result:?}"
    );
    assert_eq!(result.window.as_ref().map(|it| it.settled), Some(true));
}

#[test]
fn a_run_that_never_settles_is_marked() {
    let result = record("", Size::kib(128), |seconds| seconds * seconds);
    assert_eq!(result.window.as_ref().map(|it| it.settled), Some(false));
    assert!(result.warnings[0].contains("never settled"));
}

#[test]
fn a_given_warm_up_comes_before_the_duration_and_drift_is_reported() {
    let result = record("warmup=1s duration=4s", Size::kib(128), |seconds| {
        10.0 * seconds * seconds
    });
    assert_eq!(
        (
            result
                .window
                .as_ref()
                .map(|it| it.warmup_seconds)
                .map(f64::round),
            result.measured_seconds().map(f64::round)
        ),
        (Some(1.0), Some(4.0))
    );
    assert!(result.warnings[0].contains("had not settled"));
}

#[test]
fn a_stream_that_stops_counts_its_silence() {
    let result = record("warmup=0", Size::kib(128), |seconds| {
        40.0 * seconds.min(2.0)
    });
    assert!(
        mib_per_second(&result) < 2.0 && result.warnings[0].contains("flushed nothing"),
        "{result:?}"
    );
}

#[test]
fn it_waits_for_the_large_messages_of_a_real_server_with_another_constant() {
    let settings = "postgres=/patched warmup=0 duration=150s wal_receiver_timeout=120s";
    let result = record(settings, Size::mib(16), |seconds| 0.25 * seconds);
    assert!((mib_per_second(&result) - 0.25).abs() < 0.001, "{result:?}");
}

#[test]
fn a_standby_ahead_of_the_primarys_flush_fails_the_run() {
    let spec = RunSpec::of_words("clients=1 send_from=written");
    let sample = Sample {
        flush_position: crate::wal::lsn::Lsn(1),
        load: Some(Default::default()),
        ..Sample::default()
    };
    let outcome =
        Recorder::new(&spec).record(&[(NodeId::FIRST_STANDBY, sample)].into(), &mut |_| {});
    assert_eq!(outcome.unwrap_err().exit_status(), 3);
}
