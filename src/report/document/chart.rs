//! A chart, as figures in their plain units. `svg` chooses the scales and draws it.

use super::Tone;

/// Panels that share their horizontal axis and their legend.
#[derive(Debug, Clone, PartialEq)]
pub struct Chart {
    pub title: String,
    pub along: Along,
    pub panels: Vec<Panel>,
}

/// The horizontal axis.
#[derive(Debug, Clone, PartialEq)]
pub enum Along {
    /// A point's `x` is in seconds. The panels stand one above the other, and each shows the events.
    Time(Vec<Event>),
    /// A point's `x` is the index of a label. The panels stand side by side, on one scale.
    Steps {
        name: String,
        labels: Vec<String>,
        /// Only then are a line's points joined. Otherwise those of one step stand side by side.
        is_ordered: bool,
    },
}

/// Something that lasted from one second to another, or happened at one. The legend names each label once.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub label: String,
    pub from: f64,
    pub to: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Panel {
    pub title: String,
    pub unit: Unit,
    pub lines: Vec<Line>,
    /// A level to draw across the panel, such as a target, with its name.
    pub level: Option<(f64, String)>,
}

/// What a point's `y` counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    BytesPerSecond,
    Seconds,
    Count,
    /// From 0 to 1.
    Share,
    /// Drawn on a logarithmic scale around 1.
    Ratio,
}

/// Lines of one name have one colour in every panel. A line may have any number of points: it is thinned
/// as it is drawn, and keeps its extremes.
#[derive(Debug, Clone, PartialEq)]
pub struct Line {
    pub name: String,
    pub points: Vec<Point>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub interval: Option<(f64, f64)>,
    /// Along steps, a doubtful point is a ring and a bad one is a cross.
    pub tone: Tone,
}

impl From<(f64, f64)> for Point {
    fn from((x, y): (f64, f64)) -> Self {
        Self {
            x,
            y,
            interval: None,
            tone: Tone::Plain,
        }
    }
}

impl Line {
    pub fn new(name: impl Into<String>, points: impl IntoIterator<Item: Into<Point>>) -> Self {
        Self {
            name: name.into(),
            points: points.into_iter().map(Into::into).collect(),
        }
    }
}

impl Panel {
    pub fn new(
        title: impl Into<String>,
        unit: Unit,
        lines: impl IntoIterator<Item = Line>,
    ) -> Self {
        Self {
            title: title.into(),
            unit,
            lines: lines.into_iter().collect(),
            level: None,
        }
    }

    pub(super) fn points(&self) -> impl Iterator<Item = &Point> {
        self.lines.iter().flat_map(|line| &line.points)
    }
}

impl Chart {
    pub fn over_time(
        title: impl Into<String>,
        panels: impl IntoIterator<Item = Panel>,
        events: Vec<Event>,
    ) -> Self {
        Self {
            title: title.into(),
            along: Along::Time(events),
            panels: panels.into_iter().collect(),
        }
    }

    /// Without what cannot be drawn. None if nothing is left.
    pub(super) fn filled(mut self) -> Option<Self> {
        self.panels.retain_mut(|panel| {
            let is_placed = |y: f64| y.is_finite() && (y > 0.0 || panel.unit != Unit::Ratio);
            panel.lines.retain_mut(|line| {
                line.points.retain(|it| it.x.is_finite() && is_placed(it.y));
                !line.points.is_empty()
            });
            !panel.lines.is_empty()
        });
        (!self.panels.is_empty()).then_some(self)
    }
}
