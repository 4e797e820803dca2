//! A sandbox's variables.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::Path;

use super::addresses::NO_PROXY;
use super::etc::{self, APT_CONFIG, JAVA_STORE};
use super::plan::{Plan, Runtime, SCRATCH, SYSTEM_FOLDERS};
use super::runtime::Image;
use crate::os;
use crate::tls::client_variables;

const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// Later ones win.
pub(super) fn inside(
    plan: &Plan,
    image: Option<&Image>,
    proxy: SocketAddr,
    start_in: &Path,
) -> Vec<(String, OsString)> {
    let of_image = image.iter().flat_map(|image| &image.variables).filter_map(|pair| pair.split_once('='));
    let mut variables: Vec<(&str, OsString)> =
        vec![("LANG", "C.UTF-8".into()), ("APT_CONFIG", APT_CONFIG.into()), ("SHELL", shell(plan).into())];
    variables.extend(of_image.clone().map(|(name, value)| (name, value.into())));

    let usual = of_image.rev().find(|(name, _)| *name == "PATH").map_or(os::SEARCH_PATH, |(_, value)| value);
    variables.push(("PATH", search_path(plan, usual)));
    variables.extend([("HOME", SCRATCH.into()), ("USER", "agent".into()), ("PWD", start_in.into())]);
    for name in ["TZ", "COLORTERM"].into_iter().chain(plan.terminal.map(|_| "TERM")) {
        variables.extend(std::env::var_os(name).map(|value| (name, value)));
    }
    variables.extend(client_variables(proxy, etc::BUNDLE.as_ref()).map(|(name, value)| (name, value.into())));
    variables.extend([("NO_PROXY", NO_PROXY.into()), ("no_proxy", NO_PROXY.into())]);
    variables.extend(plan.variables.iter().map(|(name, value)| (name.as_str(), value.clone())));
    let given = variables.iter().rfind(|(name, _)| *name == JAVA_OPTIONS).map(|(_, value)| value);
    variables.push((JAVA_OPTIONS, java_options(plan, proxy, given)));
    variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The user's shell if the sandbox has it, and otherwise one that it has.
pub(super) fn shell(plan: &Plan) -> String {
    let is_in_system = |path: &Path| SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
    let is_shown = |shell: &String| {
        let path = Path::new(shell);
        plan.runtime == Runtime::Bubblewrap
            && !shell.contains([':', '\n'])
            && !path.ends_with("nologin")
            && !path.ends_with("false")
            && is_in_system(path)
            && path.canonicalize().is_ok_and(|file| is_in_system(&file))
    };
    std::env::var("SHELL").into_iter().chain(["/bin/bash".into()]).find(is_shown).unwrap_or("/bin/sh".into())
}

/// The JVM reads none of the other variables. Options of the image's or the user's come last, and so win.
fn java_options(plan: &Plan, proxy: SocketAddr, given: Option<&OsString>) -> OsString {
    let mut options = OsString::from(format!("-Djavax.net.ssl.trustStore={JAVA_STORE}"));
    for scheme in ["http", "https"] {
        options.push(format!(" -D{scheme}.proxyHost={} -D{scheme}.proxyPort={}", proxy.ip(), proxy.port()));
    }
    if plan.runtime == Runtime::Bubblewrap {
        // Java reads only a real cgroup. Without one it would size its heap by the machine's memory.
        options.push(format!(" -XX:MaxRAM={}", plan.limits.memory));
    }
    options.extend(given.into_iter().flat_map(|given| [" ".as_ref(), given.as_os_str()]));
    options
}

/// The caller's entries that the sandbox can see come first, as they would for nvm or a virtualenv.
fn search_path(plan: &Plan, usual: &str) -> OsString {
    let mut shown: Vec<&Path> = plan.shares.iter().map(|share| share.target.as_path()).collect();
    if plan.runtime == Runtime::Bubblewrap {
        shown.extend(plan.links_to_make().into_iter().map(|link| link.path.as_path()));
    } else {
        // A project's virtualenv was made for the host's Python, and would shadow the image's.
        shown.retain(|path| Some(*path) != plan.workspace.as_deref());
    }
    let callers = std::env::var_os("PATH").unwrap_or_default();
    let mut entries: Vec<_> = std::env::split_paths(&callers)
        .filter(|entry| shown.iter().any(|path| entry.starts_with(path)))
        .collect();
    entries.extend(plan.programs.iter().cloned());
    entries.push(Path::new(SCRATCH).join(".local/bin"));
    entries.extend(std::env::split_paths(usual));
    std::env::join_paths(entries).unwrap_or(usual.into())
}
