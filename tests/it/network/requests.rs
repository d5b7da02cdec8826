//! Rules about single requests, and secrets in requests.

use serde_json::json;

use super::{python, statuses};
use crate::terminal::Screen;
use crate::world::forge::Forge;
use crate::world::{Run, bash, call};

#[test]
fn an_allowed_request_opens_no_other() {
    let forge = Forge::new();
    let more = "network.allow_requests = ['POST github.com/echo/*/comments', 'PUT api.test/echo/**']\nnetwork.unlisted = 'deny'";
    let script = statuses(&[
        "-d x -u own:login https://github.com/echo/1/comments",
        "-d x https://github.com/echo/1/labels",
        "-d x --path-as-is https://github.com/echo/1/comments/../../../gists",
        "-X PUT https://api.test/echo/a/b",
        "https://api.test/echo/a/b",
    ]);
    assert_eq!(forge.run(more, &script).ok().stdout, "200 403 403 200 403 ");
    assert_eq!(forge.heard(), ["POST github.com/echo/1/comments own:login", "PUT api.test/echo/a/b"]);
    let replayed = forge.world.corral(&["audit", "replay", "--policy", "ci", "--json"]).run().json_lines();
    assert_eq!(replayed.len(), 2, "{replayed:?}");
}

#[test]
fn a_denied_request_opens_a_whole_host_and_leaves_the_rest_of_it_working() {
    let forge = Forge::new();
    let more = "[network]\nallowed_domains = ['api.test', 'other.test']\ndeny_requests = ['DELETE api.test', 'api.test/echo/admin']";
    let script = statuses(&[
        "-X DELETE https://api.test/echo",
        "-X DELETE https://api.test:8443/echo",
        "-X DELETE http://api.test/echo",
        "https://api.test//ECHO/%61dmin/users",
        "-d x -u own:login https://api.test/echo",
        "-X DELETE https://other.test/echo",
    ]);
    let socket = python(
        r"import ssl
with ssl.create_default_context().wrap_socket(socket.create_connection(('api.test', 443)), server_hostname='api.test') as server:
    server.sendall(b'GET /echo HTTP/1.1\r\nHost: api.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n')
    lines = server.makefile('rb')
    while lines.readline().strip(): pass
    server.sendall(b'both ways' + b' ' * 50000 + b'\n')
    print(lines.readline().decode().strip())",
    );
    let issuers =
        "for host in api other; do curl -sv https://$host.test/echo 2>&1 | grep -o 'issuer: CN=[A-Za-z]*'; done";
    let ran = forge.run(more, &format!("{script}{socket}{issuers}")).ok();
    assert_eq!(ran.stdout, "403 403 403 403 200 200 BOTH WAYS\nissuer: CN=Corral\nissuer: CN=Company\n");
    assert_eq!(forge.heard()[0], "POST api.test/echo own:login");
    let traffic = forge.world.events("traffic");
    let sum = |key: &str| traffic.iter().map(|record| record[key].as_u64().unwrap()).sum::<u64>();
    assert!(sum("bytes_sent") > 50_000 && sum("bytes_received") > 50_000, "{traffic:?}");
}

