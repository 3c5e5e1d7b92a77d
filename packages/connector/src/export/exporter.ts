// A piece goes straight to its files where it can. Small pieces, which do not outlast the next, are first gathered
// as Parquet. So is a large one that must be split or sorted, since DuckDB would spill all of it before writing any.
import type { DuckDBConnection } from '@duckdb/node-api';
import { quoteName, quotePath, quoteText } from '@millrace/columnar';
import { createMutex, type RowQuery } from '@millrace/core';
import { rename, rm } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { copyPaced, copyWhole, type Copy } from './copy.js';
import { Handover } from './handover.js';
import { measureFile } from './measure.js';
import type { Sizing } from './sizing.js';
import type { Exportable, ExportedFile, ExportOptions } from './types.js';

const PARTITION = '_mr_partition';
const FILE_NUMBER = '_mr_file_number';
/** Partition values that are longer than this do not fit a folder's name in hex, and go by their hash. */
const MOST_KEY_BYTES = 100;
const HASHED = 'x';
/** A large piece is gathered in files of this share of a batch. */
const SLICES_IN_A_BATCH = 8;

/** Each may have a statement under way. */
export type Connections = Readonly<Record<'writer' | 'gatherer' | 'measurer', DuckDBConnection>>;

// Bloom filters would stay in memory until their file ends.
const parquetOptions = ({ rowGroupRows }: Sizing): string[] => [
  'FORMAT parquet',
  'WRITE_BLOOM_FILTER false',
  `ROW_GROUP_SIZE ${rowGroupRows}`,
];

export class Exporter<Result> {
  private readonly results: [index: number, result: Result][] = [];
  private readonly output: Handover;
  private readonly slices: Handover;
  private readonly measuring = createMutex();
  private readonly gathered: string[] = [];
  private gatheredRows = 0;
  private gatheredBytes = 0;
  private names = 0;
  private files = 0;
  /** Rows that DuckDB has written and that no finished file has shown yet. */
  private owedRows = 0;

  constructor(
    private readonly connections: Connections,
    private readonly folder: string,
    private readonly options: ExportOptions,
    private readonly sizing: Sizing,
    private readonly consume: (file: ExportedFile) => Promise<Result>,
    private readonly stopping: AbortController,
  ) {
    this.output = new Handover(options.settings.loadWorkers, stopping);
    this.slices = new Handover(1, stopping);
  }

  async run(rows: Exportable): Promise<Result[]> {
    const { sizing, stopping } = this;
    try {
      for await (const piece of rows.queries()) {
        stopping.signal.throwIfAborted();
        const isWorthAFile = !sizing.joinsPieces || piece.rowCount >= Math.min(rows.rowCount, sizing.batchRows / 2);
        if (this.gatheredRows === 0 && isWorthAFile && (!sizing.sorts || piece.rowCount <= sizing.writableRows))
          await this.write(`(${piece.query})`, piece.rowCount);
        else await this.gather(piece);
      }
      await this.flush();
    } catch (error) {
      stopping.abort(error);
    }
    await this.slices.shrinkTo();
    await this.output.shrinkTo();
    stopping.signal.throwIfAborted();
    if (this.owedRows !== 0)
      throw new Error(`The files that DuckDB wrote are ${this.owedRows} rows short of what it counted.`);
    return this.results.sort(([a], [b]) => a - b).map(([, result]) => result);
  }

  private newPath(): string {
    return join(this.folder, String(this.names++));
  }

  private measure(path: string, format: ExportOptions['format']): ReturnType<typeof measureFile> {
    return this.measuring(() => measureFile(this.connections.measurer, path, format));
  }

  private async gather({ query, rowCount }: RowQuery): Promise<void> {
    const { sizing, slices } = this;
    const { gatherer } = this.connections;
    const groups = Math.ceil(sizing.batchRows / SLICES_IN_A_BATCH / sizing.rowGroupRows);
    const copy = {
      query,
      folder: this.newPath(),
      options: [...parquetOptions(sizing), `ROW_GROUPS_PER_FILE ${groups}`],
    };
    const take = (path: string): void => slices.add(path, (bytes) => this.keep(path, bytes));
    if (rowCount <= sizing.writableRows) (await copyWhole(gatherer, copy)).paths.forEach(take);
    else
      await copyPaced(
        gatherer,
        copy,
        { rowsBetweenLooks: sizing.rowGroupRows, hasRoom: () => slices.heldBytes === 0, signal: this.stopping.signal },
        take,
      );
    await slices.shrinkTo();
  }

  private async keep(slice: string, bytes: number): Promise<void> {
    const { rowCount } = await this.measure(slice, 'parquet');
    if (this.gatheredRows + rowCount > this.sizing.batchRows || this.gatheredBytes + bytes > this.sizing.shareBytes)
      await this.flush();
    const path = this.newPath();
    await rename(slice, path);
    this.gathered.push(path);
    this.gatheredRows += rowCount;
    this.gatheredBytes += bytes;
  }

