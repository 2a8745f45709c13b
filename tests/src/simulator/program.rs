//! One incarnation of a rank, playing its part in the plan.
//!
//! Everything that it sees goes into its *view*, and its payloads are made from that. So a replay
//! that differs in any choice sends other bytes.

mod background;
mod memory;
mod receiving;
mod windows;

use std::rc::Rc;

use dalsegno_core::{
    Collectives, Communicators, Completion, Context, Engine, Error, Filter, Group, LoanMut, Rank, Replay,
    RequestId, Result, SendMode, Setup, Status, checksum,
};
use dalsegno_examples::mix;
use dalsegno_logging::{EventWriter, PayloadWriter};
use dalsegno_recovery::causal::Courier;
use dalsegno_recovery::checkpoint::{LibraryState, SavedState, Startup, Summary};
use dalsegno_recovery::link::{Past, Request};
use dalsegno_recovery::undo::Fit;
use dalsegno_recovery::{Counts, Journal, RingSink};

use self::memory::Memory;
use super::Mark;
use super::oracle::{MessageId, State};
use super::parts::{FakeHost, FakeTransport, Pausing, Process, Simulated};
use super::plan::{Collective, Message, Method, Plan, Style};
use super::site::Saved;
use super::world::World;

struct Program<'a> {
    engine: Engine<Simulated<'a>>,
    process: Process<'a>,
    plan: Rc<Plan>,
    state: State,
    /// This process's own clock, which starts from zero.
    clock: u64,
}

/// The messages that a rank has yet to receive with one tag, in the order that they were sent.
type Expected = Vec<(MessageId, Message)>;

pub fn run(process: &Process<'_>) -> Result<()> {
    (0..5).for_each(|_| process.maybe_pause());
    let (mut program, past) = Program::join(process)?;
    let plan = Rc::clone(&program.plan);
    while program.state.round < plan.startup {
        program.play_round()?;
    }
    let startup = program.restore(&past)?;
    let mut number = past.next_checkpoint;
    while let Some(round) = plan.rounds.get(program.state.round) {
        while program.state.round + 1 == plan.rounds.len() && !process.world().faults.script.is_empty() {
            process.pause();
        }
        program.play_round()?;
        let now = process.world().site.random.one_in(5) || program.engine.host().control.due_at().is_some();
        if program.engine.checkpoint_due(now)? || round.checkpoints[process.rank] {
            program.checkpoint(number, &startup)?;
            number += 1;
        }
    }
    program.engine.finalize()?;
    process.world().oracle.note_end(process.rank, program.state.ledger.clone());
    (0..20).for_each(|_| process.maybe_pause());
    program.engine.host().control.set_exiting();
    Ok(())
}

impl<'a> Program<'a> {
    fn join(process: &Process<'a>) -> Result<(Self, Past)> {
        let (rank, plan) = (Rank(process.rank as u32), Rc::clone(&process.world().site.plan));
        process.supervision().process.call(&plan);
        let (past, history, incarnations) = loop {
            let welcome = process.supervision().process.welcome.take();
            match welcome {
                Some(welcome) => break welcome,
                None => process.pause(),
            }
        };
        let memory = process.world().logs(rank).memory.clone();
        let control = process.world().logs(rank).control.clone();
        let mut setup = Setup {
            early_completion: plan.early_completion,
            undelivered_limit: plan.undelivered_limit,
            hold_limit: plan.hold_limit,
            incarnations,
            ..Setup::fresh(rank, plan.size)
        };
        let block = plan.blocks.range(plan.blocks.block_of(rank));
        let books = control.books(plan.size).map(|books| (books, block));
        let mut sink = RingSink::new(EventWriter::new(memory.clone()), process.clone());
        if plan.is_mirrored() {
            let publications = process.world().logs(rank).publications.clone();
            sink =
                sink.mirrored(Courier::new(publications, rank, plan.page_size), control.clone(), plan.size);
        }
        let mut journal = Journal::new(Some(Pausing(process.clone(), sink)), history);
        past.prepare(&mut setup, &mut journal)?;
        // As on a machine whose fresh memory is dear.
        let most_resident = process.world().site.random.pick(&[0, 0, 0, 3]);
        memory.most_resident().store(most_resident, std::sync::atomic::Ordering::Relaxed);
        let log = PayloadWriter::new(memory, plan.storage, rank, setup.incarnations[process.rank]);
        let host = FakeHost { process: process.clone(), control, counts: Counts::default(), books };
        let transport = FakeTransport::new(process.clone(), &setup.incarnations);
        let engine = Engine::new(&setup, transport, Some(Pausing(process.clone(), log)), journal, host);
        Ok((Self { engine, process: process.clone(), plan, state: State::default(), clock: 0 }, past))
    }

