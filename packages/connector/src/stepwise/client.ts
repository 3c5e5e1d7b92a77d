import {
  rootTableName,
  type ConnectOptions,
  type DestinationClient,
  type FileStaging,
  type Load,
  type LoadFilter,
  type LoadRecord,
  type QueryParameter,
  type ResourceId,
  type ResourceState,
  type Schema,
  type SeenEntry,
  type StoredTable,
} from '@millrace/core';
import type { Table } from 'apache-arrow';
import { isDeepStrictEqual } from 'node:util';
import { checkSchemas } from '../sql/records.js';
import type { CommitAttempt, StepwiseTables } from './contract.js';
import { failureToPrepare } from './failures.js';
import { findLoads, historyChangeOf } from './history.js';
import type { Ledger } from './ledger.js';
import { RECORD_TABLES } from './record-tables.js';
import {
  isSameResource,
  pipelineIn,
  type Outcome,
  type PipelineRecords,
  type Records,
  type StoredState,
} from './records.js';
import { entriesOf, seenAfter } from './seen.js';
import type { Writer } from './writer.js';

export const NEVER_ABORTED: AbortSignal = new AbortController().signal;

const lowerCase = (tables: readonly { readonly name: string }[]): string[] =>
  tables.map(({ name }) => name.toLowerCase());
const byText = (a: string, b: string): number => Number(a > b) - Number(a < b);

export class StepwiseClient<Step> implements DestinationClient {
  readonly staging: FileStaging;
  readonly datasets: DestinationClient['datasets'];
  private listed: { readonly head: number; readonly schemas: Schema[] } | undefined;
  private readonly stagedHere = new Set<string>();

  constructor(
    private readonly options: ConnectOptions,
    private readonly ledger: Ledger,
    private readonly tables: StepwiseTables<Step>,
    private readonly writer: Writer<Step>,
    private readonly unlock: () => void,
  ) {
    this.datasets = tables.datasets?.bind(tables);
    this.staging = {
      put: (loadId, path, signal) => {
        this.stagedHere.add(loadId);
        return tables.staging.put(loadId, path, signal);
      },
      get: (name, path, signal) => tables.staging.get(name, path, signal),
      clear: (keep) => this.clearStaging(keep),
    };
  }

  async readSchemas(): Promise<Schema[]> {
    const { head, records } = await this.ledger.refresh();
    // A run asks several times for each load. Its commit looks at the tables afresh.
    if (this.options.access === 'read' || this.listed?.head !== head)
      this.listed = { head, schemas: await this.schemasIn(records) };
    return structuredClone(this.listed.schemas).sort((a, b) => byText(rootTableName(a), rootTableName(b)));
  }

  readStates(): Promise<ResourceState[]> {
    return this.readOwn(async ({ states }) => {
      const plain = states.map(({ source, resource, loadId, state }) => ({ source, resource, loadId, state }));
      return plain.sort((a, b) => byText(a.source, b.source) || byText(a.resource, b.resource));
    });
  }

  readSeen(id: ResourceId): Promise<SeenEntry[]> {
    return this.readOwn(async ({ states }) => {
      const stored = states.find((state) => isSameResource(state, id));
      return stored ? entriesOf(stored.seen, this.ledger.attached) : [];
    });
  }

  readLoads(filter: LoadFilter): Promise<LoadRecord[]> {
    return this.readOwn(({ history }) => findLoads(history, filter, this.ledger.attached));
  }

  async commit(load: Load, signal: AbortSignal): Promise<void> {
    const { tables, ledger } = this;
    const { loadId, writes } = load;
    this.listed = undefined;
    await this.writer.make(
      {
        tables: writes.flatMap((write) => lowerCase(write.tables)),
        dependsOn: writes.flatMap((write) => (tables.isIndependent?.(write) ? [] : lowerCase(write.tables))),
        isMade: async (records) =>
          (await findLoads(this.own(records).history, { loadId, limit: 1 }, ledger.attached)).length > 0,
        check: async (records) =>
          checkSchemas(
            writes,
            await this.schemasIn(
              records,
              writes.flatMap(({ schema }) => (schema ? lowerCase(schema.tables.slice(0, 1)) : [])),
            ),
          ),
        prepare: (id, records) => this.prepare({ id, load, now: new Date(), signal }, this.own(records)),
      },
      signal,
    );
    // The load stands whether or not this works, and the next run tries again.
    if (load.isStaged) await tables.staging.remove(loadId).catch(() => {});
  }

