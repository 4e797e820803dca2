//! This program with its loader and libraries, so that it starts in any image, even an empty one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::sandbox::{Error, OWN_FILES, Role, Share};

pub struct Program {
    pub files: Vec<Share>,
    loader: Option<String>,
    libraries: Vec<String>,
}

impl Program {
    /// `source` is its file on this machine.
    pub fn find(source: PathBuf) -> Result<Self, Error> {
        let mapped = fs::read_to_string("/proc/self/maps")?;
        let paths: BTreeSet<_> =
            mapped.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
        let mut program = Self { files: Vec::new(), loader: None, libraries: Vec::new() };
        program.add(source, "egressd");
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with("ld-") {
                program.loader = Some(program.add(path.into(), &name));
            } else if name.starts_with("lib") && name.contains(".so") {
                let inside = program.add(path.into(), &name);
                program.libraries.push(inside);
            }
        }
        Ok(program)
    }

    pub fn command(&self, link: &str) -> Vec<String> {
        self.start().chain(Role::Init.words().into_iter().chain([link]).map(String::from)).collect()
    }

    /// The words that start it in a container.
    pub fn start(&self) -> impl Iterator<Item = String> {
        self.loader.iter().cloned().chain([format!("{OWN_FILES}/egressd")])
    }

    /// They replace the image's, for `init` alone. A preloaded library is used whatever its file is called.
    pub fn variables(&self) -> Vec<String> {
        let preload = format!("LD_PRELOAD={}", self.libraries.join(":"));
        vec![preload, format!("LD_LIBRARY_PATH={OWN_FILES}"), "LD_AUDIT=".into()]
    }

    fn add(&mut self, source: PathBuf, name: &str) -> String {
        let inside = format!("{OWN_FILES}/{name}");
        self.files.push(Share { source, target: inside.clone().into(), writable: false });
        inside
    }
}
