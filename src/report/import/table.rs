//! A spreadsheet's export, whose row of titles says which column has the hosts.

use super::cells::{self, InvalidCell};
use super::columns::{Columns, UnclearTitles};
use super::hosts::{is_surely_a_host, without_hosts, words};
use super::items::{Details, Items};
use super::sections::{Basis, Sections};
use super::stance::{self, Stance};
use super::{Found, ImportOptions, Line, parse_name};

const SEPARATORS: [char; 4] = ['\t', ';', ',', '|'];
const YES: [&str; 9] = ["1", "active", "enabled", "ok", "true", "x", "y", "yes", "✓"];
const NO: [&str; 4] = ["0", "false", "n", "no"];

pub struct Table {
    separator: char,
    titles: Vec<String>,
    columns: Result<Columns, UnclearTitles>,
}

/// Reads all the remaining lines. `table` was made from the titles on `line`.
pub fn read<'a>(
    mut table: Table,
    line: &Line,
    lines: impl Iterator<Item = (Line, &'a str)>,
    options: &ImportOptions,
    sections: &mut Sections,
    items: &mut Items,
) {
    table.announce(line, items.found);
    for (line, text) in rows(lines, items.found) {
        match Table::from_titles(&text).filter(Table::is_certain) {
            Some(next) => {
                table = next;
                table.announce(&line, items.found);
            }
            None => table.read_row(&line, &text, options, sections, items),
        }
    }
}

impl Table {
    /// None unless the line is a row of titles.
    pub fn from_titles(text: &str) -> Option<Self> {
        let separator = SEPARATORS.into_iter().find(|separator| text.contains(*separator))?;
        let titles = split(text, separator);
        let is_a_heading = titles.iter().filter(|title| !title.is_empty()).count() < 2;
        let is_code = text.contains(['{', '=']) || text.contains("\":") || text.contains(": [");
        let is_a_comment = text.trim_start().starts_with('#') && titles[0] != "#";
        let has_a_host = titles.iter().flat_map(|title| words(title)).any(is_surely_a_host)
            || titles
                .iter()
                .any(|title| title.trim_end_matches('.').contains('.') && parse_name(title).is_ok());
        if is_a_heading || is_code || is_a_comment || has_a_host || !Columns::are_titles(&titles) {
            return None;
        }
        Some(Self { separator, columns: Columns::from_titles(&titles), titles })
    }

    /// Whether a title says plainly that it is of hosts, so that this cannot be a row whose host is missing.
    pub fn is_certain(&self) -> bool {
        let is_of_hosts =
            |title: &&String| stance::words_of(title).iter().any(|word| stance::is_host_noun(word));
        self.titles.iter().filter(is_of_hosts).any(|title| stance::is_about_hosts(title))
    }

    fn announce(&self, line: &Line, found: &mut Found) {
        match &self.columns {
            Ok(columns) => {
                let read: Vec<_> = columns.read().into_iter().map(|column| &self.titles[column]).collect();
                found.remark(line, format!("of the rows that follow, only the columns {read:?} are read"));
            }
            Err(fault) => found.leave_out(line, format!("the rows that follow, since {fault}")),
        }
    }

    fn read_row(
        &self,
        line: &Line,
        text: &str,
        options: &ImportOptions,
        sections: &mut Sections,
        items: &mut Items,
    ) {
        let Ok(columns) = &self.columns else { return };
        let row = Row(split(text, self.separator));
        let filled: Vec<_> = row.0.iter().filter(|cell| cell.contains(char::is_alphanumeric)).collect();
        match filled[..] {
            [] if !text.contains('*') => return,
            [only] if !only.contains(['.', ':']) || only.ends_with(':') => {
                sections.begin(&without_hosts(only), line);
                if !row.0[0].starts_with('#') {
                    items.found.leave_out(line, format!("{only:?} is read as a heading"));
                }
                return;
            }
            _ if row.0[0].starts_with('#') => return,
            _ => {}
        }
        if columns.hosts.iter().all(|column| words(row.cell(Some(*column))).is_empty()) {
            items.found.leave_out(line, "the cell for the host is empty");
        }
        let section = sections.next_item();
        let status = self.status(columns, &row, line);
        for column in &columns.hosts {
            let title = &self.titles[*column];
            let of_title =
                Stance::of(title).map(|stance| Basis { stance, source: format!("the title {title:?}") });
            // Side by side, columns of allowed and blocked hosts say more than a heading above both.
            let basis = match of_title {
                Some(of_title) if columns.hosts.len() > 1 => of_title,
                of_title => section.clone().or_stricter(of_title),
            };
            let cell = row.cell(Some(*column));
            let note = without_hosts(cell);
            let of_note = Stance::of(&note).map(|stance| Basis::new(stance, &note, line));
            let basis = basis.or_stricter(status.clone()).or_stricter(of_note);
            let details = match row.details(columns, options) {
                Ok(details) => details,
                Err(_) if basis.stance != Stance::Allowed => Details::default(),
                Err(fault) => {
                    items.found.leave_out(line, fault);
                    continue;
                }
            };
            for word in words(cell) {
                items.add(line, word, &details, &basis);
            }
        }
    }

