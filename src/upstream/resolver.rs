//! Looks up permitted names, and drops the addresses that may not be dialled.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{self, Either};
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{TokioResolver, system_conf};
use lru::LruCache;
use tokio::time::timeout;

use crate::gate::Permit;
use crate::os::{SHARDS, Sharded};
use crate::policy::{Failure, Host, OWN_NAME, Refusal, non_public};

const DEADLINE: Duration = Duration::from_secs(8);
/// Behind a proxy there may be no resolver that knows the outside, and each new connection waits for this.
const VETTING_DEADLINE: Duration = Duration::from_secs(1);
const IPV6_GRACE: Duration = Duration::from_millis(500);
const MAX_ADDRESSES: usize = 32;
const CACHED_NAMES: usize = 8192;
/// A family that gave no answer may have one soon.
const MAX_CACHED: Duration = Duration::from_secs(5);

pub struct Resolver {
    servers: TokioResolver,
    /// Both families of each name. It spares each new connection two trips to hickory's own cache, and three timers.
    answers: Sharded<LruCache<Box<str>, Cached>>,
}

struct Cached {
    addresses: Vec<IpAddr>,
    valid_until: Instant,
    until: Instant,
}

pub struct Resolved {
    /// Never empty.
    pub addresses: Vec<IpAddr>,
    pub ttl: Duration,
}

impl Resolver {
    pub fn new(servers: &[SocketAddr]) -> Self {
        let mut options = ResolverOpts::default();
        options.timeout = Duration::from_secs(2);
        options.cache_size = CACHED_NAMES as u64;
        options.negative_max_ttl = Some(Duration::from_secs(30));
        options.max_active_requests = 1024;
        options.use_hosts_file = if servers.is_empty() { ResolveHosts::Always } else { ResolveHosts::Never };

        let servers =
            if servers.is_empty() { system_servers() } else { servers.iter().map(server_at).collect() };
        // No search domains: the name that was judged is the only one asked for.
        let config = ResolverConfig::from_name_servers(servers);
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let servers =
            builder.with_options(options).build().expect("only encrypted transports can fail to build");
        Self { servers, answers: Sharded::new(LruCache::unbounded) }
    }

    pub async fn resolve(&self, permit: &Permit) -> Result<Resolved, Refusal> {
        let host = permit.ask().host();
        let mut resolved = match host.name() {
            Some(OWN_NAME) => {
                return Err(Refusal::upstream(Failure::NoSuchName, "only the proxy knows this name"));
            }
            Some(name) => {
                self.look_up(name, permit, DEADLINE).await?.map_err(|error| failure(name, &error))?
            }
            None => Resolved { addresses: host.address().into_iter().collect(), ttl: Duration::ZERO },
        };
        let mut refusal = None;
        resolved.addresses.retain(|address| {
            permit.check_address(*address).map_err(|refused| refusal.get_or_insert(refused)).is_ok()
        });
        if resolved.addresses.is_empty() {
            return Err(refusal.unwrap_or_else(|| no_address(&host.to_string())));
        }
        Ok(resolved)
    }

    /// For a name that the upstream proxy will look up. It may pick any address, so all that are found must pass.
    pub async fn vet(&self, permit: &Permit) -> Result<Vec<IpAddr>, Refusal> {
        let host = permit.ask().host();
        let mut addresses = match host.name() {
            Some(name) => {
                self.look_up(name, permit, VETTING_DEADLINE).await?.map_or(Vec::new(), |it| it.addresses)
            }
            None => host.address().into_iter().collect(),
        };
        // The first is the one that a pooled connection is judged by.
        addresses.sort_by_key(|address| non_public(*address).is_none());
        addresses.iter().try_for_each(|address| permit.check_address(*address)).map(|()| addresses)
    }

    /// The operator named it, so no guard applies. A short name needs the system's search domains.
    #[expect(clippy::disallowed_methods, reason = "no agent can steer this name")]
    pub async fn find_named(&self, host: &Host) -> std::io::Result<Vec<IpAddr>> {
        let Some(name) = host.name() else { return Ok(host.address().into_iter().collect()) };
        match self.find(name, Instant::now(), DEADLINE).await {
            Ok(resolved) => Ok(resolved.addresses),
            Err(_) => Ok(tokio::net::lookup_host((name, 0)).await?.map(|address| address.ip()).collect()),
        }
    }

