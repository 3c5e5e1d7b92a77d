// A schema while rows are written to it: the stored form, with lookups and buffers attached.
import { ColumnBuffer } from '@millrace/columnar';
import {
  spellingMarks,
  type ColumnSchema,
  type ColumnType,
  type DataType,
  type KeySchema,
  type Schema,
  type TableSchema,
} from '@millrace/core';
import type { CellValue } from '../values/convert.js';
import { combine, follow, type ColumnDeclaration, type UnmatchedDeclaration } from './declarations.js';

export class BufferedColumn {
  /** `buffer.type.type`, kept here for the walk. */
  kind: DataType;
  buffer: ColumnBuffer;
  untyped: boolean;
  hasWideIntegers: boolean;
  readonly name: string;

  constructor({ name, untyped = false, hasWideIntegers = false, ...type }: ColumnSchema) {
    this.name = name;
    this.kind = type.type;
    this.buffer = new ColumnBuffer(type);
    this.untyped = untyped;
    this.hasWideIntegers = hasWideIntegers;
  }

  get type(): ColumnType {
    return this.buffer.type;
  }

  /** Gives the bytes that this added beyond the row's fixed width, or -1 for text that UTF-8 cannot hold. */
  store(row: number, cell: CellValue): number {
    const { buffer, kind } = this;
    if (typeof cell === 'string') return buffer.setText(row, cell);
    if (typeof cell === 'object') return buffer.setBytes(row, cell);
    if (typeof cell === 'boolean') buffer.setBool(row, cell);
    else if (typeof cell === 'bigint') buffer.setLong(row, cell);
    else if (kind === 'double') buffer.setDouble(row, cell);
    else if (kind === 'date') buffer.setInt32(row, cell);
    else buffer.setInteger(row, cell);
    return 0;
  }

  toSchema(): ColumnSchema {
    return {
      name: this.name,
      ...this.type,
      ...(this.untyped && { untyped: true }),
      ...(this.hasWideIntegers && { hasWideIntegers: true }),
    };
  }
}

/** One source key, in all its spellings. */
export class FieldNode {
  column: BufferedColumn | undefined;
  variants: BufferedColumn[] = [];
  inner: ObjectNode | undefined;
  items: BufferedTable | undefined;
  declared: ColumnDeclaration | undefined;
  declarations: readonly ColumnDeclaration[] = [];
  soughtInside: readonly UnmatchedDeclaration[] = [];

  constructor(
    readonly scope: ObjectNode,
    readonly name: string,
    public spellings: readonly string[],
  ) {}

  /** In the source's spelling, for messages. */
  get path(): string {
    return [this.scope.owner?.path, this.spellings.at(-1)].filter((step) => step !== undefined).join('.');
  }

  /** The steps of its column's name. */
  get steps(): string[] {
    const { owner, table } = this.scope;
    return owner && this.scope !== table.scope ? [...owner.steps, this.name] : [this.name];
  }
}

/** The keys of the objects at one place in a row. */
export class ObjectNode {
  readonly slots: FieldNode[] = [];
  readonly byKey = new Map<string, FieldNode>();
  readonly byMark = new Map<string, FieldNode>();
  readonly names = new Set<string>();
  /** The last object's keys and slots by position. The next object most often has the same. */
  lastKeys: string[] = [];
  lastSlots: FieldNode[] = [];

  constructor(
    readonly table: BufferedTable,
    readonly owner: FieldNode | undefined,
    public sought: readonly UnmatchedDeclaration[],
  ) {}

  add(slot: FieldNode): void {
    this.slots.push(slot);
    this.index(slot);
  }

  index(slot: FieldNode): void {
    this.names.add(slot.name.toLowerCase());
    for (const key of slot.spellings) {
      this.byKey.set(key, slot);
      for (const mark of spellingMarks(key)) if (!this.byMark.has(mark)) this.byMark.set(mark, slot);
    }
  }

  /** After keys were taken away. */
  reindex(): void {
    for (const lookup of [this.byKey, this.byMark, this.names]) lookup.clear();
    for (const slot of this.slots) this.index(slot);
    this.rebind();
  }

  /** After keys changed: forgets the last object, and matches the declarations to the slots again. */
  rebind(): void {
    this.lastKeys = [];
    this.lastSlots = [];
    if (this.sought.length === 0) return;
    for (const slot of this.slots) {
      const { here, inside } = follow(this.sought, slot.spellings, (key) => this.byKey.has(key));
      Object.assign(slot, { declarations: here, declared: combine(here), soughtInside: inside });
      for (const scope of [slot.inner, slot.items?.scope]) {
        if (!scope) continue;
        scope.sought = inside;
        scope.rebind();
      }
    }
  }

  /** Its slots, and those of the objects and lists below it. */
  *allSlots(): Generator<FieldNode> {
    for (const slot of this.slots) {
      yield slot;
      if (slot.inner) yield* slot.inner.allSlots();
      if (slot.items) yield* slot.items.scope.allSlots();
    }
  }
}

