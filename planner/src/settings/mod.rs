//! The one namespace of `--set`, `SET` and a load's PROPERTIES.

mod table;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result, parse_flag, suggestion};
use tideload_formats::convert::Zone;
use tideload_routing::exchange::{Definition, definitions};

use self::table::{ALIASES, OF_OPERATOR, OF_SERVER, SETTINGS, WITHOUT_EFFECT};
pub use self::values::parse_size;

/// Which of the server's waiting jobs starts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

/// Who gives the settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setter {
    /// Outside the server.
    #[default]
    Script,
    /// Whoever starts the server.
    Operator,
    Client,
}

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
    pub setter: Setter,
    /// The values that have been set, as they were written.
    pub given: BTreeMap<String, String>,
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
    pub priority: Priority,
    pub async_pending_load_task_pool_size: usize,
    pub desired_max_waiting_jobs: usize,
    /// Every statement commits by itself. Without this, the client thinks otherwise, and ROLLBACK must tell it.
    pub autocommit: bool,
}

const RATIO_UNIT: u64 = 1_000_000_000_000_000_000;

impl Default for Settings {
    fn default() -> Self {
        Self {
            setter: Setter::Script,
            given: BTreeMap::new(),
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
            priority: Priority::Normal,
            async_pending_load_task_pool_size: 10,
            desired_max_waiting_jobs: 100,
            autocommit: true,
        }
    }
}

impl Settings {
    /// Returns a note if the name is known but has no effect.
    pub fn set(&mut self, name: &str, value: &str) -> Result<Option<String>> {
        let lower = name.trim().to_ascii_lowercase();
        let name = ALIASES
            .iter()
            .find(|(alias, _)| *alias == lower)
            .map_or(lower.as_str(), |(_, ours)| ours);
        let refused = |expects: &str| {
            Error::statement(format_args!(
                "{name} cannot be {value:?}: it takes {expects}"
            ))
        };
        let (strategies, is_default) =
            (definitions(), value.trim().eq_ignore_ascii_case("default"));
        if self.setter == Setter::Client
            && (OF_SERVER.contains(&name) || OF_OPERATOR.contains(&name))
        {
            return Err(Error::statement(format_args!(
                "{name} is set by whoever starts the server, with --set"
            )));
        }
        if let Some(setting) = SETTINGS.iter().find(|setting| setting.name == name) {
            let names = strategies
                .iter()
                .map(|strategy| strategy.name)
                .collect::<Vec<_>>()
                .join(", ");
            let expects = if name == "exchange" {
                &format!("{}: {names}", setting.expects)
            } else {
                setting.expects
            };
            let value = if is_default {
                setting.default
            } else {
                value.trim()
            };
            (setting.set)(self, value).ok_or_else(|| refused(expects))?;
            self.given.insert(name.to_owned(), value.to_owned());
            let is_idle =
                self.setter == Setter::Script && (name == "priority" || OF_SERVER.contains(&name));
            return Ok(is_idle.then(|| format!("{name} has no effect outside tideload serve")));
        }
        if ["names", "character_set_client", "character_set_connection"].contains(&name) {
            let is_utf8 = is_default || value.to_ascii_lowercase().starts_with("utf8");
            return if is_utf8 {
                Ok(None)
            } else {
                Err(refused("utf8mb4, since all text is UTF-8"))
            };
        }
        let declared = || strategies.iter().flat_map(|strategy| &strategy.settings);
        if let Some(setting) = declared().find(|setting| setting.name == name) {
            let number = value
                .trim()
                .parse()
                .ok()
                .or(parse_size(value).map(|size| size as f64));
            let number = if is_default {
                Some(setting.default)
            } else {
                number
            };
            let expects = || {
                refused(
                    &format!(
                        "a number from {} to {:e}",
                        setting.range.start(),
                        setting.range.end()
                    )
                    .replace("e0", ""),
                )
            };
            let number = number
                .filter(|number| setting.range.contains(number))
                .ok_or_else(expects)?;
            self.of_strategies.insert(name.to_owned(), number);
            self.given.insert(name.to_owned(), number.to_string());
            return Ok(None);
        }
        let is_off = name == "partial_columns" && parse_flag(value) == Some(false);
        if WITHOUT_EFFECT.contains(&name)
            || is_off
            || name.starts_with("hive.")
            || name.starts_with("mapreduce.")
        {
            return Ok(Some(format!("{name} has no effect in Tideload")));
        }
        if name == "partial_columns" {
            return Err(Error::statement(
                "partial_columns is not supported: a load writes whole rows",
            ));
        }
        Err(Error::statement(format_args!(
            "unknown setting {name}{}",
            suggestion(
                name,
                SETTINGS
                    .iter()
                    .map(|setting| setting.name)
                    .chain(declared().map(|setting| &*setting.name))
            )
        )))
    }

    /// Every setting with its value, by name.
    pub fn listed(&self) -> BTreeMap<String, String> {
        let strategies = definitions();
        let declared = strategies.iter().flat_map(|strategy| &strategy.settings);
        let own = SETTINGS
            .iter()
            .map(|setting| (setting.name.to_owned(), setting.default.to_owned()));
        own.chain(declared.map(|setting| (setting.name.to_string(), setting.default.to_string())))
            .chain(self.given.clone())
            .collect()
    }

    /// Fails in a process that has not registered it.
    pub fn strategy(&self) -> Result<Arc<Definition>> {
        let known = definitions()
            .into_iter()
            .find(|known| known.name == self.exchange);
        known.ok_or_else(|| {
            Error::statement(format_args!(
                "exchange {} is not registered in every process",
                self.exchange
            ))
        })
    }

    pub fn max_filter_ratio(&self) -> f64 {
        format!("{}e-18", self.max_filter_ratio)
            .parse()
            .expect("a float's spelling")
    }

    pub fn tolerates_bad_rows(&self) -> bool {
        self.max_filter_ratio > 0
    }

    pub fn is_quality_met(&self, loaded: u64, filtered: u64) -> bool {
        u128::from(filtered) * u128::from(RATIO_UNIT)
            <= u128::from(loaded + filtered) * u128::from(self.max_filter_ratio)
    }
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
            settings
                .set("max_filter_ration", "1")
                .unwrap_err()
                .message
                .ends_with("Did you mean max_filter_ratio?")
        );
        assert!(
            settings
                .set("max_filter_ratio", "1.5")
                .unwrap_err()
                .message
                .contains("from 0 to 1")
        );
        assert!(
            settings
                .set("exec_mem_limit", "1")
                .unwrap()
                .unwrap()
                .contains("no effect")
        );
    }

    #[test]
    fn the_listed_defaults_are_the_real_ones() {
        let mut settings = Settings::default();
        SETTINGS
            .iter()
            .for_each(|setting| _ = settings.set(setting.name, "DEFAULT").unwrap());
        settings.given.clear();
        assert_eq!(
            serde_json::json!(settings),
            serde_json::json!(Settings::default())
        );
    }

    #[test]
    fn sizes() {
        assert_eq!(
            ["7", "1KB", "1.5 MiB", "2g"].map(parse_size),
            [7, 1024, 3 << 19, 2 << 30].map(Some)
        );
        assert_eq!(["0", "-1", "MiB", "1x", ""].map(parse_size), [None; 5]);
    }
}
