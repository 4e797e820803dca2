//! Shows a program of the user's PATH in a bubblewrap sandbox: read-only, at its own path, with what it needs to run.

mod installation;
mod managers;
mod python;

use std::collections::BTreeSet;
use std::env;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::project::holds_home;
use super::untrusted::Untrusted;
use crate::os;
use crate::sandbox::{self, Plan, Runtime, Share, Symlink, WORKSPACE};

/// The kernel reads no more of a `#!` line.
const MAX_SHEBANG: u64 = 256;
const MAX_WRAPPER: u64 = 16 << 10;
/// The programs that a project's own script may ask for with `#!/usr/bin/env`.
const INTERPRETERS: [&str; 8] = ["bun", "deno", "node", "perl", "php", "python", "python3", "ruby"];

/// Shows the plan's command, the `others` that the user has, and the Python that the project's virtualenv was made with.
pub fn show_programs(plan: &mut Plan, others: &[String], warnings: &mut Vec<String>) {
    if plan.runtime != Runtime::Bubblewrap {
        return;
    }
    let mut needs = Needs::new(plan, warnings);
    let command = PathBuf::from(plan.command.first().cloned().unwrap_or_default());
    // Whoever sets the sandbox's PATH has chosen its programs.
    let has_own_path = plan.variables.iter().any(|(name, _)| name == "PATH");
    if command.is_absolute() && !command.starts_with(WORKSPACE) && !sandbox::is_reserved(&command) {
        needs.add_on_path(&command);
    } else if !has_own_path && !command.to_string_lossy().contains('/') {
        needs.add_named(&command.to_string_lossy());
    }
    for name in others {
        needs.add_named(name);
    }
    for virtualenv in
        plan.workspace_share().into_iter().flat_map(|share| python::project_virtualenvs(&share.source))
    {
        needs.add_virtualenv(&virtualenv);
    }
    let found = needs.found;
    found.add_to(plan);
}

/// The path that the user's shell would run for this name, with a version manager's shim resolved.
pub(super) fn find(name: &str, plan: &Plan, warnings: &mut Vec<String>) -> Option<PathBuf> {
    Needs::new(plan, warnings).find(name)
}

/// What must be added to a sandbox.
#[derive(Default)]
struct Found {
    /// Canonical files and folders.
    mounts: BTreeSet<PathBuf>,
    links: Vec<Symlink>,
    search_path: Vec<PathBuf>,
    home_files: Vec<(PathBuf, String)>,
}

/// Follows a program to all that it needs.
struct Needs<'a> {
    plan: &'a Plan,
    untrusted: Untrusted,
    seen: BTreeSet<PathBuf>,
    found: Found,
    warnings: &'a mut Vec<String>,
}

impl<'a> Needs<'a> {
    fn new(plan: &'a Plan, warnings: &'a mut Vec<String>) -> Self {
        Self {
            plan,
            untrusted: Untrusted::of(plan),
            seen: BTreeSet::new(),
            found: Found::default(),
            warnings,
        }
    }

    /// A relative entry of PATH is skipped, since it names a different folder wherever the user is.
    fn find(&mut self, name: &str) -> Option<PathBuf> {
        let path = env::var_os("PATH").unwrap_or(os::SEARCH_PATH.into());
        let folders = self
            .plan
            .programs
            .iter()
            .cloned()
            .chain(env::split_paths(&path).filter(|folder| folder.is_absolute()));
        for candidate in folders.map(|folder| folder.join(name)).filter(|path| is_program(path)) {
            let Some(program) = managers::resolve(&candidate, &self.untrusted) else { continue };
            if self.may_follow(&program) {
                return Some(program.parent()?.canonicalize().ok()?.join(program.file_name()?));
            }
        }
        None
    }

    /// A virtualenv's link to its Python is the one link out of a project that is followed.
    fn may_follow(&mut self, path: &Path) -> bool {
        let Some(link) = self.untrusted.escaping_link(path) else { return true };
        let is_harmless = path
            .canonicalize()
            .is_ok_and(|file| sandbox::is_system_path(&file) || python::is_interpreter(&file));
        if !is_harmless {
            self.warnings.push(format!(
                "{} was not shown, since {} is a link out of a project, which a run could have made; --mount its target",
                path.display(),
                link.display()
            ));
        }
        is_harmless
    }

    fn add_named(&mut self, name: &str) {
        if let Some(program) = self.find(name) {
            self.add_on_path(&program);
        }
    }

