//! Reads the refs of a git push, and refuses one in words that git shows. The format is in gitprotocol-pack(5).

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use percent_encoding::percent_decode;

use super::{Response, problem};
use crate::gate::{Permit, Refused};
use crate::payload::Remains;
use crate::policy::{Reason, RefPattern, Refusal};
use crate::upstream::Metered;

const SERVICE: &str = "git-receive-pack";
const FLUSH: &[u8] = b"0000";
const MAX_COMMANDS: usize = 1 << 20;
const MAX_NAME: usize = 1024;
const MAX_LOGGED: usize = 16;
const MAX_LOGGED_NAME: usize = 128;

/// What comes before the pack.
#[derive(Default)]
pub struct Commands {
    /// Each ref, and whether it is to be deleted.
    pub updates: Vec<(String, bool)>,
    capabilities: String,
}

/// The refs that this request may push, unless it may push any. Once an entry of a host names some, the rest have none.
pub fn allowed_refs<'a>(permit: &'a Permit, head: &Parts) -> Result<Option<&'a [RefPattern]>, Refusal> {
    let own = permit.entry().terms.git_push.as_deref();
    if own.is_some() || head.method != Method::POST || !is_push(head) {
        return Ok(own);
    }
    let is_guarded =
        permit.profile()?.entries_for(permit.ask().host()).iter().any(|entry| entry.terms.git_push.is_some());
    Ok(is_guarded.then_some(&[]))
}

/// Returns the answer to a push that must not go on, if git can be told why.
pub async fn check(
    permit: &Permit,
    allowed: &[RefPattern],
    head: &Parts,
    body: &mut Metered,
) -> Result<Option<Response>, Refusal> {
    let refusal = |detail: String| Refusal::new(Reason::RefNotAllowed, detail).by(&permit.entry().citation);
    if ![Method::GET, Method::HEAD, Method::POST].contains(&head.method) {
        return Err(refusal(
            "an entry with `git_push` takes only GET and POST, as WebDAV could change any ref".into(),
        ));
    } else if !is_push(head) {
        return Ok(None);
    }
    let mut next = 0;
    let held = body.hold(|held| held.len() > MAX_COMMANDS || reaches_flush(held, &mut next)).await?;
    if held.is_empty() {
        return Ok(None);
    }
    let held = &held[..held.len().min(MAX_COMMANDS)];
    let commands = parse(held).filter(|_| !head.headers.contains_key(CONTENT_ENCODING)).ok_or_else(|| {
        refusal("the refs of this push cannot be read: it is signed, compressed, malformed, or has over 1 MiB of them".into())
    })?;
    let logged = commands.updates.iter().take(MAX_LOGGED).map(|(name, deletes)| {
        format!("{}{:.MAX_LOGGED_NAME$}", if *deletes { ":" } else { "" }, name.escape_default().to_string())
    });
    permit.record(|outcome| outcome.refs = logged.collect());

    let is_allowed =
        |(name, deletes): &(String, bool)| allowed.iter().any(|pattern| pattern.admits(name, *deletes));
    if commands.updates.iter().all(is_allowed) {
        return Ok(None);
    }
    let names: Vec<_> = allowed.iter().take(MAX_LOGGED).map(ToString::to_string).collect();
    let rule = if names.is_empty() {
        "no push is allowed here".into()
    } else {
        format!("only {} may be pushed", names.join(", "))
    };
    let refusal = refusal(format!("{rule}; to allow more, change `git_push` or --git-push"));
    if !is_from_git(head) || !commands.capabilities.contains("report-status") {
        return Err(refusal);
    }
    let refused = permit.refuse(refusal);
    // git reads no answer until it has sent its pack, and none that is not a 200.
    while let Some(Ok(_)) = body.frame().await {}
    let reason = |update| {
        if is_allowed(update) { "egressd: refused with the rest".into() } else { format!("egressd: {rule}") }
    };
    Ok(Some(report_response(&refused, commands.report(reason))))
}

/// Whether this is the request with which git itself sends a push.
pub fn is_push_by_git(head: &Parts) -> bool {
    head.method == Method::POST && is_from_git(head) && is_push(head)
}

/// Whether a push that was refused for this reason has certainly changed no ref, and deserves to be read to its end.
pub fn can_report(refused: &Refused) -> bool {
    matches!(
        refused.refusal.reason,
        Reason::MethodNotAllowed
            | Reason::PathNotAllowed
            | Reason::UploadTooLarge
            | Reason::BudgetSpent
            | Reason::SecretFound
            | Reason::KeyNotAllowed
            | Reason::SensitiveRead
            | Reason::Unscannable
            | Reason::ReviewPending
            | Reason::ReviewDenied
    )
}

