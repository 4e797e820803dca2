//! Turns the way a run ended into its outcome, its exit code and words for a person.

use super::COULD_NOT_START;
use super::watch::End;
use crate::record::{Outcome, Record, Stopper};
use crate::run::workspace::Stop;
use crate::sandbox::{Breach, Ending, Remains};

const TIMED_OUT: u8 = 124;
const KILLED: u8 = 128 + libc::SIGKILL as u8;

pub fn enter(record: &mut Record, end: End, remains: Remains) {
    let with_last_words = |what: &str| match remains.last_words.as_str() {
        "" => what.to_owned(),
        words => format!("{what}: {words}"),
    };
    let breach = match end {
        End::Reported(Ending { code, breach: None }) => return set(record, Outcome::Exited, code, None),
        End::Reported(Ending { breach: Some(breach), .. }) => breach,
        End::Workspace(Stop::Growth(folder)) => {
            record.stopped_by = Some(Stopper::Growth);
            let folder = folder.display();
            let detail = format!(
                "the run was killed: {folder} grew past its limit, so its last files are missing or cut short; --growth allows more"
            );
            return set(record, Outcome::Stopped, KILLED, Some(detail));
        }
        End::Workspace(Stop::Fault(folder, error)) => {
            Breach::Fault(format!("cannot keep {} in step with its copy: {error}", folder.display()))
        }
        End::Overdue => Breach::Timeout,
        End::Died { .. } if remains.ran_out_of_memory => Breach::Memory,
        End::Died { has_started: true } => Breach::Fault(with_last_words("the sandbox died")),
        End::Died { has_started: false } => {
            return not_started(record, &with_last_words("the sandbox did not start"));
        }
        End::Dismissed => {
            let detail = "the tool server did not exit when its input was closed, and was stopped";
            return set(record, Outcome::Stopped, 0, Some(detail.into()));
        }
        End::NotStarted(why) => return not_started(record, &why),
        End::Signal(number) => {
            record.stopped_by = Some(Stopper::Signal);
            return set(
                record,
                Outcome::Stopped,
                128 + number,
                Some(format!("the run was stopped by signal {number}")),
            );
        }
    };
    let (outcome, stopper, what) = match breach {
        Breach::Timeout => (Outcome::Timeout, None, "its time ran out; --timeout gives it more".into()),
        Breach::Memory => (Outcome::Oom, None, "it ran out of memory; --memory gives it more".into()),
        Breach::Pids => (
            Outcome::Stopped,
            Some(Stopper::Pids),
            "it had too many processes and threads; --pids allows more".into(),
        ),
        Breach::Scratch => (
            Outcome::Stopped,
            Some(Stopper::Scratch),
            "it filled /scratch; --scratch gives it more, and --fresh empties the home of a launch".into(),
        ),
        Breach::Fault(what) => (Outcome::Stopped, Some(Stopper::Fault), what),
    };
    record.stopped_by = stopper;
    let code = if outcome == Outcome::Timeout { TIMED_OUT } else { KILLED };
    set(record, outcome, code, Some(format!("the run was killed: {what}")));
}

fn not_started(record: &mut Record, why: &str) {
    set(record, Outcome::StartFailed, COULD_NOT_START, Some(format!("the command was not run: {why}")));
}

fn set(record: &mut Record, outcome: Outcome, code: u8, detail: Option<String>) {
    (record.outcome, record.exit_code, record.detail) = (Some(outcome), Some(code), detail);
}
