//! Markdown, padded so that it also reads as plain text.

use textwrap::core::display_width;

use super::plain::{self, Overlong, padded};
use super::table::Kind;
use super::{Block, Table, printable};

const COMMAND_WIDTH: usize = 100;
/// One long field must not pad all the others.
const MOST_PADDING: usize = 40;

pub fn draw(blocks: &[&Block]) -> String {
    let blocks: Vec<_> = blocks.iter().map(|it| lines(it).join("\n")).collect();
    blocks.join("\n\n") + "\n"
}

fn lines(block: &Block) -> Vec<String> {
    let each = |lead: &str, texts: &[String]| -> Vec<String> {
        let item = |text: &String| format!("{lead} {}", line(text));
        texts.iter().map(item).collect()
    };
    match block {
        Block::Title(text) => vec![format!("## {}", line(text))],
        Block::Heading(text) => vec![format!("### {}", line(text))],
        Block::Answer(_, text) => vec![format!("**{}**", line(text))],
        Block::Paragraph(text) | Block::Note(text) => vec![line(text)],
        // Another bullet starts another list.
        Block::Warnings(texts) => each("* **Warning:**", texts),
        Block::List(texts) => each("-", texts),
        Block::Facts(facts) => facts
            .iter()
            .map(|(label, text)| format!("+ **{}:** {}", line(label), escape(text)))
            .collect(),
        Block::Table(it) => table(it),
        Block::Paste(texts) => fenced(texts.iter().map(|text| printable(text)).collect()),
        Block::Command(words) => fenced(plain::command(words, "", COMMAND_WIDTH, Overlong::Kept)),
        Block::Toml(text) => fenced(text.lines().map(printable).collect()),
        Block::Chart(_) | Block::Tree(_) | Block::Part(..) => Vec::new(),
    }
}

fn table(table: &Table) -> Vec<String> {
    let mut lines = vec![String::from("|"); table.rows.len() + 2];
    for (index, column) in table.columns.iter().enumerate() {
        let texts = [column.heading.as_str()].into_iter();
        let mut texts: Vec<_> = texts.chain(table.texts(index)).map(escape).collect();
        let widest = texts.iter().map(|text| display_width(text)).max();
        let width = widest.unwrap_or(0).clamp(4, MOST_PADDING);
        let end = if column.kind == Kind::Number {
            ":"
        } else {
            "-"
        };
        texts.insert(1, "-".repeat(width - 1) + end);
        for (line, text) in lines.iter_mut().zip(texts) {
            line.extend([" ", &padded(&text, width, column.kind), " |"]);
        }
    }
    lines
}

/// The fence is longer than any run of backticks inside it, so no text can end it.
fn fenced(lines: Vec<String>) -> Vec<String> {
    let runs = lines.iter().flat_map(|line| line.split(|it| it != '`'));
    let fence = "`".repeat(runs.map(str::len).max().unwrap_or(0).max(2) + 1);
    [vec![fence.clone()], lines, vec![fence]].concat()
}

/// Text at the start of a line, where a dash or a number would begin a list.
fn line(text: &str) -> String {
    let mut text = escape(text).trim().to_owned();
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let rest = &text[digits..];
    let is_number = digits > 0 && (rest.starts_with(". ") || rest.starts_with(") "));
    if is_number || text.starts_with(['-', '+', '#', '>']) {
        text.insert(digits, '\\');
    }
    text
}

fn escape(text: &str) -> String {
    let letters: Vec<_> = printable(text).chars().collect();
    let is_word = |at: usize| letters.get(at).is_some_and(|it| it.is_alphanumeric());
    let mut escaped = String::new();
    for (at, &letter) in letters.iter().enumerate() {
        match letter {
            '<' => escaped += "&lt;",
            '&' => escaped += "&amp;",
            // An underscore inside a word means nothing in Markdown, and stays readable as it is.
            '_' if at > 0 && is_word(at - 1) && is_word(at + 1) => escaped.push(letter),
            '\\' | '|' | '*' | '_' | '`' | '[' | ']' | '~' | '$' => escaped.extend(['\\', letter]),
            _ => escaped.push(letter),
        }
    }
    escaped
}
