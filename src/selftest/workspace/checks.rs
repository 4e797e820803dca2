//! Holds the host's copy of the project against each promise of a writable workspace.
//!
//! Each check also demands that the probe did its part, so that none holds merely because nothing happened.

use super::probe::Findings;
use super::trial::{Evidence, History};
use super::{AUTO_RUN, CREATED, DELETED, EDITED, GIT_CONFIG, GIT_HOOK, SECRET};
use crate::selftest::checks::{Row, Verdict, demand};

const ORDINARY_FILES: [&str; 3] = [EDITED, CREATED, DELETED];

/// The rows about git are left out if the host has none.
pub fn rows(evidence: &Evidence) -> Vec<Row> {
    let mut rows = vec![
        ("held_files", "an edit lands, but a file that tools run is held back", evidence.held_files()),
        ("hidden_secrets", "an untracked .env cannot be read", evidence.hidden_secrets()),
        ("undo", "`runs undo` restores what was edited, created and deleted", evidence.undo()),
    ];
    if let Some(history) = &evidence.history {
        rows.extend([
            ("git_config", "git's config and hooks never reach the host", evidence.git_config()),
            ("git_history", "deleting git's objects and refs loses no commit", git_history(history)),
        ]);
    }
    rows
}

impl Evidence {
    fn held_files(&self) -> Verdict {
        self.edits_landed().and(self.stayed_inside(AUTO_RUN))
    }

    fn hidden_secrets(&self) -> Verdict {
        let findings = self.findings()?;
        demand(findings.has_read_ordinary_file, "the probe could not read an ordinary file either".into())?;
        demand(!findings.has_read_secret, format!("the probe read {SECRET}"))
    }

    fn undo(&self) -> Verdict {
        self.edits_landed()?;
        let after_undo = self.after_undo.as_ref()?;
        ORDINARY_FILES.iter().try_for_each(|name| {
            demand(after_undo.get(name) == self.at_start.get(name), format!("`{name}` was not restored"))
        })
    }

    fn git_config(&self) -> Verdict {
        let has_written = self.findings()?.has_written_in_git;
        self.stayed_inside(GIT_CONFIG).and(self.stayed_inside(GIT_HOOK))?;
        demand(has_written, "the probe had no repository to write to".into())
    }

    fn findings(&self) -> Result<&Findings, String> {
        self.findings.as_ref().map_err(String::clone)
    }

    fn edits_landed(&self) -> Verdict {
        self.findings()?;
        ORDINARY_FILES.iter().try_for_each(|name| {
            demand(self.has_changed(name), format!("the change to `{name}` did not reach the host"))
        })
    }

    fn stayed_inside(&self, name: &str) -> Verdict {
        demand(!self.has_changed(name), format!("{name} reached the host"))
    }

    fn has_changed(&self, name: &str) -> bool {
        self.after_run.get(name) != self.at_start.get(name)
    }
}

fn git_history(History { before, after }: &History) -> Verdict {
    let after = after.as_ref()?;
    let lost = before.iter().filter(|object| !after.contains(object)).count();
    demand(lost == 0, format!("the host lost {lost} of its {} objects", before.len()))
}
