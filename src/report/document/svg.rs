//! Charts as SVG.
//!
//! A plot places everything by percentages and has no scale of its own. So it stretches to any width, and
//! its labels keep their size on a phone.

use std::fmt::Write;

use maud::{Markup, PreEscaped, html};

use super::axis::Axis;
use super::{Along, Chart, Event, Line, Panel, Point, SIGNATURE, Tone, Unit, printable};

/// Okabe and Ito's colours, which people who are colour-blind can tell apart.
const COLOURS: [&str; 7] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#3c3c3c",
];
const EVENT_COLOURS: [&str; 5] = ["#59616e", "#7b3294", "#a6611a", "#018571", "#ca0020"];
const INK: &str = "#282c34";
const GRID: &str = "#e4e7eb";
/// Lines are drawn on a square of this side, which is stretched over the plot.
const SIDE: f64 = 1000.0;
/// The width of a letter of a label, in pixels.
const LETTER: usize = 7;
/// The least widths of a plot that leaves out its minor labels, and of one that shows them.
const PLOT_WIDTHS: [usize; 2] = [230, 550];
const LONGEST_LABEL: usize = 16;
const FILE_WIDTH: usize = 960;
const ROW: usize = 20;

/// For a page, whose style sheet lays the panels out.
pub fn figure(chart: &Chart) -> Markup {
    let drawing = Drawing::of(chart);
    html! {
        figure {
            figcaption { (printable(&chart.title)) }
            div.legend {
                @for (swatch, name) in drawing.legend() {
                    span { svg width="18" height="10" { (swatch) } (name) }
                }
            }
            div.panels.beside[drawing.step_name().is_some()] {
                @for panel in &chart.panels {
                    div.panel {
                        p { (printable(&panel.title)) }
                        div { svg role="img" height=(drawing.height()) { (drawing.plot(panel)) } }
                    }
                }
            }
            @if let Some(name) = drawing.step_name() { p.note.along { (name) } }
        }
    }
}

/// As a file of its own.
pub fn file(chart: &Chart) -> String {
    let drawing = Drawing::of(chart);
    let across = match (drawing.step_name(), chart.panels.len()) {
        (None, _) | (_, 1) => 1,
        (_, 2 | 4) => 2,
        _ => 3,
    };
    let legend = drawing.legend();
    let longest = legend.iter().map(|(_, name)| name.chars().count()).max();
    let entry = (longest.unwrap_or(0) * LETTER + 40).min(FILE_WIDTH);
    let in_a_row = FILE_WIDTH / entry;
    let top = ROW * (2 + legend.len().div_ceil(in_a_row));
    let (width, height) = (FILE_WIDTH / across, drawing.height() + 3 * ROW);
    let bottom = top + height * chart.panels.len().div_ceil(across) + ROW;
    let file = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(FILE_WIDTH) height=(bottom)
            viewBox={ "0 0 " (FILE_WIDTH) " " (bottom) } {
            (PreEscaped(SIGNATURE))
            @if across > 1 { style { ".minor { display: none }" } }
            rect width="100%" height="100%" fill="white" {}
            g font-family="sans-serif" font-size="13" fill=(INK) {
                text x="12" y="24" font-size="15" font-weight="bold" { (printable(&chart.title)) }
                @for (index, (swatch, name)) in legend.iter().enumerate() {
                    @let (x, y) = (12 + index % in_a_row * entry, ROW * (2 + index / in_a_row));
                    svg x=(x) y=(y - 4) width="18" height="10" { (swatch) }
                    text x=(x + 24) y=(y + 5) { (name) }
                }
                @for (index, panel) in chart.panels.iter().enumerate() {
                    @let (x, y) = (index % across * width, top + index / across * height);
                    text x=(x + 12) y=(y + 16) { (shortened(&panel.title, width / LETTER)) }
                    svg x=(x + 76) y=(y + 30) width=(width - 100) height=(drawing.height())
                        overflow="visible" { (drawing.plot(panel)) }
                }
                @if let Some(name) = drawing.step_name() {
                    text x="50%" y=(bottom - 8) text-anchor="middle" { (name) }
                }
            }
        }
    };
    file.into_string() + "\n"
}

/// What the panels of a chart share.
struct Drawing<'a> {
    chart: &'a Chart,
    x: Axis,
    names: Vec<&'a str>,
    events: Vec<Vec<&'a Event>>,
}

