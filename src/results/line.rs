//! One line of a results file.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::shared_texts::SharedLists;
use super::{
    EventKind, FORMAT, Limit, LoadVerdict, Regime, RunResult, SharedTexts, SweptAxes, Work,
    format_1,
};
use crate::spec::Declaration;
use crate::values::failure::{Context, Failure, FailureKind, Result};
use crate::values::metric::Metric;

const LINE_START: &[u8] = b"{\"format\":";
/// Faster than any link, and small enough to square.
const FASTEST: f64 = 1e15;

/// Whether a line is what a crash leaves of a run: its start, or the zeros that a file system put there.
pub fn is_torn(line: &[u8]) -> bool {
    let written = &line[..line
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1)];
    let starts_a_run = LINE_START
        .iter()
        .zip(written)
        .all(|(expected, byte)| expected == byte);
    let ends_early = || {
        serde_json::from_slice::<serde::de::IgnoredAny>(written).is_err_and(|error| {
            // A number that stops at its sign, point or exponent is an error of syntax.
            error.is_eof() || (error.column() >= written.len() && !written.ends_with(b"}"))
        })
    };
    !line.is_empty() && starts_a_run && ends_early()
}

/// Reads lines, and remembers what the next one is likely to repeat.
#[derive(Debug, Default)]
pub struct Parser {
    /// For each setting, the usual spelling of each value that has been seen.
    spellings: HashMap<String, HashMap<String, String>>,
    last_settings: SharedTexts,
    lists: SharedLists,
    last_axes: SweptAxes,
}

impl Parser {
    pub fn parse(&mut self, line: &[u8]) -> Result<RunResult> {
        // A line as walsim wrote it needs no mending, and is read several times faster this way.
        let text = str::from_utf8(line).unwrap_or_default();
        let as_written = serde_json::from_str(text).ok().filter(|run: &RunResult| {
            line.starts_with(LINE_START)
                && run.format == FORMAT
                && run.settings.keys().next().is_some()
        });
        let mut run = as_written.map_or_else(|| parse_mending(line), Ok)?;
        self.respell(&mut run.settings);
        if let Some(place) = &mut run.sweep {
            if place.axes != self.last_axes {
                self.last_axes = place.axes.clone();
            }
            place.axes = self.last_axes.clone();
        }
        match run.bytes_per_second {
            Some(rate) if !(0.0..FASTEST).contains(&rate) => Err(Failure::input(format!(
                "bytes_per_second cannot be {rate:e}"
            ))),
            _ => Ok(run),
        }
    }

    /// Another spelling of a value must not make another cell. One that only a newer walsim knows stays as it is.
    fn respell(&mut self, settings: &mut SharedTexts) {
        for (name, value) in settings.clone().unlike(&self.last_settings) {
            let known = self
                .spellings
                .get(name)
                .and_then(|values| values.get(value));
            if known == Some(value) {
                continue;
            }
            let usual = Declaration::find(name).and_then(|setting| setting.canonical(value));
            let usual = usual.unwrap_or_else(|_| value.clone());
            settings.insert(name, &usual);
            self.spellings
                .entry(name.clone())
                .or_default()
                .insert(value.clone(), usual);
        }
        self.lists.share(settings);
        self.last_settings = settings.clone();
    }
}

/// Also takes what other programs or a newer walsim wrote, and names the fault of any other line.
fn parse_mending(line: &[u8]) -> Result<RunResult> {
    if line.starts_with(&[0xFF, 0xFE]) || line.starts_with(&[0xFE, 0xFF]) {
        return Err(Failure::input("the file is in UTF-16; save it as UTF-8"));
    }
    const EXPECTED: &str =
        "not a run, as `sweep --output` and `run --format json` write them, one a line";
    // The parser's own message would call every line the first.
    let read = serde_json::from_slice(line).map_err(|error| {
        format!(
            "the JSON breaks off or is wrong at column {}",
            error.column()
        )
    });
    let mut run: Value = read.or_refuse(EXPECTED)?;
    restore_whole_numbers(&mut run);
    match run["format"].as_u64() {
        Some(format) if format > FORMAT.into() => {
            return Err(Failure::input(format!(
                "results format {format} is newer than this walsim, which reads format {FORMAT}; \
                 update walsim"
            )));
        }
        Some(1..) if run["settings"].is_object() => {}
        _ => {
            return Err(
                Failure::input("it lacks `format` (a number) or `settings`").within(EXPECTED)
            );
        }
    }
    if run["format"] == 1 {
        format_1::migrate(&mut run);
    }
    forget_unknown_words(&mut run);
    // Reading the value itself would compile a second parser for every part of a result.
    let read = serde_json::from_str(&run.to_string()).map_err(|error| {
        let place = format!(" at line {} column {}", error.line(), error.column());
        error.to_string().replace(&place, "")
    });
    read.or_refuse("a field has the wrong type")
}

/// A newer walsim may know more words. Each is read as the one that claims least, and an event of an unknown kind
/// is left out.
fn forget_unknown_words(value: &mut Value) {
    fn keep_if_known<T: DeserializeOwned>(word: &mut Value, otherwise: &str) {
        if word.is_string() && T::deserialize(&*word).is_err() {
            *word = otherwise.into();
        }
    }
    let fields = match value {
        Value::Array(items) => return items.iter_mut().for_each(forget_unknown_words),
        Value::Object(fields) => fields,
        _ => return,
    };
    for (name, field) in fields {
        match (name.as_str(), field) {
            ("settings" | "changed" | "sweep" | "series", _) => {}
            ("events", Value::Array(events)) => {
                events.retain(|event| EventKind::deserialize(&event["kind"]).is_ok())
            }
            ("limit" | "second_limit", word) => keep_if_known::<Limit>(word, "unknown"),
            ("verdict", word) => keep_if_known::<LoadVerdict>(word, "marginal"),
            ("metric", word) => keep_if_known::<Metric>(word, "throughput"),
            ("regime", word) => keep_if_known::<Regime>(word, "other"),
            ("waits_for", word) => keep_if_known::<Work>(word, "other"),
            ("kind", word) => keep_if_known::<FailureKind>(word, "failed"),
            (_, field) => forget_unknown_words(field),
        }
    }
}

/// Data frames write 3 back as 3.0.
fn restore_whole_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(restore_whole_numbers),
        _ => {
            if let Some(whole) = value
                .as_f64()
                .filter(|number| number.fract() == 0.0 && (0.0..FASTEST).contains(number))
            {
                *value = (whole as u64).into();
            }
        }
    }
}

impl RunResult {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a result has only text for keys")
    }
}
