//! Plain text of a given width, for a terminal or a mail.

use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

use super::table::{Fitted, GAP, Kind};
use super::{Block, Table, printable};

const PASTE_INDENT: &str = "    ";

/// What becomes of a line to paste that is wider than the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlong {
    /// A terminal folds it, and copies it whole.
    Kept,
    /// A mail program would break it anywhere, so it is broken where that keeps its meaning.
    Broken,
}

pub fn draw(blocks: &[&Block], width: usize, overlong: Overlong) -> String {
    let mut text = String::new();
    for (index, block) in blocks.iter().enumerate() {
        if index > 0 && !belongs_to(blocks[index - 1], block) {
            text.push('\n');
        }
        for line in lines(block, width, overlong) {
            text.extend([line.trim_end(), "\n"]);
        }
    }
    text
}

/// Whether `block` follows `before` with no blank line.
fn belongs_to(before: &Block, block: &Block) -> bool {
    use Block::*;
    match (before, block) {
        (_, Heading(_) | Title(_)) => false,
        (Heading(_), _)
        | (Title(_), Paragraph(_))
        | (_, Note(_) | Paste(_) | Command(_) | Toml(_)) => true,
        (Answer(..) | Paragraph(_), List(_)) | (Facts(_), Facts(_)) => true,
        (Answer(..) | List(_) | Warnings(_), Warnings(_)) => true,
        _ => false,
    }
}

fn lines(block: &Block, width: usize, overlong: Overlong) -> Vec<String> {
    let each = |lead: &str, texts: &[String]| -> Vec<String> {
        let wrapped = texts.iter().map(|text| wrap(lead, text, width));
        wrapped.flatten().collect()
    };
    let indented = |lines: Vec<String>| -> Vec<String> {
        let lines = lines.into_iter();
        lines.map(|line| format!("{PASTE_INDENT}{line}")).collect()
    };
    match block {
        Block::Heading(text) => wrap("", &format!("{text}:"), width),
        Block::Title(text) | Block::Answer(_, text) => wrap("", text, width),
        Block::Paragraph(text) | Block::Note(text) => wrap("", text, width),
        Block::Warnings(texts) => each("! ", texts),
        Block::List(texts) => each("- ", texts),
        Block::Facts(facts) => {
            let labels = facts.iter().map(|(label, _)| display_width(label));
            let indent = labels.max().unwrap_or(0).min(width / 3);
            let fact = |(label, text): &(String, String)| {
                let lead = padded(&printable(label), indent, Kind::Text) + "  ";
                match display_width(label) > indent {
                    true => wrap("", &format!("{label}: {text}"), width),
                    false => wrap(&lead, text, width),
                }
            };
            facts.iter().flat_map(fact).collect()
        }
        Block::Table(table) => {
            let parts = table.fitted(width).into_iter();
            let parts: Vec<_> = parts.map(|columns| grid(table, &columns)).collect();
            parts.join(&String::new())
        }
        Block::Paste(texts) => {
            let room = match overlong {
                Overlong::Kept => usize::MAX,
                Overlong::Broken => width - PASTE_INDENT.len(),
            };
            let lines = texts.iter().map(|text| continued(&printable(text), room));
            indented(lines.flatten().collect())
        }
        Block::Command(words) => command(words, PASTE_INDENT, width, overlong),
        Block::Toml(text) => {
            let room = width - PASTE_INDENT.len();
            indented(
                text.lines()
                    .flat_map(|line| toml(&printable(line), room))
                    .collect(),
            )
        }
        Block::Chart(_) | Block::Tree(_) | Block::Part(..) => Vec::new(),
    }
}

/// The first line starts with `lead`, and the others line up after it.
fn wrap(lead: &str, text: &str, width: usize) -> Vec<String> {
    let indent = " ".repeat(display_width(lead));
    let options = Options::new(width)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .word_splitter(WordSplitter::NoHyphenation);
    let text = printable(text);
    let lines = textwrap::wrap(&text, options);
    lines.into_iter().map(String::from).collect()
}

pub(super) fn padded(text: &str, width: usize, kind: Kind) -> String {
    let padding = " ".repeat(width.saturating_sub(display_width(text)));
    match kind {
        Kind::Number => padding + text,
        _ => text.to_owned() + &padding,
    }
}

fn grid(table: &Table, columns: &[Fitted]) -> Vec<String> {
    let row = |mut fields: Vec<Vec<String>>, is_heading: bool| -> Vec<String> {
        let height = fields.iter().map(Vec::len).max().unwrap_or(0);
        for lines in &mut fields {
            let blank = height - lines.len();
            lines.resize(height, String::new());
            lines.rotate_right(if is_heading { blank } else { 0 });
        }
        let line = |at: usize| {
            let fields = fields.iter().zip(columns).map(|(lines, &(index, width))| {
                padded(&lines[at], width, table.columns[index].kind)
            });
            fields.collect::<Vec<_>>().join(&" ".repeat(GAP))
        };
        (0..height).map(line).collect()
    };
    let heading = |&(index, width): &Fitted| wrap("", &table.columns[index].heading, width);
    let mut lines = row(columns.iter().map(heading).collect(), true);
    let rules = columns.iter().map(|&(_, width)| vec!["-".repeat(width)]);
    lines.extend(row(rules.collect(), false));
    for fields in &table.rows {
        let field = |&(index, width): &Fitted| wrap("", &fields[index].text, width);
        lines.extend(row(columns.iter().map(field).collect(), false));
    }
    lines
}

