//! `${VAR}`, `${VAR:-default}`, `${file:PATH}`, `${secret:NAME}` and `${project}`.

use super::{BASE_ENVIRONMENT, ConfigError, Source};
use std::path::Path;

/// Stands for `${project}` until a child starts. No real argument can hold a NUL.
pub const PROJECT: &str = "\0project\0";

#[derive(Clone, Debug, thiserror::Error)]
pub enum ExpandError {
    #[error("`${{` is not closed; write `$${{` for a literal one")]
    Unclosed,
    #[error("the environment variable {0} is not set; set it, or use ${{secret:NAME}}")]
    UnsetVariable(String),
    #[error("the secret {0} is not set; run `callgate secret set {0}`")]
    UnsetSecret(String),
    #[error("the secret {0} does not open; set it again")]
    DamagedSecret(String),
    #[error("the store cannot hold its own password; use ${{file:PATH}} or a variable")]
    OwnPassword,
    #[error("{}", .0.summary)]
    File(#[from] ConfigError),
}

pub struct Expansion<'a> {
    source: &'a Source,
    secret: &'a dyn Fn(&str) -> Result<String, ExpandError>,
    /// The expanded values that are credentials.
    pub secrets: Vec<String>,
}

impl<'a> Expansion<'a> {
    pub fn new(source: &'a Source, secret: &'a dyn Fn(&str) -> Result<String, ExpandError>) -> Self {
        Self { source, secret, secrets: Vec::new() }
    }

    /// Expands a command, argument or folder, where a variable is seldom a credential.
    pub fn text(&mut self, template: &str) -> Result<String, ExpandError> {
        self.expand(template, false)
    }

    /// Expands a header, a URL or an environment value, where a variable is taken for a credential.
    pub fn credential(&mut self, template: &str) -> Result<String, ExpandError> {
        self.expand(template, true)
    }

    fn expand(&mut self, mut rest: &str, variables_are_secret: bool) -> Result<String, ExpandError> {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            text += before;
            // `$${` is a literal `${`.
            if before.ends_with('$') {
                text.push('{');
                rest = after;
                continue;
            }
            let (name, after) = after.split_once('}').ok_or(ExpandError::Unclosed)?;
            let (value, is_secret) = self.look_up(name, variables_are_secret)?;
            text += &value;
            self.secrets.extend(is_secret.then_some(value));
            rest = after;
        }
        Ok(text + rest)
    }

    fn look_up(&self, name: &str, variables_are_secret: bool) -> Result<(String, bool), ExpandError> {
        if name == "project" {
            return Ok((PROJECT.to_owned(), false));
        }
        if let Some(secret) = name.strip_prefix("secret:") {
            return Ok(((self.secret)(secret)?, true));
        }
        if let Some(path) = name.strip_prefix("file:") {
            let file = Source::read(&self.source.resolve(Path::new(path)))?;
            return Ok((file.text.trim_end_matches(['\r', '\n']).to_owned(), true));
        }
        let (variable, default) =
            name.split_once(":-").map_or((name, None), |(variable, default)| (variable, Some(default)));
        match (std::env::var(variable), default) {
            (Ok(value), _) => {
                let is_place = BASE_ENVIRONMENT.contains(&variable)
                    || value.starts_with('/') && Path::new(&value).exists();
                Ok((value, variables_are_secret && !is_place))
            }
            (Err(_), Some(default)) => Ok((default.to_owned(), false)),
            (Err(_), None) => Err(ExpandError::UnsetVariable(variable.to_owned())),
        }
    }
}

/// The paths in a template's `${file:PATH}` references.
pub(super) fn files(template: &str) -> impl Iterator<Item = &Path> {
    template.split("${file:").skip(1).filter_map(|rest| rest.split_once('}')).map(|(path, _)| Path::new(path))
}
