//! The flags that pick events out of the log.

use jiff::Timestamp;

use crate::audit::Query;
use crate::config::{parse_logged_host, parse_moment, parse_until};

#[derive(clap::Args, Clone, Default)]
pub struct Filter {
    /// Only the events of this agent and its subagents
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this run's events
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only events about this host
    #[arg(long, value_parser = parse_logged_host)]
    host: Option<String>,
    /// From this time on: 2027-03-01, 2027-03-01T09:30:00Z, or 15m for that long ago
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    pub since: Option<Timestamp>,
    /// Up to this time; a date means the end of that day
    #[arg(long, value_name = "TIME", value_parser = parse_until)]
    until: Option<Timestamp>,
}

impl Filter {
    pub fn query(&self) -> Query {
        let Self { agent, run, host, since, until } = self.clone();
        Query { agent, run, host, since, until, ..Query::default() }
    }
}
