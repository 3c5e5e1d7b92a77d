// A view of the database that has exactly the transactions that committed before one place in the log.
import { createArrowReaders, type ChangePage, type CurrentRows, type ReadContext } from '@millrace/connector';
import type { RecordBatch } from 'apache-arrow';
import { randomBytes } from 'node:crypto';
import type { DatabaseAddress } from '../address.js';
import { resolveOpenTypes } from '../columns.js';
import { connect, wrapDriverError } from '../connect.js';
import { SELECT_REWRITTEN } from '../postgres/catalog.js';
import type { PgConnection } from '../postgres/connection.js';
import { dialect } from '../postgres/dialect.js';
import { BEGIN, selectSettings } from '../postgres/session.js';
import { RowPageBuilder } from '../row-pages.js';
import { firstRow, type DatabaseSession, type SqlColumn, type SqlSelection } from '../session.js';
import { openReplication } from './connections.js';
import { parseLsn, type Lsn } from './pgoutput.js';
import { declareColumns } from './planned-table.js';
import type { TablePlan } from './table-plan.js';

type TablePages = AsyncGenerator<ChangePage<never>>;

function* toRowPages(
  batch: RecordBatch,
  columns: readonly SqlColumn[],
  context: ReadContext,
): Generator<{ readonly rows: readonly unknown[] }> {
  const pages = new RowPageBuilder<unknown>(columns, () => (value) => value, context);
  const readers = createArrowReaders(batch, true);
  for (let row = 0; row < batch.numRows; row++) {
    const isFull = pages.add(readers.map((read) => read(row)));
    if (isFull) yield* pages.take();
  }
  yield* pages.take();
}

async function* readRows(
  session: DatabaseSession,
  selection: SqlSelection,
  context: ReadContext,
): AsyncGenerator<readonly object[]> {
  for await (const page of session.read(selection, context, true)) {
    const pages = page.kind === 'arrow' ? toRowPages(page.batch, selection.columns, context) : [page];
    for (const { rows } of pages) yield rows as readonly object[];
  }
}

/** Gives what `read` makes of a connection of its own, with errors that name the table. */
async function* withSession<Page>(
  address: DatabaseAddress,
  { table, context }: TablePlan,
  read: (session: DatabaseSession) => AsyncGenerator<Page>,
): AsyncGenerator<Page> {
  const session = await connect(address, context.signal);
  try {
    yield* read(session);
  } catch (error) {
    context.signal.throwIfAborted();
    throw wrapDriverError(address, `Cannot read "${table.catalog.name}" from`, error);
  } finally {
    await session.close();
  }
}

/** Gives all of a table's rows as they are now, which is at no known place in the log. */
export function readCurrentRows(address: DatabaseAddress, plan: TablePlan): AsyncGenerator<CurrentRows> {
  const { table, columns, context } = plan;
  return withSession(address, plan, async function* (session) {
    await session.begin(table.relation);
    const selection = await resolveOpenTypes({ relation: table.relation, columns, conditions: [], order: [] }, session);
    const declaration = declareColumns({ table, columns: selection.columns });
    yield declaration;
    for await (const rows of readRows(session, selection, context)) yield { ...declaration, rows };
  });
}

const isInLeaves = (oids: readonly number[]): string => `tableoid = ANY ('{${oids.join(',')}}'::oid[])`;

/** Naming the partitions also leaves out one that has been attached since the snapshot, and will count as new. */
function selectRows({ table, columns, snapshot, newLeaves }: TablePlan): SqlSelection {
  const { relation, catalog } = table;
  const oids = snapshot === 'none' ? [...newLeaves] : catalog.leaves.map(({ oid }) => oid);
  const conditions = catalog.isPartitioned ? [isInLeaves(oids)] : [];
  return { relation, columns, conditions, order: [] };
}

/** A new partition that has just the rows which the log has given it came without any, so the log has all their values. */
async function checkCameEmpty(
  session: DatabaseSession,
  plan: TablePlan,
  expectedRows: ReadonlyMap<number, number>,
): Promise<void> {
  if (expectedRows.size === 0) return;
  const rows = await session.query(
    `SELECT tableoid, count(*) FROM ${plan.table.relation.from} WHERE ${isInLeaves([...expectedRows.keys()])} GROUP BY 1`,
  );
  const counts = new Map(rows.map(([oid, count]) => [Number(oid), Number(count)]));
  if ([...expectedRows].every(([oid, expected]) => (counts.get(oid) ?? 0) === expected)) return;
  plan.gaps.report('a partition was attached with rows, and some may have changed before this run could read them');
}

export class Snapshot {
  private constructor(
    /** The snapshot lasts for as long as this connection gets no other command. */
    private readonly holder: PgConnection,
    private readonly address: DatabaseAddress,
    /** The temporary slot that it was made with. That goes with the connection, so a failed run leaves none. */
    readonly slot: string,
    readonly lsn: Lsn,
    private readonly id: string,
  ) {}

  /** The server first waits for the transactions that are writing. */
  static async take(address: DatabaseAddress, signal: AbortSignal): Promise<Snapshot> {
    const holder = await openReplication(address, signal);
    const slot = `millrace_snapshot_${randomBytes(8).toString('hex')}`;
    try {
      const command = `CREATE_REPLICATION_SLOT ${slot} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT`;
      const [, lsn = '', id = ''] = firstRow(await holder.rows<string[]>(command));
      return new Snapshot(holder, address, slot, parseLsn(lsn), id);
    } catch (error) {
      await holder.close();
      throw error;
    }
  }

  /** Gives the rows that the plan asks for, and settles the types that it has left open. */
  read(plan: TablePlan, expectedRows: ReadonlyMap<number, number>): TablePages {
    return withSession(this.address, plan, (session) => this.readInSession(session, plan, expectedRows));
  }

  /** Settles the open types beforehand, for a table whose changes in the log have values of them. */
  settleTypes(plan: TablePlan): TablePages {
    const begin = this.begin.bind(this);
    return withSession(this.address, plan, async function* (session) {
      await begin(session, plan);
      yield* plan.takeAlteration();
    });
  }

  close(): Promise<void> {
    return this.holder.close();
  }

  private async *readInSession(
    session: DatabaseSession,
    plan: TablePlan,
    expectedRows: ReadonlyMap<number, number>,
  ): TablePages {
    const table = plan.table.definition;
    await this.begin(session, plan);
    await checkCameEmpty(session, plan, expectedRows);
    if (plan.snapshot === 'replace') yield { operation: 'truncate', table };
    yield* plan.takeAlteration();
    const declaration = declareColumns(plan);
    yield declaration;
    for await (const page of session.read(selectRows(plan), plan.context, true)) {
      if (page.kind === 'arrow') yield { operation: 'batch', table, rows: page.batch };
      else yield { ...declaration, rows: page.rows as readonly object[] };
    }
  }

  /** It settles the plan's types too. A table that has been truncated or rewritten since the snapshot would look empty. */
  private async begin(session: DatabaseSession, plan: TablePlan): Promise<void> {
    const statements = [
      BEGIN,
      `SET TRANSACTION SNAPSHOT ${dialect.literal(this.id)}`,
      selectSettings('transaction'),
      `SELECT FROM ${plan.table.relation.from} LIMIT 0`,
      SELECT_REWRITTEN,
    ];
    const rewritten = await session.query(statements.join('; '));
    if (rewritten.length > 0) throw new Error('It was emptied or rewritten after the snapshot was taken. Run again');
    plan.settleTypes((await resolveOpenTypes(selectRows(plan), session)).columns);
  }
}
