//! The runtimes that go through a container engine: Docker, Podman, and OCI runtimes such as gVisor.

mod attach;
mod connection;
mod network;
mod program;
mod spec;
mod transfer;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bollard::Docker;
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions, RemoveVolumeOptions,
};
use futures_util::StreamExt;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::folder::NOBODY;
use super::init::BY_RELAY;
use super::protocol::RESOLVER;
use super::runtime::{Image, Instance, Launched, Remains, STOP_PATIENCE};
use super::{Error, Folder, Held, OWN_FILES, Plan, Runtime, Share, etc, shares};
use connection::{Endpoint, Engine, failed, is_not_found};
use program::Program;
use spec::Spec;
use transfer::Transfer;

/// What a run has in an engine.
#[derive(Clone, Serialize, Deserialize)]
pub struct Leftover {
    endpoint: Endpoint,
    name: String,
    volumes: Vec<String>,
    /// Whether the engine has answered the request to make it.
    is_settled: bool,
}

struct Container {
    engine: Engine,
    made: Leftover,
    exit: attach::Exit,
    /// If its files must be carried, how much may come back.
    fetch_limit: Option<u64>,
}

pub async fn launch(plan: &Plan, image: &str, folder: &mut Folder) -> Result<Launched, Error> {
    let engine = Endpoint::find(&plan.runtime)?.connect(folder.path()).await?;
    let (image, image_volumes) = inspect_image(&engine.api, image).await?;
    let remote_gateway = match &plan.network {
        Some(name) => Some(network::find_gateway(&engine.api, name).await?),
        None => None,
    };
    let own_user = folder.stand_in().map_or((geteuid().as_raw(), getegid().as_raw()), |id| (id, id));
    let shares_files = engine.is_local && plan.network.is_none() && own_user.0 != 0;
    if !shares_files && !plan.shares.is_empty() {
        let fault =
            "--workspace and --mount need an engine on this machine, and no --network; use --input and --out";
        return Err(Error::Plan(fault.into()));
    }
    let user = if shares_files { own_user } else { (NOBODY, NOBODY) };
    let has_guest_kernel = matches!(plan.runtime, Runtime::Oci(_));
    let is_relayed = !shares_files || has_guest_kernel;

    let program = Program::find(folder)?;
    let (binds, guards) =
        if shares_files { binds(plan, folder, &program, user)? } else { Default::default() };
    // Left to the engine, an image's own volumes would be writable.
    let carried = transfer::VOLUMES.into_iter().filter(|_| !shares_files).map(|place| (place, true));
    let is_free = |place: &&String| {
        let ours = transfer::VOLUMES
            .iter()
            .chain(&["/tmp"])
            .map(Path::new)
            .chain(binds.iter().map(|bind| &*bind.target));
        !ours.into_iter().any(|ours| Path::new(place).starts_with(ours))
    };
    let volumes: Vec<_> =
        carried.chain(image_volumes.iter().filter(is_free).map(|place| (&**place, false))).collect();
    let name = folder.name();
    let names: Vec<_> = (0..volumes.len()).map(|number| format!("{name}-{number}")).collect();
    let mounts =
        names.iter().zip(volumes).map(|(name, (place, writable))| spec::volume(name, place, writable));

    let control = format!("{OWN_FILES}/control");
    let spec = Spec {
        link: if is_relayed { BY_RELAY } else { &control },
        mounts: mounts.chain(binds.iter().map(spec::bind)).collect(),
        resolver: (!shares_files)
            .then(|| remote_gateway.as_ref().map_or(RESOLVER, |(address, _)| *address).ip()),
        engine: &engine,
        image: &image.digest,
        program: &program,
        plan,
        is_relayed,
        user,
    };
    let mut made =
        Leftover { endpoint: engine.endpoint.clone(), name: name.clone(), volumes: names, is_settled: false };
    folder.leave(|left| left.container = Some(made.clone()))?;
    let (api, options) =
        (&engine.api, CreateContainerOptions { name: Some(name.clone()), ..Default::default() });
    let created = api.create_container(Some(options), spec.into_body()).await;
    made.is_settled = true;
    folder.leave(|left| left.container = Some(made.clone()))?;
    created.map_err(|error| explain_runtime(failed("make the container")(error), &plan.runtime))?;

    if !shares_files {
        let transfer = Transfer { api, container: &name, folder };
        transfer.send_own_files(&program.files).await?;
        transfer.send_inputs_and_scratch(user).await?;
    }
    let held = held(api, &name, has_guest_kernel).await?;
    let options = AttachContainerOptions {
        stream: true,
        stdin: is_relayed,
        stdout: true,
        stderr: true,
        ..Default::default()
    };
    let attached =
        api.attach_container(&name, Some(options)).await.map_err(failed("attach to the container"))?;
    let listener = (!is_relayed).then(|| attach::listen(&folder.path().join("own/control"))).transpose()?;
    let started = api.start_container(&name, None).await;
    started.map_err(|error| explain_runtime(failed("start the container")(error), &plan.runtime))?;
    let (link, exit) = match listener {
        Some(listener) => attach::direct(attached, listener).await?,
        None => attach::relayed(attached),
    };
    let _ = std::fs::remove_file(folder.path().join("own/control"));

    let fetch_limit = (!shares_files).then_some(plan.limits.scratch);
    let instance = Box::new(Container { engine, made, exit, fetch_limit });
    Ok(Launched { instance, link, held, has_own_user: false, guards, image: Some(image), remote_gateway })
}

