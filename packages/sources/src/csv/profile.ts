import type { DuckDBLease } from '@millrace/columnar';
import { PipelineError, type InternalReadContext } from '@millrace/core';
import { describeDuckDBError } from '../downloads.js';
import { checkCells } from './check-cells.js';
import type { Column, Finding } from './column.js';
import type { Columns } from './columns.js';
import type { Joins } from './joins.js';
import { isTemporary, sourcesOf, type Piece } from './pieces.js';
import type { Reading } from './reading.js';
import { cellsSql, groupByScan } from './scan-sql.js';

/** Pieces that share a scan, with the readings that were found to fit them. */
interface Batch {
  readonly pieces: readonly Piece[];
  readonly columns: readonly Column[];
  /** By the column's place. */
  readonly fitting: readonly Map<Reading, Finding>[];
}

type Wanted = (column: Column, at: number) => readonly Reading[];

const NO_DIGITS: Finding = { whole: 0, scale: 0 };
const wider = (a: Finding, b: Finding): Finding => ({
  whole: Math.max(a.whole, b.whole),
  scale: Math.max(a.scale, b.scale),
});

/** Checks every value of every file against the readings that its column could have, until each column is settled. */
export class Profiler {
  private readonly batches = new Set<Batch>();
  private readonly temporary: Batch[] = [];

  constructor(
    private readonly lease: Promise<DuckDBLease>,
    private readonly columns: Columns,
    private readonly joins: Joins,
    private readonly nullValues: readonly string[],
    private readonly context: InternalReadContext,
  ) {}

  /** Counts the rows and checks the likeliest readings. Gives the pieces that DuckDB could read. */
  async tryToScan(pieces: readonly Piece[]): Promise<ReadonlySet<Piece>> {
    const readable = new Set<Piece>();
    // Halves a group that fails until the pieces at fault stand alone. Copying those finds the cause, or removes it.
    const attempt = async (group: readonly Piece[]): Promise<void> => {
      try {
        await this.add(group);
        for (const piece of group) readable.add(piece);
      } catch {
        this.context.signal.throwIfAborted();
        if (group[0]!.joined) this.joins.undo(group[0]!.joined.file);
        if (group.length === 1) return;
        const half = Math.ceil(group.length / 2);
        await attempt(group.slice(0, half));
        await attempt(group.slice(half));
      }
    };
    for (const group of groupByScan(pieces)) await attempt(group);
    return readable;
  }

  /** The same for pieces that must be readable. */
  async scan(pieces: readonly Piece[]): Promise<void> {
    for (const group of groupByScan(pieces)) await this.add(group);
  }

  /** Checks the temporary pieces against every reading that a later file could call for. Gives those pieces, which may then go. */
  async finishTemporary(): Promise<Piece[]> {
    const batches = this.merged(this.temporary.splice(0));
    for (const batch of batches) {
      // Short whole numbers fit most readings, and the one furthest from zero shows which.
      const isShort = batch.fitting.map((found) => [...found.keys()].some(({ isSafeInteger }) => isSafeInteger));
      const furthest = isShort.map(
        (is, at) => `${is ? `arg_max(t${at}, abs(t${at}::BIGINT))` : 'NULL::VARCHAR'} AS t${at}`,
      );
      await this.check(
        batch,
        (column, at) => (isShort[at] ? column.candidates : []),
        (cells) => `SELECT 0 AS file_index, ${furthest.join(', ')} FROM (${cells})`,
      );
      await this.check(batch, (column) => column.candidates);
    }
    return batches.flatMap(({ pieces }) => pieces.filter(isTemporary));
  }

  /** Call once every piece has been scanned. */
  async settle(): Promise<void> {
    await this.proveContenders();
    const isAmongCommas = this.columns.all.some((column) => column.hasValues && column.hasDecimalCommas);
    for (const column of this.columns.all) column.suspectThousands(isAmongCommas);
    await this.proveContenders();
  }

