//! What the engine is asked to make.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;

use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount};

use super::connection::Engine;
use super::program::Program;
use crate::sandbox::addresses::HOSTNAME;
use crate::sandbox::cgroup::{CPU_PERIOD, cpu_quota};
use crate::sandbox::plan::{IN_MEMORY, SHARED_MEMORY};
use crate::sandbox::{Plan, Runtime};

/// For a runtime that brings a kernel of its own, which the limits must leave room for.
const GUEST_KERNEL_MEMORY: u64 = 128 << 20;
const GUEST_KERNEL_THREADS: u64 = 256;
const THREADS_PER_GUEST_PROCESS: u64 = 32;

pub struct Spec<'a> {
    pub plan: &'a Plan,
    pub engine: &'a Engine,
    pub image: &'a str,
    pub program: &'a Program,
    /// How `init` reaches the launcher.
    pub link: &'a str,
    pub is_relayed: bool,
    pub user: (u32, u32),
    pub mounts: Vec<Mount>,
    /// Where no resolv.conf of ours is mounted. An engine before 26 would pass queries on to the host's.
    pub resolver: Option<IpAddr>,
}

impl Spec<'_> {
    pub fn into_body(self) -> ContainerCreateBody {
        ContainerCreateBody {
            image: Some(self.image.into()),
            entrypoint: Some(self.program.command(self.link)),
            cmd: Some(Vec::new()),
            env: Some(self.program.variables()),
            user: Some(format!("{}:{}", self.user.0, self.user.1)),
            hostname: Some(HOSTNAME.into()),
            working_dir: Some("/".into()),
            // It would run outside the seccomp filter.
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..HealthConfig::default() }),
            labels: Some([("egressd".into(), "sandbox".into())].into()),
            attach_stdin: Some(self.is_relayed),
            open_stdin: Some(self.is_relayed),
            stdin_once: Some(self.is_relayed),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            host_config: Some(self.into_host_config()),
            ..ContainerCreateBody::default()
        }
    }

    fn into_host_config(self) -> HostConfig {
        let Self { plan: Plan { limits, runtime, network, .. }, engine, .. } = self;
        let (runtime, memory, pids) = match runtime {
            Runtime::Oci(name) => {
                let threads = limits.pids_ceiling() * THREADS_PER_GUEST_PROCESS + GUEST_KERNEL_THREADS;
                (Some(name.clone()), limits.memory + GUEST_KERNEL_MEMORY, threads)
            }
            _ => (None, limits.memory, limits.pids_ceiling()),
        };
        let options = format!("rw,exec,nosuid,nodev,size={},mode=1777", self.plan.room_in_memory());
        let temporary = IN_MEMORY.into_iter().filter(|place| *place != SHARED_MEMORY);
        let mut tmpfs: HashMap<String, String> =
            temporary.map(|place| (place.into(), options.clone())).collect();
        if engine.is_podman {
            // Podman would make it writable.
            tmpfs.insert("/run".into(), "ro".into());
        }
        let mut sysctls = HashMap::from([("net.ipv4.ip_unprivileged_port_start".into(), "0".into())]);
        if network.is_none() && engine.is_local && Path::new("/proc/sys/net/ipv6").exists() {
            // Docker before 26 would take ::1 away.
            sysctls.insert("net.ipv6.conf.lo.disable_ipv6".into(), "0".into());
        }
        HostConfig {
            runtime,
            network_mode: Some(network.clone().unwrap_or("none".into())),
            dns: self.resolver.map(|resolver| vec![resolver.to_string()]),
            sysctls: Some(sysctls),
            cap_drop: Some(vec!["ALL".into()]),
            // SELinux would keep the container from the user's files, unless they were relabelled.
            security_opt: Some(vec!["no-new-privileges".into(), "label=disable".into()]),
            userns_mode: match (engine.is_podman, engine.is_rootless, engine.is_local) {
                (true, true, true) => Some("keep-id".into()),
                (false, _, true) => Some("host".into()),
                _ => None,
            },
            ipc_mode: Some("private".into()),
            init: Some(false),
            readonly_rootfs: Some(true),
            mounts: Some(self.mounts),
            tmpfs: Some(tmpfs),
            shm_size: Some(self.plan.room_in_memory() as i64),
            memory: Some(memory as i64),
            memory_swap: Some(memory as i64),
            cpu_period: Some(CPU_PERIOD as i64),
            cpu_quota: Some(cpu_quota(limits) as i64),
            pids_limit: Some(pids as i64),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..HostConfig::default()
        }
    }
}
