//! Sees through the commands that only start another: `env`, a shell's `-c`, and `uv run`.

use super::own_code::Program;
use std::path::{Path, PathBuf};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
const SEPARATORS: [&str; 5] = ["&&", "||", ";", "|", "&"];
const UV_FOLDER_OPTIONS: [&str; 2] = ["--directory", "--project"];
const MOST_LAYERS: usize = 4;
pub const NPM_CACHE: &str = "~/.npm";
pub const UV_CACHE: &str = "~/.cache/uv";
pub const NODE_RUNNERS: [&str; 7] = ["npx", "npm", "pnpx", "pnpm", "yarn", "bunx", "bun"];

impl Program {
    pub fn is_one_of(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.path.ends_with(name))
    }

    pub fn is_uv_run(&self) -> bool {
        self.is_one_of(&["uv"]) && self.args.iter().any(|word| word == "run")
    }

    /// What it comes to run, as far as its words tell. Most commands are just themselves.
    pub fn commands(&self) -> Vec<Self> {
        let unwrapped = |all: Vec<Self>, _| all.into_iter().flat_map(Self::without_launcher).collect();
        (0..MOST_LAYERS).fold(vec![self.clone()], unwrapped)
    }

    fn without_launcher(self) -> Vec<Self> {
        let is_text_next =
            |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
        let text = self.args.iter().skip_while(|word| !is_text_next(word)).nth(1);
        match text {
            Some(text) if self.is_one_of(&SHELLS) => self.commands_in(text),
            _ if self.is_one_of(&["env"]) => self.running(&self.args).into_iter().collect(),
            _ if self.is_uv_run() => vec![self.in_uv_folder()],
            _ => vec![self],
        }
    }

    fn commands_in(&self, text: &str) -> Vec<Self> {
        let spaced = text.replace([';', '\n'], " ; ").replace("&&", " && ");
        let words = shlex::split(&spaced).unwrap_or_default();
        let mut shell = self.clone();
        let mut commands = Vec::new();
        for words in words.split(|word| SEPARATORS.contains(&word.as_str())) {
            let words: Vec<_> = words.iter().map(|word| word.replace("$HOME/", "~/")).collect();
            match &words[..] {
                [cd, folder] if cd == "cd" => shell.folder = Some(shell.path_of(folder)),
                _ => commands.extend(shell.running(&words)),
            }
        }
        commands
    }

    /// The command that follows any variables and options.
    fn running(&self, words: &[String]) -> Option<Self> {
        let start =
            words.iter().position(|word| word != "exec" && !word.starts_with('-') && !word.contains('='))?;
        let name = &words[start];
        let path = if name.contains('/') { self.path_of(name) } else { name.into() };
        let mut command = Self { path, args: words[start + 1..].to_vec(), ..self.clone() };
        let variables = words[..start].iter().filter_map(|word| word.split_once('='));
        variables
            .filter(|(_, value)| !value.contains('$'))
            .for_each(|(name, value)| command.set(name, value));
        Some(command)
    }

    fn in_uv_folder(mut self) -> Self {
        let names_folder =
            |word: &String| UV_FOLDER_OPTIONS.contains(&word.split('=').next().unwrap_or_default());
        if let Some(at) = self.args.iter().position(names_folder) {
            let option = self.args.remove(at);
            let attached = option.split_once('=').map(|(_, folder)| folder.to_owned());
            let folder = attached.or_else(|| (at < self.args.len()).then(|| self.args.remove(at)));
            self.folder = Some(self.path_of(&folder.unwrap_or_default()));
        }
        self
    }

    /// Where the installers that it runs keep packages, whose files may have any name.
    pub fn installers_caches(&self) -> Vec<PathBuf> {
        let commands = self.commands();
        let runs = |names: &[&str]| commands.iter().any(|command| command.is_one_of(names));
        let of_npm = runs(&NODE_RUNNERS).then(|| self.homes().places(NPM_CACHE).collect());
        let of_uv = runs(&["uv", "uvx"]).then(|| self.uv_caches());
        of_npm.into_iter().chain(of_uv).flatten().collect()
    }

    fn uv_caches(&self) -> Vec<PathBuf> {
        let moved = self.variable("XDG_CACHE_HOME").map(|folder| Path::new(folder).join("uv"));
        let named =
            self.variable("UV_CACHE_DIR").map(PathBuf::from).or(moved).filter(|path| path.is_absolute());
        self.homes().places(UV_CACHE).chain(named).collect()
    }
}
