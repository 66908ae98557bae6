//! Builds the client of an HDFS cluster, which speaks the native protocol.

use std::sync::{Arc, OnceLock};

use hdfs_native_object_store::HdfsObjectStoreBuilder;
use tideload_formats::{Error, Result};
use tideload_planner::Properties;

use super::remote::Client;

pub(super) fn connect(root: &str, properties: &Properties) -> Result<Client> {
    if let Some(user) = properties.get("hadoop.username") {
        act_as(user)?;
    }
    let config = properties.clone().take_if(|key| key.starts_with("dfs.")).0;
    let builder = HdfsObjectStoreBuilder::new().with_url(root).with_config(config);
    let store = builder.with_io_runtime(super::runtime().handle().clone()).build();
    let store = store.map_err(|error| {
        Error::statement(format_args!(
            "{root} is not a NameNode's host:port, nor a service that the dfs.ha properties define ({error})"
        ))
    })?;
    Ok(Client::new(Arc::new(store), Vec::new(), 32))
}

/// The client takes its user from the environment alone, whenever it connects. So a process has one user.
fn act_as(user: &str) -> Result<()> {
    static USER: OnceLock<String> = OnceLock::new();
    if user.contains('\0') {
        return Err(Error::statement("hadoop.username holds a zero byte"));
    }
    if super::confinement::is_imposed() {
        let refusal =
            || Error::statement(format_args!("the server has one HDFS user: start it with HADOOP_USER_NAME={user}"));
        return std::env::var("HADOOP_USER_NAME").is_ok_and(|own| own == user).then_some(()).ok_or_else(refusal);
    }
    let first = USER.get_or_init(|| {
        // SAFETY: Rust's readers of the environment take a lock. C's only reader here is the resolver, and stores
        // are built while a statement is planned or a job set up, when no request is in flight.
        unsafe { std::env::set_var("HADOOP_USER_NAME", user) };
        user.to_owned()
    });
    if first != user {
        return Err(Error::statement(format_args!(
            "hadoop.username is {user}, but this run already reaches HDFS as {first}: use one run for each user"
        )));
    }
    Ok(())
}
