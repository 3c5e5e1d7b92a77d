// Compares the tables of a change log with their source. The log is asked last which keys have changed after the stored
// position, so its answer covers all that changed while either side was read.
import {
  keyList,
  type ChangeLog,
  type ChangeTable,
  type CurrentRows,
  type CurrentTable,
  type ResourceId,
  type RowChanges,
  type RowsPage,
  type Unit,
} from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { toRowChanges } from '../changes/change-batches.js';
import { checkChangePage, planChangeTable } from '../changes/check-changes.js';
import { findStoredPosition, useLog } from '../changes/log-context.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import { untilAborted } from '../extract/scheduling/stopping.js';
import { parseState } from '../incremental/state-document.js';
import { maskChanges, openChangeMasker } from '../masking/change-masks.js';
import type { Masker } from '../masking/masker.js';
import { rootTableName } from '../normalize/schema/table-names.js';
import { ComparedRows } from './compared-rows.js';
import type { EntryBlock } from './entry-file.js';
import type { Ledger } from './ledger.js';
import { readCatalog, type CompareDependencies } from './reread.js';
import { createLedger, splitLedger, type Share, type TableDifferences } from './unit-comparison.js';

/** Each open ledger takes memory and a file. Once this many tables differ, the log is asked about them. */
const MAX_OPEN_LEDGERS = 32;

interface LogTable {
  readonly current: CurrentTable;
  readonly masker: Masker | undefined;
}

/** A page of the source, as it gave it and as it would load. */
export interface CurrentPage {
  readonly given: CurrentRows;
  readonly masked: RowsPage;
}

export class LogComparison {
  /** By name, the tables that cannot be compared, each with the reason. */
  readonly skipped = new Map<string, string>();
  private readonly sources = new Map<ComparedRows, LogTable>();
  private readonly id: ResourceId;
  private readonly position: unknown;

  private constructor(
    readonly unit: Unit,
    private readonly log: ChangeLog,
    private readonly catalog: Catalog,
    private readonly services: CompareDependencies,
  ) {
    this.id = getUnitId(unit);
    this.position = findStoredPosition(this.id, catalog);
  }

  /** Opens the log for as long as `work` takes. Tells whether the log can be compared at all. */
  static async use(
    unit: Unit,
    services: CompareDependencies,
    work: (comparison: LogComparison) => Promise<void>,
  ): Promise<boolean> {
    const catalog = await readCatalog(services);
    return useLog(unit, catalog, services, async (log) => {
      if (!log.readTables) return false;
      const comparison = new LogComparison(unit, log, catalog, services);
      for (const table of await log.readTables(structuredClone(comparison.position))) await comparison.addTable(table);
      await untilAborted(work(comparison), services.signal);
      return true;
    });
  }

  get tables(): ComparedRows[] {
    return [...this.sources.keys()].filter(({ name }) => !this.skipped.has(name));
  }

  /** Whether the rows that have changed since the last run are told from those that are wrong. */
  get knowsNewerRows(): boolean {
    return this.log.peek !== undefined;
  }

  findDefinition(table: ComparedRows): ChangeTable {
    return this.getSource(table).current.table;
  }

  /** Yields the differences in batches. The tables may be mended between two of them. */
  async *findDifferences(): AsyncGenerator<TableDifferences> {
    const waiting: Share[] = this.tables.map((table) => ({ table }));
    while (waiting.length > 0) yield* this.compareSome(waiting);
  }

  async *readSource(table: ComparedRows): AsyncGenerator<CurrentPage> {
    const { current, masker } = this.getSource(table);
    for await (const given of current.read()) {
      this.services.signal.throwIfAborted();
      const page: RowChanges = { operation: 'insert', table: current.table, rows: given.rows, fields: given.fields };
      checkChangePage(page);
      const { rows, fields } = masker ? maskChanges(page, masker) : page;
      yield { given, masked: { kind: 'rows', rows, fields } };
    }
  }

