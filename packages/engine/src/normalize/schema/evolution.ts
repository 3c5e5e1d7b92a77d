import { ColumnBuffer } from '@millrace/columnar';
import {
  describeType,
  firstFreeName,
  fitName,
  normalizeName,
  PATH_SEPARATOR,
  PipelineError,
  sameType,
  spellingMarks,
  type Abilities,
  type ColumnType,
  type ResourceOptions,
  type Schema,
  type SchemaContract,
  type Settings,
} from '@millrace/core';
import { castsWithoutLoss } from '../values/convert.js';
import { listDeclarations, type ColumnDeclaration, type UnmatchedDeclaration } from './declarations.js';
import { BufferedColumn, ObjectNode, FieldNode, BufferedTable, openTables } from './buffered-tables.js';
import { ValueLimits } from '../values/value-limits.js';
import { RowProblem } from '../values/plain-values.js';

/** A nested table has this many `_mr_` columns, and so has a root table under scd2. */
const MAX_SYSTEM_COLUMNS = 4;
/** Real columns seldom arrive in this many separate rows. */
const SUSPECT_GROWTH = 100;
const DISCARDS_BETWEEN_PRUNINGS = 4096;

/** Thrown when a contract leaves something out. Not an `Error`, since a stack for each row would be slow. */
export class Discard {
  static readonly ROW = new Discard();
  static readonly VALUE = new Discard();
}

const alteredMidway = (table: string, key: string): PipelineError =>
  new PipelineError(
    'SCHEMA_CONFLICT',
    `"${key}" changes its type, but another resource has rows for "${table}" in this commit. Run this one alone once.`,
  );

export interface EvolutionContext {
  readonly options: ResourceOptions;
  readonly settings: Settings;
  readonly abilities: Abilities;
  /** Whether the stored rows are about to go, so that a column can take any declared type. */
  readonly truncates: boolean;
  /** Whether the run is a refresh, in which the columns of emptied tables take their types anew. */
  readonly refresh: boolean;
  /** How many tables the resource has opened, over all its roots. */
  countTables(): number;
  /** Whether a table of another root, stored or new, has this name. */
  isTableTaken(name: string): boolean;
  /** For a shard, whose schema may have tables that an earlier shard of the same load made. */
  isTableNew?(name: string): boolean;
  warn(message: string): void;
}

/**
 * Every change to the schema of one root table goes through here. Changes are journalled as in a transaction, so that a
 * row that is discarded or quarantined leaves no trace.
 */
export class SchemaEvolution {
  /** Root first. Empty until the root is needed. */
  readonly tables: BufferedTable[];
  readonly declarations: readonly ColumnDeclaration[];
  /** The declarations of values that may not be null. */
  readonly requiredDeclarations: readonly ColumnDeclaration[];
  /** The declarations that each row is checked against: the required ones, and the keys that may be null. */
  readonly checkedDeclarations: readonly ColumnDeclaration[];
  readonly limits: ValueLimits;
  /** A number that rises with each change, and with each undoing of one. */
  version = 0;
  private readonly unmatched: readonly UnmatchedDeclaration[];
  private readonly journal: { undo(): void; warning?: string }[] = [];
  /** The count of discarded values at which their keys are next forgotten. */
  private nextPruning = DISCARDS_BETWEEN_PRUNINGS;

  constructor(
    readonly rootName: string,
    stored: Schema | undefined,
    readonly context: EvolutionContext,
  ) {
    this.limits = new ValueLimits(context.abilities);
    this.declarations = listDeclarations(context.options);
    this.requiredDeclarations = this.declarations.filter(({ isRequired }) => isRequired);
    this.checkedDeclarations = this.declarations.filter(({ isRequired, isKey }) => isRequired || isKey);
    this.unmatched = this.declarations.map((declaration) => ({ rest: declaration.path, declaration }));
    this.tables = stored ? openTables(stored, this.unmatched) : [];
    const retypesColumns = context.truncates && context.refresh && this.contractMode('dataType') === 'evolve';
    for (const field of this.tables[0]?.object.allFields() ?? []) {
      if (retypesColumns && field.column) field.column.untyped = true;
      this.applyDeclaredType(field);
    }
    this.commit();
  }

  get savepoint(): number {
    return this.journal.length;
  }

  rollBack(savepoint: number): void {
    if (this.journal.length > savepoint) this.version++;
    for (const entry of this.journal.splice(savepoint).reverse()) entry.undo();
  }

  commit(): void {
    for (const { warning } of this.journal.splice(0)) if (warning) this.context.warn(warning);
  }

