//! How an option is spelled and described, and which commands take it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subcommand {
    Run,
    Drill,
    Bench,
    Resume,
    /// Takes every option, and only shows it.
    Info,
}

#[derive(Debug)]
pub struct OptionInfo {
    pub name: &'static str,
    pub short: Option<char>,
    /// What its value looks like. `None` for a switch.
    pub value: Option<&'static str>,
    pub help: &'static str,
    /// Whether a list of values makes a benchmark try each.
    pub sweeps: bool,
    /// Whether it may be given several times.
    pub repeats: bool,
    /// `None` if all have it.
    pub only: Option<Subcommand>,
}

impl OptionInfo {
    pub fn applies_to(&self, subcommand: Subcommand) -> bool {
        subcommand == Subcommand::Info || self.only.is_none_or(|only| only == subcommand)
    }

    pub(super) const fn short(self, letter: char) -> Self {
        Self { short: Some(letter), ..self }
    }

    pub(super) const fn sweeping(self) -> Self {
        Self { sweeps: true, ..self }
    }

    pub(super) const fn repeating(self) -> Self {
        Self { repeats: true, ..self }
    }

    pub(super) const fn only(self, subcommand: Subcommand) -> Self {
        Self { only: Some(subcommand), ..self }
    }
}

pub(super) const fn option(name: &'static str, value: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo { value: Some(value), ..flag(name, help) }
}

pub(super) const fn flag(name: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo { name, short: None, value: None, help, sweeps: false, repeats: false, only: None }
}
