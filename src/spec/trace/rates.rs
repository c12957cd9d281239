//! From a column of rates, amounts or running totals to the rate of each step.

use super::numbers;
use super::options::{Options, WalUnit, add};
use super::table::{Row, Table, starts_with_number, words};
use super::times::{Timing, is_date};
use crate::replication::primary::Step;
use crate::values::units::{
    BadRateUnit, BadValue, Rate, RateUnit, Size, Spelling, has_lower_case_bytes,
};
use crate::wal::lsn::Lsn;

/// What tools write where they have no sample.
const NO_VALUE: [&str; 10] = [
    "",
    "-",
    "\\n",
    "none",
    "nan",
    "null",
    "na",
    "n/a",
    "#n/a",
    "undefined",
];
const MULTIPLIERS: [&str; 13] = [
    "k", "m", "g", "ki", "mi", "gi", "kilo", "mega", "giga", "thousand", "million", "1000", "1024",
];
/// In bytes a second. It keeps every sum of steps within range.
const FASTEST: f64 = 1e15;

pub fn find_column(
    table: &Table,
    time_column: usize,
    options: &Options,
) -> Result<usize, BadValue> {
    if let Some(wanted) = &options.column {
        return table.find(wanted);
    }
    let first_number = |column| table.cells(column).find(|cell| starts_with_number(cell));
    let mut columns: Vec<_> = (0..table.width())
        .filter(|&column| column != time_column)
        .collect();
    if columns.len() > 1 {
        let has_numbers = |column| first_number(column).is_some_and(|cell| !is_date(cell));
        columns.retain(|&column| has_numbers(column) || has_lsns(table, column));
    }
    let has_unit =
        |&column: &usize| unit_in(table.heading(column)).is_some() || has_rates(table, column);
    let mut with_unit: Vec<_> = columns.iter().copied().filter(has_unit).collect();
    if with_unit.is_empty() {
        with_unit.extend(columns.iter().filter(|&&column| has_lsns(table, column)));
    }
    // Without a header, two columns could be the halves of a number with a decimal comma.
    let could_be_split = !table.has_header() && table.separator == ',';
    match (columns.as_slice(), with_unit.as_slice()) {
        ([], _) => Err(BadValue(
            "no column beside the times holds numbers".to_owned(),
        )),
        ([only], _) => Ok(*only),
        (_, [only]) if !could_be_split => Ok(*only),
        ([first, ..], _) => {
            let names: Vec<_> = columns.iter().map(|&column| table.name(column)).collect();
            Err(BadValue(format!(
                "the WAL could be in {}; to choose, {}",
                names.join(" or "),
                add(&format!("column={} or the like", first + 1))
            )))
        }
    }
}

/// Whether a column has a cell with the unit of a rate.
pub fn has_rates(table: &Table, column: usize) -> bool {
    let is_rate = |cell| Rate::parse(cell).is_ok_and(|rate| rate > Rate::ZERO);
    table.cells(column).any(is_rate)
}

/// Whether a column holds positions in the WAL, such as `0/2C000000`.
pub fn has_lsns(table: &Table, column: usize) -> bool {
    let first = table.cells(column).find(|cell| !is_no_value(cell));
    first.is_some_and(|cell| Lsn::parse(cell).is_ok() && Rate::parse(cell).is_err())
}

fn is_no_value(cell: &str) -> bool {
    NO_VALUE.contains(&cell.to_lowercase().as_str())
}

/// Takes out the rows that have no sample, and gives them. At least one row stays.
pub fn take_rows_without_value(table: &mut Table, column: usize) -> Result<Vec<Row>, BadValue> {
    let is_missing = |row: &mut Row| is_no_value(row.cell(column));
    let missing: Vec<_> = table.rows.extract_if(.., is_missing).collect();
    if table.rows.is_empty() {
        return Err(BadValue(format!("{} holds no values", table.name(column))));
    }
    Ok(missing)
}

pub fn no_rate(row: &Row) -> BadValue {
    row.refuse("it has no rate; a line is like 1s,30MiB/s")
}

