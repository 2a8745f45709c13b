//! Which transport a job takes, and with what limits.

use std::sync::Once;

use dalsegno_agent::{Blocks, NetworkConfig};
use dalsegno_core::Limits;
use dalsegno_launcher::console::say;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::settings::Route;
use dalsegno_logging::Geometry;
use dalsegno_transports::verbs::{self, Connect, Unavailable, Wishes};
use dalsegno_transports::{Kind, Tuning};

use super::Values;
use super::units::{choice, number};

#[derive(Clone, Copy)]
enum Asked {
    Auto,
    Exactly(Kind),
    /// What `auto` takes between nodes: verbs if that works, or else tcp.
    Network,
}

pub fn choose(values: &Values, blocks: &Blocks, tuning: Tuning, log: Option<Geometry>) -> Result<Route> {
    let [shm, tcp, verbs] = [Kind::Shm, Kind::Tcp, Kind::Verbs].map(Asked::Exactly);
    let names =
        [("auto", Asked::Auto), ("shm", shm), ("tcp", tcp), ("verbs", verbs), ("network", Asked::Network)];
    let (wishes, memory) = (wishes(values)?, Some(limits(Kind::Shm, tuning, log)));
    let tcp = || Route {
        memory: None,
        network: Some(NetworkConfig { limits: limits(Kind::Tcp, tuning, log), rdma: None }),
        rdma: None,
    };
    let rdma = || {
        let choice = verbs::probe(&wishes)?;
        let limits = choice.fit(limits(Kind::Verbs, tuning, log));
        verbs::check_memlock(&limits, blocks.job_size(), log.map_or(0, |log| log.pool_size()))?;
        // Each node finds its own device, but all must speak alike.
        let wishes =
            Wishes { connect: Some(choice.connect), fast_path: Some(choice.fast_path), ..wishes.clone() };
        Ok(Route {
            memory: None,
            network: Some(NetworkConfig { limits, rdma: Some(wishes) }),
            rdma: Some(choice),
        })
    };
    let network = || {
        rdma().unwrap_or_else(|why: Unavailable| {
            static WARNED: Once = Once::new();
            if why.has_device {
                WARNED.call_once(|| say(format_args!("using tcp, as verbs cannot be used: {why}")));
            }
            tcp()
        })
    };
    match (values.get("transport", choice(&names))?.unwrap_or(Asked::Auto), blocks.count()) {
        (Asked::Auto | Asked::Exactly(Kind::Shm), 1) => Ok(Route { memory, network: None, rdma: None }),
        (Asked::Exactly(Kind::Shm), _) => {
            Err(Failure::usage("--transport shm cannot reach other nodes; auto uses it within each"))
        }
        (Asked::Auto, count) => {
            Ok(Route { memory: memory.filter(|_| count < blocks.job_size()), ..network() })
        }
        (Asked::Network, _) => Ok(network()),
        (Asked::Exactly(Kind::Tcp), _) => Ok(tcp()),
        (Asked::Exactly(Kind::Verbs), _) => {
            rdma().map_err(|why| Failure::own(format!("cannot use verbs: {why}")))
        }
    }
}

fn limits(transport: Kind, mut tuning: Tuning, log: Option<Geometry>) -> Limits {
    if let Some(log) = log {
        // A small message is one record, so the transport's own limit yields to a small log.
        let own = transport.limits(Tuning::default(), true).eager_limit;
        tuning.eager_limit.get_or_insert(own.min(log.segment_size / 2));
    }
    transport.limits(tuning, log.is_some())
}

pub fn wishes(values: &Values) -> Result<Wishes> {
    let ways = [("auto", None), ("verbs", Some(Connect::Verbs)), ("cm", Some(Connect::Cm))];
    let switches = [("auto", None), ("on", Some(true)), ("off", Some(false))];
    Ok(Wishes {
        device: values.get("rdma-device", |name| Ok(name.trim().to_owned()))?,
        port: values.get("rdma-port", number(1..=255))?.map(|port| port as u8),
        gid_index: values.get("rdma-gid-index", number(0..=255))?.map(|index| index as u8),
        connect: values.get("rdma-connect", choice(&ways))?.flatten(),
        fast_path: values.get("rdma-fast-path", choice(&switches))?.flatten(),
    })
}
