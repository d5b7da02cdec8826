//! A SOCKS request, read from memory.
#![no_main]

#[expect(dead_code, reason = "only the parser is fuzzed")]
#[path = "../../src/proxy/socks.rs"]
mod socks;

/// What `socks` takes from the root crate.
mod dial {
    use tokio::io::{AsyncRead, AsyncWrite};

    pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
    impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}
}

/// The destination, and how many bytes were read.
fn read(bytes: &[u8]) -> Option<((String, u16), usize)> {
    let mut stream = tokio::io::join(bytes, Vec::new());
    let destination = futures_lite::future::block_on(socks::read_request(&mut stream)).ok()?;
    Some((destination, bytes.len() - stream.reader().len()))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((destination, length)) = read(bytes) else { return };
    assert_eq!(read(&bytes[..length]), Some((destination, length)));
    assert_eq!(read(&bytes[..length - 1]), None);
});
