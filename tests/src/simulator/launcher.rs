//! The I/O around the coordinator: its links and their leases, its signals, the job's folder and the output.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_recovery::Lease;
use dalsegno_recovery::coordinator::{Action, Config, Coordinator, Drill, Exit, Input, Nodes, Stored};
use dalsegno_recovery::output::{Fresh, RankOutput};
use dalsegno_recovery::protocol::{Assignment, RankReport, Report};

use super::agent::Agent;
use super::cluster::TERM;
use super::network::Network;
use super::plan::Plan;
use super::world::World;
use super::{Mark, STOP_SIGNAL};

/// One run of `dalsegno run` or `dalsegno resume`.
pub struct Launcher {
    pub coordinator: Coordinator,
    /// What has reached its process, and is yet to be handled.
    pub signals: VecDeque<i32>,
    pub exit: Option<Exit>,
    /// By block, until its agent has been reported gone.
    links: BTreeMap<usize, Link>,
    outputs: Vec<RankOutput>,
    is_flushing: bool,
    started: Duration,
}

struct Link {
    lease: Lease,
    had_started: bool,
    is_severed: bool,
}

impl Launcher {
    pub fn start(plan: &Plan, stored: Option<Stored>, now: Duration) -> (Self, Vec<Action>) {
        let hosts = (0..plan.nodes).map(|node| format!("node-{node}")).collect();
        let config = Config {
            blocks: plan.blocks.clone(),
            nodes: (plan.nodes > 1).then_some(Nodes { hosts, lease: TERM }),
            is_logged: true,
            sends_await_disk: false,
            has_shared_dir: plan.shared_dir,
            has_resume_command: false,
            keeps_folder: false,
            allows_changed_files: false,
            stops_on_divergence: false,
            may_go_unprotected: false,
            max_restarts: u32::MAX,
            waits_after_bad_exit: false,
            kill_wait: None,
            checkpoint_every: plan.checkpoint_every,
            hang_timeout: None,
            stop_signal: Some(STOP_SIGNAL),
            stop_timeout: plan.stop_timeout,
            grace: Some(Duration::from_secs(3)),
            takes_snapshots: false,
            drill: Drill::default(),
        };
        let ((coordinator, actions), outputs) =
            (Coordinator::start(config, stored), Rank::all(plan.size).map(|_| RankOutput::default()));
        let (signals, links) = Default::default();
        (
            Self {
                coordinator,
                signals,
                exit: None,
                links,
                outputs: outputs.collect(),
                is_flushing: false,
                started: now,
            },
            actions,
        )
    }
}

impl World {
    /// Whether orders and reports get through.
    pub fn is_in_touch(&self, block: usize) -> bool {
        let is_linked = self.launcher.links.get(&block).is_some_and(|link| !link.is_severed);
        is_linked && self.site.cluster.reaches_coordinator(self.agents[block].id)
    }

    /// A step of the coordinator's process: a signal, a deadline, or news from this block.
    pub fn coordinate(&mut self, block: usize) {
        let gone = self.tend_leases();
        let is_late = self
            .launcher
            .coordinator
            .deadline()
            .is_some_and(|at| self.launcher.started.saturating_add(at) <= self.site.now);
        if let Some(signal) = self.launcher.signals.pop_front() {
            self.tell(Input::Signal(signal));
        } else if is_late {
            self.tell(Input::Timeout);
        } else if self.launcher.is_flushing && self.site.random.one_in(3) {
            self.launcher.is_flushing = false;
            Rank::all(self.site.plan.size).for_each(|rank| self.print(rank, RankOutput::finish));
            self.tell(Input::OutputFlushed(None));
        } else if let Some((block, link)) = gone.and_then(|block| self.launcher.links.remove_entry(&block)) {
            let why = if link.had_started { "an agent is gone" } else { "an agent cannot be started" };
            self.tell(Input::Gone {
                agent: self.agents[block].id,
                why: why.into(),
                had_started: link.had_started,
            });
        }
        if let Some(report) =
            self.is_in_touch(block).then(|| self.agents[block].reports.pop_front()).flatten()
        {
            self.pass_on(block, report);
        }
    }

    pub fn carry_out(&mut self, actions: Vec<Action>) {
        self.witness.watch(&actions, &mut self.site.marks);
        let answers: Vec<_> = actions.into_iter().filter_map(|action| self.perform(action)).collect();
        answers.into_iter().for_each(|answer| self.tell(answer));
    }

    /// An agent that can be reached ends with its link, as a rule. Any other has only its lease to go by.
    pub fn hang_up(&mut self) {
        for block in std::mem::take(&mut self.launcher.links).into_keys() {
            if self.site.plan.nodes == 1 || self.site.random.one_in(2) {
                self.end_agent(block);
            }
        }
    }

    fn tell(&mut self, input: Input) {
        self.witness.hear(&input);
        let actions = self.launcher.coordinator.handle(input, self.site.now - self.launcher.started);
        self.carry_out(actions);
    }