    fn restore(&mut self, past: &Past) -> Result<Startup> {
        let startup = Startup::end(&mut self.engine)?;
        let files = self.plan.protects_files.then(|| ("protected".into(), 0)).into_iter().collect();
        self.engine.host().call(Request::Started { startup: startup.clone(), files });
        let Some(summary) = &past.checkpoint else { return Ok(startup) };
        let (library, state) = (*self.process.supervision().checkpoints[&summary.number].contents).clone();
        summary.resume(&mut self.engine, library.pml, past.events)?;
        self.engine.host().call(Request::Restore);
        (self.engine.host().counts, self.state) = (library.counts, state);
        self.process.mark(Mark::RestoredFromCheckpoint);
        Ok(summary.startup.clone())
    }

    fn checkpoint(&mut self, number: u64, startup: &Startup) -> Result<()> {
        let library = LibraryState {
            pml: SavedState::of(&mut self.engine)?,
            counts: self.engine.host().counts,
            due_calls: 0,
            files: vec![],
        };
        let summary = Summary::new(&mut self.engine, number, startup.clone(), &library.pml);
        let (rank, mut world) = (Rank(self.process.rank as u32), self.process.world());
        let is_behind = world.site.user_file.reaches(rank, self.state.round);
        is_behind.then(|| world.site.marks.hit(Mark::CheckpointBehindFiles));
        world.logs(rank).generations.set_fit(if is_behind { Fit::No } else { Fit::Yes });
        drop(world);
        let is_damaged = self.process.world().damages_checkpoint();
        let file = Saved { contents: Rc::new((library, self.state.clone())), is_damaged };
        self.process.supervision().checkpoints.insert(number, file);
        self.engine.host().call(Request::Checkpoint { summary, cost: Default::default(), unused_input: 0 });
        Ok(())
    }

    fn play_round(&mut self) -> Result<()> {
        let (plan, me, number) = (Rc::clone(&self.plan), self.process.rank, self.state.round);
        let round = &plan.rounds[number];
        let numbered = |earlier: usize| {
            (0..).map(move |index| (earlier, index)).zip(plan.rounds[earlier].messages.clone())
        };
        self.read_clock();
        let collectives =
            (0..self.choice(0, None) % 5 / 2).map(|index| self.choice(1 + index, None)).collect::<Vec<_>>();
        let mut background = collectives
            .into_iter()
            .map(|choice| self.start_collective(choice))
            .collect::<Result<Vec<_>>>()?;
        let outgoing: Vec<_> = numbered(number).filter(|(_, message)| message.from == me).collect();
        let payloads: Vec<_> = outgoing.iter().map(|&(id, message)| self.payload(id, message.len)).collect();
        let scattered = self.choice(3, Some(me)).is_multiple_of(3);
        let mut memories: Vec<_> = payloads.iter().map(|payload| Memory::new(payload, scattered)).collect();
        let mut sends = Vec::new();
        for (&(id, message), memory) in outgoing.iter().zip(&mut memories) {
            let mode = if message.synchronous { SendMode::Synchronous } else { SendMode::Standard };
            let (to, sent) = (Rank(message.to as u32), digest(&memory.contents()));
            // SAFETY: each send is ended below. If the rank dies first, its pins go before its stack.
            sends.push(self.engine.isend_view(
                unsafe { memory.view() },
                to,
                Context(0),
                tag(id, &message),
                mode,
            )?);
            self.process.world().oracle.note_sent(id, sent);
            self.state.ledger.sent.push((id, sent));
        }

        // The others must then advance this collective while they wait for something else.
        let (early, by_polling) =
            (self.choice(4, Some(me)).is_multiple_of(3), self.choice(5, Some(me)).is_multiple_of(2));
        if let Some(started) = background.pop_if(|_| early && round.stays_away.is_none()) {
            self.finish_collective(started, by_polling)?;
        }
        self.process.world().oracle.note_receiving(me, number);
        let expected =
            numbered(number).filter(|(_, message)| message.to == me && message.deferred_to.is_none());
        self.receive_all(expected.collect(), round.styles[me])?;
        for deferred in
            (0..number).flat_map(numbered).filter(|(_, its)| its.to == me && its.deferred_to == Some(number))
        {
            self.receive_all(vec![deferred], round.styles[me])?;
        }
        for (send, (_, message)) in sends.into_iter().zip(&outgoing) {
            if self.choice(6, Some(me)).is_multiple_of(5) && !message.synchronous {
                self.engine.release_send(send, Vec::new())?;
                self.process.mark(Mark::SendReleased);
                continue;
            }
            self.engine.wait(send)?;
            if message.synchronous {
                self.process.world().oracle.note_synchronous_completion(message.to, number);
            }
        }
        for (id, _) in
            outgoing.iter().filter(|(_, its)| round.stays_away == Some(me) && its.deferred_to.is_none())
        {
            while !self.process.world().oracle.is_received(*id) {
                self.process.pause();
            }
        }
        round.collective.map_or(Ok(()), |collective| self.join_in(collective))?;
        background.into_iter().try_for_each(|started| self.finish_collective(started, by_polling))?;
        if self.choice(9, None).is_multiple_of(6) {
            self.ask_and_answer(1 + self.choice(10, None) % 400)?;
        }
        if self.choice(11, None).is_multiple_of(6) {
            self.share_a_window(self.choice(12, None))?;
        }
        self.read_clock();

        self.process.world().oracle.note_view(me, number, self.state.view);
        self.process.supervision().process.output.extend(format!("{number} {}\n", self.state.view).bytes());
        self.append_to_the_file()?;
        self.state.ledger.views.push(self.state.view);
        self.state.round += 1;
        Ok(())
    }

