//! The commands in the manual have real flags and valid values.
//!
//! Most take too long to run, or need other programs. So they go through the real parser, and no further.

use std::path::Path;

use clap::{CommandFactory, Parser};

use super::Cli;

/// Parses a line of shell that starts with `walsim`, up to its first operator.
fn parse(line: &str) -> Result<(), String> {
    // GNU parallel puts a number in place of `{}`, and its own arguments follow `:::`.
    let words = shlex::split(&line.replace("{}", "1")).ok_or("a quote is left open")?;
    let is_operator = |word: &String| {
        word.starts_with(['>', '|', '&']) || word.starts_with("2>") || word == ":::"
    };
    match Cli::try_parse_from(words.into_iter().take_while(|word| !is_operator(word))) {
        // Help and the version are "errors" too, but go to standard output.
        Err(error) if error.use_stderr() => Err(error.to_string()),
        _ => Ok(()),
    }
}

/// The lines of a page's code blocks that start with `walsim`.
fn commands(page: &str) -> Vec<String> {
    let page = page.replace("\\\n", "");
    let code = page.split("```").skip(1).step_by(2).flat_map(str::lines);
    code.map(str::trim)
        .filter(|line| line.starts_with("walsim "))
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_commands_in_the_docs_have_valid_flags_and_values() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = walkdir::WalkDir::new(root.join("docs"))
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain([root.join("README.md")]);
    let mut checked = 0;
    for page in pages {
        for line in commands(&std::fs::read_to_string(&page).unwrap()) {
            if let Err(error) = parse(&line) {
                panic!("{}: {line}\n{error}", page.display());
            }
            checked += 1;
        }
    }
    assert!(checked >= 10, "only {checked} commands were found");
}

#[test]
fn a_wrong_command_in_the_docs_would_be_caught() {
    for (line, fault) in [
        ("walsim run --rtt banana", "banana"),
        ("walsim sweep --rtt 20ms,banana > table.txt", "banana"),
        ("walsim sender --max-wal-send \\\n  banana &", "banana"),
        (
            "walsim observe host=db1 --interval banana # a comment",
            "banana",
        ),
        ("walsim run --format banana", "banana"),
        ("walsim run --banana 80ms", "--banana"),
        ("walsim link --server true", "--client"),
    ] {
        let found = commands(&format!("walsim is prose here.\n```sh\n{line}\n```\n"));
        assert_eq!(found.len(), 1, "{line}");
        assert!(parse(&found[0]).unwrap_err().contains(fault), "{line}");
    }
}

#[test]
fn shared_flags_leave_a_command_its_description() {
    let (declared, mut built) = (Cli::command(), Cli::command());
    built.build();
    for (declared, built) in declared.get_subcommands().zip(built.get_subcommands()) {
        assert_eq!(built.get_about(), declared.get_about());
        assert_eq!(built.get_long_about(), declared.get_long_about());
    }
}
