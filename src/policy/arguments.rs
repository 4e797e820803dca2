//! Limits on the values of a call's arguments.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::glob::{self, Token};
use crate::json::{self, Json};

/// All that is given must hold. For a list, it must hold for each item.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limit {
    /// Dots lead into objects.
    pub argument: String,
    pub one_of: Option<Vec<Wildcard>>,
    pub pattern: Option<Expression>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub max_length: Option<u32>,
    /// Without it the argument must be given, since the server's default could be anything.
    pub optional: bool,
}

/// Text in which `*` stands for any, but never for a way up out of a folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wildcard(pub String);

/// A regular expression that must match the whole value.
#[derive(Clone, Debug)]
pub struct Expression {
    source: String,
    regex: Regex,
}

impl Limit {
    /// The fault quotes nothing of the agent's.
    pub fn check(&self, arguments: &Json) -> Result<(), String> {
        let fault = |what: &str| Err(format!("the argument `{}` {what}", self.argument));
        let (mut value, mut rest) = (arguments, self.argument.as_str());
        for key in self.argument.split('.') {
            // Some servers have dots in their names, or read them as we do.
            let likenesses = [key, rest].map(json::folded);
            rest = rest.get(key.len() + 1..).unwrap_or_default();
            if value
                .fields()
                .iter()
                .any(|(other, _)| other != key && likenesses.contains(&json::folded(other)))
            {
                return fault("is also given under another spelling");
            }
            value = match value {
                Json::Null | Json::Object(_) => value.get(key).unwrap_or(&Json::Null),
                _ => return fault("must be within an object"),
            };
        }
        let holds = match value {
            Json::Null => self.optional,
            // To many a server, any list at all is true.
            Json::List(_) if self.keeps_a_switch_off() => false,
            Json::List(items) if items.is_empty() => self.optional,
            Json::List(items) => items.iter().all(|item| self.admits(item)),
            one => self.admits(one),
        };
        if holds { Ok(()) } else { fault(&format!("must be {self}")) }
    }

    fn keeps_a_switch_off(&self) -> bool {
        self.one_of.as_ref().is_some_and(|all| all.iter().all(|one| one.0 == "false"))
    }

    fn admits(&self, value: &Json) -> bool {
        let (text, number) = match value {
            Json::Text(text) => (text.as_str(), None),
            Json::Number(digits) => (&**digits, digits.parse::<f64>().ok()),
            Json::Bool(truth) => (if *truth { "true" } else { "false" }, None),
            _ => return false,
        };
        // To many a server, any text at all is true.
        let passes_for_true = matches!(value, Json::Text(text) if text == "false");
        self.max_length.is_none_or(|most| text.chars().count() <= most as usize)
            && self.min.is_none_or(|least| number.is_some_and(|number| number >= least))
            && self.max.is_none_or(|most| number.is_some_and(|number| number <= most))
            && self.pattern.as_ref().is_none_or(|pattern| pattern.regex.is_match(text))
            && self
                .one_of
                .as_ref()
                .is_none_or(|all| !passes_for_true && all.iter().any(|one| one.matches(text)))
    }
}

impl Wildcard {
    pub fn is_literal(&self) -> bool {
        !self.0.contains('*')
    }

    pub fn matches(&self, text: &str) -> bool {
        if self.is_literal() {
            return self.0 == text;
        }
        !could_go_up(text) && glob::matches(&tokens(&self.0), text.as_bytes(), u8::eq)
    }

    /// Whether they share some text, and the longer is not simply a part of the shorter.
    pub fn crosses(&self, other: &Self) -> bool {
        let (wide, narrow) = if self.0.len() <= other.0.len() { (self, other) } else { (other, self) };
        let is_part = wide.0.len() < narrow.0.len() && wide.matches(&narrow.0);
        self != other && !is_part && glob::overlap(&tokens(&self.0), &tokens(&other.0), u8::eq)
    }

    /// Whether some URI of an RFC 6570 template could match.
    pub fn overlaps(&self, template: &str) -> bool {
        let mut parts = template.split('{');
        let start = parts.next();
        let fixed =
            start.into_iter().chain(parts.map(|part| part.split_once('}').map_or(part, |(_, after)| after)));
        glob::overlap(&tokens(&self.0), &tokens(&fixed.collect::<Vec<_>>().join("*")), u8::eq)
    }
}

fn tokens(pattern: &str) -> Vec<Token<u8>> {
    pattern.bytes().map(|byte| if byte == b'*' { Token::Any } else { Token::One(byte) }).collect()
}

/// As far as a server might. URL parsers drop tabs and line breaks.
pub(super) fn decoded(text: &str) -> String {
    let once = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    once(&once(text)).replace(json::is_hidden, "")
}

fn could_go_up(text: &str) -> bool {
    text.contains('\0') || decoded(text).split(['/', '\\', '?', '#', ';']).any(|step| step.trim() == "..")
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let build = |text: &str| {
            let parsed = syntax::parse(text).map_err(|error| {
                let words = error.to_string();
                format!(
                    "this is no regular expression: {}",
                    words.rsplit("error: ").next().unwrap_or_default()
                )
            })?;
            Regex::builder().build_from_hir(&parsed).map_err(|error| format!("it is too large: {error}"))
        };
        // By itself first, so that a stray bracket cannot undo the anchors.
        build(source)?;
        Ok(Self { source: source.into(), regex: build(&format!(r"\A(?:{source})\z"))? })
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.source)
    }
}

/// In words that a model can act on.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let choices = |all: &Vec<Wildcard>| match &all[..] {
            [] => "left out".into(),
            _ => all.iter().map(|one| one.0.as_str()).collect::<Vec<_>>().join(" or "),
        };
        let parts = [
            self.one_of.as_ref().map(choices),
            self.pattern.as_ref().map(|pattern| format!("a match of /{pattern}/")),
            self.min.map(|least| format!("a number of at least {least}")),
            self.max.map(|most| format!("a number of at most {most}")),
            self.max_length.map(|most| format!("at most {most} characters long")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", and "))
    }
}
