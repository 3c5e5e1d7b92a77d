// Begins a transaction that sees exactly the commits before one point of the log. A commit is logged before it can be
// seen, so the log's end at that moment is not enough.
import { PipelineError, systemErrorCode } from '@millrace/connector';
import { setTimeout } from 'node:timers/promises';
import type { MysqlSession } from '../mysql/session.js';
import { firstRow } from '../session.js';
import { isBefore, type LogPoint } from './place.js';
import { isDenied, type Server } from './server.js';

const QUIET = { tries: 100, pauseMs: 10 };
const LOCK = { waitSeconds: 1, idleSeconds: 10, lookAgainMs: 250, pauseMs: 5000 };
const GIVE_UP_MINUTES = 5;

const SELECT_RUNNING = `
  SELECT id, info FROM information_schema.processlist
  WHERE command IN ('Query', 'Execute') AND info IS NOT NULL AND id <> CONNECTION_ID()`;

export class SnapshotStart {
  /** Why the lock was last not taken. */
  private obstacle = '';

  /** `checkMayLock` throws if the user lacks a privilege for that. */
  constructor(
    private readonly session: MysqlSession,
    private readonly server: Server,
    private readonly signal: AbortSignal,
    private readonly checkMayLock: () => Promise<void>,
  ) {}

  /** Gives the snapshot's point. */
  async begin(): Promise<LogPoint> {
    await this.session.query('SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ');
    for (const deadline = Date.now() + GIVE_UP_MINUTES * 60_000; Date.now() < deadline;) {
      const point = (await this.tryWithoutLock()) ?? (await this.tryUnderLock());
      if (point) return point;
    }
    throw new PipelineError(
      'SOURCE_FAILED',
      `A snapshot must begin between two commits. The server has had no such moment for ${GIVE_UP_MINUTES} minutes, ` +
        `and ${this.obstacle}. Run again at a quieter time.`,
    );
  }

  private async startTransaction(): Promise<LogPoint> {
    await this.session.query('START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY');
    return this.server.findLogEnd(this.session);
  }

  /** MariaDB tells a snapshot's point. Neither that nor MySQL's signs of a commit under way are sure to cover XA. */
  private async tryWithoutLock(): Promise<LogPoint | undefined> {
    const point = this.server.isMariadb ? await this.startTransaction() : await this.tryBetweenCommits();
    if (point && (await this.readStatus('Com_xa_commit')) === '0') return point;
    await this.session.query('ROLLBACK');
    return undefined;
  }

  private async tryBetweenCommits(): Promise<LogPoint | undefined> {
    for (let attempt = 0; attempt < QUIET.tries; attempt++) {
      const before = await this.server.findLogEnd(this.session);
      const point = (await this.isCommitting()) ? undefined : await this.startTransaction();
      if (point && !isBefore(before, point)) return point;
      await this.pause(QUIET.pauseMs);
    }
    return undefined;
  }

  /** A transaction owns its GTID, or counts as anonymous, from before it is logged until it can be seen. */
  private async isCommitting(): Promise<boolean> {
    const [owned] = firstRow(await this.session.query('SELECT @@global.gtid_owned'));
    return owned !== '' || (await this.readStatus('Ongoing_anonymous_transaction_count')) !== '0';
  }

  /**
   * Holds commits back for two queries. The lock waits for running statements, and writes wait behind it, so it is asked
   * for only when none is slow. If this process stalls meanwhile, the server ends its session.
   */
  private async tryUnderLock(): Promise<LogPoint | undefined> {
    const { session } = this;
    await this.checkMayLock();
    const slow = await this.findSlowStatement();
    if (slow !== undefined) {
      this.obstacle = `a lock would have held up writes behind the slow statement of the connection ${slow}`;
      return undefined;
    }
    const [lockWait, idle] = firstRow(await session.query('SELECT @@lock_wait_timeout, @@wait_timeout'));
    await session.query(`SET lock_wait_timeout = ${LOCK.waitSeconds}, wait_timeout = ${LOCK.idleSeconds}`);
    const point = (await this.tryToLock()) ? await this.startTransaction() : undefined;
    await session.query('UNLOCK TABLES');
    await session.query(`SET lock_wait_timeout = ${lockWait}, wait_timeout = ${idle}`);
    if (!point) await this.pause(LOCK.pauseMs);
    return point;
  }

  /** Gives the connection of a statement that is still running after a while. */
  private async findSlowStatement(): Promise<string | undefined> {
    const earlier = await this.session.query<[string, string]>(SELECT_RUNNING);
    if (earlier.length === 0) return undefined;
    await this.pause(LOCK.lookAgainMs);
    const now = await this.session.query<[string, string]>(SELECT_RUNNING);
    return now.find(([id, sql]) => earlier.some((before) => before[0] === id && before[1] === sql))?.[0];
  }

  /** Some hosts deny this lock to every user. */
  private async tryToLock(): Promise<boolean> {
    try {
      await this.session.query('FLUSH LOCAL TABLES WITH READ LOCK');
      return true;
    } catch (error) {
      const isBusy = ['ER_LOCK_WAIT_TIMEOUT', 'ER_LOCK_DEADLOCK'].includes(systemErrorCode(error) ?? '');
      if (!isBusy && !isDenied(error)) throw error;
      this.obstacle = isBusy ? 'other sessions have held locks' : 'it denies FLUSH TABLES WITH READ LOCK';
      return false;
    }
  }

  private async readStatus(name: string): Promise<string | undefined> {
    return firstRow(await this.session.query<string[]>(`SHOW GLOBAL STATUS LIKE '${name}'`))[1];
  }

  private pause(milliseconds: number): Promise<void> {
    return setTimeout(milliseconds, undefined, { signal: this.signal });
  }
}
