//! The loop around the coordinator: it waits for the next input, and carries the actions out.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, at, never, select_biased, tick};
use dalsegno_agent::JobDir;
use dalsegno_recovery::coordinator::{Action, Config, Coordinator, Event, Exit, Input, Stop, Stored};
use dalsegno_recovery::line::Manifest;
use dalsegno_recovery::protocol::{Disposal, Order};
use dalsegno_recovery::signal::ENDING;
use rustix::process::Signal;

use super::agent_link::AgentLink;
use super::disruption::{Blow, Disruption, Disruptor};
use super::epoch::Epoch;
use super::folder::Folders;
use super::leftover::Leftover;
use super::outputs::output_failure;
use super::protection::Outlook;
use super::record::JobRecord;
use super::recorder::Recorder;
use super::spec::Setup;
use crate::cluster;
use crate::console::{bytes, say, shell_line};
use crate::suspension::{self, Stopwatch};

/// No deadline comes nearer while the job's time stands still.
const SUSPENDED_NAP: Duration = Duration::from_millis(100);

/// After a signal that ends the job, its output may go unread for so long. The news of the ranks' ends waits behind it.
const UNREAD: Duration = Duration::from_secs(3);

pub(super) struct Driver {
    setup: Setup,
    /// `None` with logging off.
    folders: Option<Folders>,
    recorder: Recorder,
    epoch: Option<Epoch>,
    /// Hears when the ranks' unfinished lines have been passed on.
    flushed: Receiver<Input>,
    started: Stopwatch,
    /// The signal that is ending the job, with when to look at the output next.
    output_watch: Option<(i32, Receiver<Instant>)>,
    disruptor: Option<Disruptor>,
}

impl Driver {
    pub fn new(setup: Setup, folders: Option<Folders>) -> Self {
        folders.iter().for_each(|folders| setup.outputs.index_in(&folders.undo.path));
        let (recorder, started) =
            (Recorder::new(&setup.settings, &setup.program, setup.tells_protection), Stopwatch::start());
        let disruptor = setup.disruption.map(Disruptor::new);
        Self {
            setup,
            folders,
            recorder,
            epoch: None,
            flushed: never(),
            started,
            output_watch: None,
            disruptor,
        }
    }

    pub fn run(mut self, config: Config, stored: Option<Stored>) -> JobRecord {
        let (mut coordinator, actions) = Coordinator::start(config, stored);
        let mut actions = VecDeque::from(actions);
        loop {
            let input = match actions.pop_front() {
                Some(Action::Exit(exit)) => return self.exit(exit),
                Some(action) => self.carry_out(action),
                None => self.wait(coordinator.deadline()),
            };
            for input in self.disrupt(input).into_iter().flatten() {
                if matches!(input, Input::CannotStart(_)) {
                    actions.clear();
                }
                actions.extend(coordinator.handle(input, self.started.elapsed()));
            }
        }
    }

    /// Returns what the coordinator hears, once a drill has done its part.
    fn disrupt(&mut self, input: Option<Input>) -> [Option<Input>; 2] {
        let Some(disruptor) = &mut self.disruptor else { return [input, None] };
        let (input, blow) = (input.and_then(|input| disruptor.handle_input(input)), disruptor.poll());
        [input, blow.and_then(|blow| self.strike(blow))]
    }

    fn strike(&self, blow: Blow) -> Option<Input> {
        let cluster = &self.setup.settings.cluster;
        match blow {
            Blow::KillNode { node, rank, point } => {
                say(format_args!("node {node} ({}) is killed, with rank {rank} {point}", cluster.name(node)));
                self.link(node)?.sever();
                None
            }
            Blow::RemoveStorage { node, replicas } => {
                let (folders, ranks) = (self.folders.as_ref()?, Vec::from_iter(cluster.blocks.ranks(node)));
                let is_shared = self.setup.settings.shared_dir.is_some() && folders.shared.is_none();
                let why = folders.local.lose_block(node, &ranks, &replicas, !is_shared).err()?;
                Some(Input::StreamFailed(Stop::Failed(format!("the lost node's storage stays: {why}"))))
            }
            Blow::SignalStop => {
                say("the job gets its stop signal");
                self.setup.settings.stop_signal.map(|signal| Input::Signal(signal.as_raw()))
            }
        }
    }

