import {
  describeType,
  formatBytes,
  MICROS_PER_DAY,
  readEpochDays,
  readEpochMicros,
  type ColumnType,
  type SourceField,
  type SourceType,
} from '@millrace/core';
import { convert, keepsType, truncateToMicros, inferType, type CellValue, type ScalarValue } from './values/convert.js';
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
const TEXT_TYPE: ColumnType = { type: 'text' };
/** What a row takes in its buffers for each column, near enough, whether it has a value there or not. */
export const CELL_BYTES = 8;

const lookups = new WeakMap<readonly SourceField[], Map<string, SourceType>>();

function typesByKey(stated: SourceType | undefined): Map<string, SourceType> | undefined {
  if (stated?.type !== 'struct') return undefined;
  if (!lookups.has(stated.fields))
    lookups.set(stated.fields, new Map(stated.fields.map(({ key, type }) => [key, type])));
  return lookups.get(stated.fields);
}

function isEmpty(raw: unknown): boolean {
  const value = toPlainValue(raw);
  return Array.isArray(value) ? value.length === 0 : isFields(value) && Object.keys(value).length === 0;
}

/** Walks each row once, into the column buffers of a root table and its nested tables. */
export class RowWalk {
  /** Roughly what the buffers hold. Whoever flushes them resets it. */
  bufferedBytes = 0;
  discardedRows = 0;
  discardedValues = 0;
  /** Keys that a typed source lists but that had no value. They get their columns at the end. */
  readonly unfilled = new Map<FieldNode, { type: SourceType; level: number }>();
  /** One entry for each row opened under the current root row, to take them back. */
  private readonly opened: BufferedTable[] = [];
  private openedCount = 0;
  private row: unknown;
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

