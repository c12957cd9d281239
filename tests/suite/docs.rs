//! The manual's links lead somewhere, and it agrees with the program's help and JSON.

use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use crate::support::*;

/// The README is the last.
pub fn page_paths() -> impl Iterator<Item = PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = WalkDir::new(root.join("docs"))
        .sort_by_file_name()
        .into_iter();
    files
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain([root.join("README.md")])
}

/// In which a line that ends in a backslash is joined with the next.
fn text_of(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap().replace("\\\n", "")
}

/// The page with that path under `docs`, less its `.md`.
pub fn page(name: &str) -> String {
    text_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("docs/{name}.md")))
}

pub fn link_targets(page: &str) -> impl Iterator<Item = &str> {
    let links = page.split("](").skip(1);
    links.map(|rest| rest.split(')').next().unwrap())
}

/// A block that starts with a file's name in a comment is that file.
pub fn save_if_a_file(block: &str, home: &Path) {
    let first = block.lines().next().unwrap_or_default();
    let name = first.strip_prefix("# ").or(first.strip_prefix("-- "));
    if let Some(name) = name.filter(|name| name.contains('.') && !name.contains(' ')) {
        std::fs::write(home.join(name), block).unwrap();
    }
}

/// What stands between the fences, but for blocks of output.
pub fn code_blocks(page: &str) -> impl Iterator<Item = &str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks
        .filter_map(|block| block.split_once('\n'))
        .filter(|(language, _)| *language != "text")
        .map(|(_, code)| code)
}

#[test]
fn the_readme_links_to_every_page() {
    let mut paths: Vec<_> = page_paths().collect();
    let readme = text_of(&paths.pop().unwrap());
    for path in paths {
        let link = path.strip_prefix(env!("CARGO_MANIFEST_DIR")).unwrap();
        let link = format!("]({})", link.display());
        assert!(readme.contains(&link), "{link}");
    }
}

#[test]
fn short_help_fits_in_45_lines_and_has_the_flags_of_its_guide() {
    let help = |words: &str| {
        let mut command = walsim(words);
        command.env("COLUMNS", "100");
        succeed(command).stdout
    };
    for parent in ["", "wal "] {
        let listing = help(&format!("{parent}-h"));
        let commands = listing.split("Commands:\n").nth(1).unwrap().lines();
        let commands = commands.take_while(|line| !line.is_empty());
        for name in commands.filter_map(|line| line.get(2..)?.split(' ').next()) {
            if !["", "help"].contains(&name) {
                let short = help(&format!("{parent}{name} -h"));
                assert!(short.lines().count() <= 45, "{short}");
            }
        }
    }
    for (command, guide) in [
        ("run", "standby"),
        ("sweep", "compare-builds"),
        ("check-client", "testing-clients"),
        ("observe", "observe"),
        ("probe", "probe"),
        ("wal stats", "wal-stats"),
    ] {
        let (short, text) = (
            help(&format!("{command} -h")),
            page(&format!("guides/{guide}")),
        );
        let lines = code_blocks(&text).flat_map(str::lines);
        let typed = lines.filter(|line| line.contains(&format!("walsim {command} ")));
        let words = typed.flat_map(|line| shlex::split(line).unwrap());
        for flag in words.filter(|word| word.starts_with("--")) {
            assert!(
                short.contains(&format!("  {flag} ")),
                "{command} -h lacks {flag}"
            );
        }
    }
    assert!(help("run --help").matches("[default:").count() > 70);
}

/// The unit test `manual` covers the fields that structs declare. These are the ones that are written by hand.
#[test]
fn the_manual_names_every_field_of_a_cell_and_of_the_wal_commands() {
    let (manual, home) = (page("reference/results"), scratch());
    let output = |words: &str| {
        let mut command = walsim(words);
        command.current_dir(home.path());
        succeed(command)
    };
    output("wal generate wal --volume 16MiB");
    output("sweep three-sites --link model --duration 1s --fsync 1ms,2ms --output runs.jsonl");
    for command in ["report runs.jsonl", "wal check wal", "wal stats wal"] {
        let printed = output(&format!("{command} --format json")).stdout;
        let mut objects = serde_json::Deserializer::from_str(&printed).into_iter::<Value>();
        let first = objects.next().unwrap().unwrap();
        let mut names: Vec<_> = first.as_object().unwrap().keys().collect();
        names.retain(|name| !manual.contains(&format!("`{name}`")));
        assert!(names.is_empty(), "{command}: the manual lacks {names:?}");
    }
}

#[test]
fn the_links_lead_to_files_and_headings() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    for path in page_paths() {
        for target in link_targets(&text_of(&path)).filter(|target| !target.contains("://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let has_heading = |line: &str| line.starts_with('#') && anchor(line) == heading;
            let found =
                file.exists() && (heading.is_empty() || text_of(&file).lines().any(has_heading));
            assert!(found, "{} links to {target}", path.display());
        }
    }
}