    /// As the journal does it: after the determinants are safe, before its own record, and not again in a replay.
    fn append_to_the_file(&mut self) -> Result<()> {
        let (rank, State { round, view, .. }) = (Rank(self.process.rank as u32), &self.state);
        self.engine.replay().secure_determinants()?;
        if !self.process.world().site.user_file.reaches(rank, *round) {
            assert!(!self.engine.replay().is_replaying(), "a file lacks what a replay will not write again");
            let generation = self.process.world().logs(rank).generations.current();
            self.process.maybe_pause();
            self.process.world().site.user_file.append(rank, generation, *round, *view);
        }
        self.engine.first_file_length(0).map(drop)
    }

    fn receive_all(&mut self, mut expected: Expected, Style { any_source, method }: Style) -> Result<()> {
        let filter_for = |(id, message): &(MessageId, Message)| Filter {
            context: Context(0),
            source: (!any_source).then_some(Rank(message.from as u32)),
            tag: Some(tag(*id, message)),
        };
        let filters: Vec<_> = expected.iter().map(filter_for).collect();
        let len = expected.iter().map(|(_, message)| message.len).max().unwrap_or(0);
        let choice = self.choice(7, Some(self.process.rank));
        let received = if choice.is_multiple_of(3) {
            self.receive_as_mpi_does(&filters, len, choice / 3)?
        } else {
            self.receive_by(method, &filters, len)?
        };

        // In the order of posting, each receive must have its sender's earliest message.
        for (status, buffer) in received {
            let earliest = expected.iter().position(|(_, message)| message.from == status.source.index());
            let (id, message) = expected.remove(earliest.expect("a message that nobody sent"));
            assert_eq!(status.envelope.len, message.len as u64, "{id:?} was overtaken");
            let received = digest(&buffer[..message.len]);
            self.process.world().oracle.note_received(id, received);
            self.state.ledger.received.push((id, received));
            self.see(received ^ message.from as u64);
        }
        assert!(expected.is_empty());
        Ok(())
    }

    fn receive_by(
        &mut self,
        method: Method,
        filters: &[Filter],
        len: usize,
    ) -> Result<Vec<(Status, Vec<u8>)>> {
        let mut buffers = vec![vec![0; len]; filters.len()];
        let mut statuses = vec![None; filters.len()];
        let mut pending: Vec<(usize, RequestId)> = Vec::new();
        for (index, (&filter, buffer)) in filters.iter().zip(&mut buffers).enumerate() {
            match method {
                Method::Probe => self.engine.probe(filter).map(|found| self.see(found.source.0.into()))?,
                Method::PollByProbe => self
                    .poll(|engine| Ok(engine.iprobe(filter)?.map(|found| found.source.index())))
                    .map(drop)?,
                Method::TooSmallFirst => match self.engine.recv(&mut [], filter) {
                    Err(Error::BufferTooSmall { sender, .. }) => self.see(sender.0.into()),
                    received => statuses[index] = Some(received?),
                },
                Method::CancelFirst => {
                    // SAFETY: the request is waited for at once.
                    let receive = self.engine.irecv(unsafe { LoanMut::new(buffer) }, filter)?;
                    let cancelled = self.engine.cancel(receive)?;
                    self.see(cancelled.into());
                    statuses[index] = self.wait(receive)?;
                }
                _ => {}
            }
            if statuses[index].is_none() && matches!(method, Method::PollByTest | Method::WaitAny) {
                // SAFETY: every pending request is waited for below.
                pending.push((index, self.engine.irecv(unsafe { LoanMut::new(buffer) }, filter)?));
            } else if statuses[index].is_none() {
                statuses[index] = Some(self.engine.recv(buffer, filter)?);
            }
        }
        while !pending.is_empty() {
            let ids: Vec<_> = pending.iter().map(|&(_, id)| id).collect();
            let done = if method == Method::WaitAny {
                self.engine.wait_any(&ids)?
            } else {
                self.poll(|engine| engine.test_any(&ids))?
            };
            self.see(done as u64);
            let (index, receive) = pending.remove(done);
            statuses[index] = self.wait(receive)?;
        }

        Ok(statuses.into_iter().flatten().zip(buffers).collect())
    }

