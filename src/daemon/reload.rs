//! Reads the configuration again on SIGHUP, or when one of its files has changed.

use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio::task::block_in_place;

use super::Sources;
use crate::alert::PolicyAlert;
use crate::config::{Config, Flags, Problems, Settings, Stamps};
use crate::credential::Vault;
use crate::gate::{Gate, Rules};
use crate::service;

const POLL: Duration = Duration::from_millis(400);
/// A load can fail for want of a descriptor, and then no file changes when it would work again.
const FIRST_RETRY: Duration = Duration::from_secs(5);
/// A load may run package managers.
const LAST_RETRY: Duration = Duration::from_mins(5);
const MAX_LOGGED_ERRORS: usize = 2000;

pub async fn on_change(
    gate: &Gate,
    mut flags: Flags,
    running: Settings,
    mut stamps: Stamps,
    sources: watch::Sender<Sources>,
    outside: service::Settings,
    mut hangups: Signal,
) {
    let (mut failure, mut pause) = (None, FIRST_RETRY);
    loop {
        let is_retry = tokio::select! {
            _ = hangups.recv() => false,
            () = settled_change(&stamps) => false,
            () = tokio::time::sleep(pause), if failure.is_some() => true,
        };
        pause = if is_retry { LAST_RETRY.min(2 * pause) } else { FIRST_RETRY };
        if is_retry && stamps.again() != stamps {
            continue;
        }
        let (loaded, read) = block_in_place(|| Config::load(&flags));
        // A file that changed while it was being read may have been read in part. It is up for another turn.
        if read.again() != read {
            stamps = read;
            continue;
        }
        stamps = read;
        sources.send_modify(|sources| sources.files = stamps.paths());
        match loaded {
            Ok(config) => {
                failure = None;
                flags.expansions.clone_from(&config.presets.expansions);
                sources.send_modify(|sources| sources.setups.clone_from(&config.presets.setups));
                block_in_place(|| apply(gate, config, &running, &outside));
            }
            Err(problems) => {
                if failure.replace(problems.to_string()) != failure || !is_retry {
                    keep_old(gate, &problems);
                }
            }
        }
    }
}

/// An editor may empty a file before it fills it, so a change counts once it has stood still.
async fn settled_change(read: &Stamps) {
    let mut previous = read.clone();
    loop {
        tokio::time::sleep(POLL).await;
        let current = read.again();
        if current != *read && current == previous {
            return;
        }
        previous = current;
    }
}

fn apply(
    gate: &Gate,
    Config { settings, policy, credentials, catalog, alerts, warnings, .. }: Config,
    running: &Settings,
    outside: &service::Settings,
) {
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if (Settings { profile: running.profile.clone(), ..settings }) != *running {
        tracing::warn!(
            "listeners, the resolver, the state folder, [upstream], [tls], [identity], [audit], [store] and [[sinks]] change only on a restart"
        );
    }
    gate.replace_alerts(alerts);
    for file in policy.files_of_lifted_denials(&gate.policy()) {
        let detail =
            format!("a reload lifts all the denials of {file}; was it emptied, renamed or left out?");
        tracing::warn!("{detail}");
        gate.alerts.raise_about_policy(PolicyAlert::DenialsLifted, &detail);
    }
    let hash = policy.hash().clone();
    let vault = Vault::new(credentials, outside, &gate.policy().vault);
    gate.replace_policy(Rules {
        policy,
        vault,
        catalog: catalog.into(),
        client: service::Client::new(outside.clone()),
    });
    tracing::info!("reloaded; the policy is now {hash}");
}

fn keep_old(gate: &Gate, problems: &Problems) {
    let detail = format!("reload failed, keeping the old policy: {problems}");
    tracing::error!("{detail}");
    let logged = &detail[..detail.floor_char_boundary(MAX_LOGGED_ERRORS)];
    gate.note_failed_reload(logged);
    gate.alerts.raise_about_policy(PolicyAlert::ReloadFailed, logged);
}
