//! The scripts of `netem/`, carried in the binary.

use std::process::Command;

use crate::units::keywords;

const COMMON: &str = include_str!("../../netem/common.sh");
/// How each script loads [`COMMON`].
const LOAD_COMMON: &str = r#". "$(dirname "$0")/common.sh""#;

keywords! {
    pub enum Script {
        Setup = "setup",
        Apply = "apply",
        Show = "show",
        Teardown = "teardown",
        Interface = "interface",
    }
}

impl Script {
    const ALL: [Self; 5] = [Self::Setup, Self::Apply, Self::Show, Self::Teardown, Self::Interface];

    fn text(self) -> &'static str {
        match self {
            Self::Setup => include_str!("../../netem/setup.sh"),
            Self::Apply => include_str!("../../netem/apply.sh"),
            Self::Show => include_str!("../../netem/show.sh"),
            Self::Teardown => include_str!("../../netem/teardown.sh"),
            Self::Interface => include_str!("../../netem/interface.sh"),
        }
    }

    /// Each file's name and text.
    pub fn files() -> impl Iterator<Item = (String, &'static str)> {
        let scripts = Self::ALL.into_iter().map(|script| (format!("{script}.sh"), script.text()));
        scripts.chain([("common.sh".to_owned(), COMMON)])
    }

    /// Runs the script from memory, so that there is no file to leave behind.
    pub fn command(self) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .arg("-c")
            .arg(self.text().replacen(LOAD_COMMON, COMMON, 1))
            .arg(format!("walsim netem {self}"));
        command
    }
}
