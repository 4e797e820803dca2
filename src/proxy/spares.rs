//! Tells a spare connection from a rejected certificate. In both cases the client hangs up without a request. But a
//! client drops a spare connection because another one to the same host has served it.

use std::collections::HashMap;

use parking_lot::Mutex;

/// The inspected connections that are open, in groups. A group lasts for as long as its connections overlap in time.
#[derive(Default)]
pub struct ConnectionGroups(Mutex<HashMap<GroupKey, Group>>);

/// What the connections of one client to one host have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GroupKey {
    pub agent: String,
    pub destination: String,
    /// A hash of what the client's TLS library offers.
    pub tls_library: u64,
}

#[derive(Default)]
struct Group {
    open: usize,
    was_used: bool,
}

/// One connection's place in its group. Dropping it counts the connection as used.
pub struct Member<'a> {
    groups: &'a ConnectionGroups,
    /// None once it has left.
    key: Option<GroupKey>,
}

impl ConnectionGroups {
    pub fn join(&self, key: GroupKey) -> Member<'_> {
        self.0.lock().entry(key.clone()).or_default().open += 1;
        Member { groups: self, key: Some(key) }
    }
}

impl Member<'_> {
    /// Returns true if this was the last connection of a group in which none was used.
    pub fn hang_up_unused(mut self) -> bool {
        self.leave(false)
    }

    fn leave(&mut self, was_used: bool) -> bool {
        let Some(key) = self.key.take() else { return false };
        let mut groups = self.groups.0.lock();
        let Some(group) = groups.get_mut(&key) else { return false };
        group.open -= 1;
        group.was_used |= was_used;
        group.open == 0 && groups.remove(&key).is_some_and(|group| !group.was_used)
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.leave(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(tls_library: u64) -> GroupKey {
        GroupKey { agent: "a".into(), destination: "a.test:443".into(), tls_library }
    }

    #[test]
    fn a_connection_is_spare_whether_the_used_one_ends_before_it_or_after() {
        let groups = ConnectionGroups::default();
        let [early, used, late] = [1, 1, 1].map(|library| groups.join(key(library)));
        assert!(!early.hang_up_unused());
        drop(used);
        assert!(!late.hang_up_unused());
        assert!(groups.0.lock().is_empty());
    }

    #[test]
    fn neither_an_earlier_client_nor_another_library_excuses_a_hang_up() {
        let groups = ConnectionGroups::default();
        drop(groups.join(key(1)));
        let _other_library = groups.join(key(2));
        let unused = [1, 1].map(|library| groups.join(key(library)));
        assert_eq!(unused.map(Member::hang_up_unused), [false, true]);
    }
}
