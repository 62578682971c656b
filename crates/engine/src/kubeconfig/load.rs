//! Reads kubeconfigs, and the files that they name, within limits. The client library would read them to any length.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::Kubeconfig;

use super::read_all;
use crate::text_file;

/// Of a CA bundle, a certificate, a key or a token.
const MAX_CREDENTIAL_BYTES: u64 = 4 << 20;

/// The first file to set a value wins, as in kubectl.
pub fn load(files: &[PathBuf]) -> anyhow::Result<Kubeconfig> {
    files.iter().zip(read_all(files)?).try_fold(Kubeconfig::default(), |merged, (file, text)| {
        let parsed = parse(file, &text).and_then(|next| Ok(merged.merge(next)?));
        parsed.with_context(|| format!("cannot read the kubeconfig {}", file.display()))
    })
}

/// kube's parser refuses more than 32 comment lines in a row, as where a cluster has been commented out.
fn without_comments(text: &str) -> String {
    text.lines().flat_map(|line| [if line.trim_start().starts_with('#') { "" } else { line }, "\n"]).collect()
}

fn parse(file: &Path, text: &str) -> anyhow::Result<Kubeconfig> {
    let mut config =
        Kubeconfig::from_yaml(text).or_else(|_| Kubeconfig::from_yaml(&without_comments(text))).map_err(|error| {
            // The parser goes on to quote the file, which may hold a token.
            let cause = anyhow::Error::new(error).root_cause().to_string();
            anyhow!(joinctl_model::redact::text(cause.lines().next().unwrap_or_default()))
        })?;
    let mut paths = Vec::new();
    for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        paths.extend(&mut cluster.certificate_authority);
    }
    for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        paths.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file].into_iter().flatten());
        // A bare name is looked up in PATH.
        paths.extend(user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|program| program.contains('/')));
    }
    let folder = file.parent().unwrap_or(Path::new(""));
    for path in paths.into_iter().filter(|path| !path.is_empty()) {
        *path = folder.join(&*path).to_string_lossy().into_owned();
    }
    Ok(config)
}

/// Checks the files that one context names. Those of other contexts are never opened.
pub fn check_credentials(config: &mut Kubeconfig, context: &str) -> anyhow::Result<()> {
    let named = config.contexts.iter().find(|named| named.name == context);
    let Some(context) = named.and_then(|named| named.context.as_ref()) else { return Ok(()) };
    let cluster = config.clusters.iter_mut().find(|named| named.name == context.cluster);
    if let Some(cluster) = cluster.and_then(|named| named.cluster.as_mut()) {
        let encoded = |bytes: Vec<u8>| STANDARD.encode(bytes);
        check(&mut cluster.certificate_authority, &mut cluster.certificate_authority_data, encoded)?;
    }
    let user = config.auth_infos.iter_mut().find(|named| Some(&named.name) == context.user.as_ref());
    if let Some(user) = user.and_then(|named| named.auth_info.as_mut()) {
        check(&mut user.client_certificate, &mut user.client_certificate_data, |bytes| STANDARD.encode(bytes))?;
        check(&mut user.client_key, &mut user.client_key_data, |bytes| STANDARD.encode(bytes).into())?;
        check(&mut user.token_file, &mut user.token, |bytes| String::from_utf8_lossy(&bytes).trim().into())?;
    }
    Ok(())
}

/// A pipe can be read only once, so its content moves inline. A regular file stays named, because it may be renewed.
fn check<T>(path: &mut Option<String>, inline: &mut Option<T>, convert: fn(Vec<u8>) -> T) -> anyhow::Result<()> {
    let Some(file) = path.as_deref().map(Path::new).filter(|file| inline.is_none() && file.exists()) else {
        return Ok(());
    };
    let bytes =
        text_file::bytes(file, MAX_CREDENTIAL_BYTES).with_context(|| format!("cannot read {}", file.display()))?;
    if !file.is_file() {
        *inline = Some(convert(bytes));
        *path = None;
    }
    Ok(())
}
