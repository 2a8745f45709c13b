//! Checkpoints, deaths and replays over time, with a row for each rank or group of ranks.

use std::collections::BTreeSet;

use dalsegno_launcher::failure::Result;
use dalsegno_launcher::job::History;
use plotters::style::{Color, RGBColor};

use crate::page::{Axis, COLOURS, Figure, Ruler, Scale, Symbol, Unit};

const ROW: u32 = 24;
const LIFETIME: RGBColor = RGBColor(0xc8, 0xc8, 0xc8);

/// `groups` are the names of the groups of ranks.
pub fn svg(history: &History, groups: &[String], elapsed: f64) -> Result<String> {
    let [blue, red, green, purple, amber, _, grey] = COLOURS;
    let names: Vec<_> =
        groups.iter().map(|group| format!("rank {group}")).chain(["recovery lines".into()]).collect();
    let (row, lines_row) = (|rank: usize| (rank / history.group_size.max(1)) as f64, groups.len() as f64);
    let legend = [
        (Symbol::Tick(blue), "checkpoint"),
        (Symbol::Tick(green), "snapshot"),
        (Symbol::Cross(red), "death"),
        (Symbol::Patch(amber.to_rgba()), "restart and replay"),
        (Symbol::Line { colour: purple, dashed: true }, "rollback"),
    ];
    let figure = Figure {
        title: "Checkpoints, deaths and replays over time",
        x: Axis::new("time", Scale::Linear, Unit::Seconds).fit([elapsed].into_iter()),
        y: Ruler::of_names("", &names, 1).reversed(),
        size: (Figure::FULL_WIDTH, ROW * names.len() as u32),
        legend: legend.map(|(symbol, name)| (symbol, name.into())).into(),
    };
    figure.svg(|canvas| {
        for y in (0..names.len()).map(|row| row as f64) {
            canvas.line(&[(0.0, y), (elapsed, y)], LIFETIME, false)?;
        }
        for (index, outage) in history.outages.iter().enumerate() {
            let (y, end) = (row(outage.rank.index()), end_of_outage(history, index).unwrap_or(elapsed));
            canvas.rectangle([(outage.at, y - 0.33), (end.max(outage.at), y + 0.33)], amber.to_rgba())?;
        }
        // Marks that fall on one pixel are drawn once.
        let mut drawn = BTreeSet::new();
        for (rank, series) in history.checkpoints.iter().enumerate() {
            for &(at, is_snapshot) in &series.kept {
                if drawn.insert((canvas.pixel((at, row(rank))), is_snapshot)) {
                    canvas.mark((at, row(rank)), Symbol::Tick(if is_snapshot { green } else { blue }))?;
                }
            }
        }
        for &at in &history.lines.kept {
            canvas.mark((at, lines_row), Symbol::Triangle(grey))?;
        }
        for &at in &history.rollbacks {
            canvas.line(&[(at, -0.5), (at, lines_row + 0.5)], purple, true)?;
        }
        for outage in &history.outages {
            let point = (outage.at, row(outage.rank.index()));
            canvas.mark(point, Symbol::Cross(red))?;
            canvas.tip(point, 6, &outage.description);
        }
        Ok(())
    })
}

/// A rank that never caught up was replaying until it died again, or the job went back or ended.
fn end_of_outage(history: &History, index: usize) -> Option<f64> {
    let outage = &history.outages[index];
    let again =
        history.outages[index + 1..].iter().find(|later| later.rank == outage.rank).map(|later| later.at);
    let rollback = history.rollbacks.iter().copied().find(|&at| at >= outage.at);
    outage.back_at.or(again.into_iter().chain(rollback).reduce(f64::min))
}
