//! Reads a reply piece by piece, so that a list costs the memory of one object and not of a page.

use std::{ops::Range, time::Duration};

use http_body_util::BodyExt;
use serde::de::IgnoredAny;

use super::{Connection, RequestError, transport::ResponseBody};

/// The cap on a reply, an item of a list, and a line of a watch.
pub(super) const MAX_BYTES: usize = 16 << 20;

pub(super) struct Reader {
    connection: Connection,
    body: ResponseBody,
    /// The longest that the server may stay silent.
    patience: Duration,
    buffer: Vec<u8>,
    consumed: usize,
}

impl Reader {
    pub fn new(connection: Connection, body: ResponseBody, patience: Duration) -> Self {
        Self { connection, body, patience, buffer: Vec::new(), consumed: 0 }
    }

    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    fn consume(&mut self, length: usize) -> Range<usize> {
        self.consumed += length;
        self.consumed - length..self.consumed
    }

    /// Reads more, and returns false at the end.
    async fn fill(&mut self) -> Result<bool, RequestError> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        if self.buffer.is_empty() {
            // An idle watch keeps no buffer.
            self.buffer = Vec::new();
        }
        let Some(frame) = self.connection.within(self.patience, self.body.frame()).await? else { return Ok(false) };
        let frame = frame.map_err(|error| RequestError::from_transport(&error))?;
        self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if self.buffer.len() > MAX_BYTES { Err(RequestError::Oversized) } else { Ok(true) }
    }

    pub async fn whole(mut self) -> Result<Vec<u8>, RequestError> {
        while self.fill().await? {}
        Ok(self.buffer)
    }

    /// The next line, or `None` at the end.
    pub async fn line(&mut self) -> Result<Option<&[u8]>, RequestError> {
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

    /// Consumes `punctuation` if it comes next.
    pub async fn eat(&mut self, punctuation: u8) -> Result<bool, RequestError> {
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
    pub async fn value(&mut self) -> Result<&[u8], RequestError> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(self.unread()).into_iter::<IgnoredAny>();
            match values.next() {
                Some(Ok(_)) => {
                    let value = self.consume(values.byte_offset());
                    return Ok(&self.buffer[value]);
                }
                Some(Err(error)) if !error.is_eof() => return Err(RequestError::Undecodable),
                _ => {}
            }
            // Doubling keeps a large object from being scanned once for each frame.
            let held = self.unread().len();
            while self.unread().len() <= (held * 2).min(MAX_BYTES / 2).max(held) && self.fill().await? {}
            if self.unread().len() == held {
                return Err(RequestError::lost());
            }
        }
    }
}
