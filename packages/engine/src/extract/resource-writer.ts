import { leaseEmbedded } from '@millrace/columnar';
import { messageOf, rowsOf, type ArrowPage, type BadRow, type Page, type ResourceSpec, type RowsPage, type ScanPage, type SourceType } from '@millrace/core';
import { admitPage, keepRows, sizeOf, type Located } from '../incremental/admit-page.js';
import { admitPieces, type RowsAt } from '../incremental/admit-pieces.js';
import type { Cursor } from '../incremental/cursor.js';
import type { RowCounts } from '../packages/manifest.js';
import { describeValue, RowProblem } from '../schema/values.js';
import { writeBatch } from './arrow-route.js';
import { tryFastPath } from './fast-path.js';
import { JsonLinesRoute } from './jsonl-route.js';
import { rootTableName, type OutputContext, type PackageOutput } from './package-output.js';
import type { Piece, RootOutput } from './root-output.js';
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
  private readonly pageSize: number;
  private readonly outputsByName = new Map<string, RootOutput>();

  constructor(
    private readonly resource: RunningResource,
    private readonly output: PackageOutput,
    private readonly context: OutputContext,
    /** For a resource. A transformer's cursors have seen its pages before they get here. */
    private readonly cursor: Cursor | undefined,
  ) {
    this.spec = resource.spec;
    this.pageSize = Math.min(resource.settings.pageSize, context.settings.loaderFileSize);
  }

  /** Resolves to the rows that were accepted. Pages that only DuckDB reads have none to show. */
  write(page: Page): Promise<RowsPage | ArrowPage> {
    return this.output.inTurn(() => this.route(page));
  }

  private async route(page: Page): Promise<RowsPage | ArrowPage> {
    this.resource.signal.throwIfAborted();
    if (page.kind === 'jsonl') {
      const sink = { writeRows: (rows: RowsPage) => this.writeVisible(rows), addPieces: this.addJsonPieces };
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

  /** Opens the tables that a load touches even without rows for them, and gives the names of all that it writes. */
  async finish(): Promise<string[]> {
    await this.jsonLines?.drain();
    await this.takeQuarantined();
    const { table, selected, writeDisposition } = this.spec.options;
    if (selected !== false && typeof table !== 'function') this.outputFor(undefined);
    if (selected !== false && typeof table === 'function' && (this.resource.refresh || writeDisposition === 'replace' || writeDisposition === 'scd2')) {
      for (const name of this.resource.progress.tables) this.output.root(this.spec, name);
    }
    return this.output.outputsOf(this.spec).map(({ evolution }) => evolution.rootName);
  }

  async settle(): Promise<void> {
    await this.jsonLines?.settle();
  }

  get counts(): RowCounts {
    const walks = this.output.outputsOf(this.spec).map(({ walk }) => walk);
    const sum = (count: 'discardedRows' | 'discardedValues'): number => walks.reduce((total, walk) => total + walk[count], 0);
    const counts = { quarantinedRows: this.quarantinedRows, discardedRows: sum('discardedRows'), discardedValues: sum('discardedValues') };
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
    if (typeof name !== 'string' || name === '') throw new RowProblem(`The "table" function gave ${describeValue(name)}. It must give a table's name.`);
    let output = this.outputsByName.get(name);
    if (!output) this.outputsByName.set(name, (output = this.output.root(this.spec, rootTableName(name, this.context))));
    return output;
  }

  private async takeQuarantined(): Promise<void> {
    for (const row of this.resource.badRows.waiting.splice(0)) {
      this.output.quarantine(row);
      this.quarantinedRows++;
      if (this.output.isFullAfter(1, 0, this.pageSize)) await this.output.flush();
    }
  }

  private async writeVisible(incoming: RowsPage | ArrowPage): Promise<RowsPage | ArrowPage> {
    const { validate, selected } = this.spec.options;
    let located = this.resource.locate(incoming);
    if (this.cursor) located = admitPage(this.cursor, located, this.reject);
    if (validate) {
      const page = await validatePage(validate, rowsOf(located.page), located.locate, this.reject);
      located = { page, locate: page.locate };
    }
    const accepted = selected === false || (await this.writeArrow(located.page)) ? located : await this.writeRows(located);
    this.count(sizeOf(located.page));
    await this.takeQuarantined();
    await this.resource.breathe();
    return accepted.page;
  }

  private async writeArrow(page: RowsPage | ArrowPage): Promise<boolean> {
    if (page.kind !== 'arrow' || typeof this.spec.options.table === 'function') return false;
    const bytes = await writeBatch(this.outputFor(undefined).evolution, page.batch);
    if (bytes !== undefined && this.output.isFullAfter(page.batch.numRows, bytes, this.pageSize)) await this.output.flush();
    return bytes !== undefined;
  }

  private async writeRows(located: Located): Promise<Located> {
    const { rows, fields } = rowsOf(located.page);
    const stated: SourceType | undefined = fields && { type: 'struct', fields };
    const dropped = new Set<number>();
    for (let index = 0; index < rows.length; ) {
      index = this.walkUntilFull(rows, index, stated, located, dropped);
      if (this.output.isFullAfter(0, 0, this.pageSize)) await this.output.flush();
    }
    return dropped.size === 0 ? located : keepRows(located, [...rows.keys()].filter((index) => !dropped.has(index)));
  }

  /** The hot loop, kept apart from any `await`. Gives the index of the first row that it left. */
  private walkUntilFull(rows: readonly unknown[], start: number, stated: SourceType | undefined, { locate }: Located, dropped: Set<number>): number {
    const fixed = typeof this.spec.options.table === 'function' ? undefined : this.outputFor(undefined);
    for (let index = start; index < rows.length; index++) {
      const row = rows[index];
      try {
        const { walk } = fixed ?? this.outputFor(row);
        const before = walk.bufferedBytes;
        if (!walk.write(row, stated)) dropped.add(index);
        if (this.output.isFullAfter(1, walk.bufferedBytes - before, this.pageSize)) return index + 1;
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
    const lease = await leaseEmbedded(this.context.settings, this.resource.signal);
    try {
      const pieces = await tryFastPath(output.evolution, async () => {
        const found = await scanPieces(output, page, lease.connection);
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

  private readonly addJsonPieces = async (found: readonly Piece[], rowsAt: (numbers: readonly number[]) => unknown[]): Promise<boolean> => {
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
    await output.addPieces(pieces);
    this.count(pieces[0]?.part.rows ?? 0);
  }
}
