// Reads tables as lines of text that are the same on every destination.
import { tablesOf } from './source.mjs';

const MISSING_TABLE = /does not exist|unknown table|unknown database/i;

/** A table that no row has reached, or that was dropped, counts as empty. */
export async function selectAll(pipe, table) {
  try {
    return await pipe.query(`SELECT * FROM ${table}`);
  } catch (error) {
    if (MISSING_TABLE.test(error.message)) return [];
    throw error;
  }
}

/** Nulls are left out, since a column stays in its table after its last value has gone. */
function describeValues(row) {
  const columns = Object.keys(row).filter((column) => !column.startsWith('_mr_') && row[column] !== null);
  return columns
    .sort()
    .map((column) => `${column}=${JSON.stringify(row[column])}`)
    .join(' ');
}

/**
 * Gives `{ [table]: lines }` for these resources. A nested row's line starts with its parent's.
 * Retired scd2 versions are left out, with their nested rows.
 */
export async function readTables(pipe, code, resources) {
  const tables = {};
  for (const resource of resources) {
    const [root, nested] = tablesOf(code, resource);
    const rootRows = await selectAll(pipe, root);
    tables[root] = rootRows.filter((row) => !row._mr_valid_to).map(describeValues);
    if (!nested) continue;

    tables[nested] = [];
    for (const row of await selectAll(pipe, nested)) {
      const parent = rootRows.find(({ _mr_id }) => _mr_id === row._mr_parent_id);
      if (parent?._mr_valid_to) continue;
      tables[nested].push(`${parent ? describeValues(parent) : 'no parent'} > ${describeValues(row)}`);
    }
  }
  return tables;
}

export function filterLines(tables, keep) {
  return Object.fromEntries(Object.entries(tables).map(([table, lines]) => [table, lines.filter(keep)]));
}

export const belongsTo = (line, tenants) => tenants.some(({ name }) => line.includes(`tenant="${name}"`));

/** The lines of `lines` that `others` lacks, counting repeats. */
function subtract(lines, others) {
  const unmatched = [...others];
  return lines.filter((line) => {
    const index = unmatched.indexOf(line);
    if (index >= 0) unmatched.splice(index, 1);
    return index < 0;
  });
}

/** Throws an error that lists the differences, if `actual` has any in its tables. */
export function assertSameTables(actual, expected, complaint) {
  const differences = Object.keys(actual).flatMap((table) => [
    ...subtract(expected[table], actual[table]).map((line) => `  ${table} lacks: ${line}`),
    ...subtract(actual[table], expected[table]).map((line) => `  ${table} has too many of: ${line}`),
  ]);
  if (differences.length > 0) throw new Error([complaint, ...differences].join('\n'));
}
