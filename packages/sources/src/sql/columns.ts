// Which columns are read, and as what.
import { areSpellings, PipelineError, suggest, type ReadContext } from '@millrace/core';
import type { SqlReadOptions } from './options.js';
import { statementOf, type ChooseColumns, type Selection, type Session, type SqlColumn } from './session.js';

type Lists = Pick<SqlReadOptions, 'includeColumns' | 'excludeColumns'>;

/** SQL is mostly blind to case, so another case counts unless a column has the very name. */
export function columnsNamed(name: string, names: readonly string[]): string[] {
  return names.includes(name) ? [name] : names.filter((each) => each.toLowerCase() === name.toLowerCase());
}

/** A name in `own` must be a column, since a misspelt one would let a secret through. Those in `shared` are for many tables. */
export function chooser(label: string, own: Lists, shared: Lists = {}): ChooseColumns {
  return (names) => {
    const refuse = (problem: string): PipelineError => new PipelineError('INVALID_OPTION', problem);
    if (new Set(names).size < names.length)
      throw refuse(
        `Two columns of ${label} are named "${names.find((name, at) => names.indexOf(name) < at)}". Rename one with AS.`,
      );
    for (const option of ['includeColumns', 'excludeColumns'] as const) {
      const unknown = own[option]?.find((name) => columnsNamed(name, names).length === 0);
      if (unknown !== undefined)
        throw refuse(`"${option}" names "${unknown}", but ${label} has no such column. ${suggest(unknown, names)}`);
    }
    const chosen = new Set(
      (own.includeColumns ?? shared.includeColumns)?.flatMap((name) => columnsNamed(name, names)) ?? names,
    );
    for (const name of [...(own.excludeColumns ?? []), ...(shared.excludeColumns ?? [])])
      for (const column of columnsNamed(name, names)) chosen.delete(column);
    if (chosen.size === 0)
      throw refuse(`No column of ${label} is left to read. Check "includeColumns" and "excludeColumns".`);
    return chosen;
  };
}

/** Where the catalog leaves a type open, the one that is declared or stored decides. Text also holds `infinity` and the like. */
export function fitKnownTypes(columns: readonly SqlColumn[], { dialect }: Session, context: ReadContext): SqlColumn[] {
  return columns.map((column) => {
    const known = column.open || column.unheld ? context.hints.knownType(column.name) : undefined;
    const type = known && (column.open?.fit(known) ?? (known.type === 'text' ? known : undefined));
    return type ? dialect.retype(column, type) : column;
  });
}

/** The types that are still open take the one that holds every selected value, for the price of a pass on the server. */
export async function settleOpenTypes(selection: Selection, session: Session): Promise<Selection> {
  const { columns, relation, limit } = selection;
  const open = columns.filter((column) => column.open);
  if (open.length === 0) return selection;
  const rows = statementOf(
    { ...selection, order: limit === undefined ? [] : selection.order },
    open.map(({ name }) => relation.column(name)),
  );
  const alias = session.dialect.quote(relation.table?.name ?? 'q');
  const types = new Map<SqlColumn, SqlColumn>();
  // A statement may select only so many values.
  for (let start = 0; start < open.length; start += 500) {
    const some = open.slice(start, start + 500);
    const [results] = await session.query(
      `SELECT ${some.flatMap((column) => column.open!.measures).join(', ')} FROM (${rows}) AS ${alias}`,
    );
    for (const column of some)
      types.set(
        column,
        session.dialect.retype(
          column,
          column.open!.settle(results!.splice(0, column.open!.measures.length).map(Number)),
        ),
      );
  }
  return { ...selection, columns: columns.map((column) => types.get(column) ?? column) };
}

/**
 * What loads for a value that is no number or time, such as `infinity`: the value, which the engine keeps in a variant
 * column. In the cursor it has no place in the order, so there it is null and `onNull` decides.
 */
export function unheldValue<Value>(
  value: Value,
  { name }: SqlColumn,
  { hints: { cursor }, report: { warn } }: ReadContext,
): Value | null {
  if (!cursor || !(cursor.path === name || areSpellings(cursor.path, name))) return value;
  if (cursor.onNull === 'include')
    warn(
      `The cursor "${name}" holds a value such as infinity or 0000-00-00, which counts as null. To keep it, select the column a second time, as text, in a "query".`,
    );
  return null;
}
