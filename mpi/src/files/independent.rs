//! One rank's reads and writes, by itself. A write never touches the gaps of its pattern, as other ranks may be writing them.

use dalsegno_core::{Pattern, View};

use super::{Direction, Storage};
use crate::failure::Result;

/// Scattered memory passes through a buffer of this size, and so does a file that is sieved.
const STAGE: usize = 4 << 20;
/// Runs that begin no further apart than this, on average, are read with their gaps.
const SIEVED_STRIDE: i64 = 8 << 10;

/// Returns how many bytes were moved, which at the end of the file is fewer.
pub fn transfer(storage: &Storage, direction: Direction, pattern: &Pattern, memory: &View) -> Result<usize> {
    let (bounds, runs) = (pattern.bounds(), (pattern.size() / pattern.mean_run().max(1)) as i64);
    if direction == Direction::Read
        && runs > 1
        && bounds.end - bounds.start <= runs * SIEVED_STRIDE
        && pattern.is_ascending()
    {
        return sieve(storage, pattern, memory.clone());
    }
    let (step, mut stage) = (if memory.is_contiguous() { pattern.size().max(1) } else { STAGE }, Vec::new());
    for start in (0..pattern.size()).step_by(step) {
        let part = start..pattern.size().min(start + step);
        let (pattern, mut memory) = (pattern.part(part.clone()), memory.part(part.clone()));
        let moved = match direction {
            Direction::Write => write(storage, &pattern, memory.gather(0..part.len(), &mut stage))?,
            Direction::Read if memory.is_contiguous() => {
                read(storage, &pattern, memory.place(0..part.len()))?
            }
            Direction::Read => {
                stage.resize(part.len(), 0);
                read(storage, &pattern, &mut stage).inspect(|&found| memory.write(0, &stage[..found]))?
            }
        };
        if moved < part.len() {
            return Ok(start + moved);
        }
    }
    Ok(pattern.size())
}

fn write(storage: &Storage, pattern: &Pattern, bytes: &[u8]) -> Result<usize> {
    each_run(pattern, |offset, part| storage.write(offset, &bytes[part.clone()]).map(|()| part.len()))
}

fn read(storage: &Storage, pattern: &Pattern, bytes: &mut [u8]) -> Result<usize> {
    each_run(pattern, |offset, part| storage.read(offset, &mut bytes[part]))
}

/// Stops after the first that fails or falls short.
fn each_run(
    pattern: &Pattern,
    mut access: impl FnMut(i64, std::ops::Range<usize>) -> Result<usize>,
) -> Result<usize> {
    let (mut moved, mut expected) = (Ok(0), 0);
    pattern.visit_runs(|run| {
        let part = expected..expected + (run.end - run.start) as usize;
        expected = part.end;
        if moved.as_ref().is_ok_and(|&moved| moved == part.start) {
            moved = access(run.start, part.clone()).map(|more| part.start + more);
        }
    });
    moved
}

fn sieve(storage: &Storage, pattern: &Pattern, memory: View) -> Result<usize> {
    let (mut stage, mut done) = (Vec::new(), 0);
    while done < pattern.size() {
        let start = pattern.part(done..done + 1).bounds().start;
        let end = pattern.part(pattern.packed_at(start..start + STAGE as i64)).bounds().end;
        stage.resize((end - start) as usize, 0);
        let found = storage.read(start, &mut stage)?;
        let part = pattern.packed_at(start..start + found as i64);
        // SAFETY: the part lies within what has been read, and the view is gone before the stage changes.
        memory.part(part.clone()).copy_from(&unsafe {
            pattern.part(part.clone()).view(stage.as_mut_ptr().wrapping_offset(-start as isize))
        });
        done = part.end;
        if found < stage.len() {
            break;
        }
    }
    Ok(done)
}
