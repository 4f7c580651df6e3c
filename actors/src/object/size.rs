//! How many bytes an API server needs to store a value.

use std::io;

use serde::Serialize;

/// The size of `json` as the API server encodes it. The server writes each `<`, `>`, `&`, U+2028 and U+2029 as six
/// bytes.
pub(crate) fn stored_size(json: &[u8]) -> usize {
    let markup = memchr::memchr3_iter(b'<', b'>', b'&', json).count();
    let is_separator = |at: &usize| matches!(json.get(at + 1..at + 3), Some([0x80, 0xA8 | 0xA9]));
    let separators = memchr::memchr_iter(0xE2, json).filter(is_separator).count();
    json.len() + 5 * markup + 3 * separators
}

/// The stored size of `value`, without building its JSON.
pub(crate) fn size_of(value: &(impl Serialize + ?Sized)) -> usize {
    struct ByteCounter(usize);
    impl io::Write for ByteCounter {
        // serde_json never splits a character between two writes.
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += stored_size(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    // `BufWriter` splits no write either. Without the buffer, each comma would cost a separate search.
    let mut counter = io::BufWriter::with_capacity(1024, ByteCounter(0));
    // Neither the counter nor the serialization of any of our types can fail.
    let _ = serde_json::to_writer(&mut counter, value);
    counter.into_inner().map_or(0, |counter| counter.0)
}