pub fn read(
    table: &Table,
    column: usize,
    timing: &Timing,
    options: &Options,
    notices: &mut Vec<String>,
) -> Result<Vec<Step>, BadValue> {
    let mut cells = numbers::plain(table, column, options)?;
    if cells.iter().any(|cell| by_powers_of_ten(cell).is_some()) {
        if table.is_from_grafana {
            for cell in &mut cells {
                *cell = by_powers_of_ten(cell).unwrap_or_else(|| cell.clone());
            }
            notices.push("1 MB is taken for 1,000,000 bytes, as in Grafana".to_owned());
        } else if timing.is_of_moments {
            notices.push("1 MB is taken for 1 MiB, as in PostgreSQL".to_owned());
        }
    }
    let heading = table.heading(column);
    let rates = match options.unit {
        _ if has_lsns(table, column) => {
            of_totals(table, &each(table, &cells, lsn)?, &cells, timing)?
        }
        Some(WalUnit::Amount(unit)) => of_amounts(table, &cells, unit, timing)?,
        Some(WalUnit::Total(unit)) => {
            let totals = each(table, &cells, |cell| bytes(cell, unit))?;
            of_totals(table, &totals, &cells, timing)?
        }
        Some(WalUnit::Rate(unit)) => each(table, &cells, |cell| rate(cell, Some(Ok(unit))))?,
        None => {
            let unit = unit_in(heading);
            each(table, &cells, |cell| rate(cell, unit))?
        }
    };
    if cells.iter().any(|cell| has_lower_case_bytes(cell)) {
        notices.push("its rates are taken for bytes; for bits, write them like 100Mbit".to_owned());
    }
    let step = |(rate, &length)| Step { rate, length };
    Ok(rates.into_iter().zip(&timing.lengths).map(step).collect())
}

/// `1.5 MB/s` as `1500000 B/s`. None for any other form.
fn by_powers_of_ten(cell: &str) -> Option<String> {
    let (number, unit) = cell.split_once(' ')?;
    let (prefix, period) = unit.split_once('B')?;
    let power = ["k", "M", "G", "T"].iter().position(|&it| it == prefix)?;
    let bytes = number.parse::<f64>().ok()? * 1000f64.powi(power as i32 + 1);
    Some(format!("{bytes:.0} B{period}"))
}

fn each<T>(
    table: &Table,
    cells: &[String],
    read: impl Fn(&str) -> Result<T, BadValue>,
) -> Result<Vec<T>, BadValue> {
    let of_row = |(row, cell): (&Row, &String)| read(cell).map_err(|bad| row.refuse(bad));
    table.rows.iter().zip(cells).map(of_row).collect()
}

/// The unit that a heading names, as in `WAL (MiB/s)` or `wal_bytes_per_second`.
fn unit_in(heading: &str) -> Option<Result<RateUnit, BadRateUnit>> {
    // A Prometheus query gives bytes a second if it is the bare rate of a counter of bytes.
    let is_rate_of_bytes = heading.trim_start_matches('i').starts_with("rate(")
        && heading.contains("_bytes")
        && heading.ends_with("])")
        && heading.matches('(').count() == 1;
    if is_rate_of_bytes {
        return Some(RateUnit::parse("B/s"));
    }
    // In `k bytes/s` or `B/s x 1000`, the unit alone would be wrong.
    if words(heading)
        .any(|word| MULTIPLIERS.contains(&word.trim_start_matches('x').trim_end_matches('s')))
    {
        return None;
    }
    let spaced = heading.replace('_', " ");
    let joined = spaced
        .replace(" per ", "/")
        .replace(" Per ", "/")
        .replace(" PER ", "/")
        .replace(" / ", "/");
    let words = joined.split(|c: char| !c.is_alphanumeric() && c != '/');
    // A heading is often in lower case throughout, so its `mbps` and `mb/s` say nothing.
    let unit = |word: &str| match RateUnit::parse(word) {
        Ok(_)
            if has_lower_case_bytes(word)
                || word.ends_with("bps") && word == word.to_lowercase() =>
        {
            Err(BadRateUnit::BitsOrBytes)
        }
        unit => unit,
    };
    words
        .map(unit)
        .find(|unit| *unit != Err(BadRateUnit::Unknown))
}

