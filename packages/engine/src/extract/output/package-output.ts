import {
  splitBudget,
  PipelineError,
  QUARANTINE_TABLE,
  resourceSettings,
  rootTableName,
  createMutex,
  type Abilities,
  type ColumnSchema,
  type ResourceSpec,
  type Schema,
  type Settings,
} from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../../catalog.js';
import type { TablePlan } from '../../lineage/table-plan.js';
import { decideClearing, decideTruncation, describeWriter } from '../../ownership/clearing.js';
import { hasUnlistedWriters, hasWriterColumn, isSameUnit, WRITER_COLUMN } from '../../ownership/writers.js';
import type { PackageWrite, PackageWriter } from '../../packages/manifest.js';
import type { EvolutionContext } from '../../normalize/schema/evolution.js';
import type { PackageFiles } from './package-files.js';
import { RootOutput } from './root-output.js';
import type { RunningResource } from '../scheduling/running-resource.js';
import type { StorageRoom } from './storage-room.js';

const SHAPING_OPTIONS = [
  'writeDisposition',
  'primaryKey',
  'mergeKey',
  'columns',
  'maxTableNesting',
  'schemaContract',
  'partitionBy',
  'clusterBy',
] as const;
const QUARANTINE_COLUMNS = ['pipeline', 'source', 'resource', 'position', 'reason', 'row'] as const;
export type QuarantinedRow = Record<(typeof QUARANTINE_COLUMNS)[number], string>;

export interface OutputContext {
  readonly settings: Settings;
  readonly abilities: Abilities;
  readonly catalog: Catalog;
  readonly refresh: boolean;
  /** For a shard: whether an earlier shard of the same load has given a table's columns their types anew. */
  isRetyped?(table: string): boolean;
  warn(resource: string, message: string): void;
}

interface OpenRoot {
  readonly output: RootOutput;
  readonly specs: ResourceSpec[];
  readonly writers: PackageWriter[];
  truncates: boolean;
  /** Whether the resource's stored rows go, with or without those of other resources. */
  isCleared: boolean;
}

const WRITER_KEY: ColumnSchema = { name: WRITER_COLUMN, type: 'bigint' };
const LOAD_KEY: ColumnSchema = { name: '_mr_load_id', type: 'text' };

/** All the tables of the package that is being extracted. */
export class PackageOutput {
  private readonly roots = new Map<string, OpenRoot>();
  private quarantined: RootOutput | undefined;
  private bufferedBytes = 0;
  private bufferedRows = 0;
  /** The buffers are flushed at this size, so wide rows make for shorter pages. */
  bufferLimit: number;
  /** Runs one write at a time: a unit's resources share these buffers, and a write may pause to flush them. */
  readonly inTurn = createMutex();

  constructor(
    private readonly files: PackageFiles,
    private readonly room: StorageRoom,
    private readonly context: OutputContext,
  ) {
    this.bufferLimit = splitBudget(context.settings).buffer;
  }

  /** The schemas and state that the package starts from. */
  get catalog(): Catalog {
    return this.context.catalog;
  }

  /** `name` is the table's name in the destination. A change log gives each of its tables a `plan` of its own. */
  root(resource: RunningResource, name: string, plan: TablePlan = resource.plan): RootOutput {
    const { spec } = resource;
    const known = this.roots.get(name.toLowerCase());
    if (known?.specs.includes(spec)) return known.output;
    const stored = this.context.catalog.findSchema(name);
    const clearing = known?.truncates ? 'none' : decideClearing(resource, stored ? rootTableName(stored) : name);
    const open = known ?? this.openRoot(resource, plan, name, clearing === 'all');
    const [first = spec] = open.specs;
    const differing =
      SHAPING_OPTIONS.find((option) => !isDeepStrictEqual(first.options[option], spec.options[option])) ??
      (!first.follows !== !spec.follows && spec.options.writeDisposition && 'writeDisposition');
    if (differing)
      throw new PipelineError(
        'INVALID_OPTION',
        `"${first.name}" and "${spec.name}" write the table "${name}" in one commit, so they need the same "${differing}".`,
      );
    open.specs.push(spec);
    open.isCleared ||= clearing === 'own';
    this.addWriter(open, resource, clearing === 'own');
    return open.output;
  }

