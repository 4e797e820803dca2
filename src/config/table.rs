//! Reads TOML key by key, so that every mistake is reported with its line, and not just the first.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Loader;
use super::problem::Place;

const PIECE: usize = 32 << 10;

/// Parses the file and hands its top table to `read`. `named_at` is blamed if it cannot be opened.
pub fn with_file<T>(
    loader: &Loader,
    path: &Path,
    named_at: &Place,
    read: impl FnOnce(&Table) -> T,
) -> Option<T> {
    with_text(loader, path, &read_file(loader, path, named_at)?, read)
}

/// The same for an allowlist, of which `read` gets a few hundred entries at a time: parsed whole, a long one would take
/// fifty times its size.
pub fn with_entries(loader: &Loader, path: &Path, named_at: &Place, mut read: impl FnMut(&Table)) {
    let Some(text) = read_file(loader, path, named_at) else { return };
    let is_header =
        |line: &str| ["[[allow]]", "[[deny]]", "[[tool]]"].iter().any(|header| line.starts_with(header));
    let is_plain = |line: &str| is_header(line) || !line.trim_start().starts_with('[');
    let has_inline_list = (text.lines().take_while(|line| !is_header(line)))
        .any(|line| !line.trim_start().starts_with('#') && line.contains('['));
    let has_long_string = text.contains("\"\"\"") || text.contains("'''");
    let can_be_cut = !has_inline_list && !has_long_string && text.lines().all(is_plain);
    let (mut rest, mut lines_before, mut is_sound) = (&*text, 0, true);
    while !rest.is_empty() {
        let from = if can_be_cut { rest.ceil_char_boundary(PIECE) } else { rest.len() };
        let (piece, after) =
            rest.split_at(rest[from..].find("\n[[").map_or(rest.len(), |end| from + end + 1));
        // After a piece that is no TOML, the rest may lack what it said.
        let mut read_if_sound = |table: &Table| if is_sound { read(table) } else { table.skip() };
        is_sound &= with_piece(loader, path, piece, lines_before, &mut read_if_sound).is_some();
        (rest, lines_before) = (after, lines_before + piece.lines().count());
    }
}

/// `path` is what errors and citations call it.
pub fn with_text<T>(loader: &Loader, path: &Path, text: &str, read: impl FnOnce(&Table) -> T) -> Option<T> {
    with_piece(loader, path, text, 0, read)
}

fn read_file(loader: &Loader, path: &Path, named_at: &Place) -> Option<String> {
    loader.read(path).map_err(|error| loader.report(named_at.clone().error(error))).ok()
}

fn with_piece<T>(
    loader: &Loader,
    path: &Path,
    text: &str,
    lines_before: usize,
    read: impl FnOnce(&Table) -> T,
) -> Option<T> {
    let text = with_plain_spaces(text);
    let newlines = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let file = File { loader, path, lines_before, newlines };

    let (root, mut errors) = DeTable::parse_recoverable(&text);
    // One slip of the quotes can set off several errors on its line.
    errors.sort_by_key(|error| error.span().map(|span| span.start));
    errors.dedup_by_key(|error| file.line(&error.span().unwrap_or_default()));
    for error in &errors {
        let line = file.line(&error.span().unwrap_or_default());
        let written = text.lines().nth(line - lines_before - 1).unwrap_or_default();
        let key = written.split_once('=').map(|(key, _)| key.trim());
        loader.report(file.place(line, key).error(format!("{}{}", error.message(), syntax_hint(written))));
    }
    // What was recovered is a guess, and complaints about it would mislead.
    errors.is_empty().then(|| read(&Table::new(&file, root.get_ref(), 1)))
}

/// Text that was pasted from a web page has no-break spaces, which TOML refuses. Those inside quotes are kept.
fn with_plain_spaces(text: &str) -> Cow<'_, str> {
    if !text.contains('\u{a0}') {
        return text.into();
    }
    // A no-break space has two bytes, so two spaces leave every offset as it was.
    let mut plain = text.replace('\u{a0}', "  ");
    let mut spans = Vec::new();
    collect_text_spans(DeTable::parse_recoverable(&plain).0.get_ref(), &mut spans);
    for span in spans {
        if let Some(original) = text.get(span.clone()).filter(|_| plain.get(span.clone()).is_some()) {
            plain.replace_range(span, original);
        }
    }
    plain.into()
}

