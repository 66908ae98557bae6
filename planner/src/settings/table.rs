//! Every setting, with its default and how its value is read.

use tideload_base::{TableName, parse_flag};
use tideload_formats::convert::Zone;
use tideload_routing::exchange::definitions;

use super::values::{choice, count, or_none, parse_size, ratio, seconds, variant};
use super::{Settings, WriteMode};
use crate::parse_table_name;

/// The description of one setting.
pub(super) struct Setting {
    /// The setting's name, in lower case.
    pub name: &'static str,
    /// The default value, as a user would write it.
    pub default: &'static str,
    /// What the setting takes, for the message that refuses a value.
    pub expects: &'static str,
    /// Reads a value and stores it. Returns `None` if the setting does not take that value.
    pub set: fn(&mut Settings, &str) -> Option<()>,
}

/// Makes a [`Setting`] from `name = default, what it takes, the function that reads it`. Write
/// `name as field` if the field of [`Settings`] has another name.
macro_rules! setting {
    ($name:ident = $default:expr, $expects:expr, $parse:expr) => {
        setting!($name as $name = $default, $expects, $parse)
    };
    ($name:ident as $field:ident = $default:expr, $expects:expr, $parse:expr) => {
        Setting {
            name: stringify!($name),
            default: $default,
            expects: $expects,
            set: |settings, value| {
                settings.$field = $parse(value)?;
                Some(())
            },
        }
    };
}

const SIZE: &str = "a size such as 8MiB";
const SIZE_OR_NONE: &str = "a size such as 1GiB, or none";
const COUNT: &str = "a whole number above 0";
const COUNT_OR_NONE: &str = "a whole number above 0, or none";

/// Every setting, apart from those that exchange strategies declare.
pub(super) const SETTINGS: &[Setting] = &[
    setting!(exchange = "auto", "the name of a strategy", strategy),
    setting!(wire = "arrow", "arrow, arrow_lz4 or abomonation", variant),
    setting!(sink as discards = "table", "table or discard", is_discard),
    setting!(
        slow_worker = "none",
        "the index of a worker, or none",
        index_or_none
    ),
    setting!(slow_worker_factor = "3", "a number from 1 to 100", slowdown),
    setting!(link_bytes_per_second = "none", SIZE_OR_NONE, size_or_none),
    setting!(
        publish as publishes_each_epoch = "atomic",
        "atomic or each_epoch",
        is_each_epoch
    ),
    setting!(label_keep_max_second = "none", COUNT_OR_NONE, count_or_none),
    setting!(
        write_mode = "append",
        "append, overwrite_partitions or overwrite",
        variant
    ),
    setting!(overwrite_scope = "partitions", "partitions or table", scope),
    setting!(
        epoch_seconds = "adaptive",
        "a number of seconds above 0, or adaptive",
        epoch_seconds
    ),
    setting!(epoch_bytes = "none", SIZE_OR_NONE, size_or_none),
    setting!(
        split_bytes = "tuned",
        "a size such as 8MiB, or tuned",
        split_bytes
    ),
    setting!(max_open_partitions = "none", COUNT_OR_NONE, count_or_none),
    setting!(min_bytes_per_broker_scanner = "64MiB", SIZE, parse_size),
    setting!(
        max_bytes_per_broker_scanner = "none",
        SIZE_OR_NONE,
        size_or_none
    ),
    setting!(
        max_broker_concurrency = "none",
        COUNT_OR_NONE,
        count_or_none
    ),
    setting!(max_filter_ratio = "0", "a number from 0 to 1", ratio),
    setting!(strict_mode = "true", "true or false", parse_flag),
    setting!(strict_expressions = "false", "true or false", parse_flag),
    setting!(new_files_only = "false", "true or false", parse_flag),
    setting!(
        changed_files = "fail",
        "fail, skip, append or replace",
        variant
    ),
    setting!(
        source_file_column = "none",
        "the name of a column, or none",
        name_or_none
    ),
    setting!(
        poll_seconds = "none",
        "a number of seconds above 0, or none",
        seconds_or_none
    ),
    setting!(new_columns = "warn", "warn, add or fail", variant),
    setting!(
        rejects_table = "none",
        "the name of a table, or none",
        table_or_none
    ),
    setting!(dry_run = "false", "true or false", parse_flag),
    setting!(allow_no_files = "false", "true or false", parse_flag),
    setting!(partial_columns = "false", "true or false", parse_flag),
    setting!(
        timeout = "14400",
        "a whole number of seconds from 1 to 259200",
        timeout
    ),
    setting!(
        timezone = "UTC",
        "an offset such as +08:00, or a name such as Europe/Oslo",
        zone
    ),
    setting!(priority = "normal", "high, normal or low", variant),
    setting!(async_pending_load_task_pool_size = "10", COUNT, count),
    setting!(desired_max_waiting_jobs = "100", COUNT, count),
    setting!(autocommit = "1", "1 or 0", parse_flag),
    setting!(transaction_read_only = "0", "1 or 0", parse_flag),
    setting!(
        sql_select_limit = "none",
        "a whole number, or none",
        row_limit
    ),
];

