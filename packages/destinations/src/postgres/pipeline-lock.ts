// The pipeline's lock is an advisory lock, which the server frees when its session ends.
import { alreadyRunning, type ConnectOptions } from '@millrace/connector';
import type { PostgresDataset } from './dataset.js';
import { isServerError, LockBusy } from './errors.js';

/** Long enough for the server to notice that a client was killed. */
const LOCK_TIMEOUT = '500ms';
const LOCK_NOT_AVAILABLE = '55P03';

/** A server process. Its start time tells it from a later one with the same id. */
export interface Backend {
  readonly pid: number;
  readonly started: string;
}

async function explainRefusal(dataset: PostgresDataset, options: ConnectOptions, key: bigint): Promise<Error> {
  const [holder] = await dataset.select<{ pid: number; state: string | null }>(
    `SELECT pid, state FROM pg_locks JOIN pg_stat_activity USING (pid)
     WHERE locktype = 'advisory' AND granted AND datname = current_database()
       AND classid = ${key >> 32n} AND objid = ${key & 0xffffffffn} AND objsubid = 1`,
  );
  const error = alreadyRunning(options, `another session${holder ? ` (Postgres process ${holder.pid})` : ''}`);
  // An idle session ends the moment that its client does, so its client is alive and there is no point in waiting.
  return holder && holder.state !== 'active' ? error : new LockBusy(error.code, error.message);
}

/** Gives the server process that now holds the lock. `previous` held it for this client until its connection broke. */
export async function takePipelineLock(
  dataset: PostgresDataset,
  options: ConnectOptions,
  previous: Backend | undefined,
): Promise<Backend | undefined> {
  const key = dataset.lockKey('pipeline', options.pipeline);
  // The server may not know yet that the previous session is dead.
  if (previous) {
    const sql = 'SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND backend_start = $2';
    await dataset.run(sql, [previous.pid, previous.started]);
  }
  try {
    const [backend] = await dataset.select<Backend>(
      `SET LOCAL lock_timeout = '${LOCK_TIMEOUT}';
       SELECT pg_advisory_lock(${key});
       SELECT pid, backend_start AS started FROM pg_stat_get_activity(pg_backend_pid())`,
    );
    return backend;
  } catch (error) {
    const isRefused = isServerError(error) && error.code === LOCK_NOT_AVAILABLE;
    throw isRefused ? await explainRefusal(dataset, options, key) : error;
  }
}
