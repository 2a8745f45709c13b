//! The way to the coordinator. Only output ever waits for it.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use crossbeam_channel::Sender;
use dalsegno_recovery::codec;
use dalsegno_recovery::output::OutputReport;
use dalsegno_recovery::protocol::{RankReport, Report};

use crate::error::{AgentError, During, Result};

/// So many pieces of output can be on their way before the ranks are slowed.
const OUTPUTS_AHEAD: usize = 16;

#[derive(Clone)]
pub(crate) struct Uplink {
    reports: Sender<Report>,
    outputs: Sender<()>,
    /// The payload bytes written to disk so far.
    disk_bytes: Arc<AtomicU64>,
}

impl Uplink {
    /// The thread ends once it has written [`Report::Finished`].
    pub fn start(link: File) -> Result<(Self, JoinHandle<()>)> {
        let ((reports, queued), (outputs, written)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(OUTPUTS_AHEAD));
        let write = move || {
            let mut link = BufWriter::with_capacity(64 << 10, link);
            for report in &queued {
                let last = matches!(report, Report::Finished(_));
                let sent = codec::write_to(&report, &mut link)
                    .and_then(|()| if last || queued.is_empty() { link.flush() } else { Ok(()) });
                if last || sent.is_err() {
                    return;
                }
                if is_output(&report) {
                    let _ = written.try_recv();
                }
            }
        };
        let thread =
            std::thread::Builder::new().name("uplink".into()).spawn(write).during("start a thread")?;
        Ok((Self { reports, outputs, disk_bytes: Arc::default() }, thread))
    }

    pub fn report(&self, report: Report) {
        if is_output(&report) {
            if let written @ 1.. = self.disk_bytes.load(Relaxed) {
                self.report(Report::DiskBytes(written));
            }
            let _ = self.outputs.send(());
        }
        // Without a coordinator, the agent is about to end.
        let _ = self.reports.send(report);
    }

    pub fn fail(&self, error: AgentError) {
        self.report(Report::Failed(error.into()));
    }

    pub fn count_disk_bytes(&self, more: u64) {
        self.disk_bytes.fetch_add(more, Relaxed);
    }

    /// A thread's panic fails the job, which would otherwise wait for that thread for ever.
    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
        let uplink = self.clone();
        let guarded = move || {
            catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| uplink.fail(AgentError::ThreadLost))
        };
        std::thread::Builder::new().name(name.into()).spawn(guarded).during("start a thread")
    }
}

fn is_output(report: &Report) -> bool {
    matches!(report, Report::Rank(_, RankReport::Output(OutputReport::Written(..))))
}
