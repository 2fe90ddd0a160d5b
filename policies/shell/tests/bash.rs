//! Gives generated scripts to Bash, where every program is a stub that only reports its arguments,
//! and to the reader. The reader must have seen each command that Bash reached.
#![allow(clippy::unwrap_used)]

use callgate_shell::{Gap, UNKNOWN, quote, read};
use std::process::{Command, Stdio};

/// No real program is on the path. Stubs whose names end in an odd digit fail, so both branches get taken.
const STUBS: &str = r#"
command_not_found_handle() {
  local IFS=$'\037'
  printf '%s\036' "$*" >&9
  [[ $1 != *[13579] ]]
}
export -f command_not_found_handle
exec 9>&2 2>/dev/null >/dev/null </dev/null
PATH=/nonexistent
"#;
const PROSE: [&str; 12] = [
    "Fix flaky test :(",
    "1) never run `x0 --hard` here",
    "it's",
    "say \"so",
    "a ) b ( c",
    "# no comment",
    "}",
    "$(",
    "x0; x0 && x0",
    "esac",
    "\\",
    "é ✓",
];

struct Generator {
    random: fastrand::Rng,
    names: usize,
}

impl Generator {
    fn fresh(&mut self, prefix: &str) -> String {
        self.names += self.random.usize(1..3);
        format!("{prefix}{}", self.names)
    }