    /// No flood of reports holds a signal or a deadline up.
    fn wait(&mut self, deadline: Option<Duration>) -> Option<Input> {
        let least = if suspension::is_under_way() { SUSPENDED_NAP } else { Duration::ZERO };
        let left = deadline.map(|deadline| deadline.saturating_sub(self.started.elapsed()).max(least));
        let (deadline, none) = (left.and_then(|left| Instant::now().checked_add(left)), never());
        select_biased! {
            recv(self.setup.signals) -> signal => match signal.ok()? {
                Signal::TSTP if self.setup.settings.stop_signal != Some(Signal::TSTP) => self.suspend(),
                signal => {
                    let settings = &self.setup.settings;
                    let has_other_limit = settings.grace.is_some() || settings.stop_signal == Some(signal);
                    if ENDING.contains(&signal.as_raw()) && !has_other_limit {
                        self.output_watch.get_or_insert_with(|| (signal.as_raw(), tick(UNREAD)));
                    }
                    Some(Input::Signal(signal.as_raw()))
                }
            },
            recv(self.output_watch.as_ref().map_or_else(never, |(_, ticks)| ticks.clone())) -> _ => {
                let (signal, _) = self.output_watch.take_if(|_| self.setup.outputs.longest_wait() >= UNREAD)?;
                Some(Input::StreamFailed(Stop::Interrupted(signal)))
            }
            recv(deadline.map_or_else(never, at)) -> _ => Some(Input::Timeout),
            recv(self.flushed) -> input => {
                self.flushed = never();
                Some(input.unwrap_or(Input::OutputFlushed(None)))
            }
            recv(self.epoch.as_ref().map_or(&none, |epoch| &epoch.inputs)) -> input => input.ok(),
        }
    }

    /// Returns once this process has been continued. The coordinator hears nothing of it.
    fn suspend(&self) -> Option<Input> {
        suspension::begin();
        self.epoch.iter().for_each(Epoch::suspend);
        crate::signals::stop_until_continued();
        suspension::end();
        self.epoch.iter().for_each(Epoch::resume);
        None
    }

    /// Returns the answer, if there is one at once.
    fn carry_out(&mut self, action: Action) -> Option<Input> {
        if let (Action::Send(_, Order::PutBack), Some(folders)) = (&action, &mut self.folders)
            && let Err(why) = folders.take_over()
        {
            return Some(Input::StreamFailed(Stop::Failed(why.to_string())));
        }
        let (setup, folders) = (&mut self.setup, self.folders.as_ref());
        match action {
            Action::BeginEpoch { number, line } => match Epoch::begin(setup, folders, number, line) {
                Ok(epoch) => {
                    self.epoch = Some(epoch);
                    self.disruptor.iter_mut().for_each(Disruptor::handle_new_epoch);
                    let paths = folders.iter().flat_map(|folders| folders.paths(JobDir::status)).collect();
                    self.recorder.begin_epoch(paths, self.started.elapsed());
                }
                Err(failure) => return Some(Input::CannotStart(failure.to_string())),
            },
            Action::StartAgent { node, assignment } => {
                self.recorder.note_place(assignment.id.block, node);
                self.epoch.as_mut()?.start_agent(setup, folders, node, assignment);
            }
            Action::Send(block, order) => {
                let order = match &mut self.disruptor {
                    Some(disruptor) => disruptor.handle_order(block, order)?,
                    None => order,
                };
                self.link(block)?.send(order)
            }
            Action::Sever(block) => self.link(block)?.sever(),
            Action::Kill(block) => self.link(block)?.kill(),
            Action::FeedInput(block, position) => self.epoch.as_ref()?.feed(setup, block, position),
            Action::StoreFirstLengths(entries) => {
                let why = folders?.store_first_lengths(&entries).err()?;
                return Some(Input::StreamFailed(Stop::Failed(why.to_string())));
            }
            Action::StoreLine(line) => return Some(Input::LineStored(self.store_line(*line))),
            Action::KeepLines { kept, below } => folders?.keep_lines(&kept, below),
            Action::EndEpoch { all_gone } => {
                self.epoch = None;
                folders.filter(|_| all_gone)?.forget_lease();
            }
            Action::FlushOutput => {
                let (outputs, (done, flushed)) = (Arc::clone(&setup.outputs), crossbeam_channel::bounded(1));
                // The sink may block for good, and a signal must still end the job.
                std::thread::spawn(move || {
                    let _ = done.send(Input::OutputFlushed(outputs.finish().err().map(output_failure)));
                });
                self.flushed = flushed;
            }
            Action::UseResumeCommand => {
                setup.program = setup.settings.resume_command.clone()?;
                self.recorder.note_program(&setup.program);
            }
            Action::RewindOutput { line, afresh } => setup.outputs.go_back(line.as_deref(), afresh),
            Action::PutBackOutput { line, keeps_all } => setup.outputs.put_back(line.as_deref(), keeps_all),
            Action::Say(words) => say(words),
            Action::Note(Event::Protection(protection)) => {
                let outlook = Outlook::new(&setup.settings, &protection, self.recorder.hosts());
                self.recorder.note_outlook(outlook, self.started.elapsed());
            }
            Action::Note(Event::UsesVerbs(port)) => {
                setup.settings.route.port.get_or_init(|| port);
                self.recorder.note_route(&setup.settings.route);
            }
            Action::Note(event) => self.recorder.note(event, self.started.elapsed()),
            Action::Exit(_) => {}
        }
        None
    }

