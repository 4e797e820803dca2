//! Plain lists of hosts or URLs: one a line, or `[https://a, https://b]`, perhaps under headings or keys.

use std::net::IpAddr;
use std::path::Path;

use super::hosts::{ending, is_surely_a_host, parse_site, without_hosts, words};
use super::items::{Details, Items};
use super::sections::{Basis, Sections};
use super::stance::{self, Stance};
use super::table::{self, Table};
use super::{Found, ImportOptions, Line, lines};
use crate::config::denylist;

const FILE_ENDINGS: [&str; 6] = ["acl", "conf", "csv", "tsv", "txt", "xlsx"];

struct List<'a> {
    items: Items<'a>,
    sections: Sections,
    details: Details,
}

/// A part of a line, as in `"deny": ["a.example"]`.
struct Field<'a> {
    key: Option<&'a str>,
    value: &'a str,
}

pub fn read(path: &Path, text: &str, options: &ImportOptions, found: &mut Found) {
    let details = Details { ports: options.ports.clone(), ..Details::default() };
    let mut list = List { items: Items::new(found), sections: Sections::new(path), details };
    let mut above_titles = lines(path, text).take_while(|(_, text)| Table::from_titles(text).is_none());
    if let Some(basis) = above_titles.find_map(|(line, text)| verdict_of_a_record(&line, text)) {
        list.sections.fix(basis);
    }
    let mut lines = lines(path, text);
    while let Some((line, text)) = lines.next() {
        // Below a host, prose that mentions hosts is more likely than a row of titles.
        match Table::from_titles(text)
            .filter(|table| list.items.found.listed.is_empty() || table.is_certain())
        {
            Some(table) => {
                table::read(table, &line, &mut lines, options, &mut list.sections, &mut list.items)
            }
            None => list.read_line(&line, text),
        }
    }
    list.items.finish();
}

impl List<'_> {
    fn read_line(&mut self, line: &Line, text: &str) {
        if denylist::words(text).is_empty() {
            return self.read_comment(line, text);
        }
        let (code, comment) = text.split_once('#').unwrap_or((text, ""));
        for Field { key, value } in fields(code) {
            let Some(key) = key else {
                self.read_value(line, value, comment);
                continue;
            };
            self.sections.begin(key, line);
            if stance::is_about_hosts(key) || Stance::of(key).is_some() || value.contains('[') {
                self.read_value_of_key(line, key, value, comment);
            } else {
                self.items.found.leave_out(line, format!("{key:?} does not say that hosts follow"));
            }
        }
    }

    fn read_comment(&mut self, line: &Line, text: &str) {
        self.items.found.mind_comment(line, text);
        let comment = text.trim().trim_start_matches(['#', ';', '!', '/']);
        // A host that is commented out is no heading, and neither is the note beside it.
        if !words(comment).first().is_some_and(|word| is_surely_a_host(word)) {
            self.sections.begin(&without_hosts(comment), line);
        }
    }

    fn read_value_of_key(&mut self, line: &Line, key: &str, value: &str, comment: &str) {
        let all = words(value);
        if all.is_empty() && !value.contains(']') {
            if !stance::is_about_hosts(key) {
                self.items.found.leave_out(line, format!("{key:?} is read as a heading"));
            }
            return;
        }
        let basis = self.basis(line, &format!("{value} {comment}"));
        if all.is_empty() {
            self.items.found.leave_out(line, format!("{key:?} lists nothing"));
        }
        for word in all {
            if is_surely_a_host(word) {
                self.items.add(line, word, &self.details, &basis);
            } else {
                self.items.found.leave_out(line, format!("{word:?} is not a host"));
            }
        }
    }

    fn read_value(&mut self, line: &Line, text: &str, comment: &str) {
        let all = words(text);
        let is_sinkhole =
            |word: &str| word.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified() || ip.is_loopback());
        let prose = without_hosts(text);
        let has_host = all.iter().any(|word| parse_site(word).is_ok());
        let begins_with_host = all.first().is_some_and(|word| parse_site(word).is_ok());
        if !has_host || (!begins_with_host && text.trim_end().ends_with(':')) {
            self.sections.begin(&prose, line);
            if Stance::of(&prose).is_some() {
                return self.items.found.leave_out(line, format!("{prose:?} is read as a heading"));
            }
        }
        let basis =
            if has_host { self.basis(line, &format!("{text} {comment}")) } else { self.sections.current() };
        let found = &mut *self.items.found;
        let taken = match all[..] {
            [] => return,
            [word] if ending(word).is_some_and(|ending| FILE_ENDINGS.contains(&&*ending)) => {
                return found.leave_out(line, format!("{word:?} looks like the name of a file"));
            }
            [_] => all,
            [first, ..] if is_sinkhole(first) => {
                return found
                    .leave_out(line, "a hosts file blocks its names; name it as the `list` of a [[deny]]");
            }
            _ if text.contains(['[', ']']) => all,
            _ if !text.contains('\t') && all.iter().all(|word| is_surely_a_host(word)) => all,
            // A row with no titles above it, or prose: only a whole cell counts, or else the first word.
            [first, ..] => {
                let cells = text.split(['\t', ',', ';']).filter_map(|cell| words(cell).try_into().ok());
                let host =
                    [[first]].into_iter().chain(cells).map(|[word]| word).find(|word| is_surely_a_host(word));
                let withheld = || all.iter().copied().find(|word| is_surely_a_host(word));
                let Some(word) = host.or_else(|| withheld().filter(|_| basis.stance != Stance::Allowed))
                else {
                    return found.leave_out(line, "it neither begins with a host nor has one as a cell");
                };
                found.remark(
                    line,
                    format!("of this line only {word:?} is read; a row of titles can name its columns"),
                );
                vec![word]
            }
        };
        for word in taken {
            self.items.add(line, word, &self.details, &basis);
        }
    }

    /// What holds for the hosts of a line: its section's stance, unless its own words allow less.
    fn basis(&mut self, line: &Line, text: &str) -> Basis {
        let mut basis = self.sections.next_item();
        for cell in text.split(['\t', ',', ';']).map(without_hosts) {
            basis = basis.or_stricter(Stance::of(&cell).map(|stance| Basis::new(stance, &cell, line)));
        }
        basis
    }
}

