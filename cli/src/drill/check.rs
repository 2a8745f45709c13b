//! The user's `--check`.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use dalsegno_launcher::failure::{Failure, Result, signalled};
use dalsegno_launcher::job::TIMED_OUT;
use dalsegno_launcher::signals::ending_signal;
use dalsegno_os::Lifeline;
use rustix::process::Pid;

pub struct Check {
    pub command: OsString,
    pub timeout: Option<Duration>,
}

impl Check {
    /// What it prints goes to standard error, since standard output is the program's.
    pub fn run(&self, expected: &Path, found: &Path) -> Result<ExitStatus> {
        let unstarted = |cause: io::Error| Failure::own(format!("cannot run the check: {cause}"));
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(&self.command).env("EXPECTED", expected).env("FOUND", found);
        dalsegno_os::process::tie_to_this_thread(command.stdin(Stdio::null()).stdout(io::stderr()));
        let (mut child, began) = (command.spawn().map_err(unstarted)?, Instant::now());
        let _kills_its_group = Lifeline::of_group(Pid::from_child(&child)).map_err(unstarted)?;
        loop {
            match child.try_wait().map_err(unstarted)? {
                Some(status) if matches!(status.code(), Some(126 | 127)) => {
                    let command = self.command.display();
                    return Err(Failure::own(format!("cannot run the check '{command}' ({status})")));
                }
                Some(status) => return Ok(status),
                None => {}
            }
            if let Some(signal) = ending_signal() {
                return Err(Failure::with_code(signalled(signal.as_raw()), "the check was interrupted"));
            }
            if self.timeout.is_some_and(|limit| began.elapsed() > limit) {
                return Err(Failure::with_code(TIMED_OUT, "the check did not end within --timeout"));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
