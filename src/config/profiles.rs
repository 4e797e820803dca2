//! Turns the profiles that the config and the flags describe into a `Policy`.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use jiff::Timestamp;

use super::allowlist::{EmptyFile, Rules};
use super::credentials::Credentials;
use super::problem::Place;
use super::table::Table;
use super::{
    Flags, GitPush, Loader, Presets, Recipes, Settings, alerts, broker, git_push, payloads, presets, servers,
    values,
};
use crate::alert;
use crate::policy::{
    Finding, Oversight, Policy, Profile, Ration, ToolServer, Tools, parse_provider_tool, parse_range,
};
use crate::preset::{Preset, Setup};
use crate::scan::Catalog;

pub const DEFAULT: &str = "default";

/// The top-level keys that belong to the selected profile alone, and do not make `default` exist.
const KEYS_OF_ONE_PROFILE: [&str; 8] = [
    "certificates",
    "clients",
    "enforce",
    "forward_agent_keys",
    "provider_tools",
    "review_wait",
    "reviewer",
    "reviewer_credential",
];

const LOOPBACK: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128)),
];

#[derive(Default)]
pub struct Plans {
    by_name: BTreeMap<String, Plan>,
    /// From the flags and the top of the file, for the selected profile.
    loose: Plan,
    selected_at: Option<Place>,
    /// Where the file has any of `KEYS_OF_ONE_PROFILE`.
    loose_keys: Vec<Place>,
    pub credentials: Credentials,
    pub catalog: Catalog,
    pub alerts: alert::Settings,
    /// None if the config has no `[recipes]`.
    pub recipes: Option<Recipes>,
    servers: Vec<(ToolServer, Option<Place>)>,
}

#[derive(Default)]
struct Plan {
    allowlists: Placed<PathBuf>,
    presets: Placed<Preset>,
    allow: Placed<String>,
    allow_addresses: Placed<IpNet>,
    provider_tools: Placed<String>,
    forward_agent_keys: Option<bool>,
    clients: Option<Placed<IpNet>>,
    certificates: Placed<String>,
    enforce: Option<(bool, Place)>,
    ration: Ration,
    oversight: Oversight,
    git_push: Vec<GitPush>,
}

/// Values, each with where it was given.
type Placed<T> = Vec<(T, Place)>;

pub fn build(loader: &Loader, flags: &Flags, settings: &Settings, mut plans: Plans) -> (Policy, Presets) {
    plans.select(loader, &settings.profile);
    plans.add_profiles_of_servers(loader);
    plans.check_certificates(loader, settings);
    let mut clients = plans.assign_clients(loader, &settings.profile);
    let mut presets = presets::expand(
        loader,
        flags,
        settings,
        plans.by_name.iter().map(|(name, plan)| (name, &plan.presets[..])),
    );
    let mut profiles = Vec::new();
    for (name, plan) in &plans.by_name {
        let profile = plan.load(loader, name, &presets);
        let mut setup = if flags.is_excerpt {
            Setup::default()
        } else {
            broker::setup(loader, &profile, &plans.credentials, flags.offline)
        };
        setup.secrets.extend(plan.git_push.first().into_iter().flat_map(|_| Preset::Github.secrets()));
        setup.provider_tools = profile.provider_tools().into_iter().map(String::from).collect();
        presets.setups.entry(name.clone()).or_default().push(setup);
        profiles.push((profile, clients.remove(name).unwrap_or_default()));
    }
    let mut policy = Policy::new(loader.policy_hash(), profiles);
    plans.warn_of_stranded_denies(loader, &policy);
    policy.servers =
        plans.servers.into_iter().map(|(server, _)| (server.name.clone(), server.into())).collect();
    (policy, presets)
}

