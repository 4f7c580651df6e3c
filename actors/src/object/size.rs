//! How many bytes an API server needs to store a value.

use std::io;

use serde::Serialize;

/// The size of `json` once the API server has encoded it: it writes `<`, `>`, `&`, U+2028 and U+2029 as six bytes.
pub(crate) fn stored_size(json: &[u8]) -> usize {
    let markup = memchr::memchr3_iter(b'<', b'>', b'&', json).count();
    let is_separator = |at: &usize| matches!(json.get(at + 1..at + 3), Some([0x80, 0xA8 | 0xA9]));
    let separators = memchr::memchr_iter(0xE2, json).filter(is_separator).count();
    json.len() + 5 * markup + 3 * separators
}

/// The stored size of `value`, without building its JSON.
pub(crate) fn size_of(value: &(impl Serialize + ?Sized)) -> usize {
    struct Meter(usize);
    impl io::Write for Meter {
        // serde_json never splits a character between two writes.
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += stored_size(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    // The buffer splits no write either, and spares the meter a search of each comma.
    let mut meter = io::BufWriter::with_capacity(1024, Meter(0));
    // Neither the meter nor any of our types can fail.
    let _ = serde_json::to_writer(&mut meter, value);
    meter.into_inner().map_or(0, |meter| meter.0)
}
