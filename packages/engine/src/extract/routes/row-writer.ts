// Writes the rows of a screened page into a resource's tables, by the row path or as Arrow columns.
import {
  errorMessage,
  keepFraction,
  toRowsPage,
  type ColumnSchema,
  type RowsPage,
  type SourceType,
} from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';
import { hashText } from '../../incremental/row-hash.js';
import { findAncestorKey, type Lineage, type RowEvent } from '../../lineage/lineage.js';
import { routesByMoreThanKey } from '../../lineage/routing.js';
import { CELL_BYTES } from '../../normalize/row-walk.js';
import { describeValue, RowProblem } from '../../normalize/values/plain-values.js';
import type { PackageOutput } from '../output/package-output.js';
import type { RootOutput } from '../output/root-output.js';
import { rowReader } from '../page-rows.js';
import type { RunningResource } from '../scheduling/running-resource.js';
import type { PageScreening } from '../screening/page-screening.js';
import { writeBatch } from './arrow-route.js';
import { Misfit } from './fast-path.js';
import { addValidatorFields } from './validator-fields.js';

/** The buffer space for one link or deleted key, which is a hash of 22 characters. */
const LINK_BYTES = 32;

/** The values of a row's link columns, which say which ancestor rows it came from. */
interface RowLinks {
  readonly lineage: Lineage | undefined;
  readonly cells: readonly { readonly column: string; readonly value: string }[];
}

export class RowWriter {
  // Both are by the name that the user gave the table. A trial only tests rows, for `wouldAcceptRow`.
  private readonly outputs = new Map<string, RootOutput>();
  private readonly trials = new Map<string, RootOutput>();
  private hasOpenedEarlierTables = false;
  /** Whether a `table` function could send a stored row's next version to another table. */
  private readonly mayMoveRows: boolean;
  /** The links of the last row. The next most often has the same parent. */
  private lastLinks: RowLinks | undefined;

  constructor(
    private readonly resource: RunningResource,
    private readonly output: PackageOutput,
  ) {
    const { plan, incrementalState } = resource;
    this.mayMoveRows = plan.routesRows && plan.replacesRowsByKey && incrementalState.start.hasRows;
  }

  async write(screening: PageScreening): Promise<void> {
    const { plan } = this.resource;
    const { page } = screening.rows;
    if (plan.isHidden) return;
    // In a simple page, no row has a parent row to link to, and every row goes to the resource's own table.
    const isSimple = plan.loadsTable && plan.links.length === 0 && screening.areAllRowsFor(plan.bit);
    if (!isSimple) await this.writeRowsWithLineage(toRowsPage(page, keepFraction), screening);
    else if (page.kind === 'arrow') await this.writeArrow(page.batch, screening);
    else await this.writeRows(page, screening, 0);
    if (plan.loadsTable && screening.deletedPlaces.size > 0) this.countMarkedRows(screening);
  }

  private countMarkedRows({ rows, places, deletedPlaces, rowTargets }: PageScreening): void {
    const { plan } = this.resource;
    const rowAt = plan.routesRows ? rowReader(rows.page) : undefined;
    for (const [index, place] of places.entries()) {
      const isWritten = (rowTargets[place] ?? 0n) & plan.bit;
      if (isWritten && deletedPlaces.has(place)) this.openOutput(rowAt?.(index)).countMarkedRows(1);
    }
  }

  /** Opens the table that a row goes to. A resource with a fixed table needs no row. */
  openOutput(row: unknown): RootOutput {
    const name = this.chooseTable(row);
    let output = this.outputs.get(name);
    if (!output) {
      output = this.output.openRoot(this.resource, this.resource.toTableName(name));
      this.outputs.set(name, output);
    }
    if (this.mayMoveRows && !output.formerTables && routesByMoreThanKey(this.resource.plan, row)) {
      const { rootName } = output.evolution;
      output.formerTables = this.resource.incrementalState.tables.filter((table) => table !== rootName);
    }
    return output;
  }

