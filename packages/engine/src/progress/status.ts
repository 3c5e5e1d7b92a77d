import type { PipelineEvent, Stage } from '@millrace/core';

export type Started = Extract<PipelineEvent, { type: 'started' }>;

/** Where a run stands. */
export interface Status {
  readonly pipeline: string;
  readonly seconds: number;
  readonly done: number;
  /** Zero for a call that was given no resources, such as `load()`. */
  readonly total: number;
  readonly failed: number;
  readonly warnings: number;
  /** Absent until the first stage starts. */
  readonly current?: {
    readonly resource: string;
    readonly stage: Stage;
    readonly stageSeconds: number;
    /** Unknown for a package that another run extracted. */
    readonly rows?: number;
    readonly rowsPerSecond?: number;
  };
}

interface Work {
  readonly resource: string;
  readonly stage: Stage;
  readonly loadId: string;
  readonly since: number;
}

/** Follows a run's events. Each costs little, since a source may give a page for every row. */
export class StatusTracker {
  private readonly since = performance.now();
  private readonly rows = new Map<string, number>();
  private readonly firstExtracted = new Map<string, number>();
  /** By resource, in the order in which they began. Those after the first are reading ahead. */
  private readonly open = new Map<string, Work>();
  private readonly extractedLoads = new Set<string>();
  private latest: Work | undefined;
  private done = 0;
  private failed = 0;
  private warnings = 0;

  constructor(private readonly run: Started) {}

  note(event: PipelineEvent): void {
    if (event.type === 'progress') this.rows.set(event.resource, event.rows);
    else if (event.type === 'warning') this.warnings++;
    else if (event.type === 'stage-started') this.begin({ ...event, since: performance.now() });
    else if (event.type === 'stage-finished' || event.type === 'failed') {
      if (event.type === 'failed') this.failed++;
      this.open.delete(event.resource);
      this.advance();
    }
  }

  status(): Status {
    const { run, done, failed, warnings, latest } = this;
    const now = performance.now();
    const status = { pipeline: run.pipeline, seconds: (now - this.since) / 1000, done, total: run.resources.length, failed, warnings };
    if (!latest) return status;
    const { resource, stage, loadId, since } = latest;
    const rows = this.extractedLoads.has(loadId) ? (this.rows.get(resource) ?? 0) : undefined;
    const rowsPerSecond = stage === 'extract' && rows ? (rows * 1000) / Math.max(1, now - this.firstExtracted.get(resource)!) : undefined;
    return { ...status, current: { resource, stage, stageSeconds: (now - since) / 1000, rows, rowsPerSecond } };
  }

  private begin(work: Work): void {
    if (work.stage === 'extract') {
      this.extractedLoads.add(work.loadId);
      if (!this.firstExtracted.has(work.resource)) this.firstExtracted.set(work.resource, work.since);
    }
    this.open.set(work.resource, work);
    this.advance();
  }

  /** Resources take their turns in order, and no event says that one is through: all those before the current one are. */
  private advance(): void {
    const works = [...this.open.values()];
    this.latest = works.find(({ stage }) => stage !== 'extract') ?? works[0] ?? this.latest;
    if (this.latest && this.extractedLoads.has(this.latest.loadId)) this.done = Math.max(this.done, this.run.resources.indexOf(this.latest.resource));
  }
}
