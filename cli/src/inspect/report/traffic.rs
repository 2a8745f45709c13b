//! The bytes that each rank sent to each other, as a matrix of shades.

use dalsegno_launcher::console::{bytes, counted};
use dalsegno_launcher::job::History;

use super::group_name;
use crate::page::{self, COLOURS};

const LEFT: f64 = 110.0;
const TOP: f64 = 50.0;
const LONGEST_SIDE: f64 = 600.0;
const LARGEST_CELL: f64 = 72.0;
/// A smaller cell has its figure only as a tip.
const LABELLED_CELL: f64 = 58.0;

pub fn svg(history: &History, ranks: usize) -> String {
    let group_size = history.group_size.max(1);
    let (groups, name) = (ranks.div_ceil(group_size), |group| group_name(group, group_size, ranks));
    let cell = (LONGEST_SIDE / groups as f64).min(LARGEST_CELL).floor();
    let (side, most) =
        (cell * groups as f64, history.traffic.values().map(|sent| sent.bytes).max().unwrap_or(0));
    // The root keeps a little traffic visible beside much.
    let shade = |sent: u64| 0.06 + 0.94 * (sent as f64 / most.max(1) as f64).sqrt();
    let square = |x: f64, y: f64, side: f64, sent| {
        format!(
            "<rect x='{x}' y='{y}' width='{side}' height='{side}' fill='{}' fill-opacity='{:.2}'/>",
            COLOURS[0],
            shade(sent)
        )
    };

    let mut body = format!(
        "<text x='{}' y='18' text-anchor='middle'>receiver</text>\
         <text transform='translate(24 {}) rotate(-90)' text-anchor='middle'>sender</text>\
         <rect x='{LEFT}' y='{TOP}' width='{side}' height='{side}' fill='none' stroke='#c8c8c8'/>\n",
        LEFT + side / 2.0,
        TOP + side / 2.0
    );
    let across_every = ((8.0 * name(groups - 1).len() as f64 + 2.0) / cell).ceil() as usize;
    for group in 0..groups {
        let (middle, name) = (cell * (group as f64 + 0.5), name(group));
        body +=
            &format!("<text x='{}' y='{}' text-anchor='end'>{name}</text>\n", LEFT - 8.0, TOP + middle + 4.0);
        if group.is_multiple_of(across_every) {
            body += &format!(
                "<text x='{}' y='{}' text-anchor='middle'>{name}</text>\n",
                LEFT + middle,
                TOP - 8.0
            );
        }
    }
    for (&(sender, receiver), sent) in &history.traffic {
        let (x, y, size) = (LEFT + cell * receiver as f64, TOP + cell * sender as f64, bytes(sent.bytes));
        let messages = counted(sent.messages, "message");
        body += &format!("<g><title>{} to {}: {size} in {messages}</title>", name(sender), name(receiver));
        body += &square(x + 0.5, y + 0.5, cell - 1.0, sent.bytes);
        if cell >= LABELLED_CELL {
            let ink = if shade(sent.bytes) > 0.7 { "#fff" } else { "#222" };
            let (x, y) = (x + cell / 2.0, y + cell / 2.0 + 4.0);
            body += &format!(
                "<text x='{x}' y='{y}' font-size='11' text-anchor='middle' fill='{ink}'>{size}</text>"
            );
        }
        body += "</g>\n";
    }
    let steps =
        [most / 100, most / 10, most / 2, most].map(|sent| (square(-7.0, -7.0, 14.0, sent), bytes(sent)));
    let (legend, height) = page::legend(
        (LEFT, TOP + side + 12.0),
        steps.iter().map(|(symbol, size)| (symbol.clone(), size.as_str())),
    );
    page::svg("Bytes sent, by sender and receiver", TOP + side + 18.0 + height, &(body + &legend))
}
