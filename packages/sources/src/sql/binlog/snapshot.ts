// Reads tables from a snapshot.
import type { Alteration, RowChanges, Truncation } from '@millrace/connector';
import type { DatabaseAddress } from '../address.js';
import { declareColumns } from '../changes/planned-table.js';
import { resolveOpenTypes } from '../columns.js';
import { wrapDriverError } from '../connect.js';
import type { MysqlSession } from '../mysql/session.js';
import type { SqlColumn } from '../session.js';
import type { BinlogPlan } from './binlog-plan.js';

/** Gives the plan's columns, with a type for each that it has left open. */
export async function measureColumns(
  { table, columns }: BinlogPlan,
  session: MysqlSession,
): Promise<readonly SqlColumn[]> {
  return (await resolveOpenTypes({ relation: table.relation, columns, conditions: [], order: [] }, session)).columns;
}

export async function* readRows(
  { table, context }: BinlogPlan,
  columns: readonly SqlColumn[],
  session: MysqlSession,
): AsyncGenerator<RowChanges> {
  const declaration = declareColumns({ table, columns });
  yield declaration;
  for await (const page of session.read({ relation: table.relation, columns, conditions: [], order: [] }, context))
    if (page.kind === 'rows') yield { ...declaration, rows: page.rows as readonly object[] };
}

/** `whileHeld` is called once no migration can change the table, and before any row is read. */
export async function* readFromSnapshot(
  plan: BinlogPlan,
  session: MysqlSession,
  address: DatabaseAddress,
  whileHeld: () => Promise<void>,
): AsyncGenerator<RowChanges | Alteration | Truncation> {
  const { relation, definition, catalog } = plan.table;
  try {
    await session.query('SAVEPOINT unlocked');
    await session.query(`SELECT 1 FROM ${relation.from} LIMIT 0`);
    await whileHeld();
    plan.settleTypes(await measureColumns(plan, session));
    if (plan.snapshot === 'replace') yield { operation: 'truncate', table: definition };
    yield* plan.takeAlteration();
    yield* readRows(plan, plan.columns, session);
    // This lets a migration of the table go ahead while the others are read.
    await session.query('ROLLBACK TO SAVEPOINT unlocked');
  } catch (error) {
    plan.context.signal.throwIfAborted();
    throw wrapDriverError(address, `Cannot read "${catalog.name}" from`, error);
  }
}
