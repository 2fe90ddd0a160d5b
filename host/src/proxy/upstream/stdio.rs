//! A server as a child process: its lines in and out, and its log.

use super::inbox::Inbox;
use super::{ChildLaunch, Outage, child};
use crate::proxy::confinement::Watcher;
use callgate_core::text::{cut, visible_line};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::ChildStdin;
use tokio::sync::mpsc;

/// Many servers print a banner or a log line to standard output.
const MOST_STRAY_LINES_PER_MINUTE: usize = 1000;
const LOG_LINE_BYTES: usize = 64 << 10;
const MOST_LOG_LINES_PER_SECOND: usize = 200;
/// How long a child gets to end by itself, and then after SIGTERM.
const GRACE: Duration = Duration::from_millis(700);

type LastWords = Arc<Mutex<VecDeque<String>>>;

/// Starts the child, and returns the way to its standard input.
pub async fn spawn(inbox: &Arc<Inbox>, launch: &ChildLaunch) -> Result<mpsc::Sender<String>, Outage> {
    let (mut process, watcher) = child::start(&inbox.upstream, launch, &inbox.key).await?;
    let child = &mut process.child;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((input, output), errors) = pipes.ok_or_else(|| Outage::not_sent("its pipes are missing"))?;
    let (lines, queued) = mpsc::channel(256);
    let inbox = Arc::clone(inbox);
    let answers = lines.clone();
    let last_words = LastWords::default();
    let logging = tokio::spawn(log(errors, Arc::clone(&inbox), Arc::clone(&last_words)));
    inbox.upstream.services.tasks.clone().spawn(async move {
        let mut reading = std::pin::pin!(read(output, &inbox, answers));
        let fault = tokio::select! {
            fault = &mut reading => fault,
            () = write(input, queued) => None,
            // A grandchild may hold the pipe open, so its end is waited for only briefly.
            _ = process.child.wait() => tokio::time::timeout(GRACE, &mut reading).await.ok().flatten(),
            () = inbox.closed.cancelled() => None,
            never = renew_when_outdated(&inbox, &watcher) => match never {},
        };
        if let Some(fault) = fault {
            inbox.fail(fault);
        }
        let status =
            process.end(GRACE).await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let _ = tokio::time::timeout(GRACE, logging).await;
        let last_words: Vec<_> =
            watcher.last_refusal().into_iter().chain(last_words.lock().drain(..)).collect();
        inbox.fail(Outage::unknown(format!("its process ended ({status})")).quoting(&last_words.join(" | ")));
    });
    Ok(lines)
}

/// Calls under way finish first.
async fn renew_when_outdated(inbox: &Inbox, watcher: &Watcher) -> std::convert::Infallible {
    watcher.outdated().notified().await;
    inbox.upstream.release(&inbox.key);
    inbox.upstream.probe_wanted.notify_one();
    std::future::pending().await
}

async fn write(mut input: ChildStdin, mut queued: mpsc::Receiver<String>) {
    while let Some(line) = queued.recv().await {
        if input.write_all(callgate_core::json::on_one_line(line, "\n").as_bytes()).await.is_err() {
            // What the child has already written may still answer a call.
            return tokio::time::sleep(GRACE).await;
        }
    }
}

/// Ends with the fault, if it was one that ended it.
async fn read(
    output: impl AsyncRead + Unpin,
    inbox: &Inbox,
    answers: mpsc::Sender<String>,
) -> Option<Outage> {
    let mut output = BufReader::with_capacity(64 << 10, output);
    let limit = inbox.upstream.launch.reply_limit;
    let mut strays = 0;
    let mut since = Instant::now();
    loop {
        let line = next_line(&mut output, limit).await?;
        if line.len() > limit {
            return Some(crate::base::egress::too_large(limit).into());
        }
        let line = String::from_utf8(line)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        let is_meant =
            line.trim_start().trim_start_matches(['[', ' ']).starts_with('{') && line.contains("\"jsonrpc\"");
        if is_meant {
            match inbox.read_all(line) {
                Ok(messages) => {
                    let replies = messages.into_iter().filter_map(|message| inbox.deliver(message));
                    replies.for_each(|answer| _ = answers.try_send(answer));
                }
                Err(fault) => return Some(fault),
            }
            continue;
        }
        (strays, since) =
            if since.elapsed().as_secs() >= 60 { (1, Instant::now()) } else { (strays + 1, since) };
        if strays > MOST_STRAY_LINES_PER_MINUTE {
            return Some(Outage::unknown("it keeps printing text that is no JSON-RPC message"));
        }
    }
}

async fn log(errors: impl AsyncRead + Unpin, inbox: Arc<Inbox>, last_words: LastWords) {
    let mut errors = BufReader::new(errors);
    let mut logged = 0;
    let mut since = Instant::now();
    let mut in_long_line = false;
    while let Some(line) = next_line(&mut errors, LOG_LINE_BYTES).await {
        // Only the start of a long line is shown, so no credential is ever cut in two.
        if std::mem::replace(&mut in_long_line, !line.ends_with(b"\n")) {
            continue;
        }
        (logged, since) =
            if since.elapsed().as_secs() >= 1 { (1, Instant::now()) } else { (logged + 1, since) };
        if logged > MOST_LOG_LINES_PER_SECOND {
            tokio::time::sleep(Duration::from_millis(u64::from(logged % 100 == 0))).await;
            continue;
        }
        let line = inbox.mask(String::from_utf8_lossy(&line).into_owned());
        let line = visible_line(&cut(line.trim_end(), 2000)).into_owned();
        tracing::info!(server = &*inbox.upstream.name, "stderr: {line}");
        let mut last_words = last_words.lock();
        last_words.push_back(line);
        if last_words.len() > 3 {
            last_words.pop_front();
        }
    }
}

/// A line, or its first `limit + 1` bytes.
async fn next_line(reader: &mut BufReader<impl AsyncRead + Unpin>, limit: usize) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    reader
        .take(limit as u64 + 1)
        .read_until(b'\n', &mut line)
        .await
        .ok()
        .filter(|length| *length > 0)
        .map(|_| line)
}
