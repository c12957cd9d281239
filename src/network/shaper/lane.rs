//! Decides when each wire segment of one direction arrives, or that it is dropped.
//!
//! A segment meets, in netem's order: an outage, loss, delay with jitter, then a drop-tail queue in
//! front of the bandwidth. A line that it shares with other links comes before all that. Its arrival is computed when it is offered, so a late caller cannot shift
//! the segments behind it.

use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{Direction, Impairments, Outages, SharedLine, Tally};
use crate::values::units::{Moment, Rate, Size};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Arrives(Moment),
    Lost,
    QueueFull,
    Outage,
}

#[derive(Debug)]
pub struct Lane {
    loss: Loss,
    delay: Delay,
    /// `loss` and `delay` as they were before their first random choice.
    initial: (Loss, Delay),
    reorder: bool,
    /// When the last segment came out of the delay. Unless reordering, no later one passes it.
    last_ready: Moment,
    bottleneck: Option<Bottleneck>,
    pub shared_line: Option<SharedLine>,
    outages: Outages,
    clock_start: Moment,
    leapt: Duration,
    /// The lane counts what it is offered and what it drops. Deliveries are the caller's to add.
    pub tally: Tally,
}

impl Lane {
    pub fn new(link: &Impairments, direction: Direction) -> Self {
        // Separate streams, so that adding jitter or traffic the other way leaves the losses in place.
        let mut streams = Xoshiro256PlusPlus::seed_from_u64(link.seed);
        if direction == Direction::Back {
            streams.long_jump();
        }
        let loss = Loss::new(
            link.loss_in(direction).fraction(),
            link.loss_burst,
            streams.clone(),
        );
        streams.jump();
        let delay = Delay {
            least: link.one_way_delay().saturating_sub(link.jitter),
            spread_nanos: 2 * link.jitter.as_nanos() as u64,
            random: streams,
            drawn: None,
        };
        Self {
            initial: (loss.clone(), delay.clone()),
            loss,
            delay,
            reorder: link.reorder && !link.jitter.is_zero(),
            last_ready: Moment::START,
            bottleneck: link
                .rate(direction)
                .zip(link.queue_in(direction))
                .map(Bottleneck::new),
            shared_line: None,
            outages: link.outage.clone(),
            clock_start: Moment::NEVER,
            leapt: Duration::ZERO,
            tally: Tally::default(),
        }
    }

    /// Outages count from here; until then there are none. The random choices start again, so that a seed
    /// gives the same run however many probes went before it.
    pub fn start_clock(&mut self, now: Moment) {
        (self.loss, self.delay) = self.initial.clone();
        self.clock_start = now;
    }

    /// The caller's clock has stood still for `length`, while the outages came nearer.
    pub fn leap(&mut self, length: Duration) {
        self.leapt += length;
    }

    pub fn reorders(&self) -> bool {
        self.reorder
    }

    /// Offers one segment of `size` IP bytes. `now` must not go back.
    pub fn offer(&mut self, now: Moment, size: Size) -> Outcome {
        let outcome = self.decide(now, size);
        self.tally.offered_segments += 1;
        self.tally.offered_bytes += size.0;
        match outcome {
            Outcome::Arrives(_) => {}
            Outcome::Lost => self.tally.loss_drops += 1,
            Outcome::QueueFull => self.tally.queue_drops += 1,
            Outcome::Outage => self.tally.outage_drops += 1,
        }
        outcome
    }

    /// A faster way to offer the segments that directly follow one that arrived. It takes up to
    /// `most` of the same size, if they arrive by `latest`. Returns their number and the arrival of
    /// the last.
    pub fn offer_followers(
        &mut self,
        now: Moment,
        size: Size,
        most: u64,
        latest: Moment,
    ) -> Option<(u64, Moment)> {
        let room = self
            .bottleneck
            .as_ref()
            .map_or(u64::MAX, |bottleneck| bottleneck.room_for(size, latest));
        let most = most.min(room).min(self.loss.deliveries_left);
        let (count, last_ready) = match self.shared_line.as_ref().zip(self.since_start(now)) {
            _ if self.reorder => return None,
            None => (self.delay.take_within(self.last_ready - now, most), None),
            Some(_) if self.delay.spread_nanos > 0 => return None,
            Some((line, since_start)) => {
                let within = latest - (now + self.delay.least);
                let (count, wait) = line.transmit_up_to(since_start, size, most, within)?;
                (count, Some(now + wait + self.delay.least))
            }
        };
        if count == 0 {
            return None;
        }
        self.loss.deliveries_left -= count;
        self.tally.offered_segments += count;
        self.tally.offered_bytes += count * size.0;
        let Some(last_ready) = last_ready else {
            return Some((count, self.transmit(self.last_ready, Size(count * size.0))?));
        };
        // The last waits for the others or for the shared line, whichever is slower.
        self.transmit(self.last_ready, Size((count - 1) * size.0))?;
        self.last_ready = self.last_ready.max(last_ready);
        Some((count, self.transmit(self.last_ready, size)?))
    }

    fn since_start(&self, now: Moment) -> Option<Duration> {
        (now >= self.clock_start).then(|| now - self.clock_start + self.leapt)
    }

