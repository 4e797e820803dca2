//! Git's config files as a sandbox sees them: with the user's name and address, and without credentials.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

const MAX_CONFIG: u64 = 1 << 20;
/// The keys, in any section, whose value is a credential.
const SECRET_KEYS: [&str; 6] = ["extraheader", "password", "pass", "smtppass", "token", "oauthtoken"];
/// A login with no password is taken for a token from this length on, and for a user's name below it.
const SHORTEST_TOKEN: usize = 20;

/// One line of git's config, such as `user.name`.
#[derive(Clone, PartialEq, Eq)]
pub struct GitSetting {
    pub key: String,
    pub value: String,
}

pub fn config_text(settings: &[GitSetting]) -> String {
    let mut text = String::new();
    let mut last_header = String::new();
    for GitSetting { key, value } in settings {
        let Some((path, name)) = key.rsplit_once('.') else { continue };
        let header = match path.split_once('.') {
            Some((section, subsection)) => format!("[{section} {}]\n", quoted(subsection)),
            None => format!("[{path}]\n"),
        };
        if header != last_header {
            text += &header;
            last_header = header;
        }
        text += &format!("\t{name} = {}\n", quoted(value));
    }
    text
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// Whether a path is the config of a repository, a submodule or a worktree.
pub fn is_config(path: &Path) -> bool {
    (path.ends_with("config") || path.ends_with("config.worktree")) && path.iter().any(|name| name == ".git")
}

/// Returns the file's text without its credentials, or None if it has none.
pub fn without_credentials(config: &Path) -> Option<String> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(config, flags, Mode::empty()).ok()?);
    let mut bytes = Vec::new();
    file.take(MAX_CONFIG).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let clean = remove_credentials(&text);
    (clean != text).then_some(clean)
}

pub fn remove_credentials(text: &str) -> String {
    let mut clean = String::new();
    let mut is_continued_secret = false;
    for line in text.split_inclusive('\n') {
        // A key may follow its section's header on one line.
        let header_end =
            if line.trim_start().starts_with('[') { line.find(']').map_or(0, |at| at + 1) } else { 0 };
        let (header, setting) = line.split_at(header_end);
        if is_continued_secret || is_secret(setting) {
            if !is_continued_secret && !header.is_empty() {
                clean += &remove_logins(header);
                clean.push('\n');
            }
            is_continued_secret = line.trim_end_matches(['\r', '\n']).ends_with('\\');
        } else {
            clean += &remove_logins(line);
        }
    }
    clean
}

fn is_secret(setting: &str) -> bool {
    let Some((key, value)) = setting.split_once('=') else { return false };
    let key = key.trim_start_matches([' ', '\t', '#', ';']).trim_end().to_lowercase();
    SECRET_KEYS.contains(&key.as_str()) || (key == "helper" && value.contains("password="))
}

fn remove_logins(line: &str) -> String {
    let mut clean = String::new();
    let mut rest = line;
    while let Some((before, url)) = rest.split_once("://") {
        clean += before;
        clean += "://";
        let authority = url.split(['/', '"', ' ', '\t']).next().unwrap_or_default();
        let is_http = before.ends_with("http") || before.ends_with("https");
        rest = match authority.rsplit_once('@') {
            Some((login, _)) if login.contains(':') || (is_http && login.len() >= SHORTEST_TOKEN) => {
                &url[login.len() + 1..]
            }
            _ => url,
        };
    }
    clean + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_removed_however_they_are_written() {
        for (config, expected) in [
            ("url = https://me:s3cret@a.test/r.git\r\n", "url = https://a.test/r.git\r\n"),
            ("url = https://0123456789abcdefghij@a.test\n", "url = https://a.test\n"),
            ("[url \"https://x:s3@cret@a.test/\"]\n", "[url \"https://a.test/\"]\n"),
            ("[http]\n\textraHeader = AUTHORIZATION: basic czM=\n\tv = 1\n", "[http]\n\tv = 1\n"),
            ("[http] extraheader=a \\\n s3cret\nv = 1", "[http]\nv = 1"),
            ("# token = s3cret\nhelper = \"!f() { echo password=s3cret; }; f\"\n", ""),
        ] {
            assert_eq!(remove_credentials(config), expected);
        }
    }

    #[test]
    fn a_config_without_credentials_is_left_as_it_is() {
        let config = "[remote \"origin\"]\n\turl = https://me@a.test/r@2.git\n\turl = ssh://git@a.test:22/r\n\
                      \tpushurl = git@a.test:r.git\n[credential]\n\thelper = store\n[core]\n\tbare\n";
        assert_eq!(remove_credentials(config), config);
    }
}
