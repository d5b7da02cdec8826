//! The cloud providers, against a stand-in that checks signatures and tokens by itself.

use serde_json::{Value, json};

use crate::setup::{agent, prepare, prepared};
use crate::world::{Model, Ran, Run, World, bash};

const HOSTS: &str = "bedrock-runtime.eu-west-1.amazonaws.com bedrock.eu-west-1.amazonaws.com \
    bedrock-mantle.eu-west-1.api.aws aws-external-anthropic.eu-west-1.api.aws europe-west1-aiplatform.googleapis.com \
    oauth2.googleapis.com claude.googleapis.com corp.services.ai.azure.com login.microsoftonline.com";
const AWS: &str = "AWS_REGION=eu-west-1 AWS_ACCESS_KEY_ID=OWN AWS_SECRET_ACCESS_KEY=secret-of-OWN";
const VERTEX: &str = "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=europe-west1";
const FOUNDRY: &str = "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=corp";
const GCLOUDS_FILE: &str = r#"put ~/.config/gcloud/application_default_credentials.json '{"type": "authorized_user",
    "client_id": "c", "client_secret": "x", "refresh_token": "s3cret-key", "quota_project_id": "billed"}'"#;

struct Company {
    world: World,
    cloud: Model,
}

impl Company {
    fn new(script: &str) -> Self {
        let names: Vec<_> = HOSTS.split_whitespace().map(|host| format!("DNS:{host}")).collect();
        let world = prepared(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout ~/key.pem -out ~/ca.pem -subj /CN=test \
                -addext subjectAltName={} -addext basicConstraints=CA:false; cat ~/key.pem ~/ca.pem > ~/both.pem
            program look 'env; cat ~/.aws/* ~/tools/* ~/tools/*/* ~/.config/gcloud/* ~/.claude/settings.json /proc/*/environ; true'\n{script}",
            names.join(",")
        ));
        let verdict = json!([{"name": "verdict", "input": {"decision": "allow", "reason": "Fine."}}]);
        let turns = json!({"touch judged": verdict, "MAIN": [bash("look", "./look"), bash("judged", "touch judged .gitmodules")]});
        Self { cloud: world.clouds(turns), world }
    }

    /// No server of metadata is asked but the stand-in.
    fn run(&self, variables: &str, policy: &str, arguments: &[&str]) -> Ran {
        let policy =
            self.world.policy(&format!("extends = 'workstation'\npermissions.allow = ['Bash(./look)']\n{policy}"));
        let line = format!(
            "export HTTPS_PROXY={0} GCE_METADATA_HOST={1} AWS_EC2_METADATA_DISABLED=true NODE_EXTRA_CA_CERTS=~/ca.pem \
             CLAUDE_CODE_MAX_RETRIES=1 CORRAL_POLICY={policy} {variables}",
            self.cloud.url,
            self.cloud.url.trim_start_matches("http://")
        );
        agent(&self.world, &self.cloud, &line, arguments)
    }

    /// Runs the turns, and returns the requests for messages.
    fn works(&self, variables: &str, policy: &str, identity: &str) -> Vec<Value> {
        let earlier = self.cloud.requests().len();
        let ran = self.run(variables, policy, &[]).ok();
        let mut requests = self.cloud.requests().split_off(earlier);
        assert!(requests.iter().all(|request| request["body"]["identity"] == identity), "{variables}: {requests:?}");
        let has_listing = requests.iter().any(|request| request["method"] == "GET");
        assert!(has_listing || !variables.contains(&format!("BEDROCK=1 {AWS}")), "{requests:?}");
        assert!(!ran.stderr.contains("has not confirmed"), "{variables}: {}", ran.stderr);
        requests.retain(|request| request["method"] == "POST");
        let heard = self.cloud.heard() + &ran.stderr + &self.world.host("cat ~/.local/state/corral/audit/*l").stdout;
        assert!(self.cloud.told("look").contains("PATH="));
        assert_eq!(
            ["s3cret", "secret-of", "dummy-key"].iter().find(|secret| heard.contains(*secret)),
            None,
            "{variables}"
        );
        requests
    }
}

