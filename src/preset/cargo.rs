//! cargo's registries. It has no stable command that prints them, so its config is read, and it is watched at work.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use toml::de::DeTable;
use url::Url;

use super::asker::Asker;
use super::quoted;
use super::registry::{Manager, Registries};
use super::trial::Trial;
use crate::os;

pub const CARGO: Manager = Manager { configured, trial: Some(Trial { package: PACKAGE, download }) };

const PACKAGE: &str = "cfg-if";
/// cargo's name for its default source.
const DEFAULT: &str = "crates-io";
const INDEXES: &str = "registry/index/";

/// The parts of the user's config that say where crates come from.
struct Config {
    home: PathBuf,
    file: Option<PathBuf>,
    /// Each by the name of its `[source]` or `[registries]`.
    replacements: BTreeMap<String, String>,
    sources: BTreeMap<String, String>,
    registries: BTreeMap<String, String>,
}

fn configured(asker: &Asker) -> Result<Registries, String> {
    let config = Config::read(asker)?;
    let mut found = Registries::default();
    let mut add = |index: &str| match index.strip_prefix("sparse+") {
        Some(url) => found.add(url).map(|url| format!("sparse+{url}")),
        None => found.add_repository(index).map(String::from),
    };

    let chain =
        std::iter::successors(config.replacements.get(DEFAULT), |name| config.replacements.get(*name));
    let mirror = chain.take(config.replacements.len()).last();
    let mirror = mirror.map(|name| config.sources.get(name).or(config.registry(name)));
    // cargo names the folder of a registry's index after its host, and looks there even when it is offline.
    let log = config.fetch(asker, None, &["--offline"])?;
    let folder = log.split(INDEXES).nth(1).and_then(|rest| rest.split('/').next());
    let replacement = match mirror {
        Some(index) => index.and_then(|index| add(index)),
        None => {
            let (host, _) =
                folder.and_then(|name| name.rsplit_once('-')).ok_or("it did not name its index")?;
            add(&format!("sparse+https://{host}/"));
            None
        }
    };
    let variables =
        config.registries.iter().filter_map(|(name, index)| Some((variable_for(name), add(index)?)));
    found.setup.variables = variables.collect();
    // No variable can replace a source.
    found.setup.home_files.extend(replacement.map(|index| {
        let text = format!(
            "[source.{DEFAULT}]\nreplace-with = \"egressd\"\n[source.egressd]\nregistry = {}\n",
            quoted(&index)
        );
        (".cargo/config.toml".into(), text)
    }));
    found.setup.config_files.extend(config.file.clone());
    let cached = folder
        .and_then(|name| fs::read_to_string(config.home.join(INDEXES).join(name).join("config.json")).ok());
    found.likely_downloads.extend(cached.as_deref().and_then(download_folder));

    let sysroot = asker.command(&["rustc"]).and_then(|mut rustc| asker.read(rustc.arg("--print=sysroot")));
    found.setup.toolchain =
        sysroot.ok().map(|path| PathBuf::from(path.trim())).filter(|path| is_rustups(path));
    Ok(found)
}

fn download(asker: &Asker, _: Option<&Url>) -> Result<Vec<Url>, String> {
    let config = Config::read(asker)?;
    let mut urls = Vec::new();
    for registry in [None].into_iter().chain(config.registries.keys().map(Some)) {
        let log = config.fetch(asker, registry, &[])?;
        let headers = log.lines().filter_map(|line| line.split_once("http-debug: < ")?.1.split_once(": "));
        let redirects = headers.filter(|(name, _)| name.eq_ignore_ascii_case("location"));
        urls.extend(redirects.flat_map(|(_, url)| Url::parse(url)));
    }
    let indexes = asker.scratch.join(INDEXES).read_dir().into_iter().flatten().flatten();
    let configs = indexes.filter_map(|index| index_config(asker, &index.path()));
    Ok(configs.filter_map(|config| download_folder(&config)).chain(urls).collect())
}

/// An index that is a git repository is fetched, but not checked out.
fn index_config(asker: &Asker, index: &Path) -> Option<String> {
    fs::read_to_string(index.join("config.json")).ok().or_else(|| {
        let mut git = asker.command(&["git"]).ok()?;
        asker
            .read(git.arg("--git-dir").arg(index.join(".git")).args(["show", "origin/HEAD:config.json"]))
            .ok()
    })
}

