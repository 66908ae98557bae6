//! The numbers that the metastore's Thrift interface gives to the fields of its structures.

pub(super) mod database {
    pub const NAME: i16 = 1;
    pub const LOCATION: i16 = 3;
    pub const PARAMETERS: i16 = 4;
}

pub(super) mod table {
    pub const NAME: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const OWNER: i16 = 3;
    pub const CREATED: i16 = 4;
    pub const STORAGE: i16 = 7;
    pub const PARTITION_KEYS: i16 = 8;
    pub const PARAMETERS: i16 = 9;
    pub const KIND: i16 = 12;
}

pub(super) mod partition {
    pub const VALUES: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const TABLE: i16 = 3;
    pub const STORAGE: i16 = 6;
    pub const PARAMETERS: i16 = 7;
}

pub(super) mod storage {
    pub const COLUMNS: i16 = 1;
    pub const LOCATION: i16 = 2;
    pub const INPUT_FORMAT: i16 = 3;
    pub const OUTPUT_FORMAT: i16 = 4;
    pub const BUCKETS: i16 = 6;
    pub const SERDE: i16 = 7;
    pub const BUCKET_COLUMNS: i16 = 8;
    pub const SORT_KEYS: i16 = 9;
    pub const PARAMETERS: i16 = 10;
}

pub(super) mod serde {
    pub const LIBRARY: i16 = 2;
    pub const PARAMETERS: i16 = 3;
}

pub(super) mod column {
    pub const NAME: i16 = 1;
    pub const TYPE: i16 = 2;
    pub const COMMENT: i16 = 3;
}

pub(super) mod sort_key {
    pub const COLUMN: i16 = 1;
    /// It is 1 or 0.
    pub const IS_ASCENDING: i16 = 2;
}
