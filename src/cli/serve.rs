//! `egressd serve`

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;

use super::check::contents;
use super::env::reachable;
use super::output::{quoted, say};
use super::token::login_link;
use super::{Outcome, SharedFlags};
use crate::admin::Person;
use crate::audit::Event;
use crate::config::{Flags, ListenFlags};
use crate::daemon::{Loaded, Server};
use crate::os;
use crate::policy::{Ask, Destination, Entry, HostPattern, Mode, Policy, Request, Scheme};
use crate::report::written_profiles;
use crate::token::{Login, Role};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ListenFlags,
    #[command(flatten)]
    shared: SharedFlags,
}

pub fn main(args: Args) -> Outcome {
    let server = Server::start(Loaded::new(Flags { listen: args.listen, ..args.shared.into() })?)?;
    greet(&server);
    server.run_until_stopped()?;
    Ok(ExitCode::SUCCESS)
}

fn greet(server @ Server { gateway, addresses, bundle, socket, .. }: &Server) {
    let policy = gateway.parts.gate.policy();
    let mut lines = vec![format!("egressd {} is ready", env!("CARGO_PKG_VERSION"))];
    for (name, addresses) in [
        ("proxy", &addresses.proxy),
        ("tls proxy", &addresses.tls),
        ("resolver", &addresses.dns),
        ("admin", &addresses.admin),
    ] {
        lines.extend(addresses.iter().map(|address| format!("  {name:9} {address}")));
    }
    lines.extend(socket.iter().map(|socket| format!("  runs      {}", socket.display())));
    for profile in written_profiles(&policy) {
        lines.push(format!(
            "  profile   {}: {}{}",
            profile.name(),
            contents(profile),
            if profile.is_enforced() { "" } else { ", not enforced" }
        ));
    }
    if let Some(proxy) = addresses.proxy.first().copied().map(reachable) {
        let (invitation, url) = match allowed_url(&policy, proxy) {
            Some(url) => ("Try it:", url),
            None => ("See it refuse a host that is not listed:", "http://unlisted.example/".into()),
        };
        let words = [format!("http://{proxy}"), bundle.display().to_string(), url].map(|word| quoted(&word));
        lines.push(format!("{invitation}\n  curl --proxy {} --cacert {} {}", words[0], words[1], words[2]));
    }
    // Anywhere else it would end up in a log.
    if let Some(admin) = addresses.admin.first().filter(|_| io::stderr().is_terminal()) {
        let login = issue_login(server)
            .map(|token| format!("The console, as an admin for 12 hours:\n  {}", login_link(*admin, &token)));
        lines.push(login.unwrap_or_else(|error| format!("There is no login for the console: {error}")));
    }
    say(lines.join("\n"));
}

fn issue_login(Server { gateway, state, .. }: &Server) -> Result<String, Box<dyn std::error::Error>> {
    let (gate, name) = (&gateway.parts.gate, os::user_name());
    let record = |event: &Event| {
        gate.log().write(event);
        Ok(())
    };
    Person { name: &name, state, store: None, record: &record }
        .issue(&gate.roster.key, &Login::new(name.clone(), Role::Admin, Duration::from_hours(12)))
}

/// One that a client on this machine may fetch.
fn allowed_url(policy: &Policy, proxy: SocketAddr) -> Option<String> {
    let profile = policy.profile_for_client(proxy.ip())?;
    let front_page = |entry: &Entry| {
        let HostPattern::Exact(host) = &entry.host else { return None };
        let port = *entry.ports.iter().max_by_key(|port| **port == 443)?;
        let scheme = if matches!(port, 443 | 8443) { Scheme::Https } else { Scheme::Http };
        let request = Request::plain(scheme, Destination { host: host.clone(), port }, Method::GET, "/");
        profile
            .decide(&Ask::Request(request), Timestamp::now())
            .ok()
            .filter(|entry| entry.terms.mode != Mode::Tcp)?;
        let port = if port == scheme.default_port() { String::new() } else { format!(":{port}") };
        Some(format!("{}://{host}{port}/", scheme.as_str()))
    };
    profile.entries().take(100).filter_map(|entry| front_page(entry)).min()
}