  /** Hands over the keys that have changed after the stored position. Gives the tables in which any row may have, and why. */
  async readChangedKeys(
    tables: readonly ComparedRows[],
    take: (table: ComparedRows, block: EntryBlock) => void,
  ): Promise<Map<ComparedRows, string>> {
    const truncated = new Map<ComparedRows, string>();
    if (this.position === undefined || tables.length === 0) return truncated;
    const byName = new Map(tables.map((table) => [table.name.toLowerCase(), table]));
    for await (const page of this.log.peek?.(structuredClone(this.position)) ?? []) {
      this.services.signal.throwIfAborted();
      checkChangePage(page);
      if (page.operation === 'checkpoint' || page.operation === 'alter') continue;
      const table = byName.get(rootTableName(page.table.name, this.services).toLowerCase());
      if (!table) continue;
      if (page.operation === 'truncate') {
        const reread = page.reason && `The next run reads it again, since ${page.reason}.`;
        truncated.set(table, reread ?? 'It has been truncated since the last run.');
        continue;
      }
      const pages = page.operation === 'batch' ? [...toRowChanges(page)] : [page];
      take(table, table.enterChangedKeys(pages.flatMap((each) => this.listKeyedRows(table, each))));
    }
    return truncated;
  }

  /** A change of key touches two rows. Both are masked as a delete's is, since they may lack a masked value. */
  private listKeyedRows(table: ComparedRows, page: RowChanges): readonly object[] {
    const { masker } = this.getSource(table);
    const rows = [...page.rows, ...(page.previousKeys ?? []).filter((key) => key !== undefined)];
    const keys: RowChanges = { operation: 'delete', table: page.table, rows, fields: page.fields };
    return masker ? maskChanges(keys, masker).rows : rows;
  }

  private async addTable(current: CurrentTable): Promise<void> {
    const { id, catalog, services } = this;
    const paths = keyList(current.table.primaryKey);
    const definition: ChangeTable = paths.length > 0 ? { deletes: 'remove', ...current.table } : current.table;
    const plan = planChangeTable(id.resource, definition, services.abilities);
    const name = rootTableName(definition.name, services);
    if (paths.length === 0) {
      this.skipped.set(name, 'It has no key to tell its rows by.');
      return;
    }
    const request = { name, id, plan, key: { keeps: 'last', paths }, depth: 'values' } as const;
    const table = await ComparedRows.open(request, catalog, services);
    const notes = new Map(Object.entries(parseState(catalog.findState(id)).notes ?? {}));
    const stored = { name: table.name, schema: catalog.findSchema(name), keepsRows: table.stored !== undefined, notes };
    this.sources.set(table, { current, masker: openChangeMasker(definition, stored, () => {}) });
  }

  private getSource(table: ComparedRows): LogTable {
    const source = this.sources.get(table);
    if (!source) throw new Error(`"${table.name}" is not a table of the change log.`);
    return source;
  }

  /** Takes some shares off the list. One whose entries do not fit on disk goes back in smaller shares. */
  private async *compareSome(waiting: Share[]): AsyncGenerator<TableDifferences> {
    const open = new Map<ComparedRows, { readonly share: Share; readonly ledger: Ledger }>();
    const sharers = Math.min(this.sources.size, MAX_OPEN_LEDGERS);
    try {
      for (let share = waiting[0]; share && !open.has(share.table) && open.size < sharers; share = waiting[0]) {
        waiting.shift();
        const ledger = createLedger(share, sharers, this.services.settings);
        open.set(share.table, { share, ledger });
        await this.enterBothSides(share.table, ledger);
        if (!ledger.isBalanced) continue;
        ledger.close();
        open.delete(share.table);
      }
      const truncated = await this.readChangedKeys([...open.keys()], (table, keys) =>
        open.get(table)?.ledger.add(keys),
      );
      for (const [table, { share, ledger }] of open) {
        const obstacle = truncated.get(table);
        // Any of its rows may be newer, so nothing tells the wrong ones.
        if (obstacle) this.skipped.set(table.name, `${obstacle} Run the pipeline, and verify again.`);
        if (obstacle) continue;
        if (ledger.hasOverflowed) waiting.push(...splitLedger(share, ledger));
        const keepsDeleted = table.plan.spec.options.deletes === 'keep';
        for await (const found of ledger.findDifferences()) {
          const differences = found.filter(({ kind }) => !(keepsDeleted && kind === 'extra'));
          yield { table, differences };
        }
      }
    } finally {
      for (const { ledger } of open.values()) ledger.close();
    }
  }

  private async enterBothSides(table: ComparedRows, ledger: Ledger): Promise<void> {
    table.resetCounts();
    for await (const { masked } of this.readSource(table)) ledger.add(table.enterPage(masked));
    await table.readStored((block) => ledger.add(block));
  }
}
