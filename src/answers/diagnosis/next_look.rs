//! The one step that would tell the remaining causes apart.

use super::sql::identifier;
use super::track::Track;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::facts::Facts;

pub fn watch_longer() -> Remedy {
    Remedy::say("Look more often and for longer, with these flags.")
        .line("--duration 1min --interval 200ms")
}

pub fn grant(facts: &Facts) -> Remedy {
    match facts.version.major() {
        ..10 => Remedy::say("Before version 10, only a superuser sees more."),
        _ => Remedy::say("Let the user see all processes and positions.")
            .line(format!("GRANT pg_monitor TO {};", identifier(&facts.user))),
    }
}

pub fn name_it(noun: &str, host: Option<String>) -> Remedy {
    let host = host.unwrap_or("HOST".to_owned());
    Remedy::say(format!(
        "To tell which, also watch the {noun}, with this flag and its own port and user."
    ))
    .line(format!("--standby 'host={host} dbname=postgres'"))
}

/// The step that would show what the standby's own processes do.
pub fn at_the_standby(track: &Track) -> Remedy {
    let who = track.noun();
    match track.own {
        None if track.only_receives() => {
            Remedy::say("See what the client's process is doing, on its own host.")
        }
        None => {
            let address = track.last_sender().and_then(|sender| sender.address);
            name_it(who, address.map(|it| it.to_string()))
        }
        Some(own) => match &own.failure {
            Some(failure) => Remedy::say(format!(
                "Only the {who} can tell which, and it has stopped answering: {failure}."
            )),
            None if own.facts.version.major() < 10 => Remedy::say(
                "Version 9.6 has no wait events for replication. Look at its processes.",
            )
            .line("ps -o pid,stat,pcpu,wchan:24,args -C postgres  # on the standby"),
            None if !own.facts.sees_all => grant(&own.facts),
            None => watch_longer(),
        },
    }
}

/// The step that would show the walsender's TCP connection.
pub fn at_the_socket(track: &Track) -> Remedy {
    let host = track.sending_host();
    match track.last_sender().map(|sender| sender.port) {
        Some(None) => at_the_standby(track),
        Some(Some(port)) => Remedy::say(format!(
            "To tell which, run walsim observe on the Linux host of {host}, and inside its \
             container if it has one. It reads there what this command shows."
        ))
        .line(format!("ss -tim 'dport = :{port}'  # on {host}")),
        None => Remedy::say(
            "To tell which, observe the server that it follows, on that server's own host, and \
             name this one with --standby.",
        ),
    }
}
