//! `egressd env`

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;

use super::output::{print, print_json, quoted, say};
use super::{Outcome, SharedFlags};
use crate::config::Settings;
use crate::daemon::{self, Addresses};
use crate::tls::{self, Trust};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object of names and values
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shared: SharedFlags,
}

pub fn main(args: Args) -> Outcome {
    let settings = Settings::load(&args.shared.into())?;
    let (proxy, bundle) = match Addresses::of_running(&settings.state_dir) {
        Some(running) => (running.proxy, daemon::bundle_path(&settings)),
        None => {
            say("egressd: no gateway is running yet; start one with `egressd serve`");
            let ca = tls::Settings::or_generated(settings.tls.as_ref(), &settings.state_dir)?;
            let bundle = Trust::load(&settings.upstream.ca_files)?.bundle_with(&ca.certificate_pem()?);
            (settings.listen.clone(), daemon::store_bundle(&settings, &bundle)?)
        }
    };
    let proxy = reachable(*proxy.first().ok_or("the gateway has no proxy listener")?);
    let mut variables = tls::client_variables(proxy, &bundle);
    if args.json {
        print_json(&variables.collect::<std::collections::BTreeMap<_, _>>())?;
    } else {
        variables.try_for_each(|(name, value)| print(format_args!("export {name}={}", quoted(&value))))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Where a client on this machine finds a listener.
pub fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
        _ => listener,
    }
}