  /** A table to try rows on, for a resource that does not load them in this run. Nothing of it is kept. */
  trial(resource: RunningResource, name: string): RootOutput {
    const context = { ...this.evolutionContext(resource, resource.plan, false), warn: () => {} };
    return new RootOutput(name, this.context.catalog.findSchema(name), context, this.files);
  }

  /** Deletes the rows that a resource's unit has in a table: all, or those of one load. */
  deleteOwnRows(resource: RunningResource, output: RootOutput, loadId?: string): void {
    const { catalog } = this.context;
    const { incrementalState: progress } = resource;
    const { rootName } = output.evolution;
    const stored = catalog.findSchema(rootName);
    const isShared = stored !== undefined && hasWriterColumn(stored);
    const mark = catalog.findWriter(rootName, progress.id)?.mark;
    const key = [...(loadId ? [LOAD_KEY] : []), ...(isShared ? [WRITER_KEY] : [])];
    output.addKey('deletes', key, [...(loadId ? [loadId] : []), ...(isShared ? [mark || undefined] : [])]);
  }

  /** Removes all the rows that a resource has given a table: the stored ones, and those written so far. */
  async truncate(resource: RunningResource, output: RootOutput): Promise<void> {
    const { rootName } = output.evolution;
    await this.flush();
    await this.files.discard([...(await output.takeRowParts()).values()].flat());
    const open = this.roots.get(rootName.toLowerCase());
    if (!open || open.isCleared) return;
    const clearing = decideTruncation(resource, rootName, this.catalog);
    if (clearing === 'own') this.deleteOwnRows(resource, output);
    open.truncates = clearing === 'all';
    open.isCleared = true;
  }

  /** The schema of a table's stored rows, unless it has none or this package removes them. */
  findStoredRows({ evolution: { rootName } }: RootOutput): Schema | undefined {
    return this.roots.get(rootName.toLowerCase())?.isCleared ? undefined : this.catalog.findSchema(rootName);
  }

  listOutputs(spec: ResourceSpec): RootOutput[] {
    return [...this.roots.values()].filter(({ specs }) => specs.includes(spec)).map(({ output }) => output);
  }

  quarantine(row: QuarantinedRow): void {
    const options = {
      columns: Object.fromEntries(QUARANTINE_COLUMNS.map((name) => [name, { type: 'text' as const }])),
    };
    const settings = {
      ...this.context.settings,
      naming: 'direct' as const,
      maxRowBytes: Infinity,
      maxColumns: Infinity,
    };
    const context: EvolutionContext = {
      ...this.context,
      options,
      settings,
      truncates: false,
      countTables: () => 0,
      isTableTaken: () => false,
      warn: () => {},
    };
    const { walk } = (this.quarantined ??= new RootOutput(QUARANTINE_TABLE, undefined, context, this.files));
    const before = walk.bufferedBytes;
    // Not every destination can hold a NUL, and that may be the very reason for the quarantine.
    walk.write(
      Object.fromEntries(Object.entries(row).map(([name, text]) => [name, text.replaceAll('\0', '\\u0000')])),
      undefined,
    );
    this.bufferedBytes += walk.bufferedBytes - before;
  }

  /** Counts what was just buffered, and tells whether it is time to flush. */
  isFullAfter(rows: number, bytes: number, { pageSize, loaderFileSize, fileMaxBytes }: Settings): boolean {
    this.bufferedRows += rows;
    this.bufferedBytes += bytes;
    return (
      this.bufferedRows >= Math.min(pageSize, loaderFileSize) ||
      this.bufferedBytes >= Math.min(this.bufferLimit, fileMaxBytes)
    );
  }

