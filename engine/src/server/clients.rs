//! The open connections, as other threads see them: to limit, list, interrupt and close them.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use tideload_base::{Error, ErrorKind, Result};

use crate::cluster::has_hung_up;
use crate::context::{Interruption, ROOT, Rights};
use crate::session::texts;

/// How long a client may take to log in.
const LOGIN_TIME: Duration = Duration::from_secs(10);

/// The open connections, by their ids.
pub(super) struct Clients {
    open: Mutex<BTreeMap<u32, Client>>,
    last_id: AtomicU32,
    max_connections: usize,
    /// How long a client may neither send nor read before it is disconnected.
    pub idle_timeout: Duration,
}

/// What a connection is doing. SHOW PROCESSLIST prints the names of the variants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Activity {
    /// It has not logged in yet.
    Connect,
    /// It waits for the next command.
    Sleep,
    /// It runs a command.
    Query,
}

struct Client {
    socket: Arc<TcpStream>,
    interruption: Interruption,
    /// It is `None` for root, and until the client has logged in.
    user: Option<String>,
    activity: Activity,
    /// When the activity began.
    since: Instant,
}

impl Client {
    fn close(&self) {
        self.interruption.set(true);
        if let Err(error) = self.socket.shutdown(Shutdown::Both) {
            tracing::debug!(%error, "cannot close a connection");
        }
    }
}

impl Clients {
    /// Starts with no connections.
    pub(super) fn new(max_connections: usize, idle_timeout: Duration) -> Self {
        Self {
            open: Mutex::default(),
            last_id: AtomicU32::new(0),
            max_connections,
            idle_timeout,
        }
    }

    fn open(&self) -> MutexGuard<'_, BTreeMap<u32, Client>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the number of open connections.
    pub(super) fn count(&self) -> usize {
        self.open().len()
    }

    /// Adds a connection and returns its id, unless there are too many.
    pub(super) fn admit(&self, socket: Arc<TcpStream>, interruption: Interruption) -> Option<u32> {
        let mut open = self.open();
        let id = self.last_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        if open.len() >= self.max_connections {
            return None;
        }
        let client = Client {
            socket,
            interruption,
            user: None,
            activity: Activity::Connect,
            since: Instant::now(),
        };
        open.insert(id, client);
        Some(id)
    }

    /// Forgets a connection that has ended.
    pub(super) fn remove(&self, id: u32) {
        self.open().remove(&id);
    }

    /// Notes who has logged in on a connection.
    pub(super) fn set_user(&self, id: u32, rights: &Rights) {
        if let Some(client) = self.open().get_mut(&id) {
            client.user = rights.user().map(str::to_owned);
        }
    }

    /// Notes what a connection does next. A KILL that came for its last statement is forgotten, so
    /// that it does not stop the next.
    pub(super) fn set_activity(&self, id: u32, activity: Activity) {
        if let Some(client) = self.open().get_mut(&id) {
            client.activity = activity;
            client.since = Instant::now();
            client.interruption.set(false);
        }
    }

    /// Closes the connections that are too slow to log in, and stops the statements of clients that
    /// have gone.
    pub(super) fn sweep(&self) {
        for client in self.open().values() {
            let is_over = match client.activity {
                Activity::Connect => client.since.elapsed() > LOGIN_TIME,
                Activity::Query => has_hung_up(&client.socket),
                Activity::Sleep => false,
            };
            if is_over {
                client.close();
            }
        }
    }

    /// Closes every connection, and returns how many are still open. One that runs a statement is
    /// only interrupted, so that its client hears why.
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

    /// Answers KILL, which closes a connection, or KILL QUERY, which stops its statement.
    pub(super) fn kill(&self, id: u32, is_query: bool, rights: &Rights) -> Result<()> {
        let open = self.open();
        let client = open
            .get(&id)
            .filter(|client| rights.controls(client.user.as_deref()))
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::MissingConnection,
                    format_args!("connection {id} does not exist"),
                )
            })?;
        if is_query {
            client.interruption.set(true)
        } else {
            client.close()
        }
        Ok(())
    }

    /// Answers SHOW PROCESSLIST. It leaves out the text of statements, which may hold secrets.
    pub(super) fn list(&self, rights: &Rights) -> Result<RecordBatch> {
        let open = self.open();
        let shown = open
            .iter()
            .filter(|(_, client)| rights.controls(client.user.as_deref()));
        let (ids, clients): (Vec<u32>, Vec<&Client>) = shown.unzip();
        let ids = numbers(ids.into_iter().map(u64::from));
        let users = texts(&clients, |client| {
            Some(client.user.clone().unwrap_or(ROOT.into()))
        });
        let hosts = texts(&clients, |client| {
            Some(client.socket.peer_addr().ok()?.to_string())
        });
        let commands = texts(&clients, |client| Some(format!("{:?}", client.activity)));
        let times = numbers(
            clients
                .iter()
                .map(|client| client.since.elapsed().as_secs()),
        );
        Ok(RecordBatch::try_from_iter([
            ("Id", ids),
            ("User", users),
            ("Host", hosts),
            ("Command", commands),
            ("Time", times),
        ])?)
    }
}

fn numbers(values: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values))
}