/// Adds where each key and each string of the table is written, at any depth.
fn collect_text_spans(table: &DeTable, spans: &mut Vec<Range<usize>>) {
    spans.extend(table.keys().map(Spanned::span));
    let mut values: Vec<_> = table.values().collect();
    while let Some(value) = values.pop() {
        match value.get_ref() {
            DeValue::String(_) => spans.push(value.span()),
            DeValue::Array(items) => values.extend(items.iter()),
            DeValue::Table(nested) => collect_text_spans(nested, spans),
            _ => {}
        }
    }
}

/// When it is dropped, each key that nobody asked for is an error.
pub struct Table<'a> {
    file: &'a File<'a>,
    values: &'a DeTable<'a>,
    line: usize,
    asked: RefCell<Vec<&'a str>>,
}

impl<'a> Table<'a> {
    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn is_table(&self, key: &str) -> bool {
        self.values.get(key).is_some_and(|value| value.get_ref().is_table())
    }

    /// Where the key is, or else where the table begins.
    pub fn place(&self, key: &str) -> Place {
        let line = self.values.get(key).map_or(self.line, |value| self.file.line(&value.span()));
        self.file.place(line, Some(key))
    }

    pub fn source(&self) -> String {
        self.file.place(self.line, None).to_string()
    }

    pub fn error(&self, key: &str, message: impl ToString) {
        self.file.loader.report(self.place(key).error(message));
    }

    pub fn warning(&self, key: &str, message: impl ToString) {
        self.file.loader.report(self.place(key).warning(message));
    }

    /// Reports a mistake that fails `check`, but lets a gateway start.
    pub fn defect(&self, key: &str, message: impl ToString) {
        self.file.loader.report(self.place(key).defect(message));
    }

    /// `parse` gets the value as trimmed text, so quotes around a number, date or boolean do no harm.
    pub fn get<T, E: ToString>(&self, key: &'a str, parse: impl Fn(&str) -> Result<T, E>) -> Option<T> {
        self.parse(key, self.value(key)?, &parse)
    }

    /// One value alone counts as a list of it. `None` if the key is absent or any item is wrong.
    pub fn list<T, E: ToString>(&self, key: &'a str, parse: impl Fn(&str) -> Result<T, E>) -> Option<Vec<T>> {
        let value = self.value(key)?;
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
        let parsed: Vec<_> = items.iter().map(|item| self.parse(key, item, &parse)).collect();
        parsed.into_iter().collect()
    }

    /// Words for a person: in quotes, and not blank.
    pub fn text(&self, key: &'a str) -> Option<String> {
        let text = self.value(key)?.get_ref().as_str().map(str::trim).filter(|text| !text.is_empty());
        if text.is_none() {
            self.error(key, "must be some text, in quotes");
        }
        text.map(String::from)
    }

