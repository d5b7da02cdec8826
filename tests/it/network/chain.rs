//! Going out through a company's proxy.

use super::A_TEST;
use crate::world::Run;
use crate::world::net::Net;

const PROXY: &str = "http://staff:s3cret@10.9.0.1:3128";

#[test]
fn allowed_traffic_goes_through_the_callers_proxy_whose_password_stays_outside() {
    let net = Net::new().with_certificate();
    let script = "curl -s missing.a.test/page; curl -s --cacert ca.pem https://missing.a.test
        curl -s --cacert ca.pem --noproxy '*' https://www.a.test; curl -s near.a.test
        curl -sf b.test || curl -sf loopback.a.test || env | grep s3cret || echo refused";
    let env = [("HTTP_PROXY", PROXY), ("https_proxy", PROXY), ("NO_PROXY", "near.a.test")];
    let ran = net.command(&format!("{A_TEST}\n[env]\npass = ['*']"), script).envs(env).run().ok();
    assert_eq!(
        ran.stdout,
        "proxied http://missing.a.test/page\nhello missing.a.test\nhello www.a.test\nhello near.a.test\nrefused\n"
    );
    let log = net.log();
    let heard: Vec<_> = log.lines().filter_map(|line| line.strip_prefix("proxy ")?.split(' ').nth(1)).collect();
    assert_eq!(heard, ["http://missing.a.test/page", "missing.a.test:443", "www.a.test:443"]);
    assert_eq!(net.world.events("network")[0]["address"], "proxy 10.9.0.1:3128");
}

#[test]
fn the_callers_proxy_may_speak_socks() {
    let net = Net::new();
    let ran = net.command(A_TEST, "curl -s www.a.test").env("ALL_PROXY", "socks5h://staff:s3cret@10.9.0.1").run().ok();
    assert_eq!(ran.stdout, "hello www.a.test\n");
    assert!(net.log().contains("socks staff:s3cret www.a.test:80"), "{}", net.log());
}

#[test]
fn a_proxy_that_fails_is_named_and_never_bypassed() {
    let net = Net::new();
    for (proxy, cause) in [
        ("http://staff:wrong@10.9.0.1:3128", "407"),
        ("http://10.9.0.1:3129", "Connection refused"),
        ("ftp://10.9.0.1", "HTTPS_PROXY is not"),
    ] {
        let script = "curl -s --request-target https://www.a.test/ www.a.test";
        let ran = net.command(A_TEST, script).env("HTTPS_PROXY", proxy).run().ok();
        assert!(ran.stdout.contains(cause) && !ran.stdout.contains("wrong"), "{ran:?}");
    }
    assert!(!net.log().contains("web "));
}
