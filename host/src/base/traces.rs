//! W3C trace context, and spans on their way to an OTLP collector. A full queue drops spans, so
//! that a dead collector never slows a call.

use crate::base::egress::{Egress, EgressError, Guard, Outbound};
use crate::base::seal::random;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The name of the header, and of the key in `_meta`.
pub const TRACEPARENT: &str = "traceparent";
const MOST_QUEUED: usize = 8192;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct TraceParent {
    trace: [u8; 16],
    span: [u8; 8],
    flags: u8,
}

/// The gateway's part in one call.
pub struct Span {
    /// What the server is told.
    pub own: TraceParent,
    parent: Option<TraceParent>,
    started: SystemTime,
}

/// What a span says. It holds no argument and no reason, since a collector is no place for them.
pub struct Summary {
    pub method: &'static str,
    pub tool: String,
    pub principal: String,
    pub verdict: &'static str,
    pub failed: bool,
}

#[derive(Default)]
pub struct Tracer(Mutex<Vec<(Span, SystemTime, Summary)>>);

impl TraceParent {
    pub fn parse(text: &str) -> Option<Self> {
        fn bytes<const N: usize>(digits: Option<&str>) -> Option<[u8; N]> {
            hex::decode(digits?).ok()?.try_into().ok()
        }
        let mut parts = text.split('-');
        let ([version], trace, span, [flags]) =
            (bytes(parts.next())?, bytes(parts.next())?, bytes(parts.next())?, bytes(parts.next())?);
        (version != 0xff && trace != [0; 16] && span != [0; 8]).then_some(Self { trace, span, flags })
    }
}

impl std::fmt::Display for TraceParent {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "00-{}-{}-{:02x}", hex::encode(self.trace), hex::encode(self.span), self.flags)
    }
}

impl Span {
    pub fn begin(parent: Option<TraceParent>) -> Self {
        let own = parent.unwrap_or_else(|| TraceParent { trace: random(), span: [0; 8], flags: 1 });
        Self { own: TraceParent { span: random(), ..own }, parent, started: SystemTime::now() }
    }
}

impl Tracer {
    /// Keeps the span unless its caller's trace is not sampled.
    pub fn end(&self, span: Span, summary: Summary) {
        let mut queue = self.0.lock();
        if span.own.flags & 1 == 1 && queue.len() < MOST_QUEUED {
            queue.push((span, SystemTime::now(), summary));
        }
    }

    pub async fn export(
        &self,
        egress: &Arc<Egress>,
        endpoint: &str,
        headers: BTreeMap<String, String>,
    ) -> Result<(), EgressError> {
        let spans: Vec<_> = std::mem::take(&mut *self.0.lock()).iter().map(as_otlp).collect();
        if spans.is_empty() {
            return Ok(());
        }
        let own = attributes([("service.name", "callgate"), ("service.version", env!("CARGO_PKG_VERSION"))]);
        let scopes = json!([{ "scope": { "name": "callgate" }, "spans": spans }]);
        let body = json!({ "resourceSpans": [{ "resource": { "attributes": own }, "scopeSpans": scopes }] });
        let mut outbound = Outbound::json(body.to_string());
        let header = |(name, value): (String, String)| Some((name.parse().ok()?, value.parse().ok()?));
        outbound
            .headers
            .extend::<Vec<(hyper::header::HeaderName, _)>>(headers.into_iter().filter_map(header).collect());
        let base = endpoint.trim_end_matches('/').trim_end_matches("/v1/traces");
        let url = crate::base::config::web_url(&format!("{base}/v1/traces")).map_err(EgressError::unsent)?;
        egress.fetch(&url, &Guard::Trusted, outbound, 1 << 20, PATIENCE).await?.require_success()
    }
}

fn as_otlp((span, ended, summary): &(Span, SystemTime, Summary)) -> Value {
    const SERVER: u8 = 2;
    const ERROR: u8 = 2;
    let nanos =
        |time: &SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_string();
    json!({
        "traceId": hex::encode(span.own.trace),
        "spanId": hex::encode(span.own.span),
        "parentSpanId": span.parent.map(|parent| hex::encode(parent.span)).unwrap_or_default(),
        "name": format!("{} {}", summary.method, summary.tool),
        "kind": SERVER,
        "startTimeUnixNano": nanos(&span.started),
        "endTimeUnixNano": nanos(ended),
        "attributes": attributes([
            ("mcp.method.name", summary.method),
            ("gen_ai.tool.name", &summary.tool),
            ("callgate.principal", &summary.principal),
            ("callgate.verdict", summary.verdict),
        ]),
        "status": { "code": if summary.failed { ERROR } else { 0 } },
    })
}

fn attributes<const N: usize>(pairs: [(&str, &str); N]) -> Value {
    pairs.into_iter().map(|(key, value)| json!({ "key": key, "value": { "stringValue": value } })).collect()
}