  /** Notes something to undo with the row, or to warn of once the row is kept. */
  addToJournal(undo: () => void, warning?: string): void {
    this.journal.push({ undo, warning });
  }

  /**
   * The key of a discarded value is registered all the same, and rows may bring new keys without end. So now and then
   * the keys without a column are forgotten, except those that are `awaiting` one. Call it between rows.
   */
  pruneDiscardedKeys(discardedValues: number, awaiting: ReadonlyMap<FieldNode, unknown>): void {
    if (discardedValues < this.nextPruning) return;
    this.nextPruning = discardedValues + DISCARDS_BETWEEN_PRUNINGS;
    this.ensureRoot().object.prune((field) => awaiting.has(field));
    this.version++;
  }

  ensureRoot(): BufferedTable {
    return this.tables[0] ?? this.addTable(this.rootName, undefined);
  }

  /** The field whose column, in the root table, holds a declared path. */
  findRootField(path: string): FieldNode | undefined {
    for (const field of this.tables[0]?.object.allFields() ?? []) {
      if (field.column && field.isInRoot && field.declarations.some((each) => each.path === path)) return field;
    }
    return undefined;
  }

  /** The field of a key at the top of the rows, in this spelling or another. */
  findTopField(key: string): FieldNode | undefined {
    const object = this.tables[0]?.object;
    return object && (object.byKey.get(key) ?? this.findOtherSpelling(object, key));
  }

  /** Gives a column the type that a migration of the source calls for. Without one, its next value decides. */
  alterType(key: string, type: ColumnType | undefined): void {
    const field = this.findTopField(key);
    if (!field?.column || field.column.untyped) return;
    if (!type) field.column.untyped = this.context.truncates;
    else if (!sameType(field.column.type, type)) {
      if (field.object.table.rows > 0) throw alteredMidway(this.rootName, key);
      this.retype(field.column, type);
    }
    this.commit();
  }

  ensureNestedTable(field: FieldNode): BufferedTable {
    if (field.items) return field.items;
    const name = this.freeName([field.object.table.name, ...field.nameParts], (candidate) =>
      this.isTableTaken(candidate),
    );
    const table = this.addTable(name, field);
    this.change(() => (field.items = undefined));
    field.items = table;
    return table;
  }

  ensureObject(field: FieldNode): ObjectNode {
    if (field.inner) return field.inner;
    this.change(() => (field.inner = undefined));
    field.inner = new ObjectNode(field.object.table, field, field.unmatchedInside);
    return field.inner;
  }

  ensureField(object: ObjectNode, key: string): FieldNode {
    if (!object.byKey.has(key)) this.registerKeys(object, [key]);
    return object.getField(key);
  }

  /**
   * Gives each key of one object a field. Spellings of one key, such as `userId` and `user_id`, share a field until
   * they meet in one object. Then the one that came first keeps it, and the others get their own.
   */
  registerKeys(object: ObjectNode, keys: readonly string[]): void {
    const keepsItsField = (key: string): boolean =>
      object.getField(key).spellings.find((spelling) => spelling === key || keys.includes(spelling)) === key;
    if (keys.every((key) => object.byKey.has(key) && keepsItsField(key))) return;
    if (keys.length > this.context.settings.maxColumns) throw this.tooManyColumns(object.table);
    this.change(() => object.reindex(), this.noteGrowth(object));
    for (const key of keys) {
      if (object.byKey.has(key)) continue;
      const field = this.findOtherSpelling(object, key);
      if (field) this.respell(field, [...field.spellings, key]);
      else this.addField(object, key);
    }
    for (const key of keys) {
      if (keepsItsField(key)) continue;
      const shared = object.getField(key);
      const otherSpellings = shared.spellings.filter((spelling) => spelling !== key);
      this.respell(shared, otherSpellings);
      this.addField(object, key);
    }
    object.rebind();
  }

  /** The field's column, made or typed now if need be. Without a type, the column waits for its first value. */
  ensureColumn(field: FieldNode, found: ColumnType | undefined): BufferedColumn {
    const type = field.declared?.type ?? found;
    if (field.column) {
      if (field.column.untyped && type) this.retype(field.column, type);
      return field.column;
    }
    const { table } = field.object;
    const isStored = table.isStored && !this.context.isTableNew?.(table.name);
    if (isStored && !field.declared?.isStrict && !field.declared?.hardDelete)
      this.enforce('columns', `"${field.path}" would be a new column of the table "${table.name}"`);
    const column = this.addColumn(table, field.nameParts, type);
    this.change(() => (field.column = undefined));
    field.column = column;
    return column;
  }

