// Each query's rows go straight to their files where they can. Otherwise they are first buffered on disk as Parquet:
// - small queries, which must share a file, but whose inputs last only until the next query is asked for;
// - a large query that must be partitioned or sorted, since DuckDB would spill all of it before writing any.
import type { DuckDBConnection } from '@duckdb/node-api';
import { collectBeforeCopying, quotePath } from '@millrace/columnar';
import { createMutex, renameWhenFree, splitBudget, type RowQuery } from '@millrace/core';
import { rm } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { isOutOfMemory } from '../duckdb/shortage.js';
import { copyAtOnce, copyPaced, type CopyStatement } from './copy.js';
import { FileQueue } from './file-queue.js';
import { measureFile, sampleBytesPerRow, type FileMeasures } from './measure.js';
import { buildOutputStatement, createPartitionParser, parquetOptions } from './output-statement.js';
import { ExportSizing } from './sizing.js';
import type { Exportable, ExportedFile, ExportFormat, ExportOptions } from './types.js';

/** A large query is buffered in files that each hold about this part of a batch. */
const BUFFER_FILES_PER_BATCH = 8;
/** Rows whose sizes differ by less than this factor share one sizing. */
const MAX_SIZE_RATIO = 1.5;
/** After running out of memory, rows are taken to be this many times larger. */
const SHRINK_FACTOR = 8;

/** There is a connection for each job, since all three may have a statement under way. */
export type ExportConnections = Readonly<Record<'writing' | 'buffering' | 'measuring', DuckDBConnection>>;

export class Exporter<Result> {
  private readonly results: [index: number, result: Result][] = [];
  /** Finished files, on their way to `consume`. */
  private readonly outputQueue: FileQueue;
  /** Parquet files, on their way into the buffer. */
  private readonly bufferQueue: FileQueue;
  private readonly oneMeasureAtATime = createMutex();
  private readonly bufferedPaths: string[] = [];
  private bufferedRows = 0;
  private bufferedBytes = 0;
  private pathCount = 0;
  private fileCount = 0;
  /** The rows that DuckDB says it wrote, less those found in finished files. It must end at 0. */
  private unaccountedRows = 0;

  constructor(
    private readonly connections: ExportConnections,
    private readonly folder: string,
    private readonly options: ExportOptions,
    private sizing: ExportSizing,
    private readonly consume: (file: ExportedFile) => Promise<Result>,
    private readonly controller: AbortController,
  ) {
    this.outputQueue = new FileQueue(options.settings.loadWorkers, controller);
    this.bufferQueue = new FileQueue(1, controller);
  }

  async run(rows: Exportable): Promise<Result[]> {
    const { controller } = this;
    try {
      for await (const query of rows.queries()) {
        controller.signal.throwIfAborted();
        await this.resize(query, rows);
        if (this.needsBuffer(query, rows.rowCount)) await this.buffer(query);
        else await this.writeQuery(query);
      }
      await this.flushBuffer();
    } catch (error) {
      controller.abort(error);
    }
    await this.bufferQueue.drain();
    await this.outputQueue.drain();
    controller.signal.throwIfAborted();
    if (this.unaccountedRows !== 0)
      throw new Error(`The files that DuckDB wrote are ${this.unaccountedRows} rows short of what it counted.`);
    return this.results.sort(([a], [b]) => a - b).map(([, result]) => result);
  }

  /** Heavy rows may be thousands of times the size of the others, so they are sized apart and get their own files. */
  private async resize(query: RowQuery, rows: Exportable): Promise<void> {
    const { heavyRow } = splitBudget(this.options.settings);
    if (Math.max(query.rowBytes, this.sizing.rows.rowBytes) <= heavyRow) return;
    const ratio = query.rowBytes / this.sizing.rows.rowBytes;
    if (ratio < MAX_SIZE_RATIO && ratio > 1 / MAX_SIZE_RATIO) return;
    await this.flushBuffer();
    this.sizing = new ExportSizing({ ...query, rowCount: rows.rowCount, heavyBytes: rows.heavyBytes }, this.options);
  }

  private needsBuffer({ rowCount }: RowQuery, totalRows: number): boolean {
    const { sizing } = this;
    const isTooSmall = sizing.combinesQueries && rowCount < Math.min(totalRows, sizing.batchRows / 2);
    const isTooLarge = sizing.sorts && rowCount > sizing.maxUnpacedRows;
    // Rows must not overtake those that are buffered.
    return this.bufferedRows > 0 || isTooSmall || isTooLarge;
  }

  private async buffer({ query, rowCount }: RowQuery): Promise<void> {
    const { sizing, bufferQueue } = this;
    const connection = this.connections.buffering;
    const wantedGroups = Math.ceil(sizing.batchRows / BUFFER_FILES_PER_BATCH / sizing.rowGroupRows);
    const groupsPerFile = Math.min(wantedGroups, sizing.maxRowGroupsPerFile);
    const options = [...parquetOptions(sizing), `ROW_GROUPS_PER_FILE ${groupsPerFile}`];
    const statement = { query, folder: this.newPath(), options };
    const onFile = (path: string): void => bufferQueue.add(path, (bytes) => this.addToBuffer(path, bytes));
    await this.freeMemory();
    if (rowCount <= sizing.maxUnpacedRows) {
      const { paths } = await copyAtOnce(connection, statement);
      paths.forEach(onFile);
    } else {
      const hasRoom = (): boolean => bufferQueue.heldBytes === 0;
      const pacing = { rowsBetweenChecks: sizing.rowGroupRows, hasRoom, signal: this.controller.signal };
      await copyPaced(connection, statement, pacing, onFile);
    }
    await bufferQueue.drain();
  }

