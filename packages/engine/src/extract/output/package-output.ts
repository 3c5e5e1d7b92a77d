import { collectBeforeCopying } from '@millrace/columnar';
import {
  createMutex,
  PipelineError,
  QUARANTINE_TABLE,
  resourceSettings,
  rootTableName,
  splitBudget,
  type Abilities,
  type NativeType,
  type ResourceOptions,
  type ResourceSpec,
  type Schema,
  type Settings,
} from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../../catalog.js';
import type { TablePlan } from '../../lineage/table-plan.js';
import type { TableAlteration } from '../../migrations/schema-follower.js';
import type { EvolutionContext } from '../../normalize/schema/evolution.js';
import type { TableOwnership } from '../../ownership/table-ownership.js';
import { isSameUnit } from '../../ownership/writers.js';
import type { PackageWrite, PackageWriter } from '../../packages/manifest.js';
import { areHeavy } from '../../packages/part-sql.js';
import { QUARANTINE_COLUMNS, type QuarantinedRow } from '../screening/bad-rows.js';
import type { PackageFiles } from './package-files.js';
import { RootOutput } from './root-output.js';
import type { StorageRoom } from './storage-room.js';

/** Buffers that hold this many times their limit have a row that is too large for them. */
const OVERFULL_FACTOR = 1.25;

/** Resources that write one table in one commit must agree on these. */
const SHARED_OPTIONS = [
  'writeDisposition',
  'primaryKey',
  'mergeKey',
  'columns',
  'maxTableNesting',
  'schemaContract',
  'partitionBy',
  'clusterBy',
] as const;

export interface OutputContext {
  readonly settings: Settings;
  readonly abilities: Abilities;
  readonly catalog: Catalog;
  readonly refresh: boolean;
  /** For a shard: whether an earlier shard of the same load has given a table's columns their types anew. */
  isRetyped?(table: string): boolean;
  warn(resource: string, message: string): void;
}

/** What the output needs to know of a resource that writes to it. */
export interface WritingResource {
  readonly plan: TablePlan;
  readonly ownership: TableOwnership;
  readonly follower?: { readonly alteration: TableAlteration | undefined };
  /** Whether the columns of a table that it empties take their types anew, as in a refresh. */
  readonly retypesColumns?: boolean;
  readonly nativeTypes?: ReadonlyMap<string, NativeType>;
}

/** A root table of the package, with the resources that write it. */
interface OpenRoot {
  readonly output: RootOutput;
  readonly specs: ResourceSpec[];
  readonly writers: PackageWriter[];
  /** Whether all the table's stored rows go. */
  truncates: boolean;
  /** Whether the resource's stored rows go, with or without those of other resources. */
  isCleared: boolean;
}

function findDifferingOption(first: ResourceSpec, second: ResourceSpec): string | undefined {
  const option = SHARED_OPTIONS.find((name) => !isDeepStrictEqual(first.options[name], second.options[name]));
  if (option) return option;
  // A transformer that follows its parent has the parent's disposition in its options, but matches rows in another way.
  const onlyOneFollows = Boolean(first.follows) !== Boolean(second.follows);
  return onlyOneFollows && second.options.writeDisposition ? 'writeDisposition' : undefined;
}

/** All the tables of the package that is being extracted. They share one budget for their column buffers. */
export class PackageOutput {
  /** The buffers are flushed at this size, so wide rows make for shorter pages. */
  bufferLimit: number;
  /** Runs one write at a time: a unit's resources share these buffers, and a write may pause to flush them. */
  readonly exclusively = createMutex();
  /** By name in lower case. */
  private readonly roots = new Map<string, OpenRoot>();
  private quarantineOutput: RootOutput | undefined;
  private bufferedBytes = 0;
  private bufferedRows = 0;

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

  /**
   * Opens a root table for a resource to write, or gives the one that is open. `name` is its name in the destination. A
   * change log gives each of its tables a `plan` of its own.
   */
  openRoot(resource: WritingResource, name: string, plan: TablePlan = resource.plan): RootOutput {
    const { spec } = resource.plan;
    const known = this.roots.get(name.toLowerCase());
    if (known?.specs.includes(spec)) return known.output;
    const stored = this.context.catalog.findSchema(name);
    const storedName = stored ? rootTableName(stored) : name;
    // Which stored rows this load deletes first: `'all'`, only the resource's `'own'`, or `'none'`.
    const clearing = known?.truncates ? 'none' : resource.ownership.decideClearing(storedName);
    const root = known ?? this.addRoot(resource, plan, storedName, clearing === 'all');
    const [first = spec] = root.specs;
    const differing = findDifferingOption(first, spec);
    if (differing) {
      throw new PipelineError(
        'INVALID_OPTION',
        `"${first.name}" and "${spec.name}" write the table "${name}" in one commit, ` +
          `so they need the same "${differing}".`,
      );
    }
    root.specs.push(spec);
    const alteration = resource.follower?.alteration;
    if (alteration) root.output.alter(alteration);
    // The tables of a `table` function are compared by their keys, so those must have one type in old and new ones.
    if (!resource.plan.routesRows) root.output.nativeTypes ??= resource.nativeTypes;
    root.isCleared ||= clearing === 'own';
    if (clearing === 'own') root.output.deleteOwnRows(resource.ownership.writer, this.catalog);
    addWriter(root, resource, clearing === 'own');
    return root.output;
  }