/// Rejects each ref of a refused push with the reason. After a 403, git would show no reason and say
/// "Everything up-to-date".
pub async fn report_refusal(refused: Refused, remains: Remains) -> Result<Response, Refused> {
    let report = match parse(&remains.drain().await) {
        // git probes with an empty list before a large push, and names its refs only if that gets a 200.
        Some(commands) if commands.updates.is_empty() => Vec::new(),
        Some(commands) if commands.capabilities.contains("report-status") => {
            let reason = format!("egressd: {}", refused.refusal.detail.replace(char::is_control, " "));
            commands.report(|_| reason.clone())
        }
        _ => return Err(refused),
    };
    Ok(report_response(&refused, report))
}

fn report_response(refused: &Refused, report: Vec<u8>) -> Response {
    let mut response = problem::refusal(refused);
    *response.status_mut() = StatusCode::OK;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/x-git-receive-pack-result"));
    response.headers_mut().insert(CONTENT_LENGTH, report.len().into());
    problem::set_body(&mut response, report.into());
    response
}

fn is_from_git(head: &Parts) -> bool {
    let agent = head.headers.get(USER_AGENT);
    agent.is_some_and(|agent| agent.as_bytes().to_ascii_lowercase().windows(4).any(|word| word == b"git/"))
}

/// By any sign that a server might go by.
fn is_push(head: &Parts) -> bool {
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let once: Vec<_> = percent_decode(target.as_bytes()).collect();
    let types =
        head.headers.get_all(CONTENT_TYPE).iter().map(|kind| String::from_utf8_lossy(kind.as_bytes()));
    types.chain([percent_decode(&once).decode_utf8_lossy()]).any(|text| text.to_lowercase().contains(SERVICE))
}

/// `next` is where the first line that was not yet whole begins. Something that is no line ends the wait too.
pub fn reaches_flush(bytes: &[u8], next: &mut usize) -> bool {
    while let Some(prefix) = bytes.get(*next..*next + FLUSH.len()) {
        let Some(length) = line_length(prefix) else { return true };
        *next += length;
    }
    false
}

fn line_length(prefix: &[u8]) -> Option<usize> {
    let digits =
        str::from_utf8(prefix).ok().filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    usize::from_str_radix(digits, 16).ok().filter(|length| *length > FLUSH.len())
}

pub fn parse(mut bytes: &[u8]) -> Option<Commands> {
    let is_id = |id: &str| [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut commands = Commands::default();
    while !bytes.starts_with(FLUSH) {
        let (line, rest) = bytes.split_at_checked(line_length(bytes.get(..FLUSH.len())?)?)?;
        let line = str::from_utf8(&line[FLUSH.len()..]).ok()?;
        let line = line.strip_suffix('\n').unwrap_or(line);
        let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        commands.capabilities += capabilities;
        match command.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => {}
            [old, new, name]
                if is_id(old) && is_id(new) && old.len() == new.len() && name.len() <= MAX_NAME =>
            {
                commands.updates.push((name.into(), new.bytes().all(|digit| digit == b'0')));
            }
            _ => return None,
        }
        bytes = rest;
    }
    Some(commands)
}

impl Commands {
    pub fn report<'a>(&'a self, reason: impl Fn(&'a (String, bool)) -> String) -> Vec<u8> {
        let line = |text: &[u8]| [format!("{:04x}", text.len() + FLUSH.len()).as_bytes(), text].concat();
        let refusals =
            self.updates.iter().map(|update| format!("ng {} {:.MAX_NAME$}\n", update.0, reason(update)));
        let lines =
            ["unpack ok\n".into()].into_iter().chain(refusals).map(|text: String| line(text.as_bytes()));
        let lines = lines.chain([FLUSH.into()]);
        if !self.capabilities.contains("side-band") {
            return lines.flatten().collect();
        }
        lines.flat_map(|inner| line(&[&[1], &inner[..]].concat())).chain(FLUSH.iter().copied()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn every_ref_is_read_and_no_part_of_a_list_passes_for_the_whole(
            updates in vec(("refs/[a-z/ .]{1,20}", any::<bool>()), 1..5),
            pack in vec(any::<u8>(), 0..20),
        ) {
            let line = |(name, deletes): &(String, bool)| {
                let text = format!("{} {} {name}\0 report-status\n", "a".repeat(40), if *deletes { "0" } else { "b" }.repeat(40));
                format!("{:04x}{text}", text.len() + 4)
            };
            let commands = updates.iter().map(line).collect::<String>() + "0000";
            let mut next = 0;
            for size in 0..commands.len() {
                let part = &commands.as_bytes()[..size];
                prop_assert!(parse(part).is_none() && !reaches_flush(part, &mut next));
            }
            let whole = [commands.as_bytes(), &pack].concat();
            prop_assert!(reaches_flush(&whole, &mut next));
            prop_assert_eq!(parse(&whole).unwrap().updates, updates);
        }
    }
}
