//! Reads allowlists, from files, presets and `--allow`.

use std::path::{Path, PathBuf};

use http::{HeaderName, Method};
use ipnet::IpNet;

use super::folder::Folder;
use super::problem::Place;
use super::table::{self, Table};
use super::values::{self, TypedHost};
use super::{Loader, denylist, parse_date, tools};
use crate::os;
use crate::policy::read_only::Protocol;
use crate::policy::{
    AfterSensitive, Citation, Deny, Entry, HostPattern, KEY_HEADERS, Methods, Mode, PathPattern, Review,
    Scheme, Terms, ToolGrant, parse_provider_tool, parse_range, parse_server_name,
};

/// What only an inspected entry can enforce.
const NEEDS_INSPECTION: [&str; 14] = [
    "methods",
    "paths",
    "websocket",
    "forward_headers",
    "credential",
    "git_push",
    "read_only",
    "pull_requests",
    "on_secret",
    "review",
    "redact",
    "mcp",
    "api",
    "provider_tools",
];

const USUAL_METHODS: [&str; 7] = ["get", "head", "post", "put", "patch", "delete", "options"];

#[derive(Default)]
pub struct Rules {
    pub entries: Vec<Entry>,
    pub denies: Vec<Deny>,
    pub tools: Vec<ToolGrant>,
    pub empty_files: Vec<EmptyFile>,
}

/// An allowlist that has no entry of any kind.
pub struct EmptyFile {
    pub path: PathBuf,
    pub named_at: Place,
}

impl Rules {
    /// Adds a file, or the `*.toml` files of a folder.
    pub fn add_path(&mut self, loader: &Loader, path: &Path, named_at: &Place) {
        if !path.is_dir() {
            return self.add_file(loader, path, named_at);
        }
        loader.stamps.borrow_mut().add(path);
        let folder = match Folder::list(path) {
            Ok(folder) => folder,
            Err(error) => return loader.report(named_at.clone().error(error)),
        };
        if folder.allowlists.is_empty() {
            loader.report(named_at.clone().warning(format!("{} has no .toml files", path.display())));
        }
        for file in &folder.overlooked {
            loader.report(named_at.clone().warning(format!(
                "the denials in {} do not hold: only the *.toml files at the top of a folder are read",
                file.display()
            )));
        }
        for file in &folder.allowlists {
            self.add_path(loader, file, named_at);
        }
    }

    fn add_file(&mut self, loader: &Loader, path: &Path, named_at: &Place) {
        let mut owner = None;
        let count_before = self.count();
        let problems_before = loader.problems.borrow().len();
        table::with_entries(loader, path, named_at, |piece| self.add_entries(loader, piece, &mut owner));
        if self.count() == count_before && loader.problems.borrow().len() == problems_before {
            self.empty_files.push(EmptyFile { path: path.into(), named_at: named_at.clone() });
        }
    }

    fn count(&self) -> usize {
        self.entries.len() + self.denies.len() + self.tools.len()
    }

    /// Adds the entry that `--allow` stands for.
    pub fn add_flag(&mut self, loader: &Loader, text: &str, addresses: &[IpNet], named_at: &Place) {
        loader.hash(&format!("{text} {addresses:?}"));
        let host = match parse_allowed_host(text) {
            Ok(host) => host,
            Err(fault) => return loader.report(named_at.clone().error(fault)),
        };
        let mut addresses = addresses.to_vec();
        // Typing an address here is naming it.
        if let HostPattern::Exact(exact) = &host.pattern {
            addresses.extend(exact.address().map(IpNet::from));
        }
        let (ports, terms) = (vec![implied_port(&host)], Terms { addresses, ..Terms::default() });
        self.entries.push(Entry::new(host.pattern, ports, Vec::new(), terms, |rule| Citation {
            rule,
            source: named_at.to_string(),
            owner: Some(os::user_name()),
            purpose: "Allowed by name".into(),
        }));
    }

