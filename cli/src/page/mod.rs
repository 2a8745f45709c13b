//! Self-contained web pages, and the plots in them. They have no script and load nothing.

mod axis;
mod html;
mod line_plot;

pub use axis::{Axis, Scale, Unit};
pub use html::{Escaped, Page};
pub use line_plot::{LinePlot, Series};

/// Told apart with any kind of colour blindness.
pub const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444"];
pub const WIDTH: f64 = 760.0;

/// A whole SVG image. `body` is markup.
pub fn svg(label: &str, height: f64, body: &str) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' role='img' aria-label='{}' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}' font-family='system-ui, sans-serif' font-size='12' fill='#222'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n{body}</svg>\n",
        Escaped(label)
    )
}

/// Names beside their symbols, in rows from `(left, top)` on. A symbol is markup around the origin.
/// Returns the markup and its height.
pub fn legend<'a>(
    (left, top): (f64, f64),
    entries: impl IntoIterator<Item = (String, &'a str)>,
) -> (String, f64) {
    const ROW: f64 = 20.0;
    let (mut markup, mut x, mut y) = (String::new(), left, top);
    for (symbol, name) in entries {
        let width = 46.0 + 6.8 * name.chars().count() as f64;
        if x > left && x + width > WIDTH {
            (x, y) = (left, y + ROW);
        }
        markup += &format!(
            "<g transform='translate({:.1} {:.1})'>{symbol}<text x='17' y='4'>{}</text></g>\n",
            x + 12.0,
            y + ROW / 2.0,
            Escaped(name)
        );
        x += width;
    }
    (markup, y + ROW - top)
}
