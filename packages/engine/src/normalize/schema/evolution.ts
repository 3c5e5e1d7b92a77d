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

/** The `_mr_` columns of a nested table, or of a root table under scd2. */
const MOST_OWN_COLUMNS = 4;

/** Thrown when a contract leaves something out. Not an `Error`, since a stack for each row would be slow. */
export class Discard {
  static readonly ROW = new Discard();
  static readonly VALUE = new Discard();
}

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

/** Every change to the schema of one root table goes through here, and can be undone until it is kept. */
export class SchemaEvolution {
  /** Root first. Empty until the root is needed. */
  readonly tables: BufferedTable[];
  readonly declarations: readonly ColumnDeclaration[];
  readonly requiredDeclarations: readonly ColumnDeclaration[];
  /** Those, and the keys that may be null. */
  readonly checkedDeclarations: readonly ColumnDeclaration[];
  readonly limits: ValueLimits;
  /** Rises with each change. */
  version = 0;
  private readonly sought: readonly UnmatchedDeclaration[];
  private readonly journal: { undo(): void; warning?: string }[] = [];

  constructor(
    readonly rootName: string,
    stored: Schema | undefined,
    readonly context: EvolutionContext,
  ) {
    this.limits = new ValueLimits(context.abilities);
    this.declarations = listDeclarations(context.options);
    this.requiredDeclarations = this.declarations.filter(({ isRequired }) => isRequired);
    this.checkedDeclarations = this.declarations.filter(({ isRequired, isKey }) => isRequired || isKey);
    this.sought = this.declarations.map((declaration) => ({ rest: declaration.path, declaration }));
    this.tables = stored ? openTables(stored, this.sought) : [];
    const startsAnew = context.truncates && context.refresh && this.contractMode('dataType') === 'evolve';
    for (const slot of this.tables[0]?.object.allFields() ?? []) {
      if (startsAnew && slot.column) slot.column.untyped = true;
      this.applyDeclaredType(slot);
    }
    this.commit();
  }

  get savepoint(): number {
    return this.journal.length;
  }

  rollBack(savepoint: number): void {
    if (this.journal.length > savepoint) this.version++;
    while (this.journal.length > savepoint) this.journal.pop()!.undo();
  }

  commit(): void {
    for (const { warning } of this.journal.splice(0)) if (warning) this.context.warn(warning);
  }

