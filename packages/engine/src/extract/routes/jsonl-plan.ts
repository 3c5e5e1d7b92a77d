// How DuckDB reads JSON into the schema as it stands: each leaf as JSON text, then a cast that checks it.
import { castTemporalSql, duckDBType, hasTemporalFormSql, quoteName, quoteText } from '@millrace/columnar';
import type { SchemaEvolution } from '../../normalize/schema/evolution.js';
import {
  LIST_KEY,
  VALUE_KEY,
  type ObjectNode,
  type FieldNode,
  type BufferedTable,
} from '../../normalize/schema/buffered-tables.js';
import { listLeaves, coversRequired, type ColumnPlacement, type Placement } from '../../normalize/placement.js';
import { MISFIT } from './fast-path.js';
import { epochSql } from './scan-route.js';
import { tableQueries, type TableQuery } from '../../normalize/unnest-sql.js';

/** Past this many leaves, DuckDB spends more on the keys that a row lacks than the row path does on those it has. */
const MOST_LEAVES = 1000;

export interface JsonPlan {
  /** The `columns` of `read_json`, to be named `c0`, `c1`… */
  readonly columns: readonly string[];
  readonly hasDecimals: boolean;
  /** How many cells of each row are constants. */
  readonly constants: number;
  queries(source: string): TableQuery[];
}

interface JsonField {
  readonly key: string;
  readonly type: string;
  readonly placement: Placement;
}

/** For a JSON text: when it fits a column, and its value then. */
function castOf(placement: ColumnPlacement, json: string): readonly [fits: string, value: string] | undefined {
  const { column, slot } = placement;
  const matches = (pattern: string): string => `regexp_full_match(${json}, '${pattern}')`;
  const unquoted = `${json}[2:-2]`;
  const cast = (text: string): string => `TRY_CAST(${text} AS ${duckDBType(column.type)})`;
  switch (column.kind) {
    case 'text':
      return [
        `starts_with(${json}, '"')`,
        `CASE WHEN contains(${json}, '\\') THEN json_extract_string(${json}, '$') ELSE ${unquoted} END`,
      ];
    case 'bigint':
      // Times in microseconds have 16 digits, and one that starts below 9 is a safe integer.
      return [
        matches(
          String.raw`-?(\d{1,15}(\.0)?|${column.hasWideIntegers ? String.raw`\d{16,19}` : String.raw`[1-8]\d{15}`})`,
        ),
        cast(json),
      ];
    case 'double':
      return [matches(String.raw`-?(\d{1,15}|\d+[.e].*)`), cast(json)];
    case 'decimal': {
      const number = String.raw`-?(0|[1-9]\d*)${column.type.scale ? String.raw`(\.\d{1,${column.type.scale}})?` : ''}`;
      return [matches(`${number}|"${number}"`), cast(`trim(${json}, '"')`)];
    }
    case 'bool':
      return [`${json} IN ('true', 'false')`, `${json} = 'true'`];
    case 'date':
    case 'datetime':
    case 'timestamp':
      if (slot.declared?.unit)
        return [matches(String.raw`-?\d{1,18}`), epochSql(placement, `TRY_CAST(${json} AS BIGINT)`)!];
      return [hasTemporalFormSql(column.kind, unquoted), castTemporalSql(column.kind, unquoted)];
    default:
      return undefined;
  }
}

function checkedSql(placement: ColumnPlacement, value: string, { limits }: SchemaEvolution): string {
  const json = `CAST(${value} AS VARCHAR)`;
  const [fits, cast] = castOf(placement, json)!;
  // The route looks for a NUL in the block's bytes, which is cheaper.
  const unholdable =
    placement.column.kind !== 'text' &&
    !(limits.holdsWrittenYears && !placement.slot.declared?.unit) &&
    limits.problemSql(placement.column.kind, `(${cast})`);
  const checked = `coalesce(CASE WHEN ${fits}${unholdable ? ` AND NOT ${unholdable}` : ''} THEN ${cast} END, error('${MISFIT}'))`;
  return placement.slot.declared?.isRequired ? checked : `CASE WHEN ${value} IS NOT NULL THEN ${checked} END`;
}

function structOf(scope: ObjectNode): Omit<JsonField, 'key'> | undefined {
  const members = scope.slots.flatMap((slot) => shapeOf(slot) ?? []);
  if (members.length === 0) return undefined;
  return {
    type: `STRUCT(${members.map(({ key, type }) => `${quoteName(key)} ${type}`).join(', ')})`,
    placement: { kind: 'struct', members: members.map(({ placement }) => placement) },
  };
}

function itemOf({ itemForm, scope }: BufferedTable): Omit<JsonField, 'key'> | undefined {
  if (itemForm === 'object') return structOf(scope);
  const slot = scope.byKey.get(itemForm === 'list' ? LIST_KEY : VALUE_KEY);
  return slot && shapeOf(slot);
}

/** A key with several forms or spellings is read in one. What the plan leaves out, the census finds missing. */
function shapeOf(slot: FieldNode): JsonField | undefined {
  const { column, inner, items } = slot;
  const key = slot.spellings.at(-1)!;
  if (key === '' || key.includes('\0') || !key.isWellFormed()) return undefined;
  if (!slot.declared?.type) {
    const item = items && itemOf(items);
    if (item) return { key, type: `${item.type}[]`, placement: { kind: 'list', table: items, item: item.placement } };
    const struct = inner && structOf(inner);
    if (struct) return { key, ...struct };
  }
  const placement: ColumnPlacement | undefined =
    column && !column.untyped ? { kind: 'column', slot, column, from: column.type } : undefined;
  return placement && castOf(placement, '') && { key, type: 'JSON', placement };
}

/** Gives `undefined` while there is no schema that DuckDB could fill. */
export function planJson(
  evolution: SchemaEvolution,
  constants: Readonly<Record<string, string>>,
): JsonPlan | undefined {
  const [root] = evolution.tables;
  // DuckDB would print what stays JSON in its own way, and the census does not count an empty one.
  const keepsJson =
    evolution.context.options.maxTableNesting !== undefined ||
    evolution.declarations.some(({ type }) => type?.type === 'json');
  if (!root || keepsJson) return undefined;
  const shapes = root.scope.slots.flatMap((slot) => shapeOf(slot) ?? []);
  const isConstant = ({ key }: JsonField): boolean => Object.hasOwn(constants, key);
  const read = shapes.filter((shape) => !isConstant(shape));
  const fixed = new Map(shapes.filter(isConstant).map(({ key, placement }) => [placement, constants[key]!]));
  const members = [...read.map(({ placement }) => placement), ...fixed.keys()];
  const leaves = members.flatMap(listLeaves);
  const hasConstants =
    fixed.size === Object.keys(constants).length &&
    [...fixed.keys()].every((placement) => placement.kind === 'column' && placement.column.kind === 'text');
  if (
    read.length === 0 ||
    leaves.length > MOST_LEAVES ||
    !hasConstants ||
    !coversRequired(
      evolution,
      leaves.map(({ slot }) => slot),
    )
  )
    return undefined;
  return {
    columns: read.map(({ key, type }) => `${quoteText(key)}: ${quoteText(type)}`),
    hasDecimals: leaves.some(({ column }) => column.kind === 'decimal'),
    constants: fixed.size,
    queries: (source) =>
      tableQueries(root, members, source, (placement, value) =>
        fixed.has(placement) ? quoteText(fixed.get(placement)!) : checkedSql(placement, value, evolution),
      ),
  };
}
