//! Making a field of `Options` from an option's text, or from the lack of one.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::error::{Parsed, ValueError};

type Text<'a> = Option<&'a OsStr>;

pub fn optional<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(Text) -> Parsed<Option<T>> {
    move |text| text.map(|text| parse(&text.to_string_lossy())).transpose()
}

pub fn or<T: Clone>(default: T, parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(Text) -> Parsed<T> {
    move |text| text.map_or_else(|| Ok(default.clone()), |text| parse(&text.to_string_lossy()))
}

/// For an option that may be repeated.
pub fn each<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(Text) -> Parsed<Vec<T>> {
    move |text| text.into_iter().flat_map(repeats).map(|text| parse(&text.to_string_lossy())).collect()
}

/// Paths and commands need not be UTF-8.
pub fn verbatim<T: From<OsString>>(text: Text) -> Parsed<Option<T>> {
    Ok(text.map(|text| text.to_owned().into()))
}

pub fn command(text: Text) -> Parsed<Option<OsString>> {
    match text {
        Some(text) if text.to_string_lossy().trim().is_empty() => Err(ValueError::Empty),
        _ => verbatim(text),
    }
}

/// Each as it is written and with its links followed, since a program may name it in either way.
pub fn folders(text: Text) -> Parsed<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for text in text.into_iter().flat_map(repeats) {
        let path = absolute(text);
        if text.is_empty() || path.is_file() {
            return Err(ValueError::Folder(text.display().to_string()));
        }
        let followed = path
            .ancestors()
            .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
        folders.extend(followed.into_iter().chain([path]));
    }
    Ok(folders)
}

pub fn absolute(path: &OsStr) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// Makes one text of a repeated option's values. No argument can hold a NUL.
pub fn join_repeats(texts: impl IntoIterator<Item = OsString>) -> OsString {
    texts.into_iter().collect::<Vec<_>>().join("\0".as_ref())
}

pub fn repeats(text: &OsStr) -> impl Iterator<Item = &OsStr> {
    text.as_bytes().split(|&byte| byte == 0).map(OsStr::from_bytes)
}