#[test]
fn each_provider_gets_signed_requests_and_the_classifiers_too() {
    let company = Company::new(GCLOUDS_FILE);
    let entra = "AZURE_TENANT_ID=t AZURE_CLIENT_ID=c AZURE_CLIENT_SECRET=s3cret-key";
    let on_google = "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD=1 ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID=w";
    for (variables, judge, identity, start) in [
        (
            format!("CLAUDE_CODE_USE_BEDROCK=1 {AWS}"),
            "arn:aws:bedrock:eu-west-1:1:profile/x-v1:0",
            "OWN",
            "bedrock-runtime.eu-west-1.amazonaws.com/model/",
        ),
        (
            format!("CLAUDE_CODE_USE_MANTLE=1 {AWS}"),
            "judge",
            "OWN",
            "bedrock-mantle.eu-west-1.api.aws/anthropic/v1/messages",
        ),
        (
            format!("CLAUDE_CODE_USE_ANTHROPIC_AWS=1 ANTHROPIC_AWS_WORKSPACE_ID=w {AWS}"),
            "judge",
            "OWN",
            "aws-external-anthropic.eu-west-1.api.aws/v1/messages",
        ),
        (
            VERTEX.into(),
            "claude-haiku-4-5@20251001",
            "token",
            "europe-west1-aiplatform.googleapis.com/v1/projects/billed/locations/europe-west1/",
        ),
        (
            on_google.into(),
            "judge",
            "token",
            "claude.googleapis.com/v1/projects/billed/locations/global/workspaces/w/invoke/v1/messages",
        ),
        (format!("{FOUNDRY} {entra}"), "judge", "token", "corp.services.ai.azure.com/anthropic/v1/messages"),
    ] {
        let metered = company.world.events("usage").len();
        let requests = company.works(&variables, &format!("classifier.model = '{judge}'"), identity);
        for request in &requests {
            let url = format!("{}{}", request["host"].as_str().unwrap(), request["path"].as_str().unwrap());
            assert!(url.starts_with(start), "{url}");
            assert_eq!(request["body"]["quota"] == "billed", url.contains("google"));
        }
        assert_eq!(requests.iter().filter(|request| request["model"] == judge).count(), 1, "{variables}");
        company.world.host("rm judged").ok();
        assert_eq!(company.world.events("usage").len() - metered, requests.len());
    }
}

