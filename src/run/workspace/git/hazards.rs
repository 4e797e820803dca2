//! Finds the files of a work tree that the host's git would run, or read as config, without being asked to.

use std::path::{Path, PathBuf};

use super::config::{Config, Line};
use crate::run::workspace::guard::Guard;
use crate::run::workspace::scripts::{expand, meanings, named_in, words};
use crate::sandbox::GitSetting;

/// The last parts of the keys whose value is a command that git may run without being asked to.
const COMMAND_KEYS: [&str; 19] = [
    "askpass",
    "clean",
    "cmd",
    "command",
    "difffilter",
    "driver",
    "editor",
    "external",
    "fsmonitor",
    "gitproxy",
    "helper",
    "pager",
    "process",
    "program",
    "receivepack",
    "smudge",
    "sshcommand",
    "textconv",
    "uploadpack",
];

/// All paths are absolute, and need not exist.
#[derive(Default)]
pub struct Hazards {
    /// The config files and the folders of hooks. A change to one of them may change the rest.
    pub sources: Vec<PathBuf>,
    programs: Vec<PathBuf>,
    /// The folders in which a Python among those programs looks for modules first.
    python_paths: Vec<PathBuf>,
}

impl Hazards {
    pub fn find(config: &Config, work_tree: &Path, common_dir: &Path) -> Self {
        let mut hazards = Self::default();
        let hooks = config.get("core.hookspath").map(|path| expand(path, work_tree));
        for folder in hooks.into_iter().chain([common_dir.join("hooks")]) {
            hazards.add_hooks(&folder, work_tree);
            hazards.sources.push(folder);
        }
        for Line { file, setting: GitSetting { key, value } } in &config.0 {
            let name = key.rsplit('.').next().unwrap_or_default();
            hazards.sources.push(file.clone());
            if name == "path" && key.starts_with("include") {
                hazards.sources.push(expand(value, file.parent().unwrap_or(work_tree)));
            } else if COMMAND_KEYS.contains(&name) || key.starts_with("pager.") {
                hazards.add_command(value, work_tree);
            }
        }
        hazards.sources.sort();
        hazards.sources.dedup();
        hazards
    }

    pub fn add_to(&self, guard: &mut Guard) {
        for path in self.sources.iter().chain(&self.programs) {
            guard.add(path);
        }
        for folder in &self.python_paths {
            guard.add_python_path(folder);
        }
    }

    /// Whether git could run one of the files that are in this work tree already.
    pub fn are_present_in(&self, work_tree: &Path) -> bool {
        let paths = self.sources.iter().chain(&self.programs).chain(&self.python_paths);
        paths.filter(|path| path.starts_with(work_tree)).any(|path| path.symlink_metadata().is_ok())
    }

    /// Adds each hook, which may be a link, and the scripts that it names.
    fn add_hooks(&mut self, folder: &Path, work_tree: &Path) {
        let hooks = folder.read_dir().into_iter().flatten().flatten().map(|hook| hook.path());
        for hook in hooks.filter(|hook| hook.extension().is_none_or(|extension| extension != "sample")) {
            self.programs.extend(named_in(&hook, work_tree));
            self.programs.push(hook);
        }
    }

    /// Adds the words that name a file, or that look like the path of one that could be made.
    fn add_command(&mut self, command: &str, work_tree: &Path) {
        let words: Vec<_> = words(command).collect();
        for word in &words {
            let is_file = |path: &PathBuf| path.is_file() || (word.contains('/') && !path.exists());
            for path in meanings(word, work_tree).into_iter().filter(is_file) {
                self.python_paths.extend(path.parent().filter(|_| word.ends_with(".py")).map(Path::to_owned));
                self.programs.push(path);
            }
        }
        if command.contains("python") && words.iter().any(|word| ["-m", "-c"].contains(word)) {
            self.python_paths.push(work_tree.into());
            let module =
                words.iter().skip_while(|word| **word != "-m").nth(1).and_then(|name| name.split('.').next());
            self.programs.extend(
                module
                    .into_iter()
                    .flat_map(|name| [work_tree.join(name), work_tree.join(format!("{name}.py"))]),
            );
        }
    }
}
