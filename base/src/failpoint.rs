//! Causes faults on purpose, for tests.
//!
//! `TIDELOAD_FAILPOINT=name:n:action` acts the nth time that a process passes the point of that
//! name. The action is `crash`, which is the default, `full` for a full disk, `freeze` or `panic`.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, ErrorKind, Result};

const VARIABLE: &str = "TIDELOAD_FAILPOINT";

const NAMES: &[&str] = &[
    "claim.before",
    "claim.after",
    "turn.after",
    "compose.before",
    "compose.after",
    "sync.before",
    "sync.after",
    "seal.before",
    "seal.after",
    "retract.after",
    "ledger.after",
    "commit.before",
    "commit.after",
    "move.between",
    "move.after",
    "move.forget",
    "drop.before",
    "drop.after",
    "drop.between",
    "drop.forget",
    "truncate.before",
    "truncate.after",
    "undo.after",
    "vacuum.before",
    "vacuum.between",
    "vacuum.after",
    "adopt.before",
    "adopt.between",
    "adopt.after",
];

enum Action {
    Crash,
    Full,
    Freeze,
    Panic,
}

/// The failpoint that the environment variable names.
struct Armed {
    name: String,
    /// The pass on which the failpoint acts, counted from 1.
    pass: u64,
    action: Action,
}

static ARMED: LazyLock<Result<Option<Armed>>> = LazyLock::new(read_variable);
/// How often this process has passed the armed failpoint.
static PASSES: AtomicU64 = AtomicU64::new(0);

fn read_variable() -> Result<Option<Armed>> {
    let text = std::env::var(VARIABLE).unwrap_or_default();
    if text.is_empty() {
        return Ok(None);
    }
    let armed = parse(&text).map_err(|error| error.at(VARIABLE))?;
    Ok(Some(armed))
}

fn parse(text: &str) -> Result<Armed> {
    let wrong = |message: String| Error::new(ErrorKind::Usage, message);
    let mut parts = text.splitn(3, ':');
    let name = parts.next().unwrap_or_default();
    if !NAMES.contains(&name) {
        return Err(wrong(format!(
            "there is no failpoint {name:?}. There are {}",
            NAMES.join(", ")
        )));
    }
    let pass = parts.next().unwrap_or("1");
    let Ok(pass @ 1..) = pass.parse() else {
        return Err(wrong(format!("the pass {pass:?} is no number from 1 up")));
    };
    let action = match parts.next().unwrap_or("crash") {
        "crash" => Action::Crash,
        "full" => Action::Full,
        "freeze" => Action::Freeze,
        "panic" => Action::Panic,
        other => {
            return Err(wrong(format!(
                "there is no action {other:?}. There are crash, full, freeze and panic"
            )));
        }
    };
    Ok(Armed {
        name: name.to_owned(),
        pass,
        action,
    })
}

/// Fails if `TIDELOAD_FAILPOINT` is set but not valid, so that a slip in a test cannot pass for a
/// fault that was survived.
pub fn check_failpoint() -> Result<()> {
    match &*ARMED {
        Ok(_) => Ok(()),
        Err(error) => Err(error.clone()),
    }
}

/// Marks a point at which a test may cause a fault. It does nothing unless `TIDELOAD_FAILPOINT`
/// names this point.
pub fn failpoint(name: &str) -> Result<()> {
    debug_assert!(
        NAMES.contains(&name),
        "{name} is not in the list of failpoints"
    );
    let Ok(Some(armed)) = &*ARMED else {
        return Ok(());
    };
    if armed.name != name {
        return Ok(());
    }
    let pass = PASSES.fetch_add(1, Ordering::SeqCst) + 1;
    if pass != armed.pass {
        return Ok(());
    }
    let signal = match armed.action {
        Action::Full => {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format_args!("the disk is full at failpoint {name}"),
            ));
        }
        Action::Panic => panic!("failpoint {name}"),
        Action::Freeze => libc::SIGSTOP,
        Action::Crash => libc::SIGKILL,
    };
    // SAFETY: raising a signal touches no memory of ours.
    unsafe { libc::raise(signal) };
    Ok(())
}
