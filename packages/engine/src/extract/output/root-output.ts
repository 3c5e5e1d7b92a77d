import {
  DELETED_AT_COLUMN,
  findMaskKind,
  type ColumnSchema,
  type NativeType,
  type ResourceId,
  type Schema,
  type WriteRules,
} from '@millrace/core';
import type { Catalog } from '../../catalog.js';
import type { TablePlan } from '../../lineage/table-plan.js';
import type { TableAlteration } from '../../migrations/schema-follower.js';
import { isContainer, placeValue } from '../../normalize/placement.js';
import { RowWalk } from '../../normalize/row-walk.js';
import {
  toStoredSchema,
  type BufferedTable,
  type FieldNode,
  type ObjectNode,
} from '../../normalize/schema/buffered-tables.js';
import type { ColumnDeclaration } from '../../normalize/schema/declarations.js';
import { SchemaEvolution, type EvolutionContext } from '../../normalize/schema/evolution.js';
import { convert, inferType, type CellValue, type ScalarValue } from '../../normalize/values/convert.js';
import { isFields, isNull, Unloadable } from '../../normalize/values/plain-values.js';
import { hasWriterColumn, WRITER_COLUMN } from '../../ownership/writers.js';
import { countRows, type PackageWrite, type Part } from '../../packages/manifest.js';
import { tryFastPath } from '../routes/fast-path.js';
import { SideTableWriter } from './key-sets.js';
import { resolveTableLayout } from './layout-rules.js';
import type { PackageFiles } from './package-files.js';
import { TablePartWriter } from './table-part-writer.js';
import { APPENDING_RULES, matchByFormerKey, matchEachVersion, resolveMatchingRules } from './write-rules.js';

/**
 * What a key set is for. The last two serve a change log's patches, and are used up before the package is sealed.
 * - `deletes`: the rows with these keys go.
 * - `truncates`: in a change log's history, the rows with these keys go, unless the load gives them again.
 * - `spares`: under `scd2`, the stored rows with these keys stay current.
 * - `patches`: the shape of each patch, which says what fields it has.
 * - `moves`: the old key of each patch that changes its row's key.
 */
export type KeyEffect = 'deletes' | 'truncates' | 'spares' | 'patches' | 'moves';

/** The values of a user's key, as its columns store them. */
export interface ConvertedKey {
  readonly columns: readonly ColumnSchema[];
  readonly cells: readonly (CellValue | undefined)[];
}

const WRITER_KEY: ColumnSchema = { name: WRITER_COLUMN, type: 'bigint' };
const LOAD_KEY: ColumnSchema = { name: '_mr_load_id', type: 'text' };

const isScalar = (value: unknown): value is ScalarValue =>
  !isNull(value) && !Array.isArray(value) && !isFields(value) && !(value instanceof Unloadable);

/** One table's share of a page that DuckDB has split into tables. In a list of these, the root's comes first. */
export interface TablePart {
  readonly table: BufferedTable;
  /** Its row ids count from 0. */
  readonly part: Part;
  /** How many ids it uses: its rows, before a cursor took any out. */
  readonly ids: number;
}

