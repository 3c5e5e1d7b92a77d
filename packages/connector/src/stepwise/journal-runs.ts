// `_mr_runs` in a journal.
import type { RunHistory, RunRecord } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { toRunRecord, toRunRow } from '../sql/run-table.js';
import type { CommitLog } from './commit-log.js';
import { FORMAT_VERSION } from './records.js';

export class JournalRuns implements RunHistory {
  constructor(
    private readonly log: CommitLog,
    private readonly pipeline: string,
  ) {}

  async add(record: RunRecord, pruneBefore: Date): Promise<void> {
    const run = { pipeline: this.pipeline, ...toRunRow(record) };
    let snapshot = await this.log.lastKnown();
    // An earlier release may go on using its dataset until a load commits, and could not read this entry.
    if (snapshot.head === 0 || snapshot.formatVersion !== FORMAT_VERSION) return;
    // Another pipeline may take the entry's number. Each such race has a winner, so the loop ends.
    while (!snapshot.records.runs?.some((other) => isDeepStrictEqual(other, run))) {
      await this.log.append(snapshot, { run, pruneBefore: pruneBefore.toISOString() });
      snapshot = await this.log.refresh();
    }
  }

  async list(limit: number): Promise<RunRecord[]> {
    const { runs = [] } = (await this.log.refresh()).records;
    const own = runs.filter(({ pipeline }) => pipeline === this.pipeline);
    return own.reverse().slice(0, limit).map(toRunRecord);
  }
}
