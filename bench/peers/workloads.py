"""The loads that Tideload and its peers race on."""

from dataclasses import dataclass, field
from enum import Enum, auto

Columns = dict[str, str]

LINEITEM: Columns = (
    dict.fromkeys(["l_orderkey", "l_partkey", "l_suppkey"], "BIGINT")
    | {"l_linenumber": "INT"}
    | dict.fromkeys(["l_quantity", "l_extendedprice", "l_discount", "l_tax"], "DECIMAL(15,2)")
    | dict.fromkeys(["l_returnflag", "l_linestatus"], "STRING")
    | dict.fromkeys(["l_shipdate", "l_commitdate", "l_receiptdate"], "DATE")
    | dict.fromkeys(["l_shipinstruct", "l_shipmode", "l_comment"], "STRING")
)
SALES_KEYS = "sold_date sold_time item customer cdemo hdemo addr store promo"
SALES_AMOUNTS = """wholesale_cost list_price sales_price ext_discount_amt ext_sales_price ext_wholesale_cost
    ext_list_price ext_tax coupon_amt net_paid net_paid_inc_tax net_profit"""
STORE_SALES: Columns = (
    {f"ss_{name}_sk": "INT" for name in SALES_KEYS.split()}
    | {"ss_ticket_number": "BIGINT", "ss_quantity": "INT"}
    | {f"ss_{name}": "DECIMAL(7,2)" for name in SALES_AMOUNTS.split()}
)
WIDE: Columns = {"id": "BIGINT", "region": "INT"} | {f"text{number}": "STRING" for number in range(98)}
TRIPS: Columns = (
    {"id": "BIGINT", "token": "STRING", "driver": "INT", "started": "DATETIME(6)", "ended": "DATETIME(6)"}
    | dict.fromkeys(["latitude", "longitude", "distance", "fare", "tip"], "DOUBLE")
    | {"payment": "STRING", "is_shared": "BOOLEAN"}
)
VISITS: Columns = {"country": "STRING", "visitor": "BIGINT", "day": "DATE", "seconds": "INT"}
ORDERS: Columns = {
    "id": "BIGINT",
    "placed": "DATE",
    "status": "STRING",
    "buyer": "STRUCT<id:BIGINT, name:STRING, city:STRING, score:DOUBLE>",
    "tags": "ARRAY<STRING>",
    "items": "ARRAY<STRUCT<sku:INT, quantity:INT, price:DOUBLE>>",
}


@dataclass(frozen=True)
class Layout:
    field: str
    """Tideload's partition field."""
    expression: str
    """What the peers group by. Their bucket is the cheaper remainder."""


def by_month(column: str) -> Layout:
    return Layout(f"month({column})", f"extract(year FROM {column}) * 12 + extract(month FROM {column})")


def by_bucket(column: str) -> Layout:
    return Layout(f"bucket(16, {column})", f"{column} % 16")


def by_value(column: str) -> Layout:
    return Layout(column, column)


class Model(Enum):
    PLAIN = auto()
    SORTED = auto()
    """Each partition is sorted by the key."""
    UNIQUE = auto()
    """One row of each key is kept."""


@dataclass(frozen=True)
class Workload:
    input: str
    ending: str
    columns: Columns
    layout: Layout
    model: Model = Model.PLAIN
    key: str = ""
    spelled_times: list[str] = field(default_factory=list)
    """The columns that are written as 31/12/2025 23:59:59."""
    is_remote: bool = False

    @property
    def format(self) -> str:
        return self.ending.removesuffix(".gz")

    @property
    def fields(self) -> Columns:
        """The columns as the file has them."""
        return self.columns | dict.fromkeys(self.spelled_times, "STRING")


YEAR = Layout("year(l_shipdate)", "extract(year FROM l_shipdate)")
HOT = Layout("truncate(6, l_linenumber)", "l_linenumber - l_linenumber % 6")
STARTED = by_month("started")

LINEITEM_WORKLOADS = {
    "csv-month": Workload("csv", "csv", LINEITEM, by_month("l_shipdate")),
    "csv-day": Workload("csv", "csv", LINEITEM, Layout("day(l_shipdate)", "l_shipdate")),
    "parquet-bucket": Workload("parquet", "parquet", LINEITEM, by_bucket("l_partkey")),
    "csv-hot": Workload("csv", "csv", LINEITEM, HOT),
}
WORKLOADS = LINEITEM_WORKLOADS | {
    "quoted-csv": Workload("quoted", "csv", LINEITEM, YEAR),
    "json-lines": Workload("json", "json", LINEITEM, YEAR),
    "orc": Workload("orc", "orc", LINEITEM, YEAR),
    "small-files": Workload("small", "csv", LINEITEM, YEAR),
    "minio": Workload("csv", "csv", LINEITEM, YEAR, is_remote=True),
    "wide-text": Workload("wide", "csv", WIDE, by_value("region")),
    "store-sales": Workload("sales", "csv", STORE_SALES, by_bucket("ss_item_sk")),
    "trips-csv": Workload("trips", "csv", TRIPS, STARTED),
    "trips-parquet": Workload("trips_parquet", "parquet", TRIPS, STARTED),
    "trips-gzip": Workload("trips_gzip", "csv.gz", TRIPS, STARTED),
    "trips-sorted": Workload("trips", "csv", TRIPS, STARTED, Model.SORTED, "driver"),
    "trips-unique": Workload("trips", "csv", TRIPS, by_bucket("id"), Model.UNIQUE, "id"),
    "trips-dates": Workload("trips_dates", "csv", TRIPS, STARTED, spelled_times=["started", "ended"]),
    "orders-json": Workload("orders_json", "json", ORDERS, by_month("placed")),
    "orders-parquet": Workload("orders_parquet", "parquet", ORDERS, by_month("placed")),
    "visits": Workload("visits", "csv", VISITS, by_value("country")),
}
