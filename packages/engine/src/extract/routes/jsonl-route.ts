// The fast path for JSONL. The row path learns the schema from the first rows, and DuckDB then takes each block of
// lines that leaves the schema unchanged.
import type { DuckDBConnection } from '@duckdb/node-api';
import { leaseEmbedded, queryRows, quotePath } from '@millrace/columnar';
import { parseJson, splitBudget, type JsonLinesPage, type RowsPage } from '@millrace/core';
import { rm, writeFile } from 'node:fs/promises';
import type { FilePart } from '../../packages/manifest.js';
import { areHeavy, withUnpackedBytes } from '../../packages/part-sql.js';
import type { RootOutput, TablePart } from '../output/root-output.js';
import { Misfit, MISFIT_REASONS, recognizeMisfit, toFastPathError } from './fast-path.js';
import { planJson, type JsonPlan } from './jsonl-plan.js';
import { collectJsonlStats, type JsonlStats } from './jsonl-stats.js';

/** Below this, starting DuckDB's queries costs more than walking the rows. */
const MIN_BLOCK_BYTES = 128 << 10;
/** The most that a value adds to a block's files beyond its text: a list item with its four links. */
const MAX_BYTES_PER_VALUE = 40;
/** Roughly what a key and its punctuation take. */
const KEY_BYTES = 12;
/** Each running query holds one of libuv's four threads, and file I/O needs one too. */
const MAX_BLOCKS_AT_ONCE = 3;
const MAX_BACKOFF_BLOCKS = 16;
/** DuckDB reads a fraction as a double, which keeps this many digits. */
const MAX_EXACT_FRACTION_LENGTH = 15;

export interface JsonLinesSink {
  writeRows(page: RowsPage): Promise<unknown>;
  /** Tells whether the storage budget has, or can be given, room for this many bytes. */
  findRoom(bytes: number): Promise<boolean>;
  /**
   * Screens and adds a block's parts. `readRows` gives the block's rows by their numbers. If the rows must go by the
   * row path after all, it changes nothing and gives the misfit.
   */
  addParts(
    parts: readonly TablePart[],
    readRows: (numbers: readonly number[]) => unknown[],
  ): Promise<Misfit | undefined>;
  countFallback(reason: string): void;
}

interface ConvertedBlock {
  readonly parts: readonly TablePart[];
  readonly stats: JsonlStats;
}

/** A block that DuckDB is converting. */
interface PendingBlock {
  readonly page: JsonLinesPage;
  /** How many of its first rows the row path has written. */
  readonly rowsWalked: number;
  /** Its other rows, in case it turns out a misfit. */
  readonly remainingRows: Iterator<RowsPage>;
  /** The version of the schema that the conversion assumes. */
  readonly schemaVersion: number;
  readonly conversion: Promise<ConvertedBlock | Misfit>;
}

const toBuffer = ({ bytes }: JsonLinesPage): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);

const parseLine = (page: JsonLinesPage, { rowStarts }: JsonlStats, row: number): object =>
  parseJson(toBuffer(page).toString('utf8', rowStarts[row], rowStarts[row + 1])) as object;

/** If the row path set one of its lines aside as a bad row, the rows that it wrote are not that many lines. */
function checkWalkedLines(page: JsonLinesPage, stats: JsonlStats, rowsWalked: number): void {
  try {
    for (let row = 0; row < rowsWalked; row++) parseLine(page, stats, row);
  } catch {
    throw new Misfit('syntax');
  }
}

/** SQL for the rows of a JSONL file, each with its number as `n`. */
function readBlockSql(path: string, bytes: number, { columns }: JsonPlan): string {
  const options = [
    `columns = {${columns.join(', ')}}`,
    "format = 'newline_delimited'",
    "records = 'true'",
    "compression = 'uncompressed'",
    'hive_partitioning = false',
    `maximum_object_size = ${bytes + 1}`,
  ];
  const names = columns.map((_, index) => `c${index}`);
  const read = `read_json(${quotePath(path)}, ${options.join(', ')}) AS json(${names.join(', ')})`;
  return `(SELECT row_number() OVER () - 1 AS n, * FROM ${read})`;
}

