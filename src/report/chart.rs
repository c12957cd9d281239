//! Charts, as SVG.

use plotters::coord::Shift;
use plotters::prelude::*;

use super::text::printable;
use crate::values::failure::{Context, Result};

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Drawn = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// Okabe and Ito's colours, which people who are colour-blind can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(60, 60, 60),
];
pub const INK: RGBColor = RGBColor(40, 44, 52);
const GRID: RGBColor = RGBColor(228, 231, 235);
pub const PAGE_WIDTH: u32 = 960;
const TITLE_HEIGHT: u32 = 36;
const MARGIN: i32 = 12;

pub fn font(size: u32) -> TextStyle<'static> {
    // The SVG back end shrinks text by about a fifth.
    ("sans-serif", size * 5 / 4).into_font().color(&INK)
}

fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

pub fn svg(size: (u32, u32), draw: impl FnOnce(&Area) -> Drawn) -> Result<String> {
    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, size).into_drawing_area();
    area.fill(&WHITE)
        .and_then(|()| draw(&area))
        .and_then(|()| area.present())
        .or_fail("cannot draw a chart")?;
    drop(area);
    Ok(text)
}

fn headroom(values: impl Iterator<Item = f64>) -> f64 {
    let highest = values.fold(0.0, f64::max).min(1e15);
    if highest > 1e-9 { highest * 1.06 } else { 1.0 }
}

/// Keeps the end, where paths differ.
pub fn shortened(text: &str, most: usize) -> String {
    let excess = text.chars().count().saturating_sub(most);
    if excess == 0 {
        printable(text)
    } else {
        "…".to_owned() + &printable(text).chars().skip(excess + 1).collect::<String>()
    }
}

/// Gives a line's name the same colour in every panel.
struct Legend<'a> {
    names: &'a [&'a str],
    entry_width: usize,
}

impl<'a> Legend<'a> {
    const ROW_HEIGHT: usize = 20;
    const LONGEST_NAME: usize = 56;

    fn new(names: &'a [&'a str]) -> Self {
        let longest = names
            .iter()
            .map(|name| name.chars().count())
            .max()
            .unwrap_or(0);
        Self {
            names,
            entry_width: 36 + 7 * longest.min(Self::LONGEST_NAME),
        }
    }

    fn in_a_row(&self) -> usize {
        PAGE_WIDTH as usize / self.entry_width
    }

    fn height(&self) -> u32 {
        (self.names.len().div_ceil(self.in_a_row()) * Self::ROW_HEIGHT) as u32
    }

    fn draw(&self, area: &Area) -> Drawn {
        for (index, name) in self
            .names
            .iter()
            .enumerate()
            .filter(|(_, name)| !name.is_empty())
        {
            let x = (index % self.in_a_row() * self.entry_width) as i32;
            let y = (index / self.in_a_row() * Self::ROW_HEIGHT) as i32;
            area.draw(&Circle::new((x + 5, y + 5), 4, colour(index).filled()))?;
            area.draw_text(&shortened(name, Self::LONGEST_NAME), &font(12), (x + 15, y))?;
        }
        Ok(())
    }
}

/// The unit of an axis that spans these seconds, with its name.
fn time_unit(seconds: f64) -> (f64, &'static str) {
    match seconds {
        ..300.0 => (1.0, "s"),
        ..18_000.0 => (60.0, "min"),
        _ => (3600.0, "h"),
    }
}

/// A figure at each of some times, in seconds.
pub struct TimeLine {
    pub name: &'static str,
    pub points: Vec<(f64, f64)>,
}

/// A chart as wide as the page, with a legend. None if no line has a point.
pub fn lines_over_time(title: &str, lines: &[TimeLine]) -> Result<Option<String>> {
    let points = || lines.iter().flat_map(|line| &line.points);
    if points().next().is_none() {
        return Ok(None);
    }
    let end = headroom(points().map(|point| point.0));
    let top = headroom(points().map(|point| point.1));
    let (unit, unit_name) = time_unit(end);
    let names: Vec<_> = lines.iter().map(|line| line.name).collect();
    let legend = Legend::new(&names);
    let head_height = TITLE_HEIGHT + legend.height();
    let drawn = svg((PAGE_WIDTH, head_height + 220), |area| {
        let (head, body) = area.split_vertically(head_height);
        head.draw_text(&printable(title), &font(15), (MARGIN, 10))?;
        legend.draw(&head.margin(TITLE_HEIGHT, 0, MARGIN, 0))?;
        let mut chart = ChartBuilder::on(&body)
            .margin(8)
            .x_label_area_size(24)
            .y_label_area_size(56)
            .build_cartesian_2d(0.0..end / unit, 0.0..top)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(INK.mix(0.5))
            .label_style(font(12))
            .y_labels(6)
            .x_label_formatter(&|&x| format!("{} {unit_name}", plain(x)))
            .y_label_formatter(&|&y| plain(y))
            .draw()?;
        for (index, line) in lines.iter().enumerate() {
            // Of neighbours that would share a pixel the highest is drawn, so that no peak is lost.
            let neighbours = line.points.len().div_ceil(PAGE_WIDTH as usize).max(1);
            let peaks = line.points.chunks(neighbours).filter_map(|points| {
                let &(seconds, value) = points.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
                Some((seconds / unit, value))
            });
            // Lines often coincide, so each is thinner than the one under it.
            let width = (lines.len() - index) as u32 + 1;
            chart.draw_series(LineSeries::new(peaks, colour(index).stroke_width(width)))?;
        }
        Ok(())
    });
    drawn.map(Some)
}

fn plain(value: f64) -> String {
    format!("{value:.6}")
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
}
