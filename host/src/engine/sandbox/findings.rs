//! What a guest reports that its decision rests on, made safe to store and to show.

use crate::base::seal::mask_secrets;
use callgate_core::digest::Digest;
use callgate_core::text::{cut, plain};
use callgate_core::verdict::PolicyFinding;

const MOST_FINDINGS: usize = 64;
const ID_BYTES: usize = 100;
const TEXT_BYTES: usize = 400;

#[derive(Default)]
pub struct Reported {
    findings: Vec<PolicyFinding>,
    /// How many more there were, and a digest of them all, so that no grant covers them unseen.
    overflow: Option<(usize, Digest)>,
}

impl Reported {
    pub fn add(&mut self, id: &str, text: &str) {
        if self.findings.len() < MOST_FINDINGS {
            let finding = PolicyFinding { id: shown(id, ID_BYTES), text: shown(text, TEXT_BYTES) };
            self.findings.extend((!self.findings.contains(&finding)).then_some(finding));
        } else {
            let (count, earlier) = self.overflow.unwrap_or((0, Digest([0; 32])));
            self.overflow =
                Some((count + 1, Digest::of_parts([earlier.as_ref(), id.as_bytes(), text.as_bytes()])));
        }
    }

    pub fn finish(mut self) -> Vec<PolicyFinding> {
        let rest = |(count, digest): (usize, Digest)| PolicyFinding {
            id: "more".into(),
            text: format!("{count} more findings [{}]", digest.short(16)),
        };
        self.findings.extend(self.overflow.map(rest));
        self.findings
    }
}

/// Two texts that differ are never shown alike: what is masked or cut leaves its digest.
fn shown(text: &str, most_bytes: usize) -> String {
    let safe = plain(mask_secrets(&cut(text, 4 * most_bytes)), most_bytes);
    if safe == text { safe } else { format!("{safe} [{}]", Digest::of(text).short(16)) }
}

#[test]
fn findings_that_differ_stay_different_however_long_or_many() {
    let reported = |texts: &[String]| {
        let mut reported = Reported::default();
        texts.iter().for_each(|text| reported.add("id", text));
        reported.finish()
    };
    let long = |end: &str| vec![format!("{}{end}", "a ".repeat(5000))];
    let many = |last: usize| (0..100).chain([last]).map(|number| number.to_string()).collect::<Vec<_>>();
    assert_ne!(reported(&long("x")), reported(&long("y")));
    assert_ne!(reported(&many(200)), reported(&many(201)));
    assert_eq!(reported(&many(200)).len(), MOST_FINDINGS + 1);
}
