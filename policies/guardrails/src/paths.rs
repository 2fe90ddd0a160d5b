//! Paths in one spelling, so that they can be compared.

/// Lower case, with `.` and `..` resolved, `~` for any home folder, and a slash at both ends.
pub struct Normal(String);

impl Normal {
    pub fn of(path: &str) -> Self {
        let mut path = path.trim().to_lowercase();
        if path.as_bytes().contains(&b'%') {
            path = path.replace("%2e", ".").replace("%2f", "/");
        }
        let path = path.strip_prefix("file://").unwrap_or(&path);
        let is_rooted = path.starts_with(['/', '\\']) || path.get(1..2) == Some(":");
        let mut parts: Vec<&str> = Vec::new();
        for part in path.split(['/', '\\']) {
            match (part, parts.as_slice()) {
                ("" | ".", _) => {}
                (_, []) if is_rooted && part.len() == 2 && part.ends_with(':') => {}
                ("..", []) if is_rooted => {}
                ("..", [.., last]) if !["..", "~"].contains(last) => _ = parts.pop(),
                _ => parts.push(part),
            }
        }
        let home_length = match parts.as_slice() {
            ["home" | "users", _, ..] if is_rooted => 2,
            ["root", ..] if is_rooted => 1,
            ["$home" | "${home}" | "%userprofile%" | "$env:userprofile", ..] => 1,
            [first, ..] if first.starts_with('~') => 1,
            _ => 0,
        };
        let mut normal = String::with_capacity(path.len() + 3);
        normal.push_str(if home_length > 0 { "/~" } else { "" });
        normal.extend(parts[home_length..].iter().flat_map(|part| ["/", part]).chain(["/"]));
        Self(normal)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    }

    /// Without a slash at its end, and so empty for a file with no folder.
    pub fn folder(&self) -> &str {
        self.0.trim_end_matches('/').rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn extension(&self) -> &str {
        self.name().rsplit_once('.').map_or("", |(_, extension)| extension)
    }

    pub fn parts(&self) -> Vec<&str> {
        self.0.split('/').filter(|part| !part.is_empty()).collect()
    }

    /// What follows each slash. Comparing these is quicker than a search for each of many parts.
    pub fn tails(&self) -> Tails<'_> {
        let slashes = self.0.bytes().enumerate().filter(|(_, byte)| *byte == b'/');
        Tails(slashes.map(|(at, _)| &self.0.as_bytes()[at + 1..]).collect())
    }
}

pub struct Tails<'a>(Vec<&'a [u8]>);

impl Tails<'_> {
    pub fn any_starts_with(&self, part: &str) -> bool {
        let Some((first, rest)) = part.as_bytes().split_first() else { return true };
        self.0.iter().any(|tail| tail.first() == Some(first) && tail[1..].starts_with(rest))
    }
}

pub fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

/// Whether a shell pattern matches a name. A bracket stands for any one character.
pub fn glob_matches(pattern: &str, name: &str) -> bool {
    if let Some((before, (members, after))) =
        pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let rest = if after.contains('{') { "*" } else { after };
        return members.split(',').any(|member| glob_matches(&[before, member, rest].concat(), name));
    }
    let (mut pattern, mut name, mut after_star) = (pattern.as_bytes(), name.as_bytes(), None);
    loop {
        let bracket = pattern.iter().position(|byte| *byte == b']').filter(|_| pattern[0] == b'[');
        match (pattern, name) {
            ([], []) => return true,
            ([b'*', rest @ ..], _) => (pattern, after_star) = (rest, Some((rest, name))),
            ([first, ..], [own, rest @ ..]) if *first == b'?' || first == own || bracket.is_some() => {
                (pattern, name) = (&pattern[bracket.unwrap_or(0) + 1..], rest);
            }
            _ => match after_star {
                Some((rest, [_, later @ ..])) => {
                    (pattern, name, after_star) = (rest, later, Some((rest, later)))
                }
                _ => return false,
            },
        }
    }
}

/// Whether a path is a whole project, a home folder or more.
pub fn is_whole_tree(path: &str) -> bool {
    let normal = Normal::of(path);
    let mut parts = normal.parts();
    parts.pop_if(|last| ["*", ".*"].contains(last));
    let is_output =
        |name: &str| callgate_shell::is_among(name, "dist build out public site _site target tmp downloads");
    match parts.as_slice() {
        [] | [.., ".." | ".git"] | ["~"] | ["home" | "users" | "etc" | "src"] => true,
        ["~", name]
        | ["~", "work" | "projects" | "src" | "code" | "repos" | "dev" | "git" | "workspace", name] => {
            !name.contains('.') && !is_output(name)
        }
        _ => false,
    }
}
