//! `egressd runs diff`, on real runs. The API's route and the console's page are in `console/changes.rs`.

use std::fs;
use std::io::Write;

use serde_json::Value;

use crate::lab::{BINARY, Lab, Ran, Rig, Runtime, eventually};

const WRITABLE: &str = "--workspace work --writable";

/// A rig whose `work` is a repository, with all that `setup` makes in its one commit.
fn project(setup: &str) -> Rig {
    let rig = Rig::new(Runtime::Bwrap);
    fs::create_dir(rig.path("work")).unwrap();
    shell(&rig, "git init -qb main; git config user.name Kim; git config user.email kim@example.com");
    shell(&rig, &format!("{setup}\ngit add -A; git commit -q --allow-empty -m first"));
    rig
}

/// Runs the script as the user, in `work`.
fn shell(rig: &Rig, script: &str) -> String {
    Ran::of(rig.program("sh").args(["-ec", script]).current_dir(rig.path("work"))).ok().out
}

fn diff(lab: &Lab, words: &str) -> Ran {
    lab.cli(&format!("runs diff last --state-dir state {words}")).ok()
}

fn diff_json(lab: &Lab, words: &str) -> Value {
    diff(lab, &format!("--json {words}")).rows().remove(0)
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn the_patch_is_in_gits_style_and_git_applies_it() {
    let rig = project(
        "seq 40 > long; echo old > gone; echo run > tool; echo text > turns; ln -s long link; : > void
        mkdir folder; echo inner > folder/inner; echo one > 'two words'; cp -a . ../original",
    );
    let script = r#"sed -i '2d; 30s/.*/thirty/' long; rm -r gone void folder; echo now a file > folder; chmod +x tool
        ln -sf tool link; ln -sf long turns; printf two > 'two words'; : > empty; mkdir -p only/folders
        printf '\tsay("é\\n", '\''日本'\'') ⚠️\n' > naïve.py; echo odd > "$(printf 'a"b\\c\nd\377')""#;
    rig.run(WRITABLE, script).ok();
    let patch = diff(&rig, "");
    assert_has(
        &patch.out,
        &[
            "diff --git a/long b/long\n--- a/long\n+++ b/long\n@@ -1,5 +1,4 @@\n 1\n-2\n 3\n",
            "@@ -27,7 +26,7 @@\n",
            "deleted file mode 100644\n--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n",
            "diff --git a/tool b/tool\nold mode 100644\nnew mode 100755\n",
            "diff --git a/turns b/turns\nnew file mode 120000\n",
            "+two\n\\ No newline at end of file\n",
            "+++ b/naïve.py\n@@ -0,0 +1 @@\n+\tsay(\"é\\n\", '日本') ⚠️\n",
            r#"+++ "b/a\"b\\c\nd\377""#,
        ],
    );
    assert!(!patch.out.contains("only") && patch.err.is_empty(), "{patch:#?}");
    rig.write("run.patch", patch.out);
    shell(&rig, "cd ../original; git apply ../run.patch; test -x tool");
    shell(&rig, "diff -r --no-dereference -x .git -x only . ../original");

    let stat = diff(&rig, "--stat long gone tool").out;
    let lines = " gone | deleted  1 -\n long | modified 3 +--\n tool | modified 0 (mode 100644 -> 100755)\n";
    assert_eq!(stat, format!("# Changed\n{lines} 3 files, 1 line added, 3 removed\n"));
}

