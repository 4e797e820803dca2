//! What is sent through an allowed entry, and what comes back.

mod approvals;
mod budgets;
mod capture;
mod conversations;
mod responses;
mod reviewer;
mod scanning;
mod sensitive;

use crate::lab::{Gateway, Lab, Ran};

const DOORS: [&str; 3] = ["https://a.test:PORT", "--http1.1 https://a.test:PORT", "http://a.test:PORT"];

/// `keys` are those of the entry for `a.test`.
fn serve<'a>(lab: &'a Lab, keys: &str, config: &str) -> Gateway<'a> {
    lab.write("egressd.toml", config);
    Gateway::start(lab, &format!("--config egressd.toml {}", lab.flags(&lab.allow("a.test", keys))))
}

#[track_caller]
fn shell(lab: &Lab, script: &str) {
    Ran::of(lab.program("sh").args(["-ec", script])).ok();
}

fn last_body(lab: &Lab) -> String {
    String::from_utf8_lossy(&lab.origin.last().body.unwrap()).into()
}
