//! The one namespace of `--set`, `SET` and a load's PROPERTIES.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tideload_formats::convert::Zone;
use tideload_formats::{Error, Result};
use tideload_routing::exchange::{Definition, definitions};

use crate::properties::{parse_flag, suggestion};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wire {
    Arrow,
    ArrowLz4,
    Abomonation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    Append,
    /// Those that get rows.
    OverwritePartitions,
    Overwrite,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The name of a strategy.
    pub exchange: String,
    /// The settings that strategies declare, where they have been given.
    pub of_strategies: BTreeMap<String, f64>,
    /// `sink`: whether rows are summed and dropped after the exchange.
    pub discards: bool,
    pub slow_worker: Option<usize>,
    pub slow_worker_factor: f64,
    pub link_bytes_per_second: Option<u64>,
    /// `publish`: whether each epoch is a snapshot.
    pub publishes_each_epoch: bool,
    pub label_keep_max_second: Option<usize>,
    /// Of LOAD LABEL.
    pub write_mode: WriteMode,
    /// Of INSERT OVERWRITE.
    pub overwrite_scope: WriteMode,
    pub wire: Wire,
    pub epoch_seconds: Option<f64>,
    pub epoch_bytes: Option<u64>,
    /// A plan always has one.
    pub split_bytes: Option<u64>,
    pub max_open_partitions: Option<usize>,
    pub min_bytes_per_broker_scanner: u64,
    pub max_bytes_per_broker_scanner: Option<u64>,
    pub max_broker_concurrency: Option<usize>,
    /// In units of 10^-18, so that it compares exactly.
    max_filter_ratio: u64,
    pub strict_mode: bool,
    pub timeout: u64,
    pub timezone: Zone,
}

const RATIO_UNIT: u64 = 1_000_000_000_000_000_000;

pub struct Setting {
    pub name: &'static str,
    expects: &'static str,
    set: fn(&mut Settings, &str) -> Option<()>,
}

macro_rules! setting {
    ($name:ident, $expects:expr, $parse:expr) => {
        Setting {
            name: stringify!($name),
            expects: $expects,
            set: |settings, value| $parse(value).map(|value| settings.$name = value),
        }
    };
}

const SIZE: &str = "a size such as 8MiB";
const SIZE_OR_NONE: &str = "a size such as 1GiB, or none";
const COUNT_OR_NONE: &str = "a whole number above 0, or none";

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "exchange",
        expects: "the name of a strategy",
        set: |settings, value| {
            let known = definitions().into_iter().find(|known| known.name.eq_ignore_ascii_case(value));
            known.map(|known| settings.exchange = known.name.to_owned())
        },
    },
    setting!(wire, "arrow, arrow_lz4 or abomonation", variant),
    Setting {
        name: "sink",
        expects: "table or discard",
        set: |settings, value| choice(value, &[("table", false), ("discard", true)]).map(|is| settings.discards = is),
    },
    setting!(slow_worker, "the index of a worker, or none", |value| or_none(value, |index| index.parse().ok())),
    setting!(slow_worker_factor, "a number from 1 to 100", |value: &str| value
        .parse()
        .ok()
        .filter(|factor| (1.0..=100.0).contains(factor))),
    setting!(link_bytes_per_second, SIZE_OR_NONE, |value| or_none(value, parse_size)),
    Setting {
        name: "publish",
        expects: "atomic or each_epoch",
        set: |settings, value| {
            choice(value, &[("atomic", false), ("each_epoch", true)]).map(|each| settings.publishes_each_epoch = each)
        },
    },
    setting!(label_keep_max_second, COUNT_OR_NONE, |value| or_none(value, count)),
    setting!(write_mode, "append, overwrite_partitions or overwrite", variant),
    setting!(overwrite_scope, "partitions or table", |value| choice(
        value,
        &[("partitions", WriteMode::OverwritePartitions), ("table", WriteMode::Overwrite)]
    )),
    setting!(epoch_seconds, "a number of seconds above 0, or adaptive", |value| choice(value, &[("adaptive", None)])
        .or(seconds(value).map(Some))),
    setting!(epoch_bytes, SIZE_OR_NONE, |value| or_none(value, parse_size)),
    setting!(split_bytes, "a size such as 8MiB, or tuned", |value| choice(value, &[("tuned", None)])
        .or(parse_size(value).map(Some))),
    setting!(max_open_partitions, COUNT_OR_NONE, |value| or_none(value, count)),
    setting!(min_bytes_per_broker_scanner, SIZE, parse_size),
    setting!(max_bytes_per_broker_scanner, SIZE_OR_NONE, |value| or_none(value, parse_size)),
    setting!(max_broker_concurrency, COUNT_OR_NONE, |value| or_none(value, count)),
    setting!(max_filter_ratio, "a number from 0 to 1", ratio),
    setting!(strict_mode, "true or false", parse_flag),
    setting!(timeout, "a whole number of seconds from 1 to 259200", |value| count(value)
        .map(|n| n as u64)
        .filter(|n| *n <= 259_200)),
    setting!(timezone, "an offset such as +08:00, or a name such as Europe/Oslo", |value: &str| value.parse().ok()),
];

