// A schema while rows are written to it. It has two sides. Tables and columns are the destination's, with buffers for
// the rows. Objects and fields mirror the source's rows, and say which column or table each key goes to.
import { ColumnBuffer } from '@millrace/columnar';
import {
  spellingMarks,
  type ColumnSchema,
  type ColumnType,
  type DataType,
  type KeySchema,
  type Schema,
  type SourceType,
  type TableSchema,
} from '@millrace/core';
import type { CellValue } from '../values/convert.js';
import {
  combineDeclarations,
  matchDeclarations,
  type ColumnDeclaration,
  type UnmatchedDeclaration,
} from './declarations.js';

/** The columns that tie rows together. Ids count from 0 in each table of a load. The load stage makes UUIDs of them. */
export const NESTED_LINKS = ['_mr_id', '_mr_parent_id', '_mr_root_id', '_mr_list_idx'] as const;

/** The buffers of those columns. A root table has only the first. */
type LinkBuffers =
  | readonly [id: ColumnBuffer]
  | readonly [id: ColumnBuffer, parentId: ColumnBuffer, rootId: ColumnBuffer, listIndex: ColumnBuffer];

/** The keys under which a list's scalar items and inner lists are filed. */
export const VALUE_KEY = 'value';
export const LIST_KEY = 'list';

export class BufferedColumn {
  readonly name: string;
  /** The same as `type.type`, kept here for the row walk. */
  kind: DataType;
  buffer: ColumnBuffer;
  /** Whether it has had only nulls, so that its first value may still choose its type. */
  untyped: boolean;
  /** Whether it has had an integer past 2^53, so that it cannot become a `double`. */
  hasWideIntegers: boolean;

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

/** One key of the source, in all its spellings. Over many rows it may hold scalars, objects and lists. */
export class FieldNode {
  /** Where its scalars go. */
  column: BufferedColumn | undefined;
  /** Where the scalars go that do not fit `column`, by their type. */
  variants: BufferedColumn[] = [];
  /** The keys of its objects. */
  inner: ObjectNode | undefined;
  /** Where the items of its lists go. */
  items: BufferedTable | undefined;
  /** The declarations that name this key, and the one that they add up to. */
  declarations: readonly ColumnDeclaration[] = [];
  declared: ColumnDeclaration | undefined;
  /** The declarations that name a key somewhere inside it. */
  unmatchedInside: readonly UnmatchedDeclaration[] = [];

  constructor(
    /** The object that it is a key of. */
    readonly object: ObjectNode,
    /** Its part of its column's name. */
    readonly name: string,
    public spellings: readonly string[],
  ) {}

  /** The spelling that came last. */
  get spelling(): string {
    return this.spellings.at(-1) ?? this.name;
  }

  /** Its dotted path in the source's spelling, for messages. */
  get path(): string {
    const { owner } = this.object;
    return owner ? `${owner.path}.${this.spelling}` : this.spelling;
  }

  /** The parts of its column's name: the names of the objects around it in its table, and its own. */
  get nameParts(): string[] {
    const { owner, table } = this.object;
    return owner && this.object !== table.object ? [...owner.nameParts, this.name] : [this.name];
  }

  /** Its column or variant of the type `json`. */
  get jsonColumn(): BufferedColumn | undefined {
    return [this.column, ...this.variants].find((column) => column?.kind === 'json' && !column.untyped);
  }

  /** Whether its column is in the root table. */
  get isInRoot(): boolean {
    return this.object.table.parent === undefined;
  }
}

/** The keys of the objects at one place in a row. */
export class ObjectNode {
  readonly fields: FieldNode[] = [];
  /** By each spelling. */
  readonly byKey = new Map<string, FieldNode>();
  /** By what all spellings of a key have in common, to find the field of a new spelling. */
  readonly byMark = new Map<string, FieldNode>();
  /** Its fields' names, in lower case. */
  readonly names = new Set<string>();
  /** The last object's keys and fields by position. The next object most often has the same. */
  lastKeys: string[] = [];
  lastFields: FieldNode[] = [];
  /** The types that the source stated for those keys, and the lookup that they came from. */
  lastStated: (SourceType | undefined)[] = [];
  lastTypes: ReadonlyMap<string, SourceType> | undefined;
  /** How many of this load's objects have brought a new key. */
  growthCount = 0;