#[test]
fn git_applies_the_patch_of_many_scattered_edits() {
    let generate = |seed: u32| {
        format!(
            "python3 -c 'import random; random.seed({seed})
for name in range(60): open(str(name), \"w\").write(\"\".join(random.choices(\"a\\n\\n\", k=name * 3)))'"
        )
    };
    let rig = project(&format!("{}; cp -a . ../original", generate(1)));
    rig.run(WRITABLE, &generate(2)).ok();
    rig.write("run.patch", diff(&rig, "").out);
    shell(&rig, "cd ../original; git apply ../run.patch; diff -r -x .git . ../work");
}

#[test]
fn a_binary_or_large_file_is_named_with_the_reason() {
    let rig = project("printf 'a\\0b' > data; cp data program");
    rig.run(WRITABLE, "printf 'c\\0' >> data; chmod +x program; seq 200000 > large").ok();
    let out = diff(&rig, "").out;
    assert_has(
        &out,
        &["Binary files a/data and b/data differ\n", "note on large: Files over 1 MiB are not shown"],
    );
    assert!(out.ends_with("old mode 100644\nnew mode 100755\n") && out.len() < 500, "{out}");
}

#[test]
fn the_agents_own_ignore_rules_hide_nothing() {
    let rig = project("");
    let script = "mkdir -p .git/info one two; echo one >> .git/info/exclude; echo two > .gitignore
        echo first > one/a; echo second > two/b; echo '*' > two/.gitignore";
    rig.run(WRITABLE, script).ok();
    assert_has(
        &diff(&rig, "").out,
        &["b/one/a\n@@ -0,0 +1 @@\n+first\n", "b/two/b\n@@ -0,0 +1 @@\n+second\n"],
    );
}

#[test]
fn an_ignored_folder_is_one_line_until_it_is_named() {
    let rig = project("echo build > .gitignore; mkdir build; echo old | tee build/a > build/b");
    rig.run(WRITABLE, "python3 -m venv .venv; echo new | tee build/a > build/c; rm build/b").ok();
    for words in ["", "."] {
        let out = diff(&rig, words).out;
        assert_has(
            &out,
            &["#   ignored folder build/: 1 created, 1 modified, 1 deleted\n", "#   ignored folder .venv/: "],
        );
        assert_eq!(out.lines().count(), 3, "{out}");
    }
    let created = shell(&rig, "find .venv ! -type d").lines().count();
    assert_eq!(diff_json(&rig, "")["sections"][0]["ignored"][0]["created"], created);
    assert_eq!(diff_json(&rig, ".venv")["sections"][0]["files"].as_array().unwrap().len(), created);
    assert_has(&diff(&rig, ".venv/pyvenv.cfg").out, &["diff --git a/.venv/pyvenv.cfg", "+home = "]);
    for path in ["build/a", "work/build/", "work/../work/build/a"] {
        assert_has(&diff(&rig, path).out, &["+++ b/build/a\n@@ -1 +1 @@\n-old\n+new\n"]);
    }
    assert_has(&diff(&rig, "buil").err, &["nothing at the paths that were named"]);
}

#[test]
fn what_waits_comes_first_with_its_reason_and_in_full() {
    let rig = project("");
    rig.write("work/.env", "KEY=the-users-secret\n");
    let script = r"echo plain > plain; printf '#\0\nrun-me\n' > .envrc; rm -f .env; echo KEY=mine > .env
        mkdir -p node_modules/p/.vscode; echo deep > node_modules/p/.vscode/tasks.json";
    rig.run(WRITABLE, script).ok();
    let Ran { out, err, .. } = diff(&rig, "");
    let (held, landed) = out.split_once("# Changed\n").expect(&out);
    assert_has(held, &["# Held back, since tools run or obey", "+#\\u{0}\n+run-me\n", "+deep\n"]);
    assert_has(held, &["# Held back, since these files are hidden", "+KEY=mine\n"]);
    assert!(landed.contains("+plain\n") && err.contains("runs apply") && !out.contains("the-users-secret"));

    rig.cli("runs apply last .envrc --state-dir state").ok();
    assert!(diff(&rig, ".envrc").out.starts_with("# Changed\n"));
}

#[test]
fn gits_changes_get_a_line_each_whether_they_landed_or_wait() {
    for (flag, state) in [("", "Changed"), ("--review", "Waiting for review")] {
        let rig = project("echo one > file; git commit -q --allow-empty -m zero; git branch old");
        let script = "git checkout -qb topic; git branch -qu main; git branch -qD old; echo two > file
            git commit -qam second; echo three > file; git stash -qm later; git init -q inner
            git rev-parse --short=10 HEAD";
        let commit = rig.run(&format!("{WRITABLE} {flag}"), script).ok().out;
        let out = diff(&rig, "").out;
        assert_has(
            &out,
            &[
                &format!("# {state} in the git repository {}\n", rig.path("work").display()),
                &format!("#   refs/heads/topic: (none) -> {commit}"),
                " -> (none)\n",
                "#   HEAD: refs/heads/main -> refs/heads/topic\n",
                "#   config branch.topic.merge: (none) -> refs/heads/main\n",
                ": added (On topic: later)\n",
                "#   index: 1 entry changed\n",
                "#   repository: created\n",
                "-one\n+two\n",
            ],
        );
        assert!(!diff(&rig, "file").out.contains("HEAD") && !diff(&rig, ".git").out.contains("+two"));
    }
}

#[test]
fn a_live_run_shows_each_change_around_the_users_edit() {
    let rig = project("echo start > file");
    let script = "echo first > file; echo up; until grep -q user file; do sleep .05; done; echo second > file
        read end";
    let mut run = rig.start(WRITABLE, script);
    eventually(|| diff(&rig, "").out.contains("-start\n+first\n") && rig.read("work/file") == "first\n");
    assert_has(&diff(&rig, "").err, &["still going"]);
    rig.write("work/file", "user\n");
    eventually(|| rig.read("work/file") == "second\n");
    run.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(run.wait().unwrap().success());
    assert_has(&diff(&rig, "").out, &["-start\n+first\ndiff --git a/file", "-user\n+second\n"]);
}

#[test]
fn a_file_that_keeps_changing_and_a_killed_launcher_do_not_break_it() {
    let rig = project("echo start > file");
    let script = "echo up; while :; do date +%N > new; mv new file; sleep .01; done";
    let mut run = rig.start(WRITABLE, script);
    eventually(|| diff(&rig, "file").out.contains("-start\n"));
    for _ in 0..20 {
        assert_has(&diff(&rig, "file").out, &["diff --git a/file b/file\n"]);
    }
    run.kill().unwrap();
    run.wait().unwrap();
    let after = diff(&rig, "file");
    assert!(after.out.ends_with(&format!("-start\n+{}", rig.read("work/file"))), "{after:#?}");
    assert_eq!(after.err, "");
}

#[test]
fn no_name_or_content_steers_a_terminal_or_forges_a_line() {
    let rig = project("echo one > file");
    let script = r#"text='\033[2J\r\302\233\342\200\256\342\200\213\342\200\250\363\240\201\201\377'
        echo two > file; git stash -qm "$(printf "$text")"; git branch "$(printf 'b\342\200\256')"
        name=$(printf "x$text\n# Forged"); printf "a$text\n" > "$name"; ln -s "$name" link
        mkdir -p "d$name/node_modules"; echo > "d$name/node_modules/a"; git init -q "r$name""#;
    rig.run(WRITABLE, script).ok();
    for words in ["", "--stat", "--json"] {
        let Ran { out, err, .. } = diff(&rig, words);
        let is_plain = |c: char| c.is_ascii_graphic() || " \t\n\u{fffd}".contains(c);
        assert!(out.chars().chain(err.chars()).all(is_plain) && !out.contains("\n# Forged"), "{out:?}");
    }
    assert_has(
        &diff(&rig, "").out,
        &[
            r"+a\u{1b}[2J\r\u{9b}\u{202e}\u{200b}\u{2028}\u{e0041}\xff",
            "shown as escapes",
            r"heads/b\u{202e}",
        ],
    );
}

#[test]
fn colour_is_for_a_terminal_unless_it_is_asked_for_or_declined() {
    let rig = project("");
    rig.run(WRITABLE, "echo new > file").ok();
    assert!(!diff(&rig, "").out.contains('\x1b'));
    assert_has(&diff(&rig, "--color always").out, &["\x1b[32m+new\x1b[m\n"]);
    for (variables, flag, has_colour) in
        [("", "", true), ("NO_COLOR=1", "", false), ("", "--color never", false)]
    {
        let command = format!("{variables} {BINARY} runs diff last --state-dir state {flag}");
        let shown = Ran::of(rig.program("script").args(["-qec", &command, "/dev/null"])).ok().out;
        assert_eq!(shown.contains('\x1b'), has_colour, "{shown:?}");
    }
}

#[test]
fn several_folders_are_each_named() {
    let rig = project("");
    rig.write("data/file", "old\n");
    let data = rig.path("data").display().to_string();
    rig.run(&format!("{WRITABLE} --mount {data}:rw"), &format!("echo new | tee file > {data}/file")).ok();
    let headings = [data, rig.path("work").display().to_string()]
        .map(|folder| format!("# Changed in {folder}\ndiff --git a/file b/file\n"));
    assert_has(&diff(&rig, "").out, &[&headings[0], &headings[1]]);
    assert!(!diff(&rig, "data").out.contains("new file"));
}

#[test]
fn it_says_when_a_run_changed_nothing_is_undone_or_is_no_longer_kept() {
    let rig = project("");
    rig.run(WRITABLE, "mkdir folder").ok();
    let nothing = diff(&rig, "");
    assert!(nothing.out.is_empty() && nothing.err.contains("changed nothing"), "{nothing:#?}");

    rig.run(WRITABLE, "echo new > file").ok();
    rig.cli("runs undo last --state-dir state").ok();
    let undone = diff(&rig, "");
    assert!(undone.out.contains("+new\n") && undone.err.contains("is undone"), "{undone:#?}");

    shell(&rig, "rm ../state/changes/*/blobs/*");
    assert_has(&diff(&rig, "").out, &["note on file: This version has been replaced or removed"]);
    fs::remove_dir_all(rig.path("state/changes")).unwrap();
    assert_has(&diff(&rig, "").err, &["no longer kept"]);
    rig.cli("runs diff nonsense --state-dir state").fails(1, "there is no run");
}

#[test]
fn a_journal_of_version_1_still_opens_whole() {
    let lab = Lab::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/changes-state");
    Ran::of(lab.program("cp").args(["-r", fixture, "state"])).ok();
    let runs = lab.cli("runs list --json --state-dir state").ok().rows();
    assert_eq!(runs.len(), 2);
    for run in runs {
        let id = run["id"].as_str().unwrap();
        let shown = lab.cli(&format!("runs diff {id} --state-dir state")).ok();
        assert_eq!(shown.out, lab.read(&format!("state/{id}.patch")));
    }
    assert_eq!(diff_json(&lab, "")["sections"][0]["reason"], "review");
}
