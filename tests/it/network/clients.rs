//! Real package managers, with no flag, against the shipped policy's hosts and against a private registry.

use crate::world::forge::Forge;
use crate::world::{Run, World};

const PRIVATE: &str = "network.fetch_domains = ['private.test']";

/// Runs a script under `workstation`, and asserts that nothing was refused and that no token came in.
#[track_caller]
fn run(forge: &Forge, script: &str) -> String {
    let tools = forge.world.project("target/agent").display().to_string();
    let more = format!("{PRIVATE}\nfilesystem.allow_read = ['{tools}']");
    let path = format!("{}/.cargo/bin:{tools}/clients/bin:/usr/local/bin:/usr/bin:/bin", forge.world.home.display());
    let ran = forge.command(&more, &format!("modules={tools}/node_modules\n{script}")).env("PATH", path).run().ok();
    assert_eq!(forge.denials(), [""; 0]);
    forge.assert_no_secret_in(&ran);
    ran.stdout
}

#[test]
fn node_python_and_java_trust_the_session() {
    let forge = Forge::new();
    forge.world.write("Get.java", r#"class Get { public static void main(String[] a) throws Exception {
        System.out.println(((java.net.HttpURLConnection) java.net.URI.create(a[0]).toURL().openConnection()).getResponseCode()); } }"#);
    let script = r#"url=https://github.com/echo; node -e "fetch('$url').then((reply) => console.log(reply.status))"
        /usr/bin/python3 -c "import urllib.request as u; print(u.urlopen('$url').status)"; java Get.java $url"#;
    assert_eq!(run(&forge, script), "200\n".repeat(3));
}