  async flush(): Promise<void> {
    await this.files.meter.time('backpressureSeconds', async () => {
      if (this.bufferedRows > 0) await this.room.make(this.bufferedBytes, this.outputs);
      await this.settle();
    });
    this.bufferedBytes = this.bufferedRows = 0;
    this.bufferLimit = splitBudget(this.context.settings).buffer;
    for (const output of this.outputs) await output.flush();
  }

  findRoom(bytes: number): Promise<boolean> {
    return this.room.find(bytes + this.bufferedBytes, this.outputs);
  }

  async finish(): Promise<PackageWrite[]> {
    await this.flush();
    await this.room.finish(this.outputs);
    const writes: PackageWrite[] = [];
    for (const output of this.outputs) {
      const write = await output.finish();
      const open = this.roots.get(output.evolution.rootName.toLowerCase());
      if (write) writes.push(open ? { ...write, truncate: open.truncates, writers: open.writers } : write);
    }
    return writes;
  }

  /** Resolves once nothing more will be written, so that the folder can go. */
  async settle(): Promise<void> {
    await Promise.all(this.outputs.map((output) => output.settle()));
  }

  private get outputs(): RootOutput[] {
    return [...[...this.roots.values()].map(({ output }) => output), ...(this.quarantined ? [this.quarantined] : [])];
  }

  private isTableTaken(lowerCase: string): boolean {
    return (
      this.context.catalog.hasTable(lowerCase) ||
      this.outputs.some(({ evolution }) => evolution.tables.some(({ name }) => name.toLowerCase() === lowerCase))
    );
  }

  private evolutionContext({ spec }: RunningResource, plan: TablePlan, truncates: boolean): EvolutionContext {
    return {
      ...this.context,
      options: plan.spec.options,
      settings: resourceSettings(this.context.settings, spec.options),
      truncates,
      countTables: () => this.listOutputs(spec).reduce((count, { evolution }) => count + evolution.tables.length, 0),
      isTableTaken: (lowerCase) => this.isTableTaken(lowerCase),
      warn: (message) => this.context.warn(spec.name, message),
    };
  }

  private openRoot(resource: RunningResource, plan: TablePlan, wanted: string, truncates: boolean): OpenRoot {
    const stored = this.context.catalog.findSchema(wanted);
    if (!stored && this.isTableTaken(wanted.toLowerCase()))
      throw new PipelineError(
        'SCHEMA_CONFLICT',
        `"${wanted}" is already the name of a nested table. Choose another "table".`,
      );
    const name = stored ? rootTableName(stored) : wanted;
    const context = this.evolutionContext(resource, plan, truncates && !this.context.isRetyped?.(name));
    const output = new RootOutput(name, stored, context, this.files, plan);
    const open: OpenRoot = { output, specs: [], writers: [], truncates, isCleared: truncates };
    this.roots.set(name.toLowerCase(), open);
    return open;
  }

  private addWriter({ output, writers, truncates }: OpenRoot, resource: RunningResource, clearsUnit: boolean): void {
    const { catalog, incrementalState: progress, plan } = resource;
    const { rootName } = output.evolution;
    const writer = describeWriter(resource);
    const stored = truncates ? undefined : catalog.findSchema(rootName);
    const hasUnmarkedRows =
      stored && hasUnlistedWriters(stored) && catalog.findWriter(rootName, progress.id)?.mark === 0;
    if (clearsUnit) this.deleteOwnRows(resource, output);
    writers.push({
      ...writer,
      firstRow: writers.find((other) => isSameUnit(other, writer))?.firstRow ?? output.nextRowId,
      // Under scd2 a mark would be part of a row's content, and a renamed source would give every row a new version.
      ...((hasUnmarkedRows || plan.disposition === 'scd2') && { isUnmarked: true }),
      ...(clearsUnit && { clearsUnit }),
    });
  }
}
