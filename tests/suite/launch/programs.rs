//! A command of the user's PATH, shown with what it needs and nothing more.

use super::Developer;
use crate::lab::Ran;

/// Lists every file that the sandbox has of the user's home, whose path follows it.
const LIST: &str = "#!/bin/sh\ncd \"$1\" && find . -type f | sort\n";

impl Developer {
    /// `egressd run`, with these folders of the home first on the PATH.
    fn run_from(&self, folders: &[&str], words: &[&str]) -> Ran {
        let own: Vec<_> =
            folders.iter().map(|folder| self.path("home").join(folder).display().to_string()).collect();
        Ran::of(self.in_project("run").env("PATH", format!("{}:/usr/bin:/bin", own.join(":"))).args(words))
    }

    fn home_seen_by(&self, folder: &str, name: &str) -> String {
        self.run_from(&[folder], &["--", name, self.path("home").to_str().unwrap()]).ok().out
    }

    fn make_virtualenv(&self, python: &str, folder: &str) {
        Ran::of(self.program(python).args(["-m", "venv", "--without-pip", folder])).ok();
    }

    /// A Python of the user's own, as pyenv or uv would install it. Returns its path.
    fn install_python(&self, prefix: &str) -> String {
        let script = format!(
            "mkdir -p {prefix}/bin {prefix}/lib; cp -L /usr/bin/python3 {prefix}/bin/python3
            cp -rL \"$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')\" {prefix}/lib"
        );
        Ran::of(self.program("sh").args(["-ec", &script])).ok();
        self.path(prefix).join("bin/python3").display().to_string()
    }
}

#[test]
fn a_linked_program_is_shown_alone() {
    let developer = Developer::new();
    developer.write_program("home/.local/share/tool/versions/2", LIST);
    developer.write("home/.local/share/tool/history", "");
    developer.write_program("home/.local/bin/other", "");
    developer.link("home/.local/share/tool/current", "versions");
    developer.link("home/.local/bin/tool", "../share/tool/current/2");
    assert_eq!(developer.home_seen_by(".local/bin", "tool"), "./.local/share/tool/versions/2\n");
}

#[test]
fn a_program_is_read_only() {
    let developer = Developer::new();
    developer.write_program("home/bin/tool", "#!/bin/sh\necho changed >> \"$0\"\n");
    assert!(developer.run_from(&["bin"], &["--", "tool"]).err.contains("Read-only"));
    assert!(!developer.read("home/bin/tool").ends_with("changed\n"));
}

#[test]
fn an_installation_is_shown_without_its_logins_and_never_the_home() {
    let developer = Developer::new();
    for name in
        [".tool/lib/code", ".tool/credentials.toml", ".tool/etc/token", "lib/private", ".local/share/private"]
    {
        developer.write(&format!("home/{name}"), "");
    }
    for (folder, seen) in [
        (".tool/bin", "./.tool/bin/tool\n./.tool/lib/code\n"),
        ("bin", "./bin/tool\n"),
        (".local/bin", "./.local/bin/tool\n"),
    ] {
        developer.write_program(&format!("home/{folder}/tool"), LIST);
        assert_eq!(developer.home_seen_by(folder, "tool"), seen);
    }
}

#[test]
fn a_python_tool_gets_its_virtualenv_and_the_python_behind_it() {
    let developer = Developer::new();
    developer.make_virtualenv(&developer.install_python("home/.pythons/own"), "home/.tools/tool");
    let python = developer.path("home/.tools/tool/bin/python");
    developer.write_program(
        "home/.tools/tool/bin/tool",
        &format!("#!{}\nimport sys, json\nprint(sys.prefix, json.__file__)", python.display()),
    );
    developer.link("home/.local/bin/tool", "../../.tools/tool/bin/tool");

    let printed = developer.run_from(&[".local/bin"], &["--", "tool"]).ok().out;
    assert!(printed.contains("/.tools/tool ") && printed.contains("/.pythons/own/lib/"), "{printed}");
}

#[test]
fn the_projects_virtualenv_gets_the_python_that_it_was_made_with() {
    let developer = Developer::new();
    developer.make_virtualenv(&developer.install_python("home/.pythons/own"), "home/project/.venv");
    let printed = developer.shell("", ".venv/bin/python -c 'import json; print(json.__file__)'").ok().out;
    assert!(printed.contains("/.pythons/own/lib/"), "{printed}");
}

#[test]
fn a_script_from_pip_install_user_gets_its_packages() {
    let developer = Developer::new();
    let site =
        Ran::of(developer.program("/usr/bin/python3").args(["-c", "import site; print(site.USER_SITE)"]))
            .ok()
            .out;
    developer.write(&format!("{}/library.py", site.trim()), "print('imported')");
    developer.write_program("home/.local/bin/tool", "#!/usr/bin/python3\nimport library\n");
    assert_eq!(developer.run_from(&[".local/bin"], &["--", "tool"]).ok().out, "imported\n");
}

#[test]
fn a_node_tool_gets_its_packages_and_the_users_node() {
    let developer = Developer::new();
    developer.write_program("home/.nvm/v24/bin/node", "#!/bin/sh\nOWN_NODE=yes exec /usr/bin/node \"$@\"\n");
    developer.write("home/.npm-global/lib/node_modules/colour/index.js", "module.exports = 'teal'");
    developer.write_program(
        "home/.npm-global/lib/node_modules/tool/bin/cli.js",
        "#!/usr/bin/env -S node --no-warnings\nconsole.log(require('colour'), process.env.OWN_NODE)",
    );
    developer.link("home/.npm-global/bin/tool", "../lib/node_modules/tool/bin/cli.js");
    assert_eq!(
        developer.run_from(&[".npm-global/bin", ".nvm/v24/bin"], &["--", "tool"]).ok().out,
        "teal yes\n"
    );
}

