//! Reads a stream of server-sent events, with a bound on the size of each.

use super::{EgressError, Reply, into_text, too_large};
use bytes::{Buf, Bytes};
use std::time::Duration;

/// A stream can last long after one large event.
const KEPT_LINE_BYTES: usize = 64 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct ServerEvent {
    /// Empty for an ordinary message.
    pub kind: String,
    pub data: String,
}

pub struct EventStream {
    reply: Reply,
    pub decoder: Decoder,
}

#[derive(Default)]
pub struct Decoder {
    pub last_id: Option<String>,
    pub retry: Option<Duration>,
    limit: usize,
    unread: Bytes,
    line: Vec<u8>,
    /// It counts only once its event is whole.
    id: Option<String>,
    kind: String,
    data: Vec<u8>,
    after_return: bool,
}

impl EventStream {
    pub fn new(reply: Reply, limit: usize) -> Self {
        Self { reply, decoder: Decoder::new(limit) }
    }

    /// The next event that has data. Nothing is lost if this future is dropped.
    pub async fn next(&mut self) -> Result<Option<ServerEvent>, EgressError> {
        loop {
            if let Some(event) = self.decoder.next_event()? {
                self.reply.room.iter().for_each(|room| room.settle(event.data.len()));
                return Ok(Some(event));
            }
            self.reply
                .make_room(self.decoder.line.len() + self.decoder.data.len(), self.decoder.limit)
                .await?;
            match self.reply.chunk().await? {
                Some(chunk) => self.decoder.feed(chunk),
                None => return Ok(None),
            }
        }
    }
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Only once `next_event` has given `None`.
    pub fn feed(&mut self, chunk: Bytes) {
        self.unread = chunk;
    }

    pub fn next_event(&mut self) -> Result<Option<ServerEvent>, EgressError> {
        while !self.unread.is_empty() {
            if std::mem::take(&mut self.after_return) && self.unread[0] == b'\n' {
                self.unread.advance(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', &self.unread);
            self.line.extend_from_slice(&self.unread.split_to(end.unwrap_or(self.unread.len())));
            if self.line.len() + self.data.len() > self.limit {
                return Err(too_large(self.limit));
            }
            if end.is_none() {
                break;
            }
            self.after_return = self.unread.get_u8() == b'\r';
            if !self.line.is_empty() {
                self.field();
                continue;
            }
            self.last_id = self.id.take().or(self.last_id.take());
            let kind = std::mem::take(&mut self.kind);
            let data = std::mem::take(&mut self.data);
            if !data.trim_ascii().is_empty() {
                return Ok(Some(ServerEvent { kind, data: into_text(data)? }));
            }
        }
        Ok(None)
    }

    fn field(&mut self) {
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        let (name, value) =
            memchr::memchr(b':', line).map_or((line, &[][..]), |colon| (&line[..colon], &line[colon + 1..]));
        let value = value.strip_prefix(b" ").unwrap_or(value);
        let text = || String::from_utf8_lossy(value).into_owned();
        match name {
            b"data" => {
                self.data.extend((!self.data.is_empty()).then_some(b'\n'));
                self.data.extend_from_slice(value);
            }
            b"event" if value != b"message" => self.kind = text(),
            b"id" => self.id = Some(text()),
            b"retry" => self.retry = text().parse().ok().map(Duration::from_millis),
            _ => {}
        }
        self.line.clear();
        self.line.shrink_to(KEPT_LINE_BYTES);
    }
}

#[test]
fn events_are_the_same_wherever_the_chunks_break() {
    let stream = "\u{feff}: hi\r\nid: 7\rdata:\r\revent: endpoint\ndata: /é\n\nevent: message\r\ndata: a\r\ndata:b\r\n\r\n".as_bytes();
    for size in 1..stream.len() {
        let mut decoder = Decoder::new(100);
        let mut events = Vec::new();
        for chunk in stream.chunks(size) {
            decoder.feed(Bytes::copy_from_slice(chunk));
            events.extend(
                std::iter::from_fn(|| decoder.next_event().unwrap())
                    .map(|event| event.kind + "|" + &event.data),
            );
        }
        assert_eq!(
            (events, decoder.last_id),
            (vec!["endpoint|/é".to_owned(), "|a\nb".to_owned()], Some("7".to_owned()))
        );
    }
    assert!(
        Decoder { limit: 5, unread: Bytes::from_static(b"data: 123"), ..Decoder::default() }
            .next_event()
            .is_err()
    );
}