    /// Reads a path, which is relative to this file.
    pub fn path(&self) -> impl Fn(&str) -> Result<PathBuf, &'static str> {
        |text| match (text.strip_prefix("~/"), std::env::home_dir()) {
            _ if text.is_empty() => Err("the path is empty"),
            (Some(rest), Some(home)) => Ok(home.join(rest)),
            _ => Ok(self.file.path.with_file_name("").join(text)),
        }
    }

    /// The same, and blames this key for whatever is later found wrong with the file.
    pub fn remembered_path(&self, key: &str) -> impl Fn(&str) -> Result<PathBuf, &'static str> {
        let named_at = &self.file.loader.named_at;
        move |text| {
            self.path()(text)
                .inspect(|path| drop(named_at.borrow_mut().insert(path.clone(), self.place(key))))
        }
    }

    /// `[key]`.
    pub fn table(&self, key: &'a str) -> Option<Self> {
        let table = self.nested(self.value(key)?);
        if table.is_none() {
            self.error(key, format!("must be a section, written [{key}]"));
        }
        table
    }

    /// Each `[[key]]`.
    pub fn tables(&self, key: &'a str) -> impl Iterator<Item = Self> {
        let items = self.value(key).map(|value| value.get_ref().as_array());
        if items.is_some_and(|items| {
            items.is_none_or(|items| items.iter().any(|item| !item.get_ref().is_table()))
        }) {
            self.error(key, format!("each entry must begin with [[{key}]], in double brackets"));
        }
        items.flatten().into_iter().flatten().filter_map(|item| self.nested(item))
    }

    /// A command, word by word and untrimmed.
    pub fn words(&self, key: &'a str) -> Option<Vec<String>> {
        let items = self.value(key)?.get_ref().as_array();
        let words = items
            .and_then(|items| items.iter().map(|item| item.get_ref().as_str().map(String::from)).collect());
        if words.is_none() {
            self.error(key, "must be a list of words, each in quotes, as in [\"python3\", \"server.py\"]");
        }
        words
    }

    /// A value of any shape, for settings that belong to another program.
    pub fn json(&self, key: &'a str) -> Option<serde_json::Value> {
        let value = self.value(key)?.clone().into_deserializer();
        serde_json::Value::deserialize(value).map_err(|fault| self.error(key, fault.message())).ok()
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.values.keys().map(|name| &**name.get_ref())
    }

    /// Each `[this.NAME]`.
    pub fn named_tables(&self) -> impl Iterator<Item = (&'a str, Self)> {
        self.keys().filter_map(|name| Some((name, self.table(name)?)))
    }

    fn skip(&self) {
        self.asked.borrow_mut().extend(self.keys());
    }

    fn new(file: &'a File, values: &'a DeTable<'a>, line: usize) -> Self {
        Self { file, values, line, asked: Vec::with_capacity(32).into() }
    }

    fn nested(&self, value: &'a Spanned<DeValue<'a>>) -> Option<Self> {
        Some(Self::new(self.file, value.get_ref().as_table()?, self.file.line(&value.span())))
    }

    fn value(&self, key: &'a str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.asked.borrow_mut().push(key);
        self.values.get(key)
    }

    fn parse<T, E: ToString>(
        &self,
        key: &str,
        value: &Spanned<DeValue>,
        parse: &impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let text = match value.get_ref() {
            DeValue::String(text) => Ok(text.trim().to_owned()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(truth) => Ok(truth.to_string()),
            DeValue::Datetime(time) => Ok(time.to_string()),
            DeValue::Array(_) => Err("must be one value, not a list".to_owned()),
            DeValue::Table(_) => Err("must be a value in this file, not a section".to_owned()),
        };
        let report = |message| {
            self.file.loader.report(self.file.place(self.file.line(&value.span()), Some(key)).error(message))
        };
        text.and_then(|text| parse(&text).map_err(|error| error.to_string())).map_err(report).ok()
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let mut known = self.asked.take();
        if self.keys().all(|key| known.contains(&key)) {
            return;
        }
        known.sort_unstable();
        known.dedup();
        for key in self.values.keys().map(|key| &**key.get_ref()).filter(|key| !known.contains(key)) {
            let distance = |known: &&&str| strsim::damerau_levenshtein(known, &key.to_lowercase());
            match known.iter().min_by_key(distance).filter(|closest| distance(closest) <= 2) {
                Some(closest) => self.error(key, format!("unknown key; did you mean `{closest}`?")),
                None => self.error(key, format!("unknown key; here there can be {}", known.join(", "))),
            }
        }
    }
}

struct File<'a> {
    loader: &'a Loader,
    path: &'a Path,
    lines_before: usize,
    newlines: Vec<usize>,
}

impl File<'_> {
    fn line(&self, span: &Range<usize>) -> usize {
        self.lines_before + self.newlines.partition_point(|newline| *newline < span.start) + 1
    }

    fn place(&self, line: usize, key: Option<&str>) -> Place {
        Place { file: self.path.display().to_string(), line: Some(line), key: key.map(String::from) }
    }
}

/// What a word processor or a chat window does to pasted text.
fn syntax_hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "; this line has curly quotes, where TOML needs straight ones"
    } else if line.starts_with("```") {
        "; this line is a Markdown fence, so remove it"
    } else {
        ""
    }
}
