//! Which links work on this machine.

use std::process::{Command, Stdio};
use std::sync::OnceLock;

use serde::de::DeserializeOwned;

use super::{Lab, LinkKind};
use crate::network::shaper::Impairments;
use crate::network::tcp_settings::TcpSettings;
use crate::network::topology::{NodeId, Topology};
use crate::sys;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Rate, RateLimit};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Choice {
    /// Never [`LinkKind::Auto`].
    pub kind: LinkKind,
    /// Tells the user why, if only the model is left.
    pub note: Option<String>,
}

/// Resolves `auto`, and refuses a named link that cannot work here.
pub fn choose(asked: LinkKind) -> Result<Choice> {
    if asked != LinkKind::Auto {
        works(asked)
            .map_err(|failure| failure.within(format_args!("link {asked} does not work here")))?;
        return Ok(Choice {
            kind: asked,
            note: None,
        });
    }
    Ok(
        match works(LinkKind::Netem)
            .map(|()| LinkKind::Netem)
            .or_else(|_| works(LinkKind::Tun).map(|()| LinkKind::Tun))
        {
            Ok(kind) => Choice { kind, note: None },
            Err(why) => Choice {
                kind: LinkKind::Model,
                note: Some(format!(
                    "figures are computed by the model, not measured, as link tun does not work \
                     here: {why}"
                )),
            },
        },
    )
}

/// The same for a run. `auto` passes netem over if the run has a shared line, which it does not play.
pub fn choose_for_links(asked: LinkKind, needs_tun: bool) -> Result<Choice> {
    match choose(asked)? {
        choice if choice.kind == LinkKind::Netem && asked == LinkKind::Auto && needs_tun => {
            choose(LinkKind::Tun)
        }
        choice => Ok(choice),
    }
}

/// Opening a lab changes a process for good, so a child tries it, once.
pub fn works(kind: LinkKind) -> Result<()> {
    static NETEM: OnceLock<Result<()>> = OnceLock::new();
    static TUN: OnceLock<Result<()>> = OnceLock::new();
    let ask = || ask_child(&["--probe", &kind.to_string()]);
    match kind {
        LinkKind::Netem => NETEM.get_or_init(ask).clone(),
        LinkKind::Tun => TUN.get_or_init(ask).clone(),
        _ => Ok(()),
    }
}

/// Whether a lab on loopback gets a network of its own.
pub fn has_private_network() -> bool {
    static HAS: OnceLock<bool> = OnceLock::new();
    *HAS.get_or_init(|| ask_child::<()>(&["--probe", "loopback"]).is_ok())
}

/// Runs `walsim calibrate` with `arguments` that make it print one result as JSON.
pub fn ask_child<T: DeserializeOwned>(arguments: &[&str]) -> Result<T> {
    let mut command =
        Command::new(std::env::current_exe().or_fail("cannot find walsim's own binary")?);
    command
        .arg("calibrate")
        .args(arguments)
        .stdin(Stdio::null());
    sys::die_with_parent(&mut command);
    let output = command.output().or_fail("cannot run walsim's own binary")?;
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        let said = String::from_utf8_lossy(&output.stderr);
        Err(Failure::failed(format!(
            "the process that tries the link ended with {} {}",
            output.status,
            said.trim()
        )))
    })
}

/// What the child process that [`works`] starts does: it opens the link, and sends a packet across.
pub fn probe(kind: LinkKind) -> Result<()> {
    let link = Impairments {
        bandwidth: RateLimit::At(Rate::mbit(100)),
        ..Impairments::NONE
    };
    let lab = Lab::open(kind, &Topology::shared_link(link, TcpSettings::PLAIN, 1))?;
    if lab.is_in_hosts_network() {
        return Err(Failure::failed("no private network can be made"));
    }
    lab.round_trips(NodeId::FIRST_STANDBY, 1).map(drop)
}
