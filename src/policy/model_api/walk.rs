//! Walks a request's JSON, and collects what it asks of the provider.
//!
//! The walk fails closed. A field whose name ends in `url` or `uri` is taken for a URL wherever it is, unless the
//! vendor's file says that it is data. A field is known by its folded name, so `file_uri` and `fileUri` are one, and a
//! list stands for its items, so an object in the place of a list hides nothing.

use std::collections::HashSet;

use http::Method;

use super::domain_list::{DomainList, ListFormat};
use super::tool::UNRESTRICTED_SEARCH;
use super::{
    Demands, ModelApi, ProviderTool, ProviderUrl, UnreadableRequest, anthropic, codex_search, gemini, openai,
};
use crate::json::{self, Document, Node, Shape, Unreadable};
use crate::policy::is_credential;

/// How deep the walk goes. Data, such as a schema or a tool's input, may be nested to any depth.
pub(super) const MAX_DEPTH: usize = 32;
pub(super) const MAX_URLS: usize = 2000;
/// The most kinds of provider tools in one request, and the most lists of domains.
pub(super) const MAX_TOOLS: usize = 64;
/// No field of any vendor has a longer name, so the rest of a key is not compared.
const MAX_KEY: usize = 256;

const URL_ENDINGS: [&str; 5] = ["url", "urls", "uri", "uris", "uriprefix"];
/// Fields that hold a JSON Schema, a part of one, or labels of the agent's own, for every vendor.
const DATA_FIELDS: [&str; 12] = [
    "annotations",
    "arguments",
    "default",
    "definitions",
    "defs",
    "examples",
    "headers",
    "logitbias",
    "metadata",
    "parameters",
    "properties",
    "schema",
];

/// What the provider does with the value of a field.
#[derive(Clone)]
pub(super) enum Role {
    /// The provider only shows the value to the model, or stores it.
    Data,
    /// The provider reads the fields within the value.
    Content,
    /// The provider reads the values of an object whose keys are the agent's own.
    Map,
    /// The provider contacts the URL with this method.
    Url(Method),
    /// The provider takes each object in the value for the definition of a tool.
    Tools,
    /// The provider runs the tool of this name if the field is set.
    Enables(&'static str),
}

/// An object of the request, with its place in it.
pub(super) struct Object<'a, 'p> {
    pub node: Node<'a>,
    /// The folded name of the field that holds it. It is empty at the top.
    pub parent: &'p str,
    /// The object's `type`, or the empty string.
    pub kind: String,
    pub fields: Vec<Field<'a>>,
}

pub(super) struct Field<'a> {
    pub key: String,
    /// The key in lower case, with nothing but letters and digits.
    pub name: String,
    pub value: Node<'a>,
}

pub(super) struct Walk<'a> {
    api: ModelApi,
    pub document: Document<'a>,
    demands: Demands,
}

/// Reads a request's body, or one message of a WebSocket.
pub fn read_request(api: ModelApi, path: &str, body: &[u8]) -> Result<Demands, UnreadableRequest> {
    let document = Document::parse(body)?;
    let root = document.root();
    if root.shape() != Shape::Object {
        return Err(UnreadableRequest::NotAnObject);
    }
    let mut walk = Walk { api, document, demands: Demands::default() };
    if api == ModelApi::OpenAi {
        codex_search::read(&mut walk, path)?;
    }
    walk.value(root, "", &Role::Content, &[], 0)?;
    Ok(walk.demands)
}

/// Folds a key so that all the spellings which some parser takes for one field are equal.
pub(super) fn field_name(key: &str) -> String {
    let key = &key[..key.floor_char_boundary(MAX_KEY)];
    let mut name =
        if key.is_ascii() && !key.contains('\0') { key.to_ascii_lowercase() } else { json::folded(key) };
    name.retain(|c| c.is_ascii_alphanumeric());
    name
}

