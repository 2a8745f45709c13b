//! The hints that an object knows, and their values.

use super::{INFOS, Info};
use crate::abi::*;
use crate::failure::Result;

pub struct Hints(Info);

impl Hints {
    pub fn new(defaults: &[(&str, &str)], given: InfoHandle) -> Result<Self> {
        let hints =
            Self(Vec::from_iter(defaults.iter().map(|&(key, value)| (key.into(), value.into()))).into());
        hints.set(given).map(|()| hints)
    }

    /// Other keys are ignored.
    pub fn set(&self, given: InfoHandle) -> Result<()> {
        if given == MPI_INFO_NULL {
            return Ok(());
        }
        for (key, value) in INFOS.get(given)?.borrow().iter() {
            self.0
                .borrow_mut()
                .iter_mut()
                .filter(|(known, _)| known == key)
                .for_each(|its| its.1.clone_from(value));
        }
        Ok(())
    }

    /// `None` if it is not of that type.
    pub fn get<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        let all = self.0.borrow();
        str::from_utf8(&all.iter().find(|(known, _)| known == key.as_bytes())?.1).ok()?.trim().parse().ok()
    }

    pub fn report(&self, info: Out<InfoHandle>) -> Result<()> {
        info.set(INFOS.insert(self.0.clone())?.handle)
    }
}
