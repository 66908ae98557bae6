//! Rules out manifests and files by their partitions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tideload_base::{ColumnType, Result};
use tideload_planner::bind::{Interval, Partitions};
use tideload_routing::{PartitionField, PartitionKey, Transform, Value};

use super::manifest::{FieldSummary, ManifestFile, PartitionColumn, value_of_bytes};
use super::{IcebergTable, invalid, schema};
use crate::table::PartitionsOf;

/// What the files of one partition spec share, and which of them are wanted.
pub(super) struct Layout {
    pub columns: Vec<PartitionColumn>,
    /// The fields in terms of today's columns, or `None` if one of them cannot be put so.
    pub fields: Option<Arc<[PartitionField]>>,
    wanted: Partitions,
}

/// The layout of each partition spec, by the id of the spec.
pub(super) struct Layouts(HashMap<i32, Layout>);

/// The values that one partition field has in a manifest, or in one file.
enum Span {
    /// It may have any value.
    Unknown,
    Known {
        has_null: bool,
        /// These are the least and the greatest of its other values, if it has any.
        bounds: Option<(Value, Value)>,
    },
}

impl Span {
    fn of_value(value: &Value) -> Self {
        let has_null = *value == Value::Null;
        Self::Known {
            has_null,
            bounds: (!has_null).then(|| (value.clone(), value.clone())),
        }
    }

    fn of_summary(summary: &FieldSummary, kind: &ColumnType) -> Self {
        let bounds = match (&summary.lower, &summary.upper) {
            (None, None) if summary.contains_null => None,
            (Some(lower), Some(upper)) => {
                let bounds = value_of_bytes(lower, kind).zip(value_of_bytes(upper, kind));
                if bounds.is_none() {
                    return Self::Unknown;
                }
                bounds
            }
            _ => return Self::Unknown,
        };
        Self::Known {
            has_null: summary.contains_null,
            bounds,
        }
    }

    /// Gives up the span if its values need not be in the order of the rows that they came from.
    fn if_reliable(mut self, transform: Transform, kind: &ColumnType) -> Self {
        // A float is held as its bits, and engines do not agree on the order of UUIDs.
        if kind.is_float() || *kind == ColumnType::Uuid || transform == Transform::Void {
            return Self::Unknown;
        }
        if let Self::Known { bounds, .. } = &mut self
            && let Some((Value::Int(least), Value::Int(greatest))) = bounds
        {
            let top = match kind {
                ColumnType::Int => i32::MAX.into(),
                _ => i64::MAX,
            };
            // Truncating the least integers wraps around to the greatest.
            if let Transform::Truncate(width) = transform
                && *greatest > top - i64::from(width)
            {
                return Self::Unknown;
            }
            // Early versions of Java's library put a time before 1970 one unit too late.
            if transform.is_of_time() && *least <= 0 {
                *least -= 1;
            }
        }
        self
    }

    fn meets(&self, interval: &Interval) -> bool {
        let Self::Known { has_null, bounds } = self else {
            return true;
        };
        if *has_null && interval.overlaps(&Value::Null, &Value::Null) {
            return true;
        }
        bounds
            .as_ref()
            .is_some_and(|(least, greatest)| interval.overlaps(least, greatest))
    }

    fn holds(&self, value: &Value) -> bool {
        match self {
            Self::Unknown => true,
            Self::Known { has_null, .. } if *value == Value::Null => *has_null,
            Self::Known { bounds, .. } => bounds
                .as_ref()
                .is_some_and(|(least, greatest)| (least..=greatest).contains(&value)),
        }
    }
}

/// Returns whether any of the listed partitions lies within the spans.
fn holds_any(spans: &[Span], listed: &BTreeSet<Vec<Value>>) -> bool {
    // The list is in order, so the leading spans say which stretch of it to look at.
    let mut first = Vec::new();
    let mut last = Vec::new();
    let length = listed.first().map_or(0, Vec::len);
    for span in spans.iter().take(length) {
        match span {
            Span::Known { has_null, bounds } => {
                let (least, greatest) = bounds.clone().unwrap_or((Value::Null, Value::Null));
                first.push(if *has_null { Value::Null } else { least });
                last.push(greatest);
            }
            Span::Unknown => break,
        }
    }
    for key in listed.range(first..) {
        if key[..last.len()] > last[..] {
            break;
        }
        if spans.iter().zip(key).all(|(span, value)| span.holds(value)) {
            return true;
        }
    }
    false
}

impl Layout {
    /// Returns whether a file in this partition may be wanted.
    pub(super) fn admits(&self, partition: &PartitionKey) -> bool {
        self.admits_spans(partition.0.iter().map(Span::of_value))
    }

    fn admits_spans(&self, spans: impl Iterator<Item = Span>) -> bool {
        let fields = self.fields.as_deref().unwrap_or_default();
        let reliable = || -> Vec<Span> {
            let typed = spans.zip(fields).zip(&self.columns);
            typed
                .map(|((span, field), column)| span.if_reliable(field.transform, &column.kind))
                .collect()
        };
        match &self.wanted {
            Partitions::All => true,
            Partitions::Listed(listed) => holds_any(&reliable(), listed),
            Partitions::Within(regions) => {
                let spans = reliable();
                regions.iter().any(|region| {
                    let mut pairs = spans.iter().zip(region);
                    pairs.all(|(span, interval)| span.meets(interval))
                })
            }
        }
    }
}

impl Layouts {
    /// Returns the layout of a manifest's files.
    pub(super) fn of(&self, manifest: &ManifestFile) -> Result<&Layout> {
        let spec_id = manifest.spec_id;
        self.0
            .get(&spec_id)
            .ok_or_else(|| invalid(format_args!("the table has no partition spec {spec_id}")))
    }

    /// Returns whether a manifest may list a file that is wanted.
    pub(super) fn admits(&self, manifest: &ManifestFile) -> Result<bool> {
        let layout = self.of(manifest)?;
        let summaries = manifest.partitions.as_deref().unwrap_or_default();
        let typed = summaries.iter().zip(&layout.columns);
        let spans = typed.map(|(summary, column)| Span::of_summary(summary, &column.kind));
        Ok(layout.admits_spans(spans))
    }
}

impl IcebergTable {
    /// Returns the layout of each partition spec. Without `partitions`, all files are wanted.
    pub(super) fn layouts(&self, partitions: Option<PartitionsOf>) -> Result<Layouts> {
        let mut layouts = HashMap::new();
        for spec in self.metadata.partition_specs_iter() {
            let fields = schema::partitioning(spec, &self.schema).ok();
            let wanted = match (partitions, &fields) {
                (Some(partitions), Some(fields)) => partitions(fields),
                _ => Partitions::All,
            };
            let layout = Layout {
                columns: self.partition_columns(spec.spec_id())?,
                fields: fields.map(Arc::from),
                wanted,
            };
            layouts.insert(spec.spec_id(), layout);
        }
        Ok(Layouts(layouts))
    }
}
