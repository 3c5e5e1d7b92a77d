// The row path: it walks each row once, and writes its values into the column buffers of a root table and its nested
// tables. With `schema/` and `values/`, it defines the data rules: inference, variants, name collisions, schema
// contracts and bad rows.
import {
  describeType,
  formatBytes,
  JSON_NULL,
  MICROS_PER_DAY,
  RawJson,
  readEpochDays,
  readEpochMicros,
  type ColumnType,
  type SourceField,
  type SourceType,
} from '@millrace/core';
import { convert, keepsType, truncateToMicros, inferType, type CellValue, type ScalarValue } from './values/convert.js';
import { areRowsKeyedByData, continuesKeyedRows, dataKeysWarning, hasDataKeys, splitKeyedRow } from './data-keys.js';
import { checkRequired } from './schema/declarations.js';
import { Discard, type SchemaEvolution } from './schema/evolution.js';
import { CYCLE, hasCycle, toJsonText, tooDeepProblem } from './values/json-text.js';
import {
  LIST_KEY,
  VALUE_KEY,
  type BufferedColumn,
  type ObjectNode,
  type FieldNode,
  type BufferedTable,
} from './schema/buffered-tables.js';
import { isContainer } from './placement.js';
import { RequiredCells } from './required-cells.js';
import type { ValueLimits } from './values/value-limits.js';
import {
  describeValue,
  isFields,
  isNull,
  toPlainValue,
  RowProblem,
  Unloadable,
  type Fields,
} from './values/plain-values.js';

const JSON_TYPE: ColumnType = { type: 'json' };
const NO_ROWS: readonly unknown[] = [];
const TEXT_TYPE: ColumnType = { type: 'text' };
/** What a row takes in its buffers for each column, near enough, whether it has a value there or not. */
export const CELL_BYTES = 8;

const typeLookups = new WeakMap<readonly SourceField[], Map<string, SourceType>>();

function indexStatedTypes(stated: SourceType | undefined): Map<string, SourceType> | undefined {
  if (stated?.type !== 'struct') return undefined;
  let types = typeLookups.get(stated.fields);
  if (!types) {
    types = new Map(stated.fields.map(({ key, type }) => [key, type]));
    typeLookups.set(stated.fields, types);
  }
  return types;
}

/** Whether a field's column is JSON, or may still become that. */
function holdsJson({ declared, column }: FieldNode): boolean {
  const type = declared?.type?.type ?? (column && !column.untyped ? column.kind : 'json');
  return type === 'json';
}

function isEmpty(raw: unknown): boolean {
  const value = toPlainValue(raw);
  return Array.isArray(value) ? value.length === 0 : isFields(value) && Object.keys(value).length === 0;
}

/**
 * In the methods below, `stated` is the type that a typed source gives a value, `row` is an index in a table's buffers,
 * and `level` counts the objects and lists around a value. `level` is held to `maxTableNesting`, past which a value is
 * kept as JSON. `depth` also counts each object that is a row, and is held to `maxNestingDepth`, past which the row is
 * bad.
 */
export class RowWalk {
  /** Roughly what the buffers hold. */
  bufferedBytes = 0;
  discardedRows = 0;
  discardedValues = 0;
  /** Keys that a typed source lists but that had no value. They get their columns at the end. */
  readonly unfilled = new Map<FieldNode, { type: SourceType; level: number }>();
  /** The table of each row that the current root row has opened, so that they can be taken back. */
  private readonly openedRows: BufferedTable[] = [];
  private openedCount = 0;
  private currentRow: unknown;
  /** The rows around the current one, which show whether a new object's keys are data. */
  private pageRows = NO_ROWS;
  private areRowsKeyed = false;
  private rootId = 0;
  private depth = 0;
  private readonly requiredCells: RequiredCells | undefined;
  private readonly limits: ValueLimits;
  private readonly maxNesting: number;
  private readonly maxDepth: number;
  private readonly maxRowBytes: number;

  constructor(private readonly evolution: SchemaEvolution) {
    const { options, settings } = evolution.context;
    this.requiredCells = evolution.requiredDeclarations.length > 0 ? new RequiredCells(evolution) : undefined;
    this.limits = evolution.limits;
    this.maxNesting = options.maxTableNesting ?? Infinity;
    this.maxDepth = settings.maxNestingDepth;
    this.maxRowBytes = settings.maxRowBytes;
  }

