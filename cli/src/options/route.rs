//! Which transport a job takes, and with what limits.

use std::sync::Once;

use dalsegno_agent::NetworkConfig;
use dalsegno_core::Limits;
use dalsegno_launcher::console::say;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::settings::Route;
use dalsegno_logging::Geometry;
use dalsegno_recovery::protocol::Blocks;
use dalsegno_transports::verbs::{self, Unavailable, Wishes};
use dalsegno_transports::{Kind, Tuning};

use super::choices::Transport;
use super::table::Options;

pub fn choose(options: &Options, blocks: &Blocks, tuning: Tuning, log: Option<Geometry>) -> Result<Route> {
    let (wishes, memory) = (wishes(options), Some(limits(Kind::Shm, tuning, log)));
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
    match (options.transport, blocks.count()) {
        (Transport::Auto | Transport::Exactly(Kind::Shm), 1) => {
            Ok(Route { memory, network: None, rdma: None })
        }
        (Transport::Exactly(Kind::Shm), _) => {
            Err(Failure::usage("--transport shm cannot reach other nodes; auto uses it within each"))
        }
        (Transport::Auto, count) => {
            Ok(Route { memory: memory.filter(|_| count < blocks.job_size()), ..network() })
        }
        (Transport::Network, _) => Ok(network()),
        (Transport::Exactly(Kind::Tcp), _) => Ok(tcp()),
        (Transport::Exactly(Kind::Verbs), _) => {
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

pub fn wishes(options: &Options) -> Wishes {
    Wishes {
        device: options.rdma_device.clone(),
        port: options.rdma_port,
        gid_index: options.rdma_gid_index,
        connect: options.rdma_connect,
        fast_path: options.rdma_fast_path,
    }
}