/// Doris's spellings of our settings.
const ALIASES: &[(&str, &str)] = &[
    ("time_zone", "timezone"),
    ("enable_insert_strict", "strict_mode"),
    ("insert_timeout", "timeout"),
    ("insert_max_filter_ratio", "max_filter_ratio"),
];

/// Doris's settings that mean nothing here.
const WITHOUT_EFFECT: &[&str] = &[
    "exec_mem_limit",
    "load_mem_limit",
    "load_parallelism",
    "default_load_parallelism",
    "send_batch_parallelism",
    "load_to_single_tablet",
    "priority",
    "parallel_pipeline_task_num",
    "parallel_fragment_exec_instance_num",
    "enable_nereids_planner",
    "enable_fallback_to_original_planner",
    "enable_profile",
    "enable_memtable_on_sink_node",
    "async_loading_load_task_pool_size",
];

impl Default for Settings {
    fn default() -> Self {
        Self {
            exchange: "auto".to_owned(),
            of_strategies: BTreeMap::new(),
            discards: false,
            slow_worker: None,
            slow_worker_factor: 3.0,
            link_bytes_per_second: None,
            publishes_each_epoch: false,
            label_keep_max_second: None,
            write_mode: WriteMode::Append,
            overwrite_scope: WriteMode::OverwritePartitions,
            wire: Wire::Arrow,
            epoch_seconds: None,
            epoch_bytes: None,
            split_bytes: None,
            max_open_partitions: None,
            min_bytes_per_broker_scanner: 64 << 20,
            max_bytes_per_broker_scanner: None,
            max_broker_concurrency: None,
            max_filter_ratio: 0,
            strict_mode: true,
            timeout: 14_400,
            timezone: Zone::UTC,
        }
    }
}

impl Settings {
    /// Returns a note if the name is known but has no effect.
    pub fn set(&mut self, name: &str, value: &str) -> Result<Option<String>> {
        let lower = name.trim().to_ascii_lowercase();
        let name = ALIASES.iter().find(|(alias, _)| *alias == lower).map_or(lower.as_str(), |(_, ours)| ours);
        let refused = |expects: &str| Error::statement(format_args!("{name} cannot be {value:?}: it takes {expects}"));
        let strategies = definitions();
        if let Some(setting) = SETTINGS.iter().find(|setting| setting.name == name) {
            let names = strategies.iter().map(|strategy| strategy.name).collect::<Vec<_>>().join(", ");
            let expects = if name == "exchange" { &format!("{}: {names}", setting.expects) } else { setting.expects };
            return (setting.set)(self, value.trim()).map(|()| None).ok_or_else(|| refused(expects));
        }
        let declared = || strategies.iter().flat_map(|strategy| &strategy.settings);
        if let Some(setting) = declared().find(|setting| setting.name == name) {
            let number = value.trim().parse().ok().or(parse_size(value).map(|size| size as f64));
            let expects = || {
                refused(
                    &format!("a number from {} to {:e}", setting.range.start(), setting.range.end()).replace("e0", ""),
                )
            };
            self.of_strategies
                .insert(name.to_owned(), number.filter(|number| setting.range.contains(number)).ok_or_else(expects)?);
            return Ok(None);
        }
        let is_off = name == "partial_columns" && parse_flag(value) == Some(false);
        if WITHOUT_EFFECT.contains(&name) || is_off || name.starts_with("hive.") || name.starts_with("mapreduce.") {
            return Ok(Some(format!("{name} has no effect in Tideload")));
        }
        if name == "partial_columns" {
            return Err(Error::statement("partial_columns is not supported: a load writes whole rows"));
        }
        Err(Error::statement(format_args!(
            "unknown setting {name}{}",
            suggestion(
                name,
                SETTINGS.iter().map(|setting| setting.name).chain(declared().map(|setting| &*setting.name))
            )
        )))
    }