  /** Notes something to undo with the row, or to warn of once the row is kept. */
  addToJournal(undo: () => void, warning?: string): void {
    this.journal.push({ undo, warning });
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

  ensureNestedTable(slot: FieldNode): BufferedTable {
    if (slot.items) return slot.items;
    const name = this.freeName([slot.object.table.name, ...slot.nameParts], (candidate) =>
      this.isTableTaken(candidate),
    );
    const table = this.addTable(name, slot);
    this.change(() => (slot.items = undefined));
    return (slot.items = table);
  }

  ensureObject(slot: FieldNode): ObjectNode {
    if (slot.inner) return slot.inner;
    this.change(() => (slot.inner = undefined));
    return (slot.inner = new ObjectNode(slot.object.table, slot, slot.unmatchedInside));
  }

  ensureField(scope: ObjectNode, key: string): FieldNode {
    if (!scope.byKey.has(key)) this.registerKeys(scope, [key]);
    return scope.byKey.get(key)!;
  }

  /** Gives each key of one object a slot, and parts spellings that meet in it. */
  registerKeys(scope: ObjectNode, keys: readonly string[]): void {
    const isParted = (key: string): boolean =>
      scope.byKey.get(key)!.spellings.find((spelling) => spelling === key || keys.includes(spelling)) === key;
    if (keys.every((key) => scope.byKey.has(key) && isParted(key))) return;
    const { maxColumns, naming } = this.context.settings;
    if (keys.length > maxColumns) throw this.tooManyColumns(scope.table);
    this.change(() => scope.reindex());
    for (const key of keys) {
      if (scope.byKey.has(key)) continue;
      const twin =
        naming === 'direct'
          ? undefined
          : spellingMarks(key)
              .map((savepoint) => scope.byMark.get(savepoint))
              .find(Boolean);
      if (twin) this.respell(twin, [...twin.spellings, key]);
      else this.addSlot(scope, key);
    }
    for (const key of keys) {
      if (isParted(key)) continue;
      const shared = scope.byKey.get(key)!;
      this.respell(
        shared,
        shared.spellings.filter((spelling) => spelling !== key),
      );
      this.addSlot(scope, key);
    }
    scope.rebind();
  }

  /** The slot's column, made or typed now if need be. Without a type, the column waits for its first value. */
  ensureColumn(slot: FieldNode, found: ColumnType | undefined): BufferedColumn {
    const type = slot.declared?.type ?? found;
    if (slot.column) {
      if (slot.column.untyped && type) this.retype(slot.column, type);
      return slot.column;
    }
    const { table } = slot.object;
    const isStored = table.isStored && !this.context.isTableNew?.(table.name);
    if (isStored && !slot.declared?.isStrict && !slot.declared?.hardDelete)
      this.enforce('columns', `"${slot.path}" would be a new column of the table "${table.name}"`);
    const column = this.addColumn(table, slot.nameParts, type);
    this.change(() => (slot.column = undefined));
    return (slot.column = column);
  }

  /** One of Millrace's text columns in the root table. No key of the source leads to it, and no contract governs it. */
  ensureSystemColumn(name: string): BufferedColumn {
    const { columns, columnNames } = this.ensureRoot();
    let column = columns.findLast((each) => each.name === name);
    if (!column) {
      columns.push((column = new BufferedColumn({ name, type: 'text' })));
      columnNames.add(name);
    }
    return column;
  }

  canWiden({ column, declared }: FieldNode): boolean {
    return (
      column?.kind === 'bigint' && !column.hasWideIntegers && !declared?.type && this.context.abilities.widensIntegers
    );
  }

  /** For a source that states a type: the slot's column, widened for a `double` where that is free to do. */
  ensureStatedColumn(slot: FieldNode, type: ColumnType | undefined): BufferedColumn {
    const column = this.ensureColumn(slot, type);
    if (type?.type === 'double' && this.canWiden(slot) && this.contractMode('dataType') === 'evolve') this.widen(slot);
    return column;
  }

  widen(slot: FieldNode): void {
    const column = slot.column!;
    const integers = column.buffer;
    this.enforce('dataType', `"${slot.path}" has a fraction, and the column "${column.name}" is bigint`);
    this.retype(column, { type: 'double' });
    for (let row = 0; row < slot.object.table.rows; row++)
      if (integers.isValid(row)) column.buffer.setDouble(row, Number(integers.longAt(row)));
  }

  ensureVariant(slot: FieldNode, type: ColumnType): BufferedColumn {
    const main = slot.column!;
    // Without its marker, a deleted row would load as a live one.
    if (!slot.declared?.hardDelete)
      this.enforce(
        'dataType',
        `"${slot.path}" is ${type.type}, and the column "${main.name}" is ${describeType(main.type)}`,
      );
    let variant = slot.variants.find(({ kind }) => kind === type.type);
    if (!variant) {
      variant = this.addColumn(slot.object.table, [...slot.nameParts, `v_${type.type}`], type);
      slot.variants.push(variant);
      this.change(() => slot.variants.pop());
    }
    return variant;
  }

  markWide(column: BufferedColumn): void {
    if (column.hasWideIntegers) return;
    column.hasWideIntegers = true;
    this.change(() => (column.hasWideIntegers = false));
  }

  private change(undo: () => void, warning?: string): void {
    this.version++;
    this.addToJournal(undo, warning);
  }

  private contractMode(entity: keyof SchemaContract): string {
    return this.context.options.schemaContract?.[entity] ?? 'evolve';
  }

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

  private applyDeclaredType({ column, declared, object: scope }: FieldNode): void {
    if (!column || !declared?.type || (sameType(column.type, declared.type) && !column.untyped)) return;
    if (
      !column.untyped &&
      !this.context.truncates &&
      !castsWithoutLoss(column.type, declared.type, column.hasWideIntegers)
    ) {
      throw new PipelineError(
        'SCHEMA_CONFLICT',
        `"${declared.path}" is declared ${describeType(declared.type)}, but the column "${column.name}" of "${scope.table.name}" holds ${describeType(column.type)}, ` +
          'and stored values might not survive the change. Declare the stored type, or load the table anew with refresh: true.',
      );
    }
    this.retype(column, declared.type);
  }

  private retype(column: BufferedColumn, type: ColumnType): void {
    const { kind, buffer, untyped, hasWideIntegers } = column;
    Object.assign(column, { kind: type.type, buffer: new ColumnBuffer(type), untyped: false, hasWideIntegers: false });
    this.change(() => Object.assign(column, { kind, buffer, untyped, hasWideIntegers }));
  }

  private respell(slot: FieldNode, spellings: readonly string[]): void {
    const before = slot.spellings;
    slot.spellings = spellings;
    slot.object.index(slot);
    this.change(() => (slot.spellings = before));
  }

  private addSlot(scope: ObjectNode, key: string): void {
    const wanted = normalizeName(key, this.context.settings.naming);
    const slot = new FieldNode(
      scope,
      firstFreeName(wanted, (name) => scope.names.has(name.toLowerCase())),
      [key],
    );
    scope.add(slot);
    const warning = `In "${scope.table.name}", the key "${slot.path}" gives the name "${wanted}", which another key has. It is named "${slot.name}".`;
    this.change(() => scope.fields.pop(), slot.name === wanted ? undefined : warning);
  }

  private freeName(steps: readonly string[], isTaken: (lowerCase: string) => boolean): string {
    const fit = (name: string): string => fitName(name, this.context.abilities.maxNameBytes);
    return fit(firstFreeName(steps.join(PATH_SEPARATOR), (name) => isTaken(fit(name).toLowerCase())));
  }

  private isTableTaken(lowerCase: string): boolean {
    return this.tables.some(({ name }) => name.toLowerCase() === lowerCase) || this.context.isTableTaken(lowerCase);
  }

  private tooManyColumns(table: BufferedTable): RowProblem {
    return new RowProblem(
      `The table "${table.name}" would have more than ${this.context.settings.maxColumns} columns. ` +
        `If an object's keys are data, such as ids, declare it with type: 'json'. Otherwise raise "maxColumns".`,
      'LIMIT_EXCEEDED',
    );
  }

  private addColumn(table: BufferedTable, steps: readonly string[], type: ColumnType | undefined): BufferedColumn {
    if (table.columns.length >= this.context.settings.maxColumns) throw this.tooManyColumns(table);
    const most = (this.context.abilities.maxColumns ?? Infinity) - MOST_OWN_COLUMNS;
    if (table.columns.length >= most) {
      const cure = "Leave some keys out, or keep an object whole by declaring it with type: 'json'.";
      throw new RowProblem(
        `The table "${table.name}" would have more than the ${most} columns that the destination has room for. ${cure}`,
        'LIMIT_EXCEEDED',
      );
    }
    const isReserved = (lowerCase: string): boolean =>
      this.context.abilities.reservedColumns?.includes(lowerCase) ?? false;
    const name = this.freeName(steps, (candidate) => table.columnNames.has(candidate) || isReserved(candidate));
    const wanted = steps.join(PATH_SEPARATOR);
    const warning = isReserved(wanted.toLowerCase())
      ? `The destination keeps the column name "${wanted}" for itself, so in "${table.name}" it is "${name}".`
      : undefined;
    const column = new BufferedColumn({ name, ...(type ?? { type: 'text', untyped: true }) });
    table.columns.push(column);
    table.columnNames.add(name.toLowerCase());
    this.change(() => table.columnNames.delete(table.columns.pop()!.name.toLowerCase()), warning);
    return column;
  }

  private addTable(name: string, owner: FieldNode | undefined): BufferedTable {
    const { maxTables } = this.context.settings;
    this.enforce('tables', `"${name}" would be a new table`);
    if (this.context.countTables() >= maxTables) {
      throw new RowProblem(
        `"${name}" would be table number ${maxTables + 1} of this resource. Lower "maxTableNesting", or raise "maxTables".`,
        'LIMIT_EXCEEDED',
      );
    }
    const table = new BufferedTable(name, owner, owner?.unmatchedInside ?? this.sought, false);
    this.tables.push(table);
    this.change(() => this.tables.pop());
    return table;
  }
}