  /** Call it once the buffers are written out. */
  reset(): void {
    this.bufferedBytes = 0;
    this.pageRows = NO_ROWS;
  }

  private startPage(rows: readonly unknown[], stated: SourceType | undefined): void {
    const { tables, declarations } = this.evolution;
    const fields = tables[0]?.object.fields ?? [];
    const [first] = rows;
    const isUnnested = this.maxNesting === 0 || fields.some(({ inner, items }) => inner ?? items);
    const isNewObject = (row: Fields, key: string): boolean =>
      typeof row[key] === 'object' && row[key] !== null && !tables[0]?.object.byKey.has(key);
    const mayBeKeyed = !stated && !isUnnested && declarations.length === 0 && isFields(first);
    this.pageRows = rows;
    this.areRowsKeyed =
      mayBeKeyed &&
      (continuesKeyedRows(fields, rows) ||
        (Object.keys(first).some((key) => isNewObject(first, key)) && areRowsKeyedByData(rows)));
  }

  /** Gives false for a row that a contract discards. A row that throws leaves no trace, in the schema either. */
  write(row: unknown, stated: SourceType | undefined, pageRows: readonly unknown[] = NO_ROWS): boolean {
    if (pageRows !== this.pageRows) this.startPage(pageRows, stated);
    const { evolution } = this;
    const bytesBefore = this.bufferedBytes;
    this.openedCount = 0;
    this.depth = 0;
    this.currentRow = row;
    try {
      if (row === undefined) throw new RowProblem('The row is undefined. Does a function lack its return?');
      for (const declaration of evolution.checkedDeclarations) checkRequired(row, declaration);
      const root = evolution.ensureRoot();
      this.rootId = root.firstId + root.rows;
      if (this.areRowsKeyed && isFields(row)) this.writeKeyedRow(root, row);
      else this.writeItem(root, row, 0, 0, 0, stated);
      this.requiredCells?.check(root);
      if (this.bufferedBytes - bytesBefore > this.maxRowBytes) {
        throw new RowProblem(
          `It holds more than ${formatBytes(this.maxRowBytes)}. Split it, or raise "maxRowBytes".`,
          'LIMIT_EXCEEDED',
        );
      }
    } catch (error) {
      this.undo(0, 0);
      if (!(error instanceof Discard)) throw error;
      this.discardedRows++;
      return false;
    }
    // The savepoint is the number of changes that can be undone. Most rows make none.
    if (evolution.savepoint > 0) evolution.commit();
    this.requiredCells?.keep();
    evolution.pruneDiscardedKeys(this.discardedValues, this.unfilled);
    return true;
  }

  /** Takes back the schema changes since a savepoint, and all but the first `openedCount` rows. */
  private undo(savepoint: number, openedCount: number): void {
    this.evolution.rollBack(savepoint);
    while (this.openedCount > openedCount) {
      const table = this.openedRows[--this.openedCount]!;
      table.truncate(table.rows - 1);
    }
  }

  private writeKeyedRow(root: BufferedTable, row: Fields): void {
    const { own, entries } = splitKeyedRow(row);
    this.writeItem(root, own, 0, 0, 0, undefined);
    this.writeDataKeys(this.evolution.ensureField(root.object, VALUE_KEY), entries, root.rows - 1, 'the rows');
  }

  private writeDataKeys(field: FieldNode, object: Fields, row: number, subject: string): void {
    const before = field.jsonColumn;
    this.writeJson(field, object, row);
    const column = field.jsonColumn;
    if (column && column !== before) this.evolution.addToJournal(() => {}, dataKeysWarning(subject, column.name));
  }

  /** Whether an object is to stay JSON for its keys. A field that has columns for its keys keeps them. */
  private isKeyedByData(field: FieldNode, object: Fields, stated: SourceType | undefined): boolean {
    if (field.inner || stated || field.unmatchedInside.length > 0) return false;
    return field.jsonColumn !== undefined || hasDataKeys(field, object, this.pageRows);
  }

