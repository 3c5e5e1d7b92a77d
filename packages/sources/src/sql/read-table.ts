import { PipelineError, suggest, type OpenTransactions, type ReadContext, type SourcePage } from '@millrace/connector';
import type { DatabaseAddress } from './address.js';
import { createColumnChooser, fitKnownType, hasColumns, resolveOpenTypes } from './columns.js';
import { narrowForComparison, selectComparedColumns } from './comparison.js';
import { connect, wrapDriverError } from './connect.js';
import { selectForCursor } from './cursor-selection.js';
import { describeTable } from './describe-table.js';
import { beginAndWatch } from './open-transactions.js';
import { reflectsFully, type SqlReadOptions } from './options.js';
import { findPendingValues } from './pending-rows.js';
import {
  isTableRelation,
  queryRelation,
  tableRelation,
  type CatalogEntry,
  type DatabaseSession,
  type Relation,
  type SqlColumn,
  type SqlSelection,
} from './session.js';
import { planShards, withinShard, withPlannedTypes, type TableShard } from './table-shards.js';

export interface TableRequest {
  readonly address: DatabaseAddress;
  readonly schema: string | undefined;
  readonly target: { readonly table: string } | { readonly query: string };
  readonly options: SqlReadOptions;
  /** The `defaults` of a `sqlDatabase`, whose column lists apply too. */
  readonly shared?: SqlReadOptions;
  /** Whether the catalog decided the `writeDisposition`. */
  readonly isDispositionImplied?: boolean;
}

export function noSuchTable(
  name: string,
  listed: readonly CatalogEntry[],
  { address, schema }: Pick<TableRequest, 'address' | 'schema'>,
): PipelineError {
  const place = schema === undefined ? address.label : `the schema "${schema}" of ${address.label}`;
  const names = listed.map((entry) => entry.name);
  const advice = schema === undefined && name.includes('.') ? 'Give its schema as "schema".' : suggest(name, names);
  return new PipelineError('INVALID_OPTION', `There is no table or view "${name}" in ${place}. ${advice}`);
}

const describeTarget = ({ target }: TableRequest): string => ('table' in target ? `"${target.table}"` : 'the query');

async function describeColumns(
  request: TableRequest,
  relation: Relation,
  session: DatabaseSession,
): Promise<{ described: SqlColumn[]; allNames: readonly string[] }> {
  const choose = createColumnChooser(describeTarget(request), request.options, request.shared);
  let allNames: readonly string[] = [];
  const noteAndChoose = (names: readonly string[]): ReadonlySet<string> => {
    allNames = names;
    return choose(names);
  };
  const described = await session.describe(relation, noteAndChoose, reflectsFully(request.options));
  if (described) return { described, allNames };
  throw noSuchTable(relation.table?.name ?? relation.from, await session.listTables(request.schema), request);
}

/** Sorts by the primary key, where all of it is read, so that a limit gives the same rows in each run. */
async function sortByPrimaryKey(selection: SqlSelection, session: DatabaseSession): Promise<SqlSelection> {
  const { relation, columns } = selection;
  if (!isTableRelation(relation)) return selection;
  const key = await session.primaryKey(relation);
  return hasColumns(columns, key) ? { ...selection, order: key.map((name) => relation.column(name)) } : selection;
}

