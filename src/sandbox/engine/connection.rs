//! Finds a container engine and connects to it. Docker and Podman speak the same API.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use bollard::Docker;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};

use crate::os;
use crate::sandbox::{Error, Runtime};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub enum Endpoint {
    Url(String),
    /// Podman has no daemon. Where nothing serves its API, this program does for the length of a run.
    PodmanOnDemand(PathBuf),
}

pub struct Engine {
    pub api: Docker,
    pub endpoint: Endpoint,
    pub is_podman: bool,
    /// Whether its containers can be shown this machine's files, as the user that the launcher expects.
    pub is_local: bool,
    pub is_rootless: bool,
    _service: Option<Child>,
}

impl Endpoint {
    pub fn find(runtime: &Runtime, untrusted: &[PathBuf]) -> Result<Self, Error> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        if *runtime != Runtime::Podman {
            return Ok(Self::Url(variable("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into())));
        }
        let run = if geteuid().is_root() { Some("/run".into()) } else { variable("XDG_RUNTIME_DIR") };
        let socket = run.map(|run| format!("{run}/podman/podman.sock"));
        let socket = socket.filter(|socket| os::connect_unix(socket.as_ref()).is_ok());
        let url = variable("CONTAINER_HOST").or(socket.map(|socket| format!("unix://{socket}")));
        url.map(Self::Url)
            .or_else(|| os::find_program_outside("podman", untrusted).map(Self::PodmanOnDemand))
            .ok_or(Error::Engine(
                "Podman is not installed; install it, or name its socket in CONTAINER_HOST".into(),
            ))
    }

    pub async fn connect(&self, folder: &Path) -> Result<Engine, Error> {
        let (url, service) = match self {
            Self::Url(url) => (url.clone(), None),
            Self::PodmanOnDemand(podman) => serve_podman(podman, folder).await?,
        };
        let unreachable = |cause: &(dyn std::error::Error + 'static)| {
            let cause = os::root_cause(cause);
            let fix =
                if url.starts_with("ssh:") { "forward its socket with `ssh -L`" } else { "is it running?" };
            Error::Engine(format!("cannot reach the container engine at {url}: {cause}; {fix}"))
        };
        // An engine behind TLS needs it, and nothing else here relies on a default.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let greet = async {
            let api = Docker::connect_with_host(&url)?;
            let (negotiated, version) = tokio::join!(api.clone().negotiate_version(), api.version());
            Ok::<_, bollard::errors::Error>((negotiated?, version?))
        };
        let greeted =
            tokio::time::timeout(CONNECT_PATIENCE, greet).await.map_err(|late| unreachable(&late))?;
        let (api, version) = greeted.map_err(|error| unreachable(&error))?;

        let is_podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let is_in_vm = version.platform.is_some_and(|platform| platform.name.contains("Desktop"));
        let socket = url.strip_prefix("unix://").and_then(|path| std::fs::metadata(path).ok());
        let is_rootless =
            socket.as_ref().is_some_and(|socket| socket.uid() != 0 && socket.uid() == geteuid().as_raw());
        // Rootless Docker has no way to run a container as the caller, but as its root.
        let is_local = socket.is_some() && !is_in_vm && (is_podman || !is_rootless);
        Ok(Engine { api, endpoint: self.clone(), is_podman, is_local, is_rootless, _service: service })
    }
}

async fn serve_podman(podman: &Path, folder: &Path) -> Result<(String, Option<Child>), Error> {
    let socket = folder.join(format!("podman-{}", std::process::id()));
    // That of a service which has been killed would be taken for this one's.
    let _ = std::fs::remove_file(&socket);
    let url = format!("unix://{}", socket.display());
    let mut command = Command::new(podman);
    // It leaves a file named `oom` where it runs.
    command.current_dir(folder);
    os::tie_to_this_thread(command.as_std_mut());
    command.args(["system", "service", "--time", "30", &url]).process_group(0).kill_on_drop(true);
    let mut service = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let began = std::time::Instant::now();
    while os::connect_unix(&socket).is_err() {
        if service.try_wait()?.is_some() || began.elapsed() > CONNECT_PATIENCE {
            return Err(Error::Engine(
                "`podman system service` did not start; see what `podman info` says".into(),
            ));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok((url, Some(service)))
}

/// Says what was being done, and then the engine's own words.
pub fn failed(what: &str) -> impl Fn(bollard::errors::Error) -> Error {
    move |error| match error {
        bollard::errors::Error::DockerResponseServerError { message, .. } => {
            Error::Engine(format!("the engine cannot {what}: {}", message.trim()))
        }
        error => Error::Engine(format!("the engine cannot {what}: {error}")),
    }
}

pub fn is_not_found(error: &bollard::errors::Error) -> bool {
    matches!(error, bollard::errors::Error::DockerResponseServerError { status_code: 404, .. })
}
