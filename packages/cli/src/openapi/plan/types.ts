// What is decided about a project before any of it is written.
import type { ColumnOptions } from '@millrace/core';
import { findShapeAt, type Shape } from '../read/shapes.js';
import type { Cursor } from './cursors.js';
import type { RowKey } from './keys.js';
import type { ListEndpoint, Omission } from './lists.js';
import type { Paging } from './paging.js';
import type { SignIn } from './sign-in.js';

/** A value that the generated class takes in its constructor, and the config reads from the environment. */
export interface ProjectInput {
  readonly option: string;
  readonly variable: string;
  readonly isSecret: boolean;
  readonly description: string;
  readonly fallback?: string | undefined;
}

/** Where a value of a request, or of an added column, comes from. */
export type ValueOrigin =
  | { readonly constant: string | number | boolean }
  | { readonly input: ProjectInput }
  /** A field of the parent's row, or a column that was added to it. */
  | { readonly parentField: readonly string[] };

export interface TablePlan {
  readonly method: string;
  readonly table: string;
  /** The words for one of its rows. */
  readonly noun: readonly string[];
  readonly list: ListEndpoint;
  readonly parent: TablePlan | undefined;
  readonly key: RowKey | undefined;
  readonly paging: Paging;
  readonly pathParams: ReadonlyMap<string, ValueOrigin>;
  readonly params: ReadonlyMap<string, ValueOrigin>;
  readonly headers: ReadonlyMap<string, ValueOrigin>;
  readonly allowStatus: readonly number[];
  readonly columns: ReadonlyMap<string, ColumnOptions>;
  /** Columns that are added to each row, to say whose it is. */
  readonly links: Map<string, ValueOrigin>;
  /** Those of `links` within which the key is unique. */
  readonly scope: string[];
  cursor: Cursor | undefined;
  /** What was guessed, in sentences. */
  readonly notes: string[];
}

export interface ProjectPlan {
  /** Of the source, the pipeline and its database. */
  readonly name: string;
  readonly className: string;
  readonly signIn: SignIn | undefined;
  /** Sent with every request. */
  readonly headers: ReadonlyMap<string, ValueOrigin>;
  readonly inputs: readonly ProjectInput[];
  /** Each parent comes before its children. */
  readonly tables: readonly TablePlan[];
  readonly notes: readonly string[];
  readonly omissions: readonly Omission[];
}

export const listKeyColumns = ({ key, scope }: TablePlan): string[] => (key ? [...scope, key.field] : []);

/** A list whose pages cannot be followed would load only in part, so it waits for a person. */
export const isSwitchedOff = ({ paging }: TablePlan): boolean => paging.unexplained !== undefined;

export const listInputs = (origins: ReadonlyMap<string, ValueOrigin>): ProjectInput[] =>
  [...origins.values()].flatMap((origin) => ('input' in origin ? origin.input : []));

/** Follows a value back through added columns, to the shape of the field where it starts. Undefined for an input. */
export function findLinkedShape({ parent }: TablePlan, origin: ValueOrigin): Shape | undefined {
  if (!parent || !('parentField' in origin)) return undefined;
  const link = parent.links.get(origin.parentField[0] ?? '');
  return link ? findLinkedShape(parent, link) : findShapeAt(parent.list.row, origin.parentField);
}
