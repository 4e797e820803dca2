//! What is gathered once the command has ended, for the record and the log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;

use super::out::Out;
use super::script::{Script, Source};
use super::streams::Streams;
use super::{COULD_NOT_START, Finished, LAST_OUTPUT, Run, changes};
use crate::audit::RunEnd;
use crate::record::changes::History;
use crate::record::{Outcome, Record, Running};
use crate::sandbox::{Folder, Plan};

impl Run<'_> {
    pub fn keep_script(&mut self, Script { text, sha256 }: Script) {
        (self.record.script, self.record.script_sha256) = (text, Some(sha256));
    }

    pub fn keep_streams(&mut self, streams: &Streams, script: Option<Source>) {
        let (output, errors) = (streams.output.lock(), streams.errors.lock());
        (self.record.stdout, self.record.stderr) = (output.text(), errors.text());
        self.record.truncated = output.left_out + errors.left_out > 0;
        if streams.has_dropped_clipboard() {
            self.warnings.push(
                "the command was kept from your clipboard; --unfiltered-terminal lets it through".into(),
            );
        }
        let taken = streams.input.try_lock_for(LAST_OUTPUT).and_then(|input| input.script());
        if let Some(taken) = taken.filter(|_| script == Some(Source::StandardInput)) {
            self.keep_script(taken);
        }
    }

    pub fn carry_out(&mut self, out: &Out, plan: &Plan, folder: &Folder) {
        let policy = plan.policy_files.iter().flat_map(|path| path.canonicalize());
        let protected: Vec<_> = plan.hidden.iter().cloned().chain(policy).collect();
        let carried = out.fill(&folder.scratch().join("out"), &protected, plan.limits.scratch);
        self.record.outputs = carried.listed;
        let count = carried.left_behind;
        self.warnings
            .extend(carried.first_fault.map(|fault| format!("--out left {count} behind, such as {fault}")));
    }

    pub async fn finish(self, history: History) -> (Finished, Running) {
        let Self { request, mut gateway, mut record, running, masking, copy, mut warnings, .. } = self;
        masking.apply(&mut record);
        let tally = gateway.settle().await;
        if let Some(why) = gateway.tool_failure.take() {
            (record.exit_code, record.detail) = (Some(COULD_NOT_START), Some(why));
        }
        record.hosts = tally.as_ref().map(|tally| tally.hosts.iter().cloned().collect());
        record.denials = tally.as_ref().map(|tally| tally.denials.clone());
        if tally.is_none() && record.outcome != Some(Outcome::StartFailed) {
            warnings.push("the gateway has gone, so hosts and denials are only in the log".into());
        }
        let tally = tally.unwrap_or_default();
        if gateway.place.has_shared_policy && !tally.unlisted.is_empty() {
            warnings.push(
                "this run had the running gateway's policy, which --allow replaces and does not add to"
                    .into(),
            );
        }
        record.files_changed = history.landed.count_files();
        let held_files = history.held.iter().filter(|held| !held.change.is_only_a_folder());
        record.changes_held = (held_files.count() + history.held_git.len()) as u64;
        record.ended = Some(Timestamp::now());

        let record_sha256 = running.end(&record).inspect_err(|fault| warnings.push(fault.to_string())).ok();
        if let Some(Err(error)) =
            copy.zip(request.record.as_ref()).map(|(file, path)| write_copy(file, path, &record))
        {
            warnings.push(format!("cannot write the file of --record: {error}"));
        }
        let outcome = record.outcome.map_or("", Outcome::as_str).into();
        let end = RunEnd { outcome, exit_code: record.exit_code, record_sha256 };
        let workspace = request.workspace.as_ref().and_then(|(path, _)| path.canonicalize().ok());
        if let Err(fault) =
            gateway.end(&changes::events(&history, workspace.as_deref()), end, record.detail.clone()).await
        {
            warnings.push(fault.to_string());
        }
        (Finished { record, tally, history, warnings }, running)
    }
}

/// In a writable folder, the command may have written to the file, or put another in its place.
fn write_copy(mut file: File, path: &Path, record: &Record) -> io::Result<()> {
    let opened = file.metadata()?;
    if opened.is_file() {
        file.set_len(0)?;
    }
    file.write_all(&record.to_line())?;
    match path.metadata().is_ok_and(|found| (found.dev(), found.ino()) == (opened.dev(), opened.ino())) {
        true => Ok(()),
        false => Err(io::Error::other("it was replaced during the run, so do not believe it")),
    }
}
