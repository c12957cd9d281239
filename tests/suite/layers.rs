//! A folder imports only from itself and the folders before it.

use std::path::{Path, PathBuf};

const FOLDERS: &[&str] = &[
    "testing",
    "values",
    "sys",
    "wal",
    "network",
    "protocol",
    "replication",
    "backends",
    "testkit",
    "spec",
    "results",
    "answers",
    "lab",
    "report",
    "cli",
    "lib",
    "main",
];

/// The parts that may neither touch the operating system nor read a clock.
fn is_pure(file: &Path) -> bool {
    let pure = [
        "values",
        "wal",
        "network/shaper",
        "network/tcp",
        "network/tcp_settings.rs",
        "network/topology.rs",
        "network/warning.rs",
        "protocol/wire",
        "replication",
        "backends/model",
        "answers",
    ];
    pure.iter().any(|folder| file.starts_with(folder)) && !file.starts_with("wal/storage")
}

/// Every file of the product, relative to `src`, with its code outside tests.
fn sources() -> Vec<(PathBuf, String)> {
    fn files(path: &Path) -> Vec<PathBuf> {
        match std::fs::read_dir(path) {
            _ if path.file_stem().is_some_and(|name| name == "tests") => vec![],
            Ok(entries) => entries
                .flat_map(|entry| files(&entry.unwrap().path()))
                .collect(),
            Err(_) if path.extension().is_some_and(|it| it == "rs") => vec![path.to_owned()],
            Err(_) => vec![],
        }
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = files(&root);
    assert!(files.len() > 100);
    let read = |file: PathBuf| {
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text
            .split_once("\nmod tests {")
            .map_or(&*text, |(before, _)| {
                before.rsplit_once("#[cfg(test)]").unwrap().0
            });
        (
            file.strip_prefix(&root).unwrap().to_owned(),
            code.to_owned(),
        )
    };
    files.into_iter().map(read).collect()
}

fn rank(folder: &str) -> usize {
    let rank = FOLDERS.iter().position(|known| *known == folder);
    rank.unwrap_or_else(|| panic!("{folder} is in no layer"))
}

fn folder_of(file: &Path) -> &str {
    let first = Path::new(file.iter().next().unwrap());
    first.file_stem().unwrap().to_str().unwrap()
}

/// The folders that follow `crate::`, alone or in braces.
fn imports(code: &str) -> Vec<&str> {
    let first_word = |path| {
        str::trim(path)
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .unwrap()
    };
    let paths = code
        .split("crate::")
        .skip(1)
        .flat_map(|rest| match rest.strip_prefix('{') {
            Some(group) => group.split('}').next().unwrap().split(',').collect(),
            None => vec![rest],
        });
    paths
        .map(first_word)
        .filter(|word| !word.is_empty())
        .collect()
}

#[test]
fn imports_point_one_way() {
    for (file, code) in sources() {
        for import in imports(&code) {
            assert!(
                rank(import) <= rank(folder_of(&file)),
                "{} imports {import}",
                file.display()
            );
        }
    }
}

#[test]
fn the_pure_parts_touch_neither_the_system_nor_a_clock() {
    let calls = [
        "std::fs",
        "std::net",
        "std::process",
        "std::thread",
        "Instant",
        "SystemTime::now",
        ".elapsed()",
        "libc::",
        "nix::",
        "sys::",
        "crate::sys",
    ];
    for (file, code) in sources().iter().filter(|(file, _)| is_pure(file)) {
        for call in calls {
            assert!(!code.contains(call), "{} uses {call}", file.display());
        }
    }
}

#[test]
fn the_model_needs_no_real_link() {
    for (file, code) in sources()
        .iter()
        .filter(|(file, _)| file.starts_with("backends/model"))
    {
        assert!(
            !code.contains("link::") && !code.contains("network::link"),
            "{} imports link",
            file.display()
        );
    }
}

#[test]
fn only_sys_reads_the_kernels_files() {
    for (file, code) in sources()
        .iter()
        .filter(|(file, _)| !file.starts_with("sys"))
    {
        for directory in ["\"/proc", "\"/sys/"] {
            assert!(
                !code.contains(directory),
                "{} opens {directory}",
                file.display()
            );
        }
    }
}

#[test]
fn only_sys_knows_the_platform() {
    for (file, code) in sources()
        .iter()
        .filter(|(file, _)| !file.starts_with("sys"))
    {
        assert!(
            !code.contains("target_os"),
            "{} has a platform boundary of its own",
            file.display()
        );
    }
}

#[test]
fn only_input_code_sees_the_settings() {
    let is_input = |file: &Path| file.starts_with("spec") || file.starts_with("cli");
    for (file, code) in sources().iter().filter(|(file, _)| !is_input(file)) {
        let imports = code
            .split("use crate::spec::")
            .skip(1)
            .map(|rest| rest.split(';').next().unwrap());
        let mut names = imports.flat_map(|import| import.split(|c: char| !c.is_alphanumeric()));
        assert!(
            names.all(|name| name != "Settings"),
            "{} imports Settings",
            file.display()
        );
    }
}
