import type { ColumnSchema, Schema, WriteRules } from '@millrace/core';
import type { TablePlan } from '../../lineage/table-plan.js';
import { countRows, type PackageWrite, type Part } from '../../packages/manifest.js';
import { convert, typeOfValue, type CellValue, type ScalarValue } from '../../normalize/values/convert.js';
import type { ColumnDeclaration } from '../../normalize/schema/declarations.js';
import { SchemaEvolution, type EvolutionContext } from '../../normalize/schema/evolution.js';
import {
  toStoredSchema,
  type ObjectNode,
  type FieldNode,
  type BufferedTable,
} from '../../normalize/schema/buffered-tables.js';
import { isContainer, placeValue } from '../../normalize/placement.js';
import { isFields, isNull, Unloadable } from '../../normalize/values/plain-values.js';
import { tryFastPath } from '../routes/fast-path.js';
import { KeyWriter } from './key-sets.js';
import { resolveTableLayout } from './layout-rules.js';
import type { PackageFiles } from './package-files.js';
import { RowWalk } from '../../normalize/row-walk.js';
import { TablePartWriter } from './table-part-writer.js';
import { matchingRules } from './write-rules.js';

/**
 * What a key set says. A package keeps the keys that `deletes` or `spares` their stored rows. The other two are notes
 * on patches, which are applied before the package is sealed: the shape of each, and the old key of each that moves.
 */
export type KeyEffect = 'deletes' | 'spares' | 'patches' | 'moves';

/** The values of a user's key, as its columns store them. */
export interface ConvertedKey {
  readonly columns: readonly ColumnSchema[];
  readonly cells: readonly (CellValue | undefined)[];
}

const isScalar = (value: unknown): value is ScalarValue =>
  !isNull(value) && !Array.isArray(value) && !isFields(value) && !(value instanceof Unloadable);

/** Rows that DuckDB split into tables, root first. Their ids count from 0. */
export interface TablePart {
  readonly table: BufferedTable;
  readonly part: Part;
  /** How many ids it uses: its rows, before a cursor took any out. */
  readonly ids: number;
}

/** What one load writes to a root table and its nested tables. */
export class RootOutput {
  readonly evolution: SchemaEvolution;
  readonly walk: RowWalk;
  private readonly tableFiles = new Map<BufferedTable, TablePartWriter>();
  private readonly keySets: Record<KeyEffect, Map<string, KeyWriter>> = {
    deletes: new Map(),
    spares: new Map(),
    patches: new Map(),
    moves: new Map(),
  };

  constructor(
    name: string,
    private readonly stored: Schema | undefined,
    context: EvolutionContext,
    readonly files: PackageFiles,
    /** Absent for the quarantine, which only appends. */
    private readonly plan?: TablePlan,
  ) {
    this.evolution = new SchemaEvolution(name, stored, context);
    this.walk = new RowWalk(this.evolution);
  }

  /** The id that the root table's next row will get. */
  get nextRowId(): number {
    const [root] = this.evolution.tables;
    return root ? root.firstId + root.rows : 0;
  }

  /** Puts a value in one of Millrace's own columns, for the row that was written last. */
  link(column: string, value: string): void {
    this.evolution.ownColumn(column).store(this.evolution.root().rows - 1, value);
  }

  /** An `undefined` cell is a null. */
  addKey(
    effect: KeyEffect,
    columns: readonly ColumnSchema[],
    cells: readonly (CellValue | undefined)[],
    isOrdered: boolean = false,
  ): void {
    // A key's column may widen during a load, and its later keys then start a set of their own.
    const id = columns.map(({ name, type }) => `${name} ${type}`).join('\n');
    let keys = this.keySets[effect].get(id);
    if (!keys) {
      keys = new KeyWriter(columns, isOrdered, this.files, this.evolution.context.settings);
      this.keySets[effect].set(id, keys);
      this.tableFiles.set(keys.table, keys.files);
    }
    keys.add(cells, this.nextRowId);
  }

  /** The same for the user's own keys, once their columns have their last types. */
  addUserKey(effect: KeyEffect, paths: readonly string[], values: readonly unknown[]): void {
    const key = this.convertKey(paths, values);
    if (key) this.addKey(effect, key.columns, key.cells);
  }

  /** Gives `undefined` for a key that its columns cannot hold, and that therefore no row has so far. */
  convertKey(paths: readonly string[], values: readonly unknown[]): ConvertedKey | undefined {
    const columns: ColumnSchema[] = [];
    const cells: (CellValue | undefined)[] = [];
    for (const [index, path] of paths.entries()) {
      const value = values[index];
      const { column, declared } = this.findRootField(path) ?? this.evolution.tables[0]?.scope.byKey.get(path) ?? {};
      if (!column || column.untyped) {
        // Every row is null there, so a null matches them all and can be left out of the key.
        if (isNull(value)) continue;
        return undefined;
      }
      const cell = isScalar(value) ? convert(value, typeOfValue(value).type, column.type, declared) : undefined;
      if (cell === undefined && !isNull(value)) return undefined;
      columns.push({ name: column.name, ...column.type });
      cells.push(cell);
    }
    return columns.length > 0 ? { columns, cells } : undefined;
  }

  /** Takes the rows written so far out of the load, and gives their parts by table, root first. */
  async takeRowParts(): Promise<Map<BufferedTable, Part[]>> {
    await this.seal();
    return new Map(this.evolution.tables.map((table) => [table, this.filesOf(table).parts.splice(0)]));
  }

  async takeKeyParts(effect: KeyEffect): Promise<Part[]> {
    await this.seal();
    return [...this.keySets[effect].values()].flatMap(({ files }) => files.parts.splice(0));
  }

