//! Heat spreading over a plate whose top and bottom edges are joined, and whose sides are held cold.
//!
//! Each rank has a band of rows. It swaps several halo rows with its neighbours at once, and then
//! takes as many steps alone. With the default width a halo is 512 KiB, so it is pipelined.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use clap::{Arg, Command, value_parser};
use dalsegno::{Communicator, Error, Result};
use serde::{Deserialize, Serialize};

use crate::{count, mix, parse};

/// Steps between two swaps of halos, and so a halo's depth in rows.
const HALO: usize = 8;
const SWAPS_PER_REPORT: usize = 5;
const SWAPS_PER_CHECKPOINT: usize = 7;
const UPWARD: i32 = 0;
const DOWNWARD: i32 = 1;

/// All that a restarted rank needs.
#[derive(Serialize, Deserialize)]
struct Band {
    swaps: usize,
    width: usize,
    first_row: usize,
    /// Row by row, with a halo above and below.
    cells: Vec<f64>,
}

pub fn main(argv: impl IntoIterator<Item = OsString>) -> Result<()> {
    run(argv, || {})
}

/// A test can slow it down `before_each_swap`.
pub fn run(argv: impl IntoIterator<Item = OsString>, before_each_swap: impl Fn()) -> Result<()> {
    let history = Arg::new("history").long("history").value_name("FILE").value_parser(value_parser!(PathBuf));
    let command = Command::new("heat").about("A 2-D heat simulation").args([
        count("width", "8192", "Columns"),
        count("height", "128", "Rows; raised to 8 for each rank if there are fewer"),
        count("steps", "320", "Time steps; rounded up to a multiple of 8"),
        history.help("Also write the reports to this file"),
    ]);
    let (matches, number) = parse(command, argv);
    if number("width") < 3 {
        return Err(Error::Misuse("the plate needs at least 3 columns"));
    }

    let mut job = dalsegno::init()?;
    let world = job.world();
    let history = matches.get_one::<PathBuf>("history").filter(|_| world.rank() == 0);
    history.into_iter().try_for_each(|path| job.protect_file(path))?;
    let restored: Option<Band> = job.restore()?;
    let mut history: Option<File> = match history {
        Some(path) if restored.is_some() => Some(OpenOptions::new().append(true).open(path)?),
        Some(path) => Some(File::create(path)?),
        None => None,
    };
    let mut band = restored.unwrap_or_else(|| Band::new(&world, number("width"), number("height")));

    let mut scratch = band.cells.clone();
    while band.swaps < number("steps").div_ceil(HALO) {
        before_each_swap();
        band.swap_halos(&world)?;
        (1..=HALO).for_each(|step| band.step(&mut scratch, step));
        band.swaps += 1;
        if band.swaps.is_multiple_of(SWAPS_PER_REPORT) {
            let report = band.report(&world)?;
            if world.rank() == 0 {
                println!("{report}");
                history.iter_mut().try_for_each(|file| writeln!(file, "{report}"))?;
            }
        }
        if job.checkpoint_due()? || band.swaps.is_multiple_of(SWAPS_PER_CHECKPOINT) {
            job.checkpoint(&band)?;
        }
    }
    println!("rank {} ends with checksum {:016x}", world.rank(), band.checksum());
    job.finalize()
}

impl Band {
    fn new(world: &Communicator, width: usize, height: usize) -> Self {
        let height = height.max(HALO * world.size());
        let [first_row, end_row] = [world.rank(), world.rank() + 1].map(|rank| rank * height / world.size());
        let mut cells = vec![0.0; (end_row - first_row + 2 * HALO) * width];
        for (row, cells) in (first_row..end_row).zip(cells.chunks_mut(width).skip(HALO)) {
            for (column, cell) in cells.iter_mut().enumerate().take(width - 1).skip(1) {
                // Scattered hot patches of 16 by 16 cells.
                *cell = if mix((row / 16 * width + column / 16) as u64).is_multiple_of(7) {
                    1000.0
                } else {
                    20.0
                };
            }
        }
        Self { swaps: 0, width, first_row, cells }
    }

    fn swap_halos(&mut self, world: &Communicator) -> Result<()> {
        let (above, below) =
            ((world.rank() + world.size() - 1) % world.size(), (world.rank() + 1) % world.size());
        let halo = HALO * self.width;
        let (top, rest) = self.cells.split_at_mut(halo);
        let (own, bottom) = rest.split_at_mut(rest.len() - halo);
        dalsegno::scope(|scope| {
            world.irecv(scope, top, above, DOWNWARD)?;
            world.irecv(scope, bottom, below, UPWARD)?;
            world.isend(scope, &own[..halo], above, UPWARD)?;
            world.isend(scope, &own[own.len() - halo..], below, DOWNWARD)?;
            Ok(())
        })
    }

    /// One Jacobi step. The `step`-th since the swap can be right only that many rows from the edge.
    fn step(&mut self, next: &mut Vec<f64>, step: usize) {
        let width = self.width;
        for row in step..self.cells.len() / width - step {
            let [above, here, below] = [row - 1, row, row + 1].map(|row| &self.cells[row * width..][..width]);
            let next = &mut next[row * width..][..width];
            for column in 1..width - 1 {
                next[column] = 0.2
                    * (here[column] + here[column - 1] + here[column + 1] + above[column] + below[column]);
            }
        }
        std::mem::swap(&mut self.cells, next);
    }

    /// The same whatever the number of ranks.
    fn report(&self, world: &Communicator) -> Result<String> {
        let (mut hottest, mut checksum) =
            ([self.own().iter().copied().fold(0.0, f64::max)], [self.checksum()]);
        world.allreduce(&mut hottest, f64::max)?;
        world.allreduce(&mut checksum, u64::wrapping_add)?;
        Ok(format!(
            "step {:5}  hottest {:14.9}  checksum {:016x}",
            self.swaps * HALO,
            hottest[0],
            checksum[0]
        ))
    }

    /// Depends on every bit of every cell, and on its place.
    fn checksum(&self) -> u64 {
        let placed = self.own().iter().zip((self.first_row * self.width) as u64..);
        placed.fold(0, |sum, (cell, place)| sum.wrapping_add(mix(cell.to_bits() ^ place)))
    }

    fn own(&self) -> &[f64] {
        &self.cells[HALO * self.width..self.cells.len() - HALO * self.width]
    }
}
