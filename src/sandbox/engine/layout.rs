//! A container's mounts: this machine's files where the engine can see them, and volumes where it cannot.

use std::path::{Path, PathBuf};

use bollard::models::{Mount, MountBindOptions, MountType};
use rustix::process::{getegid, geteuid};

use super::connection::Engine;
use super::program::Program;
use super::transfer::VOLUMES;
use crate::sandbox::folder::NOBODY;
use crate::sandbox::plan::IN_MEMORY;
use crate::sandbox::{Error, Folder, Plan, Share, etc, shares};

#[derive(Default)]
pub struct Layout {
    /// Otherwise they must be carried.
    pub shares_files: bool,
    pub user: (u32, u32),
    pub mounts: Vec<Mount>,
    pub volumes: Vec<String>,
    pub guards: Vec<PathBuf>,
}

impl Layout {
    pub fn new(plan: &Plan, engine: &Engine, program: &Program, folder: &mut Folder) -> Result<Self, Error> {
        let user = folder.stand_in().map_or((geteuid().as_raw(), getegid().as_raw()), |id| (id, id));
        if engine.is_local && plan.network.is_none() && user.0 != 0 {
            return Self::shared(plan, program, folder, user);
        } else if !plan.shares.is_empty() {
            let fault = "--workspace and --mount need an engine on this machine, and no --network; use --input and --out";
            return Err(Error::Plan(fault.into()));
        }
        let mut layout = Self { user: (NOBODY, NOBODY), ..Self::default() };
        VOLUMES.iter().for_each(|place| layout.add_volume(folder, place, true));
        Ok(layout)
    }

    /// Left to the engine, an image's own volumes would be writable.
    pub fn seal(&mut self, places: &[String], folder: &Folder) {
        for place in places {
            let taken = self.mounts.iter().filter_map(|mount| mount.target.as_deref());
            if !taken.chain(IN_MEMORY).any(|taken| Path::new(place).starts_with(taken)) {
                self.add_volume(folder, place, false);
            }
        }
    }

    fn shared(plan: &Plan, program: &Program, folder: &mut Folder, user: (u32, u32)) -> Result<Self, Error> {
        let shares::Mounts { list, guards } = shares::mounts(plan, folder)?;
        for file in &program.files {
            folder.write(&format!("own/{}", file.target.file_name().unwrap_or_default().display()), "")?;
        }
        let links = shares::in_place_of_links(plan, &list);
        let shares = [
            vec![etc::own_files(folder)],
            program.files.clone(),
            etc::replacements(plan, folder, user)?,
            list,
            links,
        ];
        Ok(Self {
            shares_files: true,
            user,
            mounts: shares.iter().flatten().map(bind).collect(),
            guards,
            volumes: Vec::new(),
        })
    }

    fn add_volume(&mut self, folder: &Folder, place: &str, writable: bool) {
        let name = format!("{}-{}", folder.name(), self.volumes.len());
        self.mounts.push(Mount {
            typ: Some(MountType::VOLUME),
            source: Some(name.clone()),
            target: Some(place.into()),
            read_only: Some(!writable),
            ..Mount::default()
        });
        self.volumes.push(name);
    }
}

fn bind(Share { source, target, writable }: &Share) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source.display().to_string()),
        target: Some(target.display().to_string()),
        read_only: Some(!writable),
        // Before Docker 25, a mount within a read-only one would stay writable.
        bind_options: Some(MountBindOptions {
            non_recursive: Some(!writable),
            ..MountBindOptions::default()
        }),
        ..Mount::default()
    }
}
