//! A report offers some of a result's text for pasting into a shell. The file may be a stranger's, so that
//! text must have a form that walsim itself writes.

use super::RunResult;
use super::setup::shell_word;
use crate::spec::{Declaration, STANDBY_KEY, Setting, VARIANT_KEY};

/// The words of a command, if it is one call of walsim that gives only settings, each quoted as walsim
/// quotes it.
pub fn recipe_words(command: &str) -> Option<Vec<String>> {
    let words = shlex::split(command)?;
    let quoted: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
    let is_setting = |flag: &str| {
        [STANDBY_KEY, VARIANT_KEY].contains(&flag)
            || Declaration::find(flag).is_ok_and(|it| it.setting != Setting::Output)
    };
    let is_own = match words.as_slice() {
        [program, verb, arguments @ ..] => {
            let mut flags = arguments.iter().filter_map(|word| word.strip_prefix("--"));
            program == "walsim" && ["run", "sweep"].contains(&&**verb) && flags.all(is_setting)
        }
        _ => false,
    };
    (is_own && quoted.join(" ") == command.trim_end()).then_some(words)
}

/// Takes out the lines of advice that walsim would not give, and says whether there were any.
pub fn drop_foreign_advice(run: &mut RunResult) -> bool {
    let of_standbys = run.standbys.iter_mut().map(|standby| &mut standby.advice);
    let advice = of_standbys.chain([&mut run.advice]).flatten();
    let dropped = advice.map(|it| it.lines.extract_if(.., |line| !is_advice(line)).count());
    dropped.sum::<usize>() > 0
}

/// Copies the route to one address, and gives the copy BBR. The shell refuses it until the variable is set.
pub const BBR_FOR_A_ROUTE: &str = "ip route replace $(ip -o route get \"${STANDBY_IP:?}\" | sed \
                                   's/ uid .*//; s/\\\\.*//') congctl bbr";

/// Ends a `sysctl -w`, which prints its setting in the form of a configuration file. So it outlasts a reboot.
pub fn kept_after_a_reboot(sysctl: &str) -> String {
    format!(" | tee /etc/sysctl.d/90-{sysctl}.conf")
}

/// A sysctl of TCP, a line of `postgresql.conf` that names no program, or the route with BBR.
fn is_advice(line: &str) -> bool {
    let has_only = |text: &str, marks: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let is_value = |text: &str| {
        let quoted = text.strip_prefix('\'').and_then(|it| it.strip_suffix('\''));
        quoted.map_or(has_only(text, "."), |it| has_only(it, " _-.,*()\""))
    };
    let (line, comment) = line.split_once("  # ").unwrap_or((line, ""));
    let setting = match line.strip_prefix("sysctl -w net.ipv4.") {
        Some(sysctl) => sysctl.split_once('=').map(|(name, value)| {
            let kept = value.strip_suffix(&kept_after_a_reboot(name));
            (name, kept.unwrap_or(value))
        }),
        None => line.split_once(" = "),
    };
    let is_setting = setting.is_some_and(|(name, value)| {
        let names_code = name.contains("command") || name.contains("librar");
        name.contains('_') && has_only(name, "_") && !names_code && is_value(value)
    });
    (is_setting || line == BBR_FOR_A_ROUTE) && has_only(comment, " _-.,'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recipe_of_walsims_own_is_offered() {
        for own in [
            "walsim sweep fidelity --rtt 20ms,80ms --standby a.loss=1%",
            "walsim run --postgres '/my builds/bin' --synchronous-standby-names 'ANY 1 (*)'",
        ] {
            assert_eq!(recipe_words(own), shlex::split(own));
        }
        for foreign in [
            "touch x",
            "walsim sweep --rtt 20ms; touch x",
            "walsim sweep --rtt 20ms\ntouch x",
            "walsim sweep --rtt \"$(touch x)\"",
            "walsim sweep --rtt 20ms > x",
            "walsim link --server 'touch x'",
            "walsim sweep theirs.toml --allow-programs",
            "walsim sweep --output .profile",
            "walsim run '--html=.profile'",
        ] {
            assert_eq!(recipe_words(foreign), None);
        }
    }

    #[test]
    fn only_advice_of_walsims_own_is_offered() {
        for own in [
            "sysctl -w net.ipv4.tcp_wmem='4096 16384 33554432'  # on the primary",
            "synchronous_standby_names = 'ANY 1 (a, \"us-east\")'",
            "sysctl -w net.ipv4.tcp_rmem='1 2 3' | tee /etc/sysctl.d/90-tcp_rmem.conf  # on far",
            BBR_FOR_A_ROUTE,
        ] {
            assert!(is_advice(own), "{own}");
        }
        for foreign in [
            "touch x",
            "sysctl -w net.ipv4.tcp_wmem=1; touch x",
            "sysctl -w net.ipv4.tcp_wmem='1' '2'",
            "sysctl -w net.ipv4.tcp_wmem=1  # on\ntouch x",
            "archive_command = 'touch x'",
            "sysctl -w net.ipv4.tcp_wmem=1 | tee /etc/passwd",
        ] {
            assert!(!is_advice(foreign), "{foreign}");
        }
    }
}