  /** Gives false for a row that a contract discards. A row that throws leaves no trace, in the schema either. */
  write(row: unknown, stated: SourceType | undefined): boolean {
    const { evolution } = this;
    const bytesBefore = this.bufferedBytes;
    this.openedCount = this.depth = 0;
    this.row = row;
    try {
      if (row === undefined) throw new RowProblem('The row is undefined. Does a function lack its return?');
      for (const declaration of evolution.checkedDeclarations) checkRequired(row, declaration);
      const root = evolution.ensureRoot();
      this.rootId = root.firstId + root.rows;
      this.writeItem(root, row, 0, 0, 0, stated);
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
    if (evolution.savepoint > 0) evolution.commit();
    this.requiredCells?.keep();
    return true;
  }

  private undo(mark: number, openedCount: number): void {
    this.evolution.rollBack(mark);
    while (this.openedCount > openedCount) {
      const table = this.opened[--this.openedCount]!;
      table.truncate(table.rows - 1);
    }
  }

  private writeItem(
    table: BufferedTable,
    raw: unknown,
    parentId: number,
    listIndex: number,
    level: number,
    stated: SourceType | undefined,
  ): void {
    const row = table.openRow(parentId, this.rootId, listIndex);
    this.opened[this.openedCount++] = table;
    this.bufferedBytes += (table.columns.length + table.links.length) * CELL_BYTES;
    const item = toPlainValue(raw);
    const isWhole = stated?.type === 'json';
    if (isFields(item) && !isWhole) {
      table.itemForm = 'object';
      this.writeFields(table.object, item, row, level, typesByKey(stated));
    } else if (!isNull(item)) {
      const isList = Array.isArray(item) && !isWhole;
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
    scope: ObjectNode,
    fields: Fields,
    row: number,
    level: number,
    types: Map<string, SourceType> | undefined,
  ): void {
    if (++this.depth > this.maxDepth) throw this.depthProblem();
    let position = -1;
    let isRegistered = false;
    for (const key in fields) {
      const value = fields[key];
      const stated = types?.get(key);
      position++;
      if (isNull(value) && stated === undefined) continue;
      let slot = scope.lastKeys[position] === key ? scope.lastFields[position] : undefined;
      if (slot === undefined) {
        slot = scope.byKey.get(key);
        if (slot === undefined || slot.spellings.length > 1) {
          if (!this.claimsName(value, stated, scope, level)) continue;
          if (!isRegistered) this.register(scope, fields, level, types);
          isRegistered = true;
          slot = scope.byKey.get(key)!;
        } else {
          scope.lastKeys[position] = key;
          scope.lastFields[position] = slot;
        }
      }
      this.writeValue(slot, value, row, level, stated);
    }
    this.depth--;
  }

  /** Nulls and empty containers claim no name, unless a type is stated for them or they could be kept as JSON. */
  private claimsName(value: unknown, stated: SourceType | undefined, scope: ObjectNode, level: number): boolean {
    return (
      stated !== undefined ||
      !(isNull(value) || (level < this.maxNesting && scope.unmatched.length === 0 && isEmpty(value)))
    );
  }

  private register(scope: ObjectNode, fields: Fields, level: number, types: Map<string, SourceType> | undefined): void {
    const keys: string[] = [];
    for (const key in fields) if (this.claimsName(fields[key], types?.get(key), scope, level)) keys.push(key);
    this.evolution.registerKeys(scope, keys);
  }

  private writeValue(
    slot: FieldNode,
    value: unknown,
    row: number,
    level: number,
    stated: SourceType | undefined,
  ): void {
    const { column } = slot;
    if (
      column !== undefined &&
      !column.untyped &&
      (stated === undefined || stated.type === column.kind) &&
      this.writeMatching(column, value, row)
    )
      return;
    try {
      this.writeAny(slot, toPlainValue(value), row, level, stated);
    } catch (error) {
      if (error !== Discard.VALUE) throw error;
      this.discardedValues++;
    }
  }

  /** The short way for a value that plainly has its column's type. */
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
        return bytes >= 0;
      }
      if (kind === 'date') {
        const days = readEpochDays(value);
        if (days === undefined || !this.limits.isWellInside(days)) return false;
        buffer.setInt32(row, days);
      } else {
        const micros = kind === 'timestamp' || kind === 'datetime' ? readEpochMicros(value, kind) : undefined;
        if (micros === undefined || !this.limits.isWellInside(micros / MICROS_PER_DAY)) return false;
        buffer.setInteger(row, micros);
      }
    } else if (typeof value === 'boolean' && kind === 'bool') {
      buffer.setBool(row, value);
    } else {
      return false;
    }
    return true;
  }

  private writeAny(slot: FieldNode, value: unknown, row: number, level: number, stated: SourceType | undefined): void {
    if (isNull(value)) return this.noteUnfilled(slot, stated, level);
    const isList = Array.isArray(value);
    if (!isList && !isFields(value)) {
      if (value instanceof Unloadable) throw this.unloadable(slot, value);
      if (stated?.type === 'json' && !slot.declared?.type) return this.writeJson(slot, value, row);
      return this.writeScalar(slot, value as ScalarValue, row, stated);
    }
    const isMarker = slot.declared?.hardDelete === true && !isEmpty(value);
    if (level >= this.maxNesting || slot.declared?.type || isMarker || stated?.type === 'json')
      return this.writeJson(slot, value, row);
    if (!isList) this.writeFields(this.evolution.ensureObject(slot), value, row, level + 1, typesByKey(stated));
    else if (value.length > 0)
      this.writeList(slot, value, row, level + 1, stated?.type === 'list' ? stated.item : undefined);
    else if (stated?.type === 'list') this.noteUnfilled(slot, stated, level);
  }

  private noteUnfilled(slot: FieldNode, type: SourceType | undefined, level: number): void {
    if (type === undefined || this.unfilled.has(slot)) return;
    this.unfilled.set(slot, { type, level });
    this.evolution.addToJournal(() => this.unfilled.delete(slot));
  }

  private writeList(
    slot: FieldNode,
    items: readonly unknown[],
    parentRow: number,
    level: number,
    stated: SourceType | undefined,
  ): void {
    const table = this.evolution.ensureNestedTable(slot);
    const parentId = slot.object.table.firstId + parentRow;
    const depth = this.depth + 1;
    if (depth > this.maxDepth) throw this.depthProblem();
    for (let index = 0; index < items.length; index++) {
      const { savepoint: mark } = this.evolution;
      const { openedCount } = this;
      this.depth = depth;
      try {
        this.writeItem(table, items[index], parentId, index, level, stated);
      } catch (error) {
        if (error !== Discard.ROW) throw error;
        this.undo(mark, openedCount);
        this.discardedRows++;
      }
    }
    this.depth = depth - 1;
  }

  private writeScalar(slot: FieldNode, value: ScalarValue, row: number, stated: SourceType | undefined): void {
    const { evolution } = this;
    const isStated =
      stated !== undefined && stated.type !== 'empty' && !isContainer(stated) && keepsType(value, stated);
    const type = isStated ? stated : inferType(value);
    const column = evolution.ensureStatedColumn(
      slot,
      isStated || !slot.column || slot.column.untyped ? type : undefined,
    );
    if (column.kind === 'json') return this.writeJson(slot, value, row);
    const cell = convert(value, type.type, column.type, slot.declared);
    if (cell !== undefined) return this.store(slot, column, cell, row);
    if (type.type === 'double' && evolution.canWiden(slot)) {
      evolution.widen(slot);
      return this.writeScalar(slot, value, row, stated);
    }
    // A slot has one decimal variant. What does not fit that one either is kept as text.
    for (const variantType of [type, TEXT_TYPE]) {
      const variant = this.variantFor(slot, variantType, value);
      const variantCell = convert(value, type.type, variant.type, undefined);
      if (variantCell === undefined) continue;
      this.storeVariant(slot, variant, variantCell, row);
      // A time with nanoseconds also fills its column, so that queries by time find the row.
      const time = truncateToMicros(value, column.type);
      if (time !== undefined && !this.limits.findProblem(column.kind, time)) this.store(slot, column, time, row);
      return;
    }
  }

  private writeJson(slot: FieldNode, value: unknown, row: number): void {
    const text = toJsonText(value, this.maxDepth - this.depth, (problem) => {
      throw problem === 'too deep' ? tooDeepProblem(this.maxDepth) : this.unloadable(slot, problem);
    });
    const column = this.evolution.ensureColumn(slot, JSON_TYPE);
    if (column.kind === 'json') this.store(slot, column, text, row);
    else this.storeVariant(slot, this.variantFor(slot, JSON_TYPE, value), text, row);
  }

  private variantFor(slot: FieldNode, type: ColumnType, value: unknown): BufferedColumn {
    const { declared } = slot;
    if (!declared?.isStrict) return this.evolution.ensureVariant(slot, type);
    const wanted = describeType(slot.column!.type);
    const reason = declared.type
      ? `its declared type, ${wanted}`
      : `${wanted}, the type of this ${declared.isKey ? 'key' : 'dedupSort column'}`;
    throw new RowProblem(
      `"${slot.path}" is ${describeValue(value)}, which does not fit ${reason}. Mend the value, or declare a type that holds it.`,
    );
  }

  private storeVariant(slot: FieldNode, variant: BufferedColumn, cell: CellValue, row: number): void {
    const { name, type } = slot.column!;
    this.store(slot, variant, cell, row);
    this.evolution.addToJournal(
      () => {},
      `Values of "${slot.path}" that do not fit the ${describeType(type)} column "${name}" of "${slot.object.table.name}" are in "${variant.name}".`,
    );
  }

  private store(slot: FieldNode, column: BufferedColumn, cell: CellValue, row: number): void {
    const problem = this.limits.findProblem(column.kind, cell);
    if (problem)
      throw new RowProblem(
        `"${slot.path}" holds ${problem}, which the destination cannot store. Change the value, or declare a type that holds it.`,
      );
    const bytes = column.store(row, cell);
    if (bytes < 0)
      throw this.unloadable(
        slot,
        new Unloadable('text with half of a surrogate pair, as left by cutting an emoji in two'),
      );
    if (typeof cell === 'bigint' && column.kind === 'bigint') this.evolution.markWide(column);
    this.bufferedBytes += bytes;
  }

  private unloadable(slot: FieldNode, { description }: Unloadable): RowProblem {
    return new RowProblem(`"${slot.path}" holds ${description}, which no column can hold. Convert it or leave it out.`);
  }

  private depthProblem(): RowProblem {
    return hasCycle(this.row, this.maxDepth)
      ? new RowProblem(`It holds ${CYCLE}. Leave out the key that points back.`)
      : tooDeepProblem(this.maxDepth);
  }
}