  /** Writes a root row, or an item of a list as a row of its nested table. */
  private writeItem(
    table: BufferedTable,
    raw: unknown,
    parentId: number,
    listIndex: number,
    level: number,
    stated: SourceType | undefined,
  ): void {
    const row = table.openRow(parentId, this.rootId, listIndex);
    this.openedRows[this.openedCount++] = table;
    this.bufferedBytes += (table.columns.length + table.links.length) * CELL_BYTES;
    const item = toPlainValue(raw);
    const staysJson = stated?.type === 'json';
    if (isFields(item) && !staysJson) {
      table.itemForm = 'object';
      this.writeFields(table.object, item, row, level, indexStatedTypes(stated));
    } else if (!isNull(item)) {
      const isList = Array.isArray(item) && !staysJson;
      table.itemForm = isList ? 'list' : 'scalar';
      this.writeValue(
        this.evolution.ensureField(table.object, isList ? LIST_KEY : VALUE_KEY),
        item,
        row,
        level,
        table.parent && stated,
      );
    } else if (table.parent && stated && !isContainer(stated)) {
      this.noteUnfilled(this.evolution.ensureField(table.object, VALUE_KEY), stated, level);
    }
  }

  private writeFields(
    object: ObjectNode,
    fields: Fields,
    row: number,
    level: number,
    types: Map<string, SourceType> | undefined,
  ): void {
    if (++this.depth > this.maxDepth) throw this.depthProblem();
    let keyIndex = -1;
    let isRegistered = false;
    if (types !== object.lastTypes) {
      object.lastTypes = types;
      object.lastKeys = [];
    }
    for (const key in fields) {
      const value = fields[key];
      keyIndex++;
      // Most objects have the keys of the one before, in the same order, which spares two lookups.
      const isAsBefore = object.lastKeys[keyIndex] === key;
      const stated = types && (isAsBefore ? object.lastStated[keyIndex] : types.get(key));
      if (isNull(value) && stated === undefined) continue;
      let field = isAsBefore ? object.lastFields[keyIndex] : undefined;
      if (field === undefined) {
        field = object.byKey.get(key);
        // A new key, or one with several spellings (`userId`, `user_id`), may collide with a sibling over a column's
        // name. So all the object's keys are registered together.
        if (field === undefined || field.spellings.length > 1) {
          if (!this.claimsName(value, stated, object, level)) continue;
          if (!isRegistered) this.register(object, fields, level, types);
          isRegistered = true;
          field = object.getField(key);
        } else {
          object.lastKeys[keyIndex] = key;
          object.lastFields[keyIndex] = field;
          object.lastStated[keyIndex] = stated;
        }
      }
      this.writeValue(field, value, row, level, stated);
    }
    this.depth--;
  }

  /** Nulls and empty containers claim no name, unless a type is stated for them or they could be kept as JSON. */
  private claimsName(value: unknown, stated: SourceType | undefined, object: ObjectNode, level: number): boolean {
    if (stated !== undefined) return true;
    if (isNull(value)) return false;
    const mayStayJson = level >= this.maxNesting || object.unmatched.length > 0;
    return mayStayJson || !isEmpty(value);
  }

  private register(
    object: ObjectNode,
    fields: Fields,
    level: number,
    types: Map<string, SourceType> | undefined,
  ): void {
    const keys: string[] = [];
    for (const key in fields) if (this.claimsName(fields[key], types?.get(key), object, level)) keys.push(key);
    this.evolution.registerKeys(object, keys);
    if (types) this.addColumnsInOrder(object, fields, types);
  }

  /**
   * Gives a new table the columns of a flat typed source in the source's order. Otherwise one that starts with a null
   * would come late, and one named by a number first, since JavaScript puts such keys first.
   */
  private addColumnsInOrder(object: ObjectNode, fields: Fields, types: Map<string, SourceType>): void {
    const { evolution } = this;
    const root = evolution.ensureRoot();
    if (object !== root.object || root.isStored || [...types.values()].some(isContainer)) return;
    for (const [key, { type }] of types) {
      const value = toPlainValue(fields[key]);
      const isUnnested = type !== 'json' && (isFields(value) || Array.isArray(value));
      // The first value still decides the type, since code after the source may have changed it.
      if (key in fields && !isUnnested) evolution.ensureColumn(object.getField(key), undefined);
    }
  }

  private writeValue(
    field: FieldNode,
    value: unknown,
    row: number,
    level: number,
    stated: SourceType | undefined,
  ): void {
    const { column } = field;
    if (
      column !== undefined &&
      !column.untyped &&
      (stated === undefined || stated.type === column.kind || stated.type === 'empty') &&
      this.writeMatching(column, value, row)
    )
      return;
    try {
      if ((value === JSON_NULL || value instanceof RawJson) && holdsJson(field)) this.writeJson(field, value, row);
      else this.writeAny(field, toPlainValue(value), row, level, stated);
    } catch (error) {
      if (error !== Discard.VALUE) throw error;
      this.discardedValues++;
    }
  }

