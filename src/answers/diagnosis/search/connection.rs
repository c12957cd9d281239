//! What holds back a walsender's TCP connection, from the kernel's figures for its socket.
//!
//! As in a lab, a window is the limit only if the throughput needs all of it on an *idle* path. A full link shows as
//! a queue, which lengthens the round trip, and as a rate that does not vary. Loss leaves no queue, and a rate that
//! rises and falls with the congestion window.

use std::time::Duration;

use crate::answers::diagnosis::causes::{Bandwidth, Loss, ReceiveWindow, SendBuffer};
use crate::answers::diagnosis::finding::{Finding, HEADROOM, unknown};
use crate::answers::diagnosis::next_look::watch_longer;
use crate::answers::diagnosis::track::{Point, Track, mean, median, rate, share};
use crate::answers::diagnosis::waits::FEWEST_LOOKS;
use crate::answers::remedy::Remedy;
use crate::answers::tcp::{self, Flow, LEAST_USE, Window};
use crate::network::tcp_settings::{Congestion, TcpSettings};
use crate::results::observation::{Cause, Found};
use crate::spec::Setting;
use crate::values::tcp_info::{TcpConnection, TcpInfo};
use crate::values::units::{Rate, RateLimit, Share, Size, Spelling};
use crate::values::words::{self, percent};

pub const NETWORK: [Cause; 4] = [
    Cause::SendBuffer,
    Cause::ReceiveWindow,
    Cause::Loss,
    Cause::Bandwidth,
];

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
/// The share of a receive buffer that the lab's TCP offers as its window.
const WINDOW_SHARE: f64 = 0.85;
/// Data in flight that swings by this factor would show a queue, in a round trip that swings too.
const SWING: f64 = 1.15;

pub struct Connection<'a> {
    pub track: &'a Track<'a>,
    samples: Vec<(Duration, &'a TcpConnection)>,
    first: &'a TcpInfo,
    pub last: &'a TcpInfo,
    pub length: Duration,
    pub flow: Flow,
    /// What it must carry to keep up.
    demand: Rate,
}

