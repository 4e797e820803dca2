//! `--git-push`, as the allowlist that it stands for.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Loader;
use super::allowlist::{Rules, as_set};
use crate::os;
use crate::policy::RefPattern;
use crate::policy::read_only::{Protocol, Repository};

const API_HOST: &str = "api.github.com";

#[derive(Clone, Serialize, Deserialize)]
pub struct GitPush {
    repository: String,
    refs: Vec<String>,
}

pub fn parse_git_push(text: &str) -> Result<GitPush, String> {
    let parts = text
        .split_once(':')
        .and_then(|(repository, refs)| Some((repository.parse::<Repository>().ok()?, refs)));
    let (repository, refs) = parts.ok_or("it must be OWNER/REPO:REFS, as in acme/site:agent/*")?;
    let refs = refs.split(',').map(|name| name.trim().parse().map(|pattern: RefPattern| pattern.to_string()));
    Ok(GitPush { repository: repository.to_string(), refs: refs.collect::<Result<_, _>>()? })
}

pub fn allowlist(pushes: &[GitPush]) -> String {
    let mut repositories = BTreeMap::<_, Vec<_>>::new();
    pushes.iter().for_each(|push| repositories.entry(&push.repository).or_default().extend(&push.refs));
    let entry = |reason: &str, method: &str, paths: &[String], more: &str| {
        let keys =
            format!("reason = \"{reason}\"\nmethods = [\"{method}\"]\npaths = {}\n{more}", json!(paths));
        format!("[[allow]]\nhost = \"github.com\"\n{keys}\n")
    };
    let mut text = format!("owner = {}\n", json!(os::user_name()));
    for (repository, refs) in repositories {
        let paths = |rest: &str| ["", ".git"].map(|ending| format!("/{repository}{ending}/{rest}"));
        text += &entry("List the refs", "GET", &paths("info/refs"), "");
        text += &entry("Clone and fetch", "POST", &paths("git-upload-pack"), "");
        text += &entry("Push", "POST", &paths("git-receive-pack"), &format!("git_push = {}", json!(refs)));
        let batch = paths("info/lfs/objects/batch");
        text += &entry("Ask where files of Git LFS are", "POST", &batch, "read_only = \"git-lfs\"");
        text +=
            &entry("List the locks of Git LFS, before a push", "POST", &paths("info/lfs/locks/verify"), "");
    }
    text + "[[allow]]\nhost = \"github-cloud.githubusercontent.com\"\nreason = \"Download files of Git LFS\"\n\
            methods = [\"GET\"]\nmax_response = \"5GiB\"\n"
}

/// Lets the run open pull requests in these repositories. Call it after the presets, whose GraphQL entry it extends.
pub fn allow_pull_requests(rules: &mut Rules, loader: &Loader, pushes: &[GitPush], addresses: &[IpNet]) {
    let names: Vec<_> = pushes.iter().map(|push| &push.repository).collect();
    for entry in &mut rules.entries {
        if entry.host.to_string() == API_HOST && entry.terms.body_protocol() == Some(Protocol::Graphql) {
            let added = names.iter().flat_map(|name| name.parse());
            entry.terms.pull_requests =
                as_set(entry.terms.pull_requests.iter().cloned().chain(added).collect());
        }
    }
    // If there is such an entry, it conflicts with this one and takes its place.
    let text = format!(
        "owner = {}\n[[allow]]\nhost = \"{API_HOST}\"\nreason = \"Open a pull request\"\nmethods = [\"POST\"]\n\
         paths = [\"/graphql\"]\npull_requests = {}\n",
        json!(os::user_name()),
        json!(names)
    );
    rules.add_preset(loader, "--git-push", text, addresses);
}
