// The `DestinationClient` behind `stepwiseDestination`.
import {
  rootTableName,
  type ColumnDrop,
  type ConnectOptions,
  type DestinationClient,
  type FileExporter,
  type FileStaging,
  type Load,
  type LoadFilter,
  type LoadRecord,
  type QueryParameter,
  type ResourceId,
  type ResourceState,
  type RunHistory,
  type Schema,
  type SeenEntry,
  type StoredTable,
  type UnfinishedLoads,
} from '@millrace/core';
import type { Table } from 'apache-arrow';
import { isDeepStrictEqual } from 'node:util';
import { rootTable } from '../sql/columns.js';
import { checkSchemas } from '../sql/records.js';
import type { CommitLog } from './commit-log.js';
import { StepwiseCompaction } from './compaction.js';
import type { CommitAttempt, StepwiseTables } from './contract.js';
import { ExistingTables } from './existing-tables.js';
import { overtakenError, prepareError, StepFailure } from './failures.js';
import { findExportAttempt, StepwiseExporter, withoutExports } from './file-export.js';
import type { IntentWriter, PreparedChange, ProposedChange } from './intent-writer.js';
import { JournalRuns } from './journal-runs.js';
import { isOfTurn } from './leftovers.js';
import { findLoads, prepareHistoryChange } from './load-history.js';
import { RECORD_TABLES } from './record-tables.js';
import {
  findPipeline,
  isSameResource,
  type DatasetRecords,
  type PipelineRecords,
  type StateWithSeen,
} from './records.js';
import { applySeenChange, readSeenEntries, readSeenLayers } from './seen.js';
import { UnfinishedIntents } from './unfinished-loads.js';

export const NEVER_ABORTED: AbortSignal = new AbortController().signal;

const lowerCaseNames = (tables: readonly { readonly name: string }[]): string[] =>
  tables.map(({ name }) => name.toLowerCase());
const compareText = (a: string, b: string): number => Number(a > b) - Number(a < b);
const sortByName = (tables: StoredTable[]): StoredTable[] => tables.sort((a, b) => compareText(a.name, b.name));

export class StepwiseClient<Step> implements DestinationClient {
  readonly staging: FileStaging;
  readonly unfinished: UnfinishedLoads;
  readonly runs: RunHistory;
  readonly datasets: DestinationClient['datasets'];
  readonly dropColumns: DestinationClient['dropColumns'];
  readonly findRollbackObstacle: DestinationClient['findRollbackObstacle'];
  readonly years: DestinationClient['years'];
  readonly compaction: DestinationClient['compaction'];
  readonly exporter: FileExporter | undefined;
  private readonly existing: ExistingTables;
  /** The ids of the loads that this client has staged files for. */
  private readonly ownStagedLoads = new Set<string>();

  constructor(
    private readonly options: ConnectOptions,
    private readonly log: CommitLog,
    private readonly tables: StepwiseTables<Step>,
    private readonly writer: IntentWriter<Step>,
    private readonly unlock: () => void,
  ) {
    this.datasets = tables.datasets?.bind(tables);
    this.dropColumns = tables.prepareColumnDrop && ((drop, signal) => this.commitColumnDrop(drop, signal));
    this.findRollbackObstacle = tables.findRollbackObstacle?.bind(tables);
    this.years = tables.years;
    this.existing = new ExistingTables(tables);
    this.unfinished = new UnfinishedIntents(log, tables, writer);
    this.runs = new JournalRuns(log, options.pipeline);
    this.compaction = tables.compactor && new StepwiseCompaction(tables.compactor, writer);
    this.exporter = tables.exporter && new StepwiseExporter(tables.exporter, log, writer, options.pipeline);
    this.staging = {
      put: (loadId, path, signal) => {
        this.ownStagedLoads.add(loadId);
        return tables.staging.put(loadId, path, signal);
      },
      get: (name, path, signal) => tables.staging.get(name, path, signal),
      clear: (keep) => this.clearStaging(keep),
    };
  }

  async readSchemas(only?: readonly string[]): Promise<Schema[]> {
    const { head, records } = await this.log.refresh();
    this.existing.forgetUnless(this.options.access === 'write' ? head : undefined);
    const schemas = structuredClone(await this.existing.pickSchemas(records.schemas, only));
    return schemas.sort((a, b) => compareText(rootTableName(a), rootTableName(b)));
  }

  readStates(): Promise<ResourceState[]> {
    return this.readOwnRecords(async ({ states }) => {
      const withoutSeen = states.map(({ source, resource, loadId, state }) => ({ source, resource, loadId, state }));
      return withoutSeen.sort((a, b) => compareText(a.source, b.source) || compareText(a.resource, b.resource));
    });
  }