    fn link(&self, block: usize) -> Option<&AgentLink> {
        self.epoch.as_ref()?.link(block)
    }

    /// Returns why it has failed.
    fn store_line(&mut self, line: Manifest) -> Option<String> {
        // What was printed before the line is not printed again after it.
        self.setup.outputs.sync();
        let (setup, clocks) = (&self.setup, &self.epoch.as_ref()?.early_clocks);
        let stored = self.folders.as_mut()?.seal(line, &setup.input, clocks, &setup.settings.release);
        stored.err().map(|why| why.to_string())
    }

    fn exit(mut self, Exit { stop, disposal, has_lines }: Exit) -> JobRecord {
        let (code, is_kept) = (stop.exit_code(), disposal != Disposal::Remove);
        self.recorder.note_exit(&stop);
        let Some(mut folders) = self.folders else { return self.recorder.record };
        if is_kept {
            let (status, history) = self.recorder.summary(self.setup.outputs.last_lines());
            folders.store_ending(&status, history, &self.setup.input).unwrap_or_else(say);
        }
        let resumable = folders.shared.as_ref().unwrap_or(&folders.local).path.clone();
        let (local, typed) = (folders.local.clone(), |path: &Path| shell_line(&[path.into()]));
        let (kept, cluster) = (folders.close(is_kept, code == 0), &self.setup.settings.cluster);
        let lost = self.disruptor.as_ref().and_then(Disruptor::lost_node);
        if let Some((node, remote)) = lost.zip(cluster.remote.as_ref())
            && !is_kept
            && !cluster.is_on_this_machine()
        {
            // Its host is well, and the drill's next run may need the folder there.
            cluster::clean_on(cluster.name(node), remote, &local.path);
        }
        let drill_resumes = stop == Stop::KilledByDrill
            || matches!((&stop, self.setup.disruption), (Stop::Requested(_), Some(Disruption::Stop { .. })));
        if let Some(path) = kept.filter(|_| !drill_resumes) {
            let from = match has_lines {
                true => "goes on from its last recovery line",
                false if self.setup.settings.resume_command.is_some() => "goes on with its --resume-command",
                false => "takes back what it has written and starts again, as it has no recovery line",
            };
            let is_resumable = code != 0 && (has_lines || disposal == Disposal::Leave);
            let resuming =
                is_resumable.then(|| format!("`dalsegno resume {}` {from}, and ", typed(&resumable)));
            let (size, resuming) = (bytes(Leftover::of(local).size()), resuming.unwrap_or_default());
            say(format_args!(
                "the job's logs are in {} ({size}), with any snapshots or checkpoints; {resuming}`dalsegno clean {}` removes them",
                path.display(),
                typed(&path)
            ));
            if let Some(rank) = self.recorder.fatal_rank().filter(|_| disposal == Disposal::Keep) {
                say(format_args!(
                    "`dalsegno replay {} --rank {rank} -- gdb` runs that rank alone in a debugger",
                    typed(&path)
                ));
            }
        }
        self.recorder.record
    }
}
