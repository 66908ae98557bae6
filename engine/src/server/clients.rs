//! The open connections, as other threads see them: to limit, list, interrupt and close them.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use tideload_base::{Error, Result};

use crate::cluster::has_hung_up;
use crate::context::Interruption;
use crate::session::texts;

const LOGIN_TIME: Duration = Duration::from_secs(10);

pub(super) struct Clients {
    open: Mutex<BTreeMap<u32, Client>>,
    last_id: AtomicU32,
    most: usize,
    pub idle_timeout: Duration,
}

/// As SHOW PROCESSLIST calls it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Activity {
    Connect,
    Sleep,
    Query,
}

struct Client {
    socket: Arc<TcpStream>,
    interruption: Interruption,
    activity: Activity,
    since: Instant,
}

impl Client {
    fn close(&self) {
        self.interruption.set(true);
        _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Clients {
    pub(super) fn new(most: usize, idle_timeout: Duration) -> Self {
        Self {
            open: Mutex::default(),
            last_id: AtomicU32::new(0),
            most,
            idle_timeout,
        }
    }

    fn open(&self) -> MutexGuard<'_, BTreeMap<u32, Client>> {
        self.open
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub(super) fn count(&self) -> usize {
        self.open().len()
    }

    /// Returns its id, unless there are too many.
    pub(super) fn admit(&self, socket: Arc<TcpStream>, interruption: Interruption) -> Option<u32> {
        let (mut open, id) = (
            self.open(),
            self.last_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1),
        );
        let client = Client {
            socket,
            interruption,
            activity: Activity::Connect,
            since: Instant::now(),
        };
        (open.len() < self.most)
            .then(|| open.insert(id, client))
            .map(|_| id)
    }

    pub(super) fn remove(&self, id: u32) {
        self.open().remove(&id);
    }

    /// A KILL that came for the last statement does not stop the next.
    pub(super) fn set_activity(&self, id: u32, activity: Activity) {
        if let Some(client) = self.open().get_mut(&id) {
            (client.activity, client.since) = (activity, Instant::now());
            client.interruption.set(false);
        }
    }

    /// Closes those that are too slow to log in, and stops the statements of those that have gone.
    pub(super) fn sweep(&self) {
        let is_over = |client: &&Client| match client.activity {
            Activity::Connect => client.since.elapsed() > LOGIN_TIME,
            Activity::Query => has_hung_up(&client.socket),
            Activity::Sleep => false,
        };
        self.open().values().filter(is_over).for_each(Client::close);
    }

    /// One that runs a statement hears why it stopped. Returns how many are still open.
    pub(super) fn dismiss_all(&self) -> usize {
        let open = self.open();
        for client in open.values() {
            if client.activity == Activity::Query {
                client.interruption.set(true)
            } else {
                client.close()
            }
        }
        open.len()
    }

    pub(super) fn kill(&self, id: u32, is_query: bool) -> Result<()> {
        let open = self.open();
        let client = open
            .get(&id)
            .ok_or_else(|| Error::statement(format_args!("connection {id} does not exist")))?;
        if is_query {
            client.interruption.set(true)
        } else {
            client.close()
        }
        Ok(())
    }

    /// Without the text of statements, which may hold secrets.
    pub(super) fn list(&self) -> Result<RecordBatch> {
        let open = self.open();
        let rows: Vec<_> = open.iter().collect();
        let numbers = |of: fn(&(&u32, &Client)) -> u64| {
            Arc::new(UInt64Array::from_iter_values(rows.iter().map(of))) as ArrayRef
        };
        Ok(RecordBatch::try_from_iter([
            ("Id", numbers(|(id, _)| (**id).into())),
            ("User", texts(&rows, |_| Some("root".into()))),
            (
                "Host",
                texts(&rows, |(_, client)| {
                    Some(client.socket.peer_addr().ok()?.to_string())
                }),
            ),
            (
                "Command",
                texts(&rows, |(_, client)| Some(format!("{:?}", client.activity))),
            ),
            (
                "Time",
                numbers(|(_, client)| client.since.elapsed().as_secs()),
            ),
        ])?)
    }
}
