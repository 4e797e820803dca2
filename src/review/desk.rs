//! The open cases, in a folder for each agent. A folder changes in one step, so an approval is used once however many
//! ask.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::files::Files;
use super::stored::Stored;
use super::{Answer, Case};
use crate::audit::Id;
use crate::os::{self, FileError};
use crate::store::{Store, Unkept};

/// For an agent and its children together.
pub const MAX_WAITING: usize = 16;

pub struct Desk(Shelf);

enum Shelf {
    Files(Files),
    Store(Stored),
}

pub enum Standing {
    Filed,
    /// Under this id, as the same request was sent before.
    Waiting(String),
    /// With the case that was answered.
    Answered(Box<Case>, Answer),
    Full,
}

pub(super) enum Change {
    /// With its preview.
    Add(Case, String),
    Replace(Case),
    Remove(String),
}

/// What came of a look at a folder, and what is to change in it.
pub(super) type Decision<T> = Result<(T, Vec<Change>), Unkept>;

impl Desk {
    pub fn new(state: &Path, store: Option<Arc<Store>>) -> Self {
        Self(store.map_or_else(|| Shelf::Files(Files::new(state)), |store| Shelf::Store(Stored(store))))
    }

    /// Files the request, unless it is there already or has an answer, which is then used up.
    pub fn submit(&self, payer: &str, case: &Case, preview: &str) -> Result<Standing, Unkept> {
        self.edit(&folder_of(payer), |open| {
            let (standing, change) = settle(&open, case, preview);
            Ok((standing, change.into_iter().collect()))
        })
    }

    /// It changes when the case does, where that is cheap to tell.
    pub fn stamp(&self, payer: &str, id: &str) -> Option<u64> {
        if let Shelf::Files(files) = &self.0 { files.stamp(&folder_of(payer), id) } else { None }
    }

    /// Each with its preview, the oldest first. Those that are answered are here until the answer is used up.
    pub fn open(&self) -> Result<Vec<(Case, String)>, Unkept> {
        let mut all = Vec::new();
        for folder in self.folders()? {
            let with_preview = |case: Case| {
                let preview = match &self.0 {
                    Shelf::Files(files) => files.preview(&folder, &case.id)?,
                    Shelf::Store(stored) => stored.preview(&case.id)?,
                };
                Ok::<_, Unkept>((case, preview))
            };
            all.extend(self.edit(&folder, |open| {
                Ok((open.into_iter().map(with_preview).collect::<Result<Vec<_>, _>>()?, Vec::new()))
            })?);
        }
        all.sort_by_key(|(case, _)| case.time);
        Ok(all)
    }

    /// It takes the place of an answer that still holds. `record` is called first, and must succeed. False if there is no
    /// such case.
    pub fn answer(
        &self,
        id: &str,
        answer: &Answer,
        record: impl Fn(&Case) -> Result<(), FileError>,
    ) -> Result<bool, Unkept> {
        let mut is_recorded = false;
        let changes = self.each(|case| {
            if case.id != id {
                return Ok(None);
            } else if !std::mem::replace(&mut is_recorded, true) {
                record(&case)?;
            }
            Ok(Some(Change::Replace(Case { answer: Some(answer.clone()), ..case })))
        });
        Ok(changes? > 0)
    }

    /// No approval outlives a restart of whatever keeps it, which a store sees to itself. A run's cannot be used after one
    /// anyway, and its gateway may be another process.
    pub fn void_approvals(&self, mut note: impl FnMut(&Case)) -> Result<(), Unkept> {
        let Shelf::Files(_) = self.0 else { return Ok(()) };
        let void = |case: Case| match case.answer {
            Some(Answer { approved: true, used, .. }) if case.actor.run.is_none() => {
                note(&case);
                Ok(Some(if used {
                    Change::Remove(case.id)
                } else {
                    Change::Replace(Case { answer: None, ..case })
                }))
            }
            _ => Ok(None),
        };
        self.each(void).map(drop)
    }

    /// Nobody is left to send them again.
    pub fn close_run(&self, run: Id) -> Result<(), Unkept> {
        self.each(|case| Ok((case.actor.run == Some(run)).then_some(Change::Remove(case.id)))).map(drop)
    }

    /// Returns how many it changed.
    fn each(
        &self,
        mut visit: impl FnMut(Case) -> Result<Option<Change>, FileError>,
    ) -> Result<usize, Unkept> {
        let mut decide = |open: Vec<Case>| {
            let changes = open.into_iter().filter_map(|case| visit(case).transpose());
            let changes: Vec<_> = changes.collect::<Result<_, _>>()?;
            Ok((changes.len(), changes))
        };
        self.folders()?.iter().map(|folder| self.edit(folder, &mut decide)).sum()
    }

    /// Removes the cases that are over. `decide` is called again if another replica got there first.
    fn edit<T>(&self, folder: &str, mut decide: impl FnMut(Vec<Case>) -> Decision<T>) -> Result<T, Unkept> {
        let decide = |cases: Vec<Case>| {
            let cases = cases.into_iter().filter(|case| case.v == Case::VERSION);
            let (over, open): (Vec<_>, _) = cases.partition(|case| case.is_over(Timestamp::now()));
            let (result, mut changes) = decide(open)?;
            changes.extend(over.into_iter().map(|case| Change::Remove(case.id)));
            Ok((result, changes))
        };
        match &self.0 {
            Shelf::Files(files) => files.edit(folder, decide),
            Shelf::Store(stored) => stored.edit(folder, decide),
        }
    }

    fn folders(&self) -> Result<Vec<String>, Unkept> {
        match &self.0 {
            Shelf::Files(files) => Ok(files.folders()?),
            Shelf::Store(stored) => Ok(stored.folders()?),
        }
    }
}

fn folder_of(payer: &str) -> String {
    os::sha256(payer.as_bytes())[..16].into()
}

fn settle(open: &[Case], case: &Case, preview: &str) -> (Standing, Option<Change>) {
    let same = open.iter().find(|other| other.request_hash == case.request_hash);
    let stands = |other: &&Case| {
        other.kind_hash == case.kind_hash
            && other.answer.as_ref().is_some_and(|answer| answer.until.is_some())
    };
    let answers =
        open.iter().filter(stands).chain(same).filter_map(|other| Some((other, other.answer.clone()?)));
    // A no outranks a yes.
    if let Some((answered, answer)) = answers.min_by_key(|(_, answer)| answer.approved) {
        let change = match same {
            Some(same) if !stands(&same) => Some(Change::Remove(same.id.clone())),
            Some(same) if same.id == answered.id && !answer.used => {
                let answer = Some(Answer { used: true, ..answer.clone() });
                Some(Change::Replace(Case { answer, ..answered.clone() }))
            }
            _ => None,
        };
        (Standing::Answered(answered.clone().into(), answer), change)
    } else if let Some(same) = same {
        (Standing::Waiting(same.id.clone()), None)
    } else if open.iter().filter(|other| other.answer.is_none()).count() >= MAX_WAITING {
        (Standing::Full, None)
    } else {
        (Standing::Filed, Some(Change::Add(case.clone(), preview.into())))
    }
}
