//! What a job of format 1 has in place of an early journal: a rank's clock readings from before it joined.
//! Its start-up is replayed with them for as long as it runs, so each of its later lines has them too.

use serde::{Deserialize, Serialize};

/// The file that held them is mostly zeros, so a line keeps only its other bytes, each with its place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EarlyClocks {
    len: usize,
    bytes: Vec<(usize, u8)>,
}

// The file has a version, a checksum of the command line, a count for each clock, and then the readings.
const CLOCKS: usize = 6;
const COUNTS_AT: usize = 16;
const READINGS_AT: usize = COUNTS_AT + 4 * CLOCKS;
const MOST_READINGS: usize = 1024;
const FILE_LEN: usize = READINGS_AT + 8 * CLOCKS * MOST_READINGS + 8;

impl EarlyClocks {
    pub(crate) fn of_file(file: &[u8]) -> Self {
        Self {
            len: file.len(),
            bytes: file.iter().copied().enumerate().filter(|&(_, byte)| byte != 0).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// For each clock, in order.
    pub(crate) fn readings(&self) -> Vec<Vec<u64>> {
        let mut file = vec![0; FILE_LEN];
        self.bytes
            .iter()
            .filter(|(place, _)| *place < FILE_LEN)
            .for_each(|&(place, byte)| file[place] = byte);
        let counts = file[COUNTS_AT..READINGS_AT]
            .as_chunks()
            .0
            .iter()
            .map(|&count| u32::from_ne_bytes(count) as usize);
        let clocks = file[READINGS_AT..].as_chunks().0.chunks(MOST_READINGS).zip(counts);
        clocks
            .map(|(readings, count)| {
                readings.iter().take(count).map(|&value| u64::from_ne_bytes(value)).collect()
            })
            .collect()
    }
}
