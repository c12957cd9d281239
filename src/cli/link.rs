//! `walsim link`.

use std::process::ExitCode;
use std::time::Duration;

use super::flags::{ForLink, SettingFlags};
use super::output;
use crate::backends::transport::event_loop;
use crate::network::link::{self, Lab, LinkKind, Programs};
use crate::network::shaper::Tally;
use crate::network::topology::NodeId;
use crate::values::failure::{Failure, Result};
use crate::values::units::{Size, Spelling};

#[derive(clap::Args)]
#[command(after_help = "\
The server is at the WAL sender's end, so --loss and --bandwidth act on what it sends. The \
                        server's output goes to standard error. walsim exits with the client's \
                        status.

Example:
  walsim link --rtt 80ms --server 'iperf3 -s' --client 'iperf3 -R -c $WALSIM_SERVER'")]
pub struct Args {
    /// The command that `sh -c` runs at one end. It is stopped when the client has ended
    #[arg(long, value_name = "CMD")]
    server: String,
    /// The command that `sh -c` runs at the other end. $WALSIM_SERVER holds the server's address
    #[arg(long, value_name = "CMD")]
    client: String,
    /// The client starts once the server listens on a port, or after this long
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = Duration::parse)]
    server_wait: Duration,
    #[command(flatten)]
    settings: SettingFlags<ForLink>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.settings.resolve()?;
    if matches!(settings.link, LinkKind::Model | LinkKind::Unix) {
        // `auto` ends at the model when nothing else works, and then the reason is what the user needs.
        if args
            .settings
            .choices
            .single()?
            .get("link")
            .is_none_or(|kind| kind == "auto")
        {
            link::choose(LinkKind::Tun)?;
        }
        let kind = settings.link;
        return Err(Failure::input(format!(
            "link {kind} cannot carry programs; use netem, tun or loopback"
        )));
    }
    let lab = Lab::open_for_programs(settings.link, &settings.topology())?;
    let programs = Programs {
        server: &args.server,
        client: &args.client,
        server_wait: args.server_wait,
    };
    let status = event_loop()?.block_on(programs.run(&lab))?;

    if let Some(counters) = lab.counters(lab.topology().uplink(NodeId::FIRST_STANDBY).link) {
        output::say(format_args!(
            "server to client: {}",
            describe(&counters.forward)
        ));
        output::say(format_args!(
            "client to server: {}",
            describe(&counters.back)
        ));
        for warning in counters.warnings() {
            output::say(format_args!("warning: {warning}"));
        }
    }
    Ok(ExitCode::from(status))
}

fn describe(tally: &Tally) -> String {
    format!(
        "{} segments offered, {} delivered ({}); dropped by loss {}, queue {}, outage {}, \
         unintended {}",
        tally.offered_segments,
        tally.delivered_segments,
        Size(tally.delivered_bytes),
        tally.loss_drops,
        tally.queue_drops,
        tally.outage_drops,
        tally.unintended_drops
    )
}