    /// The strictest thing that the row says of itself, in a column of status or as a whole cell of any unread one.
    fn status(&self, columns: &Columns, row: &Row, line: &Line) -> Option<Basis> {
        let read = columns.read();
        let stances = (0..self.titles.len().max(row.0.len())).filter_map(|column| {
            let cell = row.cell(Some(column));
            let title = self.titles.get(column).map_or("", String::as_str);
            let stance = if columns.statuses.contains(&column) {
                stance_of_status(title, cell)
            } else if !read.contains(&column) && Stance::of(&without_hosts(cell)) > Some(Stance::Allowed) {
                Stance::Unclear
            } else {
                return None;
            };
            Some(Basis { stance, source: format!("{cell:?} under {title:?} on line {}", line.number) })
        });
        stances.max_by_key(|basis| basis.stance)
    }
}

struct Row(Vec<String>);

impl Row {
    /// Empty for a column that the table or this row lacks.
    fn cell(&self, column: Option<usize>) -> &str {
        column.and_then(|column| self.0.get(column)).map_or("", String::as_str)
    }

    fn details(&self, columns: &Columns, options: &ImportOptions) -> Result<Details, InvalidCell> {
        let text = |column| Some(self.cell(column).to_owned()).filter(|text| !text.is_empty());
        let choices = [
            cells::parse_ports(self.cell(columns.port))?,
            cells::parse_protocol(self.cell(columns.protocol))?,
        ];
        Ok(Details {
            ports: choices
                .into_iter()
                .find(|ports| !ports.is_empty())
                .unwrap_or_else(|| options.ports.clone()),
            methods: cells::parse_methods(self.cell(columns.methods))?,
            expires: cells::parse_expiry(self.cell(columns.expires))?,
            owner: text(columns.owner),
            reason: text(columns.reason),
        })
    }
}

/// A yes or a no answers the title, which may be "Approved" or "Blocked".
fn stance_of_status(title: &str, cell: &str) -> Stance {
    let answer = cell.to_lowercase();
    let asks_if_refused = Stance::of(title).filter(|stance| *stance != Stance::Allowed);
    if YES.contains(&&*answer) {
        asks_if_refused.unwrap_or(Stance::Allowed)
    } else if asks_if_refused == Some(Stance::Blocked) && (answer.is_empty() || NO.contains(&&*answer)) {
        Stance::Allowed
    } else {
        Stance::of(cell).unwrap_or(Stance::Unclear)
    }
}

/// A cell in quotes may go on over several lines. Each row has the line on which it begins.
fn rows<'a>(lines: impl Iterator<Item = (Line, &'a str)>, found: &mut Found) -> Vec<(Line, String)> {
    let mut rows = Vec::<(Line, String)>::new();
    let mut is_open = false;
    for (line, text) in lines {
        match rows.last_mut().filter(|_| is_open) {
            Some((first, row)) => {
                found.remark(
                    &line,
                    format!("a quote is open, so this is part of the row on line {}", first.number),
                );
                row.extend([" ", text]);
            }
            None => rows.push((line, text.into())),
        }
        is_open ^= text.matches('"').count() % 2 == 1;
    }
    rows
}

fn split(text: &str, separator: char) -> Vec<String> {
    let mut is_quoted = false;
    let ends_cell = |c: char| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    };
    text.split(ends_cell).map(|cell| cell.replace('"', "").trim().into()).collect()
}