impl Plans {
    pub fn apply_file(&mut self, file: &Table) {
        self.selected_at = file.has("profile").then(|| file.place("profile"));
        self.loose_keys =
            KEYS_OF_ONE_PROFILE.iter().filter(|key| file.has(key)).map(|key| file.place(key)).collect();
        if let Some(profiles) = file.table("profiles") {
            for (name, profile) in profiles.named_tables() {
                let plan = self.by_name.entry(name.into()).or_default();
                plan.apply_table(&profile, &self.credentials);
                plan.clients = placed(profile.list("clients", parse_range), profile.place("clients"));
            }
        }
        (self.catalog, self.alerts) = (payloads::read_catalog(file), alerts::read(file));
        self.servers = servers::read(file);
        self.loose.apply_table(file, &self.credentials);
        self.loose.clients = placed(file.list("clients", parse_range), file.place("clients"));
    }

    pub fn apply_flags(&mut self, Flags { policy, listen, git_push, .. }: &Flags) {
        let loose = &mut self.loose;
        loose.allowlists.extend(from_flag(&policy.allowlist, "--allowlist"));
        loose.git_push.clone_from(git_push);
        loose.presets.extend(from_flag(&policy.preset, "--preset"));
        loose.allow.extend(from_flag(&policy.allow, "--allow"));
        loose.allow_addresses.extend(from_flag(&policy.allow_address, "--allow-address"));
        loose.provider_tools.extend(from_flag(&policy.provider_tool, "--provider-tool"));
        if policy.forward_agent_keys {
            loose.forward_agent_keys = Some(true);
        }
        if !listen.clients.is_empty() {
            loose.clients = Some(from_flag(&listen.clients, "--clients"));
        }
        if policy.profile.is_some() {
            self.selected_at = None;
        }
    }

    /// Gives the selected profile what was written outside any profile. Limits and `capture` go to every profile.
    fn select(&mut self, loader: &Loader, selected: &str) {
        let Plan {
            allowlists,
            presets,
            allow,
            allow_addresses,
            provider_tools,
            forward_agent_keys,
            clients,
            certificates,
            enforce,
            ration,
            mut oversight,
            git_push,
        } = std::mem::take(&mut self.loose);
        let has_entries =
            allowlists.len() + presets.len() + allow.len() + allow_addresses.len() + git_push.len() > 0;
        if self.by_name.is_empty() || (selected == DEFAULT && has_entries) {
            self.by_name.entry(DEFAULT.into()).or_default();
        }
        let capture = oversight.capture.take();
        for plan in self.by_name.values_mut() {
            plan.ration = plan.ration.or(ration);
            plan.oversight.capture = plan.oversight.capture.or(capture);
        }
        if let Some(plan) = self.by_name.get_mut(selected) {
            plan.allowlists.extend(allowlists);
            plan.presets.extend(presets);
            plan.git_push = git_push;
            plan.allow.extend(allow);
            plan.provider_tools.extend(provider_tools);
            plan.forward_agent_keys = plan.forward_agent_keys.or(forward_agent_keys);
            plan.certificates.extend(certificates);
            plan.oversight = std::mem::take(&mut plan.oversight).or(oversight);
            plan.enforce = plan.enforce.take().or(enforce);
            plan.allow_addresses.extend(allow_addresses);
            if let Some(clients) = clients {
                plan.clients.get_or_insert_default().extend(clients);
            }
        } else if selected != DEFAULT
            || clients.is_some()
            || enforce.is_some()
            || !certificates.is_empty()
            || !provider_tools.is_empty()
            || forward_agent_keys.is_some()
            || oversight != Oversight::default()
        {
            let names = self.by_name.keys().cloned().collect::<Vec<_>>().join(", ");
            if selected == DEFAULT && !self.loose_keys.is_empty() {
                for place in &self.loose_keys {
                    loader.report(place.clone().error(format!(
                        "is for the profile {selected:?}, and there is no profile of that name; move it into one of {names}"
                    )));
                }
                return;
            }
            let place = self.selected_at.take().unwrap_or(Place::flag("--profile"));
            loader.report(place.error(format!("there is no profile {selected:?}; there is {names}")));
        }
    }

