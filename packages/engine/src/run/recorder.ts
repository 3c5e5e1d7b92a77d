import {
  areSpellings,
  redact,
  rootTableName,
  type PipelineError,
  type PipelineEvent,
  type ResourceId,
  type ResourceReport,
  type RunReport,
  type SchemaChange,
  type Stage,
  type Unit,
  type Warning,
} from '@millrace/core';
import { countLoadedRows, listUnits, type Manifest } from '../packages/manifest.js';
import { listSchemaChanges, MAX_SCHEMA_CHANGES } from '../trace/contents.js';
import type { Tracer } from '../trace/tracer.js';
import type { ResourceFailure } from './failure.js';

/** Past this, new warnings are only counted. */
const MAX_WARNINGS = 1000;

/** All of a report that does not come from the trace. */
export type RecordedReport = Omit<RunReport, 'peakMemoryBytes' | 'peakStorageBytes' | 'advice'>;

/** Gathers the report of one run, and tells listeners as it goes. */
export class Recorder {
  readonly failures: ResourceFailure[] = [];
  private readonly resources = new Map<string, ResourceReport>();
  private readonly tables = new Map<string, { rows: number }>();
  private readonly warnings = new Map<string, Warning>();
  private readonly schemaChanges: SchemaChange[] = [];
  private readonly loadIds = new Set<string>();
  private readonly stages: RunReport['stages'] = {
    extract: { seconds: 0 },
    normalize: { seconds: 0 },
    load: { seconds: 0 },
  };

  constructor(
    private readonly units: readonly Unit[],
    private readonly listener: (event: PipelineEvent) => void,
    private readonly tracer?: Tracer,
  ) {}

  emit(event: PipelineEvent): void {
    this.tracer?.observe(event);
    this.listener('message' in event ? { ...event, message: redact(event.message) } : event);
  }

  /** A resource's name in the report: `source.resource` where two sources of the run share the plain one. */
  label({ source, resource }: ResourceId): string {
    const isShared = this.units.some(
      (unit) => unit.source !== source && [unit.resource, ...unit.transformers].some(({ name }) => name === resource),
    );
    return isShared ? `${source}.${resource}` : resource;
  }

  /** Runs one stage of one load, with its events and its span in the trace. */
  async timed<Result>(stage: Stage, id: ResourceId, loadId: string, work: () => Promise<Result>): Promise<Result> {
    const event = { stage, resource: this.label(id), loadId };
    const started = performance.now();
    const endSpan = this.tracer?.startSpan(event);
    let failed = true;
    try {
      this.emit({ type: 'stage-started', ...event });
      const result = await work();
      failed = false;
      this.emit({ type: 'stage-finished', ...event });
      return result;
    } finally {
      this.stages[stage].seconds += (performance.now() - started) / 1000;
      endSpan?.(failed);
    }
  }

  warn(resource: string, given: string): void {
    const message = this.noteWarning(resource, given, 1);
    if (message !== undefined) this.emit({ type: 'warning', resource, message });
  }

  /** Takes over what another process recorded, and has told its own listeners. */
  absorb({ loadIds, resources, tables, warnings, stages, schemaChanges = [] }: RecordedReport): void {
    this.addSchemaChanges(schemaChanges);
    for (const loadId of loadIds) this.loadIds.add(loadId);
    for (const [label, report] of Object.entries(resources)) this.resources.set(label, { ...report });
    this.addRows(tables);
    for (const { resource, message, count } of warnings) this.noteWarning(resource, message, count);
    for (const stage of Object.keys(stages) as Stage[]) this.stages[stage].seconds += stages[stage].seconds;
  }

  log(resource: string, message: string): void {
    this.emit({ type: 'log', resource, message });
  }

  /** Notes what a package holds. */
  hold(manifest: Manifest): void {
    this.tracer?.hold(manifest);
  }

  release(loadId: string): void {
    this.tracer?.release(loadId);
  }

