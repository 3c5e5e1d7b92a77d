import { PipelineError, suggest, type SourcePage, type ReadContext } from '@millrace/core';
import type { Address } from './address.js';
import { batchOf } from './batches.js';
import { chooser, fitKnownTypes, settleOpenTypes } from './columns.js';
import { connect, failureOf } from './connect.js';
import { selectForCursor } from './cursor-selection.js';
import type { SqlReadOptions } from './options.js';
import {
  queryRelation,
  tableRelation,
  type CatalogEntry,
  type Relation,
  type Selection,
  type Session,
} from './session.js';
import { planShards, withinShard, withPlannedTypes, type TableShard } from './table-shards.js';

export interface TableRequest {
  readonly address: Address;
  readonly schema: string | undefined;
  readonly target: { readonly table: string } | { readonly query: string };
  readonly options: SqlReadOptions;
  /** The column lists of a source's `defaults`. */
  readonly shared?: SqlReadOptions;
}

export function noSuchTable(
  name: string,
  listed: readonly CatalogEntry[],
  { address, schema }: Pick<TableRequest, 'address' | 'schema'>,
): PipelineError {
  const place = `${schema === undefined ? '' : `the schema "${schema}" of `}${address.label}`;
  const hint =
    schema === undefined && name.includes('.')
      ? 'Give its schema as "schema".'
      : suggest(
          name,
          listed.map((entry) => entry.name),
        );
  return new PipelineError('INVALID_OPTION', `There is no table or view "${name}" in ${place}. ${hint}`);
}

async function select(
  request: TableRequest,
  relation: Relation,
  label: string,
  session: Session,
  context: ReadContext,
  shard?: TableShard,
): Promise<Selection> {
  const { where, limit, reflectionLevel } = request.options;
  const isFull = reflectionLevel !== 'limited';
  const described = await session.describe(relation, chooser(label, request.options, request.shared), isFull);
  if (!described) throw noSuchTable(relation.table!.name, await session.list(request.schema), request);
  const columns = fitKnownTypes(shard ? withPlannedTypes(described, shard, session) : described, session, context);
  // The line break ends any comment.
  let selection: Selection = {
    relation,
    columns,
    conditions: where === undefined ? [] : [`(${where}\n)`],
    order: [],
    limit,
  };
  if (context.hints.cursor) selection = await selectForCursor(selection, context.hints.cursor, session, label);
  else if (limit !== undefined && isFull && relation.table) {
    const key = await session.primaryKey(relation);
    if (key.every((name) => columns.some((column) => column.name === name)))
      selection = { ...selection, order: key.map((name) => relation.column(name)) };
  }
  // Behind a step of the user's, the limit knows nothing of the resource's cursor.
  if (!context.hints.cursor && limit !== undefined) context.report.stoppedEarly();
  if (shard) selection = withinShard(selection, shard, session);
  return isFull ? settleOpenTypes(selection, session) : selection;
}

/** The pages of one table, view or query, from one snapshot. */
export async function* readTable(request: TableRequest, context: ReadContext): AsyncGenerator<SourcePage> {
  const { address, schema, target } = request;
  const label = 'table' in target ? `"${target.table}"` : 'the query';
  // Not before its turn: a snapshot that waits for other tables to load holds locks and old row versions on the server.
  await context.waitForTurn();
  const session = await connect(address, context.signal);
  try {
    const relation =
      'table' in target
        ? tableRelation(session.dialect, schema, target.table)
        : queryRelation(session.dialect, target.query);
    await session.begin(relation);
    const selection = await select(
      request,
      relation,
      label,
      session,
      context,
      context.sharding.phase === 'read' ? (context.sharding.takeShard() as TableShard) : undefined,
    );
    const { limit, reflectionLevel } = request.options;
    if (
      relation.table &&
      limit === undefined &&
      reflectionLevel !== 'limited' &&
      (await planShards(selection, session, context))
    )
      return;
    // The columns exist, with their types, whatever the first rows hold and if there are none.
    if (context.hints.isDirect) yield { kind: 'arrow', batch: batchOf(selection.columns, 0) };
    yield* session.read(selection, context, reflectionLevel !== 'limited');
  } catch (error) {
    context.signal.throwIfAborted();
    throw failureOf(address, `Cannot read ${label} from`, error);
  } finally {
    await session.close();
  }
}