/** What one load writes to a root table and its nested tables. */
export class RootOutput {
  readonly evolution: SchemaEvolution;
  readonly walk: RowWalk;
  /** By key, as the source of its first resource reports them. */
  nativeTypes: ReadonlyMap<string, NativeType> | undefined;
  /** Set for a change log's `scd2`. The load `isWhole` if it has all the table's current rows, as after a truncation. */
  history: { isWhole: boolean } | undefined;
  /** See `PackageWrite.formerTables`. */
  formerTables: readonly string[] | undefined;
  /** The deletions that the source has given, as changes of a log or as rows with a delete marker. */
  sourceDeletions = 0;
  /** See `PackageWrite.deletingRows`. */
  deletingRows = 0;
  /** The writers of its tables' files, and of its key sets'. */
  private readonly partWriters = new Map<BufferedTable, TablePartWriter>();
  /** The key that the stored rows were merged by, if this load must replace them by it too. */
  private formerKey: readonly string[] = [];
  /** By the names and types of their columns. */
  private readonly keySets: Record<KeyEffect, Map<string, SideTableWriter>> = {
    deletes: new Map(),
    truncates: new Map(),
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

  /** Whether it has keys to delete, but no table. In a distributed run, an earlier shard may have made that. */
  get hasIdleDeletions(): boolean {
    return this.evolution.tables.length === 0 && this.keySets.deletes.size > 0;
  }

  /** Follows a migration of the source. Call it before the resource's first row. */
  alter({ types, formerKey }: TableAlteration): void {
    for (const [key, type] of types) this.evolution.alterType(key, type);
    if (formerKey.length > 0) this.formerKey = formerKey;
  }

  /** Counts rows that have been written with a delete marker. */
  countMarkedRows(rows: number): void {
    this.sourceDeletions += rows;
    this.deletingRows += rows;
  }

  /** Puts a value in one of Millrace's own columns, for the row that was written last. */
  link(column: string, value: string): void {
    this.evolution.ensureSystemColumn(column).store(this.evolution.ensureRoot().rows - 1, value);
  }

  /**
   * Adds a key to the key set with these columns. An `undefined` cell is a null. If `isOrdered`, the key also applies
   * to the rows that this load has written before `place`, which is a row's id.
   */
  addKey(
    effect: KeyEffect,
    columns: readonly ColumnSchema[],
    cells: readonly (CellValue | undefined)[],
    isOrdered: boolean = false,
    place: number = this.nextRowId,
  ): void {
    // A key's column may widen during a load, and its later keys then start a set of their own.
    const id = columns.map(({ name, type, precision, scale }) => `${name} ${type} ${precision} ${scale}`).join('\n');
    let keys = this.keySets[effect].get(id);
    if (!keys) {
      keys = new SideTableWriter(columns, isOrdered, this.files, this.evolution.context.settings);
      this.keySets[effect].set(id, keys);
      this.partWriters.set(keys.table, keys.partWriter);
    }
    keys.add(cells, place);
  }

  /** Adds a key of the user's columns, given as source paths and values. The columns must have their final types. */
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
      const field = this.evolution.findRootField(path) ?? this.evolution.tables[0]?.object.byKey.get(path);
      const column = field?.column;
      if (!column || column.untyped) {
        // Every row is null there, so a null matches them all and can be left out of the key.
        if (isNull(value)) continue;
        return undefined;
      }
      const cell = isScalar(value) ? convert(value, inferType(value).type, column.type, field.declared) : undefined;
      if (cell === undefined && !isNull(value)) return undefined;
      columns.push({ name: column.name, ...column.type });
      cells.push(cell);
    }
    return columns.length > 0 ? { columns, cells } : undefined;
  }

  /** Deletes the stored rows that a resource's unit has in the table: all of them, or those of one load. */
  deleteOwnRows(resource: ResourceId, catalog: Catalog, loadId?: string): void {
    const { rootName } = this.evolution;
    const stored = catalog.findSchema(rootName);
    const columns: ColumnSchema[] = loadId ? [LOAD_KEY] : [];
    const cells: (CellValue | undefined)[] = loadId ? [loadId] : [];
    if (stored && hasWriterColumn(stored)) {
      columns.push(WRITER_KEY);
      // The mark 0 is stored as null.
      cells.push(catalog.findWriter(rootName, resource)?.mark || undefined);
    }
    this.addKey('deletes', columns, cells);
  }

  /** Takes back the deletions that go by one of these columns. */
  dropDeletions(columns: readonly string[]): void {
    for (const [id, { table }] of this.keySets.deletes) {
      if (table.columns.some(({ name }) => columns.includes(name))) this.keySets.deletes.delete(id);
    }
  }

  /** Takes the rows written so far out of the load, and gives their parts by table, root first. */
  async takeRowParts(): Promise<Map<BufferedTable, Part[]>> {
    await this.seal();
    return new Map(this.evolution.tables.map((table) => [table, this.getPartWriter(table).parts.splice(0)]));
  }

  /** Gives the parts of the root rows written so far, which stay in the load. */
  async listRootParts(): Promise<readonly Part[]> {
    await this.seal();
    const [root] = this.evolution.tables;
    return root ? [...this.getPartWriter(root).parts] : [];
  }

  async takeKeyParts(effect: KeyEffect): Promise<Part[]> {
    await this.seal();
    return [...this.keySets[effect].values()].flatMap(({ partWriter }) => partWriter.parts.splice(0));
  }

  /** The sealed parts of the deletions that have a place among the rows. */
  get orderedDeletions(): Part[] {
    return [...this.keySets.deletes.values(), ...this.keySets.truncates.values()].flatMap(
      ({ isOrdered, partWriter }) => (isOrdered ? partWriter.parts : []),
    );
  }

  /** Puts the parts that DuckDB made of a page after all the rows written so far. */
  async addParts(parts: readonly TablePart[]): Promise<void> {
    await this.seal();
    const [root] = parts;
    if (!root) return;
    for (const { table, part } of parts) {
      const firstIds = [table.firstId, table.parent?.firstId ?? 0, root.table.firstId] as const;
      if (part.rows === 0) await this.files.discard([part]);
      else this.getPartWriter(table).parts.push({ ...part, firstIds });
    }
    for (const { table, ids } of parts) table.firstId += ids;
  }

  /** Removes the files of parts that will not be added. */
  discardParts(parts: readonly TablePart[]): Promise<void> {
    return this.files.discard(parts.map(({ part }) => part));
  }

  async flush(): Promise<void> {
    for (const table of this.evolution.tables) this.getPartWriter(table);
    for (const partWriter of this.partWriters.values()) await partWriter.flush();
    this.walk.reset();
  }

  /** Hands each table's sealed files to `move`, which gives the parts that take their place. */
  async moveFiles(move: (table: BufferedTable, parts: readonly Part[]) => Promise<Part[]>): Promise<void> {
    for (const [table, partWriter] of this.partWriters) {
      await partWriter.seal();
      partWriter.parts = await move(table, partWriter.parts);
    }
  }

  /**
   * Closes its files, and describes the write. Gives `undefined` when there is no such table and the load makes none.
   */
  async finish(): Promise<PackageWrite | undefined> {
    const { evolution, plan } = this;
    await this.seal();
    await this.addEmptyColumns();
    const parts = evolution.tables.map((table) => this.getPartWriter(table).parts);
    const [rootParts] = parts;
    if (!rootParts) return undefined;
    const hasRows = countRows(rootParts) > 0;
    const layout = resolveTableLayout(evolution, hasRows);
    // A table that was made now, without its layout, might have to stay without it.
    if (!layout && !this.stored) return undefined;
    const deletions = [...this.keySets.deletes.values()].map((keys) => keys.toPackage());
    for (const keys of this.keySets.truncates.values()) deletions.push({ ...keys.toPackage(), isTruncation: true });
    const [spared] = [...this.keySets.spares.values()].map((keys) => keys.toPackage());
    for (const { column } of plan?.links ?? []) evolution.ensureSystemColumn(column);
    if (plan?.marksDeletes) evolution.ensureSystemColumn(DELETED_AT_COLUMN, 'timestamp');
    const rules = plan ? resolveMatchingRules(evolution, plan, hasRows, deletions.length > 0) : APPENDING_RULES;
    // A history that is made without rows needs its columns for validity all the same.
    const isEmptyHistory = !this.stored && !hasRows;
    return {
      ...(this.history ? matchEachVersion(rules, this.history.isWhole || isEmptyHistory) : rules),
      ...(hasRows && this.formerKey.length > 0 && matchByFormerKey(evolution, this.formerKey)),
      truncate: evolution.context.truncates,
      ...layout,
      ...this.fileLimits(),
      ...this.resolveNativeTypes(),
      schema: toStoredSchema(evolution.tables),
      base: this.stored,
      parts,
      ...(deletions.length > 0 && { deletions }),
      ...(spared && { spared }),
      formerTables: this.formerTables,
      ...(this.deletingRows > 0 && { deletingRows: this.deletingRows }),
    };
  }

  /** Resolves once none of its files is being written. */
  async waitForWrites(): Promise<void> {
    await Promise.all([...this.partWriters.values()].map((partWriter) => partWriter.waitForWrites()));
  }

  private async seal(): Promise<void> {
    await this.flush();
    for (const partWriter of this.partWriters.values()) await partWriter.seal();
  }

  private getPartWriter(table: BufferedTable): TablePartWriter {
    let partWriter = this.partWriters.get(table);
    if (!partWriter) {
      partWriter = new TablePartWriter(table, this.files, this.evolution.context.settings);
      this.partWriters.set(table, partWriter);
    }
    return partWriter;
  }

  /**
   * Declared columns, and those that a typed source lists, exist without a value too. `tryFastPath` undoes the adding
   * of one that a contract or a limit forbids.
   */
  private async addEmptyColumns(): Promise<void> {
    const { evolution } = this;
    for (const [field, { type, level }] of this.walk.unfilled) {
      const isPlacedContainer = isContainer(type) && (field.inner ?? field.items ?? field.column) !== undefined;
      if (!isPlacedContainer) await tryFastPath(evolution, () => placeValue(evolution, field, type, level));
    }
    // A key that may be null needs its column even if it has been null throughout.
    const needsColumn = ({ type, isKey, isRequired }: ColumnDeclaration): boolean =>
      type !== undefined || (isKey && !isRequired && this.nextRowId > 0);
    for (const declaration of evolution.declarations.filter(needsColumn)) {
      await tryFastPath(evolution, () =>
        evolution.ensureColumn(this.ensureDeclaredField(declaration), declaration.type),
      );
    }
  }

  private ensureDeclaredField(declaration: ColumnDeclaration): FieldNode {
    const { evolution } = this;
    const rootObject = evolution.ensureRoot().object;
    const known = [...rootObject.allFields()].find(({ declarations }) => declarations.includes(declaration));
    if (known) return known;
    const [firstKey = '', ...innerKeys] = declaration.path.split('.');
    let field = evolution.ensureField(rootObject, firstKey);
    for (const key of innerKeys) {
      const object: ObjectNode = field.items?.object ?? evolution.ensureObject(field);
      field = evolution.ensureField(object, key);
    }
    return field;
  }

  /** The limits on the size of files that the resource sets for itself, for destinations that write files. */
  private resolveNativeTypes(): Pick<PackageWrite, 'nativeTypes'> {
    const fields = this.evolution.tables[0]?.object.byKey;
    const byColumn = [...(this.nativeTypes ?? [])].flatMap(([key, type]) => {
      const column = fields?.get(key)?.column;
      // A hash is no UUID.
      const isMasked = findMaskKind(this.evolution.context.options.mask, key) !== undefined;
      return column && !isMasked ? [[column.name, type] as const] : [];
    });
    return byColumn.length > 0 ? { nativeTypes: Object.fromEntries(byColumn) } : {};
  }

  private fileLimits(): Pick<WriteRules, 'fileLimits'> {
    const { options, settings } = this.evolution.context;
    const own = (['fileMaxBytes', 'loaderFileSize'] as const).filter((name) => options[name] !== undefined);
    return own.length > 0 ? { fileLimits: Object.fromEntries(own.map((name) => [name, settings[name]])) } : {};
  }
}
