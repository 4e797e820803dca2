//! Past tool calls, as the log has them.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use crate::audit::Record;
use crate::json::Json;
use crate::policy::{Call, Entry, Feature, Profile, Refusal, ToolGrant, parse_server_name};

/// The log keeps this much of a name, and adds "...".
pub const MAX_LOGGED_NAME: usize = 256;
const USES: [&str; 3] = ["tools/call", "resources/read", "prompts/get"];

/// What is called or granted. As JSON it has the log's fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Callee {
    pub server: Arc<str>,
    pub feature: Feature,
    pub name: String,
}

pub fn of(record: &Record) -> Option<Call> {
    #[derive(Deserialize)]
    struct Cut {
        truncated: bool,
    }
    let Callee { server, feature, name } = Callee::logged(record)?;
    let method =
        USES.into_iter().chain(Feature::REQUESTS).find(|method| record.method.as_deref() == Some(method));
    let mut call = Call::new(&server, method.unwrap_or_default(), feature, &name);
    let arguments = record.arguments.as_ref().and_then(|raw| Json::read(raw.get().as_bytes()).ok());
    call.is_prelude = method.is_none();
    call.shown.sha256.clone_from(&record.sha256);
    call.shown.truncated =
        arguments.is_none() || serde_json::from_str(&record.line).is_ok_and(|cut: Cut| cut.truncated);
    call.arguments = arguments.unwrap_or(Json::Null);
    Some(call)
}

/// As the gate would, but what the log lacks is not held against it.
pub fn judge<'a>(call: &Call, profile: &'a Profile, now: Timestamp) -> Result<&'a Arc<Entry>, Refusal> {
    let (grant, mut call) = (profile.grant_for(call, now)?, call.clone());
    call.is_prelude |= call.shown.truncated;
    call.shown.sha256 = call.shown.sha256.or(grant.sha256.clone());
    profile.decide_call(&call, now)
}

/// What its grant would look at, and the log does not have.
pub fn blind_spot(call: &Call, profile: &Profile) -> Option<&'static str> {
    let grant = profile.tools.find(&call.server, call.feature, &call.name)?;
    if call.shown.truncated && !call.is_prelude && !grant.arguments.is_empty() {
        Some("its grant limits the arguments, and the log has only a part of them")
    } else if grant.sha256.is_some() && call.shown.sha256.is_none() {
        Some("its grant has a pin, and the log has no hash of the tool")
    } else {
        None
    }
}

impl Callee {
    pub fn logged(record: &Record) -> Option<Self> {
        let (server, (feature, name)) = (parse_server_name(record.server.as_ref()?).ok()?, record.called()?);
        Some(Self { server, feature, name: name.into() })
    }
}

impl From<&Call> for Callee {
    fn from(call: &Call) -> Self {
        Self { server: call.server.clone(), feature: call.feature, name: call.name.clone() }
    }
}

impl From<&ToolGrant> for Callee {
    fn from(grant: &ToolGrant) -> Self {
        Self { server: grant.server.clone(), feature: grant.feature, name: grant.name.0.clone() }
    }
}

impl fmt::Display for Callee {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.server, self.name)
    }
}

impl Serialize for Callee {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("server", &*self.server), (self.feature.as_str(), &self.name)])
    }
}
