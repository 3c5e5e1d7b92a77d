// A destination that keeps tables in this process's memory. A real one keeps the same things in its store.
import {
  PipelineError,
  type Destination,
  type DestinationClient,
  type Load,
  type LoadRecord,
  type ResourceId,
  type ResourceState,
  type Schema,
  type SeenEntry,
  type StoredTable,
} from 'millrace';
import { isDeepStrictEqual } from 'node:util';

type Row = Record<string, unknown>;

interface Records {
  isRunning: boolean;
  loads: LoadRecord[];
  resources: Map<string, { state: ResourceState; seen: SeenEntry[] }>;
}

class Dataset {
  readonly tables = new Map<string, StoredTable & { rows: Row[] }>();
  readonly schemas = new Map<string, Schema>();
  readonly pipelines = new Map<string, Records>();
}

const keyOf = ({ source, resource }: ResourceId): string => JSON.stringify([source, resource]);

async function commit({ tables, schemas }: Dataset, records: Records, load: Load): Promise<void> {
  const incoming = new Map<string, Row[]>();
  for (const table of load.writes.flatMap((write) => write.tables)) {
    const pages: Row[][] = [];
    for await (const page of table.rows()) pages.push(page);
    incoming.set(table.name, pages.flat());
  }
  await load.verify();

  // Nothing from here on waits, so it is one transaction.
  if (records.loads.some(({ loadId }) => loadId === load.loadId)) return;
  const isStale = load.writes.some(
    ({ schema, previous }) => schema && !isDeepStrictEqual(previous, schemas.get(schema.tables[0]!.name)),
  );
  if (isStale) throw new PipelineError('SCHEMA_CONFLICT', 'Another load has just changed the schema.');
  for (const { schema, truncate, tables: written } of load.writes) {
    if (schema) schemas.set(schema.tables[0]!.name, schema);
    for (const { name, columns } of written) {
      const nulls = Object.fromEntries(columns.map((column) => [column.name, null]));
      const kept = truncate ? [] : (tables.get(name)?.rows ?? []);
      tables.set(name, { name, columns, rows: [...kept.map((row) => ({ ...nulls, ...row })), ...incoming.get(name)!] });
    }
  }
  for (const { source, resource, state, clearSeen, addSeen } of load.states) {
    const before =
      clearSeen === 'all'
        ? []
        : (records.resources.get(keyOf({ source, resource }))?.seen ?? []).filter(
            ([scope]) => !clearSeen.includes(scope),
          );
    records.resources.set(keyOf({ source, resource }), {
      state: { source, resource, state, loadId: load.loadId },
      seen: [...before, ...addSeen],
    });
  }
  const record = ({ source, resource }: ResourceId): LoadRecord => ({
    source,
    resource,
    loadId: load.loadId,
    idempotencyKey: load.idempotencyKey,
    tables: load.tables,
    committedAt: new Date(),
  });
  records.loads = [
    ...[load, ...load.companions].map(record),
    ...records.loads.filter(({ committedAt }) => committedAt >= load.pruneBefore),
  ];
}

export function memory(): Destination & { rowsOf(dataset: string, table: string): Row[] } {
  const datasets = new Map<string, Dataset>();
  return {
    id: 'memory',
    abilities: { maxNameBytes: 255, widensIntegers: false, dispositions: ['append', 'replace'], commitsTogether: true },
    isTransient: () => false,
    rowsOf: (dataset, table) => datasets.get(dataset)?.tables.get(table)?.rows ?? [],
    async connect({ pipeline, dataset: name = 'main', access }): Promise<DestinationClient> {
      const dataset = datasets.get(name) ?? new Dataset();
      const records: Records = dataset.pipelines.get(pipeline) ?? { isRunning: false, loads: [], resources: new Map() };
      datasets.set(name, dataset);
      dataset.pipelines.set(pipeline, records);
      if (access === 'write' && records.isRunning)
        throw new PipelineError('ALREADY_RUNNING', `"${pipeline}" is already running.`);
      if (access === 'write') records.isRunning = true;
      return {
        readSchemas: async () => [...dataset.schemas.values()],
        readStates: async () => [...records.resources.values()].map(({ state }) => state),
        readSeen: async (id) => records.resources.get(keyOf(id))?.seen ?? [],
        readLoads: async ({ limit, ...filter }) =>
          records.loads
            .filter((load) =>
              Object.entries(filter).every(
                ([key, value]) => value === undefined || load[key as keyof LoadRecord] === value,
              ),
            )
            .slice(0, limit),
        describe: async () => [...dataset.tables.values()],
        commit: (load) => commit(dataset, records, load),
        async drop(roots, resources) {
          for (const root of roots) {
            for (const table of dataset.schemas.get(root)?.tables ?? []) dataset.tables.delete(table.name);
            dataset.schemas.delete(root);
          }
          for (const id of resources) records.resources.delete(keyOf(id));
        },
        async close() {
          if (access === 'write') records.isRunning = false;
        },
      };
    },
  };
}
