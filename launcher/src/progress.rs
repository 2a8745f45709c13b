//! How far long work has got: a bar on a terminal, and a plain line now and then elsewhere.

use std::time::{Duration, Instant};

use dalsegno_os::locked;
use indicatif::{ProgressBar, ProgressStyle};

use crate::console::{SHOWN, say};

const BAR: &str = "dalsegno: {msg} [{wide_bar}] {percent:>3}%, {eta} left";
/// Work that takes less says nothing, and no two lines are closer.
const LINE_GAP: Duration = Duration::from_secs(1);
const MOST_LINES: u64 = 10;

/// It has no thread, and so disturbs no measurement. Dropping it clears the bar.
pub struct Progress {
    /// Hidden if standard error is no terminal.
    bar: ProgressBar,
    total: u64,
    /// When the last line was written, and in which of the parts of the work.
    last_line: (Instant, u64),
}

impl Progress {
    /// `work` reads like "measuring", and has `total` steps.
    pub fn start(work: &str, total: u64) -> Self {
        let style = ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar =
            ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_message(work.to_owned());
        *locked(&SHOWN) = Some(bar.clone());
        Self { bar, total, last_line: (Instant::now(), 0) }
    }

    pub fn advance(&mut self, steps: u64) {
        self.bar.inc(steps);
        let share = |parts: u64| self.bar.position().saturating_mul(parts) / self.total.max(1);
        let (then, part) = self.last_line;
        if self.bar.is_hidden() && share(MOST_LINES) > part && then.elapsed() >= LINE_GAP {
            say(format_args!("{}: {}%", self.bar.message(), share(100)));
            self.last_line = (Instant::now(), share(MOST_LINES));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        *locked(&SHOWN) = None;
        self.bar.finish_and_clear();
    }
}
