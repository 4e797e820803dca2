//! For the commands that hold the log against a policy.

use std::error::Error;
use std::path::PathBuf;

use super::SharedFlags;
use super::filter::Filter;
use super::output::{counted, say};
use crate::audit::{self, Reader, Record};
use crate::config::{Config, Flags, Problems};
use crate::report::{Coverage, Exchange, Traffic, written_profiles};

#[derive(clap::Args)]
pub struct History {
    /// Read this file of `log show --json`, or this folder of them, and not the state folder's log
    #[arg(long, value_name = "PATH")]
    log: Option<PathBuf>,
    #[command(flatten)]
    shared: SharedFlags,
}

/// A policy, and the traffic to hold against it.
pub struct Case {
    pub config: Config,
    /// With `--profile`, only its traffic counts.
    pub profile: Option<String>,
    log: Option<PathBuf>,
}

impl History {
    pub fn open(self) -> Result<Case, Problems> {
        let mut flags = Flags { offline: true, ..self.shared.into() };
        let loaded = Config::load(&flags).0;
        // Where no config names profiles, `--profile` only picks the traffic.
        let profile = flags.policy.profile.take();
        let config = loaded.or_else(|problems| {
            let is_nameless =
                |config: &Config| written_profiles(&config.policy).all(|only| **only.name() == *"default");
            Config::load(&flags).0.ok().filter(is_nameless).ok_or(problems)
        })?;
        Ok(Case { config, profile, log: self.log })
    }
}

impl Case {
    pub fn has_log(&self) -> bool {
        self.log.is_some()
            || !Reader::new(&self.config.settings.state_dir, None).refresh().is_err_and(|e| e.is_not_found())
    }

    pub fn read(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(&Exchange),
    ) -> Result<Coverage, Box<dyn Error>> {
        let mut traffic = Traffic::new(|exchange| visit(&exchange));
        let (query, mut has_other_profiles) = (filter.query(), false);
        let mut add = |record: Record| {
            let is_elsewhere =
                self.profile.is_some() && record.profile.is_some() && self.profile != record.profile;
            has_other_profiles |= is_elsewhere;
            if query.selects(&record) && !is_elsewhere {
                traffic.add(record);
            }
        };
        if let Some(path) = &self.log {
            let mut is_empty = true;
            audit::read_copy(path, &mut |record| {
                is_empty = false;
                add(record);
            })?;
            // As a failed export leaves it, which must not pass for traffic with nothing wrong.
            if is_empty {
                return Err(format!("{} has no events", path.display()).into());
            }
        } else {
            let state = &self.config.settings.state_dir;
            let mut reader = Reader::new(state, filter.since);
            match reader.refresh() {
                Err(error) if error.is_not_found() => {
                    return Err(format!(
                        "there is no log in {}; name one with --state-dir or --log",
                        state.display()
                    )
                    .into());
                }
                other => other?,
            }
            reader.for_each(|record| {
                record.map_or_else(|error| say(format_args!("egressd: skipped: {error}")), &mut add)
            });
        }

        let coverage = traffic.finish();
        let is_known = |name: &&String| self.config.policy.profile(name).is_some();
        if let Some(name) = self
            .profile
            .as_ref()
            .filter(|name| !is_known(name) && has_other_profiles && coverage.exchanges == 0)
        {
            return Err(format!("neither the policy nor the traffic has a profile {name:?}").into());
        } else if coverage.nameless > 0 {
            let attempts = counted(coverage.nameless, "attempt", "attempts");
            say(format_args!("egressd: the log has only a count, and no host, for {attempts} in a flood"));
        } else if coverage.exchanges == 0 {
            say("egressd: the log has no such traffic");
        }
        Ok(coverage)
    }
}
