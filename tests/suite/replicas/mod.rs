//! Three gateways behind HAProxy, with a real Redis.

mod alerts;
mod loss;
mod sharing;
mod store;

use std::net::TcpStream;

use serde_json::Value;

use crate::lab::{Gateway, Lab, Ran, Reply, Server, eventually};

/// Each of the two listens on the port of the site's origin, which no other test can have.
const STORE: &str = "127.0.0.102";
const BALANCER: &str = "127.0.0.103";

/// `site` has the origin, the config and the keys. A replica has nothing of its own but a state folder, in its home.
struct Fleet {
    site: Lab,
    homes: [Lab; 3],
}

impl Fleet {
    /// `a.test` is plain, and `h1.test` has its POSTs reviewed. `profile` and `more` are the rest of the profile and of
    /// `[store]`, after which other tables may follow.
    fn new(profile: &str, more: &str) -> Self {
        let site = Lab::new();
        site.cli("ca init --state-dir shared").ok();
        site.write("identity.key", "0123456789abcdef".repeat(4));
        let entries = [
            ("a.test", ""),
            ("h1.test", "review = true; on_secret = 'review'"),
            ("raw.test", "mode = 'tcp'"),
        ];
        site.write("allow.toml", entries.map(|(host, keys)| site.allow(host, keys)).concat());
        let (resolver, url) = (site.names.address, site.at(&format!("redis://{STORE}:PORT")));
        let config = format!(
            "resolver = '{resolver}'\nupstream_ca = 'origin-ca.pem'
            [tls]\ncert = 'shared/keys/ca.pem'\nkey = 'shared/keys/ca.key'\n[identity]\nkey = 'identity.key'
            [profiles.task]\nallowlists = ['allow.toml']\n{profile}\n[store]\nurl = '{url}'\n{more}"
        );
        site.write("egressd.toml", config);
        Self { site, homes: [(); 3].map(|()| Lab::new()) }
    }

    /// It keeps nothing but what `SAVE` has saved.
    fn store(&self) -> Server<'_> {
        self.store_with("--port PORT")
    }

    fn store_with(&self, flags: &str) -> Server<'_> {
        let mut redis = self.site.program("redis-server");
        redis.args(self.site.at(flags).split(' ')).args([
            "--bind",
            STORE,
            "--protected-mode",
            "no",
            "--save",
            "",
        ]);
        Server::start_until(&self.site, &mut redis, "Ready to accept")
    }

    fn tell_store(&self, words: &str) -> String {
        let words = self.site.at(&format!("-h {STORE} -p PORT {words}"));
        Ran::of(self.site.program("redis-cli").args(words.split(' '))).ok().out
    }

    fn replica(&self, index: usize) -> Gateway<'_> {
        let config = self.site.path("egressd.toml");
        Gateway::start(&self.homes[index], &format!("--config {} --state-dir state", config.display()))
    }

    fn replicas(&self) -> [Gateway<'_>; 3] {
        [0, 1, 2].map(|index| self.replica(index))
    }

    /// It gives each connection to the next replica.
    fn balancer(&self, replicas: &[Gateway]) -> Server<'_> {
        let mut config = self.site.at(&format!(
            "defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n option redispatch 1
            listen egressd\n bind {BALANCER}:PORT\n balance roundrobin\n"
        ));
        config.extend(
            replicas.iter().map(|replica| format!(" server r{} {}\n", replica.proxy.port(), replica.proxy)),
        );
        let home = &self.homes[0];
        let mut haproxy = home.program("/usr/sbin/haproxy");
        let server =
            Server::start_until(home, haproxy.args(["-db", "-f"]).arg(home.write("haproxy.cfg", config)), "");
        eventually(|| TcpStream::connect((BALANCER, self.site.origin.port)).is_ok());
        server
    }

    /// A command on the machine of one replica.
    fn operate(&self, index: usize, words: &str) -> Ran {
        self.homes[index].cli(&format!("{words} --state-dir state"))
    }

    fn token(&self, agent: &str) -> String {
        self.operate(0, &format!("token issue --profile task --agent {agent}")).ok().out.trim().into()
    }

    fn send(&self, replica: &Gateway, token: &str, words: &str) -> Reply {
        replica.curl(&self.site.at(&format!("{words} -U agent:{token}")))
    }

    fn send_balanced(&self, any: &Gateway, token: &str, words: &str) -> Reply {
        self.send(any, token, &format!("{words} --proxy http://{BALANCER}:PORT"))
    }

    /// Of all replicas.
    fn events(&self, wanted: Value) -> Vec<Value> {
        self.homes.iter().flat_map(|home| home.events(wanted.clone())).collect()
    }

    /// The id of the one request that waits, as that replica knows it.
    fn waiting(&self, index: usize) -> String {
        let list = || self.operate(index, "review list --json").ok().rows();
        eventually(|| list().len() == 1);
        list()[0]["id"].as_str().unwrap().into()
    }
}

fn await_store(replicas: &[Gateway], is_up: bool) {
    let line = format!("\negressd_store_up {}\n", u8::from(is_up));
    replicas.iter().for_each(|replica| eventually(|| replica.admin("/metrics").body.contains(&line)));
}
