//! What a server is offered, and how its credentials are kept from clients.

use crate::support::*;

fn with_credential(value: &str) -> Gateway {
    let mut home = Home::new("");
    home.environment.push(("OWN_KEY".into(), value.into()));
    home.configure(&(home.stdio_server("notes", &Script::new(LEGACY)) + "env = { KEY = '${OWN_KEY}' }\n"));
    home.serve()
}

fn reply_with(gateway: &Gateway, structured: &str) -> Value {
    let text =
        format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{{"content":[],"structuredContent":{structured}}}}}"#);
    let params = json!({ "name": "notes__search", "arguments": { "act": "raw", "text": text } });
    gateway.agent(MODERN).rpc("tools/call", params)["result"]["structuredContent"].take()
}

#[test]
fn a_feature_that_is_switched_off_is_neither_offered_nor_relayed_in_any_pairing() {
    for [server, client] in [[MODERN, MODERN], [MODERN, LEGACY], [LEGACY, MODERN], [LEGACY, LEGACY]] {
        let (mock, gateway) = notes_with(server, "", "client_features = []");
        let params = json!({ "name": "notes__search", "arguments": { "act": "ask" } });
        let received: Value = gateway.agent(client).open("tools/call", params).collect();
        assert!(!received.to_string().contains("Which?"), "{received}");
        assert_eq!(mock.calls().len(), 1);
        let offered = [mock.calls(), mock.received("initialize")].concat().concat();
        assert!(!offered.contains("elicitation") && !offered.contains("roots"), "{offered}");
    }
}

#[test]
fn a_credential_is_masked_however_json_spells_it() {
    let gateway = with_credential("own-key-of-the-server");
    let spellings = r#"{"plain":"a own-key-of-the-server","escaped":"own\u002dkey-of-the-server","quoted":"\"own\\u002Dkey-of-the-server\"","own-key-of\u002dthe-server":1}"#;
    let masked = reply_with(&gateway, spellings);
    assert_eq!(masked.as_object().unwrap().len(), 4, "{masked}");
    assert!(!masked.to_string().contains("the-server"), "{masked}");
}

#[test]
fn masking_a_number_leaves_valid_json() {
    let gateway = with_credential("123456789012345678");
    let masked = reply_with(&gateway, r#"{"id":123456789012345678,"other":7}"#);
    assert!(masked["id"].is_string() && !masked.to_string().contains("12345"), "{masked}");
    assert_eq!(masked["other"], 7);
}
