//! How much of the gateway one agent may use.

use std::fmt;
use std::time::Duration;

/// For an agent and its children together.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Ration {
    pub rate: Option<Rate>,
    pub max_connections: Option<u32>,
    /// In bytes an hour.
    pub upload_budget: Option<u64>,
    /// In calls an hour.
    pub tool_budget: Option<u32>,
}

impl Ration {
    /// Takes each limit that this one does not set from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            rate: self.rate.or(other.rate),
            max_connections: self.max_connections.or(other.max_connections),
            upload_budget: self.upload_budget.or(other.upload_budget),
            tool_budget: self.tool_budget.or(other.tool_budget),
        }
    }

    pub fn calls_an_hour(&self) -> u32 {
        self.tool_budget.unwrap_or(1000)
    }
}

/// All of `count` may come at once. Neither is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: u32,
    pub per: Duration,
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in {:?}", self.count, self.per)
    }
}
