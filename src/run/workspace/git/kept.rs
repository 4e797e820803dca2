//! Keeps the user's commits reachable, with refs under `refs/egressd/RUN`.

use std::collections::BTreeSet;
use std::io;

use super::state;
use super::update::{Direction, Updater, short_id};
use crate::record::changes::{GitPart, GitUpdate};

/// How a kept ref's name begins if it stands for a remote branch. Only then does another remote branch make it needless,
/// since the agent can write those, and the next `git fetch --prune` would remove them.
const OF_REMOTE: &str = "remote-";

impl Updater<'_> {
    /// Gives a ref to each value of the user's that these updates replace. Call it before they are made.
    pub(super) fn keep_replaced(&self, updates: &[GitUpdate]) -> io::Result<()> {
        let mut commands = BTreeSet::new();
        for GitUpdate { part, name, before, .. } in
            updates.iter().filter(|_| self.direction == Direction::Forward)
        {
            let is_users =
                matches!(part, GitPart::Ref | GitPart::Head) && before.as_ref() != self.own_tips.get(name);
            if let Some(id) = before.as_ref().filter(|id| is_users && state::is_id(id)) {
                let kind = if name.starts_with("refs/remotes/") { OF_REMOTE } else { "" };
                commands.insert(format!("update {}/{kind}{id} {id}\n", self.kept_prefix()));
            }
        }
        self.update_refs(commands.into_iter().collect())
    }

    /// After an undo, keeps each branch of the user's that only the run's commits still led to.
    pub(super) fn keep_merged(&self, undone: &[GitUpdate], users_tips: &[String]) -> io::Result<()> {
        let moved = undone.iter().filter(|update| matches!(update.part, GitPart::Ref | GitPart::Head));
        let orphans = self.unreachable(
            moved.filter_map(|update| update.before.as_deref()).filter(|id| state::is_id(id)),
            true,
        )?;
        let lost: BTreeSet<_> = users_tips.iter().filter(|id| orphans.contains(*id)).collect();
        self.update_refs(lost.iter().map(|id| format!("update {}/{id} {id}\n", self.kept_prefix())).collect())
    }

    /// Removes the run's kept refs whose commit is reachable anyway. Returns a sentence on the rest, if there are any.
    pub fn prune_kept_refs(&self) -> io::Result<Option<String>> {
        let format = "--format=%(refname) %(objectname) %(*objectname)";
        let listed = self.repo.text(&["for-each-ref", format, &self.kept_prefix()])?;
        let kept = listed
            .lines()
            .filter_map(|line| Some((line.split(' ').next()?, line.split_whitespace().last()?)));
        let (of_remotes, of_others): (Vec<_>, Vec<_>) = kept.partition(|(name, _)| name.contains(OF_REMOTE));
        let mut needed = Vec::new();
        for (kept, remotes_count) in [(of_remotes, true), (of_others, false)] {
            let unreachable = self.unreachable(kept.iter().map(|(_, commit)| *commit), remotes_count)?;
            let (lost, spare): (Vec<_>, Vec<_>) =
                kept.into_iter().partition(|(_, commit)| unreachable.contains(*commit));
            self.update_refs(spare.iter().map(|(name, _)| format!("delete {name}\n")).collect())?;
            needed.extend(lost.into_iter().map(|(name, _)| name.to_owned()));
        }
        let place = if needed.len() > 1 { Some(self.kept_prefix()) } else { needed.pop() };
        Ok(place.map(|place| format!("commits of yours are on no branch any more, and are kept at {place}")))
    }

    /// The commits that these lead to, and that no branch, tag or note does.
    fn unreachable<'a>(
        &self,
        tips: impl Iterator<Item = &'a str>,
        remotes_count: bool,
    ) -> io::Result<BTreeSet<String>> {
        let tips: String = tips.map(|id| format!("{id}\n")).collect();
        if tips.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut question = vec!["rev-list", "--stdin", "--not", "--branches", "--tags", "--glob=refs/notes"];
        question.extend(remotes_count.then_some("--remotes"));
        let listed = self.repo.run_with(&question, tips.as_bytes())?;
        Ok(String::from_utf8_lossy(&listed).lines().map(String::from).collect())
    }

    fn kept_prefix(&self) -> String {
        format!("refs/egressd/{}", short_id(self.run))
    }
}
