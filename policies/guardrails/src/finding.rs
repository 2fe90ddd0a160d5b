//! What the checks find. A grant is bound to a finding's id and text, so the text names what is at stake.

use callgate_shell::{Command, UNKNOWN};
use serde::Deserialize;

/// Each is a setting.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Secrets,
    DestructiveCommands,
    CredentialFiles,
    Tampering,
    UncommittedWork,
    DatabaseWipes,
    DownloadedCode,
    Exfiltration,
    Footholds,
    PublicExposure,
    UnreadableCommands,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub kind: Kind,
    name: &'static str,
    pub text: String,
    pub is_at_most_audited: bool,
}

#[derive(Default)]
pub struct Findings(Vec<Finding>);

/// A finding's name within its kind, and what the command does, as in ("disk", "erases a disk").
pub type Effect = (&'static str, &'static str);

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Secrets => "secrets",
            Self::DestructiveCommands => "destructive_commands",
            Self::CredentialFiles => "credential_files",
            Self::Tampering => "tampering",
            Self::UncommittedWork => "uncommitted_work",
            Self::DatabaseWipes => "database_wipes",
            Self::DownloadedCode => "downloaded_code",
            Self::Exfiltration => "exfiltration",
            Self::Footholds => "footholds",
            Self::PublicExposure => "public_exposure",
            Self::UnreadableCommands => "unreadable_commands",
        }
    }
}

impl Finding {
    pub fn id(&self) -> String {
        format!("{}.{}", self.kind.name(), self.name)
    }
}

impl Findings {
    /// `target` tells this finding from others of its name, and may be empty.
    pub fn add(&mut self, kind: Kind, name: &'static str, sentence: &str, target: &str) {
        let text = if target.is_empty() { sentence.to_owned() } else { format!("{sentence}: {target}") };
        self.0.push(Finding { kind, name, text, is_at_most_audited: false });
    }

    pub fn command_does(&mut self, kind: Kind, (name, effect): Effect, target: &str) {
        self.add(kind, name, &format!("the command {effect}"), target);
    }

    /// With the command itself as its target.
    pub fn note(&mut self, kind: Kind, effect: Option<Effect>, command: &Command) {
        if let Some(effect) = effect {
            self.command_does(kind, effect, &outline(command));
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Adds words to each finding from the one at `first` on.
    pub fn qualify(&mut self, first: usize, words: impl Fn() -> String) {
        self.0[first..].iter_mut().for_each(|finding| finding.text.push_str(&words()));
    }

    /// Binds to the whole text each finding whose words leave open what happens: its target is known only
    /// as it runs, or it plants something whose content is what matters.
    pub fn bind_open_ones(&mut self, first: usize, text: &str) {
        let is_open =
            |finding: &&mut Finding| finding.kind == Kind::Footholds || finding.text.contains(['$', UNKNOWN]);
        let mut known = None;
        for finding in self.0[first..].iter_mut().filter(is_open) {
            let fingerprint = known.get_or_insert_with(|| crate::commands::fingerprint(text));
            finding.text.push_str(&format!(" ({fingerprint})"));
        }
    }

    pub fn at_most_audit_last(&mut self, is_at_most_audited: bool) {
        if let Some(last) = self.0.last_mut() {
            last.is_at_most_audited = is_at_most_audited;
        }
    }

    /// Takes what was found in a string that may be no command at all.
    pub fn take_readable(&mut self, other: Self) {
        self.0.extend(other.0.into_iter().filter(|finding| finding.kind != Kind::UnreadableCommands));
    }

    /// Sorted by kind, each once.
    pub fn finish(mut self) -> Vec<Finding> {
        self.0.sort_unstable();
        self.0.dedup();
        self.0
    }
}

/// A command without what may be a password, since a finding is stored in clear.
pub fn outline(command: &Command) -> String {
    let is_secret = |word: &str| {
        let name = word.split('=').next().unwrap_or_default().to_ascii_lowercase();
        word.starts_with('-')
            && ["pass", "secret", "token", "auth", "user", "header"].iter().any(|part| name.contains(part))
    };
    let takes_login = matches!(
        &*command.program,
        "curl" | "wget" | "http" | "redis-cli" | "valkey-cli" | "useradd" | "usermod" | "sqlcmd"
    ) || command.program.starts_with("m");
    let (mut shown, mut skips_next) = (command.program.clone(), false);
    for word in &command.arguments {
        let is_login =
            takes_login && ["-p", "-P", "-a", "-u", "-H", "-d"].iter().any(|option| word.starts_with(option));
        let is_hidden = is_secret(word) || is_login;
        let has_separate_value =
            is_hidden && !word.contains('=') && (word.len() == 2 || word.starts_with("--"));
        if !std::mem::replace(&mut skips_next, has_separate_value) && !is_hidden {
            shown.extend([" ", &callgate_shell::network::without_login(word)]);
        }
    }
    match command.folder.as_str() {
        "" => shown,
        folder => format!("{shown}, in {folder}"),
    }
}
