//! Turns on the log that `-v` and `TIDELOAD_LOG` ask for.
//!
//! Only the command does this. A program that uses the library installs its own subscriber.

use std::env::VarError;

use tideload_base::{Error, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::cluster::usage;

const FILTER_VARIABLE: &str = "TIDELOAD_LOG";

/// A target matches every module path that starts with it, so this one covers all our crates.
const OUR_CRATES: &str = "tideload";

/// Starts logging to standard error, if the user has asked for a log. `verbosity` counts the `-v`.
pub(super) fn start(verbosity: u8) -> Result<()> {
    let directives = match std::env::var(FILTER_VARIABLE) {
        Ok(text) => text,
        Err(VarError::NotPresent) => String::new(),
        Err(VarError::NotUnicode(_)) => return Err(wrong_filter("it is not UTF-8")),
    };
    if verbosity == 0 && directives.trim().is_empty() {
        return Ok(());
    }
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_writer(std::io::stderr);
    let subscriber = tracing_subscriber::registry()
        .with(lines)
        .with(filter(verbosity, &directives)?);
    if tracing::subscriber::set_global_default(subscriber).is_err() {
        tracing::debug!("the program that called tideload::main keeps its own subscriber");
    }
    Ok(())
}

/// Combines the flag with the variable. Where both give a level for all our crates, the flag wins.
///
/// A dependency may log requests with their credentials, so it is logged only if it is named. A
/// level without a target therefore stands for our crates, and not for all.
fn filter(verbosity: u8, directives: &str) -> Result<Targets> {
    let mut filter = Targets::new();
    for directive in directives.split(',') {
        let directive = directive.trim();
        if directive.is_empty() {
            continue;
        }
        let parsed: Targets = directive
            .parse()
            .map_err(|error| wrong_filter(format_args!("{directive:?}: {error}")))?;
        if let Some(level) = parsed.default_level() {
            filter = filter.with_target(OUR_CRATES, level);
        }
        for (target, level) in &parsed {
            let target = if target.is_empty() {
                OUR_CRATES
            } else {
                target
            };
            filter = filter.with_target(target, level);
        }
    }
    let level = match verbosity {
        0 => return Ok(filter),
        1 => LevelFilter::INFO,
        2 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    Ok(filter.with_target(OUR_CRATES, level))
}

fn wrong_filter(cause: impl std::fmt::Display) -> Error {
    usage(format_args!(
        "cannot read {FILTER_VARIABLE}: {cause}. Write it like info,tideload_stores=debug"
    ))
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::filter;

    #[test]
    fn each_v_adds_a_level_to_all_our_crates() {
        let once = filter(1, "").unwrap();
        assert!(once.would_enable("tideload_stores::s3", &Level::INFO));
        assert!(!once.would_enable("tideload::cli", &Level::DEBUG));
        let twice = filter(2, "off").unwrap();
        assert!(twice.would_enable("tideload::cli", &Level::DEBUG));
        assert!(!twice.would_enable("tideload::cli", &Level::TRACE));
    }

    #[test]
    fn a_dependency_is_logged_only_if_it_is_named() {
        for directives in ["", "trace", "=trace", "h2=trace"] {
            let targets = filter(3, directives).unwrap();
            assert!(
                !targets.would_enable("hyper", &Level::ERROR),
                "{directives}"
            );
        }
        let targets = filter(0, "info, hyper=debug,").unwrap();
        assert!(targets.would_enable("hyper::client", &Level::DEBUG));
        assert!(targets.would_enable("tideload_catalog", &Level::INFO));
    }
}
