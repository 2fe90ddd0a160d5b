//! `read_as`: turns a script or a query into one plain line for each command or statement.

use callgate_shell::Gap;
use callgate_sql::WipeKind;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Shell,
    Sql,
}

#[derive(Default)]
pub struct Lines {
    /// A null stands for what could not be read, of which no test can tell.
    pub lines: Vec<Value>,
    /// Some text was read piece by piece, which is enough to restrict a call but not to permit it.
    pub is_guesswork: bool,
}

impl Lines {
    pub fn add(&mut self, value: &Value, language: Language) {
        match (value, language) {
            (Value::String(text), Language::Shell) => self.add_script(text),
            (Value::String(text), Language::Sql) => self.add_batch(text),
            (Value::Array(items), _) => {
                items.iter().for_each(|item| self.add(item, language));
                // The list may be one program with its arguments.
                if language == Language::Shell && items.len() > 1 {
                    let words = items.iter().filter_map(Value::as_str).map(callgate_shell::quote);
                    self.add_script(&words.collect::<Vec<_>>().join(" "));
                }
            }
            _ => self.lines.push(Value::Null),
        }
    }

    fn add_script(&mut self, text: &str) {
        let script = callgate_shell::read(text, "");
        self.lines.extend(script.commands.iter().map(|command| command.to_string().into()));
        match script.gap {
            Some(Gap::Syntax) => self.is_guesswork = true,
            Some(Gap::ComputedProgram | Gap::Limit) => self.lines.push(Value::Null),
            None => {}
        }
    }

    fn add_batch(&mut self, text: &str) {
        let batch = callgate_sql::read(text);
        for statement in &batch.statements {
            self.lines.push(statement.to_string().into());
            // No pattern could list the conditions that pick every row, so each gets one spelling.
            for wipe in statement.wipes() {
                let verb = match wipe.kind {
                    WipeKind::DeleteAll => "delete from",
                    WipeKind::UpdateAll => "update",
                    _ => continue,
                };
                self.lines.push(format!("{verb} {} where true", wipe.target).into());
            }
        }
        self.lines.extend(batch.is_unreadable.then_some(Value::Null));
    }
}
