//! The front matter of a `SKILL.md`, a command or a subagent.

use serde_json::{Map, Value};

#[derive(Debug, Default, PartialEq)]
pub struct FrontMatter {
    pub name: Option<String>,
    /// Tools that run without asking while the skill is loaded. It does not limit the skill to them.
    pub pre_approved: Vec<String>,
    pub has_hooks: bool,
    /// The skills that a subagent loads as it starts.
    pub preloaded_skills: Vec<String>,
    /// It runs in a subagent of its own, and which one that is.
    pub forks: bool,
    pub subagent: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FrontMatterError {
    #[error("the file is empty")]
    Empty,
    #[error("the front matter has no closing `---`")]
    Unclosed,
    #[error("the front matter is not YAML: {0}")]
    NotYaml(String),
}

impl FrontMatter {
    /// A file with no front matter has an empty one.
    pub fn read(text: &str) -> Result<Self, FrontMatterError> {
        if text.trim().is_empty() {
            return Err(FrontMatterError::Empty);
        }
        let mut lines = text.trim_start().lines();
        if lines.next().is_none_or(|first| first.trim_end() != "---") {
            return Ok(Self::default());
        }
        let length =
            lines.clone().position(|line| line.trim_end() == "---").ok_or(FrontMatterError::Unclosed)?;
        let lines: Vec<&str> = lines.take(length).collect();
        let parse = |yaml: String| serde_saphyr::from_str::<Option<Map<String, Value>>>(&yaml);
        // Agents accept a bare value such as `description: Use when: ...`, which YAML does not.
        let fields = parse(lines.join("\n"))
            .or_else(|error| parse(quote_bare_values(&lines)).map_err(|_| error))
            .map_err(|error| FrontMatterError::NotYaml(error.without_snippet().to_string()))?
            .unwrap_or_default();
        let field = |name: &str| {
            fields
                .iter()
                .find(|(key, _)| key.replace('_', "-").eq_ignore_ascii_case(name))
                .map(|field| field.1)
        };
        let text = |name: &str| field(name).and_then(Value::as_str);
        let listed = |name: &str| {
            let items = field(name)
                .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
            items.iter().filter_map(Value::as_str).flat_map(split_tools)
        };
        let forks = text("context") == Some("fork");
        Ok(Self {
            name: text("name").map(str::to_owned),
            pre_approved: listed("allowed-tools").collect(),
            preloaded_skills: listed("skills")
                .map(|name| name.trim_matches(['[', ']', '"', '\'']).to_owned())
                .collect(),
            forks,
            subagent: text("agent").filter(|_| forks).map(str::to_owned),
            has_hooks: field("hooks").is_some(),
        })
    }
}

/// The names that a client could still make out in front matter that is not YAML.
pub fn salvage(text: &str) -> FrontMatter {
    let lines = text.trim_start().lines().skip(1).take_while(|line| line.trim_end() != "---");
    let mut front = FrontMatter::default();
    let mut key = "";
    for line in lines {
        let field = line.split_once(':').filter(|_| !line.starts_with([' ', '\t', '-']));
        let value = field.map_or(line, |(_, value)| value).trim().trim_matches(['"', '\'']);
        key = field.map_or(key, |(key, _)| key.trim());
        match key {
            "name" if field.is_some() => front.name = Some(value.to_owned()),
            "agent" if field.is_some() => front.subagent = Some(value.to_owned()),
            "skills" => {
                front.preloaded_skills.extend(split_tools(&value.replace(['[', ']', '"', '\''], " ")))
            }
            _ => {}
        }
    }
    front
}

fn quote_bare_values(lines: &[&str]) -> String {
    let requote = |(index, line): (usize, &&str)| {
        let continues = lines.get(index + 1).is_some_and(|next| next.starts_with([' ', '\t']));
        let field = line.split_once(": ").filter(|(key, value)| {
            let is_list = key.eq_ignore_ascii_case("allowed-tools") && value.trim_start().starts_with('[');
            !key.starts_with([' ', '\t', '#'])
                && !value.trim().is_empty()
                && !value.trim_start().starts_with(['|', '>'])
                && !is_list
        });
        match field {
            Some((key, value)) if continues => format!("{key}: >\n {}", value.trim()),
            Some((key, value)) => {
                format!("{key}: {}", crate::json::quote(value.trim().trim_matches(['"', '\''])))
            }
            None => line.replace('\t', "  "),
        }
    };
    lines.iter().enumerate().map(requote).collect::<Vec<_>>().join("\n")
}

/// Splits at commas and spaces, but not inside parentheses.
fn split_tools(list: &str) -> Vec<String> {
    let mut depth = 0;
    let separates = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth <= 0 && (c == ',' || c.is_whitespace())
    };
    list.split(separates).filter(|tool| !tool.is_empty()).map(str::to_owned).collect()
}

#[test]
fn front_matter_is_read_as_people_write_it() {
    for text in [
        "---\nname: a\nallowed-tools: Read Bash(git add *)\n---\nBody",
        "\r\n--- \r\nName: a\r\nallowed_tools: Read, Bash(git add *)\r\n---\r\n",
        "---\nname: 'a'\ndescription: Use when: it rains\nallowed-tools:\n  - Read\n  - Bash(git add *)\n---",
        "---\n# a comment\nname: a\nargument-hint: [one] [two]\ndescription: One: two\n  three: four\nallowed-tools: [Read, \"Bash(git add *)\"]\n---",
    ] {
        let front = FrontMatter::read(text).unwrap();
        assert_eq!(
            (front.name.as_deref(), front.pre_approved),
            (Some("a"), vec!["Read".into(), "Bash(git add *)".into()]),
            "{text}"
        );
    }
    for text in ["", "---\nname: a\nBody", "---\n- a list\n---", "---\nname: a\nname: b\n---"] {
        assert!(FrontMatter::read(text).is_err(), "{text}");
    }
}
