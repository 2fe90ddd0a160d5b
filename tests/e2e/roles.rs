//! Who may use which route, by token and by console session.

use crate::support::*;

const ROLES: [&str; 4] = ["agent", "member", "developer", "admin"];

/// The manual's table of roles, as rules that do not rest on the gateway's own table.
fn least_role(method: &str, path: &str) -> &'static str {
    let path = path.trim_start_matches("/api/workspace/firewall/");
    let subject = path.split('/').next().unwrap();
    let last = path.rsplit('/').next().unwrap();
    match (method, subject, last) {
        (_, "keys" | "secrets" | "webhooks" | "workspace_key" | "backup", _) | (_, _, "waive") => "admin",
        ("POST" | "DELETE", "trust" | "revocations", _) => "admin",
        (_, _, "login" | "console_links") => "member",
        // These show calls, or text that is under review.
        (_, "approvals" | "grants" | "events" | "overview" | "audit", _)
        | (_, _, "text" | "shadow" | "reach" | "rollback") => "developer",
        ("GET", ..) => "member",
        _ => "developer",
    }
}

#[test]
fn every_route_declares_a_role_and_admits_no_lower_one() {
    let (_mock, gateway) = notes();
    let tokens = ROLES.map(|role| gateway.new_key(json!({ "name": format!("a-{role}"), "role": role })));
    let expired = gateway.new_key(json!({ "name": "expired", "role": "admin", "expires_in": "1ms" }));
    let revoked = gateway.new_key(json!({ "name": "revoked", "role": "admin" }));
    gateway.api("DELETE", "keys/revoked", Value::Null).ok();
    let document = request("GET", &format!("{}/openapi.json", gateway.admin_url), &[], "").ok();
    let mut walked = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let (url, method) =
                (gateway.admin_url.clone() + &path.replace("{id}", "absent"), method.to_uppercase());
            // A body that no route takes, so that being let in changes nothing.
            let body = if ["POST", "PUT"].contains(&&*method) { "[]" } else { "" };
            let status = |token: &str| {
                let headers = [("authorization".to_owned(), format!("Bearer {token}"))];
                send(&http_client(), &method, &url, &headers, body).unwrap().status().as_u16()
            };
            let expected = least_role(&method, path);
            assert_eq!(operation["x-role"], expected, "{method} {path}");
            let least = ROLES.iter().position(|role| *role == expected).unwrap();
            for (rank, token) in tokens.iter().enumerate() {
                let status = status(token);
                assert!(
                    (status == 403) == (rank < least) && status != 401 && status < 500,
                    "{method} {path} as {}: {status}",
                    ROLES[rank]
                );
            }
            assert_eq!(["", "cgk_wrong", &expired, &revoked].map(status), [401; 4], "{method} {path}");
            walked += 1;
        }
    }
    assert_eq!(walked, callgate::admin::routes::all().len());
    let refusals = ["cgk_wrong", &expired, &revoked]
        .map(|token| gateway.api_as(token, "GET", "status", Value::Null).text);
    assert!(refusals.iter().all(|text| *text == refusals[0]), "{refusals:?}");
}

#[test]
fn a_console_session_needs_its_cookie_and_its_token_and_ends_with_its_key() {
    let (_mock, gateway) = notes();
    let token = gateway.new_key(json!({ "name": "oncall", "role": "developer" }));
    let at = |path: &str| format!("{}{path}", gateway.admin_url);
    let sign_in = |body: Value| {
        request("POST", &at("/session"), &[("content-type", "application/json")], &body.to_string())
    };
    let link =
        gateway.api_as(&token, "POST", "console_links", Value::Null).ok()["url"].as_str().unwrap().to_owned();
    let link = json!({ "link": link.split_once("#link=").unwrap().1 });
    let session = sign_in(link.clone());
    sign_in(link).refused(401, "");
    sign_in(json!({ "token": gateway.key() })).refused(403, "Member");
    request(
        "POST",
        &at("/session"),
        &[("content-type", "text/plain")],
        &json!({ "token": token }).to_string(),
    )
    .refused(415, "");

    let set = session.headers["set-cookie"].to_str().unwrap().to_owned();
    assert!(set.contains("; HttpOnly") && set.contains("; SameSite=Strict"), "{set}");
    let (cookie, csrf) =
        (("cookie", set.split(';').next().unwrap()), session.ok()["csrf"].as_str().unwrap().to_owned());
    let read = |path: &str, headers: &[(&str, &str)]| {
        request("GET", &at(&format!("/api/workspace/firewall/{path}")), headers, "").status
    };
    let both = [cookie, ("callgate-csrf", &csrf)];
    assert_eq!(
        [read("events", &both), read("keys", &both), read("events", &both[..1]), read("events", &both[1..])],
        [200, 403, 401, 401]
    );
    gateway.api("DELETE", "keys/oncall", Value::Null).ok();
    assert_eq!(read("events", &both), 401);
    assert!(
        !gateway.home.holds_anywhere(&csrf)
            && !gateway.home.holds_anywhere(cookie.1.split_once('=').unwrap().1)
    );

    let policy =
        request("GET", &at("/"), &[], "").headers["content-security-policy"].to_str().unwrap().to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe-"), "{policy}");
}

#[test]
fn revoking_a_key_ends_its_open_streams() {
    let (_mock, gateway) = notes();
    for revision in [MODERN, LEGACY] {
        let key = gateway.new_key(json!({ "name": "bot" }));
        let mut stream = Agent::new(&format!("{}/mcp", gateway.url), &key, revision).listen(&[]);
        gateway.api("DELETE", "keys/bot", Value::Null).ok();
        let started = std::time::Instant::now();
        assert!(stream.all(|message| message.get("method").is_none()));
        assert!(started.elapsed().as_secs() < 100, "only the client's own timeout ended it");
    }
}

#[test]
fn an_operators_key_cannot_be_limited_to_some_servers_or_tools() {
    let gateway = Gateway::start("");
    for (role, limit) in [("developer", "servers"), ("member", "tools"), ("admin", "servers")] {
        let key = json!({ "name": "limited", "role": role, limit: ["notes"] });
        gateway.api("POST", "keys", key).refused(400, "only an agent's key");
    }
}

#[test]
fn the_only_admin_key_cannot_be_revoked() {
    let gateway = Gateway::start("");
    gateway.cli(&["key", "revoke", "admin"]).failed("the only Admin key");
    let next = gateway.new_key(json!({ "name": "next", "role": "admin" }));
    gateway.cli(&["key", "revoke", "admin"]).ok();
    gateway.api_as(&next, "DELETE", "keys/next", Value::Null).refused(409, "the only Admin key");
}

#[test]
fn only_an_admin_can_have_a_server_probed_with_another_persons_login() {
    let mock = Mock::start(MODERN);
    let gateway = Gateway::start("private_destinations = ['127.0.0.0/8']");
    let developer = gateway.new_reviewer("developer");
    let server = json!({ "name": "notes", "endpoint": mock.url, "auth_mode": "oauth", "credentials": "per_user", "baseline_user": "developer" });
    gateway.api_as(&developer, "POST", "mcp_servers", server).ok();
    let edit = json!({ "id": "notes", "baseline_user": "colleague" });
    gateway.api_as(&developer, "PUT", "mcp_servers", edit.clone()).refused(403, "Admin");
    gateway.api("PUT", "mcp_servers", edit).ok();
}
