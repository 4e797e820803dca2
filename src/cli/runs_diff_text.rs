//! Prints a run's changes as a patch in git's style, or as a line for each file.
//!
//! In a patch, each line that git would not print begins with `#`, and `git apply` passes over it. Fixed words
//! come before a file's name in such a line, so that the name cannot pass for a heading.

use std::io::{self, Write};

use super::output::counted;
use crate::record::changes::diff::escape::escape_line;
use crate::record::changes::diff::{Diff, FileDiff, IgnoredFolder, Omission, Section};

/// A longer path does not push the other files' counts to the right.
const MAX_PATH_COLUMN: usize = 60;
const MAX_BAR: usize = 30;

pub struct Printer<'a> {
    pub out: &'a mut dyn Write,
    pub has_color: bool,
    pub is_stat: bool,
}

#[derive(Clone, Copy)]
enum Style {
    Plain,
    Header,
    Hunk,
    Added,
    Removed,
    Warning,
}

impl Printer<'_> {
    pub fn print(&mut self, diff: &Diff) -> io::Result<()> {
        for (index, section) in diff.sections.iter().enumerate() {
            if index > 0 {
                writeln!(self.out)?;
            }
            self.section(section)?;
        }
        Ok(())
    }

    fn section(&mut self, section: &Section) -> io::Result<()> {
        let style = if section.held { Style::Warning } else { Style::Header };
        self.line(style, &format!("# {}", section.title))?;
        if self.is_stat {
            self.stat(&section.files)?;
        } else {
            for file in &section.files {
                self.patch(file)?;
            }
        }
        let margin = if self.is_stat { " " } else { "#   " };
        for IgnoredFolder { path, created, modified, deleted } in &section.ignored {
            let counts = format!("{created} created, {modified} modified, {deleted} deleted");
            self.line(Style::Plain, &format!("{margin}ignored folder {path}/: {counts}"))?;
        }
        for line in &section.git {
            self.line(Style::Plain, &format!("{margin}{line}"))?;
        }
        Ok(())
    }

    fn patch(&mut self, file: &FileDiff) -> io::Result<()> {
        if let Some(note) = file.note.as_ref().filter(|_| file.omitted != Some(Omission::Binary)) {
            self.line(Style::Warning, &format!("#   note on {}: {note}", file.path))?;
        }
        for line in header(file) {
            self.line(Style::Header, &line)?;
        }
        for line in file.patch.split_terminator('\n') {
            let style = match line.chars().next() {
                Some('+') => Style::Added,
                Some('-') => Style::Removed,
                Some('@') => Style::Hunk,
                _ => Style::Plain,
            };
            self.line(style, line)?;
        }
        Ok(())
    }

    fn stat(&mut self, files: &[FileDiff]) -> io::Result<()> {
        let Some(most_lines) = files.iter().map(|file| file.added + file.removed).max() else {
            return Ok(());
        };
        let widths = files.iter().map(|file| file.path.chars().count());
        let width = widths.filter(|width| *width <= MAX_PATH_COLUMN).max().unwrap_or(0);
        let digits = most_lines.to_string().len();
        let scale = |lines: usize| (lines * MAX_BAR).div_ceil(most_lines.max(MAX_BAR));
        for file in files {
            self.write(Style::Plain, &format!(" {:width$} | {:8} ", file.path, verb(file)))?;
            match &file.note {
                Some(note) => self.write(Style::Plain, note)?,
                None => {
                    let lines = file.added + file.removed;
                    self.write(
                        Style::Plain,
                        &format!("{lines:digits$}{}", if lines > 0 { " " } else { "" }),
                    )?;
                    self.write(Style::Added, &"+".repeat(scale(file.added)))?;
                    self.write(Style::Removed, &"-".repeat(scale(file.removed)))?;
                }
            }
            if let Some((before, after)) = file.before.as_ref().zip(file.after.as_ref())
                && before.mode != after.mode
            {
                self.write(Style::Plain, &format!(" (mode {} -> {})", before.mode, after.mode))?;
            }
            writeln!(self.out)?;
        }
        let paths = counted(files.chunk_by(|one, next| one.path == next.path).count(), "file", "files");
        let added = counted(files.iter().map(|file| file.added).sum::<usize>(), "line", "lines");
        let removed: usize = files.iter().map(|file| file.removed).sum();
        self.line(Style::Plain, &format!(" {paths}, {added} added, {removed} removed"))
    }

    fn line(&mut self, style: Style, text: &str) -> io::Result<()> {
        self.write(style, text)?;
        writeln!(self.out)
    }

    /// The text is escaped again, because with `--admin-url` it comes from another machine.
    fn write(&mut self, style: Style, text: &str) -> io::Result<()> {
        let text = escape_line(text.as_bytes());
        match style.code().filter(|_| self.has_color && !text.is_empty()) {
            Some(code) => write!(self.out, "\x1b[{code}m{text}\x1b[m"),
            None => write!(self.out, "{text}"),
        }
    }
}

impl Style {
    fn code(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Header => Some("1"),
            Self::Hunk => Some("36"),
            Self::Added => Some("32"),
            Self::Removed => Some("31"),
            Self::Warning => Some("1;33"),
        }
    }
}

/// The lines from `diff --git` up to the first hunk.
fn header(file: &FileDiff) -> Vec<String> {
    let mut old = with_prefix("a/", &file.path);
    let mut new = with_prefix("b/", &file.path);
    let mut lines = vec![format!("diff --git {old} {new}")];
    match (&file.before, &file.after) {
        (None, Some(after)) => {
            lines.push(format!("new file mode {}", after.mode));
            old = "/dev/null".into();
        }
        (Some(before), None) => {
            lines.push(format!("deleted file mode {}", before.mode));
            new = "/dev/null".into();
        }
        (Some(before), Some(after)) if before.mode != after.mode => {
            lines.push(format!("old mode {}", before.mode));
            lines.push(format!("new mode {}", after.mode));
        }
        _ => {}
    }
    // A tab tells `patch` where a name with spaces ends.
    let terminated = |name: &str| if name.contains(' ') { format!("{name}\t") } else { name.into() };
    match file.omitted {
        Some(Omission::Binary) => lines.push(format!("Binary files {old} and {new} differ")),
        // Without this line, `git apply` would take a new file for an empty one.
        Some(_) => lines.push(format!("Files {old} and {new} differ")),
        None if file.patch.is_empty() => {}
        None => lines.extend([format!("--- {}", terminated(&old)), format!("+++ {}", terminated(&new))]),
    }
    lines
}

/// The prefix goes within the quotes of a path that has them.
fn with_prefix(prefix: &str, path: &str) -> String {
    match path.strip_prefix('"') {
        Some(rest) => format!("\"{prefix}{rest}"),
        None => format!("{prefix}{path}"),
    }
}

fn verb(file: &FileDiff) -> &'static str {
    match (&file.before, &file.after) {
        (None, _) => "created",
        (Some(_), Some(_)) => "modified",
        (Some(_), None) => "deleted",
    }
}
