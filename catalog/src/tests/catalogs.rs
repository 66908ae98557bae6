//! Every kind of catalog answers the same statements in the same way.

use tideload_base::INTERNAL;

use super::{Fixture, files_on_disk};

#[test]
fn databases_and_tables_come_and_go() {
    for catalog_name in [INTERNAL, "other"] {
        let fixture = Fixture::iceberg(catalog_name);
        let catalog = &fixture.catalog;
        assert!(catalog.create_database("more").unwrap());
        assert!(!catalog.create_database("more").unwrap());
        assert_eq!(catalog.databases().unwrap(), ["default", "more"]);
        catalog.drop_database("more").unwrap();
        assert_eq!(catalog.databases().unwrap(), ["default"]);

        let table = fixture.table();
        let files = files_on_disk(&table);
        assert!(!fixture.create(&fixture.definition()).unwrap());
        assert_eq!(files_on_disk(&table), files);
        assert_eq!(catalog.tables("default").unwrap(), ["t"]);
        assert!(catalog.drop_database("default").is_err());

        catalog.drop_table(&table).unwrap();
        assert!(!catalog.has_table(&fixture.name).unwrap());
        assert!(files_on_disk(&table).is_empty());
    }
}

#[test]
fn only_the_own_catalog_holds_hive_tables() {
    let other = Fixture::new("other");
    let error = other.create(&other.hive_definition()).unwrap_err();
    assert!(error.message.contains("only be in the internal catalog"));

    let own = Fixture::hive();
    assert!(!own.create(&own.definition()).unwrap());
    assert!(own.table().metadata_location().is_none());
}

#[test]
fn dropping_a_table_spares_a_newer_one_of_its_name() {
    for catalog_name in [INTERNAL, "other"] {
        let fixture = Fixture::iceberg(catalog_name);
        let old = fixture.table();
        fixture.catalog.drop_table(&old).unwrap();
        assert!(fixture.create(&fixture.definition()).unwrap());
        fixture.catalog.drop_table(&old).unwrap();
        assert_ne!(fixture.table().id(), old.id());
    }
}
