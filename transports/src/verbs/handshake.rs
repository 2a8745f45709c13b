//! Opening and closing links, by notes sent over TCP.
//!
//! Only the lower rank of a pair offers a link, so two attempts never cross; the higher may call
//! for one. The lower also sends first, as iWARP demands, and that message opens the other end.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use dalsegno_core::{Error, Frame, Header, Inbox, Incarnation, Rank, Result, Transport};
use dalsegno_os::Proof;

use super::ffi::{Buffer, CmEvent, CmId, CmKey};
use super::link::{Breakage, Fault, Link, Windows};
use super::note::{ACCEPT, CALL, DROP, Note, OFFER};
use super::transport::{VerbsTransport, unpinnable};

/// What a caller shows to librdmacm's listener. The serial is the challenge: it is accepted once.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Credentials {
    proof: Proof,
    serial: u64,
    rank: u64,
}

/// What one poll of the sockets brought. No note means that the connection broke.
#[derive(Default)]
struct Notes(Vec<(Rank, Option<(Incarnation, Note)>)>);

impl Inbox for Notes {
    fn frame_in_log(
        &mut self,
        from: Rank,
        _: &Header,
        _: usize,
        _: impl FnOnce(&mut [u8]) -> Option<u32>,
    ) -> Result<()> {
        Err(dalsegno_core::Error::Protocol { peer: from, what: "a message in place of a greeting" })
    }

    fn frame(&mut self, from: Rank, header: &Header, payload: &[u8]) -> Result<()> {
        let note = bytemuck::try_pod_read_unaligned(payload);
        let note =
            note.map_err(|_| Error::Protocol { peer: from, what: "a garbled request for an RDMA link" })?;
        self.0.push((from, Some((header.sender(), note))));
        Ok(())
    }

    fn destination(&mut self, _: Rank, _: &Header, _: usize) -> Option<&mut [u8]> {
        None
    }

    fn landed(&mut self, _: Rank, _: &Header, _: usize) -> Result<()> {
        Ok(())
    }

    fn link_lost(&mut self, peer: Rank) -> Result<()> {
        self.0.push((peer, None));
        Ok(())
    }
}

type Step = std::result::Result<(), Fault>;

impl VerbsTransport {
    /// Starts to open a link, unless that is under way.
    #[cold]
    pub(super) fn reach(&mut self, to: Rank) -> Result<()> {
        let peer = &mut self.peers[to];
        if peer.link.is_none() && self.me < to {
            let offered = self.offer(to);
            self.settle(to, offered)?;
        } else if peer.link.is_none() && !std::mem::replace(&mut peer.called, true) {
            self.notes.push_back((to, Note { kind: CALL, ..Note::default() }));
        }
        self.send_notes()
    }

    /// Polls the sockets and librdmacm, each at the price of a system call.
    #[cold]
    pub(super) fn look_around(&mut self) -> Result<bool> {
        let mut notes = Notes::default();
        let mut moved = self.sockets.poll(&mut notes)?;
        for (from, note) in notes.0 {
            let Some((incarnation, note)) = note else {
                self.close(from);
                continue;
            };
            self.restarted(from, incarnation);
            if incarnation == self.incarnations[from.index()] {
                let handled = self.handle_note(from, &note);
                self.settle(from, handled)?;
            }
        }
        while let Some(event) = self.listener.as_ref().and_then(|listener| listener.channel.next_event()) {
            moved = true;
            if let Some((peer, handled)) = self.handle_event(event) {
                self.settle(peer, handled)?;
            }
        }
        self.send_notes().map(|()| moved)
    }

    pub(super) fn tell_dropped(&mut self, to: Rank, serial: u64) {
        self.notes.push_back((to, Note { kind: DROP, serial, ..Note::default() }));
    }

    fn send_notes(&mut self) -> Result<()> {
        // Only the incarnation in this header is read.
        let header = Header::new(self.incarnations[self.me.index()], Frame::Credit { fragments: 0 });
        while let Some((to, note)) = self.notes.front() {
            if !self.sockets.send(*to, &header, bytemuck::bytes_of(note))? {
                break;
            }
            self.notes.pop_front();
        }
        Ok(())
    }

    fn handle_note(&mut self, from: Rank, note: &Note) -> Step {
        let current = self.peers[from].link.as_ref().map(|link| link.serial);
        match note.kind {
            CALL if current.is_none() && self.me < from => return self.offer(from),
            OFFER if current.is_none_or(|serial| serial < note.serial) => return self.accept(from, note),
            ACCEPT if current == Some(note.serial) => return self.connect(from, note),
            ACCEPT => self.tell_dropped(from, note.serial),
            DROP if current.is_none_or(|serial| serial == note.serial) => self.close(from),
            _ => {}
        }
        Ok(())
    }

    fn offer(&mut self, to: Rank) -> Step {
        self.links_made += 1;
        let serial = u64::from(self.incarnations[self.me.index()].0) << 32 | u64::from(self.links_made);
        let note = self.make_link(to, serial)?;
        self.notes.push_back((to, Note { kind: OFFER, ..note }));
        Ok(())
    }

    fn accept(&mut self, from: Rank, offer: &Note) -> Step {
        self.close(from);
        let note = self.make_link(from, offer.serial)?;
        self.link(from)?.theirs = offer.windows;
        if self.listener.is_none() {
            let (port, gid_index) = (self.port, self.gid_index);
            self.link(from)?.queue()?.connect(&port, gid_index, &note.endpoint, &offer.endpoint)?;
        }
        self.notes.push_back((from, Note { kind: ACCEPT, ..note }));
        Ok(())
    }

