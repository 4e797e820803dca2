//! Tells a read from a write where both are a POST to one URL, as in GraphQL and Git LFS.

mod graphql;
mod pull_request;
mod selections;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

pub use pull_request::{NewPullRequest, Repository};

use super::Terms;
use crate::json::{Json, Unreadable};

/// A body is held in memory until it has been judged.
pub const MAX_BODY: usize = 1 << 20;
const LFS_KEYS: [&str; 5] = ["operation", "transfers", "ref", "objects", "hash_algo"];

/// The protocol of an entry's `read_only`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Graphql,
    GitLfs,
}

/// What a body that may go on asks for.
#[derive(Debug, PartialEq, Eq)]
pub enum Intent {
    Read,
    /// The request may go on only once its repository is known to be among the entry's `pull_requests`.
    OpenPullRequest(NewPullRequest),
}

/// Why a request must not go on. None of the words are the agent's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error(transparent)]
    Ambiguous(#[from] Ambiguity),
    #[error(transparent)]
    Write(#[from] Write),
}

/// A way in which the server might read the request otherwise than the gateway does.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ambiguity {
    #[error(transparent)]
    Json(#[from] Unreadable),
    #[error("it is not a POST with no query string")]
    NotAPlainPost,
    #[error("its Content-Type is not application/json in UTF-8")]
    ContentType,
    #[error("it has a Content-Encoding")]
    ContentEncoding,
    #[error("it is over 1 MiB")]
    TooLarge,
    #[error("it is not one JSON object with no keys but {}", .0.join(", "))]
    Keys(&'static [&'static str]),
    #[error("its `query` is not valid GraphQL, or is too long or too deep")]
    Syntax,
    #[error(
        "its `query` has a control character, or a block string beside the word mutation; use a variable"
    )]
    UnusualText,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Write {
    #[error("only GraphQL queries pass here, and no mutation; --git-push lets a run open pull requests")]
    Mutation,
    #[error("the only mutation that passes here is one createPullRequest, alone in its request")]
    OtherMutation,
    #[error(
        "a pull request must go from a branch of a repository of --git-push or `pull_requests` to that repository"
    )]
    OtherRepository,
    #[error(
        "only the queries that opening a pull request takes pass here; --preset github allows all queries"
    )]
    OtherQuery,
    #[error("only Git LFS downloads pass here, and no upload")]
    LfsUpload,
}

impl Terms {
    /// The protocol in which this entry's requests must be read before they go on, if any.
    pub fn body_protocol(&self) -> Option<Protocol> {
        self.read_only.or((!self.pull_requests.is_empty()).then_some(Protocol::Graphql))
    }

    pub fn judge_body(
        &self,
        protocol: Protocol,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Intent, Objection> {
        check_framing(headers, body)?;
        match protocol {
            Protocol::Graphql => graphql::judge(self, body),
            Protocol::GitLfs => match read_object(body, &LFS_KEYS)?.text_at(&["operation"]) {
                Some("download") => Ok(Intent::Read),
                _ => Err(Write::LfsUpload.into()),
            },
        }
    }
}

/// Makes sure that the server takes the body for the JSON that is judged.
fn check_framing(headers: &HeaderMap, body: &[u8]) -> Result<(), Ambiguity> {
    if body.len() > MAX_BODY {
        return Err(Ambiguity::TooLarge);
    }
    if headers.contains_key(CONTENT_ENCODING) {
        return Err(Ambiguity::ContentEncoding);
    }
    let types: Vec<_> =
        headers.get_all(CONTENT_TYPE).iter().map(|kind| kind.as_bytes().to_ascii_lowercase()).collect();
    let kind = String::from_utf8_lossy(&types.join(&b',')).replace([' ', '"'], "");
    match kind.strip_suffix(";charset=utf-8").unwrap_or(&kind) {
        "application/json" | "application/vnd.git-lfs+json" => Ok(()),
        // curl calls every body a form. Read as one, JSON without these bytes has a single field with no useful name.
        "" | "application/x-www-form-urlencoded" if !body.iter().any(|byte| b"&;".contains(byte)) => Ok(()),
        _ => Err(Ambiguity::ContentType),
    }
}

/// A list would be a batch, and another key might name a query that the server has stored.
fn read_object(body: &[u8], keys: &'static [&'static str]) -> Result<Json, Ambiguity> {
    match Json::read(body)? {
        Json::Object(fields) if fields.iter().all(|(key, _)| keys.contains(&key.as_str())) => {
            Ok(Json::Object(fields))
        }
        _ => Err(Ambiguity::Keys(keys)),
    }
}

impl FromStr for Protocol {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "graphql" => Ok(Self::Graphql),
            "git-lfs" => Ok(Self::GitLfs),
            _ => Err("must be \"graphql\" or \"git-lfs\"; for plain HTTP, write methods = [\"GET\"]"),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Graphql => "graphql",
            Self::GitLfs => "git-lfs",
        })
    }
}
