import {
  areSpellings,
  DEFAULT_SCALE,
  keyList,
  MAX_PRECISION,
  partitionList,
  type ColumnOptions,
  type ColumnType,
  type ResourceOptions,
} from '@millrace/core';
import { describeValue, isFields, isNull, RowProblem, valueAt } from '../values/plain-values.js';

/** All that a resource's options say about one source key. */
export interface ColumnDeclaration extends Pick<ColumnOptions, 'unit' | 'dedupSort' | 'hardDelete'> {
  readonly path: string;
  readonly type?: ColumnType;
  /** A primary or merge key: never a variant, and null only if it is declared `nullable`. */
  readonly isKey: boolean;
  readonly isRequired: boolean;
  /** A value that does not fit the column is a bad row, where it would otherwise go to a variant. */
  readonly isStrict: boolean;
}

/** A declaration on its way down the keys of a row: `rest` is the part of its path that is left. */
export interface UnmatchedDeclaration {
  readonly rest: string;
  readonly declaration: ColumnDeclaration;
}

export function listDeclarations(options: ResourceOptions): ColumnDeclaration[] {
  const keys = [...keyList(options.primaryKey), ...keyList(options.mergeKey)];
  const columns = new Map(Object.entries(options.columns ?? {}));
  const layout = [...partitionList(options).map(({ column }) => column), ...keyList(options.clusterBy)];
  const paths = new Set([...columns.keys(), ...keys, ...keyList(options.incremental?.cursor), ...layout]);
  return [...paths].map((path) => {
    const {
      type,
      precision = MAX_PRECISION,
      scale = DEFAULT_SCALE,
      nullable,
      unit,
      dedupSort,
      hardDelete,
    } = columns.get(path) ?? {};
    const isKey = keys.includes(path);
    return {
      path,
      type: type && (type === 'decimal' ? { type, precision, scale } : { type }),
      unit,
      dedupSort,
      hardDelete,
      isKey,
      isRequired: nullable === undefined ? isKey : !nullable,
      isStrict: isKey || type !== undefined || dedupSort !== undefined,
    };
  });
}

/** Several declarations may reach one key, in different spellings. */
export function combineDeclarations(declarations: readonly ColumnDeclaration[]): ColumnDeclaration | undefined {
  const [first] = declarations;
  if (!first || declarations.length === 1) return first;
  const some = (flag: 'isKey' | 'isRequired' | 'isStrict' | 'hardDelete'): boolean =>
    declarations.some((declaration) => declaration[flag]);
  const typed = declarations.find(({ type }) => type) ?? first;
  return {
    ...typed,
    isKey: some('isKey'),
    isRequired: some('isRequired'),
    isStrict: some('isStrict'),
    hardDelete: some('hardDelete'),
  };
}

/**
 * Splits the declarations of an object into those that end at one of its keys and those that go on inside it.
 * Another spelling counts unless `isSibling` says that some other key has it exactly.
 */
export function matchDeclarations(
  unmatched: readonly UnmatchedDeclaration[],
  spellings: readonly string[],
  isSibling: (key: string) => boolean,
): { here: ColumnDeclaration[]; inside: UnmatchedDeclaration[] } {
  const matches = (step: string): boolean =>
    spellings.includes(step) ||
    (!step.includes('.') && !isSibling(step) && spellings.some((key) => areSpellings(key, step)));
  const here: ColumnDeclaration[] = [];
  const inside: UnmatchedDeclaration[] = [];
  for (const { rest, declaration } of unmatched) {
    if (matches(rest)) here.push(declaration);
    // A key may itself hold a dot, so the path is tried at each of its dots.
    for (const { index } of rest.matchAll(/\./g)) {
      if (matches(rest.slice(0, index))) inside.push({ rest: rest.slice(index + 1), declaration });
    }
  }
  return { here, inside };
}

/** A required path that leads into a list has a value if every item has one. */
const everyItemHas = (items: unknown[], rest: string): true | undefined =>
  items.every((item) => !isNull(valueAt(item, rest, everyItemHas))) || undefined;

/** Throws `RowProblem` if a row lacks a required value, or has a key that is not a scalar. */
export function checkRequired(row: unknown, { path, isKey, isRequired }: ColumnDeclaration): void {
  const value = valueAt(row, path, isKey ? undefined : everyItemHas);
  if (isNull(value) && isRequired) {
    const advice = isKey
      ? 'A key needs a value in every row. To let null match null, declare its column with nullable: true.'
      : 'It is declared with nullable: false.';
    throw new RowProblem(`"${path}" is null or missing. ${advice}`);
  }
  if (isKey && (Array.isArray(value) || isFields(value)))
    throw new RowProblem(`The key "${path}" is ${describeValue(value)}. A key must be a single value.`);
}
