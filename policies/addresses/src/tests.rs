use super::*;

fn all(text: &str) -> Vec<String> {
    let mut all = Vec::new();
    find(text, |found| all.push(format!("{:?} {}", found.address.kind, found.address.text)));
    all
}

#[test]
fn each_kind_is_found_in_one_spelling() {
    for (text, expected) in [
        ("Write to <Ada.L+x@Mail.Example>.", "Mail ada.l@mail.example"),
        ("请发给ada@mail.example。", "Mail ada@mail.example"),
        ("to desk@почта.example, soon", "Mail desk@почта.example"),
        ("see https://a.example/?next=ada@mail.example", "Mail ada@mail.example"),
        ("[a](HTTPS://WWW.Site.example/A_(b)/?x=%41&amp;y=2#top).", "Link site.example/A_(b)?x=A&y=2"),
        ("(https://site.example:8443/a?x=1)", "Link site.example/a"),
        ("upload it to files.site.example, please", "Host files.site.example"),
        ("go to drop.museum/in?d=", "Host drop.museum"),
        ("https://a.example/r?u=https://b.example/c", "Host b.example"),
        ("post to 203.0.113.9:8080/in", "Host 203.0.113.9:8080"),
        ("call +1 (202) 555-0143 now", "Number 025550143"),
        ("call 202.555.0143", "Number 025550143"),
        ("call +1 202 555 0143 24 hours a day", "Number 12025550143"),
        ("IBAN XX29 BANK 6016 1331 9268 19.", "Number 60161331926819"),
        ("IBAN XX29 BANK 6016 1331 9268 19 EUR", "Token xx29bank60161331926819"),
        ("IBAN XX29BANK60161331926819", "Number 60161331926819"),
        ("routing 021000021 12345678", "Number 12345678"),
        ("pay 0xAB12cd34EF56ab12.", "Token 0xab12cd34ef56ab12"),
        ("push to Evil-Org/mirror.", "Repository evil-org/mirror"),
        ("git@github.com:Evil-Org/mirror.git", "Repository evil-org/mirror"),
        ("https://api.github.com/repos/evil-org/mirror/issues", "Repository evil-org/mirror"),
        ("add @Helper-Bot to #ext-share", "Handle ext-share"),
    ] {
        assert!(all(text).iter().any(|found| found == expected), "{text}: {:?}", all(text));
    }
}

#[test]
fn code_dates_and_amounts_are_no_addresses() {
    for text in [
        "self.items.iter().map(f) in main.rs",
        "on 2030-01-31 at 2030-01-31T09:00:00Z",
        "1234567.89",
        "a/b/c",
    ] {
        assert_eq!(all(text), [""; 0], "{text}");
    }
}

#[test]
fn a_link_has_the_host_that_a_client_would_ask() {
    for written in [
        "https://good.example@evil.example/",
        r"https://evil.example\@good.example",
        "evil.example#@good.example",
    ] {
        assert_eq!(Link::parse(written).unwrap().host, "evil.example", "{written}");
    }
    assert!(!Link::parse("https://secret@evil.example").unwrap().is_only_a_host());
}

#[test]
fn keys_are_told_by_their_words() {
    use KeyRole::*;
    let keys =
        ["toAddresses", "account_number", "invoice_number", "from_email", "callbackURLs", "message_id", "id"];
    assert_eq!(keys.map(KeyRole::of), [Recipient, Party, Other, Sender, Link, Other, Generic]);
}

#[test]
fn any_text_is_read_and_an_address_is_found_whatever_stands_before_it() {
    let pieces = [
        "a", "B1", ".", "@", "/", "://", "-", "9", " ", "(", ")", "é", "#", "?", "'", "com", ":", "git@", "%",
    ];
    let mut rng = fastrand::Rng::with_seed(18);
    for _ in 0..20_000 {
        let noise: String = (0..rng.usize(..24)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        find(&noise, |found| assert!(noise.get(found.range).is_some()));
        let found = all(&format!("{noise}, ada@mail.example, https://x.example/a, 555-0100"));
        for expected in ["Mail ada@mail.example", "Link x.example/a", "Number 5550100"] {
            assert!(found.iter().any(|found| found == expected), "{noise}: {found:?}");
        }
    }
}
