//! What an image asks for.

use bollard::Docker;

use super::connection::{failed, is_not_found};
use crate::sandbox::Error;
use crate::sandbox::runtime::Image;

/// Also returns the places where it asks for a volume.
pub async fn inspect(api: &Docker, name: &str) -> Result<(Image, Vec<String>), Error> {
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