  /** Opens every table that may have rows of the resource, stored or new. */
  openAllOutputs(): RootOutput[] {
    const { plan, spec, incrementalState } = this.resource;
    if (!plan.routesRows) return [this.openOutput(undefined)];
    if (!this.hasOpenedEarlierTables) {
      for (const name of incrementalState.tables) this.output.openRoot(this.resource, name);
      this.hasOpenedEarlierTables = true;
    }
    return this.output.listOutputs(spec);
  }

  private chooseTable(row: unknown): string {
    const { table = this.resource.spec.name } = this.resource.spec.options;
    let name: unknown = table;
    if (typeof table === 'function') {
      try {
        name = table(row);
      } catch (error) {
        throw new RowProblem(`The "table" function threw: ${errorMessage(error)}.`);
      }
    }
    if (typeof name === 'string' && name !== '') return name;
    throw new RowProblem(`The "table" function gave ${describeValue(name)}. It must give a table's name.`);
  }

  private countAndCheckFull(rows: number, bytes: number): boolean {
    return this.output.countAndCheckFull(rows, bytes, this.resource.settings);
  }

  /** Writes a batch in slices that fit the buffers, however large it is. */
  private async writeArrow(batch: RecordBatch, screening: PageScreening): Promise<void> {
    const { pageSize, loaderFileSize } = this.resource.settings;
    const { numRows, numCols } = batch;
    const bytesPerRow = Math.max(batch.data.byteLength / Math.max(1, numRows), numCols * CELL_BYTES);
    const rowsThatFit = this.output.bufferLimit / 2 / bytesPerRow;
    const sliceRows = Math.max(1, Math.floor(Math.min(pageSize, loaderFileSize, rowsThatFit)));
    // An empty batch is written too, since it states its columns.
    for (let start = 0; start === 0 || start < numRows; start += sliceRows) {
      const slice = sliceRows >= numRows ? batch : batch.slice(start, Math.min(start + sliceRows, numRows));
      if (!(await this.tryWriteColumns(slice)))
        await this.writeRows(toRowsPage({ kind: 'arrow', batch: slice }, keepFraction), screening, start);
    }
  }

  /** Gives false, having changed nothing, for a batch that must go by rows. */
  private async tryWriteColumns(batch: RecordBatch): Promise<boolean> {
    if (this.resource.plan.routesRows) return false;
    const result = await writeBatch(this.openOutput(undefined).evolution, batch);
    if (result instanceof Misfit) {
      if (batch.numRows > 0) this.resource.countFallback({ route: 'arrow', reason: result.reason });
      return false;
    }
    if (this.countAndCheckFull(batch.numRows, result)) await this.output.flush();
    return true;
  }

  private findStatedType(page: RowsPage): SourceType | undefined {
    const { validate } = this.resource.spec.options;
    const fields = validate ? addValidatorFields(validate, page.fields) : page.fields;
    return fields && { type: 'struct', fields };
  }

  /** `offset` is the screening's index of the page's first row. */
  private async writeRows(page: RowsPage, screening: PageScreening, offset: number): Promise<void> {
    const stated = this.findStatedType(page);
    let index = 0;
    while (index < page.rows.length) {
      index = this.walkUntilFull(page.rows, index, stated, screening, offset);
      if (this.countAndCheckFull(0, 0)) await this.output.flush();
    }
  }

  /** The hot loop, kept apart from any `await`. Gives the index of the first row that it has not written. */
  private walkUntilFull(
    rows: readonly unknown[],
    start: number,
    stated: SourceType | undefined,
    screening: PageScreening,
    offset: number,
  ): number {
    const { settings, plan } = this.resource;
    const fixedOutput = plan.routesRows ? undefined : this.openOutput(undefined);
    for (let index = start; index < rows.length; index++) {
      const row = rows[index];
      try {
        const { walk } = fixedOutput ?? this.openOutput(row);
        const bytesBefore = walk.bufferedBytes;
        if (!walk.write(row, stated, rows)) screening.discard(offset + index);
        if (this.output.countAndCheckFull(1, walk.bufferedBytes - bytesBefore, settings)) return index + 1;
      } catch (error) {
        if (!(error instanceof RowProblem)) throw error;
        screening.reject(offset + index, error.message, error.code);
      }
    }
    return rows.length;
  }

