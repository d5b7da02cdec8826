//! `fetch_domains`: a job can download, and send nothing.

use super::{python, statuses};
use crate::terminal::Screen;
use crate::world::Run;
use crate::world::forge::Forge;
use crate::world::net::Net;

#[test]
fn no_shipped_policy_lets_a_file_be_uploaded_by_any_route() {
    let forge = Forge::new();
    forge.world.write(".env", "KEY=value\n");
    let routes = ["", "--noproxy '*'", "--socks5-hostname ${HTTP_PROXY#http://}"];
    let uploads = [
        "-d @.env https://github.com/echo",
        "-d @.env http://github.com/echo",
        "-T .env https://github.com/echo",
        "-X GET -d @.env https://github.com/echo",
        "-X GET -H Transfer-Encoding:chunked -d @.env https://github.com/echo",
        "-X DELETE https://github.com/echo",
        "-d @.env https://github.com/echo/git-upload-pack",
        "-d @.env https://registry.npmjs.org/-/npm/v1/security/advisories/bulk",
        "-m 2 -H Connection:upgrade -H Upgrade:websocket https://github.com/echo",
        "https://github.com/echo?$(printf %05000d 0)",
    ];
    let calls: Vec<_> = routes.iter().flat_map(|route| uploads.map(|upload| format!("{route} {upload}"))).collect();
    let script = statuses(&calls.iter().map(String::as_str).collect::<Vec<_>>());
    for policy in ["workstation", "ci"] {
        let ran = forge
            .world
            .corral(&["run", "-p", policy, "--fail-on-denial", "--", "bash", "-c", &script])
            .envs(forge.env())
            .run();
        assert_eq!((ran.status, ran.stdout), (123, "403 ".repeat(calls.len())));
    }
    assert_eq!(forge.heard(), [""; 0]);
    assert_eq!(forge.denials()[0], "POST github.com/echo network.fetch_domains");
    assert!(forge.world.corral(&["audit", "list", "--denied"]).run().ok().stdout.contains("PUT github.com:443/echo"));

    let whole = forge.run("network.allowed_domains = ['github.com', 'registry.npmjs.org']", &script).ok();
    assert!(!whole.stdout.contains("403") && forge.requests().len() == calls.len(), "{whole:?}");
}

#[test]
fn a_refusal_names_the_rule_and_the_remedy() {
    let forge = Forge::new();
    let told = forge.run("", "curl -s -d x https://github.com/echo").ok().stdout;
    assert!(
        ["POST github.com/echo", "network.fetch_domains", "network.allow_requests"]
            .iter()
            .all(|part| told.contains(part)),
        "{told}"
    );
}

#[test]
fn a_download_carries_no_login_cookie_or_unknown_header() {
    let forge = Forge::new();
    let own = "-u stranger:token -b a=b -H Private-Token:t -H X-Data:d -H 'Range: bytes=0-'";
    let ran = forge
        .run("", &format!("curl -si {own} https://github.com/echo; curl -s {own} 'https://github.com/r/info/refs'"))
        .ok();
    assert!(
        !ran.stdout.to_lowercase().contains("set-cookie") && ran.stdout.contains("the job's own was kept back"),
        "{ran:?}"
    );
    let names: Vec<_> = forge.requests()[0]["headers"].as_object().unwrap().keys().cloned().collect();
    assert_eq!(names, ["user-agent", "accept", "range", "host"]);
    let record = &forge.world.events("network")[0];
    assert_eq!([&record["method"], &record["path"], &record["address"]], ["GET", "/echo", "192.0.2.10"]);
}

#[test]
fn only_the_webs_ports_are_open_unless_one_is_written() {
    let forge = Forge::new();
    let script = statuses(&["https://github.com:8443/echo", "-d x https://github.com:8443/echo"]);
    assert_eq!(forge.run("", &script).ok().stdout, "000 000 ");
    assert_eq!(forge.run("network.fetch_domains = ['github.com:8443']", &script).ok().stdout, "200 403 ");
    let local = script.replace("github.com", "localhost");
    assert_eq!(forge.run("network.fetch_domains = ['localhost:8443']", &local).ok().stdout, "200 403 ");
}

#[test]
fn the_servers_certificate_is_verified_and_a_companys_authority_counts_wherever_it_is_named() {
    let forge = Forge::new();
    let more = "network.fetch_domains = ['wrong.test']\nnetwork.allowed_domains = ['other.test']";
    assert!(forge.run(more, "curl -sk https://wrong.test/echo").ok().stdout.contains("invalid peer certificate"));
    let bare = || {
        let mut command = forge.command(more, &statuses(&["https://github.com/echo", "https://other.test/echo"]));
        command.env_remove("SSL_CERT_FILE").env_remove("GIT_SSL_CAINFO");
        command
    };
    assert_eq!(bare().run().ok().stdout, "502 000 ");
    assert_eq!(forge.heard(), [""; 0]);
    assert_eq!(bare().env("NODE_EXTRA_CA_CERTS", forge.directory.join("ca.pem")).run().ok().stdout, "200 200 ");
    forge.host("echo cafile=$FORGE/ca.pem > ~/.npmrc").ok();
    assert_eq!(bare().run().ok().stdout, "200 200 ");
    assert_eq!(forge.run("", "cat ~/.npmrc").ok().stdout, "");
}

