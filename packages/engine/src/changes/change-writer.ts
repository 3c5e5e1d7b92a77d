// Writes the pages of a change log into one package.
import {
  PipelineError,
  type Alteration,
  type ChangeBatch,
  type ChangeTable,
  type RowChanges,
  type SourceType,
  type Truncation,
} from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';
import { isDeepStrictEqual } from 'node:util';
import type { PackageOutput } from '../extract/output/package-output.js';
import { writeBatch } from '../extract/routes/arrow-route.js';
import { Misfit, tryFastPath } from '../extract/routes/fast-path.js';
import type { ResourceWriter } from '../extract/routes/resource-writer.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import { maskChanges, openChangeMasker } from '../masking/change-masks.js';
import { toStoredMasks } from '../masking/mask-changes.js';
import type { Masker } from '../masking/masker.js';
import { placeFields } from '../normalize/placement.js';
import { RowProblem } from '../normalize/values/plain-values.js';
import { alterColumns, rememberMatching } from './alter-columns.js';
import { applyPatches, type ChangeDependencies } from './apply-patches.js';
import { sliceRows, splitBatch, toRowChanges, wholeBatch, type BatchPiece } from './change-batches.js';
import { planChangeTable } from './check-changes.js';
import { readStoredKeys, readWrittenKeys } from './delete-all.js';
import { TableChanges } from './table-changes.js';

/** What a deleted or patched row adds to the buffers for its key, near enough. */
const KEY_BYTES = 32;

/** The source may change its object later. A mask's functions cannot be cloned. */
function copyDefinition({ mask, ...rest }: ChangeTable): ChangeTable {
  return { ...structuredClone(rest), ...(mask && { mask: { ...mask } }) };
}

/** A source may make its masks anew for each page, and a new column may bring a native type at any time. */
const toComparable = (table: ChangeTable): object => ({
  ...table,
  mask: toStoredMasks(table.mask),
  nativeTypes: undefined,
});

export class ChangeWriter {
  /** What has been written so far. A truncation counts as a row. */
  rows = 0;
  bytes = 0;
  /** By the table's name in the destination, in lower case. */
  private readonly tables = new Map<string, TableChanges>();

  constructor(
    private readonly resource: RunningResource,
    private readonly output: PackageOutput,
    private readonly quarantine: Pick<ResourceWriter, 'writeQuarantined'>,
    private readonly services: ChangeDependencies,
  ) {}

  /** Whether the state that the package starts from has committed, and is not that of a waiting package. */
  get isStartStateCommitted(): boolean {
    return !this.output.catalog.hasPendingPackages;
  }

  /** Whether the package already has changes to this table, under another definition. */
  isRedefined(table: ChangeTable): boolean {
    const known = this.tables.get(this.storedName(table).toLowerCase());
    return known !== undefined && !isDeepStrictEqual(toComparable(known.definition), toComparable(table));
  }

  async write(page: RowChanges | ChangeBatch | Alteration | Truncation): Promise<void> {
    const table = this.openTable(page);
    if (page.operation === 'truncate' || page.operation === 'alter') {
      this.rows++;
      return page.operation === 'alter' ? this.alter(table, page) : this.truncate(table);
    }
    const rowsBefore = this.rows;
    if (page.operation === 'batch') await this.writeBatch(table, page);
    else await this.writePages(table, [page]);
    this.resource.reportProgress(this.rows - rowsBefore);
    await this.quarantine.writeQuarantined();
  }

  /** Deletes rows by their keys as they are stored, which have been masked already. */
  async deleteStoredKeys(definition: ChangeTable, keys: readonly (readonly unknown[])[]): Promise<void> {
    await this.deleteKeys(this.openTable({ operation: 'delete', table: definition }), keys, 'deleteByKey');
  }

  /** Makes whole rows of the patches, so that the package is one that any merging destination can load. */
  async finish(): Promise<void> {
    for (const table of this.tables.values()) {
      if (table.shapes.length === 0) continue;
      await this.output.flush();
      const stored = this.output.findSchemaIfRowsStay(table.output);
      await applyPatches({
        table,
        stored,
        resource: this.resource,
        services: this.services,
        isStoredCurrent: this.isStartStateCommitted,
      });
      await this.quarantine.writeQuarantined();
    }
  }

  private async deleteKeys(
    table: TableChanges,
    keys: readonly (readonly unknown[])[],
    method: 'deleteByKey' | 'truncateByKey',
  ): Promise<void> {
    for (const values of keys) {
      table[method](table.output.convertKey(table.keyPaths, values));
      if (this.countAndCheckFull(1, KEY_BYTES)) await this.output.flush();
    }
  }

  private async truncate(table: TableChanges): Promise<void> {
    const { resource, output, services } = this;
    if (table.removesRows) return output.truncate(resource, table.output);
    if (table.definition.deletes === 'keep') return;
    const deleteKeys = (keys: readonly (readonly unknown[])[]): Promise<void> =>
      this.deleteKeys(table, keys, 'truncateByKey');
    await output.flush();
    await readWrittenKeys(table, resource, deleteKeys);
    if (table.hasDeletedStoredRows || !output.findSchemaIfRowsStay(table.output)) return;
    table.hasDeletedStoredRows = true;
    const { history, evolution } = table.output;
    const isSoleWriter = resource.ownership.decideTruncation(evolution.rootName, output.catalog) === 'all';
    // A stored version that the load then repeats unchanged stays current, as it would under any snapshot.
    if (history && isSoleWriter) history.isWhole = true;
    else await readStoredKeys(table, resource, output, services, deleteKeys);
  }

