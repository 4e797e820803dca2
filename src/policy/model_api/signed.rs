//! Finds the strings of signed and encrypted blocks, which the provider accepts back only as it sent them.
//!
//! A field's name only says where to look. A string of a request is spared the scan only if its digest is among those
//! taken from the same host's responses.

use std::collections::BTreeMap;
use std::ops::Range;

use aws_lc_rs::digest::{Context, SHA256};
use memchr::memmem;

use super::walk::{MAX_DEPTH, field_name};
use crate::json::{Document, Member, Node, Shape};
use crate::policy::Host;

/// A shorter string has no room for a secret.
const MIN_LENGTH: usize = 8;
/// The most strings that are taken from one request, or from one event of a response.
const MAX_STRINGS: usize = 50_000;
/// A provider echoes parts of a request, with which an agent could otherwise crowd out what is known of others' blocks.
const MAX_DIGESTS_PER_EVENT: usize = 2000;
/// The most blocks of a stream that may be open at once.
const MAX_OPEN_BLOCKS: usize = 64;
/// Every signed block has one of these in its text, so a value without them need not be opened.
const MARKS: [&str; 4] = ["ignature\"", "\"encrypted", "redacted_thinking", "\"fingerprint\""];
/// The fields of a signed block that a stream sends in pieces.
const STREAMED_FIELDS: [&str; 5] = ["content", "encryptedcontent", "signature", "text", "thinking"];

/// Names one string, in a field of one name, at one host.
pub type BlockDigest = [u8; 32];

/// A string within a signed block.
pub struct SignedString {
    /// Where it is in the text, without its quotes.
    pub span: Range<usize>,
    pub digest: BlockDigest,
}

/// Finds the strings within signed blocks. What is not JSON has none, and what is past a limit is passed over.
pub fn signed_strings(provider: &Host, json: &[u8]) -> Vec<SignedString> {
    if !has_mark(json) {
        return Vec::new();
    }
    let Ok(document) = Document::parse(json) else { return Vec::new() };
    let mut search = Search { provider, document, found: Vec::new() };
    search.visit(search.document.root(), "", false, 0);
    search.found
}

/// Follows the events of a streamed response, in which a block's strings come in pieces.
pub struct SignedStream {
    provider: Host,
    /// By the `index` of their events.
    blocks: BTreeMap<u64, OpenBlock>,
}

#[derive(Default)]
struct OpenBlock {
    is_signed: bool,
    /// The running digest of each streamed field.
    fields: BTreeMap<String, Context>,
}

impl SignedStream {
    pub fn new(provider: Host) -> Self {
        Self { provider, blocks: BTreeMap::new() }
    }

    /// Takes a whole response, or its next event. Returns the digests of the signed strings that are known by now.
    pub fn read(&mut self, event: &[u8]) -> Vec<BlockDigest> {
        let mut digests: Vec<_> =
            signed_strings(&self.provider, event).iter().map(|found| found.digest).collect();
        digests.extend(self.add_pieces(event).unwrap_or_default());
        digests.truncate(MAX_DIGESTS_PER_EVENT);
        digests
    }

    /// Anthropic's `content_block_*` events and Gemini's `step.*` events have the same form.
    fn add_pieces(&mut self, event: &[u8]) -> Option<Vec<BlockDigest>> {
        memmem::find(event, b"\"index\"")?;
        let document = Document::parse(event).ok()?;
        let members = document.members(document.root()).ok()?;
        let get = |key: &str| members.iter().find(|member| member.key == key).map(|member| member.value);
        let index = get("index")?.source().parse().ok()?;
        let start = get("content_block").or_else(|| get("step"));
        let Some(piece) = start.or_else(|| get("delta")) else {
            return self.blocks.remove(&index).filter(|block| block.is_signed).map(|block| block.digests());
        };
        if start.is_some() {
            self.blocks.remove(&index);
        }
        let mut pieces = document.members(piece).ok()?;
        // The text of a thought's summary is one level down.
        if let Some(content) = pieces.iter().find(|piece| piece.key == "content") {
            pieces.extend(document.members(content.value).unwrap_or_default());
        }

        if self.blocks.len() == MAX_OPEN_BLOCKS && !self.blocks.contains_key(&index) {
            self.blocks.pop_first();
        }
        let block = self.blocks.entry(index).or_default();
        let has_signature = is_signed(&pieces);
        block.is_signed |= has_signature;
        for piece in &pieces {
            let name = field_name(&piece.key);
            if let Some(text) = piece.value.text().filter(|_| STREAMED_FIELDS.contains(&name.as_str())) {
                let digest =
                    block.fields.entry(name).or_insert_with_key(|name| begin_digest(&self.provider, name));
                digest.update(text.as_bytes());
            }
        }
        // An agent may keep the block though the stream breaks off before the event that ends it.
        has_signature.then(|| block.digests())
    }
}

impl OpenBlock {
    fn digests(&self) -> Vec<BlockDigest> {
        self.fields.values().cloned().map(finish_digest).collect()
    }
}

struct Search<'a, 'p> {
    provider: &'p Host,
    document: Document<'a>,
    found: Vec<SignedString>,
}

impl<'a> Search<'a, '_> {
    fn visit(&mut self, node: Node<'a>, key: &str, is_in_block: bool, depth: usize) {
        if depth > MAX_DEPTH || self.found.len() == MAX_STRINGS {
            return;
        }
        match node.shape() {
            Shape::Text if is_in_block => self.add(node, key),
            Shape::List | Shape::Object if !is_in_block && !has_mark(node.source().as_bytes()) => {}
            Shape::List => {
                for item in self.document.items(node).unwrap_or_default() {
                    self.visit(item, key, is_in_block, depth + 1);
                }
            }
            Shape::Object => {
                let members = self.document.members(node).unwrap_or_default();
                let is_in_block = is_in_block || is_signed(&members);
                for member in members.iter().filter(|member| member.key != "type") {
                    self.visit(member.value, &member.key, is_in_block, depth + 1);
                }
            }
            Shape::Null | Shape::Scalar | Shape::Text => {}
        }
    }

    fn add(&mut self, node: Node<'a>, key: &str) {
        let Some(mut text) = node.text().filter(|text| text.len() >= MIN_LENGTH) else { return };
        let name = field_name(key);
        if name == "thoughtsignature" {
            // Google's SDK decodes these bytes, and sends them back in the URL-safe alphabet.
            text = text.trim_end_matches('=').replace('-', "+").replace('_', "/");
        }
        let mut digest = begin_digest(self.provider, &name);
        digest.update(text.as_bytes());
        let quoted = self.document.span(node);
        self.found
            .push(SignedString { span: quoted.start + 1..quoted.end - 1, digest: finish_digest(digest) });
    }
}

fn has_mark(json: &[u8]) -> bool {
    MARKS.iter().any(|mark| memmem::find(json, mark.as_bytes()).is_some())
}

fn is_signed(members: &[Member]) -> bool {
    members.iter().filter(|member| member.value.shape() == Shape::Text && !member.value.is_unset()).any(
        |member| match field_name(&member.key).as_str() {
            "signature" | "thoughtsignature" | "fingerprint" => true,
            "type" => member.value.source() == "\"redacted_thinking\"",
            name => name.starts_with("encrypted"),
        },
    )
}

/// The field's name is part of the digest, so that a known string is not spared in a field that does something else.
fn begin_digest(provider: &Host, field: &str) -> Context {
    let mut digest = Context::new(&SHA256);
    digest.update(format!("{provider}\n{field}\n").as_bytes());
    digest
}

fn finish_digest(digest: Context) -> BlockDigest {
    digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}
