//! Finds the script in a command line, so that the record can keep it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::inputs::copy_and_hash;
use crate::os;
use crate::sandbox::Share;

pub const MAX_KEPT: usize = 1 << 20;

const SHELLS_AND_PYTHON: [&str; 7] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "python"];
const OTHER_INTERPRETERS: [&str; 6] = ["node", "bun", "ruby", "perl", "lua", "Rscript"];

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

/// What an interpreter is given to run, or else the program itself, or the file after `run` as in `uv run`.
pub fn find(command: &[OsString], start_in: &Path, shown: &[Share], hidden: &[PathBuf]) -> Option<Source> {
    let on_host = |word: &OsString| {
        let inside = start_in.join(word);
        let (share, rest) =
            shown.iter().rev().find_map(|share| Some((share, inside.strip_prefix(&share.target).ok()?)))?;
        let path = share.source.iter().chain(rest).collect::<PathBuf>().canonicalize().ok()?;
        // An earlier run may have left a link there, to make this one read what no run may.
        let is_shown =
            path.starts_with(&share.source) && !hidden.iter().any(|hidden| path.starts_with(hidden));
        (is_shown && path.is_file()).then_some(Source::File(path))
    };
    let Some((at, letter)) =
        command.iter().enumerate().find_map(|(at, word)| Some((at, inline_letter(word)?)))
    else {
        let program = command.first().filter(|program| program.as_encoded_bytes().contains(&b'/'));
        let run_by = command.iter().skip_while(|word| *word != "run").skip(1).find_map(on_host);
        return program.and_then(on_host).or(run_by);
    };
    let (mut words, mut has_operand) = (command[at + 1..].iter(), false);
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        if text == "--eval" || (text.starts_with('-') && !text.starts_with("--") && text.ends_with(letter)) {
            return words.next().map(|code| Source::Inline(code.as_encoded_bytes().into()));
        } else if text == "-" || text == "-s" {
            break;
        } else if let Some(file) = on_host(word) {
            return Some(file);
        }
        has_operand |= !text.starts_with('-');
    }
    (!has_operand).then_some(Source::StandardInput)
}

/// If the word names an interpreter, the option that gives it code.
fn inline_letter(word: &OsString) -> Option<char> {
    let name =
        Path::new(word).file_name()?.to_str()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    match name {
        "php" => Some('r'),
        _ if SHELLS_AND_PYTHON.contains(&name) => Some('c'),
        _ => OTHER_INTERPRETERS.contains(&name).then_some('e'),
    }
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
        ["job.py", "secret"].iter().for_each(|name| std::fs::write(source.join(name), "").unwrap());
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
            ("python3 -m pytest", None),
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
