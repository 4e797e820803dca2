//! Advice on an attempt that no entry allowed: a preset or the narrowest entry first, and a whole host last.

use http::Method;

use crate::config::{PresetIndex, parse_git_push, parse_host};
use crate::daemon::attach::Unlisted;
use crate::policy::{Ask, Destination, Reason, Request, Scheme};
use crate::preset::Preset;

/// One line of the summary of the run with this id.
pub fn line(attempt: &Unlisted, presets: &PresetIndex, run: &str) -> String {
    let Unlisted { code, host, port, detail, .. } = attempt;
    let authority = match port {
        Some(port) if *port != 443 => format!("{host}:{port}"),
        _ => host.clone(),
    };
    let is_host_unlisted = code == Reason::HostNotAllowed.code();
    // The gate's own advice follows its first semicolon.
    let cause = detail.split("; ").next().unwrap_or(detail);
    let what = match &attempt.method {
        Some(method) => {
            let urls: Vec<_> = attempt.paths.iter().map(|path| format!("{authority}{path}")).collect();
            let more = if attempt.has_more_paths { " and more" } else { "" };
            format!("{method} {}{more}: {}", urls.join(", "), if is_host_unlisted { cause } else { detail })
        }
        None => cause.into(),
    };

    if let Some(repository) = pushed_repository(attempt) {
        return format!(
            "{code}: POST {authority}/{repository} is a git push; pass --git-push '{repository}:BRANCH'"
        );
    }
    let mut fixes = Vec::new();
    fixes.extend(preset_for(attempt, presets).map(|preset| format!("pass --preset {preset}")));
    if attempt.method.is_some() {
        fixes.push(format!("have `egressd learn --run {run}` draft an entry for just that"));
    } else if fixes.is_empty() {
        fixes.push("add an entry with the methods and paths that it needs".into());
    }
    if is_host_unlisted {
        fixes.push(format!("for the whole host pass --allow {authority}"));
    }
    format!("{code}: {what}; {}", fixes.join(", or "))
}

/// The `OWNER/REPO` of a push to GitHub, if its name is plain enough for the flag.
fn pushed_repository(attempt: &Unlisted) -> Option<&str> {
    let path = attempt.paths.first().filter(|_| attempt.host == "github.com")?;
    let repository = path.strip_prefix('/')?.strip_suffix("/git-receive-pack")?.trim_end_matches(".git");
    parse_git_push(&format!("{repository}:BRANCH")).is_ok().then_some(repository)
}

fn preset_for(attempt: &Unlisted, presets: &PresetIndex) -> Option<Preset> {
    let host = parse_host(&attempt.host).ok()?.pattern.base().clone();
    let Some(port) = attempt.port else { return presets.allowing(&Ask::Lookup(host, "A")) };
    let destination = Destination { host, port };
    let ask = match (&attempt.method, attempt.paths.first()) {
        (Some(method), Some(path)) => {
            let method = Method::from_bytes(method.as_bytes()).ok()?;
            Ask::Request(Request::plain(Scheme::Https, destination, method, path))
        }
        _ => Ask::Connect(destination),
    };
    presets.allowing(&ask)
}
