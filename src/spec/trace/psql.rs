//! What psql prints around a query's rows: rules, borders, footers, and the titles of `\watch`.

use super::table::{Row, starts_with_number};
use super::times::is_date;

/// Leaves the cells of each line, with `|` between them. Every line keeps its number.
pub fn undecorated(text: &str) -> String {
    let of_line = |line: &str| {
        let line = line.replace(['│', '║'], "|");
        let inner = line.strip_prefix('|').and_then(|it| it.strip_suffix('|'));
        if is_rule(&line) || is_remark(line.trim()) {
            "\n".to_owned()
        } else {
            format!("{}\n", inner.unwrap_or(&line))
        }
    };
    text.lines().map(of_line).collect()
}

/// Whether a rule shows that `|` stands between the columns, whatever their cells hold.
pub fn is_aligned(text: &str) -> bool {
    text.lines()
        .any(|line| line.contains(['+', '┼', '|']) && is_rule(line))
}

/// Such as `-----+-----` or `-[ RECORD 1 ]--`. Markdown's rules are much the same.
fn is_rule(line: &str) -> bool {
    let is_stroke = |c: char| "-+|: ".contains(c) || ('─'..='╿').contains(&c);
    line.contains("[ RECORD ") || (line.contains(['-', '─', '═']) && line.chars().all(is_stroke))
}

/// Such as `(4 rows)` in any language, `Time: 0.3 ms`, or a title that ends in `(every 1s)`.
fn is_remark(line: &str) -> bool {
    let count = line.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
    count.is_some_and(|count| starts_with_number(count) && count.contains(' '))
        || (line.starts_with("Time: ") && line.contains(" ms"))
        || (line.contains(" (every ") && line.ends_with("s)"))
}

/// `\x` prints a line for each field, with its name. This gives a header, and then a row for each record.
pub fn unexpanded(rows: Vec<Row>) -> Vec<Row> {
    let is_field = |row: &Row| {
        row.cells.len() <= 2 && !starts_with_number(row.cell(0)) && !is_date(row.cell(0))
    };
    let first = rows.iter().position(|row| row.cells.len() == 2);
    let Some(first) = first.filter(|_| rows.iter().all(is_field)) else {
        return rows;
    };
    let starts_record = |row: &Row| row.cell(0) == rows[first].cell(0);
    let records: Vec<_> = rows[first..]
        .chunk_by(|_, next| !starts_record(next))
        .collect();
    if records.len() < 2 {
        return rows;
    }
    let across = |record: &[Row], column| Row {
        line: record[0].line,
        cells: (record.iter().map(|field| field.cell(column).to_owned())).collect(),
    };
    let values = records.iter().map(|record| across(record, 1));
    [across(records[0], 0)].into_iter().chain(values).collect()
}