  private async flush(): Promise<void> {
    if (this.gatheredRows === 0) return;
    const paths = this.gathered.splice(0);
    await this.write(
      `read_parquet([${paths.map(quotePath).join(', ')}], hive_partitioning = false)`,
      this.gatheredRows,
      false,
    );
    [this.gatheredRows, this.gatheredBytes] = [0, 0];
    for (const path of paths) await rm(path);
  }

  /** `from` is for a FROM clause. Paced statements take turns, so one that runs on behalf of another must not be paced. */
  private async write(from: string, rowCount: number, mayBePaced: boolean = true): Promise<void> {
    const { sizing, output } = this;
    const { writer } = this.connections;
    const { signal } = this.stopping;
    await output.shrinkTo(sizing.shareBytes / 4);
    signal.throwIfAborted();
    const copy = this.copyOf(from, rowCount);
    if (mayBePaced && rowCount > sizing.writableRows) {
      const pace = {
        rowsBetweenLooks: Math.min(sizing.rowGroupRows, sizing.batchRows / 4),
        hasRoom: () => output.heldBytes <= sizing.shareBytes,
        signal,
      };
      const written = await copyPaced(writer, copy, pace, (path) => this.hand(path, []));
      this.owedRows += written;
      return;
    }
    const { paths, rowCount: written } = await copyWhole(writer, copy);
    this.owedRows += written;
    const partitions = await this.partitionsOf(
      paths.map((path) => relative(copy.folder, path)),
      from,
    );
    const before = output.heldBytes;
    paths.forEach((path, index) => this.hand(path, partitions[index]!));
    sizing.learn(written, output.heldBytes - before);
  }

  private hand(path: string, partition: ExportedFile['partition']): void {
    const index = this.files++;
    this.output.add(path, async (bytes) => {
      const measures = await this.measure(path, this.options.format);
      this.owedRows -= measures.rowCount;
      if (measures.rowCount > 0)
        this.results.push([index, await this.consume({ ...measures, path, index, bytes, partition })]);
    });
  }

  /** A row's partition values, as a JSON list. */
  private get valuesSql(): string | undefined {
    const values = this.options.partitionBy?.map((expression) => `CAST((${expression}) AS VARCHAR)`).join(', ');
    return values ? `CAST(to_json([${values}]) AS VARCHAR)` : undefined;
  }

  private copyOf(from: string, rowCount: number): Copy {
    const { sizing, valuesSql } = this;
    const { format, select = '*', fieldIds = {}, sortBy = [], settings } = this.options;
    // A piece may count rows that its query leaves out.
    const isNumbered = sizing.sorts && rowCount > settings.loaderFileSize;
    const splits = Object.entries({
      ...(valuesSql && {
        [PARTITION]: `if(strlen(${valuesSql}) > ${MOST_KEY_BYTES}, '${HASHED}' || md5(${valuesSql}), hex(${valuesSql}))`,
      }),
      ...(isNumbered && {
        [FILE_NUMBER]: `(row_number() OVER (${valuesSql ? `PARTITION BY ${valuesSql}` : ''}) - 1) // ${settings.loaderFileSize}`,
      }),
    });
    const ids = Object.entries(fieldIds).map(([name, id]) => `${quoteText(name)}: ${id}`);
    const options = [
      ...{ parquet: parquetOptions(sizing), jsonl: ['FORMAT json'], csv: ['FORMAT csv', 'HEADER'] }[format],
      `FILE_SIZE_BYTES ${sizing.rollBytes}`,
      ...(ids.length > 0 ? [`FIELD_IDS {${ids.join(', ')}}`] : []),
      ...(splits.length > 0 ? [`PARTITION_BY (${splits.map(([name]) => name).join(', ')})`] : []),
      ...(sortBy.length > 0 ? [`ORDER_BY (${sortBy.map(quoteName).join(', ')})`] : []),
    ];
    return {
      query: `SELECT ${[...splits.map(([name, sql]) => `${sql} AS ${name}`), select].join(', ')} FROM ${from}`,
      folder: this.newPath(),
      options,
    };
  }

  private async partitionsOf(names: readonly string[], from: string): Promise<ExportedFile['partition'][]> {
    const { valuesSql } = this;
    if (!valuesSql) return names.map(() => []);
    const keys = names.map((name) => /=(\w+)/.exec(name)![1]!);
    const sql = `SELECT '${HASHED}' || md5(list), list FROM (SELECT DISTINCT ${valuesSql} AS list FROM ${from})`;
    const hashed = new Map(
      (keys.some((key) => key.startsWith(HASHED))
        ? (await this.connections.writer.runAndReadAll(sql)).getRows()
        : []) as [string, string][],
    );
    return keys.map((key) => JSON.parse(hashed.get(key) ?? Buffer.from(key, 'hex').toString()) as (string | null)[]);
  }
}
