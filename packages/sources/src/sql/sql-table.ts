import { checkOptions, flowFromPages, PipelineError, RESOURCE_RULES, rules, type Flow } from '@millrace/connector';
import { parseAddress } from './address.js';
import { READ_RULES, type SqlTableOptions } from './options.js';
import type { TableRequest } from './read-table.js';

const OWNER = 'sqlTable()';
const RULES = { url: rules.text, schema: rules.text, table: rules.text, query: rules.text, ...READ_RULES };

const refuse = (problem: string): PipelineError => new PipelineError('INVALID_OPTION', `${OWNER}: ${problem}`);

function refuseResourceOptions(options: SqlTableOptions): void {
  const names = rules.object.accepts(options) ? Object.keys(options) : [];
  const misplaced = names.find((name) => !Object.hasOwn(RULES, name) && Object.hasOwn(RESOURCE_RULES, name));
  if (!misplaced) return;
  throw refuse(
    `"${misplaced}" is an option of the resource. Give it to @resource() or to run(), or use sqlDatabase().`,
  );
}

/**
 * The rows of one table, view or query in PostgreSQL, MySQL, MariaDB or SQLite, from one snapshot. The cursor of the
 * resource that returns it goes into the SELECT, unless a step such as `.map()` comes between.
 */
export function sqlTable<Row = Record<string, unknown>>(options: SqlTableOptions): Flow<Row> {
  refuseResourceOptions(options);
  checkOptions(OWNER, options, RULES, ['url']);
  const { url, schema, table, query, ...readOptions } = options;
  if ((table === undefined) === (query === undefined)) throw refuse('give either "table" or "query".');
  if (query !== undefined && schema !== undefined)
    throw refuse('"schema" goes with "table". In a query, write the schema before the name of each table.');
  const request: TableRequest = {
    address: parseAddress(OWNER, url),
    schema,
    target: table === undefined ? { query } : { table },
    options: readOptions,
  };
  return flowFromPages(async function* (context) {
    // This loads late, so that a program without a SQL source starts sooner.
    const { readTable } = await import('./read-table.js');
    yield* readTable(request, context);
  });
}
