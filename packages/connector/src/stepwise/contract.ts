// A destination that cannot commit several tables together supplies these two things, and `stepwiseDestination` makes
// the guarantees out of them: stage every table, record the intent, apply each step, then publish state.
import type { ConnectOptions, DestinationClient, FileStaging, Load, QueryRunner, Write } from '@millrace/core';

export interface JournalEntry {
  /** From 1, with no gaps bar those that `prune` left. */
  readonly number: number;
  readonly text: string;
}

/** Large texts that entries refer to, and that would slow every read of the journal. Names are of `[a-z0-9_]`, and a text never changes. */
export interface Attachments {
  names(): Promise<string[]>;
  get(name: string): Promise<string | undefined>;
  /** Durable once it resolves. */
  put(name: string, text: string): Promise<void>;
  delete(names: readonly string[]): Promise<void>;
}

/** A dataset's records, shared by all its pipelines: numbered texts that never change. */
export interface Journal {
  /** The entries after this number, in order, with all that were there when it was called. None when the dataset does not exist, and reading creates nothing. */
  read(after: number): Promise<JournalEntry[]>;
  /** Durable once it resolves. Of all the callers with one number, in any process, at most one gets true, until that number is pruned. */
  append(entry: JournalEntry): Promise<boolean>;
  /** Removes the entries before this number. */
  prune(before: number): Promise<void>;
  readonly attachments: Attachments;
}

/** One try at committing a load. */
export interface Attempt {
  /** Unique, of `[a-z0-9_]`, and at most 48 characters. Whatever is staged must be findable by it. */
  readonly id: string;
  readonly load: Load;
  readonly now: Date;
  readonly signal: AbortSignal;
}

/** What a step knows of its intent. A process may be paused at any point, and wake after later loads have landed. */
export interface Fence {
  /** The same for all who apply this intent, and higher for each later intent in the dataset. */
  readonly sequence: number;
  /** Throws if the intent is done. If it resolves, whatever was read before the call is older than any later intent. */
  check(): Promise<void>;
  /** The same question, for a step that must take something back if it was late. */
  isDone(): Promise<boolean>;
}

/** This pipeline's load files, moved out of the working folder ahead of their commit. */
export interface StagedFiles extends Pick<FileStaging, 'put' | 'get'> {
  /** The ids of the loads that have files here. */
  loads(): Promise<string[]>;
  remove(loadId: string): Promise<void>;
}

/** A dataset's tables. A `Step` is small JSON data without secrets: any process on any machine may apply it. */
export interface Tables<Step> extends QueryRunner, Pick<DestinationClient, 'describe' | 'datasets' | 'close'> {
  /** The names of the tables that exist. Cheap, unlike `describe`. */
  names(): Promise<string[]>;
  /**
   * Stages a write durably, where no reader sees it, not even its new columns. It may read the stored rows: if another
   * load changes these tables before the intent is recorded, the steps are thrown away. Whatever can fail for good must fail here.
   */
  prepare(write: Write, attempt: Attempt): Promise<Step[]>;
  /** Whether a write's steps stay right whatever other loads do to the rows first. Then they are never prepared twice. */
  isIndependent?(write: Write): boolean;
  /** Turns the steps of all a load's writes into those to record. */
  combine?(steps: readonly Step[], attempt: Attempt): Step[];
  /** The steps that remove these tables. */
  prepareDrop(names: readonly string[]): Promise<Step[]>;
  /**
   * Steps are applied in order, again after a crash, and perhaps by two processes at once. A step that has been applied,
   * wholly or in part, must end with the same result, and must not undo a later intent.
   */
  apply(step: Step, signal: AbortSignal, fence: Fence): Promise<void>;
  /** The attempts, of any pipeline, that have something staged. */
  attempts(): Promise<string[]>;
  /** Removes what an attempt staged and no table uses: after its steps have all been applied, or when they never will be. */
  sweep(attemptId: string): Promise<void>;
  readonly staging: StagedFiles;
}

export type RecordRow = Record<string, string | number | null>;

/** Millrace's own tables as the journal has them, for `query` to show: those named, or else all. None before the first commit. */
export type ReadRecords = (names?: readonly string[]) => Promise<Readonly<Record<string, readonly RecordRow[]>>>;

export type OpenStepwise<Step> = (
  options: ConnectOptions,
  records: ReadRecords,
) => Promise<{ readonly journal: Journal; readonly tables: Tables<Step> }>;
