//! Recognising a rank's text in lines that it shared with its children.

/// Whether `shown` is `own` with other text put in. In each line, the rank may have written the beginning
/// and the end.
pub fn is_woven_into(mut own: &[u8], shown: &[u8]) -> bool {
    for line in shown.split_inclusive(|&byte| byte == b'\n') {
        let same = own.iter().zip(line).take_while(|(one, other)| one == other).count();
        own = &own[same..];
        let rest = &line[same..];
        let within = &own[..own.len().min(rest.len() + 1)];
        let end = within.iter().position(|&byte| byte == b'\n').map_or(within.len(), |newline| newline + 1);
        // Every whole line ends in a newline, so that alone says nothing.
        if &own[..end] != b"\n" && rest.ends_with(&own[..end]) {
            own = &own[end..];
        }
    }
    own.is_empty()
}
