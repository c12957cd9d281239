//! A table, and how it is fitted into a width.

use std::cmp::Reverse;

use textwrap::core::display_width;

use super::{Tone, printable};

/// Between two columns of text.
pub(super) const GAP: usize = 2;
/// Prose that is wrapped more narrowly is hard to read.
const NARROWEST_PROSE: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Key,
    Label,
    Text,
    Number,
    Prose,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub(super) heading: String,
    pub(super) kind: Kind,
    /// None if it must be shown.
    worth: Option<usize>,
}

impl Column {
    /// Names the row. It is repeated where a wide table goes on in a second one.
    pub fn key(heading: impl AsRef<str>) -> Self {
        Self::new(heading, Kind::Key)
    }

    /// A key of several words, which are wrapped to fit.
    pub fn label(heading: impl AsRef<str>) -> Self {
        Self::new(heading, Kind::Label)
    }

    /// Lets the column be left out where the table would not fit otherwise. The one of least `worth` goes
    /// first, and of equals the last.
    pub fn spare(self, worth: usize) -> Self {
        let worth = Some(worth);
        Self { worth, ..self }
    }

    /// A word or two.
    pub fn text(heading: impl AsRef<str>) -> Self {
        Self::new(heading, Kind::Text)
    }

    /// Set to the right.
    pub fn number(heading: impl AsRef<str>) -> Self {
        Self::new(heading, Kind::Number)
    }

    /// Sentences, which are wrapped to fit.
    pub fn prose(heading: impl AsRef<str>) -> Self {
        Self::new(heading, Kind::Prose)
    }

    fn new(heading: impl AsRef<str>, kind: Kind) -> Self {
        let heading = printable(heading.as_ref());
        Self {
            heading,
            kind,
            worth: None,
        }
    }
}

/// What stands in one column of one row.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Field {
    pub(super) text: String,
    pub(super) tone: Tone,
}

impl Field {
    pub fn toned(tone: Tone, text: impl AsRef<str>) -> Self {
        let text = printable(text.as_ref());
        Self { text, tone }
    }
}

impl<T: AsRef<str>> From<T> for Field {
    fn from(text: T) -> Self {
        Self::toned(Tone::Plain, text)
    }
}

/// A column that is empty in every row is left out.
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub(super) columns: Vec<Column>,
    pub(super) rows: Vec<Vec<Field>>,
}

/// A column's index, and the width that it gets.
pub(super) type Fitted = (usize, usize);

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self {
            columns: columns.into_iter().collect(),
            rows: Vec::new(),
        }
    }

    /// Fields that are missing at the end stay empty.
    pub fn row(&mut self, fields: impl IntoIterator<Item = impl Into<Field>>) -> &mut Self {
        let mut row: Vec<_> = fields.into_iter().map(Into::into).collect();
        debug_assert!(row.len() <= self.columns.len());
        row.resize_with(self.columns.len(), Field::default);
        self.rows.push(row);
        self
    }

    pub fn with_rows<Row>(mut self, rows: impl IntoIterator<Item = Row>) -> Self
    where
        Row: IntoIterator<Item: Into<Field>>,
    {
        for row in rows {
            self.row(row);
        }
        self
    }

    /// Without its empty columns. None if nothing is left.
    pub(super) fn filled(mut self) -> Option<Self> {
        for index in (0..self.columns.len()).rev() {
            if self.texts(index).all(str::is_empty) {
                self.columns.remove(index);
                self.rows.iter_mut().for_each(|row| drop(row.remove(index)));
            }
        }
        (!self.columns.is_empty()).then_some(self)
    }

    pub(super) fn texts(&self, index: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row[index].text.as_str())
    }

    /// One or more tables, each at most `room` wide. Headings and prose are wrapped first. Then the columns
    /// that do not fit go on in another table, after the keys again.
    pub(super) fn fitted(&self, room: usize) -> Vec<Vec<Fitted>> {
        let (least, most): (Vec<_>, Vec<_>) = (0..self.columns.len())
            .map(|index| self.widths(index))
            .unzip();
        let total = |part: &[usize]| -> usize { part.iter().map(|&at| least[at] + GAP).sum() };
        let mut kept: Vec<_> = (0..self.columns.len()).collect();
        let mut spare: Vec<_> = kept
            .iter()
            .filter_map(|&at| Some((self.columns[at].worth?, Reverse(at))))
            .collect();
        tiny_sort::stable::sort(&mut spare);
        for (_, Reverse(index)) in spare {
            if total(&kept) > room + GAP {
                kept.retain(|&at| at != index);
            }
        }
        let is_key = |&at: &usize| matches!(self.columns[at].kind, Kind::Key | Kind::Label);
        let (keys, others): (Vec<_>, Vec<_>) = kept.into_iter().partition(is_key);
        let mut parts = vec![keys.clone()];
        for index in others {
            match parts.last_mut() {
                Some(part) if part.len() == keys.len() || total(part) + least[index] <= room => {
                    part.push(index)
                }
                _ => parts.push([&keys[..], &[index]].concat()),
            }
        }
        let fit = |mut part: Vec<usize>| {
            tiny_sort::stable::sort(&mut part);
            let mut fitted: Vec<Fitted> = part.iter().map(|&at| (at, least[at])).collect();
            // Only very long names are still too wide. They are wrapped too, the longest first.
            for _ in room + GAP..total(&part) {
                if let Some((_, width)) = fitted.iter_mut().max_by_key(|(_, width)| *width) {
                    *width = (*width - 1).max(1);
                }
            }
            // Whatever lacks least gets the spare room first, so headings are whole before prose grows.
            let mut spare = (room + GAP).saturating_sub(total(&part));
            let mut by_need: Vec<_> = fitted.iter_mut().collect();
            tiny_sort::stable::sort_by_key(&mut by_need, |(index, width)| most[*index] - *width);
            for (index, width) in by_need {
                let need = most[*index] - *width;
                let wraps = matches!(self.columns[*index].kind, Kind::Prose | Kind::Label);
                let given = if wraps || need <= spare {
                    spare.min(need)
                } else {
                    0
                };
                *width += given;
                spare -= given;
            }
            fitted
        };
        parts.into_iter().map(fit).collect()
    }

    /// The least that a column needs, and the most that it can use.
    fn widths(&self, index: usize) -> (usize, usize) {
        let Column { heading, kind, .. } = &self.columns[index];
        let widest = self.texts(index).map(display_width).max().unwrap_or(0);
        let longest_word = heading.split(' ').map(display_width).max().unwrap_or(0);
        let needed = match kind {
            Kind::Prose | Kind::Label => widest.min(NARROWEST_PROSE),
            _ => widest,
        };
        (
            needed.max(longest_word).max(1),
            widest.max(display_width(heading)).max(1),
        )
    }
}