  /**
   * The short way, for a value that plainly has its column's type. Gives false, having written nothing, for any other.
   */
  private writeMatching(column: BufferedColumn, value: unknown, row: number): boolean {
    const { kind, buffer } = column;
    if (typeof value === 'number') {
      if (kind === 'double') buffer.setDouble(row, value);
      else if (kind === 'bigint' && Number.isSafeInteger(value)) buffer.setInteger(row, value);
      else return false;
    } else if (typeof value === 'string') {
      if (kind === 'text') {
        if (this.limits.refusesNul && value.includes('\0')) return false;
        const bytes = buffer.setText(row, value);
        this.bufferedBytes += bytes;
        // A negative size means half of a surrogate pair, which `store` then reports.
        return bytes >= 0;
      }
      if (kind === 'date') {
        const days = readEpochDays(value);
        if (days === undefined || !this.limits.isWellInside(days)) return false;
        buffer.setInt32(row, days);
      } else {
        const micros = kind === 'timestamp' || kind === 'datetime' ? readEpochMicros(value, kind) : undefined;
        if (micros === undefined) return false;
        if (this.limits.limitsYears && !this.limits.isWellInside(micros / MICROS_PER_DAY)) return false;
        buffer.setInteger(row, micros);
      }
    } else if (typeof value === 'boolean' && kind === 'bool') {
      buffer.setBool(row, value);
    } else {
      return false;
    }
    return true;
  }

  /** The long way, for a value that may need a new column, a conversion, a variant or a nested table. */
  private writeAny(field: FieldNode, value: unknown, row: number, level: number, stated: SourceType | undefined): void {
    if (isNull(value)) return this.noteUnfilled(field, stated, level);
    const isList = Array.isArray(value);
    if (!isList && !isFields(value)) {
      if (value instanceof Unloadable) throw this.unloadableProblem(field, value);
      if (stated?.type === 'json' && !field.declared?.type) return this.writeJson(field, value, row);
      return this.writeScalar(field, value as ScalarValue, row, stated);
    }
    const isMarker = field.declared?.hardDelete === true && !isEmpty(value);
    if (level >= this.maxNesting || field.declared?.type || isMarker || stated?.type === 'json')
      return this.writeJson(field, value, row);
    if (!isList && this.isKeyedByData(field, value, stated))
      return this.writeDataKeys(field, value, row, `"${field.path}"`);
    if (!isList) this.writeFields(this.evolution.ensureObject(field), value, row, level + 1, indexStatedTypes(stated));
    else if (value.length > 0)
      this.writeList(field, value, row, level + 1, stated?.type === 'list' ? stated.item : undefined);
    else if (stated?.type === 'list') this.noteUnfilled(field, stated, level);
  }

  private noteUnfilled(field: FieldNode, type: SourceType | undefined, level: number): void {
    if (type === undefined || this.unfilled.has(field)) return;
    this.unfilled.set(field, { type, level });
    this.evolution.addToJournal(() => this.unfilled.delete(field));
  }

  private writeList(
    field: FieldNode,
    items: readonly unknown[],
    parentRow: number,
    level: number,
    stated: SourceType | undefined,
  ): void {
    const table = this.evolution.ensureNestedTable(field);
    const parentId = field.object.table.firstId + parentRow;
    const depth = this.depth + 1;
    if (depth > this.maxDepth) throw this.depthProblem();
    for (let index = 0; index < items.length; index++) {
      const { savepoint } = this.evolution;
      const { openedCount } = this;
      this.depth = depth;
      try {
        this.writeItem(table, items[index], parentId, index, level, stated);
      } catch (error) {
        if (error !== Discard.ROW) throw error;
        this.undo(savepoint, openedCount);
        this.discardedRows++;
      }
    }
    this.depth = depth - 1;
  }

