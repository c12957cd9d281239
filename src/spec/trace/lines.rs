//! From a file's text to its rows of cells.

use super::table::{Row, too_many_rows};
use super::{json, psql};
use crate::replication::primary::WalRate;
use crate::values::units::BadValue;

const MOST_COLUMNS: usize = 200;
/// psql can spend several lines on one step.
const MOST_LINES: usize = 20 * WalRate::MOST_STEPS;
const SEPARATORS: [char; 4] = ['|', ',', ';', '\t'];

/// The rows that hold anything, and the mark between their cells.
pub fn rows(text: &str) -> Result<(Vec<Row>, char), BadValue> {
    let text = text.trim_start_matches('\u{feff}');
    let refuse = |what| Err(BadValue(format!("it is {what}; save it as CSV")));
    match text.trim_start().as_bytes() {
        [b'{', ..] | [b'[', b'{' | b'[' | b'\n' | b'\r', ..] => Ok((json::rows(text)?, ',')),
        [b'<', ..] if text.contains("</") => refuse("HTML or XML"),
        [b'P', b'K', 3, 4, ..] => refuse("a workbook or a zip file"),
        bytes if bytes.contains(&0) => refuse("not text in UTF-8"),
        _ => {
            let text = text.replace("\r\n", "\n").replace('\r', "\n");
            let is_aligned = psql::is_aligned(&text);
            let text = psql::undecorated(&text);
            let separator = separator(&text, is_aligned);
            let rows = psql::unexpanded(csv_rows(&text, separator)?);
            if let Some(header) = rows.first() {
                check_columns(header, header.cells.len())?;
            }
            Ok((rows, separator))
        }
    }
}

/// The one that most lines use. Commas beside semicolons or tabs are decimal commas.
fn separator(text: &str, is_aligned: bool) -> char {
    let by_rank = match is_aligned {
        true => ['|', ';', '\t', ','],
        false => [';', '\t', ',', '|'],
    };
    let of_line = |line: &str| {
        let unquoted: String = line.split('"').step_by(2).collect();
        let unquoted = unquoted.trim().replace(",\t", ",");
        by_rank.into_iter().find(|&mark| unquoted.contains(mark))
    };
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let used: Vec<_> = lines.filter_map(of_line).take(40).collect();
    let uses = |mark: &char| used.iter().filter(|&used| used == mark).count();
    SEPARATORS.into_iter().max_by_key(uses).unwrap_or(',')
}

fn check_columns(row: &Row, columns: usize) -> Result<(), BadValue> {
    if columns > MOST_COLUMNS {
        return Err(row.refuse(format_args!("it has more than {MOST_COLUMNS} columns")));
    }
    Ok(())
}

fn csv_rows(text: &str, separator: char) -> Result<Vec<Row>, BadValue> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .comment(Some(b'#'))
        .delimiter(separator as u8)
        .from_reader(text.as_bytes());
    let (mut rows, mut record) = (Vec::new(), csv::StringRecord::new());
    while reader
        .read_record(&mut record)
        .map_err(|error| BadValue(error.to_string()))?
    {
        let mut row = Row {
            // The reader stands at the start of the next line.
            line: reader.position().line() as usize - 1,
            cells: Vec::new(),
        };
        check_columns(&row, record.len())?;
        // Each line of a file that was typed may have a separator of its own.
        let cells: Vec<_> = match record.len() {
            1 => record[0].trim().splitn(2, SEPARATORS).collect(),
            _ => record.iter().collect(),
        };
        let tidy = |cell: &&str| cell.trim().trim_matches('"').trim().to_owned();
        row.cells = cells.iter().map(tidy).collect();
        while row.cells.pop_if(|cell| cell.is_empty()).is_some() {}
        // Excel's `sep=,` names the separator.
        if row.cells.is_empty() || row.cell(0).starts_with('#') || row.cell(0) == "sep=" {
            continue;
        }
        rows.push(row);
        if rows.len() > MOST_LINES {
            return Err(too_many_rows());
        }
    }
    Ok(rows)
}
