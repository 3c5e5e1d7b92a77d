import { buildSelect, type SqlSelection } from '../session.js';
import type { PgConnection } from './connection.js';

/** The bytes that COPY adds to each value. */
const LENGTH_BYTES = 4;

type ExplainOutput = [{ Plan: { 'Plan Rows': number; 'Plan Width': number } }];

/** Asks the planner how much a selection gives, which reads no row. */
export async function estimateSize(
  connection: PgConnection,
  selection: SqlSelection,
): Promise<{ rows: number; bytes: number }> {
  const explained = await connection.text(`EXPLAIN (FORMAT JSON) ${buildSelect(selection)}`);
  const [{ Plan: plan }] = JSON.parse(explained) as ExplainOutput;
  const rowBytes = plan['Plan Width'] + selection.columns.length * LENGTH_BYTES;
  return { rows: plan['Plan Rows'], bytes: plan['Plan Rows'] * rowBytes };
}
