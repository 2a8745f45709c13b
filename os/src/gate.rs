//! Challenge and response, ahead of anything else on every socket.
//!
//! The gate sends a nonce. The caller answers with its own nonce, a *claim* that says who it is, and
//! a proof over all three. The gate confirms with a proof of its own. Only fixed lengths are read.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::SocketFlags;

use crate::aside;
use crate::secret::{Proof, Secret, random};
use crate::socket::{receive_some, send_all};

const NONCE: usize = 16;
const ANSWER: usize = NONCE + 8 + size_of::<Proof>();
const LISTENER: u64 = 0;
/// Beyond the callers that are expected. The oldest is turned away first, and a real one calls again.
const STRANGERS: usize = 128;
/// Few enough that a caller gets its turn to answer before a flood can displace it.
const ACCEPTS_PER_CALL: usize = 16;

/// A listening socket that hands out only callers who hold the secret. It never waits.
pub struct Gate {
    listener: OwnedFd,
    epoll: OwnedFd,
    secret: Secret,
    /// By order of arrival.
    challenged: BTreeMap<u64, Challenged>,
    arrivals: u64,
    room: usize,
}

struct Challenged {
    socket: OwnedFd,
    nonce: [u8; NONCE],
    answer: Arriving<ANSWER>,
}

impl Gate {
    /// So many real callers may be `expected` at once.
    pub fn new(listener: impl Into<OwnedFd>, secret: Secret, expected: usize) -> io::Result<Self> {
        let (listener, epoll) =
            (listener.into(), aside::descriptor(epoll::create(epoll::CreateFlags::CLOEXEC)?));
        rustix::io::ioctl_fionbio(&listener, true)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        Ok(Self {
            listener,
            epoll,
            secret,
            challenged: BTreeMap::new(),
            arrivals: 0,
            room: expected + STRANGERS,
        })
    }

    /// Does a bounded amount of work. Returns each caller that has passed, as a non-blocking socket,
    /// with its claim.
    pub fn admit(&mut self) -> io::Result<Vec<(OwnedFd, u64)>> {
        let mut events = Vec::with_capacity(256);
        rustix::io::retry_on_intr(|| {
            epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), Some(&Timespec::default()))
        })?;
        let passed = events.iter().filter_map(|event| self.examine(event.data.u64())).collect();
        if events.iter().any(|event| event.data.u64() == LISTENER) {
            self.accept()?;
        }
        Ok(passed)
    }

    /// As [`Gate::admit`], after waiting up to `limit` for something to do.
    pub fn admit_within(&mut self, limit: Duration) -> io::Result<Vec<(OwnedFd, u64)>> {
        await_input(&self.epoll, limit);
        self.admit()
    }

    fn accept(&mut self) -> io::Result<()> {
        for _ in 0..ACCEPTS_PER_CALL {
            let socket = match rustix::net::accept_with(
                &self.listener,
                SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
            ) {
                Ok(socket) => aside::descriptor(socket),
                Err(Errno::AGAIN) => break,
                Err(cause @ (Errno::MFILE | Errno::NFILE)) => {
                    self.dismiss_oldest().ok_or(cause)?;
                    continue;
                }
                // The others are the caller's own troubles.
                Err(_) => continue,
            };
            let nonce = random()?.to_ne_bytes();
            if send_all(&socket, &nonce).is_ok() {
                self.arrivals += 1;
                epoll::add(&self.epoll, &socket, EventData::new_u64(self.arrivals), EventFlags::IN)?;
                self.challenged.insert(self.arrivals, Challenged { socket, nonce, answer: Arriving::new() });
            }
            if self.challenged.len() > self.room {
                self.dismiss_oldest();
            }
        }
        Ok(())
    }

    fn examine(&mut self, key: u64) -> Option<(OwnedFd, u64)> {
        let caller = self.challenged.get_mut(&key)?;
        let answer = caller.answer.read(&caller.socket).transpose()?;
        let Challenged { socket, nonce, .. } = self.remove(key)?;
        let answer = answer.ok()?;
        let (theirs, proof) = answer.split_at(NONCE + 8);
        if !self.secret.accepts(&[b"caller", &nonce, theirs], proof) {
            return None;
        }
        send_all(&socket, &self.secret.prove(&[b"gate", &nonce, theirs])).ok()?;
        Some((socket, u64::from_le_bytes(*theirs.last_chunk()?)))
    }

    fn dismiss_oldest(&mut self) -> Option<()> {
        let oldest = *self.challenged.first_key_value()?.0;
        self.remove(oldest).map(drop)
    }

    fn remove(&mut self, key: u64) -> Option<Challenged> {
        self.challenged.remove(&key).inspect(|caller| _ = epoll::delete(&self.epoll, &caller.socket))
    }
}

/// Readable when [`Gate::admit`] has work.
impl AsFd for Gate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// The caller's side. It reads no byte beyond the gate's confirmation.
pub struct Knock {
    secret: Secret,
    claim: u64,
    challenge: Arriving<NONCE>,
    /// The gate's nonce, ours and the claim, once they have been answered.
    answered: Option<Vec<u8>>,
    confirmation: Arriving<{ size_of::<Proof>() }>,
}

