//! Lines through points, as SVG.

use dalsegno_launcher::failure::Result;

use super::axis::Axis;
use super::figure::Figure;
use super::symbol::{COLOURS, Symbol};

const HEIGHT: u32 = 280;
/// A longer series is drawn without a dot on each point.
const MOST_DOTS: usize = 64;

#[derive(Clone, Debug)]
pub struct LinePlot {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    /// In any order. Those that an axis has no place for are left out.
    pub points: Vec<(f64, f64)>,
    pub dashed: bool,
}

impl Series {
    pub fn new(name: impl Into<String>, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: name.into(), points: points.into_iter().collect(), dashed: false }
    }
}

impl LinePlot {
    pub fn svg(&self) -> Result<String> {
        let all = || self.series.iter().flat_map(|series| self.shown(series));
        let coloured = || self.series.iter().zip(COLOURS.into_iter().cycle());
        let figure = Figure {
            title: &self.title,
            x: self.x.fit(all().map(|point| point.0)),
            y: self.y.fit(all().map(|point| point.1)),
            size: (Figure::FULL_WIDTH, HEIGHT),
            legend: coloured()
                .map(|(series, colour)| (Symbol::Line { colour, dashed: series.dashed }, series.name.clone()))
                .collect(),
        };
        figure.svg(|canvas| {
            for (series, colour) in coloured() {
                let points = self.shown(series);
                canvas.line(&points, colour, series.dashed)?;
                for &(x, y) in points.iter().filter(|_| points.len() <= MOST_DOTS) {
                    canvas.mark((x, y), Symbol::Dot(colour))?;
                    canvas.tip(
                        (x, y),
                        4,
                        &format!("{}: {} at {}", series.name, self.y.unit.write(y), self.x.unit.write(x)),
                    );
                }
            }
            Ok(())
        })
    }

    fn shown(&self, series: &Series) -> Vec<(f64, f64)> {
        let mut points = series.points.clone();
        points.retain(|&(x, y)| self.x.can_show(x) && self.y.can_show(y));
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    }
}

#[cfg(test)]
mod tests {
    use super::super::axis::{Scale, Unit};
    use super::*;

    #[test]
    fn markup_in_a_title_or_a_name_stays_text() {
        let text = "</svg><script>'\"";
        let axis = || Axis::new(text, Scale::Linear, Unit::Plain);
        let series = vec![
            Series::new(text, [(1.0, 2.0), (3.0, f64::NAN)]),
            Series { dashed: true, ..Series::new("empty", []) },
        ];
        let svg = LinePlot { title: text.into(), x: axis(), y: axis(), series }.svg().unwrap();
        assert!(!svg.contains("<script") && svg.matches("</svg>").count() == 1, "{svg}");
        // The label, the title, both axes, the legend and one tooltip.
        assert_eq!(svg.matches("&lt;/svg&gt;&lt;script&gt;").count(), 6, "{svg}");
    }
}