pub(super) fn is_url_field(name: &str) -> bool {
    URL_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The role of a field for which the vendor has no rule of its own. Every vendor also takes OpenAI's chat format.
pub(super) fn usual_role(field: &Field) -> Role {
    let name = field.name.as_str();
    if DATA_FIELDS.contains(&name) {
        Role::Data
    } else if name == "websearchoptions" {
        Role::Enables(UNRESTRICTED_SEARCH)
    } else if ["filedata", "fileid"].contains(&name) && is_web_url(field.value) {
        // Some servers fetch a URL that stands in the place of a file.
        Role::Url(Method::GET)
    } else if name == "tools" {
        Role::Tools
    } else if is_url_field(name) {
        let is_written_to = name.contains("webhook") || name.contains("callback");
        Role::Url(if is_written_to { Method::POST } else { Method::GET })
    } else {
        Role::Content
    }
}

fn is_web_url(value: Node) -> bool {
    let text = value.text().unwrap_or_default();
    let scheme = text.trim_start().split_once(':').map_or("", |(scheme, _)| scheme);
    ["http", "https", "gs"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
}

impl<'a> Walk<'a> {
    /// Opens an object, and refuses one that two parsers could read in two ways.
    pub fn open<'p>(&self, node: Node<'a>, parent: &'p str) -> Result<Object<'a, 'p>, UnreadableRequest> {
        let mut object = Object { node, parent, kind: String::new(), fields: Vec::new() };
        let mut names = HashSet::new();
        for member in self.document.members(node)? {
            let name = field_name(&member.key);
            if !names.insert(name.clone()) {
                return Err(Unreadable::DuplicateKey.into());
            }
            if name == "type" && member.value.shape() != Shape::Null {
                let kind = member.value.text().filter(|_| member.key == "type");
                object.kind = kind.ok_or(UnreadableRequest::OddType)?;
            }
            object.fields.push(Field { key: member.key, name, value: member.value });
        }
        Ok(object)
    }

    /// Notes that the request has the provider run a tool.
    pub fn need_tool(&mut self, kind: &str) -> Result<(), UnreadableRequest> {
        let tool = ProviderTool::new(kind);
        if !self.demands.tools.contains(&tool) {
            self.demands.tools.push(tool);
        }
        if self.demands.tools.len() > MAX_TOOLS { Err(UnreadableRequest::TooManyTools) } else { Ok(()) }
    }

    /// Notes that this value carries, or could carry, the domains that a provider's tool may reach.
    pub fn need_domain_list(
        &mut self,
        holder: Node<'a>,
        format: ListFormat,
    ) -> Result<(), UnreadableRequest> {
        let span = self.document.span(holder);
        let lists = &mut self.demands.domain_lists;
        if lists.iter().any(|list| list.span.start < span.end && span.start < list.span.end) {
            return Err(UnreadableRequest::OddTool);
        }
        lists.push(DomainList { span, format });
        if lists.len() > MAX_TOOLS { Err(UnreadableRequest::TooManyTools) } else { Ok(()) }
    }

    /// `logins` are the credential headers that the provider would send to a URL in this value.
    fn value(
        &mut self,
        node: Node<'a>,
        parent: &str,
        role: &Role,
        logins: &[String],
        depth: usize,
    ) -> Result<(), UnreadableRequest> {
        if matches!(role, Role::Data) || node.is_unset() {
            return Ok(());
        }
        if depth > MAX_DEPTH {
            return Err(UnreadableRequest::TooDeep);
        }
        if let Role::Enables(tool) = role {
            self.need_tool(tool)?;
        }
        match (node.shape(), role) {
            (Shape::List, _) => {
                for item in self.document.items(node)? {
                    self.value(item, parent, role, logins, depth + 1)?;
                }
                Ok(())
            }
            (Shape::Object, Role::Map) => {
                for member in self.document.members(node)? {
                    self.value(member.value, parent, &Role::Content, &[], depth + 1)?;
                }
                Ok(())
            }
            (Shape::Object, _) => self.object(node, parent, role, depth),
            (Shape::Text, Role::Url(method)) => self.url(node, parent, method, logins),
            (_, Role::Tools) => Err(UnreadableRequest::OddTool),
            _ => Ok(()),
        }
    }

    fn object(
        &mut self,
        node: Node<'a>,
        parent: &str,
        role: &Role,
        depth: usize,
    ) -> Result<(), UnreadableRequest> {
        if self.api == ModelApi::Gemini && gemini::is_data(&self.document, node, parent)? {
            return Ok(());
        }
        let object = self.open(node, parent)?;
        if matches!(role, Role::Tools) {
            match self.api {
                ModelApi::Anthropic => anthropic::read_tool(self, &object)?,
                ModelApi::OpenAi => openai::read_tool(self, &object)?,
                ModelApi::Gemini => gemini::read_tool(self, &object)?,
            }
        }
        let mut logins = None;
        for field in &object.fields {
            let role = match self.api {
                ModelApi::Anthropic => anthropic::role(&object, field),
                ModelApi::OpenAi => openai::role(&object, field),
                ModelApi::Gemini => gemini::role(&object, field),
            };
            let format = match (self.api, &role) {
                (ModelApi::OpenAi, Role::Content) => openai::list_format(field),
                (ModelApi::Gemini, Role::Enables(tool)) => gemini::list_format(tool),
                _ => None,
            };
            if let Some(format) = format.filter(|_| !field.value.is_unset()) {
                self.need_domain_list(field.value, format)?;
            }
            if matches!(role, Role::Url(_)) && logins.is_none() {
                logins = Some(self.logins_of(&object)?);
            }
            self.value(field.value, &field.name, &role, logins.as_deref().unwrap_or_default(), depth + 1)?;
        }
        Ok(())
    }

    fn url(
        &mut self,
        node: Node<'a>,
        field: &str,
        method: &Method,
        logins: &[String],
    ) -> Result<(), UnreadableRequest> {
        // Such a URL holds its content, often megabytes of it.
        if node.source().get(1..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
            return Ok(());
        }
        let text = node.text().ok_or(UnreadableRequest::OddUrl)?;
        if self.api == ModelApi::Gemini && field != "url" && gemini::is_uploaded_file(&text) {
            return Ok(());
        }
        if self.demands.urls.len() == MAX_URLS {
            return Err(UnreadableRequest::TooManyUrls);
        }
        self.demands.urls.push(ProviderUrl::parse(&text, method.clone(), logins)?);
        Ok(())
    }

    /// The credential headers that the definition of a remote server has the provider send.
    fn logins_of(&self, server: &Object<'a, '_>) -> Result<Vec<String>, UnreadableRequest> {
        let mut logins = Vec::new();
        if ["authorization", "authorizationtoken"].iter().any(|name| server.get(name).is_some()) {
            logins.push("authorization".to_owned());
        }
        if let Some(headers) = server.get("headers") {
            for header in self.document.members(headers)? {
                let name = header.key.trim().to_ascii_lowercase();
                if name.len() > MAX_KEY || logins.len() > MAX_TOOLS {
                    return Err(UnreadableRequest::OddTool);
                }
                if is_credential(&name) {
                    logins.push(name);
                }
            }
        }
        Ok(logins)
    }
}

impl<'a> Object<'a, '_> {
    /// The value of the field with this folded name, if it is set.
    pub fn get(&self, name: &str) -> Option<Node<'a>> {
        let field = self.fields.iter().find(|field| field.name == name)?;
        Some(field.value).filter(|value| !value.is_unset())
    }

    /// Whether it has exactly this key and string. What makes a tool harmless must be spelled as the provider reads it.
    pub fn says(&self, key: &str, text: &str) -> bool {
        self.fields
            .iter()
            .any(|field| field.key == key && field.value.text().is_some_and(|value| value == text))
    }
}
