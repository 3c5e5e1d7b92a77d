import { DuckDBTypeId, type DuckDBType } from '@duckdb/node-api';
import type { SchemaNode } from './footers.js';

/** A column as DuckDB reads it, joined with what only the file knows: the spelling of keys, and physical types. */
export type Layout =
  | Leaf
  | { readonly kind: 'list'; readonly item: Layout }
  | { readonly kind: 'struct'; readonly members: readonly { readonly key: string; readonly layout: Layout }[] }
  | { readonly kind: 'map'; readonly key: Layout; readonly value: Layout };

export interface Leaf {
  readonly kind: 'leaf';
  readonly type: DuckDBType;
  readonly node: SchemaNode;
}

/** Writers wrap lists and maps in several ways, but a wrapper always has a single child. */
function unwrapped(node: SchemaNode): SchemaNode {
  return node.children.length === 1 ? unwrapped(node.children[0]!) : node;
}

export function layoutOf(type: DuckDBType, node: SchemaNode): Layout {
  const inner = unwrapped(node);
  switch (type.typeId) {
    case DuckDBTypeId.LIST:
    case DuckDBTypeId.ARRAY:
      return { kind: 'list', item: layoutOf(type.valueType, node) };
    case DuckDBTypeId.MAP:
      return {
        kind: 'map',
        key: layoutOf(type.keyType, inner.children[0] ?? inner),
        value: layoutOf(type.valueType, inner.children[1] ?? inner),
      };
    case DuckDBTypeId.STRUCT: {
      // DuckDB renames only members that clash, so the name of a lone member is the file's own.
      if (type.entryCount === 1)
        return { kind: 'struct', members: [{ key: type.entryNames[0]!, layout: layoutOf(type.entryTypes[0]!, node) }] };
      return {
        kind: 'struct',
        members: inner.children.map((child, index) => ({
          key: child.name,
          layout: layoutOf(type.entryTypes[index]!, child),
        })),
      };
    }
    default:
      return { kind: 'leaf', type, node: inner };
  }
}

/** The structs, lists and maps around the deepest value. */
export function depthOf(layout: Layout): number {
  if (layout.kind === 'leaf') return 0;
  const inner =
    layout.kind === 'struct'
      ? layout.members.map((member) => member.layout)
      : [layout.kind === 'list' ? layout.item : layout.value];
  return 1 + Math.max(...inner.map(depthOf));
}

/** SQL about one value, given SQL for that value. */
export type Expression = (value: string) => string;

export const memberSql = (struct: string, index: number): string => `struct_extract_at(${struct}, ${index + 1})`;

/** An inner lambda may hide the parameter of an outer one, since each looks only at its own. */
export const eachSql = (list: string, change: Expression): string =>
  `list_transform(${list}, lambda item: ${change('item')})`;

/** A leaf, with a way to ask whether any of its values in a row meets a condition. */
export interface Reach {
  readonly leaf: Leaf;
  readonly any: (condition: Expression) => Expression;
}

export function leavesOf(layout: Layout): Reach[] {
  const through = (inner: Layout, step: (value: string, condition: Expression) => string): Reach[] =>
    leavesOf(inner).map(({ leaf, any }) => ({ leaf, any: (condition) => (value) => step(value, any(condition)) }));
  const throughList = (inner: Layout, list: Expression): Reach[] =>
    through(inner, (value, condition) => `list_bool_or(${eachSql(list(value), condition)})`);
  switch (layout.kind) {
    case 'leaf':
      return [{ leaf: layout, any: (condition) => condition }];
    case 'list':
      return throughList(layout.item, (value) => value);
    case 'map':
      return [
        ...throughList(layout.key, (value) => `map_keys(${value})`),
        ...throughList(layout.value, (value) => `map_values(${value})`),
      ];
    case 'struct':
      return layout.members.flatMap((member, index) =>
        through(member.layout, (value, condition) => condition(memberSql(value, index))),
      );
  }
}
