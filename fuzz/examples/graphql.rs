//! A GraphQL request. The first line is its variables, and the rest its query.
#![no_main]

#[path = "../../src/session/lending/graphql.rs"]
mod graphql;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (variables, query) = text.split_once('\n').unwrap_or(("", text));
    let variables: serde_json::Value = serde_json::from_str(variables).unwrap_or_default();
    let request = serde_json::json!({"query": query, "variables": variables});
    let Some(operation) = graphql::Operation::read(&request) else { return };
    assert!(!operation.is_mutation || query.contains("mutation"));
    operation.names();
    operation.ids_in(&variables);
    operation.is_within(&graphql::Scope { repositories: &["o/r".into()], ids: &["R_1".to_owned()].into() });
});
