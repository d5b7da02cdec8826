//! Reads a request to GitHub's GraphQL API, and tells whether it stays within given repositories.

use std::collections::HashSet;

use graphql_parser::query::{self as ast, Definition, OperationDefinition, Selection};
use serde_json::{Map, Value};

/// With fragments written out, which can repeat each other without end.
const MOST_FIELDS: usize = 10_000;
const DEEPEST: usize = 64;
/// Fields that lead from anywhere to other repositories.
const LEADING_OUT: &str = "repositories repositoriesContributedTo starredRepositories topRepositories watching forks gists gist \
    gistComments pinnedItems pinnableItems itemShowcase organizations issueComments commitComments contributionsCollection \
    repositoryDiscussions repositoryDiscussionComments relay resource search";
/// Fields that give a way in, or tell of an organisation's people.
const GUARDED: &str =
    "deployKeys tempCloneToken membersWithRole pendingMembers teams team auditLog samlIdentityProvider";
/// Fields that give a repository's content. Anywhere but right below the one that was named, they may give another's.
const CONTENT: &str =
    "object file blame issues pullRequests issueOrPullRequest releases release refs discussions discussion items";

#[derive(Debug)]
pub struct Field {
    name: String,
    /// What the reply calls it.
    key: String,
    arguments: Map<String, Value>,
    children: Vec<Field>,
}

#[derive(Debug)]
pub struct Operation {
    pub is_mutation: bool,
    fields: Vec<Field>,
}

/// The repositories that may be read, and the ids that are known to be theirs or their issues' and pull requests'.
pub struct Scope<'a> {
    /// Each as `owner/name`.
    pub repositories: &'a [String],
    pub ids: &'a HashSet<String>,
}

struct Reader<'a, 'q> {
    document: &'a ast::Document<'q, &'q str>,
    variables: Map<String, Value>,
    fields_left: usize,
}

impl<'q> Reader<'_, 'q> {
    fn value(&self, value: &ast::Value<'q, &'q str>) -> Value {
        match value {
            ast::Value::Variable(name) => self.variables.get(*name).cloned().unwrap_or_default(),
            ast::Value::String(text) => text.as_str().into(),
            ast::Value::Enum(name) => (*name).into(),
            ast::Value::List(items) => items.iter().map(|item| self.value(item)).collect(),
            ast::Value::Object(members) => members.iter().map(|(name, value)| (*name, self.value(value))).collect(),
            ast::Value::Null => Value::Null,
            other => other.to_string().into(),
        }
    }

    fn fields(&mut self, set: &ast::SelectionSet<'q, &'q str>, depth: usize) -> Option<Vec<Field>> {
        let mut fields = Vec::new();
        for selection in &set.items {
            self.fields_left = self.fields_left.checked_sub(1)?;
            let deeper = depth.checked_sub(1)?;
            match selection {
                Selection::Field(field) => {
                    let arguments: Map<_, _> =
                        field.arguments.iter().map(|(name, value)| ((*name).to_owned(), self.value(value))).collect();
                    // Of two arguments with one name, a server might take the other.
                    if arguments.len() != field.arguments.len() {
                        return None;
                    }
                    let key = field.alias.unwrap_or(field.name).into();
                    fields.push(Field {
                        name: field.name.into(),
                        key,
                        arguments,
                        children: self.fields(&field.selection_set, deeper)?,
                    });
                }
                Selection::InlineFragment(fragment) => fields.extend(self.fields(&fragment.selection_set, deeper)?),
                Selection::FragmentSpread(spread) => {
                    let document = self.document;
                    for definition in &document.definitions {
                        if let Definition::Fragment(fragment) = definition
                            && fragment.name == spread.fragment_name
                        {
                            fields.extend(self.fields(&fragment.selection_set, deeper)?);
                        }
                    }
                }
            }
        }
        Some(fields)
    }
}

