// JSONL into tables inside DuckDB. The row path learns the schema, and DuckDB takes the blocks that leave it unchanged.
import { leaseEmbedded, queryRows, quotePath } from '@millrace/columnar';
import { parseJson, type JsonLinesPage, type RowsPage } from '@millrace/core';
import { rm, writeFile } from 'node:fs/promises';
import type { FilePart } from '../../packages/manifest.js';
import { collectJsonlStats, type JsonlStats } from './jsonl-stats.js';
import { planJson, type JsonPlan } from './jsonl-plan.js';
import type { TablePart, RootOutput } from '../output/root-output.js';

/** Below this, starting DuckDB's queries costs more than walking the rows. */
const LEAST_BYTES = 128 << 10;
/** The most that a value adds to a block's files beyond its text: a list item with its four links. */
const BYTES_PER_VALUE = 40;
/** Each running query holds one of libuv's four threads, and file I/O needs one too. */
const MOST_BLOCKS_AT_ONCE = 3;
const LONGEST_PAUSE = 16;

export interface JsonLinesSink {
  writeRows(page: RowsPage): Promise<unknown>;
  /** Tells whether the storage budget has, or can be given, room for this many bytes. */
  findRoom(bytes: number): Promise<boolean>;
  /** Gives false, having changed nothing, when the rows must go by the row path after all. */
  addParts(pieces: readonly TablePart[], rowsAt: (numbers: readonly number[]) => unknown[]): Promise<boolean>;
}

interface ConvertedBlock {
  readonly pieces: readonly TablePart[];
  readonly census: JsonlStats;
}

interface PendingBlock {
  readonly page: JsonLinesPage;
  /** The row pages that have not been walked. */
  readonly rest: Iterator<RowsPage>;
  /** The rows that have. */
  readonly skip: number;
  /** Of the schema that the attempt assumed. */
  readonly version: number;
  readonly attempt: Promise<ConvertedBlock | undefined>;
}

export class JsonLinesRoute {
  private readonly blocks: PendingBlock[] = [];
  private hasLearnt = false;
  /** After a block fails, this many go straight to the row path. It doubles, so untidy data pays little for trying. */
  private pause = 0;
  private nextPause = 0;

  constructor(
    private readonly output: RootOutput,
    private readonly sink: JsonLinesSink,
    private readonly signal: AbortSignal,
  ) {}

  /** The rows may still be on their way when this resolves. Call `drain` before writing anything else. */
  async write(page: JsonLinesPage): Promise<void> {
    const rest = page.rows()[Symbol.iterator]();
    if (page.bytes.length < LEAST_BYTES || this.pause-- > 0) {
      await this.drain();
      return this.walk(rest);
    }
    let skip = 0;
    if (!this.hasLearnt) {
      const first = rest.next();
      if (!first.done) await this.sink.writeRows(first.value);
      skip = first.done ? 0 : first.value.rows.length;
      this.hasLearnt = true;
    }
    const attempt = this.attempt(page, skip);
    // Its failure surfaces when its turn comes.
    attempt.catch(() => {});
    this.blocks.push({ page, rest, skip, version: this.output.evolution.version, attempt });
    const { normalizeWorkers, storageLimit } = this.output.evolution.context.settings;
    // Under a storage limit each block must find its room before the next one asks.
    const atOnce = storageLimit < Infinity || normalizeWorkers === 1 ? 1 : MOST_BLOCKS_AT_ONCE;
    if (this.blocks.length >= atOnce) await this.accept(this.blocks.shift()!);
  }

  async drain(): Promise<void> {
    while (this.blocks.length > 0) await this.accept(this.blocks.shift()!);
  }

  /** Resolves once no attempt is running. */
  async settle(): Promise<void> {
    await Promise.allSettled(this.blocks.splice(0).map(({ attempt }) => attempt));
  }

  private async walk(rest: Iterator<RowsPage>): Promise<void> {
    for (let next = rest.next(); !next.done; next = rest.next()) await this.sink.writeRows(next.value);
  }