/// From the `dl` of an index's config.json, up to the first part that cargo fills in.
fn download_folder(config: &str) -> Option<Url> {
    let config: Value = serde_json::from_str(config).ok()?;
    let template = config["dl"].as_str()?;
    let fixed =
        template.split_once('{').map_or(Some(template), |(start, _)| Some(start.rsplit_once('/')?.0))?;
    format!("{}/", fixed.trim_end_matches('/')).parse().ok()
}

fn variable_for(registry: &str) -> String {
    format!("CARGO_REGISTRIES_{}_INDEX", registry.to_uppercase().replace('-', "_"))
}

/// Any other is in a system folder, or shares its folder with who knows what.
fn is_rustups(sysroot: &Path) -> bool {
    sysroot.parent().is_some_and(|parent| parent.ends_with("toolchains"))
        && sysroot.join("bin/cargo").is_file()
}

impl Config {
    fn read(asker: &Asker) -> Result<Self, String> {
        let folder =
            |variable, usual: &'static str| Path::new(asker.variable(variable).unwrap_or(usual.as_ref()));
        asker.distrust.insist_on(folder("RUSTUP_HOME", ".rustup"))?;
        let [old, usual] = ["config", "config.toml"]
            .map(|name| asker.distrust.insist_on(folder("CARGO_HOME", ".cargo").join(name)));
        let (old, usual) = (old?, usual?);
        let (home, file) = (usual.with_file_name(""), [old, usual].into_iter().find(|path| path.is_file()));
        let text = file.as_deref().map(os::read_text).transpose().map_err(|error| error.to_string())?;
        let text = text.unwrap_or_default();
        let root =
            DeTable::parse(&text).map_err(|error| format!("its config is not valid: {}", error.message()))?;
        let values = |section: &str, key: &str| -> BTreeMap<String, String> {
            let tables = root.get_ref().get(section).and_then(|section| section.get_ref().as_table());
            let found = tables.into_iter().flatten().filter_map(|(name, table)| {
                Some((name.get_ref().to_string(), table.get_ref().get(key)?.get_ref().as_str()?.to_owned()))
            });
            found.collect()
        };
        let mut registries = values("registries", "index");
        for (variable, index) in asker.variables() {
            if let Some(name) =
                variable.strip_prefix("CARGO_REGISTRIES_").and_then(|rest| rest.strip_suffix("_INDEX"))
            {
                registries.retain(|name, _| variable_for(name) != variable);
                registries.insert(name.to_lowercase(), index.into());
            }
        }
        let (replacements, sources) = (values("source", "replace-with"), values("source", "registry"));
        Ok(Self { home, file, replacements, sources, registries })
    }

    fn registry(&self, name: &str) -> Option<&String> {
        self.registries
            .iter()
            .find(|(known, _)| variable_for(known) == variable_for(name))
            .map(|(_, index)| index)
    }

    /// Returns cargo's log. In a home of its own it has nothing cached, and changes nothing of the user's.
    fn fetch(&self, asker: &Asker, registry: Option<&String>, flags: &[&str]) -> Result<String, String> {
        let from = registry.map(|name| format!(", registry = {}", quoted(name))).unwrap_or_default();
        let manifest = asker.scratch.join("Cargo.toml");
        let project = format!(
            "[workspace]\n[package]\nname = \"trial\"\nversion = \"0.0.0\"\n[lib]\npath = \"lib.rs\"\n\
             [dependencies]\n{PACKAGE} = {{ version = \"*\"{from} }}\n"
        );
        fs::write(&manifest, project).map_err(|error| error.to_string())?;

        let mut command = asker.command(&["cargo"])?;
        command.arg("fetch").args(flags).arg("--manifest-path").arg(manifest);
        command.args(self.file.iter().flat_map(|file| ["--config".as_ref(), file.as_os_str()]));
        command.env("CARGO_HOME", &asker.scratch).env("CARGO_NET_RETRY", "0").env("CARGO_HTTP_TIMEOUT", "5");
        command.env("CARGO_LOG", "network=debug,cargo::sources=debug").env("CARGO_HTTP_DEBUG", "true");
        Ok(asker.run(&mut command)?.err)
    }
}