  private async alter(table: TableChanges, { types, changes = [] }: Alteration): Promise<void> {
    await this.output.flush();
    const hasWrittenRows = (await table.output.listRootParts()).length > 0;
    const { rootName } = table.output.evolution;
    const isShared = this.output.catalog.listWriters(rootName).length > 1;
    alterColumns(
      table,
      types,
      hasWrittenRows || isShared || this.output.findSchemaIfRowsStay(table.output) !== undefined,
    );
    this.resource.follower?.noteChanges(changes.map((change) => ({ table: rootName, ...change })));
  }

  private async writeBatch(table: TableChanges, batch: ChangeBatch): Promise<void> {
    for (const piece of table.masker ? [wholeBatch(batch)] : splitBatch(batch)) {
      const isWritten = piece.isColumnar && batch.rows && (await this.tryWriteColumns(table, batch.rows, piece));
      if (!isWritten) await this.writePages(table, toRowChanges(batch, piece));
    }
  }

  /** Gives false, having changed nothing, if the rows need the row path. */
  private async tryWriteColumns(table: TableChanges, rows: RecordBatch, piece: BatchPiece): Promise<boolean> {
    const { start, end, changes } = piece;
    const firstId = table.output.nextRowId;
    const written = await writeBatch(table.output.evolution, sliceRows(rows, piece));
    if (written instanceof Misfit) {
      this.resource.countFallback({ route: 'arrow', reason: written.reason });
      return false;
    }
    for (const { row, after = end } of changes) {
      try {
        table.removeBefore(row, firstId + after - start);
      } catch (error) {
        this.rejectRow(table, 'delete', row, error);
      }
    }
    if (this.countAndCheckFull(end - start + changes.length, written + changes.length * KEY_BYTES))
      await this.output.flush();
    return true;
  }

  private async writePages(table: TableChanges, pages: Iterable<RowChanges>): Promise<void> {
    const { walk, evolution } = table.output;
    for (const given of pages) {
      const page = table.masker ? maskChanges(given, table.masker) : given;
      const { fields } = page;
      const stated: SourceType | undefined = fields && { type: 'struct', fields };
      if (page.operation === 'insert' && page.rows.length === 0 && fields)
        await tryFastPath(evolution, () => placeFields(evolution, evolution.ensureRoot().object, fields, 0));
      for (const index of page.rows.keys()) {
        const bytesBefore = walk.bufferedBytes;
        this.writeRow(table, page, index, stated);
        if (this.countAndCheckFull(1, walk.bufferedBytes - bytesBefore + KEY_BYTES)) await this.output.flush();
      }
    }
  }

  private countAndCheckFull(rows: number, bytes: number): boolean {
    this.rows += rows;
    this.bytes += bytes;
    return this.output.countAndCheckFull(rows, bytes, this.resource.settings);
  }

  private writeRow(table: TableChanges, page: RowChanges, index: number, stated: SourceType | undefined): void {
    const { operation, rows, previousKeys } = page;
    const row = rows[index];
    try {
      if (operation === 'delete') table.delete(row);
      else if (operation === 'patch') table.patch(row, previousKeys?.[index], stated);
      else table.upsert(row, previousKeys?.[index], stated, rows);
    } catch (error) {
      this.rejectRow(table, operation, row, error);
    }
  }

  private rejectRow(table: TableChanges, operation: string, row: unknown, error: unknown): void {
    if (!(error instanceof RowProblem)) throw error;
    this.resource.badRows.reject({ position: table.locate(operation, row), reason: error.message, row }, error.code);
  }

  private storedName({ name }: ChangeTable): string {
    return this.resource.toTableName(String(name));
  }

  private openTable({ table: definition, operation }: { table: ChangeTable; operation: string }): TableChanges {
    const name = this.storedName(definition);
    if (this.isRedefined(definition))
      throw new PipelineError(
        'INVALID_SOURCE',
        `The table "${name}" has two definitions within one commit. ` +
          'Give a checkpoint before the new one, and use run().',
      );
    let table = this.tables.get(name.toLowerCase());
    if (!table) {
      const plan = planChangeTable(this.resource.spec.name, definition, this.resource.services.abilities);
      table = new TableChanges(copyDefinition(definition), this.output.openRoot(this.resource, name, plan), plan);
      if (plan.disposition === 'scd2') table.output.history = { isWhole: false };
      const isEmptied = operation === 'truncate' && table.removesRows;
      const keepsRows = !isEmptied && this.output.findSchemaIfRowsStay(table.output) !== undefined;
      table.masker = this.openMasker(table, keepsRows);
      this.tables.set(name.toLowerCase(), table);
      rememberMatching(table, this.resource.incrementalState.notes, keepsRows);
    }
    if (definition.nativeTypes) table.output.nativeTypes = new Map(Object.entries(definition.nativeTypes));
    return table;
  }

  private openMasker({ definition, output }: TableChanges, keepsRows: boolean): Masker | undefined {
    const name = output.evolution.rootName;
    const schema = this.output.catalog.findSchema(name);
    const { notes } = this.resource.incrementalState;
    return openChangeMasker(definition, { name, schema, keepsRows, notes }, this.resource.warn);
  }
}
