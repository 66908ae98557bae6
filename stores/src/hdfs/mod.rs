//! Builds the client of an HDFS cluster, which speaks the native protocol.

mod kerberos;
mod objects;

use std::sync::Arc;

use hdfs_native::ClientBuilder;
use tideload_base::{Error, Properties, Result};

use self::kerberos::Kerberos;
use self::objects::HdfsObjects;
use crate::confinement;
use crate::location::Root;
use crate::remote::{Client, Moving, Remote};
use crate::runtime::runtime;
use crate::store::Store;

/// The schemes of HDFS locations.
pub(crate) const SCHEMES: &[&str] = &["hdfs", "viewfs"];

const CONNECTIONS: u16 = 32;

/// Builds the store of one NameNode or name service.
pub(crate) fn connect(root: &Root, properties: &Properties) -> Result<Arc<dyn Store>> {
    let service = root.authority;
    let root = root.to_string();
    let mut config = properties
        .clone()
        .take_if(|key| key.starts_with("dfs.") || key == "hadoop.rpc.protection")
        .0;
    let mut is_service = false;
    for (key, value) in &config {
        if key.to_lowercase().contains("-address") {
            confinement::check_allowed(&format!("hdfs://{}", value.trim_start_matches("hdfs://")))?;
            is_service |= key.starts_with(&format!("dfs.namenode.rpc-address.{service}."));
        }
    }
    if !is_service || service.contains(':') {
        confinement::check_allowed(&root)?;
    }
    // With Hadoop's default of 15, a NameNode that is down takes minutes to report.
    config
        .entry("dfs.client.failover.max.attempts".to_owned())
        .or_insert("4".to_owned());
    let kerberos = Kerberos::of(&root, properties)?;
    if kerberos.is_some() {
        config.insert(
            "hadoop.security.authentication".to_owned(),
            "kerberos".to_owned(),
        );
    }
    let mut builder = ClientBuilder::new()
        .with_url(root.as_str())
        .with_config(config)
        .with_io_runtime(runtime().handle().clone());
    if let Some(kerberos) = kerberos {
        builder = kerberos.configure(builder);
    } else if let Some(user) = properties.get("hadoop.username") {
        check_user(user)?;
        builder = builder.with_user(user);
    }
    let client = builder.build().map_err(|error| {
        Error::statement(format_args!(
            "{root} is not a NameNode's host:port, nor a service that the dfs.ha properties define ({error})"
        ))
    })?;
    let objects = Arc::new(HdfsObjects::new(client));
    let client = Client::new(objects, Moving::ByRename, Vec::new(), CONNECTIONS);
    Ok(Arc::new(Remote::new(root, client)))
}

/// HDFS believes any name that it is given, so a server does not let its clients choose one.
fn check_user(user: &str) -> Result<()> {
    if user.contains('\0') {
        return Err(Error::statement("hadoop.username holds a zero byte"));
    }
    let is_own_user = std::env::var("HADOOP_USER_NAME").is_ok_and(|own| own == user);
    if confinement::is_imposed() && !is_own_user {
        return Err(Error::statement(format_args!(
            "the server has one HDFS user: start it with HADOOP_USER_NAME={user}"
        )));
    }
    Ok(())
}