impl<'a> Drawing<'a> {
    fn of(chart: &'a Chart) -> Self {
        let mut names = Vec::new();
        for line in chart.panels.iter().flat_map(|panel| &panel.lines) {
            if !names.contains(&line.name.as_str()) {
                names.push(line.name.as_str());
            }
        }
        let mut events: Vec<Vec<&Event>> = Vec::new();
        let x = match &chart.along {
            Along::Steps { labels, .. } => Axis::of_steps(labels),
            Along::Time(all) => {
                for event in all {
                    match events.iter_mut().find(|like| like[0].label == event.label) {
                        Some(like) => like.push(event),
                        None => events.push(vec![event]),
                    }
                }
                let points = chart.panels.iter().flat_map(Panel::points);
                Axis::holding(Unit::Seconds, points.map(|point| point.x))
            }
        };
        Self {
            chart,
            x,
            names,
            events,
        }
    }

    fn step_name(&self) -> Option<String> {
        match &self.chart.along {
            Along::Steps { name, .. } => Some(printable(name)),
            Along::Time(_) => None,
        }
    }

    fn is_joined(&self) -> bool {
        !matches!(
            self.chart.along,
            Along::Steps {
                is_ordered: false,
                ..
            }
        )
    }

    /// How far from their steps the points of one of `count` lines stand.
    fn shift(&self, index: usize, count: usize) -> f64 {
        match self.is_joined() {
            true => 0.0,
            false => 0.4 * ((index as f64 + 0.5) / count as f64 - 0.5),
        }
    }

    fn height(&self) -> usize {
        match self.chart.panels.len() {
            1 => 200,
            2 => 130,
            _ => 100,
        }
    }

