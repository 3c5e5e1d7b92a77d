// A destination that keeps tables in this process's memory. A real one keeps the same things in its store.
import {
  PipelineError,
  type ConnectOptions,
  type Destination,
  type DestinationClient,
  type Load,
  type LoadFilter,
  type LoadRecord,
  type ResourceId,
  type ResourceState,
  type Schema,
  type SeenEntry,
  type StateChange,
  type StoredTable,
  type TableData,
  type Write,
} from 'millrace/connector';
import { isDeepStrictEqual } from 'node:util';

type Row = Record<string, unknown>;

/** What a dataset keeps for each pipeline. */
class MemoryRecords {
  isRunning = false;
  /** Newest first. */
  loads: LoadRecord[] = [];
  readonly resources = new Map<string, { state: ResourceState; seen: SeenEntry[] }>();
}

class MemoryDataset {
  readonly tables = new Map<string, StoredTable & { rows: Row[] }>();
  /** By root table. */
  readonly schemas = new Map<string, Schema>();
  readonly pipelines = new Map<string, MemoryRecords>();
}

const resourceKey = ({ source, resource }: ResourceId): string => JSON.stringify([source, resource]);
const rootName = ({ tables: [root] }: Write): string => root.name;

async function readAllRows(table: TableData): Promise<Row[]> {
  const pages: Row[][] = [];
  for await (const page of table.rows()) pages.push(page);
  return pages.flat();
}

function saveRows({ tables }: MemoryDataset, write: Write, { name, columns }: TableData, newRows: Row[]): void {
  const storedRows = write.truncate ? [] : (tables.get(name)?.rows ?? []);
  // Stored rows get null in any column that this load adds.
  const nulls = Object.fromEntries(columns.map((column) => [column.name, null]));
  tables.set(name, { name, columns, rows: [...storedRows.map((row) => ({ ...nulls, ...row })), ...newRows] });
}

function saveState({ resources }: MemoryRecords, change: StateChange, loadId: string): void {
  const { source, resource, state, clearSeen, addSeen } = change;
  const storedSeen = resources.get(resourceKey(change))?.seen ?? [];
  const keptSeen = clearSeen === 'all' ? [] : storedSeen.filter(([scope]) => !clearSeen.includes(scope));
  resources.set(resourceKey(change), { state: { source, resource, state, loadId }, seen: [...keptSeen, ...addSeen] });
}

function saveLoad(records: MemoryRecords, load: Load): void {
  const { loadId, idempotencyKey, tables, pruneBefore } = load;
  const shared = { loadId, idempotencyKey, tables, committedAt: new Date() };
  const added = [load, ...load.companions].map(({ source, resource }) => ({ ...shared, source, resource }));
  records.loads = [...added, ...records.loads.filter(({ committedAt }) => committedAt >= pruneBefore)];
}

async function commit(dataset: MemoryDataset, records: MemoryRecords, load: Load): Promise<void> {
  const incoming: { write: Write; table: TableData; rows: Row[] }[] = [];
  for (const write of load.writes)
    for (const table of write.tables) incoming.push({ write, table, rows: await readAllRows(table) });
  await load.verify();

  // Nothing from here on waits, so it is one transaction.
  if (records.loads.some(({ loadId }) => loadId === load.loadId)) return;
  const isStale = (write: Write): boolean =>
    write.schema !== undefined && !isDeepStrictEqual(write.previous, dataset.schemas.get(rootName(write)));
  if (load.writes.some(isStale)) throw new PipelineError('SCHEMA_CONFLICT', 'Another load has changed the schema.');
  for (const write of load.writes) if (write.schema) dataset.schemas.set(rootName(write), write.schema);
  for (const { write, table, rows } of incoming) saveRows(dataset, write, table, rows);
  for (const change of load.states) saveState(records, change, load.loadId);
  saveLoad(records, load);
}

function findLoads({ loads }: MemoryRecords, filter: LoadFilter): LoadRecord[] {
  const keys = ['source', 'resource', 'loadId', 'idempotencyKey'] as const;
  const isMatch = (load: LoadRecord): boolean =>
    keys.every((key) => filter[key] === undefined || load[key] === filter[key]);
  return loads.filter(isMatch).slice(0, filter.limit);
}

function connect(dataset: MemoryDataset, { pipeline, access }: ConnectOptions): DestinationClient {
  const records = dataset.pipelines.get(pipeline) ?? new MemoryRecords();
  dataset.pipelines.set(pipeline, records);
  if (access === 'write') {
    if (records.isRunning) throw new PipelineError('ALREADY_RUNNING', `"${pipeline}" is already running.`);
    records.isRunning = true;
  }
  return {
    readSchemas: async () => [...dataset.schemas.values()],
    readStates: async () => [...records.resources.values()].map(({ state }) => state),
    readSeen: async (id) => records.resources.get(resourceKey(id))?.seen ?? [],
    readLoads: async (filter) => findLoads(records, filter),
    describe: async () => [...dataset.tables.values()],
    commit: (load) => commit(dataset, records, load),
    async drop(roots, resources) {
      for (const root of roots) {
        for (const table of dataset.schemas.get(root)?.tables ?? []) dataset.tables.delete(table.name);
        dataset.schemas.delete(root);
      }
      for (const id of resources) records.resources.delete(resourceKey(id));
    },
    async close() {
      if (access === 'write') records.isRunning = false;
    },
  };
}

export function memory(): Destination & { readRows(dataset: string, table: string): Row[] } {
  const datasets = new Map<string, MemoryDataset>();
  return {
    id: 'memory',
    abilities: { maxNameBytes: 255, widensIntegers: false, dispositions: ['append', 'replace'], commitsTogether: true },
    isTransient: () => false,
    readRows: (dataset, table) => datasets.get(dataset)?.tables.get(table)?.rows ?? [],
    async connect(options) {
      const name = options.dataset ?? 'main';
      const dataset = datasets.get(name) ?? new MemoryDataset();
      datasets.set(name, dataset);
      return connect(dataset, options);
    },
  };
}