    fn join_in(&mut self, collective: Collective) -> Result<()> {
        let (me, size) = (self.process.rank, self.plan.size);
        let world = Group::world(Rank(me as u32), size);
        match collective {
            Collective::Barrier => self.engine.barrier(&world)?,
            Collective::Allreduce => {
                let mut values = [[self.state.view, 1]];
                self.engine.allreduce(&world, &mut values, |a, b| [a[0] ^ b[0], a[1] + b[1]])?;
                assert_eq!(values[0][1], size as u64);
                self.state.ledger.reductions.push((self.state.view, values[0][0]));
                self.see(values[0][0]);
            }
            Collective::Broadcast { root, len } => {
                let mut bytes = vec![me as u8; len];
                self.engine.broadcast(&world, &mut bytes, root)?;
                assert!(bytes.iter().all(|&byte| byte == root as u8));
            }
            Collective::SplitAndGather => {
                let half = self.engine.split(&world, Some(me as u32 % 2), 0)?.expect("a communicator");
                let mut members = vec![0; half.size()];
                self.engine.allgather(&half, &[me as u8], &mut members)?;
                assert!(members.into_iter().eq((me as u8 % 2..size as u8).step_by(2)));
            }
        }
        Ok(())
    }

    /// How many polls it took becomes part of the view.
    fn poll(
        &mut self,
        mut once: impl FnMut(&mut Engine<Simulated<'a>>) -> Result<Option<usize>>,
    ) -> Result<usize> {
        loop {
            let found = once(&mut self.engine)?;
            self.see(found.map_or(u64::MAX, |found| found as u64));
            match found {
                Some(found) => return Ok(found),
                None => self.process.pause(),
            }
        }
    }

    fn wait(&mut self, receive: RequestId) -> Result<Option<Status>> {
        if let Completion::Received(status) = self.engine.wait(receive)? {
            return Ok(Some(status));
        }
        self.process.mark(Mark::ReceiveCancelled);
        Ok(None)
    }

    /// One of this round's random choices: the same in every incarnation, and without a `rank` the
    /// same on every rank.
    fn choice(&self, which: usize, rank: Option<usize>) -> usize {
        let parts = [self.state.round, which, rank.map_or(0, |rank| rank + 1)].into_iter();
        parts.fold(self.plan.choices, |hash, part| mix(hash ^ part as u64).wrapping_add(1)) as usize
    }

    fn read_clock(&mut self) {
        for _ in 0..self.choice(8, Some(self.process.rank)) % 3 {
            // It often stands still, as a coarse clock does.
            self.clock += self.process.world().site.random.below(1000).saturating_sub(400) as u64;
            let time = dalsegno_recovery::read_clock(&mut self.engine, 1, self.clock);
            assert!(time >= self.state.time, "time went back");
            if self.engine.replay().is_replaying() {
                self.process.mark(Mark::ClockReplayed);
            }
            self.state.time = time;
            self.see(time);
        }
    }

    fn see(&mut self, value: u64) {
        self.state.view = mix(self.state.view ^ value).wrapping_add(1);
    }

    fn payload(&mut self, id: MessageId, len: usize) -> Vec<u8> {
        let (is_replaying, me) = (self.engine.replay().is_replaying(), Rank(self.process.rank as u32));
        let World { faults, site, .. } = &mut *self.process.world();
        if faults.fickle.take_if(|rank| *rank == me && is_replaying && site.random.one_in(2)).is_some() {
            *faults.salts.entry(id).or_default() += 1;
        }
        let salt = faults.salts.get(&id).copied().unwrap_or(0);
        let seed = mix(self.state.view ^ (usize::from(salt) << 32 | id.0 << 16 | id.1) as u64);
        (0..len).map(|at| (seed >> (at % 8 * 8)) as u8 ^ (at / 8) as u8 ^ (at >> 11) as u8).collect()
    }
}

/// A deferred message has a tag of its own.
fn tag((round, index): MessageId, message: &Message) -> i32 {
    (round + message.deferred_to.map_or(0, |_| 100 * (index + 1))) as i32
}

fn digest(payload: &[u8]) -> u64 {
    checksum(0, payload).into()
}
