//! Path patterns, and the ways in which an origin might read a request's path.
//!
//! A path is forwarded byte for byte, and servers disagree on what `%2f`, `//` or `;x` mean. So every
//! plausible reading is judged, and none may lead to another entry than the plain one does.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use percent_encoding::percent_decode_str;

use super::glob::{self, Token};

const MAX_PATH: usize = 8 * 1024;

/// `/v1/*/files/**`: `*` stands for any text within one segment, `**` for any number of segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    text: Arc<str>,
    pub(super) readings: Arc<[Vec<Token<SegmentPattern>>]>,
    specificity: Specificity,
}

/// Ranks the patterns that match one path: literal characters first, then segments, then no `**`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Specificity(usize, usize, bool);

/// The decoded segments of a path, as one kind of server would see them.
pub type Reading<'a> = Vec<Cow<'a, str>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Exact,
    Ignored,
}

/// Every reading of `path`, the plain one first, or why no pattern can vouch for it.
pub fn readings(path: &str) -> Result<Vec<Reading<'_>>, &'static str> {
    if path.len() > MAX_PATH {
        return Err("is over 8 KiB");
    }
    let segments = path.strip_prefix('/').ok_or("does not start with /")?.split('/');
    let mut readings = vec![segments.map(decode).collect::<Result<Reading, _>>()?];
    for (applies, reread) in QUIRKS {
        for index in 0..readings.len() {
            if readings[index].iter().any(|segment| applies(segment)) {
                let other = readings[index].iter().flat_map(|segment| reread(segment)).map(Cow::Owned);
                readings.push(other.collect());
            }
        }
    }
    for segment in readings.iter().flatten() {
        // Windows ignores trailing spaces and dots, so ".. " and "..." climb too.
        if segment.starts_with("..") && segment.bytes().all(|byte| byte == b'.' || byte == b' ') {
            return Err("has a .. segment");
        }
        if segment.contains(char::is_control) {
            return Err("has a control character");
        }
    }
    Ok(readings)
}

impl PathPattern {
    pub fn everything() -> Self {
        static SHARED: LazyLock<PathPattern> = LazyLock::new(|| PathPattern {
            text: "/**".into(),
            readings: [vec![Token::Any]].into(),
            specificity: Specificity::default(),
        });
        SHARED.clone()
    }

    pub fn is_everything(&self) -> bool {
        *self.readings == [[Token::Any]]
    }

    /// The first segment that is written as a placeholder (`{id}`, `:id`, `<id>`) or as a regular expression.
    pub fn template_segment(&self) -> Option<&str> {
        self.text.split('/').find(|segment| {
            let is_named = |name: &str| name.starts_with(char::is_alphabetic) && !name.contains(':');
            segment.contains(['{', '<', '[', '|', '^', '\\'])
                || segment.strip_prefix(':').is_some_and(is_named)
                || segment.ends_with('$')
                || matches!(segment.trim_matches(['(', ')']), ".*" | ".+")
        })
    }

    pub fn specificity(&self) -> Specificity {
        self.specificity
    }

    pub fn matches(&self, path: &Reading, case: Case) -> bool {
        let same = |a: &u8, b: &u8| a == b || (case == Case::Ignored && a.eq_ignore_ascii_case(b));
        let fits = |pattern: &SegmentPattern, segment: &Cow<str>| {
            segment.is_empty() == pattern.is_empty() && glob::matches(pattern, segment.as_bytes(), same)
        };
        self.readings.iter().any(|pattern| glob::matches(pattern, path, fits))
    }

    /// Whether some path matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.readings.iter().any(|a| other.readings.iter().any(|b| glob::overlap(a, b, segments_overlap)))
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(['?', '#']) {
            return Err(format!("{text:?} has a query or fragment, but a pattern sees only the path"));
        }
        if text.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err(format!("in {text:?}, ** must be a whole segment, as in /files/**"));
        }
        let readings = readings(text).map_err(|fault| format!("{text:?} {fault}"))?;
        let fixed = || readings[0].iter().filter(|segment| *segment != "**");
        let literals = fixed().flat_map(|segment| segment.bytes()).filter(|byte| *byte != b'*').count();
        let segments = fixed().count();
        Ok(Self {
            text: text.into(),
            specificity: Specificity(literals + segments, segments, segments == readings[0].len()),
            readings: readings.iter().map(|reading| reading.iter().map(|s| compile(s)).collect()).collect(),
        })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(super) type SegmentPattern = Vec<Token<u8>>;
/// Whether a segment is affected, and the segments that it then becomes.
type Quirk = (fn(&str) -> bool, fn(&str) -> Vec<String>);

/// What servers do to a path beyond decoding it. Any subset may apply, in this order.
const QUIRKS: [Quirk; 4] = [
    // Decode again, as a chain of two servers does.
    (|s| s.contains('%'), |s| vec![percent_decode_str(s).decode_utf8_lossy().into()]),
    // Split at an encoded slash or a backslash.
    (|s| s.contains(['/', '\\']), |s| s.split(['/', '\\']).map(String::from).collect()),
    // Drop ";parameters", as servlet containers do.
    (|s| s.contains(';'), |s| s.split(';').take(1).map(String::from).collect()),
    // Merge slashes and drop "." segments.
    (is_void, |s| if is_void(s) { vec![] } else { vec![s.into()] }),
];

pub(super) fn segments_overlap(a: &SegmentPattern, b: &SegmentPattern) -> bool {
    a.is_empty() == b.is_empty() && glob::overlap(a, b, u8::eq)
}

fn is_void(segment: &str) -> bool {
    segment.is_empty() || segment == "."
}

fn decode(segment: &str) -> Result<Cow<'_, str>, &'static str> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !segment.split('%').skip(1).all(is_escape) {
        return Err("has a % that starts no escape");
    }
    percent_decode_str(segment).decode_utf8().map_err(|_| "is not UTF-8 once decoded")
}

fn compile(segment: &str) -> Token<SegmentPattern> {
    if segment == "**" {
        return Token::Any;
    }
    Token::One(segment.bytes().map(|byte| if byte == b'*' { Token::Any } else { Token::One(byte) }).collect())
}
