// A destination that cannot commit several tables together supplies a `Journal` and `StepwiseTables`.
// `stepwiseDestination` builds an atomic load from them: stage every table, record the intent, apply each step, and
// then publish the state.
import type {
  ColumnDrop,
  ConnectOptions,
  Destination,
  DestinationClient,
  FileStaging,
  Load,
  QueryRunner,
  Write,
} from '@millrace/core';
import type { TableCompactor } from './compaction.js';
import type { TableExporter } from './file-export.js';

export interface JournalEntry {
  /** Entries are numbered from 1, with no gaps except those that `prune` left. */
  readonly number: number;
  readonly text: string;
}

/**
 * Large texts that journal entries refer to, kept apart so that they do not slow every read of the journal. A name is
 * made of `[a-z0-9_]`, and its text never changes.
 */
export interface Attachments {
  names(): Promise<string[]>;
  get(name: string): Promise<string | undefined>;
  /** The text must be durable once this resolves. */
  put(name: string, text: string): Promise<void>;
  delete(names: readonly string[]): Promise<void>;
}

/** A dataset's commit log, shared by all its pipelines: numbered texts that never change. */
export interface Journal {
  /**
   * Gives the entries after this number, in order, including all that existed when it was called. A dataset that does
   * not exist has none, and reading creates nothing.
   */
  read(after: number): Promise<JournalEntry[]>;
  /**
   * Writes the entry durably, unless its number is taken. Of all the callers with one number, in any process, at most
   * one gets true, until that number is pruned.
   */
  append(entry: JournalEntry): Promise<boolean>;
  /** Removes the entries before this number. */
  prune(before: number): Promise<void>;
  readonly attachments: Attachments;
}

/** One try at committing a load. */
export interface CommitAttempt {
  /** Unique, made of `[a-z0-9_]`, and at most 48 characters. Whatever is staged must be findable by this id. */
  readonly id: string;
  readonly load: Load;
  readonly now: Date;
  readonly signal: AbortSignal;
}

/**
 * Tells a step whether its intent is still pending. A process may be paused at any point, and wake after later loads
 * have landed.
 */
export interface Fence {
  /** The fencing token: the same for all who apply this intent, and higher for each later intent in the dataset. */
  readonly sequence: number;
  /** The load that the intent is for. A drop has an id of its own. */
  readonly loadId: string;
  /**
   * Throws if the intent is done or given up. If it resolves, whatever was read before the call is older than any
   * later change to the intent's tables.
   */
  check(): Promise<void>;
  /** Asks the same as `check` without throwing, for a step that must undo something if it was late. */
  isDone(): Promise<boolean>;
}

/** What a step needs to be undone. */
export interface UndoContext {
  readonly signal: AbortSignal;
  /** It has the sequence of the step's own intent, and tells whether the undoing is still pending. */
  readonly fence: Fence;
  /** Whether a table is about to be dropped, and so need not be restored. */
  readonly isDropped: (table: string) => boolean;
}

/** This pipeline's load files, moved out of the working folder ahead of their commit. */
export interface StagedFiles extends Pick<FileStaging, 'put' | 'get'> {
  /** Gives the ids of the loads that have files here. */
  loads(): Promise<string[]>;
  remove(loadId: string): Promise<void>;
}

/**
 * A dataset's tables, which change in steps. A `Step` is small JSON data without secrets, since any process on any
 * machine may apply it.
 */
export interface StepwiseTables<Step>
  extends QueryRunner, Pick<DestinationClient, 'describe' | 'datasets' | 'years' | 'close'> {
  /** @internal */
  findRollbackObstacle?: DestinationClient['findRollbackObstacle'];
  /**
   * Gives the names of the tables that exist. It should be cheap, unlike `describe`. With `only`, the others may be
   * left out.
   */
  names(only?: readonly string[]): Promise<string[]>;
  /**
   * Stages a write durably, where no reader sees it or its new columns. It may read the stored rows: if another load
   * changes these tables before the intent is recorded, the steps are thrown away. Whatever can fail permanently must
   * fail here, and not in `apply`.
   */
  prepare(write: Write, attempt: CommitAttempt): Promise<Step[]>;
  /** Whether a write's steps stay right whatever other loads do to the rows first. If so, it is prepared only once. */
  isIndependent?(write: Write): boolean;
  /** Turns the steps of all a load's writes into those to record. */
  combine?(steps: readonly Step[], attempt: CommitAttempt): Step[];
  /** Gives the steps that remove these tables. */
  prepareDrop(names: readonly string[]): Promise<Step[]>;
  /** Gives the steps that remove these columns with their values. Without it, `millrace drop --column` is refused. */
  prepareColumnDrop?(tables: ColumnDrop['tables'], attemptId: string, signal: AbortSignal): Promise<Step[]>;
  /**
   * Steps are applied in order, again after a crash, and perhaps by two processes at once. So a step must be
   * idempotent, also when it was only partly applied, and must not undo a later intent.
   *
   * It may resolve only on proof that the table has the step, and that something is missing is never such proof. It
   * throws a `StaleStepError` if what it would publish is gone, or no longer fits the table.
   */
  apply(step: Step, signal: AbortSignal, fence: Fence): Promise<void>;
  /**
   * Puts the table back as it was before the step, which may have been applied wholly, partly or not at all. When a
   * load is given up, its steps are undone last to first. The same rules hold as for `apply`. It throws an
   * `IrreversibleStepError` if the table cannot be restored. Without it, giving a load up means dropping its tables.
   */
  undo?(step: Step, context: UndoContext): Promise<void>;
  /** Gives the ids of the attempts, of any pipeline, that have something staged. */
  attempts(): Promise<string[]>;
  /** Removes what an attempt staged and no table uses. By then none of its steps will be applied or undone. */
  sweep(attemptId: string): Promise<void>;
  readonly staging: StagedFiles;
  /** For tables that would otherwise gain files with every load. */
  readonly compactor?: TableCompactor<Step>;
  /** @internal For tables whose data files several processes can write. */
  readonly exporter?: TableExporter;
}

/**
 * Gives the rows of Millrace's own tables as the journal has them, by table, for `query` to show. Without `names` it
 * gives all the tables. Before the first commit there are none.
 */
export type ReadRecords = (
  names?: readonly string[],
) => Promise<Readonly<Record<string, readonly Record<string, string | number | null>[]>>>;

export interface StepwiseOptions<Step> extends Pick<Destination, 'id' | 'abilities'> {
  /** Whether the same call may succeed a little later. It is asked about an error and about each of its causes. */
  isTransient(error: unknown): boolean;
  /** Connects to one dataset. */
  readonly open: (
    options: ConnectOptions,
    records: ReadRecords,
  ) => Promise<{ readonly journal: Journal; readonly tables: StepwiseTables<Step> }>;
}

export type OpenStepwise<Step> = StepwiseOptions<Step>['open'];