    /// Call it last: where the user's own entry conflicts with a preset's, it takes that one's place.
    pub fn add_preset(&mut self, loader: &Loader, name: &str, text: String, addresses: &[IpNet]) {
        loader.hash(&format!("{text} {addresses:?}"));
        let mut preset = Self::default();
        table::with_text(loader, name.as_ref(), &text, |file| preset.add_entries(loader, file, &mut None));
        for entry in &mut preset.entries {
            entry.terms.addresses = as_set([&entry.terms.addresses, addresses].concat());
        }
        preset.entries.retain(|entry| {
            !self.entries.iter().any(|own| own.conflicts_with(entry) || opens_writes_of(own, entry))
        });
        // A preset's denies only silence noise, so a host that the user has allowed by name stays allowed.
        let is_allowed_by_name = |deny: &Deny| {
            deny.paths.is_empty() && self.entries.iter().any(|own| deny.hosts.contains(&own.host))
        };
        preset.denies.retain(|deny| !is_allowed_by_name(deny));
        self.entries.extend(preset.entries);
        self.denies.extend(preset.denies);
    }

    /// Lets every entry that has an `api` use these tools too. Returns whether there is such an entry.
    pub fn add_provider_tools(&mut self, loader: &Loader, tools: &[String]) -> bool {
        loader.hash(&format!("provider tools {tools:?}"));
        let mut has_model_api = false;
        for entry in self.entries.iter_mut().filter(|entry| entry.terms.api.is_some()) {
            entry.terms.provider_tools = as_set([&entry.terms.provider_tools, tools].concat());
            has_model_api = true;
        }
        has_model_api
    }

    /// Has every entry of a host that is a model's API forward the agent's own key.
    pub fn forward_agent_keys(&mut self, loader: &Loader) {
        loader.hash("forward agent keys");
        let with_api = self.entries.iter().filter(|entry| entry.terms.api.is_some());
        let hosts: Vec<_> = with_api.map(|entry| entry.host.clone()).collect();
        // `forward_headers` names query parameters too, and Gemini takes its key in `key`.
        let names: Vec<_> = KEY_HEADERS.into_iter().chain(["key"]).map(HeaderName::from_static).collect();
        for Entry { host, terms, .. } in &mut self.entries {
            if hosts.contains(host) && terms.mode == Mode::Inspect && terms.credential.is_none() {
                terms.forward_headers = as_set([&terms.forward_headers[..], &names].concat());
            }
        }
    }

    /// `named` is the file's `owner`, which its first piece has. One that is wrong has been reported.
    fn add_entries(&mut self, loader: &Loader, file: &Table, named: &mut Option<Option<String>>) {
        let own = file.text("owner");
        if file.has("owner") {
            *named = Some(own);
        }
        let owner = named.clone().flatten();
        let check_owner = |entry: &Table| {
            if !entry.has("owner") && named.is_none() {
                entry.error(
                    "owner",
                    "is required: who answers for this entry, here or at the top of the file",
                );
            }
        };
        self.entries
            .extend(file.tables("allow").inspect(check_owner).filter_map(|entry| read_allow(&entry, &owner)));
        let grants = file.tables("tool").inspect(check_owner).filter_map(|grant| tools::read(&grant, &owner));
        self.tools.extend(grants.flatten());
        self.denies.extend(file.tables("deny").filter_map(|entry| read_deny(loader, &entry, &owner)));
    }
}

/// Whether the user's own entry allows POST on the whole host, which a preset's read-only entry must not narrow.
fn opens_writes_of(own: &Entry, preset: &Entry) -> bool {
    preset.terms.body_protocol().is_some()
        && own.host == preset.host
        && preset.ports.iter().all(|port| own.ports.contains(port))
        && own.terms.methods.admit(&Method::POST)
        && own.paths.iter().any(|path| path.is_everything())
}

/// A pattern that was copied from an API's reference is valid, and matches none of the paths that it was meant for.
fn warn_of_templates(entry: &Table, paths: &[PathPattern]) {
    for path in paths {
        if let Some(segment) = path.template_segment() {
            let fault = format!(
                "in \"{path}\", {segment:?} is no placeholder or regular expression, and matches only such text; \
                 write * for any one segment or ** for several, or percent-encode what is meant literally"
            );
            entry.warning("paths", fault);
        }
    }
}

