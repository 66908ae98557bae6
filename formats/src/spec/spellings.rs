//! The spelling of each field of a source, and the conversions that follow from it.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Error, Result, suggestion};

use super::{Format, ReadSpec, Wanted};
use crate::convert::{Converted, Spelling, Zone, convert_spelled};

/// The source properties that say how values are written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spellings {
    /// The spelling of the fields that have none of their own.
    all: Spelling,
    /// By the name of the field, in lower case.
    by_field: BTreeMap<String, OwnSpelling>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OwnSpelling {
    spelling: Spelling,
    /// The type that the field's own properties are meant for, if they are for one.
    implied_kind: Option<ColumnType>,
}

impl Spellings {
    /// Reads properties whose keys are `NAME` or `NAME.FIELD`, in lower case.
    pub fn new(properties: &BTreeMap<String, String>) -> Result<Self> {
        let mut spellings = Self::default();
        let mut own_properties: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
        for (key, value) in properties {
            let (name, field) = key.split_once('.').unwrap_or((key, ""));
            own_properties.entry(field).or_default().push((name, value));
        }
        spellings.all = with_properties(
            Spelling::default(),
            &own_properties.remove("").unwrap_or_default(),
        )?;
        for (field, properties) in own_properties {
            let of_field = |error: Error| error.at(format_args!("field {field}"));
            let mut spelling =
                with_properties(spellings.all.clone(), &properties).map_err(of_field)?;
            let alone = with_properties(Spelling::default(), &properties)?;
            // A field's own format holds whichever of the two types it is loaded as.
            if let Some(format) = alone.date.as_ref().xor(alone.timestamp.as_ref()) {
                spelling.date = Some(format.clone());
                spelling.timestamp = Some(format.clone());
            }
            let implied_kind = alone.implied_kind();
            spellings.by_field.insert(
                field.to_owned(),
                OwnSpelling {
                    spelling,
                    implied_kind,
                },
            );
        }
        Ok(spellings)
    }

    /// Returns the type that a field's own properties are meant for, if they are for one.
    pub fn implied_kind(&self, field: &str) -> Option<ColumnType> {
        self.by_field
            .get(&field.to_lowercase())?
            .implied_kind
            .clone()
    }

    /// Fails if a property names a field that is not among these.
    pub fn check_names(&self, fields: &[&str]) -> Result<()> {
        for name in self.by_field.keys() {
            if !fields.iter().any(|field| field.to_lowercase() == *name) {
                let hint = suggestion(name, fields.iter().copied());
                return Err(Error::statement(format_args!(
                    "a property is for {name}, which is not a field of the source{hint}"
                )));
            }
        }
        Ok(())
    }

    /// Returns a warning if formats or separators for all fields miss these, which are read as text.
    pub fn warning_for_text(&self, fields: &[&str]) -> Option<String> {
        self.all.implied_kind()?;
        let example = fields.first()?;
        Some(format!(
            "formats and separators for all fields do not apply to {}, which expressions read as text. \
             To convert a field first, give it its own, as in \"date_format.{example}\"",
            crate::abridge(fields.join(", ").as_bytes())
        ))
    }
}

fn with_properties(mut spelling: Spelling, properties: &[(&str, &str)]) -> Result<Spelling> {
    for (name, value) in properties {
        if let Err(cause) = spelling.set(name, value) {
            return Err(Error::statement(format_args!(
                "{name} cannot be {value:?}: {cause}"
            )));
        }
    }
    spelling.check().map_err(Error::statement)?;
    Ok(spelling)
}

impl ReadSpec {
    /// Returns how the field with this index is written.
    pub fn spelling_of(&self, field: usize) -> Spelling {
        let mut spelling = Spelling::default();
        if let Some(Spellings { all, by_field }) = &self.spellings {
            let own = by_field.get(&self.fields[field].name.to_lowercase());
            spelling = own.map_or(all, |own| &own.spelling).clone();
        }
        if let Some(dialect) = self.dialect() {
            spelling.writer = dialect.writer.clone();
            spelling.spares_text = true;
        }
        spelling
    }

    /// Returns the type of a column, unless it comes as the file has it.
    pub fn kind_of(&self, wanted: &Wanted) -> Option<ColumnType> {
        if wanted.kind.is_some() {
            return wanted.kind.clone();
        }
        self.spellings
            .as_ref()?
            .implied_kind(&self.fields[wanted.field].name)
    }

    /// Converts the values of a typed field to the wanted type.
    pub(crate) fn convert(
        &self,
        wanted: &Wanted,
        array: &ArrayRef,
        zone: Zone,
    ) -> Result<Converted> {
        let kind = self
            .kind_of(wanted)
            .unwrap_or_else(|| ColumnType::holding(array.data_type()));
        convert_spelled(array, &kind, zone, &self.spelling_of(wanted.field))
    }

    /// Returns a warning for each format or separator that misses a field it may be meant for.
    pub fn unused_spellings(&self) -> Vec<String> {
        let Some(spellings) = &self.spellings else {
            return Vec::new();
        };
        let mut warnings = Vec::new();
        let mut as_text = Vec::new();
        for wanted in &self.wanted {
            let name = self.fields[wanted.field].name.as_str();
            if matches!(self.format, Format::Json(_))
                && wanted
                    .kind
                    .as_ref()
                    .is_some_and(|kind| kind.has_leaf(&ColumnType::is_binary))
                && self.spelling_of(wanted.field).binary.is_none()
            {
                warnings.push(format!(
                    r#"JSON has no bytes, so {name} gets those of its text. If that is base64, as Spark and Debezium write, add PROPERTIES ("binary_format" = "base64"). If not, give it "text""#
                ));
            }
            match (&wanted.kind, spellings.implied_kind(name)) {
                (None, None) if !self.is_columnar() => as_text.push(name),
                (Some(kind), Some(implied)) => {
                    let fits = |leaf: &ColumnType| {
                        (leaf.is_number() && implied.is_number())
                            || (leaf.is_temporal() && implied.is_temporal())
                    };
                    let mut all_kinds = self
                        .wanted
                        .iter()
                        .filter(|other| other.field == wanted.field)
                        .flat_map(|other| &other.kind);
                    if !all_kinds.any(|kind| kind.has_leaf(&fits)) {
                        warnings.push(format!(
                            "the format or separator of {name} has no effect on {kind}"
                        ));
                    }
                }
                _ => {}
            }
        }
        warnings.extend(spellings.warning_for_text(&as_text));
        warnings
    }
}