#[test]
fn aws_credentials_come_from_profiles_settings_and_helpers() {
    let company = Company::new(
        r#"put ~/.aws/config $'[profile work]\nregion = eu-west-1\n[profile run]\nregion = eu-west-1\ncredential_process = '~/bin/give
        put ~/.aws/credentials $'\xef\xbb\xbf[work]\r\naws_access_key_id = FILE\r\naws_secret_access_key = secret-of-FILE\r'
        program ~/bin/give 'test -e ~/signed-in && echo "{\"Version\": 1, \"AccessKeyId\": \"RUN\", \"SecretAccessKey\": \"secret-of-RUN\"}"'"#,
    );
    let settings = |more: Value| company.world.write("../.claude/settings.json", more.to_string());
    company.works("CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=work", "filesystem.allow_read = ['~/.aws']", "FILE");
    company.works(&format!("CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=work {AWS}"), "", "FILE");
    company
        .world
        .write("../tools/aws", "[default]\naws_access_key_id = MOVED\naws_secret_access_key = secret-of-MOVED");
    company.world.write("../tools/gcloud/credentials.json", "s3cret");
    let moved =
        "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 AWS_CONFIG_FILE=~/tools/aws CLOUDSDK_CONFIG=~/tools/gcloud";
    company.works(moved, "filesystem.allow_read = ['~/tools']", "MOVED");
    company.run("CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=run", "", &[]).fails("give failed");
    settings(
        json!({"awsAuthRefresh": "echo Open the page; touch ~/signed-in", "env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "run"}}),
    );
    assert!(company.run("", "", &[]).ok().stderr.contains("corral: Open the page"));
    settings(json!({"awsCredentialExport": "~/bin/give"}));
    company.works("CLAUDE_CODE_USE_MANTLE=1 AWS_REGION=eu-west-1", "", "RUN");
    // It is soon to expire, and cannot be renewed.
    let once = r#"mkdir ~/given && ~/bin/give | sed "s/}/, \"Expiration\": \"$(date -u -d 2min +%FT%TZ)\"}/""#;
    settings(json!({"awsCredentialExport": once}));
    company.works("CLAUDE_CODE_USE_MANTLE=1 AWS_REGION=eu-west-1", "", "RUN");
    settings(
        json!({"env": {"AWS_ACCESS_KEY_ID": "SET", "AWS_SECRET_ACCESS_KEY": "secret-of-SET", "AWS_REGION": "eu-west-1"}}),
    );
    company.works("CLAUDE_CODE_USE_BEDROCK=1", "", "SET");
    company.works("CLAUDE_CODE_USE_BEDROCK=1 AWS_BEARER_TOKEN_BEDROCK=s3cret-key", "env.pass = ['AWS_B*']", "key");
}

#[test]
fn googles_and_azures_come_from_each_source() {
    let company = Company::new(
        r#"put ~/federated s3cret-key
        program ~/bin/az 'echo "{\"accessToken\": \"s3cret-key\", \"expires_on\": 4102444800, \"tokenType\": \"Bearer\"}"'"#,
    );
    company.works(&format!("{VERTEX} ANTHROPIC_VERTEX_PROJECT_ID=p"), "", "token");
    let key = company.world.read("../key.pem").unwrap();
    let account = json!({"type": "service_account", "project_id": "p", "client_email": "a@p.test", "private_key": key});
    company.world.write("../account.json", account.to_string());
    company.works(&format!("{VERTEX} GOOGLE_APPLICATION_CREDENTIALS=~/account.json"), "", "token");
    company.works(&format!("{FOUNDRY} ANTHROPIC_FOUNDRY_API_KEY=s3cret-key"), "", "key");
    company.works(
        &format!("{FOUNDRY} AZURE_TENANT_ID=t AZURE_CLIENT_ID=c AZURE_FEDERATED_TOKEN_FILE=~/federated"),
        "",
        "token",
    );
    company.works(&format!("{FOUNDRY} AZURE_TOKEN_CREDENTIALS=dev PATH=~/bin:$PATH"), "", "key");
}

#[test]
fn rules_hold_on_a_provider_and_a_checkout_chooses_no_credential() {
    let company = Company::new("put config $'[default]\\ncredential_process = touch /opt/ran'");
    let bedrock = format!("CLAUDE_CODE_USE_BEDROCK=1 {AWS}");
    let only_haiku = "permissions.models = ['claude-haiku-*']";
    company.run(&bedrock, only_haiku, &["--model", "opus"]).fails("does not permit the model eu.anthropic.claude-opus");
    assert!(company.cloud.requests().iter().all(|request| request["method"] == "GET"));
    company.run(&bedrock, only_haiku, &["--model", "haiku"]).ok();

    let wrong =
        company.run(&format!("{bedrock} AWS_SECRET_ACCESS_KEY=wrong AWS_SESSION_TOKEN=s3cret-session"), "", &[]);
    assert!(
        wrong.status != 0 && wrong.stdout.contains("[REDACTED]") && !wrong.stdout.contains("s3cret"),
        "{}",
        wrong.stdout
    );
    company.run("CLAUDE_CODE_USE_BEDROCK=1 AWS_CONFIG_FILE=$PWD/config", "", &[]).fails("a job could have written");
    company.run(&format!("{bedrock} {VERTEX}"), "", &[]).fails("keep one");
    company.run("CLAUDE_CODE_USE_FOUNDRY=1", "", &[]).fails("ANTHROPIC_FOUNDRY_RESOURCE");

    let pin = "permissions.model_endpoints = ['https://bedrock*.eu-west-1.amazonaws.com']";
    prepare(&company.world, &format!("put /etc/corral/ceiling.toml \"{pin}\""));
    company
        .world
        .write(".claude/settings.json", r#"{"env": {"AWS_REGION": "us-east-1"}, "awsAuthRefresh": "touch /opt/ran"}"#);
    company.run(&bedrock, "", &[]).ok();
    for elsewhere in
        ["", "ANTHROPIC_API_KEY= CLAUDE_CODE_OAUTH_TOKEN=dummy", &format!("{bedrock} AWS_REGION=us-east-1")]
    {
        company.run(elsewhere, "", &[]).fails("permissions.model_endpoints");
    }
    assert_eq!(company.world.command("ls").arg("/opt").run().stdout, "");
}
