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
    names.filter(|name| is_login_header(name) || is_override(name)).map(String::from).collect()
}

/// Whether a header, a variable or a setting of this name is likely to hold a secret.
pub fn is_credential(name: &str) -> bool {
    name.split(['-', '_', '.']).any(is_credential_word) && !is_known_to_be_no_credential(name)
}

/// Whether a request header of this name opens an account. With a key of its own, an agent could upload to somebody
/// else's account on an allowed API.
pub fn is_login_header(name: &str) -> bool {
    let mut previous = "";
    let mut has_login_word = false;
    for word in name.split(['-', '_', '.']) {
        has_login_word |= is_login_word(previous, word);
        previous = word;
    }
    let is_exempt = is_known_to_be_no_credential(name)
        || is_listed(NOT_LOGINS, name)
        || COPIES_OF_DATA.iter().any(|start| name.starts_with(start));
    is_listed(OTHER_LOGINS, name) || (has_login_word && !is_exempt)
}

fn is_credential_word(word: &str) -> bool {
    CREDENTIAL_WORDS.contains(&word) || CREDENTIAL_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

/// `previous` is the word before `word` in a header's name, which may say what a key or a token is for.
fn is_login_word(previous: &str, word: &str) -> bool {
    let purpose = match word.strip_suffix("key").or(word.strip_suffix("token")) {
        Some("") => previous,
        joined => joined.unwrap_or_default(),
    };
    let is_telling = is_credential_word(word)
        || LOGIN_WORDS.contains(&word)
        || LOGIN_ENDINGS.iter().any(|ending| word.ends_with(ending));
    is_telling && !OTHER_PURPOSES.contains(&purpose)
}

fn is_known_to_be_no_credential(name: &str) -> bool {
    is_listed(NOT_CREDENTIALS, name) || ABOUT_OBJECTS.iter().any(|start| name.starts_with(start))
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

/// In a header's name, these words and endings mark a login too.
const LOGIN_WORDS: &[&str] = &["basicauth", "oauth", "pass", "passcode", "pat", "pwd", "wsse"];
const LOGIN_ENDINGS: &[&str] = &[
    "accountkey",
    "adminkey",
    "clientkey",
    "licensekey",
    "masterkey",
    "passphrase",
    "privatekey",
    "subscriptionkey",
    "userkey",
];

/// These headers are logins although no word in their names says so.
const OTHER_LOGINS: &[&str] =
    &["vmware-api-session-id", "x-honeycomb-team", "x-jfrog-art-api", "x-metabase-session", "x-sfdc-session"];

/// A key or a token for one of these opens no account, as in `lock-token` and `x-ms-continuationtoken`.
const OTHER_PURPOSES: &[&str] = &[
    "antiforgery",
    "cache",
    "consistency",
    "continuation",
    "csrf",
    "deduplication",
    "encryption",
    "idempotence",
    "idempotency",
    "lease",
    "lock",
    "pagination",
    "partition",
    "requestverification",
    "shard",
    "sort",
    "surrogate",
    "sync",
    "xsrf",
];

/// Atlassian's turns off a check against CSRF, and that of Cosmos DB makes a read see the session's own writes.
const NOT_LOGINS: &[&str] = &["x-atlassian-token", "x-ms-session-token"];

/// The rest of such a name is the user's own choice: the name of a tool's argument, or of an object's metadata.
const COPIES_OF_DATA: [&str; 4] = ["mcp-param-", "x-ms-meta-", "x-object-meta-", "x-oss-meta-"];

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
