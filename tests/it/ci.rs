//! Jobs under the `ci` policy: how they report denials, and what they can see of each other.

use serde_json::json;

use crate::world::{Run, World, bash};

const REFUSED: &str = "curl -s http://files.test/ >/dev/null";

#[test]
fn a_denial_changes_the_status_only_when_asked() {
    let world = World::new();
    let job =
        |script: &str| world.corral(&["run", "--policy", "ci", "--fail-on-denial", "--", "sh", "-c", script]).run();
    assert_eq!(job("true").ok().stderr, "");
    assert_eq!([job("exit 7").status, job(REFUSED).status, job(&format!("{REFUSED}; exit 7")).status], [7, 123, 123]);
    let told = world.confined("ci", &format!("{REFUSED}; {REFUSED}")).ok().stderr;
    assert!(told.starts_with("corral: 2 denials in this session:\ncorral:   files.test:80 (2 times): "), "{told}");
    let off = ["CORRAL_FAIL_ON_DENIAL", "CORRAL_JUNIT", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"].map(|name| (name, ""));
    assert!(!world.corral(&["run", "-p", "ci", "--", "sh", "-c", REFUSED]).envs(off).run().ok().stderr.contains("::"));
    let mut misspelt = world.corral(&["run", "--policy", "cj", "--fail-on-denial", "--", "true"]);
    assert_eq!(misspelt.run().status, 125);
}

#[test]
fn the_reports_tell_corrals_failure_from_a_jobs_own_125() {
    let world = World::new();
    let job = |policy: &str, script: &str| {
        let reports = ["--fail-on-denial", "--junit", "corral.xml", "--step-summary", "summary.md"];
        let ran = world.corral(&["run", "-p", policy]).args(reports).args(["--", "sh", "-c", script]).run();
        let failed = [("corral.xml", "errors=\"1\""), ("summary.md", "Corral failed")];
        (ran.status, failed.map(|(file, sign)| world.read(file).unwrap_or_default().contains(sign)))
    };
    assert_eq!(job("ci", "exit 125"), (125, [false; 2]));
    assert_eq!(job("ci", &format!("{REFUSED}; exit 125")), (123, [false; 2]));
    assert_eq!(job("cj", "true"), (125, [true; 2]));
}

#[test]
fn the_examples_excuse_no_status() {
    // 123 stands in for the job's own status, so excusing it would excuse failed tests.
    assert!(!include_str!("../../examples/ci/gitlab-ci.yml").contains("allow_failure"));
    assert!(!include_str!("../../examples/ci/github-actions.yml").contains("continue-on-error"));
}

#[test]
fn an_agents_denials_reach_junit_annotations_and_the_step_summary_as_text() {
    let world = World::new();
    let command = "git push origin 'é <a href=\"x\">&,%0A\n::add-mask::x ##[error] | ]]>'";
    let model = world.model(json!([bash("push", command), bash("look", "ls")]));
    let summary = world.write(world.root.join("summary.md"), "Earlier\n");
    let mut job = world.command(world.program("corral-claude"));
    job.args(["-p", "MAIN", "--output-format=json", "--allowedTools", "WebFetch(domain:files.test)"]).envs(model.env());
    job.envs([("CORRAL_POLICY", "ci"), ("CORRAL_FAIL_ON_DENIAL", "1"), ("CORRAL_JUNIT", "reports/corral.xml")]);
    let ran = job.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", &summary).run();
    assert_eq!(ran.json_lines()[0]["type"], "result");
    assert_eq!(ran.fails("the policy is locked").status, 123);

    let ran = job.run();
    let commands: Vec<_> = ran.stderr.lines().filter(|line| line.starts_with("::") || line.contains("##[")).collect();
    assert!(commands.len() == 1 && commands[0].starts_with("::error title=Corral denied Bash git push"), "{ran:?}");
    let page = world.read(summary).unwrap();
    assert!(
        page.starts_with("Earlier\n") && page.matches("### Corral: 1 denial\n").count() == 2 && !page.contains("<a")
    );
    let parse = "import sys, xml.etree.ElementTree as x; [c] = x.parse(sys.argv[1]).iter('testcase'); print(c.get('name'), c[0].get('type'))";
    let case = world.command("/usr/bin/python3").args(["-c", parse, "reports/corral.xml"]).run().ok().stdout;
    assert_eq!(case, format!("Bash {} Bash(git push *)\n", command.replace('\n', "\\n")));
}

#[test]
fn a_report_is_not_written_through_a_jobs_link() {
    let world = World::new();
    let precious = world.write(world.home.join("keep/corral.xml"), "mine");
    let job =
        |script: &str| world.corral(&["run", "-p", "ci", "--junit", "out/corral.xml", "--", "sh", "-c", script]).run();
    job("true").ok();
    assert!(world.read("out/corral.xml").unwrap().contains("tests=\"1\" failures=\"0\""));
    for script in ["ln -sf ~/keep/corral.xml out/", "rm -r out; ln -s ~/keep out"] {
        assert_eq!(job(script).fails("symbolic link").status, 125);
        job("touch ran").fails("symbolic link");
        world.host("rm -r out; mkdir out").ok();
    }
    job("mkfifo out/corral.xml").fails("cannot write the report");
    assert_eq!((world.read(precious).unwrap().as_str(), world.read("ran")), ("mine", None));
}

/// Leaves a mark in every place that a job has, if told to, and then prints the marks that it can see.
const JOB: &str = r#"
import glob, os, socket, subprocess, sys
home = os.path.expanduser("~")
places = {"workspace": f"{home}/first", "cache": f"{home}/.cache", "tmp": "/tmp", "var": "/var/tmp", "shm": "/dev/shm"}
addresses = {"port": (socket.AF_INET, ("127.0.0.1", 8123)), "socket": (socket.AF_UNIX, "\0mark")}
if sys.argv[1] == "mark":
    for place in places.values():
        os.makedirs(place, exist_ok=True)
        open(f"{place}/mark", "w").close()
    listeners = [socket.create_server(address, family=family) for family, address in addresses.values()]
    child = subprocess.Popen(["sh", "-c", "echo; sleep 600; true", "mark"], stdout=subprocess.PIPE)
    child.stdout.readline()
def any_process(file, text):
    def holds(path):
        try:
            return text in open(path, "rb").read()
        except OSError:
            return False
    return any(map(holds, glob.glob(f"/proc/[0-9]*/{file}")))
seen = [name for name, place in places.items() if os.path.exists(f"{place}/mark")]
seen += [name for name, (family, address) in addresses.items() if socket.socket(family).connect_ex(address) == 0]
seen += ["process"] * any_process("cmdline", b"\0mark\0") + ["secret"] * any_process("environ", b"first-secret")
seen += ["audit"] * bool(glob.glob(f"{home}/.local/state/corral/audit/*"))
print("sees", *seen, flush=True)
sys.stdin.read()
"#;

#[test]
fn jobs_under_one_account_see_nothing_of_each_other() {
    let world = World::new();
    world.host("mkdir ~/first ~/second").ok();
    let policy = world.policy("extends = 'ci'\nenv.pass = ['JOB_TOKEN']");
    let job = |workspace: &str, role: &str| {
        let mut job = world.command_in(&world.home.join(workspace), world.program("corral"));
        job.args(["run", "--policy", &policy, "--", "python3", "-c", JOB, role]);
        job
    };
    let mut first = job("first", "mark").env("JOB_TOKEN", "first-secret").background();
    assert_eq!(first.line(), "sees workspace cache tmp var shm port socket process secret");
    assert_eq!(job("second", "look").run().ok().stdout, "sees\n");
    // Even in the same checkout, only the checkout is shared.
    assert_eq!(job("first", "look").run().ok().stdout, "sees workspace\n");

    drop(first.child.stdin.take());
    assert!(first.child.wait().unwrap().success());
    assert_eq!(job("second", "look").run().ok().stdout, "sees\n");
    assert_eq!(job("first", "look").run().ok().stdout, "sees workspace\n");
}
