//! A link made of two TUN devices, one on each host, and the emulator between them.

use std::fs::File;
use std::io;

use super::emulator::Emulator;
use super::namespace;
use super::{device_name, source_address};
use crate::network::shaper::{Counters, Direction, PerDirection, SharedLine};
use crate::network::socket_options::congestion_failure;
use crate::network::topology::{LinkId, Topology};
use crate::sys::{self, DeviceTable, Interface, NetNamespace};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Spelling;

/// The most that recent kernels allow. The default of 500 overflows whenever the emulator waits a few
/// milliseconds for a core.
const DEVICE_QUEUE_PACKETS: u32 = 32_767;

#[derive(Debug)]
pub struct TunLink {
    pub emulator: Emulator,
    /// The link's device has the same name on both hosts.
    device_name: String,
    /// The device counters of the host that sends in each direction.
    tables: PerDirection<DeviceTable>,
}

impl TunLink {
    /// `namespaces` has one for each of the topology's hosts.
    pub fn open(
        topology: &Topology,
        link: LinkId,
        namespaces: &[NetNamespace],
        line: Option<SharedLine>,
    ) -> Result<Self> {
        let device_name = device_name(link);
        let source = |direction| &namespaces[topology.source_host(link, direction).index()];
        let devices = PerDirection::try_from_fn(|direction| {
            namespace::inside(source(direction), || {
                create_device(&device_name, topology, link, direction)
            })
        })?;
        let tables = PerDirection::try_from_fn(|direction| {
            namespace::inside(source(direction), namespace::device_table)
        })?;
        let emulator = Emulator::start(devices, topology.link(link), line)
            .or_fail("cannot start the emulator")?;
        Ok(Self {
            emulator,
            device_name,
            tables,
        })
    }

    pub fn counters(&self) -> Option<Counters> {
        let mut counters = self.emulator.counters()?;
        // A packet that overflows the device's queue never reaches the emulator.
        counters.forward.unintended_drops +=
            self.tables.forward.read(&self.device_name)?.send_drops;
        counters.back.unintended_drops += self.tables.back.read(&self.device_name)?.send_drops;
        Some(counters)
    }
}

/// Call inside the namespace of the host that sends in `direction`.
fn create_device(
    name: &str,
    topology: &Topology,
    link: LinkId,
    direction: Direction,
) -> Result<File> {
    let impairments = topology.link(link);
    let congestion = topology
        .host_tcp(topology.source_host(link, direction))
        .congestion;
    let device = sys::create_tun(name, impairments.offload).map_err(tun_failure)?;
    let configure = || {
        let interface = Interface::open(name)?;
        interface.resize(impairments.mtu, DEVICE_QUEUE_PACKETS)?;
        // A kernel without traffic control has only a plain FIFO, which does no harm.
        let _ = interface.remove_qdisc();
        interface.bring_up()?;
        interface.add_address(source_address(link, direction))?;
        io::Result::Ok(interface)
    };
    let interface = configure().or_fail("cannot configure the TUN device")?;
    interface
        .set_route(
            source_address(link, direction.reverse()),
            &congestion.spell(),
        )
        .map_err(|error| congestion_failure(congestion, error))?;
    Ok(device)
}

fn tun_failure(error: io::Error) -> Failure {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "run as root, or open it to users with `sudo chmod 0666 /dev/net/tun`"
        }
        _ => "load it with `sudo modprobe tun`, or start the container with --device /dev/net/tun",
    };
    Failure::failed(format!("cannot use /dev/net/tun: {error}; {advice}"))
}
