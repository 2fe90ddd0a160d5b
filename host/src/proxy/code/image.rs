//! Asks a container engine for an image's digest.

use super::CodeError;
use super::install::run_unconfined;
use crate::proxy::confinement::Program;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspected {
    #[serde(default)]
    id: String,
    #[serde(default)]
    repo_digests: Option<Vec<String>>,
}

/// The reference that names exactly the image which the engine has, or with `is_newest`, its registry has.
pub async fn exact_reference(
    server: &Program,
    reference: &str,
    is_newest: bool,
) -> Result<String, CodeError> {
    // The engine's own options, such as its context, come before its command.
    let own = server.args.iter().take_while(|word| !["run", "container"].contains(&word.as_str())).cloned();
    let engine = |words: &[&str]| Program {
        args: own.clone().chain(words.iter().map(|word| (*word).to_owned())).collect(),
        ..server.clone()
    };
    let inspect = async || {
        let found: Vec<Inspected> =
            serde_json::from_str(&run_unconfined(&engine(&["image", "inspect", reference])).await?)
                .unwrap_or_default();
        found
            .into_iter()
            .next()
            .ok_or_else(|| CodeError::Fetch(format!("the engine does not describe the image {reference}")))
    };
    let image = match inspect().await {
        // One that was built here has no registry to ask.
        Ok(image) if !is_newest || image.repo_digests.as_ref().is_none_or(Vec::is_empty) => image,
        _ => {
            run_unconfined(&engine(&["pull", reference])).await?;
            inspect().await?
        }
    };
    let digests = image.repo_digests.unwrap_or_default();
    let untagged = reference.split('@').next().map(|name| {
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name)
    });
    let of_same_repository = digests
        .iter()
        .find(|exact| exact.split('@').next().zip(untagged).is_some_and(|(own, asked)| own.ends_with(asked)));
    let exact = of_same_repository.or(digests.first()).unwrap_or(&image.id);
    let is_exact = exact.rsplit(':').next().is_some_and(|hash| hash.len() == 64) && !exact.starts_with('-');
    is_exact
        .then(|| exact.clone())
        .ok_or_else(|| CodeError::Fetch(format!("the engine gives no digest for the image {reference}")))
}

/// Leaves a container no network, and nothing of the machine's to write. `at` is the image's place among the arguments.
pub fn cut_off(args: &mut Vec<String>, at: usize) {
    let from_image = args.split_off(at);
    let mut words = std::mem::take(args).into_iter();
    while let Some(word) = words.next() {
        let (option, attached) = match word.strip_prefix("-v").filter(|rest| !rest.is_empty()) {
            Some(rest) => ("-v", Some(rest.trim_start_matches('='))),
            None => word.split_once('=').map_or((&*word, None), |(option, value)| (option, Some(value))),
        };
        let mut value = || attached.map(str::to_owned).or_else(|| words.next()).unwrap_or_default();
        match option {
            "--privileged" => {}
            "--network" | "--net" | "-p" | "--publish" | "--pid" | "--ipc" | "--device" | "--cap-add"
            | "--volumes-from" | "--name" => drop(value()),
            "-v" | "--volume" | "--mount" => args.extend(read_only(option == "--mount", &value())),
            _ => args.push(word.clone()),
        }
    }
    args.push("--network=none".into());
    args.extend(from_image);
}

/// A socket can be used however it is mounted, so it is left out.
fn read_only(is_long_form: bool, mount: &str) -> Option<String> {
    let parts: Vec<_> = mount.split(':').collect();
    match parts[..] {
        _ if mount.contains(".sock") => None,
        _ if is_long_form => Some(format!("--mount={mount},readonly")),
        [source, target, ..] => Some(format!("--volume={source}:{target}:ro")),
        _ => Some(format!("--volume={mount}")),
    }
}
