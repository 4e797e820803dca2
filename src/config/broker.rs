//! Holds a profile's entries to the credentials that there are.

use std::collections::BTreeMap;

use super::Loader;
use super::credentials::Credentials;
use super::problem::Place;
use crate::policy::Profile;
use crate::preset::Setup;

/// Also returns what a sandbox with this profile gets, and must not see.
pub fn setup(loader: &Loader, profile: &Profile, credentials: &Credentials, is_offline: bool) -> Setup {
    let mut used = BTreeMap::new();
    for (entry, name) in
        profile.entries().filter_map(|entry| Some((entry, entry.terms.credential.as_deref()?)))
    {
        let place = Place::cited(&entry.citation.source, "credential");
        let Some(credential) = credentials.get(name) else {
            loader.report(place.error(format!("the config has no [credentials.{name}]")));
            continue;
        };
        used.extend(credential.as_ref().map(|credential| (name, credential)));
        if entry.ports == [80] {
            loader.report(place.warning("it is only ever sent over https, and this entry has only port 80"));
        } else if entry.host.is_open_to_anyone() {
            loader.report(
                place.error(format!("anyone can get a name under {}, and with it the secret", entry.host)),
            );
        }
    }
    // The offline commands start no sandbox, and promise to open no secret.
    used.retain(|_, _| !is_offline);
    Setup {
        variables: used.values().flat_map(|credential| credential.stand_ins()).collect(),
        hidden: credentials.values().flatten().flat_map(|credential| credential.files()).collect(),
        ..Setup::default()
    }
}
