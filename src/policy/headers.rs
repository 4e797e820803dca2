//! Which of an agent's request headers may not leave.

use http::{HeaderMap, HeaderName};

use super::Terms;

/// The headers in which the model APIs take a key.
pub const KEY_HEADERS: [&str; 4] = ["authorization", "api-key", "x-api-key", "x-goog-api-key"];

impl Terms {
    /// Removes what these terms do not forward, and returns the names of what it removed.
    pub fn strip(&self, headers: &mut HeaderMap) -> Vec<String> {
        let mut names = needing_leave(headers);
        names.retain(|name| !self.forwards(name));
        for name in &names {
            headers.remove(name);
        }
        names
    }

    pub fn forwards(&self, name: &str) -> bool {
        self.forward_headers.iter().any(|forwarded| forwarded == name)
    }
}

/// The names of those that pass only if `forward_headers` has them.
pub fn needing_leave(headers: &HeaderMap) -> Vec<String> {
    let names = headers.keys().map(HeaderName::as_str);
    names.filter(|name| is_credential(name) || is_override(name)).map(String::from).collect()
}

/// With a key of its own, an agent could upload to somebody else's account on an allowed API.
pub fn is_credential(name: &str) -> bool {
    let is_telling = |word: &str| {
        CREDENTIAL_WORDS.contains(&word) || CREDENTIAL_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    name.split(['-', '_', '.']).any(is_telling)
        && !is_listed(NOT_CREDENTIALS, name)
        && !ABOUT_OBJECTS.iter().any(|start| name.starts_with(start))
}

/// These ask the origin to act on another method, path or host than the one that was judged.
fn is_override(name: &str) -> bool {
    is_listed(OVERRIDES, name)
}

/// Every API coins its own header, but from few words: `x-goog-api-key`, `private-token`, `x-auth-email`.
const CREDENTIAL_WORDS: &[&str] = &[
    "auth",
    "authentication",
    "authorization",
    "bearer",
    "cookie",
    "cookie2",
    "credential",
    "credentials",
    "jwt",
    "key",
    "passwd",
];
const CREDENTIAL_ENDINGS: &[&str] =
    &["accesskey", "apikey", "appkey", "authkey", "password", "secret", "secretkey", "token"];

/// These have such a word in them, but open no account, and protocols break without them.
const NOT_CREDENTIALS: &[&str] = &[
    "idempotency-key",
    "npm-auth-type",
    "sec-websocket-key",
    "x-amzn-client-token",
    "x-csrf-token",
    "x-csrftoken",
    "x-idempotency-key",
    "x-xsrf-token",
];

/// The same goes for what describes or encrypts a stored object.
const ABOUT_OBJECTS: [&str; 4] = [
    "x-amz-copy-source-server-side-encryption-",
    "x-amz-meta-",
    "x-amz-server-side-encryption-",
    "x-goog-meta-",
];

const OVERRIDES: &[&str] = &[
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-server",
    "x-host",
    "x-http-host-override",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-host",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];

/// CGI and its heirs read `_` and `.` in a header's name as `-`.
fn is_listed(list: &[&str], name: &str) -> bool {
    let dashed = || name.bytes().map(|byte| if byte == b'_' || byte == b'.' { b'-' } else { byte });
    list.iter().any(|listed| listed.len() == name.len() && listed.bytes().eq(dashed()))
}
