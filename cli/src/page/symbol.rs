//! The marks that stand in a figure and in its legend.

use std::io;

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

/// Told apart with any kind of colour blindness.
pub const COLOURS: [RGBColor; 7] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x44, 0x44, 0x44),
];

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<io::Error>>;
pub type Pixel = (i32, i32);

#[derive(Clone, Copy)]
pub enum Symbol {
    Line { colour: RGBColor, dashed: bool },
    Patch(RGBAColor),
    Dot(RGBColor),
    Tick(RGBColor),
    Cross(RGBColor),
    Triangle(RGBColor),
}

impl Symbol {
    pub(super) fn draw(self, area: &Area, (x, y): Pixel) -> Drawn {
        match self {
            Self::Line { colour, dashed } => line(area, vec![(x - 12, y), (x + 12, y)], colour, dashed),
            Self::Patch(colour) => {
                area.draw(&Rectangle::new([(x - 7, y - 7), (x + 7, y + 7)], colour.filled()))
            }
            Self::Dot(colour) => area.draw(&Circle::new((x, y), 3, colour.filled())),
            Self::Tick(colour) => line(area, vec![(x, y - 6), (x, y + 6)], colour, false),
            Self::Cross(colour) => area.draw(&Cross::new((x, y), 5, colour.stroke_width(3))),
            Self::Triangle(colour) => area.draw(&TriangleMarker::new((x, y), 5, colour.filled())),
        }
    }
}

pub(super) fn line(area: &Area, pixels: Vec<Pixel>, colour: RGBColor, dashed: bool) -> Drawn {
    match dashed {
        true => area.draw(&DashedPathElement::new(pixels, 6, 4, colour.stroke_width(2))),
        false => area.draw(&PathElement::new(pixels, colour.stroke_width(2))),
    }
}
