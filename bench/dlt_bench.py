"""Loads one workload with dlt, and writes the peak resident bytes of its main process on descriptor 3.

    python dlt_bench.py tuned|default WORKLOAD DATA_DIR OUT.duckdb

`tuned` is the fastest way that we found. Flat data reaches dlt as Arrow batches, so that it skips its row-by-row
normalizer: no unnesting, no type inference and no lineage columns. Nested data needs that normalizer, and gets one for
each core, rotated and uncompressed files, and Parquet load files.
"""
import os
import resource
import sys
from pathlib import Path

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"  # On by default, and read when dlt is imported.

INPUTS = {
    "csv": "csv/*.csv", "postgres": "csv/*.csv", "files": "files/*.csv", "parquet": "parquet/*.parquet", "wide": "wide/*.parquet",
    "nested": "nested/*.jsonl", "ragged": "ragged/*.jsonl", "objects": "flat/*.jsonl", "merge": "flat/*.jsonl",
}
# Each workload with user code, and the plain one whose files and settings it has.
PLAIN_WORKLOADS = {
    "mapped": "csv", "mapped-nested": "nested", "filtered": "parquet", "filtered-wide": "wide",
    "transformer": "nested", "transformer-flat": "csv",
}
PAGE_ROWS = 1_000
BATCH_ROWS = 100_000
ARROW_SETTINGS = {"DATA_WRITER__BUFFER_MAX_ITEMS": BATCH_ROWS}
NESTED_SETTINGS = {
    "NORMALIZE__WORKERS": os.cpu_count(),
    "SOURCES__DATA_WRITER__FILE_MAX_ITEMS": 20_000,  # Workers share out files, not rows.
    "DATA_WRITER__DISABLE_COMPRESSION": "true",
}
# Several files, so that the loader's threads each have a COPY.
POSTGRES_SETTINGS = {**ARROW_SETTINGS, "DATA_WRITER__FILE_MAX_ITEMS": 500_000, "DATA_WRITER__DISABLE_COMPRESSION": "true"}


def pages(files):
    import orjson

    page = []
    for file in files:
        with open(file, "rb") as lines:
            for line in lines:
                page.append(orjson.loads(line))
                if len(page) == PAGE_ROWS:
                    yield page
                    page = []
    if page:
        yield page


def as_arrow(dict_pages):
    """Pages of dicts as Arrow tables, with the types that dlt would have inferred written by hand."""
    import pyarrow as pa

    parsed = pa.struct([
        pa.field("id", pa.int64(), nullable=False), ("customerId", pa.int64()), ("email", pa.string()), ("city", pa.string()),
        ("status", pa.string()), ("amount", pa.float64()), ("quantity", pa.int64()),
        ("isGift", pa.bool_()), ("createdAt", pa.string()), ("note", pa.string()),
    ])
    typed = pa.schema([f.with_type(pa.timestamp("us", "UTC")) if f.name == "createdAt" else f for f in parsed])
    batches = []
    for page in dict_pages:
        batches.append(pa.RecordBatch.from_struct_array(pa.array(page, parsed)))
        if len(batches) * PAGE_ROWS >= BATCH_ROWS:
            yield pa.Table.from_batches(batches).cast(typed)
            batches = []
    if batches:
        yield pa.Table.from_batches(batches).cast(typed)


def read_csv_pyarrow(files):
    """One table for each page of files: dlt pays for every item that it is given."""
    import pyarrow as pa
    from pyarrow import csv

    options = csv.ConvertOptions(strings_can_be_null=True)
    tables = []
    for file in files:
        tables.append(csv.read_csv(file.local_file_path, convert_options=options))
        if sum(table.num_rows for table in tables) >= BATCH_ROWS // 2:
            yield pa.concat_tables(tables, promote_options="default")
            tables = []
    if tables:
        yield pa.concat_tables(tables, promote_options="default").combine_chunks()


def from_files(data, glob, table, tuned):
    import dlt
    from dlt.sources.filesystem import filesystem, read_csv, read_jsonl, read_parquet

    if glob.endswith(".jsonl"):
        reader = read_jsonl()
    elif glob.endswith(".csv"):
        reader = dlt.transformer(read_csv_pyarrow) if tuned else read_csv()
    else:
        reader = read_parquet(chunksize=BATCH_ROWS, use_pyarrow=True) if tuned else read_parquet()
    return (filesystem(bucket_url=data.as_uri(), file_glob=glob).with_name(f"files_of_{table}") | reader).with_name(table)


def add_user_code(workload, rows):
    """The work of user-code.ts: by pyarrow on whole tables where the files are flat, and a page at a time otherwise."""
    import dlt
    import pyarrow.compute as pc

    def change(events):
        changed = events.set_column(events.schema.get_field_index("email"), "email", pc.utf8_upper(events["email"]))
        return changed.append_column("total", pc.multiply(events["amount"], events["quantity"]))

    def summaries(orders):
        yield [{"id": order["id"], "lines": len(order["lineItems"])} for order in orders]

    def refunds(events):
        yield events.filter(pc.equal(events["status"], "returned")).select(["id", "amount"])

    return {
        "mapped": lambda: rows.add_map(change),
        "mapped-nested": lambda: rows.add_map(lambda order: {**order, "lines": len(order["lineItems"])}),
        "filtered": lambda: rows.add_map(lambda events: events.filter(pc.not_equal(events["status"], "returned"))),
        "filtered-wide": lambda: rows.add_map(lambda events: events.filter(pc.less(events["field2"], 50_000))),
        "transformer": lambda: [rows, dlt.transformer(summaries, data_from=rows)],
        "transformer-flat": lambda: [rows, dlt.transformer(refunds, data_from=rows)],
    }[workload]()


def source(workload, data, tuned):
    import dlt

    if workload in PLAIN_WORKLOADS:
        return add_user_code(workload, source(PLAIN_WORKLOADS[workload], data, True))
    if workload == "tiny":
        return dlt.resource(({"id": n, "name": f"row {n}"} for n in (1, 2, 3)), name="items")
    if workload == "tables":
        return [from_files(data, f"tables/{folder.name}/*.csv", folder.name, tuned) for folder in sorted((data / "tables").iterdir())]
    if workload not in ("objects", "merge"):
        return from_files(data, INPUTS[workload], "orders" if workload == "nested" else "events", tuned)
    rows = pages(sorted(data.glob(INPUTS[workload])))
    merging = {"write_disposition": {"disposition": "merge", "strategy": "upsert"} if tuned else "merge", "primary_key": "id"}
    return dlt.resource(as_arrow(rows) if tuned else rows, name="events", **(merging if workload == "merge" else {}))


def main():
    mode, workload, data, out = sys.argv[1:]
    tuned = mode == "tuned" and workload != "tiny"
    if tuned:
        settings = {"nested": NESTED_SETTINGS, "ragged": NESTED_SETTINGS, "postgres": POSTGRES_SETTINGS}.get(PLAIN_WORKLOADS.get(workload, workload), ARROW_SETTINGS)
        os.environ.update({name: str(value) for name, value in settings.items()})

    import dlt

    is_postgres = workload == "postgres"
    destination = dlt.destinations.postgres(os.environ["DATABASE_URL"]) if is_postgres else dlt.destinations.duckdb(os.path.abspath(out))
    pipeline = dlt.pipeline("bench", destination=destination, dataset_name="bench_data", pipelines_dir=os.path.abspath("pipelines"))
    pipeline.run(source(workload, Path(data).resolve(), tuned), loader_file_format=("csv" if is_postgres else "parquet") if tuned else None)
    os.write(3, str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)).encode())


if __name__ == "__main__":
    main()
