//! What is gathered once the command has ended, for the record and the log.

use std::io::Write;

use jiff::Timestamp;

use super::out::Out;
use super::script::{self, Script, Source};
use super::streams::Streams;
use super::{Finished, LAST_OUTPUT, Run};
use crate::audit::RunEnd;
use crate::daemon::attach::Tally;
use crate::record::{Outcome, Running};
use crate::sandbox::{Folder, Plan};

impl Run<'_> {
    pub fn keep_script(&mut self, Script { text, sha256 }: Script) {
        (self.record.script, self.record.script_sha256) = (text, Some(sha256));
    }

    pub fn keep_streams(&mut self, streams: &Streams, script: Option<Source>) {
        let (output, errors) = (streams.output.lock(), streams.errors.lock());
        (self.record.stdout, self.record.stderr) = (output.text(), errors.text());
        self.record.truncated = output.left_out + errors.left_out > 0;
        if let Some(input) = streams.input.try_lock_for(LAST_OUTPUT)
            && script == Some(Source::StandardInput)
            && (1..=script::MAX_KEPT).contains(&input.len())
        {
            self.keep_script(Script::of(&input));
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

    pub async fn finish(self) -> (Finished, Running) {
        let Self { mut gateway, mut record, running, copy, changes, mut warnings, .. } = self;
        let tally = gateway.settle().await.unwrap_or_else(|| {
            let has_run = record.outcome != Some(Outcome::StartFailed);
            warnings.extend(
                has_run.then(|| "the gateway has gone, so hosts and denials are only in the log".into()),
            );
            Tally::default()
        });
        (record.hosts, record.denials) = (tally.hosts.iter().cloned().collect(), tally.denials.clone());
        (record.files_changed, record.ended) = (changes.count, Some(Timestamp::now()));
        let steers_git = |path| {
            format!("{path} changed, and can make git run a program; read it before you use git there")
        };
        warnings.extend(changes.git_controls.iter().map(steers_git));

        let record_sha256 = running.end(&record).inspect_err(|fault| warnings.push(fault.to_string())).ok();
        if let Some(Err(error)) = copy.map(|mut file| file.write_all(&record.to_line())) {
            warnings.push(format!("cannot write the file of --record: {error}"));
        }
        let outcome = record.outcome.map_or("", Outcome::as_str).into();
        let end = RunEnd { outcome, exit_code: record.exit_code, record_sha256 };
        if let Err(fault) = gateway.end(&changes.events(), end, record.detail.clone()).await {
            warnings.push(fault.to_string());
        }
        (Finished { record, tally, warnings }, running)
    }
}
