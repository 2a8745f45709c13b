//! Two axes, a legend and what is drawn between them, as SVG.

use dalsegno_launcher::failure::{Failure, Result};
use plotters::coord::CoordTranslate;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::Ruler;
use super::html::Escaped;
use super::symbol::{self, Area, Drawn, Pixel, Symbol};

const WIDTH: u32 = 760;
/// The margins around the axes.
const LEFT: u32 = 110;
const RIGHT: u32 = 30;
const TOP: u32 = 36;
const BOTTOM: u32 = 46;
const LEGEND_COLUMNS: usize = 3;
const LEGEND_ROW: u32 = 20;
const FONT: (&str, u32) = ("sans-serif", 15);
const GRID: RGBColor = RGBColor(0xe3, 0xe3, 0xe3);

type Point = (f64, f64);

pub struct Figure<'a> {
    pub title: &'a str,
    pub x: Ruler,
    pub y: Ruler,
    /// The lengths of the axes, in pixels.
    pub size: (u32, u32),
    pub legend: Vec<(Symbol, String)>,
}

/// Draws at points that are given in the axes' values.
pub struct Canvas<'a> {
    area: Area<'a>,
    axes: Cartesian2d<Ruler, Ruler>,
    /// Markup, since plotters has no tooltips.
    tips: String,
}

impl Figure<'_> {
    pub const FULL_WIDTH: u32 = WIDTH - LEFT - RIGHT;

    pub fn svg(self, content: impl FnOnce(&mut Canvas) -> Drawn) -> Result<String> {
        let (mut svg, opening) =
            (String::new(), format!("<svg role='img' aria-label='{}'", Escaped(self.title)));
        let tips =
            self.draw(&mut svg, content).map_err(|cause| Failure::own(format!("cannot plot: {cause}")))?;
        Ok(svg.replacen("<svg", &opening, 1).replacen("</svg>", &(tips + "</svg>"), 1))
    }

    /// Returns the tooltips.
    fn draw(self, svg: &mut String, content: impl FnOnce(&mut Canvas) -> Drawn) -> Drawn<String> {
        let Self { title, x, y, size: (width, height), legend } = self;
        let rows = legend.len().div_ceil(LEGEND_COLUMNS).max(1);
        let whole = (WIDTH, TOP + height + BOTTOM + LEGEND_ROW * rows as u32);
        let area = SVGBackend::with_string(svg, whole).into_drawing_area();
        area.fill(&WHITE)?;
        area.draw_text(title, &(FONT.0, 17, FontStyle::Bold).into_font().into(), (LEFT as i32, 8))?;
        let (upper, lower) = area.split_vertically(TOP + height + BOTTOM);

        let mut chart = ChartBuilder::on(&upper)
            .margin_top(TOP)
            .margin_right(WIDTH.saturating_sub(LEFT + width))
            .x_label_area_size(BOTTOM)
            .y_label_area_size(LEFT)
            .build_cartesian_2d(x.clone(), y.clone())?;
        let mut mesh = chart.configure_mesh();
        if x.scale.is_none() {
            mesh.disable_x_mesh();
        }
        if y.scale.is_none() {
            mesh.disable_y_mesh();
        }
        mesh.x_desc(x.title)
            .y_desc(y.title)
            .label_style(FONT)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .draw()?;

        // Plotters' own legend would cover the data.
        let cells = lower.margin(0, 0, LEFT, RIGHT).split_evenly((rows, LEGEND_COLUMNS));
        let (middle, style) =
            (LEGEND_ROW as i32 / 2, TextStyle::from(FONT).pos(Pos::new(HPos::Left, VPos::Center)));
        for (cell, (symbol, name)) in cells.iter().zip(legend) {
            symbol.draw(cell, (12, middle))?;
            cell.draw_text(&name, &style, (30, middle))?;
        }

        let mut canvas = Canvas { area, axes: chart.as_coord_spec().clone(), tips: String::new() };
        content(&mut canvas)?;
        canvas.area.present()?;
        Ok(canvas.tips)
    }
}

impl Canvas<'_> {
    pub fn pixel(&self, point: Point) -> Pixel {
        self.axes.translate(&point)
    }

    pub fn mark(&self, point: Point, symbol: Symbol) -> Drawn {
        symbol.draw(&self.area, self.pixel(point))
    }

    pub fn line(&self, points: &[Point], colour: RGBColor, dashed: bool) -> Drawn {
        symbol::line(&self.area, points.iter().map(|&point| self.pixel(point)).collect(), colour, dashed)
    }

    pub fn rectangle(&self, corners: [Point; 2], colour: RGBAColor) -> Drawn {
        self.area.draw(&Rectangle::new(corners.map(|corner| self.pixel(corner)), colour.filled()))
    }

    pub fn text(&self, middle: Point, text: &str, colour: RGBColor) -> Drawn {
        let style = TextStyle::from(FONT).color(&colour).pos(Pos::new(HPos::Center, VPos::Center));
        self.area.draw_text(text, &style, self.pixel(middle))
    }

    /// Shown while the pointer is within `reach` pixels of the point.
    pub fn tip(&mut self, point: Point, reach: i32, text: &str) {
        let ((x, y), side) = (self.pixel(point), 2 * reach);
        self.tips += &format!(
            "<rect x='{}' y='{}' width='{side}' height='{side}' opacity='0'><title>{}</title></rect>\n",
            x - reach,
            y - reach,
            Escaped(text)
        );
    }
}
