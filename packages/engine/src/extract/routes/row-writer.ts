// Writes the rows of a screened page into a resource's tables, by the row path or as Arrow columns.
import {
  keepFraction,
  errorMessage,
  toRowsPage,
  type ColumnSchema,
  type RowsPage,
  type SourceType,
} from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';
import { hashText } from '../../incremental/row-hash.js';
import { findAncestorKey, type Lineage, type RowEvent } from '../../lineage/lineage.js';
import { describeValue, RowProblem } from '../../normalize/values/plain-values.js';
import { writeBatch } from './arrow-route.js';
import type { PackageOutput } from '../output/package-output.js';
import type { RootOutput } from '../output/root-output.js';
import { CELL_BYTES } from '../../normalize/row-walk.js';
import type { RunningResource } from '../scheduling/running-resource.js';
import type { PageScreening } from '../screening/page-screening.js';
import { rootTableName } from '../../normalize/schema/table-names.js';

/** What a link or a key of 22 characters takes in its buffers. */
const LINK_BYTES = 32;

const linkKey = (name: string): ColumnSchema[] => [{ name, type: 'text' }];

export class RowWriter {
  private readonly outputs = new Map<string, RootOutput>();
  private readonly trials = new Map<string, RootOutput>();
  private hasOpenedEarlierTables = false;
  /** The links of the last row. The next most often has the same parent. */
  private linked: { lineage: Lineage | undefined; values: string[] } | undefined;

  constructor(
    private readonly resource: RunningResource,
    private readonly output: PackageOutput,
  ) {}

  async write(screening: PageScreening): Promise<void> {
    const { plan, spec } = this.resource;
    const { page } = screening.rows;
    if (!plan.bit && !spec.isLeftOut) return;
    const isPlain =
      plan.links.length === 0 && screening.places.every((place) => screening.rowTargets[place]! & plan.bit);
    if (!isPlain || !plan.bit) await this.writeTraced(toRowsPage(page, keepFraction), screening);
    else if (page.kind === 'arrow') await this.writeArrow(page.batch, screening);
    else await this.writeRows(page, screening, 0);
  }

  /** The table of a row. A resource with a fixed table needs no row. */
  outputFor(row: unknown): RootOutput {
    const name = this.tableFor(row);
    let output = this.outputs.get(name);
    if (!output) {
      output = this.output.root(this.resource, rootTableName(name, this.resource.session));
      this.outputs.set(name, output);
    }
    return output;
  }

  /** Opens every table that may have rows of the resource, and gives them. */
  allOutputs(): RootOutput[] {
    const { spec, incrementalState: progress } = this.resource;
    if (typeof spec.options.table !== 'function') return [this.outputFor(undefined)];
    if (!this.hasOpenedEarlierTables) for (const name of progress.tables) this.output.root(this.resource, name);
    this.hasOpenedEarlierTables = true;
    return this.output.listOutputs(spec);
  }