    fn colour(&self, line: &str) -> &'static str {
        let index = self.names.iter().position(|&name| name == line);
        COLOURS[index.unwrap_or(0) % COLOURS.len()]
    }

    fn legend(&self) -> Vec<(Markup, String)> {
        let lines = self
            .names
            .iter()
            .filter(|name| !name.is_empty())
            .map(|name| {
                let swatch = html! { rect y="3" width="18" height="4" fill=(self.colour(name)) {} };
                (swatch, printable(name))
            });
        let events = self.events.iter().zip(EVENT_COLOURS.iter().cycle());
        let events = events.map(|(like, colour)| {
            let shape = if like[0].to.is_some() {
                "M0 0h18v10H0z"
            } else {
                "M9 0v10"
            };
            (
                event_path(shape, like[0], colour),
                printable(&like[0].label),
            )
        });
        lines.chain(events).collect()
    }

    /// Panels side by side are compared with each other, so those of one unit share a scale.
    fn y_axis(&self, panel: &Panel) -> Axis {
        let is_shared = |other: &&Panel| match self.chart.along {
            Along::Steps { .. } => other.unit == panel.unit,
            Along::Time(_) => std::ptr::eq(*other, panel),
        };
        let points = self.chart.panels.iter().filter(is_shared);
        let figures = points.flat_map(Panel::points).flat_map(|point| {
            // One wild interval must not flatten every line.
            let (low, high) = point.interval.unwrap_or((point.y, point.y));
            [low.max(point.y / 1.25), high.min(point.y * 1.25)]
        });
        let figures: Vec<_> = figures.collect();
        // Nor must a level that is far above them.
        let most = figures.iter().copied().fold(0.0, f64::max);
        let level = panel.level.iter().map(|level| level.0);
        let level = level.filter(|&level| level <= 4.0 * most);
        Axis::holding(panel.unit, figures.into_iter().chain(level))
    }

    fn plot(&self, panel: &Panel) -> Markup {
        let y = self.y_axis(panel);
        let down = |figure: f64| percent(1.0 - y.place(figure));
        let level = panel.level.as_ref().filter(|(at, _)| y.place(*at) < 1.0);
        html! {
            g font-size="12" fill=(INK) {
                @for (at, label) in &y.ticks {
                    @let is_base = *at == if panel.unit == Unit::Ratio { 1.0 } else { 0.0 };
                    line x2="100%" y1=(down(*at)) y2=(down(*at))
                        stroke=(if is_base { INK } else { GRID }) {}
                    text x="-6" y=(down(*at)) dy="4" text-anchor="end" { (label) }
                }
                (self.x_labels())
                svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none"
                    overflow="visible" {
                    @for (like, colour) in self.events.iter().zip(EVENT_COLOURS.iter().cycle()) {
                        (event_path(&self.event_shapes(like), like[0], colour))
                    }
                    @for (index, line) in panel.lines.iter().enumerate().filter(|_| self.is_joined()) {
                        // Lines often coincide, so each is thinner than the one under it.
                        @let width = 1.5 + (panel.lines.len() - 1 - index).min(3) as f64 * 0.6;
                        path d=(self.path(line, &y)) fill="none" stroke=(self.colour(&line.name))
                            stroke-width=(format!("{width:.1}")) stroke-linejoin="round"
                            vector-effect="non-scaling-stroke" {}
                    }
                }
                @for (index, line) in panel.lines.iter().enumerate() {
                    @let shift = self.shift(index, panel.lines.len());
                    @if self.step_name().is_some() || line.points.len() == 1 {
                        g stroke=(self.colour(&line.name)) fill=(self.colour(&line.name)) {
                            @for point in &line.points { (self.mark(point, shift, &y)) }
                        }
                    }
                }
                @if let Some((at, name)) = level {
                    line x2="100%" y1=(down(*at)) y2=(down(*at)) stroke=(INK)
                        stroke-dasharray="6 3" {}
                    text x="100%" y=(down(*at)) dy="-4" text-anchor="end" { (printable(name)) }
                }
            }
        }
    }

    /// As many as fit on a narrow plot, and minor ones between them for a wide plot.
    fn x_labels(&self) -> Markup {
        let ticks = &self.x.ticks;
        let longest = ticks.iter().map(|(_, label)| label.chars().count()).max();
        let needed = ticks.len() * (longest.unwrap_or(0).min(LONGEST_LABEL) + 1) * LETTER;
        let minor = needed.div_ceil(PLOT_WIDTHS[1]).max(1);
        let major = needed.div_ceil(PLOT_WIDTHS[0]).next_multiple_of(minor);
        // Two or three names must all be there, so they are cut to fit.
        let (major, room) = match ticks.len() {
            count @ 1..=3 => (1, PLOT_WIDTHS[0] / LETTER / count),
            _ => (major.max(1), LONGEST_LABEL),
        };
        html! {
            @for (index, (at, label)) in ticks.iter().enumerate().step_by(minor) {
                text class=[(index % major != 0).then_some("minor")] x=(percent(self.x.place(*at)))
                    y="100%" dy="17" text-anchor="middle" { (shortened(label, room)) }
            }
        }
    }

    /// Of the points that share a column it keeps the first, the highest, the lowest and the last.
    fn path(&self, line: &Line, y: &Axis) -> String {
        let place = |it: &Point| {
            (
                on_square(self.x.place(it.x)),
                on_square(1.0 - y.place(it.y)),
            )
        };
        let places: Vec<_> = line.points.iter().map(place).collect();
        let mut kept = Vec::new();
        for column in places.chunk_by(|a, b| a.0 == b.0) {
            let heights = || column.iter().map(|place| place.1);
            let ends = [
                heights().next(),
                heights().min(),
                heights().max(),
                heights().next_back(),
            ];
            kept.extend(ends.into_iter().flatten().map(|y| (column[0].0, y)));
        }
        kept.dedup();
        let mut path = String::from("M");
        for level in kept.chunk_by(|a, b| a.1 == b.1) {
            for (x, y) in level.iter().step_by((level.len() - 1).max(1)) {
                let _ = write!(path, "{x} {y} ");
            }
        }
        path
    }

    fn mark(&self, point: &Point, shift: f64, y: &Axis) -> Markup {
        let x = percent(self.x.place(point.x + shift));
        let down = |figure: f64| percent(1.0 - y.place(figure));
        html! {
            @if let Some((low, high)) = point.interval {
                line x1=(x) x2=(x) y1=(down(low)) y2=(down(high)) {}
            }
            @match point.tone {
                Tone::Bad => text x=(x) y=(down(point.y)) dy="7" font-size="22"
                    text-anchor="middle" { "×" },
                Tone::Doubtful => circle cx=(x) cy=(down(point.y)) r="4" fill="white" {},
                Tone::Good | Tone::Plain => circle cx=(x) cy=(down(point.y)) r="3" {},
            }
        }
    }

    fn event_shapes(&self, events: &[&Event]) -> String {
        let at = |seconds: f64| on_square(self.x.place(seconds));
        let shape = |event: &&Event| match (at(event.from), event.to.map(at)) {
            (from, Some(to)) => format!("M{from} 0H{}V{SIDE}H{from}z", to.max(from + 2)),
            (from, None) => format!("M{from} 0V{SIDE}"),
        };
        let mut shapes: Vec<_> = events.iter().map(shape).collect();
        shapes.dedup();
        shapes.concat()
    }
}

fn event_path(shape: &str, event: &Event, colour: &str) -> Markup {
    html! {
        @if event.to.is_some() {
            path d=(shape) fill=(colour) fill-opacity="0.18" {}
        } @else {
            path d=(shape) stroke=(colour) stroke-width="1.5" stroke-dasharray="3 2"
                vector-effect="non-scaling-stroke" {}
        }
    }
}

fn on_square(place: f64) -> u32 {
    (place * SIDE).round() as u32
}

fn percent(place: f64) -> String {
    format!("{:.1}%", place * 100.0)
}

/// Keeps the end, where paths differ.
fn shortened(text: &str, most: usize) -> String {
    let text = printable(text);
    match text.chars().count().saturating_sub(most) {
        0 => text,
        excess => "…".chars().chain(text.chars().skip(excess + 1)).collect(),
    }
}
