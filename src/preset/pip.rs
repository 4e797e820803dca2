//! pip's indexes, which uv is given too.

use std::ffi::OsStr;
use std::process::Command;

use url::Url;

use super::asker::Asker;
use super::registry::{Index, Manager, Registries};
use super::trial::{Trial, folder_of, is_answer};
use crate::os;

pub const PIP: Manager = Manager { configured, trial: Some(TRIAL) };

const TRIAL: Trial = Trial { package: PACKAGE, download };
const PACKAGE: &str = "six";
/// pip has no command that prints the host of its default index's files.
const PRINT_DEFAULTS: &str = "from pip._internal.models.index import PyPI as p\n\
                              print(p.simple_url, f'https://{p.file_storage_domain}/packages')";

fn configured(asker: &Asker) -> Result<Registries, String> {
    let listing = asker.read(pip(asker)?.args(["config", "list", "--verbose"]))?;
    let mut found = Registries::default();
    let files =
        listing.lines().filter_map(|line| line.split_once("will try loading '")?.1.strip_suffix('\''));
    for file in files.map(OsStr::new).chain(asker.variable("PIP_CONFIG_FILE")) {
        found.setup.config_files.push(asker.distrust.insist_on(file)?);
    }
    // The system's packages are read-only in a sandbox, so pip installs in the home and can break nothing.
    let mut variables = vec![("PIP_BREAK_SYSTEM_PACKAGES", "1".to_owned())];

    match setting(&listing, "index-url").first() {
        Some(index) => {
            let index = add_index(&mut found, index).unwrap_or_default();
            variables.extend([("PIP_INDEX_URL", index.clone()), ("UV_INDEX_URL", index)]);
        }
        None => {
            for url in default_index(asker)? {
                found.add(&url);
            }
            found.indexes.push(Index::default());
        }
    }
    let extras = setting(&listing, "extra-index-url");
    let extras: Vec<_> = extras.iter().filter_map(|index| add_index(&mut found, index)).collect();
    let pages = setting(&listing, "find-links");
    let pages: Vec<_> = pages.iter().filter_map(|page| add_page(&mut found, page)).collect();
    let trusted = setting(&listing, "trusted-host").join(" ");
    variables.extend([
        ("PIP_EXTRA_INDEX_URL", extras.join(" ")),
        ("UV_EXTRA_INDEX_URL", extras.join(" ")),
        ("PIP_FIND_LINKS", pages.join(" ")),
        ("UV_FIND_LINKS", pages.join(",")),
        ("PIP_TRUSTED_HOST", trusted),
    ]);
    variables.retain(|(_, value)| !value.is_empty());
    found.setup.variables = variables.into_iter().map(|(name, value)| (name.into(), value)).collect();
    Ok(found)
}

fn pip(asker: &Asker) -> Result<Command, String> {
    let mut command = asker.command(&["pip", "pip3"])?;
    command
        .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        .env("PIP_REQUIRE_VIRTUALENV", "0")
        .env("PIP_QUIET", "0");
    Ok(command)
}

/// The words of the value that `pip install` would use. A line of the listing is like `global.index-url='URL'`.
fn setting(listing: &str, key: &str) -> Vec<String> {
    let value = [":env:", "install", "global"]
        .iter()
        .find_map(|section| listing.lines().find_map(|line| line.strip_prefix(&format!("{section}.{key}="))));
    let value = value.unwrap_or_default().trim_matches(['\'', '"']).replace("\\n", " ").replace("\\t", " ");
    value.split_whitespace().map(String::from).collect()
}

/// A mirror keeps its files beside its `simple`. If that is the whole host, a trial may find something narrower.
fn add_index(found: &mut Registries, text: &str) -> Option<String> {
    let index = found.add(text)?;
    let mut fallback = None;
    let folder = index.as_str().trim_end_matches('/');
    match folder.strip_suffix("/simple").or(folder.strip_suffix("/+simple")).map(Url::parse) {
        Some(Ok(parent)) if parent.path() == "/" => fallback = Some(parent),
        Some(Ok(parent)) => drop(found.add(parent.as_str())),
        _ => {}
    }
    found.indexes.push(Index { url: Url::parse(text).ok(), fallback });
    Some(index.into())
}