  /** One of Millrace's columns in the root table. No key of the source leads to it, and no contract governs it. */
  ensureSystemColumn(name: string, type: ColumnType['type'] = 'text'): BufferedColumn {
    const { columns, columnNames } = this.ensureRoot();
    let column = columns.findLast((each) => each.name === name);
    if (!column) {
      column = new BufferedColumn({ name, type });
      columns.push(column);
      columnNames.add(name);
    }
    return column;
  }

  canWiden({ column, declared }: FieldNode): boolean {
    return (
      column?.kind === 'bigint' && !column.hasWideIntegers && !declared?.type && this.context.abilities.widensIntegers
    );
  }

  /**
   * Like `ensureColumn`, but a source that states `double` also widens a `bigint` column, if no contract forbids it.
   */
  ensureStatedColumn(field: FieldNode, type: ColumnType | undefined): BufferedColumn {
    const column = this.ensureColumn(field, type);
    if (type?.type === 'double' && this.canWiden(field) && this.contractMode('dataType') === 'evolve')
      this.widen(field, column);
    return column;
  }

  /** Turns a field's `bigint` column into `double`, with the values that are in its buffer. */
  widen(field: FieldNode, column: BufferedColumn): void {
    const integers = column.buffer;
    this.enforce('dataType', `"${field.path}" has a fraction, and the column "${column.name}" is bigint`);
    this.retype(column, { type: 'double' });
    for (let row = 0; row < field.object.table.rows; row++)
      if (integers.isValid(row)) column.buffer.setDouble(row, Number(integers.longAt(row)));
  }

  /** The column for a field's values of a type that does not fit its `main` column. */
  ensureVariant(field: FieldNode, main: BufferedColumn, type: ColumnType): BufferedColumn {
    // Without its marker, a deleted row would load as a live one.
    if (!field.declared?.hardDelete)
      this.enforce(
        'dataType',
        `"${field.path}" is ${type.type}, and the column "${main.name}" is ${describeType(main.type)}`,
      );
    let variant = field.variants.find(({ kind }) => kind === type.type);
    if (!variant) {
      variant = this.addColumn(field.object.table, [...field.nameParts, `v_${type.type}`], type);
      field.variants.push(variant);
      this.change(() => field.variants.pop());
    }
    return variant;
  }

  markWide(column: BufferedColumn): void {
    if (column.hasWideIntegers) return;
    column.hasWideIntegers = true;
    this.change(() => (column.hasWideIntegers = false));
  }

  /** Gives a warning, once, for objects whose keys turn out to be data after they were given columns. */
  private noteGrowth(object: ObjectNode): string | undefined {
    if (++object.growthCount !== SUSPECT_GROWTH || !object.owner) return undefined;
    return (
      `"${object.owner.path}" keeps gaining keys, and each becomes a column. ` +
      `If they are data, such as ids, declare it in "columns" with type: 'json'.`
    );
  }

  private change(undo: () => void, warning?: string): void {
    this.version++;
    this.addToJournal(undo, warning);
  }

  private contractMode(entity: keyof SchemaContract): string {
    return this.context.options.schemaContract?.[entity] ?? 'evolve';
  }

  /** Throws unless the `schemaContract` allows a change: `RowProblem` to fail the load, or else a `Discard`. */
  private enforce(entity: keyof SchemaContract, change: string): void {
    const mode = this.contractMode(entity);
    if (mode === 'evolve') return;
    if (mode === 'freeze')
      throw new RowProblem(
        `${change}, but the schemaContract has ${entity}: 'freeze'. Mend the data, or relax the contract.`,
        'CONTRACT_VIOLATED',
      );
    throw mode === 'discard-row' && entity !== 'tables' ? Discard.ROW : Discard.VALUE;
  }

  private applyDeclaredType({ column, declared, object }: FieldNode): void {
    if (!column || !declared?.type || (sameType(column.type, declared.type) && !column.untyped)) return;
    if (
      !column.untyped &&
      !this.context.truncates &&
      !castsWithoutLoss(column.type, declared.type, column.hasWideIntegers)
    ) {
      throw new PipelineError(
        'SCHEMA_CONFLICT',
        `"${declared.path}" is declared ${describeType(declared.type)}, ` +
          `but the column "${column.name}" of "${object.table.name}" holds ${describeType(column.type)}, ` +
          'and stored values might not survive the change. ' +
          'Declare the stored type, or load the table anew with refresh: true.',
      );
    }
    this.retype(column, declared.type);
  }

