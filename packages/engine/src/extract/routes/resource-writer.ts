import { leaseEmbedded } from '@millrace/columnar';
import {
  PipelineError,
  pageLength,
  type ArrowPage,
  type CallRows,
  type Page,
  type RowsPage,
  type ScanPage,
} from '@millrace/core';
import { applyCursorInSql, type RowsAt } from '../screening/cursor-in-sql.js';
import { keyText } from '../../incremental/row-hash.js';
import { NO_ROWS, type PlacedEvent, type ParentPage } from '../../lineage/lineage.js';
import type { RowCounts } from '../../packages/manifest.js';
import { checkMarkers } from '../screening/markers-in-sql.js';
import { tryFastPath } from './fast-path.js';
import { JsonLinesRoute } from './jsonl-route.js';
import type { PackageOutput } from '../output/package-output.js';
import type { TablePart, RootOutput } from '../output/root-output.js';
import { CELL_BYTES } from '../../normalize/row-walk.js';
import { RowWriter } from './row-writer.js';
import type { RunningCall, RunningInvocation } from '../scheduling/running-call.js';
import type { RunningResource } from '../scheduling/running-resource.js';
import { scanToParts } from './scan-route.js';
import { PageScreening } from '../screening/page-screening.js';

/** Where the pages of a unit's resource come from. */
export interface PageOrigin {
  readonly call: RunningCall;
  readonly reading: RunningInvocation;
}

/** Sends the pages of one resource down the route that suits each, into one package. */
export class ResourceWriter {
  /** Rows that passed the cursor. */
  rows = 0;
  private quarantinedRows = 0;
  private jsonLines: JsonLinesRoute | undefined;
  private readonly rowWriter: RowWriter;
  /** Keys of the user's, which wait for their columns' last types. */
  private readonly sparedKeys: unknown[][] = [];
  private readonly reloadedGroups: string[] = [];

  constructor(
    private readonly resource: RunningResource,
    private readonly output: PackageOutput,
  ) {
    this.rowWriter = new RowWriter(resource, output);
  }

  /** For a unit's resource. Pages that only DuckDB reads have no rows to hand on. */
  writePage(page: Page, origin: PageOrigin): Promise<ParentPage> {
    return this.output.inTurn(() => this.route(page, origin));
  }

  /** For the pages of a transformer, and for the end of any call. */
  writeCalls(page: RowsPage | ArrowPage, origins: readonly CallRows[]): Promise<ParentPage> {
    return this.output.inTurn(async () => {
      this.resource.signal.throwIfAborted();
      await this.drainJsonLines();
      const traced = await this.writeVisible(page, origins);
      const ended = origins.filter(({ invocation: reading }) => !reading).map(({ call }) => call as RunningCall);
      const events = ended.flatMap((call) => this.endCall(call, pageLength(traced.page)));
      return events.length > 0 ? { ...traced, events: [...traced.events, ...events] } : traced;
    });
  }

  /** Opens the tables that a load touches even without rows for them, and adds the keys that have waited. */
  async finish(): Promise<void> {
    const { plan, spec, refresh, incrementalState: progress } = this.resource;
    await this.drainJsonLines();
    await this.takeQuarantined();
    if (!plan.bit) return;
    const emptiesTables = refresh || plan.isSnapshot || progress.retakesSnapshot();
    if (typeof spec.options.table !== 'function' || emptiesTables) this.rowWriter.allOutputs();
    this.checkOwnProgress();
    const sparedPaths = plan.key(plan.key('primaryKey').length > 0 ? 'primaryKey' : 'mergeKey');
    for (const values of this.sparedKeys)
      for (const output of this.rowWriter.allOutputs()) output.addUserKey('spares', sparedPaths, values);
    for (const url of this.reloadedGroups)
      for (const output of this.rowWriter.allOutputs()) output.addUserKey('deletes', plan.key('mergeKey'), [url]);
    this.deleteRewrittenFiles();
  }

