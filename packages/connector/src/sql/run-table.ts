// `_mr_runs` in a SQL destination.
import type { DataType, RunRecord } from '@millrace/core';
import { createTableSql, RecordStatements } from './record-statements.js';
import type { SqlDataset } from './session.js';

const TABLE = '_mr_runs';

export const RUN_COLUMNS = {
  pipeline: 'text',
  started_at: 'timestamp',
  finished_at: 'timestamp',
  status: 'text',
  row_count: 'bigint',
  error_code: 'text',
  error: 'text',
} as const satisfies Record<string, DataType>;

export type RunRow = {
  readonly started_at: string;
  readonly finished_at: string;
  readonly status: RunRecord['status'];
  readonly row_count: number;
  readonly error_code: string | null;
  readonly error: string | null;
};

export const toRunRow = ({ startedAt, finishedAt, status, rows, error }: RunRecord): RunRow => ({
  started_at: startedAt.toISOString(),
  finished_at: finishedAt.toISOString(),
  status,
  row_count: rows,
  error_code: error?.code ?? null,
  error: error?.message ?? null,
});

export const toRunRecord = (row: RunRow): RunRecord => ({
  startedAt: new Date(row.started_at),
  finishedAt: new Date(row.finished_at),
  status: row.status,
  rows: row.row_count,
  error: row.error_code === null ? undefined : { code: row.error_code, message: row.error ?? '' },
});

export class RunTable {
  private readonly statements: RecordStatements;

  constructor(
    private readonly dataset: SqlDataset & { lockDataset?(): Promise<void> },
    private readonly pipeline: string,
  ) {
    this.statements = new RecordStatements(dataset, pipeline);
  }

  /** Call it within a transaction, once the other record tables exist. */
  async add(run: RunRecord, pruneBefore: Date): Promise<void> {
    const { dataset, pipeline, statements } = this;
    const table = dataset.table(TABLE);
    const timeSql = (time: Date): string => dataset.dialect.timeLiteral(time, 'timestamp');
    // A dataset that an earlier release made lacks the table.
    if (!(await this.exists())) {
      await dataset.lockDataset?.();
      await dataset.run(createTableSql(dataset, TABLE, RUN_COLUMNS));
    }
    await dataset.allowDeletes?.([TABLE]);
    await statements.run(
      (bind) => `DELETE FROM ${table} WHERE pipeline = ${bind(pipeline)} AND finished_at < ${timeSql(pruneBefore)}`,
    );
    const { status, row_count, error_code, error } = toRunRow(run);
    await statements.run((bind) => {
      const times = [run.startedAt, run.finishedAt].map(timeSql);
      const values = [bind(pipeline), ...times, ...[status, row_count, error_code, error].map(bind)];
      return `INSERT INTO ${table} VALUES (${values.join(', ')})`;
    });
  }

  async list(limit: number): Promise<RunRecord[]> {
    const { dataset, pipeline, statements } = this;
    if (!(await this.exists())) return [];
    const rows = await dataset.select<RunRow>(
      ...statements.build(
        (bind) => `SELECT ${Object.keys(RUN_COLUMNS).join(', ')} FROM ${dataset.table(TABLE)}
          WHERE pipeline = ${bind(pipeline)} ORDER BY finished_at DESC LIMIT ${bind(limit)}`,
      ),
    );
    return rows.map(toRunRecord);
  }

  private async exists(): Promise<boolean> {
    const { dataset } = this;
    return (await dataset.tableNames([TABLE])).has(dataset.dialect.foldName(TABLE));
  }
}