/// Cuts a line at each key of JSON, YAML or TOML, or of a note such as `Blocked: a.example`.
fn fields(text: &str) -> Vec<Field<'_>> {
    let mut fields = Vec::new();
    let mut key = None;
    let mut value_start = 0;
    for (at, _) in text.match_indices([':', '=']) {
        let ends_key =
            text[at + 1..].chars().next().is_none_or(|next| next.is_whitespace() || "[{\"'".contains(next));
        let before = &text[value_start..at];
        let key_start = before.rfind([',', '[', ']', '{', '}']).map_or(0, |bracket| bracket + 1);
        let name = before[key_start..].trim_matches(|c: char| c.is_whitespace() || "\"'-*".contains(c));
        if ends_key && name.contains(char::is_alphabetic) && !words(name).into_iter().any(is_surely_a_host) {
            fields.push(Field { key, value: &before[..key_start] });
            key = Some(name);
            value_start = at + 1;
        }
    }
    fields.push(Field { key, value: &text[value_start..] });
    fields
}

/// A field such as `action: deny` or `enabled: false` belongs to a record, whose hosts may be above it or below it.
fn verdict_of_a_record(line: &Line, text: &str) -> Option<Basis> {
    let code = text.split('#').next()?;
    fields(code).into_iter().find_map(|Field { key, value }| {
        let key_words = stance::words_of(key?);
        let is_refusal = match &stance::words_of(value)[..] {
            [word] if word == "false" => {
                matches!(&key_words[..], [key] if key == "enabled" || key.starts_with("allow"))
            }
            [word] if word == "true" => {
                matches!(&key_words[..], [key] if Stance::of(key) > Some(Stance::Allowed))
            }
            [word] => {
                Stance::of(word) > Some(Stance::Allowed) && !key_words.iter().any(|word| word == "default")
            }
            _ => false,
        };
        is_refusal.then(|| Basis::new(Stance::Unclear, code, line))
    })
}
