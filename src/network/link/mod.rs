//! Links that carry real packets: namespaces, TUN devices, netem, and checks of what they do.

mod calibration;
mod choice;
mod emulator;
mod host;
mod lab;
mod namespace;
mod netem;
mod ping;
mod programs;
mod scripts;
mod tun;
mod worker;

pub use calibration::{Reading, Trial};
pub use choice::{ask_child, choose, choose_for_links, has_private_network, probe, works};
pub use host::HostTcp;
pub use lab::Lab;
pub use programs::Programs;
pub use scripts::Script;

use std::net::Ipv4Addr;

use crate::network::shaper::Direction;
use crate::network::topology::LinkId;
use crate::values::units::keywords;

keywords! {
    pub enum LinkKind {
        Auto = "auto",
        Netem = "netem",
        Tun = "tun",
        Model = "model",
        Loopback = "loopback",
        Unix = "unix",
    }
}

/// What the hosts at both ends call their device for `link`, as in the scripts in `netem/`.
fn device_name(link: LinkId) -> String {
    match link.index() {
        0 => "wan".to_owned(),
        index => format!("wan{index}"),
    }
}

/// The address of the host that sends in `direction` over `link`.
///
/// The first link has 10.77.1.1 and 10.77.2.1, as in the scripts in `netem/`. Each later link takes the
/// next two /24 networks.
fn source_address(link: LinkId, direction: Direction) -> Ipv4Addr {
    const FIRST: Ipv4Addr = Ipv4Addr::new(10, 77, 1, 1);
    let network = 2 * link.index() as u32 + u32::from(direction == Direction::Back);
    Ipv4Addr::from_bits(FIRST.to_bits() + (network << 8))
}
