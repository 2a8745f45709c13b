//! Choosing a device, a port and an address.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::rc::Rc;

use super::ffi::{CmChannel, CmId, Completions, Device, Gid, Port, QueuePair};
use super::{Choice, Connect, Unavailable, Wishes, fast_path};

/// Why a device does not fit the wishes. Each says what to do.
#[derive(Debug, thiserror::Error)]
enum Unusable<'a> {
    #[error("{name} cannot be used ({cause}); check access to /dev/infiniband, and `ulimit -l`")]
    Access { name: &'a str, cause: io::Error },
    #[error("{name} has only ports 1 to {ports}; change --rdma-port")]
    NoSuchPort { name: &'a str, ports: u8 },
    #[error("port {port} of {name} is down; check its cable, its network interface or the subnet manager")]
    Down { name: &'a str, port: u8 },
    #[error("{name} is iWARP, which needs --rdma-connect cm")]
    NeedsCm { name: &'a str },
    #[error(transparent)]
    Listen(io::Error),
    #[error("port {port} of {name} has no such address; change --rdma-gid-index")]
    NoAddress { name: &'a str, port: u8 },
}

/// The first usable port that fits the wishes.
pub fn probe(wishes: &Wishes) -> Result<Choice, Unavailable> {
    // Without RDMA in the kernel, listing fails.
    let name = |device: ibverbs::Device<'_>| Some(device.name()?.to_string_lossy().into_owned());
    let names: Vec<_> =
        ibverbs::devices().map(|list| list.iter().filter_map(name).collect()).unwrap_or_default();
    if names.is_empty() {
        let reason = "this node has no RDMA device; load its driver and install its provider (ibverbs-providers), \
                      or use --transport tcp";
        return Err(Unavailable { has_device: false, reason: reason.into() });
    }
    let mut reasons = Vec::new();
    for name in names.iter().filter(|&name| wishes.device.as_ref().is_none_or(|wished| wished == name)) {
        match probe_device(name, wishes) {
            Ok(choice) => return Ok(choice),
            Err(reason) => reasons.push(reason.to_string()),
        }
    }
    if let (Some(wished), true) = (&wishes.device, reasons.is_empty()) {
        reasons
            .push(format!("there is no RDMA device {wished}; --rdma-device can be {}", names.join(" or ")));
    }
    Err(Unavailable { has_device: true, reason: reasons.join("; ") })
}

fn probe_device<'a>(name: &'a str, wishes: &Wishes) -> Result<Choice, Unusable<'a>> {
    let failed = |cause| Unusable::Access { name, cause };
    let device = Device::open(name).map_err(failed)?;
    let numbers = (1..=device.ports()).filter(|&number| wishes.port.is_none_or(|wished| wished == number));
    let ports = numbers.map(|number| device.port(number)).collect::<io::Result<Vec<_>>>().map_err(failed)?;
    let first = ports.first().ok_or(Unusable::NoSuchPort { name, ports: device.ports() })?;
    let mut active = ports.iter().filter(|port| port.active);
    let mut port = active.next().ok_or(Unusable::Down { name, port: first.number })?;

    let iwarp = device.is_iwarp();
    let connect = wishes.connect.unwrap_or(if iwarp { Connect::Cm } else { Connect::Verbs });
    match connect {
        Connect::Verbs if iwarp => return Err(Unusable::NeedsCm { name }),
        Connect::Verbs => {}
        Connect::Cm => {
            if let Err(cause) = listen(name, port.number) {
                port =
                    active.find(|port| listen(name, port.number).is_ok()).ok_or(Unusable::Listen(cause))?;
            }
        }
    }
    let no_address = Unusable::NoAddress { name, port: port.number };
    let (gid_index, gid) = choose_gid(&device, port, wishes.gid_index).ok_or(no_address)?;
    let in_order = !iwarp && writes_in_order(&device, port, gid_index, &gid).map_err(failed)?;
    Ok(Choice {
        device: name.into(),
        port: port.number,
        gid_index,
        connect,
        fast_path: fast_path(wishes.fast_path, iwarp, in_order),
        iwarp,
        max_message: port.max_message,
        max_work_requests: device.max_work_requests(),
    })
}

/// A provider may answer only for a queue pair that is ready to send, so one is connected to itself.
fn writes_in_order(device: &Rc<Device>, port: &Port, gid_index: u8, gid: &Gid) -> io::Result<bool> {
    let scratch = QueuePair::new(&Completions::new(device, 2)?, 1, 1, None)?;
    let endpoint = scratch.initialise(port, gid.bytes, 0)?;
    Ok(scratch.connect(port, gid_index, &endpoint, &endpoint).is_ok() && scratch.writes_in_order())
}

fn choose_gid(device: &Device, port: &Port, wished: Option<u8>) -> Option<(u8, Gid)> {
    let indexes = (0..=u8::MAX).take(port.gids).filter(|&index| wished.is_none_or(|wished| wished == index));
    let gids = indexes.filter_map(|index| Some((index, device.gid(port.number, index)?)));
    gids.min_by_key(|(_, gid)| if port.ethernet { rank_gid(gid) } else { 0 })
}

/// Lower is better. Only RoCE v2 crosses routers, and only from an address that is not local.
fn rank_gid(gid: &Gid) -> u8 {
    let address = Ipv6Addr::from(gid.bytes);
    match (gid.roce_v2, address.to_ipv4_mapped()) {
        (true, Some(v4)) if !v4.is_link_local() && !v4.is_loopback() => 0,
        (true, None) if !address.is_unicast_link_local() => 1,
        (true, _) => 2,
        (false, _) => 3,
    }
}

/// Listens with librdmacm, at whichever of this node's addresses belongs to this port of the device.
pub(super) fn listen(name: &str, device_port: u8) -> io::Result<Listener> {
    let channel = CmChannel::new()
        .map_err(|cause| io::Error::other(format!("librdmacm cannot be used ({cause}); load rdma_ucm")))?;
    let mut interfaces = if_addrs::get_if_addrs()?;
    interfaces.retain(|interface| !interface.is_loopback() && !interface.is_link_local());
    interfaces.sort_by_key(|interface| interface.ip().is_ipv6());
    let listener = interfaces.iter().find_map(|interface| {
        let (id, port, device) =
            CmId::listen(&channel, SocketAddr::new(interface.ip(), 0), name, device_port).ok()?;
        Some(Listener {
            device,
            address: SocketAddr::new(interface.ip(), port),
            channel: Rc::clone(&channel),
            id,
        })
    });
    listener.ok_or_else(|| {
        io::Error::other(format!(
            "port {device_port} of {name} has no IP address, which librdmacm needs; give its interface one"
        ))
    })
}

pub(super) struct Listener {
    // Dropped before the id, which keeps its context open.
    pub device: Rc<Device>,
    pub address: SocketAddr,
    pub channel: Rc<CmChannel>,
    pub id: CmId,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_routable_roce_v2_address_is_preferred() {
        let rank = |(address, roce_v2): (&str, _)| {
            rank_gid(&Gid { bytes: address.parse::<Ipv6Addr>().unwrap().octets(), roce_v2 })
        };
        let best_first = [
            ("::ffff:192.0.2.1", true),
            ("2001:db8::1", true),
            ("fe80::1", true),
            ("::ffff:192.0.2.1", false),
        ];
        assert_eq!(best_first.map(rank), [0, 1, 2, 3]);
        assert_eq!(rank(("::ffff:169.254.0.1", true)), 2);
    }
}
