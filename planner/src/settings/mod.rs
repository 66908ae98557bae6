//! The one namespace of `--set`, `SET` and a load's PROPERTIES.

mod table;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, ErrorKind, Result, TableName, suggestion};
use tideload_formats::convert::Zone;
use tideload_routing::exchange::{Definition, definitions};

use self::table::{ALIASES, OF_OPERATOR, OF_SERVER, SETTINGS, Setting, WITHOUT_EFFECT};
pub use self::values::parse_size;
use crate::Backslashes;
use crate::expr::Losses;

const PLAIN_BACKSLASHES: &str = "NO_BACKSLASH_ESCAPES";

/// A priority decides which of the server's waiting jobs starts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    /// The job starts before those of other priorities.
    High,
    /// The job starts after those of high priority.
    #[default]
    Normal,
    /// The job starts when no job of another priority waits.
    Low,
}

/// Says who gives the settings, which decides what may be set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setter {
    /// A script or a program gives them, outside the server.
    #[default]
    Script,
    /// Whoever starts the server gives them.
    Operator,
    /// A client of the server gives them.
    Client,
}

/// Says how batches are encoded when they travel between processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wire {
    /// Batches travel in Arrow's IPC format.
    Arrow,
    /// Batches travel in Arrow's IPC format, compressed with LZ4.
    ArrowLz4,
    /// Batches are encoded with the `abomonation` crate.
    Abomonation,
}

/// Says what a load does to the rows that a table already has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    /// The table keeps its rows.
    Append,
    /// The partitions that get new rows lose their old ones.
    OverwritePartitions,
    /// The whole table loses its old rows.
    Overwrite,
}

/// Says what `new_files_only` does with a file that its label has loaded, and that differs now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangedFiles {
    /// The load fails, and names the file.
    Fail,
    /// The file is passed over, with a warning.
    Skip,
    /// The file is loaded again, and its earlier rows stay.
    Append,
    /// The file is loaded again, and its earlier rows go.
    Replace,
}

/// Says what a load does with a named field that its table has no column for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NewColumns {
    /// The field is left out, with a warning.
    Warn,
    /// The table gets a column for it.
    Add,
    /// The load fails, and names the field.
    Fail,
}

