//! An axis: where a value falls on it, and its round ticks.

use std::ops::Range;

use dalsegno_launcher::console;

use super::Escaped;

const MOST_TICKS: f64 = 8.0;

#[derive(Clone, Debug)]
pub struct Axis {
    pub title: String,
    pub scale: Scale,
    pub unit: Unit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// Always includes zero.
    Linear,
    /// Has no place for a value that is not positive.
    Logarithmic,
}

/// Decides which values are round, and how they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Plain,
    /// Only whole numbers are ticks.
    Count,
    Bytes,
    Seconds,
}

/// An axis that has been fitted to its values.
pub struct Ruler<'a> {
    axis: &'a Axis,
    /// At least two, ascending.
    ticks: Vec<f64>,
    /// The first and last value.
    ends: (f64, f64),
    pixels: Range<f64>,
}

impl Axis {
    pub fn new(title: impl Into<String>, scale: Scale, unit: Unit) -> Self {
        Self { title: title.into(), scale, unit }
    }

    pub fn can_show(&self, value: f64) -> bool {
        value.is_finite() && (self.scale == Scale::Linear || value > 0.0)
    }

    /// The least value is at the start of `pixels`.
    pub fn fit(&self, values: impl Iterator<Item = f64>, pixels: Range<f64>) -> Ruler<'_> {
        let bounds = values
            .filter(|&value| self.can_show(value))
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = bounds.unwrap_or((1.0, 1.0));
        let ticks = match self.scale {
            Scale::Linear => self.even_ticks(least.min(0.0), most.max(0.0)),
            Scale::Logarithmic => self.power_ticks(least, most),
        };
        Ruler { axis: self, ends: (ticks[0].min(least), ticks[ticks.len() - 1].max(most)), ticks, pixels }
    }

    fn even_ticks(&self, least: f64, most: f64) -> Vec<f64> {
        let most = if most > least { most } else { least + 1.0 };
        let finest = (most - least) / MOST_TICKS;
        let decimal = |finest: f64| {
            let decade = 10f64.powf(finest.log10().floor());
            [1.0, 2.0, 5.0].into_iter().find(|factor| factor * decade >= finest).unwrap_or(10.0) * decade
        };
        let step = match self.unit {
            Unit::Bytes => finest.max(1.0).log2().ceil().exp2(),
            Unit::Count => decimal(finest.max(1.0)),
            Unit::Seconds if finest > 1800.0 => 3600.0 * decimal(finest / 3600.0),
            Unit::Seconds if finest > 30.0 => 60.0 * decimal(finest / 60.0),
            Unit::Plain | Unit::Seconds => decimal(finest),
        };
        ((least / step).floor() as i64..=(most / step).ceil() as i64).map(|tick| tick as f64 * step).collect()
    }

    fn power_ticks(&self, least: f64, most: f64) -> Vec<f64> {
        let base: f64 = if matches!(self.unit, Unit::Bytes | Unit::Count) { 2.0 } else { 10.0 };
        // A power's logarithm can be off in its last bit.
        let first = (least.log(base) + 1e-9).floor() as i32;
        let last = ((most.log(base) - 1e-9).ceil() as i32).max(first + 1);
        let stride = (f64::from(last - first) / MOST_TICKS).ceil() as usize;
        (first..=last).step_by(stride).map(|power| base.powi(power)).collect()
    }
}

impl Unit {
    pub fn write(self, value: f64) -> String {
        match (self, value.abs()) {
            (Self::Bytes, _) => console::bytes(value as u64),
            (Self::Seconds, 7200.0..) => format!("{} h", rounded(value / 3600.0)),
            (Self::Seconds, 120.0..) => format!("{} min", rounded(value / 60.0)),
            (Self::Seconds, 0.0 | 1.0..) => format!("{} s", rounded(value)),
            (Self::Seconds, 1e-3..) => format!("{} ms", rounded(value * 1e3)),
            (Self::Seconds, 1e-6..) => format!("{} µs", rounded(value * 1e6)),
            (Self::Seconds, _) => format!("{} ns", rounded(value * 1e9)),
            (Self::Plain | Self::Count, _) => rounded(value),
        }
    }
}

