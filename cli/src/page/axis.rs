//! An axis: where a value falls on it, and its round ticks.

use std::ops::Range;

use dalsegno_launcher::console;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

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

/// An axis that has been fitted to its values. Plotters' own ticks would not be round in bytes or minutes.
#[derive(Clone)]
pub struct Ruler {
    pub(super) title: String,
    /// `None` for an axis of names, which has no grid lines.
    pub(super) scale: Option<Scale>,
    ticks: Vec<(f64, String)>,
    /// The values at its start and its end.
    ends: Range<f64>,
}

impl Axis {
    pub fn new(title: impl Into<String>, scale: Scale, unit: Unit) -> Self {
        Self { title: title.into(), scale, unit }
    }

    pub fn can_show(&self, value: f64) -> bool {
        value.is_finite() && (self.scale == Scale::Linear || value > 0.0)
    }

    pub fn fit(&self, values: impl Iterator<Item = f64>) -> Ruler {
        let bounds = values
            .filter(|&value| self.can_show(value))
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = bounds.unwrap_or((1.0, 1.0));
        let ticks = match self.scale {
            Scale::Linear => self.even_ticks(least.min(0.0), most.max(0.0)),
            Scale::Logarithmic => self.power_ticks(least, most),
        };
        Ruler {
            title: self.title.clone(),
            scale: Some(self.scale),
            ends: ticks[0].min(least)..ticks[ticks.len() - 1].max(most),
            ticks: ticks.into_iter().map(|tick| (tick, self.unit.write(tick))).collect(),
        }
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

impl Ruler {
    /// The names stand at 0, 1, 2 and so on. Only each `stride`th is written.
    pub fn of_names(title: &str, names: &[String], stride: usize) -> Self {
        let ticks = (0..).map(f64::from).zip(names.iter().cloned()).step_by(stride.max(1)).collect();
        Self { title: title.into(), scale: None, ticks, ends: -0.5..names.len() as f64 - 0.5 }
    }

    pub fn reversed(self) -> Self {
        Self { ends: self.ends.end..self.ends.start, ..self }
    }
}

impl Ranged for Ruler {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let scaled = |value: f64| if self.scale == Some(Scale::Logarithmic) { value.ln() } else { value };
        let share =
            (scaled(*value) - scaled(self.ends.start)) / (scaled(self.ends.end) - scaled(self.ends.start));
        (f64::from(first) + share * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().map(|tick| tick.0).filter(|_| !hint.weight().allow_light_points()).collect()
    }

    fn range(&self) -> Range<f64> {
        self.ends.clone()
    }
}

impl ValueFormatter<f64> for Ruler {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|tick| tick.0 == *value).map(|tick| tick.1.clone()).unwrap_or_default()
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
    use plotters::coord::ranged1d::BoldPoints;

    use super::*;

    fn labels(scale: Scale, unit: Unit, values: &[f64]) -> String {
        let axis = Axis::new("", scale, unit);
        let ruler = axis.fit(values.iter().copied());
        let mut shown = values.iter().filter(|&&value| axis.can_show(value));
        assert!(shown.all(|value| (0..=10_000).contains(&ruler.map(value, (0, 10_000)))));
        ruler
            .key_points(BoldPoints(9))
            .iter()
            .map(|tick| ruler.format_ext(tick))
            .collect::<Vec<_>>()
            .join(", ")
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