  readSeen(id: ResourceId): Promise<SeenEntry[]> {
    return this.readOwnRecords(async ({ states }) => {
      const stored = states.find((state) => isSameResource(state, id));
      return stored ? readSeenEntries(stored.seen, this.log.attachments) : [];
    });
  }

  readSeenInPages(id: ResourceId, take: (entries: readonly SeenEntry[]) => void): Promise<void> {
    let hasBegun = false;
    return this.readOwnRecords(async ({ states }) => {
      // Entries that were handed over cannot be taken back, so the reading cannot start again from newer records.
      if (hasBegun) throw overtakenError(this.options.pipeline);
      hasBegun = true;
      const stored = states.find((state) => isSameResource(state, id));
      if (stored) for await (const entries of readSeenLayers(stored.seen, this.log.attachments)) take(entries);
    });
  }

  readLoads(filter: LoadFilter): Promise<LoadRecord[]> {
    return this.readOwnRecords(({ history }) => findLoads(history, filter, this.log.attachments));
  }

  async commit(load: Load, signal: AbortSignal): Promise<void> {
    const { tables } = this;
    const { loadId, writes } = load;
    const dependentWrites = writes.filter((write) => !tables.isIndependent?.(write));
    const resources = [load, ...load.companions, ...load.states];
    const change: ProposedChange<Step> = {
      resources,
      tables: writes.flatMap((write) => lowerCaseNames(write.tables)),
      dependsOn: dependentWrites.flatMap((write) => lowerCaseNames(write.tables)),
      isCommitted: (records) => this.hasLoad(records, loadId),
      check: (records) => this.checkSchemas(load, records),
      prepare: (id, records) => this.prepareLoad({ id, load, now: new Date(), signal }, records),
    };
    await this.writer.checkNotBehind(loadId, resources, signal);
    try {
      await this.writer.commit(change, signal);
    } catch (error) {
      const isStale = error instanceof StepFailure && error.isStale && error.loadId === loadId;
      if (!isStale) throw error;
      // The load's rows are at hand, so its steps can be prepared again.
      await this.unfinished.giveUp(loadId, signal, { isRebuilt: true });
      await this.writer.commit(change, signal);
    }
    this.writer.noteEnded(loadId);
    // The load stands whether or not this works, and the next run tries again.
    if (load.isStaged) await tables.staging.remove(loadId).catch(() => {});
  }

  async drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void> {
    const { head, records } = await this.log.refresh();
    if (head === 0) return;
    const listTables = ({ schemas }: DatasetRecords): string[] =>
      schemas
        .filter((schema) => roots.includes(rootTableName(schema)))
        .flatMap((schema) => schema.tables.map(({ name }) => name));
    const prepare = async (_attemptId: string, current: DatasetRecords): Promise<PreparedChange<Step>> => {
      const names = listTables(current);
      return {
        steps: names.length > 0 ? await this.tables.prepareDrop(names) : [],
        droppedRoots: roots,
        droppedResources: resources.map(({ source, resource }) => ({ source, resource })),
      };
    };
    const tables = [...new Set([...roots, ...listTables(records)].map((name) => name.toLowerCase()))];
    await this.writer.commit({ tables, dependsOn: tables, resources, prepare }, NEVER_ABORTED);
  }

  async describe(only?: readonly string[]): Promise<StoredTable[]> {
    // The journal is read only to tell whether Millrace's own tables exist.
    const wantsRecordTables = !only || RECORD_TABLES.some(({ name }) => only.includes(name));
    if (!wantsRecordTables) return sortByName(await this.tables.describe(only));
    const [{ head }, stored] = await Promise.all([this.log.refresh(), this.tables.describe(only)]);
    if (head === 0) return sortByName([...stored]);
    const recordTables = RECORD_TABLES.filter(({ name }) => !stored.some((table) => table.name === name));
    return sortByName([...recordTables, ...stored]);
  }

  query(sql: string, parameters: readonly QueryParameter[]): Promise<Record<string, unknown>[]> {
    return this.tables.query(sql, parameters);
  }

  get queryInPages(): DestinationClient['queryInPages'] {
    return this.tables.queryInPages?.bind(this.tables);
  }

  queryArrow(sql: string, parameters: readonly QueryParameter[]): Promise<Table> {
    return this.tables.queryArrow(sql, parameters);
  }

  close(): Promise<void> {
    return this.tables.close().finally(this.unlock);
  }

  private ownRecords(records: DatasetRecords): PipelineRecords {
    return findPipeline(records, this.options.pipeline);
  }

  /** A client that writes need not read the journal again: if another run has changed these, it cannot commit. */
  private async readOwnRecords<Result>(work: (own: PipelineRecords) => Promise<Result>): Promise<Result> {
    const snapshot = await (this.options.access === 'write' ? this.log.lastKnown() : this.log.refresh());
    return this.log.withRecords(snapshot, (records) => work(this.ownRecords(records)));
  }

