//! The runtimes that go through a container engine: Docker, Podman, and OCI runtimes such as gVisor.

mod attach;
mod blank;
mod connection;
mod container;
mod image;
mod layout;
mod network;
mod program;
mod spec;
mod transfer;

use bollard::Docker;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};

pub use blank::BlankImage;
pub use container::Leftover;

use super::addresses::RESOLVER;
use super::init::BY_RELAY;
use super::runtime::{Launched, Link};
use super::{Error, Folder, Held, OWN_FILES, Plan, Runtime};
use connection::{Endpoint, failed};
use container::Container;
use layout::Layout;
use program::Program;
use spec::Spec;
use transfer::Transfer;

/// The socket, among egressd's own files, on which the launcher waits for `init`.
const CONTROL: &str = "control";

pub async fn launch(plan: &Plan, image: &str, folder: &mut Folder) -> Result<Launched, Error> {
    let engine = Endpoint::find(&plan.runtime, &plan.untrusted_folders())?.connect(folder.path()).await?;
    let (image, image_volumes) = image::inspect(&engine.api, image).await?;
    let remote_gateway = match &plan.network {
        Some(name) => Some(network::find_gateway(&engine.api, name).await?),
        None => None,
    };
    let program = Program::find(folder.own_program()?)?;
    let mut layout = Layout::new(plan, &engine, &program, folder)?;
    layout.seal(&image_volumes, folder);
    let Layout { shares_files, user, mounts, volumes, guards } = layout;

    let has_guest_kernel = matches!(plan.runtime, Runtime::Oci(_));
    let is_relayed = !shares_files || has_guest_kernel;
    let link = &if is_relayed { BY_RELAY.into() } else { format!("{OWN_FILES}/{CONTROL}") };
    let resolver = remote_gateway.as_ref().map_or(RESOLVER, |(address, _)| *address).ip();
    let resolver = (!shares_files).then_some(resolver);
    let spec = Spec {
        plan,
        engine: &engine,
        image: &image.digest,
        program: &program,
        link,
        is_relayed,
        user,
        mounts,
        resolver,
    };
    let made = create(spec, volumes, folder).await?;

    let api = &engine.api;
    if !shares_files {
        let transfer = Transfer { api, container: &made.name, folder };
        transfer.send_own_files(&program.files).await?;
        transfer.send_inputs_and_scratch(user).await?;
    }
    let held = held(api, &made.name, has_guest_kernel).await?;
    let (link, exit) = start(api, folder, is_relayed).await.map_err(|error| explain(error, &plan.runtime))?;
    let fetch_limit = (!shares_files).then_some(plan.limits.scratch);
    let instance = Box::new(Container { engine, made, exit, fetch_limit });
    Ok(Launched {
        instance,
        link,
        held,
        has_own_user: false,
        opens_host_files: !is_relayed,
        guards,
        image: Some(image),
        remote_gateway,
    })
}

async fn create(spec: Spec<'_>, volumes: Vec<String>, folder: &mut Folder) -> Result<Leftover, Error> {
    let Spec { engine, plan, .. } = spec;
    let mut made =
        Leftover { endpoint: engine.endpoint.clone(), name: folder.name(), volumes, is_settled: false };
    folder.leave(|left| left.container = Some(made.clone()))?;
    let options = CreateContainerOptions { name: Some(folder.name()), ..CreateContainerOptions::default() };
    let created = engine.api.create_container(Some(options), spec.into_body()).await;
    made.is_settled = true;
    folder.leave(|left| left.container = Some(made.clone()))?;
    created.map(|_| made).map_err(|error| explain(failed("make the container")(error), &plan.runtime))
}

async fn start(api: &Docker, folder: &Folder, is_relayed: bool) -> Result<(Link, attach::Exit), Error> {
    let options = AttachContainerOptions {
        stream: true,
        stdin: is_relayed,
        stdout: true,
        stderr: true,
        ..Default::default()
    };
    let attached = api
        .attach_container(&folder.name(), Some(options))
        .await
        .map_err(failed("attach to the container"))?;
    let socket = folder.path().join("own").join(CONTROL);
    let listener = (!is_relayed).then(|| attach::listen(&socket)).transpose()?;
    api.start_container(&folder.name(), None).await.map_err(failed("start the container"))?;
    let Some(listener) = listener else { return Ok(attach::relayed(attached)) };
    let linked = attach::direct(attached, listener).await?;
    Ok(std::fs::remove_file(socket).map(|()| linked)?)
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

fn explain(error: Error, runtime: &Runtime) -> Error {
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
