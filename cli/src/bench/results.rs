//! What a benchmark found, as a table and as JSON.

mod page;

use std::fmt::Write;

use dalsegno_launcher::console;
use dalsegno_launcher::settings::Settings;
use serde::Serialize;

/// One timing.
pub struct Sample {
    pub microseconds: f64,
    /// The part of it that rank 0 of the ping-pong spent in its checkpoint calls.
    pub in_checkpoints: f64,
    pub disk_bytes: u64,
}

const TITLES: [&str; 8] =
    ["size", "unlogged off", "unlogged on", "logged off", "logged on", "off/on", "hidden", "to disk"];
const NOTES: &str = "Microseconds, one way (a program: its whole run): median ± half the interquartile range.\n\
    Off and on are the pipeline's. Hidden is 1 - (logging's cost with the pipeline) / (its cost without).\n\
    To disk is what the samples of \"logged on\" wrote; checkpoints can trim a buffered log before any is.\n";
const DOUBT: &str = "A share marked ? is mostly noise: the samples vary by as much as logging costs.\n";

#[derive(Default, Serialize)]
pub struct Results {
    results: Vec<Measurement>,
}

/// Times are medians, in microseconds: one way for the ping-pong, a whole run for a program.
#[derive(Serialize)]
pub struct Measurement {
    transport: &'static str,
    log: &'static str,
    /// `None` for a program.
    bytes: Option<usize>,
    #[serde(flatten)]
    medians: ByMode<f64>,
    /// Written during the samples with logging and the pipeline on.
    disk_bytes: u64,
    /// The mean that checkpoints add to a logged message. `None` for a program.
    checkpoint_us: Option<f64>,
    /// The interquartile range, as a share of the median.
    spread: ByMode<f64>,
    /// `None` if logging costs nothing measurable even without the pipeline.
    hidden_share: Option<f64>,
    settings: Tuned,
    samples: ByMode<Vec<f64>>,
    #[serde(skip)]
    heading: String,
    #[serde(skip)]
    largest_uncut: usize,
}

#[derive(Serialize)]
struct ByMode<T> {
    unlogged_off_us: T,
    unlogged_on_us: T,
    pipeline_off_us: T,
    pipeline_on_us: T,
}

#[derive(Serialize)]
struct Tuned {
    ranks: usize,
    fragment_size: usize,
    pipeline_depth: usize,
    eager_limit: usize,
    early_completion: bool,
    log_memory: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    rdma: Option<String>,
}

impl<T> ByMode<T> {
    fn new([unlogged_off_us, unlogged_on_us, pipeline_off_us, pipeline_on_us]: [T; 4]) -> Self {
        Self { unlogged_off_us, unlogged_on_us, pipeline_off_us, pipeline_on_us }
    }

    fn each(&self) -> [&T; 4] {
        [&self.unlogged_off_us, &self.unlogged_on_us, &self.pipeline_off_us, &self.pipeline_on_us]
    }
}

impl Measurement {
    pub fn new(settings: &Settings, bytes: Option<usize>, taken: [Vec<Sample>; 4]) -> Self {
        let times = taken
            .each_ref()
            .map(|samples| samples.iter().map(|sample| sample.microseconds).collect::<Vec<_>>());
        let medians = times.each_ref().map(|times| quantile(times, 0.5));
        let spread = times
            .each_ref()
            .map(|times| (quantile(times, 0.75) - quantile(times, 0.25)) / quantile(times, 0.5));
        let in_checkpoints = |samples: &[Sample]| {
            samples.iter().map(|sample| sample.in_checkpoints).sum::<f64>() / samples.len() as f64
        };
        let limits = settings.route.limits();
        Self {
            transport: settings.route.names().pop().unwrap_or_default(),
            log: settings.log_name(),
            bytes,
            medians: ByMode::new(medians),
            disk_bytes: taken[3].iter().map(|sample| sample.disk_bytes).sum(),
            checkpoint_us: bytes.map(|_| in_checkpoints(&taken[3]) - in_checkpoints(&taken[1])),
            spread: ByMode::new(spread),
            hidden_share: hidden_share(medians),
            settings: Tuned {
                ranks: settings.ranks,
                fragment_size: limits.fragment_size,
                pipeline_depth: limits.depth,
                eager_limit: limits.eager_limit,
                early_completion: settings.early_completion,
                log_memory: settings.log_memory,
                rdma: rdma(settings),
            },
            samples: ByMode::new(times),
            heading: describe(settings),
            largest_uncut: limits.smallest_fragment.max(limits.eager_limit),
        }
    }

