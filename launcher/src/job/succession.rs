//! Which copy of a job's folder the job has last gone on from.
//!
//! Copies have the same id, and lead to the same shared folder and undo data. So each `resume` leaves a new mark
//! in its own folder and in those places. A folder with another mark, or with none, no longer has a claim on them.

use std::io::ErrorKind;
use std::path::Path;

use super::stored::{self, StoreError};
use crate::failure::{Failure, Result};

const MARK: &str = "job-resumed";

/// The job's own folder must come first, so that no mark elsewhere is without its owner.
pub(super) fn mark(places: impl IntoIterator<Item: AsRef<Path>>) -> Result<()> {
    let number = dalsegno_os::random().map_err(Failure::own)?;
    let mut present = places.into_iter().filter(|place| place.as_ref().is_dir());
    present
        .try_for_each(|place| stored::write(&place.as_ref().join(MARK), &number, true))
        .map_err(Failure::own)
}

/// Whether the job has been resumed with `place`, and from another folder than `own`. A mark that cannot be read
/// may be anybody's.
pub(super) fn is_taken_over(place: &Path, own: &Path) -> bool {
    let read = |folder: &Path| stored::read::<u128>(&folder.join(MARK));
    match read(place) {
        Ok(mark) => read(own).ok() != Some(mark),
        Err(StoreError::Read(_, cause)) => cause.kind() != ErrorKind::NotFound,
        Err(_) => true,
    }
}
