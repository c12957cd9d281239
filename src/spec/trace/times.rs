//! From a column of timestamps, elapsed times or lengths to how long each row lasts.

use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::options::{Options, TimeMeaning, add};
use super::rates::{has_lsns, has_rates};
use super::table::{Row, Table, names_time, starts_with_number, words};
use super::{meaning, numbers};
use crate::replication::primary::Step;
use crate::values::units::{BadValue, Spelling, TimeOfDay};
use crate::values::words::time;

/// Seconds since 1970 from 2001 to 2128. No recording has run for that long.
pub const UNIX_TIMES: std::ops::Range<f64> = 1e9..5e9;
pub const DAY: Duration = Duration::from_secs(86_400);
/// For times that come without a date.
const ANY_DAY: Date = Date::constant(2000, 1, 1);
/// Plain, as psql prints `current_time`, and as American spreadsheets do.
const CLOCK_FORMATS: [&str; 3] = ["%H:%M:%S%.f", "%H:%M:%S%.f%:::z", "%I:%M:%S %p"];
/// A step this many times the usual one is a gap in the recording.
const GAP: u32 = 5;

pub struct Timing {
    /// For each row. Among moments, it is the time until the next, and the last repeats the one before.
    pub lengths: Vec<Duration>,
    pub is_of_moments: bool,
    /// The time of day of the earliest row, in UTC if the rows name a zone.
    pub start: Option<TimeOfDay>,
}

pub fn find_column(table: &Table, options: &Options) -> Result<usize, BadValue> {
    if let Some(wanted) = &options.time_column {
        return table.find(wanted);
    }
    let first = |test: &dyn Fn(usize) -> bool| (0..table.width()).find(|&column| test(column));
    let has_digits = |column| starts_with_number(table.rows[0].cell(column));
    Ok(first(&|column| is_date(table.rows[0].cell(column)))
        .or_else(|| first(&|column| names_time(table.heading(column)) && has_digits(column)))
        .or_else(|| first(&|column| !has_rates(table, column) && !has_lsns(table, column)))
        .unwrap_or(0))
}

/// Puts the rows in the order of time, if the newest came first.
pub fn read(
    table: &mut Table,
    column: usize,
    options: &Options,
    notices: &mut Vec<String>,
) -> Result<Timing, BadValue> {
    let has_digit = |row: &&Row| row.cell(column).contains(|c: char| c.is_ascii_digit());
    if let Some(row) = table.rows.iter().find(|row| !has_digit(row)) {
        return Err(row.refuse(format_args!(
            "{} holds {:?} in place of a time; delete any line of totals or notes",
            table.name(column),
            row.cell(column)
        )));
    }
    let mut moments = if options.dates.is_some() || is_date(table.rows[0].cell(column)) {
        let moment = |row: &Row| date(row.cell(column), options).map_err(|bad| row.refuse(bad));
        table.rows.iter().map(moment).collect::<Result<_, _>>()?
    } else {
        let times = amounts(table, column, options)?;
        if meaning::of(table, column, &times, options, notices)? == TimeMeaning::Length {
            return timing(table, times, false);
        }
        times
    };
    if is_on_a_clock(table, column) {
        moments = across_midnight(moments);
    }
    let first = moments.iter().min().copied().unwrap_or_default();
    let has_times_of_day = is_on_a_clock(table, column)
        || UNIX_TIMES.contains(&first.as_secs_f64())
        || options.dates.is_some()
        || is_date(table.rows[0].cell(column));
    Ok(Timing {
        start: has_times_of_day.then(|| TimeOfDay::after_midnight(first)),
        ..lengths_between(table, moments, notices)?
    })
}

fn timing(table: &Table, lengths: Vec<Duration>, is_of_moments: bool) -> Result<Timing, BadValue> {
    for (row, &length) in table.rows.iter().zip(&lengths) {
        Step::check_length(length).map_err(|bad| row.refuse(bad))?;
    }
    Ok(Timing {
        lengths,
        is_of_moments,
        start: None,
    })
}

