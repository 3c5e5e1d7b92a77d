import { allColumnsSql, type DuckDBLease } from '@millrace/columnar';
import { explainShortage, isOutOfMemory } from '@millrace/connector/duckdb/shortage';
import { PipelineError, type InternalReadContext } from '@millrace/core';
import { describeDuckDBError } from '../downloads.js';
import { classify } from '../missing-header.js';
import type { FileBundles } from './bundles.js';
import type { CellFormat } from './cell-format.js';
import { checkCells, type CellChecks } from './check-cells.js';
import type { CsvColumn, FormatCheck } from './column.js';
import type { CsvColumns } from './columns.js';
import type { CsvFile } from './inspect.js';
import type { CsvLayout } from './layout.js';
import type { GroupPacker } from './part-list.js';
import { groupByScan, isTemporary, listSources, type CsvPart, type ScanGroup } from './parts.js';
import { suspectRowSql } from './row-signs.js';
import { cellsSql } from './scan-sql.js';

/** One column of a batch, with the formats that all its cells in the batch were found to fit. */
interface BatchColumn {
  readonly column: CsvColumn;
  readonly fitting: Map<CellFormat, FormatCheck>;
}

/** Parts that share a scan. */
interface ProfiledBatch {
  getParts: () => ScanGroup;
  /** The columns, in the order of the layout's cells. */
  readonly columns: readonly BatchColumn[];
}

/** Says which formats to check a column against. */
type FormatSelector = (column: BatchColumn) => readonly CellFormat[];

const createBatch = (parts: ScanGroup, columns: readonly BatchColumn[]): ProfiledBatch => ({
  getParts: () => parts,
  columns,
});

const NO_DIGITS: FormatCheck = { whole: 0, scale: 0 };

function widen(a: FormatCheck, b: FormatCheck): FormatCheck {
  return { whole: Math.max(a.whole, b.whole), scale: Math.max(a.scale, b.scale) };
}

/** Keeps only the formats that `other` has too, and widens their digits to cover both. */
function intersectInto(
  fitting: Map<CellFormat, FormatCheck>,
  other: ReadonlyMap<CellFormat, FormatCheck> | undefined,
): void {
  for (const [format, check] of fitting) {
    const otherCheck = other?.get(format);
    if (otherCheck) fitting.set(format, widen(check, otherCheck));
    else fitting.delete(format);
  }
}

function splitInHalves(parts: ScanGroup): ScanGroup[] {
  const half = Math.ceil(parts.length / 2);
  return [parts.slice(0, half), parts.slice(half)].filter((group): group is ScanGroup => group.length > 0);
}

/** Whether the header, in any case and order, would be a misfit in any column of numbers, dates or booleans. */
function showsAsMisfit({ names, furtherHeaderRows }: CsvLayout, nullValues: readonly string[]): boolean {
  const nulls = nullValues.map((value) => value.toLowerCase());
  const isWord = (name: string): boolean =>
    classify(name) === 'name' && !/\d/.test(name) && !nulls.includes(name.toLowerCase());
  return furtherHeaderRows.length === 0 && names.every(isWord);
}

const hasMisfit = (checks: ReadonlyMap<CellFormat, FormatCheck> | undefined): boolean =>
  [...(checks?.values() ?? [])].some(({ misfit }) => misfit);

/** Checks every cell of every file against the formats that its column could have, until each column's is known. */
export class Profiler {
  /** The files with a row that may be a subtotal or a row of units. */
  readonly suspectFiles: Set<CsvFile> = new Set();
  private readonly batches = new Set<ProfiledBatch>();
  /** The batches whose parts have not been packed. */
  private readonly held = new Set<ProfiledBatch>();
  /** The batches that read temporary files which are still on disk: those that are held, and the others. */
  private readonly temporary: ProfiledBatch[] = [];
  private readonly packedTemporary: ProfiledBatch[] = [];

  constructor(
    private readonly lease: Promise<DuckDBLease>,
    private readonly columns: CsvColumns,
    private readonly bundles: FileBundles,
    private readonly nullValues: readonly string[],
    private readonly context: InternalReadContext,
  ) {}

  /** Counts the rows and checks the likeliest formats. Gives the parts that DuckDB could read. */
  async tryToScan(parts: readonly CsvPart[]): Promise<ReadonlySet<CsvPart>> {
    const readable = new Set<CsvPart>();
    // A group that fails is halved until the parts at fault stand alone. The caller makes clean copies of those, which
    // either removes the cause or names it.
    const attempt = async (group: ScanGroup): Promise<void> => {
      try {
        await this.addBatch(group);
        for (const part of group) readable.add(part);
      } catch {
        this.context.signal.throwIfAborted();
        const [{ bundle }] = group;
        if (bundle) this.bundles.remove(bundle.file);
        if (group.length > 1) for (const half of splitInHalves(group)) await attempt(half);
      }
    };
    for (const group of groupByScan(parts)) await attempt(group);
    return readable;
  }

