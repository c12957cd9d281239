//! Whether a column of times such as `10s` or `09:03:00` holds lengths or moments.

use std::time::Duration;

use super::options::{Options, TimeMeaning, add};
use super::table::{Table, words};
use super::times::{DAY, UNIX_TIMES, across_midnight, is_on_a_clock};
use crate::values::units::BadValue;

const HOUR: Duration = Duration::from_secs(3600);

pub fn of(
    table: &Table,
    column: usize,
    times: &[Duration],
    options: &Options,
    notices: &mut Vec<String>,
) -> Result<TimeMeaning, BadValue> {
    let of_word = |word: String| match word.as_str() {
        "length" | "duration" | "interval" => Some(TimeMeaning::Length),
        "elapsed" | "offset" | "timestamp" => Some(TimeMeaning::Elapsed),
        _ => None,
    };
    let said = words(table.heading(column)).find_map(of_word);
    if let Some(meaning) = options.time.or(said) {
        return Ok(meaning);
    }
    let neighbours = times.len() - 1;
    let (rises, falls) = (count(times, |a, b| a < b), count(times, |a, b| a > b));
    let is_clock = is_on_a_clock(table, column);
    let readings = if is_clock {
        count(times, are_readings)
    } else {
        0
    };
    let are_times_of_day = neighbours > 1 && readings > 0 && {
        let times = across_midnight(times.to_vec());
        is_mostly_in_order(&times) && (2 * readings > neighbours || are_evenly_spaced(&times))
    };
    // No step lasts for no time, or for decades.
    let is_no_length = |time: &Duration| time.is_zero() || UNIX_TIMES.contains(&time.as_secs_f64());
    if are_times_of_day || (is_mostly_in_order(times) && times.iter().any(is_no_length)) {
        return Ok(TimeMeaning::Elapsed);
    }

    let only_fall = falls == neighbours && neighbours > 1;
    let is_exported = is_clock || table.has_header();
    let doubt = if rises == neighbours && neighbours > 1 {
        Some("only rise")
    } else if only_fall && is_exported && are_evenly_spaced(times) {
        Some("fall evenly, as when the newest comes first")
    } else {
        (readings > 0).then_some("could be times of day")
    };
    let choice = format!(
        "{} if each says when its line begins, or :time=length if each is how long it lasts",
        add("time=elapsed")
    );
    let name = table.name(column);
    if let Some(doubt) = doubt {
        return Err(BadValue(format!("the times in {name} {doubt}; {choice}")));
    }
    if 2 * rises > neighbours || only_fall {
        notices.push(format!(
            "the times in {name} are taken for lengths, though they are mostly in order; {choice}"
        ));
    }
    Ok(TimeMeaning::Length)
}

/// How many pairs of neighbours pass `test`.
pub fn count(times: &[Duration], test: fn(Duration, Duration) -> bool) -> usize {
    let pairs = times.windows(2);
    pairs.filter(|pair| test(pair[0], pair[1])).count()
}

fn is_mostly_in_order(times: &[Duration]) -> bool {
    2 * count(times, |a, b| a < b).max(count(times, |a, b| a > b)) >= times.len()
}

/// Two readings of a clock lie close together, compared with the hours that they show. Lengths seldom do.
fn are_readings(one: Duration, other: Duration) -> bool {
    let (apart, later) = (one.abs_diff(other), one.max(other));
    let apart = apart.min(DAY.saturating_sub(apart));
    later >= HOUR && !apart.is_zero() && apart * 8 <= later
}

fn are_evenly_spaced(times: &[Duration]) -> bool {
    let gaps = || times.windows(2).map(|pair| pair[0].abs_diff(pair[1]));
    gaps().max() < gaps().min().map(|least| least * 2)
}
