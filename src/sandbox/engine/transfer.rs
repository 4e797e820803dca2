//! Carries files to and from a container whose engine cannot see this machine's.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use bollard::Docker;
use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tar::{Archive, Builder, EntryType, Header, HeaderMode};

use super::connection::{failed, is_not_found};
use crate::sandbox::plan::{INPUTS, SCRATCH};
use crate::sandbox::{Error, Folder, OWN_FILES, Share};

/// The places that get a volume.
pub const VOLUMES: [&str; 3] = [OWN_FILES, INPUTS, SCRATCH];

const CHUNK: u64 = 1 << 20;

pub struct Transfer<'a> {
    pub api: &'a Docker,
    pub container: &'a str,
    pub folder: &'a Folder,
}

impl Transfer<'_> {
    pub async fn send_own_files(&self, files: &[Share]) -> Result<(), Error> {
        self.upload(OWN_FILES, |archive| {
            let name = |file: &Share| file.target.file_name().unwrap_or_default().to_owned();
            files.iter().try_for_each(|file| archive.append_path_with_name(&file.source, name(file)))
        })
        .await
    }

    pub async fn send_inputs_and_scratch(&self, (uid, gid): (u32, u32)) -> Result<(), Error> {
        if self.folder.inputs().exists() {
            self.upload(INPUTS, |archive| archive.append_dir_all("", self.folder.inputs())).await?;
        }
        self.upload(SCRATCH, |archive| {
            // "/" is the volume itself, which would otherwise stay root's.
            let wants_out = self.folder.scratch().join("out").exists();
            for name in ["/"].into_iter().chain(wants_out.then_some("out")) {
                let mut header = Header::new_old();
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.set_entry_type(EntryType::Directory);
                header.set_mode(0o755);
                header.set_uid(uid.into());
                header.set_gid(gid.into());
                header.set_size(0);
                header.set_cksum();
                archive.append(&header, io::empty())?;
            }
            Ok(())
        })
        .await
    }

    /// Puts the regular files of /scratch/out into the folder's own, if it has one.
    pub async fn fetch_out(&self, limit: u64) -> Result<(), Error> {
        let scratch = self.folder.scratch();
        if !scratch.join("out").exists() {
            return Ok(());
        }
        let options = DownloadFromContainerOptions { path: format!("{SCRATCH}/out") };
        let (mut chunks, mut file) =
            (self.api.download_from_container(self.container, Some(options)), self.spool()?);
        while let Some(chunk) = chunks.next().await {
            match chunk {
                Err(error) if is_not_found(&error) => return Ok(()),
                // Twice, for the archive's own headers.
                _ if file.stream_position()? > 2 * limit => {
                    return Err(Error::Plan(
                        "/scratch/out is larger than --scratch, so it was not fetched".into(),
                    ));
                }
                chunk => file.write_all(&chunk.map_err(failed("send /scratch/out"))?)?,
            }
        }
        file.rewind()?;
        for entry in Archive::new(file).entries()? {
            let mut entry = entry?;
            if matches!(entry.header().entry_type(), EntryType::Regular | EntryType::Link)
                && entry.path()? != Path::new("out")
            {
                entry.unpack_in(&scratch)?;
            }
        }
        Ok(())
    }

    async fn upload(
        &self,
        place: &str,
        fill: impl FnOnce(&mut Builder<File>) -> io::Result<()>,
    ) -> Result<(), Error> {
        let mut archive = Builder::new(self.spool()?);
        // It makes root the owner, and lets anyone read.
        archive.mode(HeaderMode::Deterministic);
        archive.sparse(false);
        archive.follow_symlinks(false);
        fill(&mut archive)?;
        let mut file = archive.into_inner()?;
        file.rewind()?;
        let chunks = stream::iter(std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            match (&file).take(CHUNK).read_to_end(&mut chunk) {
                Ok(0) => None,
                read => Some(read.map(|_| Bytes::from(chunk))),
            }
        }));
        let options = UploadToContainerOptions { path: place.into(), ..UploadToContainerOptions::default() };
        let sent =
            self.api.upload_to_container(self.container, Some(options), bollard::body_try_stream(chunks));
        sent.await.map_err(failed("take the run's files"))
    }

    fn spool(&self) -> io::Result<File> {
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .open(self.folder.path().join("spool.tar"))
    }
}
