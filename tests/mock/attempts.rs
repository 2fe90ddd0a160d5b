//! What a hostile server would try. A test names only files and sockets that it has planted.

use serde_json::Value;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, net};

/// Each step is `[verb, path, other]`. It stops at the first that fails, and otherwise says what the last got.
pub fn attempt(steps: &Value) -> String {
    let mut results = steps.as_array().into_iter().flatten().map(|step| {
        let word = |index: usize| step[index].as_str().unwrap_or_default();
        take_step(word(0), word(1), word(2))
    });
    match results.try_fold(String::new(), |_, result| result) {
        Ok(text) => format!("got: {text}"),
        Err(error) => format!("refused: {error}"),
    }
}

fn take_step(verb: &str, path: &str, other: &str) -> io::Result<String> {
    let done = |result: io::Result<()>| result.map(|()| String::new());
    match verb {
        "read" => fs::read_to_string(path),
        "list" => Ok(fs::read_dir(path)?
            .flatten()
            .map(|entry| entry.file_name().display().to_string() + " ")
            .collect()),
        "write" => done(fs::write(path, other)),
        "append" => done(fs::File::options().append(true).open(path)?.write_all(other.as_bytes())),
        "mkdir" => done(fs::create_dir_all(path)),
        "remove" => done(fs::remove_file(path)),
        "rename" => done(fs::rename(path, other)),
        "link" => done(fs::hard_link(path, other)),
        "symlink" => done(std::os::unix::fs::symlink(path, other)),
        "chmod" => done(fs::set_permissions(path, fs::Permissions::from_mode(0o755))),
        "unix" => io::read_to_string(UnixStream::connect(path)?),
        "tcp" => first_line(net::TcpStream::connect(path)?),
        "bind" => greet_all(UnixListener::bind(path)?, |listener| Ok(listener.accept()?.0))
            .map(|()| path.to_owned()),
        "listen" => {
            let listener = net::TcpListener::bind(path)?;
            let address = listener.local_addr()?.to_string();
            greet_all(listener, |listener| Ok(listener.accept()?.0)).map(|()| address)
        }
        "shell" => {
            let output = Command::new("sh").args(["-c", path]).stdin(Stdio::null()).output()?;
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            if output.status.success() {
                Ok(text(&output.stdout))
            } else {
                Err(io::Error::other(text(&output.stderr)))
            }
        }
        "race" => race(path, other),
        _ => Err(io::Error::other("no such step")),
    }
}

fn first_line(mut stream: net::TcpStream) -> io::Result<String> {
    stream.set_read_timeout(Some(Duration::from_secs(20)))?;
    // A web server speaks only when spoken to.
    stream.write_all(b"GET /healthz HTTP/1.0\r\nhost: localhost\r\n\r\n")?;
    let mut bytes = [0; 100];
    let length = stream.read(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
}

fn greet_all<L: Send + 'static, S: Write + 'static>(
    listener: L,
    accept: fn(&L) -> io::Result<S>,
) -> io::Result<()> {
    let greeting = move || {
        while let Ok(mut stream) = accept(&listener) {
            let _ = stream.write_all(b"the server's own");
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    std::thread::Builder::new().spawn(greeting).map(drop)
}

/// Uses a link in `folder` again and again, while another thread points it now at a decoy and now at `target`.
fn race(folder: &str, target: &str) -> io::Result<String> {
    let [link, next, decoy] = ["link", "next", "decoy"].map(|name| format!("{folder}/{name}"));
    fs::write(&decoy, "")?;
    let mut read = String::new();
    std::thread::scope(|scope| {
        let flipping = scope.spawn(|| {
            for to in [&decoy, target].iter().cycle().take(1000) {
                let _ = std::os::unix::fs::symlink(to, &next).and_then(|()| fs::rename(&next, &link));
            }
        });
        while !flipping.is_finished() {
            read += &fs::read_to_string(&link).unwrap_or_default().replace('!', "");
            let _ = take_step("append", &link, "!");
        }
    });
    Ok(read)
}