  private tableFor(row: unknown): string {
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

  private isFullAfter(rows: number, bytes: number): boolean {
    return this.output.isFullAfter(rows, bytes, this.resource.settings);
  }

  /** In slices that fit the buffers, however large the batch. */
  private async writeArrow(batch: RecordBatch, screening: PageScreening): Promise<void> {
    const { settings, spec } = this.resource;
    const rowBytes = Math.max(batch.data.byteLength / Math.max(1, batch.numRows), batch.numCols * CELL_BYTES);
    const size = Math.max(
      1,
      Math.floor(Math.min(settings.pageSize, settings.loaderFileSize, this.output.bufferLimit / 2 / rowBytes)),
    );
    for (let start = 0; start === 0 || start < batch.numRows; start += size) {
      const slice = size >= batch.numRows ? batch : batch.slice(start, Math.min(start + size, batch.numRows));
      const bytes =
        typeof spec.options.table === 'function'
          ? undefined
          : await writeBatch(this.outputFor(undefined).evolution, slice);
      if (bytes === undefined)
        await this.writeRows(toRowsPage({ kind: 'arrow', batch: slice }, keepFraction), screening, start);
      else if (this.isFullAfter(slice.numRows, bytes)) await this.output.flush();
    }
  }

  /** `offset` is the screening's index of the page's first row. */
  private async writeRows({ rows, fields }: RowsPage, screening: PageScreening, offset: number): Promise<void> {
    const stated: SourceType | undefined = fields && { type: 'struct', fields };
    for (let index = 0; index < rows.length;) {
      index = this.walkUntilFull(rows, index, stated, screening, offset);
      if (this.isFullAfter(0, 0)) await this.output.flush();
    }
  }

  /** The hot loop, kept apart from any `await`. Gives the index of the first row that it left. */
  private walkUntilFull(
    rows: readonly unknown[],
    start: number,
    stated: SourceType | undefined,
    screening: PageScreening,
    offset: number,
  ): number {
    const { settings, spec } = this.resource;
    const fixed = typeof spec.options.table === 'function' ? undefined : this.outputFor(undefined);
    for (let index = start; index < rows.length; index++) {
      const row = rows[index];
      try {
        const { walk } = fixed ?? this.outputFor(row);
        const before = walk.bufferedBytes;
        if (!walk.write(row, stated)) screening.discard(offset + index);
        if (this.output.isFullAfter(1, walk.bufferedBytes - before, settings)) return index + 1;
      } catch (error) {
        if (!(error instanceof RowProblem)) throw error;
        screening.reject(offset + index, error.message, error.code);
      }
    }
    return rows.length;
  }

  /** For rows that are linked to their parents, or of which some are only for the resource's transformers. */
  private async writeTraced({ rows, fields }: RowsPage, screening: PageScreening): Promise<void> {
    const stated: SourceType | undefined = fields && { type: 'struct', fields };
    const { events, places, rowTargets, lineages } = screening;
    let next = 0;
    for (let index = 0; index <= rows.length; index++) {
      const place = places[index] ?? Infinity;
      for (let placed = events[next]; placed && placed.before <= place; placed = events[++next])
        if (this.follow(placed.event)) await this.output.flush();
      if (index === rows.length) return;
      try {
        const isOwn = (rowTargets[place] ?? 0n) & this.resource.plan.bit;
        const isKept = isOwn
          ? this.writeLinked(rows[index], stated, lineages[place])
          : this.tryRow(rows[index], stated);
        if (!isKept) screening.discard(index);
      } catch (error) {
        if (!(error instanceof RowProblem)) throw error;
        screening.reject(index, error.message, error.code);
      }
      if (this.isFullAfter(0, 0)) await this.output.flush();
    }
  }

  private writeLinked(row: unknown, stated: SourceType | undefined, lineage: Lineage | undefined): boolean {
    const { links } = this.resource.plan;
    const output = this.outputFor(row);
    const before = output.walk.bufferedBytes;
    if (!output.walk.write(row, stated)) return false;
    if (!this.linked || this.linked.lineage !== lineage) {
      const values = links.map(({ ancestor, kind }) => this.linkTo(findAncestorKey(lineage, ancestor, kind) ?? ''));
      this.linked = { lineage, values };
    }
    this.linked.values.forEach((value, index) => output.link(links[index]!.column, value));
    this.isFullAfter(1, output.walk.bufferedBytes - before + links.length * LINK_BYTES);
    return true;
  }

  /** A row that the resource's table would turn away feeds no transformer, whether or not this run loads it there. */
  private tryRow(row: unknown, stated: SourceType | undefined): boolean {
    const name = this.tableFor(row);
    let trial = this.trials.get(name);
    if (!trial) {
      trial = this.output.trial(this.resource, rootTableName(name, this.resource.session));
      this.trials.set(name, trial);
    }
    const fits = trial.walk.write(row, stated);
    for (const table of trial.evolution.tables) table.truncate(0);
    return fits;
  }

  /** Repeats in this resource's tables what happened to an ancestor's row. Tells whether it is time to flush. */
  private follow({ type, plan: ancestor, kind, key, targets }: RowEvent): boolean {
    const { plan } = this.resource;
    const link = plan.links.find((each) => each.ancestor === ancestor && each.kind === kind && each.replaces);
    if (!link || !(targets & plan.bit) || (type === 'spared' && plan.disposition !== 'scd2')) return false;
    const outputs = this.allOutputs();
    // The rows of a group stand beside each other, while a row takes the place of its earlier versions in this load too.
    const isOrdered = type === 'replaced' && kind === 'primaryKey';
    for (const output of outputs)
      output.addKey(type === 'spared' ? 'spares' : 'deletes', linkKey(link.column), [this.linkTo(key)], isOrdered);
    return this.isFullAfter(1, outputs.length * LINK_BYTES);
  }

  private linkTo(key: string): string {
    return hashText(this.resource.incrementalState.linkScope + key);
  }
}
