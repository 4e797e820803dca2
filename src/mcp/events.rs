//! Reads the messages in a stream of server-sent events.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::MAX_FROM_SERVER;
use super::lines::Line;

pub struct Events<R> {
    from: R,
    /// A line ends with CR, LF or both.
    follows_return: bool,
}

impl<R: AsyncBufRead + Unpin> Events<R> {
    pub fn new(from: R) -> Self {
        Self { from, follows_return: false }
    }

    /// The data of the next `message`. Ids are dropped: an answer that came on a resumed stream would pass the guard by.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        let (mut data, mut is_message) = (Line::default(), true);
        while let Some(line) = self.line().await? {
            let text = line.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line.bytes);
            if let Some(piece) = text.strip_prefix(b"data:") {
                data.is_cut |= line.is_cut;
                data.add(piece, MAX_FROM_SERVER);
                data.add(b"\n", MAX_FROM_SERVER);
            } else if let Some(kind) = text.strip_prefix(b"event:") {
                is_message = matches!(kind.trim_ascii(), b"message" | b"");
            } else if text.is_empty() && is_message && !data.is_blank() {
                return Ok(Some(data));
            } else if text.is_empty() {
                (data, is_message) = (Line::default(), true);
            }
        }
        Ok(None)
    }

    async fn line(&mut self) -> io::Result<Option<Line>> {
        let mut line = Line::default();
        loop {
            let ready = self.from.fill_buf().await?;
            let Some(first) = ready.first() else { return Ok(None) };
            if std::mem::take(&mut self.follows_return) && *first == b'\n' {
                self.from.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', ready);
            let size = end.unwrap_or(ready.len());
            line.add(&ready[..size], MAX_FROM_SERVER);
            self.follows_return = ready.get(size) == Some(&b'\r');
            self.from.consume(size + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(100))]

        #[test]
        fn messages_are_found_with_any_line_ending_and_in_pieces_of_any_size(ending in "\n|\r|\r\n", size in 1_usize..20) {
            let text = "\u{feff}data: 1\n\n: alive\n\nid: 4\ndata:\n\nevent: endpoint\ndata: /x\n\nevent:message\ndata:[\ndata:]\n\ndata: torn\n";
            let text = text.replace('\n', &ending);
            let mut events = Events::new(tokio::io::BufReader::with_capacity(size, text.as_bytes()));
            let found = std::iter::from_fn(|| events.next().now_or_never()?.unwrap()).map(|line| line.bytes);
            prop_assert_eq!(found.collect::<Vec<_>>(), [b" 1\n".to_vec(), b"[\n]\n".to_vec()]);
        }
    }
}
