//! Thrift values as trees. An entry that is read, changed and sent back thus keeps the fields that
//! a later version of the metastore has added.

use std::collections::BTreeMap;

use thrift::protocol::{
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier, TOutputProtocol,
    TStructIdentifier, TType,
};
use thrift::{ProtocolErrorKind, new_protocol_error};

/// No structure of the metastore nests half as deep.
const MAX_DEPTH: usize = 32;

/// One value. A list and a map carry the types of their items, since they may be empty.
#[derive(Clone, Debug)]
pub(super) enum Wire {
    Bool(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Struct(Fields),
    List(TType, Vec<Wire>),
    Map(TType, TType, Vec<(Wire, Wire)>),
}

/// A structure, whose fields are known by their numbers. One that is missing reads as empty.
#[derive(Clone, Debug, Default)]
pub(super) struct Fields(pub BTreeMap<i16, Wire>);

/// A map from texts to texts.
pub(super) type Parameters = BTreeMap<String, String>;

impl From<&str> for Wire {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<Fields> for Wire {
    fn from(fields: Fields) -> Self {
        Self::Struct(fields)
    }
}

impl From<Vec<Fields>> for Wire {
    fn from(items: Vec<Fields>) -> Self {
        Self::List(TType::Struct, items.into_iter().map(Self::Struct).collect())
    }
}

impl From<&[String]> for Wire {
    fn from(texts: &[String]) -> Self {
        Self::List(
            TType::String,
            texts.iter().map(|text| text.as_str().into()).collect(),
        )
    }
}

impl From<&Parameters> for Wire {
    fn from(parameters: &Parameters) -> Self {
        let pairs = parameters
            .iter()
            .map(|(key, value)| (key.as_str().into(), value.as_str().into()));
        Self::Map(TType::String, TType::String, pairs.collect())
    }
}

impl Fields {
    /// Returns the structure with one field set.
    pub(super) fn with(mut self, field: i16, value: impl Into<Wire>) -> Self {
        self.0.insert(field, value.into());
        self
    }

    pub(super) fn text(&self, field: i16) -> String {
        self.0.get(&field).map(Wire::text).unwrap_or_default()
    }

    pub(super) fn number(&self, field: i16) -> i64 {
        match self.0.get(&field) {
            Some(Wire::Int(number)) => i64::from(*number),
            Some(Wire::Long(number)) => *number,
            _ => 0,
        }
    }

    pub(super) fn part(&self, field: i16) -> Self {
        self.0.get(&field).map(Wire::fields).unwrap_or_default()
    }

    fn items(&self, field: i16) -> &[Wire] {
        match self.0.get(&field) {
            Some(Wire::List(_, items)) => items,
            _ => &[],
        }
    }

    pub(super) fn parts(&self, field: i16) -> Vec<Self> {
        self.items(field).iter().map(Wire::fields).collect()
    }

    pub(super) fn texts(&self, field: i16) -> Vec<String> {
        self.items(field).iter().map(Wire::text).collect()
    }

    pub(super) fn parameters(&self, field: i16) -> Parameters {
        match self.0.get(&field) {
            Some(Wire::Map(_, _, pairs)) => pairs
                .iter()
                .map(|(key, value)| (key.text(), value.text()))
                .collect(),
            _ => Parameters::new(),
        }
    }

    pub(super) fn read(input: &mut dyn TInputProtocol, depth: usize) -> thrift::Result<Self> {
        let mut fields = Self::default();
        input.read_struct_begin()?;
        loop {
            let field = input.read_field_begin()?;
            if field.field_type == TType::Stop {
                input.read_struct_end()?;
                return Ok(fields);
            }
            fields.0.insert(
                field.id.unwrap_or_default(),
                Wire::read(input, field.field_type, depth + 1)?,
            );
            input.read_field_end()?;
        }
    }

    pub(super) fn write(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        output.write_struct_begin(&TStructIdentifier::new(""))?;
        for (id, value) in &self.0 {
            output.write_field_begin(&TFieldIdentifier::new("", value.kind(), *id))?;
            value.write(output)?;
            output.write_field_end()?;
        }
        output.write_field_stop()?;
        output.write_struct_end()
    }
}

impl Wire {
    fn text(&self) -> String {
        match self {
            Self::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            _ => String::new(),
        }
    }

    fn fields(&self) -> Fields {
        match self {
            Self::Struct(fields) => fields.clone(),
            _ => Fields::default(),
        }
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::Byte(_) => TType::I08,
            Self::Short(_) => TType::I16,
            Self::Int(_) => TType::I32,
            Self::Long(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(..) => TType::List,
            Self::Map(..) => TType::Map,
        }
    }

    fn read(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        if depth > MAX_DEPTH {
            return Err(new_protocol_error(
                ProtocolErrorKind::DepthLimit,
                "a value nests too deeply",
            ));
        }
        Ok(match kind {
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::Byte(input.read_i8()?),
            TType::I16 => Self::Short(input.read_i16()?),
            TType::I32 => Self::Int(input.read_i32()?),
            TType::I64 => Self::Long(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => Self::Bytes(input.read_bytes()?),
            TType::Struct => Self::Struct(Fields::read(input, depth)?),
            TType::List => {
                let list = input.read_list_begin()?;
                let mut items = Vec::new();
                for _ in 0..list.size {
                    items.push(Self::read(input, list.element_type, depth + 1)?);
                }
                input.read_list_end()?;
                Self::List(list.element_type, items)
            }
            TType::Map => {
                let map = input.read_map_begin()?;
                let key_type = map.key_type.unwrap_or(TType::String);
                let value_type = map.value_type.unwrap_or(TType::String);
                let mut pairs = Vec::new();
                for _ in 0..map.size {
                    let key = Self::read(input, key_type, depth + 1)?;
                    pairs.push((key, Self::read(input, value_type, depth + 1)?));
                }
                input.read_map_end()?;
                Self::Map(key_type, value_type, pairs)
            }
            other => {
                return Err(new_protocol_error(
                    ProtocolErrorKind::InvalidData,
                    format!("a value is of type {other}"),
                ));
            }
        })
    }

    fn write(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Bool(value) => output.write_bool(*value),
            Self::Byte(value) => output.write_i8(*value),
            Self::Short(value) => output.write_i16(*value),
            Self::Int(value) => output.write_i32(*value),
            Self::Long(value) => output.write_i64(*value),
            Self::Double(value) => output.write_double(*value),
            Self::Bytes(bytes) => output.write_bytes(bytes),
            Self::Struct(fields) => fields.write(output),
            Self::List(kind, items) => {
                output.write_list_begin(&TListIdentifier::new(*kind, items.len() as i32))?;
                for item in items {
                    item.write(output)?;
                }
                output.write_list_end()
            }
            Self::Map(key_type, value_type, pairs) => {
                output.write_map_begin(&TMapIdentifier::new(
                    *key_type,
                    *value_type,
                    pairs.len() as i32,
                ))?;
                for (key, value) in pairs {
                    key.write(output)?;
                    value.write(output)?;
                }
                output.write_map_end()
            }
        }
    }
}
