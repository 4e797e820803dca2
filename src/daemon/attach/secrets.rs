//! Ties a run's `--secret`s to their hosts.

use std::sync::Arc;

use crate::config::parse_host;
use crate::credential::{Offer, Placement, RunSecret, Secret};
use crate::policy::{Mode, Profile};
use crate::preset::Setup;
use crate::scan::Needles;

pub fn bind(offers: &[Offer], setups: &[Setup], profile: &Profile) -> Result<Vec<RunSecret>, String> {
    let mut secrets = Vec::new();
    for offer @ Offer { variable, host, path_prefix, value } in offers {
        let known =
            setups.iter().flat_map(|setup| &setup.secrets).filter(|known| known.variable == *variable);
        let places: Vec<_> = match host {
            Some(host) => vec![(host, Placement::InPlace)],
            None => known.map(|known| (&known.host, known.placement)).collect(),
        };
        if places.is_empty() {
            return Err(format!(
                "no preset of this run knows {variable}; name its host, as in --secret {variable}@HOST"
            ));
        }
        let secret = Secret::new(value);
        let needles = Arc::new(Needles::new([secret.expose()]));
        for (host, placement) in places {
            let typed = parse_host(host)?;
            let mut entries = profile.entries_for(&typed.pattern.example()).iter().peekable();
            if entries.peek().is_some() && entries.all(|entry| entry.terms.mode != Mode::Inspect) {
                return Err(format!(
                    "{variable} cannot be added for {host}, which is not in mode \"inspect\""
                ));
            }
            secrets.push(RunSecret {
                variable: variable.clone(),
                stand_in: offer.stand_in(),
                host: typed.pattern,
                port: typed.port,
                path_prefix: path_prefix.clone(),
                placement,
                secret: secret.clone(),
                needles: needles.clone(),
            });
        }
    }
    Ok(secrets)
}
