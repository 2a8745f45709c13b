//! Timing the user's program: each sample is a whole job.

use std::io;
use std::sync::Arc;

use dalsegno_agent::Program;
use dalsegno_core::Rank;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::{Input, Job, JobRecord, JobSpec, OutputSink};
use dalsegno_launcher::settings::Settings;
use dalsegno_launcher::streams::Console;
use dalsegno_recovery::output::Stream;

use super::results::Sample;

pub struct WholeRuns<'a> {
    program: &'a Program,
    input: Input,
    modes: [Settings; 4],
    /// The latest job with logging and the pipeline on.
    last: Option<JobRecord>,
}

impl<'a> WholeRuns<'a> {
    pub fn new(program: &'a Program, input: &Input, modes: [Settings; 4]) -> Self {
        Self { program, input: input.clone(), modes, last: None }
    }

    pub fn sample(&mut self, mode: usize) -> Result<Sample> {
        // Each run needs the folder that the one before it had.
        let settings = Settings { keep: false, ..self.modes[mode].clone() };
        let (program, input) = (self.program.clone(), self.input.clone());
        let job = Job::new(JobSpec { settings, program, input, output: Arc::new(ErrorsOnly) })?;
        let record = job.run();
        if record.exit_code != 0 {
            return Err(Failure::with_code(
                record.exit_code,
                "the benchmark stops, as the program has failed",
            ));
        }
        let disk_bytes = record.ranks.iter().map(|rank| rank.totals.log.disk_bytes_written).sum();
        let sample =
            Sample { microseconds: record.elapsed.as_secs_f64() * 1e6, in_checkpoints: 0.0, disk_bytes };
        if mode == self.modes.len() - 1 {
            self.last = Some(record);
        }
        Ok(sample)
    }

    pub fn into_last(self) -> Option<JobRecord> {
        self.last
    }
}

struct ErrorsOnly;

impl OutputSink for ErrorsOnly {
    fn write(&self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if stream == Stream::Err { Console.write(rank, stream, bytes) } else { Ok(()) }
    }
}
