//! Picks events out of the log.

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde_json::json;

use super::Record;

#[derive(Clone, Default)]
pub struct Query {
    pub id: Option<String>,
    pub event: Option<String>,
    pub verdict: Option<String>,
    /// The agent whose events are selected, with those of its subagents.
    pub agent: Option<String>,
    pub run: Option<String>,
    pub host: Option<String>,
    /// Anywhere in its line.
    pub text: Option<String>,
    /// Both are included.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Query {
    pub fn selects(&self, record: &Record) -> bool {
        let is_equal = |wanted: &Option<String>, found: &Option<String>| wanted.is_none() || wanted == found;
        is_equal(&self.id, &record.id)
            && is_equal(&self.verdict, &record.verdict)
            && is_equal(&self.run, &record.run)
            && is_equal(&self.host, &record.host)
            && self.event.as_ref().is_none_or(|event| *event == record.event)
            && self
                .agent
                .as_ref()
                .is_none_or(|wanted| record.agent.as_ref().is_some_and(|agent| is_in_family(agent, wanted)))
            && self.text.as_ref().is_none_or(|text| record.line.contains(text))
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time <= until)
    }

    /// The filters on single fields, by their names in an event.
    pub fn fields(&self) -> [(&'static str, &Option<String>); 6] {
        let Self { id, event, verdict, agent, run, host, .. } = self;
        [("id", id), ("event", event), ("verdict", verdict), ("agent", agent), ("run", run), ("host", host)]
    }

    /// What a line must have, to be worth parsing.
    pub(super) fn needles(&self) -> Vec<Finder<'static>> {
        let fields = self.fields().into_iter().filter_map(|(name, value)| {
            let mut needle = format!("\"{name}\":{}", json!(value.as_ref()?));
            if name == "agent" {
                // Without its closing quote, it finds the names of subagents too.
                needle.pop();
            }
            Some(needle)
        });
        fields.chain(self.text.clone()).map(|needle| Finder::new(&needle).into_owned()).collect()
    }
}

/// Whether `agent` is `ancestor` or one of its subagents, whose names go on after a slash.
pub fn is_in_family(agent: &str, ancestor: &str) -> bool {
    agent.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