fn publish_packages(forge: &Forge) {
    forge.host(r#"cd $FORGE; mkdir package
        publish() {
            echo "{\"name\": \"$2\", \"version\": \"1.0.0\"}" > package/package.json; mkdir -p $(dirname www/$1/$2)
            tar czf www/$1/a.tgz package; sum=sha512-$(openssl dgst -sha512 -binary www/$1/a.tgz | base64 -w0)
            echo "{\"name\": \"$2\", \"dist-tags\": {\"latest\": \"1.0.0\"}, \"time\": {\"1.0.0\": \"2020-01-01T00:00:00Z\"}, \"versions\": {\"1.0.0\":
                {\"name\": \"$2\", \"version\": \"1.0.0\", \"dist\": {\"tarball\": \"https://$1/a.tgz\", \"integrity\": \"$sum\"}}}}" > www/$1/$2
        }
        publish registry.npmjs.org open; publish registry.yarnpkg.com open; publish private.test @own/closed
        printf '@own:registry=https://private.test/\n//private.test/:_authToken=registry-s3cret-0123\n' > ~/.npmrc
        printf 'npmScopes:\n  own:\n    npmRegistryServer: https://private.test\n' > ~/.yarnrc.yml"#).ok();
}

#[test]
fn npm_pnpm_and_both_yarns_install_and_audit() {
    let forge = Forge::new();
    publish_packages(&forge);
    let script = r#"fresh() { mkdir ~/work/$1; cd ~/work/$1; echo '{"dependencies": {"open": "1.0.0", "@own/closed": "1.0.0"}}' > package.json; }
        export CI=1 YARN_ENABLE_TELEMETRY=0 YARN_NODE_LINKER=node-modules YARN_ENABLE_IMMUTABLE_INSTALLS=0 YARN_ENABLE_HARDENED_MODE=0
        {
            fresh npm; npm install; npm audit
            fresh pnpm; node $modules/pnpm/bin/pnpm.cjs install; node $modules/pnpm/bin/pnpm.cjs audit
            fresh yarn1; node $modules/yarn/bin/yarn.js install; node $modules/yarn/bin/yarn.js audit
            fresh yarn4; node $modules/@yarnpkg/cli-dist/bin/yarn.js install; node $modules/@yarnpkg/cli-dist/bin/yarn.js npm audit
        } >&2
        ls ~/work/*/node_modules/{open,@own/closed}/package.json | wc -l"#;
    assert_eq!(run(&forge, script), "8\n");
    assert!(forge.heard().iter().filter(|line| line.starts_with("POST")).count() >= 4);
}

#[test]
fn a_projects_own_authority_counts_beside_the_sessions_and_only_in_the_job() {
    let forge = Forge::new();
    publish_packages(&forge);
    forge
        .host(
            r#"cp $FORGE/ca.pem .; printf '\357\273\277cafile=ca.pem\r\n' > .npmrc; echo 'cafile "ca.pem"' > .yarnrc
        echo '{"dependencies": {"open": "1.0.0"}}' > package.json"#,
        )
        .ok();
    let script = "npm install >&2; rm -r node_modules; node $modules/yarn/bin/yarn.js install >&2; ls node_modules";
    assert_eq!(run(&forge, script), "open\n");
    forge.host("rm -r .yarnrc yarn.lock node_modules; echo 'httpsCaFilePath: ca.pem' > .yarnrc.yml").ok();
    let script =
        "YARN_NODE_LINKER=node-modules node $modules/@yarnpkg/cli-dist/bin/yarn.js install >&2; ls node_modules";
    assert_eq!(run(&forge, script), "open\n");

    let statuses = |more: &str| {
        let script = "for host in github.com other.test; do curl -so /dev/null -w '%{http_code} ' https://$host/echo || true; done";
        let mut command = forge.command(&format!("network.allowed_domains = ['other.test']\n{more}"), script);
        command.env_remove("SSL_CERT_FILE").env_remove("GIT_SSL_CAINFO").run().ok().stdout
    };
    assert_eq!(statuses(""), "502 200 ");
    assert_eq!(statuses("filesystem.deny_read = ['./ca.pem']"), "502 000 ");
    forge.host("ln -sf $FORGE/ca.pem ca.pem").ok();
    assert_eq!(statuses(""), "502 000 ");
}

#[test]
fn the_machines_authority_for_npm_counts_beside_the_sessions() {
    let forge = Forge::new();
    publish_packages(&forge);
    let layer = forge.directory.join("etc");
    forge.host("mkdir $FORGE/etc; cp $FORGE/ca.pem $FORGE/etc; echo cafile=/etc/ca.pem > $FORGE/etc/npmrc").ok();
    forge.world.admin(&format!("mount -n -t overlay -o lowerdir={}:/etc etc /etc", layer.display()));
    forge.world.admin(&format!("mount -n --bind {}/hosts /etc/hosts", forge.directory.display()));
    let mut command = forge.command("", "npm view --globalconfig /etc/npmrc open version");
    assert_eq!(command.env_remove("SSL_CERT_FILE").env_remove("GIT_SSL_CAINFO").run().ok().stdout, "1.0.0\n");
}

#[test]
fn pip_and_uv_install_and_audit() {
    let forge = Forge::new();
    forge.host(r#"cd $FORGE
        publish() {
            info=$2-1.0.dist-info; mkdir -p $info www/$1/simple/$2; touch $2.py $info/RECORD
            printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1.0\n' $2 > $info/METADATA
            printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
            wheel=$2-1.0-py3-none-any.whl; /usr/bin/python3 -m zipfile -c www/$1/$wheel $2.py $info
            echo "<!DOCTYPE html><a href='/$wheel'>$wheel</a>" > www/$1/simple/$2/index.html
        }
        publish pypi.org open; publish private.test closed; echo 'machine private.test login me password registry-s3cret-0123' > ~/.netrc
        printf '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3"\ndependencies = ["open"]\n' > ~/work/pyproject.toml"#).ok();
    let script = r#"wheel=$(echo /usr/share/python-wheels/pip-*.whl); private='--extra-index-url https://private.test/simple'
        /usr/bin/python3 $wheel/pip install -q --disable-pip-version-check --target by-pip $private open closed
        export UV_PYTHON=/usr/bin/python3; uv pip install -q --target by-uv $private open closed; uv audit -q
        ls by-*/*.py | wc -l"#;
    assert_eq!(run(&forge, script), "4\n");
    assert!(forge.heard().contains(&"POST api.osv.dev/v1/querybatch".to_owned()));
}

#[test]
fn cargo_fetches_from_the_public_registry_and_a_private_one() {
    let forge = Forge::of(World::with_rust());
    forge.host(r#"cd $FORGE
        publish() {
            mkdir -p $3-1.0.0/src www/$1/${3:0:2}/${3:2:2} www/$2/$3/1.0.0; touch $3-1.0.0/src/lib.rs
            printf '[package]\nname = "%s"\nversion = "1.0.0"\n' $3 > $3-1.0.0/Cargo.toml; tar czf www/$2/$3/1.0.0/download $3-1.0.0
            sum=$(sha256sum < www/$2/$3/1.0.0/download | cut -c-64)
            echo "{\"name\":\"$3\",\"vers\":\"1.0.0\",\"deps\":[],\"features\":{},\"cksum\":\"$sum\"}" > www/$1/${3:0:2}/${3:2:2}/$3
            echo "{\"dl\": \"https://$2\", \"auth-required\": $4}" > www/$1/config.json
        }
        publish index.crates.io static.crates.io open false; publish private.test private.test closed true
        printf '[registries.own]\nindex = "sparse+https://private.test/"\n' > ~/.cargo/config.toml
        printf '[registries.own]\ntoken = "registry-s3cret-0123"\n' > ~/.cargo/credentials.toml
        cd ~/work; mkdir src; touch src/lib.rs
        printf '[package]\nname = "a"\nedition = "2021"\n[dependencies]\nopen = "1"\nclosed = { version = "1", registry = "own" }\n' > Cargo.toml"#).ok();
    assert_eq!(run(&forge, "cargo fetch -q; ls ~/.cargo/registry/cache/*/*.crate | wc -l"), "2\n");
}

#[test]
fn go_and_maven_download() {
    let forge = Forge::new();
    forge.host(r#"cd $FORGE; versions=www/proxy.golang.org/a.test/open/@v; mkdir -p $versions a.test/open@v1.0.0
        echo 'module a.test/open' | tee $versions/v1.0.0.mod > a.test/open@v1.0.0/go.mod; echo '{"Version": "v1.0.0"}' > $versions/v1.0.0.info
        /usr/bin/python3 -c "import zipfile; zipfile.ZipFile('$versions/v1.0.0.zip', 'w').write('a.test/open@v1.0.0/go.mod')"
        pom() { echo "<project><modelVersion>4.0.0</modelVersion><groupId>g</groupId><artifactId>$1</artifactId><version>1</version><packaging>pom</packaging>$2</project>"; }
        parent() { echo "<parent><groupId>g</groupId><artifactId>$1</artifactId><version>1</version><relativePath/></parent>"; }
        mkdir -p www/repo.maven.apache.org/maven2/g/open/1 www/private.test/maven/g/closed/1 ~/.m2
        pom open > www/repo.maven.apache.org/maven2/g/open/1/open-1.pom; pom closed "$(parent open)" > www/private.test/maven/g/closed/1/closed-1.pom
        pom own "$(parent closed)" > ~/work/pom.xml
        echo '<settings><servers><server><id>own</id><username>me</username><password>registry-s3cret-0123</password></server></servers>
            <profiles><profile><id>p</id><repositories><repository><id>own</id><url>https://private.test/maven</url></repository></repositories></profile></profiles>
            <activeProfiles><activeProfile>p</activeProfile></activeProfiles></settings>' > ~/.m2/settings.xml"#).ok();
    let script = "GOSUMDB=off GOFLAGS=-modcacherw go mod download a.test/open@v1.0.0; mvn -q -B validate >&2
        ls ~/go/pkg/mod/a.test/open@v1.0.0/go.mod ~/.m2/repository/g/*/1/*.pom | wc -l";
    assert_eq!(run(&forge, script), "3\n");
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn gradle_downloads() {
    let forge = Forge::new();
    forge.host(r#"files=$FORGE/www/repo.maven.apache.org/maven2/g/open/1; mkdir -p $files; echo x > $files/open-1.jar
        echo '<project><modelVersion>4.0.0</modelVersion><groupId>g</groupId><artifactId>open</artifactId><version>1</version></project>' > $files/open-1.pom
        touch settings.gradle; echo 'repositories { mavenCentral() }; configurations { a }; dependencies { a "g:open:1" }
            tasks.register("get") { def files = configurations.a; doLast { println files*.name } }' > build.gradle"#).ok();
    assert_eq!(
        run(&forge, "home=$modules/../gradle; JAVA_HOME=$home/lib/jvm $home/bin/gradle -q get"),
        "[open-1.jar]\n"
    );
}
