//! Reading what comes back.

use std::io::{ErrorKind, Read};

use serde_json::Value;

use super::Ran;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
    /// Whether the client took it for a whole, successful transfer.
    pub is_whole: bool,
}

impl Reply {
    pub fn parse(text: &str) -> Self {
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or((text, ""));
        let status = head.split(' ').nth(1).and_then(|code| code.trim().parse().ok()).unwrap_or(0);
        Self { status, head: head.to_lowercase(), body: body.into(), is_whole: true }
    }

    /// The last head counts, which is that of CONNECT if it was refused. Without a body, curl's complaint stands in.
    pub fn from_curl(Ran { code, out, err }: Ran) -> Self {
        let head = err.split("\r\n\r\n").filter(|head| head.starts_with("HTTP/")).last().unwrap_or(&err);
        let body =
            if code != 0 && out.is_empty() { err.lines().last().unwrap_or_default().into() } else { out };
        Self { body, is_whole: code == 0, ..Self::parse(head) }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.status == 200 && self.is_whole, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn is(self, status: u16, reason: &str) -> Self {
        assert_eq!((self.status, self.header("egressd-reason")), (status, Some(reason)), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn refused(self, reason: &str) -> Self {
        self.is(403, reason)
    }
}

/// Also says whether the stream ended cleanly.
#[track_caller]
pub fn read_all(stream: &mut impl Read) -> (String, bool) {
    let mut bytes = Vec::new();
    let error = stream.read_to_end(&mut bytes).err().map(|error| error.kind());
    assert_ne!(error, Some(ErrorKind::WouldBlock), "the stream is still open");
    (String::from_utf8_lossy(&bytes).into(), error.is_none())
}

/// Reads no further than `end`.
#[track_caller]
pub fn read_until(stream: &mut impl Read, end: &str) -> String {
    let (mut bytes, mut byte) = (Vec::new(), [0]);
    while !bytes.ends_with(end.as_bytes()) {
        if let Err(error) = stream.read_exact(&mut byte) {
            panic!("{error}, waiting for {end:?} after {:?}", String::from_utf8_lossy(&bytes));
        }
        bytes.push(byte[0]);
    }
    String::from_utf8_lossy(&bytes).into()
}