    /// Fails in a process that has not registered it.
    pub fn strategy(&self) -> Result<Arc<Definition>> {
        let known = definitions().into_iter().find(|known| known.name == self.exchange);
        known.ok_or_else(|| {
            Error::statement(format_args!("exchange {} is not registered in every process", self.exchange))
        })
    }

    pub fn max_filter_ratio(&self) -> f64 {
        format!("{}e-18", self.max_filter_ratio).parse().expect("a float's spelling")
    }

    pub fn tolerates_bad_rows(&self) -> bool {
        self.max_filter_ratio > 0
    }

    pub fn is_quality_met(&self, loaded: u64, filtered: u64) -> bool {
        u128::from(filtered) * u128::from(RATIO_UNIT)
            <= u128::from(loaded + filtered) * u128::from(self.max_filter_ratio)
    }
}

fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value)).map(|(_, choice)| *choice)
}

fn variant<T: DeserializeOwned>(value: &str) -> Option<T> {
    serde_json::from_value(value.to_lowercase().into()).ok()
}

fn or_none<T>(value: &str, parse: fn(&str) -> Option<T>) -> Option<Option<T>> {
    if value.eq_ignore_ascii_case("none") { Some(None) } else { parse(value).map(Some) }
}

fn count(value: &str) -> Option<usize> {
    value.parse().ok().filter(|count| *count > 0)
}

fn seconds(value: &str) -> Option<f64> {
    value.parse().ok().filter(|seconds| *seconds > 0.0 && *seconds < 1e9)
}

fn ratio(value: &str) -> Option<u64> {
    // A double prints as the shortest decimal that means it, which is the one that the user wrote.
    let plain = value.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio))?.abs().to_string();
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    format!("{whole}{fraction:0<18.18}").parse().ok()
}

/// Bytes above 0, from `4096`, `512MiB` or `1.5G`. Every unit is a power of 1024, as in Doris.
pub fn parse_size(value: &str) -> Option<u64> {
    let lower = value.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let unit = unit.strip_suffix("ib").filter(|unit| !unit.is_empty()).or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32);
    (1.0..1e18).contains(&bytes).then_some(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_ratio_is_exact() {
        let mut settings = Settings::default();
        assert!(settings.is_quality_met(0, 0) && !settings.is_quality_met(u64::MAX / 2, 1));
        settings.set("MAX_FILTER_RATIO", "0.29").unwrap();
        assert!(settings.is_quality_met(71, 29) && !settings.is_quality_met(70, 29));
        assert_eq!(settings.max_filter_ratio(), 0.29);
    }

    #[test]
    fn wrong_names_and_values_are_explained() {
        let mut settings = Settings::default();
        assert!(
            settings.set("max_filter_ration", "1").unwrap_err().message.ends_with("Did you mean max_filter_ratio?")
        );
        assert!(settings.set("max_filter_ratio", "1.5").unwrap_err().message.contains("from 0 to 1"));
        assert!(settings.set("exec_mem_limit", "1").unwrap().unwrap().contains("no effect"));
    }

    #[test]
    fn sizes() {
        assert_eq!(["7", "1KB", "1.5 MiB", "2g"].map(parse_size), [7, 1024, 3 << 19, 2 << 30].map(Some));
        assert_eq!(["0", "-1", "MiB", "1x", ""].map(parse_size), [None; 5]);
    }
}
