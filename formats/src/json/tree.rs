//! The quick reader. In one pass over a row, it notes where each value lies, in a tree that has the
//! shape of the columns. The values at each place of the tree are then parsed together.
//!
//! `None` means only that the full parser must decide on the row. What was noted of it is then
//! taken back with `truncate`.

use std::ops::Range;

use tideload_base::ColumnType;

use super::cells::{JsonColumn, ValueSpan};
use super::keys::{BEFORE_FIRST, Keys, Matching};
use super::scan::{Next, Row};
use crate::convert::{Cells, ColumnBuilder};

/// The tree follows a type this far down. Below that, values are parsed one by one.
const MAX_DEPTH: usize = 16;

/// The values of a block that lie at one place in its rows.
pub(super) struct Node {
    spans: Vec<ValueSpan>,
    nested: Option<Box<Nested>>,
}

/// The parts of the values of an array, a map or a struct.
struct Nested {
    kind: ColumnType,
    parts: Parts,
    /// There is one for each value.
    marks: Vec<Mark>,
}

enum Parts {
    Elements(Node),
    /// The keys of a map, and its values.
    Entries([Node; 2]),
    Members(Object),
}

#[derive(Clone, Copy)]
struct Mark {
    /// How many parts there are, up to the end of this value.
    parts_end: u32,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    InParts,
    Null,
    /// The value has another shape than its type, or the full parser found it. It has no parts.
    Whole,
}

/// The values of the objects at one place, by the name of their key.
pub(super) struct Object {
    pub keys: Keys,
    /// Each has one value for each object.
    pub children: Vec<Node>,
    count: usize,
}

/// An object that was read.
pub(super) struct ReadObject {
    pub end: usize,
    /// Whether some key of it matched a name.
    pub has_names: bool,
}

impl Node {
    /// Makes the node for values that become a column of this type, if they become one.
    pub(super) fn new(kind: Option<&ColumnType>, depth: usize) -> Self {
        let child = |kind: &ColumnType| Self::new(Some(kind), depth + 1);
        let parts = match kind {
            _ if depth == MAX_DEPTH => None,
            Some(ColumnType::Array(element)) => Some(Parts::Elements(child(element))),
            Some(ColumnType::Map(key, value)) => Some(Parts::Entries([child(key), child(value)])),
            Some(ColumnType::Struct(members)) => {
                let names = members.iter().map(|member| member.name.as_str());
                let children = members.iter().map(|member| child(&member.kind)).collect();
                Some(Parts::Members(Object::new(
                    Keys::new(names, Matching::Members),
                    children,
                )))
            }
            _ => None,
        };
        let mut nested = None;
        if let (Some(kind), Some(parts)) = (kind, parts) {
            nested = Some(Box::new(Nested {
                kind: kind.clone(),
                parts,
                marks: Vec::new(),
            }));
        }
        Self {
            spans: Vec::new(),
            nested,
        }
    }

    /// Adds the value that starts at `start`, and returns its end.
    #[inline(always)]
    fn read(&mut self, row: &Row, start: usize) -> Option<usize> {
        let end = match &mut self.nested {
            None => row.value_end(start)?,
            Some(nested) => nested.read(row, start)?,
        };
        self.spans.push(ValueSpan::at(start..end));
        Some(end)
    }

    /// Adds a value without looking into it.
    fn push_whole(&mut self, span: ValueSpan) {
        self.spans.push(span);
        match &mut self.nested {
            Some(nested) if span == ValueSpan::MISSING => nested.push_null(),
            Some(nested) => nested.mark(Form::Whole),
            None => {}
        }
    }

    fn truncate(&mut self, count: usize) {
        self.spans.truncate(count);
        let Some(nested) = &mut self.nested else {
            return;
        };
        nested.marks.truncate(count);
        let parts = nested.parts_before(count);
        match &mut nested.parts {
            Parts::Elements(elements) => elements.truncate(parts),
            Parts::Entries(pair) => pair.iter_mut().for_each(|node| node.truncate(parts)),
            Parts::Members(object) => object.truncate(parts),
        }
    }

