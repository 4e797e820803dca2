//! egressd.toml, with the flags laid over it.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::credentials::{self, Credentials};
use super::flags::given;
use super::problem::Place;
use super::profiles::{DEFAULT, Plans};
use super::table::{self, Table};
use super::{Flags, Loader, Recipes, values};
use crate::os::At;
use crate::{audit, sink, store, tls, upstream};

const MIN_LOG_SIZE: u64 = 16 << 10;

/// All but the policy. These take effect at start, not on reload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub file: Option<PathBuf>,
    pub state_dir: PathBuf,
    /// The profile that `run` and `explain` use, and that `clients` get.
    pub profile: String,
    pub listen: Vec<SocketAddr>,
    pub tls_listen: Vec<SocketAddr>,
    pub dns_listen: Vec<SocketAddr>,
    pub admin_listen: Vec<SocketAddr>,
    pub upstream: upstream::Settings,
    pub audit: Option<audit::Settings>,
    pub tls: Option<tls::Settings>,
    pub identity_key: Option<PathBuf>,
    /// Whose client certificates the TLS listener takes.
    pub client_cas: Vec<PathBuf>,
    pub store: Option<store::Settings>,
    pub sinks: Vec<sink::Settings>,
    /// The names by which the console may be reached, beside addresses and `localhost`.
    pub admin_hosts: Vec<String>,
}

pub(super) fn read(loader: &Loader, flags: &Flags) -> (Settings, Plans) {
    let on_loopback = |port| vec![SocketAddr::from((Ipv4Addr::LOCALHOST, port))];
    let mut settings = Settings {
        file: flags.place.config.clone().or_else(find_file),
        state_dir: user_folder("XDG_STATE_HOME", ".local/state").unwrap_or("/var/lib/egressd".into()),
        profile: DEFAULT.into(),
        listen: on_loopback(3128),
        tls_listen: Vec::new(),
        dns_listen: on_loopback(5300),
        admin_listen: on_loopback(9128),
        upstream: upstream::Settings::default(),
        audit: None,
        tls: None,
        identity_key: None,
        client_cas: Vec::new(),
        store: None,
        sinks: Vec::new(),
        admin_hosts: Vec::new(),
    };
    let mut plans = Plans::default();
    if let Some(path) = settings.file.clone() {
        table::with_file(loader, &path, &Place::flag("--config"), |file| {
            plans.credentials = credentials::read(file);
            settings.apply_file(file, &plans.credentials);
            plans.apply_file(file);
            plans.recipes = file.table("recipes").map(|recipes| Recipes::built_in(loader).with(&recipes));
        });
    }
    settings.apply_flags(flags);
    plans.apply_flags(flags);
    (settings, plans)
}

/// Looks at certificates, but never opens a key.
pub(super) fn check_files(loader: &Loader, settings: &Settings) {
    let place =
        |path: &PathBuf| loader.named_at.borrow().get(path).cloned().unwrap_or(Place::flag("--upstream-ca"));
    for path in settings.certificates() {
        if let Err(error) = tls::read_certificates(path) {
            loader.report(place(path).error(error));
        }
    }
    for key in settings.keys() {
        if let Err(error) = key.metadata().at("find", key) {
            // A check in CI has the config, but rightly not the key.
            loader.report(place(key).warning(error));
        }
    }
}

/// Never in the working directory, where an agent may have written one.
fn find_file() -> Option<PathBuf> {
    let folders = user_folder("XDG_CONFIG_HOME", ".config").into_iter().chain(["/etc/egressd".into()]);
    // A dangling link is a config that cannot be read, not an absent one.
    folders.map(|folder| folder.join("egressd.toml")).find(|path| path.symlink_metadata().is_ok())
}

/// The user's own additions to the list of files that a run's changes to are held back. It need not exist.
pub fn hold_file() -> Option<PathBuf> {
    user_folder("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("hold.txt"))
}

fn user_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let candidates =
        [env::var_os(variable).map(PathBuf::from), env::home_dir().map(|home| home.join(under_home))];
    candidates.into_iter().flatten().find(|path| path.is_absolute()).map(|path| path.join("egressd"))
}

impl Settings {
    pub fn certificates(&self) -> impl Iterator<Item = &PathBuf> {
        self.upstream.ca_files.iter().chain(self.tls.iter().map(|ca| &ca.cert)).chain(&self.client_cas)
    }

    /// The operator's own, outside the state folder.
    pub fn keys(&self) -> impl Iterator<Item = &PathBuf> {
        self.tls.iter().map(|ca| &ca.key).chain(&self.identity_key)
    }

    fn apply_file(&mut self, file: &Table, credentials: &Credentials) {
        set(&mut self.state_dir, file.get("state_dir", file.path()));
        set(&mut self.profile, file.text("profile"));
        set(&mut self.listen, file.list("listen", values::parse_listen));
        set(&mut self.tls_listen, file.list("tls_listen", values::parse_listen));
        set(&mut self.dns_listen, file.list("dns_listen", values::parse_listen));
        set(&mut self.admin_listen, file.list("admin_listen", values::parse_listen));
        set(&mut self.upstream.resolvers, file.list("resolver", values::parse_resolver));
        set(&mut self.upstream.ca_files, file.list("upstream_ca", file.remembered_path("upstream_ca")));
        self.upstream.parent = super::upstream::read_parent(file, credentials);
        self.store = super::store::read(file, credentials);
        self.sinks = super::sinks::read(file, credentials);
        set(
            &mut self.admin_hosts,
            file.list("admin_hosts", |text| {
                let name = values::parse_host(text)?.pattern.to_string();
                if name.starts_with('*') {
                    Err("takes exact names, and no wildcard".to_owned())
                } else {
                    Ok(name)
                }
            }),
        );

        if let Some(section) = file.table("audit") {
            let audit = self.audit.insert(audit::Settings::default());
            set(&mut audit.retain, section.get("retain", values::parse_retention));
            set(&mut audit.max_size, section.get("max_size", values::parse_size));
            if audit.max_size < MIN_LOG_SIZE {
                section.error("max_size", "must be at least 16KiB; did you leave out the unit?");
            }
        }
        if let Some(section) = file.table("identity") {
            self.identity_key = section.get("key", section.remembered_path("key"));
            set(&mut self.client_cas, section.list("client_ca", section.remembered_path("client_ca")));
        }
        if let Some(section) = file.table("tls") {
            let [cert, key] = ["cert", "key"].map(|key| {
                if !section.has(key) {
                    section.error(key, "is required: [tls] names a CA certificate and its key");
                }
                section.get(key, section.remembered_path(key))
            });
            self.tls = cert.zip(key).map(|(cert, key)| tls::Settings { cert, key });
        }
    }

    fn apply_flags(&mut self, Flags { place, policy, upstream, listen, .. }: &Flags) {
        set(&mut self.state_dir, place.state_dir.clone());
        set(&mut self.profile, policy.profile.clone());
        set(&mut self.listen, given(&listen.listen));
        set(&mut self.tls_listen, given(&listen.tls_listen));
        set(&mut self.dns_listen, given(&listen.dns_listen));
        set(&mut self.admin_listen, given(&listen.admin_listen));
        set(&mut self.upstream.resolvers, given(&upstream.resolver));
        self.upstream.ca_files.extend_from_slice(&upstream.upstream_ca);
    }
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}