    /// A server that names no profile gets one that is empty, and so no network.
    fn add_profiles_of_servers(&mut self, loader: &Loader) {
        for (ToolServer { profile, .. }, named_at) in &self.servers {
            match named_at {
                None => _ = self.by_name.entry(profile.clone()).or_default(),
                Some(_) if self.by_name.contains_key(profile) => {}
                Some(place) => {
                    loader.report(place.clone().error(format!("the config has no [profiles.{profile}]")))
                }
            }
        }
    }

    /// Top-level `allowlists` that only deny look as if they held for every profile, but they belong to `default`.
    fn warn_of_stranded_denies(&self, loader: &Loader, policy: &Policy) {
        let Some(default) = policy.profile(DEFAULT) else { return };
        let Some((_, place)) = self.by_name.get(DEFAULT).and_then(|plan| plan.allowlists.first()) else {
            return;
        };
        if default.entries().next().is_some() || !default.is_enforced() {
            return;
        }
        for profile in policy.profiles() {
            let allows_something = profile.entries().next().is_some() || !profile.is_enforced();
            let mut hosts =
                default.denies().iter().filter(|deny| !deny.is_quiet).flat_map(|deny| &deny.hosts);
            if allows_something && hosts.any(|host| profile.check_not_denied(&host.example()).is_ok()) {
                loader.report(place.clone().warning(format!(
                    "these denials hold only for profile {DEFAULT}; add the file to the `allowlists` of profile {}",
                    profile.name()
                )));
            }
        }
    }

    fn check_certificates(&self, loader: &Loader, settings: &Settings) {
        let mut owners = HashMap::new();
        for (name, plan) in &self.by_name {
            for (certificate, place) in &plan.certificates {
                if let Some(other) = owners.insert(certificate, name).filter(|other| *other != name) {
                    loader.report(
                        place.clone().error(format!("{certificate} is given to both {other} and {name}")),
                    );
                }
            }
            if let Some((_, place)) = plan.certificates.first().filter(|_| settings.client_cas.is_empty()) {
                loader.report(place.clone().error("needs [identity] client_ca, to say who may issue them"));
            }
        }
    }