    /// A message of one fragment has no pipeline, so its share would only be noise.
    fn hidden(&self) -> Option<f64> {
        self.hidden_share.filter(|_| self.bytes.is_none_or(|bytes| bytes > self.largest_uncut))
    }

    fn is_noisy(&self) -> bool {
        let (medians, spread) = (self.medians.each(), self.spread.each());
        (0..4).any(|mode| medians[mode] * spread[mode] > medians[2] - medians[0])
    }

    fn row(&self) -> [String; 8] {
        let (medians, spread) = (self.medians.each(), self.spread.each());
        let [a, b, c, d] = [0, 1, 2, 3].map(|mode| {
            let decimals = if *medians[mode] < 100.0 { 2 } else { 0 };
            format!("{:.decimals$} ±{:>2.0}%", medians[mode], spread[mode] * 50.0)
        });
        let size = self.bytes.map_or("program".into(), |bytes| console::bytes(bytes as u64));
        let doubt = if self.is_noisy() { "?" } else { "" };
        let hidden = self.hidden().map_or("-".into(), |share| format!("{:.0}%{doubt}", share * 100.0));
        [
            size,
            a,
            b,
            c,
            d,
            format!("{:.2}x", medians[2] / medians[3]),
            hidden,
            console::bytes(self.disk_bytes),
        ]
    }
}

impl Results {
    pub fn push(&mut self, measurement: Measurement) {
        self.results.push(measurement);
    }

    pub fn table(&self) -> String {
        let mut text = String::new();
        for group in self.results.chunk_by(|a, b| a.heading == b.heading) {
            let _ = writeln!(text, "{}", group[0].heading);
            for [size, a, b, c, d, gain, hidden, disk] in
                [TITLES.map(String::from)].into_iter().chain(group.iter().map(Measurement::row))
            {
                let _ = writeln!(
                    text,
                    "{size:>9} {a:>14} {b:>14} {c:>14} {d:>14} {gain:>7} {hidden:>7} {disk:>10}"
                );
            }
            text.push('\n');
        }
        text + &self.notes()
    }

    fn notes(&self) -> String {
        let has_doubts = self.results.iter().any(|found| found.hidden().is_some() && found.is_noisy());
        NOTES.to_owned() + if has_doubts { DOUBT } else { "" }
    }
}

pub fn describe(settings: &Settings) -> String {
    let size = |bytes: usize| console::bytes(bytes as u64);
    let limits = settings.route.limits();
    format!(
        "{}, log {}, fragments of {}{}, depth {}, eager limit {}, early completion {}, log memory {}",
        rdma(settings).map_or(settings.route.names().join(" and "), |rdma| format!("verbs ({rdma})")),
        settings.log_name(),
        if limits.smallest_fragment < limits.fragment_size { "up to " } else { "" },
        size(limits.fragment_size),
        limits.depth,
        size(limits.eager_limit),
        if settings.early_completion { "on" } else { "off" },
        size(settings.log_memory),
    )
}

fn rdma(settings: &Settings) -> Option<String> {
    let source = if settings.route.limits().reads_program { "user" } else { "log" };
    settings.route.port.get().map(|port| format!("{port}, source {source}"))
}

fn hidden_share([unlogged_off, unlogged_on, logged_off, logged_on]: [f64; 4]) -> Option<f64> {
    (logged_off > unlogged_off).then(|| 1.0 - (logged_on - unlogged_on) / (logged_off - unlogged_off))
}

/// Interpolates between the two nearest values. There is at least one.
fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = (sorted.len() - 1) as f64 * share;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hidden_share_compares_costs_and_not_times() {
        assert_eq!(hidden_share([100.0, 50.0, 140.0, 60.0]), Some(0.75));
        assert_eq!(hidden_share([100.0, 50.0, 100.0, 60.0]), None);
    }

    #[test]
    fn quantiles_interpolate() {
        assert_eq!([0.25, 0.5, 0.75].map(|share| quantile(&[4.0, 1.0, 3.0, 2.0], share)), [1.75, 2.5, 3.25]);
    }
}