  /** Fewer and larger batches, since preparing a query of many checks takes longer than running it on one segment. */
  private merged(batches: readonly Batch[]): Batch[] {
    const batchOf = new Map(batches.flatMap((batch) => batch.pieces.map((piece) => [piece, batch])));
    for (const batch of batches) this.batches.delete(batch);
    return groupByScan([...batchOf.keys()]).map((pieces) => {
      const parts = [...new Set(pieces.map((piece) => batchOf.get(piece)!))];
      const { columns, fitting } = parts[0]!;
      const shared = fitting.map((first, at) => {
        const common = [...first.keys()].filter((reading) => parts.every((part) => part.fitting[at]!.has(reading)));
        return new Map(
          common.map((reading) => [reading, parts.map((part) => part.fitting[at]!.get(reading)!).reduce(wider)]),
        );
      });
      const batch = { pieces, columns, fitting: shared };
      this.batches.add(batch);
      return batch;
    });
  }

  private async proveContenders(): Promise<void> {
    for (;;) {
      const open = new Map(this.columns.all.map((column) => [column, column.unproven()]));
      if ([...open.values()].every((readings) => readings.length === 0)) return;
      const standing = (column: Column): Reading[] =>
        open.get(column)!.filter((reading) => column.candidates.includes(reading));
      for (const batch of this.batches) await this.check(batch, standing);
      const digits = new Map<Column, Map<Reading, Finding>>(this.columns.all.map((column) => [column, new Map()]));
      for (const { columns, fitting } of this.batches) {
        for (const [at, column] of columns.entries()) {
          for (const reading of standing(column)) {
            digits
              .get(column)!
              .set(reading, wider(fitting[at]!.get(reading)!, digits.get(column)!.get(reading) ?? NO_DIGITS));
          }
        }
      }
      for (const column of open.keys())
        for (const reading of standing(column)) column.learn(reading, digits.get(column)!.get(reading) ?? NO_DIGITS);
    }
  }

  private async add(pieces: readonly Piece[]): Promise<void> {
    const columns = this.columns.of(pieces[0]!.file.layout);
    const batch = { pieces, columns, fitting: columns.map(() => new Map<Reading, Finding>()) };
    const rowCounts = await this.ask(
      batch,
      columns.map((column) => column.unproven()),
      cellsSql(pieces, this.nullValues),
    );
    pieces.forEach((piece, index) => (piece.rowCount = rowCounts.get(index) ?? 0));
    this.batches.add(batch);
    if (pieces.some(isTemporary)) this.temporary.push(batch);
  }

  /** Scans a batch again if any wanted reading has not been checked on it. */
  private async check(
    batch: Batch,
    wanted: Wanted,
    narrow: (cells: string) => string = (cells) => cells,
  ): Promise<void> {
    const readings = batch.columns.map((column, at) =>
      wanted(column, at).filter((reading) => !batch.fitting[at]!.has(reading)),
    );
    if (readings.some((own) => own.length > 0))
      await this.ask(batch, readings, narrow(cellsSql(batch.pieces, this.nullValues)));
  }

  private async ask(
    { pieces, columns, fitting }: Batch,
    readings: readonly Reading[][],
    cells: string,
  ): Promise<ReadonlyMap<number, number>> {
    const { signal } = this.context;
    const { url, layout } = pieces[0]!.file;
    const { connection } = await this.lease;
    signal.throwIfAborted();
    const { rowCounts, answers } = await checkCells(connection, cells, readings, layout.delimiter).catch(
      (cause: unknown) => {
        signal.throwIfAborted();
        const which = `${url}${pieces.at(-1)!.file.url === url ? '' : ' or a file after it'}`;
        throw new PipelineError(
          'FILE_UNREADABLE',
          `${which} cannot be read, or changed while it was read: ${describeDuckDBError(cause, sourcesOf(pieces))}`,
          { cause },
        );
      },
    );
    for (const [at, { hasValues, findings }] of answers.entries()) {
      const column = columns[at]!;
      column.hasValues ||= hasValues;
      for (const [reading, finding] of findings) {
        if (finding.misfit) column.learn(reading, finding);
        else fitting[at]!.set(reading, finding);
      }
    }
    return rowCounts;
  }
}