/** Counts, from their footers, the values in some Parquet files that are not null and not ids. */
async function countValues(connection: DuckDBConnection, paths: readonly string[]): Promise<number> {
  const [found] = await queryRows<{ total: number | null }>(
    connection,
    `SELECT sum(num_values - stats_null_count) AS total FROM parquet_metadata([${paths.map(quotePath).join(', ')}]) ` +
      "WHERE path_in_schema NOT IN ('_mr_id', '_mr_parent_id', '_mr_root_id')",
  );
  return found?.total ?? 0;
}

/** Converts several blocks at once, and adds their rows in source order. */
export class JsonLinesRoute {
  private readonly pending: PendingBlock[] = [];
  private hasLearntSchema = false;
  /**
   * After a misfit, this many blocks go straight to the row path. It doubles, so untidy data pays little for trying.
   */
  private backoff = 0;
  private nextBackoff = 0;

  constructor(
    private readonly output: RootOutput,
    private readonly sink: JsonLinesSink,
    private readonly signal: AbortSignal,
  ) {}

  /** The rows may still be on their way when this resolves. Call `drain` before writing anything else. */
  async write(page: JsonLinesPage): Promise<void> {
    const remainingRows = page.rows()[Symbol.iterator]();
    if (page.bytes.length < MIN_BLOCK_BYTES) {
      await this.drain();
      return this.walk(remainingRows);
    }
    if (this.backoff > 0) {
      this.backoff--;
      await this.drain();
      return this.walk(remainingRows, MISFIT_REASONS.earlierMisfit);
    }
    const rowsWalked = this.hasLearntSchema ? 0 : await this.learnSchema(remainingRows);
    const { version: schemaVersion, context } = this.output.evolution;
    const conversion = this.tryConvert(page, rowsWalked);
    // A failure surfaces when the block's turn comes.
    conversion.catch(() => {});
    this.pending.push({ page, rowsWalked, remainingRows, schemaVersion, conversion });
    const { normalizeWorkers, storageLimit } = context.settings;
    // Under a storage limit each block must find its room before the next one asks.
    const maxPending = storageLimit < Infinity || normalizeWorkers === 1 ? 1 : MAX_BLOCKS_AT_ONCE;
    if (this.pending.length >= maxPending) await this.addOldestBlock();
  }

  async drain(): Promise<void> {
    while (this.pending.length > 0) await this.addOldestBlock();
  }

  /** Gives up the pending blocks, and resolves once none is being converted. */
  async waitForWrites(): Promise<void> {
    await Promise.allSettled(this.pending.splice(0).map(({ conversion }) => conversion));
  }

  /** Sends the first page of rows down the row path, and gives their number. */
  private async learnSchema(rows: Iterator<RowsPage>): Promise<number> {
    const first = rows.next();
    this.hasLearntSchema = true;
    if (first.done) return 0;
    await this.sink.writeRows(first.value);
    return first.value.rows.length;
  }

  /** Sends rows down the row path. With a reason, that counts as a fallback if there are any. */
  private async walk(rows: Iterator<RowsPage>, fallbackReason?: string): Promise<void> {
    let next = rows.next();
    if (!next.done && fallbackReason) this.sink.countFallback(fallbackReason);
    for (; !next.done; next = rows.next()) await this.sink.writeRows(next.value);
  }

  private async addOldestBlock(): Promise<void> {
    const block = this.pending.shift();
    if (!block) return;
    const { page, rowsWalked, remainingRows } = block;
    let converted = await block.conversion;
    if (block.schemaVersion !== this.output.evolution.version) {
      if (!(converted instanceof Misfit)) await this.output.discardParts(converted.parts);
      // The block before it changed the schema. Where that keeps happening, so would this one.
      if (this.backoff > 0) return this.walk(remainingRows, MISFIT_REASONS.earlierMisfit);
      converted = await this.tryConvert(page, rowsWalked);
    }
    const misfit = converted instanceof Misfit ? converted : await this.addConverted(block, converted);
    if (!misfit) return;
    this.backoff = this.nextBackoff;
    this.nextBackoff = Math.min(this.nextBackoff * 2 + 1, MAX_BACKOFF_BLOCKS);
    await this.walk(remainingRows, misfit.reason);
  }

