//! What the commands share with which an operator changes who may do what.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use crate::admin::Person;
use crate::audit::{Event, Log};
use crate::config::{PlaceFlags, Problems};
use crate::daemon::{self, Addresses};
use crate::os::{self, At, FileError};
use crate::store::Store;
use crate::token;

/// Without `--config`, that of the `serve` which owns the state folder, so that both have the same key.
pub fn with_running_config(mut place: PlaceFlags) -> Result<PlaceFlags, Problems> {
    if place.config.is_none() {
        let state = super::state_dir(place.clone())?;
        place.config = Addresses::of_running(&state).and_then(|running| running.config);
        place.state_dir = Some(state);
    }
    Ok(place)
}

/// None unless the gateway is a replica. Given its state folder, an agent can be stopped even if the config is broken.
pub fn store(place: PlaceFlags) -> Result<Option<Arc<Store>>, FileError> {
    let state = super::state_dir(place.clone());
    let (store, lack) = match with_running_config(place).and_then(super::settings) {
        Ok(settings) => (daemon::store_of(&settings)?, "no config with a [store] was given; give --config"),
        Err(_) => (None, "the config has errors; see `egressd check`"),
    };
    let is_replica = state.is_ok_and(|state| daemon::replica_mark_in(&state).exists());
    Ok(store.or_else(|| {
        is_replica.then(|| Store::unknown(format!("this is a replica's state folder, but {lack}")))
    }))
}

/// In a mistyped folder, a block or a revocation would seem to work and stop nobody.
pub fn existing(state: &Path) -> Result<&Path, FileError> {
    state.read_dir().at("open the state folder", state).and_then(|_| own(state))
}

/// After a `sudo`, the gateway would find files that it cannot read, and refuse everyone.
pub fn own(state: &Path) -> Result<&Path, FileError> {
    match state.join("audit").metadata().map(|log| log.uid()) {
        Ok(owner) if owner != rustix::process::geteuid().as_raw() => {
            Err(FileError::invalid(state, format!("its log belongs to user {owner}; run this as that user")))
        }
        _ => Ok(state),
    }
}

/// After a change to the blocks or the revocations. Returns when every running gateway has had time to notice.
pub fn await_gateways() {
    std::thread::sleep(2 * token::POLL);
}

/// Whoever typed the command.
pub fn as_user<T>(state: &Path, store: Option<Arc<Store>>, act: impl FnOnce(&Person) -> T) -> T {
    act(&Person {
        name: &os::user_name(),
        state,
        store: store.as_ref(),
        record: &|event| record(state, event),
    })
}

/// In a stream of its own, so that it needs no running gateway.
pub fn record(state: &Path, event: &Event) -> Result<(), FileError> {
    let log = Log::open(state)?;
    log.write(event);
    log.seal()
}
