//! A checkpoint's file: a magic word, the format, the library's state, the journal's, then the program's.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::digest::{DigestWriter, FileDigest};

/// The magic word and the format, which changes whenever the layout or the library's state does.
const HEAD: &[u8; 12] = b"dalsckpt\x02\0\0\0";
/// This format lacks the journal's state.
const FIRST_HEAD: &[u8; 12] = b"dalsckpt\x01\0\0\0";
/// Decoding follows a checksum, so this bound only has to stop a state of the wrong type.
const LIMIT: usize = 1 << 36;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckpointError {
    #[error("cannot {action} the {} {}: {cause}", kind(path), path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the {} {} is damaged: {what}", kind(path), path.display())]
    Damaged { path: PathBuf, what: &'static str },
    #[error("the state cannot be saved: {0}")]
    Encode(String),
    #[error(
        "the saved state cannot be read as the type given to restore ({0}); the two types must be the \
         same, and must not need a self-describing format, as untagged, flattened and skipped fields do"
    )]
    Decode(String),
}

type Result<T> = std::result::Result<T, CheckpointError>;

/// A checkpoint that has been read and checked.
pub struct Contents<Library> {
    pub library: Library,
    /// The open files and the timers, as the journal encodes them.
    pub journal: Vec<u8>,
    bytes: Vec<u8>,
    state_at: usize,
}

impl<Library> Contents<Library> {
    /// The program's state, for [`decode_state`].
    pub fn state(&self) -> &[u8] {
        &self.bytes[self.state_at..]
    }
}

/// Of a checkpoint or a snapshot.
pub fn path(dir: &Path, number: u64) -> PathBuf {
    dir.join(crate::numbering::file_name(number))
}

pub fn write(
    path: &Path,
    library: &impl Serialize,
    journal: &[u8],
    state: &(impl Serialize + ?Sized),
) -> Result<FileDigest> {
    let failed = |cause| CheckpointError::File { action: "write", path: path.into(), cause };
    // A file of this name can only be a dead incarnation's, which no catalog or line ever got.
    let file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path).map_err(failed)?;
    let mut out = BufWriter::with_capacity(64 << 10, DigestWriter::new(file));
    out.write_all(HEAD).map_err(failed)?;
    bincode::serde::encode_into_std_write((library, journal, state), &mut out, config()).map_err(
        |error| match error {
            bincode::error::EncodeError::Io { inner, .. } => failed(inner),
            other => CheckpointError::Encode(other.to_string()),
        },
    )?;
    out.flush().map_err(failed)?;
    Ok(out.get_ref().digest)
}

/// Checks a file against its digest without holding it in memory.
pub fn check(path: &Path, digest: FileDigest) -> Result<()> {
    copy_checked(path, digest, io::sink()).map(drop)
}

pub fn read<Library: DeserializeOwned>(path: &Path, digest: FileDigest) -> Result<Contents<Library>> {
    let bytes = copy_checked(path, digest, Vec::new())?;
    let damaged = |what| CheckpointError::Damaged { path: path.into(), what };
    let decoded = match bytes.split_first_chunk() {
        Some((HEAD, body)) => bincode::serde::decode_from_slice(body, config()),
        Some((FIRST_HEAD, body)) => bincode::serde::decode_from_slice(body, config())
            .map(|(library, used)| ((library, Vec::new()), used)),
        _ => return Err(damaged("its format is another version's")),
    };
    let ((library, journal), used) = decoded.map_err(|_| damaged("the library's state cannot be decoded"))?;
    Ok(Contents { library, journal, state_at: HEAD.len() + used, bytes })
}

/// Reads no further than the library's state, and so cannot check the digest.
pub fn read_library<Library: DeserializeOwned>(path: &Path) -> Result<Library> {
    const LIBRARY_LIMIT: usize = 1 << 28;
    let opened = File::open(path)
        .map(io::BufReader::new)
        .and_then(|mut file| file.seek_relative(HEAD.len() as i64).map(|()| file));
    let mut file =
        opened.map_err(|cause| CheckpointError::File { action: "read", path: path.into(), cause })?;
    let config = bincode::config::standard().with_fixed_int_encoding().with_limit::<LIBRARY_LIMIT>();
    bincode::serde::decode_from_std_read(&mut file, config).map_err(|_| CheckpointError::Damaged {
        path: path.into(),
        what: "the library's state cannot be decoded",
    })
}

pub fn encode_state(state: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    bincode::serde::encode_to_vec(state, config()).map_err(|cause| CheckpointError::Encode(cause.to_string()))
}

pub fn decode_state<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bincode::serde::decode_from_slice(bytes, config()) {
        Ok((state, used)) if used == bytes.len() => Ok(state),
        Ok(_) => Err(CheckpointError::Decode("bytes are left over".into())),
        Err(cause) => Err(CheckpointError::Decode(cause.to_string())),
    }
}

fn kind(path: &Path) -> &'static str {
    let is_snapshot = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"snapshot"));
    if is_snapshot { "snapshot" } else { "checkpoint" }
}

fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_fixed_int_encoding().with_limit::<LIMIT>()
}

fn copy_checked<W: Write>(path: &Path, digest: FileDigest, out: W) -> Result<W> {
    let mut digesting = DigestWriter::new(out);
    let copied = File::open(path).and_then(|mut file| io::copy(&mut file, &mut digesting));
    copied.map_err(|cause| CheckpointError::File { action: "read", path: path.into(), cause })?;
    if digesting.digest != digest {
        return Err(CheckpointError::Damaged { path: path.into(), what: "it does not match its checksum" });
    }
    Ok(digesting.out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_comes_back_whole_or_not_at_all() {
        let dir = tempfile::tempdir().unwrap();
        let path = path(dir.path(), 3);
        let library = (9u64, "library".to_owned());
        let state = (vec![1.5f64, -0.0], Some(None::<u8>), "text".to_owned());
        let digest = write(&path, &library, b"journal", &state).unwrap();

        let contents = read::<(u64, String)>(&path, digest).unwrap();
        assert_eq!(contents.library, library);
        assert_eq!(state, decode_state(contents.state()).unwrap());
        assert!(matches!(decode_state::<Vec<f64>>(contents.state()), Err(CheckpointError::Decode(_))));

        let whole = std::fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 0x10;
            for damaged in [&flipped[..], &whole[..at]] {
                std::fs::write(&path, damaged).unwrap();
                assert!(matches!(check(&path, digest), Err(CheckpointError::Damaged { .. })));
            }
        }
    }
}