  /** Opens a table to try rows on, for a resource that does not load them in this run. Nothing of it is kept. */
  openTrial(spec: ResourceSpec, name: string): RootOutput {
    const context = { ...this.createEvolutionContext(spec, spec.options, false), warn: () => {} };
    return new RootOutput(name, this.context.catalog.findSchema(name), context, this.files);
  }

  /** Removes all the rows that a resource has given a table: the stored ones, and those written so far. */
  async truncate({ ownership }: WritingResource, output: RootOutput): Promise<void> {
    const { rootName } = output.evolution;
    await this.flush();
    const partsByTable = await output.takeRowParts();
    await this.files.discard([...partsByTable.values()].flat());
    const root = this.roots.get(rootName.toLowerCase());
    if (!root || root.isCleared) return;
    const clearing = ownership.decideTruncation(rootName, this.catalog);
    if (clearing === 'own') output.deleteOwnRows(ownership.writer, this.catalog);
    root.truncates = clearing === 'all';
    root.isCleared = true;
  }

  /** The schema of a table's stored rows, unless it has none or this package removes them. */
  findSchemaIfRowsStay({ evolution: { rootName } }: RootOutput): Schema | undefined {
    return this.roots.get(rootName.toLowerCase())?.isCleared ? undefined : this.catalog.findSchema(rootName);
  }

  /** The root tables that a resource has opened. */
  listOutputs(spec: ResourceSpec): RootOutput[] {
    return [...this.roots.values()].filter(({ specs }) => specs.includes(spec)).map(({ output }) => output);
  }

  quarantine(row: QuarantinedRow): void {
    this.quarantineOutput ??= this.openQuarantine();
    const { walk } = this.quarantineOutput;
    const bytesBefore = walk.bufferedBytes;
    // Not every destination can hold a NUL, and that may be the very reason for the quarantine.
    const cells = Object.entries(row).map(([name, text]) => [name, text.replaceAll('\0', '\\u0000')]);
    walk.write(Object.fromEntries(cells), undefined);
    this.bufferedBytes += walk.bufferedBytes - bytesBefore;
  }

  /** Deletes the rows that have these values from the quarantine. */
  async clearQuarantined(key: Readonly<Record<string, string>>): Promise<void> {
    this.quarantineOutput ??= this.openQuarantine();
    const columns = Object.keys(key).map((name) => ({ name, type: 'text' as const }));
    const cells = Object.values(key);
    this.quarantineOutput.addKey('deletes', columns, cells);
    const bytes = cells.reduce((sum, { length }) => sum + length, 0);
    if (this.countAndCheckFull(1, bytes, this.context.settings)) await this.flush();
  }

  /** Counts what was just buffered, and tells whether it is time to flush. */
  countAndCheckFull(rows: number, bytes: number, { pageSize, loaderFileSize, fileMaxBytes }: Settings): boolean {
    this.bufferedRows += rows;
    this.bufferedBytes += bytes;
    return (
      this.bufferedRows >= Math.min(pageSize, loaderFileSize) ||
      this.bufferedBytes >= Math.min(this.bufferLimit, fileMaxBytes)
    );
  }

  /** Writes the buffers to files, once the storage budget has room for them. */
  async flush(): Promise<void> {
    await this.files.meter.time('backpressureSeconds', async () => {
      if (this.bufferedRows > 0) await this.room.make(this.bufferedBytes, this.outputs);
      await this.waitForWrites();
    });
    const { settings } = this.context;
    const budget = splitBudget(settings);
    const heavyBytes = areHeavy(this.bufferedBytes, this.bufferedRows, budget) ? this.bufferedBytes : 0;
    this.bufferedBytes = 0;
    this.bufferedRows = 0;
    this.bufferLimit = budget.buffer;
    await collectBeforeCopying(heavyBytes, settings.memoryLimit);
    for (const output of this.outputs) await output.flush();
    // One row has overfilled the buffers, and its copies must be gone before the next comes.
    if (heavyBytes < budget.buffer * OVERFULL_FACTOR) return;
    await this.waitForWrites();
    await collectBeforeCopying(heavyBytes, settings.memoryLimit);
  }

