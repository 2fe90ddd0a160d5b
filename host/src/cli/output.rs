//! Writing to a terminal. Every piece of foreign text passes through here, and stays text.

use crate::base::offload;
use anstyle::{AnsiColor, Style};
use anyhow::{Result, bail};
use callgate_core::text::{visible, visible_line};
use serde_json::Value;
use std::fmt::Display;
use std::io::{IsTerminal, Write};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Prints a line. Its text must be the program's own, or have passed through this module.
macro_rules! say {
    ($($argument:tt)*) => { $crate::cli::output::line(format_args!($($argument)*)) };
}

pub fn line(text: std::fmt::Arguments) {
    if writeln!(anstream::stdout(), "{text}")
        .is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        std::process::exit(141);
    }
}

pub fn error(error: &anyhow::Error) {
    let _ = writeln!(anstream::stderr(), "{} {}", paint(RED, "error:"), visible(&format!("{error:#}")));
}

/// Foreign text on one line.
pub fn safe(text: impl Display) -> String {
    visible_line(&text.to_string()).into_owned()
}

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", safe(text))
}

/// A JSON value as a table cell.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => safe(text),
        Value::Array(items) if items.is_empty() => "-".to_owned(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => safe(other),
    }
}

/// A state's name, in the colour of how good it is.
pub fn state(name: &str) -> String {
    paint(style_of(name), name)
}

pub fn name_of(value: impl serde::Serialize) -> String {
    cell(&serde_json::json!(value))
}

fn style_of(name: &str) -> Style {
    match name {
        "allow" | "ok" | "verified" | "clean" | "approved" | "covered" | "enforce" => GREEN,
        "sanitize" | "pending_approval" | "pending" | "degraded" | "quarantine" | "flagged" | "warn"
        | "gap" | "shadow" => YELLOW,
        "deny" | "denied" | "down" | "changed" | "quarantined" | "block" | "blocked" | "error" => RED,
        _ => Style::new(),
    }
}

pub fn json(text: &str) {
    say!("{}", callgate_core::json::escape_invisible(&callgate_core::json::on_one_line(text.to_owned(), "")));
}

pub fn json_of(value: &impl serde::Serialize) -> Result<()> {
    json(&serde_json::to_string(value)?);
    Ok(())
}

/// Prints records under the given fields, or `empty` if there are none.
pub fn table(records: &[impl serde::Serialize], fields: &[&str], empty: &str) {
    if records.is_empty() {
        return say!("{empty}");
    }
    let titles = fields.iter().map(|field| field.to_uppercase().replace('_', " ")).collect();
    let rows: Vec<Vec<String>> = std::iter::once(titles)
        .chain(
            records
                .iter()
                .map(|record| serde_json::json!(record))
                .map(|record| fields.iter().map(|field| cell(&record[*field])).collect()),
        )
        .collect();
    let widths: Vec<usize> = (0..fields.len())
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(48))
        .collect();
    for (index, row) in rows.iter().enumerate() {
        let padded = row.iter().zip(&widths).map(|(text, width)| {
            paint(if index == 0 { DIM } else { style_of(text) }, text)
                + &" ".repeat(width.saturating_sub(text.chars().count()) + 2)
        });
        say!("{}", padded.collect::<String>().trim_end());
    }
}

/// Prints a record's fields that have a value, one a line.
pub fn fields(record: &impl serde::Serialize, fields: &[&str]) {
    let record = serde_json::json!(record);
    for field in fields.iter().filter(|field| cell(&record[**field]) != "-") {
        say!("{} {}", paint(DIM, format!("{:<16}", field.replace('_', " "))), state(&cell(&record[*field])));
    }
}

/// Reads one answer from the person at the terminal.
pub fn ask(question: &str) -> Result<String> {
    if !std::io::stdin().is_terminal() {
        bail!("there is no terminal to ask \"{question}\" at");
    }
    // What was typed before the question was shown is no answer to it.
    let _ = rustix::termios::tcflush(std::io::stdin(), rustix::termios::QueueSelector::IFlush);
    let mut answer = String::new();
    write!(anstream::stdout(), "{} ", paint(BOLD, question))?;
    std::io::stdout().flush()?;
    if offload::blocking(|| std::io::stdin().read_line(&mut answer))? == 0 {
        bail!("the terminal was closed");
    }
    Ok(answer.trim().to_owned())
}

/// The terminal does not show what is typed.
pub fn ask_unseen(question: &str) -> Result<String> {
    use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
    let shown = tcgetattr(std::io::stdin())?;
    let mut hidden = tcgetattr(std::io::stdin())?;
    hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    tcsetattr(std::io::stdin(), OptionalActions::Now, &hidden)?;
    let typed = ask(question);
    tcsetattr(std::io::stdin(), OptionalActions::Now, &shown)?;
    typed
}

pub fn confirm(question: &str) -> Result<bool> {
    Ok(["y", "yes"].contains(&ask(&format!("{question} [y/N]"))?.to_lowercase().as_str()))
}