  async drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void> {
    const { head, records } = await this.ledger.refresh();
    if (head === 0) return;
    const tablesIn = (schemas: readonly Schema[]): Schema['tables'] =>
      schemas.filter((schema) => roots.includes(rootTableName(schema))).flatMap(({ tables }) => tables);
    const tables = [...new Set([...roots.map((root) => root.toLowerCase()), ...lowerCase(tablesIn(records.schemas))])];
    const prepare = async (_id: string, { schemas }: Records): Promise<Outcome & { steps: Step[] }> => {
      const names = tablesIn(schemas).map(({ name }) => name);
      const droppedResources = resources.map(({ source, resource }) => ({ source, resource }));
      return {
        steps: names.length > 0 ? await this.tables.prepareDrop(names) : [],
        droppedRoots: roots,
        droppedResources,
      };
    };
    await this.writer.make(
      { tables, dependsOn: tables, isMade: async () => false, check: async () => {}, prepare },
      NEVER_ABORTED,
    );
  }

  async describe(only?: readonly string[]): Promise<StoredTable[]> {
    // The journal only tells whether Millrace's own tables exist.
    if (only && !RECORD_TABLES.some(({ name }) => only.includes(name)))
      return (await this.tables.describe(only)).sort((a, b) => byText(a.name, b.name));
    const [{ head }, stored] = await Promise.all([this.ledger.refresh(), this.tables.describe(only)]);
    const own = head === 0 ? [] : RECORD_TABLES.filter(({ name }) => !stored.some((table) => table.name === name));
    return [...own, ...stored].sort((a, b) => byText(a.name, b.name));
  }

  query(sql: string, parameters: readonly QueryParameter[]): Promise<Record<string, unknown>[]> {
    return this.tables.query(sql, parameters);
  }

  queryArrow(sql: string, parameters: readonly QueryParameter[]): Promise<Table> {
    return this.tables.queryArrow(sql, parameters);
  }

  close(): Promise<void> {
    return this.tables.close().finally(this.unlock);
  }

  private own(records: Records): PipelineRecords {
    return pipelineIn(records, this.options.pipeline);
  }

  /** A writer need not look again: if another run has changed these, it cannot commit. */
  private async readOwn<Result>(work: (own: PipelineRecords) => Promise<Result>): Promise<Result> {
    const view = await (this.options.access === 'write' ? this.ledger.known() : this.ledger.refresh());
    return this.ledger.reading(view, (records) => work(this.own(records)));
  }

  /** A schema whose tables the user has all dropped is forgotten. */
  private async schemasIn(records: Records, roots?: readonly string[]): Promise<Schema[]> {
    const schemas = records.schemas.filter((schema) => roots?.includes(rootTableName(schema).toLowerCase()) ?? true);
    const present = new Set(schemas.length > 0 ? (await this.tables.names()).map((name) => name.toLowerCase()) : []);
    return schemas.filter(({ tables }) => lowerCase(tables).some((name) => present.has(name)));
  }

  private async prepare(given: CommitAttempt, own: PipelineRecords): Promise<Outcome & { steps: readonly Step[] }> {
    const { id, load, signal } = given;
    const { attached } = this.ledger;
    const timed = new Set<string>();
    const noteTime = (table: string, seconds: number): void => {
      timed.add(table);
      load.noteTime(table, seconds);
    };
    const attempt = { ...given, load: { ...load, noteTime } };
    let steps: Step[] = [];
    for (const write of load.writes) {
      signal.throwIfAborted();
      const started = performance.now();
      const root = write.tables[0]!.name;
      steps = steps.concat(
        await this.tables
          .prepare(write, attempt)
          .catch((error: unknown) => Promise.reject(failureToPrepare(root, error))),
      );
      if (!timed.has(root)) load.noteTime(root, (performance.now() - started) / 1000);
    }
    const states: StoredState[] = [];
    for (const change of load.states) {
      const { source, resource, state } = change;
      const seen = await seenAfter(
        own.states.find((stored) => isSameResource(stored, change))?.seen,
        change,
        attached,
        id,
      );
      states.push({ source, resource, state, loadId: load.loadId, seen });
    }
    const schemas = load.writes.flatMap(({ schema, previous }) =>
      schema && !isDeepStrictEqual(schema, previous) ? [schema] : [],
    );
    const history = await historyChangeOf(load, new Date(), own.history, attached, id);
    await load.verify();
    return { steps: this.tables.combine?.(steps, attempt) ?? steps, schemas, states, load: history };
  }

  private async clearStaging(keep: readonly string[]): Promise<void> {
    const { staging } = this.tables;
    const doomed = (await staging.loads()).filter((loadId) => !keep.includes(loadId));
    if (doomed.some((loadId) => !this.stagedHere.has(loadId))) {
      // They may be a live run's. An older one must then be stopped from committing, and a newer one be left alone.
      await this.writer.claim(NEVER_ABORTED);
    }
    for (const loadId of doomed) await staging.remove(loadId);
  }
}
