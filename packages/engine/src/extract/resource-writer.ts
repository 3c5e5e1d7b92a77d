import { leaseEmbedded } from '@millrace/columnar';
import {
  keepFraction,
  messageOf,
  rowsOf,
  sizeOf,
  type ArrowPage,
  type BadRow,
  type Page,
  type ResourceSpec,
  type RowsPage,
  type ScanPage,
  type SourceType,
} from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';
import { admitPage, keepRows, type Locate } from '../incremental/admit-page.js';
import { admitPieces, type RowsAt } from '../incremental/admit-pieces.js';
import type { Cursor } from '../incremental/cursor.js';
import type { RowCounts } from '../packages/manifest.js';
import { describeValue, RowProblem } from '../schema/values.js';
import { writeBatch } from './arrow-route.js';
import { tryFastPath } from './fast-path.js';
import { JsonLinesRoute } from './jsonl-route.js';
import { rootTableName, type OutputContext, type PackageOutput } from './package-output.js';
import type { Piece, RootOutput } from './root-output.js';
import { CELL_BYTES } from './row-walk.js';
import type { RunningResource } from './running-resource.js';
import { scanPieces } from './scan-route.js';
import { validatePage } from './validate.js';

const NO_ROWS: RowsPage = { kind: 'rows', rows: [] };

/** Sends the pages of one resource down the route that suits each, into one package. */
export class ResourceWriter {
  /** Rows that passed the cursor. */
  rows = 0;
  private quarantinedRows = 0;
  private jsonLines: JsonLinesRoute | undefined;
  private readonly spec: ResourceSpec;
  private readonly outputsByName = new Map<string, RootOutput>();

  constructor(
    private readonly resource: RunningResource,
    private readonly output: PackageOutput,
    private readonly context: OutputContext,
    /** For a resource. A transformer's cursors have seen its pages before they get here. */
    private readonly cursor: Cursor | undefined,
  ) {
    this.spec = resource.spec;
  }

  /** Resolves to the rows that were accepted. Pages that only DuckDB reads have none to show. */
  write(page: Page): Promise<RowsPage | ArrowPage> {
    return this.output.inTurn(() => this.route(page));
  }

  private async route(page: Page): Promise<RowsPage | ArrowPage> {
    this.resource.signal.throwIfAborted();
    if (page.kind === 'jsonl') {
      const sink = {
        writeRows: (rows: RowsPage) => this.writeVisible(rows),
        findRoom: (bytes: number) => this.output.findRoom(bytes),
        addPieces: this.addJsonPieces,
      };
      this.jsonLines ??= new JsonLinesRoute(this.outputFor(undefined), sink, this.resource.signal);
      await this.jsonLines.write(page);
      // Stopping early and committing in pieces both need to know where the rows stand.
      if (this.spec.options.incremental?.rowOrder) await this.jsonLines.drain();
      return NO_ROWS;
    }
    await this.jsonLines?.drain();
    if (page.kind !== 'scan') return this.writeVisible(page);
    if (!(await this.writeScan(page))) for await (const rows of page.rows()) await this.writeVisible(rows);
    return NO_ROWS;
  }

  /** Opens the tables that a load touches even without rows for them. */
  async finish(): Promise<void> {
    await this.jsonLines?.drain();
    await this.takeQuarantined();
    const { table, selected, writeDisposition } = this.spec.options;
    if (selected !== false && typeof table !== 'function') this.outputFor(undefined);
    if (
      selected !== false &&
      typeof table === 'function' &&
      (this.resource.refresh || writeDisposition === 'replace' || writeDisposition === 'scd2')
    ) {
      for (const name of this.resource.progress.tables) this.output.root(this.spec, name);
    }
  }

  /** The root tables that it writes. */
  get tables(): string[] {
    return this.output.outputsOf(this.spec).map(({ evolution }) => evolution.rootName);
  }

  async settle(): Promise<void> {
    await this.jsonLines?.settle();
  }

  get counts(): RowCounts {
    const walks = this.output.outputsOf(this.spec).map(({ walk }) => walk);
    const sum = (count: 'discardedRows' | 'discardedValues'): number =>
      walks.reduce((total, walk) => total + walk[count], 0);
    const counts = {
      quarantinedRows: this.quarantinedRows,
      discardedRows: sum('discardedRows'),
      discardedValues: sum('discardedValues'),
    };
    return Object.fromEntries(Object.entries(counts).filter(([, count]) => count > 0));
  }

  private readonly reject = (bad: BadRow): void => this.resource.badRows.reject(bad);

  private count(rows: number): void {
    this.rows += rows;
    this.resource.noteRows(rows);
  }

  private outputFor(row: unknown): RootOutput {
    const { table = this.spec.name } = this.spec.options;
    let name: unknown = table;
    if (typeof table === 'function') {
      try {
        name = table(row);
      } catch (error) {
        throw new RowProblem(`The "table" function threw: ${messageOf(error)}.`);
      }
    }
    if (typeof name !== 'string' || name === '')
      throw new RowProblem(`The "table" function gave ${describeValue(name)}. It must give a table's name.`);
    let output = this.outputsByName.get(name);
    if (!output)
      this.outputsByName.set(name, (output = this.output.root(this.spec, rootTableName(name, this.context))));
    return output;
  }

  private async takeQuarantined(): Promise<void> {
    for (const row of this.resource.badRows.waiting.splice(0)) {
      this.output.quarantine(row);
      this.quarantinedRows++;
      if (this.output.isFullAfter(1, 0, this.resource.settings)) await this.output.flush();
    }
  }