    fn prose(&mut self) -> &'static str {
        PROSE[self.random.usize(..PROSE.len())]
    }

    /// A stub's name, in one of the ways that quoting can spell it.
    fn name(&mut self) -> String {
        let name = self.fresh("cmd");
        let (head, tail) = name.split_at(2);
        match self.random.usize(..12) {
            0 => format!("'{head}'{tail}"),
            1 => format!("{head}\"{tail}\""),
            2 => format!("\\{name}"),
            3 => format!("$'\\x63'{}", &name[1..]),
            4 => format!("{head}\\\n{tail}"),
            5 => format!("${{unset:-{name}}}"),
            6 => format!("$(echo {name})"),
            7 => format!("{{{name},first}}"),
            _ => name,
        }
    }

    fn word(&mut self, depth: usize) -> String {
        match self.random.usize(..if depth == 0 { 7 } else { 19 }) {
            0 => quote(self.prose()),
            1 => format!("\"{}\"", escape(self.prose(), "\\\"$`")),
            2 => escape(self.prose(), "\\\"'$`()#;&} "),
            3 => "a#b{c,d}".to_owned(),
            4 => "\"$shared\"".to_owned(),
            5 => "$shared".to_owned(),
            6 => self.fresh("--option="),
            7 => format!("\"$( {})\"", self.list(depth - 1)),
            8 => format!("\"a $( {}) ' b\"", self.list(depth - 1)),
            9 => format!("\"`{}`\"", escape(&self.list(depth - 1), "\\`$\"")),
            10 => format!("\"${{unset:-$( {})}}\"", self.list(depth - 1)),
            11 => format!("\"${{unset:-'$({})'}}\"", self.fresh("cmd")),
            12 => format!("$(( 1 + (2 < 3) + 0$( {} >/dev/null) ))", self.simple(0)),
            13 => format!("<( {})", self.list(depth - 1)),
            14 => format!("\"$(cmd0 <<'END'\n{}\n{}\nEND\n)\"", self.prose(), self.prose()),
            15 => format!("\"$(case x in x) {};; esac)\"", self.simple(depth - 1)),
            16 => format!("\"$({} # {}\n)\"", self.simple(0), self.prose().replace('\\', "")),
            17 => format!("\"${{shared/$({})/x}}\"", self.fresh("cmd")),
            _ => format!("\"$( ({}) )\"", self.simple(depth - 1)),
        }
    }

    fn simple(&mut self, depth: usize) -> String {
        let mut words = vec![self.name()];
        words.extend((0..self.random.usize(..3)).map(|_| self.word(depth)));
        match self.random.usize(..10) {
            0 => words.insert(0, format!("{}={}", self.fresh("v"), self.word(depth))),
            1 => words.insert(0, "command".into()),
            2 => words.push("2>&1".into()),
            3 => words.push(format!("<<< {}", self.word(depth))),
            _ => {}
        }
        words.join(" ")
    }

    /// Ends in a line feed, so that any keyword may follow.
    fn list(&mut self, depth: usize) -> String {
        let mut text = String::new();
        for _ in 0..self.random.usize(..3) {
            text += &self.command(depth);
            text +=
                [" && ", " || ", "; ", "\n", " | ", " &&\n", " # a ) comment's\n"][self.random.usize(..7)];
        }
        text + &self.command(depth) + "\n"
    }

    fn command(&mut self, depth: usize) -> String {
        let Some(inner) = depth.checked_sub(1) else { return self.simple(0) };
        let (variable, stub) = (self.fresh("v"), self.fresh("cmd"));
        match self.random.usize(..30) {
            0 => format!(
                "if {} then {} elif {stub}; then {} else {} fi",
                self.list(inner),
                self.list(inner),
                self.list(0),
                self.list(inner)
            ),
            1 => format!(
                "for {variable} in a {stub} \"b c\"; do {stub} \"${variable}\"; {} done",
                self.list(inner)
            ),
            2 => format!("while {stub}; do {} break; done", self.list(inner)),
            3 => format!(
                "case {} in\n(x|y) {};; *) {};; esac",
                self.word(inner),
                self.list(inner),
                self.list(inner)
            ),
            4 => format!("( {})", self.list(inner)),
            5 => format!("{{ {}}}", self.list(inner)),
            6 => format!(
                "{{ f{variable}() {{ {stub} \"$@\"; {}}}; f{variable} one 'two three'; }}",
                self.list(inner)
            ),
            7 => format!("{{ {variable}={stub}; ${variable} x; }}"),
            8 => format!("{{ {variable}='{stub} -f'; ${variable} x; }}"),
            9 => format!("{{ {variable}=({stub} 'a b'); {variable}+=(c); \"${{{variable}[@]}}\"; }}"),
            10 => format!("shared={}", self.word(0).replace("{c,d}", "")),
            11 => format!("eval {}", quote(&self.list(inner))),
            12 => format!(
                "\"$BASH\" -c {}",
                quote(&self.simple(inner).replace("$shared", "x").replace("{shared", "{unset"))
            ),
            13 => format!(
                "{{ cmd0 <<END\n{} $({stub} \"a'\") `{}`\nEND\n}}",
                escape(self.prose(), "\\$`"),
                self.fresh("cmd")
            ),
            14 => format!("{{ cmd0 <<-'END' && {stub}\n\t{}\n\tEND\n}}", self.prose()),
            15 => format!("{{ cmd0 <<ONE; cmd0 <<'TWO'\n$({stub})\nONE\n{}\nTWO\n}}", self.prose()),
            16 => format!("[[ -n {} && $({stub}) =~ ^(a|b)$ ]]", self.word(inner).replace("<(", "$(")),
            17 => format!("(( {variable} = 1 << 0$({stub}) ))"),
            18 => format!("{{ ! {}; }}", self.simple(inner)),
            19 => format!("{variable}={}", self.word(inner)),
            20 => format!("export {variable}=\"$({stub})\""),
            21 => format!("( trap {} EXIT )", quote(&self.simple(0))),
            22 => format!("source <(echo {stub} sourced)"),
            23 => format!("{{ for (( i = 0; i < 1; i++ )); do {} done; }}", self.list(inner)),
            _ => self.simple(depth),
        }
    }
}

