//! The bytes that each rank sent to each other, as a matrix of shades.

use dalsegno_launcher::console::{bytes, counted};
use dalsegno_launcher::failure::Result;
use dalsegno_launcher::job::History;
use plotters::style::{BLACK, Color, WHITE};

use crate::page::{COLOURS, Figure, Ruler, Symbol};

const LONGEST_SIDE: usize = 600;
const LARGEST_CELL: usize = 72;
/// A smaller cell has its figure only as a tip.
const LABELLED_CELL: usize = 58;
const LETTER_WIDTH: usize = 8;

/// `groups` are the names of the groups of ranks.
pub fn svg(history: &History, groups: &[String]) -> Result<String> {
    let cell = (LONGEST_SIDE / groups.len().max(1)).clamp(1, LARGEST_CELL);
    let side = (cell * groups.len()) as u32;
    let most = history.traffic.values().map(|sent| sent.bytes).max().unwrap_or(0);
    // The root keeps a little traffic visible beside much.
    let shade = |sent: u64| COLOURS[0].mix(0.06 + 0.94 * (sent as f64 / most.max(1) as f64).sqrt());
    let name_width = LETTER_WIDTH * groups.last().map_or(0, String::len) + 2;
    let figure = Figure {
        title: "Bytes sent, by sender and receiver",
        x: Ruler::of_names("receiver", groups, name_width.div_ceil(cell)),
        y: Ruler::of_names("sender", groups, 1).reversed(),
        size: (side, side),
        legend: [most / 100, most / 10, most / 2, most]
            .map(|sent| (Symbol::Patch(shade(sent)), bytes(sent)))
            .into(),
    };
    figure.svg(|canvas| {
        for (&(sender, receiver), sent) in &history.traffic {
            let (Some(from), Some(to)) = (groups.get(sender), groups.get(receiver)) else { continue };
            let (x, y, size, colour) = (receiver as f64, sender as f64, bytes(sent.bytes), shade(sent.bytes));
            canvas.rectangle([(x - 0.49, y - 0.49), (x + 0.49, y + 0.49)], colour)?;
            if cell >= LABELLED_CELL {
                canvas.text((x, y), &size, if colour.3 > 0.7 { WHITE } else { BLACK })?;
            }
            let messages = counted(sent.messages, "message");
            canvas.tip((x, y), cell as i32 / 2, &format!("{from} to {to}: {size} in {messages}"));
        }
        Ok(())
    })
}
