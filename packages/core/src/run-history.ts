/** A run that loaded or failed, as `_mr_runs` has it. */
export interface RunRecord {
  readonly startedAt: Date;
  readonly finishedAt: Date;
  /** A run has failed if one of its resources has, whatever the others loaded. */
  readonly status: 'loaded' | 'failed';
  readonly rows: number;
  readonly error: { readonly code: string; readonly message: string } | undefined;
}

/** The runs of one pipeline. They outlive the working folder, and no load depends on them. */
export interface RunHistory {
  /** Also deletes those that finished before a time. It does nothing in a dataset that no load has made. */
  add(run: RunRecord, pruneBefore: Date): Promise<void>;
  /** Gives the newest first. */
  list(limit: number): Promise<RunRecord[]>;
}