/// Whether a cell starts like `2024-01-31`, `31/01/2024` or `31 Jan 2024`, or has words and then a clock time.
pub fn is_date(cell: &str) -> bool {
    let date = cell.split([' ', 'T']).next().unwrap_or(cell);
    let parts: Vec<_> = date.split(['-', '/', '.']).collect();
    let ends_in_clock_time = cell.split_once(' ').is_some_and(|(_, rest)| {
        rest.split(' ')
            .any(|word| starts_with_number(word) && word.contains(':'))
    });
    ends_in_clock_time
        || ["%d %b %Y", "%d-%b-%Y", "%b %d, %Y"]
            .iter()
            .any(|it| strtime::parse(it, cell).is_ok())
        || (parts.len() == 3 && starts_with_number(date) && (1..=2).contains(&parts[1].len()))
}

/// Whether a cell starts like `9:30`, with no date.
pub fn is_clock_time(cell: &str) -> bool {
    let hours = cell.split_once(':').map_or("", |(hours, _)| hours);
    (1..=2).contains(&hours.len()) && hours.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn is_on_a_clock(table: &Table, column: usize) -> bool {
    table
        .cells(column)
        .all(|cell| is_clock_time(cell) && !is_date(cell))
}

/// The time since 1970. A date without an offset counts as UTC, since only differences matter.
fn date(cell: &str, options: &Options) -> Result<Duration, BadValue> {
    let parsed = match &options.dates {
        Some(format) => strtime::parse(format, cell)
            .and_then(|parts| {
                if is_clock_time(cell) && parts.day().is_none() {
                    return Ok((ANY_DAY.to_datetime(parts.to_time()?), parts.offset()));
                }
                Ok((parts.to_datetime()?, parts.offset()))
            })
            .map_err(|error| format!("does not match {format}: {error}")),
        // CloudWatch writes 2024/01/31.
        None => Pieces::parse(&cell.trim_end_matches(" UTC").replace('/', "-"))
            .map(|parts| {
                let time = parts.time().unwrap_or(Time::midnight());
                (parts.date().to_datetime(time), parts.to_numeric_offset())
            })
            .map_err(|_| {
                format!(
                    "is not a date like 2024-01-31 09:30:00; to give its format, {}",
                    add("dates='%d/%m/%Y %H:%M:%S' or the like")
                )
            }),
    };
    let (civil, offset) = parsed.map_err(|reason| BadValue::new(cell, reason))?;
    let timestamp = offset.unwrap_or(Offset::UTC).to_timestamp(civil).ok();
    timestamp
        .and_then(|timestamp| timestamp.as_duration().try_into().ok())
        .ok_or_else(|| BadValue::new(cell, "is not a date after 1970"))
}

/// For cells such as `10s`, `10`, `00:00:10` or `1700000000`.
fn amounts(table: &Table, column: usize, options: &Options) -> Result<Vec<Duration>, BadValue> {
    let cells = numbers::plain(table, column, options)?;
    let unit = options
        .time_unit
        .or_else(|| unit_in(table.heading(column)))
        .or_else(|| unit_of_unix_time(cells[0].parse().ok()?));
    let amount = |cell: &str| match (cell.parse::<f64>(), unit) {
        (Ok(number), Some(unit)) => {
            // Whole microseconds leave out the rounding error of so large a number.
            let micros = (number * unit.as_secs_f64() * 1e6).round();
            (0.0..1e18)
                .contains(&micros)
                .then(|| Duration::from_micros(micros as u64))
                .ok_or_else(|| BadValue::new(cell, "is not a time from 0 up"))
        }
        (Ok(number), None) if number != 0.0 => Err(BadValue::new(
            cell,
            format_args!(
                "has no unit of time; {} for seconds, or :time_unit=day for a spreadsheet's \
                 serial dates",
                add("time_unit=s")
            ),
        )),
        _ if cell.contains(':') => clock_time(cell),
        _ => Duration::parse(cell),
    };
    let of_row = |(row, cell): (&Row, &String)| amount(cell).map_err(|bad| row.refuse(bad));
    table.rows.iter().zip(&cells).map(of_row).collect()
}

fn clock_time(cell: &str) -> Result<Duration, BadValue> {
    let read = |format| strtime::parse(format, cell).ok()?.to_time().ok();
    let time = CLOCK_FORMATS.into_iter().find_map(read).ok_or_else(|| {
        BadValue::new(
            cell,
            format_args!(
                "is not hours, minutes and seconds, as in 09:30:00; to give its format, {}",
                add("dates=%H:%M or the like")
            ),
        )
    })?;
    Ok(time.duration_since(Time::midnight()).unsigned_abs())
}

/// For headings such as `seconds`, `elapsed_ms` or `Time (min)`.
fn unit_in(heading: &str) -> Option<Duration> {
    let is_unit = |word: &String| word.chars().all(char::is_alphabetic);
    let last = words(heading).last().filter(is_unit)?;
    Duration::parse(&format!("1{last}")).ok()
}

fn unit_of_unix_time(number: f64) -> Option<Duration> {
    let units = [1_000_000_000, 1_000_000, 1000, 1].map(Duration::from_nanos);
    units
        .into_iter()
        .find(|unit| UNIX_TIMES.contains(&(number * unit.as_secs_f64())))
}

/// Times of day start again at midnight. If they are out of order, each is put on the day nearest the one before.
pub fn across_midnight(mut times: Vec<Duration>) -> Vec<Duration> {
    let falls_within_a_day = |a: &Duration, b: &Duration| a >= b && *a - *b < DAY * 23 / 24;
    if times.is_sorted() || times.is_sorted_by(falls_within_a_day) {
        return times;
    }
    // Far enough from 0 to go back a day at every row.
    let mut midnight = DAY * times.len() as u32;
    let mut before = times[0];
    for time in &mut times {
        if before > *time + DAY / 2 {
            midnight += DAY;
        } else if *time > before + DAY / 2 {
            midnight -= DAY;
        }
        before = *time;
        *time += midnight;
    }
    times
}

fn lengths_between(
    table: &mut Table,
    mut moments: Vec<Duration>,
    notices: &mut Vec<String>,
) -> Result<Timing, BadValue> {
    if meaning::count(&moments, |a, b| a > b) > meaning::count(&moments, |a, b| a < b) {
        moments.reverse();
        table.rows.reverse();
    }
    let length = |index: usize| {
        let (moment, row) = (moments[index], &table.rows[index]);
        if moment > moments[index - 1] {
            return Ok(moment - moments[index - 1]);
        }
        Err(match moments[..index].binary_search(&moment) {
            Ok(same) => row.refuse(format_args!(
                "it has the same time as line {}; export one series, with its seconds, and in UTC \
                 if the clocks changed",
                table.rows[same].line
            )),
            Err(_) => row.refuse(
                "its time is out of order; sort the lines by time, and export them in UTC if the \
                 clocks changed",
            ),
        })
    };
    let mut lengths: Vec<_> = (1..moments.len()).map(length).collect::<Result<_, _>>()?;
    let last = *lengths.last().ok_or_else(|| {
        table.rows[0].refuse("one moment does not tell how long its rate lasts; give two or more")
    })?;
    let mut sorted = lengths.clone();
    sorted.sort();
    let usual = sorted[(sorted.len() - 1) / 2];
    let longest = lengths
        .iter()
        .zip(&table.rows)
        .max_by_key(|(length, _)| **length);
    if let Some((&gap, row)) = longest.filter(|(length, _)| **length >= usual * GAP) {
        notices.push(format!(
            "a gap of {} follows line {}, and counts as one step",
            time(gap),
            row.line
        ));
    }
    lengths.push(last);
    timing(table, lengths, true)
}
