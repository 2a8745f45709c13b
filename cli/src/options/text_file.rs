//! Reading host and option files.

use dalsegno_launcher::failure::{Failure, Result};

/// A file that a person has written, in any editor: UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &std::path::Path) -> Result<String> {
    let bytes = std::fs::read(path)
        .map_err(|cause| Failure::usage(format!("cannot read {}: {cause}", path.display())))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
