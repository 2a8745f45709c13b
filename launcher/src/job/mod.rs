//! One job, from its folder to its last process, over all the times that it goes back as a whole.

mod agent_link;
mod appended;
mod chronicle;
mod description;
mod epoch;
mod first_lengths;
mod folder;
mod history;
mod input;
mod outputs;
mod protection;
mod record;
mod signals;
mod status;
mod stored;

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use chronicle::Chronicle;
use crossbeam_channel::Receiver;
use dalsegno_agent::{Disposal, Program};
use dalsegno_core::Rank;
use dalsegno_recovery::rollback::{Cause, Rollbacks, Target};
use dalsegno_recovery::{KillPoint, Lease, Placement};
pub use description::Description;
pub use epoch::{CutShort, TIMED_OUT, Trial};
use epoch::{Ending, Epoch};
use first_lengths::FirstLengths;
pub use folder::{Folders, read_input, read_manifest};
pub use history::{History, MOST_LOG_SERIES};
pub use input::Input;
pub use outputs::OutputSink;
use outputs::Outputs;
pub use record::{Fate, JobRecord};
use rustix::process::{Resource, Signal, getrlimit, setrlimit};
pub use signals::ending_signal;
pub use status::{JobState, RankState, RankStatus, Status, Waiting};

use crate::cluster::{Launcher, Reception};
use crate::console::{LAST_OUTPUT, say};
use crate::failure::{Failure, OWN_FAILURE, Result, signalled};
use crate::settings::Settings;

/// Variables that describe a machine or a login, and so are not taken to other nodes.
const OF_THIS_MACHINE: [&str; 7] = ["HOSTNAME", "SSH_", "DISPLAY", "XDG_", "DBUS_", "SLURM", "KRB5CCNAME"];

pub struct JobSpec {
    pub settings: Settings,
    pub program: Program,
    pub input: Input,
    pub output: Arc<dyn OutputSink>,
    /// For each rank, where its successive incarnations are killed. Empty outside a drill.
    pub kills: Vec<VecDeque<KillPoint>>,
}

pub struct Job {
    settings: Settings,
    program: Program,
    working_dir: PathBuf,
    input: Input,
    outputs: Arc<Outputs>,
    kills: Vec<VecDeque<KillPoint>>,
    trial: Trial,
    /// `None` with logging off.
    folders: Option<Folders>,
    reception: Option<Reception>,
    placement: Placement,
    signals: Receiver<Signal>,
    rollbacks: Rollbacks,
    /// Why the job last went back.
    went_back_for: Option<Cause>,
    first_lengths: FirstLengths,
    appended: appended::Appended,
    /// Whether `--stop-signal` has come.
    told_to_stop: bool,
    disk_meter: Arc<AtomicU64>,
    warned: HashSet<String>,
    /// Whether the user has yet to be told what the job survives.
    protection_untold: bool,
    resumed: bool,
    started: Instant,
    record: JobRecord,
    chronicle: Chronicle,
}

/// The status of a job whose output cannot be written, and what to say. A closed pipe needs no words.
fn output_failure(cause: &io::Error) -> (u8, Option<String>) {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => (signalled(Signal::PIPE.as_raw()), None),
        _ => (OWN_FAILURE, Some(format!("cannot write the job's output: {cause}"))),
    }
}

impl Job {
    /// Prepares a new job. No rank runs until [`Job::run`].
    pub fn new(spec: JobSpec) -> Result<Self> {
        let working_dir = std::env::current_dir()
            .map_err(|cause| Failure::usage(format!("the working folder is gone: {cause}")))?;
        let mut job = Self::without_folders(spec, working_dir)?;
        let settings = &job.settings;
        if settings.log.is_some() {
            let (local, shared) =
                Folders::create(settings.job_dir.as_deref(), settings.shared_dir.as_deref())?;
            let description = Description {
                path: job.program.path.clone().into(),
                argv: job.program.argv.clone(),
                parts: job.program.parts.clone(),
                working_dir: job.working_dir.clone().into(),
                options: settings.given.clone(),
                job_dir: local.path.clone().into(),
                shared_dir: shared.as_ref().map(|shared| shared.path.clone().into()),
                fingerprints: Vec::new(),
                finished: false,
            };
            job.folders
                .insert(Folders::open(local, shared, description)?)
                .describe(&job.program, &mut job.input);
        }
        Ok(job)
    }

