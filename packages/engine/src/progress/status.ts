import type { PipelineEvent, Stage } from '@millrace/core';

export type StartedEvent = Extract<PipelineEvent, { type: 'started' }>;

/** Where a run stands. */
export interface RunStatus {
  readonly pipeline: string;
  readonly seconds: number;
  readonly done: number;
  /** Zero for a call that was given no resources, such as `load()`. */
  readonly total: number;
  readonly failed: number;
  readonly warnings: number;
  /** What a change log last reported. */
  readonly lagSeconds?: number;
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

/**
 * Keeps a run's status up to date from its events. Each must cost little, since a source may give a page for every row.
 */
export class StatusTracker {
  private readonly since = performance.now();
  private stage: { name: Stage; resource: string; loadId: string; since: number } | undefined;
  /** The resource that is being extracted, with its rows over all its loads. */
  private active: { resource: string; rows: number; since: number } | undefined;
  private load = { id: '', rows: 0 };
  private done = 0;
  private failed = 0;
  private warnings = 0;
  private lagSeconds: number | undefined;

  /** Without `chunkedLoad`, each stage covers all resources, under the name of the first. */
  constructor(
    private readonly run: StartedEvent,
    private readonly chunkedLoad: boolean,
  ) {}

  /** The rows that resources, not counting their transformers, have given to the latest load. */
  get extractedRows(): number {
    return this.load.rows;
  }

  note(event: PipelineEvent): void {
    if (event.type === 'progress') this.count(event.resource, event.rows);
    else if (event.type === 'warning') this.warnings++;
    else if (event.type === 'lag') this.lagSeconds = event.seconds;
    else if (event.type === 'failed') this.failed++;
    else if (event.type === 'stage-started') {
      this.stage = { name: event.stage, resource: event.resource, loadId: event.loadId, since: performance.now() };
      if (event.stage !== 'extract') return;
      this.load = { id: event.loadId, rows: 0 };
      this.activate(event.resource);
    }
  }

  status(): RunStatus {
    const { run, done, failed, warnings, stage, active, load } = this;
    const now = performance.now();
    const status = {
      pipeline: run.pipeline,
      seconds: (now - this.since) / 1000,
      done,
      total: run.resources.length,
      failed,
      warnings,
      ...(this.lagSeconds !== undefined && { lagSeconds: this.lagSeconds }),
    };
    if (!stage) return status;
    const current = { resource: stage.resource, stage: stage.name, stageSeconds: (now - stage.since) / 1000 };
    if (!active || stage.loadId !== load.id) return { ...status, current };
    const { resource, rows, since } = active;
    if (stage.name === 'extract') {
      const rowsPerSecond = (rows * 1000) / Math.max(1, now - since);
      return { ...status, current: { ...current, resource, rows, rowsPerSecond } };
    }
    const coversOneResource = this.chunkedLoad || status.total === 1;
    const scope = coversOneResource ? { rows } : { resource: 'all resources', rows: load.rows };
    return { ...status, current: { ...current, ...scope } };
  }

  /** Resources are extracted in order, and no event says that one has ended, so all before this one count as done. */
  private activate(resource: string): void {
    if (this.active?.resource === resource) return;
    this.active = { resource, rows: 0, since: performance.now() };
    this.done = Math.max(this.done, this.run.resources.indexOf(resource));
  }

  private count(name: string, rows: number): void {
    if (!this.active) return;
    if (name !== this.active.resource) {
      if (this.chunkedLoad || !this.run.resources.includes(name, this.done + 1)) return;
      this.activate(name);
    }
    this.load.rows += rows - this.active.rows;
    this.active.rows = rows;
  }
}