  /** The root tables that it writes. */
  get tables(): string[] {
    return this.output.listOutputs(this.resource.spec).map(({ evolution }) => evolution.rootName);
  }

  async settle(): Promise<void> {
    await this.jsonLines?.settle();
  }

  get counts(): RowCounts {
    const walks = this.output.listOutputs(this.resource.spec).map(({ walk }) => walk);
    const sum = (count: 'discardedRows' | 'discardedValues'): number =>
      walks.reduce((total, walk) => total + walk[count], 0);
    const counts = {
      quarantinedRows: this.quarantinedRows,
      discardedRows: sum('discardedRows'),
      discardedValues: sum('discardedValues'),
    };
    return Object.fromEntries(Object.entries(counts).filter(([, count]) => count > 0));
  }

  private async route(page: Page, origin: PageOrigin): Promise<ParentPage> {
    this.resource.signal.throwIfAborted();
    const writeRows = (rows: RowsPage | ArrowPage): Promise<ParentPage> =>
      this.writeVisible(rows, [{ call: origin.call, invocation: origin.reading, count: pageLength(rows) }]);
    if (page.kind === 'jsonl') {
      const sink = {
        writeRows,
        findRoom: (bytes: number) => this.output.findRoom(bytes),
        addParts: (found: readonly TablePart[], rowsAt: (numbers: readonly number[]) => unknown[]) =>
          this.addJsonParts(found, origin, rowsAt),
      };
      this.jsonLines ??= new JsonLinesRoute(this.rowWriter.outputFor(undefined), sink, this.resource.signal);
      await this.jsonLines.write(page);
      // Stopping early and committing in pieces both need to know where the rows stand.
      if (this.resource.spec.options.incremental?.rowOrder) await this.jsonLines.drain();
      return NO_ROWS;
    }
    await this.jsonLines?.drain();
    if (page.kind !== 'scan') return writeRows(page);
    if (!(await this.writeScan(page, origin))) for await (const rows of page.rows()) await writeRows(rows);
    return NO_ROWS;
  }

  /** The route belongs to one reading, so the next gets a new one. */
  private async drainJsonLines(): Promise<void> {
    await this.jsonLines?.drain();
    this.jsonLines = undefined;
  }

  /** Gives the events that the end of a call brings: a file that loads again replaces its group, even with no rows. */
  private endCall(call: RunningCall, rowCount: number): PlacedEvent[] {
    const { plan, spec } = this.resource;
    call.saveCursors();
    const groups = call.begun.splice(0).flatMap((reading) => reading.reloadedGroups);
    for (const { url, targets } of groups) if (targets & plan.bit) this.reloadedGroups.push(url);
    // The key of a routed row has its table in it, which a file without rows does not tell.
    if (typeof spec.options.table === 'function') return [];
    return groups.map(({ url, targets }) => ({
      before: rowCount,
      event: { type: 'replaced', plan, kind: 'mergeKey', key: keyText([url]), targets },
    }));
  }

  /** A transformer that keeps its own place gives only new rows, which cannot take the place of those it gave before. */
  private checkOwnProgress(): void {
    const { plan, spec, incrementalState: progress } = this.resource;
    const [own] = progress.positions;
    if (!plan.parent || !own || !(own.hasState || own.files.isUsed)) return;
    if (!spec.follows) {
      for (const output of this.output.listOutputs(spec)) output.dropDeletions(plan.links.map(({ column }) => column));
    } else if (plan.disposition !== 'append') {
      throw new PipelineError(
        'INVALID_OPTION',
        `Transformer "${spec.name}" keeps ${own.hasState ? 'ctx.state' : 'incremental files'}, so a call may give only its new rows, and following "${plan.parent.name}" would delete the earlier ones. Give it a "writeDisposition", such as 'append'.`,
      );
    }
  }

