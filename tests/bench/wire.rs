//! Just enough HTTP for the load generator and the mock servers.

use memchr::memmem::find;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Reads one message, and returns where its body starts.
pub async fn read_message(stream: &mut TcpStream, buffer: &mut Vec<u8>) -> Option<usize> {
    buffer.clear();
    // Where the body starts, and where it ends unless it comes in chunks.
    let mut bounds: Option<(usize, Option<usize>)> = None;
    loop {
        buffer.reserve(64 << 10);
        stream.read_buf(buffer).await.ok().filter(|read| *read > 0)?;
        bounds = bounds.or_else(|| {
            let start = find(buffer, b"\r\n\r\n")? + 4;
            let length = find(&buffer[..start], b"ength: ").map(|at| number_at(&buffer[at + 7..]));
            let unless_chunked = || find(&buffer[..start], b": chunked").is_none().then_some(0);
            Some((start, length.or_else(unless_chunked).map(|length| start + length)))
        });
        match bounds {
            Some((start, Some(end))) if buffer.len() >= end => return Some(start),
            Some((start, None)) if buffer.ends_with(b"\r\n0\r\n\r\n") => return Some(start),
            _ => {}
        }
    }
}

pub fn number_at(bytes: &[u8]) -> usize {
    let digits = bytes.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}

pub fn response(status: u16, kind: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} OK\r\ncontent-type: {kind}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// Answers each request, from its head and its body, on a new loopback port. Returns the port.
pub async fn serve(respond: impl Fn(&[u8], &[u8]) -> String + Send + Sync + 'static) -> u16 {
    let (listener, respond) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(respond));
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (respond, mut buffer) = (Arc::clone(&respond), Vec::new());
            stream.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                while let Some(start) = read_message(&mut stream, &mut buffer).await {
                    let (head, body) = buffer.split_at(start);
                    stream.write_all(respond(head, body).as_bytes()).await.ok()?;
                }
                Some(())
            });
        }
    });
    port
}
