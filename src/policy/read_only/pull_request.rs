//! What opening a pull request takes in GitHub's GraphQL API: one mutation, in a repository that the user named.

use std::fmt;
use std::str::FromStr;

use apollo_parser::cst::{Field, Value};

use super::Write;
use super::graphql::{GraphqlRequest, arguments, root_fields, text_of};
use crate::json::Json;

/// The fields of `CreatePullRequestInput`. One that GitHub adds later is refused until it is known to be harmless.
const INPUT_FIELDS: [&str; 9] = [
    "baseRefName",
    "body",
    "clientMutationId",
    "draft",
    "headRefName",
    "headRepositoryId",
    "maintainerCanModify",
    "repositoryId",
    "title",
];

/// A repository of GitHub.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub owner: String,
    pub name: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct NewPullRequest {
    /// The opaque id by which the mutation names its repository.
    pub repository_id: String,
    /// The `OWNER` of a head branch that is written `OWNER:BRANCH`.
    head_owner: Option<String>,
}

impl NewPullRequest {
    /// Whether its head branch can be in this repository. Any other owner's would be in a fork.
    pub fn may_start_in(&self, repository: &Repository) -> bool {
        self.head_owner.as_ref().is_none_or(|owner| owner.eq_ignore_ascii_case(&repository.owner))
    }
}

pub fn read_mutation(request: &GraphqlRequest) -> Result<NewPullRequest, Write> {
    let input = input_of_only_mutation(request).ok_or(Write::OtherMutation)?;
    let has = |name: &str| input.iter().filter(|(key, _)| key == name).count();
    if input.iter().any(|(key, _)| !INPUT_FIELDS.contains(&key.as_str()) || has(key) > 1) {
        return Err(Write::OtherMutation);
    }
    let text = |name: &str| input.iter().find(|(key, _)| key == name).and_then(|(_, text)| text.clone());
    let repository_id = text("repositoryId").ok_or(Write::OtherRepository)?;
    if has("headRepositoryId") > 0 && text("headRepositoryId").as_ref() != Some(&repository_id) {
        return Err(Write::OtherRepository);
    }
    let head = text("headRefName").ok_or(Write::OtherRepository)?;
    // GitHub keeps the commits of every fork's pull requests under these refs.
    if head.contains("pull/") && (head.ends_with("/head") || head.ends_with("/merge")) {
        return Err(Write::OtherRepository);
    }
    Ok(NewPullRequest { repository_id, head_owner: head.rsplit_once(':').map(|(owner, _)| owner.to_owned()) })
}

/// Returns each field of the input of a lone `createPullRequest`, with its value if that is plain text.
fn input_of_only_mutation(request: &GraphqlRequest) -> Option<Vec<(String, Option<String>)>> {
    let [operation] = &request.operations[..] else { return None };
    operation.operation_type()?.mutation_token()?;
    let [field] = &root_fields(operation)?[..] else { return None };
    let [(argument, input)] = &arguments(field)[..] else { return None };
    if text_of(field.name()) != "createPullRequest" || argument != "input" {
        return None;
    }
    if let Value::ObjectValue(object) = input {
        let fields = object.object_fields();
        return fields.map(|field| Some((text_of(field.name()), request.string(&field.value()?)))).collect();
    }
    let given = request.variable(input)?.fields().iter().filter(|(_, value)| *value != Json::Null);
    Some(given.map(|(key, value)| (key.clone(), value.text_at(&[]).map(String::from))).collect())
}

impl Repository {
    pub(super) fn is_named_by(&self, request: &GraphqlRequest, field: &Field) -> bool {
        let arguments = arguments(field);
        let is = |name: &str, wanted: &str| {
            let mut values =
                arguments.iter().filter(|(key, _)| key == name).map(|(_, value)| request.string(value));
            values.next().flatten().is_some_and(|text| text.eq_ignore_ascii_case(wanted))
                && values.next().is_none()
        };
        is("owner", &self.owner) && is("name", &self.name)
    }
}

impl FromStr for Repository {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| {
            !name.trim_matches('.').is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match text.trim_end_matches(".git").split_once('/') {
            Some((owner, name)) if is_name(owner) && is_name(name) => {
                Ok(Self { owner: owner.into(), name: name.into() })
            }
            _ => Err("must be OWNER/REPO, as in acme/site"),
        }
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)
    }
}
