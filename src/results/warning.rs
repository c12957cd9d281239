//! What a reader of a result should know before trusting it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::network::LinkWarning;
use crate::network::topology::NodeId;
use crate::spec::RunSpec;
use crate::values::failure::Failure;
use crate::values::units::{Rate, Size, Spelling};
use crate::values::words;
use crate::wal::storage::WalWarning;

/// What a warning puts in doubt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    /// The set-up was obeyed, but may not be what was meant.
    SetUp,
    /// A longer run could give another figure.
    Length,
    /// The lab was short of CPU, so a run on an idle machine could give another figure.
    Starvation,
    /// The figure is that of this machine or of the model, and another would give another.
    Fidelity,
    /// A further run is missing or doubtful. The figures of the first stand.
    FollowUp,
}

/// What a run carries, which decides the words for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payload {
    Wal,
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Warning {
    MessageOutlastsTimeout {
        message: Size,
        takes: Duration,
        timeout: Duration,
        is_backlog: bool,
    },
    VolumeIsWrittenLive {
        volume: Size,
    },
    VolumeTakesLong {
        volume: Size,
        takes: Duration,
    },
    Wal(WalWarning),
    TransactionsFailed {
        count: u64,
    },

    EndedInWarmup(Payload),
    NeverSettled,
    Drifted {
        first_half: Rate,
        second_half: Rate,
    },
    Stalled {
        silence: Duration,
        connections: u64,
    },
    FewDeliveries {
        count: u64,
        payload: Payload,
    },
    FewRoundTrips,
    FewLosses {
        expected: f64,
    },
    EndedBeforeOutage {
        start: Duration,
    },

    WaitedForCore {
        share: f64,
    },
    /// The link dropped or delayed packets unasked.
    LinkFellBehind(LinkWarning),
    BusyWritingBacklog {
        share: f64,
    },
    MachineWasTheLimit,
    SettlesByChance {
        low: Rate,
        high: Rate,
    },

    WhileMeasuringHeadroom(Box<Warning>),
    HeadroomRunFailed(Failure),
    AdviceRunFailed(Failure),
    AdviceCannotBeTried,

    CascadingCandidate(String),
    OfStandby(String, Box<Warning>),
}

impl Warning {
    /// Says which standby it is about, where they differ.
    pub fn about(self, spec: &RunSpec, standby: NodeId) -> Self {
        if spec.is_cluster() {
            Self::OfStandby(spec.name(standby), Box::new(self))
        } else {
            self
        }
    }

    /// The word by which results files tell one kind of warning from another.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::MessageOutlastsTimeout { .. } => "message-outlasts-timeout",
            Self::CascadingCandidate(_) => "cascading-candidate",
            Self::OfStandby(_, warning) => warning.kind(),
            Self::VolumeIsWrittenLive { .. } => "volume-is-written-live",
            Self::VolumeTakesLong { .. } => "volume-takes-long",
            Self::Wal(_) => "wal",
            Self::TransactionsFailed { .. } => "transactions-failed",
            Self::EndedInWarmup(_) => "ended-in-warmup",
            Self::NeverSettled => "never-settled",
            Self::Drifted { .. } => "drifted",
            Self::Stalled { .. } => "stalled",
            Self::FewDeliveries { .. } => "few-deliveries",
            Self::FewRoundTrips => "few-round-trips",
            Self::FewLosses { .. } => "few-losses",
            Self::EndedBeforeOutage { .. } => "ended-before-outage",
            Self::WaitedForCore { .. } => "waited-for-core",
            Self::LinkFellBehind(_) => "link-fell-behind",
            Self::BusyWritingBacklog { .. } => "busy-writing-backlog",
            Self::MachineWasTheLimit => "machine-was-the-limit",
            Self::SettlesByChance { .. } => "model-misses-autotuning",
            Self::WhileMeasuringHeadroom(_) => "while-measuring-headroom",
            Self::HeadroomRunFailed(_) => "headroom-run-failed",
            Self::AdviceRunFailed(_) => "advice-run-failed",
            Self::AdviceCannotBeTried => "advice-cannot-be-tried",
        }
    }

    pub fn doubt(&self) -> Doubt {
        match self {
            Self::OfStandby(_, warning) => warning.doubt(),
            Self::MessageOutlastsTimeout { .. }
            | Self::CascadingCandidate(_)
            | Self::VolumeIsWrittenLive { .. }
            | Self::VolumeTakesLong { .. }
            | Self::Wal(_)
            | Self::TransactionsFailed { .. } => Doubt::SetUp,
            Self::EndedInWarmup(_)
            | Self::NeverSettled
            | Self::Drifted { .. }
            | Self::Stalled { .. }
            | Self::FewDeliveries { .. }
            | Self::FewRoundTrips
            | Self::FewLosses { .. }
            | Self::EndedBeforeOutage { .. } => Doubt::Length,
            Self::WaitedForCore { .. } | Self::LinkFellBehind(_) => Doubt::Starvation,
            Self::BusyWritingBacklog { .. }
            | Self::MachineWasTheLimit
            | Self::SettlesByChance { .. } => Doubt::Fidelity,
            Self::WhileMeasuringHeadroom(_)
            | Self::HeadroomRunFailed(_)
            | Self::AdviceRunFailed(_)
            | Self::AdviceCannotBeTried => Doubt::FollowUp,
        }
    }
}