    /// Adds the program, and puts its folder on the sandbox's PATH.
    fn add_on_path(&mut self, program: &Path) {
        let folder = program
            .parent()
            .filter(|folder| !env::split_paths(os::SEARCH_PATH).any(|usual| usual == *folder));
        if is_program(program) {
            self.found.search_path.extend(folder.map(PathBuf::from));
            self.add(program);
        }
    }

    fn add(&mut self, program: &Path) {
        let Ok(file) = program.canonicalize() else { return };
        if !is_program(&file) || !self.seen.insert(program.into()) || !self.may_follow(program) {
            return;
        }
        let mut steps = os::links_on_the_way(program);
        for link in &steps {
            self.found.links.extend(link.read_link().map(|target| Symlink { path: link.clone(), target }));
        }
        // Beyond a project's link only the Python itself is shown, and no other virtualenv on the way to it.
        if let Some(link) = self.untrusted.escaping_link(program) {
            steps = vec![link];
        }
        for virtualenv in steps.iter().chain([&file]).filter_map(|step| python::virtualenv_of(step)) {
            self.add_virtualenv(virtualenv);
        }
        if !sandbox::is_system_path(&file) {
            let installation = installation::of(&file);
            self.found.mounts.extend(installation.mounts);
            self.found.links.extend(installation.links);
        }
        self.add_interpreter(&file);
    }

    fn add_virtualenv(&mut self, virtualenv: &Path) {
        if self.found.mounts.insert(virtualenv.into()) {
            for interpreter in python::base_interpreters(virtualenv) {
                self.add(&interpreter);
            }
        }
    }

    /// Follows the `#!` line of a script.
    fn add_interpreter(&mut self, script: &Path) {
        let mut head = Vec::new();
        let _ = File::open(script).and_then(|file| file.take(MAX_SHEBANG).read_to_end(&mut head));
        let head = String::from_utf8_lossy(&head);
        let Some(line) = head.strip_prefix("#!").and_then(|rest| rest.lines().next()) else { return };
        let mut words = line.split_whitespace();
        let interpreter = Path::new(words.next().unwrap_or_default());

        if line.contains("python") {
            python::add_user_site(script, &mut self.found);
        }
        // An earlier run may have written a project's script, and must not choose what is shown.
        let project = self.untrusted.folder_of(script).map(PathBuf::from);
        if interpreter.ends_with("env") {
            let name = words.find(|word| !word.starts_with('-') && !word.contains(['=', '/']));
            if let Some(name) = name.filter(|name| project.is_none() || INTERPRETERS.contains(name)) {
                self.add_named(name);
            }
        } else if interpreter.is_absolute()
            && project.as_ref().is_none_or(|project| interpreter.starts_with(project) && !line.contains(".."))
        {
            self.add(interpreter);
        }
        if project.is_none() && line.trim_end().ends_with("sh") && !sandbox::is_system_path(script) {
            self.add_wrapped(script);
        }
    }

    /// pnpm, and some installers, start a Node package with a shell script in place of a link.
    fn add_wrapped(&mut self, script: &Path) {
        let mut text = String::new();
        let _ = File::open(script).and_then(|file| file.take(MAX_WRAPPER).read_to_string(&mut text));
        let folder = script.with_file_name("").display().to_string();
        let paths = text.split(['"', '\'', ' ', '\n']).filter(|word| word.contains("/node_modules/"));
        for path in paths.map(|path| PathBuf::from(path.replace("$basedir/", &folder))) {
            if path.is_absolute() && path.is_file() && self.may_follow(&path) {
                self.found
                    .mounts
                    .extend(path.canonicalize().into_iter().flat_map(|file| installation::of(&file).mounts));
                self.add(&path);
                self.add_named("node");
            }
        }
    }
}

impl Found {
    fn add_to(self, plan: &mut Plan) {
        // They are in order, so a folder comes before what lies within it.
        for path in self.mounts {
            let is_shown = sandbox::is_system_path(&path)
                || plan.shares.iter().any(|share| path.starts_with(&share.target));
            let is_hidden = plan.hidden.iter().any(|hidden| path.starts_with(hidden));
            if !is_shown && !is_hidden && !holds_home(&path) && !sandbox::is_reserved(&path) {
                plan.shares.push(Share { source: path.clone(), target: path, writable: false });
            }
        }
        plan.shares.sort_by(|one, other| one.target.cmp(&other.target));
        plan.links.extend(self.links);
        plan.home_files.extend(self.home_files);
        for folder in self.search_path {
            if !plan.programs.contains(&folder) {
                plan.programs.push(folder);
            }
        }
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}
