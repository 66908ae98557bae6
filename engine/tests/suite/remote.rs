//! Loads from and to a store that speaks S3, where decoding and writing run on I/O threads.

use crate::s3_server::S3Server;
use crate::sandbox::Sandbox;

const FLAGS: &str = "--spawn 2 -w 2 --set min_bytes_per_broker_scanner=1 --set split_bytes=3000";

/// A server with 3,000 rows in three directories, and a script that loads them into a new table on that server.
fn with_load(layout: &str) -> (S3Server, String) {
    let server = S3Server::start();
    for file in 0..3 {
        let rows = (file * 1000..(file + 1) * 1000).map(|id| format!("{id}\t{}\n", id % 5));
        server.bucket().objects.insert(
            format!("in/{file}/rows.tsv"),
            rows.collect::<String>().into(),
        );
    }
    let store = server.properties();
    let script = format!(
        r#"CREATE TABLE t (id INT, p INT) {layout} PROPERTIES ("location" = "s3://bucket/t", {store});
           LOAD LABEL l (DATA INFILE("s3://bucket/in/*/*.tsv") INTO TABLE t) WITH S3 ({store});"#
    );
    (server, script)
}

fn data_files(server: &S3Server) -> usize {
    server
        .bucket()
        .objects
        .keys()
        .filter(|key| key.starts_with("t/data/"))
        .count()
}

#[test]
fn a_load_reads_and_writes_the_store_and_a_drop_empties_it() {
    let (server, script) = with_load("PARTITIONED BY (p)");
    let check = "SELECT count(DISTINCT id), count(*) FROM t WHERE p = id % 5; DROP TABLE t";
    let printed = Sandbox::new().run(FLAGS, &(script + check)).ok().stdout;
    assert!(printed.ends_with("3000\t3000\n"), "{printed}");
    assert_eq!(server.bucket().objects.len(), 3);
}

#[test]
fn an_upsert_finds_its_keys_in_the_store() {
    let (_server, script) = with_load("UNIQUE KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 3");
    let check = "INSERT INTO t VALUES (7, 99); SELECT count(*), max(p) FROM t";
    let printed = Sandbox::new().run(FLAGS, &(script + check)).ok().stdout;
    assert!(printed.ends_with("3000\t99\n"), "{printed}");
}

#[test]
fn a_denied_file_or_manifest_fails_the_load_and_leaves_no_data() {
    for denied in ["p=3", "-m0.avro"] {
        let (server, script) = with_load("PARTITIONED BY (p)");
        server.bucket().denied = Some(denied);
        Sandbox::new().run(FLAGS, &script).fails(1, "denied access");
        assert_eq!(data_files(&server), 0, "{denied}");
    }
}
