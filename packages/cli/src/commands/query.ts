import { errorMessage, PipelineError, pluralize } from '@millrace/core';
import type { Table } from 'apache-arrow';
import type { Command } from 'commander';
import { usageError } from '../errors.js';
import { toJson } from '../output/json.js';
import { isNumeric, readResultRows } from '../output/result.js';
import { alignRows } from '../output/table.js';
import { printLines } from '../output/text.js';
import { openPipeline } from '../target/open.js';
import { parseWholeNumber, withTargetOptions, type TargetOptions } from '../target/options.js';

interface QueryOptions extends TargetOptions {
  maxRows: number;
  maxWidth: number;
  json?: boolean;
}

const NULL = 'NULL';
const JSON_LINES_AT_ONCE = 1000;
const COMMENTS_AND_SEPARATORS = /--.*|\/\*[^]*?\*\/|[;\s]/g;
/** What DuckDB and Postgres say when a statement would write. */
const READ_ONLY_ERROR = /Cannot execute statement .* read-only mode|in a read-only transaction/;

function formatCell(value: unknown): string {
  if (value === null) return NULL;
  if (typeof value === 'string') {
    // Without quotes, these would pass for a null, for no cell, or for shorter text.
    const needsQuotes = value === NULL || value === '' || value !== value.trim();
    return needsQuotes ? toJson(value) : value;
  }
  if (value instanceof Uint8Array) return `0x${Buffer.from(value).toString('hex')}`;
  return typeof value === 'number' ? String(value) : toJson(value);
}

function printTable(result: Table, { maxRows, maxWidth }: QueryOptions): void {
  const { fields } = result.schema;
  const rows: string[][] = [];
  for (const values of readResultRows(result)) {
    rows.push(values.map(formatCell));
    if (rows.length === maxRows) break;
  }
  const right = fields.flatMap((field, column) => (isNumeric(field) ? [column] : []));
  const total = pluralize(result.numRows, 'row');
  const footer =
    rows.length < result.numRows ? `The first ${rows.length} of ${total}. For all, add --max-rows 0 or --json.` : total;
  printLines([
    ...alignRows([fields.map(({ name }) => name), ...rows], { right, header: true, maxWidth: maxWidth || Infinity }),
    '',
    footer,
  ]);
}

/** Prints a row to a line, in batches, since the whole may be longer than a string can be. */
function printRowsAsJson(result: Table): void {
  const keys = result.schema.fields.map(({ name }) => toJson(name));
  let lines = ['['];
  let rowsLeft = result.numRows;
  for (const values of readResultRows(result)) {
    rowsLeft--;
    const members = values.map((value, column) => `${keys[column]}:${toJson(value)}`);
    lines.push(`  {${members.join(',')}}${rowsLeft > 0 ? ',' : ''}`);
    if (lines.length < JSON_LINES_AT_ONCE) continue;
    console.log(lines.join('\n'));
    lines = [];
  }
  console.log([...lines, ']'].join('\n'));
}

async function query(sql: string, options: QueryOptions): Promise<void> {
  if (sql.replace(COMMENTS_AND_SEPARATORS, '') === '')
    throw usageError('The query is empty. Give one in quotes, as in: millrace query "SELECT * FROM orders"');
  const manager = await openPipeline(options, { about: 'dataset' });
  const result = await manager.query(sql).catch((cause: unknown) => {
    if (!READ_ONLY_ERROR.test(errorMessage(cause))) throw cause;
    throw new PipelineError(
      'QUERY_FAILED',
      'This statement would change the database, and "millrace query" only reads. ' +
        'To remove tables, use "millrace drop".',
      { cause },
    );
  });
  if (options.json) printRowsAsJson(result);
  else printTable(result, options);
}

export function addQuery(program: Command): void {
  const command = program
    .command('query')
    .description('run SQL on the destination, which is opened read-only')
    .argument('<sql>', 'the query, in quotes')
    .option('--max-rows <count>', 'rows that the table shows; 0 for all', parseWholeNumber, 100)
    .option('--max-width <count>', 'characters that a cell shows; 0 for all', parseWholeNumber, 50)
    .option('--json', 'print every row, whole, as JSON');
  withTargetOptions(command).action(query);
}