  /** Tells whether the storage budget has, or can be given, room for this many bytes beside those in the buffers. */
  findRoom(bytes: number): Promise<boolean> {
    return this.room.find(bytes + this.bufferedBytes, this.outputs);
  }

  /** Closes all files, and describes what is to load. */
  async finish(): Promise<PackageWrite[]> {
    await this.flush();
    await this.room.finish(this.outputs);
    const writes: PackageWrite[] = [];
    for (const { output, truncates, writers } of this.roots.values()) {
      const write = await output.finish();
      if (write) writes.push({ ...write, truncate: truncates, writers });
    }
    const quarantined = await this.quarantineOutput?.finish();
    if (quarantined) writes.push(quarantined.deletions ? { ...quarantined, disposition: 'merge' } : quarantined);
    return writes;
  }

  /** Resolves once no file is being written, so that the folder can be measured or removed. */
  async waitForWrites(): Promise<void> {
    await Promise.all(this.outputs.map((output) => output.waitForWrites()));
  }

  private get outputs(): RootOutput[] {
    const outputs = [...this.roots.values()].map(({ output }) => output);
    return this.quarantineOutput ? [...outputs, this.quarantineOutput] : outputs;
  }

  private isTableTaken(lowerCaseName: string): boolean {
    return (
      this.context.catalog.hasTable(lowerCaseName) ||
      this.outputs.some(({ evolution }) => evolution.tables.some(({ name }) => name.toLowerCase() === lowerCaseName))
    );
  }

  private createEvolutionContext(spec: ResourceSpec, options: ResourceOptions, truncates: boolean): EvolutionContext {
    return {
      ...this.context,
      options,
      settings: resourceSettings(this.context.settings, spec.options),
      truncates,
      countTables: () => this.listOutputs(spec).reduce((count, { evolution }) => count + evolution.tables.length, 0),
      isTableTaken: (lowerCaseName) => this.isTableTaken(lowerCaseName),
      warn: (message) => this.context.warn(spec.name, message),
    };
  }

  private addRoot(resource: WritingResource, plan: TablePlan, name: string, truncates: boolean): OpenRoot {
    const { spec } = resource.plan;
    const stored = this.context.catalog.findSchema(name);
    if (!stored && this.isTableTaken(name.toLowerCase())) {
      throw new PipelineError(
        'SCHEMA_CONFLICT',
        `"${name}" is already the name of a nested table. Choose another "table".`,
      );
    }
    const context = this.createEvolutionContext(spec, plan.spec.options, truncates && !this.context.isRetyped?.(name));
    const output = new RootOutput(
      name,
      stored,
      resource.retypesColumns ? { ...context, refresh: true } : context,
      this.files,
      plan,
    );
    const root: OpenRoot = { output, specs: [], writers: [], truncates, isCleared: truncates };
    this.roots.set(name.toLowerCase(), root);
    return root;
  }

  /** No limit or contract of the user's applies to the quarantine. */
  private openQuarantine(): RootOutput {
    const columns = Object.fromEntries(QUARANTINE_COLUMNS.map((name) => [name, { type: 'text' as const }]));
    const context: EvolutionContext = {
      ...this.context,
      options: { columns },
      settings: { ...this.context.settings, naming: 'direct', maxRowBytes: Infinity, maxColumns: Infinity },
      truncates: false,
      countTables: () => 0,
      isTableTaken: () => false,
      warn: () => {},
    };
    return new RootOutput(QUARANTINE_TABLE, undefined, context, this.files);
  }
}

/** Lists a resource among a table's writers. If it `clearsUnit`, the load deletes its unit's stored rows first. */
function addWriter({ output, writers, truncates }: OpenRoot, resource: WritingResource, clearsUnit: boolean): void {
  const { ownership, plan } = resource;
  const { writer } = ownership;
  const keepsUnmarkedRows = !truncates && ownership.hasUnmarkedRows(output.evolution.rootName);
  // A mark is the number in `_mr_writer` that says which unit wrote a row.
  // Under scd2 a mark would be part of a row's content, and a renamed source would give every row a new version.
  const isUnmarked = keepsUnmarkedRows || plan.disposition === 'scd2';
  writers.push({
    ...writer,
    firstRow: writers.find((other) => isSameUnit(other, writer))?.firstRow ?? output.nextRowId,
    ...(isUnmarked && { isUnmarked }),
    ...(clearsUnit && { clearsUnit }),
  });
}
