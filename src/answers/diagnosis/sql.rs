//! Names from a server, as they stand in a line to paste into psql.

/// Control characters are escaped, so that the line can be shown and pasted.
fn quoted(text: &str, quote: char) -> String {
    let doubled = text.replace(quote, &format!("{quote}{quote}"));
    if !text.contains(|it: char| it.is_control() || it == '\\') {
        return format!("{quote}{doubled}{quote}");
    }
    let escape = |letter: char| match letter {
        _ if letter.is_control() || letter == '\\' => format!("\\{:04X}", u32::from(letter)),
        _ => letter.to_string(),
    };
    format!(
        "U&{quote}{}{quote}",
        doubled.chars().map(escape).collect::<String>()
    )
}

pub fn identifier(name: &str) -> String {
    quoted(name, '"')
}

pub fn literal(text: &str) -> String {
    quoted(text, '\'')
}

/// None for a name that no line can hold.
pub fn connect_to(database: &str) -> Option<String> {
    if database
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || it == '_')
    {
        return Some(format!("\\connect {database}"));
    }
    // psql would take a bare name with an equals sign for a connection string.
    let value = database
        .replace('\\', "\\\\")
        .replace('\'', "\\'")
        .replace('"', "\"\"");
    let line = format!("\\connect -reuse-previous=on \"dbname='{value}'\"");
    (!database.contains(char::is_control)).then_some(line)
}

pub fn show_processes(pids: &[u32], host: &str) -> String {
    let pids: Vec<_> = pids.iter().map(ToString::to_string).collect();
    format!(
        "SELECT pid, usename, xact_start, state, query FROM pg_stat_activity WHERE pid IN ({});  \
         -- on {host}",
        pids.join(", ")
    )
}
