//! The login that `docker login` saved for a registry.

use super::{PackError, Packed};
use crate::base::config::Source;
use base64::prelude::*;
use serde_json::Value;
use std::path::PathBuf;
use std::process::Stdio;
use tokio::io::AsyncWriteExt;

pub const HUB: &str = "docker.io";
const HUB_ENTRY: &str = "https://index.docker.io/v1/";

pub enum RegistryLogin {
    /// `user:password` in Base64.
    Password(String),
    Refresh(String),
}

impl RegistryLogin {
    pub fn basic(self) -> Option<String> {
        if let Self::Password(encoded) = self { Some(format!("Basic {encoded}")) } else { None }
    }
}

pub async fn login(host: &str) -> Packed<Option<RegistryLogin>> {
    let folder = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let Some(file) = folder.map(|folder| folder.join("config.json")).filter(|file| file.exists()) else {
        return Ok(None);
    };
    let config: Value =
        Source::read(&file).and_then(|file| file.parse()).map_err(|error| PackError(error.summary))?;
    let name = if host == HUB { HUB_ENTRY } else { host };
    let helper = config["credHelpers"][name].as_str().or(config["credsStore"].as_str());
    if let Some(helper) = helper.filter(|helper| !helper.is_empty()) {
        return ask_helper(helper, name).await;
    }
    let is_ours = |entry: &str| {
        entry == name || entry.rsplit("://").next().and_then(|rest| rest.split('/').next()) == Some(host)
    };
    let entry = config["auths"].as_object().into_iter().flatten().find(|(entry, _)| is_ours(entry));
    let field = |key: &str| Some(entry?.1[key].as_str().filter(|text| !text.is_empty())?.to_owned());
    Ok(field("identitytoken")
        .map(RegistryLogin::Refresh)
        .or_else(|| field("auth").map(RegistryLogin::Password)))
}

async fn ask_helper(helper: &str, name: &str) -> Packed<Option<RegistryLogin>> {
    let program = format!("docker-credential-{helper}");
    let asking = async {
        let mut command = tokio::process::Command::new(&program);
        let mut child =
            command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(name.as_bytes()).await?;
        }
        tokio::time::timeout(super::source::PATIENCE, child.wait_with_output()).await?
    };
    let output = asking.await.map_err(|error| PackError(format!("cannot run {program}: {error}")))?;
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    Ok(answer["Username"].as_str().zip(answer["Secret"].as_str()).map(|(user, secret)| match user {
        "<token>" => RegistryLogin::Refresh(secret.to_owned()),
        user => RegistryLogin::Password(BASE64_STANDARD.encode(format!("{user}:{secret}"))),
    }))
}
