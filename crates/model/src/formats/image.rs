//! The names of container images and their registries.

pub fn registry_of(image: &str) -> String {
    qualified_image(image).split('/').next().unwrap_or_default().to_owned()
}

/// An image's name in full, as the kubelet asks containerd for it: a digest takes the place of a tag.
pub fn qualified_image(image: &str) -> String {
    let name = match image.split_once('/') {
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => image.to_owned(),
        Some(_) => format!("docker.io/{image}"),
        None => format!("docker.io/library/{image}"),
    };
    let (tagged, digest) =
        name.split_once('@').map_or((name.as_str(), None), |(tagged, digest)| (tagged, Some(digest)));
    let untagged = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map(|(untagged, _)| untagged);
    match (untagged, digest) {
        (_, Some(digest)) => format!("{}@{digest}", untagged.unwrap_or(tagged)),
        (Some(_), None) => tagged.to_owned(),
        (None, None) => format!("{tagged}:latest"),
    }
}

/// Where the registry itself serves its API.
pub fn upstream_of(registry: &str) -> String {
    format!("https://{}/v2", if registry == "docker.io" { "registry-1.docker.io" } else { registry })
}
