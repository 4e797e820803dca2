//! The API and the console on the admin port.

mod api;
mod browser;
mod changes;
mod pages;

use serde_json::Value;

use crate::lab::{Gateway, Lab, Reply, eventually};

/// `a.test` is open, and what is posted to `b.test` waits for a person.
fn serve<'a>(lab: &'a Lab, config: &str) -> Gateway<'a> {
    lab.write("egressd.toml", config);
    let allowlist = lab.allow("a.test", "expires = 2999-01-02") + &lab.allow("b.test", "review = true");
    Gateway::start(lab, &format!("--config egressd.toml {}", lab.flags(&allowlist)))
}

/// The person is named after the role.
fn login(lab: &Lab, role: &str) -> String {
    lab.cli(&format!("token issue --role {role} --name {role}-1 --state-dir state")).ok().out.trim().into()
}

/// `words` are a route and curl's options.
fn call(gateway: &Gateway, token: &str, words: &str) -> Reply {
    gateway.admin(&format!("/api/v1/{words} --oauth2-bearer {token}"))
}

fn held(gateway: &Gateway, token: &str) -> Value {
    let first = || call(gateway, token, "reviews").ok().json()["reviews"][0].clone();
    eventually(|| !first().is_null());
    first()
}
