//! npm's registry, and those of its scopes.

use serde_json::{Map, Value};
use url::Url;

use super::asker::Asker;
use super::registry::{Manager, Registries};
use super::trial::{Trial, is_answer};

pub const NPM: Manager = Manager { configured, trial: Some(Trial { package: PACKAGE, download }) };

const PACKAGE: &str = "abbrev";
/// An audit is a POST, which would be refused.
const READ_ONLY: &str = "audit=false\nupdate-notifier=false\n";

fn configured(asker: &Asker) -> Result<Registries, String> {
    asker.distrust.insist_on(".npmrc")?;
    let listing = asker.read(npm(asker)?.args(["config", "list", "--json"]))?;
    let listing: Map<String, Value> = serde_json::from_str(&listing).map_err(|error| error.to_string())?;
    let scopes = listing.iter().filter(|(key, _)| key.starts_with('@') && key.ends_with(":registry"));

    let (mut found, mut npmrc) = (Registries::default(), READ_ONLY.to_owned());
    for (key, value) in listing.get_key_value("registry").into_iter().chain(scopes) {
        npmrc.extend(value.as_str().and_then(|url| found.add(url)).map(|url| format!("{key}={url}\n")));
    }
    for file in ["userconfig", "globalconfig"].iter().filter_map(|key| listing.get(*key)?.as_str()) {
        found.setup.config_files.push(asker.distrust.insist_on(file)?);
    }
    found.setup.home_files.push((".npmrc".into(), npmrc));
    Ok(found)
}

fn npm(asker: &Asker) -> Result<std::process::Command, String> {
    let mut command = asker.command(&["npm"])?;
    command.arg("--no-update-notifier").arg("--cache").arg(&asker.scratch);
    Ok(command)
}

fn download(asker: &Asker, _: Option<&Url>) -> Result<Vec<Url>, String> {
    let mut command = npm(asker)?;
    command.args(["pack", PACKAGE, "--dry-run", "--ignore-scripts", "--loglevel=http", "--no-color"]);
    command.args(["--fetch-retries=0", "--fetch-timeout=5000"]);
    let requested = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["npm", "http", "fetch", "GET", status, url, ..] if is_answer(status) => url.parse().ok(),
        _ => None,
    };
    Ok(asker.run(&mut command)?.err.lines().filter_map(requested).collect())
}
