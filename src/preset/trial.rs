//! Only a registry knows where its files are. So the package manager fetches one small package, and runs none of it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use url::Url;

use super::Network;
use super::asker::Asker;
use super::registry::bare;
use crate::os;

const HOLDS_FOR: Duration = Duration::from_hours(24);

pub struct Trial {
    pub package: &'static str,
    /// Returns the URLs that answered. It is given the index to ask, unless that is the package manager's default.
    pub download: fn(&Asker, Option<&Url>) -> Result<Vec<Url>, String>,
}

impl Trial {
    /// Also says whether they are new.
    pub fn recall_or_download(
        &self,
        asker: &Asker,
        index: Option<&Url>,
        memory: &Path,
        network: Network,
    ) -> Option<(Vec<Url>, bool)> {
        let age =
            memory.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        let is_due = match network {
            Network::Never => false,
            Network::OnceADay => age.is_none_or(|age| age > HOLDS_FOR),
            Network::Now => true,
        };
        let urls = if is_due { (self.download)(asker, index).unwrap_or_default() } else { Vec::new() };
        if urls.is_empty() {
            return Some((fs::read_to_string(memory).ok()?.lines().flat_map(Url::parse).collect(), false));
        }
        let lines: String = urls.iter().flat_map(bare).map(|url| format!("{url}\n")).collect();
        // If it cannot be kept, the next start asks again.
        let _ = os::create_private_dir(memory.parent()?)
            .and_then(|()| os::replace_file(memory, lines.as_bytes(), 0o600));
        Some((urls, true))
    }

    /// And not the package's page in an index.
    pub fn is_download(&self, url: &Url) -> bool {
        url.path().trim_end_matches('/').rsplit('/').next() != Some(self.package)
    }

    /// As much of the URL as would be the same for any package.
    pub fn folder_of(&self, url: &Url) -> Option<Url> {
        let url = bare(url)?;
        if url.path().ends_with('/') && self.is_download(&url) {
            return Some(url);
        }
        folder_of(&url, self.package)
    }
}

/// Returns the part of the URL of one of this package's files that the files of other packages share.
pub fn folder_of(file: &Url, package: &str) -> Option<Url> {
    let mut url = bare(file)?;
    let is_constant = |(place, segment): &(usize, &str)| {
        let is_hash = segment.bytes().all(|byte| byte.is_ascii_hexdigit());
        let varies = segment.len() <= 2 || segment.starts_with(package);
        // The first is often a bucket, which may be called anything.
        !varies
            && if *place == 0 { !is_hash || segment.len() < 16 } else { !is_hash && !segment.contains('.') }
    };
    let folders = url.path()[1..].rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let path: String =
        folders.enumerate().take_while(is_constant).map(|(_, name)| format!("/{name}")).collect();
    url.set_path(&format!("{path}/"));
    Some(url)
}

/// An error that may pass says nothing of where files are.
pub fn is_answer(status: &str) -> bool {
    matches!(status.parse(), Ok(200..400 | 404))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_opens_only_what_any_package_would_share() {
        let trial = Trial { package: "six", download: |_, _| Ok(Vec::new()) };
        for (path, folder) in [
            ("/packages/b7/ce/149a00/six-1.0.whl", "/packages/"),
            ("/packages/py2.py3/s/six/six-1.0.whl", "/packages/"),
            ("/artifactory/pypi-remote/six/1.0/six-1.0.whl", "/artifactory/pypi-remote/"),
            ("/root/pypi/+f/472/1f39/six-1.0.whl", "/root/pypi/"),
            ("/2024/six-1.0.whl?signature=secret", "/2024/"),
            ("/files.example.com/store/4721f391ed90541f/blob", "/files.example.com/store/"),
            ("/4721f391ed90541fddacab5acf947aa0/six-1.0.whl", "/"),
            ("/posix/six-1.0/six-1.0.whl", "/posix/"),
            ("/simple/six/", "/simple/"),
            ("/v1/crates/", "/v1/crates/"),
        ] {
            let url = format!("https://me:secret@a.test{path}").parse().unwrap();
            assert_eq!(trial.folder_of(&url).unwrap().as_str(), format!("https://a.test{folder}"));
        }
    }
}
