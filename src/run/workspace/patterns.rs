//! Lists of paths, written in the syntax of `.gitignore`.

use std::path::Path;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

pub struct Patterns {
    matcher: Gitignore,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Sensitive,
    /// On some file systems, `.ENVRC` is what a tool gets when it opens `.envrc`.
    Insensitive,
}

impl Patterns {
    pub fn new<'a>(lines: impl IntoIterator<Item = &'a str>, case: Case) -> Result<Self, ignore::Error> {
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(case == Case::Insensitive)?;
        for line in lines {
            builder.add_line(None, line)?;
        }
        Ok(Self { matcher: builder.build()? })
    }

    /// Whether the path itself is listed.
    pub fn lists(&self, path: &Path, is_folder: bool) -> bool {
        self.matcher.matched(path, is_folder).is_ignore()
    }

    /// Whether the path is listed, or lies in a folder that is. A line with `!` frees a path from a listed folder only
    /// if it names that folder too, so that nothing gets through by imitating the line deeper down.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        if self.matcher.is_empty() {
            return false;
        }
        let mut steps: Vec<_> = path.ancestors().take_while(|step| *step != "").collect();
        steps.reverse();
        let mut listed_depth = None;
        for (depth, step) in steps.into_iter().enumerate() {
            match self.matcher.matched(step, is_folder || step != path) {
                Match::Ignore(_) => listed_depth = listed_depth.or(Some(depth)),
                Match::Whitelist(line) => {
                    let named = line
                        .original()
                        .split('/')
                        .filter(|name| !["", "!", "**", "!**"].contains(name))
                        .count();
                    listed_depth = listed_depth.filter(|listed| depth - listed >= named);
                }
                Match::None => {}
            }
        }
        listed_depth.is_some()
    }
}

pub fn is_glob(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

/// Returns the pattern that matches this one relative path.
pub fn literal(path: &Path) -> String {
    let mut pattern = String::from("/");
    for character in path.to_string_lossy().chars() {
        match character {
            '\n' | '\r' | char::REPLACEMENT_CHARACTER => pattern.push('*'),
            '*' | '?' | '[' | ']' | '{' | '}' | '\\' | ' ' => pattern.extend(['\\', character]),
            _ => pattern.push(character),
        }
    }
    pattern
}
