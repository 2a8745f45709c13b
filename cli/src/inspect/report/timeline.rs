//! Checkpoints, deaths and replays over time, with a row for each rank or group of ranks.

use std::collections::BTreeSet;

use dalsegno_launcher::job::History;

use super::group_name;
use crate::page::{self, Axis, COLOURS, Escaped, Scale, Unit, WIDTH};

const LEFT: f64 = 110.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 10.0;
const ROW: f64 = 24.0;

pub fn svg(history: &History, elapsed: f64) -> String {
    let [blue, red, green, purple, amber, ..] = COLOURS;
    let tick = |colour| format!("<path d='M0 -6V6' stroke='{colour}' stroke-width='2'/>");
    let bar = |left: f64, width: f64| {
        format!("<rect x='{left}' y='-8' width='{width:.1}' height='16' fill='{amber}'/>")
    };
    let cross = format!("<path d='M-5 -5L5 5M-5 5L5 -5' stroke='{red}' stroke-width='2.5'/>");
    let triangle = "<path d='M-4 4H4L0 -4Z' fill='#555'/>";
    let dashes = |top: f64, bottom: f64| {
        format!("<path d='M0 {top}V{bottom}' stroke='{purple}' stroke-width='2' stroke-dasharray='5 3'/>")
    };

    let (ranks, group_size) = (history.checkpoints.len(), history.group_size.max(1));
    let rows = ranks.div_ceil(group_size);
    let (middle, bottom) = (|row: usize| TOP + ROW * (row as f64 + 0.5), TOP + ROW * (rows + 1) as f64);
    let axis = Axis::new("time", Scale::Linear, Unit::Seconds);
    let x = axis.fit([elapsed].into_iter(), LEFT..RIGHT);
    let placed = |at: f64, y: f64, markup: &str| {
        format!("<g transform='translate({:.0} {y})'>{markup}</g>\n", x.place(at))
    };

    let mut body = x.draw_across(TOP, bottom);
    let names = (0..rows).map(|row| format!("rank {}", group_name(row, group_size, ranks)));
    for (y, name) in (0..).map(middle).zip(names.chain(["recovery lines".into()])) {
        body += &format!(
            "<text x='{}' y='{}' text-anchor='end'>{name}</text>\
             <path d='M{LEFT} {y}H{:.1}' stroke='#c8c8c8' stroke-width='2'/>\n",
            LEFT - 10.0,
            y + 4.0,
            x.place(elapsed)
        );
    }
    for (index, outage) in history.outages.iter().enumerate() {
        // One that never caught up was replaying until it died again, or the job went back or ended.
        let again =
            history.outages[index + 1..].iter().find(|later| later.rank == outage.rank).map(|later| later.at);
        let rollback = history.rollbacks.iter().copied().find(|&at| at >= outage.at);
        let end = outage.back_at.or(again.into_iter().chain(rollback).reduce(f64::min)).unwrap_or(elapsed);
        let width = (x.place(end) - x.place(outage.at)).max(0.0);
        body += &placed(outage.at, middle(outage.rank.index() / group_size), &bar(0.0, width));
    }
    // Marks that fall on one pixel are drawn once.
    let mut marks = BTreeSet::new();
    for (rank, series) in history.checkpoints.iter().enumerate() {
        let mark = |&(at, snapshot): &(f64, bool)| {
            placed(at, middle(rank / group_size), &tick(if snapshot { green } else { blue }))
        };
        marks.extend(series.kept.iter().map(mark));
    }
    marks.extend(history.lines.kept.iter().map(|&at| placed(at, middle(rows), triangle)));
    marks.extend(history.rollbacks.iter().map(|&at| placed(at, 0.0, &dashes(TOP, bottom))));
    body.extend(marks);
    for outage in &history.outages {
        let titled = format!("<title>{}</title>{cross}", Escaped(&outage.description));
        body += &placed(outage.at, middle(outage.rank.index() / group_size), &titled);
    }
    let entries = [
        (tick(blue), "checkpoint"),
        (tick(green), "snapshot"),
        (cross, "death"),
        (bar(-10.0, 20.0), "restart and replay"),
        (dashes(-8.0, 8.0), "rollback"),
    ];
    let (legend, height) = page::legend((LEFT, bottom + 46.0), entries);
    page::svg("Checkpoints, deaths and replays over time", bottom + 52.0 + height, &(body + &legend))
}
