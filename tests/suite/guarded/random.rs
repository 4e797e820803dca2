//! Random edits on both sides at once, with kills, `runs apply` and `runs undo`. No byte of the user's may be lost.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{LIST_FILES, Project, user};

const PATHS: [&str; 8] = ["a", "b", "d", "d/f", "d/g", "d/e/h", ".envrc", "d/.vscode/tasks.json"];

#[derive(Clone, Debug)]
enum Edit {
    /// The user adds a line, in place or by a rename as an editor does.
    UserAppends {
        path: &'static str,
        is_by_rename: bool,
    },
    /// A script, in which `$1` and `$2` are the paths.
    Agent(&'static str, &'static str, &'static str),
    Pause,
}

fn edit() -> impl Strategy<Value = Edit> {
    let path = || prop::sample::select(&PATHS[..]);
    let scripts = [
        "mkdir -p $(dirname $1); echo agent >$1",
        "mkdir -p $(dirname $1); echo agent >>$1",
        "rm -rf $1",
        "mv -T $1 $2",
        "rm -rf $1; mkdir -p $1",
        "rm -rf $1; ln -s nowhere $1",
        "chmod u+x $1",
        "git add -A; git commit -qm agent",
        "git reset -q --hard; git clean -qfd",
    ];
    prop_oneof![
        3 => (path(), any::<bool>()).prop_map(|(path, is_by_rename)| Edit::UserAppends { path, is_by_rename }),
        5 => (prop::sample::select(scripts.to_vec()), path(), path()).prop_map(|(script, one, other)| Edit::Agent(script, one, other)),
        2 => Just(Edit::Pause),
    ]
}

/// The lines that the user has written, each of which is unique.
#[derive(Default)]
struct UsersLines(Vec<String>);

impl UsersLines {
    /// A write that fails, as when the agent has made the path a folder, does not count.
    fn append(&mut self, project: &Project, path: &str, is_by_rename: bool) {
        let line = format!("user-{}-wrote", self.0.len());
        let write = match is_by_rename {
            true => format!("(cat {path}; echo {line}) >../draft; mv -T ../draft {path}"),
            false => format!("test ! -L {path} && echo {line} >>{path}"),
        };
        if project.host(&format!("set +e; mkdir -p $(dirname {path}); {write} && echo written; true"))
            == "written\n"
        {
            self.0.push(line);
        }
    }

    fn missing_from(&self, text: &str) -> Vec<&String> {
        self.0.iter().filter(|line| !text.contains(*line)).collect()
    }
}

proptest! {
    #![proptest_config(Config { cases: 16, rng_seed: RngSeed::Fixed(17), failure_persistence: None, max_shrink_iters: 0, ..Config::default() })]

    #[test]
    fn no_byte_of_the_users_is_lost(
        edits in prop::collection::vec(edit(), 5..30),
        later_edits in prop::collection::vec(prop::sample::select(&PATHS[..]), 0..3),
        is_review: bool,
        is_killed: bool,
    ) {
        let rig = user();
        let project = Project::new(&rig, "");
        let mut lines = UsersLines::default();
        for path in ["a", "d/f", "d/e/h", ".envrc"] {
            lines.append(&project, path, false);
        }
        let mut session = project.session(if is_review { "--review" } else { "" });
        for edit in &edits {
            match edit {
                Edit::UserAppends { path, is_by_rename } => lines.append(&project, path, *is_by_rename),
                Edit::Agent(script, one, other) => _ = session.run(&format!("set -- {one} {other}; {script}")),
                Edit::Pause => _ = session.run("sleep 0.12"),
            }
        }
        if is_killed {
            session.kill();
            rig.await_no_leftovers();
        } else {
            session.end().ok();
        }
        let all_in_view = || project.files() + &project.runs("diff last").ok().out;
        let seen = if is_review { project.files() } else { all_in_view() };
        prop_assert!(lines.missing_from(&seen).is_empty(), "after the run: {:?} in\n{seen}", lines.missing_from(&seen));

        let mut later = UsersLines(lines.0.clone());
        for path in &later_edits {
            later.append(&project, path, false);
        }
        let later = UsersLines(later.0.split_off(lines.0.len()));
        project.runs("apply last");
        let applied = project.files();
        prop_assert!(later.missing_from(&applied).is_empty(), "after apply:\n{applied}");
        prop_assert!(lines.missing_from(&all_in_view()).is_empty(), "after apply:\n{applied}");

        project.runs("undo last");
        let undone = project.files();
        prop_assert!(later.missing_from(&undone).is_empty(), "after undo:\n{undone}");
        project.runs("undo last");
        prop_assert_eq!(project.files(), applied);
        project.host("git fsck --no-dangling");
    }

    #[test]
    fn the_host_ends_as_the_sandbox_did_and_an_undo_restores_it_exactly(
        edits in prop::collection::vec(edit(), 5..30),
        is_review: bool,
        is_killed: bool,
    ) {
        let rig = user();
        let project = Project::new(&rig, "mkdir -p d/e; echo mine | tee -a a d/f d/e/h >.envrc");
        let git_state = "git for-each-ref; git ls-files -s";
        let before = project.files() + &project.host(git_state);
        let mut session = project.session(if is_review { "--review" } else { "" });
        for edit in &edits {
            match edit {
                Edit::Agent(script, one, other) => session.run(&format!("set -- {one} {other}; {script}")),
                _ => session.run("sleep 0.03"),
            };
        }
        let inside = session.run(&format!("{LIST_FILES}; {git_state}"));
        if is_killed {
            session.kill();
        } else {
            session.end().ok();
        }
        project.runs("apply last");
        prop_assert_eq!(project.files() + &project.host(git_state), inside);
        project.runs("undo last");
        prop_assert_eq!(project.files() + &project.host(git_state), before);
    }
}
