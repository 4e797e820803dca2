//! Something wrong with the configuration, and where it is.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    #[serde(flatten)]
    pub place: Place,
    pub level: Level,
    pub message: String,
    /// Whether `check` takes this warning for an error.
    #[serde(skip)]
    fails_check: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// Or the flag, for what came from one.
    pub file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
}

/// At least one error, and all else that was found.
#[derive(Debug)]
pub struct Problems(pub Vec<Problem>);

impl Place {
    pub fn flag(name: &str) -> Self {
        Self { file: name.into(), line: None, key: None }
    }

    /// Whether it is a line of a file, and not a flag.
    pub fn is_in_file(&self) -> bool {
        self.line.is_some()
    }

    /// From an entry's `source`.
    pub fn cited(source: &str, key: &str) -> Self {
        match source.rsplit_once(':').map(|(file, line)| (file, line.parse())) {
            Some((file, Ok(line))) => Self { file: file.into(), line: Some(line), key: Some(key.into()) },
            _ => Self::flag(source),
        }
    }

    pub fn error(self, message: impl ToString) -> Problem {
        Problem { place: self, level: Level::Error, message: message.to_string(), fails_check: false }
    }

    pub fn warning(self, message: impl ToString) -> Problem {
        Problem { level: Level::Warning, ..self.error(message) }
    }

    /// A mistake that breaks only one part of the config. A gateway warns of it and starts, and `check` fails.
    pub fn defect(self, message: impl ToString) -> Problem {
        Problem { fails_check: true, ..self.warning(message) }
    }
}

impl Problems {
    /// Turns the defects among the warnings into errors. Returns the warnings if there is no defect.
    pub fn refuse_defects(mut warnings: Vec<Problem>) -> Result<Vec<Problem>, Self> {
        for defect in warnings.iter_mut().filter(|warning| warning.fails_check) {
            defect.level = Level::Error;
        }
        Self::sort_out(warnings)
    }

    /// Returns the warnings, if they are all there is.
    pub(super) fn sort_out(mut found: Vec<Problem>) -> Result<Vec<Problem>, Self> {
        // Several profiles may share a file.
        found.sort();
        found.dedup();
        if found.iter().any(|problem| problem.level == Level::Error) { Err(Self(found)) } else { Ok(found) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let level = if self.level == Level::Error { "error" } else { "warning" };
        let key = self.place.key.as_ref().map(|key| format!("{}: ", key.escape_debug())).unwrap_or_default();
        write!(f, "{}: {level}: {key}{}", self.place, self.message)
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the configuration is not valid")?;
        self.0.iter().try_for_each(|problem| write!(f, "\n{problem}"))
    }
}

impl std::error::Error for Problems {}