#[test]
fn a_client_that_speaks_only_http2_is_served_and_ruled() {
    let forge = Forge::new();
    let server = "const read = (name) => fs.readFileSync(`${process.env.FORGE}/${name}.pem`);
        http2.createSecureServer({ key: read('key'), cert: read('cert') }, (request, response) => {
            response.addTrailers({ 'grpc-status': '0' }); request.pipe(response);
        }).listen(9000, () => console.log('ready'))";
    let mut server = forge.world.command("node").envs(forge.env()).args(["-e", server]).background();
    assert_eq!(server.line(), "ready");
    forge.world.write("client.js", "const session = require('http2').connect('https://api.test:9000');
        const call = (path) => new Promise((done) => {
            const seen = [], stream = session.request({ ':method': 'POST', ':path': path, te: 'trailers' }).end('sent');
            stream.on('response', (head) => seen.push(head[':status'])).on('trailers', (end) => seen.push(end['grpc-status']));
            stream.on('data', (data) => seen.push(String(data).slice(0, 6))).on('close', () => done(seen.sort().join(' ')));
        });
        Promise.all(['/Get', '/Drop'].map(call)).then((all) => { console.log(all.join()); session.close(); })");
    let more = "[network]\nallowed_domains = ['api.test:9000']\ndeny_requests = ['api.test/Drop']";
    assert_eq!(forge.run(more, "node client.js").ok().stdout, "0 200 sent,403 corral\n");
}

#[test]
fn a_person_is_asked_about_each_request_and_sees_its_body() {
    let forge = Forge::new();
    let policy = forge.world.policy("extends = 'workstation'\nnetwork.ask_requests = ['POST github.com/echo']");
    let screen = Screen::new(&forge.world);
    forge.world.write(
        "job",
        statuses(&["-d first https://github.com/echo/a", "-d second https://github.com/echo/a"]) + "echo end",
    );
    screen.enter(&format!("{}; clear; corral run -p {policy} -- sh job", forge.exports()));
    screen.shows("first");
    screen.approve();
    screen.shows("second");
    screen.refuse();
    screen.shows("403 end");
    assert_eq!(forge.requests().iter().map(|request| request["body"].as_str().unwrap()).collect::<Vec<_>>(), ["first"]);
    assert_eq!(forge.world.events("network")[0]["decided_by"], "terminal");
}

#[test]
fn a_checkouts_own_rules_only_narrow() {
    let forge = Forge::new();
    forge.world.write(
        ".corral.toml",
        "[network]\nallow_requests = ['POST github.com/echo']\ndeny_requests = ['pypi.org/echo']",
    );
    assert_eq!(
        forge.run("", &statuses(&["-d x https://github.com/echo", "https://pypi.org/echo"])).ok().stdout,
        "403 403 "
    );
}

#[test]
fn a_known_secret_is_refused_wherever_it_can_be_read() {
    let forge = Forge::new();
    let secret = "k3y/0123456789abcdef";
    forge.world.write("found", secret);
    forge.world.write(".env", "\u{feff}DB_PASSWORD=postgres\r\nexport API_KEY=\"project0123456789\"\r\n");
    let script = statuses(&[
        "https://github.com/echo/$(cat found)",
        "https://github.com/echo?$(base64 found)",
        "-G --data-urlencode @found https://github.com/echo",
        "-A $(cat found) https://github.com/echo",
        "-u me:$(cat found) http://other.test/echo",
        "-d @found http://other.test/echo",
        "-d @found https://api.test/echo",
        "-T <(head -c 1M /dev/zero; cat found) https://api.test/echo",
        "https://github.com/echo/project0123456789",
        "https://github.com/echo/postgres",
        "-d project0123456789 http://other.test/echo",
    ]);
    let more = "[network]\nallowed_domains = ['other.test']\nallow_requests = ['WRITE api.test']";
    let ran = forge.command(more, &script).env("DEPLOY_TOKEN", secret).run().ok();
    assert_eq!(ran.stdout, "403 ".repeat(9) + "200 200 ");
    assert_eq!(forge.heard(), ["GET github.com/echo/postgres", "POST other.test/echo"]);
    let denials = forge.denials().concat();
    assert!(!denials.contains("k3y") && !denials.contains("project0"), "{denials}");
}

#[test]
fn an_agent_fetches_through_opened_tls_and_is_told_why_an_upload_failed() {
    let forge = Forge::new();
    forge
        .host("mkdir -p $FORGE/www/github.com/page; echo '<p>page-words</p>' > $FORGE/www/github.com/page/index.html")
        .ok();
    let fetch = call("fetch", "WebFetch", json!({"url": "https://github.com/page", "prompt": "Read it"}));
    forge.world.write("upload", "curl -sf -X POST https://github.com/echo");
    let model = forge.world.model(json!([fetch, bash("upload", "sh upload")]));
    let policy = forge.world.policy("extends = 'workstation'\npermissions.allow = ['Bash']");
    forge.world.claude(&policy, &model, &["-p", "MAIN"]).envs(forge.env()).run().ok();
    assert!(model.heard().contains("page-words"), "{}", model.told("fetch"));
    assert!(model.told("upload").contains("for downloads only"), "{}", model.told("upload"));
}
