//! What an agent asks of a tool server, or that server of the agent.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::json::Json;

const MAX_SERVER_NAME: usize = 64;

/// What can be granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Feature {
    Tool,
    Resource,
    Prompt,
    /// One that the server makes of the client.
    Request,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub server: Arc<str>,
    pub method: &'static str,
    pub feature: Feature,
    pub name: String,
    pub arguments: Json,
    /// It only leads up to a use, as a completion or a subscription does.
    pub is_prelude: bool,
    pub shown: ShownCall,
}

/// A call as the log has it: bounded, and with its secrets masked.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ShownCall {
    pub server: Arc<str>,
    #[serde(flatten, serialize_with = "under_its_feature")]
    pub name: Option<(Feature, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// Of the tool's definition, as the server last listed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

impl Feature {
    pub const ALL: [Self; 4] = [Self::Tool, Self::Resource, Self::Prompt, Self::Request];
    /// All that a server can ask of a client.
    pub const REQUESTS: [&str; 3] = ["sampling/createMessage", "elicitation/create", "roots/list"];

    /// Its field in the log.
    pub fn as_str(self) -> &'static str {
        ["tool", "resource", "prompt", "request"][self as usize]
    }

    /// Its key in a `[[tool]]`.
    pub fn key(self) -> &'static str {
        if self == Self::Tool { "name" } else { self.as_str() }
    }
}

impl Call {
    /// With no arguments, and nothing for the log yet.
    pub fn new(server: &Arc<str>, method: &'static str, feature: Feature, name: &str) -> Self {
        let (name, arguments, shown) = (name.into(), Json::object([]), ShownCall::default());
        Self { server: server.clone(), method, feature, name, arguments, is_prelude: false, shown }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.shown.name.as_ref().map_or(&self.name, |(_, name)| name);
        write!(f, "the {} {name:?} of server {}", self.feature.as_str(), self.server)
    }
}

/// It is part of a URL and of a profile's name.
pub fn parse_server_name(text: &str) -> Result<Arc<str>, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    (is_plain && text.len() <= MAX_SERVER_NAME && text.starts_with(char::is_alphanumeric))
        .then(|| text.into())
        .ok_or_else(|| format!("a server's name is 1 to {MAX_SERVER_NAME} letters, digits and . _ -"))
}

fn under_its_feature<S: serde::Serializer>(
    name: &Option<(Feature, String)>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(name.iter().map(|(feature, name)| (feature.as_str(), name)))
}
