//! `[[sinks]]`

use super::credentials::Credentials;
use super::table::Table;
use crate::alert;
use crate::credential::{Credential, Form};
use crate::os;
use crate::service::Endpoint;
use crate::sink::{Format, Selection, Settings, Target, parse_syslog_url};

/// Each kind, with the keys that it takes beside those that all do.
const KINDS: [(&str, &str); 8] = [
    ("webhook", "url credential signing_key format"),
    ("slack", "url credential"),
    ("syslog", "url format"),
    ("splunk", "url credential index format"),
    ("elasticsearch", "url credential index format"),
    ("otlp", "url credential format"),
    ("file", "path format"),
    ("stdout", "format"),
];

pub fn read(file: &Table, credentials: &Credentials) -> Vec<Settings> {
    let mut sinks = Vec::<Settings>::new();
    for table in file.tables("sinks") {
        match read_sink(&table, credentials) {
            Some(sink) if sinks.iter().any(|other| other.name == sink.name) => {
                table.error(
                    "name",
                    "another sink has the same name, or is the same; give each a `name` of its own",
                );
            }
            sink => sinks.extend(sink),
        }
    }
    sinks
}

/// Reads every key before it gives up on any.
fn read_sink(table: &Table, credentials: &Credentials) -> Option<Settings> {
    let kind = table.get("kind", |text| {
        let known = KINDS.into_iter().find(|(kind, _)| text.eq_ignore_ascii_case(kind));
        known.ok_or_else(|| format!("{text:?} is not one of {}", KINDS.map(|(kind, _)| kind).join(", ")))
    });
    let find = |name: &str| {
        credentials.get(name).cloned().ok_or_else(|| format!("there is no [credentials.{name}]"))
    };
    let [credential, signing_key] = ["credential", "signing_key"].map(|key| table.get(key, find).flatten());
    let (name, index, path) =
        (table.get("name", parse_name), table.text("index"), table.get("path", table.path()));
    let (url, format) = (table.text("url"), table.get("format", str::parse));
    let selection = read_selection(table, kind.is_some_and(|(kind, _)| kind == "slack"));
    if !table.has("kind") {
        table.error("kind", "is required");
    }
    let (kind, keys) = kind?;
    for key in ["url", "credential", "signing_key", "index", "path", "format"]
        .into_iter()
        .filter(|key| table.has(key) && !keys.contains(key))
    {
        table.error(key, format!("a sink of kind {kind} has no use for it"));
    }
    if kind == "slack" && table.has("url") && table.has("credential") {
        table.error("credential", "for Slack it holds the URL, so it cannot stand beside `url`");
    }
    let is_given = |key| table.has(key) || (kind == "slack" && table.has("credential"));
    for key in ["url", "path"].into_iter().filter(|key| keys.contains(key) && !is_given(key)) {
        table.error(key, "is required");
    }

    let place = url.clone().or(path.as_ref().map(|path| os::absolute(path).display().to_string()));
    let place = place.or(credential.as_ref().map(|credential| credential.name.clone()));
    let choices = ["format", "events", "alerts"]
        .map(|key| table.list(key, |text| Ok::<_, String>(text.to_lowercase())));
    // Its hash names a stored cursor, so a change here would send a whole log again.
    let likeness = serde_json::json!([place, index, choices]).to_string();
    let endpoint = || table.get("url", str::parse::<Endpoint>);
    let target = match kind {
        // Many have a key in their path.
        "webhook" => Target::Webhook(endpoint()?.with_secret_path()),
        "slack" => Target::Slack(endpoint()),
        "syslog" => table
            .get("url", parse_syslog_url)
            .map(|(transport, host, port)| Target::Syslog(transport, host, port))?,
        "splunk" => {
            Target::Splunk(endpoint()?.or_join("/services/collector", "/services/collector/event"), index)
        }
        "elasticsearch" => Target::Elasticsearch(
            endpoint()?.or_join("/_bulk", "/_bulk"),
            index.unwrap_or("logs-egressd-default".into()),
        ),
        "otlp" => Target::Otlp(endpoint()?.or_join("/v1/logs", "/v1/logs")),
        "file" => Target::File(path?),
        _ => Target::Stdout,
    };
    Some(Settings {
        name: name.unwrap_or_else(|| format!("{kind}-{:.8}", os::sha256(likeness.as_bytes()))),
        // Our own `event`, `host` and `source` would collide with the fields that Elasticsearch expects.
        format: format.unwrap_or(if kind == "elasticsearch" { Format::Ecs } else { Format::Json }),
        signing_key: signing_key.or(credential.clone().filter(|_| kind == "webhook")),
        credential: if kind == "splunk" { credential.map(for_splunk) } else { credential },
        target,
        selection,
    })
}

fn read_selection(table: &Table, is_for_people: bool) -> Selection {
    let parse_alert = |text: &str| {
        let names = alert::names();
        names
            .iter()
            .copied()
            .find(|name| text.eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("{text:?} is not one of {}", names.join(", ")))
    };
    let picked = table.list("alerts", parse_alert);
    let events = table.list("events", |text| {
        ["all", "denied", "alerts"]
            .into_iter()
            .find(|name| text.eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("{text:?} is not all, denied or alerts"))
    });
    let events = events.unwrap_or(vec![if is_for_people || picked.is_some() { "alerts" } else { "all" }]);
    let (has_all_others, has_denied) = (events.contains(&"all"), events.contains(&"denied"));
    let usual = alert::names().into_iter().filter(|_| has_all_others || events.contains(&"alerts"));
    let alerts = picked.unwrap_or_else(|| usual.collect());
    if !has_all_others && !has_denied && alerts.is_empty() {
        table.error("events", "this sink would get nothing");
    }
    Selection { has_all_others, has_denied, alerts }
}

/// It takes no `Bearer`, which is a credential's default.
fn for_splunk(credential: Credential) -> Credential {
    if credential.form == Form::Format("Bearer {}".into()) {
        Credential { form: Form::Format("Splunk {}".into()), ..credential }
    } else {
        credential
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_fit =
        (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_fit.then(|| text.into()).ok_or("takes up to 64 letters, digits, - and _")
}
