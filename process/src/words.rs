//! Records in words.

use std::collections::BTreeMap;

use dalsegno_recovery::codec;

use crate::record::{Detail, Record, key, to_path};
use crate::table::{self, Kind};

/// Describes one rank's records, which it must be given in order.
#[derive(Default)]
pub struct Narrator {
    /// The files that have been opened, by key.
    names: BTreeMap<u32, String>,
}

impl Narrator {
    /// A line for each call.
    pub fn describe(&mut self, record: &[u8]) -> Vec<String> {
        match codec::decode(record) {
            Ok(Record { detail: Detail::Early(journal), .. }) => {
                crate::early::records(&journal).flat_map(|record| self.describe(record)).collect()
            }
            Ok(record) => vec![self.sentence(&record)],
            Err(cause) => vec![format!("a record of the journal that is damaged: {cause}")],
        }
    }

    pub(crate) fn learn(&mut self, key: u32, name: String) {
        self.names.insert(key, name);
    }

    pub(crate) fn sentence(&mut self, record: &Record) -> String {
        let &Record { label, result, .. } = record;
        let row = table::find(label.call.into());
        let mut name = to_path(&record.name).display().to_string();
        if matches!(record.detail, Detail::Opened { .. }) {
            self.learn(label.file, name.clone());
        } else if name.is_empty() {
            name = self.names.get(&label.file).cloned().unwrap_or_default();
        }
        let call = format!("{} {name}", row.map_or("", |row| row.name));
        let call = call.trim_end();
        match (&record.detail, row.map(|row| row.kind)) {
            (Detail::Start(start), _) => {
                for (_, _, path, _) in &start.inherited {
                    let path = to_path(path);
                    self.learn(
                        key(path.strip_prefix(to_path(&start.folder)).unwrap_or(path)),
                        path.display().to_string(),
                    );
                }
                format!("start as process {} in {}", start.process, to_path(&start.folder).display())
            }
            (Detail::Loaded(_), _) => format!("load {name}"),
            (Detail::Reading { .. }, _) => "a reading of a clock".into(),
            (Detail::Signal(signal), _) => format!("signal {}", signal.info[0] as u32),
            (Detail::Unrepeatable(cause), _) => format!("not repeatable: {cause}"),
            (Detail::Intent(_), _) => format!("about to {call}"),
            (Detail::Printed, _) => format!("print {result} bytes"),
            _ if result < 0 => {
                format!("{call}: {}", std::io::Error::from_raw_os_error(result.unsigned_abs() as i32))
            }
            (Detail::Read(_), _) => format!("{call}: {result} bytes, kept as a checksum"),
            (_, Some(Kind::Read(_) | Kind::Write(_) | Kind::Copy { .. })) => {
                format!("{call}: {result} bytes")
            }
            (_, Some(Kind::Spawn | Kind::Wait)) if result > 0 => format!("{call}: process {result}"),
            _ => call.into(),
        }
    }
}