/// Breaks a line of SQL, of shell or of comment at spaces outside quotes.
fn continued(line: &str, room: usize) -> Vec<String> {
    if display_width(line) <= room {
        return vec![line.to_owned()];
    }
    if let Some(mark) = ["# ", "-- "].into_iter().find(|&it| line.starts_with(it)) {
        let lines = wrap("", &line[mark.len()..], room - mark.len());
        return lines.iter().map(|line| format!("{mark}{line}")).collect();
    }
    // A comment at the end goes on a line of its own, before what it explains.
    let mut words = unquoted_words(line);
    if let Some(start) = words.iter().position(|&word| matches!(word, "#" | "--")) {
        let is_sql = start > 0 && words[start - 1].ends_with(';');
        if start > 0 && (is_sql || words[start] == "#") {
            let comment = words.split_off(start).join(" ");
            return [continued(&comment, room), continued(&words.join(" "), room)].concat();
        }
    }
    let end = if line.ends_with(';') { "" } else { " \\" };
    fill(words, room - 4)
        .join(&format!("{end}\n  "))
        .lines()
        .map(String::from)
        .collect()
}

/// Breaks an array between its items, and a long string with TOML's own backslash.
fn toml(line: &str, room: usize) -> Vec<String> {
    let Some((key, value)) = line
        .split_once(" = ")
        .filter(|_| display_width(line) > room)
    else {
        return vec![line.to_owned()];
    };
    let item = |item: &str| {
        let (start, rest) = item.split_once('"')?;
        let (text, end) = rest.rsplit_once('"')?;
        // A break would swallow the spaces after it, or part an escape.
        let parts = text.split_inclusive(['+', ',', ';', '/', ' ']);
        let mut lines = vec![format!("{start}\"\"\"\\")];
        let mut line = String::new();
        for part in parts {
            if display_width(&line) + display_width(part) > room - 8 && !part.starts_with(' ') {
                lines.push(std::mem::take(&mut line) + "\\");
            }
            line += part;
        }
        lines.push(format!("{line}\"\"\"{end}"));
        Some(lines.join("\n  "))
    };
    let items = value
        .split_inclusive("\", ")
        .map(str::trim_end)
        .map(|text| {
            let is_long = display_width(text) + 2 > room || !value.starts_with('[');
            let broken = is_long.then(|| item(text)).flatten();
            broken.unwrap_or_else(|| text.to_owned())
        });
    let lines = fill(items, room.saturating_sub(key.len() + 3)).join("\n  ");
    format!("{key} = {lines}")
        .lines()
        .map(String::from)
        .collect()
}

fn unquoted_words(line: &str) -> Vec<&str> {
    let mut open = None;
    let is_break = |letter: char| {
        match open {
            None if matches!(letter, '\'' | '"') => open = Some(letter),
            Some(quote) if quote == letter => open = None,
            _ => {}
        }
        letter == ' ' && open.is_none()
    };
    line.split(is_break).collect()
}

fn fill(pieces: impl IntoIterator<Item = impl AsRef<str>>, room: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for piece in pieces {
        let piece = piece.as_ref();
        match lines.last_mut() {
            Some(line) if display_width(line) + display_width(piece) < room => {
                line.extend([" ", piece])
            }
            _ => lines.push(piece.to_owned()),
        }
    }
    lines
}

/// A command for a shell, continued over lines with backslashes. A flag stays with its value.
pub(super) fn command(
    words: &[String],
    indent: &str,
    width: usize,
    overlong: Overlong,
) -> Vec<String> {
    const END: &str = " \\";
    let deeper = format!("{indent}  ");
    let room = width.saturating_sub(deeper.len() + END.len()).max(8);
    let mut pieces = Vec::new();
    for flag in words.chunk_by(|_, next| !next.starts_with("--")) {
        let whole: Vec<_> = flag.iter().map(|word| quoted(word)).collect();
        if display_width(&whole.join(" ")) <= room {
            pieces.push(whole.join(" "));
        } else if overlong == Overlong::Kept {
            pieces.extend(whole);
        } else {
            pieces.extend(flag.iter().map(|word| quoted_over_lines(word, room)));
        }
    }
    let text = fill(pieces, room).join(&format!("{END}\n{deeper}"));
    format!("{indent}{text}")
        .lines()
        .map(String::from)
        .collect()
}

fn quoted(word: &str) -> String {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || "%+,-./:=@_".contains(letter);
    match !word.is_empty() && word.chars().all(is_safe) {
        true => word.to_owned(),
        false => format!("'{}'", printable(word).replace('\'', r"'\''")),
    }
}

/// A shell joins the parts of a word again if nothing follows the backslash and the line break.
fn quoted_over_lines(word: &str, room: usize) -> String {
    let mut parts = vec![String::new()];
    for letter in word.chars() {
        match parts.last_mut() {
            Some(part) if display_width(&quoted(&format!("{part}{letter}"))) <= room => {
                part.push(letter)
            }
            _ => parts.push(letter.into()),
        }
    }
    let parts: Vec<_> = parts.iter().map(|part| quoted(part)).collect();
    parts.join("\\\n")
}