  /** Notes a package that has come as far as this run takes it. */
  reach(manifest: Manifest, status: 'extracted' | 'normalized' | 'loaded' | 'sampled'): void {
    if (status === 'sampled') this.addSampledChanges(manifest);
    else this.loadIds.add(manifest.loadId);
    this.addRows(countLoadedRows(manifest));
    if (status === 'loaded') this.addSchemaChanges(listSchemaChanges(manifest));
    this.tracer?.contents.add(
      manifest,
      ({ schema }) => this.label(this.findWriter(rootTableName(schema), manifest)),
      status === 'loaded',
    );
    for (const unit of listUnits(manifest)) {
      this.count(unit);
      for (const resource of Object.keys(unit.resources))
        this.ensureReport({ source: unit.source, resource }).status = status;
    }
  }

  /** Notes a unit's resources and what they left out, whether or not they had anything to write. */
  count({ source, resources }: Pick<Manifest, 'source' | 'resources'>): void {
    for (const [resource, counts] of Object.entries(resources)) {
      const report = this.ensureReport({ source, resource });
      for (const name of ['quarantinedRows', 'deletedRows', 'discardedRows', 'discardedValues'] as const)
        if (counts[name]) report[name] = (report[name] ?? 0) + counts[name];
    }
  }

  /** `resources` commit together, the unit's own first. */
  fail(source: string, resources: readonly string[], error: PipelineError): void {
    const { code } = error;
    const message = redact(error.message);
    for (const resource of resources)
      Object.assign(this.ensureReport({ source, resource }), { status: 'failed', error: { code, message } });
    const resource = this.label({ source, resource: resources[0] ?? source });
    this.failures.push({ resource, error });
    this.emit({ type: 'failed', resource, code, message });
  }

  hasSucceeded(id: ResourceId): boolean {
    return this.ensureReport(id).status !== 'failed';
  }

  report(): RecordedReport {
    return {
      loadIds: [...this.loadIds],
      resources: Object.fromEntries(this.resources),
      tables: Object.fromEntries(this.tables),
      ...(this.schemaChanges.length > 0 && { schemaChanges: this.schemaChanges }),
      warnings: [...this.warnings.values()],
      stages: this.stages,
    };
  }

  /** Gives the message as it is listed, if it is new. */
  private noteWarning(resource: string, given: string, count: number): string | undefined {
    const text = redact(given);
    const isListed = this.warnings.size < MAX_WARNINGS || this.warnings.has(`${resource}\n${text}`);
    const message = isListed ? text : `There are more warnings than the ${MAX_WARNINGS} listed.`;
    const known = this.warnings.get(`${resource}\n${message}`);
    if (known) known.count += count;
    else this.warnings.set(`${resource}\n${message}`, { resource, message, count });
    return known ? undefined : message;
  }

  private addSchemaChanges(changes: readonly SchemaChange[]): void {
    const alterations = changes.filter(({ change, column }) => change !== 'new table' && !column?.startsWith('_mr_'));
    this.schemaChanges.push(...alterations.slice(0, MAX_SCHEMA_CHANGES - this.schemaChanges.length));
  }

  /** A dry run is for looking at the tables before they exist, so it lists those that are new, with their columns. */
  private addSampledChanges(manifest: Manifest): void {
    const changes = listSchemaChanges(manifest, true).filter(({ column }) => !column?.startsWith('_mr_'));
    this.schemaChanges.push(...changes.slice(0, MAX_SCHEMA_CHANGES - this.schemaChanges.length));
  }

  private addRows(tables: RunReport['tables']): void {
    for (const [name, { rows }] of Object.entries(tables))
      this.tables.set(name, { rows: (this.tables.get(name)?.rows ?? 0) + rows });
  }

  /** A package of several units does not say which wrote a table, so this goes by name. */
  private findWriter(root: string, manifest: Manifest): ResourceId {
    const writer = listUnits(manifest).find(({ source, resource, resources }) => {
      const unit = this.units.find((each) => each.source === source && each.resource.name === resource);
      const tables = unit
        ? [unit.resource, ...unit.transformers].map(({ name, options }) => options.table ?? name)
        : Object.keys(resources);
      return tables.some((table) => typeof table === 'string' && areSpellings(table, root));
    });
    return writer ?? manifest;
  }

  private ensureReport(id: ResourceId): ResourceReport {
    const label = this.label(id);
    const report = this.resources.get(label) ?? { status: 'skipped' };
    this.resources.set(label, report);
    return report;
  }
}