  private async hasLoad(records: DatasetRecords, loadId: string): Promise<boolean> {
    const loads = await findLoads(this.ownRecords(records).history, { loadId, limit: 1 }, this.log.attachments);
    return loads.length > 0;
  }

  private async commitColumnDrop(drop: ColumnDrop, signal: AbortSignal): Promise<void> {
    const tables = lowerCaseNames(drop.schema.tables);
    const change: ProposedChange<Step> = {
      tables,
      dependsOn: tables,
      isCommitted: async ({ schemas }) => schemas.some((schema) => isDeepStrictEqual(schema, drop.schema)),
      check: async ({ schemas }) => checkSchemas([drop], schemas),
      prepare: async (attemptId) => ({
        steps: (await this.tables.prepareColumnDrop?.(drop.tables, attemptId, signal)) ?? [],
        schemas: [drop.schema],
      }),
    };
    await this.writer.commit(change, signal);
  }

  private async checkSchemas({ writes }: Load, records: DatasetRecords): Promise<void> {
    const roots = writes.flatMap(({ schema }) => (schema ? rootTableName(schema).toLowerCase() : []));
    this.existing.forgetUnless(undefined);
    checkSchemas(writes, await this.existing.pickSchemas(records.schemas, roots));
  }

  private async prepareLoad(attempt: CommitAttempt, records: DatasetRecords): Promise<PreparedChange<Step>> {
    const { id, load } = attempt;
    const own = this.ownRecords(records);
    // Exported files may be swept as soon as their pipeline has moved past the turn in which they were planned.
    const exportAttempt = findExportAttempt(load);
    const hasExportEnded = exportAttempt !== undefined && !isOfTurn(exportAttempt, own.name, own.turn);
    const steps = await this.prepareWrites(hasExportEnded ? { ...attempt, load: withoutExports(load) } : attempt);
    const states = await this.prepareStates(attempt, own);
    const schemas = load.writes.flatMap(({ schema, previous }) =>
      schema && !isDeepStrictEqual(schema, previous) ? [schema] : [],
    );
    const truncatedRoots = load.writes.filter(({ truncate }) => truncate).map((write) => rootTable(write).name);
    const mayArchive = !records.unfinished.some(({ pipeline }) => pipeline === own.name);
    const historyChange = await prepareHistoryChange(load, own.history, this.log.attachments, id, mayArchive);
    await load.verify();
    return {
      steps: this.tables.combine?.(steps, attempt) ?? steps,
      schemas,
      states,
      load: historyChange,
      truncatedRoots,
      exportAttempt: hasExportEnded ? undefined : exportAttempt,
    };
  }

  /** Also times each write whose root table the destination does not time itself. */
  private async prepareWrites(attempt: CommitAttempt): Promise<Step[]> {
    const { load, signal } = attempt;
    const timedTables = new Set<string>();
    const noteTime = (table: string, seconds: number): void => {
      timedTables.add(table);
      load.noteTime(table, seconds);
    };
    const timedAttempt = { ...attempt, load: { ...load, noteTime } };
    let steps: Step[] = [];
    for (const write of load.writes) {
      signal.throwIfAborted();
      const startedAt = performance.now();
      const root = rootTable(write).name;
      try {
        steps = steps.concat(await this.tables.prepare(write, timedAttempt));
      } catch (error) {
        throw prepareError(root, error);
      }
      if (!timedTables.has(root)) load.noteTime(root, (performance.now() - startedAt) / 1000);
    }
    return steps;
  }

  private async prepareStates({ id, load }: CommitAttempt, own: PipelineRecords): Promise<StateWithSeen[]> {
    const states: StateWithSeen[] = [];
    for (const change of load.states) {
      const { source, resource, state } = change;
      const stored = own.states.find((other) => isSameResource(other, change));
      const seen = await applySeenChange(stored?.seen, change, this.log.attachments, id);
      states.push({ source, resource, state, loadId: load.loadId, seen });
    }
    return states;
  }

  private async clearStaging(keep: readonly string[]): Promise<void> {
    const { staging } = this.tables;
    const unwanted = (await staging.loads()).filter((loadId) => !keep.includes(loadId));
    // Another run's files may still be in use. An older run must then be kept from committing without them. If it is
    // a newer run that has committed, this fails and leaves its files alone.
    if (unwanted.some((loadId) => !this.ownStagedLoads.has(loadId)))
      await this.writer.fenceOutEarlierRuns(NEVER_ABORTED);
    for (const loadId of unwanted) await staging.remove(loadId);
  }
}
