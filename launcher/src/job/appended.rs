//! The files that the ranks append to. A rollback of the whole job names them, as it does not put them back.

use std::collections::BTreeSet;

const MOST_NAMED: usize = 16;

#[derive(Default)]
pub(super) struct Appended {
    paths: BTreeSet<String>,
    has_more: bool,
}

impl Appended {
    pub fn note(&mut self, path: String) {
        self.paths.insert(path);
        self.has_more |= self.paths.len() > MOST_NAMED && self.paths.pop_last().is_some();
    }

    pub fn warning(&self) -> Option<String> {
        let paths = Vec::from_iter(self.paths.iter().map(String::as_str)).join(", ");
        let more = if self.has_more { " and others" } else { "" };
        (!paths.is_empty()).then(|| {
            format!("only protected files are put back, so what is appended again may stand there twice: {paths}{more}")
        })
    }
}
