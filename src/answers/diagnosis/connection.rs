//! What holds back a walsender's TCP connection, from the kernel's figures for its socket.
//!
//! As in a lab, a window is the limit only if the throughput needs all of it on an *idle* path. A full link shows as
//! a queue, which lengthens the round trip, and as a rate that does not vary. Loss leaves no queue, and a rate that
//! rises and falls with the congestion window.

use std::time::Duration;

use super::explanation::{Explanation, FEWEST_LOOKS, watch_longer};
use super::track::{Point, Track, mean, median, rate, share};
use crate::answers::remedy::{Remedy, orderable_bandwidth};
use crate::answers::tcp::{self, Flow, LEAST_USE, Window};
use crate::network::tcp_settings::{Congestion, TcpSettings};
use crate::results::observation::LagCause;
use crate::spec::Setting;
use crate::values::tcp_info::{TcpConnection, TcpInfo};
use crate::values::units::{Rate, RateLimit, Share, Size, Spelling};
use crate::values::words::{self, percent};

/// A round trip that is this many times the idle one has a queue in it, or jitter.
const QUEUE: f64 = 1.3;
/// Jitter does not stretch a round trip this far.
const LONG_QUEUE: f64 = 3.0;
/// Scheduling and delayed acknowledgements add this much to any round trip.
const LEAST_QUEUE: Duration = Duration::from_millis(2);
/// The rate of a full link varies by less than these shares: with a queue, and with none.
const STEADY: f64 = 0.12;
const CONSTANT: f64 = 0.03;
/// BBR loses up to this share by probing a full link for more.
const BBR_OWN_LOSS: f64 = 0.005;
/// BBR does not slow down for less loss than this, so such loss does not explain a low rate.
const BBR_BEARS: f64 = 0.05;
/// The payload of a full-sized segment on Ethernet.
const PAYLOAD_SHARE: f64 = 1448.0 / 1500.0;
/// The share of a receive buffer that the lab's TCP offers as its window.
const WINDOW_SHARE: f64 = 0.85;
/// A rate is advised with this much to spare over the load.
const HEADROOM: f64 = 1.5;

pub struct Connection<'a> {
    samples: Vec<(Duration, &'a TcpConnection)>,
    first: &'a TcpInfo,
    last: &'a TcpInfo,
    length: Duration,
    pub throughput: Rate,
    /// What it must carry to keep up.
    demand: Rate,
}