  /** The sealed parts of the deletions that have a place among the rows. */
  get orderedDeletions(): Part[] {
    return [...this.keySets.deletes.values()].flatMap(({ isOrdered, files }) => (isOrdered ? files.parts : []));
  }

  /** Whether it has keys to delete, but no table. In a distributed run, an earlier shard may have made that. */
  get hasIdleDeletions(): boolean {
    return this.evolution.tables.length === 0 && this.keySets.deletes.size > 0;
  }

  /** Leaves out the deletions by these columns. */
  dropDeletions(columns: readonly string[]): void {
    for (const [id, { table }] of this.keySets.deletes)
      if (table.columns.every(({ name }) => columns.includes(name))) this.keySets.deletes.delete(id);
  }

  async flush(): Promise<void> {
    for (const table of this.evolution.tables) this.filesOf(table);
    for (const files of this.tableFiles.values()) await files.flush();
    this.walk.bufferedBytes = 0;
  }

  /** Puts pieces after all the rows written so far. */
  async addParts(pieces: readonly TablePart[]): Promise<void> {
    await this.seal();
    const root = pieces[0]?.table;
    for (const { table, part } of pieces) {
      if (part.rows === 0) await this.files.discard([part]);
      else
        this.filesOf(table).parts.push({
          ...part,
          firstIds: [table.firstId, table.parent?.firstId ?? 0, root!.firstId],
        });
    }
    for (const { table, ids } of pieces) table.firstId += ids;
  }

  /** Gives `undefined` when there is no such table and the load makes none. */
  async finish(): Promise<PackageWrite | undefined> {
    await this.seal();
    await this.addEmptyColumns();
    const { tables } = this.evolution;
    if (tables.length === 0) return undefined;
    const parts = tables.map((table) => this.filesOf(table).parts);
    const hasRows = countRows(parts[0]!) > 0;
    const layout = resolveTableLayout(this.evolution, hasRows, (path) => this.findRootField(path)?.column);
    // A table made now, without its layout, might have to keep that.
    if (!layout && !this.stored) return undefined;
    const { plan } = this;
    const deletions = [...this.keySets.deletes.values()].map((keys) => keys.toPackage());
    const [spared] = [...this.keySets.spares.values()].map((keys) => keys.toPackage());
    for (const { column } of plan?.links ?? []) this.evolution.ownColumn(column);
    const matching = plan && matchingRules(this, plan, hasRows, deletions.length > 0);
    return {
      ...(matching ?? { disposition: 'append', primaryKey: [], mergeKey: [], hardDelete: [] }),
      truncate: this.evolution.context.truncates,
      ...layout,
      ...this.fileLimits(),
      schema: toStoredSchema(tables),
      base: this.stored,
      parts,
      ...(deletions.length > 0 && { deletions }),
      ...(spared && { spared }),
    };
  }

  async settle(): Promise<void> {
    await Promise.all([...this.tableFiles.values()].map((files) => files.settle()));
  }

  /** The slot whose column, in the root table, holds a declared path. */
  findRootField(path: string): FieldNode | undefined {
    const slots = [...(this.evolution.tables[0]?.scope.allSlots() ?? [])];
    return slots.find(
      ({ column, scope, declarations }) =>
        column && !scope.table.parent && declarations.some((declaration) => declaration.path === path),
    );
  }

  /** Hands each table's sealed files to `move`, which gives the parts that take their place. */
  async moveFiles(move: (table: BufferedTable, parts: readonly Part[]) => Promise<Part[]>): Promise<void> {
    for (const [table, files] of this.tableFiles) {
      await files.seal();
      files.parts = await move(table, files.parts);
    }
  }

  private async seal(): Promise<void> {
    await this.flush();
    for (const files of this.tableFiles.values()) await files.seal();
  }

  private filesOf(table: BufferedTable): TablePartWriter {
    if (!this.tableFiles.has(table))
      this.tableFiles.set(table, new TablePartWriter(table, this.files, this.evolution.context.settings));
    return this.tableFiles.get(table)!;
  }

  /** Declared columns, and those that a typed source lists, exist without a value too, unless a contract forbids it. */
  private async addEmptyColumns(): Promise<void> {
    const { evolution } = this;
    for (const [slot, { type, level }] of this.walk.unfilled) {
      if (!isContainer(type) || !(slot.inner ?? slot.items ?? slot.column))
        await tryFastPath(evolution, () => placeValue(evolution, slot, type, level));
    }
    // A key that may be null needs its column even if it has been null throughout.
    const needsColumn = ({ type, isKey, isRequired }: ColumnDeclaration): boolean =>
      type !== undefined || (isKey && !isRequired && this.nextRowId > 0);
    for (const declaration of evolution.declarations.filter(needsColumn)) {
      await tryFastPath(evolution, () => {
        const bound = [...evolution.root().scope.allSlots()].find(({ declarations }) =>
          declarations.includes(declaration),
        );
        evolution.ensureColumn(
          bound ?? this.slotAt(evolution.root().scope, declaration.path.split('.')),
          declaration.type,
        );
      });
    }
  }

  private slotAt(scope: ObjectNode, [step, ...rest]: string[]): FieldNode {
    const slot = this.evolution.ensureField(scope, step!);
    return rest.length === 0 ? slot : this.slotAt(slot.items?.scope ?? this.evolution.ensureObject(slot), rest);
  }

  private fileLimits(): Pick<WriteRules, 'fileLimits'> {
    const { options, settings } = this.evolution.context;
    const own = (['fileMaxBytes', 'loaderFileSize'] as const).filter((name) => options[name] !== undefined);
    return own.length > 0 ? { fileLimits: Object.fromEntries(own.map((name) => [name, settings[name]])) } : {};
  }
}