    /// Prepares a stopped job to go on from the newest line in its folders.
    pub fn resume(spec: JobSpec, mut folders: Folders, working_dir: PathBuf) -> Result<Self> {
        let mut job = Self::without_folders(spec, working_dir)?;
        let is_same_program = job.settings.resume_command.is_none();
        folders.restore_input(&job.input, is_same_program)?;
        folders.describe(&job.program, &mut job.input);
        job.first_lengths = FirstLengths::new(job.settings.ranks, folders.first_lengths(is_same_program)?);
        job.settings.shared_dir = folders.shared.as_ref().map(|shared| shared.path.clone());
        (job.folders, job.resumed) = (Some(folders), true);
        say(format_args!("resuming from {}", job.go_back(true)?));
        Ok(job)
    }

    fn without_folders(spec: JobSpec, working_dir: PathBuf) -> Result<Self> {
        let JobSpec { settings, program, input, output, mut kills } = spec;
        allow_many_descriptors();
        dalsegno_os::family::adopt_orphans();
        kills.resize(settings.ranks, VecDeque::new());
        Ok(Self {
            outputs: Outputs::new(settings.ranks, output),
            trial: Trial::default(),
            folders: None,
            reception: settings.cluster.remote.as_ref().map(Reception::open).transpose()?,
            placement: Placement::new(settings.cluster.blocks.count(), settings.cluster.nodes()),
            signals: signals::subscribe(settings.stop_signal)?,
            rollbacks: Rollbacks::new(settings.max_restarts),
            went_back_for: None,
            first_lengths: FirstLengths::new(settings.ranks, Vec::new()),
            appended: Default::default(),
            told_to_stop: false,
            disk_meter: Arc::default(),
            warned: HashSet::new(),
            protection_untold: false,
            resumed: false,
            started: Instant::now(),
            record: JobRecord::new(&settings),
            chronicle: Chronicle::new(settings.ranks),
            settings,
            program,
            working_dir,
            input,
            kills,
        })
    }

    /// Has the job say what it survives, once that is known.
    pub fn telling_protection(self) -> Self {
        Self { protection_untold: !self.settings.quiet, ..self }
    }

    pub fn on_trial(self, trial: Trial) -> Self {
        Self { trial, ..self }
    }

    /// Sets a variable for the ranks of this run. It is not stored for `resume`.
    pub fn with_variable(mut self, name: &str, value: &std::ffi::OsStr) -> Self {
        self.program.environment.push((name.into(), value.into()));
        self
    }

    /// What `resume` is to be given. `None` with logging off.
    pub fn folder(&self) -> Option<PathBuf> {
        self.folders.as_ref().map(|folders| folders.local.path.clone())
    }