/// Holds the value of every setting. `docs/settings.md` describes them for users.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// Says who gives these settings.
    pub setter: Setter,
    /// These are the values that have been set, by name, as they were written.
    pub given: BTreeMap<String, String>,
    /// This is the name of the exchange strategy, which sends rows to writers.
    pub exchange: String,
    /// These are the values given to settings that exchange strategies declare.
    pub of_strategies: BTreeMap<String, f64>,
    /// Whether rows are summed and dropped after the exchange. The setting is `sink`.
    pub discards: bool,
    /// Whether workers record what they do and when. The flag `--trace` asks for it.
    pub traces: bool,
    /// The worker with this index is slowed down, for experiments.
    pub slow_worker: Option<usize>,
    /// The slow worker takes this many times as long.
    pub slow_worker_factor: f64,
    /// Traffic between processes is throttled to this rate, for experiments.
    pub link_bytes_per_second: Option<u64>,
    /// Whether each epoch becomes a snapshot. The setting is `publish`.
    pub publishes_each_epoch: bool,
    /// A starting load forgets its database's labels that ended this many seconds ago.
    pub label_keep_max_second: Option<usize>,
    /// Says what LOAD LABEL does to a table's old rows.
    pub write_mode: WriteMode,
    /// Says which old rows INSERT OVERWRITE replaces.
    pub overwrite_scope: WriteMode,
    /// Says how batches are encoded between processes.
    pub wire: Wire,
    /// An epoch ends after this many seconds. With `None`, its length adapts to the load.
    pub epoch_seconds: Option<f64>,
    /// An epoch ends after this many bytes of input.
    pub epoch_bytes: Option<u64>,
    /// This is the size of a split. With `None`, planning chooses one.
    pub split_bytes: Option<u64>,
    /// A load fails if one writer gets more partitions than this.
    pub max_open_partitions: Option<usize>,
    /// A load uses one reading process for every so many bytes of input.
    pub min_bytes_per_broker_scanner: u64,
    /// A load fails if one process would read more bytes than this.
    pub max_bytes_per_broker_scanner: Option<u64>,
    /// At most this many processes read.
    pub max_broker_concurrency: Option<usize>,
    /// The share of rows that may be bad, in units of 10^-18 so that it compares exactly.
    max_filter_ratio: u64,
    /// Whether a value that does not convert makes its row bad, instead of becoming NULL.
    pub strict_mode: bool,
    /// Whether a value that an expression cannot convert makes its row bad, instead of becoming NULL.
    pub strict_expressions: bool,
    /// Whether the label remembers its files, so that it can be used again for the others.
    pub new_files_only: bool,
    /// Says what becomes of a remembered file that has changed.
    pub changed_files: ChangedFiles,
    /// This column gets the name of each row's file.
    pub source_file_column: Option<String>,
    /// The statement goes on, and looks for new files this often.
    pub poll_seconds: Option<f64>,
    /// Says what becomes of a field that the table lacks.
    pub new_columns: NewColumns,
    /// Every bad row goes to the table of this name.
    pub rejects_table: Option<TableName>,
    /// Whether a load does all its work, and keeps nothing of it.
    pub dry_run: bool,
    /// Whether a load whose globs match nothing succeeds.
    pub allow_no_files: bool,
    /// Whether the columns that a load does not feed keep the values that their key has.
    pub partial_columns: bool,
    /// A load is cancelled after this many seconds.
    pub timeout: u64,
    /// Times without an offset are read in this zone.
    pub timezone: Zone,
    /// This is the priority of a job in the server's queue.
    pub priority: Priority,
    /// The server runs at most this many queued loads at once.
    pub async_pending_load_task_pool_size: usize,
    /// At most this many of the server's jobs may be unfinished.
    pub desired_max_waiting_jobs: usize,
    /// Whether the client expects every statement to commit by itself. Statements always do, so if
    /// this is off, ROLLBACK must tell the client that nothing was undone.
    pub autocommit: bool,
    /// Whether statements that change anything are refused.
    pub transaction_read_only: bool,
    /// A SELECT without a LIMIT gives at most this many rows.
    pub sql_select_limit: Option<u64>,
    /// Says what a backslash means in the strings of a client of the server.
    pub backslashes: Backslashes,
}

/// A ratio of 1, in the units of `Settings::max_filter_ratio`.
const RATIO_UNIT: u64 = 1_000_000_000_000_000_000;

impl Default for Settings {
    fn default() -> Self {
        Self {
            setter: Setter::Script,
            given: BTreeMap::new(),
            exchange: "auto".to_owned(),
            of_strategies: BTreeMap::new(),
            discards: false,
            traces: false,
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
            strict_expressions: false,
            new_files_only: false,
            changed_files: ChangedFiles::Fail,
            source_file_column: None,
            poll_seconds: None,
            new_columns: NewColumns::Warn,
            rejects_table: None,
            dry_run: false,
            allow_no_files: false,
            partial_columns: false,
            timeout: 14_400,
            timezone: Zone::UTC,
            priority: Priority::Normal,
            async_pending_load_task_pool_size: 10,
            desired_max_waiting_jobs: 100,
            autocommit: true,
            transaction_read_only: false,
            sql_select_limit: None,
            backslashes: Backslashes::Escape,
        }
    }
}

impl Settings {
    /// Says what becomes of a value that an expression cannot convert.
    pub fn losses(&self) -> Losses {
        if self.strict_expressions {
            Losses::Refused
        } else {
            Losses::Counted
        }
    }