    fn decide(&mut self, now: Moment, size: Size) -> Outcome {
        let since_start = self.since_start(now);
        if since_start.is_some_and(|it| self.outages.cover(it)) {
            return Outcome::Outage;
        }
        let on_the_line = self.shared_line.as_ref().zip(since_start);
        let now = match on_the_line.map(|(line, since_start)| line.transmit(since_start, size)) {
            Some(Some(wait)) => now + wait,
            Some(None) => return Outcome::QueueFull,
            None => now,
        };
        if self.loss.drops_next() {
            return Outcome::Lost;
        }
        let delay = self.delay.draw();
        let arrival = if self.reorder {
            // The queue needs its segments in order of time, so here it comes before the delay.
            self.transmit(now, size).map(|sent| sent + delay)
        } else {
            self.last_ready = self.last_ready.max(now + delay);
            self.transmit(self.last_ready, size)
        };
        arrival.map_or(Outcome::QueueFull, Outcome::Arrives)
    }

    fn transmit(&mut self, ready: Moment, size: Size) -> Option<Moment> {
        let Some(bottleneck) = &mut self.bottleneck else {
            return Some(ready);
        };
        let (sent, queued) = bottleneck.transmit(ready, size)?;
        self.tally.peak_queue_bytes = self.tally.peak_queue_bytes.max(queued.0);
        Some(sent)
    }
}

/// Gilbert's model of loss. It has two states: one loses every segment, and the other none.
#[derive(Debug, Clone)]
struct Loss {
    chance_after_delivery: f64,
    chance_after_loss: f64,
    /// The segments that get through before the next loss.
    deliveries_left: u64,
    random: Xoshiro256PlusPlus,
}

impl Loss {
    fn new(share: f64, burst: u32, random: Xoshiro256PlusPlus) -> Self {
        let (chance_after_delivery, chance_after_loss) = if burst > 1 {
            let recovery = 1.0 / f64::from(burst);
            (recovery * share / (1.0 - share), 1.0 - recovery)
        } else {
            (share, share)
        };
        let mut loss = Self {
            chance_after_delivery,
            chance_after_loss,
            deliveries_left: 0,
            random,
        };
        loss.deliveries_left = loss.draw_deliveries();
        loss
    }

    fn drops_next(&mut self) -> bool {
        if self.deliveries_left > 0 {
            self.deliveries_left -= 1;
            return false;
        }
        if self.uniform() >= self.chance_after_loss {
            self.deliveries_left = self.draw_deliveries().saturating_add(1);
        }
        true
    }

    /// Draws the length of a run without loss, from a geometric distribution.
    fn draw_deliveries(&mut self) -> u64 {
        if self.chance_after_delivery <= 0.0 {
            return u64::MAX;
        }
        ((-self.uniform()).ln_1p() / (-self.chance_after_delivery).ln_1p()) as u64
    }

    fn uniform(&mut self) -> f64 {
        (self.random.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }
}

#[derive(Debug, Clone)]
struct Delay {
    least: Duration,
    spread_nanos: u64,
    random: Xoshiro256PlusPlus,
    /// The next segment's extra delay, if it has already been drawn.
    drawn: Option<u64>,
}

impl Delay {
    fn draw(&mut self) -> Duration {
        if self.spread_nanos == 0 {
            self.least
        } else {
            self.least + Duration::from_nanos(self.extra_nanos())
        }
    }

    fn extra_nanos(&mut self) -> u64 {
        let scaled =
            |random: u64| ((u128::from(random) * u128::from(self.spread_nanos)) >> 64) as u64;
        self.drawn
            .take()
            .unwrap_or_else(|| scaled(self.random.next_u64()))
    }

    /// Takes up to `most` delays, for as long as they stay within `limit`.
    fn take_within(&mut self, limit: Duration, most: u64) -> u64 {
        if self.spread_nanos == 0 {
            return most;
        }
        let limit = limit.saturating_sub(self.least).as_nanos() as u64;
        for taken in 0..most {
            let extra = self.extra_nanos();
            if extra > limit {
                self.drawn = Some(extra);
                return taken;
            }
        }
        most
    }
}

/// A queue that drains at a steady rate. It keeps the backlog in bytes rather than a time at which it
/// is free, so that rounding to nanoseconds does not add up at high rates.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bottleneck {
    bytes_per_nano: f64,
    capacity: f64,
    backlog: f64,
    pub as_of: Moment,
}

impl Bottleneck {
    pub fn new((rate, queue): (Rate, Size)) -> Self {
        let bytes_per_nano = rate.bytes_per_second() / 1e9;
        Self {
            bytes_per_nano,
            capacity: queue.0 as f64,
            backlog: 0.0,
            as_of: Moment::START,
        }
    }

    /// How many more segments fit behind the last, and leave by `latest`.
    pub fn room_for(&self, size: Size, latest: Moment) -> u64 {
        let in_time =
            latest.as_nanos().saturating_sub(self.as_of.as_nanos()) as f64 * self.bytes_per_nano;
        // One byte is left out, so that rounding never admits a segment too many.
        ((self.capacity.min(in_time) - self.backlog - 1.0) / size.0 as f64) as u64
    }

    /// When the segment's last byte leaves, and how much is queued with it; `None` if it does not fit.
    pub fn transmit(&mut self, ready: Moment, size: Size) -> Option<(Moment, Size)> {
        let idle_nanos = ready.as_nanos().saturating_sub(self.as_of.as_nanos());
        self.backlog = (self.backlog - idle_nanos as f64 * self.bytes_per_nano).max(0.0);
        self.as_of = ready;
        let backlog = self.backlog + size.0 as f64;
        if backlog > self.capacity {
            return None;
        }
        self.backlog = backlog;
        let wait_nanos = (backlog / self.bytes_per_nano + 0.5) as u64;
        Some((
            Moment::from_nanos(ready.as_nanos().saturating_add(wait_nanos)),
            Size(backlog as u64),
        ))
    }
}
