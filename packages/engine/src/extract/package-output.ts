import {
  budgetOf,
  fitName,
  normalizeName,
  PipelineError,
  QUARANTINE_TABLE,
  resourceSettings,
  rootNameOf,
  takingTurns,
  type Abilities,
  type ResourceSpec,
  type Settings,
} from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../catalog.js';
import type { PackageWrite } from '../packages/manifest.js';
import type { EvolutionContext } from '../schema/evolution.js';
import type { PackageFiles } from './package-files.js';
import { RootOutput } from './root-output.js';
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
  /** Asked once for each table: whether this load empties it first. */
  truncates(spec: ResourceSpec, table: string): boolean;
  warn(resource: string, message: string): void;
}

export const rootTableName = (
  name: string,
  { settings, abilities }: Pick<OutputContext, 'settings' | 'abilities'>,
): string => fitName(normalizeName(name, settings.naming), abilities.maxNameBytes);

/** All the tables of the package that is being extracted. */
export class PackageOutput {
  private readonly roots = new Map<string, { output: RootOutput; writers: ResourceSpec[] }>();
  private quarantined: RootOutput | undefined;
  private bufferedBytes = 0;
  private bufferedRows = 0;
  /** The buffers are flushed at this size, so wide rows make for shorter pages. */
  bufferLimit: number;
  /** Runs one write at a time: a unit's resources share these buffers, and a write may pause to flush them. */
  readonly inTurn = takingTurns();

  constructor(
    private readonly files: PackageFiles,
    private readonly room: StorageRoom,
    private readonly context: OutputContext,
  ) {
    this.bufferLimit = budgetOf(context.settings).buffer;
  }

  /** `name` is the table's name in the destination. */
  root(spec: ResourceSpec, name: string): RootOutput {
    const open = this.roots.get(name.toLowerCase());
    if (!open) return this.openRoot(spec, name);
    if (open.writers.includes(spec)) return open.output;
    const first = open.writers[0]!;
    const differing = SHAPING_OPTIONS.find((option) => !isDeepStrictEqual(first.options[option], spec.options[option]));
    if (differing)
      throw new PipelineError(
        'INVALID_OPTION',
        `"${first.name}" and "${spec.name}" write the table "${name}" in one commit, so they need the same "${differing}".`,
      );
    open.writers.push(spec);
    return open.output;
  }

  outputsOf(spec: ResourceSpec): RootOutput[] {
    return [...this.roots.values()].filter(({ writers }) => writers.includes(spec)).map(({ output }) => output);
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
    this.bufferLimit = budgetOf(this.context.settings).buffer;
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
      if (write) writes.push(write);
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

  private openRoot(spec: ResourceSpec, wanted: string): RootOutput {
    const stored = this.context.catalog.schemaOf(wanted);
    if (!stored && this.isTableTaken(wanted.toLowerCase()))
      throw new PipelineError(
        'SCHEMA_CONFLICT',
        `"${wanted}" is already the name of a nested table. Choose another "table".`,
      );
    const name = stored ? rootNameOf(stored) : wanted;
    const context: EvolutionContext = {
      ...this.context,
      options: spec.options,
      settings: resourceSettings(this.context.settings, spec.options),
      truncates: this.context.truncates(spec, name),
      countTables: () => this.outputsOf(spec).reduce((count, { evolution }) => count + evolution.tables.length, 0),
      isTableTaken: (lowerCase) => this.isTableTaken(lowerCase),
      warn: (message) => this.context.warn(spec.name, message),
    };
    const output = new RootOutput(name, stored, context, this.files);
    this.roots.set(name.toLowerCase(), { output, writers: [spec] });
    return output;
  }
}
