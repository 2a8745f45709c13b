//! The PML's share in checkpoints, and the end of a rank.

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::pml::Ending;
use crate::progress::Wait;
use crate::{Context, Contexts, Error, Event, Host, Parts, Rank, Replay, Result, Seq, SeqSet};

/// What names receives, communicators, background collectives and calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedCounters {
    pub receives: u64,
    contexts: Contexts,
    collectives: u64,
    tags: Vec<(Context, u32)>,
    calls: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedChannel {
    pub peer: Rank,
    pub sent: Seq,
    /// One more than the last synchronous send, whose completion told of the peer's state.
    pub synchronous: Seq,
    pub consumed: SeqSet,
    /// One more than the last message that the program has consumed or looked at.
    pub seen: Seq,
}

impl<P: Parts> Engine<P> {
    /// Fails if requests are pending, naming `call`.
    pub fn check_quiet(&self, call: &'static str) -> Result<()> {
        match self.requests().count() - self.released.sends() - self.background.server.released.sends() {
            _ if self.calls.unusable => Err(Error::Unusable),
            0 => Ok(()),
            count => Err(Error::RequestsPending { call, count }),
        }
    }

    /// All that the engine needs to go on from here. Only the peers that it has talked to have a channel.
    pub fn save(&mut self) -> Result<(SavedCounters, Vec<SavedChannel>)> {
        self.check_quiet("checkpoint")?;
        let peers = &self.progress.pml.endpoint.peers;
        let channels = peers
            .met()
            .filter(|state| state.outbound.next > 0 || state.inbound.seen() > 0)
            .map(|state| SavedChannel {
                peer: state.rank,
                sent: state.outbound.next,
                synchronous: state.outbound.synchronous,
                seen: state.inbound.seen(),
                consumed: state.inbound.matched.clone(),
            })
            .collect();
        // A restored rank numbers its clock readings from here.
        self.calls.count += 1;
        let counters = SavedCounters {
            receives: self.progress.pml.matcher.receives,
            contexts: self.contexts,
            collectives: self.background.collectives.started,
            tags: self
                .background
                .collectives
                .tags
                .iter()
                .map(|(&context, &count)| (context, count))
                .collect(),
            calls: self.calls.count,
        };
        Ok((counters, channels))
    }

    /// Ends start-up. Returns how many of each sender's messages it saw: those must be kept.
    pub fn end_startup(&mut self) -> Result<Vec<(Rank, Seq)>> {
        self.check_quiet("restore")?;
        self.call(|engine| engine.progress.pml.endpoint.step(Event::Restore))?;
        let seen = self.progress.pml.endpoint.peers.met().map(|peer| (peer.rank, peer.inbound.seen()));
        Ok(seen.filter(|&(_, end)| end > 0).collect())
    }

    /// Jumps from the end of start-up to a checkpoint.
    pub fn restore(&mut self, counters: SavedCounters, channels: Vec<SavedChannel>) -> Result<()> {
        self.check_quiet("restore")?;
        channels.iter().try_for_each(|channel| self.check(Some(channel.peer), None))?;
        self.call(|engine| {
            let pml = &mut engine.progress.pml;
            pml.matcher.unmatched.clear();
            pml.endpoint.peers.all_inbound().for_each(|inbound| inbound.restore(SeqSet::default()));
            for SavedChannel { peer, sent, synchronous, consumed, seen } in channels {
                let state = &mut pml.endpoint.peers[peer];
                (state.outbound.next, state.outbound.logged) = (sent, sent);
                (state.outbound.synchronous, state.inbound.glimpsed) = (synchronous, seen);
                state.inbound.restore(consumed);
            }
            pml.endpoint.peers.met_ranks().into_iter().for_each(|peer| pml.endpoint.peers.mark_busy(peer));
            pml.endpoint.acks.review_asks();
            let SavedCounters { receives, contexts, collectives, tags, calls } = counters;
            pml.matcher.receives = receives;
            (engine.contexts, engine.calls.count) = (contexts, calls);
            (engine.background.collectives.started, engine.background.collectives.tags) =
                (collectives, tags.into_iter().collect());
            Ok(())
        })
    }

    /// Whether a checkpoint is due: `now` in a first execution, and the same again in replay.
    pub fn checkpoint_due(&mut self, now: bool) -> Result<bool> {
        self.call(|engine| match engine.history().recorded("a checkpoint_due call")? {
            None if now => engine.replay().record(Event::CheckpointDue).map(|()| true),
            None => engine.replay().record_default(Event::MISS).map(|()| false),
            Some(Event::Misses { .. }) => Ok(false),
            Some(Event::CheckpointDue) => Ok(true),
            Some(recorded) => Err(engine.history().departure("a checkpoint_due call", recorded)),
        })
    }

    /// A protected file's length at the end of the first start-up: `now`, unless this is a replay.
    pub fn first_file_length(&mut self, now: u64) -> Result<u64> {
        let event = Event::FileLength { len: now };
        self.call(|engine| match engine.history().recorded(event)? {
            None => engine.replay().record(event).map(|()| now),
            Some(Event::FileLength { len }) => Ok(len),
            Some(recorded) => Err(engine.history().departure(event, recorded)),
        })
    }

    /// Serves the other ranks until all have called this. The engine is unusable afterwards.
    pub fn finalize(&mut self) -> Result<()> {
        self.check_quiet("finalize")?;
        self.finalize_regardless()
    }

    /// As [`Engine::finalize`]. Pending requests go on until it returns, and are then dropped.
    pub fn finalize_regardless(&mut self) -> Result<()> {
        self.call(|engine| {
            engine.progress.pml.endpoint.step(Event::Finalize)?;
            engine.background.repeat(&mut engine.progress)?;
            engine.progress.pml.endpoint.check_all_is_sent()?;
            if engine.progress.pml.ending == Ending::Running {
                engine.progress.pml.ending = Ending::Finalizing;
            }
            engine.progress.pml.endpoint.host.finalizing()?;
            engine.serve_while(|pml| Ok((pml.ending != Ending::AllFinalizing).then_some(Wait::Peer)))
        })?;
        self.poison();
        Ok(())
    }
}
