//! Finds entries that contradict each other or can never apply.

use std::sync::Arc;

use jiff::Timestamp;

use super::model_api::misspelled_tool;
use super::{
    Ask, Citation, Deny, Destination, Entry, HostPattern, Mode, ModelApi, PathPattern, Profile, Terms, doh,
};

/// Routes on which a model takes URLs and tools.
const MODEL_PATHS: [&str; 6] = [
    "/v1/chat/completions",
    "/v1/messages",
    "/v1/messages/batches",
    "/v1/responses",
    "/v1beta/interactions",
    "/v1beta/models/any:generateContent",
];

pub struct Finding {
    pub entry: Arc<Citation>,
    pub key: &'static str,
    pub message: String,
}

impl Profile {
    /// Pairs of entries between which only their order could decide.
    pub fn conflicts(&self) -> Vec<Finding> {
        let pairs = self
            .allowed
            .values()
            .flat_map(|entries| entries.iter().enumerate().map(|(index, entry)| (entry, &entries[..index])));
        let conflicts =
            pairs.filter_map(|(entry, earlier)| earlier.iter().find_map(|other| conflict(entry, other)));
        conflicts.chain(self.tools.conflicts()).collect()
    }

    /// Entries that are valid but grant nothing, or far more than they seem to.
    pub fn doubts(&self, now: Timestamp) -> Vec<Finding> {
        let doubts = self.entries().filter_map(|entry| {
            let (key, message) = self.doubt(entry, now)?;
            Some(Finding { entry: entry.citation.clone(), key, message })
        });
        let expired = self.tools.all().filter(|grant| grant.entry.is_expired(now)).map(|grant| Finding {
            entry: grant.entry.citation.clone(),
            key: "expires",
            message: "this grant allows nothing: it has expired".into(),
        });
        doubts.chain(expired).collect()
    }

    /// Whether a deny takes away all that the entry allows.
    pub fn is_overruled(&self, entry: &Entry) -> bool {
        self.check_not_denied(&entry.host.example()).is_err()
    }

    fn doubt(&self, entry: &Entry, now: Timestamp) -> Option<(&'static str, String)> {
        let (HostPattern::Exact(host) | HostPattern::Beneath(host)) = &entry.host;
        let never = |why: &dyn std::fmt::Display| format!("this entry allows nothing: {why}");
        let ask = Ask::Connect(Destination { host: host.clone(), port: entry.ports[0] });

        if entry.is_expired(now) {
            Some(("expires", never(&"it has expired")))
        } else if let Err(refusal) = self.check_not_denied(host) {
            Some(("host", never(&refusal)))
        } else if let Some(Err(refusal)) = host.address().map(|ip| self.check_address(&ask, entry, ip, now)) {
            Some(("host", never(&refusal)))
        } else if entry.ports.contains(&doh::PORT) {
            Some(("ports", format!("port {} is for DNS over TLS, and is always refused", doh::PORT)))
        } else if let Some(open) = self.way_round(entry) {
            let source = &open.citation.source;
            Some((
                "mcp",
                format!("the entry at {source} takes POST with no `mcp`, so it may lead round the tool gate"),
            ))
        } else if entry.terms.mcp.is_some() && entry.terms.credential.is_some() && !entry.limits_requests() {
            Some((
                "mcp",
                format!("the credential would go to every path of {host}; name the endpoint in `paths`"),
            ))
        } else if let Some(deny) = self.unenforceable_deny(entry) {
            let source = &deny.citation.source;
            Some((
                "mode",
                format!("it cannot see requests, so the `paths` of the deny at {source} do not hold"),
            ))
        } else if let Some(api) = self.unread_model_api(entry) {
            let fault = format!(
                "{host} is a model's API, which an agent can have contact any URL; give it an entry with api = \"{api}\""
            );
            Some(("host", fault))
        } else if let Some(meant) = entry.terms.provider_tools.iter().find_map(|name| misspelled_tool(name)) {
            Some(("provider_tools", format!("one of these names allows nothing; did you mean {meant}?")))
        } else if entry.host.is_open_to_anyone() {
            Some(("host", format!("anyone can get a name under {host}, and receive uploads there")))
        } else {
            None
        }
    }

    /// A deny of the user's own that names paths on a host which this entry does not inspect.
    fn unenforceable_deny(&self, entry: &Entry) -> Option<&Arc<Deny>> {
        if entry.terms.mode == Mode::Inspect {
            return None;
        }
        let own = self.denies().iter().filter(|deny| !deny.citation.source.starts_with("preset "));
        own.filter(|deny| !deny.paths.is_empty()).find(|deny| deny.names(&entry.host.example()))
    }