  private writeScalar(field: FieldNode, value: ScalarValue, row: number, stated: SourceType | undefined): void {
    const { evolution } = this;
    const isStated =
      stated !== undefined && stated.type !== 'empty' && !isContainer(stated) && keepsType(value, stated);
    const type = isStated ? stated : inferType(value);
    const decidesType = isStated || !field.column || field.column.untyped;
    const column = evolution.ensureStatedColumn(field, decidesType ? type : undefined);
    if (column.kind === 'json') return this.writeJson(field, value, row);
    const cell = convert(value, type.type, column.type, field.declared);
    // A time that the destination cannot hold is kept as text, unless its field may have no such variant.
    const needsText =
      this.limits.isOutsideYears(column.kind, cell) && !field.declared?.isStrict && !field.declared?.hardDelete;
    if (cell !== undefined && !needsText) return this.store(field, column, cell, row);
    if (type.type === 'double' && evolution.canWiden(field)) {
      evolution.widen(field, column);
      return this.writeScalar(field, value, row, stated);
    }
    // A field has one decimal variant. What does not fit that one either is kept as text.
    const isOnlyText = needsText || this.limits.isOutsideYears(type.type, convert(value, type.type, type, undefined));
    for (const variantType of isOnlyText ? [TEXT_TYPE] : [type, TEXT_TYPE]) {
      const variant = this.ensureVariant(field, column, variantType, value);
      const variantCell = convert(value, type.type, variant.type, undefined);
      if (variantCell === undefined) continue;
      this.storeVariant(field, column, variant, variantCell, row);
      // A time with nanoseconds also fills its column, so that queries by time find the row.
      const time = truncateToMicros(value, column.type);
      if (time !== undefined && !this.limits.findProblem(column.kind, time)) this.store(field, column, time, row);
      return;
    }
  }

  private writeJson(field: FieldNode, value: unknown, row: number): void {
    const text = value instanceof RawJson ? value.text : this.printJson(field, value);
    const column = this.evolution.ensureColumn(field, JSON_TYPE);
    if (column.kind === 'json') this.store(field, column, text, row);
    else this.storeVariant(field, column, this.ensureVariant(field, column, JSON_TYPE, value), text, row);
  }

  private printJson(field: FieldNode, value: unknown): string {
    return toJsonText(value, this.maxDepth - this.depth, (problem) => {
      throw problem === 'too deep' ? tooDeepProblem(this.maxDepth) : this.unloadableProblem(field, problem);
    });
  }

  /** Gives the variant for a value that does not fit its field's `main` column. A strict field has none, and throws. */
  private ensureVariant(field: FieldNode, main: BufferedColumn, type: ColumnType, value: unknown): BufferedColumn {
    const { declared } = field;
    if (!declared?.isStrict) return this.evolution.ensureVariant(field, main, type);
    const wanted = describeType(main.type);
    const role = declared.isKey ? 'key' : 'dedupSort column';
    const reason = declared.type ? `its declared type, ${wanted}` : `${wanted}, the type of this ${role}`;
    throw new RowProblem(
      `"${field.path}" is ${describeValue(value)}, which does not fit ${reason}. ` +
        'Mend the value, or declare a type that holds it.',
    );
  }

  private storeVariant(
    field: FieldNode,
    main: BufferedColumn,
    variant: BufferedColumn,
    cell: CellValue,
    row: number,
  ): void {
    this.store(field, variant, cell, row);
    const warning =
      `Values of "${field.path}" that do not fit the ${describeType(main.type)} column "${main.name}" ` +
      `of "${field.object.table.name}" are in "${variant.name}".`;
    // There is nothing to undo. The journal holds the warning back until the row is kept.
    this.evolution.addToJournal(() => {}, warning);
  }

  private store(field: FieldNode, column: BufferedColumn, cell: CellValue, row: number): void {
    const problem = this.limits.findProblem(column.kind, cell);
    if (problem) {
      throw new RowProblem(
        `"${field.path}" holds ${problem}, which the destination cannot store. ` +
          'Change the value, or declare a type that holds it.',
      );
    }
    const bytes = column.store(row, cell);
    if (bytes < 0)
      throw this.unloadableProblem(
        field,
        new Unloadable('text with half of a surrogate pair, as left by cutting an emoji in two'),
      );
    if (typeof cell === 'bigint' && column.kind === 'bigint') this.evolution.markWide(column);
    this.bufferedBytes += bytes;
  }

  private unloadableProblem(field: FieldNode, { description }: Unloadable): RowProblem {
    return new RowProblem(
      `"${field.path}" holds ${description}, which no column can hold. Convert it or leave it out.`,
    );
  }

  private depthProblem(): RowProblem {
    return hasCycle(this.currentRow, this.maxDepth)
      ? new RowProblem(`It holds ${CYCLE}. Leave out the key that points back.`)
      : tooDeepProblem(this.maxDepth);
  }
}
