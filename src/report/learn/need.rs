//! What the refused traffic to one port of one host would need.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;

use super::requests::{Paths, Requests};
use crate::config::parse_method;
use crate::policy::{
    BodySize, Entry, Host, HostPattern, Methods, Mode, ModelApi, PathPattern, Request, Terms, is_read,
    non_public,
};
use crate::report::draft::unsigned;
use crate::report::{Exchange, some_of};

#[derive(Default)]
pub struct Need {
    pub count: u64,
    pub requests: Requests,
    /// Even if none of them could be drafted.
    has_requests: bool,
    is_opaque: bool,
    is_tcp: bool,
    is_guess: bool,
    /// The first few that were seen.
    credentials: BTreeSet<String>,
    /// As a rollout's `allow_address` can permit.
    pub was_private: bool,
    bytes_out: u64,
    bytes_in: u64,
}

impl Need {
    pub fn of_lookups(count: u64) -> Self {
        Self { count, is_guess: true, ..Self::default() }
    }

    pub fn size(&self) -> usize {
        1 + self.requests.samples().len()
    }

    /// Or says why it cannot be drafted.
    pub fn add(&mut self, exchange: &Exchange) -> Result<(), String> {
        if let Some(request) = exchange.ask.request() {
            self.has_requests = true;
            check(request, exchange.is_partial)?;
            self.requests.add(request)?;
        }
        self.count += exchange.count;
        self.credentials
            .extend(exchange.forwarded.iter().take(16_usize.saturating_sub(self.credentials.len())).cloned());
        self.is_opaque |= exchange.is_opaque;
        self.is_tcp |= exchange.is_tcp;
        self.was_private |= exchange.address.and_then(non_public).is_some();
        self.bytes_out = self.bytes_out.max(exchange.bytes_out);
        self.bytes_in = self.bytes_in.max(exchange.bytes_in);
        Ok(())
    }

    /// No two have a method in common, so they cannot tie with each other.
    pub fn entries(
        &self,
        host: &Host,
        port: u16,
        paths: Paths,
        api: Option<ModelApi>,
    ) -> Vec<(Entry, Vec<String>)> {
        let usual = Terms::default();
        let room = |seen: u64, cap: u64| if seen > cap { seen.saturating_mul(2) } else { cap };
        let terms = Terms {
            mode: if self.is_tcp { Mode::Tcp } else { Mode::Inspect },
            max_upload: room(self.bytes_out, usual.max_upload),
            max_response: room(self.bytes_in, usual.max_response),
            api: api.filter(|_| !self.is_tcp),
            ..usual
        };
        let entry = |paths, terms| unsigned(HostPattern::Exact(host.clone()), port, paths, terms);
        let attempts = format!("Attempts on port {port}: {}.", self.count);
        if self.is_opaque || self.is_tcp || !self.has_requests {
            return vec![(
                entry(Vec::new(), terms),
                [attempts].into_iter().chain(self.unknowns(port)).collect(),
            )];
        }

        let mut methods_by_paths = BTreeMap::<BTreeSet<String>, Vec<Method>>::new();
        for (method, patterns) in self.requests.patterns(paths) {
            methods_by_paths.entry(patterns).or_default().extend(method.parse::<Method>());
        }
        let has_websocket = self.requests.samples().any(|request| request.websocket);
        let entries = methods_by_paths.into_iter().map(|(patterns, methods)| {
            let patterns: Vec<PathPattern> = patterns.iter().flat_map(|text| text.parse()).collect();
            let mut notes = vec![attempts.clone()];
            if !self.credentials.is_empty() {
                let names = some_of(&self.credentials);
                notes.push(format!(
                    "Requests to this port had {names}, which only `forward_headers` lets through."
                ));
            }
            if !patterns.iter().all(PathPattern::is_literal) {
                notes.push("Each * stands for an id, or for many names in one place.".into());
            }
            let websocket = has_websocket && methods.contains(&Method::GET);
            (entry(patterns, Terms { methods: Methods::Only(methods), websocket, ..terms.clone() }), notes)
        });
        entries.collect()
    }

    fn unknowns(&self, port: u16) -> Vec<String> {
        let unseen = "Its requests were not seen, as with any https, so its methods and paths are unknown.";
        let notes: &[&str] = match port {
            _ if self.is_tcp => &["It carried neither TLS nor HTTP."],
            _ if self.is_guess => {
                &["The log has only its name, so the port is a guess, and methods and paths are unknown."]
            }
            80 | 443 => &[unseen],
            _ => &[unseen, "If it speaks neither TLS nor HTTP, as with SSH or SQL, it needs the mode tcp."],
        };
        notes.iter().map(|note| note.to_string()).collect()
    }
}

fn check(Request { method, path, body, .. }: &Request, is_cut: bool) -> Result<(), String> {
    if is_cut {
        Err("the path is too long for the log, which has only its start".into())
    } else if !Methods::Usual.admit(method) || parse_method(method.as_str()).as_ref() != Ok(method) {
        Err("the method echoes requests, or is not one that an entry can list".into())
    } else if is_read(method) && *body != BodySize::Known(0) {
        Err(format!("a {method} with a body is an upload under another name"))
    } else {
        PathPattern::literal(path).map(drop).map_err(|fault| format!("the path {fault}"))
    }
}
