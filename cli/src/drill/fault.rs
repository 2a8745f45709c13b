//! A drill's own finding, as opposed to the program's failure or Dalsegno's.

use dalsegno_launcher::failure::Failure;

const DRILL_FAILED: u8 = 1;

pub fn fault(why: impl std::fmt::Display) -> Failure {
    Failure::with_code(DRILL_FAILED, why)
}
