//! Squid's decision: the first `http_access` whose conditions all hold.

use std::collections::{BTreeSet, HashMap, HashSet};

use http::Method;

use super::conf::{Acl, Conf, Rule};
use crate::policy::{HostPattern, Methods};
use crate::report::import::{Found, Grant, enclosing};

const USUAL_METHODS: [Method; 7] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::OPTIONS];

/// The rules that can be carried over.
pub struct Access<'a> {
    conf: &'a Conf,
    usual_ports: &'a [u16],
    /// The ACLs that list each host.
    lists: HashMap<String, Vec<&'a str>>,
    /// The places of the rules, by a list that they need; under `None`, those that need none.
    rules: HashMap<Option<&'a str>, Vec<usize>>,
}

impl<'a> Access<'a> {
    pub fn new(conf: &'a Conf, usual_ports: &'a [u16], found: &mut Found) -> Self {
        let mut access = Self { conf, usual_ports, lists: HashMap::new(), rules: HashMap::new() };
        for (name, (_, acl)) in &conf.acls {
            if let Acl::Hosts(hosts) = acl {
                hosts
                    .iter()
                    .for_each(|(host, _)| access.lists.entry(host.to_string()).or_default().push(name));
            }
        }
        let mut is_fenced = false;
        for (place, rule) in conf.rules.iter().enumerate() {
            let list = access.find(rule, |acl, wanted| matches!(acl, Acl::Hosts(_)) && wanted);
            let unlisted = access.find(rule, |acl, wanted| matches!(acl, Acl::Hosts(_)) && !wanted);
            // After `deny !sites`, even `allow all` means those sites.
            is_fenced |= !rule.allows && unlisted.is_some();
            match access.carry(rule, list.is_some() || is_fenced) {
                Ok(remark) => {
                    remark.into_iter().for_each(|remark| found.remark(&rule.line, remark));
                    access.rules.entry(list).or_default().push(place);
                }
                Err(why) => found.leave_out(&rule.line, why),
            }
        }
        if let Some(Rule { line, allows: false, conditions }) = conf.rules.last()
            && conditions.iter().any(|(name, _)| name != "all")
        {
            found.leave_out(line, "after a last line that denies, Squid allows whatever no line matched");
        }
        access
    }

    /// Also says whether any is on a port for https, to which Squid would refuse a CONNECT.
    pub fn grants(&self, host: &HostPattern) -> (Vec<Grant>, bool) {
        let names = enclosing(host).chain([host.to_string()]);
        let lists: &HashSet<_> = &names.filter_map(|name| self.lists.get(&name)).flatten().copied().collect();
        let keys = lists.iter().map(|name| Some(*name)).chain([None]);
        let places: BTreeSet<_> = keys.filter_map(|key| self.rules.get(&key)).flatten().collect();
        let rules: Vec<_> = places.into_iter().map(|place| &self.conf.rules[*place]).collect();
        let ports: BTreeSet<_> =
            rules.iter().filter(|rule| rule.allows).flat_map(|rule| self.ports(rule)).collect();

        let mut adds_https = false;
        let grant = |port| {
            let is_allowed = |method: &Method| {
                rules
                    .iter()
                    .find(|rule| self.matches(rule, lists, port, method))
                    .is_some_and(|rule| rule.allows)
            };
            let methods = match USUAL_METHODS.into_iter().filter(is_allowed).collect::<Vec<_>>() {
                all if all.len() == USUAL_METHODS.len() => Methods::Usual,
                // Squid does not look inside a tunnel.
                none if none.is_empty() => is_allowed(&Method::CONNECT).then_some(Methods::Usual)?,
                some => Methods::Only(some),
            };
            adds_https |= port != 80 && !is_allowed(&Method::CONNECT);
            Some(Grant { port, methods, path: None, expires: None })
        };
        (ports.into_iter().filter_map(grant).collect(), adds_https)
    }

    /// How the rule differs in the draft, or why it cannot be there.
    fn carry(&self, rule: &'a Rule, names_hosts: bool) -> Result<Option<String>, String> {
        let is_about_requests = |acl: &Acl, _| matches!(acl, Acl::Hosts(_) | Acl::Ports(_) | Acl::Methods(_));
        let other = self.find(rule, |acl, _| matches!(acl, Acl::Other));
        let unheeded = other.or(self.find(rule, |acl, _| matches!(acl, Acl::Clients)));
        match (rule.allows, unheeded) {
            (true, Some(name)) if other.is_some() => Err(format!("no entry can express {name}")),
            (true, _) if !names_hosts => Err("it allows any host".into()),
            (true, Some(name)) => {
                Ok(Some(format!("the draft allows this to all of a profile's `clients`, not just {name}")))
            }
            (false, Some(name)) if self.find(rule, is_about_requests).is_none() => {
                Err(format!("no entry can express {name}, so the draft may allow what this denies"))
            }
            (false, Some(name)) => Ok(Some(format!("the draft denies this whatever {name} says"))),
            (_, None) => Ok(None),
        }
    }

    /// The name of the rule's first condition of some kind.
    fn find(&self, rule: &'a Rule, is_kind: fn(&Acl, bool) -> bool) -> Option<&'a str> {
        let found = rule.conditions.iter().find(|(name, wanted)| is_kind(self.conf.acl(name), *wanted));
        found.map(|(name, _)| name.as_str())
    }

    /// Squid allows any port that nothing rules out. The draft has the usual ones, and those named singly.
    fn ports(&self, rule: &Rule) -> impl Iterator<Item = u16> {
        let named = rule.conditions.iter().flat_map(|(name, wanted)| match self.conf.acl(name) {
            Acl::Ports(ranges) if *wanted => &ranges[..],
            _ => &[],
        });
        let single = named.filter(|range| range.start() == range.end()).map(|range| *range.start());
        single.filter(|port| *port > 0).chain(self.usual_ports.iter().copied())
    }

    fn matches(&self, rule: &Rule, lists: &HashSet<&str>, port: u16, method: &Method) -> bool {
        let holds = |(name, wanted): &(String, bool)| match self.conf.acl(name) {
            Acl::All => *wanted,
            Acl::Hosts(_) => lists.contains(name.as_str()) == *wanted,
            Acl::Ports(ranges) => ranges.iter().any(|range| range.contains(&port)) == *wanted,
            Acl::Methods(methods) => methods.contains(method) == *wanted,
            Acl::Clients | Acl::Other => true,
        };
        rule.conditions.iter().all(holds) && (!rule.allows || self.ports(rule).any(|offered| offered == port))
    }
}