/** Ids count from 0 in each table of a load. The load stage makes UUIDs of them. */
export const ROOT_LINKS = ['_mr_id'] as const;
export const NESTED_LINKS = ['_mr_id', '_mr_parent_id', '_mr_root_id', '_mr_list_idx'] as const;

/** The keys under which a list's scalar items and inner lists are filed. */
export const VALUE_KEY = 'value';
export const LIST_KEY = 'list';

export class BufferedTable {
  readonly columns: BufferedColumn[] = [];
  readonly columnNames = new Set<string>();
  readonly scope: ObjectNode;
  readonly parent: BufferedTable | undefined;
  readonly links: readonly ColumnBuffer[];
  /** Rows in the buffers. */
  rows = 0;
  /** The id of the first of them. */
  firstId = 0;
  /** What its last row was. Only a guess at the next. */
  itemForm: 'object' | 'scalar' | 'list' = 'object';

  constructor(
    readonly name: string,
    owner: FieldNode | undefined,
    sought: readonly UnmatchedDeclaration[],
    /** Whether it was there before this load. */
    readonly isStored: boolean,
  ) {
    this.scope = new ObjectNode(this, owner, sought);
    this.parent = owner?.scope.table;
    this.links = (owner ? NESTED_LINKS : ROOT_LINKS).map(() => new ColumnBuffer({ type: 'bigint' }));
  }

  /** Starts a row and gives its place in the buffers. */
  openRow(parentId: number, rootId: number, listIndex: number): number {
    const row = this.rows++;
    const { links } = this;
    links[0]!.setInteger(row, this.firstId + row);
    if (links.length === 1) return row;
    links[1]!.setInteger(row, parentId);
    links[2]!.setInteger(row, rootId);
    links[3]!.setInteger(row, listIndex);
    return row;
  }

  /** After its buffers were written out. */
  clear(): void {
    for (const buffer of [...this.links, ...this.columns.map((column) => column.buffer)]) buffer.clear(this.rows);
    this.firstId += this.rows;
    this.rows = 0;
  }

  truncate(rows: number): void {
    for (const link of this.links) link.truncate(rows, this.rows);
    for (const column of this.columns) column.buffer.truncate(rows, this.rows);
    this.rows = rows;
  }
}

/** The tables of a stored schema, root first. */
export function openTables(schema: Schema, sought: readonly UnmatchedDeclaration[]): BufferedTable[] {
  const stored = new Map(schema.tables.map((table) => [table.name, table]));
  const live = new Map<string, BufferedTable>();

  function open({ name, columns, keys }: TableSchema, owner: FieldNode | undefined): BufferedTable {
    const table = new BufferedTable(name, owner, owner ? [] : sought, true);
    const byName = new Map(columns.map((column) => [column.name, new BufferedColumn(column)]));
    for (const column of byName.values()) {
      table.columns.push(column);
      table.columnNames.add(column.name.toLowerCase());
    }
    const fill = (scope: ObjectNode, members: readonly KeySchema[]): ObjectNode => {
      for (const key of members) {
        const slot = new FieldNode(scope, key.name, key.spellings);
        slot.column = key.column === undefined ? undefined : byName.get(key.column);
        slot.variants = (key.variants ?? []).map((variant) => byName.get(variant)!);
        slot.inner = key.keys && fill(new ObjectNode(table, slot, []), key.keys);
        slot.items = key.table === undefined ? undefined : open(stored.get(key.table)!, slot);
        scope.add(slot);
      }
      return scope;
    };
    fill(table.scope, keys);
    const onlyKey = keys.length === 1 ? keys[0]!.spellings[0] : undefined;
    table.itemForm = onlyKey === VALUE_KEY ? 'scalar' : onlyKey === LIST_KEY ? 'list' : 'object';
    live.set(name, table);
    return table;
  }
  open(schema.tables[0]!, undefined).scope.rebind();
  return schema.tables.map(({ name }) => live.get(name)!);
}

function keysOf(scope: ObjectNode, keepsIdle: boolean): KeySchema[] {
  return scope.slots.flatMap(({ name, spellings, column, variants, inner, items }) => {
    const keys = inner ? keysOf(inner, keepsIdle) : [];
    if (!column && !items && keys.length === 0 && !keepsIdle) return [];
    return {
      name,
      spellings,
      ...(column && { column: column.name }),
      ...(variants.length > 0 && { variants: variants.map((variant) => variant.name) }),
      ...(keys.length > 0 && { keys }),
      ...(items && { table: items.name }),
    };
  });
}

/** An idle key has claimed its name, but has no column yet. It is not stored, but holds that name until the load ends. */
export function toStoredSchema(tables: readonly BufferedTable[], keepsIdle: boolean = false): Schema {
  return {
    tables: tables.map(({ name, parent, columns, scope }) => ({
      name,
      ...(parent && { parent: parent.name }),
      columns: columns.map((column) => column.toSchema()),
      keys: keysOf(scope, keepsIdle),
    })),
  };
}