    /// Pushes some of the values into a column. `block` has the text, and the default if any.
    pub(super) fn feed(&self, block: JsonColumn, rows: Range<usize>, builder: &mut ColumnBuilder) {
        let column = JsonColumn {
            spans: &self.spans,
            ..block
        };
        match &self.nested {
            Some(nested) if nested.kind == *builder.kind() && block.default.is_none() => {
                nested.feed(column, rows, builder);
            }
            _ => builder.extend(&column, rows),
        }
    }
}

impl Nested {
    #[inline(never)]
    fn read(&mut self, row: &Row, start: usize) -> Option<usize> {
        let end = match (row.byte(start), &mut self.parts) {
            (b'[', Parts::Elements(elements)) => read_elements(elements, row, start)?,
            (b'{', Parts::Entries(pair)) => read_entries(pair, row, start)?,
            (b'{', Parts::Members(object)) => object.read(row, start)?.end,
            (b'n', _) => {
                self.push_null();
                return row.value_end(start);
            }
            _ => {
                self.mark(Form::Whole);
                return row.value_end(start);
            }
        };
        self.mark(Form::InParts);
        Some(end)
    }

    fn push_null(&mut self) {
        // A struct has a row in each member, even if it is NULL.
        if let Parts::Members(object) = &mut self.parts {
            object.end_with_missing();
        }
        self.mark(Form::Null);
    }

    /// Ends a value after the parts that have been added.
    #[inline(always)]
    fn mark(&mut self, form: Form) {
        let parts = match &self.parts {
            Parts::Elements(node) | Parts::Entries([node, _]) => node.spans.len(),
            Parts::Members(object) => object.count,
        };
        self.marks.push(Mark {
            parts_end: parts as u32,
            form,
        });
    }

    fn parts_before(&self, value: usize) -> usize {
        self.marks[..value]
            .last()
            .map_or(0, |mark| mark.parts_end as usize)
    }

    fn feed(&self, column: JsonColumn, rows: Range<usize>, builder: &mut ColumnBuilder) {
        let children = match &self.parts {
            Parts::Elements(elements) => std::slice::from_ref(elements),
            Parts::Entries(pair) => pair,
            Parts::Members(object) => &object.children[..],
        };
        if let Parts::Members(object) = &self.parts
            && let Some(name) = object.keys.unknown.first()
        {
            builder.note_dropped_member(name);
        }
        let mut row = rows.start;
        let have_parts =
            |one: &Mark, next: &Mark| one.form != Form::Whole && next.form != Form::Whole;
        for marks in self.marks[rows].chunk_by(have_parts) {
            if marks[0].form == Form::Whole {
                column.push_cell(row, builder);
            } else {
                let parts = self.parts_before(row)..self.parts_before(row + marks.len());
                for (child, child_builder) in children.iter().zip(builder.children()) {
                    child.feed(column, parts.clone(), child_builder);
                }
                let mut parts_start = parts.start as u32;
                for mark in marks {
                    builder.end_nested(mark.parts_end - parts_start, mark.form == Form::Null);
                    parts_start = mark.parts_end;
                }
            }
            row += marks.len();
        }
    }
}

#[inline(always)]
fn read_elements(elements: &mut Node, row: &Row, start: usize) -> Option<usize> {
    let mut next = row.first_item(start, b']');
    loop {
        match next {
            Next::End(end) => return Some(end),
            Next::Item(at) => next = row.next_item(elements.read(row, at)?, b']')?,
        }
    }
}

fn read_entries([keys, values]: &mut [Node; 2], row: &Row, start: usize) -> Option<usize> {
    let mut next = row.first_item(start, b'}');
    loop {
        let at = match next {
            Next::End(end) => return Some(end),
            Next::Item(at) => at,
        };
        let key_end = row.key_end(at)?;
        keys.push_whole(ValueSpan::at(at..key_end));
        next = row.next_item(values.read(row, row.after_colon(key_end)?)?, b'}')?;
    }
}

impl Object {
    /// Takes one child for each of the names that `keys` has.
    pub(super) fn new(keys: Keys, children: Vec<Node>) -> Self {
        Self {
            keys,
            children,
            count: 0,
        }
    }

