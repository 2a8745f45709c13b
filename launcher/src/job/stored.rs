//! Small files that are replaced whole: a magic word, the format, the value, and a checksum of all that.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use dalsegno_agent::{AgentError, create_private, sync_dir};
use dalsegno_core::checksum;
use dalsegno_recovery::codec::{self, CodecError};
use dalsegno_recovery::image::{IMAGE_FORMAT, IMAGE_FORMATS};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Why something could not be kept in a job's folder, or taken from it.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    #[error("{} is damaged: it does not match its checksum", .0.display())]
    Checksum(PathBuf),
    #[error("{} is damaged: {}", .0.display(), .1)]
    Undecodable(PathBuf, CodecError),
    #[error("{} is from a later version of Dalsegno", .0.display())]
    LaterFormat(PathBuf),
    #[error("cannot record standard input: {0}")]
    RecordInput(io::Error),
    #[error("cannot read the recorded input: {0}")]
    ReadInput(io::Error),
    #[error(transparent)]
    Folder(#[from] AgentError),
}

const MAGIC: &[u8; 8] = b"dalsegno";

/// With `durable`, it outlives a loss of power when this returns.
pub fn write(path: &Path, value: &impl Serialize, durable: bool) -> Result<(), StoreError> {
    let write = || {
        let mut bytes =
            [&MAGIC[..], &IMAGE_FORMAT.to_le_bytes(), &codec::encode(value).map_err(io::Error::other)?]
                .concat();
        bytes.extend(checksum(0, &bytes).to_le_bytes());
        let draft = format!("{}-0", path.display());
        let mut file = create_private(draft.as_ref())?;
        file.write_all(&bytes)?;
        durable.then(|| file.sync_data()).transpose()?;
        std::fs::rename(draft, path)?;
        path.parent().filter(|_| durable).map_or(Ok(()), sync_dir)
    };
    write().map_err(|cause: io::Error| StoreError::Write(path.into(), cause))
}

/// The first of these copies that is whole. `None` if there is no copy at all.
pub fn read_any<T: DeserializeOwned>(paths: &[PathBuf]) -> Result<Option<T>, StoreError> {
    paths.iter().filter(|path| path.exists()).map(|path| read(path)).reduce(Result::or).transpose()
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, StoreError> {
    read_extended(path, &[])
}

/// For a value that has gained a last field in each of these `formats`. In an earlier one that is zero, empty, or its first variant.
pub fn read_extended<T: DeserializeOwned>(path: &Path, formats: &[u32]) -> Result<T, StoreError> {
    let bytes = std::fs::read(path).map_err(|cause| StoreError::Read(path.into(), cause))?;
    let checked = bytes.split_last_chunk().filter(|(body, crc)| checksum(0, body).to_le_bytes() == **crc);
    let body = checked
        .and_then(|(body, _)| body.strip_prefix(MAGIC))
        .ok_or_else(|| StoreError::Checksum(path.into()))?;
    let (&format, value) = body
        .split_first_chunk()
        .filter(|&(&format, _)| IMAGE_FORMATS.contains(&u32::from_le_bytes(format)))
        .ok_or_else(|| StoreError::LaterFormat(path.into()))?;
    let padding = vec![0; formats.iter().filter(|&&later| later > u32::from_le_bytes(format)).count()];
    codec::decode(&[value, &padding].concat()).map_err(|cause| StoreError::Undecodable(path.into(), cause))
}