  private deleteRewrittenFiles(): void {
    for (const { files } of this.resource.incrementalState.positions) {
      if (files.staleLoads.size + files.staleFiles.length === 0) continue;
      for (const output of this.rowWriter.allOutputs()) {
        for (const loadId of files.staleLoads) this.output.deleteOwnRows(this.resource, output, loadId);
        for (const { fileColumn, url } of files.staleFiles) output.addUserKey('deletes', [fileColumn], [url]);
      }
      files.staleLoads.clear();
      files.staleFiles.length = 0;
    }
  }

  private count(rows: number): void {
    this.rows += rows;
    this.resource.noteRows(rows);
  }

  /** Moves the bad rows that have been found into the package. */
  async takeQuarantined(): Promise<void> {
    for (const row of this.resource.badRows.waiting.splice(0)) {
      this.output.quarantine(row);
      this.quarantinedRows++;
      if (this.output.isFullAfter(1, 0, this.resource.settings)) await this.output.flush();
    }
  }

  private async writeVisible(page: RowsPage | ArrowPage, origins: readonly CallRows[]): Promise<ParentPage> {
    const screening = new PageScreening(this.resource, this.resource.locate(page), origins);
    await screening.check();
    await this.rowWriter.write(screening);
    const traced = screening.conclude();
    for (const values of screening.sparedKeys) this.sparedKeys.push(values);
    this.count(screening.places.length);
    await this.takeQuarantined();
    await this.resource.yieldToEventLoop();
    return traced;
  }

  private async writeScan(page: ScanPage, origin: PageOrigin): Promise<boolean> {
    const output = this.rowWriter.outputFor(undefined);
    async function* rowsAt(_numbers: readonly number[], query: string): AsyncGenerator<readonly unknown[]> {
      for await (const { rows } of page.rows(query)) yield rows;
    }
    const hasRoom =
      page.plainBytes !== undefined && (await this.output.findRoom(page.plainBytes + page.rowCount * CELL_BYTES));
    const lease = await leaseEmbedded(this.resource.session.settings, this.resource.signal);
    try {
      const pieces = await tryFastPath(output.evolution, async () => {
        const found = await scanToParts(output, page, hasRoom, lease.connection);
        return this.admit(output, found, origin, rowsAt).catch(async (error: unknown) => {
          await output.files.discard(found.map(({ part }) => part));
          throw error;
        });
      });
      if (pieces) await this.addParts(output, pieces);
      return pieces !== undefined;
    } finally {
      lease.release();
    }
  }

  private async addJsonParts(
    found: readonly TablePart[],
    origin: PageOrigin,
    rowsAt: (numbers: readonly number[]) => unknown[],
  ): Promise<boolean> {
    const output = this.rowWriter.outputFor(undefined);
    const admit = (): Promise<readonly TablePart[]> =>
      this.admit(output, found, origin, (numbers) => [rowsAt(numbers)]);
    const pieces = await tryFastPath(output.evolution, admit);
    if (pieces) await this.addParts(output, pieces);
    return pieces !== undefined;
  }

  /** What `Screening` is to rows that code can see. Such a resource has one table, and so one cursor. */
  private async admit(
    output: RootOutput,
    pieces: readonly TablePart[],
    { call, reading }: PageOrigin,
    rowsAt: RowsAt,
  ): Promise<readonly TablePart[]> {
    const { markers, session, signal } = this.resource;
    const [position] = reading.positions;
    const cursor = position && call.cursorFor(position);
    if (!cursor && markers.length === 0) return pieces;
    const lease = await leaseEmbedded(session.settings, signal);
    try {
      await checkMarkers(markers, output, pieces, lease.connection);
      return cursor ? await applyCursorInSql(cursor, output, pieces, rowsAt, lease.connection) : pieces;
    } finally {
      lease.release();
    }
  }

  private async addParts(output: RootOutput, pieces: readonly TablePart[]): Promise<void> {
    await this.output.flush();
    await output.addParts(pieces);
    this.count(pieces[0]?.part.rows ?? 0);
  }
}
