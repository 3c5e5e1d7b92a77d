import type { ConnectOptions } from '@millrace/core';
import type { RecordTables } from '@millrace/connector/sql/records';
import { alreadyRunning } from '@millrace/connector/sql/runs';
import type { Dataset } from './dataset.js';
import { isFromServer, LockBusy } from './errors.js';

/** Long enough for the server to notice that a client was killed. */
const WAIT = '500ms';
const LOCK_NOT_AVAILABLE = '55P03';

/** The pipeline's lock, for one client. The server frees it with the session, so a client that lost its connection takes it again. */
export class RunLock {
  private session: { pid: number; started: string } | undefined;
  /** The newest load when the lock was first taken, and those that this client has tried to commit since. */
  private readonly knownLoads = new Set<string | undefined>();

  constructor(private readonly options: ConnectOptions) {}

  async take(dataset: Dataset, records: RecordTables): Promise<void> {
    const key = dataset.lockKey('pipeline', this.options.pipeline);
    // The server may not know yet that this client's last session is dead.
    if (this.session)
      await dataset.run(
        'SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1 AND backend_start = $2',
        [this.session.pid, this.session.started],
      );
    const sql = `SET LOCAL lock_timeout = '${WAIT}'; SELECT pg_advisory_lock(${key}); SELECT pid, backend_start AS started FROM pg_stat_get_activity(pg_backend_pid())`;
    [this.session] = await dataset.select<{ pid: number; started: string }>(sql).catch(async (error: unknown) => {
      throw isFromServer(error) && error.code === LOCK_NOT_AVAILABLE ? await this.refusal(dataset, key) : error;
    });
    const [newest] = await records.loads({ limit: 1 });
    if (this.knownLoads.size === 0) this.knownLoads.add(newest?.loadId);
    // What this run read at its start no longer holds.
    if (!this.knownLoads.has(newest?.loadId))
      throw alreadyRunning(this.options, 'another process, which committed while this one had lost its connection');
  }

  noteLoad(loadId: string): void {
    this.knownLoads.add(loadId);
  }

  private async refusal(dataset: Dataset, key: bigint): Promise<Error> {
    const isIt = `locktype = 'advisory' AND granted AND classid = ${key >> 32n} AND objid = ${key & 0xffffffffn} AND objsubid = 1 AND datname = current_database()`;
    const [holder] = await dataset.select<{ pid: number; state: string | null }>(
      `SELECT pid, state FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE ${isIt}`,
    );
    const error = alreadyRunning(this.options, `another session${holder ? ` (Postgres process ${holder.pid})` : ''}`);
    // An idle session ends the moment that its client does, so its client is alive.
    return holder && holder.state !== 'active' ? error : new LockBusy(error.code, error.message);
  }
}
