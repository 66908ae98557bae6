//! Tests of catalogs, publishing and seals, each on a temporary warehouse. The catalog never reads
//! a data file, so theirs hold no rows.

mod catalogs;
mod publishing;
mod seals;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::TempDir;
use tideload_base::paths::Pattern;
use tideload_base::{ColumnType, DatabaseName, INTERNAL, Properties, Result, TableName};
use tideload_formats::encode::FileMetrics;
use tideload_planner::{Column, Hive, Table, Written, WrittenFile};
use tideload_routing::{PartitionField, PartitionKey, Transform, Value};
use tideload_stores::local_path;

use crate::{
    Catalog, Change, Claim, Details, Earlier, Edit, Label, Lease, Publishing, Replace, StoredTable,
    Warehouse, write_manifests,
};

const ROWS_PER_FILE: u64 = 10;

/// A warehouse with one catalog in use, whose database `default` may hold a table `t`.
struct Fixture {
    warehouse: Warehouse,
    catalog: Catalog,
    name: TableName,
    directory: TempDir,
}

impl Fixture {
    /// Makes a warehouse. Any catalog but `internal` is made as another SQLite catalog.
    fn new(catalog_name: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let warehouse = Warehouse::open(&directory.path().join("warehouse")).unwrap();
        if catalog_name != INTERNAL {
            let root = directory.path().display();
            let mut given = Properties::default();
            given.0.insert("type".into(), "sqlite".into());
            given.0.insert("uri".into(), format!("{root}/other.db"));
            given.0.insert("warehouse".into(), format!("{root}/other"));
            let properties =
                Warehouse::catalog_properties(catalog_name, given, &mut Vec::new()).unwrap();
            assert!(warehouse.create_catalog(catalog_name, &properties).unwrap());
        }
        let catalog = warehouse.catalog(Some(catalog_name), &[]).unwrap();
        catalog.create_database("default").unwrap();
        let name = TableName {
            database: Some(DatabaseName::initial(catalog_name)),
            table: "t".into(),
        };
        Self {
            warehouse,
            catalog,
            name,
            directory,
        }
    }

    /// Makes a warehouse whose table is an Iceberg table, partitioned by its first column.
    fn iceberg(catalog_name: &str) -> Self {
        let fixture = Self::new(catalog_name);
        assert!(fixture.create(&fixture.definition()).unwrap());
        fixture
    }

    /// Makes a warehouse whose table is a Hive table with no partitions.
    fn hive() -> Self {
        let fixture = Self::new(INTERNAL);
        assert!(fixture.create(&fixture.hive_definition()).unwrap());
        fixture
    }

    fn definition(&self) -> Table {
        Table {
            name: self.name.clone(),
            columns: vec![
                Column::new("k".into(), ColumnType::Int),
                Column::new("v".into(), ColumnType::Int),
            ],
            partitioning: vec![PartitionField {
                column: 0,
                transform: Transform::Identity,
            }],
            comment: None,
            properties: Properties::default(),
            order: Vec::new(),
            doris: None,
            hive: None,
            added_columns: Vec::new(),
        }
    }

    fn hive_definition(&self) -> Table {
        Table {
            partitioning: Vec::new(),
            hive: Some(Hive::default()),
            ..self.definition()
        }
    }

    fn create(&self, definition: &Table) -> Result<bool> {
        self.catalog
            .create_table(definition, None, Properties::default())
    }

    fn table(&self) -> StoredTable {
        self.catalog.table(&self.name).unwrap()
    }

    fn try_claim(&self, name: &str) -> Claim {
        let label = Label {
            database: "default",
            name,
            keep_seconds: None,
        };
        let details = Details {
            statement: "digest".into(),
            tables: vec![self.table().id()],
            ..Details::default()
        };
        self.warehouse.claim(&label, &details).unwrap()
    }

    fn claim(&self, label: &str) -> Lease {
        match self.try_claim(label) {
            Claim::Won(lease) => lease,
            Claim::Held(_) => panic!("label {label} is taken"),
        }
    }

    /// Writes data files, each to a partition of its own if the table has any.
    fn write_files(&self, lease: &Lease, count: i64) -> Vec<WrittenFile> {
        let table = self.table();
        let directory = table.plan().unwrap().data_location;
        let stem = lease.new_stem(&table);
        let mut files = Vec::new();
        let mut unwritten = Vec::new();
        for number in 0..count {
            let location = format!("{directory}/{stem}-{number}.parquet");
            unwritten.push((location.clone(), Bytes::from_static(b"data")));
            let partition = vec![Value::Int(number); table.definition.partitioning.len()];
            files.push(WrittenFile {
                table: 0,
                location,
                partition: PartitionKey(partition.into()),
                metrics: FileMetrics {
                    rows: ROWS_PER_FILE,
                    bytes: 4,
                    ..FileMetrics::default()
                },
                deletes_from: None,
                vector: None,
                is_in_manifest: false,
            });
        }
        table.stores().write(unwritten).unwrap();
        files
    }

    /// Writes data files and their manifests, as a process of a load does.
    fn write(&self, lease: &Lease, count: i64) -> Written {
        let table = self.table();
        let mut plan = table.plan().unwrap();
        plan.stem = lease.new_stem(&table);
        write_manifests(&plan, table.stores(), self.write_files(lease, count)).unwrap()
    }

    fn seal(&self, lease: &Lease, written: &Written) -> Result<()> {
        self.warehouse
            .seal(lease, &[self.table()], written, &"account".into())
    }

    fn publish(
        &self,
        publishing: Publishing,
        written: &Written,
        replace: &Replace,
    ) -> Result<Option<Earlier>> {
        let change = Change {
            table: &self.table(),
            files: written.files.iter().collect(),
            manifests: written.manifests.iter().collect(),
            replace,
            seen: None,
            edit: Edit::Nothing,
        };
        self.warehouse.publish(publishing, &[change])
    }

    /// Finishes a load by appending what it wrote.
    fn finish(&self, lease: &mut Lease, written: &Written) {
        let earlier = self.publish(Publishing::Load(lease), written, &Replace::Nothing);
        assert!(earlier.unwrap().is_none());
    }

    fn vacuum(&self) {
        self.catalog.vacuum(&self.table(), Some(0)).unwrap();
    }

    fn live_files(&self) -> usize {
        self.table().files().unwrap().len()
    }
}

fn path_of(location: &str) -> PathBuf {
    local_path(location).map(Path::to_owned).unwrap()
}

/// Returns the location of every file in a table's directory, hidden ones too, in order.
fn files_on_disk(table: &StoredTable) -> Vec<String> {
    let everything = Pattern::below(table.location()).with_hidden();
    let store = table.stores().at(table.location()).unwrap();
    let files = store.list(&everything).unwrap();
    let mut locations: Vec<String> = files.into_iter().map(|file| file.location).collect();
    locations.sort();
    locations
}
