//! Lines through points, as SVG.

use super::{Axis, COLOURS, Escaped, WIDTH, legend, svg};

const LEFT: f64 = 84.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = 316.0;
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

    fn stroke(&self, colour: &str) -> String {
        let dashes = if self.dashed { " stroke-dasharray='6 4'" } else { "" };
        format!("fill='none' stroke='{colour}' stroke-width='2' stroke-linejoin='round'{dashes}")
    }
}

impl LinePlot {
    pub fn svg(&self) -> String {
        let all = || self.series.iter().flat_map(|series| self.shown(series));
        let x = self.x.fit(all().map(|point| point.0), LEFT..RIGHT);
        let y = self.y.fit(all().map(|point| point.1), BOTTOM..TOP);
        let mut body = format!(
            "<text x='{LEFT}' y='20' font-size='14' font-weight='600'>{}</text>\n",
            Escaped(&self.title)
        );
        body += &(x.draw_across(TOP, BOTTOM) + &y.draw_upright(LEFT, RIGHT));
        let coloured = || self.series.iter().zip(COLOURS.into_iter().cycle());
        for (series, colour) in coloured() {
            let points = self.shown(series);
            let corners: Vec<_> = points
                .iter()
                .map(|point| format!("{:.1},{:.1}", x.place(point.0), y.place(point.1)))
                .collect();
            body += &format!("<polyline points='{}' {}/>\n", corners.join(" "), series.stroke(colour));
            for &(along, up) in points.iter().filter(|_| points.len() <= MOST_DOTS) {
                body += &format!(
                    "<circle cx='{:.1}' cy='{:.1}' r='3' fill='{colour}'><title>{}: {} at {}</title></circle>\n",
                    x.place(along),
                    y.place(up),
                    Escaped(&series.name),
                    self.y.unit.write(up),
                    self.x.unit.write(along)
                );
            }
        }
        let entries = coloured().map(|(series, colour)| {
            (format!("<path d='M-12 0H12' {}/>", series.stroke(colour)), &*series.name)
        });
        let (legend, height) = legend((LEFT, BOTTOM + 46.0), entries);
        svg(&self.title, BOTTOM + 52.0 + height, &(body + &legend))
    }

    fn shown(&self, series: &Series) -> Vec<(f64, f64)> {
        let mut points = series.points.clone();
        points.retain(|&(x, y)| self.x.can_show(x) && self.y.can_show(y));
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    }
}
