//! Taking the calls of other agents. A connection that fails is reported by the end that opened it.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use dalsegno_os::Gate;
use dalsegno_recovery::agent::Message;
use dalsegno_recovery::codec::Unframer;
use dalsegno_recovery::protocol::BlockAddress;

use crate::error::{During, Result};
use crate::node::Node;
use crate::peers::Purpose;

pub(crate) fn run(node: &Arc<Node>, listener: TcpListener) -> Result<()> {
    let mut gate =
        Gate::new(listener, node.config.secret, node.config.blocks.count()).during("listen for agents")?;
    loop {
        for (socket, claim) in gate.admit_within(Duration::MAX).during("listen for agents")? {
            node.spawn("peer-reader", move |node| _ = serve(node, &socket.into(), claim))?;
        }
    }
}

fn serve(node: &Node, stream: &TcpStream, claim: u64) -> io::Result<()> {
    stream.set_nonblocking(false).and_then(|()| stream.set_nodelay(true))?;
    if claim == Purpose::Deposit as u64 {
        node.replicas.take_deposits(stream)?.unwrap_or_else(|error| node.fail(error));
        return Ok(());
    } else if claim == Purpose::Withdrawal as u64 {
        return node.replicas.hand_out(&node.config.blocks, stream);
    }
    let mut incoming = Unframer::default();
    let Some(caller) = incoming.read_from::<BlockAddress>(stream)? else { return Ok(()) };
    node.peers.locate(&caller);
    while let Some(parcel) = incoming.read_from(stream)?.filter(|_| !node.peers.is_replaced(caller.id)) {
        node.post(Message::arriving(parcel));
    }
    Ok(())
}
