//! What differs between two close-ups, in one sentence.
//!
//! A stream carries what it has in flight for each wait for an acknowledgement. In flight is the least of the two
//! windows and of what the send buffer holds. So the sentence finds which of them held the slower run back, and names the figures behind it.

use crate::report::text::{self, listed, milliseconds, percent, significant};
use crate::results::{CloseUp, SenderFigures};

/// A mean over seconds is steady enough for this ratio to count.
const OF_A_MEAN: f64 = 1.05;
/// Counts, windows and buffers vary more from run to run.
const NOTABLE: f64 = 1.25;
/// A sender that is held back keeps its buffer at least two thirds full. One with less is waiting for something else.
const WELL_FILLED: f64 = 0.5;
/// Fsyncs that take less of the time do not shut a window.
pub const LEAST_SYNCING: f64 = 0.1;

/// One figure of both runs, with its clause.
struct Figure {
    /// The variant's to the baseline's.
    ratio: f64,
    clause: String,
}

struct Pair<'a> {
    variant: &'a CloseUp,
    baseline: &'a CloseUp,
}

/// `ratio` is that of the figure which was compared, the better to the worse. Gives nothing unless TCP held the
/// slower run back and a figure differs in the way that would explain it.
pub fn sentence(
    variant: &CloseUp,
    baseline: &CloseUp,
    is_faster: bool,
    ratio: f64,
) -> Option<String> {
    // A small change has a small cause.
    Pair { variant, baseline }.explain(is_faster, OF_A_MEAN.min(ratio.sqrt()))
}

impl Pair<'_> {
    fn explain(&self, is_faster: bool, of_a_mean: f64) -> Option<String> {
        let (faster, slower) = match is_faster {
            true => (self.variant, self.baseline),
            false => (self.baseline, self.variant),
        };
        // Keeps a figure of which the faster run has this many times more, or less if that is below 1.
        let favours = |figure: Option<Figure>, least: f64| {
            figure.filter(|it| {
                let ratio = if is_faster { it.ratio } else { 1.0 / it.ratio };
                ratio.ln() / least.ln() >= 1.0
            })
        };
        let held_by_buffer = slower.held_by_send_buffer();
        let causes = if slower.held_by_cwnd > held_by_buffer.max(slower.held_by_receive_window) {
            vec![favours(self.cwnd(), of_a_mean)]
        } else if slower.held_by_receive_window > held_by_buffer {
            let syncing = favours(self.syncing(), 1.0 / NOTABLE);
            let least = if syncing.is_some() {
                NOTABLE
            } else {
                of_a_mean
            };
            vec![syncing, favours(self.receive_window(), least)]
        } else if slower.queued_bytes < WELL_FILLED * slower.send_buffer_bytes {
            Vec::new()
        } else if let Some(buffer) = favours(self.send_buffer(), NOTABLE) {
            vec![Some(buffer)]
        } else if let Some(fill) = favours(self.fill(), of_a_mean) {
            let how = match faster.queued_bytes > NOTABLE * faster.send_buffer_bytes {
                true => self.largest_send(),
                false => self.wakes(),
            };
            vec![favours(how, NOTABLE), Some(fill)]
        } else {
            Vec::new()
        };
        let mut text = clauses(causes.into_iter().flatten());
        let effects = [
            favours(self.in_flight(), of_a_mean),
            favours(self.ack_wait(), 1.0 / NOTABLE),
        ];
        if let Some((text, effects)) = text.as_mut().zip(clauses(effects.into_iter().flatten())) {
            *text += &format!(", so {effects}");
        }
        let wire = favours(self.wire(), 1.0 / of_a_mean).map(|it| it.clause);
        wire.into_iter().chain(text).reduce(|a, b| a + "; " + &b)
    }

    /// In `words`, `{}` stands for the variant's figure.
    fn figure(
        &self,
        of: impl Fn(&CloseUp) -> Option<f64>,
        show: fn(f64) -> String,
        words: &str,
    ) -> Option<Figure> {
        let (ours, theirs) = (of(self.variant)?, of(self.baseline)?);
        Some(Figure {
            ratio: ours / theirs,
            clause: format!(
                "{} (against {})",
                words.replace("{}", &show(ours)),
                show(theirs)
            ),
        })
    }

    fn of_sender(
        &self,
        of: fn(&SenderFigures) -> Option<f64>,
        show: fn(f64) -> String,
        words: &str,
    ) -> Option<Figure> {
        self.figure(|it| of(it.sender.as_ref()?), show, words)
    }

    fn wakes(&self) -> Option<Figure> {
        let (words, show) = ("the sender wakes {} times a second", two_digits);
        self.of_sender(|it| Some(it.wakes_per_second), show, words)
    }

    fn largest_send(&self) -> Option<Figure> {
        let words = match self.variant.queued_bytes > self.variant.send_buffer_bytes {
            true => "one send() overruns the socket with up to {}",
            false => "one send() writes at most {}",
        };
        self.of_sender(|it| Some(it.largest_send_bytes), size, words)
    }

    fn wire(&self) -> Option<Figure> {
        let words = "the WAL takes {} of its size on the wire";
        self.of_sender(|it| it.wire_share, percent, words)
    }

    fn fill(&self) -> Option<Figure> {
        let buffer = size(self.variant.send_buffer_bytes);
        let words = format!("the {buffer} send buffer is {{}} full on average");
        let fill = |it: &CloseUp| Some(it.queued_bytes / it.send_buffer_bytes);
        self.figure(fill, percent, &words)
    }

    fn send_buffer(&self) -> Option<Figure> {
        let words = "the send buffer has room for {}";
        self.figure(|it| Some(it.send_buffer_bytes), size, words)
    }

    fn syncing(&self) -> Option<Figure> {
        let words = "the standby spends {} of its time in fsync";
        let matters = self.variant.syncing.max(self.baseline.syncing) >= LEAST_SYNCING;
        self.figure(|it| matters.then_some(it.syncing), percent, words)
    }

    fn receive_window(&self) -> Option<Figure> {
        let words = "the receive window averages {}";
        self.figure(|it| it.receive_window_bytes, size, words)
    }

    fn cwnd(&self) -> Option<Figure> {
        let words = "the congestion window averages {}";
        self.figure(|it| Some(it.cwnd_bytes), size, words)
    }

    fn ack_wait(&self) -> Option<Figure> {
        let words = "a byte is acknowledged after {}";
        self.figure(|it| it.ack_wait_ms, milliseconds, words)
    }

    fn in_flight(&self) -> Option<Figure> {
        self.figure(|it| Some(it.in_flight_bytes), size, "{} is in flight")
    }
}

fn clauses(figures: impl Iterator<Item = Figure>) -> Option<String> {
    let clauses: Vec<_> = figures.map(|it| it.clause).collect();
    (!clauses.is_empty()).then(|| listed(&clauses))
}

/// Without a decimal that says nothing.
fn size(bytes: f64) -> String {
    let text = text::size(bytes);
    match text.split_once('.') {
        Some((whole, rest)) if whole.len() > 2 || rest.starts_with('0') => {
            format!("{whole}{}", &rest[1..])
        }
        _ => text,
    }
}

fn two_digits(value: f64) -> String {
    significant(value, Some(1.0))
}