impl<'a> Connection<'a> {
    /// None unless the last walsender's socket was seen often enough.
    pub fn of(track: &'a Track<'a>, points: &[Point<'a>]) -> Option<Self> {
        let pid = points.last()?.sender?.pid;
        let own = (points.iter()).filter(|it| it.sender.is_some_and(|it| it.pid == pid));
        let samples: Vec<_> = own.filter_map(|it| Some((it.at, it.tcp()?))).collect();
        let (&(start, first), &(end, last)) =
            (samples.first()?, samples.get(FEWEST_LOOKS - 1..)?.last()?);
        let infos: Vec<_> = samples.iter().map(|(at, it)| (*at, &it.info)).collect();
        let flow = Flow::of(&infos, track.round_trip().unwrap_or_default())?;
        // A subscriber is sent rows, so the WAL's rate is converted by what was sent for the WAL so far.
        let [written, sent] = [
            rate(points, |it| Some(it.position)),
            rate(points, |it| it.reached.sent),
        ]
        .map(|rate| rate.unwrap_or_default().bytes_per_second());
        Some(Self {
            track,
            first: &first.info,
            last: &last.info,
            length: end - start,
            demand: flow
                .throughput
                .times(if sent > 0.0 { written / sent } else { 1.0 }),
            flow,
            samples,
        })
    }

    /// At least `factor` times the present rate, and enough to catch up.
    pub fn wanted(&self, factor: f64) -> Rate {
        self.flow
            .throughput
            .times(factor)
            .max(self.demand.times(HEADROOM))
    }

    pub fn share(&self, holds: impl Fn(&TcpInfo) -> bool) -> f64 {
        share(&self.samples, |(_, it)| holds(&it.info))
    }

    /// The peer has stopped reading: data waits, and none is on its way.
    pub fn is_unread(&self) -> bool {
        self.share(|it| it.unsent > Size::ZERO && it.in_flight == Size::ZERO) >= 0.5
    }

    /// The peer acknowledges all that it is given, and no more is waiting.
    pub fn is_drained(&self) -> bool {
        self.share(|it| it.unsent == Size::ZERO && it.in_flight + it.in_flight < it.send_buffer)
            >= 0.8
            && (self.flow.in_flight.bytes() as f64)
                < 0.7 * self.flow.congestion_window.bytes() as f64
    }

    pub fn resent(&self) -> u64 {
        self.last
            .retransmitted_segments
            .saturating_sub(self.first.retransmitted_segments)
    }

    pub fn sent(&self) -> u64 {
        self.last
            .sent_segments
            .saturating_sub(self.first.sent_segments)
    }

    fn resent_share(&self) -> f64 {
        Share::of(self.resent(), self.sent()).fraction()
    }

    pub fn loaded_rtt(&self) -> Duration {
        median(self.samples.iter().map(|(_, it)| it.info.rtt)).unwrap_or_default()
    }

    /// The round trip over the idle one.
    fn stretch(&self) -> f64 {
        let loaded = self.loaded_rtt().saturating_sub(LEAST_QUEUE);
        loaded.div_duration_f64(self.flow.idle_rtt.max(Duration::from_micros(1)))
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

    /// The greatest of a figure over its least.
    fn swing(&self, figure: impl Fn(&TcpInfo) -> f64) -> f64 {
        let values = || self.samples.iter().map(|(_, it)| figure(&it.info));
        values().fold(0.0, f64::max) / values().fold(f64::INFINITY, f64::min)
    }

    /// None if the link may have been full for as long as the kernel remembers, and nothing else tells.
    /// On a full link the round trip follows the data in flight, and on any other the rate does.
    fn has_queue(&self) -> Option<bool> {
        let is_stretched = self.stretch() >= QUEUE;
        if is_stretched || self.track.client.is_some_and(|it| it.is_min_rtt_idle) {
            return Some(is_stretched);
        }
        let in_flight = self.swing(|it| it.in_flight.bytes() as f64);
        let rtt = self.swing(|it| it.rtt.as_secs_f64());
        let is_constant = self.variation().is_some_and(|it| it < CONSTANT);
        match in_flight >= SWING {
            true if rtt >= SWING && is_constant => Some(true),
            true if rtt < 1.0 + CONSTANT => Some(false),
            _ => None,
        }
    }

    /// The limit of a connection that always has data waiting, if the network's figures show one.
    pub fn limit(&self) -> Option<Found> {
        if self.is_unread() {
            return None;
        }
        let (has_queue, variation) = (self.has_queue(), self.variation());
        let varies_less = |most: f64| variation.is_some_and(|it| it < most);
        let is_full_link = has_queue == Some(true) && varies_less(STEADY);
        let unclear = |cause, next| Some(unknown(&[cause, Cause::Bandwidth], self.figures(), next));
        let (full_link, is_lossy) = (|| Some(Bandwidth(self).found()), self.resent() > 0);
        match self.flow.full_buffer() {
            Some(full) if full.needed >= LEAST_USE && has_queue == Some(false) => match full.window
            {
                Window::Receive => Some(ReceiveWindow(self).found()),
                _ => Some(SendBuffer(self).found()),
            },
            Some(_) if is_full_link && (is_lossy || self.stretch() >= LONG_QUEUE) => full_link(),
            Some(full) if has_queue != Some(false) && !is_lossy => {
                let text = "The round trip may include a queue. If larger buffers do not raise \
                            the rate, the link is full, and they only lengthen that queue.";
                let cause = match full.window {
                    Window::Receive => Cause::ReceiveWindow,
                    _ => Cause::SendBuffer,
                };
                unclear(cause, self.larger_buffers(full.window, text))
            }
            _ if self.flow.held_by_peer > 0.5 || self.share(|it| it.unsent > Size::ZERO) < 0.5 => {
                None
            }
            _ if is_full_link => full_link(),
            // BBR's rate varies as it probes, and only a full link makes it build a queue.
            _ if self.is_bbr() && has_queue == Some(true) && self.resent_share() < BBR_BEARS => {
                full_link()
            }
            _ if self.is_bbr() && self.resent_share() < BBR_OWN_LOSS && varies_less(STEADY) => {
                full_link()
            }
            _ if self.last.retransmitted_segments == 0 => None,
            _ if variation.is_none() || self.is_bbr() && self.resent_share() < BBR_BEARS => {
                unclear(Cause::Loss, watch_longer())
            }
            _ if has_queue.is_none() && varies_less(STEADY)
                || is_lossy && varies_less(if self.is_bbr() { STEADY } else { CONSTANT }) =>
            {
                let next = Remedy::say(
                    "The rate is as even as a full link's, but no queue shows. If a second stream \
                     over the path adds nothing to the total, the link is full.",
                );
                unclear(Cause::Loss, next)
            }
            _ => Some(Loss(self).found()),
        }
    }

    pub fn is_bbr(&self) -> bool {
        self.samples[0].1.congestion.starts_with("bbr")
    }

    pub fn figures(&self) -> String {
        format!(
            "The connection carries {}, with {} in flight and a round trip of {} against {} at \
             best, and sent {} segments again.",
            self.flow.throughput,
            self.flow.in_flight,
            words::time(self.loaded_rtt()),
            words::time(self.flow.idle_rtt),
            self.resent()
        )
    }

    pub fn against(&self, window: &str) -> String {
        format!(
            "{} were in flight against {window}, which allows {} on a round trip of {}.",
            self.flow.in_flight,
            self.flow.throughput,
            words::time(self.flow.idle_rtt)
        )
    }

    /// The other buffer is raised too where it would be the next limit.
    pub fn larger_buffers(&self, full: Window, text: &str) -> Remedy {
        let (track, usual) = (self.track, TcpSettings::PLAIN);
        let needed = tcp::buffer_for(self.wanted(4.0), self.flow.idle_rtt);
        let mut remedy = Remedy::say(format!("{text} Keep any larger value that a host has."));
        let tcp_wmem = track.watched.host.tcp_wmem.unwrap_or(usual.tcp_wmem).0;
        if full == Window::SendBuffer || needed > tcp_wmem {
            remedy = remedy.raise_tcp_wmem(needed.max(tcp_wmem), &track.sending_host());
        }
        if full == Window::Receive || needed > usual.tcp_rmem.0.max(self.flow.receive_window) {
            remedy = remedy.raise_tcp_rmem(needed, &format!("the {}", track.noun()));
        }
        remedy
    }

    pub fn closed_window(&self) -> String {
        format!(
            "Its receive window held data back {} of the time, so it does not read what it is \
             sent.",
            percent(self.flow.held_by_peer)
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
    let idle_rtt = track
        .round_trip()
        .filter(|_| track.client.is_some_and(|it| it.is_min_rtt_idle));
    let settings = [
        (Setting::Rtt, idle_rtt.map(|it| it.spell())),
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

pub fn receive_buffer_for(window: Size) -> Size {
    Size::kib(
        (window.bytes() as f64 / WINDOW_SHARE / 1024.0)
            .ceil()
            .max(4.0) as u64,
    )
}
