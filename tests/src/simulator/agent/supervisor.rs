//! The process, the pipe, the socket and the checkpoint files around one rank's supervisor.

use std::collections::{BTreeMap, VecDeque};

use dalsegno_core::{Incarnation, Rank};
use dalsegno_os::Region;
use dalsegno_recovery::agent::{Command, Message, Sampler};
use dalsegno_recovery::enrolment::Question;
use dalsegno_recovery::image::RankImage;
use dalsegno_recovery::link::{Letter, Past, Request};
use dalsegno_recovery::output::Stream;
use dalsegno_recovery::protocol::{Assignment, RankSample, Report};
use dalsegno_recovery::replica::Ticket;
use dalsegno_recovery::supervisor::{
    Action, Arrived, Input, LogSettings, Pid, Questioner, Settings, Supervisor,
};
use dalsegno_recovery::{End, signal};

use super::Agent;
use super::log_server::{Logs, shared_memory};
use crate::simulator::Mark;
use crate::simulator::plan::Plan;
use crate::simulator::site::{Folder, Saved, Site};

/// The command's process, and the rank's if the command is a wrapper.
const COMMAND: Pid = 1;
const WRAPPED: Pid = 2;

pub struct Supervision {
    pub process: Process,
    pub checkpoints: BTreeMap<u64, Saved>,
    pub(super) commands: VecDeque<Command>,
    supervisor: Supervisor,
    /// What follows from one of these comes before the next.
    pending: VecDeque<Step>,
    securing: Option<Vec<(Rank, Ticket)>>,
    sampler: Sampler,
    is_stopping: bool,
}

/// The latest incarnation, as the supervisor's thread sees it.
#[derive(Default)]
pub struct Process {
    pub to_start: bool,
    pub output: Vec<u8>,
    pub requests: VecDeque<Request>,
    pub letters: VecDeque<Letter>,
    pub welcome: Option<(Past, Option<Region>, Vec<Incarnation>)>,
    /// Which it is, once it has been welcomed.
    pub incarnation: Option<Incarnation>,
    /// At the gate.
    calls: VecDeque<Input>,
    end: Option<End>,
}

enum Step {
    Perform(Action),
    Feed(Input),
}

impl Process {
    pub fn enrol(&mut self, plan: &Plan) {
        let from =
            Questioner { pid: pid(plan), descends_from_rank: false, is_last: true, names_input: false };
        self.calls.push_back(Input::Question(
            Question::Enrol { program: 0, is_joining: false, may_restore: true },
            from,
        ));
    }

    pub fn call(&mut self, plan: &Plan) {
        self.calls.push_back(Input::RankCalls { pid: pid(plan), is_restored: false });
    }

    /// A wrapper hides a death behind an exit status of its own.
    pub fn note_end(&mut self, end: End, plan: &Plan) {
        let hidden = plan.wrapper_status.filter(|_| matches!(end, End::Killed(_)));
        self.end = Some(hidden.map_or(end, End::Exited));
    }

    fn drain(&mut self) -> Option<Step> {
        (!self.output.is_empty())
            .then(|| Step::Feed(Input::Output(Stream::Out, std::mem::take(&mut self.output))))
    }
}

fn pid(plan: &Plan) -> Pid {
    if plan.wrapper_status.is_some() { WRAPPED } else { COMMAND }
}

impl Supervision {
    pub(super) fn new(
        image: &RankImage,
        files: &Folder,
        assignment: &Assignment,
        logs: &Logs,
        plan: &Plan,
    ) -> Self {
        let settings =
            Settings { rank: image.rank, blocks: plan.blocks.clone(), log: Some(LogSettings::default()) };
        let arrived = Arrived {
            checkpoint: image.record.clone(),
            has_events: image.events > 0,
            has_early_journal: false,
            incarnations: assignment.incarnations.clone(),
            restarts: assignment.restarts,
        };
        let (supervisor, actions) =
            Supervisor::start(settings, logs.control.clone(), logs.generations.clone(), arrived);
        let file = image.checkpoint_file().map(|(name, _)| files[&name].checkpoint().clone());
        Self {
            process: Process::default(),
            checkpoints: image.record.iter().map(|record| record.summary.number).zip(file).collect(),
            commands: VecDeque::new(),
            supervisor,
            pending: actions.into_iter().map(Step::Perform).collect(),
            securing: None,
            sampler: Sampler::default(),
            is_stopping: false,
        }
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.is_stopping && self.pending.is_empty()
    }

    /// As `poll` may find them. A call at the gate is always seen before the caller's end.
    fn next_input(&mut self, site: &mut Site) -> Option<Input> {
        let (process, first) = (&mut self.process, site.random.below(4));
        process.calls.pop_front().or_else(|| {
            (first..first + 4).find_map(|source| match source % 4 {
                0 => self.commands.pop_front().map(Input::Command),
                1 => process.requests.pop_front().map(Input::Request),
                2 => process.end.map(|_| Input::Exited),
                _ => process
                    .drain()
                    .and_then(|step| if let Step::Feed(input) = step { Some(input) } else { None }),
            })
        })
    }
}

