//! Telling what varies by itself in a text, such as a timing, from the results around it.
//!
//! Undisturbed runs show which fields vary, and the words beside a field tell whether it is a result.

mod changes;
mod fields;
mod layout;
mod reading;
mod variation;

pub use reading::has_incidental_name;
pub use variation::{Context, Omission, Reason, Sifted, Variation};
