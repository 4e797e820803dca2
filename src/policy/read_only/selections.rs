//! What a request may ask to be told where only pull requests are allowed. GitHub's objects all lead to one another, so
//! each step from the named repository is checked, in a query and in the result of the mutation alike.

use std::collections::{HashMap, HashSet};

use apollo_parser::cst::{Field, Selection, SelectionSet};

use super::Repository;
use super::graphql::{GraphqlRequest, root_fields, text_of};

/// What gh asks about a parent or a fork. Another leaf, `tempCloneToken`, would open that repository's files.
const RELATED_REPOSITORY_LEAVES: [&str; 11] = [
    "__typename",
    "databaseId",
    "description",
    "hasIssuesEnabled",
    "hasWikiEnabled",
    "id",
    "isPrivate",
    "name",
    "nameWithOwner",
    "url",
    "viewerPermission",
];

/// The kinds of object that `gh pr create` asks about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Object {
    NamedRepository,
    /// The parent of the named repository, or the fork from which a pull request comes.
    RelatedRepository,
    PullRequestList,
    PullRequest,
    SchemaType,
    /// An object from which no step leads on, such as a user or a branch.
    Terminal,
}

impl Object {
    /// Returns the object to which a field with subfields leads, if that step is allowed.
    fn step(self, field: &str) -> Option<Self> {
        match (self, field) {
            (Self::NamedRepository, "pullRequests") => Some(Self::PullRequestList),
            (Self::PullRequestList, "nodes") => Some(Self::PullRequest),
            (Self::NamedRepository, "parent") | (Self::PullRequest, "headRepository") => {
                Some(Self::RelatedRepository)
            }
            (Self::NamedRepository | Self::RelatedRepository, "owner" | "defaultBranchRef")
            | (Self::NamedRepository, "pullRequestTemplates")
            | (Self::PullRequest, "headRepositoryOwner")
            | (Self::SchemaType, "fields") => Some(Self::Terminal),
            _ => None,
        }
    }

    fn allows_leaf(self, field: &str) -> bool {
        self != Self::RelatedRepository || RELATED_REPOSITORY_LEAVES.contains(&field)
    }
}

/// Whether the queries ask only about these repositories and their pull requests, the user, and the schema.
pub fn is_needed_query(request: &GraphqlRequest, repositories: &[Repository]) -> bool {
    let Some(roots) = request.operations.iter().map(root_fields).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let mut pending = Vec::new();
    for root in roots.concat() {
        let object = match text_of(root.name()).as_str() {
            "repository" if repositories.iter().any(|repository| repository.is_named_by(request, &root)) => {
                Object::NamedRepository
            }
            "viewer" | "__typename" => Object::Terminal,
            "__type" => Object::SchemaType,
            _ => return false,
        };
        pending.extend(root.selection_set().map(|selections| (object, selections)));
    }
    takes_only_allowed_steps(request, pending)
}

/// Whether `createPullRequest` asks only for leaves of its result and of the new pull request, with no fragment.
pub fn asks_only_for_new_pull_request(mutation: &Field) -> bool {
    let is_leaf = |field: &Field| field.selection_set().is_none();
    has_only_fields(mutation, |field| {
        is_leaf(field) || (text_of(field.name()) == "pullRequest" && has_only_fields(field, is_leaf))
    })
}

fn has_only_fields(parent: &Field, is_allowed: impl Fn(&Field) -> bool) -> bool {
    let mut selections = parent.selection_set().into_iter().flat_map(|set| set.selections());
    selections.all(|selection| matches!(selection, Selection::Field(field) if is_allowed(&field)))
}

/// A fragment is checked once for each kind of object that it is spread on, so a cycle of fragments ends.
fn takes_only_allowed_steps(request: &GraphqlRequest, mut pending: Vec<(Object, SelectionSet)>) -> bool {
    let mut fragments: HashMap<String, Vec<SelectionSet>> = HashMap::new();
    for fragment in request.fragments() {
        let name = text_of(fragment.fragment_name().and_then(|name| name.name()));
        fragments.entry(name).or_default().extend(fragment.selection_set());
    }
    let mut checked = HashSet::new();
    while let Some((object, selections)) = pending.pop() {
        for selection in selections.selections() {
            match selection {
                Selection::Field(field) => {
                    let name = text_of(field.name());
                    match (field.selection_set(), object.step(&name)) {
                        (Some(inner), Some(next)) => pending.push((next, inner)),
                        (None, _) if object.allows_leaf(&name) => {}
                        _ => return false,
                    }
                }
                Selection::InlineFragment(fragment) => {
                    pending.extend(fragment.selection_set().map(|inner| (object, inner)));
                }
                Selection::FragmentSpread(spread) => {
                    let name = text_of(spread.fragment_name().and_then(|name| name.name()));
                    let Some(definitions) = fragments.get(&name) else { return false };
                    if checked.insert((object, name)) {
                        pending.extend(definitions.iter().map(|inner| (object, inner.clone())));
                    }
                }
            }
        }
    }
    true
}
