//! The lines of a unified diff between two texts.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::escape::escape_line;

const CONTEXT_LINES: usize = 3;
/// After this long, the search settles for a patch that is correct but longer than it need be.
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Hunks {
    pub text: String,
    pub added: usize,
    pub removed: usize,
    pub has_escapes: bool,
}

impl Hunks {
    pub fn between(before: &[u8], after: &[u8]) -> Self {
        let old = lines(before);
        let new = lines(after);
        let steps =
            capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + TIMEOUT));
        let mut hunks = Self::default();
        for hunk in group_diff_ops(steps, CONTEXT_LINES) {
            hunks.add_header(&hunk);
            for step in hunk {
                if step.tag() == DiffTag::Equal {
                    hunks.add_lines(' ', &old[step.old_range()]);
                } else {
                    hunks.add_lines('-', &old[step.old_range()]);
                    hunks.add_lines('+', &new[step.new_range()]);
                    hunks.removed += step.old_range().len();
                    hunks.added += step.new_range().len();
                }
            }
        }
        hunks
    }

    fn add_header(&mut self, hunk: &[DiffOp]) {
        // Only a hunk at the very top of a file begins without context.
        let context = hunk.first().filter(|step| step.tag() == DiffTag::Equal);
        let old_start = context.map_or(0, |step| step.old_range().start);
        let new_start = context.map_or(0, |step| step.new_range().start);
        let old = span(old_start, hunk.iter().map(|step| step.old_range().len()).sum());
        let new = span(new_start, hunk.iter().map(|step| step.new_range().len()).sum());
        self.text += &format!("@@ -{old} +{new} @@\n");
    }

    fn add_lines(&mut self, sign: char, lines: &[&[u8]]) {
        for line in lines {
            let without_newline = line.strip_suffix(b"\n");
            let bytes = without_newline.unwrap_or(line);
            let shown = escape_line(bytes);
            self.has_escapes |= shown.as_bytes() != bytes;
            self.text.push(sign);
            self.text += &shown;
            self.text += if without_newline.is_some() { "\n" } else { "\n\\ No newline at end of file\n" };
        }
    }
}

/// Only a line feed ends a line, as in git.
fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n').collect()
}

/// One side of a hunk's header. `start` counts from zero.
fn span(start: usize, length: usize) -> String {
    match length {
        0 => format!("{start},0"),
        1 => format!("{}", start + 1),
        _ => format!("{},{length}", start + 1),
    }
}
