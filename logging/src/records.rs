//! Putting the journal's records together again from their chunks among a rank's events.

use dalsegno_core::Event;

#[derive(Debug, Default)]
pub struct Records {
    calls: Option<u64>,
    /// `None` between two records, and inside one whose beginning was trimmed.
    open: Option<Vec<u8>>,
}

impl Records {
    /// Takes the next event. If that ends a record, returns it with the number of library calls before
    /// it, where the events so far have given one. A record that a death cut short is dropped.
    pub fn take(&mut self, event: Event) -> Option<(Option<u64>, Vec<u8>)> {
        match event {
            Event::Calls { count } => self.calls = Some(count),
            Event::Chunk(chunk) => {
                if chunk.is_first {
                    self.open = Some(Vec::new());
                }
                self.open.as_mut()?.extend(chunk.bytes.iter().take(chunk.len.into()));
                return self.open.take_if(|_| chunk.is_last).map(|record| (self.calls, record));
            }
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use dalsegno_core::Chunk;

    use super::*;
    use crate::{decode_event, encode_event};

    fn chunks(record: &[u8]) -> Vec<Event> {
        Chunk::split(record).map(|chunk| decode_event(encode_event(Event::Chunk(chunk))).unwrap()).collect()
    }

    #[test]
    fn whole_records_come_back_and_torn_ones_do_not() {
        for len in [1, 21, 22, 23, 44, 1000] {
            let record: Vec<u8> = (0..len).map(|at| at as u8).collect();
            let other = chunks(&[7; 50]);
            let calls = [Event::Calls { count: 9 }];
            let events = [&other[1..], &chunks(&record), &other[..2], &calls, &chunks(&record)].concat();
            let mut records = Records::default();
            let found: Vec<_> = events.into_iter().filter_map(|event| records.take(event)).collect();
            assert_eq!(found, [(None, record.clone()), (Some(9), record)]);
        }
    }
}
