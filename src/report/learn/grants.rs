//! Drafts `[[tool]]` grants for refused calls.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::json;
use crate::policy::{Call, Feature, Profile, Reason, ToolGrant};
use crate::report::calls::{Callee, MAX_LOGGED_NAME};
use crate::report::draft::{Remark, blank_citation};
use crate::report::{Drafts, Exchange};

/// Of drafts, and again of remarks.
const MAX_NAMES: usize = 2_000;

#[derive(Default)]
pub struct Grants {
    wanted: BTreeMap<Callee, Want>,
    /// By name and code: how often, and the words of the last.
    left_out: BTreeMap<(Callee, String), (u64, String)>,
}

#[derive(Default)]
struct Want {
    count: u64,
    /// The last that was seen.
    sha256: Option<String>,
    has_changed: bool,
}

impl Grants {
    /// Returns whether there was room for it.
    pub fn add(&mut self, exchange: &Exchange, call: &Call, profile: &Profile, now: Timestamp) -> bool {
        let callee = Callee::from(call);
        if let Some(why) = obstacle(exchange, call, profile, now) {
            let key = (callee, exchange.code.clone().unwrap_or_default());
            let Some(known) = place(&mut self.left_out, key) else { return false };
            *known = (known.0 + exchange.count, why);
            return true;
        }
        let Some(want) = place(&mut self.wanted, callee) else { return false };
        want.count += exchange.count;
        let is_pin = |hash: &&String| {
            call.feature == Feature::Tool && hex::decode(hash).is_ok_and(|bytes| bytes.len() == 32)
        };
        if let Some(hash) = call.shown.sha256.as_ref().filter(is_pin) {
            want.has_changed |= want.sha256.replace(hash.clone()).is_some_and(|before| before != *hash);
        }
        true
    }

    pub fn draft(self, drafts: &mut Drafts) {
        for (Callee { server, feature, name }, Want { count, sha256, has_changed }) in self.wanted {
            let mut notes = vec![format!("Calls: {count}. It takes any arguments, and waits for no review.")];
            if has_changed {
                notes.push(
                    "WARNING: its description or schema changed between them. This pin is the last.".into(),
                );
            }
            let grant = ToolGrant::new((server, feature, name), ToolGrant::usual_terms(), blank_citation);
            drafts.grant(&ToolGrant { sha256, ..grant }, notes);
        }
        drafts.remarks.extend(self.left_out.into_iter().map(|((callee, _), (count, detail))| Remark {
            callee: Some(callee),
            count: Some(count),
            detail,
            ..Remark::default()
        }));
    }
}

/// Why a new grant is not the answer.
fn obstacle(exchange: &Exchange, call: &Call, profile: &Profile, now: Timestamp) -> Option<String> {
    let (code, name) = (exchange.code.as_deref()?, &*call.name);
    let logged = || if exchange.detail.is_empty() { code.into() } else { exchange.detail.clone() };
    let is_unfit = name.is_empty()
        || name.len() > MAX_LOGGED_NAME
        || name.trim() != name
        || name.contains(|c| {
            matches!(c, '*' | char::REPLACEMENT_CHARACTER) || c.is_control() || json::is_hidden(c)
        })
        || (call.feature == Feature::Request && !Feature::REQUESTS.contains(&name));
    if profile.tools.find(&call.server, call.feature, name).is_some() {
        Some(exchange.judge(profile, now).err().map_or_else(logged, |refusal| refusal.detail))
    } else if exchange.rule.is_some() || code != Reason::ToolNotAllowed.code() {
        // A grant decided, though this policy does not have it. A bare one in its place would drop its limits.
        Some(logged())
    } else {
        is_unfit.then(|| {
            "the name has a * or a character that cannot be seen, or the log has only its start".into()
        })
    }
}

fn place<K: Ord, V: Default>(map: &mut BTreeMap<K, V>, key: K) -> Option<&mut V> {
    (map.len() < MAX_NAMES || map.contains_key(&key)).then(|| map.entry(key).or_default())
}
