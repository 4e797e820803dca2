//! Gives the host a repository for each that the agent has made, with its history and nothing else of it.

use std::io;
use std::path::{Path, PathBuf};

use super::command::{Git, Repo};
use super::config::{self, Config};
use super::hazards::Hazards;
use super::reader::{Reader, copy_lfs_objects};
use super::state::{self, State};
use super::update::Direction;
use super::{Context, MAX_REPOSITORIES, Repositories, describe_unkept, hold, open_private, report, restore};
use crate::record::changes::{Entry, GitPart};
use crate::run::workspace::slot;
use crate::run::workspace::tree::Tree;

const MAX_READ: u64 = 1 << 20;

impl Repositories {
    /// `dot_gits` are the copy's `.git` paths. Those that the host has too are passed over.
    pub(super) fn adopt_all(&self, dot_gits: &[&PathBuf], warnings: &mut Vec<String>) {
        let new = dot_gits.iter().filter(|dot_git| self.spec.root.join(dot_git).symlink_metadata().is_err());
        let new = new.filter_map(|dot_git| {
            Some((dot_git, open_private(&self.slot, &Path::new(slot::TREE).join(dot_git))?))
        });
        for (number, (dot_git, private)) in new.enumerate() {
            let git_dir = self.spec.root.join(dot_git);
            let work_tree = git_dir.parent().unwrap_or(&git_dir);
            let Some(git) = &self.git else {
                return warnings
                    .push(format!("{} was not kept, since git is not installed", git_dir.display()));
            };
            if number == MAX_REPOSITORIES {
                return warnings
                    .push(format!("only {MAX_REPOSITORIES} of the run's new repositories were kept"));
            }
            let folder = self.slot.root().join(slot::GIT).join(format!("new-{number}"));
            let alternates = self.shown.iter().map(|shown| shown.start.layout.common_dir.join("objects"));
            let reader = Reader::new(git, &folder, false, object_format(&private), alternates.collect());
            let adopted = self.adopt(git, &git.at(&git_dir, work_tree), &private, &reader);
            report(adopted, work_tree, &reader, &self.context.journal, warnings);
        }
    }

    fn adopt(&self, git: &Git, repo: &Repo, private: &Tree, reader: &Reader) -> io::Result<Vec<String>> {
        reader.load(private, &state::files(private)?)?;
        let mut state = reader.state()?;
        state.append(&mut state::read_index(&reader.repo)?.entries);
        let shallow = read_text(private, "shallow");
        let shallow: String =
            shallow.lines().filter(|id| state::is_id(id)).map(|id| format!("{id}\n")).collect();
        state.insert((GitPart::Repository, ".git".into()), format!("{}\n{shallow}", object_format(private)));
        let updates = reader.without_intents_to_add(state::updates(&State::new(), &state))?;
        let change = hold(&self.context, repo, reader, updates, &State::new())?;

        let mut settings = reader.settings()?;
        settings.retain(|setting| !setting.key.starts_with("core.") || setting.key == "core.hookspath");
        settings.retain(|setting| !config::is_private_setting(&setting.key));
        let mut notes: Vec<_> = describe_unkept(&settings, &State::new()).into_iter().collect();
        if Hazards::find(&Config::of_user(git)?, &repo.work_tree, &repo.git_dir)
            .are_present_in(&repo.work_tree)
        {
            notes.push("the new repository waits for `runs apply`, since your git config would have git run its files".into());
        } else if let Some(change) = change.filter(|_| !self.context.is_review) {
            let Context { journal, run, .. } = &self.context;
            restore::make_change(git, journal, run, &change, Direction::Forward)?;
            copy_lfs_objects(private, &repo.git_dir)?;
            journal.append(&Entry::ReleasedGit { git_dir: repo.git_dir.clone() })?;
            if let Some(pack) = &change.pack {
                std::fs::remove_file(journal.blob_path(pack))?;
            }
        }
        Ok(notes)
    }
}

fn object_format(private: &Tree) -> &'static str {
    if read_text(private, "config").to_lowercase().contains("objectformat = sha256") {
        "sha256"
    } else {
        "sha1"
    }
}

fn read_text(private: &Tree, name: &str) -> String {
    String::from_utf8_lossy(&private.read(name, MAX_READ).unwrap_or_default()).into()
}
