//! An image with nothing in it, in which only this program can run. It needs no registry.

use std::path::{Path, PathBuf};

use bollard::query_parameters::{CreateImageOptions, RemoveImageOptions};
use futures_util::TryStreamExt;

use super::connection::{Endpoint, failed};
use super::program::Program;
use crate::os;
use crate::sandbox::{Error, Runtime};

pub struct BlankImage {
    pub name: String,
    /// What starts this program in it, and the `NAME=VALUE`s that it needs for that.
    pub command: Vec<String>,
    pub variables: Vec<String>,
    endpoint: Endpoint,
    folder: PathBuf,
}

impl BlankImage {
    /// Fails if the runtime is not there. `folder` is for an engine's socket.
    pub async fn make(runtime: &Runtime, folder: &Path) -> Result<Self, Error> {
        let endpoint = Endpoint::find(runtime, &[])?;
        let engine = endpoint.connect(folder).await?;
        if let Runtime::Oci(name) = runtime {
            let known =
                engine.api.info().await.map_err(failed("list its runtimes"))?.runtimes.unwrap_or_default();
            if !known.contains_key(name) {
                return Err(Error::Engine(format!("the engine has no runtime {name}")));
            }
        }
        let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_size(0);
        header.set_mode(0o644);
        archive.append_data(&mut header, "blank", std::io::empty())?;

        let name = format!("localhost/egressd-selftest-{}:latest", hex::encode(os::random::<4>()));
        let options =
            CreateImageOptions { from_src: Some("-".into()), repo: Some(name.clone()), ..Default::default() };
        let import = engine.api.create_image(
            Some(options),
            Some(bollard::body_full(archive.into_inner()?.into())),
            None,
        );
        import.try_collect::<Vec<_>>().await.map_err(failed("import an image"))?;
        let program = Program::find(PathBuf::new())?;
        Ok(Self {
            name,
            command: program.start().collect(),
            variables: program.variables(),
            endpoint,
            folder: folder.into(),
        })
    }

    /// The engine refuses while any container has it.
    pub async fn remove(self) -> Result<(), Error> {
        let engine = self.endpoint.connect(&self.folder).await?;
        engine
            .api
            .remove_image(&self.name, None::<RemoveImageOptions>, None)
            .await
            .map(drop)
            .map_err(failed("remove the image"))
    }
}
