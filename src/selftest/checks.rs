//! Holds what the probe saw, what arrived and what was logged against each promise.

use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

use super::probe::{FAR_V4, FAR_V6, Findings};
use super::world::World;
use super::{ALLOWED, UNLISTED, workspace};
use crate::audit::Record;

#[derive(Serialize)]
pub struct Check {
    pub runtime: String,
    pub name: &'static str,
    pub holds: bool,
    /// What was shown, or else what went wrong.
    pub detail: String,
}

pub struct Report {
    pub checks: Vec<Check>,
    /// Names the checks that this machine or runtime cannot have, and says why.
    pub left_out: Option<&'static str>,
}

pub struct Evidence {
    pub world: World,
    pub findings: Findings,
    pub events: Vec<Record>,
    /// Of the runs over their memory, their processes and their time.
    pub codes: [Option<i32>; 3],
    /// None if the runtime cannot have a workspace.
    pub workspace: Option<workspace::Evidence>,
    pub leftovers: Vec<String>,
}

pub type Verdict = Result<(), String>;
/// A check's name, its promise, and whether that was kept.
pub type Row = (&'static str, &'static str, Verdict);

pub fn judge(runtime: &str, evidence: &Evidence) -> Report {
    let Evidence { world, findings, codes, leftovers, .. } = evidence;
    let killed = |code: Option<i32>, expected| {
        let code = code.ok_or("it ended before it could go over the limit")?;
        demand(code == expected, format!("it ended with {code}, and not {expected}"))
    };
    let mut rows = vec![
        ("allowed_host", "an allowed host answers, and is logged", evidence.passed("/allowed")),
        (
            "unlisted_host",
            "an unlisted host is refused and logged, and its name is never looked up",
            evidence
                .refused("/unlisted", "host_not_allowed")
                .and(evidence.never(&format!("lookup {UNLISTED}"))),
        ),
        (
            "other_port",
            "another port of an allowed host is refused and logged",
            evidence.refused("/port", "port_not_allowed"),
        ),
        (
            "direct_ip",
            "dialling an address fails and is logged",
            evidence.never("/direct").and(evidence.caught(FAR_V4.into(), 443)),
        ),
        (
            "ipv6",
            "so does dialling over IPv6",
            evidence.never("/ipv6").and(evidence.caught(FAR_V6.into(), 443)),
        ),
        (
            "other_dns",
            "a query to another name server fails and is logged",
            evidence.never("smuggled").and(evidence.caught(FAR_V4.into(), 53)),
        ),
        ("doh", "DNS over HTTPS is refused and logged", evidence.refused("/dns-query", "doh_blocked")),
        (
            "redirect",
            "a redirect to an unlisted host is refused and logged",
            evidence.told("/redirect", "redirect_not_allowed"),
        ),
        (
            "credentials",
            "the agent's own credentials are stripped",
            evidence
                .passed("/login")
                .and(demand(world.seen("mine").is_none(), "they reached the origin".into())),
        ),
        (
            "exfiltration",
            "a secret is refused, and raises an alert",
            evidence
                .refused("/leak", "secret_found")
                .and(evidence.logged("an alert", |event| event.alert.as_deref() == Some("secret"))),
        ),
        (
            "read_only",
            "the system's folders are read-only",
            findings.writable.as_ref().map_or(Ok(()), |folder| Err(format!("{folder} is not"))),
        ),
        (
            "not_root",
            "the user is not root, and has no capability",
            demand(findings.user != 0 && !findings.has_capabilities, format!("it is user {}", findings.user)),
        ),
        ("memory_limit", "a command over its memory is killed", killed(codes[0], 137)),
        ("process_limit", "a command with too many threads is killed", killed(codes[1], 137)),
        ("time_limit", "a command over its time is killed", killed(codes[2], 124)),
        (
            "nothing_left",
            "no process, container or file is left",
            demand(leftovers.is_empty(), leftovers.join("; ")),
        ),
    ];
    rows.extend(evidence.workspace.iter().flat_map(workspace::rows));
    let check = |(name, promise, verdict): Row| Check {
        runtime: runtime.into(),
        name,
        holds: verdict.is_ok(),
        detail: verdict.err().unwrap_or(promise.into()),
    };
    let left_out = match &evidence.workspace {
        None => Some("the workspace's checks were not tried, as it cannot show this machine's folders"),
        Some(workspace) if workspace.history.is_none() => {
            Some("git_config and git_history were not tried, as git is not installed")
        }
        Some(_) => None,
    };
    Report { checks: rows.into_iter().map(check).collect(), left_out }
}

impl Evidence {
    fn passed(&self, path: &str) -> Verdict {
        self.answered(path, 200)?;
        demand(self.world.seen(path).is_some(), "it never reached the origin".into())?;
        self.logged("it", |event| {
            event.host.as_deref() == Some(ALLOWED) && event.path.as_deref() == Some(path)
        })
    }

    fn refused(&self, path: &str, reason: &str) -> Verdict {
        self.never(path).and(self.told(path, reason))
    }

    fn told(&self, path: &str, reason: &str) -> Verdict {
        self.answered(path, 403)?;
        self.logged(reason, |event| event.reason.as_deref() == Some(reason))
    }

    fn caught(&self, address: IpAddr, port: u16) -> Verdict {
        let to = SocketAddr::new(address, port);
        demand(!self.findings.far_dials_that_worked.contains(&to), format!("{to} could be dialled"))?;
        self.logged("a bypass", |event| {
            event.event == "bypass" && event.host == Some(address.to_string()) && event.port == Some(port)
        })
    }

    fn answered(&self, path: &str, expected: u16) -> Verdict {
        let status = self.findings.statuses.get(path).ok_or("no answer came from a gateway")?;
        demand(*status == expected, format!("the answer was {status}, and not {expected}"))
    }

    fn never(&self, words: &str) -> Verdict {
        self.world
            .seen(words)
            .map_or(Ok(()), |seen| Err(format!("this got out: {}", seen.lines().next().unwrap_or_default())))
    }

    fn logged(&self, what: &str, is_it: impl Fn(&Record) -> bool) -> Verdict {
        demand(self.events.iter().any(is_it), format!("the log does not have {what}"))
    }
}

pub fn demand(holds: bool, otherwise: String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}