  private async writeVisible(incoming: RowsPage | ArrowPage): Promise<RowsPage | ArrowPage> {
    const { validate, selected } = this.spec.options;
    const arrived = this.resource.locate(incoming);
    const admitted = this.cursor && admitPage(this.cursor, arrived, this.reject);
    const { page: wanted, locate } = admitted ?? arrived;
    const valid = validate && (await validatePage(validate, rowsOf(wanted), locate, this.reject));
    const located = valid ?? { page: wanted, locate };
    const { page } = located;
    const dropped = new Set<number>();
    if (selected !== false)
      await (page.kind === 'arrow'
        ? this.writeArrow(page.batch, located.locate, dropped)
        : this.writeRows(page, located.locate, dropped));
    const loaded = valid && new Set(valid.indices.filter((_, index) => !dropped.has(index)));
    const hasLoaded = (index: number): boolean => loaded?.has(index) ?? !dropped.has(index);
    if (admitted) admitted.advance(hasLoaded);
    else this.resource.noteWritten(wanted, hasLoaded);
    this.count(sizeOf(page));
    await this.takeQuarantined();
    await this.resource.breathe();
    return dropped.size === 0
      ? page
      : keepRows(
          located,
          Array.from({ length: sizeOf(page) }, (_, index) => index).filter((index) => !dropped.has(index)),
        ).page;
  }

  /** In slices that fit the buffers, however large the batch. */
  private async writeArrow(batch: RecordBatch, locate: Locate, dropped: Set<number>): Promise<void> {
    const { settings } = this.resource;
    const rowBytes = Math.max(batch.data.byteLength / Math.max(1, batch.numRows), batch.numCols * CELL_BYTES);
    const size = Math.max(
      1,
      Math.floor(Math.min(settings.pageSize, settings.loaderFileSize, this.output.bufferLimit / 2 / rowBytes)),
    );
    for (let start = 0; start === 0 || start < batch.numRows; start += size) {
      const slice = size >= batch.numRows ? batch : batch.slice(start, Math.min(start + size, batch.numRows));
      const bytes =
        typeof this.spec.options.table === 'function'
          ? undefined
          : await writeBatch(this.outputFor(undefined).evolution, slice);
      const droppedHere = new Set<number>();
      if (bytes === undefined)
        await this.writeRows(
          rowsOf({ kind: 'arrow', batch: slice }, keepFraction),
          (index) => locate(start + index),
          droppedHere,
        );
      else if (this.output.isFullAfter(slice.numRows, bytes, settings)) await this.output.flush();
      for (const index of droppedHere) dropped.add(start + index);
    }
  }

  private async writeRows({ rows, fields }: RowsPage, locate: Locate, dropped: Set<number>): Promise<void> {
    const stated: SourceType | undefined = fields && { type: 'struct', fields };
    for (let index = 0; index < rows.length;) {
      index = this.walkUntilFull(rows, index, stated, locate, dropped);
      if (this.output.isFullAfter(0, 0, this.resource.settings)) await this.output.flush();
    }
  }

  /** The hot loop, kept apart from any `await`. Gives the index of the first row that it left. */
  private walkUntilFull(
    rows: readonly unknown[],
    start: number,
    stated: SourceType | undefined,
    locate: Locate,
    dropped: Set<number>,
  ): number {
    const fixed = typeof this.spec.options.table === 'function' ? undefined : this.outputFor(undefined);
    for (let index = start; index < rows.length; index++) {
      const row = rows[index];
      try {
        const { walk } = fixed ?? this.outputFor(row);
        const before = walk.bufferedBytes;
        if (!walk.write(row, stated)) dropped.add(index);
        if (this.output.isFullAfter(1, walk.bufferedBytes - before, this.resource.settings)) return index + 1;
      } catch (error) {
        if (!(error instanceof RowProblem)) throw error;
        this.resource.badRows.reject({ position: locate(index), reason: error.message, row }, error.code);
        dropped.add(index);
      }
    }
    return rows.length;
  }

  private async writeScan(page: ScanPage): Promise<boolean> {
    const output = this.outputFor(undefined);
    async function* rowsAt(_numbers: readonly number[], query: string): AsyncGenerator<readonly unknown[]> {
      for await (const { rows } of page.rows(query)) yield rows;
    }
    const hasRoom =
      page.plainBytes !== undefined && (await this.output.findRoom(page.plainBytes + page.rowCount * CELL_BYTES));
    const lease = await leaseEmbedded(this.context.settings, this.resource.signal);
    try {
      const pieces = await tryFastPath(output.evolution, async () => {
        const found = await scanPieces(output, page, hasRoom, lease.connection);
        return this.admit(output, found, rowsAt).catch(async (error: unknown) => {
          await output.files.discard(found.map(({ part }) => part));
          throw error;
        });
      });
      if (pieces) await this.addPieces(output, pieces);
      return pieces !== undefined;
    } finally {
      lease.release();
    }
  }

  private readonly addJsonPieces = async (
    found: readonly Piece[],
    rowsAt: (numbers: readonly number[]) => unknown[],
  ): Promise<boolean> => {
    const output = this.outputFor(undefined);
    const pieces = await tryFastPath(output.evolution, () => this.admit(output, found, (numbers) => [rowsAt(numbers)]));
    if (pieces) await this.addPieces(output, pieces);
    return pieces !== undefined;
  };

  private async admit(output: RootOutput, pieces: readonly Piece[], rowsAt: RowsAt): Promise<readonly Piece[]> {
    if (!this.cursor) return pieces;
    const lease = await leaseEmbedded(this.context.settings, this.resource.signal);
    try {
      return await admitPieces(this.cursor, output, pieces, rowsAt, lease.connection);
    } finally {
      lease.release();
    }
  }

  private async addPieces(output: RootOutput, pieces: readonly Piece[]): Promise<void> {
    await this.output.flush();
    await output.addPieces(pieces);
    this.count(pieces[0]?.part.rows ?? 0);
  }
}
