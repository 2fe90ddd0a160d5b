//! The console's files and its sign-in. All else that it does goes through the API.

use super::refusal;
use crate::api::error::ApiError;
use crate::base::config::Bytes;
use crate::base::listener::{self, Response, header_text, problem, with_header};
use crate::manage::Context;
use crate::manage::access::sessions::SESSION_LIFETIME;
use crate::manage::access::{callers, sessions};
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

pub fn signed_in(context: &Context, headers: &HeaderMap) -> Option<Arc<Principal>> {
    sessions::session(context, cookie(context, headers, "session")?, header_text(headers, CSRF_HEADER)?)
}

/// The routes under `/session`.
pub async fn session(context: &Context, request: Request<Incoming>) -> Result<Response, Response> {
    let (head, body) = request.into_parts();
    let own = |kind| cookie(context, &head.headers, kind).unwrap_or_default();
    match (&head.method, head.uri.path()) {
        (&Method::GET, "/session") => {
            let has_client = context.config().oidc.as_ref().is_some_and(|oidc| oidc.client_id.is_some());
            Ok(listener::json(StatusCode::OK, json!({ "oidc": has_client }).to_string()))
        }
        (&Method::POST, "/session") => {
            // No other site can send this type without asking first, so none can sign a visitor in.
            if !header_text(&head.headers, "content-type")
                .is_some_and(|kind| kind.starts_with("application/json"))
            {
                return Err(problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send application/json"));
            }
            let body =
                listener::read_body(body, SIGN_IN_BYTES).await.map_err(|refusal| refusal.to_response())?;
            let session = match serde_json::from_slice(&body) {
                Ok(SignIn::Token(token)) => {
                    sessions::sign_in(
                        context,
                        callers::operator(context, token.trim()).await.map_err(refusal)?,
                    )
                    .await
                }
                Ok(SignIn::Link(link)) => sessions::follow_link(context, &link).await,
                Err(_) => Err(ApiError::Invalid("send a `token` or a `link`".into())),
            };
            let session = session.map_err(refusal)?;
            let view = json!({ "csrf": session.csrf, "principal": session.principal.name, "role": session.principal.role });
            let response = listener::json(StatusCode::OK, view.to_string());
            Ok(with_cookie(context, response, "session", &session.secret, SESSION_LIFETIME / 1000))
        }
        (&Method::DELETE, "/session") => {
            signed_in(context, &head.headers).ok_or_else(|| refusal(ApiError::Unauthenticated))?;
            sessions::sign_out(context, own("session")).await.map_err(refusal)?;
            Ok(with_cookie(context, listener::empty(StatusCode::NO_CONTENT), "session", "", 0))
        }
        (&Method::GET, "/session/oidc") => {
            let (url, attempt) = sessions::start_sign_in(context).await.map_err(failed)?;
            Ok(with_cookie(context, see_other(&url), "attempt", &attempt, ATTEMPT_SECONDS))
        }
        (&Method::GET, "/session/callback") => {
            let back = serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).unwrap_or_default();
            let finished = sessions::finish_sign_in(context, own("attempt"), &back).await;
            Ok(with_cookie(
                context,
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
fn cookie_name(context: &Context, kind: &str) -> String {
    format!("callgate-{kind}-{}", context.store.state().workspace_id())
}

fn cookie<'a>(context: &Context, headers: &'a HeaderMap, kind: &str) -> Option<&'a str> {
    let name = cookie_name(context, kind);
    let pairs = header_text(headers, "cookie")?.split(';').filter_map(|pair| pair.trim().split_once('='));
    pairs.into_iter().find(|(own, _)| *own == name).map(|(_, value)| value)
}

fn with_cookie(context: &Context, response: Response, kind: &str, value: &str, seconds: u64) -> Response {
    // A sign-in comes back from the identity provider's site, with which a strict cookie is not sent.
    let same_site = if kind == "attempt" { "Lax" } else { "Strict" };
    let secure = if context.config().console_url().starts_with("https:") { "; Secure" } else { "" };
    let name = cookie_name(context, kind);
    let cookie = format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite={same_site}{secure}");
    with_header(response, "set-cookie", &cookie)
}

fn see_other(url: &str) -> Response {
    with_header(listener::empty(StatusCode::SEE_OTHER), "location", url)
}

fn failed(error: ApiError) -> Response {
    let text = error.to_string();
    see_other(&format!(
        "/#failed={}",
        percent_encoding::utf8_percent_encode(&text, percent_encoding::NON_ALPHANUMERIC)
    ))
}
