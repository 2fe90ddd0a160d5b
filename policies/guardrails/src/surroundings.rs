//! What decides where a script's commands act, beside their own words: variables, hosts and containers.

use crate::finding::outline;
use callgate_shell::network::without_login;
use callgate_shell::{Command, UNKNOWN, is_among};

const MOST_SHOWN: usize = 8;
const SECRET_WORDS: [&str; 6] = ["PASS", "PWD", "SECRET", "TOKEN", "KEY", "AUTH"];

/// All that the script has set up so far. Counting too much only makes a grant narrower.
#[derive(Default)]
pub struct Surroundings {
    parts: Vec<String>,
    is_incomplete: bool,
}

impl Surroundings {
    pub fn take_in(&mut self, command: &Command) {
        let program = command.program.as_str();
        let chooses_target = match program {
            "ssh" | "autossh" | "chroot" | "source" | "." | "dotenv" | "aws-vault" | "kubectx" | "kubens" => {
                true
            }
            "docker" | "podman" | "nerdctl" | "docker-compose" | "kubectl" | "oc" | "heroku" => {
                command.has("exec run debug use use-context")
            }
            "gcloud" | "az" | "terraform" | "tofu" | "pulumi" => command.has("set select activate"),
            _ => false,
        };
        if chooses_target {
            self.add(outline(command));
        }
        if is_among(program, "export declare typeset") {
            command.operands().filter_map(shown_assignment).for_each(|assignment| self.add(assignment));
        }
    }

    /// Words to follow a finding. They hold [`UNKNOWN`] if something is left out.
    pub fn describe(&self) -> String {
        match (self.parts.is_empty(), self.is_incomplete) {
            (true, _) => String::new(),
            (false, false) => format!(", after {}", self.parts.join(", ")),
            (false, true) => format!(", after {}, {UNKNOWN}", self.parts.join(", ")),
        }
    }

    fn add(&mut self, part: String) {
        if self.parts.len() == MOST_SHOWN {
            self.is_incomplete = true;
        } else if !self.parts.contains(&part) {
            self.parts.push(part);
        }
    }
}

/// A finding is stored in clear, so a value that may be a secret is not shown.
fn shown_assignment(word: &str) -> Option<String> {
    let (name, value) = word.split_once('=')?;
    let upper = name.to_ascii_uppercase();
    let is_plain = value.len() <= 100
        && !value.contains([' ', '=', '\n'])
        && (value.contains("://") || !value.contains('@'));
    match is_plain && !SECRET_WORDS.iter().any(|secret| upper.contains(secret)) {
        true => Some(format!("{name}={}", without_login(value))),
        false => Some(format!("{name}={UNKNOWN}")),
    }
}
