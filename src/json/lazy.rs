//! Reads a large JSON text one level at a time, without copying it, and tells where each value lies.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Unreadable;

/// How many items and fields may be read from one document. Those of values that stay closed do not count.
const MAX_MEMBERS: usize = 1_000_000;
const MAX_FIELDS: usize = 10_000;

/// A text that is exactly one JSON value, in UTF-8 and with no byte order mark.
pub struct Document<'a> {
    text: &'a str,
    root: Node<'a>,
    members_read: Cell<usize>,
}

/// One value of a document, still as it was written.
#[derive(Clone, Copy)]
pub struct Node<'a>(&'a RawValue);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Null,
    /// A number or a boolean.
    Scalar,
    Text,
    List,
    Object,
}

/// A key of an object, and its value.
pub struct Member<'a> {
    pub key: String,
    pub value: Node<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        let text = str::from_utf8(bytes).map_err(|_| Unreadable::Syntax)?;
        let root = serde_json::from_str(text).map_err(|_| Unreadable::Syntax)?;
        Ok(Self { text, root: Node(root), members_read: Cell::new(0) })
    }

    pub fn root(&self) -> Node<'a> {
        self.root
    }

    /// The bytes of the document that a node of it takes.
    pub fn span(&self, node: Node<'a>) -> Range<usize> {
        let start = node.source().as_ptr().addr() - self.text.as_ptr().addr();
        start..start + node.source().len()
    }

    /// The items of a list.
    pub fn items(&self, list: Node<'a>) -> Result<Vec<Node<'a>>, Unreadable> {
        let fault = Cell::new(Unreadable::Syntax);
        let budget = Budget { members_read: &self.members_read, fault: &fault };
        list.0.deserialize_seq(Items(budget)).map_err(|_| fault.get())
    }

    /// The members of an object in their order, with any key that is there twice.
    pub fn members(&self, object: Node<'a>) -> Result<Vec<Member<'a>>, Unreadable> {
        let fault = Cell::new(Unreadable::Syntax);
        let budget = Budget { members_read: &self.members_read, fault: &fault };
        object.0.deserialize_map(Members(budget)).map_err(|_| fault.get())
    }
}

impl<'a> Node<'a> {
    pub fn source(self) -> &'a str {
        self.0.get()
    }

    pub fn shape(self) -> Shape {
        match self.source().as_bytes().first() {
            Some(b'{') => Shape::Object,
            Some(b'[') => Shape::List,
            Some(b'"') => Shape::Text,
            Some(b'n') => Shape::Null,
            _ => Shape::Scalar,
        }
    }

    /// The decoded string. It is `None` for any other value, and for a string with half a surrogate pair.
    pub fn text(self) -> Option<String> {
        serde_json::from_str(self.source()).ok()
    }

    /// Whether it is null, false or the empty string, which all leave an option unset.
    pub fn is_unset(self) -> bool {
        matches!(self.source(), "null" | "false" | "\"\"")
    }
}

/// Counts members, and keeps the cause of a failure, which serde would turn into text.
struct Budget<'a> {
    members_read: &'a Cell<usize>,
    fault: &'a Cell<Unreadable>,
}

impl Budget<'_> {
    fn count_member<E: Error>(&self) -> Result<(), E> {
        self.members_read.set(self.members_read.get() + 1);
        if self.members_read.get() > MAX_MEMBERS {
            return Err(self.fail(Unreadable::TooMany(MAX_MEMBERS)));
        }
        Ok(())
    }

    fn fail<E: Error>(&self, fault: Unreadable) -> E {
        self.fault.set(fault);
        E::custom(fault)
    }
}

struct Items<'a>(Budget<'a>);

impl<'de> Visitor<'de> for Items<'_> {
    type Value = Vec<Node<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            self.0.count_member()?;
            items.push(Node(item));
        }
        Ok(items)
    }
}

struct Members<'a>(Budget<'a>);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = Vec<Member<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = object.next_entry()? {
            self.0.count_member()?;
            if members.len() == MAX_FIELDS {
                return Err(self.0.fail(Unreadable::TooManyKeys(MAX_FIELDS)));
            }
            members.push(Member { key, value: Node(value) });
        }
        Ok(members)
    }
}
