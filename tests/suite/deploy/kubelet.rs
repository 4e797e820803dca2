//! Stands in for a kubelet: gives a pod its volumes and variables, and runs it as a container.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::cluster::get;
use super::host::Host;
use crate::lab::Ran;

/// The container has the pod's name. `flags` are for `docker run`, and end with the image.
pub fn run(host: &Host, namespace: &str, name: &str, flags: &str) -> Ran {
    let pod = get(host, namespace, &format!("pod {name}"))["spec"].take();
    let (container, identity) = (&pod["containers"][0], &pod["securityContext"]);
    let mut words = vec![format!("--user={}:{}", identity["runAsUser"], identity["runAsGroup"])];
    words.extend(identity["fsGroup"].as_u64().map(|group| format!("--group-add={group}")));
    sync_volumes(host, namespace, name);
    for mount in items(&container["volumeMounts"]) {
        assert!(mount["subPath"].is_null());
        let source = host.path(&format!("volumes/{name}/{}", text(&mount["name"])));
        let access = if mount["readOnly"] == true { "ro" } else { "rw" };
        words.push(format!("--volume={}:{}:{access}", source.display(), text(&mount["mountPath"])));
    }
    let mut command: Vec<String> =
        items(&container["command"]).chain(items(&container["args"])).map(|word| text(word).into()).collect();
    for variable in items(&container["env"]) {
        let value = variable["value"].as_str().map(String::from).unwrap_or_else(|| {
            let source = &variable["valueFrom"]["secretKeyRef"];
            let secret = files(host, namespace, "secret", &source["name"]);
            secret.into_iter().find(|(key, _)| source["key"] == **key).unwrap().1
        });
        let name = text(&variable["name"]);
        command.iter_mut().for_each(|word| *word = word.replace(&format!("$({name})"), &value));
        words.push(format!("--env={name}={value}"));
    }
    words.extend(flags.split(' ').map(String::from));
    words.extend(command);

    let mut docker = host.program("docker");
    docker.args(["--host", &host.engine().url(), "run", "--name", name, "--network=pods"]);
    Ran::of(docker.args(["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]).args(words))
}

/// Each belongs to root, and to the pod's `fsGroup`.
pub fn sync_volumes(host: &Host, namespace: &str, name: &str) {
    let pod = get(host, namespace, &format!("pod {name}"))["spec"].take();
    for volume in items(&pod["volumes"]) {
        let folder = host.path(&format!("volumes/{name}/{}", text(&volume["name"])));
        fs::create_dir_all(&folder).unwrap();
        chown(&folder, None, pod["securityContext"]["fsGroup"].as_u64().map(|group| group as u32)).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o2775)).unwrap();
        for (kind, key) in [("configMap", "name"), ("secret", "secretName")] {
            if let Some(source) = volume.get(kind) {
                let files = files(host, namespace, kind, &source[key]);
                project(&folder, &files, source["defaultMode"].as_u64().unwrap() as u32);
            }
        }
    }
}

/// Each name is a link into `..data`, which is a link to a folder, and is swapped in one step.
/// Every version has the same time, so that only the swap tells them apart.
pub fn project(folder: &Path, files: &[(String, String)], mode: u32) {
    let old = fs::read_link(folder.join("..data"));
    let version = tempfile::Builder::new().prefix("..").tempdir_in(folder).unwrap().keep();
    for (name, content) in files {
        fs::write(version.join(name), content).unwrap();
        let file = File::open(version.join(name)).unwrap();
        file.set_permissions(Permissions::from_mode(mode)).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    symlink(version.file_name().unwrap(), folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    for (name, _) in files.iter().filter(|(name, _)| !folder.join(name).is_symlink()) {
        symlink(format!("..data/{name}"), folder.join(name)).unwrap();
    }
    if let Ok(old) = old {
        fs::remove_dir_all(folder.join(old)).unwrap();
    }
}

fn files(host: &Host, namespace: &str, kind: &str, name: &Value) -> Vec<(String, String)> {
    let decode = |value| match kind {
        "secret" => String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap(),
        _ => text(value).into(),
    };
    let object = get(host, namespace, &format!("{kind} {}", text(name)));
    object["data"].as_object().unwrap().iter().map(|(key, value)| (key.clone(), decode(value))).collect()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
