import { leaseEmbedded } from '@millrace/columnar';
import {
  estimateBytes,
  pageLength,
  PipelineError,
  type ArrowPage,
  type CallRows,
  type JsonLinesPage,
  type Page,
  type RowCounts,
  type RowsPage,
  type ScanPage,
} from '@millrace/core';
import { adviseRefresh } from '../../incremental/restart.js';
import { keyText } from '../../incremental/row-hash.js';
import { NO_ROWS, type ParentPage, type PlacedEvent } from '../../lineage/lineage.js';
import { CELL_BYTES } from '../../normalize/row-walk.js';
import { KeyQueue } from '../../spill/key-queue.js';
import type { PackageOutput } from '../output/package-output.js';
import type { KeyEffect, RootOutput, TablePart } from '../output/root-output.js';
import { rowReader } from '../page-rows.js';
import type { RunningCall, RunningInvocation } from '../scheduling/running-call.js';
import type { RunningResource } from '../scheduling/running-resource.js';
import { applyCursorInSql, type ReadSourceRows } from '../screening/cursor-in-sql.js';
import { checkMarkersInSql, countMarkedInSql } from '../screening/markers-in-sql.js';
import { openScreening } from '../screening/open-screening.js';
import { Misfit, tryFastPath } from './fast-path.js';
import { JsonLinesRoute, type JsonLinesSink } from './jsonl-route.js';
import { RowWriter } from './row-writer.js';
import { scanToParts } from './scan-route.js';

/** Where a page of a unit's resource comes from. */
export interface PageOrigin {
  readonly call: RunningCall;
  readonly invocation: RunningInvocation;
}

/**
 * Writes the pages of one resource into one package. Each page takes the route that suits it: rows and Arrow batches
 * are screened and go to the `RowWriter`, while scans and JSONL blocks stay inside DuckDB if they fit.
 */
export class ResourceWriter {
  /** The rows that have passed the cursor. */
  rows = 0;
  private quarantinedRows = 0;
  private jsonLines: JsonLinesRoute | undefined;
  private readonly rowWriter: RowWriter;
  // These two hold values of the user's key columns. They wait for `finish`, when those have their final types.
  private readonly sparedKeys: KeyQueue;
  private readonly reloadedFileUrls: KeyQueue;

  constructor(
    readonly resource: RunningResource,
    private readonly output: PackageOutput,
  ) {
    this.rowWriter = new RowWriter(resource, output);
    this.sparedKeys = new KeyQueue(resource.incrementalState.area);
    this.reloadedFileUrls = new KeyQueue(resource.incrementalState.area);
  }

  /** The root tables that it writes. */
  get tables(): string[] {
    return this.output.listOutputs(this.resource.spec).map(({ evolution }) => evolution.rootName);
  }

  /** The numbers of rows and values that were quarantined, deleted or discarded. A count of zero is absent. */
  get counts(): RowCounts {
    const counts = { quarantinedRows: this.quarantinedRows, deletedRows: 0, discardedRows: 0, discardedValues: 0 };
    for (const { walk, sourceDeletions } of this.output.listOutputs(this.resource.spec)) {
      counts.deletedRows += sourceDeletions;
      counts.discardedRows += walk.discardedRows;
      counts.discardedValues += walk.discardedValues;
    }
    return Object.fromEntries(Object.entries(counts).filter(([, count]) => count > 0));
  }

  /** Writes a page of a unit's resource, and gives the rows for its transformers. */
  writePage(page: Page, origin: PageOrigin): Promise<ParentPage> {
    return this.output.exclusively(async () => {
      this.resource.signal.throwIfAborted();
      const { masker, backfillScreen } = this.resource;
      if ((masker ?? backfillScreen) && (page.kind === 'jsonl' || page.kind === 'scan')) {
        // Both work outside DuckDB, and a package may not refer to a file with the values that a mask hides.
        for await (const part of page.kind === 'scan' ? page.batches() : page.rows())
          await this.writeOwnRows(part, origin);
        return NO_ROWS;
      }
      if (page.kind === 'jsonl') {
        await this.writeJsonLines(page, origin);
        return NO_ROWS;
      }
      await this.jsonLines?.drain();
      if (page.kind !== 'scan') return this.writeOwnRows(page, origin);
      await this.writeScan(page, origin);
      // Only a resource without transformers gives pages that stay inside DuckDB.
      return NO_ROWS;
    });
  }

  /**
   * Writes a page of a transformer, which may hold the rows of several calls.
   * An origin without an invocation ends its call, and the unit's own resource reports its end that way too.
   */
  writeCalls(page: RowsPage | ArrowPage, origins: readonly CallRows[]): Promise<ParentPage> {
    return this.output.exclusively(async () => {
      this.resource.signal.throwIfAborted();
      await this.endJsonLines();
      this.watchGroups(page, origins);
      const written = await this.screenAndWrite(page, origins);
      const endedCalls = origins.filter(({ invocation }) => !invocation).map(({ call }) => call as RunningCall);
      const events = endedCalls.flatMap((call) => this.endCall(call, pageLength(written.page)));
      return events.length > 0 ? { ...written, events: [...written.events, ...events] } : written;
    });
  }