impl Payload {
    fn name(self) -> &'static str {
        match self {
            Self::Wal => "WAL",
            Self::Other => "data",
        }
    }

    fn deliveries(self) -> &'static str {
        match self {
            Self::Wal => "flushes",
            Self::Other => "arrivals",
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = Duration::as_secs_f64;
        match self {
            Self::MessageOutlastsTimeout {
                message,
                takes,
                timeout,
                is_backlog,
            } => write!(
                f,
                "a message of {} takes at least {:.0} s on this link, but wal_receiver_timeout is \
                 {}: {}the receiver will hang up and start it again for ever; lower max_wal_send \
                 or raise the timeout",
                message.spell(),
                seconds(takes),
                timeout.spell(),
                if *is_backlog {
                    ""
                } else {
                    "once the standby is that far behind, "
                }
            ),
            Self::VolumeIsWrittenLive { volume } => write!(
                f,
                "with wal_rate, the run lasts until the primary has written {volume} of WAL at \
                 that rate, and the standby starts level with it; to copy that much first and \
                 then catch up, give base_backup in place of volume"
            ),
            Self::VolumeTakesLong { volume, takes } => write!(
                f,
                "all {volume} are sent as WAL, which is at least {} on this link; base_backup \
                 finds the time of such a copy in seconds",
                words::time(*takes)
            ),
            Self::Wal(warning) => warning.fmt(f),
            Self::CascadingCandidate(name) => write!(
                f,
                "synchronous_standby_names lists {name}, but commits never wait for a standby \
                 that streams from another"
            ),
            Self::OfStandby(name, warning) => write!(f, "{name}: {warning}"),
            Self::LinkFellBehind(warning) => warning.fmt(f),
            Self::TransactionsFailed { count } => write!(
                f,
                "{count} transactions ended in a deadlock or a serialization failure, and are not \
                 counted"
            ),
            Self::EndedInWarmup(payload) => write!(
                f,
                "the {} ran out during the warm-up, so the figure covers the whole transfer, slow \
                 start included",
                payload.name()
            ),
            Self::NeverSettled => f.write_str(
                "throughput never settled during the warm-up; give a longer warmup and duration",
            ),
            Self::Drifted {
                first_half,
                second_half,
            } => write!(
                f,
                "throughput had not settled: {first_half} in the first half, {second_half} in the \
                 second; give a longer warmup or duration"
            ),
            Self::Stalled {
                silence,
                connections,
            } => write!(
                f,
                "the standby flushed nothing in the last {:.0} s, and connected {connections} \
                 times",
                seconds(silence)
            ),
            Self::FewDeliveries { count, payload } => write!(
                f,
                "only {count} {} fell in the measured window; give a longer duration or more {}",
                payload.deliveries(),
                payload.name()
            ),
            Self::FewRoundTrips => {
                f.write_str("the measured window is under ten round trips; give a longer duration")
            }
            Self::FewLosses { expected } => write!(
                f,
                "only about {expected:.0} losses fall in the measured window, so the figure \
                 varies with the seed; give a longer duration"
            ),
            Self::EndedBeforeOutage { start } => {
                write!(
                    f,
                    "the run ended before the outage at {}; give a longer duration",
                    start.spell()
                )
            }
            Self::WaitedForCore { share } => write!(
                f,
                "a thread of the lab waited for a core {:.0}% of the time; free a core",
                share * 100.0
            ),
            Self::BusyWritingBacklog { share } => write!(
                f,
                "the backlog was used up, and writing more took {:.0}% of a core while measuring; \
                 give a shorter duration",
                share * 100.0
            ),
            Self::MachineWasTheLimit => f.write_str("this machine, not the link, was the limit"),
            Self::SettlesByChance { low, high } => write!(
                f,
                "chance decides how fast Linux runs here: with slightly different timing the \
                 model settled at as little as {low} and as much as {high}; plan for the lower, \
                 or measure several runs"
            ),
            Self::WhileMeasuringHeadroom(warning) => write!(f, "measuring the headroom: {warning}"),
            Self::HeadroomRunFailed(failure) => write!(
                f,
                "the headroom is not known, since a run with a backlog could not be made: \
                 {failure}"
            ),
            Self::AdviceCannotBeTried => f.write_str(
                "the advice is not verified, since it changes nothing that the lab can set",
            ),
            Self::AdviceRunFailed(failure) => write!(
                f,
                "the advice is not verified, since the run with it failed: {failure}"
            ),
        }
    }
}