/** Decides which columns and rows are read, as what types, and in what order. */
async function planSelection(
  request: TableRequest,
  relation: Relation,
  session: DatabaseSession,
  context: ReadContext,
): Promise<SqlSelection> {
  const { options } = request;
  const { where } = options;
  const { dialect } = session;
  const { sharding, hints } = context;
  // The line break ends any comment.
  const conditions = where === undefined ? [] : [`(${where}\n)`];

  const { described, allNames } = await describeColumns(request, relation, session);
  const wholeTable: SqlSelection = { relation, columns: described, conditions, order: [] };
  // With a cursor, a limit only spreads the rows over several runs, and a comparison needs them all.
  const { needsAllRows } = hints.comparison
    ? { needsAllRows: hints.cursor !== undefined }
    : await context.report.describe(await describeTable(request, wholeTable, allNames, session, context));
  const limit = needsAllRows ? undefined : options.limit;

  const shard = sharding.phase === 'read' ? (sharding.takeShard() as TableShard) : undefined;
  if (shard?.open) context.report.openTransactions?.(shard.open);
  const planned = shard ? withPlannedTypes(described, shard, dialect) : described;
  const needed = hints.comparison ? selectComparedColumns(planned, hints.comparison) : planned;
  const columns = needed.map((column) => fitKnownType(column, dialect, context));
  let selection: SqlSelection = { relation, columns, conditions, order: [], limit };

  if (hints.cursor) selection = await selectForCursor(selection, hints.cursor, session, describeTarget(request));
  else if (limit !== undefined) {
    if (reflectsFully(options)) selection = await sortByPrimaryKey(selection, session);
    // A step of the user's may hide a cursor, which must not move past the rows that this limit leaves unread.
    context.report.stoppedEarly();
  }
  if (hints.comparison) selection = await narrowForComparison(selection, session, hints.comparison);
  if (shard) selection = withinShard(selection, shard, dialect);
  return reflectsFully(options) ? resolveOpenTypes(selection, session) : selection;
}

/** Gives the open transactions, if a cursor needs to know. A shard has those of the snapshot that it was planned in. */
async function beginSnapshot(
  relation: Relation,
  session: DatabaseSession,
  { report, sharding }: ReadContext,
): Promise<OpenTransactions | undefined> {
  if (report.openTransactions && sharding.phase !== 'read') return beginAndWatch(session, relation);
  await session.begin(relation);
  return undefined;
}

/** Adds the table's key, and the place of the rows that are not committed. */
async function completeOpenTransactions(
  watched: OpenTransactions,
  selection: SqlSelection,
  options: SqlReadOptions,
  session: DatabaseSession,
  context: ReadContext,
): Promise<OpenTransactions> {
  const { relation } = selection;
  const rowKey = isTableRelation(relation) && reflectsFully(options) ? await session.primaryKey(relation) : undefined;
  return { ...watched, rowKey, pendingValues: await findPendingValues(selection, rowKey ?? [], session, context) };
}

/** Reads the pages of one table, view or query, from one snapshot. */
export async function* readTable(request: TableRequest, context: ReadContext): AsyncGenerator<SourcePage> {
  const { address, schema, target, options } = request;
  // A snapshot that waited for other tables to load would hold locks and old row versions on the server.
  await context.waitForTurn();
  const session = await connect(address, context.signal);
  try {
    const relation =
      'table' in target
        ? tableRelation(session.dialect, schema, target.table)
        : queryRelation(session.dialect, target.query);
    const watched = await beginSnapshot(relation, session, context);
    const selection = await planSelection(request, relation, session, context);
    const open = watched && (await completeOpenTransactions(watched, selection, options, session, context));
    if (open) context.report.openTransactions?.(open);
    const maySplit = relation.table && options.limit === undefined && reflectsFully(options);
    if (maySplit && (await planShards(selection, open, session, context))) return;
    for (const { name, keptType } of selection.columns) if (keptType) context.report.nativeType(name, keptType);
    // An empty batch declares the columns and their types, whatever the first rows hold and even if there are none.
    if (context.hints.isDirect) {
      const { createBatch } = await import('./batches.js'); // Arrow is slow to load.
      yield { kind: 'arrow', batch: createBatch(selection.columns, 0) };
    }
    yield* session.read(selection, context, reflectsFully(options));
  } catch (error) {
    context.signal.throwIfAborted();
    throw wrapDriverError(address, `Cannot read ${describeTarget(request)} from`, error, session.advise?.(error));
  } finally {
    await session.close();
  }
}
