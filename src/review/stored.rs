//! Cases in the store, where every replica finds them.

use std::sync::Arc;

use redis::Commands;
use serde::{Deserialize, Serialize};

use super::desk::{Change, Decision};
use super::{Answer, Case};
use crate::store::{self, Lost, Store, Unkept, key};

/// Longer than a case waits.
const PREVIEW_SECONDS: u64 = 25 * 3600;

pub struct Stored(pub Arc<Store>);

#[derive(Serialize, Deserialize)]
struct Entry {
    case: Case,
    /// That of the store, when this was written.
    life: String,
}

impl Stored {
    pub fn folders(&self) -> Result<Vec<String>, Lost> {
        self.0.with(|link| link.smembers(key("reviews")))
    }

    /// A case that cannot be read approves nothing.
    pub fn edit<T>(
        &self,
        folder: &str,
        mut decide: impl FnMut(Vec<Case>) -> Decision<T>,
    ) -> Result<T, Unkept> {
        let cases_key = key(format_args!("reviews:{folder}"));
        self.0.with(|link| {
            let life = &store::life(link)?;
            redis::transaction(link, &[&cases_key], |connection, writes| {
                let stored: Vec<String> = connection.hvals(&cases_key)?;
                let entries = stored.iter().flat_map(|json| serde_json::from_str::<Entry>(json));
                let (result, changes) = match decide(entries.map(|entry| entry.case_in(life)).collect()) {
                    Ok((result, changes)) if !changes.is_empty() => (result, changes),
                    unchanged => return Ok(Some(unchanged.map(|(result, _)| result))),
                };
                let mut count = stored.len();
                for change in changes {
                    let case = match change {
                        Change::Add(case, preview) => {
                            count += 1;
                            writes.set_ex(preview_key(&case.id), preview, PREVIEW_SECONDS);
                            case
                        }
                        Change::Replace(case) => case,
                        Change::Remove(id) => {
                            count -= 1;
                            writes.hdel(&cases_key, &id).del(preview_key(&id));
                            continue;
                        }
                    };
                    let id = case.id.clone();
                    writes.hset(
                        &cases_key,
                        id,
                        serde_json::json!(Entry { case, life: life.clone() }).to_string(),
                    );
                }
                writes.cmd(if count == 0 { "SREM" } else { "SADD" }).arg((key("reviews"), folder));
                Ok(writes.query::<Option<()>>(connection)?.map(|()| Ok(result)))
            })
        })?
    }

    pub fn preview(&self, id: &str) -> Result<String, Lost> {
        self.0.with(|link| link.get(preview_key(id))).map(Option::unwrap_or_default)
    }
}

impl Entry {
    /// A store that has restarted may have forgotten that an approval was used, so the case waits again.
    fn case_in(self, life: &str) -> Case {
        let is_void = self.life != life && matches!(self.case.answer, Some(Answer { approved: true, .. }));
        if is_void { Case { answer: None, ..self.case } } else { self.case }
    }
}

fn preview_key(id: &str) -> String {
    key(format_args!("previews:{id}"))
}
