//! `corral init`.

use crate::setup::prepared;
use crate::world::Run;

const FILES: [(&str, &str); 7] = [
    (
        "package-lock.json",
        r#"{"a": {"resolved": "https://registry.npmjs.org/a.tgz"},
        "b": {"resolved": "https://me:s3cret@npm.corp.test:8443/b.tgz"},
        "funding": {"url": "https://sponsor.test/"}}"#,
    ),
    ("api/requirements-dev.txt", "# --index-url https://old.test\n--extra-index-url=https://pypi.corp.test/simple\n"),
    (
        "pom.xml",
        "<url>https://home.test</url>\n<repository>\n<url>https://maven.corp.test</url>\n</repository>\n<url>https://licence.test</url>",
    ),
    (
        "compose.yaml",
        "services:\n  db:\n    ports:\n      - \"127.0.0.1:5433:5432\" # café\n    volumes:\n      - data:/var/lib\n  cache:\n    ports: [\"6379:6379\", 53:53/udp]\n    environment:\n    - START=10:30:00\n  app:\n    build: .\n    ports:\n    - 3000:3000\n",
    ),
    (
        ".env.example",
        "LOG_LEVEL=info\nAPI_TOKEN=\nDATABASE_URL=postgres://me:s3cret@localhost:5434/db\nQUEUE=amqp://me:s3cret@localhost\n",
    ),
    (".env", "API_TOKEN=s3cret\n"),
    ("node_modules/x/.npmrc", "registry=https://planted.test\n"),
];

#[test]
fn the_proposal_has_the_projects_registries_and_services_and_counts_once_it_is_trusted() {
    let world = prepared("");
    assert!(world.corral(&["init"]).run().ok().stdout.ends_with("# It needs nothing more.\n"));
    let proposal = |saved: fn(&str) -> String| {
        for (name, text) in FILES {
            world.write(name, saved(text));
        }
        world.corral(&["init"]).run().ok().stdout
    };
    let clean = proposal(str::to_owned);
    assert_eq!(proposal(|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))), clean);
    let expected = "version = 1
        network.fetch_domains = ['npm.corp.test:8443', 'maven.corp.test', 'pypi.corp.test']
        network.host_ports = [5434, 5672, 5433, 6379]
        env.pass = ['LOG_LEVEL']
        filesystem.deny_read = ['./.env']";
    assert_eq!(clean.parse::<toml::Table>().unwrap(), expected.parse().unwrap(), "{clean}");
    assert!(clean.contains("# It uses Java, JavaScript, Python.") && !clean.contains("s3cret"));

    world.corral(&["init", "--write"]).run().ok();
    world.corral(&["init", "--write"]).run().fails("exists");
    let reaches = || world.corral(&["why", "localhost:6379"]).run().stdout.contains("is in network.host_ports");
    assert!(!reaches());
    world.corral(&["trust"]).run().ok();
    assert!(reaches());
}