/// Reads every key before it gives up on any, so that all the mistakes are reported.
fn read_allow(entry: &Table, file_owner: &Option<String>) -> Option<Entry> {
    let cite = read_citation(entry, file_owner);
    let host = entry.get("host", parse_allowed_host);
    let wildcard = entry.get("wildcard", values::parse_bool).unwrap_or(false);
    let ports = selection(entry, "ports", values::parse_port);
    let paths = selection(entry, "paths", str::parse);
    let terms = read_terms(entry);
    warn_of_templates(entry, paths.as_deref().unwrap_or_default());

    if !entry.has("host") {
        entry.error("host", "is required");
    }
    let host = host?;
    match (&host.pattern, wildcard) {
        (HostPattern::Beneath(_), false) => {
            entry.error("host", "a wildcard must be confirmed with wildcard = true")
        }
        (HostPattern::Exact(host), true) => {
            entry.error("wildcard", format!("needs a host such as \"*.{host}\""))
        }
        _ => {}
    }
    let ports = ports.unwrap_or_else(|| vec![implied_port(&host)]);
    if let Some(port) = host.port.filter(|port| !ports.contains(port)) {
        entry.error("ports", format!("leaves out port {port}, which `host` names"));
    }
    Some(Entry::new(host.pattern, ports, paths.unwrap_or_default(), terms, cite?))
}

fn read_terms(entry: &Table) -> Terms {
    let usual = Terms::default();
    let mode = entry.get("mode", str::parse).unwrap_or(usual.mode);
    for key in NEEDS_INSPECTION.iter().filter(|key| mode != Mode::Inspect && entry.has(key)) {
        entry.error(key, format!("mode \"{mode}\" cannot see requests, so it cannot enforce this"));
    }
    let methods = selection(entry, "methods", values::parse_method);
    let (review, after_sensitive) = (
        read_review(entry, methods.as_deref().unwrap_or_default()),
        entry.get("after_sensitive", str::parse),
    );
    if mode != Mode::Inspect && after_sensitive == Some(AfterSensitive::Review) {
        entry.error(
            "after_sensitive",
            format!("mode \"{mode}\" cannot see requests, so it has none to show a reviewer"),
        );
    }
    for key in
        ["review", "websocket", "git_push"].into_iter().filter(|key| entry.has("mcp") && entry.has(key))
    {
        entry.error(
            key,
            "does not go with `mcp`, whose calls are judged and reviewed by their [[tool]] grants",
        );
    }
    if entry.has("api") && entry.has("mcp") {
        entry.error("api", "does not go with `mcp`: an entry is a model's API or a tool server");
    }
    if entry.has("provider_tools") && !entry.has("api") {
        entry.error("provider_tools", "needs `api`, which says how to read this entry's requests");
    }
    let read_only = entry.get("read_only", str::parse);
    if read_only == Some(Protocol::GitLfs) && entry.has("pull_requests") {
        entry.error("pull_requests", "is for an entry of GitHub's GraphQL API, and this one is for Git LFS");
    }
    for key in ["read_only", "pull_requests"].into_iter().filter(|key| entry.has(key)) {
        if entry.has("api") || entry.has("mcp") {
            entry.error(key, "does not go with `api` or `mcp`, which read each request in another way");
        }
    }
    Terms {
        api: entry.get("api", str::parse),
        provider_tools: as_set(entry.list("provider_tools", parse_provider_tool).unwrap_or_default()),
        mcp: entry.get("mcp", parse_server_name),
        mode,
        websocket: entry
            .get("websocket", values::parse_bool)
            .unwrap_or(methods.is_none() && review == Review::None && !entry.has("mcp")),
        methods: methods.map_or(usual.methods, |methods| Methods::Only(as_set(methods))),
        expires: entry.get("expires", parse_date),
        addresses: as_set(entry.list("addresses", parse_range).unwrap_or_default()),
        forward_headers: as_set(entry.list("forward_headers", values::parse_header).unwrap_or_default()),
        credential: entry.text("credential").map(Into::into),
        git_push: entry.list("git_push", str::parse).map(as_set),
        read_only,
        pull_requests: as_set(entry.list("pull_requests", str::parse).unwrap_or_default()),
        max_response: entry.get("max_response", values::parse_size).unwrap_or(usual.max_response),
        max_upload: entry.get("max_upload", values::parse_size).unwrap_or(usual.max_upload),
        on_secret: entry.get("on_secret", str::parse).unwrap_or_default(),
        after_sensitive: after_sensitive.unwrap_or_default(),
        review,
        redact: as_set(entry.list("redact", str::parse).unwrap_or_default()),
    }
}

