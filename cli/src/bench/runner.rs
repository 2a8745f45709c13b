//! Timing the ping-pong. All four modes' jobs stay alive, and each sleeps while another has its turn.

use std::io::{self, PipeWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use dalsegno_core::Rank;
use dalsegno_launcher::failure::{Failure, OWN_FAILURE, Result};
use dalsegno_launcher::job::{Input, Job, JobRecord, JobSpec, OutputSink};
use dalsegno_launcher::settings::Settings;
use dalsegno_launcher::streams::Console;
use dalsegno_recovery::output::Stream;

use super::results::Sample;
use crate::builtin;
use crate::builtin::ping_pong::{TIMING_PREFIX, rounds_per_checkpoint};

/// Long enough for the last job's ranks to stop spinning, and its agent to finish trimming.
const SETTLE: Duration = Duration::from_millis(5);
/// A sample is made of whole checkpoint intervals, unless one of those takes longer than this. Then
/// the checkpoint's own cost no longer shows.
const LONGEST_SAMPLE: f64 = 0.2;
const SHORTEST_SAMPLE: f64 = 0.04;
/// The log's memory and file are used over and over, from the fourth checkpoint interval on.
const WARM_UP_INTERVALS: u64 = 5;
const LONGEST_WARM_UP: f64 = 1.0;

pub struct PingPong {
    modes: Vec<Mode>,
}

struct Mode {
    /// Closing it ends the job.
    orders: Option<PipeWriter>,
    timings: Receiver<[f64; 2]>,
    disk_meter: Arc<AtomicU64>,
    job: Option<JoinHandle<JobRecord>>,
}

impl PingPong {
    pub fn start(modes: [Settings; 4]) -> Result<Self> {
        Ok(Self { modes: modes.into_iter().map(Mode::start).collect::<Result<_>>()? })
    }

    /// Warms each mode up at this size, and returns how many round trips make a sample of it.
    pub fn calibrate(&mut self, bytes: usize) -> Result<Vec<u64>> {
        let interval = rounds_per_checkpoint(bytes);
        let calibrate = |mode: &mut Mode| {
            let trial = (interval / 32).clamp(1, 100);
            mode.time(bytes, trial)?;
            let cold_round = mode.time(bytes, trial)?[0] / trial as f64;
            mode.time(
                bytes,
                (WARM_UP_INTERVALS * interval).min((LONGEST_WARM_UP / cold_round).ceil() as u64),
            )?;
            let round = mode.time(bytes, trial)?[0] / trial as f64;
            Ok(match round * interval as f64 {
                whole if whole > LONGEST_SAMPLE => (SHORTEST_SAMPLE / round).ceil() as u64,
                whole => interval * (SHORTEST_SAMPLE / whole).ceil() as u64,
            })
        };
        self.modes.iter_mut().map(calibrate).collect()
    }

    /// The time is for one way.
    pub fn sample(&mut self, mode: usize, bytes: usize, rounds: u64) -> Result<Sample> {
        let mode = &mut self.modes[mode];
        let before = mode.disk_meter.load(Ordering::Relaxed);
        let [microseconds, in_checkpoints] =
            mode.time(bytes, rounds)?.map(|seconds| seconds * 1e6 / (2 * rounds) as f64);
        Ok(Sample {
            microseconds,
            in_checkpoints,
            disk_bytes: mode.disk_meter.load(Ordering::Relaxed) - before,
        })
    }

    /// Returns the last mode's job.
    pub fn finish(mut self) -> Result<Option<JobRecord>> {
        self.modes.iter_mut().try_fold(None, |_, mode| match mode.end() {
            Some(record) if record.exit_code == 0 => Ok(Some(record)),
            record => Err(failed(record)),
        })
    }
}

impl Mode {
    fn start(settings: Settings) -> Result<Self> {
        let (reader, orders) =
            io::pipe().map_err(|cause| Failure::own(format!("cannot make a pipe: {cause}")))?;
        let (sender, timings) = crossbeam_channel::unbounded();
        let (program, input) = (builtin::program(builtin::PING_PONG)?, Input::new(Some(reader.into())));
        let job = Job::new(JobSpec { settings, program, input, output: Arc::new(Timings(sender)) })?;
        let disk_meter = job.disk_meter();
        Ok(Self { orders: Some(orders), timings, disk_meter, job: Some(std::thread::spawn(|| job.run())) })
    }

    /// Seconds in all, and in checkpoints.
    fn time(&mut self, bytes: usize, rounds: u64) -> Result<[f64; 2]> {
        let order = format!("{bytes} {rounds}\n");
        let ordered = self.orders.as_mut().is_some_and(|orders| orders.write_all(order.as_bytes()).is_ok());
        let seconds =
            ordered.then(|| self.timings.recv().ok()).flatten().ok_or_else(|| failed(self.end()))?;
        std::thread::sleep(SETTLE);
        Ok(seconds)
    }

    fn end(&mut self) -> Option<JobRecord> {
        self.orders = None;
        self.job.take()?.join().ok()
    }
}

impl Drop for Mode {
    fn drop(&mut self) {
        self.end();
    }
}

fn failed(record: Option<JobRecord>) -> Failure {
    let code = record.map(|record| record.exit_code).filter(|&code| code != 0);
    Failure::with_code(code.unwrap_or(OWN_FAILURE), "the benchmark stops, as one of its jobs has")
}

/// Picks the timings out of the ping-pong's output. The channel closes when the job ends.
struct Timings(Sender<[f64; 2]>);

impl OutputSink for Timings {
    fn write(&self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if stream == Stream::Err {
            return Console.write(rank, stream, bytes);
        }
        let text = String::from_utf8_lossy(bytes);
        let timings = text.lines().filter_map(|line| {
            let (all, saving) = line.strip_prefix(TIMING_PREFIX)?.split_once(' ')?;
            Some([all.parse().ok()?, saving.parse().ok()?])
        });
        timings.for_each(|seconds| _ = self.0.send(seconds));
        Ok(())
    }
}