fn rate(cell: &str, unit: Option<Result<RateUnit, BadRateUnit>>) -> Result<Rate, BadValue> {
    let doubt = match (cell.parse::<f64>(), unit) {
        (Err(_), _) if Size::parse(cell).is_ok() => {
            return Err(BadValue::new(
                cell,
                format_args!(
                    "is a size and no rate; for the WAL since the line before, {}; for a counter, \
                     :total=B; for a rate, export bare numbers",
                    add("amount=B")
                ),
            ));
        }
        (Err(_), _) if !starts_with_number(cell) => {
            return Err(BadValue::new(cell, "is not a number"));
        }
        (Err(_), _) => return Rate::parse(cell),
        (Ok(number), Some(Ok(unit))) => return checked(cell, number * unit.bytes_per_second()),
        (Ok(0.0), _) => return Ok(Rate::ZERO),
        (Ok(_), Some(Err(_))) => "could be bits or bytes, by its heading",
        (Ok(_), None) => "has no unit",
    };
    Err(BadValue::new(
        cell,
        format_args!(
            "{doubt}; for a rate, {}; for bytes since the line before, :amount=B; for a counter \
             of bytes, :total=B",
            add("unit=B/s, :unit=MiB/s or the like")
        ),
    ))
}

fn checked(cell: &str, bytes_per_second: f64) -> Result<Rate, BadValue> {
    (0.0..FASTEST)
        .contains(&bytes_per_second)
        .then(|| Rate::from_bytes_per_second(bytes_per_second))
        .ok_or_else(|| BadValue::new(cell, "gives a rate that is negative or too large"))
}

fn lsn(cell: &str) -> Result<f64, BadValue> {
    Lsn::parse(cell).map(|lsn| lsn.0 as f64)
}

/// For a bare number or a size.
fn bytes(cell: &str, unit: Size) -> Result<f64, BadValue> {
    match cell.parse::<f64>() {
        Ok(number) => Ok(number * unit.bytes() as f64),
        Err(_) => Size::parse(cell).map(|size| size.bytes() as f64),
    }
}

fn of_amounts(
    table: &Table,
    cells: &[String],
    unit: Size,
    timing: &Timing,
) -> Result<Vec<Rate>, BadValue> {
    let amounts = each(table, cells, |cell| bytes(cell, unit))?;
    // A moment's amount belongs to the time before it, and the first moment has none.
    let skipped = usize::from(timing.is_of_moments);
    per_length(
        &table.rows[skipped..],
        &cells[skipped..],
        &amounts[skipped..],
        timing,
    )
}

fn of_totals(
    table: &Table,
    totals: &[f64],
    cells: &[String],
    timing: &Timing,
) -> Result<Vec<Rate>, BadValue> {
    if !timing.is_of_moments {
        return Err(BadValue(
            "an LSN or a running total needs timestamps or elapsed times".to_owned(),
        ));
    }
    let amounts: Vec<_> = totals.windows(2).map(|pair| pair[1] - pair[0]).collect();
    if let Some(fall) = amounts.iter().position(|&amount| amount < 0.0) {
        return Err(table.rows[fall + 1].refuse(
            "the total falls here, as when a counter is reset; export the time before or after it",
        ));
    }
    per_length(&table.rows[1..], &cells[1..], &amounts, timing)
}

fn per_length(
    rows: &[Row],
    cells: &[String],
    amounts: &[f64],
    timing: &Timing,
) -> Result<Vec<Rate>, BadValue> {
    let rate = |index: usize| {
        checked(
            &cells[index],
            amounts[index] / timing.lengths[index].as_secs_f64(),
        )
        .map_err(|bad| rows[index].refuse(bad))
    };
    (0..amounts.len()).map(rate).collect()
}
