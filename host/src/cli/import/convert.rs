//! Turns one client's entry into a server of the config, with its secrets set apart.

use super::client_file::{ClientKind, Entry};
use super::variables::{self, Field, StaysDirect, variable_value};
use serde_json::{Map, Value, json};

/// What only the client can provide, and so keeps a server direct.
const CLIENT_ONLY: [(&str, &str); 13] = [
    ("authProviderType", "the client signs in to it"),
    ("targetServiceAccount", "the client signs in to it"),
    ("oauth", "it signs in with OAuth in the client"),
    ("auth", "it signs in with OAuth in the client"),
    ("oauth_resource", "it signs in with OAuth in the client"),
    ("headersHelper", "a command of the client's makes its headers"),
    ("http_headers_helper", "a command of the client's makes its headers"),
    ("envFile", "it reads an envFile; move those values to `env` first"),
    ("sandboxEnabled", "the client sandboxes it"),
    ("dev", "the client watches and debugs it"),
    ("environment_id", "it runs in another environment"),
    ("experimental_environment", "it runs in another environment"),
    ("disabled", "it is disabled"),
];
const SECRET_WORDS: [&str; 11] =
    ["key", "token", "secret", "pass", "auth", "credential", "cookie", "session", "dsn", "private", "pat"];
/// Stands for the reference to a secret until the server has its name.
pub const SECRET_MARK: char = '\u{1}';

pub struct Converted {
    /// The keys of `[servers.NAME]`. A sealed value is `SECRET_MARK` and its index in `secrets`.
    pub table: Map<String, Value>,
    /// A word for each secret's name, and its value.
    pub secrets: Vec<(String, String)>,
}

impl Converted {
    /// The URL and headers of a remote server, as its client sends them.
    pub fn remote(&self) -> Option<(String, Vec<(&str, String)>)> {
        let revealed = |value: &Value| {
            let marked = |index| format!("{SECRET_MARK}{index}{SECRET_MARK}");
            let secrets = self.secrets.iter().enumerate();
            secrets.fold(text_of(value), |text, (index, (_, secret))| text.replace(&marked(index), secret))
        };
        let headers = self.table.get("headers").and_then(Value::as_object).into_iter().flatten();
        Some((
            revealed(self.table.get("url")?),
            headers.map(|(name, value)| (name.as_str(), revealed(value))).collect(),
        ))
    }
}

struct Converter<'a> {
    entry: &'a Entry,
    client: ClientKind,
    secrets: Vec<(String, String)>,
}

pub fn convert(entry: &Entry, client: ClientKind) -> Result<Converted, StaysDirect> {
    let fields = &entry.fields;
    if let Some((_, cause)) =
        CLIENT_ONLY.iter().find(|(key, _)| !matches!(fields[*key], Value::Null | Value::Bool(false)))
    {
        return Err(StaysDirect::ClientOnly(cause));
    }
    let mut converter = Converter { entry, client, secrets: Vec::new() };
    let mut table =
        match (fields["command"].as_str(), fields["url"].as_str().or(fields["serverUrl"].as_str())) {
            _ if fields["enabled"] == false || entry.is_switched_off => return Err(StaysDirect::Disabled),
            (Some(command), _) => converter.child(command)?,
            (None, Some(url)) => converter.remote(url)?,
            (None, None) => return Err(StaysDirect::NoTarget),
        };
    table.retain(|_, value| !matches!(value, Value::Null) && *value != json!([]) && *value != json!({}));
    table.insert("on_drift".into(), "close_tools".into());
    Ok(Converted { table, secrets: converter.secrets })
}