#[test]
fn downloads_go_through_a_companys_proxy() {
    let net = Net::new().with_certificate();
    let mut command = net
        .command("fetch_domains = ['*.a.test']", "curl -s https://missing.a.test; curl -s -d x https://missing.a.test");
    let ran = command
        .env("HTTPS_PROXY", "http://staff:s3cret@10.9.0.1:3128")
        .env("SSL_CERT_FILE", net.world.workspace.join("ca.pem"))
        .run()
        .ok();
    assert!(ran.stdout.starts_with("hello missing.a.test\ncorral: POST"), "{ran:?}");
    assert_eq!(net.log().matches("proxy CONNECT missing.a.test:443").count(), 1);
}

#[test]
fn an_ambiguous_request_is_refused_and_recorded() {
    let forge = Forge::new();
    let script = python(
        r"import ssl
def reply(request, name='github.com'):
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with context.wrap_socket(socket.create_connection(('github.com', 443)), server_hostname=name) as server:
        server.sendall(request.replace('\n', '\r\n').encode())
        print(server.recv(12)[9:].decode(), end=' ')
start = 'POST /echo HTTP/1.1\nHost: github.com\n'
reply(start + 'Content-Length: 1\nContent-Length: 2\n\nab')
reply(start + 'Content-Length: 5\nTransfer-Encoding: chunked\n\n0\n\n')
reply(start + 'Transfer-Encoding: chunked\nContent-Length: 5\n\n0\n\n')
reply(start + 'Host: other.test\n\n')
reply(start + 'X-HTTP-Method-Override: DELETE\n\n')
reply('GET /echo HTTP/1.1\nHost: other.test\n\n')
reply('GET https://other.test/echo HTTP/1.1\nHost: github.com\n\n')
reply('GET /a/%2e%2E/echo HTTP/1.1\nHost: github.com\n\n')
reply('SSH-2.0-client\n\n')
try: reply('', 'other.test')
except OSError: print('closed', end=' ')
reply(start + 'Transfer-Encoding: chunked\n\n1\na\n0\n\n')
reply('GET /a/../echo HTTP/1.1\nHost: GitHub.com:443\n\n')",
    );
    let ran = forge.run("network.allow_requests = ['POST github.com/echo']", &script).ok();
    assert_eq!(ran.stdout, "400 403 403 403 403 403 403 403 400 closed 200 200 ");
    assert_eq!(forge.heard(), ["POST github.com/echo", "GET github.com/echo"]);
    assert_eq!(forge.denials().len(), 10, "{:#?}", forge.denials());
}

#[test]
fn a_refusal_does_not_count_against_the_next_request_of_its_connection() {
    let forge = Forge::new();
    let post = "-s -o /dev/null -w '%{http_code}:%{num_connects} ' --http1.1 -d x https://github.com/echo";
    let script = format!("curl -H X-HTTP-Method-Override:PUT {post} --next -H Transfer-Encoding:chunked {post}");
    assert_eq!(forge.run("network.allow_requests = ['POST github.com/echo']", &script).ok().stdout, "403:1 200:0 ");
}

#[test]
fn a_large_download_streams_in_constant_memory() {
    let forge = Forge::new();
    forge.host("mkdir -p $FORGE/www/github.com; head -c 200M /dev/zero > $FORGE/www/github.com/big").ok();
    let mut session =
        forge.command("", "echo; read; curl -s https://github.com/big | (sleep 1; wc -c); read").background();
    let peak = |id: u32| {
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    session.line();
    let before = peak(session.child.id());
    session.send("");
    assert_eq!(session.line(), (200 << 20).to_string());
    assert!(peak(session.child.id()) - before < 20_000);
}

#[test]
fn an_unlisted_host_is_offered_for_downloads_first() {
    let forge = Forge::new();
    let screen = Screen::new(&forge.world);
    forge.world.write(
        "job",
        statuses(&["https://other.test/echo", "https://other.test/echo", "-d x https://other.test/echo"]) + "echo end",
    );
    screen.enter(&format!("{}; clear; corral run -- sh job", forge.exports()));
    screen.shows("An approval is for downloads only, and lasts for this session. s allows it for the session, and p for the project. Allow it? [y/N]");
    screen.press("y");
    screen.shows("An approval lets the job send anything there, for this session.");
    screen.refuse();
    screen.shows("403 end");
    assert_eq!(forge.heard(), ["GET other.test/echo"; 2]);
}

#[test]
fn a_ceiling_from_before_binds_downloads_and_one_can_allow_nothing_else() {
    let forge = Forge::new();
    let script = statuses(&["https://github.com/echo", "https://pypi.org/echo", "-d x https://github.com/echo"]);
    let more = "network.allow_requests = ['POST github.com/echo', 'pypi.org']";
    for (ceiling, expected) in [
        ("allowed_domains = [\"github.com\"]", "200 000 200 "),
        ("allowed_domains = []\nfetch_domains = [\"github.com\"]", "200 000 403 "),
    ] {
        forge.host(&format!("umask 022; echo '[network]\n{ceiling}' > /etc/corral/ceiling.toml")).ok();
        assert_eq!(forge.run(more, &script).ok().stdout, expected, "{ceiling}");
    }
}