  /** Does the same for parts that must be readable. */
  async scan(parts: readonly CsvPart[]): Promise<void> {
    for (const group of groupByScan(parts)) await this.addBatch(group);
  }

  /** Lets go of the parts so far, which have been packed. */
  releaseParts(packGroup: GroupPacker): void {
    for (const batch of this.mergeBatches(this.temporary.splice(0))) this.packedTemporary.push(batch);
    for (const batch of this.held) batch.getParts = packGroup(batch.getParts());
    this.held.clear();
  }

  /**
   * Checks the temporary parts against every format that a later file could call for. Gives those parts, which may then
   * be deleted.
   */
  async *finishTemporary(): AsyncGenerator<CsvPart[]> {
    const batches = [...this.packedTemporary.splice(0), ...this.mergeBatches(this.temporary.splice(0))];
    for (const batch of batches) {
      await this.checkShortIntegers(batch);
      const selectCandidates: FormatSelector = ({ column }) => column.candidates;
      // A format that failed only for want of a cleaning rule is still a candidate.
      while (await this.checkMissing(batch, selectCandidates));
      yield batch.getParts().filter(isTemporary);
    }
  }

  /** Call this once every part has been scanned. Afterwards, no column has a format left to verify. */
  async verifyFormats(): Promise<void> {
    await this.verifyContenders();
    const hasDecimalCommas = this.columns.all.some((column) => column.hasDecimalCommas);
    for (const column of this.columns.all) column.suspectThousands(hasDecimalCommas);
    await this.verifyContenders();
  }

  /** Short whole numbers fit most formats. The one furthest from zero shows which, so only that one is checked. */
  private async checkShortIntegers(batch: ProfiledBatch): Promise<void> {
    const isShort = ({ fitting }: BatchColumn): boolean =>
      [...fitting.keys()].some(({ isSafeInteger }) => isSafeInteger);
    const furthest = batch.columns.map((column, index) => {
      const cell = `t${index}`;
      return isShort(column) ? `arg_max(${cell}, abs(${cell}::BIGINT)) AS ${cell}` : `NULL::VARCHAR AS ${cell}`;
    });
    await this.checkMissing(
      batch,
      (batchColumn) => (isShort(batchColumn) ? batchColumn.column.candidates : []),
      (cells) => `SELECT 0 AS file_index, ${furthest.join(', ')} FROM (${cells})`,
    );
  }

  /**
   * Makes fewer and larger batches, since preparing a query of many checks takes longer than running it on a segment.
   */
  private mergeBatches(batches: readonly ProfiledBatch[]): ProfiledBatch[] {
    for (const batch of batches) {
      this.batches.delete(batch);
      this.held.delete(batch);
    }
    const batchByPart = new Map(batches.flatMap((batch) => batch.getParts().map((part) => [part, batch])));
    return groupByScan(batchByPart.keys()).map((parts) => {
      const sources = [...new Set(parts.flatMap((part) => batchByPart.get(part) ?? []))];
      const columns = this.columns.forLayout(parts[0].file.layout).map((column, index) => {
        const [first, ...others] = sources.map((source) => source.columns[index]?.fitting);
        const fitting = new Map(first);
        for (const other of others) intersectInto(fitting, other);
        return { column, fitting };
      });
      const merged = createBatch(parts, columns);
      this.batches.add(merged);
      this.held.add(merged);
      return merged;
    });
  }

  /** Each round checks the formats in contention on all batches. One that fails makes way for the column's next. */
  private async verifyContenders(): Promise<void> {
    for (;;) {
      // For each column, the formats of this round, with the digits that their cells need.
      const round = new Map<CsvColumn, Map<CellFormat, FormatCheck>>();
      for (const column of this.columns.all) {
        const formats = column.unverified();
        if (formats.length > 0) round.set(column, new Map(formats.map((format) => [format, NO_DIGITS])));
      }
      if (round.size === 0) return;

      const stillInContention: FormatSelector = ({ column }) =>
        [...(round.get(column)?.keys() ?? [])].filter((format) => column.candidates.includes(format));
      for (const batch of this.batches) {
        await this.checkMissing(batch, stillInContention);
        for (const { column, fitting } of batch.columns) {
          const checks = round.get(column);
          if (checks) intersectInto(checks, fitting);
        }
      }
      for (const [column, checks] of round) {
        for (const [format, check] of checks) if (column.candidates.includes(format)) column.addCheck(format, check);
      }
    }
  }