  /** Opens the tables that a load touches even without rows for them, and adds the spared and deleted keys. */
  async finish(): Promise<void> {
    const { plan, spec, refresh, incrementalState } = this.resource;
    await this.endJsonLines();
    await this.writeQuarantined();
    if (!plan.loadsTable || this.resource.inspector?.isReadOnly) return;
    this.checkKeyChange();
    const emptiesTables = refresh || plan.isSnapshot || incrementalState.retakesSnapshot();
    if (!plan.routesRows || emptiesTables || this.resource.follower?.alteration?.types.size)
      this.rowWriter.openAllOutputs();

    if (incrementalState.start.hasRows && !incrementalState.mayGiveOnlyNewRows)
      this.resource.keylessGroups?.checkEmptyCalls();
    const keptLinks = incrementalState.findLinksThatCannotReplace().map(({ column }) => column);
    for (const output of this.output.listOutputs(spec)) output.dropDeletions(keptLinks);
    await this.addUserKeys('spares', plan.identifyingKey, this.sparedKeys);
    await this.addUserKeys('deletes', plan.key('mergeKey'), this.reloadedFileUrls);
    this.deleteRewrittenFiles();
  }

  /** Resolves once it has no work running in the background. */
  async waitForWrites(): Promise<void> {
    await this.jsonLines?.waitForWrites();
  }

  /** Only this load matches rows by their former key, so a row that it leaves out would later load beside its old self. */
  private checkKeyChange(): void {
    const { follower, badRows, spec } = this.resource;
    if (!follower?.needsOneCommit || !(badRows.hasAny || this.counts.discardedRows)) return;
    throw new PipelineError(
      'BAD_ROW',
      `The key of "${spec.name}" has changed, so no row can be set aside in this load: it would later be in the table ` +
        `twice. Run once without "onBadRow" or 'discard-row' to see the rows, and mend them. Or ${adviseRefresh(spec.name)}.`,
    );
  }

  private watchGroups(page: RowsPage | ArrowPage, origins: readonly CallRows[]): void {
    const { keylessGroups } = this.resource;
    if (!keylessGroups) return;
    const rowAt = rowReader(page);
    let index = 0;
    for (const { call, count } of origins) {
      const { callInput } = call as RunningCall;
      for (const end = index + count; index < end; index++) keylessGroups.noteRow(callInput, rowAt(index));
    }
  }

  private writeOwnRows(page: RowsPage | ArrowPage, origin: PageOrigin): Promise<ParentPage> {
    return this.screenAndWrite(page, [{ ...origin, count: pageLength(page) }]);
  }

  private async screenAndWrite(page: RowsPage | ArrowPage, origins: readonly CallRows[]): Promise<ParentPage> {
    const screening = await openScreening(this.resource, page, origins);
    await screening.check();
    const { inspector, backfillScreen } = this.resource;
    if (backfillScreen) await backfillScreen.screen(screening);
    if (inspector) await inspector.inspect(screening);
    if (!inspector?.isReadOnly) await this.rowWriter.write(screening);
    const forTransformers = screening.conclude();
    for (const values of screening.sparedKeys) this.sparedKeys.push(values);
    this.countRows(screening.places.length);
    await this.writeQuarantined();
    await this.resource.yieldToEventLoop();
    return forTransformers;
  }

  private async writeScan(page: ScanPage, origin: PageOrigin): Promise<void> {
    const output = this.rowWriter.openOutput(undefined);
    const copyBytes = page.plainBytes === undefined ? undefined : page.plainBytes + page.rowCount * CELL_BYTES;
    const hasRoom = copyBytes !== undefined && (await this.output.findRoom(copyBytes));
    async function* readSourceRows(_numbers: readonly number[], query: string): AsyncGenerator<readonly unknown[]> {
      for await (const { rows } of page.rows(query)) yield rows;
    }
    const { services, signal } = this.resource;
    const lease = await leaseEmbedded(services.settings, signal);
    let result: readonly TablePart[] | Misfit;
    try {
      result = await tryFastPath(output.evolution, async () => {
        const parts = await scanToParts(output, page, hasRoom, lease.connection, signal);
        return this.screenInSql(output, parts, origin, readSourceRows).catch(async (error: unknown) => {
          await output.discardParts(parts);
          throw error;
        });
      });
      if (!(result instanceof Misfit)) return await this.addParts(output, result);
    } finally {
      lease.release();
    }
    this.resource.countFallback({ route: 'scan', reason: result.reason });
    for await (const rows of page.rows()) await this.writeOwnRows(rows, origin);
  }