  private async addConverted(
    { page, rowsWalked }: PendingBlock,
    { parts, stats }: ConvertedBlock,
  ): Promise<Misfit | undefined> {
    this.nextBackoff = 0;
    const readRow = (number: number): unknown => ({
      ...parseLine(page, stats, rowsWalked + number),
      ...page.constants,
    });
    const misfit = await this.sink.addParts(parts, (numbers) => numbers.map(readRow));
    if (misfit) await this.output.discardParts(parts);
    return misfit;
  }

  /** Changes nothing but the files that it gives. */
  private async tryConvert(page: JsonLinesPage, rowsWalked: number): Promise<ConvertedBlock | Misfit> {
    try {
      return await this.convert(page, rowsWalked);
    } catch (error) {
      this.signal.throwIfAborted();
      const misfit = recognizeMisfit(error);
      if (misfit) return misfit;
      throw toFastPathError(error, 'the JSON lines');
    }
  }

  private async convert(page: JsonLinesPage, rowsWalked: number): Promise<ConvertedBlock> {
    const { evolution } = this.output;
    const plan = planJson(evolution, page.constants ?? {});
    const stats = collectJsonlStats(toBuffer(page), rowsWalked);
    if (!stats || (plan.hasDecimals && stats.longestFraction > MAX_EXACT_FRACTION_LENGTH)) throw new Misfit('syntax');
    if (evolution.limits.refusesNul && toBuffer(page).includes('\\u0000')) throw new Misfit('value');
    const budget = splitBudget(evolution.context.settings);
    if (areHeavy(page.bytes.length, stats.rowStarts.length, budget)) throw new Misfit('heavy');
    checkWalkedLines(page, stats, rowsWalked);
    if (evolution.context.settings.storageLimit < Infinity) {
      const neededBytes = page.bytes.length * 3 + stats.values * MAX_BYTES_PER_VALUE;
      if (!(await this.sink.findRoom(neededBytes))) throw new Misfit('storage');
    }
    const lines = page.bytes.subarray(stats.rowStarts[rowsWalked]);
    const rowCount = stats.rowStarts.length - rowsWalked;
    return { stats, parts: await this.splitIntoTables(plan, lines, stats.values + rowCount * plan.constants) };
  }

  /** Has DuckDB write a part for each table. It leaves no file if it fails, or if the parts lack some of the values. */
  private async splitIntoTables(plan: JsonPlan, lines: Uint8Array, expectedValues: number): Promise<TablePart[]> {
    const { files, evolution } = this.output;
    const path = files.resolve(files.newName('block', 'jsonl'));
    const rowsSql = readBlockSql(path, lines.length, plan);
    // The queries are made before any `await`, in which another block's rows could change the schema.
    const directQueries = plan.queries(rowsSql);
    const isFlat = directQueries.length === 1;
    const queries = isFlat ? directQueries : plan.queries('block');
    const parts: TablePart[] = [];
    const partPaths: string[] = [];
    let fileBytes = 0;
    try {
      await writeFile(path, lines);
      const lease = await leaseEmbedded(evolution.context.settings, this.signal, 'alone');
      try {
        const { connection } = lease;
        // Nested rows are parsed once, not once for each table.
        if (!isFlat) await connection.run(`CREATE TEMP TABLE block AS FROM ${rowsSql}`);
        for (const { table, columns, sql } of queries) {
          const part = await files.copy(connection, table.name, columns, sql);
          parts.push({ table, part, ids: part.rows });
          fileBytes += part.bytes;
          partPaths.push(files.resolve(part.file));
        }
        if ((await countValues(connection, partPaths)) !== expectedValues) throw new Misfit('newKeys');
        // Each part is taken to hold its share of the text that is not keys.
        const expansion = (lines.length - expectedValues * KEY_BYTES) / fileBytes;
        return parts.map((each) => ({
          ...each,
          part: withUnpackedBytes(each.part, (each.part as FilePart).bytes * expansion),
        }));
      } finally {
        lease.release();
      }
    } catch (error) {
      await this.output.discardParts(parts);
      throw error;
    } finally {
      await rm(path, { force: true });
    }
  }
}
