//! `egressd credentials`

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::output::{inert, print, print_json, say};
use super::{Outcome, SharedFlags};
use crate::config::{Config, Flags};
use crate::credential::{Aws, Command as Program, Credential, KeySource, Source, Stored};
use crate::policy::{Entry, Methods, Policy};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Name the credentials, and what each is for; never a value
    List(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON object for each
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shared: SharedFlags,
}

pub fn main(Command::List(args): Command) -> Outcome {
    let mut flags = Flags { offline: true, ..args.shared.into() };
    flags.place = super::operator::with_running_config(flags.place)?;
    let Config { credentials, policy, settings, .. } = Config::load(&flags).0?;
    if credentials.is_empty() {
        say("egressd: the config has no [credentials]");
    }
    for credential @ Credential { name, source, .. } in &credentials {
        let (kind, scope) = describe(source);
        let entries = entries_with(name, &policy, flags.policy.profile.as_deref());
        let parent = settings.upstream.parent.as_ref();
        let proxy = parent.filter(|parent| parent.credential.as_ref() == Some(credential));
        let proxy = proxy.map(|parent| parent.address.to_string());
        let store = settings.store.as_ref().filter(|store| store.credential.as_ref() == Some(credential));
        let store = store.map(|store| &store.url);
        if args.json {
            let entries: Vec<_> = entries.iter().map(|(profile, entry)| entry_row(profile, entry)).collect();
            let row = json!({"name": name, "source": kind, "scope": scope, "entries": entries, "proxy": proxy, "store": store});
            print_json(&without_blanks(row))?;
            continue;
        }
        print(inert(&format!("{name}: {kind}{}", plain(&scope))))?;
        let mut uses: Vec<_> = entries.iter().map(|(profile, entry)| entry_line(profile, entry)).collect();
        uses.extend(proxy.map(|address| format!("the upstream proxy {address}")));
        uses.extend(store.map(|url| format!("the store {url}")));
        uses.extend(uses.is_empty().then(|| "no entry uses it".into()));
        uses.iter().try_for_each(|line| print(format_args!("  {}", inert(line))))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Its kind and its scope. A command's arguments may hold a secret, so they are left out.
fn describe(source: &Source) -> (&'static str, Value) {
    let program = |run: &Program| json!({"program": run.program.to_string_lossy(), "lifetime": format!("{:?}", run.lifetime)});
    let (kind, scope) = match source {
        Source::Stored(Stored::Env(name)) => ("env", json!({"variable": name})),
        Source::Stored(Stored::File(path)) => ("file", json!({"path": path.to_string_lossy()})),
        Source::Login(login) => ("login", json!({"path": login.file.to_string_lossy()})),
        Source::Command(command) => ("command", program(command)),
        Source::OAuth2(it) => (
            "oauth2",
            json!({"token_url": it.token_url.to_string(), "client_id": it.client_id, "scopes": it.scopes,
                "audience": it.audience, "resource": it.resource}),
        ),
        Source::GitHubApp(app) => {
            let repositories = texts(app.repositories.iter().map(|name| format!("{}/{name}", app.owner)));
            let permissions = texts(app.permissions.iter().map(|(name, level)| format!("{name}:{level}")));
            let scope = json!({"app_id": app.app_id, "repositories": repositories, "permissions": permissions,
                "lifetime": "3600s"});
            ("github_app", scope)
        }
        Source::Aws(Aws { keys, scope }) => {
            let mut all = if let KeySource::Process(command) = keys { program(command) } else { json!({}) };
            (all["region"], all["service"]) = (json!(scope.region), json!(scope.service));
            ("aws", all)
        }
    };
    (kind, without_blanks(scope))
}

fn entries_with<'a>(name: &str, policy: &'a Policy, only: Option<&str>) -> Vec<(&'a str, &'a Entry)> {
    let profiles =
        policy.profiles().iter().filter(|profile| only.is_none_or(|only| only == &**profile.name()));
    let entries = profiles.flat_map(|profile| profile.entries().map(|entry| (&**profile.name(), &**entry)));
    let mut entries: Vec<_> =
        entries.filter(|(_, entry)| entry.terms.credential.as_deref() == Some(name)).collect();
    entries.sort_by_key(|(profile, entry)| (*profile, &entry.citation));
    entries
}

fn entry_row(profile: &str, Entry { host, ports, paths, terms, citation }: &Entry) -> Value {
    let methods = if let Methods::Only(methods) = &terms.methods { texts(methods) } else { Value::Null };
    without_blanks(json!({"profile": profile, "host": host.to_string(), "ports": ports, "methods": methods,
        "paths": texts(paths), "expires": terms.expires, "source": citation.source}))
}

fn entry_line(profile: &str, entry: &Entry) -> String {
    let tense = if entry.is_expired(Timestamp::now()) { "expired" } else { "expires" };
    let expiry = entry.terms.expires.map(|time| format!(", {tense} {time}")).unwrap_or_default();
    format!("{} (profile {profile}{expiry})", entry.citation.rule)
}

fn texts(items: impl IntoIterator<Item = impl ToString>) -> Value {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn without_blanks(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

/// As in ` client_id=egressd scopes=read,write`.
fn plain(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!(" {key}={}", plain(value))).collect()
        }
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.as_str().unwrap_or_default().into(),
    }
}