    /// Gives a setting a value. The value `default` restores its default.
    ///
    /// Returns a note for the user if the name is known but has no effect.
    pub fn set(&mut self, name: &str, value: &str) -> Result<Option<String>> {
        let name = canonical_name(name);
        let name = name.as_str();
        let is_reserved = OF_SERVER.contains(&name) || OF_OPERATOR.contains(&name);
        if self.setter == Setter::Client && is_reserved {
            return Err(Error::statement(format_args!(
                "{name} is set by whoever starts the server, with --set"
            )));
        }
        if let Some(setting) = SETTINGS.iter().find(|setting| setting.name == name) {
            return self.set_own(setting, value);
        }
        if ["names", "character_set_client", "character_set_connection"].contains(&name) {
            if is_default(value) || value.to_ascii_lowercase().starts_with("utf8") {
                return Ok(None);
            }
            return Err(refusal(name, value, "utf8mb4, since all text is UTF-8"));
        }
        if name == "sql_mode" {
            return Ok(self.set_modes(value));
        }
        if self.set_of_strategy(name, value)? {
            return Ok(None);
        }
        if has_no_effect(name) {
            return Ok(Some(format!("{name} has no effect in Tideload")));
        }
        Err(unknown_setting(name))
    }

    /// Sets `sql_mode`. Returns a note that names the modes without an effect.
    fn set_modes(&mut self, value: &str) -> Option<String> {
        self.backslashes = Backslashes::Escape;
        let mut idle = Vec::new();
        for mode in value.to_uppercase().split(',').map(str::trim) {
            // A script is parsed whole, before its SET runs.
            if mode == PLAIN_BACKSLASHES && self.setter != Setter::Script {
                self.backslashes = Backslashes::Plain;
            } else if !mode.is_empty() && !is_default(mode) {
                idle.push(mode.to_owned());
            }
        }
        if idle.is_empty() {
            return None;
        }
        Some(format!("sql_mode {} has no effect here", idle.join(",")))
    }

    /// Returns the modes of `sql_mode` that are in effect.
    pub fn sql_mode(&self) -> &'static str {
        match self.backslashes {
            Backslashes::Escape => "",
            Backslashes::Plain => PLAIN_BACKSLASHES,
        }
    }

    /// Sets one of [`SETTINGS`]. Returns a note if it has no effect here.
    fn set_own(&mut self, setting: &Setting, value: &str) -> Result<Option<String>> {
        let name = setting.name;
        let text = if is_default(value) {
            setting.default
        } else {
            value.trim()
        };
        if (setting.set)(self, text).is_none() {
            let mut expects = setting.expects.to_owned();
            if name == "exchange" {
                let strategies = definitions();
                let names: Vec<_> = strategies.iter().map(|strategy| strategy.name).collect();
                expects += &format!(": {}", names.join(", "));
            }
            return Err(refusal(name, value, &expects));
        }
        self.given.insert(name.to_owned(), text.to_owned());
        let is_for_server = name == "priority" || OF_SERVER.contains(&name);
        if self.setter == Setter::Script && is_for_server {
            return Ok(Some(format!("{name} has no effect outside tideload serve")));
        }
        Ok(None)
    }

    /// Sets a number that an exchange strategy declares. Returns whether any declares this name.
    fn set_of_strategy(&mut self, name: &str, value: &str) -> Result<bool> {
        let strategies = definitions();
        let mut declared = strategies.iter().flat_map(|strategy| &strategy.settings);
        let Some(setting) = declared.find(|setting| setting.name == name) else {
            return Ok(false);
        };
        let number = if is_default(value) {
            Some(setting.default)
        } else if let Ok(number) = value.trim().parse() {
            Some(number)
        } else {
            parse_size(value).map(|size| size as f64)
        };
        let range = &setting.range;
        let Some(number) = number.filter(|number| range.contains(number)) else {
            let expects = format!("a number from {} to {:e}", range.start(), range.end());
            return Err(refusal(name, value, &expects.replace("e0", "")));
        };
        self.of_strategies.insert(name.to_owned(), number);
        self.given.insert(name.to_owned(), number.to_string());
        Ok(true)
    }

    /// Returns every setting with its value, by name.
    pub fn listed(&self) -> BTreeMap<String, String> {
        let mut values = BTreeMap::new();
        for setting in SETTINGS {
            values.insert(setting.name.to_owned(), setting.default.to_owned());
        }
        for strategy in definitions() {
            for setting in &strategy.settings {
                values.insert(setting.name.to_string(), setting.default.to_string());
            }
        }
        values.extend(self.given.clone());
        values
    }

    /// Returns the chosen exchange strategy. Fails in a process that has not registered it.
    pub fn strategy(&self) -> Result<Arc<Definition>> {
        for strategy in definitions() {
            if strategy.name == self.exchange {
                return Ok(strategy);
            }
        }
        Err(Error::statement(format_args!(
            "exchange {} is not registered in every process",
            self.exchange
        )))
    }

    /// Whether a load is only tried, so that it changes no table and takes no label.
    pub fn is_trial(&self) -> bool {
        self.discards || self.dry_run
    }

    /// Bad rows that go to a table are not lost, so there is no limit to them unless one is given.
    fn bad_share(&self) -> u64 {
        if self.rejects_table.is_some() && !self.given.contains_key("max_filter_ratio") {
            return RATIO_UNIT;
        }
        self.max_filter_ratio
    }

    /// Returns the share of rows that may be bad, from 0 to 1.
    pub fn max_filter_ratio(&self) -> f64 {
        format!("{}e-18", self.bad_share())
            .parse()
            .expect("a float's spelling")
    }

    /// Whether a load may succeed although some rows are bad.
    pub fn tolerates_bad_rows(&self) -> bool {
        self.bad_share() > 0
    }

    /// Whether `filtered` bad rows beside `loaded` good ones are within `max_filter_ratio`.
    pub fn is_quality_met(&self, loaded: u64, filtered: u64) -> bool {
        u128::from(filtered) * u128::from(RATIO_UNIT)
            <= u128::from(loaded + filtered) * u128::from(self.bad_share())
    }
}