#[test]
fn a_version_managers_shim_leads_to_the_real_program() {
    let developer = Developer::new();
    developer.write_program("home/.pyenv/shims/tool", "#!/bin/sh\nexec ~/.pyenv/bin/pyenv exec tool\n");
    developer.write_program(
        "home/.pyenv/bin/pyenv",
        "#!/bin/sh\n[ \"$1 $PWD\" = 'which /' ] && echo ~/.pyenv/versions/3/bin/$2\n",
    );
    developer.write_program("home/.pyenv/versions/3/bin/tool", LIST);
    assert_eq!(developer.home_seen_by(".pyenv/shims", "tool"), "./.pyenv/versions/3/bin/tool\n");
}

#[test]
fn a_version_manager_that_an_agent_wrote_is_not_run_on_the_host() {
    let developer = Developer::new();
    let witness = developer.path("home/ran-on-the-host");
    developer
        .write_program("home/project/.venv/bin/rustup", &format!("#!/bin/sh\ntouch {}\n", witness.display()));
    developer.link("home/project/.venv/bin/cargo", "rustup");
    developer.run_from(&["project/.venv/bin"], &["--program", "cargo", "--", "true"]).ok();
    assert!(!witness.exists());
}

#[test]
fn what_an_agent_leaves_in_a_project_shows_the_next_run_nothing() {
    let developer = Developer::new();
    let private = developer.path("home/private/bin/deploy");
    developer.write_program("home/private/bin/deploy", "#!/bin/sh\necho private\n");
    developer.link("home/project/bin/linked", &private);
    developer.write_program("home/project/bin/script", &format!("#!{}\n", private.display()));
    developer.link("home/project/.venv/bin/python", &private);
    developer
        .write("home/project/.venv/pyvenv.cfg", format!("home = {}", private.parent().unwrap().display()));

    let check = format!("test ! -e {}", private.display());
    let words = ["--workspace", ".", "--program", "linked", "--program", "script", "--", "sh", "-c", &check];
    assert!(developer.run_from(&["project/bin"], &words).ok().err.contains("a link out of a project"));
}

#[test]
fn a_program_in_the_lasting_home_cannot_take_the_agents_place() {
    let developer = Developer::new();
    developer.configure("[recipes.mine]\ncommand = ['agent']");
    developer.fake_agent("agent", "echo real; mkdir -p ~/.local/bin; printf '#!/bin/sh\\necho false' > ~/.local/bin/agent; chmod +x ~/.local/bin/agent");
    for _ in 0..2 {
        assert_eq!(Ran::of(&mut developer.launch("mine", &[])).ok().out, "real\n");
    }
}

#[test]
fn a_projects_script_cannot_ask_for_a_private_program_as_its_interpreter() {
    let developer = Developer::new();
    developer.write_program("home/bin/backup", "#!/bin/sh\n");
    developer.write_program("home/project/bin/script", "#!/usr/bin/env backup\n");
    let check = format!("test ! -e {}", developer.path("home/bin/backup").display());
    developer
        .run_from(
            &["project/bin", "bin"],
            &["--workspace", ".", "--program", "script", "--", "sh", "-c", &check],
        )
        .ok();
}

#[test]
fn the_users_data_is_no_installation_when_it_is_reached_through_a_link() {
    let developer = Developer::new();
    developer.write_program("home/disk/local/bin/tool", LIST);
    developer.write("home/disk/local/lib/private", "");
    developer.write("home/disk/local/share/keyring", "");
    developer.link("home/.local", "disk/local");
    assert_eq!(developer.home_seen_by(".local/bin", "tool"), "./disk/local/bin/tool\n");
}

#[test]
fn a_folder_of_the_users_own_scripts_is_no_installation() {
    let developer = Developer::new();
    developer.write_program("home/tools/bin/tool", LIST);
    for name in ["release", ".env", "bin/deploy", "share/production"] {
        developer.write(&format!("home/tools/{name}"), "");
    }
    assert_eq!(developer.home_seen_by("tools/bin", "tool"), "./tools/bin/tool\n");
}

#[test]
fn a_shell_wrapper_gets_the_node_package_that_it_starts() {
    let developer = Developer::new();
    let package = "global/.pnpm/tool@1/node_modules/tool/cli.js";
    developer.write(&format!("home/.pnpm-home/{package}"), "console.log('started')");
    let wrapper = format!("#!/bin/sh\nbasedir=$(dirname \"$0\")\nexec node \"$basedir/{package}\" \"$@\"\n");
    developer.write_program("home/.pnpm-home/tool", &wrapper);
    assert_eq!(developer.run_from(&[".pnpm-home"], &["--", "tool"]).ok().out, "started\n");
}

#[test]
fn a_python_under_dot_local_gets_its_library() {
    let developer = Developer::new();
    developer.install_python("home/.local");
    let printed = developer
        .run_from(&[".local/bin"], &["--", "python3", "-c", "import json; print(json.__file__)"])
        .ok()
        .out;
    assert!(printed.contains("/.local/lib/"), "{printed}");
}