  private async writeJsonLines(page: JsonLinesPage, origin: PageOrigin): Promise<void> {
    this.jsonLines ??= this.openJsonLines(origin);
    await this.jsonLines.write(page);
    // Stopping early and committing in pieces both need to know where the rows stand.
    if (this.resource.spec.options.incremental?.rowOrder) await this.jsonLines.drain();
  }

  private openJsonLines(origin: PageOrigin): JsonLinesRoute {
    const output = this.rowWriter.openOutput(undefined);
    const sink: JsonLinesSink = {
      writeRows: (rows) => this.writeOwnRows(rows, origin),
      findRoom: (bytes) => this.output.findRoom(bytes),
      countFallback: (reason) => this.resource.countFallback({ route: 'jsonl', reason }),
      addParts: async (parts, readRows) => {
        const screen = (): Promise<readonly TablePart[]> =>
          this.screenInSql(output, parts, origin, (numbers) => [readRows(numbers)]);
        const result = await tryFastPath(output.evolution, screen);
        if (result instanceof Misfit) return result;
        await this.addParts(output, result);
        return undefined;
      },
    };
    return new JsonLinesRoute(output, sink, this.resource.signal);
  }

  /** The JSONL route belongs to one invocation, so the next gets a new one. */
  private async endJsonLines(): Promise<void> {
    await this.jsonLines?.drain();
    this.jsonLines = undefined;
  }

  /** Does `PageScreening`'s work for rows that are inside DuckDB. Such a resource has one table, and so one cursor. */
  private async screenInSql(
    output: RootOutput,
    parts: readonly TablePart[],
    { call, invocation }: PageOrigin,
    readSourceRows: ReadSourceRows,
  ): Promise<readonly TablePart[]> {
    const { screeningRules, services, signal } = this.resource;
    const [position] = invocation.positions;
    const cursor = position && call.getCursor(position);
    if (!cursor && screeningRules.markers.length === 0) return parts;
    const lease = await leaseEmbedded(services.settings, signal);
    try {
      await checkMarkersInSql(screeningRules.markers, output, parts, lease.connection);
      const kept = cursor ? await applyCursorInSql(cursor, output, parts, readSourceRows, lease.connection) : parts;
      output.countMarkedRows(await countMarkedInSql(screeningRules.markers, output, kept, lease.connection));
      return kept;
    } finally {
      lease.release();
    }
  }

  private async addParts(output: RootOutput, parts: readonly TablePart[]): Promise<void> {
    await this.output.flush();
    await output.addParts(parts);
    this.countRows(parts[0]?.part.rows ?? 0);
  }

  /** Gives the events that the end of a call brings: a file that loads again replaces its group, even with no rows. */
  private endCall(call: RunningCall, rowCount: number): PlacedEvent[] {
    const { plan } = this.resource;
    call.saveCursors();
    const events: PlacedEvent[] = [];
    for (const { reloadedGroups } of call.openInvocations.splice(0)) {
      for (const { url, targets } of reloadedGroups) {
        if (targets & plan.bit) this.reloadedFileUrls.push([url]);
        // The key of a routed row has its table in it, which a file without rows does not tell.
        if (plan.routesRows || !(targets & ~plan.bit)) continue;
        const event = { type: 'replaced', plan, kind: 'mergeKey', key: keyText([url]), targets } as const;
        events.push({ before: rowCount, event });
      }
    }
    return events;
  }

  private async addUserKeys(effect: KeyEffect, paths: readonly string[], keys: KeyQueue): Promise<void> {
    for (const values of keys.take()) {
      const outputs = this.rowWriter.openAllOutputs();
      for (const output of outputs) output.addUserKey(effect, paths, values);
      const bytes = outputs.length * estimateBytes(values);
      if (this.output.countAndCheckFull(1, bytes, this.resource.settings)) await this.output.flush();
    }
  }

  /** Deletes the old rows of the files that `onChange: 'replace'` has loaded again. */
  private deleteRewrittenFiles(): void {
    const { id, positions } = this.resource.incrementalState;
    for (const { files } of positions) {
      if (!files.hasStaleRows) continue;
      for (const output of this.rowWriter.openAllOutputs()) {
        for (const loadId of files.staleLoads) output.deleteOwnRows(id, this.output.catalog, loadId);
        for (const { fileColumn, url } of files.listStaleFiles()) output.addUserKey('deletes', [fileColumn], [url]);
      }
      files.clearStaleRows();
    }
  }

  private countRows(rows: number): void {
    this.rows += rows;
    if (!this.resource.inspector?.isReadOnly) this.resource.reportProgress(rows);
  }

  /** Moves the bad rows that have been found into the package. */
  async writeQuarantined(): Promise<void> {
    for (const row of this.resource.badRows.waiting.take()) {
      if (this.resource.inspector?.isReadOnly) continue;
      this.output.quarantine(row);
      this.quarantinedRows++;
      if (this.output.countAndCheckFull(1, 0, this.resource.settings)) await this.output.flush();
    }
  }
}
