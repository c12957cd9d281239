//! Each `$ walsim` command in the manual is run, and prints what its `console` block shows.
//!
//! `WALSIM_UPDATE_DOCS=1 cargo test manual` rewrites the output, and any picture that a command draws for its page.
//! A paragraph of `...` leaves out one paragraph of the output, or at the end all the rest. A command with no
//! output under it is only run.

use std::path::Path;

use crate::docs::{link_targets, page_paths, save_if_a_file};
use crate::support::*;

const LEFT_OUT: &str = "...";

/// The output, without the paragraphs that `shown` leaves out.
fn abridged(output: &str, shown: &str) -> String {
    let shown: Vec<_> = shown.trim_end().split("\n\n").collect();
    let mut kept: Vec<_> = output.trim_end().split("\n\n").collect();
    if shown.last() == Some(&LEFT_OUT) {
        kept.truncate(shown.len());
    }
    for (paragraph, shown) in kept.iter_mut().zip(shown) {
        if shown == LEFT_OUT {
            *paragraph = LEFT_OUT;
        }
    }
    kept.join("\n\n") + "\n"
}

/// A `console` block as it should be.
fn played(block: &str, home: &Path) -> String {
    let mut right = String::new();
    let mut lines = block.split_inclusive('\n').peekable();
    while let Some(first) = lines.next() {
        let mut typed = first.to_owned();
        while typed.ends_with("\\\n") {
            typed += lines.next().unwrap();
        }
        let shown: String =
            std::iter::from_fn(|| lines.next_if(|line| !line.starts_with("$ "))).collect();
        right += &typed;
        let Some(arguments) = typed.strip_prefix("$ walsim ") else {
            right += &shown;
            continue;
        };
        let mut command = walsim(&arguments.replace("\\\n", ""));
        command.current_dir(home).env("COLUMNS", "100");
        let finished = finish(command);
        // The manual also shows loads that are not carried.
        let is_done = matches!(finished.status, Some(0 | 4));
        assert!(is_done, "{typed}{}", finished.stderr);
        if !shown.is_empty() {
            right += &abridged(&finished.stdout, &shown);
        }
    }
    right
}

fn check(path: &Path, right: &str) {
    if std::env::var_os("WALSIM_UPDATE_DOCS").is_some() {
        return std::fs::write(path, right).unwrap();
    }
    let present = std::fs::read_to_string(path).unwrap();
    let first_fault = right.lines().zip(present.lines()).find(|(a, b)| a != b);
    assert!(
        present == right,
        "{path:?} is out of date (printed, shown: {first_fault:#?}); see this file's comment"
    );
}

fn check_page(path: &Path) {
    let (page, home) = (std::fs::read_to_string(path).unwrap(), scratch());
    let mut parts: Vec<_> = page.split("```").map(str::to_owned).collect();
    for block in parts.iter_mut().skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("console", code) => *block = format!("console\n{}", played(code, home.path())),
            (_, code) => save_if_a_file(code, home.path()),
        }
    }
    check(path, &parts.join("```"));
    for picture in link_targets(&page).filter(|target| target.ends_with(".svg")) {
        let drawn = home.path().join(Path::new(picture).file_name().unwrap());
        if let Ok(drawn) = std::fs::read_to_string(drawn) {
            check(&path.with_file_name(picture), &drawn);
        }
    }
}

#[test]
fn the_manual_shows_what_its_commands_print() {
    std::thread::scope(|scope| {
        for path in page_paths() {
            scope.spawn(move || check_page(&path));
        }
    });
}

#[test]
fn a_stale_example_is_mended_and_what_it_leaves_out_stays_out() {
    let stale = "$ walsim explain \\\n    headroom\nheadroom is a limit\n";
    assert!(played(stale, scratch().path()).contains("The capacity divided by"));
    let shown = "old\n\n...\n\nold\n\n...\n";
    assert_eq!(
        abridged("a\n\nb\n\nc\n\nd\n\ne\n", shown),
        "a\n\n...\n\nc\n\n...\n"
    );
}
