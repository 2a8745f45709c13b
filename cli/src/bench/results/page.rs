//! What a benchmark found, as a page: the four modes side by side, for each setting.

use std::ffi::OsString;

use dalsegno_launcher::console;
use dalsegno_launcher::failure::Result;

use super::{Measurement, Results, TITLES};
use crate::page::{Axis, LinePlot, Page, Scale, Series, Unit};

const MODE_NAMES: [&str; 4] =
    ["unlogged, pipeline off", "unlogged, pipeline on", "logged, pipeline off", "logged, pipeline on"];
/// What the others are compared with.
const BASELINE: usize = 1;

impl Results {
    /// `argv` is empty for the ping-pong.
    pub fn page(&self, argv: &[OsString]) -> Result<String> {
        let subject = if argv.is_empty() { "a ping-pong".into() } else { console::shell_line(argv) };
        let mut page = Page::new(&format!("What logging costs {subject}"));
        for group in self.results.chunk_by(|a, b| a.heading == b.heading) {
            page.heading(format_args!(
                "{}: {}",
                console::counted(group[0].settings.ranks as u64, "rank"),
                group[0].heading
            ));
            let plots = if argv.is_empty() { by_size(group).into() } else { vec![by_run(&group[0])] };
            for plot in plots {
                page.figure(&plot.svg()?);
            }
            let rows = [TITLES.map(String::from)].into_iter().chain(group.iter().map(Measurement::row));
            page.table(&rows.collect::<Vec<_>>(), &[]);
        }
        page.paragraph(self.notes());
        Ok(page.finish())
    }
}

fn by_size(group: &[Measurement]) -> [LinePlot; 2] {
    let plot = |title: &str, y, value: fn([&f64; 4], usize) -> f64| {
        // An empty message has no place of its own on a logarithmic axis.
        let size = |found: &Measurement| found.bytes.unwrap_or(0).max(1) as f64;
        let points = |mode| group.iter().map(move |found| (size(found), value(found.medians.each(), mode)));
        let x = Axis::new("message size", Scale::Logarithmic, Unit::Bytes);
        LinePlot { title: title.into(), x, y, series: each_mode(points) }
    };
    [
        plot("Time one way", Axis::new("median", Scale::Logarithmic, Unit::Seconds), |medians, mode| {
            medians[mode] / 1e6
        }),
        plot(
            &format!("Against {}", MODE_NAMES[BASELINE]),
            Axis::new("times as long", Scale::Linear, Unit::Plain),
            |medians, mode| medians[mode] / medians[BASELINE],
        ),
    ]
}

fn by_run(found: &Measurement) -> LinePlot {
    let points = |mode: usize| (1..).map(f64::from).zip(found.samples.each()[mode].iter().map(|us| us / 1e6));
    LinePlot {
        title: "Time of a whole run".into(),
        x: Axis::new("sample", Scale::Linear, Unit::Count),
        y: Axis::new("time", Scale::Linear, Unit::Seconds),
        series: each_mode(points),
    }
}

fn each_mode<Points: Iterator<Item = (f64, f64)>>(points: impl Fn(usize) -> Points) -> Vec<Series> {
    let series = |(mode, name)| Series { dashed: mode % 2 == 0, ..Series::new(name, points(mode)) };
    MODE_NAMES.into_iter().enumerate().map(series).collect()
}