  constructor(
    readonly table: BufferedTable,
    /** The field that holds these objects. A row has none. */
    readonly owner: FieldNode | undefined,
    /** The declarations that may name one of its keys, or a key inside those. */
    public unmatched: readonly UnmatchedDeclaration[],
  ) {}

  /** The field of a key that `SchemaEvolution.registerKeys` has seen. */
  getField(key: string): FieldNode {
    const field = this.byKey.get(key);
    if (!field) throw new Error(`The key "${key}" of "${this.table.name}" has not been registered.`);
    return field;
  }

  add(field: FieldNode): void {
    this.fields.push(field);
    this.index(field);
  }

  index(field: FieldNode): void {
    this.names.add(field.name.toLowerCase());
    for (const key of field.spellings) {
      this.byKey.set(key, field);
      for (const mark of spellingMarks(key)) if (!this.byMark.has(mark)) this.byMark.set(mark, field);
    }
  }

  /** Call it after keys were taken away. */
  reindex(): void {
    for (const lookup of [this.byKey, this.byMark, this.names]) lookup.clear();
    for (const field of this.fields) this.index(field);
    this.rebind();
  }

  /** Call it after keys changed. It forgets the last object, and matches the declarations to the fields again. */
  rebind(): void {
    this.lastKeys = [];
    this.lastFields = [];
    if (this.unmatched.length === 0) return;
    for (const field of this.fields) {
      const { here, inside } = matchDeclarations(this.unmatched, field.spellings, (key) => this.byKey.has(key));
      field.declarations = here;
      field.declared = combineDeclarations(here);
      field.unmatchedInside = inside;
      for (const object of [field.inner, field.items?.object]) {
        if (!object) continue;
        object.unmatched = inside;
        object.rebind();
      }
    }
  }

  /** Forgets the keys, here and below, that lead to no column or table, unless `isNeeded`. */
  prune(isNeeded: (field: FieldNode) => boolean): void {
    const kept = this.fields.filter((field) => {
      field.inner?.prune(isNeeded);
      field.items?.object.prune(isNeeded);
      const leadsSomewhere = field.column ?? field.items ?? field.variants[0] ?? field.inner?.fields[0];
      return leadsSomewhere !== undefined || field.declarations.length > 0 || isNeeded(field);
    });
    if (kept.length === this.fields.length) return;
    this.fields.splice(0, Infinity, ...kept);
    this.reindex();
  }

  /** Its fields, and those of the objects and lists below it. */
  *allFields(): Generator<FieldNode> {
    for (const field of this.fields) {
      yield field;
      if (field.inner) yield* field.inner.allFields();
      if (field.items) yield* field.items.object.allFields();
    }
  }
}

const newLinkBuffer = (): ColumnBuffer => new ColumnBuffer({ type: 'bigint' });

export class BufferedTable {
  readonly columns: BufferedColumn[] = [];
  /** In lower case. */
  readonly columnNames = new Set<string>();
  /** The keys of its rows. */
  readonly object: ObjectNode;
  readonly parent: BufferedTable | undefined;
  readonly links: LinkBuffers;
  /** The number of rows in the buffers. */
  rows = 0;
  /** The id of the first of those rows. */
  firstId = 0;
  /** What its last row was in the source. The JSONL route takes that as a guess at the next. */
  itemForm: 'object' | 'scalar' | 'list' = 'object';

  constructor(
    readonly name: string,
    /** The field whose lists it holds. A root table has none. */
    owner: FieldNode | undefined,
    unmatched: readonly UnmatchedDeclaration[],
    /** Whether it was there before this load. */
    readonly isStored: boolean,
  ) {
    this.object = new ObjectNode(this, owner, unmatched);
    this.parent = owner?.object.table;
    this.links = owner ? [newLinkBuffer(), newLinkBuffer(), newLinkBuffer(), newLinkBuffer()] : [newLinkBuffer()];
  }