impl Operation {
    /// `None` unless `request` has one query or one mutation.
    pub fn read(request: &Value) -> Option<Self> {
        let document = ast::parse_query::<&str>(request["query"].as_str()?).ok()?;
        let operations = document
            .definitions
            .iter()
            .filter_map(|it| if let Definition::Operation(it) = it { Some(it) } else { None });
        let (is_mutation, declared, set) = match operations.collect::<Vec<_>>()[..] {
            [OperationDefinition::SelectionSet(set)] => (false, &[][..], set),
            [OperationDefinition::Query(query)] => (false, &query.variable_definitions[..], &query.selection_set),
            [OperationDefinition::Mutation(mutation)] => {
                (true, &mutation.variable_definitions[..], &mutation.selection_set)
            }
            _ => return None,
        };
        let variables = match &request["variables"] {
            Value::Null => Map::new(),
            given => given.as_object()?.clone(),
        };
        let mut reader = Reader { document: &document, variables, fields_left: MOST_FIELDS };
        for variable in declared {
            let default = variable.default_value.as_ref().map(|value| reader.value(value)).unwrap_or_default();
            reader.variables.entry(variable.name).or_insert(default);
        }
        Some(Self { is_mutation, fields: reader.fields(set, DEEPEST)? })
    }

    /// The names of its top fields.
    pub fn names(&self) -> String {
        self.fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Whether it only reads the scope, or opens or comments on a pull request or an issue there.
    pub fn is_within(&self, scope: &Scope<'_>) -> bool {
        self.fields
            .iter()
            .all(|field| if self.is_mutation { field.is_routine_change(scope) } else { field.is_routine_read(scope) })
    }

    /// The ids in a reply's `data` that are the scope's. Call it only for an operation within that.
    pub fn ids_in(&self, data: &Value) -> Vec<String> {
        let mut ids = Vec::new();
        for field in &self.fields {
            match field.name.as_str() {
                "repository" | "createPullRequest" | "createIssue" => field.collect_ids(&data[&field.key], &mut ids),
                _ => {}
            }
        }
        ids
    }
}

/// Whether a search finds nothing outside the repositories.
pub fn is_search_within(query: &str, repositories: &[String]) -> bool {
    let words: Vec<_> = query.split([' ', '(', ')']).map(str::to_lowercase).collect();
    let mut named = words.iter().filter_map(|word| word.strip_prefix("repo:")).peekable();
    let widens = |word: &String| {
        ["or", "not"].contains(&word.as_str()) || ["org:", "user:", "owner:"].iter().any(|key| word.contains(key))
    };
    let is_quoted = query.split("repo:").next().unwrap_or_default().matches('"').count() % 2 == 1;
    named.peek().is_some()
        && named.all(|name| repositories.iter().any(|own| own.eq_ignore_ascii_case(name)))
        && !words.iter().any(widens)
        && !is_quoted
}

fn is_in(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}

impl Field {
    fn text(&self, name: &str) -> &str {
        self.arguments.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    fn stays(&self) -> bool {
        let is_named_anew =
            ["repository", "organization", "user"].contains(&self.name.as_str()) && !self.arguments.is_empty();
        !is_named_anew
            && !is_in(LEADING_OUT, &self.name)
            && !is_in(GUARDED, &self.name)
            && !is_in(CONTENT, &self.name)
            && self.children.iter().all(Self::stays)
    }

    fn is_routine_read(&self, scope: &Scope<'_>) -> bool {
        let children_stay = self.children.iter().all(Self::stays);
        match self.name.as_str() {
            "__type" | "__schema" | "__typename" | "rateLimit" => true,
            "viewer" => self.children.iter().all(|child| child.children.is_empty()),
            "node" => scope.ids.contains(self.text("id")) && children_stay,
            "search" => {
                self.text("type").starts_with("ISSUE")
                    && is_search_within(self.text("query"), scope.repositories)
                    && children_stay
            }
            "repository" => {
                let name = format!("{}/{}", self.text("owner"), self.text("name"));
                let stays = |child: &Self| {
                    if is_in(CONTENT, &child.name) { child.children.iter().all(Self::stays) } else { child.stays() }
                };
                scope.repositories.iter().any(|own| own.eq_ignore_ascii_case(&name)) && self.children.iter().all(stays)
            }
            _ => false,
        }
    }

    fn is_routine_change(&self, scope: &Scope<'_>) -> bool {
        let input = self.arguments.get("input").unwrap_or(&Value::Null);
        let subject = match self.name.as_str() {
            "createPullRequest" | "createIssue" => &input["repositoryId"],
            "addComment" => &input["subjectId"],
            "addPullRequestReview" if input["event"] == "COMMENT" => &input["pullRequestId"],
            _ => return false,
        };
        subject.as_str().is_some_and(|id| scope.ids.contains(id)) && self.children.iter().all(Self::stays)
    }

    /// It follows only the fields that lead to the repository's own issues and pull requests.
    fn collect_ids(&self, value: &Value, ids: &mut Vec<String>) {
        if let Some(items) = value.as_array() {
            for item in items {
                self.collect_ids(item, ids);
            }
            return;
        }
        for child in &self.children {
            match child.name.as_str() {
                "id" => ids.extend(value[&child.key].as_str().map(str::to_owned)),
                "issue" | "issues" | "pullRequest" | "pullRequests" | "issueOrPullRequest" | "nodes" => {
                    child.collect_ids(&value[&child.key], ids)
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn read(query: &str) -> Option<Operation> {
        Operation::read(&json!({"query": query, "variables": {"owner": "o", "input": {"subjectId": "PR_1"}}}))
    }

    fn is_routine(query: &str) -> bool {
        let scope = Scope { repositories: &["o/r".into()], ids: &HashSet::from(["PR_1".into()]) };
        read(query).is_some_and(|operation| operation.is_within(&scope))
    }

    #[test]
    fn an_operation_is_told_by_its_structure_and_not_by_its_text() {
        for query in [
            "  fragment f on PullRequest { title }\nquery mutation($owner: String!) { repository(owner: $owner, name: \"R\") { pullRequests { nodes { ...f } } } }",
            "# mutation { mergePullRequest }\n{ viewer { login } }",
            "mutation($input: I!) { addComment(input: $input) { commentEdge { node { url } } } }",
            "{ search(type: ISSUE, query: \"repo:o/r is:open\") { nodes { id } } }",
        ] {
            assert!(is_routine(query), "{query}");
        }
        for query in [
            "# query\nmutation { addComment: mergePullRequest(input: {subjectId: \"PR_1\"}) { id } }",
            "mutation { addComment(input: {subjectId: \"PR_2\"}) { id } }",
            "mutation { addPullRequestReview(input: {pullRequestId: \"PR_1\", event: APPROVE}) { id } }",
            "query a { viewer { login } } mutation b { deleteRef { id } }",
            "query($other: String = \"p\") { repository(owner: $other, name: \"r\") { id } }",
            "{ repository(owner: \"o\", name: \"r\") { owner { repositories { nodes { name } } } } }",
            "{ repository(owner: \"o\", name: \"r\") { parent { object(expression: \"HEAD:a\") { id } } } }",
            "{ repository(owner: \"o\", name: \"r\") { tempCloneToken } }",
            "{ ...f } fragment f on Query { viewer { gists { id } } }",
            "{ ...f } fragment f on Query { ...f ...f }",
            "{ search(type: ISSUE, query: \"repo:o/r OR secret\") { nodes { id } } }",
        ] {
            assert!(!is_routine(query), "{query}");
        }
    }

    #[test]
    fn only_real_ids_of_the_repository_are_learnt() {
        let operation = read(
            "{ a: repository { real: id id: description parent { id } issue: parent { id } pullRequests { nodes { id } } } }",
        );
        let data = json!({"a": {"real": "R", "id": "x", "parent": {"id": "y"}, "issue": {"id": "z"}, "pullRequests": {"nodes": [{"id": "PR"}]}}});
        assert_eq!(operation.unwrap().ids_in(&data), ["R", "PR"]);
        assert!(read(&"{ a ".repeat(100_000)).is_none());
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]
        #[test]
        fn no_text_makes_the_reader_panic(text in "(query|mutation|fragment f on T|\\.\\.\\.f|\\.\\.\\.|[{}():$\"\\[\\]!=# a1é]|\\\\u12){0,24}") {
            prop_assert!(!is_routine(&text) || read(&text).is_some());
        }
    }
}