    /// Returns a block whose agent is surely gone.
    fn tend_leases(&mut self) -> Option<usize> {
        let (now, mut gone) = (self.site.now, None);
        for block in 0..self.agents.len() {
            let (is_in_touch, agent) = (self.is_in_touch(block), &mut self.agents[block]);
            let (link, has_hung_up) =
                (self.launcher.links.get_mut(&block), !agent.alive && agent.reports.is_empty());
            match link {
                Some(link) if is_in_touch && !has_hung_up => {
                    agent.lease.renew(now);
                    link.lease.renew(now);
                }
                _ if agent.alive && agent.lease.left(now).is_zero() => {
                    self.site.marks.hit(Mark::LeaseLapsed);
                    self.end_agent(block);
                }
                Some(link) if is_in_touch || link.lease.left(now).is_zero() => gone = Some(block),
                _ => {}
            }
        }
        gone
    }

    fn pass_on(&mut self, block: usize, report: Report) {
        let agent = self.agents[block].id;
        match report {
            Report::Rank(rank, RankReport::Output(report)) => {
                let marked = self.print(rank, |output, fresh| output.handle(report, fresh));
                let fault = self.launcher.outputs[rank.index()].take_divergence(rank);
                assert!(fault.is_none(), "{fault:?}");
                marked.into_iter().for_each(|marked| self.tell(Input::Marked(agent, rank, marked)));
            }
            report => {
                if let Report::Rank(rank, RankReport::Ended(life)) = report {
                    let words = self.print(rank, |output, fresh| output.handle_end(rank, life.end, fresh));
                    assert!(words.is_empty(), "{words:?}");
                }
                self.tell(Input::Report(agent, report));
            }
        }
    }

    fn print<T>(&mut self, rank: Rank, step: impl FnOnce(&mut RankOutput, &mut Fresh) -> T) -> T {
        let mut fresh = Fresh::default();
        let result = step(&mut self.launcher.outputs[rank.index()], &mut fresh);
        self.printed[rank.index()].append(&mut fresh[0]);
        result
    }

    fn perform(&mut self, action: Action) -> Option<Input> {
        self.judge(&action);
        let (launcher, folder) = (&mut self.launcher, &mut self.folder);
        match action {
            Action::BeginEpoch { number, .. } => {
                folder.epochs = number;
                assert!(
                    self.agents.drain(..).all(|agent| !agent.alive),
                    "an epoch begins beside an earlier one"
                );
                folder.lease = (self.site.plan.nodes > 1).then_some(TERM);
                self.site.network = Network::after(&self.site.network);
                self.site.cluster.forget_agents();
                self.site.whole_replicas.clear();
            }
            Action::StartAgent { node, assignment } => self.start_agent(node, assignment),
            Action::Send(block, order) => self.agents[block].orders.push_back(order),
            Action::Sever(block) => launcher.links.get_mut(&block)?.is_severed = true,
            Action::StoreFirstLengths(entries) => folder.first_lengths = entries,
            Action::StoreLine(line) => {
                (folder.next_line, folder.first_lengths) = (line.number + 1, line.first_lengths.clone());
                folder.lines.push(*line);
                return Some(Input::LineStored(None));
            }
            Action::KeepLines { kept, below } => {
                folder.lines.retain(|line| line.number >= below || kept.contains(&line.number));
                self.site.keep_lines(None, &kept, below);
            }
            Action::EndEpoch { all_gone } => {
                folder.lease.take_if(|_| all_gone);
                self.hang_up();
            }
            Action::FlushOutput => launcher.is_flushing = true,
            Action::RewindOutput { line, afresh } => {
                for (rank, output) in Rank::all(self.site.plan.size).zip(&mut launcher.outputs) {
                    output.go_back(line.as_ref().map(|line| line.marked(rank)).unwrap_or_default(), afresh);
                }
            }
            Action::Exit(exit) => launcher.exit = Some(exit),
            // The output is a pipe.
            Action::PutBackOutput { .. } | Action::Say(_) | Action::Note(_) => {}
            Action::Kill(_) | Action::FeedInput(..) | Action::UseResumeCommand => {
                panic!("{action:?} was not asked for")
            }
        }
        None
    }

    fn start_agent(&mut self, node: usize, assignment: Assignment) {
        let id = assignment.id;
        self.site.cluster.place(id, node);
        self.site.network.place(id);
        let agent = Agent::new(assignment, &self.site);
        let link =
            Link { lease: Lease::granted(TERM, self.site.now), had_started: agent.alive, is_severed: false };
        self.launcher.links.insert(id.block, link);
        match self.agents.get_mut(id.block) {
            Some(earlier) => {
                assert!(!std::mem::replace(earlier, agent).alive, "an agent is replaced while it runs")
            }
            None => self.agents.push(agent),
        }
    }
}
