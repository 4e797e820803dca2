//! Finds the script in a command line, so that the record can keep it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};

use super::inputs::copy_and_hash;
use crate::os;
use crate::sandbox::Share;

const MAX_KEPT: usize = 1 << 20;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "zsh", "ksh"];
const WRAPPERS: [&str; 9] = ["env", "exec", "nice", "nohup", "time", "timeout", "uv", "poetry", "deno"];
const EXTENSIONS: [&str; 12] = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "lua", "R"];

pub struct Script {
    /// None for a binary, or if it is too long to keep.
    pub text: Option<String>,
    pub sha256: String,
}

#[derive(Debug, PartialEq)]
pub enum Source {
    Inline(Vec<u8>),
    /// On the host.
    File(PathBuf),
    StandardInput,
}

/// What the command has read of its input, which may be its script.
#[derive(Default)]
pub struct Taken {
    head: Vec<u8>,
    digest: Option<Context>,
}

impl Taken {
    pub fn add(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.digest.get_or_insert_with(|| Context::new(&SHA256)).update(bytes);
        }
        if self.head.len() <= MAX_KEPT {
            self.head.extend(bytes);
        }
    }

    pub fn script(&self) -> Option<Script> {
        Some(Script { text: as_text(&self.head), sha256: hex::encode(self.digest.clone()?.finish()) })
    }
}

impl Script {
    pub fn of(bytes: &[u8]) -> Self {
        Self { text: as_text(bytes), sha256: os::sha256(bytes) }
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        let (mut file, mut head) = (File::open(path)?, Vec::new());
        (&file).take(MAX_KEPT as u64 + 1).read_to_end(&mut head)?;
        let (sha256, _) = copy_and_hash(head.chain(&mut file), io::sink(), u64::MAX)?;
        Ok(Self { text: as_text(&head), sha256 })
    }
}

/// What an interpreter is given to run, or else the program itself.
pub fn find(command: &[OsString], start_in: &Path, shown: &[Share], hidden: &[PathBuf]) -> Option<Source> {
    let on_host = |word: &OsString| {
        let inside = start_in.join(word);
        let (share, rest) =
            shown.iter().rev().find_map(|share| Some((share, inside.strip_prefix(&share.target).ok()?)))?;
        let path = share.source.iter().chain(rest).collect::<PathBuf>().canonicalize().ok()?;
        // An earlier run may have left a link there, to make this one read what no run may.
        let is_shown =
            path.starts_with(&share.source) && !hidden.iter().any(|hidden| path.starts_with(hidden));
        (is_shown && path.is_file()).then_some(path)
    };
    find_in(command, &on_host)
}

/// Where it is not sure, it finds nothing: the wrong file could hold a secret.
fn find_in(command: &[OsString], on_host: &impl Fn(&OsString) -> Option<PathBuf>) -> Option<Source> {
    let program = command.first()?;
    if WRAPPERS.contains(&&*base_name(program)) {
        let inner = command.iter().position(|word| inline_letters(word).is_some());
        let script =
            || command.iter().filter_map(on_host).find(|path| has_script_extension(path)).map(Source::File);
        return inner.map_or_else(script, |at| find_in(&command[at..], on_host));
    }
    let Some(letters) = inline_letters(program) else {
        return on_host(program).filter(|_| program.as_encoded_bytes().contains(&b'/')).map(Source::File);
    };
    let (mut words, mut follows_option) = (command[1..].iter(), false);
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        let is_short_option = text.starts_with('-') && !text.starts_with("--");
        if let Some(code) =
            text.strip_prefix("-c").filter(|code| code.len() > 1 && base_name(program) == "python")
        {
            return Some(Source::Inline(code.into()));
        } else if matches!(&*text, "--eval" | "--print") || (is_short_option && text.ends_with(letters)) {
            let code = words.next()?;
            let inner = simple_command(code).filter(|_| SHELLS.contains(&&*base_name(program)));
            let file = inner
                .and_then(|inner| find_in(&inner, on_host))
                .filter(|found| matches!(found, Source::File(_)));
            return file.or(Some(Source::Inline(code.as_encoded_bytes().into())));
        }
        match &*text {
            "-" | "-s" => break,
            "-m" => return None,
            "-r" | "--require" | "--import" => drop(words.next()),
            _ if text.starts_with('-') => follows_option = true,
            _ => match on_host(word).filter(|path| !follows_option || has_script_extension(path)) {
                // It may have been that option's value.
                None if std::mem::take(&mut follows_option) && !words.as_slice().is_empty() => {}
                file => return file.map(Source::File),
            },
        }
    }
    Some(Source::StandardInput)
}

/// Its words, if a shell would do nothing but run them.
fn simple_command(code: &OsString) -> Option<Vec<OsString>> {
    let code =
        code.to_str().filter(|code| code.chars().all(|c| c.is_alphanumeric() || " /._-=".contains(c)))?;
    Some(code.split_whitespace().map(OsString::from).collect())
}

/// Without a version.
fn base_name(word: &OsString) -> String {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').into()
}

/// If the word names an interpreter, the options that give it code.
fn inline_letters(word: &OsString) -> Option<&'static [char]> {
    match &*base_name(word) {
        "node" | "bun" => Some(&['e', 'p']),
        "ruby" | "perl" | "lua" | "Rscript" => Some(&['e']),
        "php" => Some(&['r']),
        name => (name == "python" || SHELLS.contains(&name)).then_some(&['c']),
    }
}

fn has_script_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
}

fn as_text(bytes: &[u8]) -> Option<String> {
    (bytes.len() <= MAX_KEPT && !bytes.contains(&0)).then(|| String::from_utf8_lossy(bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_however_it_is_given_and_never_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().canonicalize().unwrap();
        ["job.py", "data", "secret"].iter().for_each(|name| std::fs::write(source.join(name), "").unwrap());
        std::os::unix::fs::symlink("/etc/passwd", source.join("link.py")).unwrap();
        let shown = [Share { source: source.clone(), target: "/workspace".into(), writable: false }];
        let (code, job) =
            (|| Some(Source::Inline(b"code".into())), || Some(Source::File(source.join("job.py"))));
        for (command, expected) in [
            ("/bin/sh -c code job.py", code()),
            ("bash -o pipefail -ec code", code()),
            ("env A=1 python3.12 -u -c code", code()),
            ("node --eval code", code()),
            ("python3 -u job.py -c other", job()),
            ("sh -e /workspace/job.py", job()),
            ("./job.py secret", job()),
            ("uv run --quiet job.py", job()),
            ("python3 - job.py", Some(Source::StandardInput)),
            ("bash -eu", Some(Source::StandardInput)),
            ("node --env-file data job.py", job()),
            ("node -p code", code()),
            ("python3 -ccode", code()),
            ("sh -c ./job.py", job()),
            ("python3 -m json.tool data", None),
            ("python3 -X data", None),
            ("grep -c python", None),
            ("uv run --env-file data", None),
            ("cat job.py", None),
            ("python3 link.py", None),
            ("python3 secret", None),
            ("python3 ../../../../etc/passwd", None),
        ] {
            let words: Vec<_> = command.split(' ').map(OsString::from).collect();
            assert_eq!(
                find(&words, "/workspace".as_ref(), &shown, &[source.join("secret")]),
                expected,
                "{command}"
            );
        }
    }
}