    /// Returns how many objects there are.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Adds the object whose bracket is at `start`. It gives up on one that has a name twice.
    #[inline(always)]
    pub(super) fn read(&mut self, row: &Row, start: usize) -> Option<ReadObject> {
        let mut next = row.first_item(start, b'}');
        let mut previous_key = BEFORE_FIRST;
        let mut matches = 0;
        let end = loop {
            let key = match next {
                Next::End(end) => break end,
                Next::Item(at) => self.keys.read(row, at, previous_key)?,
            };
            previous_key = key.number;
            let value_end = match key.name {
                Some(name) if self.children[name].spans.len() > self.count => return None,
                Some(name) => {
                    matches += 1;
                    self.children[name].read(row, key.value_start)?
                }
                None => row.value_end(key.value_start)?,
            };
            next = row.next_item(value_end, b'}')?;
        };
        if matches == self.children.len() {
            self.count += 1;
        } else {
            self.end_with_missing();
        }
        Some(ReadObject {
            end,
            has_names: matches > 0,
        })
    }

    /// Ends an object that lacks the names which have not been read.
    fn end_with_missing(&mut self) {
        self.count += 1;
        for child in &mut self.children {
            if child.spans.len() < self.count {
                child.push_whole(ValueSpan::MISSING);
            }
        }
    }

    /// Adds an object in which the full parser has found the value of each name.
    pub(super) fn push_found(&mut self, spans: &[ValueSpan]) {
        self.count += 1;
        for (child, span) in self.children.iter_mut().zip(spans) {
            child.push_whole(*span);
        }
    }

    /// Keeps only the first objects.
    pub(super) fn truncate(&mut self, count: usize) {
        self.count = count;
        for child in &mut self.children {
            child.truncate(count);
        }
    }
}

#[cfg(test)]
mod tests {
    use tideload_base::ColumnType::*;
    use tideload_base::Member;

    use super::*;
    use crate::convert::{Change, Issue, Zone, push_json_value};

    const DOCUMENT: &str = r#"{"a": -10.25e1,"Bc":"some \"longer\" \u00e5 text", "d":[{"e":1,"f":{"k":[true]}},null,{"f":{}} ,7],"x":[{"y":0}]}"#;

    fn struct_of<const COUNT: usize>(members: [(&str, ColumnType); COUNT]) -> ColumnType {
        Struct(
            members
                .map(|(name, kind)| Member {
                    name: name.into(),
                    kind,
                })
                .into(),
        )
    }

    /// Returns a valid document in which up to two bytes were added, replaced or removed.
    fn mangled_document(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut document = DOCUMENT.as_bytes().to_vec();
        for _ in 0..random.usize(0..3) {
            let at = random.usize(..document.len());
            document.drain(at..at + random.usize(..2));
            if random.u8(..4) > 0 {
                document.insert(at, *random.choice(b"\"\\\t,:{}[] 0-.adefx").unwrap());
            }
        }
        document
    }

    #[test]
    fn what_it_accepts_the_full_parser_reads_alike() {
        let map = Map(String.into(), Array(Boolean.into()).into());
        let item = struct_of([("e", Int), ("f", map)]);
        let kind = struct_of([("a", Double), ("bc", String), ("d", Array(item.into()))]);
        let mut random = fastrand::Rng::with_seed(11);
        let mut node = Node::new(Some(&kind), 0);
        let mut one_by_one = ColumnBuilder::new(&kind, Zone::UTC);
        let mut data = Vec::new();
        for _ in 0..20_000 {
            let start = data.len();
            data.extend(mangled_document(&mut random));
            let end = data.len();
            let count = node.spans.len();
            if node.read(&Row { data: &data, end }, start) == Some(end) {
                serde_json::from_slice::<serde::de::IgnoredAny>(&data[start..]).unwrap();
                push_json_value(&data[start..], &mut one_by_one);
            } else {
                node.truncate(count);
            }
        }
        let accepted = node.spans.len();
        assert!((8000..16_000).contains(&accepted), "{accepted}");
        let mut at_once = ColumnBuilder::new(&kind, Zone::UTC);
        node.feed(JsonColumn::of_block(&data, true), 0..accepted, &mut at_once);
        let at_once = at_once.finish();
        let one_by_one = one_by_one.finish();
        assert!(*at_once.array == *one_by_one.array);
        let of_values = |mut issues: Vec<Issue>| {
            issues.retain(|issue| issue.change != Change::MemberDropped);
            issues
        };
        assert!(of_values(at_once.issues) == of_values(one_by_one.issues));
    }
}
