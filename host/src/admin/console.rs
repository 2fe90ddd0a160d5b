//! The console's files and its sign-in. All else that it does goes through the API.

use super::refusal;
use crate::base::config::Bytes;
use crate::base::listener::{self, Response, header_text, problem, with_header};
use crate::manage::sessions::SESSION_LIFETIME;
use crate::manage::{Control, Error};
use crate::state::auth::Principal;
use hyper::body::Incoming;
use hyper::{HeaderMap, Method, Request, StatusCode};
use include_dir::{Dir, include_dir};
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;

pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const CSRF_HEADER: &str = "callgate-csrf";
const SIGN_IN_BYTES: Bytes = Bytes(32 << 10);
const ATTEMPT_SECONDS: u64 = 600;
static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum SignIn {
    Token(String),
    Link(String),
}

pub fn file(path: &str) -> Option<Response> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix("/console/")? };
    let kind = match name.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    Some(listener::respond(StatusCode::OK, kind, FILES.get_file(name)?.contents()))
}

pub fn signed_in(control: &Control, headers: &HeaderMap) -> Option<Arc<Principal>> {
    control.session(cookie(control, headers, "session")?, header_text(headers, CSRF_HEADER)?)
}

/// The routes under `/session`.
pub async fn session(control: &Control, request: Request<Incoming>) -> Result<Response, Response> {
    let (head, body) = request.into_parts();
    let own = |kind| cookie(control, &head.headers, kind).unwrap_or_default();
    match (&head.method, head.uri.path()) {
        (&Method::GET, "/session") => {
            let has_client = control.config().oidc.as_ref().is_some_and(|oidc| oidc.client_id.is_some());
            Ok(listener::json(StatusCode::OK, json!({ "oidc": has_client }).to_string()))
        }
        (&Method::POST, "/session") => {
            // No other site can send this type without asking first, so none can sign a visitor in.
            if !header_text(&head.headers, "content-type")
                .is_some_and(|kind| kind.starts_with("application/json"))
            {
                return Err(problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send application/json"));
            }
            let body = listener::read_body(body, SIGN_IN_BYTES)
                .await
                .map_err(|(status, cause)| problem(status, cause))?;
            let session = match serde_json::from_slice(&body) {
                Ok(SignIn::Token(token)) => {
                    control.sign_in(control.operator(token.trim()).await.map_err(refusal)?).await
                }
                Ok(SignIn::Link(link)) => control.follow_link(&link).await,
                Err(_) => Err(Error::Invalid("send a `token` or a `link`".into())),
            };
            let session = session.map_err(refusal)?;
            let view = json!({ "csrf": session.csrf, "principal": session.principal.name, "role": session.principal.role });
            let response = listener::json(StatusCode::OK, view.to_string());
            Ok(with_cookie(control, response, "session", &session.secret, SESSION_LIFETIME / 1000))
        }
        (&Method::DELETE, "/session") => {
            signed_in(control, &head.headers).ok_or_else(|| refusal(Error::Unauthenticated))?;
            control.sign_out(own("session")).await.map_err(refusal)?;
            Ok(with_cookie(control, listener::empty(StatusCode::NO_CONTENT), "session", "", 0))
        }
        (&Method::GET, "/session/oidc") => {
            let (url, attempt) = control.start_sign_in().await.map_err(failed)?;
            Ok(with_cookie(control, see_other(&url), "attempt", &attempt, ATTEMPT_SECONDS))
        }
        (&Method::GET, "/session/callback") => {
            let back = serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).unwrap_or_default();
            let finished = control.finish_sign_in(own("attempt"), &back).await;
            Ok(with_cookie(
                control,
                finished.map_or_else(failed, |link| see_other(&link.url)),
                "attempt",
                "",
                0,
            ))
        }
        _ => Err(problem(StatusCode::NOT_FOUND, "there is no such route")),
    }
}

/// With the workspace's id in it, since two gateways on one host share their cookies.
fn cookie_name(control: &Control, kind: &str) -> String {
    format!("callgate-{kind}-{}", control.store.state().workspace_id())
}

fn cookie<'a>(control: &Control, headers: &'a HeaderMap, kind: &str) -> Option<&'a str> {
    let name = cookie_name(control, kind);
    let pairs = header_text(headers, "cookie")?.split(';').filter_map(|pair| pair.trim().split_once('='));
    pairs.into_iter().find(|(own, _)| *own == name).map(|(_, value)| value)
}

fn with_cookie(control: &Control, response: Response, kind: &str, value: &str, seconds: u64) -> Response {
    // A sign-in comes back from the identity provider's site, with which a strict cookie is not sent.
    let same_site = if kind == "attempt" { "Lax" } else { "Strict" };
    let secure = if control.config().console_url().starts_with("https:") { "; Secure" } else { "" };
    let name = cookie_name(control, kind);
    let cookie = format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite={same_site}{secure}");
    with_header(response, "set-cookie", &cookie)
}

fn see_other(url: &str) -> Response {
    with_header(listener::empty(StatusCode::SEE_OTHER), "location", url)
}

fn failed(error: Error) -> Response {
    let text = error.to_string();
    see_other(&format!(
        "/#failed={}",
        percent_encoding::utf8_percent_encode(&text, percent_encoding::NON_ALPHANUMERIC)
    ))
}
