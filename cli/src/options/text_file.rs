//! Reading host and option files.

use dalsegno_launcher::failure::{Failure, Result};

/// A file that a person has written, in any editor.
pub fn read_text(path: &std::path::Path) -> Result<String> {
    let unreadable = |why: String| Failure::usage(format!("cannot read {}: {why}", path.display()));
    let bytes = std::fs::read(path).map_err(|cause| unreadable(cause.to_string()))?;
    let units = |read: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes[2..].as_chunks().0.iter().map(|&unit| read(unit)).collect::<Vec<_>>())
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => units(u16::from_le_bytes),
        [0xfe, 0xff, ..] => units(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).into(),
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