impl Agent {
    /// A step of a supervisor's thread.
    pub fn supervise(&mut self, rank: Rank, site: &mut Site) {
        let thread = self.rank(rank);
        if thread.pending.is_empty() && !thread.is_stopping {
            let input = thread.next_input(site);
            thread.pending.extend(input.map(Step::Feed));
        }
        while let Some(step) = self.rank(rank).pending.pop_front() {
            let is_waiting = match &step {
                Step::Perform(Action::Secure) => !self.is_secured(rank, &[rank], site),
                Step::Perform(Action::SecureAll(ranks)) => !self.is_secured(rank, ranks, site),
                _ => false,
            };
            let next = match step {
                step if is_waiting => vec![step],
                Step::Perform(action) => self.perform(rank, action, site),
                Step::Feed(input) => self.feed(rank, input, site),
            };
            next.into_iter().rev().for_each(|step| self.rank(rank).pending.push_front(step));
            if is_waiting || site.random.one_in(8) {
                return;
            }
        }
    }

    pub fn sample(&mut self) {
        let sample = |(&rank, thread): (&Rank, &mut Supervision)| {
            let sample = thread.sampler.sample(&self.logs[&rank].control);
            RankSample { rank, sample, process: COMMAND, log_bytes: 0, log_budget: 0, memory: 0 }
        };
        let joined = self.ranks.iter_mut().filter(|(_, thread)| thread.process.incarnation.is_some());
        self.reports.push_back(Report::Samples(joined.map(sample).collect()));
    }

    fn feed(&mut self, rank: Rank, input: Input, site: &mut Site) -> Vec<Step> {
        let (thread, is_move) = (self.rank(rank), matches!(input, Input::Command(Command::Moved(_))));
        thread.is_stopping |= matches!(input, Input::Command(Command::Stop));
        let actions = thread.supervisor.handle(input);
        if is_move && actions.iter().any(|action| matches!(action, Action::Post(Message::Peer(..)))) {
            site.marks.hit(Mark::FetchPutToSuccessor);
        }
        actions.into_iter().map(Step::Perform).collect()
    }

    fn is_secured(&mut self, rank: Rank, awaited: &[Rank], site: &mut Site) -> bool {
        let tickets = self.rank(rank).securing.take().unwrap_or_else(|| {
            awaited.iter().map(|&rank| (rank, self.settled_logs(rank, site).server.demand())).collect()
        });
        let is_secured = tickets.iter().all(|&(rank, ticket)| self.logs(rank).server.is_secured(ticket));
        self.rank(rank).securing = (!is_secured).then_some(tickets);
        is_secured
    }

    fn perform(&mut self, rank: Rank, action: Action, site: &mut Site) -> Vec<Step> {
        let answer = |input| vec![Step::Feed(input)];
        let Supervision { process, checkpoints, pending, .. } = self.ranks.get_mut(&rank).unwrap();
        match action {
            Action::Post(message) => self.post(message, site),
            Action::Fail(fault) => {
                pending.clear();
                self.reports.push_back(Report::Failed(fault));
                return answer(Input::Command(Command::Stop));
            }
            Action::Letter(letter) => process.letters.push_back(letter),
            Action::DrainOutput => return process.drain().into_iter().collect(),
            Action::Measure(request) => {
                return process.drain().into_iter().chain(answer(Input::Measured(request, 0))).collect();
            }
            Action::Spawn => {
                *process = Process { to_start: true, ..Process::default() };
                return answer(Input::Started(COMMAND));
            }
            Action::Signal(signal) if signal::ENDING.contains(&signal) && site.plan.obeys_signals => {
                site.end_process(rank).then(|| process.end = Some(End::Killed(signal)));
            }
            Action::Bury(suspects) => {
                let end = process.end.take().unwrap_or(End::Killed(signal::KILL));
                (process.to_start, process.incarnation, process.calls) = (false, None, VecDeque::new());
                site.end_process(rank);
                if !suspects.is_empty() && matches!(end, End::Exited(_)) {
                    site.marks.hit(Mark::KillBehindWrapperBeforeJoining);
                }
                return answer(Input::Dead { end, has_vanished: !suspects.is_empty() });
            }
            Action::ReadLastWords => {
                return process
                    .requests
                    .drain(..)
                    .map(|request| Step::Feed(Input::Request(request)))
                    .collect();
            }
            Action::Welcome { past, incarnations, .. } => {
                return self.welcome(rank, *past, incarnations, site);
            }
            Action::CheckCheckpoint(number, _) => {
                let damage = checkpoints[&number].is_damaged.then(|| "its checkpoint is damaged".into());
                damage.iter().for_each(|_| site.marks.hit(Mark::CheckpointFallback));
                return answer(Input::Checked(damage));
            }
            Action::RemoveCheckpoint(number) => _ = checkpoints.remove(&number),
            Action::Offer(base) => {
                let base = base.map(|record| (record.clone(), checkpoints[&record.summary.number].clone()));
                self.replication.replicator.offer(rank, base);
            }
            // The rest concern the journal, snapshots, standard input and the catalog.
            _ => {}
        }
        Vec::new()
    }

    fn welcome(
        &mut self,
        rank: Rank,
        mut past: Past,
        incarnations: Vec<Incarnation>,
        site: &mut Site,
    ) -> Vec<Step> {
        let (logs, mut encoded) = (&mut self.settled_logs(rank, site).server.logs, Vec::new());
        if let Err(error) = logs.rank_started(&mut past, |bytes| encoded.extend_from_slice(bytes)) {
            return vec![Step::Perform(Action::Fail(error.into()))];
        }
        let history = (past.events > 0)
            .then(|| shared_memory(encoded.len()))
            .inspect(|memory| memory.write(0, &encoded));
        let process = &mut self.rank(rank).process;
        (process.incarnation, process.welcome) =
            (Some(incarnations[rank.index()]), Some((past, history, incarnations)));
        Vec::new()
    }
}
