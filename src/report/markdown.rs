//! Markdown, padded so that it also reads as plain text.

use super::text::printable;

/// An indented block, which no text in it can end. Takes lines that are indented by two.
pub(super) fn code(lines: &str) -> String {
    lines
        .lines()
        .map(|line| format!("  {line}"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// An underscore inside a word means nothing in Markdown, and stays readable as it is.
pub(super) fn escape(text: &str) -> String {
    let letters: Vec<_> = printable(text).chars().collect();
    let is_in_word = |at: usize| {
        at > 0
            && letters[at - 1].is_alphanumeric()
            && letters
                .get(at + 1)
                .is_some_and(|next| next.is_alphanumeric())
    };
    let mut escaped = String::new();
    for (at, &letter) in letters.iter().enumerate() {
        match letter {
            '<' => escaped += "&lt;",
            '&' => escaped += "&amp;",
            '_' if is_in_word(at) => escaped.push(letter),
            '\\' | '|' | '*' | '_' | '`' | '[' | ']' => escaped.extend(['\\', letter]),
            _ => escaped.push(letter),
        }
    }
    escaped
}