impl<'a> Connection<'a> {
    /// None unless the last walsender's socket was seen often enough.
    pub fn of(points: &[Point<'a>]) -> Option<Self> {
        let pid = points.last()?.sender?.pid;
        let own = points
            .iter()
            .filter(|it| it.sender.is_some_and(|it| it.pid == pid));
        let samples: Vec<_> = own.filter_map(|it| Some((it.at, it.tcp()?))).collect();
        let (&(start, first), &(end, last)) =
            (samples.first()?, samples.get(FEWEST_LOOKS - 1..)?.last()?);
        let throughput = Rate::of(last.info.acked - first.info.acked, end - start);
        // A subscriber is sent rows, so the WAL's rate is converted by what was sent for the WAL that was passed.
        let [written, sent] = [
            rate(points, |it| Some(it.position)),
            rate(points, |it| it.reached.sent),
        ]
        .map(|rate| rate.unwrap_or_default().bytes_per_second());
        Some(Self {
            first: &first.info,
            last: &last.info,
            length: end - start,
            throughput,
            demand: throughput.times(if sent > 0.0 { written / sent } else { 1.0 }),
            samples,
        })
    }

    fn mean(&self, size: impl Fn(&TcpInfo) -> Size) -> f64 {
        mean(
            self.samples
                .iter()
                .map(|(_, it)| size(&it.info).bytes() as f64),
        )
        .unwrap_or_default()
    }

    fn share(&self, holds: impl Fn(&TcpInfo) -> bool) -> f64 {
        share(&self.samples, |(_, it)| holds(&it.info))
    }

    /// The share of the time that the peer's window held data back.
    pub fn held_by_peer(&self) -> f64 {
        let held = self
            .last
            .rwnd_limited
            .saturating_sub(self.first.rwnd_limited);
        held.div_duration_f64(self.length).min(1.0)
    }

    /// The peer has stopped reading: data waits, and none is on its way.
    pub fn is_unread(&self) -> bool {
        self.share(|it| it.unsent > Size::ZERO && it.in_flight == Size::ZERO) >= 0.5
    }

    /// The peer acknowledges all that it is given, and no more is waiting.
    pub fn is_drained(&self) -> bool {
        self.share(|it| it.unsent == Size::ZERO && it.in_flight + it.in_flight < it.send_buffer)
            >= 0.8
            && self.mean(|it| it.in_flight) < 0.7 * self.mean(|it| it.cwnd)
    }

    pub fn silence(&self) -> Option<Explanation> {
        let is_silent =
            self.throughput == Rate::ZERO && self.share(|it| it.in_flight > Size::ZERO) == 1.0;
        let evidence = format!(
            "{} are in flight, and nothing has been acknowledged for {}, so the path or the standby's host is down.",
            self.last.in_flight,
            words::time(self.length)
        );
        let next = Remedy::say(
            "See whether the standby's host is up, and whether a firewall has dropped the connection.",
        );
        is_silent.then(|| {
            Explanation::unknown(&[LagCause::Loss, LagCause::NotStreaming], evidence, next)
        })
    }

    fn resent(&self) -> u64 {
        self.last
            .retransmitted_segments
            .saturating_sub(self.first.retransmitted_segments)
    }

    fn sent(&self) -> u64 {
        self.last
            .sent_segments
            .saturating_sub(self.first.sent_segments)
    }

    fn resent_share(&self) -> f64 {
        Share::of(self.resent(), self.sent()).fraction()
    }

    fn loaded_rtt(&self) -> Duration {
        median(self.samples.iter().map(|(_, it)| it.info.rtt)).unwrap_or_default()
    }

    /// The round trip over the idle one.
    fn stretch(&self) -> f64 {
        let loaded = self.loaded_rtt().saturating_sub(LEAST_QUEUE);
        loaded.div_duration_f64(self.last.min_rtt.max(Duration::from_micros(1)))
    }

    /// The deviation of the delivery rate between looks, over its mean.
    fn variation(&self) -> Option<f64> {
        // A shorter stretch than this would show the bursts of a single round trip.
        let shortest = (self.loaded_rtt() * 3).max(Duration::from_millis(450));
        let delivered = |from: &TcpConnection, to: &TcpConnection| match from
            .delivered_segments
            .zip(to.delivered_segments)
        {
            Some((from, to)) => f64::from(to.wrapping_sub(from)),
            None => (to.info.acked - from.info.acked).bytes() as f64,
        };
        let (mut rates, mut from) = (Vec::new(), self.samples[0]);
        for &to in &self.samples {
            if to.0 - from.0 >= shortest {
                rates.push(delivered(from.1, to.1) / (to.0 - from.0).as_secs_f64());
                from = to;
            }
        }
        let usual = mean(rates.iter().copied()).filter(|&it| rates.len() >= 2 && it > 0.0)?;
        Some(mean(rates.iter().map(|rate| (rate - usual).powi(2)))?.sqrt() / usual)
    }

    /// Linux reports the peer's window from 5.4. Before that, a window that holds data back is what is in flight.
    fn peer_window(&self) -> Size {
        let windows = self
            .samples
            .iter()
            .map(|(_, it)| it.info.peer_window.unwrap_or(it.info.in_flight));
        windows.max().unwrap_or_default()
    }

    /// The window that all the data in flight fills, with the share of it that an idle path would need.
    fn full_window(&self) -> Option<(LagCause, f64)> {
        let samples: Vec<_> = self
            .samples
            .iter()
            .map(|(at, it)| (*at, &it.info))
            .collect();
        let full = Flow::of(&samples, self.last.min_rtt)?.full_buffer()?;
        Some(match full.window {
            Window::Receive => (LagCause::ReceiveWindow, full.needed),
            _ => (LagCause::SendBuffer, full.needed),
        })
    }

    /// The limit of a connection that always has data waiting, if the network's figures show one.
    pub fn limit(&self, track: &Track) -> Option<Explanation> {
        if self.is_unread() {
            return None;
        }
        let (stretch, variation) = (self.stretch(), self.variation());
        let varies_less = |most: f64| variation.is_some_and(|it| it < most);
        let is_full_link = stretch >= QUEUE && varies_less(STEADY);
        let unclear = |possible: &[LagCause], next| {
            Some(Explanation::unknown(possible, self.figures(), next))
        };
        match self.full_window() {
            Some((cause, used)) if used >= LEAST_USE && stretch < QUEUE => {
                Some(self.small_window(cause, track))
            }
            Some(_) if is_full_link && (self.resent() > 0 || stretch >= LONG_QUEUE) => {
                Some(self.full_link(track))
            }
            Some((cause, _)) if stretch >= QUEUE && self.resent() == 0 => {
                let larger = "The round trip is stretched by a queue or by jitter. If larger buffers do not raise the rate, the link is full.";
                unclear(
                    &[cause, LagCause::Bandwidth],
                    self.larger_buffers(cause, track, larger),
                )
            }
            _ if self.held_by_peer() > 0.5 || self.share(|it| it.unsent > Size::ZERO) < 0.5 => None,
            _ if is_full_link => Some(self.full_link(track)),
            _ if self.is_bbr() && self.resent_share() < BBR_OWN_LOSS && varies_less(STEADY) => {
                Some(self.full_link(track))
            }
            _ if self.last.retransmitted_segments == 0 => None,
            _ if variation.is_none() || self.is_bbr() && self.resent_share() < BBR_BEARS => {
                unclear(&[LagCause::Loss, LagCause::Bandwidth], watch_longer())
            }
            _ if self.resent() > 0
                && varies_less(if self.is_bbr() { STEADY } else { CONSTANT }) =>
            {
                let next = Remedy::say(
                    "The rate is as even as a full link's, but no queue shows. If a second stream over the path adds \
                     nothing to the total, the link is full.",
                );
                unclear(&[LagCause::Loss, LagCause::Bandwidth], next)
            }
            _ => Some(self.loss(track)),
        }
    }

    fn is_bbr(&self) -> bool {
        self.samples[0].1.congestion.starts_with("bbr")
    }

    pub fn figures(&self) -> String {
        format!(
            "The connection carries {}, with {} in flight and a round trip of {} against {} when idle, and sent {} segments again.",
            self.throughput,
            Size(self.mean(|it| it.in_flight) as u64),
            words::time(self.loaded_rtt()),
            words::time(self.last.min_rtt),
            self.resent()
        )
    }

    fn small_window(&self, cause: LagCause, track: &Track) -> Explanation {
        let window = match cause {
            LagCause::SendBuffer => format!("a {} send buffer", self.last.send_buffer),
            _ => format!("the standby's receive window of {}", self.peer_window()),
        };
        let evidence = format!(
            "{} were in flight against {window}, which allows {} on a round trip of {}.",
            Size(self.mean(|it| it.in_flight) as u64),
            self.throughput,
            words::time(self.last.min_rtt)
        );
        let remedy = self.larger_buffers(
            cause,
            track,
            "Raise the TCP buffers, then reconnect the standby.",
        );
        let explanation = Explanation::named(cause, evidence, remedy);
        match cause {
            LagCause::SendBuffer => explanation.learn(Setting::TcpWmem, &self.last.send_buffer),
            _ => explanation.learn(Setting::TcpRmem, &receive_buffer_for(self.peer_window())),
        }
    }

    /// The other buffer is raised too where it would be the next limit.
    fn larger_buffers(&self, cause: LagCause, track: &Track, text: &str) -> Remedy {
        let rate = self.throughput.times(4.0).max(self.demand.times(HEADROOM));
        let needed = tcp::buffer_for(rate, self.last.min_rtt);
        let mut remedy = Remedy::say(format!("{text} Keep any larger value that a host has."));
        let tcp_wmem = track
            .watched
            .host
            .tcp_wmem
            .unwrap_or(TcpSettings::PLAIN.tcp_wmem);
        if cause == LagCause::SendBuffer || needed > tcp_wmem.0 {
            remedy = remedy.raise_tcp_wmem(needed.max(tcp_wmem.0), track.sending_host());
        }
        if cause == LagCause::ReceiveWindow
            || needed > TcpSettings::PLAIN.tcp_rmem.0.max(self.peer_window())
        {
            remedy = remedy.raise_tcp_rmem(needed, &format!("the {}", track.noun()));
        }
        remedy
    }

    fn full_link(&self, track: &Track) -> Explanation {
        let bandwidth = |payload: Rate| {
            let kbit = payload.bits_per_second() as f64 / PAYLOAD_SHARE / 1e4;
            Rate::from_bits_per_second(kbit.round().max(1.0) as u64 * 10_000)
        };
        let evidence = format!(
            "The path gives it a steady {}, or {}. Its round trip is {} against {} when idle.",
            self.throughput,
            bandwidth(self.throughput).spell(),
            words::time(self.loaded_rtt()),
            words::time(self.last.min_rtt)
        );
        let wider = orderable_bandwidth(bandwidth(
            self.throughput.times(2.0).max(self.demand.times(HEADROOM)),
        ));
        let instead = match track.is_logical() {
            true => "Publishing fewer tables or columns may do instead.",
            false => "If the WAL holds many full-page images, wal_compression may do instead.",
        };
        let text = format!(
            "Get more bandwidth, such as {}, or take other traffic off the link. {instead}",
            wider.spell()
        );
        Explanation::named(
            LagCause::Bandwidth,
            evidence,
            Remedy::say(text).set(Setting::Bandwidth, &wider),
        )
        .learn(
            Setting::Bandwidth,
            &RateLimit::At(bandwidth(self.throughput)),
        )
    }

    fn loss(&self, track: &Track) -> Explanation {
        // A small congestion window outlasts the loss that caused it.
        let (resent, sent, when) = match self.resent() {
            0 => (
                self.last.retransmitted_segments,
                self.last.sent_segments,
                " since it connected",
            ),
            resent => (resent, self.sent(), ""),
        };
        let lost = Share::of(resent, sent);
        let evidence = format!(
            "{resent} of {sent} segments ({}) were sent again{when}. That left a congestion window of {}, which allows {} on a round trip of {}.",
            lost.spell(),
            Size(self.mean(|it| it.cwnd) as u64),
            self.throughput,
            words::time(self.last.min_rtt)
        );
        let remedy = match self.is_bbr() {
            true => Remedy::say("BBR is already in use, so only a cleaner path helps."),
            false => Remedy::use_bbr(track.sending_host()).adding(&format!(
                "It holds for new connections, so reconnect the {}. A policer or a full link with a short queue drops \
                 segments in the same way, and then only bandwidth helps.",
                track.noun()
            )),
        };
        Explanation::named(LagCause::Loss, evidence, remedy).learn(Setting::Loss, &lost)
    }

    pub fn closed_window(&self) -> String {
        format!(
            "Its receive window held data back {} of the time, so it does not read what it is sent.",
            percent(self.held_by_peer())
        )
    }
}

/// What any connection shows of the link and of the primary's host, whether or not it is held back.
pub fn learned(track: &Track) -> Vec<(Setting, String)> {
    let Some(last) = track.points.iter().rev().find_map(Point::tcp) else {
        return Vec::new();
    };
    let host = track.watched.host;
    let windows = track
        .points
        .iter()
        .filter_map(|it| it.tcp()?.info.peer_window);
    // A window that autotuning has not had to grow says nothing of how far it could.
    let tcp_rmem = windows
        .max()
        .map(receive_buffer_for)
        .filter(|&it| it > TcpSettings::PLAIN.tcp_rmem.0);
    let is_fast = rate(&track.points, |it| it.reached.sent) > Some(Rate::mbit(500));
    let settings = [
        (Setting::Rtt, track.round_trip().map(|it| it.spell())),
        (
            Setting::Bandwidth,
            is_fast.then(|| RateLimit::Unlimited.spell()),
        ),
        (
            Setting::Congestion,
            Congestion::parse(&last.congestion)
                .ok()
                .map(|it| it.spell()),
        ),
        (Setting::TcpWmem, host.tcp_wmem.map(|it| it.spell())),
        (Setting::TcpRmem, tcp_rmem.map(|it| it.spell())),
        (
            Setting::TcpSlowStartAfterIdle,
            host.slow_start_after_idle.map(|it| it.spell()),
        ),
    ];
    settings
        .into_iter()
        .filter_map(|(setting, value)| Some((setting, value?)))
        .collect()
}

fn receive_buffer_for(window: Size) -> Size {
    Size::kib(
        (window.bytes() as f64 / WINDOW_SHARE / 1024.0)
            .ceil()
            .max(4.0) as u64,
    )
}