  private retype(column: BufferedColumn, type: ColumnType): void {
    const { kind, buffer, untyped, hasWideIntegers } = column;
    Object.assign(column, { kind: type.type, buffer: new ColumnBuffer(type), untyped: false, hasWideIntegers: false });
    this.change(() => Object.assign(column, { kind, buffer, untyped, hasWideIntegers }));
  }

  private findOtherSpelling(object: ObjectNode, key: string): FieldNode | undefined {
    if (this.context.settings.naming === 'direct') return undefined;
    const fields = spellingMarks(key).map((mark) => object.byMark.get(mark));
    return fields.find((field) => field !== undefined);
  }

  private respell(field: FieldNode, spellings: readonly string[]): void {
    const before = field.spellings;
    field.spellings = spellings;
    field.object.index(field);
    this.change(() => (field.spellings = before));
  }

  private addField(object: ObjectNode, key: string): void {
    const wanted = normalizeName(key, this.context.settings.naming);
    const field = new FieldNode(
      object,
      firstFreeName(wanted, (name) => object.names.has(name.toLowerCase())),
      [key],
    );
    object.add(field);
    const warning =
      `In "${object.table.name}", the key "${field.path}" gives the name "${wanted}", ` +
      `which another key has. It is named "${field.name}".`;
    this.change(() => object.fields.pop(), field.name === wanted ? undefined : warning);
  }

  private freeName(nameParts: readonly string[], isTaken: (lowerCaseName: string) => boolean): string {
    const fit = (name: string): string => fitName(name, this.context.abilities.maxNameBytes);
    return fit(firstFreeName(nameParts.join(PATH_SEPARATOR), (name) => isTaken(fit(name).toLowerCase())));
  }

  private isTableTaken(lowerCaseName: string): boolean {
    return (
      this.tables.some(({ name }) => name.toLowerCase() === lowerCaseName) || this.context.isTableTaken(lowerCaseName)
    );
  }

  private tooManyColumns(table: BufferedTable): RowProblem {
    return new RowProblem(
      `The table "${table.name}" would have more than ${this.context.settings.maxColumns} columns. ` +
        `If an object's keys are data, such as ids, declare it with type: 'json'. Otherwise raise "maxColumns".`,
      'LIMIT_EXCEEDED',
    );
  }

  private addColumn(table: BufferedTable, nameParts: readonly string[], type: ColumnType | undefined): BufferedColumn {
    if (table.columns.length >= this.context.settings.maxColumns) throw this.tooManyColumns(table);
    const maxUserColumns = (this.context.abilities.maxColumns ?? Infinity) - MAX_SYSTEM_COLUMNS;
    if (table.columns.length >= maxUserColumns) {
      const advice = "Leave some keys out, or keep an object whole by declaring it with type: 'json'.";
      throw new RowProblem(
        `The table "${table.name}" would have more than the ${maxUserColumns} columns ` +
          `that the destination has room for. ${advice}`,
        'LIMIT_EXCEEDED',
      );
    }
    const isReserved = (lowerCaseName: string): boolean =>
      this.context.abilities.reservedColumns?.includes(lowerCaseName) ?? false;
    const name = this.freeName(nameParts, (candidate) => table.columnNames.has(candidate) || isReserved(candidate));
    const wanted = nameParts.join(PATH_SEPARATOR);
    const warning = isReserved(wanted.toLowerCase())
      ? `The destination keeps the column name "${wanted}" for itself, so in "${table.name}" it is "${name}".`
      : undefined;
    const column = new BufferedColumn({ name, ...(type ?? { type: 'text', untyped: true }) });
    table.columns.push(column);
    table.columnNames.add(name.toLowerCase());
    this.change(() => {
      table.columns.pop();
      table.columnNames.delete(name.toLowerCase());
    }, warning);
    return column;
  }

  private addTable(name: string, owner: FieldNode | undefined): BufferedTable {
    const { maxTables } = this.context.settings;
    this.enforce('tables', `"${name}" would be a new table`);
    if (this.context.countTables() >= maxTables) {
      throw new RowProblem(
        `"${name}" would be table number ${maxTables + 1} of this resource. ` +
          'Lower "maxTableNesting", or raise "maxTables".',
        'LIMIT_EXCEEDED',
      );
    }
    const table = new BufferedTable(name, owner, owner?.unmatchedInside ?? this.unmatched, false);
    this.tables.push(table);
    this.change(() => this.tables.pop());
    return table;
  }
}
