//! `dalsegno log`.

mod list;
mod show;
mod verify;

pub use list::list;
pub use show::show;
pub use verify::verify;