    /// The outer error is that its turn never came, which says nothing of the name.
    async fn look_up(
        &self,
        name: &str,
        permit: &Permit,
        patience: Duration,
    ) -> Result<Result<Resolved, NetError>, Refusal> {
        let began = Instant::now();
        if let Some(resolved) = self.cached(name, began) {
            return Ok(Ok(resolved));
        }
        let in_turn = async {
            let _turn = timeout(DEADLINE, permit.turn_to_look_up()).await.map_err(|_| {
                Refusal::upstream(Failure::DnsTimeout, "the resolver is busy with this agent's other lookups")
            })?;
            Ok(self.find(name, began, patience).await)
        };
        Box::pin(in_turn).await
    }

    /// An answer also serves all who were waiting when it came, however short its life.
    fn cached(&self, name: &str, began: Instant) -> Option<Resolved> {
        let mut answers = self.answers.lock(name);
        let Cached { addresses, valid_until, .. } =
            answers.get(name).filter(|cached| began < cached.until)?;
        Some(Resolved { addresses: addresses.clone(), ttl: valid_until.saturating_duration_since(began) })
    }

    async fn find(&self, name: &str, began: Instant, patience: Duration) -> Result<Resolved, NetError> {
        if let Some(resolved) = self.cached(name, began) {
            return Ok(resolved);
        }
        let asking = Box::pin(timeout(patience, self.ask_for_both(name)));
        let Resolved { addresses, ttl } = asking.await.map_err(|_| NetError::Timeout)??;
        let (now, mut answers) = (Instant::now(), self.answers.lock(name));
        answers.put(
            name.into(),
            Cached { addresses: addresses.clone(), valid_until: now + ttl, until: now + ttl.min(MAX_CACHED) },
        );
        if answers.len() > CACHED_NAMES / SHARDS {
            answers.pop_lru();
        }
        Ok(Resolved { addresses, ttl })
    }

    async fn ask_for_both(&self, name: &str) -> Result<Resolved, NetError> {
        let name = Name::from_labels(name.split('.').map(str::as_bytes))?;
        let (v4, v6) = (pin!(self.ask(&name, RecordType::A)), pin!(self.ask(&name, RecordType::AAAA)));
        let (v4, v6) = match future::select(v4, v6).await {
            // Some resolvers never answer for AAAA, and must not hold up an answer that will do.
            Either::Left((Ok(v4), v6)) => {
                (Ok(v4), timeout(IPV6_GRACE, v6).await.unwrap_or(Err(NetError::Timeout)))
            }
            Either::Left((v4, v6)) => (v4, v6.await),
            Either::Right((v6, v4)) => (v4.await, v6),
        };
        let found = match (v4, v6) {
            (Err(error), Err(_)) => return Err(error),
            (v4, v6) => [v4.ok(), v6.ok()],
        };
        let records = found.iter().flatten().flat_map(|lookup| lookup.answers().iter().take(MAX_ADDRESSES));
        let expiry = found.iter().flatten().map(Lookup::valid_until).min();
        Ok(Resolved {
            addresses: records.filter_map(|record| Some(record.data.ip_addr()?.to_canonical())).collect(),
            ttl: expiry.map_or(Duration::ZERO, |expiry| expiry.saturating_duration_since(Instant::now())),
        })
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "only a permit's host leads here, or one that the operator named"
    )]
    async fn ask(&self, name: &Name, kind: RecordType) -> Result<Lookup, NetError> {
        self.servers.lookup(name.clone(), kind).await
    }
}

fn system_servers() -> Vec<NameServerConfig> {
    system_conf::read_system_conf().map(|(config, _)| config.name_servers).unwrap_or_else(|error| {
        tracing::warn!(
            "asking 127.0.0.1 for names, since /etc/resolv.conf is of no use ({error}); see --resolver"
        );
        vec![NameServerConfig::udp_and_tcp(Ipv4Addr::LOCALHOST.into())]
    })
}

fn server_at(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}

fn failure(name: &str, error: &NetError) -> Refusal {
    match error {
        _ if error.is_nx_domain() => {
            Refusal::upstream(Failure::NoSuchName, format!("{name} does not exist in DNS"))
        }
        _ if error.is_no_records_found() => no_address(name),
        NetError::Timeout => {
            Refusal::upstream(Failure::DnsTimeout, format!("the resolver did not answer for {name}"))
        }
        _ => Refusal::upstream(Failure::Dns, format!("the resolver failed for {name}: {error}")),
    }
}

fn no_address(name: &str) -> Refusal {
    Refusal::upstream(Failure::NoAddress, format!("{name} has no address in DNS"))
}
