// The shape of a column's values: leaves inside lists, structs and maps.
import { DuckDBTypeId, type DuckDBType } from '@duckdb/node-api';
import type { SchemaNode } from './summaries.js';

/** A column as DuckDB reads it, joined with what only the file knows: the spelling of keys, and physical types. */
export type ValueShape =
  | LeafShape
  | { readonly kind: 'list'; readonly item: ValueShape }
  | { readonly kind: 'struct'; readonly members: readonly { readonly key: string; readonly shape: ValueShape }[] }
  | { readonly kind: 'map'; readonly key: ValueShape; readonly value: ValueShape };

export interface LeafShape {
  readonly kind: 'leaf';
  readonly type: DuckDBType;
  readonly node: SchemaNode;
}

/** Writers wrap lists and maps in several ways, but a wrapper always has a single child. */
function skipWrappers(node: SchemaNode): SchemaNode {
  const [child] = node.children;
  return child && node.children.length === 1 ? skipWrappers(child) : node;
}

export function buildShape(type: DuckDBType, node: SchemaNode): ValueShape {
  const inner = skipWrappers(node);
  switch (type.typeId) {
    case DuckDBTypeId.LIST:
    case DuckDBTypeId.ARRAY:
      return { kind: 'list', item: buildShape(type.valueType, node) };
    case DuckDBTypeId.MAP: {
      const [keyNode = inner, valueNode = inner] = inner.children;
      return { kind: 'map', key: buildShape(type.keyType, keyNode), value: buildShape(type.valueType, valueNode) };
    }
    case DuckDBTypeId.STRUCT: {
      // A struct of one member looks like a wrapper. DuckDB renames only members that clash, so its name is right.
      const members =
        type.entryCount === 1
          ? type.entryNames.map((key) => ({ key, node }))
          : inner.children.map((child) => ({ key: child.name, node: child }));
      return {
        kind: 'struct',
        members: members.map((member, index) => ({
          key: member.key,
          shape: buildShape(type.entryTypes[index]!, member.node),
        })),
      };
    }
    default:
      return { kind: 'leaf', type, node: inner };
  }
}

/** Counts the structs, lists and maps around the deepest value. */
export function measureDepth(shape: ValueShape): number {
  switch (shape.kind) {
    case 'leaf':
      return 0;
    case 'list':
      return 1 + measureDepth(shape.item);
    case 'map':
      return 1 + measureDepth(shape.value);
    case 'struct':
      return 1 + Math.max(...shape.members.map((member) => measureDepth(member.shape)));
  }
}

/** Makes SQL about a value, given the SQL for that value. */
export type ValueSql = (value: string) => string;

export const memberSql = (struct: string, index: number): string => `struct_extract_at(${struct}, ${index + 1})`;

/** Nested lambdas can all call their parameter `item`, since each looks only at its own. */
export const mapListSql = (list: string, transform: ValueSql): string =>
  `list_transform(${list}, lambda item: ${transform('item')})`;

/** A leaf, with the way to it from the top of its column. */
export interface NestedLeaf {
  readonly leaf: LeafShape;
  /** Turns a condition on one value of the leaf into a condition on the column: that any such value meets it. */
  readonly anyValue: (condition: ValueSql) => ValueSql;
}

/** `lift` turns a condition on the inner value into one on the value that holds it. */
function listInnerLeaves(inner: ValueShape, lift: (condition: ValueSql) => ValueSql): NestedLeaf[] {
  return listLeaves(inner).map(({ leaf, anyValue }) => ({ leaf, anyValue: (condition) => lift(anyValue(condition)) }));
}

function listItemLeaves(item: ValueShape, listSql: ValueSql): NestedLeaf[] {
  return listInnerLeaves(item, (condition) => (value) => `list_bool_or(${mapListSql(listSql(value), condition)})`);
}

export function listLeaves(shape: ValueShape): NestedLeaf[] {
  switch (shape.kind) {
    case 'leaf':
      return [{ leaf: shape, anyValue: (condition) => condition }];
    case 'list':
      return listItemLeaves(shape.item, (list) => list);
    case 'map':
      return [
        ...listItemLeaves(shape.key, (map) => `map_keys(${map})`),
        ...listItemLeaves(shape.value, (map) => `map_values(${map})`),
      ];
    case 'struct':
      return shape.members.flatMap((member, index) =>
        listInnerLeaves(member.shape, (condition) => (struct) => condition(memberSql(struct, index))),
      );
  }
}