    /// The API of a model that an entry without `api` lets the agent send requests to.
    fn unread_model_api(&self, entry: &Entry) -> Option<ModelApi> {
        let host = entry.host.example();
        let api = self.model_api_of(&host).or(ModelApi::of_host(&host))?;
        let takes_requests = entry.terms.methods.admit(&http::Method::POST) || entry.terms.websocket;
        let covers_a_model =
            entry.paths.iter().any(|pattern| MODEL_PATHS.iter().any(|path| pattern.might_match(path)));
        (entry.terms.api.is_none() && takes_requests && covers_a_model).then_some(api)
    }

    /// An entry that might take another spelling of the path of this tool server.
    fn way_round(&self, entry: &Entry) -> Option<&Arc<Entry>> {
        entry.terms.mcp.as_ref()?;
        self.entries_for(&entry.host.example()).iter().find(|other| {
            other.terms.mcp.is_none()
                && other.terms.methods.admit(&http::Method::POST)
                && other.ports.iter().any(|port| entry.ports.contains(port))
                && !other.paths.iter().all(PathPattern::is_literal)
        })
    }
}

impl Entry {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.host == other.host && conflict(self, other).is_some()
    }
}

impl HostPattern {
    /// A wildcard such as `*.com` or `*.co.uk`.
    pub fn spans_a_registry(&self) -> bool {
        self.public_suffix() == Some(psl::Type::Icann)
    }

    /// A wildcard such as `*.github.io`.
    pub fn is_open_to_anyone(&self) -> bool {
        self.public_suffix() == Some(psl::Type::Private)
    }

    pub(super) fn public_suffix(&self) -> Option<psl::Type> {
        let Self::Beneath(host) = self else { return None };
        let name = host.name()?.as_bytes();
        psl::suffix(name).filter(|suffix| suffix.as_bytes() == name)?.typ()
    }
}

fn conflict(entry: &Entry, other: &Entry) -> Option<Finding> {
    let port = entry.ports.iter().find(|port| other.ports.contains(port))?;
    let key = first_difference(&entry.terms, &other.terms)?;
    let (host, there) = (&entry.host, &other.citation.source);
    let message = if key == "mode" {
        format!(
            "{host}:{port} is {} here but {} at {there}; choose one mode",
            entry.terms.mode, other.terms.mode
        )
    } else if entry.terms.methods.overlap(&other.terms.methods) && paths_tie(entry, other) {
        format!(
            "this entry ties with the one at {there} for some requests to {host}:{port}, and they differ; \
             merge them, or give each its own methods or paths"
        )
    } else {
        return None;
    };
    Some(Finding { entry: entry.citation.clone(), key, message })
}

fn paths_tie(entry: &Entry, other: &Entry) -> bool {
    entry
        .paths
        .iter()
        .any(|a| other.paths.iter().any(|b| a.specificity() == b.specificity() && a.overlaps(b)))
}

fn first_difference(a: &Terms, b: &Terms) -> Option<&'static str> {
    let Terms {
        mode,
        methods,
        websocket,
        expires,
        addresses,
        forward_headers,
        credential,
        git_push,
        read_only,
        pull_requests,
        max_response,
        max_upload,
        on_secret,
        after_sensitive,
        review,
        redact,
        mcp,
        api,
        provider_tools,
    } = a;
    let keys = [
        ("mode", *mode != b.mode),
        ("methods", *methods != b.methods),
        ("review", *review != b.review),
        ("websocket", *websocket != b.websocket),
        ("expires", *expires != b.expires),
        ("addresses", *addresses != b.addresses),
        ("forward_headers", *forward_headers != b.forward_headers),
        ("credential", *credential != b.credential),
        ("git_push", *git_push != b.git_push),
        ("read_only", *read_only != b.read_only),
        ("pull_requests", *pull_requests != b.pull_requests),
        ("max_response", *max_response != b.max_response),
        ("max_upload", *max_upload != b.max_upload),
        ("on_secret", *on_secret != b.on_secret),
        ("after_sensitive", *after_sensitive != b.after_sensitive),
        ("redact", *redact != b.redact),
        ("mcp", *mcp != b.mcp),
        ("api", *api != b.api),
        ("provider_tools", *provider_tools != b.provider_tools),
    ];
    keys.into_iter().find(|(_, differs)| *differs).map(|(key, _)| key)
}
