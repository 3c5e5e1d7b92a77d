import type { DuckDBConnection } from '@duckdb/node-api';
import { messageOf, PipelineError, type ReadContext } from '@millrace/core';
import { checkCells } from './check-cells.js';
import type { CleanCopies } from './clean-copy.js';
import type { Column, Finding } from './column.js';
import type { Columns } from './columns.js';
import type { CsvFile } from './layout.js';
import type { Reading } from './reading.js';
import { asItIs, cellsSql, groupByScan, type Scannable } from './scan-sql.js';

export interface CountedFile extends Scannable {
  readonly rowCount: number;
}

/** The readings that one round of scans checks, with what it has found so far. */
type Checks = Map<Column, Map<Reading, Finding>>;

const FILES_PER_SCAN = 2000;

/** Checks every value of every file against the readings that its column could have, until each column is settled. */
export class Profiler {
  private readonly counted = new Map<CsvFile, CountedFile>();

  constructor(
    private readonly connection: DuckDBConnection,
    private readonly columns: Columns,
    private readonly nullValues: readonly string[],
    private readonly context: ReadContext,
  ) {}

  async profile(files: readonly CsvFile[], copies: CleanCopies): Promise<CountedFile[]> {
    const checks = this.nextChecks();
    const originals = files.map((file) => asItIs(file, this.context.settings)).filter((file) => file !== undefined);
    for (const group of batchesOf(originals)) await this.scanWhatCanBeRead(group, checks);
    const cleaned: Scannable[] = [];
    for (const file of files) if (!this.counted.has(file)) cleaned.push(await copies.make(file));
    await this.finishRound(cleaned, checks);

    const counted = files.map((file) => this.counted.get(file)!);
    await this.settleColumns(counted);
    if (this.columns.all.some((column) => column.hasValues && column.hasDecimalCommas)) {
      for (const column of this.columns.all) column.suspectThousands();
      await this.settleColumns(counted);
    }
    return counted;
  }

  private nextChecks(): Checks {
    const open = this.columns.all.filter((column) => column.unproven().length > 0);
    return new Map(open.map((column) => [column, new Map(column.unproven().map((reading) => [reading, { whole: 0, scale: 0 }]))]));
  }

  private async settleColumns(files: readonly Scannable[]): Promise<void> {
    for (let checks = this.nextChecks(); checks.size > 0; checks = this.nextChecks()) {
      const concerned = new Set(files.map(({ file }) => file.layout));
      for (const layout of concerned) if (!this.columns.of(layout).some((column) => checks.has(column))) concerned.delete(layout);
      await this.finishRound(files.filter(({ file }) => concerned.has(file.layout)), checks);
    }
  }

  private async finishRound(files: readonly Scannable[], checks: Checks): Promise<void> {
    for (const group of batchesOf(files)) {
      try {
        await this.scan(group, checks);
      } catch (cause) {
        this.context.signal.throwIfAborted();
        const which = `${group[0]!.file.url}${group.length > 1 ? ' or a file after it' : ''}`;
        throw new PipelineError('FILE_UNREADABLE', `${which} cannot be read, or changed while it was read: ${messageOf(cause).split('\n')[0]}`, { cause });
      }
    }
    for (const [column, findings] of checks) for (const [reading, finding] of findings) column.learn(reading, finding);
  }

  /** Halves a group that fails until the files at fault stand alone. Copying those finds the cause, or removes it. */
  private async scanWhatCanBeRead(group: readonly Scannable[], checks: Checks): Promise<void> {
    try {
      await this.scan(group, checks);
    } catch {
      this.context.signal.throwIfAborted();
      if (group.length === 1) return;
      const half = Math.ceil(group.length / 2);
      await this.scanWhatCanBeRead(group.slice(0, half), checks);
      await this.scanWhatCanBeRead(group.slice(half), checks);
    }
  }

  private async scan(group: readonly Scannable[], checks: Checks): Promise<void> {
    this.context.signal.throwIfAborted();
    const { layout } = group[0]!.file;
    const columns = this.columns.of(layout);
    const readings = columns.map((column) => [...(checks.get(column)?.keys() ?? [])]);
    const { rowCounts, answers } = await checkCells(this.connection, cellsSql(group, this.nullValues), readings, layout.delimiter);

    group.forEach((each, index) => this.counted.set(each.file, { ...each, rowCount: rowCounts.get(index) ?? 0 }));
    for (const [at, { hasValues, findings }] of answers.entries()) {
      const column = columns[at]!;
      column.hasValues ||= hasValues;
      for (const [reading, { misfit, whole, scale }] of findings) {
        const known = checks.get(column)!;
        const before = known.get(reading)!;
        known.set(reading, { misfit: before.misfit ?? misfit, whole: Math.max(before.whole, whole), scale: Math.max(before.scale, scale) });
      }
    }
  }
}

function* batchesOf(files: readonly Scannable[]): Generator<Scannable[]> {
  for (const group of groupByScan(files)) for (let at = 0; at < group.length; at += FILES_PER_SCAN) yield group.slice(at, at + FILES_PER_SCAN);
}
