// The replication slot, which has the server keep its log from the last committed position on.
import { lostPosition, PipelineError } from '@millrace/connector';
import { randomBytes } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import type { PgConnection } from '../postgres/connection.js';
import { dialect } from '../postgres/dialect.js';
import { firstRow } from '../session.js';
import { parseLsn, type Lsn } from './pgoutput.js';

/** The server takes a moment to notice that a slot's last reader has died. */
const RELEASE_ATTEMPTS = 30;
const RELEASE_WAIT_MS = 100;

interface SlotStatus {
  readonly isForPgoutput: boolean;
  readonly isInvalid: boolean;
  readonly confirmed: string | null;
  readonly restart: string | null;
  /** The process that is reading it. */
  readonly reader: number | null;
}

export class Slot {
  constructor(
    private readonly control: PgConnection,
    readonly name: string,
    private readonly signal: AbortSignal,
  ) {}

  /** Fails unless the slot is free, and still holds its part of the log. */
  async checkUsable(): Promise<void> {
    this.checkHasLog(await this.waitUntilFree());
  }

  /** Gives the place from which the server keeps its log for the slot, which may be in use. Fails if it keeps none. */
  async findLogStart(): Promise<Lsn> {
    return this.checkHasLog(await this.readStatus());
  }

  async drop(): Promise<void> {
    if (await this.waitUntilFree())
      await this.control.run(`SELECT pg_drop_replication_slot(${dialect.literal(this.name)})`);
  }

  /** Gives the name of a copy that lasts for as long as a connection does. */
  async copyTemporarily(holder: PgConnection): Promise<string> {
    const copy = `millrace_verify_${randomBytes(8).toString('hex')}`;
    await holder.run(`SELECT pg_copy_logical_replication_slot(${dialect.literal(this.name)}, '${copy}', true)`);
    return copy;
  }

  /** The server would start from the slot's own position without a word, if that were the later one. */
  async checkNotPast(position: Lsn): Promise<void> {
    const confirmed = (await this.readStatus())?.confirmed;
    if (confirmed && parseLsn(confirmed) <= position) return;
    throw lostPosition(
      `the slot "${this.name}" is past the stored position: it was made anew, something else reads it, ` +
        'or the destination was restored from a backup',
    );
  }

  /** For a load from the beginning. It drops a slot that is of no more use, and tells whether one is left. */
  async keepIfUsable(): Promise<boolean> {
    const status = await this.waitUntilFree();
    if (status?.isInvalid) await this.drop();
    return status?.isInvalid === false;
  }

  async checkRoom(count: number): Promise<void> {
    const sql = `SELECT count(*), current_setting('max_replication_slots') FROM pg_catalog.pg_replication_slots`;
    const [used = 0, max = 0] = firstRow(await this.control.rows(sql)).map(Number);
    if (used + count <= max) return;
    throw new PipelineError(
      'LIMIT_EXCEEDED',
      `Reading the tables needs ${count} more of the server's replication slots, and ${used} of ${max} are taken. Drop one ` +
        'that is not needed, or run this and restart the server: ' +
        `ALTER SYSTEM SET max_replication_slots = ${used + count};`,
    );
  }

  /** Makes the slot, at the position of a temporary one. */
  async copyFrom(temporary: string): Promise<void> {
    const names = [temporary, this.name].map((name) => dialect.literal(name));
    await this.control.run(`SELECT pg_copy_logical_replication_slot(${names.join(', ')}, false)`);
  }

  private checkHasLog(status: SlotStatus | undefined): Lsn {
    if (!status) throw lostPosition(`the replication slot "${this.name}" is gone`);
    if (status.isInvalid || !status.restart)
      throw lostPosition(`the server has discarded the log of the slot "${this.name}"`);
    return parseLsn(status.restart);
  }

  private async waitUntilFree(): Promise<SlotStatus | undefined> {
    for (let attempt = 1; ; attempt++) {
      const status = await this.readStatus();
      if (status && !status.isForPgoutput)
        throw new PipelineError(
          'INVALID_OPTION',
          `The slot "${this.name}" is not one for pgoutput in this database. Give another "slot".`,
        );
      if (!status?.reader) return status;
      if (attempt === RELEASE_ATTEMPTS)
        throw new PipelineError(
          'ALREADY_RUNNING',
          `The server's process ${status.reader} is reading the slot "${this.name}". ` +
            'Run again when it has ended. Each pipeline needs a "slot" of its own.',
        );
      await setTimeout(RELEASE_WAIT_MS, undefined, { signal: this.signal });
    }
  }

  /** Only some versions have `invalidation_reason`. */
  private async readStatus(): Promise<SlotStatus | undefined> {
    const [row] = await this.control.rows<[string]>(`
      SELECT json_build_object(
        'isForPgoutput', plugin = 'pgoutput' AND database = current_database(),
        'isInvalid', wal_status IS NOT DISTINCT FROM 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
        'confirmed', confirmed_flush_lsn, 'restart', restart_lsn, 'reader', active_pid)
      FROM pg_catalog.pg_replication_slots s WHERE slot_name = ${dialect.literal(this.name)}`);
    return row && (JSON.parse(row[0]) as SlotStatus);
  }
}
