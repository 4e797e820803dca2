//! Turns events into linked lines, and takes such a line apart again.

use aws_lc_rs::digest::{Context, SHA256};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Serialize};

use super::key::SigningKey;
use super::opening::Opening;

pub const VERSION: u32 = 1;
/// What the first line of a stream is linked to.
pub const GENESIS: Hash = [b'0'; 64];

const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(6));
const HASH_FIELD: &str = ",\"hash\":\"";
const SIGNATURE_FIELD: &str = "\",\"signature\":\"";

/// SHA-256, in hex.
pub type Hash = [u8; 64];

/// Pins one line of one stream, and with it all before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub stream: String,
    pub seq: u64,
    pub hash: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Checkpoint {
    Open,
    Periodic,
    Seal,
}

/// The growing end of one stream.
pub struct Chain {
    /// The fields before `seq`, which never change.
    preamble: String,
    seq: u64,
    hash: Hash,
    signed_through: u64,
    /// The time of the last line. The next line gets no earlier one.
    pub(super) time: Timestamp,
}

/// A stored line, in its parts.
pub struct Parts<'a> {
    pub content: &'a str,
    pub hash: &'a str,
    pub signature: Option<&'a str>,
}

impl Chain {
    pub fn new(node: &str, stream: &str) -> Self {
        let node = serde_json::Value::from(node);
        let preamble = format!(r#"{{"v":{VERSION},"node":{node},"stream":"{stream}""#);
        Self { preamble, seq: 0, hash: GENESIS, signed_through: 0, time: Timestamp::MIN }
    }

    /// Adds to `out` the line for `event`, a serialised JSON object that is not empty.
    pub fn append(&mut self, out: &mut Vec<u8>, event: &[u8]) {
        self.begin_line(out, event);
        out.extend_from_slice(b"\"}\n");
    }

    pub(super) fn append_checkpoint(
        &mut self,
        out: &mut Vec<u8>,
        key: &SigningKey,
        kind: Checkpoint,
        opening: Option<&Opening>,
    ) {
        #[derive(Serialize)]
        struct Fields<'a> {
            event: &'a str,
            kind: Checkpoint,
            #[serde(flatten)]
            opening: Option<&'a Opening>,
        }
        self.begin_line(out, &to_json(&Fields { event: "checkpoint", kind, opening }));
        out.extend_from_slice(format!("{SIGNATURE_FIELD}{}\"}}\n", key.sign(&self.hash)).as_bytes());
        self.signed_through = self.seq;
    }

    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn has_unsigned(&self) -> bool {
        self.seq > self.signed_through
    }

    fn begin_line(&mut self, out: &mut Vec<u8>, event: &[u8]) {
        self.seq += 1;
        let start = out.len();
        for part in [&self.preamble, r#","seq":"#, itoa::Buffer::new().format(self.seq), r#","time":""#] {
            out.extend_from_slice(part.as_bytes());
        }
        self.time = self.time.max(Timestamp::now());
        let _ = TIME.print_timestamp(&self.time, &mut *out);
        out.extend_from_slice(b"\",");
        out.extend_from_slice(&event[1..event.len() - 1]);
        self.hash = link(&self.hash, &out[start..]);
        out.extend_from_slice(HASH_FIELD.as_bytes());
        out.extend_from_slice(&self.hash);
    }
}

impl<'a> Parts<'a> {
    /// Accounts for every byte of the line, so that nothing can be added where the hash does not reach.
    pub fn of(line: &'a str) -> Option<Self> {
        let (content, rest) = line.strip_suffix("\"}")?.rsplit_once(HASH_FIELD)?;
        Some(match rest.split_once(SIGNATURE_FIELD) {
            Some((hash, signature)) => Self { content, hash, signature: Some(signature) },
            None => Self { content, hash: rest, signature: None },
        })
    }
}

pub fn link(previous: &[u8], content: &[u8]) -> Hash {
    let mut digest = Context::new(&SHA256);
    digest.update(previous);
    digest.update(content);
    let mut hash = GENESIS;
    hex::encode_to_slice(digest.finish(), &mut hash).expect("32 bytes are 64 digits");
    hash
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, value).expect("the log's types have only string keys");
    json
}
