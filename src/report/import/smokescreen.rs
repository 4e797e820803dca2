//! Smokescreen's ACL. A service's own hosts come first, then the global denies, then the global allows.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use saphyr::{LoadableYamlNode, MarkedYaml};

use super::{Found, Grant, ImportOptions, Line, Listed, enclosing};
use crate::config::parse_host;
use crate::os::FileError;
use crate::report::some_of;

pub fn read(path: &Path, text: &str, options: &ImportOptions, found: &mut Found) -> Result<(), FileError> {
    let invalid = |fault: String| FileError::invalid(path, fault);
    let documents = MarkedYaml::load_from_str(text)
        .map_err(|fault| invalid(format!("line {} is not YAML: {}", fault.marker().line(), fault.info())))?;
    let mut documents = documents.iter().filter(|document| !is_blank(document));
    let root = documents.next().filter(|root| root.data.is_mapping());
    let root =
        root.ok_or_else(|| invalid("a Smokescreen ACL has keys such as `version` and `services`".into()))?;
    let mut acl = Acl { file: path.into(), options, found };
    documents.for_each(|other| acl.leave_out(other, "only the first YAML document is read"));

    let [_, services, default, allows, denies] =
        acl.keys(root, ["version", "services", "default", "global_allow_list", "global_deny_list"]);
    let name_of = |rule| get(rule, "name").and_then(text_of).unwrap_or_default();
    let mut rules: Vec<_> = items(services).map(|rule| (name_of(rule), rule)).collect();
    rules.extend(default.map(|rule| ("default".into(), rule)));
    let names = some_of(rules.iter().map(|(name, _)| name));
    if let Some(wanted) = &options.service {
        rules.retain(|(name, _)| name == wanted);
        if rules.is_empty() {
            return Err(invalid(format!("it has no service {wanted:?}, only {names}")));
        }
    } else if let [_, (_, second), ..] = rules[..] {
        let words = format!("the draft gives {names} each other's hosts; for a profile each, use --service");
        acl.found.remark(&acl.line(second), words);
    }

    let own: Vec<_> = rules.into_iter().flat_map(|(_, rule)| acl.rule(rule)).collect();
    let denied = acl.hosts(denies, None).into_iter().map(|item| Listed { grants: Vec::new(), ..item });
    let denied = acl.unless_covered(denied.collect(), &own, "a service allows it, which outranks this deny");
    let allowed = acl.hosts(allows, None);
    let allowed = acl.unless_covered(allowed, &denied, "the global_deny_list outranks this");
    found.listed.extend([own, denied, allowed].into_iter().flatten());
    Ok(())
}

struct Acl<'a> {
    file: Arc<Path>,
    options: &'a ImportOptions,
    found: &'a mut Found,
}

type Node<'a> = &'a MarkedYaml<'a>;

impl Acl<'_> {
    fn rule(&mut self, rule: Node) -> Vec<Listed> {
        let [_, project, action, hosts] = self.keys(rule, ["name", "project", "action", "allowed_domains"]);
        if let Some(action) = action {
            match text_of(action).unwrap_or_default().to_lowercase().as_str() {
                "enforce" => {}
                "report" => self.leave_out(
                    action,
                    "report lets unlisted hosts pass; a profile's enforce = false does that",
                ),
                "open" => {
                    self.leave_out(action, "open allows any host, and the draft only those that are listed")
                }
                other => self.leave_out(action, &format!("{other:?} is not an action")),
            }
        }
        self.hosts(hosts, project.and_then(text_of))
    }

    fn hosts(&mut self, list: Option<Node>, owner: Option<String>) -> Vec<Listed> {
        let listed = items(list).filter_map(|item| {
            let typed = text_of(item).ok_or("this is not a host".into()).and_then(|text| parse_host(&text));
            match typed {
                Ok(typed) if typed.port.is_none() && typed.scheme.is_none() => {
                    let grants = Grant::on(&self.options.ports);
                    return Some(Listed {
                        host: typed.pattern,
                        line: self.line(item),
                        owner: owner.clone(),
                        reason: None,
                        grants,
                    });
                }
                Ok(_) => self.leave_out(item, "with a scheme or a port, it matches nothing in Smokescreen"),
                Err(fault) => self.leave_out(item, &fault),
            }
            None
        });
        listed.collect()
    }

    fn unless_covered(&mut self, mut listed: Vec<Listed>, by: &[Listed], why: &str) -> Vec<Listed> {
        let names: HashSet<_> = by.iter().map(|item| item.host.to_string()).collect();
        let is_covered = |item: &mut Listed| {
            enclosing(&item.host).chain([item.host.to_string()]).any(|name| names.contains(&name))
        };
        listed.extract_if(.., is_covered).for_each(|item| self.found.leave_out(&item.line, why));
        listed
    }

    /// The values of the known keys. Any other gets a remark.
    fn keys<'a, const N: usize>(&mut self, node: Node<'a>, known: [&str; N]) -> [Option<Node<'a>>; N] {
        if !node.data.is_mapping() {
            self.leave_out(node, &format!("expected the keys {}", known.join(", ")));
        }
        for key in node.data.as_mapping().into_iter().flat_map(|mapping| mapping.keys()) {
            let name = text_of(key).unwrap_or_default();
            if !known.contains(&name.to_lowercase().as_str()) {
                self.leave_out(key, &format!("an allowlist has nothing like {name:?}"));
            }
        }
        known.map(|name| get(node, name))
    }

    fn leave_out(&mut self, node: Node, why: &str) {
        self.found.leave_out(&self.line(node), why);
    }

    fn line(&self, node: Node) -> Line {
        Line { file: self.file.clone(), number: node.span.start.line() }
    }
}

fn get<'a>(node: Node<'a>, name: &str) -> Option<Node<'a>> {
    let is_named = |key| text_of(key).is_some_and(|key| key.eq_ignore_ascii_case(name));
    node.data
        .as_mapping()?
        .iter()
        .find(|(key, value)| is_named(key) && !is_blank(value))
        .map(|(_, value)| value)
}

/// One value alone counts as a list of it.
fn items<'a>(node: Option<Node<'a>>) -> impl Iterator<Item = Node<'a>> {
    node.into_iter()
        .flat_map(|node| node.data.as_sequence().map_or(std::slice::from_ref(node), |items| items))
}

fn text_of(node: Node) -> Option<String> {
    node.data
        .as_str()
        .map(|text| text.trim().into())
        .or(node.data.as_integer().map(|number| number.to_string()))
}

fn is_blank(node: Node) -> bool {
    node.data.is_null() || node.data.is_badvalue() || node.data.as_str() == Some("")
}
