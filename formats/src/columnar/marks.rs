//! What Spark and Hive note about their calendar and zone, in the metadata of Parquet and Avro files.

use super::calendar::OldCounting;
use crate::convert::Zone;

/// How a file's dates and instants were counted.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks {
    /// How dates and instants of 64 bits were.
    pub of_numbers: OldCounting,
    /// How INT96 instants were.
    pub of_int96: OldCounting,
    /// The zone that the writer was in.
    pub zone: Option<Zone>,
    /// Whether INT96 instants stand for wall-clock times in that zone, as Hive's do.
    pub are_wall_clock: bool,
}

impl Marks {
    /// `value_of` looks a key up in the file's metadata.
    pub(super) fn read<'a>(value_of: impl Fn(&str) -> Option<&'a str>) -> Self {
        let zone_at = |key: &str| value_of(key)?.parse().ok();
        if let Some(version) = value_of("org.apache.spark.version") {
            let counting = |first_modern: &str, key: &str| {
                if version < first_modern || value_of(key).is_some() {
                    OldCounting::IN_ALL
                } else {
                    OldCounting::default()
                }
            };
            return Self {
                of_numbers: counting("3.0", "org.apache.spark.legacyDateTime"),
                of_int96: counting("3.1", "org.apache.spark.legacyINT96"),
                zone: zone_at("org.apache.spark.timeZone"),
                are_wall_clock: false,
            };
        }
        let zone = zone_at("writer.time.zone");
        let proleptic = value_of("writer.date.proleptic").or(value_of("writer.proleptic"));
        // Hive had only the old calendar for as long as it noted none.
        let is_julian = proleptic == Some("false") || (proleptic.is_none() && zone.is_some());
        let counting = OldCounting {
            is_julian,
            has_old_zones: value_of("writer.zone.conversion.legacy") == Some("true"),
        };
        Self {
            of_numbers: counting,
            of_int96: counting,
            zone,
            are_wall_clock: zone.is_some(),
        }
    }

    /// Returns whether all values are as the file has them.
    pub(super) fn are_modern(&self) -> bool {
        self.of_numbers == OldCounting::default() && self.of_int96 == OldCounting::default()
    }
}