  /** Starts a row, and gives its index in the buffers. */
  openRow(parentId: number, rootId: number, listIndex: number): number {
    const row = this.rows++;
    const { links } = this;
    links[0].setInteger(row, this.firstId + row);
    if (links.length === 1) return row;
    links[1].setInteger(row, parentId);
    links[2].setInteger(row, rootId);
    links[3].setInteger(row, listIndex);
    return row;
  }

  /** Empties the buffers once they have been written out. */
  clear(): void {
    for (const link of this.links) link.clear(this.rows);
    for (const column of this.columns) column.buffer.clear(this.rows);
    this.firstId += this.rows;
    this.rows = 0;
  }

  /** Takes back all but the first `rows` rows in the buffers. */
  truncate(rows: number): void {
    for (const link of this.links) link.truncate(rows, this.rows);
    for (const column of this.columns) column.buffer.truncate(rows, this.rows);
    this.rows = rows;
  }
}

function getNamed<Item>(items: ReadonlyMap<string, Item>, name: string): Item {
  const item = items.get(name);
  if (!item) throw new Error(`The stored schema does not hold together at "${name}".`);
  return item;
}

function guessItemForm(keys: readonly KeySchema[]): BufferedTable['itemForm'] {
  const onlyKey = keys.length === 1 ? keys[0]?.spellings[0] : undefined;
  if (onlyKey === VALUE_KEY) return 'scalar';
  return onlyKey === LIST_KEY ? 'list' : 'object';
}

/** Builds the tables of a stored schema, root first. */
export function openTables(schema: Schema, unmatched: readonly UnmatchedDeclaration[]): BufferedTable[] {
  const storedTables = new Map(schema.tables.map((table) => [table.name, table]));
  const openedTables = new Map<string, BufferedTable>();

  function openTable({ name, columns, keys }: TableSchema, owner: FieldNode | undefined): BufferedTable {
    const table = new BufferedTable(name, owner, owner ? [] : unmatched, true);
    const columnsByName = new Map(columns.map((column) => [column.name, new BufferedColumn(column)]));
    for (const column of columnsByName.values()) {
      table.columns.push(column);
      table.columnNames.add(column.name.toLowerCase());
    }
    function addFields(object: ObjectNode, members: readonly KeySchema[]): ObjectNode {
      for (const key of members) {
        const field = new FieldNode(object, key.name, key.spellings);
        field.column = key.column === undefined ? undefined : columnsByName.get(key.column);
        field.variants = (key.variants ?? []).map((variant) => getNamed(columnsByName, variant));
        field.inner = key.keys && addFields(new ObjectNode(table, field, []), key.keys);
        field.items = key.table === undefined ? undefined : openTable(getNamed(storedTables, key.table), field);
        object.add(field);
      }
      return object;
    }
    addFields(table.object, keys);
    table.itemForm = guessItemForm(keys);
    openedTables.set(name, table);
    return table;
  }

  const [root] = schema.tables;
  if (root) openTable(root, undefined).object.rebind();
  return schema.tables.map(({ name }) => getNamed(openedTables, name));
}

function toStoredKeys(object: ObjectNode, keepsIdleKeys: boolean): KeySchema[] {
  return object.fields.flatMap(({ name, spellings, column, variants, inner, items }) => {
    const keys = inner ? toStoredKeys(inner, keepsIdleKeys) : [];
    const isIdle = !column && !items && keys.length === 0;
    if (isIdle && !keepsIdleKeys) return [];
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

/**
 * Gives the tables' schema in its stored form. An idle key has claimed its name, but has no column yet. It is not
 * stored, but holds that name until the load ends, so the shards of one load must tell each other of theirs.
 */
export function toStoredSchema(tables: readonly BufferedTable[], keepsIdleKeys: boolean = false): Schema {
  return {
    tables: tables.map(({ name, parent, columns, object }) => ({
      name,
      ...(parent && { parent: parent.name }),
      columns: columns.map((column) => column.toSchema()),
      keys: toStoredKeys(object, keepsIdleKeys),
    })),
  };
}