impl Converter<'_> {
    fn child(&mut self, command: &str) -> Result<Map<String, Value>, StaysDirect> {
        let fields = &self.entry.fields;
        let mut args = Vec::new();
        let mut previous = String::new();
        for argument in fields["args"].as_array().into_iter().flatten().map(text_of) {
            let option = argument.split_once('=').map_or(
                if previous.starts_with('-') || previous.contains(':') { &previous } else { "" },
                |(option, _)| option,
            );
            let option =
                if argument.to_lowercase().starts_with("authorization:") { "authorization" } else { option };
            let is_value = !argument.starts_with('-') && previous != "-e" || argument.contains('=');
            args.push(self.value(&argument, if is_value { option } else { "" }, "arg")?);
            previous = argument;
        }
        let mut env = Map::new();
        for (name, value) in
            fields["env"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
        {
            let appended = (self.client == ClientKind::VsCode && name == "PATH").then_some("${PATH}:");
            env.insert(
                name.clone(),
                format!("{}{}", appended.unwrap_or_default(), self.table_value(&text_of(value), name, name)?)
                    .into(),
            );
        }
        // What the server got from the client's environment, it would not get from the gateway's.
        let listed = fields["env_vars"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|name| name.as_str().or(name["name"].as_str()));
        let passed_on = fields["args"]
            .as_array()
            .into_iter()
            .flat_map(|all| all.windows(2))
            .filter(|pair| pair[0] == "-e")
            .filter_map(|pair| pair[1].as_str());
        for (name, value) in
            listed.chain(passed_on).filter_map(|name| Some((name, std::env::var(name).ok()?)))
        {
            if !env.contains_key(name) {
                env.insert(name.to_owned(), self.literal(value, name, name).into());
            }
        }
        let own_folder = self.entry.folder.as_ref().map(|folder| escape(&folder.display().to_string()));
        if self.client == ClientKind::ClaudeCode {
            env.entry("CLAUDE_PROJECT_DIR").or_insert(own_folder.as_deref().unwrap_or("${project}").into());
        }
        let within = |path: String| match &own_folder {
            _ if path.starts_with(['/', '$']) => path,
            Some(folder) => format!("{folder}/{path}"),
            None => format!("${{project}}/{path}"),
        };
        // Claude Code starts a server in the project, whatever its entry says.
        let cwd = fields["cwd"]
            .as_str()
            .filter(|_| self.client != ClientKind::ClaudeCode)
            .map(|cwd| self.value(cwd, "", "cwd"))
            .transpose()?
            .map(within)
            .or(own_folder.clone());
        let command = self.value(command, "", "command")?;
        if own_folder.is_none() && command.contains('/') && !command.starts_with('/') {
            return Err(StaysDirect::CommandInProject);
        }
        let command = if command.contains('/') { within(command) } else { command };
        let isolation = (self.client != ClientKind::ClaudeDesktop).then_some("project");
        Ok(object(
            json!({ "command": command, "args": args, "env": env, "cwd": cwd, "isolation": isolation, "roots": isolation.and(Some("client")) }),
        ))
    }

    fn remote(&mut self, url: &str) -> Result<Map<String, Value>, StaysDirect> {
        let fields = &self.entry.fields;
        let expanded = variables::expand(url, Field::Plain, self.client, self.entry)?;
        let parsed = crate::base::config::web_url(&expanded).map_err(|_| StaysDirect::OtherTransport)?;
        let is_sse = fields["type"].as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("sse"));
        let has_token_in_path = parsed
            .path()
            .split('/')
            .any(|part| part.len() >= 24 && part.contains(|c: char| c.is_ascii_digit()));
        let url = self.literal(
            expanded,
            if parsed.query().is_some() || parsed.password().is_some() || has_token_in_path {
                "secret"
            } else {
                ""
            },
            "url",
        );
        let mut headers = Map::new();
        for (name, value) in
            ["headers", "http_headers"].iter().filter_map(|key| fields[*key].as_object()).flatten()
        {
            headers.insert(name.clone(), self.table_value(&text_of(value), "secret", name)?.into());
        }
        for (name, variable) in fields["env_http_headers"].as_object().into_iter().flatten() {
            headers.insert(
                name.clone(),
                self.literal(variable_value(&text_of(variable))?, "secret", name).into(),
            );
        }
        if let Some(variable) = fields["bearer_token_env_var"].as_str() {
            headers.insert(
                "Authorization".into(),
                format!("Bearer {}", self.literal(variable_value(variable)?, "secret", "token")).into(),
            );
        }
        Ok(object(json!({ "url": url, "headers": headers, "transport": is_sse.then_some("sse") })))
    }

    /// A value with the client's variables filled in, as the config must hold it.
    fn value(&mut self, template: &str, known_as: &str, word: &str) -> Result<String, StaysDirect> {
        let expanded = variables::expand(template, Field::Plain, self.client, self.entry)?;
        Ok(self.literal(expanded, known_as, word))
    }

    /// The same for a variable or a header.
    fn table_value(&mut self, template: &str, known_as: &str, word: &str) -> Result<String, StaysDirect> {
        let expanded = variables::expand(template, Field::InTable, self.client, self.entry)?;
        Ok(self.literal(expanded, known_as, word))
    }

    /// Seals a value if its name or its look says that it is a secret.
    fn literal(&mut self, value: String, known_as: &str, word: &str) -> String {
        let name = known_as.to_lowercase();
        let is_named_so = SECRET_WORDS
            .iter()
            .any(|secret| if secret.len() > 3 { name.contains(secret) } else { name.ends_with(secret) });
        let looks_random = value.len() >= 24
            && value.chars().all(|c| c.is_ascii_alphanumeric() || "_=+".contains(c))
            && value.contains(|c: char| c.is_ascii_digit());
        let is_place = value.contains(crate::base::config::PROJECT)
            || value.starts_with('/') && std::path::Path::new(&value).exists();
        if value.is_empty()
            || is_place
            || !is_named_so && !looks_random && crate::base::seal::mask_secrets(&value) == value
        {
            return escape(&value).replace(crate::base::config::PROJECT, "${project}");
        }
        self.secrets.push((word.to_owned(), value));
        format!("{SECRET_MARK}{}{SECRET_MARK}", self.secrets.len() - 1)
    }
}

/// Text that the config must not expand.
fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(map) = value { map } else { Map::new() }
}
