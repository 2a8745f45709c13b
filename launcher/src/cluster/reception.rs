//! The coordinator's port, where the agents of other nodes call back.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use dalsegno_os::{Gate, Secret, locked};

use super::Remote;
use super::addresses::{address_of, own_addresses};
use super::invitation::Invitation;
use crate::failure::{Failure, Result};

#[derive(Default)]
struct Expected {
    next_claim: u64,
    callers: HashMap<u64, Sender<TcpStream>>,
}

/// It listens until the last clone is dropped.
#[derive(Clone)]
pub struct Reception {
    pub(super) remote: Arc<Remote>,
    secret: Secret,
    addresses: Vec<SocketAddr>,
    expected: Arc<Mutex<Expected>>,
}

impl Reception {
    pub fn open(remote: &Remote) -> Result<Self> {
        let failed = |cause| Failure::own(format!("cannot listen for the nodes' agents: {cause}"));
        let own = remote
            .interface
            .as_deref()
            .map_or_else(|| Ok(own_addresses(&remote.hosts)), |name| address_of(name).map(|own| vec![own]))?;
        let bound = match own[..] {
            [only] => only,
            [IpAddr::V6(_), ..] => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        let (listener, secret) =
            (dalsegno_transports::tcp::listen(bound).map_err(failed)?, Secret::generate().map_err(failed)?);
        let port = listener.local_addr().map_err(failed)?.port();
        let (mut gate, expected) = (
            Gate::new(listener, secret, 2 * remote.hosts.len()).map_err(failed)?,
            Arc::<Mutex<Expected>>::default(),
        );
        let shared = Arc::downgrade(&expected);
        let receive = move || {
            while let (Ok(callers), Some(expected)) =
                (gate.admit_within(Duration::from_secs(1)), shared.upgrade())
            {
                for (socket, claim) in callers {
                    locked(&expected).callers.remove(&claim).inspect(|waiter| _ = waiter.send(socket.into()));
                }
            }
        };
        std::thread::Builder::new().name("reception".into()).spawn(receive).map_err(failed)?;
        let addresses = own.into_iter().map(|own| SocketAddr::new(own, port)).collect();
        Ok(Self { remote: Arc::new(remote.clone()), secret, addresses, expected })
    }

    /// The channel gets the orders' connection, and then the lease's.
    pub(super) fn invite(&self) -> (Invitation, Receiver<TcpStream>) {
        let (mut expected, (waiter, calls)) = (locked(&self.expected), crossbeam_channel::unbounded());
        let claim = expected.next_claim;
        expected.next_claim += 2;
        expected.callers.extend([(claim, waiter.clone()), (claim + 1, waiter)]);
        let (interface, lease) = (self.remote.interface.clone(), self.remote.lease);
        (
            Invitation { secret: self.secret, claim, addresses: self.addresses.clone(), interface, lease },
            calls,
        )
    }
}
