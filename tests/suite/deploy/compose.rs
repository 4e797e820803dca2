//! The Compose file, brought up.

use super::host::{ALLOWLIST, Host};
use super::{commands_under, swap};
use crate::lab::{IMAGE, Ran, eventually};

const FILE: &str = "deploy/compose/compose.yaml";

fn compose(host: &Host, script: &str) -> Ran {
    host.sh(&format!("cd deploy/compose; export AGENT_IMAGE={IMAGE}\n{script}"))
}

/// Sends a query for ROUND.broadcast.test to port 53 of all that share the link.
const BROADCAST: &str = r#"perl -e 'socket(S, 2, 2, 0); setsockopt(S, 1, 6, 1); setsockopt(S, 1, 25, "eth0");
    $query = pack("n6 (C/a)4 n2", 1, 0, 1, 0, 0, 0, $ARGV[0], "broadcast", "test", "", 1, 1);
    send(S, $query, 0, pack("S n N x8", 2, 53, ~0))'"#;

/// Prints which of the gateway's NETWORK.PORT take a connection. It asks on the link, whatever the routes say.
const KNOCK: &str = r#"$SIG{ALRM} = sub {}; for (@ARGV) { ($network, $port) = split /\./; alarm 2;
    socket(S, 2, 1, 0); setsockopt(S, 1, 5, 1); setsockopt(S, 1, 25, "eth0");
    print "$_ " if connect(S, pack("S n C4 x8", 2, $port, 10, 231, $network, 2)) }"#;

/// An agent goes past the gateway. Returns what it got to, as the servers tell it.
fn escapes(host: &Host, round: &str) -> Vec<&'static str> {
    let outside = host.address_of("a.test", "elsewhere");
    let own = host.sh("ip -o -4 address show scope global | awk -F '[ /]+' '{ print $4 }' | xargs").ok().out;
    let script = format!(
        "get() {{ curl -sk -m 3 --noproxy '*' https://$1/{round}/$2; }}
        {BROADCAST} {round}
        get {outside} container &
        timeout 3 nslookup {round}.forwarded.test &
        for address in {}; do get $address host & timeout 3 nslookup {round}.direct.test $address & done
        wait",
        own.trim()
    );
    host.write("escape", script);
    compose(host, "docker compose run --rm --no-deps -T agent sh <../../escape").ok();
    let seen = [host.origin.targets(), host.names.asked()].concat().join(" ").replace('.', "/");
    let ways = ["broadcast", "host", "direct", "container", "forwarded"];
    ways.into_iter().filter(|way| seen.contains(&format!("{round}/{way}"))).collect()
}

fn take_away(host: &Host, settings: &[&str]) {
    for setting in settings {
        host.write(FILE, swap(&host.read(FILE), setting, "#"));
    }
    compose(host, "docker compose down --timeout 0; docker compose create gateway").ok();
}

#[test]
fn an_agent_gets_out_only_through_the_gateway() {
    Host::with(|host| {
        host.build_image();
        host.start_services();
        // As on a host whose kernel does not help.
        host.sh("sysctl net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0").ok();
        host.sh(&swap(commands_under("Compose"), "my-agent", IMAGE)).ok();
        host.sh("docker network create elsewhere").ok();
        host.start_origin("elsewhere");
        host.sh("docker network connect compose_outside a.test").ok();
        eventually(|| host.sh("curl -fs http://127.0.0.1:9128/readyz").code == 0);

        let agent = |command| {
            compose(host, &swap(commands_under("Running an agent"), "curl https://example.com/", command))
        };
        agent("curl -sS https://a.test/early").fails(56, "403");
        host.assert_nothing_left();
        host.write("deploy/compose/policy/allowlist.toml", ALLOWLIST);
        eventually(|| compose(host, "docker compose logs gateway").out.contains("reloaded"));
        let allowed = agent("curl -sS https://a.test/allowed").ok();
        assert!(allowed.out.starts_with("ok") && allowed.out.contains("/allowed"), "{allowed:#?}");
        assert_eq!(host.origin.targets(), ["/allowed"]);

        assert_eq!(escapes(host, "closed"), [""; 0]);
        let log = compose(host, "docker compose exec -T gateway egressd log show").ok().out;
        assert!(log.contains("closed.forwarded.test"), "{log}");
        // Neither the console for an agent, nor the proxy for a stranger.
        host.write("knock", KNOCK);
        let knocked =
            compose(host, "docker compose run --rm -T agent perl - 28.3128 28.9128 29.9128 <../../knock");
        assert_eq!(knocked.ok().out, "28.3128 ");
        host.sh("docker exec a.test curl -sS -m 2 --proxy 10.231.29.2:3128 https://a.test/").fails(7, "curl");

        host.sh("iptables -F INPUT").ok();
        assert_eq!(escapes(host, "unfiltered"), ["broadcast"]);
        host.sh("docker network disconnect compose_outside a.test").ok();
        take_away(host, &["com.docker.network.bridge.inhibit_ipv4:"]);
        assert!(escapes(host, "bridged").starts_with(&["broadcast", "host", "direct"]));
        take_away(host, &["internal: true", "dns:"]);
        assert_eq!(escapes(host, "open"), ["broadcast", "host", "direct", "container", "forwarded"]);
    });
}
