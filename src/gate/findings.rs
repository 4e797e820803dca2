//! What becomes of an exchange in which a scan has found something.

use super::{Gate, Identity, Permit};
use crate::audit::{FINGERPRINT_DIGITS, Finding, Kind, Log, Payload, can_be_allowed};
use crate::policy::{Ask, HostPattern, OnSecret, Reason, Refusal};
use crate::scan::{Coding, Cover, Excerpt, Found, Lexicon, MIN_VALUE, Scan};

pub(super) const MAX_FINDINGS: usize = 16;
pub(super) const PREVIEW: usize = 64 << 10;

impl Gate {
    pub(super) fn lexicon(&self, identity: &Identity) -> Lexicon {
        let mut catalogs: Vec<_> = identity.keys().into_iter().flat_map(|keys| keys.catalogs()).collect();
        // A run with rules of its own is held to the gateway's secrets too.
        for rules in [Some(self), self.host.as_deref()].into_iter().flatten().map(|gate| gate.policy.load()) {
            catalogs.extend(
                [rules.catalog.clone(), rules.vault.catalog()]
                    .into_iter()
                    .filter(|catalog| !catalog.is_empty()),
            );
        }
        let of_run = identity.run.iter().flat_map(|run| &run.allowed_findings);
        let of_config = catalogs.iter().flat_map(|catalog| &catalog.allowed_findings);
        let allowed: Vec<String> = of_run.chain(of_config).cloned().collect();
        let lexicon = Lexicon::new(catalogs);
        if allowed.is_empty() {
            return lexicon;
        }
        let log = self.log.clone();
        lexicon.allowing(move |found| {
            can_be_allowed(found.label.kind) && allowed.contains(&fingerprint(&log, found))
        })
    }

    /// Keeps secrets out of the log: a path is masked. A method or a name that has one is refused, and left out.
    pub(super) fn screen(&self, identity: &Identity, ask: &mut Ask) -> Result<(), Refusal> {
        let lexicon = self.lexicon(identity);
        let masked =
            |text: &str| lexicon.masked_in_any_case(Some(text).filter(|text| text.len() >= MIN_VALUE)?);
        if let Ask::Request(request) = ask {
            request.masked_path = lexicon.masked(&request.path);
        }
        let is_listed = || {
            let rules = self.policy.load();
            let entries =
                identity.profile_in(&rules).map_or(&[][..], |profile| profile.entries_for(ask.host()));
            entries.iter().any(|entry| matches!(entry.host, HostPattern::Exact(_)))
        };
        let in_name = ask.host().name().filter(|_| !is_listed()).and_then(masked).is_some();
        if in_name || ask.request().and_then(|request| masked(request.method.as_str())).is_some() {
            return Err(Refusal::new(
                Reason::SecretFound,
                "there is a secret in the name of the host, or in the method",
            ));
        }
        Ok(())
    }
}

impl Permit {
    pub fn lexicon(&self) -> Lexicon {
        self.0.gate.lexicon(&self.0.identity)
    }

    /// Records what was found in this `place` of the request. Returns whether it is to be masked.
    pub fn judge(&self, Scan { found, fault }: &Scan, place: &'static str) -> Result<bool, Refusal> {
        if found.is_empty() && fault.is_none() {
            return Ok(false);
        }
        let progress = &mut *self.0.progress.lock();
        let is_maskable = fault.is_none() && found.iter().all(|found| found.cover != Cover::Compressed);
        let (action, fix) = match progress.ruling.entry.terms.on_secret {
            OnSecret::Redact if !is_maskable => (OnSecret::Deny, "that cannot be redacted in place"),
            OnSecret::Review if progress.has_left => {
                (OnSecret::Deny, "an open stream cannot wait for a reviewer")
            }
            action => (action, "the entry's `on_secret` says what becomes of that"),
        };
        let taken = if self.is_enforced() { action } else { OnSecret::Log };
        let finding = |found: &Found| Finding {
            kind: found.label.kind.into(),
            name: found.label.name.clone(),
            fingerprint: found.is_secret().then(|| fingerprint(&self.0.gate.log, found)),
            place: place.into(),
            action: taken.to_string(),
        };
        let findings = &mut progress.outcome.findings;
        let known = findings.len();
        for found in found.iter().chain(&fault.map(Found::unscannable)) {
            if findings.len() < MAX_FINDINGS {
                findings.extend(Some(finding(found)).filter(|new| !findings.contains(new)));
            }
        }
        let event = self.0.event(Kind::from(self.ask()), progress.mode);
        findings[known..].iter().for_each(|new| self.0.gate.alerts.observe_finding(&event, new));

        let host = self.ask().target();
        let refusal = match (found.iter().find(|found| found.is_secret()).map(finding), fault) {
            (Some(secret), _) => {
                let hint = secret.how_to_allow().map(|hint| format!(", and {hint}")).unwrap_or_default();
                Refusal::new(
                    Reason::SecretFound,
                    format!("the request to {host} has a secret: {secret}; {fix}{hint}"),
                )
            }
            (None, Some(fault)) => Refusal::new(
                Reason::Unscannable,
                format!("the {place} of the request to {host} cannot be scanned: {fault}"),
            ),
            // All that could not be scanned has been withheld.
            (None, None) => return Ok(true),
        };
        progress.has_secret_to_review |= taken == OnSecret::Review;
        match (action, taken) {
            (_, OnSecret::Deny) => return Err(refusal),
            (OnSecret::Deny, _) => _ = progress.would_deny.get_or_insert(refusal),
            _ => {}
        }
        Ok(taken == OnSecret::Redact)
    }

    /// From here on, what is sent is kept, if a reviewer or an investigator may want to see it.
    pub fn begin_excerpt(&self, head: impl FnOnce() -> Vec<u8>, codings: &[Coding]) {
        let most = if self.may_be_reviewed() { self.0.capture.max(PREVIEW) } else { self.0.capture };
        if most > 0 {
            self.0.progress.lock().excerpt = Some(Excerpt::new(head(), codings.into(), most).into());
        }
    }

    pub fn add_to_excerpt(&self, piece: &[u8]) {
        self.0.progress.lock().excerpt.iter_mut().for_each(|excerpt| excerpt.add(piece));
    }
}

fn fingerprint(log: &Log, found: &Found) -> String {
    log.fingerprints.of(&found.digest)[..FINGERPRINT_DIGITS].into()
}

/// Its words may quote a name that the agent chose.
pub(super) fn without_secrets(refusal: Refusal, lexicon: &Lexicon) -> Refusal {
    Refusal { detail: lexicon.masked_in_any_case(&refusal.detail).unwrap_or(refusal.detail), ..refusal }
}

pub(super) fn payload(excerpt: &Excerpt, lexicon: &Lexicon, most: usize) -> Payload {
    let (bytes, is_cut) = excerpt.masked(lexicon, most);
    Payload { bytes, is_cut }
}