#[async_trait::async_trait(?Send)]
impl Instance for Container {
    async fn deliver_bundle(&self, folder: &Folder) -> Result<(), Error> {
        if self.fetch_limit.is_none() {
            return Ok(());
        }
        let bundle = Share {
            source: folder.path().join(etc::BUNDLE_ON_HOST),
            target: etc::BUNDLE.into(),
            writable: false,
        };
        Transfer { api: &self.engine.api, container: &self.made.name, folder }.send_own_files(&[bundle]).await
    }

    async fn end(&mut self, folder: &mut Folder, has_reported: bool) -> Result<Remains, Error> {
        let (api, name) = (&self.engine.api, &self.made.name);
        let mut remains = Remains::default();
        match timeout(STOP_PATIENCE, &mut self.exit).await {
            Ok(words) => remains.last_words = words.unwrap_or_default(),
            Err(_) => drop(api.kill_container(name, None).await),
        }
        if !has_reported {
            let _ = timeout(STOP_PATIENCE, api.wait_container(name, None).next()).await;
            let state = api.inspect_container(name, None).await.ok().and_then(|container| container.state);
            remains.ran_out_of_memory = state.and_then(|state| state.oom_killed) == Some(true);
        }
        let fetched = match self.fetch_limit {
            Some(limit) => Transfer { api, container: name, folder }.fetch_out(limit).await,
            None => Ok(()),
        };
        self.made.remove_through(api, Duration::ZERO).await?;
        folder.leave(|left| left.container = None)?;
        fetched.map(|()| remains)
    }
}

impl Leftover {
    pub async fn remove(&self, folder: &Path, patience: Duration) -> Result<(), Error> {
        self.remove_through(&self.endpoint.connect(folder).await?.api, patience).await
    }

    async fn remove_through(&self, api: &Docker, patience: Duration) -> Result<(), Error> {
        let (began, options) =
            (Instant::now(), RemoveContainerOptions { force: true, v: true, ..Default::default() });
        while let Err(error) = api.remove_container(&self.name, Some(options.clone())).await {
            let is_out_of_time = began.elapsed() >= patience;
            if is_not_found(&error) && (self.is_settled || is_out_of_time) {
                break;
            } else if is_out_of_time {
                return Err(failed("remove the container")(error));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        for volume in &self.volumes {
            let removed = api.remove_volume(volume, None::<RemoveVolumeOptions>).await;
            removed.or_else(|error| {
                if is_not_found(&error) { Ok(()) } else { Err(failed("remove a volume")(error)) }
            })?;
        }
        Ok(())
    }
}

/// Also returns the places where it asks for a volume.
async fn inspect_image(api: &Docker, name: &str) -> Result<(Image, Vec<String>), Error> {
    // The name becomes part of a URL.
    if name.contains("..") || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c)) {
        return Err(Error::Plan(format!("{name:?} is not an image's name")));
    }
    let image = api.inspect_image(name).await.map_err(|error| match is_not_found(&error) {
        true => Error::Plan(format!("the engine has no image {name}; pull or build it first")),
        false => failed("inspect the image")(error),
    })?;
    let config = image.config.unwrap_or_default();
    let image = Image {
        digest: image.id.unwrap_or(name.into()),
        variables: config.env.unwrap_or_default(),
        command: config.entrypoint.into_iter().chain(config.cmd).flatten().collect(),
        start_in: config.working_dir.filter(|folder| !folder.is_empty()).map(Into::into),
    };
    Ok((image, config.volumes.unwrap_or_default()))
}

fn binds(
    plan: &Plan,
    folder: &mut Folder,
    program: &Program,
    user: (u32, u32),
) -> Result<(Vec<Share>, Vec<PathBuf>), Error> {
    let shares::Mounts { list, guards } = shares::mounts(plan, folder)?;
    for file in &program.files {
        folder.write(&format!("own/{}", file.target.file_name().unwrap_or_default().display()), "")?;
    }
    let own = [etc::own_files(folder)].into_iter().chain(program.files.iter().cloned());
    Ok((own.chain(etc::replacements(folder, user)?).chain(list).collect(), guards))
}

/// An engine drops the limits that its kernel or its user cannot set.
async fn held(api: &Docker, name: &str, has_guest_kernel: bool) -> Result<Held, Error> {
    let container = api.inspect_container(name, None).await.map_err(failed("inspect the container"))?;
    let config = container.host_config.unwrap_or_default();
    let is_set = |limit: Option<i64>| limit.is_some_and(|limit| limit > 0);
    // A guest kernel's cgroup is only an outer bound on its memory and processes.
    let is_exact = |limit| is_set(limit) && !has_guest_kernel;
    Ok(Held {
        memory: is_exact(config.memory),
        cpus: is_set(config.cpu_quota),
        pids: is_exact(config.pids_limit),
    })
}

fn explain_runtime(error: Error, runtime: &Runtime) -> Error {
    let is_about_setup = |words: &str| {
        ["unknown runtime", "invalid runtime", "network"]
            .iter()
            .any(|sign| words.to_lowercase().contains(sign))
    };
    match error {
        Error::Engine(words) if runtime.is_gvisor() && is_about_setup(&words) => {
            Error::Engine(format!("{words}; register gVisor with `sudo runsc install -- --network=none`"))
        }
        error => error,
    }
}
