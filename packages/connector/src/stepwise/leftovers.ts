// Removes what attempts have staged, once nothing can need it any more.
import { randomBytes } from 'node:crypto';
import type { CommitLog } from './commit-log.js';
import type { Attachments, StepwiseTables } from './contract.js';
import { attachmentAttemptId } from './json-attachments.js';
import { findOriginal, listAttachments, pipelineKey, type DatasetRecords } from './records.js';

/** What is stored besides the journal and the tables, and may be left from attempts that have ended. */
interface StagedItems {
  readonly attemptIds: readonly string[];
  readonly attachmentNames: readonly string[];
}

/** An attempt's id holds its pipeline, and the `turn` that it builds on. */
export const newAttemptId = (pipeline: string, turn: number): string =>
  `${pipelineKey(pipeline)}_${turn}_${randomBytes(6).toString('hex')}`;

export const isOfTurn = (attemptId: string, pipeline: string, turn: number): boolean =>
  attemptId.startsWith(`${pipelineKey(pipeline)}_${turn}_`);

/** Whether an unfinished intent needs what the attempt staged, to apply its steps or to undo them. */
export function isInUse(attemptId: string, { unfinished }: DatasetRecords): boolean {
  const intents = unfinished.flatMap((intent) => [intent, findOriginal(intent)]);
  return intents.some(({ attempt, exportAttempt }) => attempt === attemptId || exportAttempt === attemptId);
}

/** Once an attempt's pipeline has moved past the turn in its id, the attempt is recorded or can never be. */
function hasEnded(attemptId: string, records: DatasetRecords): boolean {
  const [, key, turn] = /^([0-9a-f]{12})_(\d+)_[0-9a-f]+$/.exec(attemptId) ?? [];
  if (key === undefined || isInUse(attemptId, records)) return false;
  const pipeline = records.pipelines.find(({ name }) => pipelineKey(name) === key);
  return Number(turn) < (pipeline?.turn ?? 0);
}

export class Leftovers {
  /** Whether something is staged that can be removed after this run's next intent. */
  mayExist = false;

  constructor(
    private readonly log: CommitLog,
    private readonly tables: Pick<StepwiseTables<unknown>, 'attempts' | 'sweep'>,
    private readonly attachments: Attachments,
    private readonly pipeline: string,
  ) {}

  note(): void {
    this.mayExist = true;
  }

  isOwnAndOpen(attemptId: string, records: DatasetRecords): boolean {
    const isOwn = attemptId.startsWith(pipelineKey(this.pipeline));
    return isOwn && !isInUse(attemptId, records) && !hasEnded(attemptId, records);
  }

  async list(): Promise<StagedItems> {
    const [attemptIds, attachmentNames] = await Promise.all([this.tables.attempts(), this.attachments.names()]);
    return { attemptIds, attachmentNames };
  }

  async cleanUp(): Promise<void> {
    const staged = await this.list();
    const { records } = await this.log.refresh();
    await this.sweep(staged, records);
  }

  /** Removes what belongs to attempts that have ended. `records` must have been read after the items were listed. */
  async sweep({ attemptIds, attachmentNames }: StagedItems, records: DatasetRecords): Promise<void> {
    const used = new Set(records.pipelines.flatMap(listAttachments));
    const unused = attachmentNames.filter((name) => !used.has(name));
    const obsolete = unused.filter((name) => hasEnded(attachmentAttemptId(name), records));
    for (const id of attemptIds) if (hasEnded(id, records)) await this.tables.sweep(id);
    if (obsolete.length > 0) await this.attachments.delete(obsolete);
    const owners = [...attemptIds, ...unused.map(attachmentAttemptId)];
    this.mayExist = owners.some((id) => this.isOwnAndOpen(id, records));
  }
}