  /** Writes rows that are linked to their parents, or of which some are only for the resource's transformers. */
  private async writeRowsWithLineage(page: RowsPage, screening: PageScreening): Promise<void> {
    const stated = this.findStatedType(page);
    const { events, places, rowTargets, lineages } = screening;
    let nextEvent = 0;
    // The last round has no row, and applies the events that come after all of them.
    for (let index = 0; index <= page.rows.length; index++) {
      const place = places[index] ?? Infinity;
      for (let placed = events[nextEvent]; placed && placed.before <= place; placed = events[nextEvent]) {
        nextEvent++;
        if (this.applyAncestorEvent(placed.event)) await this.output.flush();
      }
      if (index === page.rows.length) return;
      try {
        const row = page.rows[index];
        const isForOwnTable = (rowTargets[place] ?? 0n) & this.resource.plan.bit;
        const isKept = isForOwnTable
          ? this.writeLinked(row, page, stated, lineages[place])
          : this.wouldAcceptRow(row, page, stated);
        if (!isKept) screening.discard(index);
      } catch (error) {
        if (!(error instanceof RowProblem)) throw error;
        screening.reject(index, error.message, error.code);
      }
      if (this.countAndCheckFull(0, 0)) await this.output.flush();
    }
  }

  /** Writes a row with its links. Gives false if a contract discards it. */
  private writeLinked(
    row: unknown,
    page: RowsPage,
    stated: SourceType | undefined,
    lineage: Lineage | undefined,
  ): boolean {
    const output = this.openOutput(row);
    const bytesBefore = output.walk.bufferedBytes;
    if (!output.walk.write(row, stated, page.rows)) return false;
    if (!this.lastLinks || this.lastLinks.lineage !== lineage) this.lastLinks = this.computeLinks(lineage);
    const { cells } = this.lastLinks;
    for (const { column, value } of cells) output.link(column, value);
    // This only counts the row. The caller flushes.
    this.countAndCheckFull(1, output.walk.bufferedBytes - bytesBefore + cells.length * LINK_BYTES);
    return true;
  }

  private computeLinks(lineage: Lineage | undefined): RowLinks {
    const cells = this.resource.plan.links.map(({ column, ancestor, kind }) => ({
      column,
      value: this.hashLink(findAncestorKey(lineage, ancestor, kind) ?? ''),
    }));
    return { lineage, cells };
  }

  /**
   * Tells whether the resource's table would take a row that this run does not load there. A row that it would turn
   * away feeds no transformer.
   */
  private wouldAcceptRow(row: unknown, page: RowsPage, stated: SourceType | undefined): boolean {
    const name = this.chooseTable(row);
    let trial = this.trials.get(name);
    if (!trial) {
      trial = this.output.openTrial(this.resource.spec, this.resource.toTableName(name));
      this.trials.set(name, trial);
    }
    const fits = trial.walk.write(row, stated, page.rows);
    for (const table of trial.evolution.tables) table.truncate(0);
    return fits;
  }

  /** Repeats in this resource's tables what happened to an ancestor's row. Tells whether it is time to flush. */
  applyAncestorEvent({ type, plan: ancestor, kind, key, targets }: RowEvent): boolean {
    const { plan } = this.resource;
    const link = plan.links.find((each) => each.ancestor === ancestor && each.kind === kind && each.replaces);
    if (!link || !(targets & plan.bit)) return false;
    if (type === 'spared' && plan.disposition !== 'scd2') return false;
    const effect = type === 'spared' ? 'spares' : 'deletes';
    // A parent with a primary key also replaces its earlier versions in this load. Parents that share a merge key do
    // not replace each other, so their deletion applies only to stored rows.
    const isOrdered = type === 'replaced' && kind === 'primaryKey';
    const columns: ColumnSchema[] = [{ name: link.column, type: 'text' }];
    const outputs = this.openAllOutputs();
    for (const output of outputs) output.addKey(effect, columns, [this.hashLink(key)], isOrdered);
    return this.countAndCheckFull(1, outputs.length * LINK_BYTES);
  }

  private hashLink(key: string): string {
    return hashText(this.resource.incrementalState.linkScope + key);
  }
}