/// Returns the name in lower case, or our own name if it is Doris's spelling of a setting.
fn canonical_name(name: &str) -> String {
    let lower = name.trim().to_ascii_lowercase();
    for (alias, ours) in ALIASES {
        if *alias == lower {
            return (*ours).to_owned();
        }
    }
    lower
}

fn is_default(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("default")
}

/// Whether this is a setting of another system that is accepted and ignored.
fn has_no_effect(name: &str) -> bool {
    WITHOUT_EFFECT.contains(&name) || name.starts_with("hive.") || name.starts_with("mapreduce.")
}

fn refusal(name: &str, value: &str, expects: &str) -> Error {
    Error::statement(format_args!(
        "{name} cannot be {value:?}: it takes {expects}"
    ))
}

fn unknown_setting(name: &str) -> Error {
    let strategies = definitions();
    let mut known: Vec<&str> = SETTINGS.iter().map(|setting| setting.name).collect();
    for strategy in &strategies {
        for setting in &strategy.settings {
            known.push(&setting.name);
        }
    }
    let hint = suggestion(name, known);
    Error::new(
        ErrorKind::MissingSetting,
        format_args!("unknown setting {name}{hint}"),
    )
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
        let misspelt = settings.set("max_filter_ration", "1").unwrap_err();
        assert!(misspelt.message.ends_with("Did you mean max_filter_ratio?"));
        let too_large = settings.set("max_filter_ratio", "1.5").unwrap_err();
        assert!(too_large.message.contains("from 0 to 1"));
        let note = settings.set("exec_mem_limit", "1").unwrap().unwrap();
        assert!(note.contains("no effect"));
    }

    #[test]
    fn the_listed_defaults_are_the_real_ones() {
        let mut settings = Settings::default();
        for setting in SETTINGS {
            settings.set(setting.name, "DEFAULT").unwrap();
        }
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
