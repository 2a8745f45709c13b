//! Which transport a job takes, and with what limits.

use std::sync::Once;

use dalsegno_core::Limits;
use dalsegno_logging::Geometry;
use dalsegno_transports::verbs::{self, Choice, Connect, Unavailable, Wishes};
use dalsegno_transports::{Kind, Tuning};

use super::Values;
use super::units::{choice, number};
use crate::console::say;
use crate::failure::{Failure, Result};

pub struct Route {
    pub transport: Kind,
    pub rdma: Option<Choice>,
    pub limits: Limits,
}

#[derive(Clone, Copy)]
enum Asked {
    Exactly(Kind),
    /// What `auto` takes between nodes: verbs if that works, or else tcp.
    Network,
}

impl Route {
    pub fn choose(values: &Values, ranks: usize, tuning: Tuning, log: Option<Geometry>) -> Result<Self> {
        let [shm, tcp, verbs] = [Kind::Shm, Kind::Tcp, Kind::Verbs].map(Asked::Exactly);
        // All ranks are on one node, so `auto` needs no network.
        let names =
            [("auto", shm), ("shm", shm), ("tcp", tcp), ("verbs", verbs), ("network", Asked::Network)];
        let wishes = wishes(values)?;
        let plain = |transport| Self { transport, rdma: None, limits: limits(transport, tuning, log) };
        let rdma = || {
            let choice = verbs::probe(&wishes)?;
            let limits = choice.fit(limits(Kind::Verbs, tuning, log));
            verbs::check_memlock(&limits, ranks, log.map_or(0, |log| log.pool_size()))?;
            Ok(Self { transport: Kind::Verbs, rdma: Some(choice), limits })
        };
        match values.get("transport", choice(&names))?.unwrap_or(shm) {
            Asked::Exactly(Kind::Verbs) => {
                rdma().map_err(|why| Failure::own(format!("cannot use verbs: {why}")))
            }
            Asked::Exactly(transport) => Ok(plain(transport)),
            Asked::Network => Ok(rdma().unwrap_or_else(|why: Unavailable| {
                static WARNED: Once = Once::new();
                if why.has_device {
                    WARNED.call_once(|| say(format_args!("using tcp, as verbs cannot be used: {why}")));
                }
                plain(Kind::Tcp)
            })),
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

fn wishes(values: &Values) -> Result<Wishes> {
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
