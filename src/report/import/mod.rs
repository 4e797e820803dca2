//! Drafts entries from the lists of other proxies. It may narrow; whatever else differs gets a remark.

mod cells;
mod columns;
mod grants;
mod hosts;
mod items;
mod list;
mod sections;
mod settle;
mod smokescreen;
mod squid;
mod stance;
mod table;

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::Drafts;
use crate::config::{TypedHost, parse_host, parse_port};
use crate::os;
use crate::policy::{HostPattern, Methods, PathPattern};

#[derive(clap::Args)]
pub struct ImportOptions {
    /// What the file is [default: told from its content]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// A port for the hosts that the file gives none (repeats)
    #[arg(long = "port", value_name = "PORT", default_value = "443", value_parser = parse_port, value_delimiter = ',')]
    pub ports: Vec<u16>,
    /// Of a Smokescreen ACL, take only this service; `default` is its default rule
    #[arg(long, value_name = "NAME")]
    pub service: Option<String>,
    /// Who answers for the entries
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
    /// Why they exist, for those to which the file gives no reason
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Hosts or URLs, as in a file of Squid's `dstdomain`
    List,
    /// A squid.conf
    Squid,
    /// A Smokescreen ACL
    Smokescreen,
}

pub fn import(path: &Path, options: &ImportOptions) -> Result<Drafts, Box<dyn Error>> {
    // Text that was pasted from a web page or a chat window.
    let text = os::read_text(path)?.replace('\u{a0}', " ");
    let format = options.format.unwrap_or_else(|| format_of(&text));
    if options.service.is_some() && format != Format::Smokescreen {
        return Err(format!("--service is for a Smokescreen ACL, and {} is not one", path.display()).into());
    }
    let mut found = Found::default();
    match format {
        Format::List => list::read(path, &text, options, &mut found),
        Format::Squid => squid::read(path, &text, options, &mut found)?,
        Format::Smokescreen => smokescreen::read(path, &text, options, &mut found)?,
    }
    if found.listed.is_empty() && found.remarks.is_empty() {
        return Err(os::FileError::invalid(path, "it lists no hosts").into());
    }
    Ok(settle::drafts(found, options))
}

/// What a file says of its hosts.
#[derive(Default)]
struct Found {
    listed: Vec<Listed>,
    remarks: BTreeSet<(Line, String)>,
}

struct Listed {
    host: HostPattern,
    line: Line,
    owner: Option<String>,
    reason: Option<String>,
    /// None at all for a host that is denied.
    grants: Vec<Grant>,
}

#[derive(Clone)]
struct Grant {
    port: u16,
    methods: Methods,
    path: Option<PathPattern>,
    expires: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    file: Arc<Path>,
    number: usize,
}

impl Found {
    fn remark(&mut self, line: &Line, words: impl ToString) {
        self.remarks.insert((line.clone(), words.to_string()));
    }

    /// It may have been meant as an exception, or be a row whose first cell is empty.
    fn mind_comment(&mut self, line: &Line, text: &str) {
        if text.trim_start().starts_with(['!', ';', '/']) && text.contains('.') {
            self.leave_out(line, "a line that starts with !, ; or // is read as a comment");
        }
    }

    fn leave_out(&mut self, line: &Line, why: impl fmt::Display) {
        self.remark(line, format!("not carried over: {why}"));
    }
}

impl Grant {
    fn on(ports: &[u16]) -> Vec<Self> {
        ports
            .iter()
            .map(|port| Self { port: *port, methods: Methods::Usual, path: None, expires: None })
            .collect()
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.number)
    }
}

fn lines<'a>(path: &Path, text: &'a str) -> impl Iterator<Item = (Line, &'a str)> + use<'a> {
    let file = Arc::<Path>::from(path);
    text.lines().zip(1..).map(move |(text, number)| (Line { file: file.clone(), number }, text))
}

/// A name with a dot in front is, as in Squid, itself and all beneath it.
fn parse_name(word: &str) -> Result<(Vec<HostPattern>, TypedHost), String> {
    if !word.contains(['.', ':']) {
        return Err(format!("{word:?} is not a full host name"));
    }
    let Some(base) = word.strip_prefix('.') else {
        return parse_host(word).map(|host| (vec![host.pattern.clone()], host));
    };
    let host = parse_host(&format!("*.{base}")).map_err(|fault| fault.replacen("*.", ".", 1))?;
    Ok((vec![HostPattern::Exact(host.pattern.base().clone()), host.pattern.clone()], host))
}

/// The wildcards that take in all of `host`, as they are written.
fn enclosing(host: &HostPattern) -> impl Iterator<Item = String> {
    let name = host.base().name().unwrap_or_default();
    name.match_indices('.').map(move |(dot, _)| format!("*{}", &name[dot..]))
}

fn format_of(text: &str) -> Format {
    let telling = text.lines().find_map(|line| {
        let line = line.trim_start_matches([' ', '\t', '{', '"', '\'']).to_ascii_lowercase();
        let (word, rest) = line.split_at(line.find([' ', '\t', ':', '"', '\'']).unwrap_or(line.len()));
        let is_key = rest.trim_start_matches([' ', '"', '\'']).starts_with(':');
        match word {
            "acl" | "http_access" if rest.split_whitespace().count() > 1 => Some(Format::Squid),
            "services" | "allowed_domains" | "global_allow_list" | "global_deny_list" if is_key => {
                Some(Format::Smokescreen)
            }
            "version" if is_key && rest.contains("v1") => Some(Format::Smokescreen),
            _ => None,
        }
    });
    telling.unwrap_or(Format::List)
}