/// The settings that say how the server's queue works.
pub(super) const OF_SERVER: &[&str] = &[
    "async_pending_load_task_pool_size",
    "desired_max_waiting_jobs",
];

/// The settings that reach beyond one job, so that a client may not set them.
pub(super) const OF_OPERATOR: &[&str] = &["slow_worker", "slow_worker_factor"];

/// Doris's spellings of our settings, each followed by our own.
pub(super) const ALIASES: &[(&str, &str)] = &[
    ("time_zone", "timezone"),
    ("tx_read_only", "transaction_read_only"),
    ("enable_insert_strict", "strict_mode"),
    ("enable_unique_key_partial_update", "partial_columns"),
    ("insert_timeout", "timeout"),
    ("insert_max_filter_ratio", "max_filter_ratio"),
];

/// Doris's settings that mean nothing here, and those that MySQL's clients set as they connect.
pub(super) const WITHOUT_EFFECT: &[&str] = &[
    "exec_mem_limit",
    "load_mem_limit",
    "load_parallelism",
    "default_load_parallelism",
    "send_batch_parallelism",
    "load_to_single_tablet",
    "parallel_pipeline_task_num",
    "parallel_fragment_exec_instance_num",
    "enable_nereids_planner",
    "enable_fallback_to_original_planner",
    "enable_profile",
    "enable_memtable_on_sink_node",
    "async_loading_load_task_pool_size",
    "query_timeout",
    "sql_auto_is_null",
    "sql_safe_updates",
    "transaction_isolation",
    "tx_isolation",
    "character_set_results",
    "collation_connection",
    "net_read_timeout",
    "net_write_timeout",
    "wait_timeout",
    "interactive_timeout",
    "session_track_schema",
    "session_track_system_variables",
];

fn strategy(value: &str) -> Option<String> {
    definitions()
        .into_iter()
        .find(|known| known.name.eq_ignore_ascii_case(value))
        .map(|known| known.name.to_owned())
}

/// MySQL's clients ask for SYSTEM to undo their own choice.
fn zone(value: &str) -> Option<Zone> {
    choice(value, &[("system", Zone::UTC)]).or(value.parse().ok())
}

fn slowdown(value: &str) -> Option<f64> {
    value
        .parse()
        .ok()
        .filter(|factor| (1.0..=100.0).contains(factor))
}

fn is_each_epoch(value: &str) -> Option<bool> {
    choice(value, &[("atomic", false), ("each_epoch", true)])
}

fn is_discard(value: &str) -> Option<bool> {
    choice(value, &[("table", false), ("discard", true)])
}

fn index_or_none(value: &str) -> Option<Option<usize>> {
    or_none(value, |index| index.parse().ok())
}

/// Clients lift the limit by setting it to the greatest number.
fn row_limit(value: &str) -> Option<Option<u64>> {
    let rows: Option<u64> = or_none(value, |rows| rows.parse().ok())?;
    Some(rows.filter(|rows| *rows < i64::MAX as u64))
}

fn size_or_none(value: &str) -> Option<Option<u64>> {
    or_none(value, parse_size)
}

fn count_or_none(value: &str) -> Option<Option<usize>> {
    or_none(value, count)
}

fn seconds_or_none(value: &str) -> Option<Option<f64>> {
    or_none(value, seconds)
}

fn name_or_none(value: &str) -> Option<Option<String>> {
    or_none(value, |name| (!name.is_empty()).then(|| name.to_owned()))
}

fn table_or_none(value: &str) -> Option<Option<TableName>> {
    or_none(value, |name| parse_table_name(name).ok())
}

fn scope(value: &str) -> Option<WriteMode> {
    choice(
        value,
        &[
            ("partitions", WriteMode::OverwritePartitions),
            ("table", WriteMode::Overwrite),
        ],
    )
}

fn epoch_seconds(value: &str) -> Option<Option<f64>> {
    if value.eq_ignore_ascii_case("adaptive") {
        return Some(None);
    }
    seconds(value).map(Some)
}

fn split_bytes(value: &str) -> Option<Option<u64>> {
    if value.eq_ignore_ascii_case("tuned") {
        return Some(None);
    }
    parse_size(value).map(Some)
}

fn timeout(value: &str) -> Option<u64> {
    value
        .parse()
        .ok()
        .filter(|seconds| (1..=259_200).contains(seconds))
}
