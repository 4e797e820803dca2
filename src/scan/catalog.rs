//! What a scan looks for beside the built-in formats: the operator's patterns, and values that are known to be secret.

use std::collections::HashMap;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use regex_automata::meta::Regex;
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use regex_automata::{Input, MatchKind};

use super::stand_ins::is_stand_in;
use super::{Found, Label, runs};

/// A shorter value would be found in text that has nothing to do with it.
pub const MIN_VALUE: usize = 8;
pub(super) const MIN_MATCH: usize = 4;
/// Of the built-in formats, in bytes.
const SHORTEST_BUILT_IN: usize = 18;

/// All the catalogs that one exchange is held to.
#[derive(Clone, Default)]
pub struct Lexicon {
    catalogs: Vec<Arc<Catalog>>,
    is_allowed: Option<Arc<FindingFilter>>,
}

type FindingFilter = dyn Fn(&Found) -> bool + Send + Sync;

/// It holds secrets, so it can be neither printed nor serialised.
#[derive(Default)]
pub struct Catalog {
    patterns: Vec<(Label, Pattern)>,
    /// By spelling, with the value.
    values: HashMap<Vec<u8>, (Label, Arc<str>)>,
    spellings: Option<Prefilter>,
    shortest: Option<usize>,
    spans_words: bool,
    /// The fingerprints of the findings that the operator lets pass.
    pub allowed_findings: Vec<String>,
}

/// A regular expression over bytes.
pub struct Pattern {
    regex: Regex,
    shortest: usize,
}

impl Lexicon {
    pub fn new(catalogs: Vec<Arc<Catalog>>) -> Self {
        Self { catalogs, is_allowed: None }
    }

    /// Scans then neither report nor mask the findings for which `is_allowed` returns true.
    pub fn allowing(self, is_allowed: impl Fn(&Found) -> bool + Send + Sync + 'static) -> Self {
        Self { is_allowed: Some(Arc::new(is_allowed)), ..self }
    }

    pub(super) fn allows(&self, found: &Found) -> bool {
        self.is_allowed.as_ref().is_some_and(|is_allowed| is_allowed(found))
    }

    /// The least that a run must decode to, for a secret to fit in it.
    pub(super) fn shortest(&self) -> usize {
        self.catalogs
            .iter()
            .filter_map(|catalog| catalog.shortest)
            .fold(SHORTEST_BUILT_IN, usize::min)
            .max(MIN_VALUE)
    }

    /// Whether a match may have spaces or quotes in it. It never has a line break.
    pub(super) fn spans_words(&self) -> bool {
        self.catalogs.iter().any(|catalog| catalog.spans_words)
    }

    pub(super) fn may_begin(&self, word: &[u8]) -> bool {
        self.catalogs.iter().any(|catalog| catalog.values.keys().any(|spelling| spelling.starts_with(word)))
    }

    /// Those that begin within `starts`.
    pub(super) fn find(&self, text: &[u8], starts: Range<usize>, found: &mut Vec<Found>) {
        for catalog in &self.catalogs {
            let mut from = starts.start;
            while let Some(span) =
                catalog.spellings.as_ref().and_then(|all| all.find(text, (from..text.len()).into()))
                && span.start < starts.end
            {
                let value = catalog.values.get(&text[span]);
                found.extend(
                    value.map(|(label, value)| {
                        Found::new(label.clone(), value.as_bytes(), vec![span.range()])
                    }),
                );
                from = span.end;
            }
            for (label, Pattern { regex, .. }) in &catalog.patterns {
                let matches =
                    regex.find_iter(Input::new(text).range(starts.start..)).map(|found| found.range());
                let matches = matches
                    .take_while(|range| range.start < starts.end)
                    .filter(|range| !is_stand_in(text, range));
                found.extend(
                    matches.map(|range| Found::new(label.clone(), &text[range.clone()], vec![range])),
                );
            }
        }
    }
}

impl Catalog {
    /// Values that are too short, or have several lines, are left out.
    pub fn new<'a>(
        values: impl IntoIterator<Item = (Label, &'a str)>,
        patterns: Vec<(Label, Pattern)>,
    ) -> Self {
        let mut by_spelling = HashMap::new();
        for (label, value) in values {
            if value.len() >= MIN_VALUE && !value.contains(char::is_control) {
                // The two escapes that `escapes` does not undo by themselves.
                for spelling in
                    [value.into(), value.replace(' ', "+"), value.replace('\\', "\\\\").replace('"', "\\\"")]
                {
                    by_spelling.insert(String::into_bytes(spelling), (label.clone(), Arc::from(value)));
                }
            }
        }
        let mut spellings: Vec<_> = by_spelling.keys().collect();
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        let lengths = spellings.iter().map(|spelling| spelling.len());
        Self {
            shortest: lengths.chain(patterns.iter().map(|(_, pattern)| pattern.shortest)).min(),
            spans_words: !patterns.is_empty()
                || !spellings.iter().copied().flatten().copied().all(runs::is_in_word),
            spellings: Prefilter::new(MatchKind::LeftmostFirst, &spellings),
            values: by_spelling,
            patterns,
            allowed_findings: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shortest.is_none() && self.allowed_findings.is_empty()
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let config = syntax::Config::new().unicode(false).utf8(false).multi_line(true);
        let parsed = syntax::parse_with(text, &config).map_err(|error| {
            let words = error.to_string();
            format!("this is no regular expression: {}", words.rsplit("error: ").next().unwrap_or_default())
        })?;
        let shortest = parsed.properties().minimum_len().filter(|length| *length >= MIN_MATCH);
        let shortest =
            shortest.ok_or("it can match fewer than 4 characters, as nearly every request has them")?;
        let regex = Regex::builder().configure(Regex::config().utf8_empty(false)).build_from_hir(&parsed);
        Ok(Self { regex: regex.map_err(|error| format!("it is too large: {error}"))?, shortest })
    }
}
