//! Self-contained web pages, and the plots in them. They have no script and load nothing.

mod axis;
mod figure;
mod html;
mod line_plot;
mod symbol;

pub use axis::{Axis, Ruler, Scale, Unit};
pub use figure::Figure;
pub use html::Page;
pub use line_plot::{LinePlot, Series};
pub use symbol::{COLOURS, Symbol};