    fn assign_clients(&self, loader: &Loader, selected: &str) -> HashMap<String, Vec<IpNet>> {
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
    fn apply_table(&mut self, table: &Table, credentials: &Credentials) {
        // The flag's name is singular, so both are likely to be typed.
        for key in ["allowlists", "allowlist"] {
            self.allowlists
                .extend(placed(table.list(key, table.path()), table.place(key)).into_iter().flatten());
        }
        for key in ["presets", "preset"] {
            self.presets.extend(placed(table.list(key, str::parse), table.place(key)).into_iter().flatten());
        }
        let provider_tools = table.list("provider_tools", parse_provider_tool);
        self.provider_tools.extend(placed(provider_tools, table.place("provider_tools")).unwrap_or_default());
        self.forward_agent_keys = table.get("forward_agent_keys", values::parse_bool);
        self.enforce =
            table.get("enforce", values::parse_bool).map(|enforce| (enforce, table.place("enforce")));
        self.ration = Ration {
            rate: table.get("rate", values::parse_rate),
            max_connections: table.get("max_connections", values::parse_count),
            upload_budget: table.get("upload_budget", values::parse_size),
            tool_budget: table.get("tool_budget", values::parse_count),
        };
        self.oversight = payloads::read_oversight(table, credentials);
        self.certificates =
            placed(table.list("certificates", str::parse), table.place("certificates")).unwrap_or_default();
        self.allow = placed(table.list("allow", str::parse), table.place("allow")).unwrap_or_default();
        self.allow_addresses = placed(table.list("allow_address", parse_range), table.place("allow_address"))
            .unwrap_or_default();
    }

    fn load(&self, loader: &Loader, name: &str, presets: &Presets) -> Profile {
        let mut rules = Rules::default();
        self.allowlists.iter().for_each(|(path, place)| rules.add_path(loader, path, place));
        let files_allow_something = !rules.entries.is_empty();
        let addresses: Vec<_> = self.allow_addresses.iter().map(|(range, _)| *range).collect();
        self.allow.iter().for_each(|(host, place)| rules.add_flag(loader, host, &addresses, place));
        if !self.git_push.is_empty() {
            rules.add_preset(loader, "--git-push", git_push::allowlist(&self.git_push), &addresses);
        }
        let is_used = |preset: &Preset| self.presets.iter().any(|(used, _)| used == preset);
        for (preset, expansion) in presets.expansions.iter().filter(|(preset, _)| is_used(preset)) {
            rules.add_preset(loader, &format!("preset {preset}"), expansion.allowlist.clone(), &addresses);
        }
        if !self.git_push.is_empty() {
            git_push::allow_pull_requests(&mut rules, loader, &self.git_push, &addresses);
        }
        if let Some((_, place)) = self.provider_tools.first() {
            let tools: Vec<_> = self.provider_tools.iter().map(|(tool, _)| tool.clone()).collect();
            if !rules.add_provider_tools(loader, &tools) {
                let fault = format!(
                    "applies to entries with `api`, such as those of the model presets, and profile {name} has none"
                );
                loader.report(place.clone().warning(fault));
            }
        }
        if self.forward_agent_keys == Some(true) {
            rules.forward_agent_keys(loader);
        }
        let rollout = self.enforce.as_ref().filter(|(enforce, _)| !enforce);
        let takes_addresses =
            self.allow.len() + self.presets.len() + self.git_push.len() > 0 || rollout.is_some();
        if let Some((_, place)) = self.allow_addresses.first().filter(|_| !takes_addresses) {
            let fault = "has no effect: it applies to the hosts of --allow and --preset, and there are none; \
                         an entry in a file takes `addresses`";
            // A rollout leaves the key behind when `enforce = false` goes, and that edit must take effect.
            loader.report(if place.is_in_file() {
                place.clone().warning(fault)
            } else {
                place.clone().error(fault)
            });
        }
        // An empty file in a profile that allows nothing cannot have lifted a denial.
        let allows_something = !rules.entries.is_empty() || rollout.is_some();
        for EmptyFile { path, named_at } in &rules.empty_files {
            if files_allow_something || (allows_something && named_at.is_in_file()) {
                let fault =
                    format!("{} has no entries, so it denies nothing; fill it, or remove it", path.display());
                loader.report(named_at.clone().warning(fault));
            }
        }

        let mut profile = Profile::new(name, rules.entries, rules.denies);
        (profile.ration, profile.oversight) = (self.ration, self.oversight.clone());
        profile.tools = Tools::new(rules.tools);
        profile.certificates = self.certificates.iter().map(|(name, _)| name.clone()).collect();
        if let Some((_, place)) = rollout {
            loader.hash(&format!("{addresses:?}"));
            let risk = format!(
                "profile {name} lets agents reach any public host, and only logs what it would refuse"
            );
            loader.report(place.clone().warning(risk));
            profile = profile.unenforced(addresses);
        }
        let place = |finding: &Finding| Place::cited(&finding.entry.source, finding.key);
        profile.conflicts().iter().for_each(|found| loader.report(place(found).error(&found.message)));
        profile
            .doubts(Timestamp::now())
            .iter()
            .for_each(|found| loader.report(place(found).warning(&found.message)));
        profile
    }
}

fn from_flag<T: Clone>(values: &[T], name: &str) -> Placed<T> {
    values.iter().map(|value| (value.clone(), Place::flag(name))).collect()
}

fn placed<T>(items: Option<Vec<T>>, place: Place) -> Option<Placed<T>> {
    Some(items?.into_iter().map(|item| (item, place.clone())).collect())
}