/// A misspelt method would hold nothing, so an unusual one must be among those that are `listed`.
fn read_review(entry: &Table, listed: &[Method]) -> Review {
    let parse = |text: &str| match text.to_lowercase().as_str() {
        "true" => Ok(Review::Writes),
        "false" => Ok(Review::None),
        word => {
            let is_known = |method: &Method| listed.contains(method) || USUAL_METHODS.contains(&word);
            let method =
                values::parse_method(text).ok().filter(is_known).map(|method| Review::Only(vec![method]));
            method.ok_or_else(|| {
                format!("{text:?} is not true, false or a method; an unusual one must be in `methods` too")
            })
        }
    };
    let mut methods = Vec::new();
    match entry.list("review", parse).unwrap_or_default().as_slice() {
        [] => return Review::None,
        [only] => return only.clone(),
        several => several.iter().for_each(|item| match item {
            Review::Only(one) => methods.extend_from_slice(one),
            _ => entry.error("review", "is either true, false or a list of methods"),
        }),
    }
    Review::Only(as_set(methods))
}

fn read_deny(loader: &Loader, entry: &Table, file_owner: &Option<String>) -> Option<Deny> {
    let cite = read_citation(entry, file_owner);
    let host = entry.get("host", values::parse_host);
    let list = entry.get("list", entry.path());
    let category = entry.text("category").map(|category| category.to_lowercase());
    // A deny covers the names beneath it anyway, so there is nothing to confirm.
    entry.get("wildcard", values::parse_bool);
    let is_quiet = entry.get("quiet", values::parse_bool).unwrap_or(false);
    let paths: Vec<PathPattern> = entry.list("paths", str::parse).unwrap_or_default();
    warn_of_templates(entry, &paths);

    if entry.has("paths") && (!is_quiet || entry.has("list")) {
        entry.error(
            "paths",
            "needs `host` and quiet = true; to keep a path closed, leave it out of the allow entries",
        );
    }
    if entry.has("host") == entry.has("list") {
        entry.error("host", "a deny needs either `host` or `list`");
    }
    let (name, hosts) = if let Some(list) = list {
        let name =
            category.clone().unwrap_or_else(|| list.file_name().unwrap_or_default().display().to_string());
        (name, denylist::read(loader, &list, &entry.place("list")))
    } else {
        let host = host?;
        if host.port.is_some() {
            loader.report(entry.place("host").warning("a deny covers every port, not just this one"));
        }
        (host.pattern.to_string(), vec![host.pattern])
    };
    let rule = paths.iter().fold(format!("deny {name}"), |rule, path| format!("{rule} {path}"));
    Some(Deny { hosts, paths, category, is_quiet, citation: cite?(rule).into() })
}

pub(super) fn read_citation(
    entry: &Table,
    file_owner: &Option<String>,
) -> Option<impl FnOnce(String) -> Citation + Clone + use<>> {
    let (owner, source) = (entry.text("owner").or_else(|| file_owner.clone()), entry.source());
    if !entry.has("reason") {
        entry.error("reason", "is required: say why this entry exists");
    }
    let purpose = entry.text("reason")?;
    Some(move |rule| Citation { rule, source, owner, purpose })
}

fn parse_allowed_host(text: &str) -> Result<TypedHost, String> {
    let host = values::parse_host(text)?;
    if host.pattern.spans_a_registry() {
        return Err(format!("{} is every domain that anyone can register there", host.pattern));
    }
    Ok(host)
}

fn implied_port(host: &TypedHost) -> u16 {
    host.port.unwrap_or(host.scheme.unwrap_or(Scheme::Https).default_port())
}

/// A list that narrows an entry. An empty one could mean "nothing" or "anything", so it is an error.
fn selection<T>(entry: &Table, key: &'static str, parse: fn(&str) -> Result<T, String>) -> Option<Vec<T>> {
    let items = entry.list(key, parse)?;
    if items.is_empty() {
        entry.error(key, "is empty, which would allow nothing; fill it in, or remove it for the default");
        return None;
    }
    Some(items)
}

/// So that entries which list the same things in another order are equal.
pub(super) fn as_set<T: ToString + PartialEq>(mut items: Vec<T>) -> Vec<T> {
    items.sort_by_cached_key(T::to_string);
    items.dedup();
    items
}
