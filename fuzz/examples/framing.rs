//! What a client sends on one connection. A first request with two lengths is always noticed, and no other is blamed.
#![no_main]

#[path = "../../src/proxy/framing.rs"]
mod framing;

use std::cell::OnceCell;
use std::io;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let received = framing::Received::default();
    let stream = received.watch(tokio::io::join(bytes, tokio::io::sink()));
    let first = OnceCell::new();
    let service = service_fn(|request| {
        let _ = first.set(received.has_two_lengths(&request));
        received.forget();
        std::future::ready(io::Result::Ok(hyper::Response::new(String::new())))
    });
    let _ = futures_lite::future::block_on(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    received.named_url();
    let Some(noticed) = first.get() else { return };
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(bytes).unwrap();
    let has = |name: &str| request.headers.iter().any(|header| header.name.eq_ignore_ascii_case(name));
    assert_eq!(*noticed, has("content-length") && has("transfer-encoding"));
});