impl Knock {
    pub fn new(secret: Secret, claim: u64) -> Self {
        Self { secret, claim, challenge: Arriving::new(), answered: None, confirmation: Arriving::new() }
    }

    /// Does what can be done without waiting. Returns whether both sides have proved themselves.
    pub fn advance(&mut self, socket: impl AsFd) -> io::Result<bool> {
        if self.answered.is_none() {
            let Some(nonce) = self.challenge.read(&socket)? else { return Ok(false) };
            let ours = [&random()?.to_ne_bytes()[..], &self.claim.to_le_bytes()].concat();
            send_all(&socket, &[&ours[..], &self.secret.prove(&[b"caller", &nonce, &ours])].concat())?;
            self.answered = Some([&nonce[..], &ours].concat());
        }
        match (self.confirmation.read(&socket)?, &self.answered) {
            (None, _) => Ok(false),
            (Some(proof), Some(said)) if self.secret.accepts(&[b"gate", said], &proof) => Ok(true),
            _ => Err(io::Error::new(ErrorKind::PermissionDenied, "the other end is not part of this job")),
        }
    }

    /// Whether a crowded gate may have caused this, so that calling again can help.
    pub fn was_turned_away(cause: &io::Error) -> bool {
        matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
    }

    /// Calls until it is admitted, for at most `limit`.
    pub fn enter<S: AsFd>(
        secret: Secret,
        claim: u64,
        limit: Duration,
        connect: impl Fn() -> io::Result<S>,
    ) -> io::Result<S> {
        const MOST_CALLS: usize = 1000;
        let (began, mut calls) = (Instant::now(), 1);
        let (mut socket, mut knock) = (connect()?, Self::new(secret, claim));
        loop {
            match knock.advance(&socket) {
                Ok(true) => return Ok(socket),
                Ok(false) => {
                    await_input(&socket, limit.checked_sub(began.elapsed()).ok_or(ErrorKind::TimedOut)?)
                }
                Err(cause) if Self::was_turned_away(&cause) && calls < MOST_CALLS => {
                    (socket, knock, calls) = (connect()?, Self::new(secret, claim), calls + 1);
                }
                Err(cause) => return Err(cause),
            }
        }
    }
}

struct Arriving<const N: usize> {
    bytes: [u8; N],
    filled: usize,
}

impl<const N: usize> Arriving<N> {
    fn new() -> Self {
        Self { bytes: [0; N], filled: 0 }
    }

    fn read(&mut self, socket: impl AsFd) -> io::Result<Option<[u8; N]>> {
        self.filled += receive_some(socket, &mut self.bytes[self.filled..])?;
        Ok((self.filled == N).then_some(self.bytes))
    }
}

/// May return early.
fn await_input(socket: impl AsFd, limit: Duration) {
    let _ = rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&crate::timespec(limit)));
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpListener, TcpStream};

    use super::*;

    fn gate(secret: Secret) -> (Gate, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        (Gate::new(listener, secret, 1).unwrap(), address)
    }

    /// The claims that the gate passed, and how the caller fared.
    fn call(gate: &mut Gate, address: SocketAddr, secret: Secret) -> (Vec<u64>, io::Result<bool>) {
        let (socket, mut knock, began) =
            (TcpStream::connect(address).unwrap(), Knock::new(secret, 77), Instant::now());
        let mut passed = Vec::new();
        loop {
            assert!(began.elapsed() < Duration::from_secs(60), "the handshake hangs");
            passed.extend(gate.admit().unwrap());
            match knock.advance(&socket) {
                Ok(false) => {}
                ended => return (passed.iter().map(|caller| caller.1).collect(), ended),
            }
        }
    }

    #[test]
    fn only_a_holder_of_the_secret_passes() {
        let secret = Secret::generate().unwrap();
        let (mut gate, address) = gate(secret);
        let (passed, ended) = call(&mut gate, address, Secret::generate().unwrap());
        assert!(passed.is_empty() && ended.is_err());
        let (passed, ended) = call(&mut gate, address, Secret::from_text(&secret.to_text()).unwrap());
        assert!(passed == [77] && ended.unwrap());
    }

    #[test]
    fn a_recorded_answer_does_not_pass_again() {
        let secret = Secret::generate().unwrap();
        let (mut gate, address) = gate(secret);
        let recorded =
            [&[0; NONCE + 8][..], &secret.prove(&[b"caller", &[1; NONCE], &[0; NONCE + 8]])].concat();
        let mut socket = TcpStream::connect(address).unwrap();
        socket.write_all(&recorded).unwrap();
        while gate.arrivals == 0 || !gate.challenged.is_empty() {
            assert!(gate.admit_within(Duration::from_secs(1)).unwrap().is_empty());
        }
        assert_eq!(socket.read_to_end(&mut Vec::new()).unwrap(), NONCE);
    }

    #[test]
    fn silent_callers_take_bounded_room_and_keep_nobody_out() {
        let secret = Secret::generate().unwrap();
        let (mut gate, address) = gate(secret);
        let mut silent = Vec::new();
        for _ in 0..2 * STRANGERS {
            silent.push(TcpStream::connect(address).unwrap());
            gate.admit().unwrap();
        }
        assert_eq!(call(&mut gate, address, secret).0, [77]);
        assert_eq!(gate.challenged.len(), STRANGERS);
    }
}
