//! Gives a sandbox what its package presets ask for.

use std::ffi::OsString;

use crate::preset::Setup;
use crate::sandbox::{NO_PROXY, Plan, Runtime, Share};

pub fn apply(setups: &[Setup], plan: &mut Plan) {
    let mut variables = without_registries_on_loopback(setups);
    for setup in setups {
        variables.extend(setup.variables.iter().map(|(name, value)| (name.clone(), value.into())));
        plan.home_files.extend(setup.home_files.iter().cloned());
        plan.policy_files.extend(setup.config_files.iter().filter(|path| path.is_file()).cloned());
        // An image has tools of its own.
        if let Some(target) = setup.toolchain.clone().filter(|_| plan.runtime == Runtime::Bubblewrap)
            && let Ok(source) = target.canonicalize()
        {
            plan.programs.push(target.join("bin"));
            if !plan.shares.iter().any(|share| share.target == target) {
                plan.shares.push(Share { source, target, writable: false });
            }
        }
    }
    plan.shares.sort_by(|one, other| one.target.cmp(&other.target));
    // The user's own come last, and so win.
    plan.variables.splice(0..0, variables);
}

/// A client would look for a registry at `localhost` in its own sandbox.
fn without_registries_on_loopback(setups: &[Setup]) -> Vec<(String, OsString)> {
    let hosts: Vec<_> =
        setups.iter().flat_map(|setup| &setup.hosts).map(|host| host.trim_matches(['[', ']'])).collect();
    let rest = NO_PROXY.split(',').filter(|host| !hosts.contains(host)).collect::<Vec<_>>().join(",");
    ["NO_PROXY", "no_proxy"].into_iter().map(|name| (name.into(), rest.clone().into())).collect()
}
