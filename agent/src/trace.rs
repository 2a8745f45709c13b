//! Showing what the state machines decide, and why.

use std::io;

use tracing_subscriber::filter::{ParseError, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Hands each line that passes the filter to `show`, from here on. A process keeps the first that it is given.
pub fn trace_to(filter: &str, show: impl Fn(&str) + Clone + Send + Sync + 'static) -> Result<(), ParseError> {
    let lines = tracing_subscriber::fmt::layer().with_writer(move || Line(show.clone()));
    let _ = tracing_subscriber::registry()
        .with(lines.with_level(false))
        .with(filter.parse::<Targets>()?)
        .try_init();
    Ok(())
}

/// It is given each line whole.
struct Line<F>(F);

impl<F: Fn(&str)> io::Write for Line<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(String::from_utf8_lossy(bytes).trim_end());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
