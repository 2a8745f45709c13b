//! Looking into a job that is running, and harming it.

use std::path::Path;

use dalsegno_agent::JobDir;
use dalsegno_os::family;
use dalsegno_recovery::line::Manifest;
use rustix::process::{Pid, Signal, kill_process};

use crate::{Finished, Sandbox, Started, await_that};

/// The `ledger` scenario's ranks and steps.
pub const LEDGER_RANKS: usize = 3;
pub const LEDGER_STEPS: u64 = 10;

/// A file in the process's folder under /proc. Empty if the process is gone.
pub fn about(pid: Pid, name: &str) -> String {
    let path = format!("/proc/{}/{name}", pid.as_raw_nonzero());
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()
}

/// What the process's descriptors refer to.
pub fn descriptors(pid: Pid) -> Vec<String> {
    let entries = std::fs::read_dir(format!("/proc/{}/fd", pid.as_raw_nonzero())).unwrap().flatten();
    entries.filter_map(|entry| Some(std::fs::read_link(entry.path()).ok()?.display().to_string())).collect()
}

pub fn is_alive(pid: Pid) -> bool {
    about(pid, "stat").rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}

pub fn flip_a_bit(path: &Path) {
    use std::os::unix::fs::FileExt;
    let file = std::fs::OpenOptions::new().read(true).write(true).open(path).unwrap();
    let (mut byte, middle) = ([0], file.metadata().unwrap().len() / 2);
    file.read_exact_at(&mut byte, middle).unwrap();
    file.write_all_at(&[byte[0] ^ 4], middle).unwrap();
}

/// Cuts off the file's second half.
pub fn tear(path: &Path) {
    let file = std::fs::OpenOptions::new().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
}

impl Sandbox {
    /// Starts the `ledger` scenario with its folder in `job`, and waits until every rank has paused.
    pub fn paused_ledger(self, options: &str, arguments: &str) -> Started {
        let run =
            self.start(&format!("run -n {LEDGER_RANKS} --job-dir job {options} SCENARIO ledger {arguments}"));
        (0..LEDGER_RANKS).for_each(|rank| run.await_flag(&format!("paused-{rank}")));
        run
    }

    /// The processes of that name which work in this folder.
    pub fn processes_named(&self, name: &str) -> Vec<Pid> {
        let here = self.path("").canonicalize().unwrap();
        let is_here =
            |entry: &std::fs::DirEntry| entry.path().join("cwd").read_link().is_ok_and(|dir| dir == here);
        let found = std::fs::read_dir("/proc").unwrap().flatten().filter(is_here);
        let found = found.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        found.filter(|&pid| about(pid, "comm").trim() == name).collect()
    }

    pub fn raise(&self, flag: &str) {
        std::fs::write(self.path(flag), "").unwrap();
    }

    /// The newest line in the folder `job`.
    pub fn newest_line(&self) -> Option<Manifest> {
        let dir = JobDir::find(&self.path("job"))?;
        let mut sealed = dir.line_numbers().into_iter().rev().filter(|&line| dir.manifest(line).exists());
        sealed.find_map(|line| dalsegno_launcher::job::read_manifest(&dir, line).ok())
    }
}

impl Started {
    pub fn await_line(&self, job_folder: &str) {
        crate::await_that("a line is sealed", || {
            let lines = std::fs::read_dir(self.sandbox.path(job_folder).join("lines"));
            lines.into_iter().flatten().flatten().any(|line| line.path().join("manifest").exists())
        });
    }

    pub fn launcher(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn agent(&self) -> Pid {
        self.find_agent().expect("an agent")
    }

    pub fn find_agent(&self) -> Option<Pid> {
        let names = std::fs::read_dir("/proc").unwrap().flatten();
        let mut all = names.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        let is_agent = |pid| about(pid, "cmdline").split('\0').nth(1) == Some("agent");
        all.find(|&pid| family::parent(pid) == Some(self.launcher()) && is_agent(pid))
    }

    pub fn kill_agent(&self) {
        let agent = self.agent();
        kill_process(agent, Signal::KILL).unwrap();
        await_that("the agent is gone", || !is_alive(agent));
    }

    /// Returns once the agent has gone too.
    pub fn kill_launcher(self) -> Sandbox {
        let agent = self.find_agent();
        self.signal(Signal::KILL);
        let killed = self.finish();
        assert_eq!(killed.code, None, "the job ended before its kill");
        await_that("the agent is gone", || !agent.is_some_and(is_alive));
        killed.sandbox
    }

    pub fn signal_rank(&self, rank: usize, signal: Signal) {
        kill_process(*self.sandbox.processes(rank).last().unwrap(), signal).unwrap();
    }

    /// Waits until standard error has these words.
    pub fn await_words(&self, words: &str) {
        await_that(words, || self.sandbox.read("stderr").contains(words));
    }

    /// Lets a paused scenario run to its end.
    pub fn go_on(self) -> Finished {
        self.sandbox.raise("go");
        self.finish()
    }
}

impl Finished {
    pub fn rollbacks(&self) -> u64 {
        self.json("report.json")["whole_job_rollbacks"].as_u64().unwrap()
    }

    /// Asserts that each step of the `ledger` scenario stands once in its rank's file.
    #[track_caller]
    pub fn with_whole_files(self) -> Self {
        for rank in 0..LEDGER_RANKS {
            assert_eq!(self.sandbox.read(&format!("ledger-{rank}")).lines().collect::<Vec<_>>(), steps(rank));
        }
        self
    }

    /// And once in the output.
    #[track_caller]
    pub fn with_whole_ledger(self) -> Self {
        assert_eq!(self.sorted_lines(), (0..LEDGER_RANKS).flat_map(steps).collect::<Vec<_>>());
        self.with_whole_files()
    }
}

fn steps(rank: usize) -> Vec<String> {
    (0..LEDGER_STEPS).map(|step| format!("rank {rank} step {step}")).collect()
}
