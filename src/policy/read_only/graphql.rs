//! Reads a GraphQL request. Every operation in its document counts, whichever one `operationName` chooses.

use apollo_parser::Parser;
use apollo_parser::cst::{
    CstNode, Definition, Document, Field, FragmentDefinition, Name, OperationDefinition, Selection, Value,
};

use super::{Ambiguity, Intent, Objection, Protocol, Write, pull_request, read_object, selections};
use crate::json::Json;
use crate::policy::Terms;

const KEYS: [&str; 3] = ["query", "variables", "operationName"];
const MAX_DEPTH: usize = 64;
/// White space counts too.
const MAX_TOKENS: usize = 100_000;

/// A parsed request with at least one operation.
pub struct GraphqlRequest {
    document: Document,
    pub operations: Vec<OperationDefinition>,
    variables: Json,
}

pub fn judge(terms: &Terms, body: &[u8]) -> Result<Intent, Objection> {
    let request = GraphqlRequest::read(body)?;
    let may_read_all = terms.read_only == Some(Protocol::Graphql);
    if request.operations.iter().all(is_query) {
        let is_allowed = may_read_all || selections::is_needed_query(&request, &terms.pull_requests);
        return if is_allowed { Ok(Intent::Read) } else { Err(Write::OtherQuery.into()) };
    }
    if terms.pull_requests.is_empty() {
        return Err(Write::Mutation.into());
    }
    let new = pull_request::read_mutation(&request)?;
    let mut mutations = request.operations.iter().filter_map(root_fields).flatten();
    if !may_read_all && !mutations.all(|mutation| selections::asks_only_for_new_pull_request(&mutation)) {
        return Err(Write::OtherQuery.into());
    }
    Ok(Intent::OpenPullRequest(new))
}

impl GraphqlRequest {
    fn read(body: &[u8]) -> Result<Self, Ambiguity> {
        let json = read_object(body, &KEYS)?;
        let text = json.text_at(&["query"]).ok_or(Ambiguity::Syntax)?;
        check_text(text)?;
        let tree = Parser::new(text).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
        let document = tree.document();
        let mut operations = Vec::new();
        for definition in document.definitions() {
            match definition {
                Definition::OperationDefinition(operation) => operations.push(operation),
                Definition::FragmentDefinition(_) => {}
                _ => return Err(Ambiguity::Syntax),
            }
        }
        if tree.errors().next().is_some() || operations.is_empty() {
            return Err(Ambiguity::Syntax);
        }
        Ok(Self { document, operations, variables: json.get("variables").cloned().unwrap_or_default() })
    }

    pub fn fragments(&self) -> impl Iterator<Item = FragmentDefinition> {
        self.document.syntax().children().filter_map(FragmentDefinition::cast)
    }

    /// Returns what the request gives for a variable. A default in the document does not count.
    pub fn variable(&self, value: &Value) -> Option<&Json> {
        let Value::Variable(variable) = value else { return None };
        self.variables.get(&text_of(variable.name()))
    }

    /// Returns the text of a variable, or of a string with no escapes.
    pub fn string(&self, value: &Value) -> Option<String> {
        if let Value::StringValue(string) = value {
            let quoted = string.syntax().first_token()?;
            let text = quoted.text().strip_prefix('"')?.strip_suffix('"')?;
            return (!text.contains(['\\', '"'])).then(|| text.to_owned());
        }
        self.variable(value)?.text_at(&[]).map(String::from)
    }
}

/// Returns the top fields of an operation, or None if a fragment stands among them.
pub fn root_fields(operation: &OperationDefinition) -> Option<Vec<Field>> {
    let as_field = |selection| match selection {
        Selection::Field(field) => Some(field),
        _ => None,
    };
    operation.selection_set()?.selections().map(as_field).collect()
}

/// Returns a field's arguments by name, in their order.
pub fn arguments(field: &Field) -> Vec<(String, Value)> {
    let arguments = field.arguments().into_iter().flat_map(|list| list.arguments());
    arguments.filter_map(|argument| Some((text_of(argument.name()), argument.value()?))).collect()
}

pub fn text_of(name: Option<Name>) -> String {
    name.map(|name| name.text().to_string()).unwrap_or_default()
}

/// An operation with no keyword is a query.
fn is_query(operation: &OperationDefinition) -> bool {
    operation.operation_type().is_none_or(|kind| kind.query_token().is_some())
}

/// Parsers differ on which characters end a comment, and on where a block string ends. Either could hide a mutation.
fn check_text(text: &str) -> Result<(), Ambiguity> {
    let is_unusual =
        |c: char| (c.is_control() && c != '\n' && c != '\t') || c == '\u{2028}' || c == '\u{2029}';
    let has_unusual_character = text.replace("\r\n", "\n").contains(is_unusual);
    if has_unusual_character || (text.contains("\"\"\"") && text.contains("mutation")) {
        return Err(Ambiguity::UnusualText);
    }
    Ok(())
}
