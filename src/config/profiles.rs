//! Turns the profiles that the config and the flags describe into a `Policy`.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use jiff::Timestamp;

use super::allowlist::Rules;
use super::flags::given;
use super::problem::Place;
use super::table::Table;
use super::{Flags, Loader, Settings};
use crate::policy::{Finding, Policy, Profile, parse_range};

pub const DEFAULT: &str = "default";

const LOOPBACK: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128)),
];

#[derive(Default)]
pub struct Plans {
    by_name: BTreeMap<String, Plan>,
    /// From `--clients` or the top of the file, for the selected profile.
    clients: Option<Placed<IpNet>>,
}

#[derive(Default)]
struct Plan {
    allowlists: Placed<PathBuf>,
    allow: Placed<String>,
    allow_addresses: Vec<IpNet>,
    clients: Option<Placed<IpNet>>,
}

/// Values, each with where it was given.
type Placed<T> = Vec<(T, Place)>;

pub fn build(loader: &Loader, settings: &Settings, mut plans: Plans) -> Policy {
    if plans.by_name.is_empty() {
        plans.by_name.insert(DEFAULT.into(), Plan::default());
    }
    let mut clients = plans.assign_clients(loader, &settings.profile);
    let profiles = plans
        .by_name
        .iter()
        .map(|(name, plan)| (plan.load(loader, name), clients.remove(name).unwrap_or_default()));
    let profiles = profiles.collect();
    Policy::new(loader.policy_hash(), profiles)
}

impl Plans {
    pub fn apply_file(&mut self, file: &Table) {
        if let Some(profiles) = file.table("profiles") {
            for (name, profile) in profiles.named_tables() {
                let plan = self.by_name.entry(name.into()).or_default();
                plan.apply_table(&profile);
                plan.clients = placed(profile.list("clients", parse_range), profile.place("clients"));
            }
        }
        let mut top = Plan::default();
        top.apply_table(file);
        self.add_to_default(top);
        self.clients = placed(file.list("clients", parse_range), file.place("clients"));
    }

    pub fn apply_flags(&mut self, Flags { policy, listen, .. }: &Flags) {
        self.add_to_default(Plan {
            allowlists: placed(given(&policy.allowlist), Place::flag("--allowlist")).unwrap_or_default(),
            allow: placed(given(&policy.allow), Place::flag("--allow")).unwrap_or_default(),
            allow_addresses: policy.allow_address.clone(),
            clients: None,
        });
        self.clients = placed(given(&listen.clients), Place::flag("--clients")).or(self.clients.take());
    }

    fn add_to_default(&mut self, more: Plan) {
        if !(more.allowlists.is_empty() && more.allow.is_empty() && more.allow_addresses.is_empty()) {
            let plan = self.by_name.entry(DEFAULT.into()).or_default();
            plan.allowlists.extend(more.allowlists);
            plan.allow.extend(more.allow);
            plan.allow_addresses.extend(more.allow_addresses);
        }
    }

    fn assign_clients(&mut self, loader: &Loader, selected: &str) -> HashMap<String, Vec<IpNet>> {
        let names = self.by_name.keys().cloned().collect::<Vec<_>>().join(", ");
        match (self.by_name.get_mut(selected), self.clients.take()) {
            (Some(plan), Some(clients)) => plan.clients.get_or_insert_default().extend(clients),
            (Some(_), None) => {}
            (None, None) if selected == DEFAULT => {}
            (None, _) => {
                let fault = format!("there is no profile {selected:?}; there is {names}");
                loader.report(Place::flag("--profile").error(fault));
            }
        }
        let mut owners = BTreeMap::new();
        for (name, plan) in &self.by_name {
            for (range, place) in plan.clients.iter().flatten() {
                if let Some(other) = owners.insert(*range, name.as_str()).filter(|other| other != name) {
                    loader
                        .report(place.clone().error(format!("{range} is given to both {other} and {name}")));
                }
            }
        }
        if self.by_name.get(selected).is_some_and(|plan| plan.clients.is_none()) {
            for range in LOOPBACK {
                owners.entry(range).or_insert(selected);
            }
        }
        loader.hash(&format!("{owners:?}"));
        let mut by_profile = HashMap::<_, Vec<_>>::new();
        for (range, name) in owners {
            by_profile.entry(name.to_owned()).or_default().push(range);
        }
        by_profile
    }
}

impl Plan {
    fn apply_table(&mut self, table: &Table) {
        // The flag's name is singular, so both are likely to be typed.
        for key in ["allowlists", "allowlist"] {
            self.allowlists
                .extend(placed(table.list(key, table.path()), table.place(key)).into_iter().flatten());
        }
        self.allow = placed(table.list("allow", str::parse), table.place("allow")).unwrap_or_default();
        self.allow_addresses = table.list("allow_address", parse_range).unwrap_or_default();
    }

    fn load(&self, loader: &Loader, name: &str) -> Profile {
        let mut rules = Rules::default();
        self.allowlists.iter().for_each(|(path, place)| rules.add_path(loader, path, place));
        self.allow
            .iter()
            .for_each(|(host, place)| rules.add_flag(loader, host, &self.allow_addresses, place));
        if self.allow.is_empty() && !self.allow_addresses.is_empty() {
            let fault =
                "applies to the hosts of --allow, and there are none; an entry in a file takes `addresses`";
            loader.report(Place::flag("--allow-address").error(fault));
        }

        let profile = Profile::new(name, rules.entries, rules.denies);
        let place = |finding: &Finding| Place::cited(&finding.entry.source, finding.key);
        profile.conflicts().iter().for_each(|found| loader.report(place(found).error(&found.message)));
        profile
            .doubts(Timestamp::now())
            .iter()
            .for_each(|found| loader.report(place(found).warning(&found.message)));
        profile
    }
}

fn placed<T>(items: Option<Vec<T>>, place: Place) -> Option<Placed<T>> {
    Some(items?.into_iter().map(|item| (item, place.clone())).collect())
}
