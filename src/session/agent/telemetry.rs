//! Lets the CLI send its telemetry to the collector that the user or the administrator has set.

use crate::claude::layers::{Layered, Standing};
use crate::planner::Environment;
use crate::policy::{Note, NoteKind, Origin, Sourced};
use crate::proxy::Site;
use crate::rule::HostPattern;

const SWITCH: &str = "CLAUDE_CODE_ENABLE_TELEMETRY";
const VARIABLES: [&str; 4] = [SWITCH, "OTEL_*", "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA", "TRACEPARENT"];
const ENDPOINTS: [&str; 4] = [
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT",
    "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
];
/// The ports of gRPC and of HTTP, at which a collector is expected where none is named.
const USUAL: [&str; 2] = ["http://localhost:4317", "http://localhost:4318"];

/// Returns the CLI's variables. The collectors go into the policy's set-up, for the CLI's sandbox alone.
pub fn find(callers: &Environment, layered: &mut Layered) -> Environment {
    let mut all = callers.clone();
    let mut by_administrator = Environment::default();
    for settings in layered.obeyed() {
        for (name, value) in settings.variables() {
            all.set(name, &value);
            if settings.standing == Standing::Machine {
                by_administrator.set(name, value);
            }
        }
    }
    if all.get(SWITCH).is_none_or(|value| value == "0") {
        return Environment::default();
    }
    let mut addresses: Vec<_> = ENDPOINTS.iter().filter_map(|name| Some((*name, all.get(name)?))).collect();
    if addresses.is_empty() {
        addresses.extend(USUAL.map(|address| (SWITCH, address)));
    }
    for (name, address) in addresses {
        let origin = Origin { file: name.into(), line: None };
        match collector(address, layered, by_administrator.get(name).is_some()) {
            Ok(hosts) => layered.policy.setup.clis_hosts.push(Sourced { value: hosts, origin }),
            Err(cause) => {
                let message = format!("the collector gets no telemetry: {cause}");
                layered.notes.push(Note { kind: NoteKind::Dropped, origin, message });
            }
        }
    }
    all.matching(VARIABLES.into_iter())
}

fn collector(address: &str, layered: &Layered, is_administrators: bool) -> Result<HostPattern, String> {
    let Site { host, port, .. } =
        address.parse().ok().and_then(|url| Site::of(&url)).ok_or("this is no http or https URL")?;
    let policy = &layered.policy;
    let bounds = &policy.bounds;
    let ceiling = if host.is_loopback() { bounds.excludes_host_port(port) } else { bounds.excludes_host(&host, port) };
    match ceiling {
        _ if is_administrators => {}
        Some(ceiling) => return Err(format!("{ceiling} does not permit {host}:{port}")),
        None if policy.locked => return Err("a locked policy takes it from the managed settings only".into()),
        None => {}
    }
    HostPattern::parse(&format!("{host}:{port}")).map_err(|error| error.to_string())
}
