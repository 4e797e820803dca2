//! Turns what a package manager says into read-only entries.

use std::collections::BTreeMap;

use url::{Position, Url};

use super::asker::Asker;
use super::trial::Trial;
use super::{Expansion, Network, Setup, Situation, quoted};
use crate::os;

pub struct Manager {
    /// Uses no network.
    pub configured: fn(&Asker) -> Result<Registries, String>,
    pub trial: Option<Trial>,
}

#[derive(Default)]
pub struct Registries {
    /// All beneath each may be read. Their paths end in a slash.
    folders: Vec<Url>,
    /// Those of the folders that are git repositories.
    repositories: Vec<Url>,
    /// Each has a trial of its own. If there is none, the package manager's default has one.
    pub indexes: Vec<Index>,
    /// From a cache that a run may have written, so only for the commands that enforce nothing.
    pub likely_downloads: Vec<Url>,
    pub setup: Setup,
    pub warnings: Vec<String>,
}

/// An index of packages, whose files may be on another host.
#[derive(Clone, Default)]
pub struct Index {
    /// None for the package manager's default. It may have a login.
    pub url: Option<Url>,
    /// The folder to allow if no trial shows where downloads come from.
    pub fallback: Option<Url>,
}

impl Manager {
    pub fn expand(&self, name: &str, situation: &Situation) -> Result<Expansion, String> {
        let asker = Asker::new(situation.untrusted)?;
        let mut found = (self.configured)(&asker)?;
        if found.folders.is_empty() {
            return Err("it uses no http or https registry".into());
        }
        if let Some(trial) = &self.trial {
            let configured = found.entries(name);
            if found.indexes.is_empty() {
                found.indexes.push(Index::default());
            }
            for index in found.indexes.clone() {
                let url = index.url.as_ref().and_then(bare).map(String::from).unwrap_or_default();
                let key = os::sha256(format!("{configured}{url}").as_bytes());
                let memory = situation.state_dir.join("presets").join(format!("{name}-{key:.16}"));
                let tried = trial.recall_or_download(&asker, index.url.as_ref(), &memory, situation.network);
                found.add_downloads(name, trial, index, tried, situation.network);
            }
            found.warnings.dedup();
        }
        found.setup.hosts = found.folders.iter().filter_map(Url::host_str).map(String::from).collect();
        Ok(Expansion { allowlist: found.entries(name), setup: found.setup, warnings: found.warnings })
    }
}

impl Registries {
    /// Returns the URL as a sandbox is to have it, unless it is not on the web.
    pub fn add(&mut self, text: &str) -> Option<Url> {
        let url = Url::parse(text.trim()).ok()?;
        let mut folder = bare(&url)?;
        if !url.username().is_empty() || url.password().is_some() {
            self.warnings.push(format!("the login for {} is not sent", &folder[..Position::BeforePath]));
        }
        let as_typed = folder.clone();
        folder.path_segments_mut().ok()?.pop_if_empty().push("");
        self.folders.push(folder);
        Some(as_typed)
    }

    pub fn add_repository(&mut self, text: &str) -> Option<Url> {
        self.add(text).inspect(|_| self.repositories.extend(self.folders.last().cloned()))
    }

    fn add_downloads(
        &mut self,
        name: &str,
        trial: &Trial,
        index: Index,
        tried: Option<(Vec<Url>, bool)>,
        network: Network,
    ) {
        let by_hand = format!("if one is refused, add it to a copy of `egressd presets show {name}`");
        let (urls, is_new) = tried.unwrap_or_else(|| {
            if network == Network::Never {
                self.warnings.push(format!(
                    "{name} may download from more hosts than it can name offline; \
                     `egressd presets show {name}` finds out, and remembers"
                ));
                return (std::mem::take(&mut self.likely_downloads), false);
            }
            self.warnings
                .push(format!("{name} could not ask its registry where downloads come from; {by_hand}"));
            Default::default()
        });
        if !urls.iter().any(|url| trial.is_download(url)) {
            self.folders.extend(index.fallback);
            let lack = format!(
                "{name}'s registry has no {}, so where downloads{} come from is unknown",
                trial.package,
                index.url.as_ref().and_then(bare).map(|url| format!(" of {url}")).unwrap_or_default()
            );
            self.warnings.extend(is_new.then(|| format!("{lack}; {by_hand}")));
        }
        for url in urls.iter().flat_map(bare) {
            let Some(folder) = trial.folder_of(&url).filter(|_| !self.covers(&url)) else { continue };
            if is_new && folder.path() == "/" {
                self.warnings.push(format!(
                    "{name}'s downloads have no folder in common, so all of {folder} is allowed"
                ));
            }
            self.folders.push(folder);
        }
    }

    fn covers(&self, url: &Url) -> bool {
        self.folders.iter().any(|folder| folder != url && url.as_str().starts_with(folder.as_str()))
    }

    fn entries(&self, name: &str) -> String {
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        let reads =
            self.folders.iter().filter(|folder| !self.covers(folder)).map(|folder| (folder, "GET", "**"));
        let fetches = self.repositories.iter().map(|folder| (folder, "POST", "git-upload-pack"));
        for (folder, method, rest) in reads.chain(fetches) {
            let of_host = paths.entry((&folder[..Position::BeforePath], method)).or_default();
            of_host.push(quoted(&format!("{}{rest}", folder.path())));
            of_host.sort();
            of_host.dedup();
        }
        let entry = |((host, method), paths): ((&str, &str), Vec<String>)| {
            format!(
                "\n[[allow]]\nhost = {}\nreason = \"Packages for {name}\"\nmethods = [\"{method}\"]\n\
                 paths = [{}]\nmax_response = \"4GiB\"\n",
                quoted(host),
                paths.join(", ")
            )
        };
        paths.into_iter().map(entry).collect()
    }
}

/// Without the parts in which a secret may be.
pub fn bare(url: &Url) -> Option<Url> {
    let bare = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]);
    bare.parse().ok().filter(|_| ["http", "https"].contains(&url.scheme()))
}
