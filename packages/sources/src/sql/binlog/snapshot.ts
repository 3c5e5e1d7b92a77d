// Reads tables from a snapshot.
import type { Alteration, RowChanges, Truncation } from '@millrace/connector';
import type { DatabaseAddress } from '../address.js';
import { declareColumns } from '../changes/planned-table.js';
import { resolveOpenTypes } from '../columns.js';
import { wrapDriverError } from '../connect.js';
import type { MysqlSession } from '../mysql/session.js';
import type { BinlogPlan } from './binlog-plan.js';

/** Gives all of a table's rows, and settles the types that its plan has left open. */
export async function* readRows(plan: BinlogPlan, session: MysqlSession): AsyncGenerator<RowChanges> {
  const { table, columns, context } = plan;
  const selection = await resolveOpenTypes({ relation: table.relation, columns, conditions: [], order: [] }, session);
  plan.columns = columns.map((column, index) => ({ ...column, ...selection.columns[index] }));
  const declaration = declareColumns(plan);
  yield declaration;
  for await (const page of session.read(selection, context))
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
    if (plan.snapshot === 'replace') yield { operation: 'truncate', table: definition };
    yield* plan.takeAlteration();
    yield* readRows(plan, session);
    // This lets a migration of the table go ahead while the others are read.
    await session.query('ROLLBACK TO SAVEPOINT unlocked');
  } catch (error) {
    plan.context.signal.throwIfAborted();
    throw wrapDriverError(address, `Cannot read "${catalog.name}" from`, error);
  }
}