fn add_page(found: &mut Registries, text: &str) -> Option<String> {
    let page = found.add(text)?;
    if page.path().ends_with(".html") {
        found.add(page.join(".").ok()?.as_str());
    }
    Some(page.into())
}

fn default_index(asker: &Asker) -> Result<Vec<String>, String> {
    let from_python = || asker.read(asker.command(&["python3"])?.args(["-I", "-c", PRINT_DEFAULTS]));
    if let Ok(urls) = from_python() {
        return Ok(urls.split_whitespace().map(String::from).collect());
    }
    let help = asker.read(pip(asker)?.args(["install", "--help"]).env("COLUMNS", "1000"))?;
    let default =
        help.split_once("--index-url").and_then(|(_, rest)| rest.split_once("(default")?.1.split_once(')'));
    Ok(default.map(|(url, _)| url.trim().to_owned()).into_iter().collect())
}

fn download(asker: &Asker, index: Option<&Url>) -> Result<Vec<Url>, String> {
    let mut command = download_command(asker)?;
    // By a variable, so that no other user of this machine sees its login.
    command.envs(index.map(|index| ("PIP_INDEX_URL", index.as_str())));
    let log = asker.run(&mut command)?.out;
    // A request is logged as `ORIGIN "GET TARGET HTTP/1.1" STATUS`; towards a proxy, the target is a whole URL.
    let requested = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [origin, "\"GET", target, _, status, ..] if is_answer(status) => {
            Url::parse(origin).ok()?.join(target).ok()
        }
        _ => None,
    };
    let mut urls: Vec<_> = log.lines().filter_map(requested).collect();
    let lacks_package = log.contains("\"GET") && !urls.iter().any(|url| TRIAL.is_download(url));
    if let Some(index) = index.filter(|_| lacks_package) {
        urls.extend(folder_of_first_package(asker, index));
    }
    Ok(urls)
}

/// Returns a `pip download` of the trial's package that logs each request and link, and asks only the main index.
fn download_command(asker: &Asker) -> Result<Command, String> {
    let mut command = pip(asker)?;
    command.args([
        "download",
        PACKAGE,
        "-vv",
        "--no-deps",
        "--only-binary=:all:",
        "--no-cache-dir",
        "--no-input",
    ]);
    command.args(["--retries=0", "--timeout=5", "--dest"]);
    // A file that an earlier trial has left would not be fetched again.
    command.arg(asker.scratch.join(hex::encode(os::random::<8>())));
    // pip ignores an empty variable, so these name a folder that has no packages.
    command.env("PIP_FIND_LINKS", &asker.scratch).env("PIP_EXTRA_INDEX_URL", &asker.scratch);
    command.env("PIP_REQUIRE_HASHES", "0");
    Ok(command)
}

/// A private index has only its owner's packages. This reads where the files of the first one are, and fetches none.
fn folder_of_first_package(asker: &Asker, index: &Url) -> Option<Url> {
    let mut page = index.clone();
    page.path_segments_mut().ok()?.pop_if_empty().push("");
    let listed = links_on(asker, &page)?.into_iter().find(|link| link.path().len() > page.path().len())?;
    let package = listed.path().trim_end_matches('/').rsplit('/').next()?;
    let is_file = |link: &Url| [".whl", ".tar.gz", ".zip"].iter().any(|ending| link.path().ends_with(ending));
    let file = links_on(asker, &page.join(&format!("./{package}/")).ok()?)?.into_iter().find(is_file)?;
    // A file's name has underscores where its package's has dashes.
    let stem = package.split(['-', '_', '.']).next()?;
    folder_of(&file, stem)
}

/// pip logs each link that is not the trial's package as `Skipping link: WHY: URL`.
fn links_on(asker: &Asker, page: &Url) -> Option<Vec<Url>> {
    let mut command = download_command(asker).ok()?;
    let log = asker.run(command.arg("--no-index").env("PIP_FIND_LINKS", page.as_str())).ok()?.out;
    let skipped = log.lines().filter(|line| line.contains("Skipping link"));
    Some(
        skipped
            .filter_map(|line| line.split(' ').find(|word| word.starts_with("http"))?.parse().ok())
            .collect(),
    )
}