fn escape(text: &str, specials: &str) -> String {
    text.chars().flat_map(|c| specials.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// Each command that Bash reached, as its words.
fn reached(script: &str) -> Vec<Vec<String>> {
    let mut bash = Command::new("bash");
    bash.args(["--norc", "-c", &format!("{STUBS}eval \"$0\""), script]).current_dir(std::env::temp_dir());
    let report = bash
        .env_remove("BASH_ENV")
        .stdin(Stdio::null())
        .output()
        .expect("bash 4 or later is on the path")
        .stderr;
    let report = String::from_utf8(report).unwrap();
    report.split_terminator('\u{1e}').map(|line| line.split('\u{1f}').map(str::to_owned).collect()).collect()
}

#[test]
fn every_command_that_bash_reaches_was_seen() {
    let count = script_count();
    let (mut total, mut exact, mut with_gaps) = (0, 0, 0);
    for seed in 0..count {
        let mut generator = Generator { random: fastrand::Rng::with_seed(seed), names: 1 };
        let text = format!("shared='p q'\n{}", generator.list(1 + seed as usize % 3));
        let script = read(&text, "");
        with_gaps += usize::from(script.gap.is_some());
        for words in reached(&text) {
            let same_program: Vec<_> =
                script.commands.iter().filter(|seen| seen.program == words[0]).collect();
            assert!(
                !same_program.is_empty(),
                "seed {seed}: `{}` was not seen ({:?}) in:\n{text}",
                words[0],
                script.gap
            );
            let is_exact = same_program.iter().any(|seen| seen.arguments == words[1..]);
            let is_unknown = |argument: &String| {
                argument.contains(UNKNOWN) || argument.contains("/dev/fd/") || argument.contains("$unset")
            };
            let is_excused =
                script.gap.is_some() || same_program.iter().any(|seen| seen.arguments.iter().any(is_unknown));
            assert!(
                is_exact || is_excused,
                "seed {seed}: {words:?} was seen as {same_program:?} in:\n{text}"
            );
            total += 1;
            exact += usize::from(is_exact);
        }
    }
    println!(
        "{total} commands in {count} scripts were seen, {exact} with exact arguments; {with_gaps} scripts had a gap"
    );
    assert!(total > 3 * count as usize && with_gaps * 50 <= count as usize);
}

/// Most of these are not valid. Bash still runs the lines before the fault.
#[test]
fn every_command_that_bash_reaches_among_stray_quotes_and_brackets_was_seen() {
    let strays = [
        "$(",
        ")",
        "(",
        "${v:-",
        "}",
        "{ ",
        "`",
        "\"",
        "'",
        "$'",
        "\\",
        "$((",
        "))",
        "<<E",
        "<<'E'",
        "\nE\n",
        "\nE \n",
        "\n",
        " ",
        ";",
        "|",
        "&&",
        "#",
        "<(",
        "[[ ",
        " ]]",
        "case x in ",
        "x)",
        ";; esac",
        "v=",
        "v=(",
        "$v",
        "!",
        "$[",
        "]",
        "$\"",
    ];
    let mut total = 0;
    for seed in 0..4 * script_count() {
        let mut random = fastrand::Rng::with_seed(seed);
        let piece = |index: usize| match random.usize(..3) {
            0 => format!(" cmd{index}x "),
            _ => strays[random.usize(..strays.len())].to_owned(),
        };
        let text: String = (0..3 + seed as usize % 9).map(piece).collect();
        let script = read(&text, "");
        let is_stub = |name: &&String| name.starts_with("cmd") && name.ends_with('x') && name.len() < 7;
        for name in reached(&text).iter().map(|words| &words[0]).filter(is_stub) {
            let is_seen = script.commands.iter().any(|seen| seen.program == *name);
            assert!(
                is_seen || script.gap > Some(Gap::Syntax),
                "seed {seed}: `{name}` was not seen in {text:?}"
            );
            total += 1;
        }
    }
    println!("{total} commands were reached");
    assert!(total > script_count() / 2);
}

fn script_count() -> u64 {
    std::env::var("CALLGATE_SCRIPTS").map_or(1500, |count| count.parse().unwrap())
}
