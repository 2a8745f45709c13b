//! Reading the catalog of a job that has ended, without changing it.

use std::path::Path;
use std::sync::Arc;

use dalsegno_core::Algorithms;
use dalsegno_logging::{DiskSpan, LOG_FORMATS};
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::{Life, codec};
use rocksdb::{DB, DBRecoveryMode, Direction, IteratorMode, Options};
use serde::de::DeserializeOwned;

use super::{CATALOG_FORMAT, Catalog, Closing, JobRecord, RankCatalog, key};
use crate::{AgentError, Result};

impl Catalog {
    pub fn open_to_read(dir: &Path) -> Result<(Self, JobRecord)> {
        let mut options = Options::default();
        // By default, RocksDB silently drops all that follows a damaged entry.
        options.set_wal_recovery_mode(DBRecoveryMode::AbsoluteConsistency);
        options.set_max_open_files(64);
        let damaged = |what: String| AgentError::Damaged { path: dir.into(), what };
        let db = DB::open_for_read_only(&options, dir, false).map_err(|cause| damaged(cause.into()))?;
        let stored = db.get(key(b'j', &[])).map_err(|cause| damaged(cause.into()))?;
        let mut stored = stored.ok_or_else(|| damaged("it does not describe its job".into()))?;
        let catalog = Self { db: Arc::new(db) };
        let is_in = |format: u32| {
            let mut heads = LOG_FORMATS.flat_map(|log_format| catalog.encode(&(format, log_format)));
            heads.any(|head| stored.starts_with(&head))
        };
        if is_in(1) {
            stored.extend(catalog.encode(&Algorithms::FewestPeers)?);
        } else if !is_in(CATALOG_FORMAT) {
            return Err(catalog.failed("its format is another version's"));
        }
        Ok((catalog, codec::decode(&stored).map_err(|cause| damaged(cause.to_string()))?))
    }
}

impl RankCatalog {
    pub fn closing(&self) -> Result<Option<Closing>> {
        Ok(self.all(b'f')?.pop())
    }

    /// By receiver, and then in the order of sending.
    pub fn spans(&self) -> Result<Vec<DiskSpan>> {
        self.all(b's')
    }

    pub fn checkpoints(&self) -> Result<Vec<Record>> {
        self.all(b'c')
    }

    pub fn lives(&self) -> Result<Vec<Life>> {
        self.all(b'h')
    }

    pub fn sealed_batches(&self) -> impl Iterator<Item = Result<Box<[u8]>>> {
        self.values(b'e')
    }

    fn all<T: DeserializeOwned>(&self, kind: u8) -> Result<Vec<T>> {
        self.values(kind)
            .map(|value| codec::decode(&value?).map_err(|cause| self.catalog.failed(cause)))
            .collect()
    }

    fn values(&self, kind: u8) -> impl Iterator<Item = Result<Box<[u8]>>> {
        let prefix = key(kind, &[self.rank]);
        let entries = self.catalog.db.iterator(IteratorMode::From(&prefix, Direction::Forward));
        entries
            .take_while(move |entry| entry.as_ref().map_or(true, |(key, _)| key.starts_with(&prefix)))
            .map(|entry| entry.map(|(_, value)| value).map_err(|cause| self.catalog.failed(cause)))
    }
}
