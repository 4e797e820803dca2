//! Finds the files whose denials a reload has dropped as a whole, as a failed export or a wrong name does.

use std::collections::{BTreeSet, HashSet};

use super::{Deny, Policy};

impl Policy {
    /// The files that denied something in `older`, deny nothing now, and whose denials no other file has taken over.
    pub fn files_of_lifted_denials<'a>(&self, older: &'a Policy) -> BTreeSet<&'a str> {
        let mut files = BTreeSet::new();
        for before in older.profiles() {
            let Some(after) = self.profile(before.name()) else { continue };
            let remaining: HashSet<_> = after.denies().iter().map(|deny| file_of(deny)).collect();
            // A quiet deny only silences noise, and presets bring and take theirs.
            let loud = before.denies().iter().filter(|deny| !deny.is_quiet);
            for deny in loud.filter(|deny| !remaining.contains(file_of(deny))) {
                if deny.hosts.iter().any(|host| after.check_not_denied(&host.example()).is_ok()) {
                    files.insert(file_of(deny));
                }
            }
        }
        files
    }
}

fn file_of(deny: &Deny) -> &str {
    let source = &deny.citation.source;
    source.rsplit_once(':').map_or(source, |(file, _line)| file)
}
