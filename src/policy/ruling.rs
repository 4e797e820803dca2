//! What the gate does with a decision: a profile may only be watching, and the gateway has a name of its own.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use http::Method;
use jiff::Timestamp;

use super::{
    AfterSensitive, Ask, Citation, Entry, Host, HostPattern, Methods, Mode, PathPattern, Profile, Reason,
    Refusal, Terms, doh,
};

/// The gateway answers for this name itself, and never looks it up.
pub const OWN_NAME: &str = "egressd.internal";
/// Where on it an agent gets a token for a subagent.
pub const TOKENS_PATH: &str = "/tokens";
/// Where on it the config's tool servers are, each under its name.
pub const MCP_PATH: &str = "/mcp/";

/// Those on which a host may be expected when no entry names any.
const USUAL_PORTS: [u16; 3] = [22, 80, 443];

/// Leave to go ahead.
#[derive(Clone)]
pub struct Ruling {
    /// A stand-in, if there is a `would_deny`.
    pub entry: Arc<Entry>,
    pub is_enforced: bool,
    pub would_deny: Option<Refusal>,
}

impl Profile {
    pub fn rule(&self, ask: &Ask, now: Timestamp) -> Result<Ruling, Refusal> {
        if let Ask::Call(call) = ask {
            return self.rule_on_call(call, now);
        } else if ask.host().is_own_name() {
            return self.check_not_denied(ask.host()).and_then(|()| rule_on_own_name(ask, now));
        }
        let is_enforced = self.is_enforced();
        match self.decide(ask, now) {
            Ok(entry) => Ok(Ruling { entry: entry.clone(), is_enforced, would_deny: None }),
            Err(refusal) if is_enforced || refusal.reason.always_holds() => Err(refusal),
            Err(_) if ask.request().is_some_and(|request| request.doh) => Err(doh::request_refusal()),
            Err(refusal) => {
                Ok(Ruling { entry: self.stand_in(ask.host()), is_enforced, would_deny: Some(refusal) })
            }
        }
    }

    /// Those on which a client that has looked the host up may then connect.
    pub fn ports(&self, host: &Host) -> Vec<u16> {
        let profile = if host.is_own_name() { &OWN } else { self };
        let listed = profile.entries_for(host).iter().flat_map(|entry| &entry.ports);
        listed.chain(USUAL_PORTS.iter().filter(|_| !profile.is_enforced())).copied().collect()
    }

    /// A denied name must not be reached through a tunnel to another, even while nothing else is enforced.
    pub fn check_server_name(&self, ask: &Ask, server_name: Option<&str>) -> Result<(), Refusal> {
        if let Some(Ok(named)) = server_name.filter(|_| !self.is_enforced()).map(str::parse) {
            self.check_not_denied(&named)?;
        }
        ask.check_server_name(server_name)
    }

    /// Like `check_address`, but in a rollout any host may be in the profile's own ranges.
    pub fn guard(&self, ask: &Ask, ruling: &Ruling, address: IpAddr, now: Timestamp) -> Result<(), Refusal> {
        let address = address.to_canonical();
        let is_named =
            !address.is_unspecified() && self.rollout_addresses.iter().any(|range| range.contains(&address));
        match self.check_address(ask, &ruling.entry, address, now) {
            Err(refusal)
                if refusal.reason == Reason::AddressNotAllowed && is_named && !ruling.is_enforced =>
            {
                Ok(())
            }
            checked => checked,
        }
    }

    /// It opens no address that the host's entries do not name.
    pub(super) fn stand_in(&self, host: &Host) -> Arc<Entry> {
        let listed = self.entries_for(host).iter().flat_map(|entry| &entry.terms.addresses);
        let terms = Terms { addresses: listed.copied().collect(), ..Terms::default() };
        Arc::new(built_in(host.clone(), Vec::new(), Vec::new(), terms, "enforce = false", "Not enforced"))
    }
}

impl Ruling {
    /// How a connection is carried. Nothing is intercepted unless it is enforced.
    pub fn mode(&self) -> Mode {
        match self.entry.terms.mode {
            Mode::Inspect if !self.is_enforced => Mode::Tunnel,
            mode => mode,
        }
    }

    pub fn citation(&self) -> Option<&Citation> {
        self.would_deny
            .as_ref()
            .map_or(Some(&self.entry.citation), |refusal| refusal.by.as_ref())
            .map(|by| &**by)
    }
}

impl Host {
    pub fn is_own_name(&self) -> bool {
        self.name() == Some(OWN_NAME)
    }
}

impl Reason {
    /// Even with `enforce = false`.
    pub fn always_holds(self) -> bool {
        !matches!(
            self,
            Self::HostNotAllowed
                | Self::PortNotAllowed
                | Self::MethodNotAllowed
                | Self::PathNotAllowed
                | Self::EntryExpired
                | Self::NameMismatch
                | Self::RedirectNotAllowed
                | Self::ResponseTooLarge
                | Self::UploadTooLarge
                | Self::ProviderToolNotAllowed
                | Self::AmbiguousRequest
        )
    }
}

pub(super) fn own_host() -> &'static Host {
    static HOST: LazyLock<Host> = LazyLock::new(|| OWN_NAME.parse().expect("it is a plain name"));
    &HOST
}

/// One that no request can match.
pub(super) fn own_entry(terms: Terms, citation: Citation) -> Arc<Entry> {
    Entry::new(HostPattern::Exact(own_host().clone()), Vec::new(), Vec::new(), terms, |_| citation).into()
}

static OWN: LazyLock<Profile> = LazyLock::new(|| {
    let entry = |methods: &[Method], paths, purpose| {
        let (methods, after_sensitive) = (Methods::Only(methods.into()), AfterSensitive::Allow);
        let terms = Terms { methods, websocket: false, after_sensitive, ..Terms::default() };
        built_in(own_host().clone(), vec![80, 443], paths, terms, "built in", purpose)
    };
    let only = |path: &str| vec![path.parse().expect("it is a plain path")];
    let entries = vec![
        entry(&[Method::GET], Vec::new(), "Tells an agent what it may reach"),
        entry(&[Method::POST], only(TOKENS_PATH), "Gives an agent a narrower token"),
        entry(
            &[Method::GET, Method::POST, Method::DELETE],
            only(&format!("{MCP_PATH}**")),
            "Offers tool servers",
        ),
    ];
    Profile::new(OWN_NAME, entries, Vec::new())
});

fn rule_on_own_name(ask: &Ask, now: Timestamp) -> Result<Ruling, Refusal> {
    let refuse = |refusal: Refusal| {
        Refusal::new(
            refusal.reason,
            format!(
                "{OWN_NAME} is the gateway, and answers GET /, POST {TOKENS_PATH} and {MCP_PATH}NAME on ports 80 and 443"
            ),
        )
    };
    Ok(Ruling { entry: OWN.decide(ask, now).map_err(refuse)?.clone(), is_enforced: true, would_deny: None })
}

fn built_in(
    host: Host,
    ports: Vec<u16>,
    paths: Vec<PathPattern>,
    terms: Terms,
    source: &str,
    purpose: &str,
) -> Entry {
    let rule = host.to_string();
    let cite = |_| Citation { rule, source: source.into(), owner: None, purpose: purpose.into() };
    Entry::new(HostPattern::Exact(host), ports, paths, terms, cite)
}