    /// Counts the payload bytes written to disk, as of the ranks' last output.
    pub fn disk_meter(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.disk_meter)
    }

    /// Runs the job to its end, and says why if that is not success.
    pub fn run(mut self) -> JobRecord {
        self.started = Instant::now();
        let (code, disposal) = loop {
            match self.run_epoch() {
                Ok(Some(ended)) => break ended,
                Ok(None) => {}
                Err(failure) => {
                    self.finish_output(failure.exit_code());
                    say(&failure);
                    self.chronicle.history.ending = Some(failure.to_string());
                    break (failure.exit_code(), Disposal::Leave);
                }
            }
        };
        self.record.exit_code = code;
        if code == 0 {
            self.tell_protection();
        }
        if disposal != Disposal::Remove {
            self.leave_chronicle();
        }
        if let Some(folders) = self.folders.take() {
            let resumable = (code != 0 && !folders.lines.is_empty())
                .then(|| folders.shared.as_ref().unwrap_or(&folders.local).path.clone());
            let kept = folders.close(disposal != Disposal::Remove, code == 0);
            if let Some(path) = kept.filter(|_| self.record.cut_short != Some(CutShort::Killed)) {
                let hint = resumable.map(|path| {
                    format!("; `dalsegno resume {}` goes on from its last recovery line", path.display())
                });
                say(format_args!("the job's logs are in {}{}", path.display(), hint.unwrap_or_default()));
                if let Some(death) = self.chronicle.fatal.as_ref().filter(|_| disposal == Disposal::Keep) {
                    say(format_args!(
                        "`dalsegno replay {} --rank {} -- gdb` runs that rank alone in a debugger",
                        path.display(),
                        death.rank
                    ));
                }
            }
        }
        self.record
    }

    /// Starts every agent, and ends them all. Returns the job's status, unless it is to start again.
    fn run_epoch(&mut self) -> Result<Option<(u8, Disposal)>> {
        if let Some(code) = self.outwait_earlier_agents()? {
            return Ok(Some((code, Disposal::Leave)));
        }
        let mut epoch = Epoch::start(self)?;
        let ending = epoch.run();
        let progress = epoch.progress();
        epoch.job.chronicle.history.ending = ending.reason().cloned();
        let verdict = epoch.job.judge(ending, progress);
        epoch.job.record.elapsed = epoch.job.started.elapsed();
        let disposal = verdict.map_or(Disposal::Leave, |code| epoch.job.disposal(code));
        let closed = epoch.finish(disposal);
        if closed.interrupted.is_none() {
            self.folders.iter().for_each(Folders::forget_lease);
        }
        let stopped = || {
            self.told_to_stop.then(|| say("the job is stopped, and goes back when it is resumed"))?;
            Some(epoch::STOPPED)
        };
        match verdict.or(closed.interrupted).or_else(stopped) {
            Some(code) => {
                let code = self.finish_output(code);
                let trouble = closed
                    .trouble
                    .filter(|_| code != OWN_FAILURE)
                    .inspect(|why| say(format_args!("the job's logs are not whole: {why}")));
                Ok(Some((if code == 0 && trouble.is_some() { OWN_FAILURE } else { code }, disposal)))
            }
            None => {
                self.chronicle.note_rollback(self.seconds());
                // Until a resumed job has run, only the lines know what it has printed.
                say(format_args!(
                    "the whole job goes back to {}",
                    self.go_back(self.resumed && !self.record.joined)?
                ));
                self.appended.warning().into_iter().for_each(say);
                Ok(None)
            }
        }
    }

    /// Passes on the ranks' unfinished lines, and returns the job's status. The sink may block for good,
    /// and a signal must still end the job.
    fn finish_output(&self, code: u8) -> u8 {
        // What a resumed job holds of its line, before it has run, is for the next attempt to print.
        let has_line = self.folders.as_ref().is_some_and(|folders| !folders.lines.is_empty());
        if code != 0 && self.resumed && !self.record.joined && has_line {
            return code;
        }
        let interrupt = ending_signal().filter(|&signal| Some(signal) != self.settings.stop_signal);
        let interrupted = interrupt.map(|signal| signalled(signal.as_raw()));
        let limit =
            interrupted.map_or_else(crossbeam_channel::never, |_| crossbeam_channel::after(LAST_OUTPUT));
        let (outputs, (done, finished)) = (Arc::clone(&self.outputs), crossbeam_channel::bounded(1));
        std::thread::spawn(move || done.send(outputs.finish()));
        let status = loop {
            crossbeam_channel::select! {
                recv(finished) -> written => break match written {
                    Ok(Err(cause)) if code == 0 => {
                        let (status, why) = output_failure(&cause);
                        why.inspect(|why| say(why));
                        status
                    }
                    _ => code,
                },
                recv(limit) -> _ => break interrupted.unwrap_or(code),
                recv(self.signals) -> signal => {
                    if let Some(signal) = signal.ok().filter(|signal| signals::ENDING.contains(signal)) {
                        break signalled(signal.as_raw());
                    }
                }
            }
        };
        if code == 0 { status } else { code }
    }

    /// Agents on other nodes may have missed their coordinator's end, and still run ranks. Returns the
    /// job's status if a signal ends it meanwhile.
    fn outwait_earlier_agents(&self) -> Result<Option<u8>> {
        let Some(folders) = &self.folders else { return Ok(None) };
        if let Some(wait) = folders.lease()?.map(|term| Lease::surely_over(term, Duration::ZERO)) {
            say(format_args!("waiting {wait:?} for the leases of the job's earlier nodes to end"));
            let end = Instant::now() + wait;
            while let Ok(signal) = self.signals.recv_deadline(end) {
                if Some(signal) == self.settings.stop_signal {
                    return Ok(Some(epoch::STOPPED));
                } else if signals::ENDING.contains(&signal) {
                    return Ok(Some(signalled(signal.as_raw())));
                }
            }
        }
        self.settings.cluster.remote.iter().try_for_each(|remote| folders.store_lease(remote.lease))?;
        Ok(None)
    }

    /// Says why the job ends or goes back. Returns its status if it ends.
    fn judge(&mut self, ending: Ending, progress: u64) -> Option<u8> {
        let mut no_lines = Vec::new();
        let lines = self.folders.as_mut().map_or(&mut no_lines, |folders| &mut folders.lines);
        let (cause, why, code) = match ending {
            Ending::Exit(code, why) => return (why.inspect(|why| say(why)), Some(code)).1,
            Ending::NotStarted(why) => return (say(why), None).1,
            Ending::LineUnusable(why) => {
                say(why);
                lines.pop();
                // A lost node takes its share of the lines along, and the next may be of the old history.
                if let Some(Cause::Divergence | Cause::UnrepeatableLine) = self.went_back_for {
                    Cause::Divergence.choose(lines);
                    self.folders.as_ref().map(Folders::prune);
                    return None;
                }
                return lines
                    .is_empty()
                    .then(|| say("the job has no recovery line left that is whole"))
                    .map(|()| OWN_FAILURE);
            }
            Ending::GoBack(cause, why, code) => (cause, why, code),
        };
        say(why);
        if cause == Cause::Damage && lines.is_empty() {
            return Some(code);
        }
        if !self.rollbacks.allow(progress) {
            say(format_args!(
                "the job has gone back too often without getting further (--max-restarts is {})",
                self.settings.max_restarts
            ));
            return Some(code);
        }
        self.went_back_for = Some(cause);
        let stops = cause.choose(lines) == Target::Stop;
        self.record.whole_job_rollbacks += u64::from(!stops);
        // The lines of the history that is given up must go before any of the new one is sealed.
        self.folders.as_ref().map(Folders::prune);
        stops.then_some(code)
    }

    /// A failed job's folder is evidence and may be resumed, unless its program never joined.
    fn disposal(&self, code: u8) -> Disposal {
        let by_signal = |signal: Signal| code == signalled(signal.as_raw());
        match code {
            _ if self.settings.keep => Disposal::Keep,
            0 => Disposal::Remove,
            _ if self.resumed => Disposal::Leave,
            // The signal can overtake the report that a rank has joined.
            epoch::STOPPED if self.told_to_stop => Disposal::Leave,
            _ if !self.record.joined || by_signal(Signal::PIPE) => Disposal::Remove,
            epoch::STOPPED => Disposal::Leave,
            _ if signals::ENDING.into_iter().any(by_signal) => Disposal::Leave,
            _ => Disposal::Keep,
        }
    }

    /// Readies the next start, and names where that is from.
    fn go_back(&mut self, mut afresh: bool) -> Result<String> {
        let line = self.folders.as_ref().and_then(|folders| folders.lines.last());
        let mut name = line.map_or("the beginning".into(), |line| format!("recovery line {}", line.number));
        if let Some(command) = self
            .settings
            .resume_command
            .as_ref()
            .filter(|_| line.is_none() && (self.resumed || self.record.joined))
        {
            // If the sink has failed, the next program's output finds that out.
            self.finish_output(OWN_FAILURE);
            if let Some(signal) = ending_signal() {
                return Err(Failure::interrupted(signal.as_raw()));
            }
            self.program = command.clone();
            (name, afresh) = ("what --resume-command starts".into(), true);
        }
        self.outputs.go_back(line, afresh);
        Ok(name)
    }

    /// ssh, unlike srun, does not take the environment along.
    fn program_for_nodes(&self) -> Program {
        let by_ssh =
            self.settings.cluster.remote.as_ref().is_some_and(|remote| remote.launcher != Launcher::Slurm);
        let travels = |(name, _): &(OsString, OsString)| {
            by_ssh
                && !OF_THIS_MACHINE.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        let environment =
            std::env::vars_os().filter(travels).chain(self.program.environment.iter().cloned()).collect();
        Program { environment, ..self.program.clone() }
    }

    fn warn(&mut self, words: String) {
        if self.warned.insert(words.clone()) {
            say(words);
        }
    }

    fn tell_protection(&mut self) {
        if self.record.joined && std::mem::take(&mut self.protection_untold) {
            say(protection::describe(&self.settings, self.first_lengths.all_use_checkpoints()));
        }
    }

    fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        Rank::all(self.settings.ranks)
    }
}

/// The usual soft limit of 1,024 would stop at about sixty ranks.
pub fn allow_many_descriptors() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.max(limit.maximum.map(|most| most.min(1 << 17))).or(limit.maximum);
    // If this is refused, a job that needs more says so when it runs out.
    let _ = setrlimit(Resource::Nofile, limit);
}