impl Ruler<'_> {
    pub fn place(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.axis.scale == Scale::Linear { value } else { value.ln() };
        let share = (scaled(value) - scaled(self.ends.0)) / (scaled(self.ends.1) - scaled(self.ends.0));
        self.pixels.start + share * (self.pixels.end - self.pixels.start)
    }

    /// Grid lines from `top` to `bottom`, with the labels and the title in the 44 pixels below.
    pub fn draw_across(&self, top: f64, bottom: f64) -> String {
        let tick = |&tick: &f64| {
            let (x, label) = (self.place(tick), self.axis.unit.write(tick));
            format!(
                "<path d='M{x:.1} {top}V{bottom}' stroke='#e3e3e3'/>\
                 <text x='{x:.1}' y='{}' text-anchor='middle'>{label}</text>\n",
                bottom + 17.0
            )
        };
        let (middle, title) = ((self.pixels.start + self.pixels.end) / 2.0, Escaped(&self.axis.title));
        self.ticks.iter().map(tick).collect::<String>()
            + &format!("<text x='{middle}' y='{}' text-anchor='middle'>{title}</text>\n", bottom + 36.0)
    }

    /// Grid lines from `left` to `right`, with the labels and the title to their left.
    pub fn draw_upright(&self, left: f64, right: f64) -> String {
        let tick = |&tick: &f64| {
            let (y, label) = (self.place(tick), self.axis.unit.write(tick));
            format!(
                "<path d='M{left} {y:.1}H{right}' stroke='#e3e3e3'/>\
                 <text x='{}' y='{:.1}' text-anchor='end'>{label}</text>\n",
                left - 7.0,
                y + 4.0
            )
        };
        let (middle, title) = ((self.pixels.start + self.pixels.end) / 2.0, Escaped(&self.axis.title));
        self.ticks.iter().map(tick).collect::<String>()
            + &format!(
                "<text transform='translate(14 {middle}) rotate(-90)' text-anchor='middle'>{title}</text>\n"
            )
    }
}

/// Four significant digits or all the whole ones, without trailing zeros.
fn rounded(value: f64) -> String {
    let decimals = (3.0 - value.abs().log10().floor()).clamp(0.0, 12.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale, unit: Unit, values: &[f64]) -> String {
        let axis = Axis::new("", scale, unit);
        let ruler = axis.fit(values.iter().copied(), 0.0..100.0);
        let mut shown = values.iter().filter(|&&value| axis.can_show(value));
        assert!(shown.all(|&value| (0.0..=100.0).contains(&ruler.place(value))));
        ruler.ticks.iter().map(|&tick| unit.write(tick)).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn ticks_are_round_in_their_unit_and_every_value_has_a_place() {
        assert_eq!(
            labels(Scale::Linear, Unit::Plain, &[0.1, 0.75]),
            "0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8"
        );
        assert_eq!(
            labels(Scale::Linear, Unit::Bytes, &[2.2e6]),
            "0 B, 512 KiB, 1 MiB, 1.5 MiB, 2 MiB, 2.5 MiB"
        );
        assert_eq!(labels(Scale::Linear, Unit::Count, &[2.0]), "0, 1, 2");
        assert_eq!(
            labels(Scale::Logarithmic, Unit::Seconds, &[2e-7, 0.0, 1e-4]),
            "100 ns, 1 µs, 10 µs, 100 µs"
        );
        assert_eq!(labels(Scale::Logarithmic, Unit::Bytes, &[8.0, f64::NAN]), "8 B, 16 B");
        assert_eq!(labels(Scale::Linear, Unit::Count, &[]), "0, 1");
    }
}