    fn connect(&mut self, to: Rank, answer: &Note) -> Step {
        self.link(to)?.theirs = answer.windows;
        if let Some(listener) = &self.listener {
            let address = SocketAddr::new(Ipv6Addr::from(answer.address).to_canonical(), answer.port);
            self.peers[to].resolving = Some(listener.id.resolve(listener.address, address)?);
            return Ok(());
        }
        let (port, gid_index, ours) = (self.port, self.gid_index, self.peers[to].endpoint);
        self.link(to)?.queue()?.connect(&port, gid_index, &ours, &answer.endpoint)?;
        self.greet(to)
    }

    fn greet(&mut self, to: Rank) -> Step {
        let link = self.link(to)?;
        link.is_open = true;
        Ok(link.send_credits()?)
    }

    /// Makes this end of a link, and returns what the other must know of it.
    fn make_link(&mut self, to: Rank, serial: u64) -> std::result::Result<Note, Fault> {
        let fatal = |cause| Fault::Fatal(unpinnable(cause));
        if !self.completions.make_room((self.linked.len() + 1) * self.shape.completions()) {
            return Err(Fault::Fatal(Error::System(
                "the RDMA device allows no more peers; use --transport tcp".into(),
            )));
        }
        let device = &self.completions.device;
        if let (Some((memory, _)), None) = (&self.exposed, &self.log) {
            self.log = Some(Buffer::readable_by_peers(device, memory.clone()).map_err(fatal)?);
        }
        let mut link = Link::new(device, self.shape, to, serial).map_err(fatal)?;
        let windows =
            Windows { ring: link.ring(), log: self.log.as_ref().map(Buffer::remote).unwrap_or_default() };
        let mut note = Note { serial, windows, ..Note::default() };
        if let Some(listener) = &self.listener {
            note.port = listener.address.port();
            note.address = match listener.address {
                SocketAddr::V4(address) => address.ip().to_ipv6_mapped().octets(),
                SocketAddr::V6(address) => address.ip().octets(),
            };
        } else {
            // Far from an earlier link's, whose late packets may reach a queue pair of the same number.
            let first_packet = (serial.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32;
            let queue = link.make_queue(&self.completions, None).map_err(fatal)?;
            let unready = |cause| Fault::Fatal(Error::system("cannot ready an RDMA queue pair", cause));
            note.endpoint = queue.initialise(&self.port, self.gid, first_packet).map_err(unready)?;
            link.post_receives().map_err(unready)?;
        }
        let peer = &mut self.peers[to];
        (peer.link, peer.endpoint) = (Some(link), note.endpoint);
        self.linked.push(to);
        Ok(note)
    }

    /// Returns the peer that the event was about, if its link is still there.
    fn handle_event(&mut self, event: CmEvent) -> Option<(Rank, Step)> {
        let (CmEvent::AddressResolved(key)
        | CmEvent::RouteResolved(key)
        | CmEvent::Established(key)
        | CmEvent::Unanswered(key)
        | CmEvent::Ended { key, .. }) = event
        else {
            return self.answer(event);
        };
        let peer = self.owner_of(key)?;
        let step = match event {
            CmEvent::AddressResolved(_) => {
                self.peers[peer].resolving.as_ref()?.resolve_route().map_err(Fault::from)
            }
            CmEvent::RouteResolved(_) => self.call(peer),
            CmEvent::Established(_) if self.me < peer => self.greet(peer),
            CmEvent::Unanswered(_) => {
                self.close(peer);
                Ok(())
            }
            CmEvent::Ended { kind, status, .. } => Err(Fault::Broken(Breakage::Ended { kind, status })),
            _ => Ok(()),
        };
        Some((peer, step))
    }

    fn call(&mut self, to: Rank) -> Step {
        let id = self.peers[to].resolving.take();
        let (serial, rank) = (self.link(to)?.serial, self.me.0.into());
        let proof = self.secret.prove(&[b"rdma", bytemuck::bytes_of(&[serial, rank, to.0.into()])]);
        let credentials = Credentials { proof, serial, rank };
        Ok(self.queue_on(to, id)?.queue()?.call(bytemuck::bytes_of(&credentials))?)
    }

    /// A caller that cannot name a link which is waiting for it is turned away.
    fn answer(&mut self, event: CmEvent) -> Option<(Rank, Step)> {
        let CmEvent::Called { id, credentials, reads } = event else { return None };
        let shown: Credentials = bytemuck::pod_read_unaligned(credentials.get(..size_of::<Credentials>())?);
        let from = Rank(shown.rank.try_into().ok()?);
        let link = self.peers.get(from)?.link.as_ref().filter(|link| link.queue.is_none())?;
        let challenge = [link.serial, shown.rank, self.me.0.into()];
        if !self.secret.accepts(&[b"rdma", bytemuck::bytes_of(&challenge)], &shown.proof) {
            return None;
        }
        Some((
            from,
            self.queue_on(from, Some(id)).and_then(|link| link.queue()?.answer(reads)).map_err(Fault::from),
        ))
    }

    fn queue_on(&mut self, peer: Rank, id: Option<CmId>) -> io::Result<&mut Link> {
        let completions = self.completions.clone();
        let link = self.link(peer)?;
        link.make_queue(&completions, id)?;
        link.post_receives().map(|()| link)
    }

    fn owner_of(&self, key: CmKey) -> Option<Rank> {
        self.linked.iter().copied().find(|&rank| {
            let peer = &self.peers[rank];
            let connected = peer.link.as_ref().and_then(|link| link.queue.as_ref()?.cm.as_ref());
            peer.resolving.as_ref().or(connected).is_some_and(|id| id.key() == key)
        })
    }
}