  private async addBatch(parts: ScanGroup): Promise<void> {
    const columns = this.columns.forLayout(parts[0].file.layout);
    const batch = createBatch(
      parts,
      columns.map((column) => ({ column, fitting: new Map() })),
    );
    // Only a clean copy can leave out a header that comes again among the rows.
    const hasFormats = columns.some((column) => column.unverified().length > 0);
    const isHeaderMisfit = hasFormats && showsAsMisfit(parts[0].file.layout, this.nullValues);
    const cells = this.cleanCellsSql(batch, parts[0].kind !== 'copy' && !isHeaderMisfit);
    const rowCounts = await this.runChecks(batch, ({ column }) => column.unverified(), cells, true);
    for (const [index, part] of parts.entries()) part.rowCount = rowCounts.get(index) ?? 0;
    this.batches.add(batch);
    this.held.add(batch);
    if (parts.some(isTemporary)) this.temporary.push(batch);
  }

  private cleanCellsSql({ getParts, columns }: ProfiledBatch, refusesHeader = false): string {
    const cells = cellsSql(getParts(), this.nullValues, { refusesHeader });
    if (columns.every(({ column }) => column.rules.length === 0)) return cells;
    const cleaned = columns.map(({ column }, index) => [`t${index}`, column.cleanSql(`t${index}`)] as const);
    return `SELECT ${allColumnsSql(cleaned)} FROM (${cells})`;
  }

  /**
   * Scans a batch again if a selected format has not been checked on it, and tells whether it did. `narrow` can pick
   * the cells to check.
   */
  private async checkMissing(
    batch: ProfiledBatch,
    select: FormatSelector,
    narrow: (cells: string) => string = (cells) => cells,
  ): Promise<boolean> {
    const selectMissing: FormatSelector = (column) => select(column).filter((format) => !column.fitting.has(format));
    if (batch.columns.every((column) => selectMissing(column).length === 0)) return false;
    await this.runChecks(batch, selectMissing, narrow(this.cleanCellsSql(batch)));
    return true;
  }

  /** Runs one scan, and records what it finds. Gives the number of rows in each part, by its index. */
  private async runChecks(
    { getParts, columns }: ProfiledBatch,
    select: FormatSelector,
    cells: string,
    isFirstScan = false,
  ): Promise<ReadonlyMap<number, number>> {
    const { signal } = this.context;
    const parts = getParts();
    const { url, layout } = parts[0].file;
    const requests = columns.map((column) => ({ ...column, formats: select(column), rules: column.column.rules }));
    const lease = await this.lease;
    signal.throwIfAborted();
    const explainFailure = (cause: unknown): never => {
      signal.throwIfAborted();
      const subject = parts.every(({ file }) => file.url === url) ? url : `${url} or a file after it`;
      if (isOutOfMemory(cause)) throw explainShortage(`read ${subject}`, cause, this.context.settings);
      const reason = describeDuckDBError(cause, listSources(parts));
      const message = `${subject} cannot be read, or changed while it was read: ${reason}`;
      throw new PipelineError('FILE_UNREADABLE', message, { cause });
    };
    const isSuspect = isFirstScan ? suspectRowSql(layout, (at) => requests[at]?.formats.length === 0) : undefined;
    const check = (): Promise<CellChecks<(typeof requests)[number]>> =>
      checkCells(lease.connection, cells, requests, layout.delimiter, isSuspect);
    const { rowCounts, suspectCounts, results } = await check()
      .catch(async (error: unknown) => {
        // Each column has vectors for its reading, and as many again for its checks.
        if (isOutOfMemory(error) && (await lease.enlarge(2 * requests.length))) return check();
        throw error;
      })
      .catch(explainFailure);
    this.noteSuspects(parts, suspectCounts);
    if (isFirstScan && results.some(({ checks }) => hasMisfit(checks))) {
      // A misfit may be a name, a label or a unit, which the scan has not looked for in that column.
      const isMisfitSuspect = suspectRowSql(layout, (at) => hasMisfit(results[at]?.checks));
      const guarded = cellsSql(parts, this.nullValues, { refusesHeader: parts[0].kind !== 'copy' });
      const second = checkCells(lease.connection, guarded, [{ formats: [] }], layout.delimiter, isMisfitSuspect);
      this.noteSuspects(parts, (await second.catch(explainFailure)).suspectCounts);
    }
    for (const { column, fitting, rules, hasValues, checks } of results) {
      for (const [format, check] of checks) {
        if (check.misfit) column.addMisfit(format, check.misfit, rules);
        else fitting.set(format, check);
      }
      // Under new rules, cells of only spaces may turn out to be null. The next scan tells.
      if (column.rules.length === rules.length) column.hasValues ||= hasValues;
    }
    return rowCounts;
  }

  private noteSuspects(parts: ScanGroup, counts: ReadonlyMap<number, number>): void {
    for (const [index, { file }] of parts.entries()) if (counts.has(index)) this.suspectFiles.add(file);
  }
}
