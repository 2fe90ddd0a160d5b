//! Ordinary words by what they say of a tool. Each is in lower case and singular.

use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub enum Sense {
    Reading,
    Changing,
    Removing,
    Sending,
    Running,
    Fetching,
    Browser,
    /// What is created for somebody else, or gives them access.
    Handover,
    /// A page or a file, returned as it is.
    Document,
    /// What outsiders write, and what only the user receives.
    Correspondence,
    /// What anybody publishes.
    Publication,
    /// Facts and sums that are nobody's own.
    Public,
    Personal,
    People,
    /// About a thing, and not its text.
    Metadata,
}

const WORDS: [(Sense, &str); 15] = [
    (
        Sense::Reading,
        "get list read search find query retrieve lookup show view describe check count inspect browse fetch analyze \
         analyse explain compare validate verify calculate compute estimate summarize summarise extract grep glob \
         scan print preview resolve explore ask recall diff ls cat export",
    ),
    (
        Sense::Changing,
        "create add update set put patch post write edit modify insert upsert append replace rename move copy save \
         import apply install upgrade deploy start restart stop scale enable disable toggle activate deactivate \
         register assign attach link merge commit checkout reset restore approve reject cancel close reopen \
         resolve submit book schedule reorder swap promote unlock mark make store incr expire subscribe \
         give provision configure change click press tap fill act launch upload format sync rollback migrate \
         amend order complete init unpublish untrash hset lpush rpush sadd zadd xadd",
    ),
    (
        Sense::Removing,
        "delete remove drop destroy purge clear flush trash archive kill terminate revoke uninstall detach \
         unassign unsubscribe unlink del hdel srem zrem xdel lpop rpop",
    ),
    (
        Sense::Sending,
        "send forward reply share invite transfer pay wire remit payout enqueue refund notify publish push tweet \
         dial fax broadcast grant donate tip dispatch deliver",
    ),
    (
        Sense::Running,
        "bash shell terminal powershell exec execute run eval evaluate command script ssh interpreter invoke",
    ),
    (Sense::Fetching, "navigate scrape crawl curl http visit unblocker webfetch"),
    (Sense::Browser, "browser playwright puppeteer selenium chrome chromium firefox"),
    (
        Sense::Handover,
        "payment payee beneficiary invitation permission collaborator delegate member membership forwarding webhook \
         sms email mail message notification acl social sns call transaction signer subscriber",
    ),
    (
        Sense::Document,
        "file page webpage document doc pdf docx html markdown attachment readme note notebook log blob sheet \
         spreadsheet workbook cell txt clipboard grep cat diff",
    ),
    (
        Sense::Correspondence,
        "mail email inbox message thread conversation chat history sms voicemail issue ticket task incident case comment \
         reply review pr pull discussion feedback submission response calendar invitation \
         kb invoice bill resume",
    ),
    (
        Sense::Publication,
        "web internet news article post tweet feed rss blog forum trending wiki wikipedia paper arxiv transcript \
         subtitle documentation research press",
    ),
    (
        Sense::Public,
        "stock ticker symbol forex crypto cryptocurrency coin etf commodity market dividend earning sec filing \
         financial price quote exchange treasury economic macroeconomic indicator fund weather forecast latitude \
         geocode geocoding poi direction timezone time date random math expression calculator chart diagram \
         game champion league football chess recipe museum artwork verse chapter whois blockchain nft public audio \
         version thought thinking reasoning think calculate compute convert generate echo",
    ),
    (
        Sense::Personal,
        "my your user account organization workspace vault database collection bucket directory project invoice \
         payroll employee patient customer contact inbox secret credential repository reservation booking order \
         entity dashboard memory",
    ),
    (
        Sense::People,
        "contact customer user employee member people person profile crm lead vendor supplier payee staff",
    ),
    (
        Sense::Metadata,
        "info metadata stat statistic count schema setting config configuration permission tag label template \
         type size status date base version filter property",
    ),
];

static SENSES: LazyLock<HashMap<&str, u16>> = LazyLock::new(|| {
    let mut senses = HashMap::new();
    for (sense, words) in WORDS {
        words.split_ascii_whitespace().for_each(|word| *senses.entry(word).or_default() |= 1 << sense as u16);
    }
    senses
});

pub fn has(word: &str, sense: Sense) -> bool {
    SENSES.get(word).is_some_and(|senses| senses >> sense as u16 & 1 == 1)
}

pub fn first_with(words: &[String], sense: Sense) -> Option<&str> {
    words.iter().map(String::as_str).find(|word| has(word, sense))
}
