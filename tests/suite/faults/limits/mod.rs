//! The limits in docs/limits.md that no other test tries on both sides.

mod http;
mod resolver;
mod settings;
mod times;
mod tools;

/// `holds` must be true of the limit, and false of one more.
#[track_caller]
fn assert_edge(limit: usize, mut holds: impl FnMut(usize) -> bool) {
    assert_eq!([holds(limit), holds(limit + 1)], [true, false], "at {limit}, and past it");
}

/// The template, made this long with more of the filler in place of `…`.
fn padded(template: &str, filler: char, size: usize) -> String {
    template.replace('…', &filler.to_string().repeat(size + '…'.len_utf8() - template.len()))
}
