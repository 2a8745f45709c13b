//! Control messages and catalog records as bytes.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A value takes at most so many times its encoding in memory, as bincode counts it.
const GROWTH: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(String);

fn config() -> bincode::config::Configuration {
    bincode::config::standard()
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, CodecError> {
    bincode::serde::encode_to_vec(value, config()).map_err(|cause| CodecError(cause.to_string()))
}

/// As [`encode`], at the end of `bytes`.
pub fn encode_into(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<usize, CodecError> {
    bincode::serde::encode_into_std_write(value, bytes, config())
        .map_err(|cause| CodecError(cause.to_string()))
}

/// What a length in `bytes` can make this allocate is bounded by how many bytes there really are.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    match (bytes.len() * GROWTH).checked_ilog2().unwrap_or(0) {
        0..20 => decode_within::<T, { 1 << 20 }>(bytes),
        20..26 => decode_within::<T, { 1 << 26 }>(bytes),
        _ => decode_within::<T, { 1 << 33 }>(bytes),
    }
}

fn decode_within<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, CodecError> {
    match bincode::serde::decode_from_slice(bytes, config().with_limit::<LIMIT>()) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok(_) => Err(CodecError("bytes are left over".into())),
        Err(cause) => Err(CodecError(cause.to_string())),
    }
}

/// Appends a message to a stream: its length in four bytes, then its encoding.
pub fn frame(message: &impl Serialize, stream: &mut Vec<u8>) -> Result<(), CodecError> {
    let start = stream.len();
    stream.extend([0; 4]);
    let len = encode_into(message, stream)?;
    let len = u32::try_from(len).map_err(|_| CodecError("a message is too long".into()))?;
    stream[start..start + 4].copy_from_slice(&len.to_le_bytes());
    Ok(())
}

/// Writes one message as [`frame`] does.
pub fn write_to(message: &impl Serialize, mut stream: impl io::Write) -> io::Result<()> {
    let mut bytes = Vec::new();
    frame(message, &mut bytes).map_err(io::Error::other)?;
    stream.write_all(&bytes)
}

/// Cuts a stream of bytes back into the messages that [`frame`] wrote.
#[derive(Debug, Default)]
pub struct Unframer {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Unframer {
    const READ: usize = 16 << 10;

    /// Calls `read` once with room for more bytes, and returns its count.
    pub fn fill<E>(&mut self, read: impl FnOnce(&mut [u8]) -> Result<usize, E>) -> Result<usize, E> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        // The buffer grows with what has arrived, never with what a length claims.
        if self.buffer.len() < self.end + Self::READ {
            self.buffer.resize(2 * self.end + Self::READ, 0);
        }
        read(&mut self.buffer[self.end..]).inspect(|count| self.end += count)
    }

    /// Waits for the next message. `None` if the stream ends between two.
    pub fn read_from<T: DeserializeOwned>(&mut self, mut stream: impl io::Read) -> io::Result<Option<T>> {
        loop {
            if let Some(message) =
                self.take().map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?
            {
                return Ok(Some(message));
            }
            match self.fill(|room| stream.read(room)) {
                Ok(0) if self.start == self.end => return Ok(None),
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(cause) if cause.kind() != io::ErrorKind::Interrupted => return Err(cause),
                _ => {}
            }
        }
    }

    pub fn take<T: DeserializeOwned>(&mut self) -> Result<Option<T>, CodecError> {
        let Some((len, rest)) = self.buffer[self.start..self.end].split_first_chunk() else {
            return Ok(None);
        };
        let Some(message) = rest.get(..u32::from_le_bytes(*len) as usize) else { return Ok(None) };
        self.start += 4 + message.len();
        decode(message).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_arriving_a_byte_at_a_time() {
        let sent = ["a".to_owned(), String::new(), "b".repeat(40_000)];
        let mut stream = Vec::new();
        sent.iter().for_each(|message| frame(message, &mut stream).unwrap());
        let (mut unframer, mut received) = (Unframer::default(), Vec::<String>::new());
        for byte in stream {
            let deliver = |room: &mut [u8]| {
                room[0] = byte;
                Ok::<_, ()>(1)
            };
            unframer.fill(deliver).unwrap();
            received.extend(unframer.take().unwrap());
        }
        assert_eq!(received, sent);
    }
}
