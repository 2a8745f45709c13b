//! How a drill ends, and what the user can do about it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Alone,
    /// The drill has killed or stopped the whole job.
    Resumed,
    WentBack,
    /// After a divergence.
    WentBackForChange,
    /// A divergence has ended the job.
    Diverged,
    DoesNotRepeat,
    Ours,
    /// The drill did not get far enough.
    Open,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use dalsegno::drill::Verdict as Named;
        let (name, meaning) = match self {
            Self::Alone => (
                Named::RecoveredAlone,
                "Only the ranks that were killed started again, and the others kept their work.",
            ),
            Self::Resumed => (
                Named::RecoveredByGoingBack,
                "The job was resumed from its folder, as this drill asked, and ran to its end.",
            ),
            Self::WentBack => (
                Named::RecoveredByGoingBack,
                "The results agree, but such a failure costs every rank its work since the last recovery line. \
                 docs/journal.md lists the causes.",
            ),
            Self::WentBackForChange => (
                Named::RecoveredByGoingBack,
                "The results agree, but a restarted rank did not repeat itself, which costs every rank its work since \
                 the last recovery line. docs/divergences.md shows how to remove the cause.",
            ),
            Self::Diverged => (
                Named::ProgramDoesNotRepeat,
                "A restarted rank did something else than the first time, at the place that is named above. \
                 docs/divergences.md shows how to find the cause. If that is not in the program, please report it.",
            ),
            Self::DoesNotRepeat => (
                Named::ProgramDoesNotRepeat,
                "Fix its random seeds and the order of its sums, allow for rounding with --tolerance, or say what \
                 counts with --compare, --may-vary or --check.",
            ),
            Self::Ours => (
                Named::FaultOfDalsegno,
                "Do not rely on recovery for this program yet. Please report it, with the folder and the command below.",
            ),
            Self::Open => return f.write_str("Verdict: none, as the drill could not be carried through."),
        };
        write!(f, "Verdict: {name}. {meaning}")
    }
}
