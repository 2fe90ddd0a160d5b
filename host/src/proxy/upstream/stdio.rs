//! A server as a child process, in a process group of its own.

use super::inbox::Inbox;
use super::{IsolationKey, Outage, Transport};
use crate::base::config::{BASE_ENVIRONMENT, PROJECT};
use callgate_core::text::{cut, visible_line};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use std::collections::VecDeque;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::mpsc;

/// Many servers print a banner or a log line to standard output.
const MOST_STRAY_LINES_PER_MINUTE: usize = 1000;
const LOG_LINE_BYTES: usize = 64 << 10;
const MOST_LOG_LINES_PER_SECOND: usize = 200;
/// How long a child gets to end by itself, and then after SIGTERM.
const GRACE: Duration = Duration::from_millis(700);

type LastWords = Arc<Mutex<VecDeque<String>>>;

/// Starts the child, and returns the way to its standard input.
pub fn spawn(inbox: &Arc<Inbox>) -> Result<mpsc::Sender<String>, Outage> {
    let mut child = command(inbox)?
        .spawn()
        .map_err(|error| Outage::not_sent("its command cannot be started").quoting(&error.to_string()))?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((input, output), errors) = pipes.ok_or_else(|| Outage::not_sent("its pipes are missing"))?;
    let (lines, queued) = mpsc::channel(256);
    let inbox = Arc::clone(inbox);
    let answers = lines.clone();
    let last_words = LastWords::default();
    let logging = tokio::spawn(log(errors, Arc::clone(&inbox), Arc::clone(&last_words)));
    inbox.upstream.services.tasks.clone().spawn(async move {
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        let mut reading = std::pin::pin!(read(output, &inbox, answers));
        let fault = tokio::select! {
            fault = &mut reading => fault,
            () = write(input, queued) => None,
            // A grandchild may hold the pipe open, so its end is waited for only briefly.
            _ = child.wait() => tokio::time::timeout(GRACE, &mut reading).await.ok().flatten(),
            () = inbox.closed.cancelled() => None,
        };
        if let Some(fault) = fault {
            inbox.fail(fault);
        }
        let status = reap(&mut child, group).await;
        let _ = tokio::time::timeout(GRACE, logging).await;
        let last_words = last_words.lock().make_contiguous().join(" | ");
        inbox.fail(Outage::unknown(format!("its process ended ({status})")).quoting(&last_words));
    });
    Ok(lines)
}

fn command(inbox: &Inbox) -> Result<Command, Outage> {
    let Transport::Stdio { command, args, env, cwd, base, probe_project } = &inbox.upstream.launch.transport
    else {
        return Err(Outage::not_sent("it has no command"));
    };
    let real_project = inbox.upstream.probe_project.lock().clone().filter(|project| project.exists());
    let project = match (&inbox.key, inbox.upstream.isolation()) {
        (IsolationKey::Project { folder, .. }, _) => Some(&**folder),
        (_, crate::base::config::Isolation::Project) if real_project.is_some() => real_project.as_deref(),
        (_, crate::base::config::Isolation::Project) => {
            crate::base::seal::create_private_folder(probe_project).ok().map(|()| probe_project.as_path())
        }
        _ => None,
    };
    let fill = |text: &String| {
        text.replace(PROJECT, &project.map(|project| project.to_string_lossy()).unwrap_or_default())
    };
    let folder = cwd
        .as_ref()
        .map(|cwd| base.join(fill(cwd)))
        .or(project.map(Into::into))
        .or_else(|| base.exists().then(|| base.clone()));
    // A relative path is the config's, never the project's, whose author could then run commands.
    let program = if command.contains('/') { base.join(fill(command)) } else { command.into() };
    let mut process = Command::new(program);
    process.args(args.iter().map(fill)).env_clear();
    process.envs(BASE_ENVIRONMENT.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    process.envs(env.iter().map(|(name, value)| (name, fill(value))));
    if let Some(folder) = folder {
        process.current_dir(folder);
    }
    process
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true);
    Ok(process)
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

/// Its input is closed by now. The whole group ends, whatever the child itself does.
async fn reap(child: &mut Child, group: Option<Pid>) -> String {
    let signal = |signal| group.map(|group| kill_process_group(group, signal));
    if tokio::time::timeout(GRACE, child.wait()).await.is_err() {
        signal(Signal::TERM);
        let _ = tokio::time::timeout(GRACE, child.wait()).await;
    }
    signal(Signal::KILL);
    child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
}
