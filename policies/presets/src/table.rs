//! The formats. Patterns are ASCII and match whole characters only.

use std::ops::Range;

/// How far before a format with no prefix its name may stand.
pub(crate) const NEAR: usize = 80;
/// The length of that format.
pub(crate) const UNMARKED_LENGTH: usize = 40;
const AWS_SECRET_NAMES: [&str; 3] = ["secret", "akia", "asia"];

pub struct Preset {
    pub name: &'static str,
    /// A credential, as opposed to personal data.
    pub secret: bool,
    /// One of these stands in the first word of every match, or before it. With none, the pattern always runs.
    pub(crate) triggers: &'static [&'static str],
    /// A match's last word starts within this many bytes of its trigger, or is the next one.
    pub(crate) reach: usize,
    pub(crate) pattern: &'static str,
    /// Narrows a match to the part to hide, or rejects it.
    pub(crate) confirm: Confirm,
}

type Confirm = fn(&[u8], &Context) -> Option<Range<usize>>;

pub(crate) struct Context<'a> {
    pub before: &'a [u8],
    pub key: Option<&'a str>,
    /// The match is the entire text.
    pub whole: bool,
}

const fn secret(name: &'static str, triggers: &'static [&'static str], pattern: &'static str) -> Preset {
    Preset { name, secret: true, triggers, reach: NEAR, pattern, confirm: |hit, _| Some(0..hit.len()) }
}

const fn personal(name: &'static str, triggers: &'static [&'static str], pattern: &'static str) -> Preset {
    Preset { secret: false, ..secret(name, triggers, pattern) }
}

/// What stands in every text, or in its key, in which a preset finds something.
pub struct Sign {
    pub regex: String,
    /// A match of the regex that is longer than this means nothing.
    pub within: Option<u32>,
}

impl Preset {
    pub fn sign(&self) -> Sign {
        match self.name {
            // Its name stands shortly before it, or in a key, which ends shortly after.
            "aws_secret_key" => Sign {
                regex: format!("(?s-u)(?i:{}).*(?:[A-Za-z0-9/+]{{40}}|$)", AWS_SECRET_NAMES.join("|")),
                within: Some((NEAR + UNMARKED_LENGTH) as u32),
            },
            _ => Sign { regex: format!("(?-u){}", self.pattern), within: None },
        }
    }

    const fn confirmed(self, confirm: Confirm) -> Self {
        Self { confirm, ..self }
    }

    const fn of_many_words(self) -> Self {
        Self { reach: usize::MAX, ..self }
    }
}

pub static PRESETS: &[Preset] = &[
    secret("aws_access_key", &["AKIA", "ASIA"], r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    secret("aws_secret_key", &["ecret", "ECRET", "AKIA", "ASIA"], r"[A-Za-z0-9/+]{40,}")
        .confirmed(aws_secret),
    secret("openai_key", &["sk-"], r"\bsk-[\w-]{20,}").confirmed(openai_key),
    secret("anthropic_key", &["sk-ant-"], r"sk-ant-[\w-]{20,}"),
    secret("bearer_token", &["earer", "EARER"], r"\b(?i:bearer)[ \t]+[\w.~+/-]{8,}=*")
        .confirmed(bearer_token),
    secret(
        "github_token",
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"],
        r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}",
    ),
    secret("gitlab_token", &["glpat-", "glrt-", "gldt-"], r"gl(?:pat|rt|dt)-[\w-]{20,}"),
    secret(
        "slack_token",
        &["xox", "xapp-", "hooks.slack.com"],
        r"(?:xox[abeprs]|xapp)-\d[\w-]{15,}|hooks\.slack\.com/services/T\w+/B\w+/\w{20,}",
    ),
    secret("stripe_key", &["k_live_", "whsec_"], r"(?:[sr]k_live|whsec)_[A-Za-z0-9]{20,}"),
    secret(
        "google_api_key",
        &["AIza", "ya29.", "GOCSPX-"],
        r"AIza[\w-]{30,}|ya29\.[\w-]{30,}|GOCSPX-[\w-]{20,}",
    ),
    secret(
        "azure_key",
        &["AccountKey=", "SharedAccessKey="],
        r"(?:Account|SharedAccess)Key=[A-Za-z0-9+/]{40,}=*",
    ),
    secret("npm_token", &["npm_"], r"\bnpm_[A-Za-z0-9]{30,}"),
    secret("pypi_token", &["pypi-"], r"\bpypi-Ag[\w-]{40,}"),
    secret("huggingface_token", &["hf_"], r"\bhf_[A-Za-z0-9]{30,}"),
    secret("sendgrid_key", &["SG."], r"\bSG\.[\w-]{16,}\.[\w-]{30,}"),
    secret("vault_token", &["hvs.", "hvb."], r"\bhv[sb]\.[\w-]{24,}"),
    secret("digitalocean_token", &["_v1_"], r"\bdo[opr]_v1_[a-f0-9]{60,}"),
    secret("callgate_key", &["cgk_"], r"cgk_[a-f0-9]{64}"),
    secret("jwt", &["eyJ"], r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}"),
    secret(
        "private_key",
        &["-----BEGIN"],
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[\w\s+/=:,\\]|-\w){30,}(?:-----END [A-Z ]*-----)?",
    )
    .of_many_words(),
    secret("url_password", &["@"], r#"://[\w.%+-]*:[!$%&*+,.;=^~\w-]{3,}@"#).confirmed(url_password),
    personal("email", &["@"], r"[\w.%+-]+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}"),
    personal("ssn_us", &[], r"\b\d{3}-\d{2}-\d{4}\b|\b\d{3} \d{2} \d{4}\b"),
    personal(
        "credit_card",
        &[],
        r"\b[2-6]\d{12,18}\b|\b[2-6]\d{3}(?:[ -]\d{4}){3}\b|\b3\d{3}[ -]\d{6}[ -]\d{4,5}\b",
    )
    .confirmed(luhn),
];

fn has_mixed_case(text: &[u8]) -> bool {
    text.iter().any(u8::is_ascii_uppercase) && text.iter().any(u8::is_ascii_lowercase)
}

/// The format has no prefix, so only its surroundings tell it from a hash or a path.
fn aws_secret(hit: &[u8], context: &Context) -> Option<Range<usize>> {
    if hit.len() != UNMARKED_LENGTH || !has_mixed_case(hit) {
        return None;
    }
    let names_it = |text: &[u8]| {
        let text = text.to_ascii_lowercase();
        let has = |word: &[u8]| text.windows(word.len()).any(|window| window == word);
        AWS_SECRET_NAMES.iter().any(|name| has(name.as_bytes()))
    };
    let near = &context.before[context.before.len().saturating_sub(NEAR)..];
    let keyed = context.whole && context.key.is_some_and(|key| key.len() < NEAR && names_it(key.as_bytes()));
    (keyed || names_it(near)).then_some(0..hit.len())
}

fn openai_key(hit: &[u8], _: &Context) -> Option<Range<usize>> {
    let random = has_mixed_case(hit) || hit.iter().filter(|byte| byte.is_ascii_digit()).count() > 3;
    let unbroken = hit.split(|byte| *byte == b'-').any(|part| part.len() >= 20);
    ((random || unbroken) && !hit.starts_with(b"sk-ant-")).then_some(0..hit.len())
}

fn bearer_token(hit: &[u8], _: &Context) -> Option<Range<usize>> {
    let start = hit.iter().rposition(u8::is_ascii_whitespace)? + 1;
    let token = &hit[start..];
    let is_word =
        token.len() < 20 && token[1..].iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'.');
    (!is_word).then_some(start..hit.len())
}

fn url_password(hit: &[u8], _: &Context) -> Option<Range<usize>> {
    let start = hit.iter().rposition(|byte| *byte == b':')? + 1;
    (hit[start] != b'$').then_some(start..hit.len() - 1)
}

fn luhn(hit: &[u8], _: &Context) -> Option<Range<usize>> {
    let digits = hit.iter().rev().filter(|byte| byte.is_ascii_digit()).map(|byte| u32::from(byte - b'0'));
    let weigh =
        |(place, digit): (usize, u32)| if place % 2 == 0 { digit } else { digit * 2 % 10 + digit / 5 };
    (digits.enumerate().map(weigh).sum::<u32>() % 10 == 0).then_some(0..hit.len())
}
