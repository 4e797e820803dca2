//! Follows the headings and keys of a list, which say whether the hosts beneath them are allowed.

use std::path::Path;

use super::Line;
use super::stance::Stance;

/// A stance, with the words from which it was read.
#[derive(Clone)]
pub struct Basis {
    pub stance: Stance,
    /// Names those words and their place, as in `"Blocked" on line 4`.
    pub source: String,
}

pub struct Sections {
    current: Basis,
    has_content: bool,
    /// Set when the file's records each have a verdict of their own, which no heading can then outweigh.
    is_fixed: bool,
}

impl Basis {
    pub fn new(stance: Stance, words: &str, line: &Line) -> Self {
        Self { stance, source: format!("{:?} on line {}", words.trim(), line.number) }
    }

    /// The one of the two that allows less.
    pub fn or_stricter(self, other: Option<Self>) -> Self {
        other.filter(|other| other.stance > self.stance).unwrap_or(self)
    }
}

impl Sections {
    /// The file's name is its first heading.
    pub fn new(path: &Path) -> Self {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let current =
            Basis { stance: Stance::of(&name).unwrap_or(Stance::Allowed), source: "the file's name".into() };
        Self { current, has_content: false, is_fixed: false }
    }

    pub fn fix(&mut self, basis: Basis) {
        self.current = basis;
        self.is_fixed = true;
    }

    pub fn begin(&mut self, heading: &str, line: &Line) {
        if self.is_fixed || !heading.contains(char::is_alphabetic) {
            return;
        }
        if let Some(stance) = Stance::of(heading) {
            self.current = Basis::new(stance, heading, line);
            self.has_content = false;
        } else if self.current.stance == Stance::Blocked && self.has_content {
            // This heading may end the blocked hosts, or only begin another group of them.
            let source =
                format!("{:?} on line {}, after {}", heading.trim(), line.number, self.current.source);
            self.current = Basis { stance: Stance::Unclear, source };
        }
    }

    pub fn current(&self) -> Basis {
        self.current.clone()
    }

    /// What holds for an item at this point of the file.
    pub fn next_item(&mut self) -> Basis {
        self.has_content = true;
        self.current.clone()
    }
}