  private async addToBuffer(path: string, bytes: number): Promise<void> {
    const { rowCount } = await this.measure(path, 'parquet');
    const { batchRows, diskShareBytes } = this.sizing;
    const isFull = this.bufferedRows + rowCount > batchRows || this.bufferedBytes + bytes > diskShareBytes;
    if (isFull) await this.flushBuffer();
    // The queue deletes the file at its old path.
    const keptPath = this.newPath();
    await renameWhenFree(path, keptPath);
    this.bufferedPaths.push(keptPath);
    this.bufferedRows += rowCount;
    this.bufferedBytes += bytes;
  }

  /** This is never paced. Only one paced statement runs at a time, and the one that fills the buffer may be waiting. */
  private async flushBuffer(): Promise<void> {
    if (this.bufferedRows === 0) return;
    const paths = this.bufferedPaths.splice(0);
    const from = `read_parquet([${paths.map(quotePath).join(', ')}], hive_partitioning = false)`;
    await this.writeAtOnce(await this.prepareOutput(from, this.bufferedRows, this.newPath()), from);
    this.bufferedRows = 0;
    this.bufferedBytes = 0;
    for (const path of paths) await rm(path);
  }

  /** Sizes are estimates. If DuckDB runs short before a file has gone out, it tries again with less at a time. */
  private async writeQuery({ query, rowCount }: RowQuery): Promise<void> {
    const from = `(${query})`;
    for (;;) {
      const { fileCount, sizing } = this;
      const folder = this.newPath();
      try {
        const statement = await this.prepareOutput(from, rowCount, folder);
        if (rowCount > sizing.maxUnpacedRows) return await this.writePaced(statement);
        return await this.writeAtOnce(statement, from);
      } catch (error) {
        // Sorted rows are batched before they get here, and a paced statement cannot sort.
        const canShrink = !sizing.sorts && (sizing.threads > 1 || sizing.rowGroupRows > 1);
        if (!isOutOfMemory(error) || this.fileCount > fileCount || !canShrink) throw error;
        await rm(folder, { recursive: true, force: true });
        await this.connections.writing.run('SET threads = 1');
        const settings = { ...this.options.settings, loadWorkers: 1 };
        const larger = { ...sizing.rows, rowBytes: sizing.rows.rowBytes * SHRINK_FACTOR };
        this.sizing = new ExportSizing(larger, { ...this.options, settings });
      }
    }
  }

  /** Waits for room on the disk, and gives the statement that writes the rows. */
  private async prepareOutput(from: string, rowCount: number, folder: string): Promise<CopyStatement> {
    await this.outputQueue.shrinkTo(this.sizing.isCrowded ? 0 : this.sizing.diskShareBytes / 4);
    this.controller.signal.throwIfAborted();
    const { sizing } = this;
    if (sizing.needsSample(rowCount)) {
      await this.freeMemory();
      const firstGroup = `FROM ${from} LIMIT ${sizing.rowGroupRows}`;
      sizing.sampledBytesPerRow = await sampleBytesPerRow(this.connections.writing, firstGroup, this.newPath());
    }
    await this.freeMemory();
    return { ...buildOutputStatement(from, rowCount, this.options, sizing), folder };
  }

  /** The allocator keeps what the statement before has freed, which for very many columns is much. */
  private freeMemory(): Promise<void> {
    return collectBeforeCopying(this.sizing.columnBytes, this.options.settings.memoryLimit);
  }

  /** Rows that are partitioned never come this way, since a query too large to write at once is buffered. */
  private async writePaced(statement: CopyStatement): Promise<void> {
    const { sizing, outputQueue } = this;
    const pacing = {
      rowsBetweenChecks: Math.min(sizing.rowGroupRows, sizing.batchRows / 4),
      hasRoom: () => outputQueue.heldBytes <= sizing.diskShareBytes,
      signal: this.controller.signal,
    };
    const written = await copyPaced(this.connections.writing, statement, pacing, (path) => this.emit(path, []));
    this.unaccountedRows += written;
  }

  private async writeAtOnce(statement: CopyStatement, from: string): Promise<void> {
    const { outputQueue } = this;
    const connection = this.connections.writing;
    const { paths, rowCount } = await copyAtOnce(connection, statement);
    this.unaccountedRows += rowCount;
    await this.freeMemory();
    const inFolder = (path: string): string => relative(statement.folder, path);
    const parsePartition = await createPartitionParser(connection, from, paths.map(inFolder), this.options);
    const bytesBefore = outputQueue.heldBytes;
    for (const path of paths) this.emit(path, parsePartition(inFolder(path)));
    this.sizing.noteWritten(rowCount, outputQueue.heldBytes - bytesBefore);
  }

  /** Queues a finished file for `consume`, which an empty one never reaches. */
  private emit(path: string, partition: ExportedFile['partition']): void {
    const index = this.fileCount++;
    this.outputQueue.add(path, async (bytes) => {
      const measures = await this.measure(path, this.options.format);
      this.unaccountedRows -= measures.rowCount;
      if (measures.rowCount === 0) return;
      const result = await this.consume({ ...measures, path, index, bytes, partition });
      this.results.push([index, result]);
    });
  }

  private measure(path: string, format: ExportFormat): Promise<FileMeasures> {
    return this.oneMeasureAtATime(() => measureFile(this.connections.measuring, path, format));
  }

  private newPath(): string {
    return join(this.folder, String(this.pathCount++));
  }
}
