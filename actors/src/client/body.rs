//! Reads a reply incrementally, so that a list takes the memory of one object and not of a whole page.

use std::{ops::Range, time::Duration};

use http_body_util::BodyExt;
use serde::de::IgnoredAny;

use super::{Connection, RequestError, pool::ResponseBody};

/// The size limit for a reply, for an item of a list, and for a line of a watch.
pub(super) const MAX_BYTES: usize = 16 << 20;

pub(super) struct BodyReader {
    connection: Connection,
    body: ResponseBody,
    /// The longest that the server may stay silent.
    idle_timeout: Duration,
    buffer: Vec<u8>,
    consumed: usize,
}

impl BodyReader {
    pub fn new(connection: Connection, body: ResponseBody, idle_timeout: Duration) -> Self {
        Self { connection, body, idle_timeout, buffer: Vec::new(), consumed: 0 }
    }

    pub fn set_idle_timeout(&mut self, idle_timeout: Duration) {
        self.idle_timeout = idle_timeout;
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    fn consume(&mut self, length: usize) -> Range<usize> {
        self.consumed += length;
        self.consumed - length..self.consumed
    }

    /// Reads one more frame into the buffer. Returns false at the end of the body.
    async fn fill(&mut self) -> Result<bool, RequestError> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        if self.buffer.is_empty() {
            // An idle watch keeps no buffer.
            self.buffer = Vec::new();
        }
        let Some(frame) = self.connection.within(self.idle_timeout, self.body.frame()).await? else { return Ok(false) };
        let frame = frame.map_err(|error| RequestError::from_transport(&error))?;
        self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if self.buffer.len() > MAX_BYTES { Err(RequestError::Oversized) } else { Ok(true) }
    }

    pub async fn read_to_end(mut self) -> Result<Vec<u8>, RequestError> {
        while self.fill().await? {}
        Ok(self.buffer)
    }

    /// The next line, or `None` at the end.
    pub async fn next_line(&mut self) -> Result<Option<&[u8]>, RequestError> {
        let mut searched = 0;
        loop {
            if let Some(at) = memchr::memchr(b'\n', &self.unread()[searched..]) {
                let line = self.consume(searched + at + 1);
                return Ok(Some(&self.buffer[line]));
            }
            searched = self.unread().len();
            if !self.fill().await? {
                return if searched == 0 { Ok(None) } else { Err(RequestError::lost()) };
            }
        }
    }

    /// Skips white space. If `punctuation` comes next, consumes it and returns true.
    pub async fn consume_if(&mut self, punctuation: u8) -> Result<bool, RequestError> {
        loop {
            self.consumed = self.buffer.len() - self.unread().trim_ascii_start().len();
            if let Some(&next) = self.unread().first() {
                self.consumed += usize::from(next == punctuation);
                return Ok(next == punctuation);
            }
            if !self.fill().await? {
                return Err(RequestError::lost());
            }
        }
    }

    /// The next JSON value, which must not be a bare number.
    pub async fn next_value(&mut self) -> Result<&[u8], RequestError> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(self.unread()).into_iter::<IgnoredAny>();
            match values.next() {
                Some(Ok(_)) => {
                    let value = self.consume(values.byte_offset());
                    return Ok(&self.buffer[value]);
                }
                // serde_json calls a number invalid if the buffer ends after its point, its `e` or a sign.
                Some(Err(_)) if self.unread().last().is_some_and(|last| b".eE+-".contains(last)) => {}
                Some(Err(error)) if !error.is_eof() => return Err(RequestError::Undecodable),
                _ => {}
            }
            // Read until the buffer has doubled. Otherwise a large object would be scanned again for each frame.
            let buffered = self.unread().len();
            let enough = (buffered * 2).min(MAX_BYTES / 2).max(buffered);
            while self.unread().len() <= enough && self.fill().await? {}
            if self.unread().len() == buffered {
                return Err(RequestError::lost());
            }
        }
    }
}
