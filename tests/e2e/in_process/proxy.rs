use super::*;
use callgate::api::access::NewKey;
use callgate::base::listener::Listener;
use callgate::state::auth::Principal;
use callgate::state::store::Role;
use std::io::Write;
use tokio::time::Instant;

/// Serves agents on loopback, and returns the address with two callers' keys.
async fn listen(paused: &Paused) -> (std::net::SocketAddr, [String; 2]) {
    let context = &paused.runtime.context;
    let listener = Listener::bind("127.0.0.1:0".parse().unwrap(), None).await.unwrap();
    let address = listener.address;
    tokio::spawn(listener.serve(paused.runtime.gateway(), context.pipeline.draining.clone()));
    let new_key = async |name: &str| {
        let key = NewKey { name: name.into(), ..NewKey::default() };
        let admin = Principal::named("admin", Role::Admin);
        callgate::manage::access::keys::create_key(context, &admin, key).await.unwrap().token.unwrap()
    };
    (address, [new_key("one").await, new_key("another").await])
}

fn call(address: std::net::SocketAddr, key: &str, arguments: Value) -> JoinHandle<String> {
    let agent = Agent::new(&format!("http://{address}/mcp"), key, MODERN);
    spawn_blocking(move || agent.call("notes__search", arguments))
}

#[tokio::test]
async fn a_call_whose_client_has_gone_counts_until_it_ends_and_others_do_not_notice() {
    let mock = Mock::start(MODERN);
    let paused =
        Paused::start(&format!("limits = {{ calls = 4 }}\n[servers.notes]\nurl = '{}'", mock.url)).await;
    let budgets = &paused.runtime.context.pipeline.budgets;
    let (address, [key, other_key]) = listen(&paused).await;
    let own_key = key.clone();
    let legacy =
        spawn_blocking(move || Agent::new(&format!("http://{address}/mcp"), &own_key, LEGACY)).await.unwrap();
    let params = json!({ "name": "notes__search", "arguments": { "act": "hang" } });
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string();
    let headers: String = legacy.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let mut socket = std::net::TcpStream::connect(address).unwrap();
    write!(
        socket,
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    until("the server has the call", Duration::ZERO, || mock.calls().len() == 1).await;
    drop(socket);

    let started = Instant::now();
    let over_share = call(address, &key, json!({}));
    assert_has(finish(call(address, &other_key, json!({})), Duration::ZERO).await, "tools/call");
    assert!(!over_share.is_finished());
    assert_has(finish(over_share, SECOND).await, "calls in flight, which `limits.calls` sets");
    assert!(started.elapsed() >= 30 * SECOND);
    assert_eq!(mock.calls().len(), 2);

    until("the abandoned call ends", 10 * SECOND, || budgets.calls_in_flight() == 0).await;
}

#[tokio::test]
async fn a_call_that_waits_for_its_share_goes_on_when_an_earlier_one_ends() {
    let mock = Mock::start(MODERN);
    let paused =
        Paused::start(&format!("limits = {{ calls = 4 }}\n[servers.notes]\nurl = '{}'", mock.url)).await;
    let (address, [key, _]) = listen(&paused).await;
    let calls = [(); 5].map(|()| call(address, &key, json!({ "act": "fill", "bytes": 2 << 20 })));
    for call in calls {
        assert_eq!(finish(call, Duration::ZERO).await.len(), 2 << 20);
    }
    let budgets = &paused.runtime.context.pipeline.budgets;
    until("all is given back", Duration::ZERO, || budgets.calls_in_flight() + budgets.memory_leased() == 0)
        .await;
}

#[tokio::test]
async fn calls_that_hold_their_callers_memory_still_get_its_answers() {
    let mock = Mock::start(MODERN);
    let limits = "limits = { request = '256KiB', reply = '256KiB', memory = '33MiB' }";
    let paused = Paused::start(&format!("{limits}\n[servers.notes]\nurl = '{}'", mock.url)).await;
    let (address, [key, _]) = listen(&paused).await;
    let text = "a".repeat(240_000);
    let all_at_once = move || {
        let agent = Agent::new(&format!("http://{address}/mcp"), &key, LEGACY);
        let call = json!({ "name": "notes__search", "arguments": { "act": "ask", "text": text } });
        // Eight such calls leave no room for a ninth message of their size.
        let all_are_asked = std::sync::Barrier::new(8);
        in_parallel(8, |_| {
            let mut stream = agent.open("tools/call", call.clone());
            let question = stream.find(|message| message["method"] == "elicitation/create").unwrap();
            all_are_asked.wait();
            agent.tell(json!({ "id": question["id"], "result": { "action": "accept", "content": { "text": text } } }));
            text_of(&stream.last().unwrap())
        })
    };
    let answered = finish(spawn_blocking(all_at_once), Duration::ZERO).await;
    assert!(answered.iter().all(|text| text.contains("accept")));
}