  private async accept({ page, rest, skip, version, attempt }: PendingBlock): Promise<void> {
    let result = await attempt;
    if (version !== this.output.evolution.version) {
      await this.discard(result?.pieces ?? []);
      // The block before it changed the schema. Where that keeps happening, so would this one.
      if (this.pause > 0) return this.walk(rest);
      result = await this.attempt(page, skip);
    }
    if (result) {
      const { census } = result;
      const rowAt = (n: number): unknown => ({ ...lineAt(page, census, skip + n), ...page.constants });
      this.nextPause = 0;
      if (await this.sink.addParts(result.pieces, (numbers) => numbers.map(rowAt))) return;
      await this.discard(result.pieces);
    }
    this.pause = this.nextPause;
    this.nextPause = Math.min(this.nextPause * 2 + 1, LONGEST_PAUSE);
    await this.walk(rest);
  }

  private discard(pieces: readonly TablePart[]): Promise<void> {
    return this.output.files.discard(pieces.map(({ part }) => part));
  }

  /** Changes nothing but the files that it gives. */
  private async attempt(page: JsonLinesPage, skip: number): Promise<ConvertedBlock | undefined> {
    const plan = planJson(this.output.evolution, page.constants ?? {});
    const census = plan && collectJsonlStats(bufferOf(page), skip);
    if (!census || (plan.hasDecimals && census.longestFraction > 15)) return undefined;
    const { files, evolution } = this.output;
    if (evolution.limits.refusesNul && bufferOf(page).includes('\\u0000')) return undefined;
    if (
      evolution.context.settings.storageLimit < Infinity &&
      !(await this.sink.findRoom(page.bytes.length * 3 + census.values * BYTES_PER_VALUE))
    )
      return undefined;
    const path = files.pathOf(files.newName('block', 'jsonl'));
    const pieces: TablePart[] = [];
    try {
      // The row path may have set aside one of the lines before `skip`, and then `skip` rows are not `skip` lines.
      for (let row = 0; row < skip; row++) lineAt(page, census, row);
      if (
        await this.split(
          plan,
          page.bytes.subarray(census.rowStarts[skip]),
          path,
          pieces,
          census.values + (census.rowStarts.length - skip) * plan.constants,
        )
      )
        return { pieces, census };
    } catch {
      // Whatever DuckDB could not read, the row path loads or explains.
      this.signal.throwIfAborted();
    } finally {
      await rm(path, { force: true });
    }
    await this.discard(pieces);
    return undefined;
  }

  /** Fills `pieces`, and tells whether they hold every value of the block. */
  private async split(
    plan: JsonPlan,
    bytes: Uint8Array,
    path: string,
    pieces: TablePart[],
    values: number,
  ): Promise<boolean> {
    const { files, evolution } = this.output;
    const options = `format = 'newline_delimited', records = 'true', compression = 'uncompressed', hive_partitioning = false, maximum_object_size = ${bytes.length + 1}`;
    const read = `read_json(${quotePath(path)}, columns = {${plan.columns.join(', ')}}, ${options}) AS json(${plan.columns.map((_, index) => `c${index}`).join(', ')})`;
    const numbered = `(SELECT row_number() OVER () - 1 AS n, * FROM ${read})`;
    // Planned before another block's rows can change the schema that the plan saw.
    const direct = plan.queries(numbered);
    const queries = direct.length === 1 ? direct : plan.queries('block');
    await writeFile(path, bytes);
    const lease = await leaseEmbedded(evolution.context.settings, this.signal, 'alone');
    try {
      const { connection } = lease;
      if (queries.length > 1) await connection.run(`CREATE TEMP TABLE block AS FROM ${numbered}`);
      for (const { table, columns, sql } of queries) {
        const part = await files.copy(connection, table.name, columns, sql);
        pieces.push({ table, part, ids: part.rows });
      }
      const paths = pieces.map(({ part }) => quotePath(files.pathOf((part as FilePart).file))).join(', ');
      const isCounted = `path_in_schema NOT IN ('_mr_id', '_mr_parent_id', '_mr_root_id')`;
      const [found] = await queryRows<{ total: number | null }>(
        connection,
        `SELECT sum(num_values - stats_null_count) AS total FROM parquet_metadata([${paths}]) WHERE ${isCounted}`,
      );
      return (found!.total ?? 0) === values;
    } finally {
      lease.release();
    }
  }
}

const bufferOf = ({ bytes }: JsonLinesPage): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);

const lineAt = (page: JsonLinesPage, { rowStarts }: JsonlStats, row: number): object =>
  parseJson(bufferOf(page).toString('utf8', rowStarts[row], rowStarts[row + 1])) as object;
